//! Frames from a single-planar V4L2 device.

use std::{io::ErrorKind, mem::ManuallyDrop, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use v4l::{
    Device,
    buffer::{Flags, Type},
    io::{
        mmap,
        traits::{CaptureStream, Stream},
    },
    v4l_sys as sys,
    video::{Capture as _, capture::Parameters},
};

use super::mode::{self, Encoding, Mode};
use crate::{
    capture::{Capture, FIRST_FRAME_LIMIT, Frame, SILENCE_LIMIT, Source, mjpeg},
    clock::Moment,
    geometry::Size,
    image::{Colour, Format, YuvMatrix, check_size},
    pool::Pool,
};

const DRIVER_BUFFERS: u32 = 4;

pub struct Camera {
    stream: ManuallyDrop<mmap::Stream<'static>>,
    /// `None` for JPEG, whose frames describe themselves.
    format: Option<Format>,
    pool: Pool,
}

impl Camera {
    pub fn open(device: &Device, mode: Mode) -> Result<Self> {
        let current = device.format()?;
        let (width, height) = (mode.size.width as u32, mode.size.height as u32);
        if (current.fourcc, current.width, current.height) != (mode.fourcc, width, height) {
            device
                .set_format(&v4l::Format::new(width, height, mode.fourcc))
                .context("cannot set its format; is another program using it?")?;
        }
        if let Some(interval) = mode.interval {
            // A camera that refuses still works at its own rate.
            let _ = device.set_params(&Parameters::new(interval));
        }
        let format = read_format(device)?;
        let stream = mmap::Stream::with_buffers(device, Type::VideoCapture, DRIVER_BUFFERS);
        let mut stream = stream.context("cannot start it; is another program using it?")?;
        stream.set_timeout(FIRST_FRAME_LIMIT);
        Ok(Self { stream: ManuallyDrop::new(stream), format, pool: Pool::default() })
    }
}

/// What the driver settled on. The crate's own `format()` leaves out the YUV matrix.
fn read_format(device: &Device) -> Result<Option<Format>> {
    // SAFETY: all zeroes is a valid v4l2_format; the ioctl takes exactly that type, and for this
    // buffer type fills the unions' `pix` and `ycbcr_enc`.
    let (pix, matrix) = unsafe {
        let mut format = sys::v4l2_format { type_: Type::VideoCapture as u32, ..std::mem::zeroed() };
        v4l::v4l2::ioctl(device.handle().fd(), v4l::v4l2::vidioc::VIDIOC_G_FMT, (&raw mut format).cast())?;
        (format.fmt.pix, format.fmt.pix.__bindgen_anon_1.ycbcr_enc)
    };
    let size = Size::new(pix.width as usize, pix.height as usize);
    check_size(size)?;
    // The defaults are those of V4L2_MAP_YCBCR_ENC_DEFAULT and V4L2_MAP_QUANTIZATION_DEFAULT.
    let matrix = match (matrix, pix.colorspace) {
        (sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_709 | sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_XV709, _)
        | (0, sys::v4l2_colorspace_V4L2_COLORSPACE_REC709 | sys::v4l2_colorspace_V4L2_COLORSPACE_DCI_P3) => {
            YuvMatrix::Bt709
        }
        (sys::v4l2_ycbcr_encoding_V4L2_YCBCR_ENC_BT2020, _) | (0, sys::v4l2_colorspace_V4L2_COLORSPACE_BT2020) => {
            YuvMatrix::Bt2020
        }
        _ => YuvMatrix::Bt601,
    };
    let (layout, matrix) = match mode::encoding(pix.pixelformat.into()) {
        Some(Encoding::Jpeg) => return Ok(None),
        Some(Encoding::Yuv(layout)) => (layout, Some(matrix)),
        Some(Encoding::Rgb(layout)) => (layout, None),
        None => bail!("it did not take the format that it offered"),
    };
    let full_range = match pix.quantization {
        0 => matrix.is_none() || pix.colorspace == sys::v4l2_colorspace_V4L2_COLORSPACE_JPEG,
        stated => stated == sys::v4l2_quantization_V4L2_QUANTIZATION_FULL_RANGE,
    };
    let stride = (pix.bytesperline as usize).max(size.width * layout.components()[0].step);
    Ok(Some(Format::contiguous(size, layout, Colour { matrix, full_range }, stride)))
}

impl Source for Camera {
    fn next(&mut self) -> Result<Capture> {
        // The crate cannot go on after any failed wait, a timeout included.
        let (bytes, meta) = CaptureStream::next(&mut *self.stream).map_err(|error| match error.kind() {
            ErrorKind::TimedOut => anyhow!("it gives no frames"),
            _ => error.into(),
        })?;
        let stamp = Duration::from_secs(meta.timestamp.sec as u64) + Duration::from_micros(meta.timestamp.usec as u64);
        let is_stamped = meta.flags.contains(Flags::TIMESTAMP_MONOTONIC) && !stamp.is_zero();
        let captured = if is_stamped { Moment::at(stamp) } else { Moment::now() };
        let bytes = &bytes[..bytes.len().min(meta.bytesused as usize)];
        let frame = match self.format {
            _ if meta.flags.contains(Flags::ERROR) => Err(anyhow!("the driver flagged an error")),
            None => mjpeg::decode(bytes, &self.pool, captured),
            // A copy, so that a slow stage can never leave the driver without buffers.
            Some(format) => Frame::new(format, self.pool.copy_of(bytes), captured),
        };
        self.stream.set_timeout(SILENCE_LIMIT);
        Ok(frame
            .inspect_err(|error| log::debug!("skipping a frame: {error:#}"))
            .map_or(Capture::Damaged, Capture::Frame))
    }
}

impl Drop for Camera {
    fn drop(&mut self) {
        // The crate aborts the process if it drops a stream that cannot be stopped for any reason
        // but an unplugged device. Leaking that rare stream is the lesser harm.
        if self.stream.stop().err().is_none_or(|error| error.raw_os_error() == Some(libc::ENODEV)) {
            // SAFETY: the stream is not used again.
            unsafe { ManuallyDrop::drop(&mut self.stream) };
        }
    }
}
