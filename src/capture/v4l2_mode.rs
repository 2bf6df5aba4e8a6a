//! Chooses a V4L2 camera's format, size and rate.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use v4l::{Device, FourCC, Fraction, frameinterval::FrameIntervalEnum, framesize::FrameSizeEnum, video::Capture};

use crate::{geometry::Size, image::Layout};

/// Enough for the model and for a viewer; more would only cost decoding and encoding.
const WANTED_SIZE: Size = Size::new(1280, 720);
const WANTED_RATE: f64 = 30.0;
const SMOOTH_RATE: f64 = 24.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Encoding {
    Yuv(Layout),
    Rgb(Layout),
    Jpeg,
}

/// The cheapest to use come first, and grey, which has no colour, last.
const ENCODINGS: [(&[u8; 4], Encoding); 9] = [
    (b"NV12", Encoding::Yuv(Layout::Nv12)),
    (b"YU12", Encoding::Yuv(Layout::I420)),
    (b"YUYV", Encoding::Yuv(Layout::Yuyv)),
    (b"UYVY", Encoding::Yuv(Layout::Uyvy)),
    (b"RGB3", Encoding::Rgb(Layout::Packed)),
    (b"BGR3", Encoding::Rgb(Layout::PackedReversed)),
    (b"MJPG", Encoding::Jpeg),
    (b"JPEG", Encoding::Jpeg),
    (b"GREY", Encoding::Rgb(Layout::Grey)),
];

fn preference(fourcc: FourCC) -> Option<usize> {
    ENCODINGS.iter().position(|(code, _)| **code == fourcc.repr)
}

pub fn encoding(fourcc: FourCC) -> Option<Encoding> {
    preference(fourcc).map(|index| ENCODINGS[index].1)
}

#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub fourcc: FourCC,
    pub size: Size,
    /// Seconds a frame, if the camera offers a choice.
    pub interval: Option<Fraction>,
}

impl Mode {
    fn rate(&self) -> f64 {
        self.interval.map_or(WANTED_RATE, |interval| f64::from(interval.denominator) / f64::from(interval.numerator))
    }
}

pub fn negotiate(device: &Device) -> Result<Mode> {
    let current = device.format()?;
    let offered: Vec<FourCC> = device.enum_formats()?.iter().map(|format| format.fourcc).collect();
    let mut modes = Vec::new();
    for &fourcc in offered.iter().filter(|&&fourcc| encoding(fourcc).is_some()) {
        let listed =
            device.enum_framesizes(fourcc).unwrap_or_default().into_iter().filter_map(|size| match size.size {
                FrameSizeEnum::Discrete(size) => Some((size.width, size.height)),
                FrameSizeEnum::Stepwise(_) => None,
            });
        let mut sizes: Vec<_> = listed.collect();
        if sizes.is_empty() {
            // A capture card: any other size than its signal's would be cropped or stretched.
            sizes.push((current.width, current.height));
        }
        for (width, height) in sizes {
            let listed = device.enum_frameintervals(fourcc, width, height).unwrap_or_default().into_iter();
            let mut intervals: Vec<_> = listed
                .map(|interval| match interval.interval {
                    FrameIntervalEnum::Discrete(interval) => Some(interval),
                    FrameIntervalEnum::Stepwise(_) => None,
                })
                .collect();
            if intervals.is_empty() {
                intervals.push(None);
            }
            let size = Size::new(width as usize, height as usize);
            modes.extend(intervals.into_iter().map(|interval| Mode { fourcc, size, interval }));
        }
    }
    best(modes, current.fourcc).with_context(|| {
        let names: Vec<_> = offered.iter().map(|fourcc| String::from_utf8_lossy(&fourcc.repr).into_owned()).collect();
        format!("it offers only {}; read it through a `gst:` pipeline that converts them", names.join(", "))
    })
}

/// Smooth motion first, then size. Among equals the camera keeps the format it was set to.
fn best(modes: Vec<Mode>, current: FourCC) -> Option<Mode> {
    let distance = |found: f64, wanted: f64| ((found / wanted).ln().abs() * 1000.0) as u32;
    modes.into_iter().min_by_key(|mode| {
        (
            Reverse(mode.rate().min(SMOOTH_RATE) as u32),
            distance(mode.size.area() as f64, WANTED_SIZE.area() as f64),
            mode.fourcc != current,
            preference(mode.fourcc),
            distance(mode.rate(), WANTED_RATE),
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(offered: &[(&[u8; 4], &str, u32)], current: &[u8; 4]) -> String {
        let mode = |&(code, size, rate): &(&[u8; 4], &str, u32)| Mode {
            fourcc: FourCC::new(code),
            size: size.parse().unwrap(),
            interval: Some(Fraction::new(1, rate)),
        };
        let chosen = best(offered.iter().map(mode).collect(), FourCC::new(current)).unwrap();
        format!("{} {} {}", chosen.fourcc, chosen.size, chosen.rate())
    }

    #[test]
    fn a_usb_2_webcam_is_read_as_mjpeg_because_its_raw_720p_is_slow() {
        let offered = [
            (b"YUYV", "640x480", 30),
            (b"YUYV", "1280x720", 10),
            (b"MJPG", "1920x1080", 30),
            (b"MJPG", "1280x720", 60),
            (b"MJPG", "1280x720", 30),
        ];
        assert_eq!(choose(&offered, b"YUYV"), "MJPG 1280x720 30");
    }

    #[test]
    fn among_equal_modes_the_current_format_wins_and_then_the_cheapest() {
        let offered = [(b"GREY", "1280x720", 30), (b"MJPG", "1280x720", 30), (b"UYVY", "1280x720", 30)];
        assert_eq!(choose(&offered, b"GREY"), "GREY 1280x720 30");
        assert_eq!(choose(&offered, b"H264"), "UYVY 1280x720 30");
    }
}
