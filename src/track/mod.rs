//! Gives each object an id that lasts from frame to frame, in ByteTrack's manner: confident boxes
//! are matched to tracks first, and faint ones then carry the remaining tracks through occlusions.

mod motion;

use std::time::Duration;

use serde::Serialize;

use self::motion::Motion;
use crate::{decode::Detection, geometry::Rect};

/// A track counts as begun once it has had this many boxes.
const BOXES_TO_BEGIN: u32 = 3;
/// How long a track is kept without a box, once it has begun and before.
const PATIENCE: Duration = Duration::from_millis(1500);
const PATIENCE_AT_FIRST: Duration = Duration::from_millis(300);
/// One box in a thousand is further than this from its own track.
const MOST_SURPRISE: f32 = 18.5;
/// A box that overlaps a track this much may join it however it is shaped, or in another class.
const PLAIN_OVERLAP: f32 = 0.4;
/// What it costs to change class, as a van does between car and truck.
const CLASS_CHANGE: f32 = 6.0;
/// More than three full frames of boxes; the tracks lost longest go first.
const MOST_TRACKS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Begin,
    End,
}

#[derive(Clone, Debug, Serialize)]
pub struct Change {
    pub event: Phase,
    pub track: u64,
    pub class: String,
    /// Where it was last seen.
    #[serde(rename = "box")]
    pub rect: Rect,
    /// From its first box to its last.
    pub seconds: f32,
}

struct Track {
    id: u64,
    /// By name, as a new model may number its classes otherwise.
    class: String,
    motion: Motion,
    last_rect: Rect,
    boxes: u32,
    first_seen: Duration,
    last_seen: Duration,
}

impl Track {
    /// One that never began has no end.
    fn end(self) -> Option<Change> {
        (self.boxes >= BOXES_TO_BEGIN).then(|| self.change(Phase::End))
    }

    fn change(&self, event: Phase) -> Change {
        let seconds = self.last_seen.saturating_sub(self.first_seen).as_secs_f32();
        Change { event, track: self.id, class: self.class.clone(), rect: self.last_rect, seconds }
    }
}

#[derive(Default)]
pub struct Tracker {
    tracks: Vec<Track>,
    last_id: u64,
    now: Duration,
}

impl Tracker {
    /// Sets the `track` of every one of `detections`, which were seen at `now`.
    pub fn update(
        &mut self,
        now: Duration,
        classes: &[String],
        detections: &mut [Detection],
        faint: &[Detection],
    ) -> Vec<Change> {
        // Tracks of the last frame get this one's chance, however slowly frames come.
        let previous = std::mem::replace(&mut self.now, now);
        let mut changes = self.end(|track| track.last_seen != previous && is_overdue(track, now));
        let seconds = now.saturating_sub(previous).min(PATIENCE).as_secs_f32();
        self.tracks.iter_mut().for_each(|track| track.motion.advance(seconds));

        let mut is_matched = vec![false; self.tracks.len()];
        let owners = self.assign(classes, detections, &mut is_matched, false);
        for (detection, owner) in faint.iter().zip(self.assign(classes, faint, &mut is_matched, true)) {
            if let Some(owner) = owner {
                self.tracks[owner].motion.correct(detection.rect);
                self.tracks[owner].last_seen = now;
            }
        }
        for (detection, owner) in detections.iter_mut().zip(owners) {
            let (class, rect) = (&classes[detection.class], detection.rect);
            let owner = owner.inspect(|&owner| self.tracks[owner].motion.correct(rect)).unwrap_or_else(|| {
                self.last_id += 1;
                let (id, class, motion) = (self.last_id, class.clone(), Motion::new(rect));
                self.tracks.push(Track {
                    id,
                    class,
                    motion,
                    last_rect: rect,
                    boxes: 0,
                    first_seen: now,
                    last_seen: now,
                });
                self.tracks.len() - 1
            });
            let track = &mut self.tracks[owner];
            track.class.clone_from(class);
            (track.last_rect, track.last_seen, track.boxes) = (rect, now, track.boxes.saturating_add(1));
            changes.extend((track.boxes == BOXES_TO_BEGIN).then(|| track.change(Phase::Begin)));
            detection.track = Some(track.id);
        }
        if self.tracks.len() > MOST_TRACKS {
            self.tracks.sort_by_key(|track| std::cmp::Reverse(track.last_seen));
            changes.extend(self.tracks.drain(MOST_TRACKS..).filter_map(Track::end));
        }
        changes
    }

    /// For when the camera can no longer see.
    pub fn end_all(&mut self) -> Vec<Change> {
        self.end(|_| true)
    }

    fn end(&mut self, is_over: impl Fn(&Track) -> bool) -> Vec<Change> {
        self.tracks.extract_if(.., |track| is_over(track)).filter_map(Track::end).collect()
    }

    /// The index of each box's track. The likeliest pairs are made first.
    fn assign(
        &self,
        classes: &[String],
        boxes: &[Detection],
        is_matched: &mut [bool],
        faint: bool,
    ) -> Vec<Option<usize>> {
        let mut pairs = Vec::new();
        for (index, track) in self.tracks.iter().enumerate().filter(|&(index, _)| !is_matched[index]) {
            let forecast = track.motion.forecast();
            let own_class = classes.iter().position(|class| *class == track.class);
            // However long it has been hidden, an object this far from where it should be is another.
            let reach = 2.0 * forecast.rect.width().max(forecast.rect.height());
            let near = Rect::around(forecast.rect.centre(), 2.0 * reach, 2.0 * reach);
            for (found, detection) in boxes.iter().enumerate() {
                if near.intersection(detection.rect).area() == 0.0 {
                    continue;
                }
                let (surprise, same_class) = (forecast.surprise(detection.rect), own_class == Some(detection.class));
                let overlaps = forecast.rect.iou(detection.rect) > PLAIN_OVERLAP;
                let is_likely = same_class && surprise < MOST_SURPRISE;
                if if faint { overlaps && is_likely && track.boxes >= BOXES_TO_BEGIN } else { overlaps || is_likely } {
                    let cost = surprise + forecast.vagueness + if same_class { 0.0 } else { CLASS_CHANGE };
                    pairs.push((track.boxes < BOXES_TO_BEGIN, cost, index, found));
                }
            }
        }
        // Tracks that have begun come first, or a stray double of a box could take its object over.
        pairs.sort_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let mut owners = vec![None; boxes.len()];
        for (_, _, index, found) in pairs {
            if !is_matched[index] && owners[found].is_none() {
                (is_matched[index], owners[found]) = (true, Some(index));
            }
        }
        owners
    }
}

fn is_overdue(track: &Track, now: Duration) -> bool {
    now.saturating_sub(track.last_seen) > if track.boxes >= BOXES_TO_BEGIN { PATIENCE } else { PATIENCE_AT_FIRST }
}

#[cfg(test)]
mod tests;
