//! Inference and decoding joined: the one path from a prepared frame to its boxes.

use anyhow::{Context, Result};

use crate::{
    decode::{self, Detection, Evidence},
    image::Pixels,
    infer::{Options, Session},
    model::Graphs,
    pool::{Buffer, Pool},
    prepare::{Letterbox, Light, Preparer},
};

/// What was found in one frame.
pub struct Findings {
    pub detections: Vec<Detection>,
    pub evidence: Evidence,
    /// What the enhancer made of the model's input, in planar RGB, if it ran.
    pub enhanced: Option<Buffer>,
}

pub struct Detector {
    pub session: Session,
    /// Kept ready beside the other, so that a switch loses no frame.
    dark_session: Option<Session>,
    min_score: Option<f32>,
    pool: Pool,
}

impl Detector {
    /// Without `min_score`, each graph's own threshold applies.
    pub fn new(graphs: &Graphs, options: &Options, min_score: Option<f32>) -> Result<Self> {
        let session = Session::open(&graphs.usual, options)?;
        let options = Options { provider: session.provider(), ..options.clone() };
        let dark_session = graphs.dark.as_ref().map(|model| Session::open(model, &options)).transpose()?;
        Ok(Self { session, dark_session, min_score, pool: Pool::default() })
    }

    /// `input` and `letterbox` come from a [`Preparer`], and `is_dark` from a [`Light`].
    pub fn detect(&mut self, input: &[u8], letterbox: Letterbox, is_dark: bool) -> Result<Findings> {
        let session = self.dark_session.as_mut().filter(|_| is_dark).unwrap_or(&mut self.session);
        let model = session.model().clone();
        let mut enhanced = model.metadata.enhanced.then(|| self.pool.take(input.len()));
        let outputs = session
            .run(input, enhanced.as_deref_mut())
            .with_context(|| format!("the model {} failed", model.origin))?;
        let min_score = self.min_score.unwrap_or(model.metadata.min_score);
        let detections = decode::detections(&model.metadata, outputs, &letterbox, min_score);
        Ok(Findings { detections, evidence: Evidence::new(model, outputs, letterbox), enhanced })
    }

    /// Prepares a still picture and detects in it, on the calling thread.
    pub fn detect_in(&mut self, pixels: Pixels) -> Result<Findings> {
        let mut input = Vec::new();
        let letterbox = Preparer::new(self.session.model().metadata.input).prepare(pixels, &mut input);
        self.detect(&input, letterbox, Light::default().is_dark(pixels.brightness()))
    }
}
