//! A model on disk: a folder with `detector.onnx` and perhaps `enhanced.onnx`, or one such file.

mod graphs;
pub mod metadata;

use std::{borrow::Cow, path::Path};

use anyhow::{Context, Result};

pub use graphs::{Enhance, Graphs};
pub use metadata::{Level, Metadata, Scale};

use crate::files::read_limited;

pub const DETECTOR_FILE: &str = "detector.onnx";
pub const ENHANCED_FILE: &str = "enhanced.onnx";
pub const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
pub const MAX_MODEL_BYTES: u64 = 1 << 30;

/// What a graph gives for one level, a whole map for each channel in turn.
#[derive(Clone, Default)]
pub struct Outputs {
    /// Each prototype's response plus its bias; the background's is last.
    pub classes: Vec<f32>,
    /// Logits over the bins of the left, top, right and bottom sides.
    pub boxes: Vec<f32>,
}

/// One graph.
pub struct Model {
    pub metadata: Metadata,
    pub onnx: Cow<'static, [u8]>,
    /// Where it came from, for messages.
    pub origin: String,
}

impl Model {
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join(DETECTOR_FILE) } else { path.to_owned() };
        let bytes = read_limited(&file, MAX_MODEL_BYTES)
            .with_context(|| format!("cannot read the model {}", file.display()))?;
        Self::from_onnx(bytes.into(), file.display().to_string())
    }

    pub fn from_onnx(onnx: Cow<'static, [u8]>, origin: String) -> Result<Self> {
        let metadata = Metadata::from_onnx(&onnx).with_context(|| format!("cannot use the model {origin}"))?;
        Ok(Self { metadata, onnx, origin })
    }
}
