//! The daemon: a thread for each camera, detectors that serve the cameras in turn, and a thread
//! for each stream. Every hand-over keeps only the newest frame.
//!
//! This file is the main thread, which answers signals and systemd.

mod camera;
mod detect;
mod inlet;
mod keeper;
mod newest;
mod poll;
mod session;
mod threads;
mod view;

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGUSR1};

use self::session::Session;
use super::{Shelf, return_freed_memory, stop_on_signal};
use crate::{capture::Address, config::Config, files::folder_of, logging, tls};

const REPORT_INTERVAL: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(10);
/// A failure this soon after a reload is blamed on the new config.
const SETTLING_TIME: Duration = Duration::from_secs(30);

struct Signals {
    stop: Arc<AtomicBool>,
    reload: Arc<AtomicBool>,
    record: Arc<AtomicBool>,
}

/// `reread` gives the settings as they now are, if they come from a file.
pub fn run(mut shelf: Shelf, reread: Option<impl Fn() -> Result<Config>>) -> Result<()> {
    let signals = Signals { stop: stop_on_signal()?, reload: Arc::default(), record: Arc::default() };
    signal_hook::flag::register(SIGUSR1, signals.record.clone())?;
    // With nothing to read again, a hang-up means what it usually does, and `nohup` still works.
    if reread.is_some() {
        signal_hook::flag::register(SIGHUP, signals.reload.clone())?;
    }
    logging::summarise_repeats();
    let mut before_reload = None;
    loop {
        let started = Instant::now();
        let outcome = Session::start(&shelf).and_then(|session| supervise(session, &shelf, &signals, reread.as_ref()));
        match (outcome, before_reload.take()) {
            (Ok(None), _) => return Ok(()),
            (Ok(Some(new)), _) => before_reload = Some(std::mem::replace(&mut shelf, new)),
            (Err(error), Some(old)) if started.elapsed() < SETTLING_TIME && !signals.stop.load(Ordering::Relaxed) => {
                log::error!("going back to the old config: {error:#}");
                shelf = old;
            }
            (Err(error), _) => return Err(error),
        }
    }
}

/// Returns the settings to start again with, if there was a reload.
fn supervise(
    mut session: Session,
    shelf: &Shelf,
    signals: &Signals,
    reread: Option<impl Fn() -> Result<Config>>,
) -> Result<Option<Shelf>> {
    notify(&[NotifyState::Ready]);
    let (mut reported, mut trimmed, mut next) = (Instant::now(), Instant::now(), None);
    while session.is_running() {
        if signals.stop.load(Ordering::Relaxed) && session.stop() {
            notify(&[NotifyState::Stopping]);
        }
        if signals.record.swap(false, Ordering::Relaxed) {
            session.record.pull();
        }
        if let Some(reread) =
            reread.as_ref().filter(|_| next.is_none() && signals.reload.swap(false, Ordering::Relaxed))
        {
            match reread().and_then(|config| reloaded(shelf, config)) {
                Ok(None) => log::info!("the config has not changed"),
                Ok(new) => {
                    logging::forget_repeats();
                    log::info!("starting again with the new config");
                    next = new;
                    session.stop();
                }
                Err(error) => log::error!("keeping the old config: {error:#}"),
            }
        }
        if reported.elapsed() >= REPORT_INTERVAL {
            reported = Instant::now();
            logging::summarise_repeats();
            notify(&[NotifyState::Status(&session.status.line())]);
            if session.has_made_progress() {
                notify(&[NotifyState::Watchdog]);
            }
        }
        if trimmed.elapsed() >= TRIM_INTERVAL {
            trimmed = Instant::now();
            return_freed_memory();
        }
    }
    let next = next.filter(|_| !signals.stop.load(Ordering::Relaxed));
    session.finish(next.is_none()).map(|()| next)
}

/// `None` if nothing has changed.
fn reloaded(shelf: &Shelf, config: Config) -> Result<Option<Shelf>> {
    ensure!(config.onnxruntime == shelf.config.onnxruntime, "a change of `onnxruntime` takes a restart");
    // A model that is named by its path may have changed under the same name.
    if config == *shelf.config && config.model.is_none() {
        return Ok(None);
    }
    let new = shelf.with_config(config);
    check(&new).map(|()| Some(new))
}

/// What can be known of a config without touching a camera or a port.
pub fn check(shelf: &Shelf) -> Result<()> {
    check_paths(&shelf.config)?;
    let (source, bundle) = shelf.first()?;
    keeper::check_classes(&shelf.config, &source, &bundle)
}

pub fn check_paths(config: &Config) -> Result<()> {
    for camera in &config.cameras {
        if let Address::File(path) = &camera.address {
            let found = path.metadata().with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!found.is_dir(), "cannot read {}: it is a folder", path.display());
        }
    }
    for (key, path) in [("events", &config.events), ("events_socket", &config.events_socket)] {
        let is_possible = |path: &PathBuf| folder_of(path).is_dir() && !path.is_dir();
        ensure!(path.iter().all(is_possible), "`{key}` must name a file in a folder that exists");
    }
    for (url, ca_file) in [(&config.update.url, &config.update.ca_file), (&config.mqtt.url, &config.mqtt.ca_file)] {
        url.iter().try_for_each(|url| tls::client_for(url, ca_file.as_deref()).map(drop))?;
    }
    Ok(())
}

/// Does nothing unless systemd started the daemon.
fn notify(state: &[NotifyState]) {
    sd_notify::notify(state).unwrap_or_else(|error| log::warn!("cannot tell systemd: {error}"));
}
