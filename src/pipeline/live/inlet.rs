//! One camera's thread: turns and prepares its frames, and says when it cannot see.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use crossbeam_channel::bounded;
use parking_lot::Mutex;

use super::{camera::Surroundings, detect::Prepared, newest::Newest, session::Sinks};
use crate::{
    capture::{Address, Frame, Opener, Source},
    config::Camera,
    geometry::Size,
    image::Turn,
    pool::Pool,
    prepare::{Blindness, Light, Preparer, Watch},
    status::{CameraStatus, Condition, Status, metrics::Stage},
};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
/// Opening a frozen camera again often cures it.
const REOPEN_FROZEN_AFTER: Duration = Duration::from_secs(10);
const CLOSE_WAIT: Duration = Duration::from_millis(500);

pub struct Inlet {
    opener: Opener,
    is_camera: bool,
    turn: Turn,
    /// The running model's input size.
    input: Arc<Mutex<Size>>,
    preparer: Preparer,
    light: Light,
    watch: Watch,
    frozen_since: Option<Instant>,
    is_back: bool,
    last_status: Option<Instant>,
    frames: Pool,
    inputs: Pool,
    detector: Newest<Prepared>,
    status: Arc<Status>,
    own: Arc<CameraStatus>,
    sinks: Sinks,
}

impl Inlet {
    pub fn new(
        camera: &Camera,
        looping: bool,
        status: &Arc<Status>,
        own: &Arc<CameraStatus>,
        input: Arc<Mutex<Size>>,
        detector: Newest<Prepared>,
        sinks: Sinks,
    ) -> Self {
        let preparer = Preparer::new(*input.lock());
        Self {
            opener: Opener::new(&camera.address, &camera.wish, looping),
            is_camera: camera.address.is_camera(),
            turn: camera.turn,
            input,
            preparer,
            light: Light::default(),
            watch: Watch::new(camera.frozen_after, !matches!(camera.address, Address::File(_))),
            frozen_since: None,
            is_back: false,
            last_status: None,
            frames: Pool::default(),
            inputs: Pool::default(),
            detector,
            status: status.clone(),
            own: own.clone(),
            sinks,
        }
    }

    /// Gives a line at each change, and then one a second.
    fn report(&mut self, condition: Condition) {
        let (name, is_new) = (&self.own.name, self.own.condition().word() != condition.word());
        if is_new && !matches!(condition, Condition::Lost(_)) {
            log::warn!("{name} is {}: {}", condition.word(), condition.reason());
        }
        let identity = self.status.model.lock().identity.clone();
        if let Some(identity) =
            identity.filter(|_| is_new || self.last_status.is_none_or(|at| at.elapsed() >= STATUS_INTERVAL))
        {
            self.sinks.send(name, &identity.status_line(name, condition.word(), condition.reason()).into());
            self.last_status = Some(Instant::now());
        }
        self.own.set_condition(condition);
    }
}

impl Surroundings for Inlet {
    fn open(&mut self) -> Result<Box<dyn Source>> {
        self.opener.open()
    }

    /// A driver can hang or panic here after an unplug, so it happens on a thread that can be left behind.
    fn close(&mut self, source: Box<dyn Source>) {
        let (alive, closed) = bounded::<()>(0);
        let _ = thread::Builder::new().name("close".into()).spawn(move || drop((source, alive)));
        let _ = closed.recv_timeout(CLOSE_WAIT);
    }

    fn frame(&mut self, number: u64, mut frame: Frame) -> bool {
        let (metrics, started) = (&self.own.metrics, Instant::now());
        metrics.captured.inc();
        metrics.reconnects.inc_by(std::mem::take(&mut self.is_back).into());
        if self.turn != Turn::default() {
            frame = frame.repacked(self.turn, &self.frames);
        }
        let size = *self.input.lock();
        if size != self.preparer.input() {
            self.preparer = Preparer::new(size);
        }
        let mut input = self.inputs.take(3 * size.area());
        let letterbox = self.preparer.prepare(frame.pixels(), &mut input);
        let is_dark = self.light.is_dark(frame.pixels().brightness());
        let blindness = self.watch.judge(&input, size, &letterbox, frame.captured.mono);
        metrics.time(Stage::Prepare, started.elapsed());

        self.frozen_since = (blindness == Some(Blindness::Frozen)).then(|| self.frozen_since.unwrap_or(started));
        let Some(blindness) = blindness else {
            self.own.set_condition(Condition::Seeing);
            let displaced = self.detector.put(Prepared { number, frame, input, size, letterbox, is_dark });
            metrics.skipped.inc_by(displaced.into());
            return true;
        };
        metrics.skipped.inc();
        self.report(if blindness == Blindness::Frozen { Condition::Frozen } else { Condition::Covered });
        self.frozen_since.take_if(|since| self.is_camera && since.elapsed() > REOPEN_FROZEN_AFTER).is_none()
    }

    fn damaged(&mut self) {
        self.own.metrics.captured.inc();
        self.own.metrics.damaged.inc();
    }

    fn lost(&mut self, reason: &str) {
        self.is_back = self.own.metrics.captured.get() > 0;
        self.report(Condition::Lost(reason.into()));
    }

    fn wait(&mut self, time: Duration) {
        thread::sleep(time);
    }
}
