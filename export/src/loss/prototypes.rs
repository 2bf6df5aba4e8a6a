//! HiProto's own losses: RPC with its scale-aware labels (SPLGS), and PR.

use hiproto_edge::{geometry::Size, model::Scale};
use tch::{Kind, Tensor};

use super::assign::covered_cells;
use crate::data::Object;

/// One picture's RPC labels at one level, as cells × (classes + background).
///
/// A box labels a level only if both its sides are within the level's reach. The last level
/// takes every box, or a vehicle wider than the frame is high would be taught as background.
pub fn region_labels(objects: &[Object], classes: usize, scale: Scale, is_last: bool, input: Size) -> Vec<f32> {
    let mut empty_cell = vec![0.0; classes];
    empty_cell.push(1.0);
    let mut labels = empty_cell.repeat(scale.grid(input).area());
    let reach = (scale.tau * scale.stride) as f32;
    for object in objects.iter().filter(|object| is_last || object.rect.width().max(object.rect.height()) <= reach) {
        for cell in covered_cells(object.rect, scale, input) {
            labels[cell * (classes + 1) + object.class] = 1.0;
            labels[cell * (classes + 1) + classes] = 0.0;
        }
    }
    labels
}

/// PR loss: how far the singular values of a level's prototypes are from 1.
pub fn regularisation(prototypes: &Tensor) -> Tensor {
    let (_, singular_values, _) = prototypes.flatten(1, -1).svd(true, true);
    (singular_values - 1.0).abs().sum(Kind::Float)
}
