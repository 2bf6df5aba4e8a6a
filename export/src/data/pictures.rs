//! The training pictures, decoded on first use and kept while a memory budget lasts.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::Result;
use hiproto_edge::{
    geometry::Size,
    image::{Pixels, file},
};
use image::{RgbImage, imageops};

use super::Labelled;

pub struct Pictures {
    pub labelled: Vec<Labelled>,
    decoded: Vec<OnceLock<Arc<RgbImage>>>,
    /// Detail beyond this size is never seen in training.
    largest: Size,
    bytes_left: AtomicUsize,
}

impl Pictures {
    pub fn new(labelled: Vec<Labelled>, largest: Size, budget_bytes: usize) -> Self {
        let decoded = labelled.iter().map(|_| OnceLock::new()).collect();
        Self { labelled, decoded, largest, bytes_left: budget_bytes.into() }
    }

    pub fn get(&self, index: usize) -> Result<Arc<RgbImage>> {
        if let Some(picture) = self.decoded[index].get() {
            return Ok(picture.clone());
        }
        let picture = Arc::new(shrink(file::read(&self.labelled[index].picture)?, self.largest));
        if self
            .bytes_left
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(picture.len()))
            .is_ok()
        {
            self.decoded[index].get_or_init(|| picture.clone());
        }
        Ok(picture)
    }
}

/// Scales a picture down, if need be, to fit in `bounds`.
pub fn shrink(picture: RgbImage, bounds: Size) -> RgbImage {
    let size = Pixels::from(&picture).format().size;
    let scale = size.scale_to_fit(bounds);
    if scale >= 1.0 {
        return picture;
    }
    let small = size.scaled(scale);
    imageops::resize(&picture, small.width as u32, small.height as u32, imageops::Triangle)
}
