//! The daemon on the kernel's vivid camera driver, in a virtual machine.
#![cfg(target_arch = "x86_64")]

mod common;

use std::{env, fs, path::Path};

use common::*;
use hiproto_edge::geometry::Rect;

/// V4L2's names for the raw formats, and ffmpeg's.
const FORMATS: [(&str, &str); 7] = [
    ("YUYV", "yuyv422"),
    ("UYVY", "uyvy422"),
    ("NV12", "nv12"),
    ("YU12", "yuv420p"),
    ("RGB3", "rgb24"),
    ("BGR3", "bgr24"),
    ("GREY", "gray"),
];

#[test]
fn a_v4l2_camera_gives_right_detections_in_every_raw_format_and_survives_a_replug() {
    let scratch = Scratch::new();
    let to_raw = |picture: &str, format: &str, raw: &str| {
        scratch.shell(&format!(
            "ffmpeg -v error -i {picture} -vf scale=out_color_matrix=bt709 -pix_fmt {format} -f rawvideo {raw}"
        ))
    };
    scratch.shell("ffmpeg -v error -i known.jpg -vf format=rgb24,scale=960:720,pad=1280:720:160:0 whole.png");
    to_raw("whole.png", "yuyv422", "whole.yuyv");

    // An emulated inference takes ten seconds at full size, so the formats are tried with the
    // same weights at a sixteenth of it, on a part of the picture.
    scratch.shell("ffmpeg -v error -i known.jpg -vf format=rgb24,crop=256:144:40:120,scale=1280:720 part.png");
    FORMATS.iter().for_each(|(fourcc, format)| _ = to_raw("part.png", format, &format!("{fourcc}.raw")));
    let mut export = scratch.command(Path::new(PROGRAM).with_file_name("hiproto-export").to_str().unwrap());
    export.arg("onnx").arg(project("models/road")).args([
        "--size",
        "160x96",
        "--picture",
        "part.png",
        "--out",
        "small.onnx",
    ]);
    assert!(export.output().expect("run `make test`, which builds hiproto-export first").status.success());

    let inherit = |name| env::var(name).map_or(String::new(), |value| format!("export {name}='{value}'\n"));
    fs::write(
        scratch.path("settings.sh"),
        format!("{}{}daemon='{PROGRAM}'\n", inherit("HOME"), inherit("XDG_CACHE_HOME")),
    )
    .unwrap();
    scratch.shell(&format!("'{0}/boot.sh' . '{0}/camera.sh' >&2", project("tests/rig").display()));

    let last_event = |name: &str| parse_lines(&scratch.read(&format!("{name}.jsonl"))).pop().unwrap();
    let whole = last_event("whole");
    assert_eq!((&whole["camera"], &whole["width"], &whole["height"]), (&"cam0".into(), &1280.into(), &720.into()));
    assert_finds_the_walkers(&whole, Rect::new(160.0, 0.0, 1120.0, 720.0));
    assert_same_detections(&scratch.events(&["detect", "whole.png"])[0], &whole, 0.03);

    let original = scratch.events(&["detect", "part.png", "--model", "small.onnx"]).remove(0);
    for (fourcc, _) in FORMATS {
        let event = last_event(fourcc);
        assert_finds_the_walkers(
            &event,
            KNOWN_FRAME.mapped(Rect::new(40.0, 120.0, 296.0, 264.0), Rect::new(0.0, 0.0, 1280.0, 720.0)),
        );
        if fourcc != "GREY" {
            assert_same_detections(&original, &event, 0.02);
        }
    }

    let mut seeing: Vec<_> =
        parse_lines(&scratch.read("replug.jsonl")).iter().map(|event| event.get("detections").is_some()).collect();
    seeing.dedup();
    assert!(seeing.ends_with(&[true, false, true]), "{seeing:?}");
}
