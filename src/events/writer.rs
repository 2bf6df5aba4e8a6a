//! Writes the daemon's events on a thread of their own, so that a full disk or a slow reader
//! cannot stall detection.

use std::{
    fs::{File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::{fd::AsFd, unix::fs::FileExt},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{Context, Result};
use crossbeam_channel::{Sender, TrySendError, bounded};

/// About half a minute of one camera.
const QUEUED_LINES: usize = 1024;

#[derive(Clone)]
pub struct Writer {
    lines: Sender<String>,
    dropped: Arc<AtomicU64>,
}

impl Writer {
    /// Appends to a file, or writes to stdout for `-`. Also returns the work for that thread. It
    /// ends when every clone is dropped and the queue is written, or when a pipe's reader has gone,
    /// after calling `on_closed`.
    pub fn open<F: FnOnce()>(path: &Path, on_closed: F) -> Result<(Self, impl FnOnce() -> Result<()> + use<F>)> {
        let (mut file, mut mid_line) =
            open(path).with_context(|| format!("cannot write events to {}", path.display()))?;
        let (lines, queue) = bounded::<String>(QUEUED_LINES);
        let dropped = Arc::new(AtomicU64::new(0));
        let writer = Self { lines, dropped: dropped.clone() };
        let work = move || {
            for line in &queue {
                match write_line(&mut file, &line, &mut mid_line) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => {
                        on_closed();
                        break;
                    }
                    Err(error) => count_dropped(&dropped, &error),
                    Ok(()) if queue.is_empty() => match dropped.swap(0, Ordering::Relaxed) {
                        0 => {}
                        count => log::warn!("events are written again; {count} were dropped"),
                    },
                    Ok(()) => {}
                }
            }
            Ok(())
        };
        Ok((writer, work))
    }

    pub fn send(&self, line: String) {
        if let Err(TrySendError::Full(_)) = self.lines.try_send(line) {
            count_dropped(&self.dropped, &"their reader is too slow");
        }
    }
}

fn count_dropped(dropped: &AtomicU64, reason: &dyn std::fmt::Display) {
    if dropped.fetch_add(1, Ordering::Relaxed) == 0 {
        log::warn!("dropping events: {reason}; detection goes on");
    }
}

/// Also says whether the file ends in mid-line, as a power cut can leave it.
fn open(path: &Path) -> io::Result<(File, bool)> {
    if path == Path::new("-") {
        return Ok((io::stdout().as_fd().try_clone_to_owned()?.into(), false));
    }
    let file = OpenOptions::new().create(true).append(true).open(path)?;
    let mut last = *b"\n";
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        File::open(path)?.read_exact_at(&mut last, end)?;
    }
    Ok((file, last != *b"\n"))
}

/// A torn line is ended first, so that it spoils only itself.
fn write_line(out: &mut impl Write, line: &str, mid_line: &mut bool) -> io::Result<()> {
    if *mid_line {
        out.write_all(b"\n")?;
        *mid_line = false;
    }
    let written = out.write(line.as_bytes())?;
    *mid_line = true;
    out.write_all(&line.as_bytes()[written..])?;
    *mid_line = false;
    Ok(())
}
