//! Everything that one config starts, wired together.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use anyhow::Result;

use super::{
    camera,
    detect::{Outlet, Seat},
    inlet::Inlet,
    keeper::{Keeper, Trials},
    newest::{self, InTurn},
    poll,
    threads::Threads,
    view::View,
};
use crate::{
    config::Config,
    encode, events, password,
    pipeline::Shelf,
    record::{self, Trigger},
    serve::{Publisher, Servers},
    status::Status,
};

/// Where lines go.
#[derive(Clone)]
pub struct Sinks {
    file: Option<events::Writer>,
    pub publisher: Publisher,
}

impl Sinks {
    pub fn send(&self, camera: &str, line: &Arc<str>) {
        self.file.iter().for_each(|file| file.send(line.clone()));
        self.publisher.event(camera, line);
    }
}

pub struct Session {
    pub status: Arc<Status>,
    pub record: Trigger,
    threads: Threads,
    /// Each detector's count of its rounds, and what that was at the last look.
    heartbeats: Vec<(Arc<AtomicU64>, u64)>,
    trials: Trials,
    _servers: (Servers, Option<encode::Server>),
}

impl Session {
    pub fn start(shelf: &Shelf) -> Result<Self> {
        let config = &*shelf.config;
        let names: Vec<_> = config.cameras.iter().map(|camera| camera.name.clone()).collect();
        let status = Arc::new(Status::new(&config.device, names.iter().map(String::as_str), config.provider)?);
        let mut threads = Threads::default();
        let stop = threads.stop_flag();

        let bind = |address| encode::Server::bind(address, password::for_server(address, config)?.as_deref());
        let mut rtsp = config.rtsp.map(bind).transpose()?;
        let (record, recording) = record::start(&config.record, names, &config.state_dir);
        let (recorder, recording) = recording.unzip();
        recording.map(|work| threads.spawn("record", work)).transpose()?;
        let servers = Servers::start(config, &status, record.clone())?;
        let sinks = Sinks { file: open_events(config, &status, &mut threads)?, publisher: servers.publisher.clone() };

        let poller = poll::Poller::new(shelf, &status)?;
        if let Some(poller) = poller.as_ref().filter(|_| shelf.sources(&shelf.state()).is_empty()) {
            poller.look();
        }
        let (keeper, seats) = Keeper::start(shelf, &status, &stop)?;
        let (trials, input) = (keeper.trials(), keeper.input());

        let mut turns: Vec<_> = seats.iter().map(|_| InTurn(VecDeque::new())).collect();
        for (index, (camera, own)) in config.cameras.iter().zip(&status.cameras).enumerate() {
            let mut outlet = Outlet::new(index, camera, own, sinks.clone(), recorder.clone());
            if let Some(rtsp) = &rtsp {
                let view = View::new(&status, own, config.explain, rtsp.mount(&camera.name));
                let (sender, frames) = newest::channel();
                outlet.view = Some(sender);
                threads.spawn("view", move || view.run(&frames))?;
                log::info!("{}: streaming at {}", camera.name, rtsp.url(&camera.name));
            }
            let (detector, prepared) = newest::channel();
            turns[index % seats.len()].0.push_back((prepared, outlet));
            let mut inlet = Inlet::new(camera, config.looping, &status, own, input.clone(), detector, sinks.clone());
            let (camera, stop) = (camera.clone(), stop.clone());
            threads.spawn("camera", move || camera::run(&camera.name, &camera.address, &mut inlet, &stop))?;
        }
        let heartbeats = seats.iter().map(|seat: &Seat| (seat.heartbeat.clone(), 0)).collect();
        for (seat, turns) in seats.into_iter().zip(turns) {
            threads.spawn("detect", move || seat.run(turns))?;
        }
        threads.spawn("models", move || keeper.run())?;
        poller.map(|poller| poller.spawn(stop)).transpose()?;
        rtsp.iter_mut().try_for_each(encode::Server::serve)?;
        Ok(Self { status, record, threads, heartbeats, trials, _servers: (servers, rtsp) })
    }

    /// Waits a moment for a thread to end.
    pub fn is_running(&mut self) -> bool {
        self.threads.are_running()
    }

    /// Returns whether this was the first call.
    pub fn stop(&self) -> bool {
        !self.threads.stop_flag().swap(true, Ordering::Relaxed)
    }

    /// Whether every detector has gone round since this was last true. They do so without frames
    /// too, so a lost camera is no reason to restart. One whose files have ended no longer counts.
    pub fn has_made_progress(&mut self) -> bool {
        self.heartbeats.retain(|(count, _)| Arc::strong_count(count) > 1);
        let has = self.heartbeats.iter().all(|(count, before)| count.load(Ordering::Relaxed) != *before);
        if has {
            self.heartbeats.iter_mut().for_each(|(count, before)| *before = count.load(Ordering::Relaxed));
        }
        has
    }

    pub fn finish(mut self, is_last: bool) -> Result<()> {
        let outcome = self.threads.outcome();
        self.trials.close(is_last && outcome.is_ok());
        outcome
    }
}

fn open_events(config: &Config, status: &Status, threads: &mut Threads) -> Result<Option<events::Writer>> {
    let Some(path) = &config.events else { return Ok(None) };
    let has_other_use = config.rtsp.is_some()
        || config.http_is_named && config.http.is_some()
        || config.mqtt.url.is_some()
        || config.events_socket.is_some();
    let stop: Arc<AtomicBool> = threads.stop_flag();
    let on_closed = move || match has_other_use {
        true => log::warn!("the events' reader has gone; the rest goes on"),
        false => stop.store(true, Ordering::Relaxed),
    };
    let (writer, work) =
        events::Writer::open(path, config.events_rotate_bytes, status.metrics.events_dropped.clone(), on_closed)?;
    threads.spawn("events", work).map(|()| Some(writer))
}
