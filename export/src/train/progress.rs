//! Tells the user how a run is going: a bar on a terminal, and a line at every checkpoint.

use std::{
    fs::{File, OpenOptions},
    io::Write,
    path::Path,
    time::Duration,
};

use anyhow::{Context, Result};
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::{checkpoint::State, loss::TERMS};

const BAR_LENGTH: u64 = 1000;

pub struct Progress {
    bar: ProgressBar,
    log: File,
    /// The steps since the last line, and the sum of each loss term over them.
    steps: usize,
    sums: [f32; TERMS.len()],
    seconds_at_last_line: f64,
}

impl Progress {
    pub fn new(run: &Path, state: &State) -> Result<Self> {
        let path = run.join("losses.csv");
        let opened = OpenOptions::new().create(true).append(true).open(&path);
        let mut log = opened.with_context(|| format!("cannot write {}", path.display()))?;
        if log.metadata()?.len() == 0 {
            writeln!(log, "step,seconds,{}", TERMS.join(","))?;
        }
        let bar = ProgressBar::new(BAR_LENGTH).with_style(ProgressStyle::with_template("{bar:24} {wide_msg}")?);
        Ok(Self { bar, log, steps: 0, sums: Default::default(), seconds_at_last_line: state.seconds })
    }

    pub fn step(&mut self, state: &State, done: f64, terms: &[f32]) {
        self.steps += 1;
        self.sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
        let left = Duration::from_secs_f64(state.seconds * (1.0 - done).max(0.0) / done);
        let rate = (self.steps * state.recipe.batch) as f64 / (state.seconds - self.seconds_at_last_line);
        let losses: Vec<_> = TERMS.iter().zip(self.means()).map(|(name, mean)| format!("{name} {mean:.3}")).collect();
        self.bar.set_position((done * BAR_LENGTH as f64) as u64);
        self.bar.set_message(format!(
            "{:.0}%, {} left, {rate:.0} samples/s, {}",
            100.0 * done.min(1.0),
            HumanDuration(left),
            losses.join(" ")
        ));
    }

    pub fn checkpoint(&mut self, state: &State) -> Result<()> {
        let message = self.bar.message();
        self.bar.suspend(|| log::info!("step {}: {message}", state.steps));
        writeln!(
            self.log,
            "{},{:.2},{}",
            state.steps,
            state.seconds,
            self.means().map(|mean| format!("{mean:.4}")).join(",")
        )?;
        (self.steps, self.sums, self.seconds_at_last_line) = (0, Default::default(), state.seconds);
        Ok(())
    }

    /// Hides the bar while `work` logs.
    pub fn suspend<T>(&self, work: impl FnOnce() -> T) -> T {
        self.bar.suspend(work)
    }

    fn means(&self) -> [f32; TERMS.len()] {
        self.sums.map(|sum| sum / self.steps as f32)
    }
}
