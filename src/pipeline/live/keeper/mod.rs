//! Keeps the right model running: follows the store, swaps between two frames, and rolls back.

mod loader;
mod probation;
mod trials;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, bounded, unbounded};
use parking_lot::Mutex;

pub use self::{loader::check_classes, trials::Trials};
use self::{
    loader::{Loaded, Loader, Next},
    probation::{Probation, Verdict},
};
use super::detect::{Order, Report, Seat};
use crate::{
    detector::{Choice, Detector},
    geometry::Size,
    pipeline::{Engine, Shelf, Source, return_freed_memory},
    status::Status,
    update::State,
};

const STORE_CHECK: Duration = Duration::from_millis(250);
const QUEUED_REPORTS: usize = 256;
const BASELINE_RUNS: usize = 5;

pub struct Keeper {
    loader: Loader,
    source: Source,
    engine: Engine,
    is_interim: bool,
    /// Counts swaps, so that a late report is not held against the next model.
    generation: u64,
    probation: Option<Probation>,
    input: Arc<Mutex<Size>>,
    orders: Vec<Sender<Order>>,
    reports: Receiver<Report>,
    status: Arc<Status>,
    stop: Arc<AtomicBool>,
}

impl Keeper {
    /// Loads the first model, and returns a seat for each detector.
    pub fn start(shelf: &Shelf, status: &Arc<Status>, stop: &Arc<AtomicBool>) -> Result<(Self, Vec<Seat>)> {
        let (mut loader, state) = (Loader::new(shelf), shelf.state());
        let next = loader.next(&state, None, true).inspect_err(|_| loader.trials.close(false))?;
        let Next::New(loaded) = next else { unreachable!("nothing was running") };
        let Loaded { source, engine, detectors, is_interim } = *loaded;
        let (report, reports) = bounded(QUEUED_REPORTS);
        let seat = |detector| {
            let (order, orders) = unbounded();
            let identity = engine.identity.clone();
            (
                order,
                Seat { detector, identity, generation: 0, orders, reports: report.clone(), heartbeat: Arc::default() },
            )
        };
        let (orders, seats) = detectors.into_iter().map(seat).unzip();
        let input = Arc::new(Mutex::new(engine.choice.graphs.usual.metadata.input));
        let (status, stop) = (status.clone(), stop.clone());
        let mut keeper = Self {
            loader,
            source,
            engine,
            is_interim,
            generation: 0,
            probation: None,
            input,
            orders,
            reports,
            status,
            stop,
        };
        keeper.take_up(&shelf.state());
        Ok((keeper, seats))
    }

    pub fn trials(&self) -> Trials {
        self.loader.trials.clone()
    }

    /// The running model's input size, which the cameras prepare for.
    pub fn input(&self) -> Arc<Mutex<Size>> {
        self.input.clone()
    }

    /// Returns when the detectors have ended.
    pub fn run(mut self) -> Result<()> {
        let mut checked = Instant::now();
        loop {
            match self.reports.recv_timeout(STORE_CHECK) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                Ok(Report { generation, outcome }) if generation == self.generation => self.hear(outcome)?,
                _ => {}
            }
            if self.stop.load(Ordering::Relaxed) {
                continue;
            }
            if self.is_interim {
                let loaded = self.loader.load(&self.source, false)?;
                self.swap(loaded);
            }
            if checked.elapsed() >= STORE_CHECK {
                checked = Instant::now();
                self.follow_store(false).unwrap_or_else(|error| log::error!("keeping the running model: {error:#}"));
            }
        }
    }

    fn hear(&mut self, outcome: Result<Duration>) -> Result<()> {
        let (Some(manifest), Some(mut probation)) = (self.source.manifest().cloned(), self.probation.take()) else {
            return outcome.map(drop).map_err(|error| self.doubt(error));
        };
        let verdict = match outcome {
            Ok(time) => probation.frame(time, || self.time_the_model_before()),
            Err(error) => Some(Verdict::Failed(format!("{error:#}"))),
        };
        match verdict {
            None => self.probation = Some(probation),
            Some(Verdict::Passed) => {
                self.loader.trials.note(|state| state.pass_trial(&manifest));
                log::info!("release {} has passed its trial", manifest.sequence);
            }
            Some(Verdict::Failed(reason)) => {
                self.status.model.lock().fault = Some(reason.clone());
                self.loader.roll_back(&manifest, &reason);
                self.follow_store(true)?;
            }
        }
        Ok(())
    }

    /// The fault may be the GPU's, which only a restart cures. A release is on trial again after it.
    fn doubt(&self, error: Error) -> Error {
        self.source.manifest().inspect(|manifest| self.loader.trials.note(|state| state.reopen_trial(manifest)));
        error
    }

    fn time_the_model_before(&mut self) -> Option<Duration> {
        let state = self.loader.shelf.state();
        let before = self.loader.sources(&state).into_iter().skip_while(|source| *source != self.source).nth(1)?;
        let (_, mut detector) =
            Choice::make(&self.loader.shelf.open(&before).ok()?, &self.engine.choice.options).ok()?;
        detector.time(BASELINE_RUNS).ok()?.into_iter().max()
    }

    fn follow_store(&mut self, must_change: bool) -> Result<()> {
        // A store that cannot be read for a moment is no reason to drop its model.
        let state = match self.loader.shelf.readable_state() {
            Err(error) if !must_change => return Err(error),
            state => state.unwrap_or_default(),
        };
        self.status.model.lock().store = state.summary();
        if self.loader.sources(&state).first() == Some(&self.source) {
            return Ok(());
        }
        match self.loader.next(&state, Some(&self.source), must_change)? {
            Next::New(loaded) => self.swap(*loaded),
            Next::Same(source) if source == self.source => {}
            Next::Same(source) => {
                log::info!("release {} is the model that is running", source.release().unwrap_or_default());
                self.engine = Engine::new(&self.loader.shelf.config, &source, self.engine.choice.clone());
                self.source = source;
                self.send(Vec::new());
            }
        }
        Ok(())
    }

    fn swap(&mut self, Loaded { source, engine, detectors, is_interim }: Loaded) {
        (self.source, self.engine, self.is_interim, self.generation) =
            (source, engine, is_interim, self.generation + 1);
        self.send(detectors);
        self.take_up(&self.loader.shelf.state());
    }

    fn send(&self, detectors: Vec<Detector>) {
        let (identity, mut detectors) = (&self.engine.identity, detectors.into_iter());
        for seat in &self.orders {
            let _ = seat.send(Order {
                detector: detectors.next(),
                identity: identity.clone(),
                generation: self.generation,
            });
        }
        self.status.model.lock().identity = Some(identity.clone());
    }

    /// Makes known the model that has just been handed to the detectors.
    fn take_up(&mut self, state: &State) {
        self.engine.announce(&self.source);
        *self.input.lock() = self.engine.choice.graphs.usual.metadata.input;
        let is_on_trial = self.source.manifest().is_some_and(|manifest| state.is_on_trial(manifest));
        self.probation = is_on_trial.then(|| Probation::new(&self.loader.shelf.config.update));
        let mut status = self.status.model.lock();
        (status.identity, status.fault) = (Some(self.engine.identity.clone()), None);
        (status.passed_over, status.store) = (self.engine.choice.passed_over.clone(), state.summary());
        drop(status);
        return_freed_memory();
    }
}
