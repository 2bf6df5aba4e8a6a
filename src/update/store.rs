//! The releases on this device. Every change is an fsync and an atomic rename, under a lock.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{
    download::is_whole,
    state::{FORMAT_VERSION, State},
};
use crate::{
    files::{if_present, read_limited, rename_durably, replace},
    model::{self, Bundle, ENHANCED_FILE, Enhance},
    release::{Manifest, parse_versioned},
};

/// Written one after the other. The second is read only if the disk has spoilt the first.
const STATE_FILES: [&str; 2] = ["store.json", "store.copy.json"];

#[derive(Clone)]
pub struct Store {
    folder: PathBuf,
}

impl Store {
    pub fn at(state_dir: &Path) -> Self {
        Self { folder: state_dir.join("models") }
    }

    /// Fails if the store cannot be read, or is from a newer program. One that is beyond repair counts as empty.
    pub fn read(&self) -> Result<State> {
        for path in STATE_FILES.map(|name| self.folder.join(name)) {
            let state =
                if_present(read_limited(&path, 1 << 20).and_then(|json| parse_versioned(&json, FORMAT_VERSION)));
            match state {
                Ok(Some(state)) => return Ok(state),
                Ok(None) => {}
                Err(error) if error.is::<serde_json::Error>() => log::warn!("{} is damaged", path.display()),
                Err(error) => return Err(error.context(format!("cannot read {}", path.display()))),
            }
        }
        Ok(State::default())
    }

    /// Writes only if `change` changes something.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        let lock = self.lock_file("store.lock")?;
        lock.lock()?;
        let before = self.read()?;
        let mut state = before.clone();
        let outcome = change(&mut state);
        if state != before {
            let json = serde_json::to_vec_pretty(&state)?;
            STATE_FILES.iter().try_for_each(|name| replace(&self.folder.join(name), &json))?;
        }
        Ok(outcome)
    }

    /// The right to add and remove files, for as long as it is held.
    pub(super) fn lock_for_install(&self) -> Result<File> {
        let lock = self.lock_file("install.lock")?;
        lock.try_lock().ok().context("another process is installing a release; try again when it is done")?;
        Ok(lock)
    }

    /// The right to run trials, unless another daemon has it.
    pub fn lock_for_trials(&self) -> Result<Option<File>> {
        self.lock_file("trial.lock").map(|lock| lock.try_lock().is_ok().then_some(lock))
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let file = fs::create_dir_all(&self.folder).and_then(|()| File::create(self.folder.join(name)));
        file.with_context(|| format!("cannot write to {}", self.folder.display()))
    }

    pub(super) fn folder_of(&self, manifest: &Manifest) -> PathBuf {
        self.folder.join(manifest.digest())
    }

    pub(super) fn incoming(&self, manifest: &Manifest) -> PathBuf {
        self.folder_of(manifest).with_extension("incoming")
    }

    pub fn check(&self, manifest: &Manifest) -> Result<()> {
        for (name, signed) in &manifest.files {
            let path = self.folder_of(manifest).join(name);
            ensure!(is_whole(&path, signed), "{} is damaged", path.display());
        }
        Ok(())
    }

    /// Only the files that the manifest lists are part of the model.
    pub fn open(&self, manifest: &Manifest, mut enhance: Enhance) -> Result<Bundle> {
        if enhance != Enhance::Off && !manifest.files.contains_key(ENHANCED_FILE) {
            log::warn!("release {} has no enhancer, and runs without one", manifest.sequence);
            enhance = Enhance::Off;
        }
        let folder = self.folder_of(manifest);
        Bundle::load(&folder, enhance, |name| match manifest.files.contains_key(name) {
            true => model::read(&folder.join(name)),
            false => Err(io::Error::from(io::ErrorKind::NotFound).into()),
        })
    }

    /// Moves a whole download into its place.
    pub(super) fn shelve(&self, manifest: &Manifest) -> Result<()> {
        if_present(fs::remove_dir_all(self.folder_of(manifest)).map_err(Into::into))?;
        Ok(rename_durably(&self.incoming(manifest), &self.folder_of(manifest))?)
    }

    /// Removes every folder but those of the releases on record, and `spared`. Needs the install lock.
    pub(super) fn tidy(&self, spared: &[PathBuf]) -> Result<()> {
        let kept: Vec<_> = self.read()?.releases.iter().map(|entry| self.folder_of(&entry.manifest)).collect();
        let is_ours = |path: &Path| {
            path.file_stem()
                .is_some_and(|stem| stem.len() == 32 && stem.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit))
        };
        for path in fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()) {
            if is_ours(&path) && !kept.contains(&path) && !spared.contains(&path) {
                fs::remove_dir_all(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            }
        }
        Ok(())
    }
}
