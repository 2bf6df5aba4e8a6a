//! Draws and encodes one camera's stream, for as long as someone watches.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError};

use crate::{
    clock::Moment,
    encode::Broadcast,
    geometry::Size,
    image::Colour,
    overlay::{Canvas, Explain, Overlay},
    status::{CameraStatus, Condition, Seen, Status, metrics::Stage},
};

const CARD_INTERVAL: Duration = Duration::from_millis(200);
/// After this long without a frame the viewer is told, though the camera has reported nothing.
const STALE_AFTER: Duration = Duration::from_secs(2);

pub struct View {
    status: Arc<Status>,
    camera: Arc<CameraStatus>,
    overlay: Overlay,
    broadcast: Broadcast,
}

impl View {
    pub fn new(status: &Arc<Status>, camera: &Arc<CameraStatus>, explain: Explain, broadcast: Broadcast) -> Self {
        *camera.audience.lock() = broadcast.audience.clone();
        Self { status: status.clone(), camera: camera.clone(), overlay: Overlay::new(explain), broadcast }
    }

    /// Returns when the camera has ended. The stream's failures are logged and never stop detection.
    pub fn run(mut self, frames: &Receiver<Arc<Seen>>) -> Result<()> {
        let mut shape = (Size::new(1280, 720), Colour::HD_VIDEO);
        let mut last_frame = Instant::now();
        loop {
            let seen = match frames.recv_timeout(CARD_INTERVAL) {
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
                seen => seen.ok(),
            };
            if seen.is_some() || self.camera.viewers() == 0 {
                last_frame = Instant::now();
            }
            if self.camera.viewers() == 0 {
                self.broadcast.rest();
                continue;
            }
            let canvas = match (seen, self.camera.condition()) {
                (Some(seen), _) => self.draw(&seen),
                (None, Condition::Seeing | Condition::Waiting) if last_frame.elapsed() < STALE_AFTER => continue,
                (None, condition) => self.card(shape, &condition),
            };
            shape = (canvas.format.size, canvas.format.colour);
            if let Err(error) = self.broadcast.send(canvas) {
                self.broadcast.rest();
                log::warn!("{}: cannot encode the stream: {error:#}; detection goes on", self.camera.name);
            }
        }
    }

    fn draw(&mut self, Seen { frame, findings, identity, .. }: &Seen) -> Canvas {
        let started = Instant::now();
        let strip = identity.live_strip(&self.camera.name, frame.captured, self.camera.rate());
        let canvas = self.overlay.video_frame(frame.pixels(), frame.pixels().format().size, findings, &strip);
        self.camera.metrics.time(Stage::Draw, started.elapsed());
        canvas
    }

    fn card(&mut self, (size, colour): (Size, Colour), condition: &Condition) -> Canvas {
        let title = match condition {
            Condition::Seeing | Condition::Waiting => "NO PICTURE".into(),
            _ => format!("CAMERA {}", condition.word().to_uppercase()),
        };
        let lines: Vec<_> = [title.as_str()].into_iter().chain(condition.reason().split("; ")).collect();
        let identity = self.status.model.lock().identity.clone();
        let strip = identity.map(|identity| identity.live_strip(&self.camera.name, Moment::now(), None));
        self.overlay.card(size, colour, &lines, &strip.unwrap_or_default())
    }
}
