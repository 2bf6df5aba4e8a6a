//! HiProto's own losses: RPC with its scale-aware labels (SPLGS), and PR.

use hiproto_edge::{geometry::Size, model::Scale};
use tch::{Kind, Tensor};

use super::assign::covered_cells;
use crate::{data::Object, recipe::Regulariser};

/// One picture's RPC labels at one level, as cells × (classes + background).
///
/// A box labels the level only if neither side is over `reach` pixels.
pub fn region_labels(objects: &[Object], classes: usize, scale: Scale, reach: f32, input: Size) -> Vec<f32> {
    let mut empty_cell = vec![0.0; classes];
    empty_cell.push(1.0);
    let mut labels = empty_cell.repeat(scale.grid(input).area());
    for object in objects.iter().filter(|object| object.rect.width().max(object.rect.height()) <= reach) {
        for cell in covered_cells(object.rect, scale, input) {
            labels[cell * (classes + 1) + object.class] = 1.0;
            labels[cell * (classes + 1) + classes] = 0.0;
        }
    }
    labels
}

/// PR loss for one level's prototypes.
pub fn regularisation(prototypes: &Tensor, form: Regulariser) -> Tensor {
    let prototypes = prototypes.flatten(1, -1);
    let count = prototypes.size()[0];
    let cosines = || {
        let unit = &prototypes / prototypes.norm_scalaropt_dim(2, [1], true);
        unit.matmul(&unit.tr()).triu(1)
    };
    match form {
        Regulariser::Svd => (prototypes.svd(true, true).1 - 1.0).abs().sum(Kind::Float),
        Regulariser::Cosine => cosines().square().sum(Kind::Float),
        // POP's orthogonality loss: the mean absolute cosine between pairs.
        Regulariser::Pop => cosines().abs().sum(Kind::Float) / (count * (count - 1) / 2) as f64,
        Regulariser::None => Tensor::from(0.0_f32).to_device(prototypes.device()),
    }
}
