//! Frames out: H.264 to MP4 files and RTSP viewers, lossless recordings, and JPEG.

mod broadcast;
mod file;
pub mod jpeg;
mod rtsp;

use std::{thread, time::Duration};

use anyhow::{Context, Result};
use gstreamer as gst;
use gstreamer_app::AppSrc;
use gstreamer_video::{VideoFormat, VideoFrameFlags, VideoInfo, VideoMeta};

pub use self::{
    broadcast::{Audience, Broadcast},
    file::VideoFile,
    rtsp::{MAX_VIEWERS, Server},
};
use crate::{
    gst::{INSTALL_PLUGINS, Pipeline, colorimetry_of},
    image::{Format, Layout},
    jetson,
};

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    File,
    Stream,
    Recording,
}

/// Takes planar pictures of one format, and encodes them on GStreamer's thread.
struct Encoder {
    pipeline: Pipeline,
    input: AppSrc,
    format: Format,
}

/// The name of the H.264 encoder that would be used.
pub fn encoder_name() -> Result<&'static str> {
    Ok(description(Purpose::Stream)?.0)
}

/// The first H.264 encoder that works, by name and with its settings.
fn description(purpose: Purpose) -> Result<(&'static str, String)> {
    crate::gst::init()?;
    if purpose == Purpose::Recording {
        return Ok(("avenc_ffv1", "videoconvert ! avenc_ffv1".into()));
    }
    if let Some(encoder) = jetson::encoder() {
        return Ok(("nvv4l2h264enc", encoder.into()));
    }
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
        .map(|(name, settings)| (name, format!("{name} {settings}")))
        .with_context(|| format!("GStreamer has no H.264 encoder; {INSTALL_PLUGINS}"))
}

fn video_format(format: &Format) -> VideoFormat {
    match format.layout {
        Layout::Grey => VideoFormat::Gray8,
        Layout::Planar if format.colour.matrix.is_none() => VideoFormat::Gbr,
        Layout::Planar => VideoFormat::Y444,
        Layout::I422 => VideoFormat::Y42b,
        _ => VideoFormat::I420,
    }
}

impl Encoder {
    /// `tail` describes where the H.264 goes. The caller sets the pipeline playing.
    fn new(format: Format, frame_duration: Duration, purpose: Purpose, tail: &str) -> Result<Self> {
        let pipeline =
            Pipeline::parse(&format!("appsrc name=canvases format=time ! {} ! {tail}", description(purpose)?.1))?;
        let rate = gst::Fraction::approximate_f64((1.0 / frame_duration.as_secs_f64() * 1000.0).round() / 1000.0);
        let info = VideoInfo::builder(video_format(&format), format.size.width as u32, format.size.height as u32);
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

    /// The buffer is lent to GStreamer, and returns to its pool once encoded.
    fn push(&self, buffer: impl AsRef<[u8]> + Send + 'static, position: Duration, duration: Duration) -> Result<()> {
        let format = &self.format;
        let mut frame = gst::Buffer::from_slice(buffer);
        let writable = frame.make_mut();
        writable.set_pts(gst::ClockTime::try_from(position)?);
        writable.set_duration(gst::ClockTime::try_from(duration)?);
        let (width, height) = (format.size.width as u32, format.size.height as u32);
        let (offsets, strides): (Vec<_>, Vec<_>) = match video_format(format) {
            VideoFormat::Gray8 => &[0][..],
            VideoFormat::Gbr => &[1, 2, 0],
            _ => &[0, 1, 2],
        }
        .iter()
        .map(|&plane| (format.planes[plane].offset, format.planes[plane].stride as i32))
        .unzip();
        VideoMeta::add_full(
            writable,
            VideoFrameFlags::empty(),
            video_format(format),
            width,
            height,
            &offsets,
            &strides,
        )?;
        let pushed = self.input.push_buffer(frame);
        self.pipeline.check()?;
        pushed.map(drop).context("the encoder has stopped")
    }
}
