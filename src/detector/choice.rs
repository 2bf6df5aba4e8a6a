//! Settles which provider runs a model, and in which precision.

use std::{fs, path::PathBuf, time::Duration};

use anyhow::{Context, Result};

use super::Detector;
use crate::{
    files::replace,
    infer::{Options, Precision, Provider, cache},
    model::{Bundle, Form, Graphs},
};

/// An INT8 graph that lost more than this at export runs only when it is asked for.
pub const MOST_MAP50_LOST: f64 = 0.01;
const RACE_ROUNDS: usize = 4;

#[derive(Clone)]
pub struct Choice {
    pub graphs: Graphs,
    /// With a provider that is not `auto`.
    pub options: Options,
    /// Why each faster provider is not in use.
    pub passed_over: Vec<String>,
}

impl Choice {
    /// Also returns a first detector. A provider asked for by name has no fallback.
    pub fn make(bundle: &Bundle, options: &Options) -> Result<(Self, Detector)> {
        Self::among(&options.provider.candidates(), bundle, options)
    }

    /// Takes the first of `providers` that works; there must be one to try.
    pub fn among(providers: &[Provider], bundle: &Bundle, options: &Options) -> Result<(Self, Detector)> {
        let mut passed_over = Vec::new();
        for (index, &provider) in providers.iter().enumerate() {
            let options = Options { provider, ..options.clone() };
            match choose_graphs(bundle, &options) {
                Ok((graphs, detector)) => return Ok((Self { graphs, options, passed_over }, detector)),
                Err(error) if index + 1 < providers.len() => {
                    passed_over.push(format!("not using {provider}: {error:#}"))
                }
                Err(error) if provider == Provider::Cpu => {
                    return Err(error.context(format!("cannot run the model {}", bundle.full.usual.origin)));
                }
                Err(error) => {
                    return Err(error.context(format!(
                        "cannot use the {provider} provider; install a GPU build of ONNX Runtime, or use --provider auto"
                    )));
                }
            }
        }
        unreachable!("the last provider returns")
    }

    /// Whether TensorRT would be tried, and has no engine for this model yet.
    pub fn needs_an_engine(bundle: &Bundle, options: &Options) -> bool {
        let provider = options.provider.candidates()[0];
        provider == Provider::Tensorrt
            && provider.check_built_in().is_ok()
            && record(bundle, &Options { provider, ..options.clone() }).is_none_or(|file| !file.exists())
    }

    pub fn detector(&self) -> Result<Detector> {
        Detector::new(&self.graphs, &self.options)
    }

    pub fn precision(&self) -> &str {
        let is_half = self.options.provider == Provider::Tensorrt && self.options.precision != Precision::Fp32;
        let metadata = &self.graphs.usual.metadata;
        if is_half && metadata.quantised.is_none() { "fp16" } else { &metadata.precision }
    }
}

/// The file that holds the hash of the graph chosen last time. Keeping to it saves the race, and
/// gives the same boxes from one start to the next.
fn record(bundle: &Bundle, options: &Options) -> Option<PathBuf> {
    let name = format!("{}-{:?}-{}", options.provider, options.precision, bundle.full.each().count());
    Some(cache::folder(options.state_dir.as_ref()?, &bundle.full.usual).ok()?.join(name.to_lowercase()))
}

fn choose_graphs(bundle: &Bundle, options: &Options) -> Result<(Graphs, Detector)> {
    options.provider.check_built_in()?;
    let mut candidates = candidates(bundle, options)?;
    let record = (candidates.len() > 1 || options.provider == Provider::Tensorrt).then(|| record(bundle, options));
    let recorded = record.as_ref().and_then(|file| fs::read_to_string(file.as_ref()?).ok());
    if let Some(graphs) = candidates.iter().find(|graphs| Some(&graphs.usual.sha256) == recorded.as_ref())
        && let Ok(detector) = proven(bundle, graphs, options, options.provider != Provider::Cpu)
    {
        return Ok(((*graphs).clone(), detector));
    }

    let first = candidates.remove(0);
    let mut chosen = (first, proven(bundle, first, options, options.provider != Provider::Cpu)?);
    for graphs in candidates {
        match proven(bundle, graphs, options, true) {
            Ok(mut detector) => {
                if is_faster(&mut detector, &mut chosen.1)? {
                    chosen = (graphs, detector);
                }
            }
            Err(error) => log::warn!("not using {}: {error:#}", graphs.usual.origin),
        }
    }
    if let Some(file) = record.flatten() {
        // Without it the next start only takes longer.
        let _ = replace(&file, &chosen.0.usual.sha256);
    }
    Ok((chosen.0.clone(), chosen.1))
}

/// The first must work, and another takes its place only by being faster.
fn candidates<'a>(bundle: &'a Bundle, options: &Options) -> Result<Vec<&'a Graphs>> {
    let quantised = match options.provider {
        Provider::Tensorrt => bundle.quantised(Form::TensorrtInt8),
        Provider::Cuda => None,
        _ => bundle.quantised(Form::Int8),
    };
    let keeps_accuracy = |graphs: &&Graphs| {
        graphs.each().flat_map(|model| &model.metadata.quantised).all(|made| made.map50_lost <= MOST_MAP50_LOST)
    };
    Ok(match options.precision {
        Precision::Int8 if bundle.full.usual.metadata.quantised.is_none() => {
            vec![
                quantised.context(
                    "it has no INT8 graph for this provider; export it with --int8, or use --precision auto",
                )?,
            ]
        }
        Precision::Auto => [&bundle.full].into_iter().chain(quantised.filter(keeps_accuracy)).collect(),
        _ => vec![&bundle.full],
    })
}

fn proven(bundle: &Bundle, graphs: &Graphs, options: &Options, needs_proof: bool) -> Result<Detector> {
    let mut detector = Detector::new(graphs, options)?;
    bundle.known.iter().filter(|_| needs_proof).try_for_each(|known| detector.check(known))?;
    Ok(detector)
}

/// They run in turn, so that other work on the device weighs on both alike.
fn is_faster(challenger: &mut Detector, holder: &mut Detector) -> Result<bool> {
    let mut best = [Duration::MAX; 2];
    for _ in 0..RACE_ROUNDS {
        best = [best[0].min(challenger.time(1)?[0]), best[1].min(holder.time(1)?[0])];
    }
    Ok(best[0] < best[1])
}
