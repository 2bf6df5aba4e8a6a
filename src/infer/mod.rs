//! Runs a model's graph. Tensors go in and come out; boxes are `decode`'s business.

mod binding;
pub mod cache;
mod provider;
pub mod runtime;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use ort::session::builder::GraphOptimizationLevel;
use parking_lot::Mutex;
use serde::Deserialize;

pub use provider::Provider;

use self::binding::Binding;
use crate::{
    model::{Model, Outputs},
    prepare::PADDING,
};

/// Runs on the GPU take turns: one thread's run would spoil another's capture of a CUDA graph.
static GPU: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The fastest on this device, of those that keep the model's accuracy
    #[default]
    Auto,
    Fp32,
    Int8,
}

#[derive(Clone)]
pub struct Options {
    pub provider: Provider,
    pub precision: Precision,
    /// Threads for one inference on the CPU.
    pub threads: usize,
    /// Where the [`cache`] is.
    pub state_dir: Option<PathBuf>,
}

impl Options {
    pub const ONE_CORE: Self =
        Self { provider: Provider::Cpu, precision: Precision::Fp32, threads: 1, state_dir: None };
}

pub struct Session {
    binding: Binding,
    session: ort::session::Session,
    model: Arc<Model>,
    on_gpu: bool,
    outputs: Vec<Outputs>,
}

impl Session {
    /// [`runtime::load`] must have succeeded.
    pub fn open(model: &Arc<Model>, options: &Options) -> Result<Self> {
        // Only TensorRT keeps one CUDA graph for all threads, and only if it runs every node.
        if options.provider == Provider::Tensorrt {
            match Self::open_with(model, options, true) {
                Ok(session) => return Ok(session),
                Err(error) => log::info!("trying TensorRT without a CUDA graph: {error:#}"),
            }
        }
        Self::open_with(model, options, false)
    }

    fn open_with(model: &Arc<Model>, options: &Options, cuda_graph: bool) -> Result<Self> {
        let providers = provider::dispatch(model, options, cuda_graph);
        let environment = runtime::environment()?;
        let build = || -> ort::Result<_> {
            ort::session::Session::builder(environment)?
                .with_optimization_level(GraphOptimizationLevel::All)?
                .with_intra_threads(options.threads)?
                // Spinning speeds up one inference, but between two it would starve the encoder.
                .with_config_entry("session.force_spinning_stop", "1")?
                .with_execution_providers(providers)?
                .commit_from_memory(&model.onnx)
        };
        let session = build().map_err(|error| anyhow!("{}", error.message().trim()))?;
        let on_gpu = matches!(options.provider, Provider::Tensorrt | Provider::Cuda);
        let binding = Binding::new(&session, &model.metadata, on_gpu)?;
        let outputs = vec![Outputs::default(); model.metadata.levels.len()];
        let mut session = Self { binding, session, model: model.clone(), on_gpu, outputs };
        // So that a graph that does not fit its metadata fails here and not on the road.
        session.run_blank()?;
        Ok(session)
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    pub fn run_blank(&mut self) -> Result<()> {
        self.run(&vec![PADDING; 3 * self.model.metadata.input.area()]).map(drop)
    }

    /// `input` is planar RGB of the model's input size. Returns each level's outputs.
    pub fn run(&mut self, input: &[u8]) -> Result<&[Outputs]> {
        let turn = self.on_gpu.then(|| GPU.lock());
        self.binding.run(&mut self.session, input)?;
        drop(turn);
        for (ports, Outputs { classes, boxes }) in self.binding.levels.iter().zip(&mut self.outputs) {
            for (port, buffer) in ports.iter().zip([classes, boxes]) {
                // NaN fails every threshold, and would pass for an empty road.
                let is_finite = port.values().iter().fold(true, |finite, value| finite & value.is_finite());
                ensure!(is_finite, "the output `{}` is not finite", port.name());
                port.values().clone_into(buffer);
            }
        }
        Ok(&self.outputs)
    }

    /// What the enhancer made of the last input, if the graph has one.
    pub fn enhanced(&self) -> Option<&[u8]> {
        self.binding.enhanced.as_ref().map(|port| port.values())
    }
}
