//! Joins the stages with threads: [`live`] skips frames to stay current, [`batch`] waits for every one.

pub mod batch;
pub mod live;

use std::{
    sync::{Arc, atomic::AtomicBool},
    thread,
};

use anyhow::Result;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::{
    config::Config,
    detector::Detector,
    events::Identity,
    infer::{Options, Provider},
    model::Graphs,
};

/// More than this gains little: decoding and encoding then set the pace.
const MOST_CORES_USED: usize = 8;

fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from).min(MOST_CORES_USED)
}

/// A model with its provider settled, from which detectors are made.
struct Engine {
    model: Graphs,
    options: Options,
    min_score: Option<f32>,
    identity: Identity,
    /// How many detectors should run side by side.
    detectors: usize,
}

impl Engine {
    /// `streams` is how many frames can be at hand at once. Whole frames side by side use a CPU
    /// better than one frame spread over its cores; a GPU takes them in turn.
    fn start(config: &Config, model: &Graphs, streams: usize) -> Result<(Self, Detector)> {
        let side_by_side = streams.clamp(1, cores());
        let threads = (cores() / side_by_side).min(4);
        let mut options = Options { provider: config.provider, threads, state_dir: Some(config.state_dir.clone()) };
        let first = load(model, &options, config.min_score)?;
        options.provider = first.session.provider();
        let identity = Identity {
            device: config.device.clone(),
            model: model.usual.metadata.label(),
            release: None,
            provider: options.provider,
            precision: first.session.precision().into(),
        };
        log::info!("running {} on {} in {}", identity.model, identity.provider, identity.precision);
        let detectors = if options.provider == Provider::Cpu { side_by_side } else { 1 };
        Ok((Self { model: model.clone(), options, min_score: config.min_score, identity, detectors }, first))
    }

    fn detector(&self) -> Result<Detector> {
        load(&self.model, &self.options, self.min_score)
    }
}

fn load(model: &Graphs, options: &Options, min_score: Option<f32>) -> Result<Detector> {
    let detector = Detector::new(model, options, min_score);
    // Optimising a graph frees several copies of its weights, which glibc would keep.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointers, and locks the allocator itself.
    unsafe {
        libc::malloc_trim(0)
    };
    detector
}

/// The overlay's strip: whatever is known of time and rate, then the model and provider.
fn strip(identity: &Identity, time: Option<String>, rate: Option<f32>) -> String {
    let facts = [
        time,
        rate.map(|rate| format!("{rate:.0} fps")),
        Some(identity.model.clone()),
        Some(identity.provider.to_string()),
    ];
    facts.into_iter().flatten().collect::<Vec<_>>().join("  ")
}

/// A flag that SIGTERM and Ctrl-C raise. A second signal ends the process at once.
fn stop_on_signal() -> Result<Arc<AtomicBool>> {
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_shutdown(signal, 128 + signal, stop.clone())?;
        signal_hook::flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}
