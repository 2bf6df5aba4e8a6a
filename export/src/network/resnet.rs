//! ResNet-18, a backbone, and ResNet-50, the teacher's. Layers carry timm's names after `resnet.`.

use super::{Backend, Conv, Op};

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    Eighteen,
    Fifty,
}

pub fn features<B: Backend>(b: &mut B, picture: &B::Map, depth: Depth) -> [B::Map; 3] {
    let stem = b.conv(picture, Conv::linear("resnet.conv1", 64, 7, 2).relu());
    let pooled = b.apply(&stem, Op::MaxPool { kernel: 3, stride: 2 });
    let first = stage(b, &pooled, 1, depth);
    let fine = stage(b, &first, 2, depth);
    let middle = stage(b, &fine, 3, depth);
    let coarse = stage(b, &middle, 4, depth);
    [fine, middle, coarse]
}

fn stage<B: Backend>(b: &mut B, input: &B::Map, stage: usize, depth: Depth) -> B::Map {
    let blocks = if depth == Depth::Eighteen { 2 } else { [3, 4, 6, 3][stage - 1] };
    let first = block(b, input, stage, 0, depth);
    (1..blocks).fold(first, |map, index| block(b, &map, stage, index, depth))
}

fn block<B: Backend>(b: &mut B, input: &B::Map, stage: usize, index: usize, depth: Depth) -> B::Map {
    let conv = |part: &str, channels, kernel, stride| {
        Conv::linear(format!("resnet.layer{stage}.{index}.{part}"), channels, kernel, stride)
    };
    let (width, stride) = (32 << stage, if index == 0 && stage > 1 { 2 } else { 1 });
    let (channels, output) = match depth {
        Depth::Eighteen => {
            let hidden = b.conv(input, conv("conv1", width, 3, stride).relu());
            (width, b.conv(&hidden, conv("conv2", width, 3, 1)))
        }
        Depth::Fifty => {
            let narrow = b.conv(input, conv("conv1", width, 1, 1).relu());
            let hidden = b.conv(&narrow, conv("conv2", width, 3, stride).relu());
            (4 * width, b.conv(&hidden, conv("conv3", 4 * width, 1, 1)))
        }
    };
    let changes_shape = stride == 2 || (index == 0 && depth == Depth::Fifty);
    let shortcut = changes_shape.then(|| b.conv(input, conv("downsample.0", channels, 1, stride)));
    let sum = b.add(shortcut.as_ref().unwrap_or(input), &output);
    b.apply(&sum, Op::Relu)
}
