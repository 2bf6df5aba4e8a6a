//! ONNX Runtime's execution providers, and their settings.

use std::{fmt, fs, path::Path};

use anyhow::{Result, ensure};
use ort::ep::{self, ExecutionProvider, ExecutionProviderDispatch};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::model::Model;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    /// The fastest one that works
    #[default]
    Auto,
    Tensorrt,
    Cuda,
    Cpu,
}

impl fmt::Display for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Provider {
    /// What to register for this provider, in order. ONNX Runtime adds the CPU itself.
    pub(super) fn dispatch(self, model: &Model, state_dir: Option<&Path>) -> Result<Vec<ExecutionProviderDispatch>> {
        const ABSENT: &str = "this ONNX Runtime was built without it";
        // Without `error_on_failure`, a provider that does not load leaves the work to the CPU in silence.
        let cuda = ep::CUDA::default();
        Ok(match self {
            Self::Auto | Self::Cpu => Vec::new(),
            Self::Cuda => {
                ensure!(ep::CUDA::is_available()?, ABSENT);
                vec![cuda.build().error_on_failure()]
            }
            Self::Tensorrt => {
                let mut tensorrt = ep::TensorRT::default().with_fp16(true);
                ensure!(ep::TensorRT::is_available()?, ABSENT);
                if let Some(state_dir) = state_dir {
                    // The runtime's own cache key leaves out the weights, so a new model would get an old engine.
                    let key = Sha256::new().chain_update(&model.onnx).chain_update(ort::info()).finalize();
                    let cache = state_dir.join("engines").join(&format!("{key:x}")[..32]);
                    match fs::create_dir_all(&cache) {
                        Ok(()) => tensorrt = tensorrt.with_engine_cache(true).with_engine_cache_path(cache.display()),
                        Err(error) => log::warn!("cannot keep TensorRT's engine in {}: {error}", cache.display()),
                    }
                }
                log::info!("starting TensorRT; a model's first start builds its engine, which can take minutes");
                vec![tensorrt.build().error_on_failure(), cuda.build().error_on_failure()]
            }
        })
    }
}
