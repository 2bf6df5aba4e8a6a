//! From a graph's outputs to boxes, each with the evidence for it.

mod evidence;
mod suppress;

use serde::{Deserialize, Serialize};

pub use evidence::Evidence;

use crate::{
    geometry::Rect,
    model::{Metadata, Outputs, Scale},
};

pub const MAX_DETECTIONS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    pub class: usize,
    pub score: f32,
    /// In the source picture's pixels.
    pub rect: Rect,
    /// The level, from 0, and the row-major cell that fired.
    pub level: usize,
    pub cell: usize,
}

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The objects that score at least `min_score`, best first, one box each.
pub fn detections(
    metadata: &Metadata,
    outputs: &[Outputs],
    letterbox: &crate::prepare::Letterbox,
    min_score: f32,
) -> Vec<Detection> {
    let min_logit = (min_score / (1.0 - min_score)).ln();
    let mut candidates = Vec::new();
    for (level, (outputs, description)) in outputs.iter().zip(&metadata.levels).enumerate() {
        let cells = description.scale.grid(metadata.input).area();
        for (class, logits) in outputs.classes.chunks(cells).take(metadata.classes.len()).enumerate() {
            let passing = logits.iter().enumerate().filter(|&(_, &logit)| logit >= min_logit);
            candidates.extend(passing.map(|(cell, &logit)| (logit, class, level, cell)));
        }
    }
    candidates.sort_by(|a, b| b.0.total_cmp(&a.0));
    let boxed = candidates.into_iter().map(|(logit, class, level, cell)| {
        let scale = metadata.levels[level].scale;
        let (x, y) = scale.cell_centre(metadata.input, cell);
        let [left, top, right, bottom] = [0, 1, 2, 3].map(|side| distance(&outputs[level].boxes, scale, side, cell));
        let rect = letterbox.to_source(Rect::new(x - left, y - top, x + right, y + bottom));
        Detection { class, score: sigmoid(logit), rect, level, cell }
    });
    suppress::one_box_each(boxed.filter(|detection| detection.rect.area() > 0.0), MAX_DETECTIONS)
}

/// How many pixels one side of a cell's box is from the cell's centre: the mean over its bins.
fn distance(boxes: &[f32], scale: Scale, side: usize, cell: usize) -> f32 {
    let cells = boxes.len() / (4 * scale.bins());
    let logits = boxes[side * scale.bins() * cells + cell..].iter().step_by(cells).take(scale.bins());
    let peak = logits.clone().fold(f32::MIN, |peak, &logit| peak.max(logit));
    let (total, moment) = logits.enumerate().fold((0.0, 0.0), |(total, moment), (bin, logit)| {
        let weight = (logit - peak).exp();
        (total + weight, moment + weight * bin as f32)
    });
    (Scale::FIRST_BIN + moment / total * scale.bin_pitch()) * scale.stride as f32
}

#[cfg(test)]
mod tests;
