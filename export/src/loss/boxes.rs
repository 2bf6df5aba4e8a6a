//! Boxes from bins, and the two losses on them. Boxes are rows of `x1, y1, x2, y2`.

use std::f64::consts::PI;

use hiproto_edge::{geometry::Size, model::Scale};
use tch::{Device, Kind, Tensor};

const EPSILON: f64 = 1e-7;

/// Each cell's centre, twice over, as a box.
pub fn cell_centres(scale: Scale, input: Size, device: Device) -> Tensor {
    let centres = (0..scale.grid(input).area()).map(|cell| scale.cell_centre(input, cell));
    Tensor::from_slice(&centres.flat_map(|(x, y)| [x, y, x, y]).collect::<Vec<_>>()).view([-1, 4]).to_device(device)
}

/// Pixels, signed, that each side moves for one cell of distance from the centre.
fn outwards(scale: Scale, device: Device) -> Tensor {
    Tensor::from_slice(&[-1.0_f32, -1.0, 1.0, 1.0]).to_device(device) * scale.stride as f64
}

/// `logits` is boxes × 4 × bins.
pub fn from_bins(logits: &Tensor, centres: &Tensor, scale: Scale) -> Tensor {
    let bins = Tensor::arange(scale.bins() as i64, (Kind::Float, logits.device()));
    let distances =
        logits.softmax(-1, Kind::Float).matmul(&bins) * f64::from(scale.bin_pitch()) + f64::from(Scale::FIRST_BIN);
    centres + distances * outwards(scale, logits.device())
}

/// Distribution focal loss for each box: cross-entropy with the two bins around each true side.
pub fn distribution_focal(logits: &Tensor, centres: &Tensor, truth: &Tensor, scale: Scale) -> Tensor {
    let distances = (truth - centres) / outwards(scale, logits.device());
    let position =
        ((distances - f64::from(Scale::FIRST_BIN)) / f64::from(scale.bin_pitch())).clamp(0.0, scale.tau as f64);
    let bins = Tensor::arange(scale.bins() as i64, (Kind::Float, logits.device()));
    let shares = (1.0_f64 - (position.unsqueeze(-1) - bins).abs()).clamp_min(0.0);
    -(shares * logits.log_softmax(-1, Kind::Float)).sum_dim_intlist([1, 2].as_slice(), false, Kind::Float) / 4.0
}

/// One minus the complete IoU, for each box.
pub fn complete_iou(predicted: &Tensor, truth: &Tensor) -> Tensor {
    let corners = |boxes: &Tensor| (boxes.narrow(1, 0, 2), boxes.narrow(1, 2, 2));
    let ((low, high), (true_low, true_high)) = (corners(predicted), corners(truth));
    let (size, true_size) = ((&high - &low).clamp_min(0.01), &true_high - &true_low);
    let area = |size: &Tensor| size.select(1, 0) * size.select(1, 1);
    let squared_length = |vector: Tensor| vector.square().sum_dim_intlist(1, false, Kind::Float);

    let common = area(&(high.minimum(&true_high) - low.maximum(&true_low)).clamp_min(0.0));
    let iou = &common / (area(&size) + area(&true_size) - &common + EPSILON);
    let diagonal = squared_length(high.maximum(&true_high) - low.minimum(&true_low)) + EPSILON;
    let offset = squared_length((&low + &high - &true_low - &true_high) / 2.0) / diagonal;
    let angle = |size: &Tensor| size.select(1, 0).atan2(&size.select(1, 1));
    let shape = (angle(&true_size) - angle(&size)).square() * (4.0 / (PI * PI));
    let shape_weight = (&shape / (&shape - &iou + 1.0 + EPSILON)).detach();
    1.0_f64 - iou + offset + shape * shape_weight
}
