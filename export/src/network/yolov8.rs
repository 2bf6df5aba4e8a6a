//! The backbone and neck of the HiProto paper: YOLOv8's, at size s.

use super::{Backend, Conv, Op};

fn conv<B: Backend>(b: &mut B, input: &B::Map, name: &str, channels: i64, kernel: i64, stride: i64) -> B::Map {
    b.conv(input, Conv::linear(format!("yolo.{name}"), channels, kernel, stride).silu())
}

/// C2f: half the channels go through a chain of bottlenecks, and every link's output is kept.
fn chain<B: Backend>(b: &mut B, input: &B::Map, name: &str, channels: i64, links: usize, is_residual: bool) -> B::Map {
    let half = channels / 2;
    let split = conv(b, input, &format!("{name}.split"), channels, 1, 1);
    let mut maps = vec![b.apply(&split, Op::Channels { first: half, count: half })];
    for link in 0..links {
        let hidden = conv(b, &maps[link], &format!("{name}.{link}.first"), half, 3, 1);
        let output = conv(b, &hidden, &format!("{name}.{link}.second"), half, 3, 1);
        maps.push(if is_residual { b.add(&maps[link], &output) } else { output });
    }
    let all = b.concat(&[&split].into_iter().chain(&maps[1..]).collect::<Vec<_>>());
    conv(b, &all, &format!("{name}.join"), channels, 1, 1)
}

/// SPPF: the map beside itself pooled over ever wider windows.
fn pooling<B: Backend>(b: &mut B, input: &B::Map) -> B::Map {
    let mut maps = vec![conv(b, input, "pool.split", 256, 1, 1)];
    for last in 0..3 {
        maps.push(b.apply(&maps[last], Op::MaxPool { kernel: 5, stride: 1 }));
    }
    let all = b.concat(&maps.iter().collect::<Vec<_>>());
    conv(b, &all, "pool.join", 512, 1, 1)
}

pub fn pyramid<B: Backend>(b: &mut B, picture: &B::Map) -> [B::Map; 3] {
    let stage = |b: &mut B, input: &B::Map, channels: i64, links: usize| {
        let smaller = conv(b, input, &format!("down{channels}"), channels, 3, 2);
        chain(b, &smaller, &format!("stage{channels}"), channels, links, true)
    };
    let stem = conv(b, picture, "stem", 32, 3, 2);
    let first = stage(b, &stem, 64, 1);
    let fine = stage(b, &first, 128, 2);
    let middle = stage(b, &fine, 256, 2);
    let coarse = stage(b, &middle, 512, 1);
    let coarse = pooling(b, &coarse);

    let merge = |b: &mut B, resized: B::Map, beside: &B::Map, name: &str, channels: i64| {
        let both = b.concat(&[&resized, beside]);
        chain(b, &both, name, channels, 1, false)
    };
    let resized = b.apply(&coarse, Op::Double);
    let middle = merge(b, resized, &middle, "top_down.1", 256);
    let resized = b.apply(&middle, Op::Double);
    let fine = merge(b, resized, &fine, "top_down.0", 128);
    let resized = conv(b, &fine, "bottom_up.1.down", 128, 3, 2);
    let middle = merge(b, resized, &middle, "bottom_up.1", 256);
    let resized = conv(b, &middle, "bottom_up.2.down", 256, 3, 2);
    let coarse = merge(b, resized, &coarse, "bottom_up.2", 512);
    [fine, middle, coarse]
}
