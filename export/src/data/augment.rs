//! Makes training samples: crops and mosaics aimed at objects, rare classes favoured.
//!
//! Most of a road picture is sky and tarmac. Aiming small tiles at objects puts several times as
//! many of them through the network for the same work.

use anyhow::Result;
use fastrand::Rng;
use hiproto_edge::{
    geometry::{Rect, Size},
    image::{Affine, Colour, Pixels},
    prepare::{PADDING, Scaler, Target},
};

use super::{Object, pictures::Pictures};

/// Objects are shown at up to this many times their size in use, and down to its inverse.
pub const MAX_ZOOM: f32 = 1.5;
/// How far an object may be shrunk to fit its tile.
const MIN_FITTING_ZOOM: f32 = 0.35;
/// The share of tiles placed at random, so that empty scenery is seen too.
const UNAIMED: f32 = 0.15;
/// A class is aimed at in proportion to this power of its number of boxes.
const CLASS_BALANCE: f32 = 0.25;
/// A box cut by the tile's edge is kept if this much of it shows.
const MIN_VISIBLE: f32 = 0.25;

/// Planar RGB pictures back to back, and the objects in each.
pub struct Batch {
    pub size: Size,
    pub pixels: Vec<u8>,
    pub objects: Vec<Vec<Object>>,
}

pub struct Augmenter {
    pictures: Pictures,
    input: Size,
    /// For each class, the picture and index of each of its boxes.
    boxes: Vec<Vec<(usize, usize)>>,
}

struct Tile {
    origin: (usize, usize),
    size: Size,
}

fn between(rng: &mut Rng, low: f32, high: f32) -> f32 {
    low + (high - low) * rng.f32()
}

/// A factor from `1 / most` to `most`.
fn factor(rng: &mut Rng, most: f32) -> f32 {
    most.powf(between(rng, -1.0, 1.0))
}

impl Augmenter {
    pub fn new(pictures: Pictures, classes: usize, input: Size) -> Self {
        let mut boxes = vec![Vec::new(); classes];
        for (picture, labelled) in pictures.labelled.iter().enumerate() {
            for (index, object) in labelled.objects.iter().enumerate() {
                boxes[object.class].push((picture, index));
            }
        }
        Self { pictures, input, boxes }
    }

    pub fn picture_count(&self) -> usize {
        self.pictures.labelled.len()
    }

    pub fn box_counts(&self) -> impl Iterator<Item = usize> {
        self.boxes.iter().map(Vec::len)
    }

    /// `mosaic` is the share of samples made of four tiles.
    pub fn batch(&self, rng: &mut Rng, count: usize, size: Size, mosaic: f32) -> Result<Batch> {
        let mut pixels = vec![PADDING; count * 3 * size.area()];
        let samples = pixels.chunks_mut(3 * size.area());
        let objects = samples.map(|sample| self.sample(rng, sample, size, mosaic)).collect::<Result<_>>()?;
        Ok(Batch { size, pixels, objects })
    }

    fn sample(&self, rng: &mut Rng, pixels: &mut [u8], size: Size, mosaic: f32) -> Result<Vec<Object>> {
        let mut objects = Vec::new();
        let tiles = if rng.f32() < mosaic { quarters(rng, size) } else { vec![Tile { origin: (0, 0), size }] };
        for tile in tiles {
            objects.extend(self.fill(rng, &tile, pixels, size)?);
        }
        Ok(objects)
    }

    /// A picture, and the box in it to aim at.
    fn choose(&self, rng: &mut Rng) -> (usize, Option<usize>) {
        let weight = |boxes: &Vec<_>| (boxes.len() as f32).powf(CLASS_BALANCE);
        let mut draw = rng.f32() * self.boxes.iter().map(weight).sum::<f32>() / (1.0 - UNAIMED);
        for boxes in &self.boxes {
            draw -= weight(boxes);
            if draw < 0.0 {
                let (picture, index) = boxes[rng.usize(..boxes.len())];
                return (picture, Some(index));
            }
        }
        (rng.usize(..self.picture_count()), None)
    }

    fn fill(&self, rng: &mut Rng, tile: &Tile, pixels: &mut [u8], size: Size) -> Result<Vec<Object>> {
        let (index, aim) = self.choose(rng);
        let labelled = &self.pictures.labelled[index];
        let picture = self.pictures.get(index)?;
        let source = Pixels::from(&*picture);
        let source_size = source.format().size;

        let in_use = source_size.scaled(source_size.scale_to_fit(self.input));
        let mut zoom = factor(rng, MAX_ZOOM);
        if let Some(object) = aim.and_then(|aim| labelled.objects_in(in_use.rect()).nth(aim)) {
            let fitting =
                (tile.size.width as f32 / object.rect.width()).min(tile.size.height as f32 / object.rect.height());
            zoom = zoom.min((fitting * between(rng, 0.6, 1.1)).max(MIN_FITTING_ZOOM));
        }
        let stretch = factor(rng, 1.1);
        let zoomed = Size::new(in_use.scaled(zoom * stretch).width, in_use.scaled(zoom / stretch).height);
        let aim = aim.and_then(|aim| labelled.objects_in(zoomed.rect()).nth(aim)).map(|object| object.rect);

        let shown = Size::new(tile.size.width.min(zoomed.width), tile.size.height.min(zoomed.height));
        let left = place(rng, aim.map(|rect| (rect.x1, rect.x2)), shown.width, zoomed.width);
        let top = place(rng, aim.map(|rect| (rect.y1, rect.y2)), shown.height, zoomed.height);
        let window = Rect::new(left, top, left + shown.width as f32, top + shown.height as f32);
        let x = tile.origin.0 + rng.usize(..=tile.size.width - shown.width);
        let y = tile.origin.1 + rng.usize(..=tile.size.height - shown.height);
        let mut scaler = Scaler::new(source.format(), window.mapped(zoomed.rect(), source_size.rect()), shown);
        scaler.run(source, colour_change(rng), Target::planar(pixels, size, (x, y)));

        let flip = rng.bool();
        if flip {
            for plane in Target::planar(pixels, size, (x, y)).planes {
                plane.chunks_mut(size.width).take(shown.height).for_each(|row| row[..shown.width].reverse());
            }
        }
        let placed = Rect::new(x as f32, y as f32, (x + shown.width) as f32, (y + shown.height) as f32);
        let visible = labelled.objects_in(zoomed.rect()).filter_map(|object| {
            let mut rect = object.rect.intersection(window).mapped(window, placed);
            if flip {
                (rect.x1, rect.x2) = (placed.x1 + placed.x2 - rect.x2, placed.x1 + placed.x2 - rect.x1);
            }
            let enough = rect.area() >= MIN_VISIBLE * object.rect.area() && rect.width().min(rect.height()) >= 2.0;
            enough.then_some(Object { rect, ..object })
        });
        Ok(visible.collect())
    }
}

fn quarters(rng: &mut Rng, size: Size) -> Vec<Tile> {
    let mut split = |side: usize| {
        let at = (side as f32 * between(rng, 0.35, 0.65)) as usize;
        [(0, at), (at, side - at)]
    };
    let rows = split(size.height);
    let row = |(y, height)| split(size.width).map(|(x, width)| Tile { origin: (x, y), size: Size::new(width, height) });
    rows.into_iter().flat_map(row).collect()
}

/// Where along one axis a window starts, so that it shows as much of `aim` as it can.
fn place(rng: &mut Rng, aim: Option<(f32, f32)>, window: usize, picture: usize) -> f32 {
    let last = (picture - window) as f32;
    let (from, to) = aim.map_or((0.0, last), |(low, high)| (high - window as f32, low));
    between(rng, from, to).clamp(0.0, last)
}

/// A random change of hue, saturation, brightness and haze.
fn colour_change(rng: &mut Rng) -> Affine {
    let saturation = factor(rng, 1.6);
    let (sin, cos) = between(rng, -0.2, 0.2).sin_cos();
    let (a, b) = (saturation * cos, saturation * sin);
    let chroma =
        Affine([[1.0, 0.0, 0.0, 0.0], [0.0, a, -b, 128.0 * (1.0 - a + b)], [0.0, b, a, 128.0 * (1.0 - a - b)]]);
    let haze = if rng.f32() < 0.15 { between(rng, 0.0, 0.5) } else { 0.0 };
    let light = Affine::gain([between(rng, 0.65, 1.35) * (1.0 - haze); 3], haze * between(rng, 100.0, 220.0));
    Colour::RGB.to(Colour::JPEG).then(chroma).then(Colour::JPEG.to(Colour::RGB)).then(light)
}
