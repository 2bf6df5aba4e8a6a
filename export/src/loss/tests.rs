use hiproto_edge::{
    geometry::{Rect, Size},
    model::Scale,
};
use tch::Device;

use super::*;
use crate::{data::Object, network::Architecture, recipe::Regulariser};

const INPUT: Size = Size::new(64, 64);
const FINE: Scale = Scale { stride: 8, tau: 4 };

fn rows(boxes: &[[f32; 4]]) -> Tensor {
    Tensor::from_slice(boxes.as_flattened()).view([-1, 4])
}

fn assert_close(found: &Tensor, expected: &[f32]) {
    let found = to_vec(found);
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 2e-3),
        "{found:?}"
    );
}

#[test]
fn complete_iou_adds_centre_distance_and_shape_to_overlap() {
    let truth = rows(&[[0.0, 0.0, 2.0, 2.0]; 3]);
    let loss = boxes::complete_iou(&rows(&[[0.0, 0.0, 2.0, 2.0], [1.0, 0.0, 3.0, 2.0], [0.0, 0.5, 2.0, 1.5]]), &truth);
    // For the third, v = 4/π² · (atan 2 − atan 1)² = 0.04196.
    assert_close(&loss, &[0.0, 2.0 / 3.0 + 1.0 / 13.0, 0.5 + 0.04196 * 0.04196 / 0.54196]);
}

#[test]
fn the_bins_that_minimise_dfl_decode_to_the_true_box() {
    // The left side lies behind the cell's centre, which is at (12, 12).
    let truth = rows(&[[13.0, 2.0, 17.0, 40.0]]);
    let centres = boxes::cell_centres(FINE, INPUT, Device::Cpu).narrow(0, 9, 1);
    let mut logits = Tensor::zeros([1, 4, 5], (Kind::Float, Device::Cpu));
    let leaf = logits.set_requires_grad(true);
    // At even odds the gradient is a quarter of (1/5 − each bin's share).
    let gradient =
        Tensor::run_backward(&[boxes::distribution_focal(&leaf, &centres, &truth, FINE)], &[&leaf], false, false)
            .remove(0);
    logits = (0.2_f64 - gradient * 4.0).clamp_min(1e-9).log();
    assert_close(&boxes::from_bins(&logits, &centres, FINE), &[13.0, 2.0, 17.0, 40.0]);
}

#[test]
fn a_box_labels_only_the_levels_that_can_reach_it() {
    let objects = [
        Object { class: 0, rect: Rect::new(0.0, 0.0, 32.0, 16.0) },
        Object { class: 1, rect: Rect::new(0.0, 32.0, 40.0, 48.0) },
    ];
    let cells_by_class = |reach| {
        let labels = prototypes::region_labels(&objects, 2, FINE, reach, INPUT);
        [0, 1, 2].map(|class| labels.iter().skip(class).step_by(3).sum::<f32>())
    };
    assert_eq!((cells_by_class(32.0), cells_by_class(64.0)), ([8.0, 0.0, 56.0], [8.0, 10.0, 46.0]));
}

#[test]
fn each_form_of_pr_loss_measures_what_it_should() {
    let orthogonal = rows(&[[0.0, 3.0, 0.0, 0.0], [0.5, 0.0, 0.0, 0.0]]);
    // The cosine is -0.6, so the singular values are √1.6 and √0.4.
    let leaning = rows(&[[1.0, 0.0, 0.0, 0.0], [-0.6, 0.8, 0.0, 0.0]]);
    for (form, expected) in [
        (Regulariser::Svd, [2.5, 0.6325]),
        (Regulariser::Cosine, [0.0, 0.36]),
        (Regulariser::Pop, [0.0, 0.6]),
        (Regulariser::None, [0.0; 2]),
    ] {
        assert_close(
            &Tensor::stack(&[&orthogonal, &leaning].map(|rows| prototypes::regularisation(rows, form)), 0),
            &expected,
        );
    }
}

#[test]
fn a_class_that_the_data_leaves_unlabelled_is_not_punished_there() {
    let recipe = Recipe { network: Architecture::Tiny, ..Recipe::default() };
    let network = recipe.network_for(vec!["car".into(), "truck".into()]);
    let weights = Weights::random(&network);
    let loss = |truck_logit: f32, unlabelled: Vec<Object>| {
        let heads = network.scales().map(|scale| {
            let side = (64 / scale.stride) as i64;
            let classes = Tensor::from_slice(&[-5.0, truck_logit, 0.0]).view([1, 3, 1, 1]).repeat([1, 1, side, side]);
            Head { classes, boxes: Tensor::zeros([1, 4 * scale.bins() as i64, side, side], (Kind::Float, Device::Cpu)) }
        });
        let batch = Batch { size: INPUT, pixels: Vec::new(), objects: vec![Vec::new()], unlabelled: vec![unlabelled] };
        to_vec(&terms(&recipe, &network, &weights, &heads, &batch))
    };
    let trucks = || vec![Object { class: 1, rect: INPUT.rect() }];
    assert_eq!(loss(5.0, trucks()), loss(-5.0, trucks()));
    assert!(loss(5.0, Vec::new())[0] > 100.0 * loss(-5.0, Vec::new())[0]);
}

#[test]
fn every_object_however_small_gets_cells_and_its_best_scores_its_overlap() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut random_box = || {
            Rect::around((64.0 * rng.f32(), 64.0 * rng.f32()), 2.0 + 50.0 * rng.f32().powi(3), 2.0 + 50.0 * rng.f32())
        };
        let rect = random_box().intersection(INPUT.rect());
        let predicted: Vec<[f32; 4]> = (0..64)
            .map(|cell| Rect::around(FINE.cell_centre(INPUT, cell), 9.0 + 20.0 * rng.f32(), 12.0).into())
            .collect();
        let matches = assign::assign(
            &[Object { class: 0, rect }],
            &[Predictions { scale: FINE, scores: &[0.3; 64], boxes: &predicted }],
            INPUT,
        );
        assert!((1..=10).contains(&matches.len()), "{rect:?}");
        let best_overlap =
            assign::covered_cells(rect, FINE, INPUT).map(|cell| rect.iou(predicted[cell].into())).fold(0.0, f32::max);
        assert!((matches.iter().map(|found| found.target).fold(0.0, f32::max) - best_overlap).abs() < 1e-5);
    }
}

#[test]
fn a_cell_claimed_twice_goes_to_the_object_it_overlaps_more() {
    let objects = [6.0, 8.0].map(|side| Object { class: 0, rect: Rect::around((4.0, 4.0), side, side) });
    let level = Predictions { scale: FINE, scores: &[0.5; 64], boxes: &[[0.0, 0.0, 8.0, 8.0]; 64] };
    assert_eq!(
        assign::assign(&objects, &[level], INPUT).iter().map(|found| (found.cell, found.object)).collect::<Vec<_>>(),
        [(0, 1)]
    );
}
