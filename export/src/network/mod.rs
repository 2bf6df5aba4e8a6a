//! The networks, each described once. A [`Backend`] gives the description its meaning: making
//! weights, running on libtorch, or writing ONNX.

pub mod pretrained;
pub mod torch;
pub mod weights;

use anyhow::{Result, ensure};
use hiproto_edge::{geometry::Size, model::Scale};
use serde::{Deserialize, Serialize};

pub const STRIDES: [usize; 3] = [8, 16, 32];

/// PR loss holds the prototypes at length 1, so only the features can make a logit large.
const CLASS_FEATURE_GAIN: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Architecture {
    /// MobileNetV4-small, pretrained, with a narrower stem and without its last three blocks.
    Small,
    /// A few plain layers trained from nothing, for trying a data set in seconds.
    Tiny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub architecture: Architecture,
    pub classes: Vec<String>,
    pub taus: [usize; 3],
}

/// What follows a convolution.
#[derive(Clone, Copy, PartialEq)]
pub enum Finish {
    Nothing,
    Bias,
    Norm,
    NormRelu,
}

#[derive(Clone)]
pub struct Conv {
    pub name: String,
    /// `None` for a depthwise convolution.
    pub channels: Option<i64>,
    pub kernel: i64,
    pub stride: i64,
    pub finish: Finish,
    /// A constant factor on the normalised output.
    pub gain: f64,
}

impl Conv {
    fn dense(name: impl Into<String>, channels: i64, kernel: i64, stride: i64) -> Self {
        Self { name: name.into(), channels: Some(channels), kernel, stride, finish: Finish::NormRelu, gain: 1.0 }
    }

    fn pointwise(name: impl Into<String>, channels: i64, finish: Finish) -> Self {
        Self { finish, ..Self::dense(name, channels, 1, 1) }
    }

    fn depthwise(name: String, kernel: i64, stride: i64, finish: Finish) -> Self {
        Self { name, channels: None, kernel, stride, finish, gain: 1.0 }
    }
}

pub trait Backend {
    /// A feature map.
    type Map;

    fn conv(&mut self, input: &Self::Map, conv: Conv) -> Self::Map;
    fn add(&mut self, a: &Self::Map, b: &Self::Map) -> Self::Map;
    /// Doubles both sides, by nearest neighbour.
    fn upsample(&mut self, input: &Self::Map) -> Self::Map;
}

/// One level's outputs.
pub struct Head<M> {
    /// Each prototype's response plus its bias; the background's is last.
    pub classes: M,
    /// Logits over the bins of the left, top, right and bottom sides.
    pub boxes: M,
}

/// The layer whose weights are a level's prototypes; `level` counts from 0.
pub fn prototype_layer(level: usize) -> String {
    format!("head.{level}.prototypes")
}

pub fn check_input(size: Size) -> Result<()> {
    let valid = |side: usize| side.is_multiple_of(32) && (64..=4096).contains(&side);
    ensure!(valid(size.width) && valid(size.height), "both sides must be multiples of 32 from 64 to 4096, not {size}");
    Ok(())
}

impl Network {
    pub fn new(architecture: Architecture, classes: Vec<String>, input: Size) -> Self {
        Self { architecture, classes, taus: [4, 8, input.height.max(input.width / 2).div_ceil(STRIDES[2])] }
    }

    pub fn scales(&self) -> [Scale; 3] {
        [0, 1, 2].map(|level| Scale { stride: STRIDES[level], tau: self.taus[level] })
    }

    /// `picture` is RGB from 0 to 1.
    pub fn run<B: Backend>(&self, b: &mut B, picture: &B::Map) -> [Head<B::Map>; 3] {
        let (features, widths) = match self.architecture {
            Architecture::Small => (mobilenet(b, picture), [64, 96, 128]),
            Architecture::Tiny => (tiny(b, picture), [32, 32, 32]),
        };
        let pyramid = pyramid(b, &features, widths);
        // PR loss can only make the prototypes orthogonal if they have as many dimensions.
        let class_width = widths[0].max((self.classes.len() as i64 + 8) / 8 * 8);
        [0, 1, 2].map(|level| self.head(b, level, &pyramid[level], class_width))
    }

    fn head<B: Backend>(&self, b: &mut B, level: usize, input: &B::Map, class_width: i64) -> Head<B::Map> {
        let class_features = separable(b, input, &format!("head.{level}.class"), 3, class_width, CLASS_FEATURE_GAIN);
        let box_features = separable(b, input, &format!("head.{level}.box"), 3, 32, 1.0);
        let bins = self.scales()[level].bins() as i64;
        Head {
            classes: b.conv(
                &class_features,
                Conv::pointwise(prototype_layer(level), self.classes.len() as i64 + 1, Finish::Bias),
            ),
            boxes: b.conv(&box_features, Conv::pointwise(format!("head.{level}.bins"), 4 * bins, Finish::Bias)),
        }
    }
}

/// A top-down feature pyramid.
fn pyramid<B: Backend>(b: &mut B, features: &[B::Map; 3], widths: [i64; 3]) -> [B::Map; 3] {
    let coarse = b.conv(&features[2], Conv::pointwise("neck.2.lateral", widths[2], Finish::NormRelu));
    let mut merge = |level: usize, above: &B::Map| {
        let lateral =
            b.conv(&features[level], Conv::pointwise(format!("neck.{level}.lateral"), widths[level], Finish::Norm));
        let above = b.conv(above, Conv::pointwise(format!("neck.{level}.above"), widths[level], Finish::Norm));
        let above = b.upsample(&above);
        let sum = b.add(&lateral, &above);
        separable(b, &sum, &format!("neck.{level}.merge"), 5, widths[level], 1.0)
    };
    let middle = merge(1, &coarse);
    [merge(0, &middle), middle, coarse]
}

fn separable<B: Backend>(b: &mut B, input: &B::Map, name: &str, kernel: i64, channels: i64, gain: f64) -> B::Map {
    let mixed = b.conv(input, Conv::depthwise(format!("{name}.dw"), kernel, 1, Finish::Nothing));
    b.conv(&mixed, Conv { gain, ..Conv::pointwise(format!("{name}.pw"), channels, Finish::NormRelu) })
}

fn tiny<B: Backend>(b: &mut B, picture: &B::Map) -> [B::Map; 3] {
    let half = b.conv(picture, Conv::dense("plain.0", 8, 3, 2));
    let quarter = b.conv(&half, Conv::dense("plain.1", 16, 3, 2));
    let fine = b.conv(&quarter, Conv::dense("plain.2", 32, 3, 2));
    let middle = b.conv(&fine, Conv::dense("plain.3", 32, 3, 2));
    let coarse = b.conv(&middle, Conv::dense("plain.4", 32, 3, 2));
    [fine, middle, coarse]
}

/// Half the pretrained width: the first two layers are otherwise a fifth of the network's time.
const STEM_CHANNELS: i64 = 16;

fn mobilenet_stem<B: Backend>(b: &mut B, picture: &B::Map, channels: i64) -> B::Map {
    b.conv(picture, Conv::dense("stem", channels, 3, 2))
}

/// From the stem's output to stride 8. Layers carry timm's names.
fn mobilenet_front<B: Backend>(b: &mut B, stem: B::Map) -> B::Map {
    [("0.0", 32, 3, 2), ("0.1", 32, 1, 1), ("1.0", 96, 3, 2), ("1.1", 64, 1, 1)].into_iter().fold(
        stem,
        |map, (name, channels, kernel, stride)| {
            b.conv(&map, Conv::dense(format!("blocks.{name}"), channels, kernel, stride))
        },
    )
}

fn mobilenet<B: Backend>(b: &mut B, picture: &B::Map) -> [B::Map; 3] {
    let stem = mobilenet_stem(b, picture, STEM_CHANNELS);
    let front = mobilenet_front(b, stem);
    // The first block's expansion is the deepest map at stride 8, and is computed anyway.
    let (fine, mut middle) = bottleneck(b, &front, "2.0", [Some(5), Some(5)], [192, 96], 2);
    for name in ["2.1", "2.2", "2.3", "2.4"] {
        middle = bottleneck(b, &middle, name, [None, Some(3)], [192, 96], 1).1;
    }
    middle = bottleneck(b, &middle, "2.5", [Some(3), None], [384, 96], 1).1;
    let mut coarse = bottleneck(b, &middle, "3.0", [Some(3), Some(3)], [576, 128], 2).1;
    coarse = bottleneck(b, &coarse, "3.1", [Some(5), Some(5)], [512, 128], 1).1;
    coarse = bottleneck(b, &coarse, "3.2", [None, Some(5)], [512, 128], 1).1;
    [fine, middle, coarse]
}

/// MobileNetV4's universal inverted bottleneck. Returns its expansion and its output.
fn bottleneck<B: Backend>(
    b: &mut B,
    input: &B::Map,
    name: &str,
    [start_kernel, middle_kernel]: [Option<i64>; 2],
    [expanded, channels]: [i64; 2],
    stride: i64,
) -> (B::Map, B::Map) {
    let name = |part: &str| format!("blocks.{name}.{part}");
    let start = start_kernel.map(|kernel| b.conv(input, Conv::depthwise(name("dw_start"), kernel, 1, Finish::Norm)));
    let expansion =
        b.conv(start.as_ref().unwrap_or(input), Conv::pointwise(name("pw_exp"), expanded, Finish::NormRelu));
    let middle = middle_kernel
        .map(|kernel| b.conv(&expansion, Conv::depthwise(name("dw_mid"), kernel, stride, Finish::NormRelu)));
    let output =
        b.conv(middle.as_ref().unwrap_or(&expansion), Conv::pointwise(name("pw_proj"), channels, Finish::Norm));
    (expansion, if stride == 1 { b.add(input, &output) } else { output })
}
