//! Cameras and video files, as sources of frames.

mod address;
mod gstreamer;
mod mjpeg;
mod v4l2;
mod v4l2_mode;

use std::time::Duration;

use anyhow::Result;

pub use self::{
    address::Address,
    gstreamer::{GstSource, Pace},
};
use crate::{
    clock::Moment,
    image::{Format, Pixels},
};

/// A camera that gives no frame for this long is lost.
const SILENCE_LIMIT: Duration = Duration::from_secs(2);
/// Its first frame can take longer: sensors settle, and IP cameras wait for a key frame.
const FIRST_FRAME_LIMIT: Duration = Duration::from_secs(15);

pub struct Frame {
    format: Format,
    data: Box<dyn AsRef<[u8]> + Send + Sync>,
    pub captured: Moment,
    /// Where a file's frame lies in the file, and how long it shows.
    pub position: Option<Duration>,
    pub duration: Option<Duration>,
}

impl Frame {
    pub fn new(format: Format, data: impl AsRef<[u8]> + Send + Sync + 'static, captured: Moment) -> Result<Self> {
        Pixels::new(format, data.as_ref())?;
        Ok(Self { format, data: Box::new(data), captured, position: None, duration: None })
    }

    pub fn pixels(&self) -> Pixels<'_> {
        Pixels::new(self.format, (*self.data).as_ref()).expect("checked when the frame was made")
    }
}

pub enum Capture {
    Frame(Frame),
    /// A frame was captured, but torn or flagged as bad.
    Damaged,
    /// Nothing yet; the caller can check whether it should stop, and ask again.
    Waiting,
    End,
}

pub trait Source {
    /// After an error the source is of no more use, and must be opened again.
    fn next(&mut self) -> Result<Capture>;
}

/// Opens a source that gives frames at its own rate. `looping` repeats a file for ever.
pub fn open(address: &Address, looping: bool) -> Result<Box<dyn Source>> {
    Ok(match address {
        Address::V4l2(path) => Box::new(v4l2::Camera::open(path)?),
        _ => Box::new(GstSource::open(address, Pace::RealTime { looping })?),
    })
}
