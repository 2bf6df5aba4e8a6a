//! The task-aligned assigner: which cells must predict which object.
//!
//! Each object looks only at the cells it covers, so this needs no objects × cells tensors.

use std::collections::BTreeMap;

use hiproto_edge::{
    geometry::{Rect, Size},
    model::Scale,
};

use crate::data::Object;

const TOP: usize = 10;
const SCORE_POWER: f32 = 0.5;
const IOU_POWER: i32 = 6;

/// What one level predicts for one picture, cell by cell.
pub struct Predictions<'a> {
    pub scale: Scale,
    /// The same number of class scores for each cell.
    pub scores: &'a [f32],
    pub boxes: &'a [[f32; 4]],
}

#[derive(Clone, Copy, Debug)]
pub struct Match {
    pub level: usize,
    pub cell: usize,
    pub object: usize,
    /// The score that the cell should give.
    pub target: f32,
    iou: f32,
    alignment: f32,
}

/// The cells whose centres lie in `rect`, which is first widened to one cell of the finest level
/// so that every object has a cell.
pub fn covered_cells(rect: Rect, scale: Scale, input: Size) -> impl Iterator<Item = usize> {
    let finest = crate::network::STRIDES[0] as f32;
    let rect = Rect::around(rect.centre(), rect.width().max(finest), rect.height().max(finest));
    let grid = scale.grid(input);
    let index = |position: f32, cells: usize| ((position / scale.stride as f32 - 0.5).ceil() as usize).min(cells);
    let columns = index(rect.x1, grid.width)..index(rect.x2, grid.width);
    (index(rect.y1, grid.height)..index(rect.y2, grid.height))
        .flat_map(move |row| columns.clone().map(move |column| row * grid.width + column))
}

pub fn assign(objects: &[Object], levels: &[Predictions], input: Size) -> Vec<Match> {
    let mut by_cell: BTreeMap<(usize, usize), Match> = BTreeMap::new();
    for (index, object) in objects.iter().enumerate() {
        let mut candidates = Vec::new();
        for (level, predictions) in levels.iter().enumerate() {
            let classes = predictions.scores.len() / predictions.boxes.len();
            candidates.extend(covered_cells(object.rect, predictions.scale, input).map(|cell| {
                let iou = object.rect.iou(predictions.boxes[cell].into());
                let alignment =
                    predictions.scores[cell * classes + object.class].powf(SCORE_POWER) * iou.powi(IOU_POWER);
                Match { level, cell, object: index, target: 0.0, iou, alignment }
            }));
        }
        candidates.sort_by(|a, b| b.alignment.total_cmp(&a.alignment));
        for candidate in candidates.into_iter().take(TOP) {
            let holder = by_cell.entry((candidate.level, candidate.cell)).or_insert(candidate);
            if candidate.iou > holder.iou {
                *holder = candidate;
            }
        }
    }
    // Each object's best-aligned cell should score its best IoU, and the others in proportion.
    let mut best = vec![(f32::MIN_POSITIVE, 0.0_f32); objects.len()];
    for found in by_cell.values() {
        let (alignment, iou) = &mut best[found.object];
        (*alignment, *iou) = (alignment.max(found.alignment), iou.max(found.iou));
    }
    let with_target =
        |found: Match| Match { target: found.alignment / best[found.object].0 * best[found.object].1, ..found };
    by_cell.into_values().map(with_target).collect()
}
