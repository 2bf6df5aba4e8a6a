//! Draws and encodes one camera's stream, for as long as someone watches.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::{
    capture::Frame,
    clock::{Moment, RateMeter},
    detector::Findings,
    encode::Broadcast,
    events::Identity,
    geometry::Size,
    image::Colour,
    overlay::{Explain, Overlay},
    pipeline::strip,
};

const CARD_INTERVAL: Duration = Duration::from_millis(200);
/// After this long without a frame the viewer is told, though the camera has reported nothing.
const STALE_AFTER: Duration = Duration::from_secs(2);

/// Why a camera is lost, while it is.
#[derive(Clone, Default)]
pub struct Trouble(Arc<Mutex<Option<String>>>);

impl Trouble {
    pub fn set(&self, reason: Option<&str>) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = reason.map(String::from);
    }

    fn get(&self) -> Option<String> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

pub struct Seen {
    pub frame: Frame,
    pub findings: Findings,
}

pub struct View {
    pub camera: String,
    pub identity: Identity,
    pub explain: Explain,
    pub trouble: Trouble,
    pub broadcast: Broadcast,
}

impl View {
    /// Returns when the camera has ended. The stream's failures are logged and never stop detection.
    pub fn run(mut self, frames: &Receiver<Seen>) -> Result<()> {
        let mut overlay = Overlay::new(self.explain);
        let mut meter = RateMeter::default();
        let mut shape = (Size::new(1280, 720), Colour::HD_VIDEO);
        let (mut last_frame, mut failing) = (Moment::now(), false);
        loop {
            let seen = match frames.recv_timeout(CARD_INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                seen => seen.ok(),
            };
            let rate = seen.as_ref().and_then(|seen| {
                last_frame = Moment::now();
                meter.tick(seen.frame.captured.mono)
            });
            if self.broadcast.audience.is_empty() {
                self.broadcast.rest();
                continue;
            }
            let time = seen.as_ref().map_or_else(Moment::now, |seen| seen.frame.captured).wall;
            let strip = strip(&self.identity, Some(format!("{}  {}", self.camera, time.strftime("%F %T UTC"))), rate);
            let canvas = match (seen, self.trouble.get()) {
                (Some(Seen { frame, findings }), _) => {
                    overlay.video_frame(frame.pixels(), frame.pixels().format().size, &findings, &strip)
                }
                (None, Some(reason)) => {
                    let lines: Vec<_> = ["CAMERA LOST"].into_iter().chain(reason.split("; ")).collect();
                    overlay.card(shape.0, shape.1, &lines, &strip)
                }
                (None, None) if last_frame.elapsed() > STALE_AFTER => {
                    overlay.card(shape.0, shape.1, &["NO PICTURE", "waiting for the camera"], &strip)
                }
                (None, None) => continue,
            };
            shape = (canvas.format.size, canvas.format.colour);
            let sent = self.broadcast.send(canvas);
            if let Err(error) = &sent {
                self.broadcast.rest();
                if !std::mem::replace(&mut failing, true) {
                    log::warn!("{}: cannot encode the stream: {error:#}; detection goes on", self.camera);
                }
            }
        }
    }
}
