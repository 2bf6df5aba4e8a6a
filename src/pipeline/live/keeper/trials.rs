//! The daemon's hand in the store. Of several daemons on one state folder, only the first has one.

use std::{
    fs::{self, File},
    sync::Arc,
};

use anyhow::Result;
use parking_lot::Mutex;

use crate::{
    release::Manifest,
    update::{State, Store},
};

enum Right {
    /// Not asked for yet, so that a daemon without releases writes nothing.
    Unclaimed,
    Held {
        _lock: File,
    },
    Closed,
}

#[derive(Clone)]
pub struct Trials {
    store: Store,
    right: Arc<Mutex<Right>>,
}

impl Trials {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), right: Arc::new(Mutex::new(Right::Unclaimed)) }
    }

    /// `None` if it is not this daemon's to change.
    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<Option<T>> {
        let mut right = self.right.lock();
        if matches!(*right, Right::Unclaimed) {
            *right = self.store.lock_for_trials()?.map_or(Right::Unclaimed, |_lock| Right::Held { _lock });
        }
        matches!(*right, Right::Held { .. }).then(|| self.store.change(change)).transpose()
    }

    /// As [`Self::change`], where detection goes on whether or not it is written.
    pub fn note(&self, change: impl FnOnce(&mut State)) {
        if let Err(error) = self.change(change) {
            log::warn!("{error:#}");
        }
    }

    /// Returns why the release must not run, if so. `is_first` is whether this daemon has run none before.
    pub fn begin(&self, manifest: &Manifest, is_first: bool) -> Result<Option<String>> {
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
        let begin = |state: &mut State| {
            if !is_first {
                state.pause_trial(false);
            }
            state.begin_trial(manifest, boot.trim())
        };
        Ok(self.change(begin)?.flatten())
    }

    /// Records that the daemon did not crash, and gives the right up.
    pub fn close(&self, is_restart: bool) {
        let mut right = self.right.lock();
        if matches!(*right, Right::Held { .. }) {
            self.store.change(|state| state.pause_trial(is_restart)).unwrap_or_else(|error| log::warn!("{error:#}"));
        }
        *right = Right::Closed;
    }
}
