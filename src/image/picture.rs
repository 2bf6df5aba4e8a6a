//! Decodes a webcam's MJPEG frames, leaving them in YUV.

use anyhow::{Context, Result, ensure};
use zune_core::{bytestream::ZCursor, colorspace::ColorSpace, options::DecoderOptions};
use zune_jpeg::JpegDecoder;

use super::Frame;
use crate::{
    clock::Moment,
    geometry::Size,
    image::{Colour, Format, Layout, check_size, file::is_whole_jpeg},
    pool::Pool,
};

/// Fails on a torn frame, rather than detect in half a picture.
pub fn decode(jpeg: &[u8], pool: &Pool, captured: Moment) -> Result<Frame> {
    ensure!(is_whole_jpeg(jpeg), "the frame is cut short");
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::YCbCr);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(jpeg), options);
    decoder.decode_headers()?;
    let (width, height) = decoder.dimensions().context("the frame has no size")?;
    let size = Size::new(width, height);
    check_size(size)?;
    let format = if decoder.input_colorspace() == Some(ColorSpace::Luma) {
        decoder.set_options(options.jpeg_set_out_colorspace(ColorSpace::Luma));
        Format::contiguous(size, Layout::Grey, Colour::RGB, width)
    } else {
        Format::contiguous(size, Layout::Packed, Colour::JPEG, 3 * width)
    };
    let mut buffer = pool.take(format.bytes());
    decoder.decode_into(&mut buffer)?;
    Frame::new(format, buffer, captured)
}

#[cfg(test)]
mod tests {
    use image::{DynamicImage, RgbImage, codecs::jpeg::JpegEncoder};

    use super::*;

    fn encode(picture: DynamicImage) -> Vec<u8> {
        let mut jpeg = Vec::new();
        picture.write_with_encoder(JpegEncoder::new_with_quality(&mut jpeg, 95)).unwrap();
        jpeg
    }

    fn red() -> DynamicImage {
        RgbImage::from_pixel(50, 34, [255, 0, 0].into()).into()
    }

    fn first_bytes(jpeg: &[u8]) -> Result<[u8; 3]> {
        let frame = decode(jpeg, &Pool::default(), Moment::now())?;
        assert_eq!(frame.pixels().format().size, Size::new(50, 34));
        Ok(frame.pixels().row(0, 33)[..3].try_into()?)
    }

    #[test]
    fn frames_without_huffman_tables_are_decoded() {
        let mut jpeg = encode(red());
        let whole = first_bytes(&jpeg).unwrap();
        assert!(whole.iter().zip([76, 85, 255]).all(|(found, expected)| found.abs_diff(expected) <= 1), "{whole:?}");
        while let Some(at) = jpeg.windows(2).position(|marker| marker == [0xff, 0xc4]) {
            jpeg.drain(at..at + 2 + usize::from(u16::from_be_bytes([jpeg[at + 2], jpeg[at + 3]])));
        }
        jpeg.extend([0; 100]);
        assert_eq!(first_bytes(&jpeg).unwrap(), whole);
    }

    #[test]
    fn grey_frames_are_decoded() {
        assert_eq!(first_bytes(&encode(image::GrayImage::from_pixel(50, 34, [90].into()).into())).unwrap(), [90; 3]);
    }

    #[test]
    fn a_torn_frame_is_refused_wherever_it_is_torn() {
        let jpeg = encode(red());
        assert!((0..jpeg.len()).all(|length| first_bytes(&jpeg[..length]).is_err()));
    }
}
