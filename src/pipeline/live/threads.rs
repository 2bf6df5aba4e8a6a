//! The daemon's threads: if one fails all stop, and none can hold up the shutdown.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};

/// How long threads get to finish their frames. One stuck in a driver is then left behind.
const GRACE: Duration = Duration::from_millis(1500);

pub struct Threads {
    stop: Arc<AtomicBool>,
    ended: Sender<Result<()>>,
    outcomes: Receiver<Result<()>>,
}

impl Threads {
    pub fn new(stop: Arc<AtomicBool>) -> Self {
        let (ended, outcomes) = unbounded();
        Self { stop, ended, outcomes }
    }

    pub fn spawn(&mut self, name: &'static str, work: impl FnOnce() -> Result<()> + Send + 'static) -> Result<()> {
        let ended = self.ended.clone();
        thread::Builder::new().name(name.into()).spawn(move || {
            let outcome =
                catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the {name} thread crashed")));
            let _ = ended.send(outcome);
        })?;
        Ok(())
    }

    /// Returns the first failure, once every thread has ended or the grace after a stop has passed.
    pub fn wait(self) -> Result<()> {
        drop(self.ended);
        let (mut result, mut stopped) = (Ok(()), None);
        while stopped.is_none_or(|since: Instant| since.elapsed() < GRACE) {
            match self.outcomes.recv_timeout(Duration::from_millis(100)) {
                Err(RecvTimeoutError::Disconnected) => break,
                Ok(Err(error)) if result.is_ok() => result = Err(error),
                _ => {}
            }
            if result.is_err() || self.stop.load(Ordering::Relaxed) {
                self.stop.store(true, Ordering::Relaxed);
                stopped.get_or_insert_with(Instant::now);
            }
        }
        result
    }
}
