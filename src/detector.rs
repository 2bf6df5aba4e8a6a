//! Inference and decoding joined: the one path from a prepared frame to its boxes.

use std::sync::Arc;

use anyhow::{Context, Result};

use crate::{
    decode::{self, Detection, Evidence},
    image::Pixels,
    infer::{Options, Session},
    model::Model,
    prepare::{Letterbox, Preparer},
};

/// What was found in one frame.
pub struct Findings {
    pub detections: Vec<Detection>,
    pub evidence: Evidence,
}

pub struct Detector {
    pub session: Session,
    model: Arc<Model>,
    min_score: f32,
}

impl Detector {
    /// Without `min_score`, the model's own threshold applies.
    pub fn new(model: &Arc<Model>, options: &Options, min_score: Option<f32>) -> Result<Self> {
        let min_score = min_score.unwrap_or(model.metadata.min_score);
        Ok(Self { session: Session::open(model, options)?, model: model.clone(), min_score })
    }

    /// `input` and `letterbox` come from a [`Preparer`].
    pub fn detect(&mut self, input: &[u8], letterbox: Letterbox) -> Result<Findings> {
        let outputs = self.session.run(input).with_context(|| format!("the model {} failed", self.model.origin))?;
        Ok(Findings {
            detections: decode::detections(&self.model.metadata, outputs, &letterbox, self.min_score),
            evidence: Evidence::new(self.model.clone(), outputs, letterbox),
        })
    }

    /// Prepares and detects on the calling thread.
    pub fn detect_in(&mut self, pixels: Pixels) -> Result<Findings> {
        let mut input = Vec::new();
        let letterbox = Preparer::new(self.model.metadata.input).prepare(pixels, &mut input);
        self.detect(&input, letterbox)
    }
}
