//! Where a model comes from: `--model`, else the releases in the store, else the built-in one.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};

use crate::{
    config::Config,
    model::Bundle,
    release::Manifest,
    update::{State, Store},
};

/// The files of the model that is built into the program, by name.
pub type BuiltIn = &'static [(&'static str, &'static [u8])];

pub const NO_MODEL: &str = "no release is installed and `built_in_model` is false; give --model, or install one";

#[derive(Clone, PartialEq)]
pub enum Source {
    Path(PathBuf),
    Release(Manifest),
    BuiltIn,
}

impl Source {
    pub fn manifest(&self) -> Option<&Manifest> {
        if let Self::Release(manifest) = self { Some(manifest) } else { None }
    }

    pub fn release(&self) -> Option<u64> {
        self.manifest().map(|manifest| manifest.sequence)
    }
}

#[derive(Clone)]
pub struct Shelf {
    pub config: Arc<Config>,
    pub store: Store,
    built_in: BuiltIn,
}

impl Shelf {
    pub fn new(config: Config, built_in: BuiltIn) -> Self {
        Self { store: Store::at(&config.state_dir), config: config.into(), built_in }
    }

    pub fn with_config(&self, config: Config) -> Self {
        Self::new(config, self.built_in)
    }

    /// A store that cannot be read counts as empty.
    pub fn state(&self) -> State {
        self.readable_state().inspect_err(|error| log::warn!("{error:#}")).unwrap_or_default()
    }

    pub fn readable_state(&self) -> Result<State> {
        if self.config.model.is_some() { Ok(State::default()) } else { self.store.read() }
    }

    /// In the order that they should be tried.
    pub fn sources(&self, state: &State) -> Vec<Source> {
        if let Some(path) = &self.config.model {
            return vec![Source::Path(path.clone())];
        }
        let releases = state.releases.iter().map(|entry| Source::Release(entry.manifest.clone()));
        releases.chain(self.config.built_in_model.then_some(Source::BuiltIn)).collect()
    }

    pub fn open(&self, source: &Source) -> Result<Bundle> {
        match source {
            Source::Path(path) => Bundle::open(path, self.config.enhance),
            Source::Release(manifest) => {
                self.store.check(manifest).and_then(|()| self.store.open(manifest, self.config.enhance))
            }
            Source::BuiltIn => Bundle::load(Path::new("built-in"), self.config.enhance, |name| {
                let file = self.built_in.iter().find(|(built_in, _)| *built_in == name);
                Ok(file.ok_or(io::Error::from(io::ErrorKind::NotFound))?.1.into())
            }),
        }
    }

    /// The first that opens, for commands that run once and leave the store as it is.
    pub fn first(&self) -> Result<(Source, Bundle)> {
        let mut sources = self.sources(&self.state());
        let last = sources.pop().context(NO_MODEL)?;
        for source in sources {
            match self.open(&source) {
                Ok(bundle) => return Ok((source, bundle)),
                Err(error) => log::warn!("passing over release {}: {error:#}", source.release().unwrap_or_default()),
            }
        }
        self.open(&last).map(|bundle| (last, bundle))
    }
}
