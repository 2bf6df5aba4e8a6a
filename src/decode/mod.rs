//! From a graph's outputs to boxes, each with the evidence for it.

mod evidence;
mod filter;
mod suppress;

use serde::{Deserialize, Serialize};

pub use evidence::Evidence;
pub use filter::Filter;

use crate::{
    geometry::Rect,
    model::{Metadata, Outputs, Scale},
    prepare::Letterbox,
};

pub const MAX_DETECTIONS: usize = 300;
/// Faint boxes score from this share of their threshold up.
const FAINT: f32 = 0.5;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Detection {
    pub class: usize,
    pub score: f32,
    /// In the source picture's pixels.
    pub rect: Rect,
    /// The level, from 0, and the row-major cell that fired.
    pub level: usize,
    pub cell: usize,
    /// Set by a tracker.
    pub track: Option<u64>,
}

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// The objects that `filter` passes, and the faint ones if it wants them.
pub fn filtered(
    metadata: &Metadata,
    outputs: &[Outputs],
    letterbox: &Letterbox,
    filter: &Filter,
) -> (Vec<Detection>, Vec<Detection>) {
    let thresholds = filter.thresholds(metadata);
    let floors: Vec<_> = thresholds.iter().map(|score| if filter.tracked { FAINT * score } else { *score }).collect();
    let found = detections(metadata, outputs, letterbox, &floors).into_iter();
    found
        .filter(|found| !filter.ignores(found.rect, letterbox.source))
        .partition(|found| !filter.tracked || found.score >= thresholds[found.class])
}

/// The objects that reach their class's score, best first, one box each.
fn detections(metadata: &Metadata, outputs: &[Outputs], letterbox: &Letterbox, min_scores: &[f32]) -> Vec<Detection> {
    let mut candidates = Vec::new();
    for (level, (outputs, description)) in outputs.iter().zip(&metadata.levels).enumerate() {
        let cells = description.scale.grid(metadata.input).area();
        for (class, (logits, min_score)) in outputs.classes.chunks(cells).zip(min_scores).enumerate() {
            let min_logit = (min_score / (1.0 - min_score)).ln();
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
        Detection { class, score: sigmoid(logit), rect, level, cell, track: None }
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
