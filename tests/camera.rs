//! The daemon on the kernel's vivid camera driver, in a virtual machine.
#![cfg(target_arch = "x86_64")]

mod common;

use std::fs;

use common::*;
use hiproto_edge::geometry::Rect;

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
    scratch.shell("ffmpeg -v error -i known.jpg -vf format=rgb24,scale=960:720,pad=1280:720:160:0 wide.png");
    for (fourcc, name) in FORMATS {
        scratch.shell(&format!(
            "ffmpeg -v error -i wide.png -vf scale=out_color_matrix=bt709 -pix_fmt {name} -f rawvideo {fourcc}.raw"
        ));
    }
    let inherited: String = ["HOME", "XDG_CACHE_HOME"]
        .iter()
        .filter_map(|name| Some(format!("export {name}='{}'\n", std::env::var(name).ok()?)))
        .collect();
    fs::write(scratch.path("settings.sh"), format!("{inherited}daemon='{PROGRAM}'\n")).unwrap();
    let rig = project("tests/rig");
    scratch.shell(&format!("'{0}/boot.sh' . '{0}/camera.sh' >&2", rig.display()));

    let original = scratch.events(&["detect", "wide.png"]).remove(0);
    for (fourcc, _) in FORMATS {
        let event = parse_lines(&scratch.read(&format!("{fourcc}.jsonl"))).pop().unwrap();
        assert_eq!((&event["camera"], &event["width"], &event["height"]), (&"cam0".into(), &1280.into(), &720.into()));
        assert_finds_the_walkers(&event, Rect::new(160.0, 0.0, 1120.0, 720.0));
        if fourcc != "GREY" {
            assert_same_detections(&original, &event, 0.03);
        }
    }

    let mut states: Vec<_> =
        parse_lines(&scratch.read("replug.jsonl")).iter().map(|event| event.get("detections").is_some()).collect();
    states.dedup();
    assert!(states[0] && states.ends_with(&[false, true]), "seeing, lost, seeing again: {states:?}");
}
