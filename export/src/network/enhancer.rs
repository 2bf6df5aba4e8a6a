//! BiEnhancer: predicts curves that are applied to the picture, trained by the detector's loss alone.

use serde::{Deserialize, Serialize};

use super::{Backend, Conv, Op, Start, layers::separable};

/// The paper's N: fusion blocks, and steps of the curve.
const BLOCKS: i64 = 8;
/// The paper's C. A block's three channels lie `BLOCKS` apart, so each third is one slice.
const CHANNELS: i64 = 3 * BLOCKS;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Enhancer {
    #[default]
    None,
    /// Low-level features and curves at full size, and a curve for each colour.
    Paper,
    /// Everything at an eighth of the size, and one curve for all three colours.
    Fast,
}

fn biased(name: &str, channels: i64, kernel: i64, stride: i64) -> Conv {
    Conv::linear(format!("enhancer.{name}"), channels, kernel, stride).biased(Start::Noise)
}

/// RefConv with a 9×9 kernel: to an eighth of the size.
fn shrink<B: Backend>(b: &mut B, input: &B::Map, name: &str, channels: i64) -> B::Map {
    b.conv(input, Conv { reflects: true, ..biased(name, channels, 9, 8) })
}

/// FAM: four convolutions, each given the picture again.
fn aggregate<B: Backend>(b: &mut B, picture: &B::Map, name: &str) -> B::Map {
    let first = b.conv(picture, biased(&format!("{name}.0"), CHANNELS, 3, 1).silu());
    (1..4).fold(first, |features, index| {
        let both = b.concat(&[&features, picture]);
        b.conv(&both, biased(&format!("{name}.{index}"), CHANNELS, 3, 1).silu())
    })
}

/// HFEM: two RepConvN blocks widen, two separable ones narrow, and two skips join like widths.
fn enrich<B: Backend>(b: &mut B, input: &B::Map, widths: [i64; 2]) -> B::Map {
    let widen = |b: &mut B, input: &B::Map, index: usize| {
        let [wide, narrow] =
            [3, 1].map(|kernel| Conv::linear(format!("enhancer.widen.{index}.{kernel}"), widths[index], kernel, 1));
        let sum = b.parallel(input, &wide, &narrow);
        b.apply(&sum, Op::Silu)
    };
    let narrow = |b: &mut B, input: &B::Map, skip: &B::Map, channels: i64| {
        let output = separable(b, input, 3, Conv::pointwise(format!("enhancer.narrow.{channels}"), channels).silu());
        b.add(&output, skip)
    };
    let wider = widen(b, input, 0);
    let widest = widen(b, &wider, 1);
    let narrower = narrow(b, &widest, &wider, widths[0]);
    narrow(b, &narrower, input, CHANNELS)
}

/// BFFM's weights: each of the picture's and the high-level features attends to all three kinds.
fn attend<B: Backend>(b: &mut B, [low, picture, high]: [&B::Map; 3]) -> B::Map {
    let dot = |b: &mut B, left: &B::Map, right: &B::Map| {
        let product = b.multiply(left, right);
        let [first, second, third] =
            [0, 1, 2].map(|part| b.apply(&product, Op::Channels { first: part * BLOCKS, count: BLOCKS }));
        let two = b.add(&first, &second);
        b.add(&two, &third)
    };
    let [by_picture, by_high] = [picture, high].map(|query| {
        let dots = [low, picture, high].map(|key| dot(b, query, key));
        let all = b.concat(&dots.each_ref());
        let scaled = b.apply(&all, Op::Times((BLOCKS as f64).powf(-0.5)));
        b.apply(&scaled, Op::SoftmaxOfThirds(CHANNELS))
    });
    b.add(&by_picture, &by_high)
}

/// `picture` is RGB from 0 to 1, and so is the result.
pub fn enhance<B: Backend>(b: &mut B, picture: &B::Map, form: Enhancer) -> Option<B::Map> {
    let is_fast = match form {
        Enhancer::None => return None,
        form => form == Enhancer::Fast,
    };
    let small = shrink(b, picture, "small", 3);
    let small_features = aggregate(b, &small, "high");
    let high = enrich(b, &small_features, if is_fast { [32, 48] } else { [48, 96] });
    let widened = b.conv(&small, biased("picture", CHANNELS, 3, 1).silu());
    let (fused, high) = if is_fast {
        let weights = attend(b, [&small_features, &widened, &high]);
        (b.add(&small_features, &weights), high)
    } else {
        let low = aggregate(b, picture, "low");
        let aligned = shrink(b, &low, "aligned", CHANNELS);
        let weights = attend(b, [&aligned, &widened, &high]);
        let weights = b.apply(&weights, Op::Enlarge(8));
        (b.add(&low, &weights), b.apply(&high, Op::Enlarge(8)))
    };

    // IEM. Starting at zero makes it the identity, which cannot harm a trained detector.
    let each = if is_fast { 1 } else { 3 };
    let both = b.concat(&[&high, &fused]);
    let curves =
        b.conv(&both, Conv { reflects: true, start: Start::Zero, ..biased("curves", 2 * BLOCKS * each, 3, 1) });
    // Bilinear resizing is slow on CPUs, so it stops at half size: steps of two pixels do not show.
    let curves = if is_fast { b.apply(&curves, Op::Enlarge(4)) } else { curves };
    let step = |b: &mut B, picture: &B::Map, step: i64| {
        let [linear, quadratic] =
            [0, 1].map(|part| b.apply(&curves, Op::Channels { first: (2 * step + part) * each, count: each }));
        let [linear, quadratic] = [b.apply(&linear, Op::Plus(1.0)), quadratic]
            .map(|map| if is_fast { b.apply(&map, Op::Double) } else { map });
        let bend = b.multiply(picture, &quadratic);
        let gain = b.add(&bend, &linear);
        let output = b.multiply(picture, &gain);
        // Unclamped, the squares overflow FP16 by the fourth step.
        b.apply(&output, Op::Clamp)
    };
    let first = step(b, picture, 0);
    Some((1..BLOCKS).fold(first, |picture, index| step(b, &picture, index)))
}
