//! Runs a model's graph. Tensors go in and come out; boxes are `decode`'s business.

mod provider;
pub mod runtime;

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, Result, anyhow, ensure};
use ort::{session::builder::GraphOptimizationLevel, value::TensorRef};

pub use provider::Provider;

use crate::{
    model::{
        Model, Outputs,
        metadata::{ENHANCED_NAME, INPUT_NAME, output_names},
    },
    prepare::PADDING,
};

#[derive(Clone)]
pub struct Options {
    pub provider: Provider,
    /// Threads for one inference on the CPU.
    pub threads: usize,
    /// Where TensorRT may keep its engines.
    pub state_dir: Option<PathBuf>,
}

impl Options {
    pub const ONE_CORE: Self = Self { provider: Provider::Cpu, threads: 1, state_dir: None };
}

pub struct Session {
    session: ort::session::Session,
    model: Arc<Model>,
    provider: Provider,
    outputs: Vec<Outputs>,
}

impl Session {
    /// [`runtime::load`] must have succeeded. A provider asked for by name has no fallback.
    pub fn open(model: &Arc<Model>, options: &Options) -> Result<Self> {
        let mut provider = options.provider;
        if provider == Provider::Auto {
            for faster in [Provider::Tensorrt, Provider::Cuda] {
                match Self::open_with(model, faster, options) {
                    Ok(session) => return Ok(session),
                    Err(error) => log::info!("not using {faster}: {error:#}"),
                }
            }
            provider = Provider::Cpu;
        }
        Self::open_with(model, provider, options).with_context(|| match provider {
            Provider::Cpu => {
                format!("cannot run the model {}; export it again with `hiproto-export onnx`", model.origin)
            }
            _ => format!(
                "cannot use the {provider} provider; install a GPU build of ONNX Runtime, or use --provider auto"
            ),
        })
    }

    fn open_with(model: &Arc<Model>, provider: Provider, options: &Options) -> Result<Self> {
        let providers = provider.dispatch(model, options.state_dir.as_deref())?;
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
        let outputs = vec![Outputs::default(); model.metadata.levels.len()];
        let mut session = Self { session, model: model.clone(), provider, outputs };
        // A trial run, so that a graph that does not fit its metadata fails here and not on the road.
        let input = vec![PADDING; 3 * model.metadata.input.area()];
        session.run(&input, model.metadata.enhanced.then_some(&mut Vec::new()))?;
        Ok(session)
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    pub fn provider(&self) -> Provider {
        self.provider
    }

    pub fn precision(&self) -> &str {
        if self.provider == Provider::Tensorrt { "fp16" } else { &self.model.metadata.precision }
    }

    /// `input` is planar RGB of the model's input size. Returns each level's outputs, and fills
    /// `enhanced` with the enhancer's picture.
    pub fn run(&mut self, input: &[u8], enhanced: Option<&mut Vec<u8>>) -> Result<&[Outputs]> {
        let metadata = &self.model.metadata;
        let input = TensorRef::from_array_view(([1, 3, metadata.input.height, metadata.input.width], input))?;
        let results = self.session.run(ort::inputs![INPUT_NAME => input])?;
        for (index, (level, outputs)) in metadata.levels.iter().zip(&mut self.outputs).enumerate() {
            let grid = level.scale.grid(metadata.input);
            let wanted = [(&mut outputs.classes, level.biases.len()), (&mut outputs.boxes, 4 * level.scale.bins())];
            for (name, (buffer, channels)) in output_names(index).into_iter().zip(wanted) {
                let result = results.get(&name).with_context(|| format!("the graph has no output `{name}`"))?;
                let (shape, values) = result.try_extract_tensor::<f32>()?;
                let expected = [1, channels, grid.height, grid.width].map(|side| side as i64);
                ensure!(**shape == expected, "the output `{name}` has the shape {shape}, not {expected:?}");
                // NaN fails every threshold, and would pass for an empty road.
                ensure!(
                    values.iter().fold(true, |finite, value| finite & value.is_finite()),
                    "the output `{name}` is not finite"
                );
                buffer.clear();
                buffer.extend_from_slice(values);
            }
        }
        if let Some(enhanced) = enhanced {
            let result =
                results.get(ENHANCED_NAME).with_context(|| format!("the graph has no output `{ENHANCED_NAME}`"))?;
            result.try_extract_tensor::<u8>()?.1.clone_into(enhanced);
            ensure!(
                enhanced.len() == 3 * metadata.input.area(),
                "the output `{ENHANCED_NAME}` is not of the input's size"
            );
        }
        Ok(&self.outputs)
    }
}
