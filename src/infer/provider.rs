//! ONNX Runtime's execution providers, and their settings.

use std::fmt;

use anyhow::{Result, ensure};
use ort::ep::{self, ExecutionProvider, ExecutionProviderDispatch};
use serde::{Deserialize, Serialize};

use super::{Options, Precision, cache};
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
    /// Those that this setting allows, fastest first.
    pub fn candidates(self) -> Vec<Self> {
        if self == Self::Auto { vec![Self::Tensorrt, Self::Cuda, Self::Cpu] } else { vec![self] }
    }

    pub fn check_built_in(self) -> Result<()> {
        let is_built_in = match self {
            Self::Auto | Self::Cpu => true,
            Self::Cuda => ep::CUDA::is_available()?,
            Self::Tensorrt => ep::TensorRT::is_available()?,
        };
        ensure!(is_built_in, "this ONNX Runtime was built without it");
        Ok(())
    }
}

/// What to register, in order. ONNX Runtime adds the CPU itself.
pub(super) fn dispatch(model: &Model, options: &Options, cuda_graph: bool) -> Vec<ExecutionProviderDispatch> {
    // Without `error_on_failure`, a provider that does not load leaves the work to the CPU in silence.
    let cuda = || {
        let cuda = ep::CUDA::default().with_conv_algorithm_search(ep::cuda::ConvAlgorithmSearch::Heuristic);
        cuda.build().error_on_failure()
    };
    match options.provider {
        Provider::Auto | Provider::Cpu => Vec::new(),
        Provider::Cuda => vec![cuda()],
        Provider::Tensorrt => {
            let mut tensorrt = ep::TensorRT::default()
                .with_fp16(options.precision != Precision::Fp32)
                .with_int8(model.metadata.quantised.is_some())
                .with_cuda_graph(cuda_graph);
            match options.state_dir.as_ref().map(|state_dir| cache::folder(state_dir, model)) {
                Some(Ok(folder)) => {
                    tensorrt = tensorrt.with_engine_cache(true).with_engine_cache_path(folder.display());
                    // It lies beside the engine unless told otherwise.
                    tensorrt = tensorrt.with_timing_cache(true);
                }
                Some(Err(error)) => log::warn!("cannot keep TensorRT's engine: {error:#}"),
                None => {}
            }
            log::info!("starting TensorRT; a model's first start builds its engine, which can take minutes");
            vec![tensorrt.build().error_on_failure(), cuda()]
        }
    }
}
