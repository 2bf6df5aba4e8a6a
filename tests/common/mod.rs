//! Runs the built program as a user would.
#![allow(dead_code, reason = "each test file uses a different part")]

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use hiproto_edge::geometry::Rect;
use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_hiproto-edge");

/// The walkers who stand alone in the known picture, which is 768×576. Model-labelled.
const WALKERS: [Rect; 4] = [
    Rect::new(187.0, 159.0, 219.0, 235.0),
    Rect::new(244.0, 159.0, 269.0, 222.0),
    Rect::new(583.0, 160.0, 611.0, 235.0),
    Rect::new(620.0, 161.0, 643.0, 235.0),
];
pub const KNOWN_FRAME: Rect = Rect::new(0.0, 0.0, 768.0, 576.0);

pub fn project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A scratch folder that holds the known picture as `known.jpg`, and the sample clip as `sample.avi`.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn new() -> Self {
        let scratch = Self(TempDir::new().unwrap());
        fs::copy(project("models/road/known.jpg"), scratch.path("known.jpg")).unwrap();
        let clip = project(".deps/sample.avi").canonicalize().expect("run `make test`, which fetches the sample clip");
        std::os::unix::fs::symlink(clip, scratch.path("sample.avi")).unwrap();
        scratch
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).stdin(Stdio::null()).env("STATE_DIRECTORY", self.path("state"));
        command
    }

    /// Runs a shell line that must succeed, and returns what it printed.
    pub fn shell(&self, line: &str) -> String {
        let output = self.command("bash").args(["-euo", "pipefail", "-c", line]).output().unwrap();
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn run(&self, arguments: &[&str]) -> Output {
        self.command("timeout").args(["-k5", "120", PROGRAM]).args(arguments).output().unwrap()
    }

    /// The events of a run that must succeed.
    pub fn events(&self, arguments: &[&str]) -> Vec<Value> {
        let output = self.run(arguments);
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        parse_lines(&String::from_utf8(output.stdout).unwrap())
    }

    /// Starts the daemon on a free port, logging to `log` and writing `events.jsonl`.
    pub fn daemon(&self, arguments: &[&str]) -> Daemon {
        let mut command = self.command(PROGRAM);
        command.args(arguments).args(["--events", "events.jsonl"]).stderr(fs::File::create(self.path("log")).unwrap());
        if !arguments.contains(&"--rtsp") {
            command.args(["--rtsp", "127.0.0.1:0"]);
        }
        let process = Running(command.spawn().unwrap());
        let port = wait_for("the stream's URL", || {
            let log = self.read("log");
            log.split_once("streaming at rtsp://")?.1.split_once(':')?.1.split_once('/')?.0.parse().ok()
        });
        Daemon { process, port }
    }

    /// The whole lines that the daemon has written so far.
    pub fn events_so_far(&self) -> Vec<Value> {
        let text = self.read("events.jsonl");
        parse_lines(&text[..text.rfind('\n').unwrap_or(0)])
    }
}

/// Killed when dropped, so that a failed test leaves nothing running.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, name: &str) {
        assert!(
            Command::new("bash").args(["-c", &format!("kill -{name} {}", self.0.id())]).status().unwrap().success()
        );
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to end", || self.0.try_wait().unwrap())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub struct Daemon {
    pub process: Running,
    pub port: u16,
}

impl Daemon {
    pub fn url(&self, camera: &str) -> String {
        format!("rtsp://127.0.0.1:{}/{camera}", self.port)
    }
}

/// The limit only ends a test that would hang; it says nothing about speed.
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// Each detection's class, score and box.
pub fn detections(event: &Value) -> Vec<(&str, f64, Rect)> {
    let found = event["detections"].as_array().unwrap().iter();
    found
        .map(|found| {
            (
                found["class"].as_str().unwrap(),
                found["score"].as_f64().unwrap(),
                serde_json::from_value(found["box"].clone()).unwrap(),
            )
        })
        .collect()
}

/// Checks an event for the known picture, which covers `frame` of the source.
pub fn assert_finds_the_walkers(event: &Value, frame: Rect) {
    let found = detections(event);
    let walkers = WALKERS.map(|walker| walker.mapped(KNOWN_FRAME, frame));
    let in_view: Vec<_> =
        walkers.into_iter().filter(|walker| f64::from(walker.x2) < event["width"].as_f64().unwrap()).collect();
    assert!(in_view.len() >= 2, "{event}");
    for walker in in_view {
        let boxes = found.iter().filter(|(class, _, rect)| *class == "person" && rect.iou(walker) > 0.5).count();
        assert_eq!(boxes, 1, "one person at {walker:?} in {event}");
    }
    let empty_lawn = Rect::new(20.0, 360.0, 420.0, 480.0).mapped(KNOWN_FRAME, frame);
    assert!(
        found.iter().all(|(_, _, rect)| rect.intersection(empty_lawn).area() == 0.0),
        "a box on the lawn in {event}"
    );
}

/// The share of a picture's pixels in `area` that have the colour of a person's box.
pub fn share_of_pink(picture: &image::RgbImage, area: Rect) -> f32 {
    let inside = picture
        .enumerate_pixels()
        .filter(|&(x, y, _)| (area.x1..area.x2).contains(&(x as f32)) && (area.y1..area.y2).contains(&(y as f32)));
    let is_pink = |[r, g, b]: [i32; 3]| r > g + 40 && b > g + 10;
    inside.filter(|(_, _, pixel)| is_pink(pixel.0.map(i32::from))).count() as f32 / area.area()
}

/// Checks a picture of the overlay on the known picture: heat on the walkers, none on the lawn.
pub fn assert_shows_heat(path: &Path) {
    let picture = image::open(path).unwrap().into_rgb8();
    for walker in WALKERS {
        assert!(share_of_pink(&picture, middle_of(walker)) > 0.5, "no heat at {walker:?} in {}", path.display());
    }
    assert_eq!(share_of_pink(&picture, Rect::new(20.0, 360.0, 420.0, 480.0)), 0.0);
}

pub fn middle_of(rect: Rect) -> Rect {
    Rect::around(rect.centre(), rect.width() / 3.0, rect.height() / 3.0)
}

pub fn first_walker() -> Rect {
    WALKERS[0]
}

/// Every confident detection of `original` is in `other`, with its score within `tolerance`.
pub fn assert_same_detections(original: &Value, other: &Value, tolerance: f64) {
    let confident: Vec<_> = detections(original).into_iter().filter(|(_, score, _)| *score > 0.45).collect();
    assert!(!confident.is_empty(), "{original}");
    for (class, score, rect) in confident {
        let same = |found: &(&str, f64, Rect)| {
            found.0 == class && (found.1 - score).abs() <= tolerance && found.2.iou(rect) > 0.8
        };
        assert!(detections(other).iter().any(same), "no {class} {score} at {rect:?} in {other}");
    }
}
