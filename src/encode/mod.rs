//! H.264: to MP4 files, and to RTSP viewers.

mod broadcast;
mod mp4;
mod password;
mod rtsp;

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use gstreamer as gst;
use gstreamer_app::AppSrc;
use gstreamer_video::{VideoFormat, VideoFrameFlags, VideoInfo, VideoMeta};

pub use self::{
    broadcast::{Audience, Broadcast},
    mp4::Mp4Writer,
    rtsp::Server,
};
use crate::{
    gst::{INSTALL_PLUGINS, Pipeline, colorimetry_of},
    image::Format,
    overlay::Canvas,
};

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    File,
    Stream,
}

/// Takes I420 canvases of one format, and encodes them on GStreamer's thread.
struct Encoder {
    pipeline: Pipeline,
    input: AppSrc,
    format: Format,
}

fn check_available() -> Result<()> {
    description(Purpose::Stream).map(drop)
}

/// The first H.264 encoder that is installed, with its settings.
fn description(purpose: Purpose) -> Result<String> {
    crate::gst::init()?;
    let threads = thread::available_parallelism().map_or(1, |cores| (cores.get() / 2).clamp(1, 4));
    // At constant quality `bitrate` is a ceiling, which a file does not need.
    let limits =
        if purpose == Purpose::Stream { "bitrate=12000 key-int-max=60" } else { "vbv-buf-capacity=0 key-int-max=250" };
    let encoders = [
        (
            "x264enc",
            format!("speed-preset=ultrafast tune=zerolatency pass=qual quantizer=23 threads={threads} {limits}"),
        ),
        ("openh264enc", "complexity=low rate-control=off qp-min=24 qp-max=24 gop-size=60".into()),
    ];
    let found = encoders.into_iter().find(|(name, _)| gst::ElementFactory::find(name).is_some());
    found
        .map(|(name, settings)| format!("{name} {settings}"))
        .with_context(|| format!("GStreamer has no H.264 encoder; {INSTALL_PLUGINS}"))
}

impl Encoder {
    /// `tail` describes where the H.264 goes. The caller sets the pipeline playing.
    fn new(format: Format, frame_duration: Duration, purpose: Purpose, tail: &str) -> Result<Self> {
        let pipeline =
            Pipeline::parse(&format!("appsrc name=canvases format=time ! {} ! {tail}", description(purpose)?))?;
        let rate = gst::Fraction::approximate_f64((1.0 / frame_duration.as_secs_f64() * 1000.0).round() / 1000.0);
        let info = VideoInfo::builder(VideoFormat::I420, format.size.width as u32, format.size.height as u32);
        let caps = info
            .colorimetry(&colorimetry_of(format.colour))
            .fps(rate.unwrap_or(gst::Fraction::new(30, 1)))
            .build()?
            .to_caps()?;
        let input: AppSrc = pipeline.element("canvases")?;
        input.set_caps(Some(&caps));
        Ok(Self { pipeline, input, format })
    }

    /// Frames that the encoder has not started on.
    fn backlog(&self) -> u64 {
        self.input.current_level_bytes() / self.format.bytes() as u64
    }

    /// The canvas's buffer is lent to GStreamer, and returns to its pool once encoded.
    fn push(&self, Canvas { format, buffer }: Canvas, position: Duration, duration: Duration) -> Result<()> {
        let mut frame = gst::Buffer::from_slice(buffer);
        let writable = frame.make_mut();
        writable.set_pts(gst::ClockTime::try_from(position)?);
        writable.set_duration(gst::ClockTime::try_from(duration)?);
        let (width, height) = (format.size.width as u32, format.size.height as u32);
        let (offsets, strides) =
            (format.planes.map(|plane| plane.offset), format.planes.map(|plane| plane.stride as i32));
        VideoMeta::add_full(writable, VideoFrameFlags::empty(), VideoFormat::I420, width, height, &offsets, &strides)?;
        let pushed = self.input.push_buffer(frame);
        self.pipeline.check()?;
        pushed.map(drop).context("the encoder has stopped")
    }
}
