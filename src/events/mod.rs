//! The JSON line for each frame. `docs/events.md` describes it.

mod writer;

use serde::{Serialize, Serializer};

pub use writer::Writer;

use crate::{
    clock::Moment,
    decode::{Detection, Evidence},
    detector::Findings,
    infer::Provider,
    track::Change,
};

/// What every line says about the device and what runs on it.
#[derive(Clone, PartialEq, Serialize)]
pub struct Identity {
    pub device: String,
    pub model: String,
    pub release: Option<u64>,
    pub provider: Provider,
    pub precision: String,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin<'a> {
    Camera(&'a str),
    Source(&'a str),
}

#[derive(Serialize)]
struct Line<'a, B> {
    #[serde(flatten)]
    identity: &'a Identity,
    #[serde(flatten)]
    origin: Origin<'a>,
    time: String,
    mono_ns: u64,
    #[serde(flatten)]
    body: B,
}

#[derive(Serialize)]
struct Looked<'a> {
    frame: u64,
    width: usize,
    height: usize,
    enhanced: bool,
    latency_ms: Rounded<10>,
    detections: Vec<Found<'a>>,
}

#[derive(Serialize)]
struct Blind<'a> {
    status: &'a str,
    reason: &'a str,
}

#[derive(Serialize)]
struct Found<'a> {
    class: &'a str,
    score: Rounded<100_000>,
    #[serde(rename = "box")]
    rect: [Rounded<100>; 4],
    #[serde(skip_serializing_if = "Option::is_none")]
    track: Option<u64>,
    explanation: Why<'a>,
}

#[derive(Serialize)]
struct Why<'a> {
    level: usize,
    prototype: Rounded<10_000>,
    background: Rounded<10_000>,
    runner_up: Option<RunnerUp<'a>>,
    focus: Rounded<1000>,
}

#[derive(Serialize)]
struct RunnerUp<'a> {
    class: &'a str,
    prototype: Rounded<10_000>,
}

/// A number written to the nearest `1 / STEPS`.
struct Rounded<const STEPS: u32>(f32);

impl<const STEPS: u32> Serialize for Rounded<STEPS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64((f64::from(self.0) * f64::from(STEPS)).round() / f64::from(STEPS))
    }
}

impl<'a> Found<'a> {
    fn new(detection: &Detection, evidence: &'a Evidence) -> Self {
        let classes = evidence.classes();
        let explanation = evidence.explain(detection);
        let explanation = Why {
            level: detection.level + 1,
            prototype: Rounded(explanation.prototype),
            background: Rounded(explanation.background),
            runner_up: explanation
                .runner_up
                .map(|(class, response)| RunnerUp { class: &classes[class], prototype: Rounded(response) }),
            focus: Rounded(explanation.focus),
        };
        let rect = <[f32; 4]>::from(detection.rect).map(Rounded);
        Self {
            class: &classes[detection.class],
            score: Rounded(detection.score),
            rect,
            track: detection.track,
            explanation,
        }
    }
}

impl Identity {
    /// The line for a frame that was looked at.
    pub fn frame_line(&self, origin: Origin, frame: u64, captured: Moment, findings: &Findings) -> String {
        let size = findings.evidence.letterbox.source;
        let detections =
            findings.detections.iter().map(|detection| Found::new(detection, &findings.evidence)).collect();
        let latency_ms = Rounded(captured.elapsed().as_secs_f32() * 1000.0);
        self.line(
            origin,
            captured,
            Looked {
                frame,
                width: size.width,
                height: size.height,
                enhanced: findings.enhanced.is_some(),
                latency_ms,
                detections,
            },
        )
    }

    /// The line for a camera that cannot see. It has no `detections`: an empty list means an empty road.
    pub fn status_line(&self, camera: &str, status: &str, reason: &str) -> String {
        self.line(Origin::Camera(camera), Moment::now(), Blind { status, reason })
    }

    pub fn track_line(&self, camera: &str, moment: Moment, change: &Change) -> String {
        self.line(Origin::Camera(camera), moment, change)
    }

    /// The overlay's strip: whatever is known of time and rate, then the model and provider.
    pub fn strip(&self, time: Option<String>, rate: Option<f32>) -> String {
        let facts = [
            time,
            rate.map(|rate| format!("{rate:.0} fps")),
            Some(self.model.clone()),
            Some(self.provider.to_string()),
        ];
        facts.into_iter().flatten().collect::<Vec<_>>().join("  ")
    }

    pub fn live_strip(&self, camera: &str, moment: Moment, rate: Option<f32>) -> String {
        self.strip(Some(format!("{camera}  {}", moment.wall.strftime("%F %T UTC"))), rate)
    }

    fn line(&self, origin: Origin, moment: Moment, body: impl Serialize) -> String {
        let line = Line {
            identity: self,
            origin,
            time: format!("{:.3}", moment.wall),
            mono_ns: moment.mono.as_nanos() as u64,
            body,
        };
        serde_json::to_string(&line).expect("every key is a string") + "\n"
    }
}
