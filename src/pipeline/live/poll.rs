//! Looks at the site now and then. What it installs, the keeper finds in the store.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::Result;

use crate::{
    pipeline::Shelf,
    status::{Poll, Status},
    update::{Installer, Outcome, Site},
};

/// The first look comes within this time, so that a short drive still gets one.
const FIRST_WAIT: f64 = 5.0;
/// A release that keeps being refused is fetched this many times less often at most, to spare the data plan.
const MOST_BACK_OFF: f64 = 16.0;

pub struct Poller {
    installer: Installer,
    seconds: f64,
    status: Arc<Status>,
}

impl Poller {
    pub fn new(shelf: &Shelf, status: &Arc<Status>) -> Result<Option<Self>> {
        let (config, settings) = (&shelf.config, &shelf.config.update);
        let Some(url) = settings.url.as_ref().filter(|_| config.model.is_none()) else { return Ok(None) };
        let installer = Installer::new(Site::web(url, settings)?, settings.keys.clone(), config);
        Ok(Some(Self { installer, seconds: settings.poll_seconds, status: status.clone() }))
    }

    /// Returns whether it downloaded in vain.
    pub fn look(&self) -> bool {
        let outcome = self.installer.run();
        let poll = Poll {
            ok: outcome.is_ok(),
            outcome: outcome.as_ref().map_or_else(|error| format!("{error:#}"), ToString::to_string),
        };
        let before = self.status.model.lock().last_poll.replace(poll.clone());
        let is_routine = matches!(outcome, Ok(Outcome::UpToDate(_))) && before.as_ref().is_some_and(|before| before.ok);
        if before.as_ref() != Some(&poll) && !is_routine {
            log::log!(if poll.ok { log::Level::Info } else { log::Level::Warn }, "updates: {}", poll.outcome);
        }
        outcome.is_err_and(|error| error.is::<crate::update::Spoilt>())
    }

    /// Nothing waits for its thread: a download can be cut off at any point.
    pub fn spawn(self, stop: Arc<AtomicBool>) -> Result<()> {
        let work = move || {
            // Jitter, so that a fleet that starts together does not ask together.
            let (mut seconds, mut back_off) = (self.seconds.min(FIRST_WAIT) * fastrand::f64(), 1.0_f64);
            loop {
                thread::sleep(Duration::from_secs_f64(seconds));
                if stop.load(Ordering::Relaxed) {
                    return;
                }
                back_off = if self.look() { (2.0 * back_off).min(MOST_BACK_OFF) } else { 1.0 };
                seconds = self.seconds * back_off * (0.75 + 0.5 * fastrand::f64());
            }
        };
        Ok(thread::Builder::new().name("updates".into()).spawn(work).map(drop)?)
    }
}
