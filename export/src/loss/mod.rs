//! The training loss: YOLOv8's class, CIoU and DFL terms, and HiProto's RPC and PR.

mod assign;
mod boxes;
mod prototypes;

use hiproto_edge::model::Scale;
use tch::{Kind, Reduction, Tensor};

use self::assign::{Match, Predictions};
use crate::{
    data::augment::Batch,
    network::{Head, Network, prototype_layer, torch::to_vec, weights::Weights},
    recipe::Recipe,
};

pub const TERMS: [&str; 5] = ["class", "ciou", "dfl", "rpc", "pr"];

/// The factor on each of [`TERMS`].
pub fn term_weights(rpc_weight: f64) -> [f32; 5] {
    [0.5, 7.5, 1.5, rpc_weight as f32, 1.0]
}

/// One level's outputs with a row for each cell of each picture.
struct Rows {
    classes: Tensor,
    bins: Tensor,
    centres: Tensor,
}

/// Leaves out the logits that are neither `known` nor labelled as an object.
fn cross_entropy(logits: &Tensor, labels: &[f32], known: &Tensor, reduction: Reduction) -> Tensor {
    let labels = Tensor::from_slice(labels).to_device(logits.device()).view_as(logits);
    logits.binary_cross_entropy_with_logits(
        &labels,
        Some(&known.narrow(1, 0, logits.size()[1]).maximum(&labels.ceil())),
        None,
        reduction,
    )
}

/// Rows × prototypes: 0 where the data does not say whether that class is there.
fn known_labels(batch: &Batch, scale: Scale, prototypes: usize) -> Tensor {
    let cells = scale.grid(batch.size).area();
    let mut known = vec![1.0_f32; batch.objects.len() * cells * prototypes];
    for (known, areas) in known.chunks_mut(cells * prototypes).zip(&batch.unlabelled) {
        for area in areas {
            assign::covered_cells(area.rect, scale, batch.size)
                .for_each(|cell| known[cell * prototypes + area.class] = 0.0);
        }
    }
    Tensor::from_slice(&known).view([-1, prototypes as i64])
}

/// The unweighted [`TERMS`], as one tensor.
pub fn terms(
    recipe: &Recipe,
    network: &Network,
    weights: &Weights,
    heads: &[Head<Tensor>; 3],
    batch: &Batch,
) -> Tensor {
    let classes = network.classes.len();
    let scales = network.scales();
    let device = heads[0].classes.device();
    let levels = [0, 1, 2].map(|level| Rows {
        classes: heads[level].classes.permute([0, 2, 3, 1]).reshape([-1, classes as i64 + 1]),
        bins: heads[level].boxes.permute([0, 2, 3, 1]).reshape([-1, 4, scales[level].bins() as i64]),
        centres: boxes::cell_centres(scales[level], batch.size, device).repeat([batch.objects.len() as i64, 1]),
    });
    let matches = match_cells(network, &levels, batch);
    let total_target = f64::from(matches.iter().map(|(_, found)| found.target).sum::<f32>().max(1.0));

    let per_level = [0, 1, 2].map(|level| {
        let (rows, scale) = (&levels[level], scales[level]);
        let cells = scale.grid(batch.size).area();
        let mut class_labels = vec![0.0; batch.objects.len() * cells * classes];
        let (mut chosen, mut targets, mut truth) = (Vec::new(), Vec::new(), Vec::new());
        for &(picture, found) in matches.iter().filter(|(_, found)| found.level == level) {
            let (row, object) = (picture * cells + found.cell, batch.objects[picture][found.object]);
            class_labels[row * classes + object.class] = found.target;
            chosen.push(row as i64);
            targets.push(found.target);
            truth.extend(<[f32; 4]>::from(object.rect));
        }
        let known = known_labels(batch, scale, classes + 1).to_device(device);
        let class = cross_entropy(&rows.classes.narrow(1, 0, classes as i64), &class_labels, &known, Reduction::Sum);

        let truth = Tensor::from_slice(&truth).view([chosen.len() as i64, 4]).to_device(device);
        let (chosen, targets) =
            (Tensor::from_slice(&chosen).to_device(device), Tensor::from_slice(&targets).to_device(device));
        let (bins, centres) = (rows.bins.index_select(0, &chosen), rows.centres.index_select(0, &chosen));
        let ciou = (boxes::complete_iou(&boxes::from_bins(&bins, &centres, scale), &truth) * &targets).sum(Kind::Float);
        let dfl = (boxes::distribution_focal(&bins, &centres, &truth, scale) * &targets).sum(Kind::Float);

        // The last level takes every box, or a vehicle wider than the frame is high would be background.
        let takes_all = level == 2 || !recipe.splgs;
        let reach = if takes_all { f32::INFINITY } else { recipe.splgs_reach * (scale.tau * scale.stride) as f32 };
        let layer = prototype_layer(level);
        // RPC wants 1 in the whole box and the class loss only in matched cells; leaving the bias
        // out of RPC's map lets both hold.
        let responses = &rows.classes - &weights[(layer.as_str(), "bias")];
        let labels = batch
            .objects
            .iter()
            .flat_map(|objects| prototypes::region_labels(objects, classes, scale, reach, batch.size));
        let labels: Vec<_> = labels.collect();
        let rpc = cross_entropy(&responses, &labels, &known, Reduction::Mean);
        let pr = prototypes::regularisation(&weights[(layer.as_str(), "weight")], recipe.pr);
        Tensor::stack(&[class / total_target, ciou / total_target, dfl / total_target, rpc, pr], 0)
    });
    Tensor::stack(&per_level, 0).sum_dim_intlist(0, false, Kind::Float)
}

/// Each match, with the index of its picture.
fn match_cells(network: &Network, levels: &[Rows; 3], batch: &Batch) -> Vec<(usize, Match)> {
    let _no_grad = tch::no_grad_guard();
    let scales = network.scales();
    let scores = levels.each_ref().map(|rows| to_vec(&rows.classes.sigmoid()));
    let boxes =
        [0, 1, 2].map(|level| to_vec(&boxes::from_bins(&levels[level].bins, &levels[level].centres, scales[level])));
    let mut matches = Vec::new();
    for (picture, objects) in batch.objects.iter().enumerate() {
        let predictions = [0, 1, 2].map(|level| {
            let share = |values: &[f32]| {
                let each = values.len() / batch.objects.len();
                picture * each..(picture + 1) * each
            };
            let (scores, boxes) = (&scores[level], &boxes[level]);
            Predictions {
                scale: scales[level],
                scores: &scores[share(scores)],
                boxes: boxes[share(boxes)].as_chunks().0,
            }
        });
        matches.extend(assign::assign(objects, &predictions, batch.size).into_iter().map(|found| (picture, found)));
    }
    matches
}

#[cfg(test)]
mod tests;
