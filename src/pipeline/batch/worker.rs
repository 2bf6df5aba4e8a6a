//! One of the threads that take a picture or a video frame all the way to its overlay.

use std::{
    path::Path,
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, unbounded};

use super::output::write_picture;
use crate::{
    capture::Frame,
    clock::Moment,
    detector::{Detector, Findings},
    geometry::Size,
    image::{Pixels, file},
    overlay::{Canvas, Explain, Overlay},
    pipeline::{Engine, strip},
    prepare::{Light, Preparer},
};

pub enum Job<'a> {
    Picture {
        path: &'a Path,
        output: Option<&'a Path>,
    },
    /// `draw_at` is the size of the video being written, if one is; `rate` is how fast frames go through.
    Frame {
        frame: Frame,
        draw_at: Option<Size>,
        rate: Option<f32>,
        is_dark: bool,
    },
}

pub struct Done {
    pub captured: Moment,
    pub findings: Findings,
    pub drawn: Option<Drawn>,
}

pub struct Drawn {
    pub canvas: Canvas,
    pub position: Option<Duration>,
    pub duration: Option<Duration>,
}

/// Detectors that workers borrow. Those after the first are made only once they are needed.
pub struct Detectors<'a> {
    engine: &'a Engine,
    idle: (Sender<Detector>, Receiver<Detector>),
    made: AtomicUsize,
}

impl<'a> Detectors<'a> {
    pub fn new(engine: &'a Engine, first: Detector) -> Self {
        let idle = unbounded();
        let _ = idle.0.send(first);
        Self { engine, idle, made: 1.into() }
    }

    fn with(&self, work: impl FnOnce(&mut Detector) -> Result<Findings>) -> Result<Findings> {
        let mut detector = match self.idle.1.try_recv() {
            Ok(detector) => detector,
            Err(_) if self.made.fetch_add(1, Ordering::Relaxed) < self.engine.detectors => self.engine.detector()?,
            Err(_) => self.idle.1.recv()?,
        };
        let findings = work(&mut detector);
        let _ = self.idle.0.send(detector);
        findings
    }
}

pub struct Worker<'a> {
    detectors: &'a Detectors<'a>,
    preparer: Preparer,
    input: Vec<u8>,
    overlay: Overlay,
}

impl<'a> Worker<'a> {
    pub fn new(detectors: &'a Detectors<'a>, explain: Explain) -> Self {
        let preparer = Preparer::new(detectors.engine.model.usual.metadata.input);
        Self { detectors, preparer, input: Vec::new(), overlay: Overlay::new(explain) }
    }

    pub fn run(&mut self, job: Job) -> Result<Done> {
        let identity = &self.detectors.engine.identity;
        match job {
            Job::Picture { path, output } => {
                let captured = Moment::now();
                let picture = file::read(path)?;
                let pixels = Pixels::from(&picture);
                let findings = self.detect(pixels, Light::default().is_dark(pixels.brightness()))?;
                if let Some(output) = output {
                    write_picture(&self.overlay.still(pixels, &findings, &strip(identity, None, None)), output)?;
                }
                Ok(Done { captured, findings, drawn: None })
            }
            Job::Frame { frame, draw_at, rate, is_dark } => {
                let findings = self.detect(frame.pixels(), is_dark)?;
                let drawn = draw_at.map(|size| {
                    let time = frame.position.map(|time| {
                        format!("{}:{:05.2}", time.as_secs() / 60, (time.as_millis() % 60_000 / 10) as f32 / 100.0)
                    });
                    let canvas =
                        self.overlay.video_frame(frame.pixels(), size, &findings, &strip(identity, time, rate));
                    Drawn { canvas, position: frame.position, duration: frame.duration }
                });
                Ok(Done { captured: frame.captured, findings, drawn })
            }
        }
    }

    fn detect(&mut self, pixels: Pixels, is_dark: bool) -> Result<Findings> {
        let letterbox = self.preparer.prepare(pixels, &mut self.input);
        self.detectors.with(|detector| detector.detect(&self.input, letterbox, is_dark))
    }
}
