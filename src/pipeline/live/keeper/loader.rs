//! Loads the best model on the shelf that works, and puts on record those that did not.

use anyhow::{Context, Error, Result, anyhow, bail};

use super::Trials;
use crate::{
    config::Config,
    detector::{Choice, Detector},
    infer::Provider,
    model::Bundle,
    pipeline::{Engine, Shelf, Source, options, shelf::NO_MODEL},
    release::Manifest,
    update::State,
};

pub struct Loaded {
    pub source: Source,
    pub engine: Engine,
    pub detectors: Vec<Detector>,
    /// Whether it only stands in until TensorRT has built its engine.
    pub is_interim: bool,
}

pub enum Next {
    /// The model that is running, perhaps under a new number.
    Same(Source),
    New(Box<Loaded>),
}

pub struct Loader {
    pub shelf: Shelf,
    pub trials: Trials,
    /// Releases that failed here, and that the store may still list: its disk may be full.
    shunned: Vec<Manifest>,
    /// How many detectors each model needs, once the first has settled that.
    seats: Option<usize>,
}

impl Loader {
    pub fn new(shelf: &Shelf) -> Self {
        Self { shelf: shelf.clone(), trials: Trials::new(&shelf.store), shunned: Vec::new(), seats: None }
    }

    pub fn sources(&mut self, state: &State) -> Vec<Source> {
        self.shunned.retain(|shunned| state.releases.iter().any(|entry| entry.manifest == *shunned));
        let mut sources = self.shelf.sources(state);
        sources.retain(|source| source.manifest().is_none_or(|manifest| !self.shunned.contains(manifest)));
        sources
    }

    pub fn roll_back(&mut self, manifest: &Manifest, reason: &str) {
        log::error!("rolling back release {}: {reason}", manifest.sequence);
        self.trials.note(|state| state.fail(manifest, reason));
        self.shunned.push(manifest.clone());
    }

    /// `in_a_hurry` is whether nothing sound is running meanwhile.
    pub fn next(&mut self, state: &State, running: Option<&Source>, in_a_hurry: bool) -> Result<Next> {
        let files = |source: &Source| source.manifest().map(|manifest| manifest.files.clone());
        let mut failures: Vec<(Source, Error)> = Vec::new();
        for source in self.sources(state) {
            let is_running = running.is_some_and(|running| files(running) == files(&source));
            let next = self.admit(state, &source, running.is_none()).and_then(|()| match is_running {
                true => Ok(Next::Same(source.clone())),
                false => self.load(&source, in_a_hurry).map(|loaded| Next::New(loaded.into())),
            });
            match next {
                Ok(next) => {
                    // Only now is it clear that the fault was theirs, and not the runtime's or the config's.
                    failures.iter().for_each(|(source, error)| self.blame(state, source, error));
                    return Ok(next);
                }
                Err(error) => failures.push((source, error)),
            }
        }
        self.shunned.extend(failures.iter().filter_map(|(source, _)| source.manifest().cloned()));
        Err(failures.into_iter().next().map_or_else(|| anyhow!(NO_MODEL), |(_, error)| error))
    }

    /// A trial goes on record before the model is touched, so that a crash while loading counts too.
    fn admit(&self, state: &State, source: &Source, is_first: bool) -> Result<()> {
        match source.manifest().filter(|manifest| state.is_on_trial(manifest)) {
            Some(manifest) => {
                self.trials.begin(manifest, is_first).context(Unrecorded)?.map_or(Ok(()), |objection| bail!(objection))
            }
            None => Ok(()),
        }
    }

    fn blame(&mut self, state: &State, source: &Source, error: &Error) {
        let Some(manifest) = source.manifest() else { return };
        let reason = format!("{error:#}");
        if self.shelf.store.check(manifest).is_err() {
            self.trials.note(|state| state.forget(manifest, &reason));
        } else if state.is_on_trial(manifest) && !error.is::<Unrecorded>() {
            return self.roll_back(manifest, &reason);
        } else {
            self.trials.note(|state| state.refuse(Some(manifest.sequence), &reason));
        }
        log::error!("passing over release {}: {reason}", manifest.sequence);
        self.shunned.push(manifest.clone());
    }

    pub fn load(&mut self, source: &Source, in_a_hurry: bool) -> Result<Loaded> {
        let (config, bundle) = (&self.shelf.config, self.shelf.open(source)?);
        check_classes(config, source, &bundle)?;
        let options = options(config, config.cameras.len());
        let is_interim = in_a_hurry && Choice::needs_an_engine(&bundle, &options);
        let providers = if is_interim { vec![Provider::Cuda, Provider::Cpu] } else { options.provider.candidates() };
        let (choice, first) = Choice::among(&providers, &bundle, &options)?;
        let engine = Engine::new(config, source, choice);
        let seats = *self.seats.get_or_insert(engine.detectors(config.cameras.len()));
        let others = std::iter::repeat_with(|| engine.choice.detector());
        let detectors = [Ok(first)].into_iter().chain(others).take(seats).collect::<Result<_>>()?;
        Ok(Loaded { source: source.clone(), engine, detectors, is_interim })
    }
}

/// The store's fault, and not the release's.
#[derive(Debug)]
struct Unrecorded;

impl std::fmt::Display for Unrecorded {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("its trial cannot be put on record")
    }
}

/// A misspelt class is an error, unless releases are in use, which may bring or drop a class.
pub fn check_classes(config: &Config, source: &Source, bundle: &Bundle) -> Result<()> {
    let classes = &bundle.full.usual.metadata.classes;
    for camera in &config.cameras {
        if let Some(stray) = camera.filter.class_scores.keys().find(|class| !classes.contains(class)) {
            let problem = format!(
                "camera {}: `class_scores` names `{stray}`, but the model's classes are {}",
                camera.name,
                classes.join(", ")
            );
            if source.manifest().is_none() && config.update.keys.is_empty() {
                bail!(problem);
            }
            log::warn!("{problem}");
        }
    }
    Ok(())
}
