//! HTTP, the events' Unix socket and MQTT, together on one thread that detection never waits for.

mod http;
mod mqtt;
mod socket;

use std::{sync::Arc, thread};

use anyhow::Result;
use tokio::{
    runtime,
    sync::{broadcast, oneshot},
};

use self::mqtt::{Link, Outbox};
use crate::{config::Config, record::Trigger, status::Status};

/// How far a reader of the events may fall behind before it misses some.
const QUEUED_LINES: usize = 256;

/// Where the pipeline hands over its lines.
#[derive(Clone)]
pub struct Publisher {
    readers: broadcast::Sender<Arc<str>>,
    outbox: Option<Arc<Outbox>>,
}

impl Publisher {
    /// A frame's line, or a camera's status.
    pub fn event(&self, camera: &str, line: &Arc<str>) {
        let _ = self.readers.send(line.clone());
        self.outbox.iter().for_each(|outbox| outbox.event(camera, line));
    }

    pub fn track(&self, camera: &str, line: impl FnOnce() -> String) {
        if let Some(outbox) = &self.outbox {
            outbox.track(camera, line());
        }
    }
}

/// They stop when this is dropped.
pub struct Servers {
    pub publisher: Publisher,
    running: Option<(oneshot::Sender<()>, thread::JoinHandle<()>)>,
}

impl Servers {
    pub fn start(config: &Config, status: &Arc<Status>, record: Trigger) -> Result<Self> {
        let runtime =
            runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).thread_name("page").build()?;
        let readers = broadcast::Sender::new(QUEUED_LINES);
        let entered = runtime.enter();
        if let Some(server) = http::Server::bind(config, status, &readers)? {
            runtime.spawn(server.run());
        }
        if let Some(path) = &config.events_socket {
            runtime.spawn(socket::Socket::bind(path)?.run(readers.clone(), status.clone()));
        }
        let link = config.mqtt.url.as_ref().map(|url| Link::new(url, &config.mqtt, status, record)).transpose()?;
        drop(entered);
        let publisher = Publisher { readers, outbox: link.as_ref().map(|link| link.outbox.clone()) };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("serve".into()).spawn(move || {
            runtime.block_on(async {
                match link {
                    Some(link) => link.run(stopped).await,
                    None => _ = stopped.await,
                }
                // Readers get the last lines.
                tokio::task::yield_now().await;
            });
            // A name lookup may hang.
            runtime.shutdown_background();
        })?;
        Ok(Self { publisher, running: Some((stop, thread)) })
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

/// The next line for one reader, counting those it was too slow for.
async fn next_line(lines: &mut broadcast::Receiver<Arc<str>>, status: &Status) -> Option<Arc<str>> {
    loop {
        match lines.recv().await {
            Err(broadcast::error::RecvError::Lagged(missed)) => status.metrics.events_dropped.inc_by(missed),
            line => return line.ok(),
        }
    }
}
