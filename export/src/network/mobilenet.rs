//! MobileNetV4-small, with a narrower stem and without its last three blocks. Layers carry timm's names.

use super::{Backend, Conv};

/// Half the pretrained width: the first two layers are otherwise a fifth of the network's time.
pub const STEM_CHANNELS: i64 = 16;

pub fn stem<B: Backend>(b: &mut B, picture: &B::Map, channels: i64) -> B::Map {
    b.conv(picture, Conv::linear("stem", channels, 3, 2).relu())
}

/// From the stem's output to stride 8.
pub fn front<B: Backend>(b: &mut B, stem: B::Map) -> B::Map {
    [("0.0", 32, 3, 2), ("0.1", 32, 1, 1), ("1.0", 96, 3, 2), ("1.1", 64, 1, 1)].into_iter().fold(
        stem,
        |map, (name, channels, kernel, stride)| {
            b.conv(&map, Conv::linear(format!("blocks.{name}"), channels, kernel, stride).relu())
        },
    )
}

pub fn features<B: Backend>(b: &mut B, picture: &B::Map) -> [B::Map; 3] {
    let stem = stem(b, picture, STEM_CHANNELS);
    let front = front(b, stem);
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

/// The universal inverted bottleneck. Returns its expansion and its output.
fn bottleneck<B: Backend>(
    b: &mut B,
    input: &B::Map,
    name: &str,
    [start_kernel, middle_kernel]: [Option<i64>; 2],
    [expanded, channels]: [i64; 2],
    stride: i64,
) -> (B::Map, B::Map) {
    let name = |part: &str| format!("blocks.{name}.{part}");
    let start = start_kernel.map(|kernel| b.conv(input, Conv::depthwise(name("dw_start"), kernel, 1)));
    let expansion = b.conv(start.as_ref().unwrap_or(input), Conv::pointwise(name("pw_exp"), expanded).relu());
    let middle = middle_kernel.map(|kernel| b.conv(&expansion, Conv::depthwise(name("dw_mid"), kernel, stride).relu()));
    let output = b.conv(middle.as_ref().unwrap_or(&expansion), Conv::pointwise(name("pw_proj"), channels));
    (expansion, if stride == 1 { b.add(input, &output) } else { output })
}
