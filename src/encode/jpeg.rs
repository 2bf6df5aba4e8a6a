//! JPEG straight from a canvas's planes.

use std::io::Write;

use anyhow::{Context, Result};
use jpeg_encoder::{Encoder, ImageBuffer, JpegColorType, SamplingFactor};

use crate::{
    image::{Affine, Colour, Pixels, to_byte},
    overlay::Canvas,
};

struct Rows<'a> {
    pixels: Pixels<'a>,
    size: (u16, u16),
    /// How many pixels, across and down, share a chroma sample.
    block: usize,
    to_jpeg: Option<Affine>,
}

pub fn write(canvas: &Canvas, quality: u8, out: impl Write) -> Result<()> {
    let format = canvas.format;
    let size = u16::try_from(format.size.width).ok().zip(u16::try_from(format.size.height).ok());
    let size = size.with_context(|| format!("JPEG cannot hold a picture of {}", format.size))?;
    let to_jpeg = (format.colour != Colour::JPEG).then(|| format.colour.to(Colour::JPEG));
    let mut encoder = Encoder::new(out, quality);
    encoder.set_sampling_factor(if canvas.block() == 1 { SamplingFactor::F_1_1 } else { SamplingFactor::F_2_2 });
    Ok(encoder.encode_image(Rows { pixels: canvas.pixels(), size, block: canvas.block(), to_jpeg })?)
}

impl ImageBuffer for Rows<'_> {
    fn get_jpeg_color_type(&self) -> JpegColorType {
        JpegColorType::Ycbcr
    }

    fn width(&self) -> u16 {
        self.size.0
    }

    fn height(&self) -> u16 {
        self.size.1
    }

    fn fill_buffers(&self, row: u16, [y, u, v, _]: &mut [Vec<u8>; 4]) {
        let (row, width, start) = (usize::from(row), usize::from(self.size.0), y.len());
        y.extend_from_slice(&self.pixels.row(0, row)[..width]);
        for (plane, out) in [(1, &mut *u), (2, &mut *v)] {
            let samples = &self.pixels.row(plane, row / self.block)[..width / self.block];
            match self.block {
                1 => out.extend_from_slice(samples),
                _ => out.extend(samples.iter().flat_map(|&sample| [sample; 2])),
            }
        }
        if let Some(to_jpeg) = self.to_jpeg {
            for ((y, u), v) in y[start..].iter_mut().zip(&mut u[start..]).zip(&mut v[start..]) {
                [*y, *u, *v] = to_jpeg.apply([*y, *u, *v].map(f32::from)).map(to_byte);
            }
        }
    }
}
