//! The recorder: keeps each camera's last seconds in memory, and saves them when asked.

mod save;

use std::{collections::VecDeque, path::Path, sync::Arc, thread, time::Duration};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, bounded, select};

use crate::{capture::Frame, config::Record, image::Turn, pool::Pool, status::Seen};

/// Asks for a recording.
#[derive(Clone)]
pub struct Trigger(Option<Sender<()>>);

impl Trigger {
    pub fn pull(&self) {
        match &self.0 {
            Some(requests) => _ = requests.try_send(()),
            None => log::warn!("asked to record, but the recorder is off; set `record.seconds`"),
        }
    }
}

/// Takes frames without ever waiting.
#[derive(Clone)]
pub struct Recorder(Sender<(usize, Arc<Seen>)>);

impl Recorder {
    pub fn keep(&self, camera: usize, seen: &Arc<Seen>) {
        let _ = self.0.try_send((camera, seen.clone()));
    }
}

struct Kept {
    frame: Frame,
    line: Arc<str>,
    /// The name and hash of the graph that made the line.
    model: (String, String),
}

/// Also returns the work for the recorder's thread, which ends when every [`Recorder`] is dropped.
pub fn start(
    settings: &Record,
    cameras: Vec<String>,
    state_dir: &Path,
) -> (Trigger, Option<(Recorder, impl FnOnce() -> Result<()> + use<>)>) {
    if settings.seconds == 0 {
        return (Trigger(None), None);
    }
    let ((trigger, requests), (recorder, frames)) = (bounded(1), bounded(4 * cameras.len()));
    let (settings, folder, own_trigger) = (settings.clone(), state_dir.join("recordings"), trigger.clone());
    let work = move || {
        let _stays_open = own_trigger;
        run(&settings, &cameras, &folder, &frames, &requests);
        Ok(())
    };
    (Trigger(Some(trigger)), Some((Recorder(recorder), work)))
}

fn run(
    settings: &Record,
    cameras: &[String],
    folder: &Path,
    frames: &Receiver<(usize, Arc<Seen>)>,
    requests: &Receiver<()>,
) {
    let (span, pool) = (Duration::from_secs(settings.seconds.into()), Pool::default());
    let most_bytes = (settings.memory_mb.get() as usize) * (1 << 20) / cameras.len();
    let mut rings: Vec<VecDeque<Arc<Kept>>> = vec![VecDeque::new(); cameras.len()];
    thread::scope(|scope| {
        let mut saving: Option<thread::ScopedJoinHandle<()>> = None;
        loop {
            // A request made during a save waits for it, so that memory at most doubles.
            let is_saving = saving.as_ref().is_some_and(|thread| !thread.is_finished());
            let never = crossbeam_channel::never();
            select! {
                recv(frames) -> frame => {
                    let Ok((camera, seen)) = frame else { return };
                    let model = seen.findings.evidence.model();
                    let (frame, model) = (seen.frame.repacked(Turn::default(), &pool), (model.metadata.label(), model.sha256.clone()));
                    add(&mut rings[camera], Kept { frame, line: seen.line.clone(), model }, span, most_bytes);
                }
                recv(if is_saving { &never } else { requests }) -> _ => {
                    let clips: Vec<_> = cameras.iter().zip(rings.iter().cloned()).collect();
                    saving = Some(scope.spawn(move || match save::save(folder, clips, u64::from(settings.disk_mb.get()) << 20) {
                        Ok(path) => log::info!("saved a recording in {}", path.display()),
                        Err(error) => log::warn!("cannot save a recording in {}: {error:#}; detection goes on", folder.display()),
                    }));
                }
                default(Duration::from_millis(500)) => {}
            }
        }
    });
}

/// A video has one format, so a change of it starts over.
fn add(ring: &mut VecDeque<Arc<Kept>>, new: Kept, span: Duration, most_bytes: usize) {
    let (format, now) = (*new.frame.pixels().format(), new.frame.captured.mono);
    ring.push_back(new.into());
    while let Some(Kept { frame, .. }) = ring.front().map(Arc::as_ref)
        && ring.len() > 1
        && (*frame.pixels().format() != format
            || frame.captured.mono + span < now
            || ring.len() * format.bytes() > most_bytes)
    {
        ring.pop_front();
    }
}
