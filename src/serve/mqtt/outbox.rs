//! Messages that wait for the broker. When it is full, the oldest go.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use prometheus::IntCounter;
use rumqttc::QoS;
use tokio::sync::Notify;

use crate::{config::Mqtt, escape::path_part};

pub struct Message {
    pub topic: String,
    pub qos: QoS,
    pub line: Arc<str>,
}

pub struct Outbox {
    /// What all of this device's topics start with.
    pub root: String,
    sends_detections: bool,
    most: usize,
    /// Tracks' and frames', apart so that a flood of frames cannot push out a track's beginning.
    queues: Mutex<[VecDeque<Message>; 2]>,
    pub filled: Notify,
    dropped: IntCounter,
}

impl Outbox {
    pub fn new(settings: &Mqtt, device: &str, dropped: IntCounter) -> Self {
        let root = format!("{}/{}", settings.prefix.trim_end_matches('/'), path_part(device));
        let (sends_detections, most) = (settings.detections, settings.queue.get() as usize);
        Self { root, sends_detections, most, queues: Mutex::default(), filled: Notify::new(), dropped }
    }

    pub fn track(&self, camera: &str, line: String) {
        self.push(0, Message { topic: self.topic(camera, "tracks"), qos: QoS::AtLeastOnce, line: line.into() });
    }

    pub fn event(&self, camera: &str, line: &Arc<str>) {
        if self.sends_detections {
            self.push(1, Message { topic: self.topic(camera, "detections"), qos: QoS::AtMostOnce, line: line.clone() });
        }
    }

    fn topic(&self, camera: &str, leaf: &str) -> String {
        format!("{}/{}/{leaf}", self.root, path_part(camera))
    }

    fn push(&self, queue: usize, message: Message) {
        let queue = &mut self.queues.lock()[queue];
        if queue.len() >= self.most {
            queue.pop_front();
            self.dropped.inc();
        }
        queue.push_back(message);
        self.filled.notify_one();
    }

    /// Hands messages to `send`, oldest first, until it refuses one. Returns whether none is left.
    pub fn drain(&self, mut send: impl FnMut(&Message) -> bool) -> bool {
        self.queues.lock().iter_mut().all(|queue| {
            while queue.front().is_some_and(&mut send) {
                queue.pop_front();
            }
            queue.is_empty()
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_are_kept_the_rest_counted_and_names_stay_one_level() {
        let dropped = IntCounter::new("dropped", "dropped").unwrap();
        let outbox = Outbox::new(&Mqtt { queue: 2.try_into().unwrap(), ..Mqtt::default() }, "van+1", dropped.clone());
        outbox.track("a/#", "begin".into());
        (0..5).for_each(|frame| outbox.event("a/#", &frame.to_string().into()));
        let mut sent = Vec::new();
        assert!(!outbox.drain(|_| false));
        assert!(outbox.drain(|message| {
            sent.push(format!("{} {}", message.topic.strip_prefix("hiproto/van%2B1/a%2F%23/").unwrap(), message.line));
            true
        }));
        assert_eq!((sent.join(", "), dropped.get()), ("tracks begin, detections 3, detections 4".into(), 3));
    }
}
