//! The daemon: a thread for each camera, detectors that serve the cameras in turn, and a thread
//! for each stream. Every hand-over keeps only the newest frame.

mod camera;
mod newest;
mod threads;
mod view;

use std::{collections::VecDeque, sync::atomic::Ordering, time::Duration};

use anyhow::Result;

use self::{
    newest::{InTurn, Newest},
    threads::Threads,
    view::{Seen, Trouble, View},
};
use super::{Engine, stop_on_signal};
use crate::{
    capture::{self, Frame, Source},
    config::{Camera, Config},
    detector::Detector,
    encode::Server,
    events::{self, Identity, Origin},
    model::Graphs,
    pool::{Buffer, Pool},
    prepare::{Letterbox, Light, Preparer},
};

/// A frame that is ready for a detector.
struct Prepared {
    number: u64,
    frame: Frame,
    input: Buffer,
    letterbox: Letterbox,
    is_dark: bool,
}

/// Where one camera's lines go.
#[derive(Clone)]
struct Reporter {
    camera: String,
    identity: Identity,
    events: Option<events::Writer>,
}

/// Where one camera's results go.
struct Outlet {
    reporter: Reporter,
    view: Option<Newest<Seen>>,
}

/// One camera's thread.
struct Inlet {
    camera: Camera,
    looping: bool,
    preparer: Preparer,
    light: Light,
    inputs: Pool,
    input_bytes: usize,
    detector: Newest<Prepared>,
    reporter: Reporter,
    trouble: Trouble,
}

pub fn run(config: &Config, model: &Graphs) -> Result<()> {
    let stop = stop_on_signal()?;
    let server =
        config.rtsp.map(|address| Server::bind(address, config.password.as_deref(), &config.state_dir)).transpose()?;
    let (engine, first_detector) = Engine::start(config, model, config.cameras.len())?;
    let mut threads = Threads::new(stop.clone());

    let (has_stream, stop_when_unread) = (server.is_some(), stop.clone());
    let on_closed = move || match has_stream {
        true => log::warn!("the events' reader has gone; the stream goes on"),
        false => stop_when_unread.store(true, Ordering::Relaxed),
    };
    let (events, writing) =
        config.events.as_deref().map(|path| events::Writer::open(path, on_closed)).transpose()?.unzip();
    if let Some(writing) = writing {
        threads.spawn("events", writing)?;
    }

    let mut turns: Vec<_> = (0..engine.detectors).map(|_| InTurn(VecDeque::new())).collect();
    let mut inlets = Vec::new();
    for (index, camera) in config.cameras.iter().enumerate() {
        let reporter =
            Reporter { camera: camera.name.clone(), identity: engine.identity.clone(), events: events.clone() };
        let trouble = Trouble::default();
        let mut outlet = Outlet { reporter: reporter.clone(), view: None };
        if let Some(server) = &server {
            let broadcast = server.mount(&camera.name);
            let view = View {
                camera: camera.name.clone(),
                identity: engine.identity.clone(),
                explain: config.explain,
                trouble: trouble.clone(),
                broadcast,
            };
            let (sender, frames) = newest::channel();
            outlet.view = Some(sender);
            threads.spawn("view", move || view.run(&frames))?;
            log::info!("{}: streaming at {}", camera.name, server.url(&camera.name));
        }
        let (detector, prepared) = newest::channel();
        turns[index % engine.detectors].0.push_back((prepared, outlet));
        let (preparer, input_bytes) =
            (Preparer::new(model.usual.metadata.input), 3 * model.usual.metadata.input.area());
        inlets.push(Inlet {
            camera: camera.clone(),
            looping: config.looping,
            preparer,
            light: Light::default(),
            inputs: Pool::default(),
            input_bytes,
            detector,
            reporter,
            trouble,
        });
    }
    drop(events);

    let detectors = [Ok(first_detector)].into_iter().chain(std::iter::repeat_with(|| engine.detector()));
    for (turns, detector) in turns.into_iter().zip(detectors) {
        let detector = detector?;
        threads.spawn("detect", move || detect(detector, turns))?;
    }
    for mut inlet in inlets {
        let stop = stop.clone();
        threads.spawn("camera", move || camera::run(&inlet.camera.clone(), &mut inlet, &stop))?;
    }
    server.map(Server::serve).transpose()?;
    threads.wait()
}

fn detect(mut detector: Detector, mut cameras: InTurn<Prepared, Outlet>) -> Result<()> {
    while let Some((Prepared { number, frame, input, letterbox, is_dark }, Outlet { reporter, view })) = cameras.take()
    {
        let findings = detector.detect(&input, letterbox, is_dark)?;
        if let Some(events) = &reporter.events {
            events.send(reporter.identity.frame_line(
                Origin::Camera(&reporter.camera),
                number,
                frame.captured,
                &findings,
            ));
        }
        if let Some(view) = view {
            view.put(Seen { frame, findings });
        }
    }
    Ok(())
}

impl camera::Surroundings for Inlet {
    fn open(&mut self) -> Result<Box<dyn Source>> {
        capture::open(&self.camera.address, self.looping)
    }

    fn frame(&mut self, number: u64, frame: Frame) {
        self.trouble.set(None);
        let mut input = self.inputs.take(self.input_bytes);
        let letterbox = self.preparer.prepare(frame.pixels(), &mut input);
        let is_dark = self.light.is_dark(frame.pixels().brightness());
        self.detector.put(Prepared { number, frame, input, letterbox, is_dark });
    }

    fn lost(&mut self, reason: &str) {
        self.trouble.set(Some(reason));
        if let Some(events) = &self.reporter.events {
            events.send(self.reporter.identity.lost_line(&self.reporter.camera, reason));
        }
    }

    fn wait(&mut self, time: Duration) {
        std::thread::sleep(time);
    }
}
