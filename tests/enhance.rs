//! `--enhance`, with the built-in model.

mod common;

use common::*;

const DARKEN: &str = "lutrgb=r=val/5:g=val/5:b=val/5";

#[test]
fn on_changes_the_picture_and_still_finds_the_walkers() {
    let scratch = Scratch::new();
    scratch.shell(&format!("ffmpeg -v error -i known.jpg -vf {DARKEN} night.png"));
    let lawn = |enhance: &str| {
        let event = scratch.events(&["detect", "night.png", "--enhance", enhance, "--out", enhance]).remove(0);
        assert_eq!(event["enhanced"], enhance == "on");
        scratch
            .shell(&format!("convert {enhance}/night.png -crop 400x120+20+360 -format '%[fx:255*mean]' info:"))
            .parse::<f32>()
            .unwrap()
    };
    let (before, after) = (lawn("off"), lawn("on"));
    assert!(after > 1.1 * before, "{before} to {after}");
    assert_finds_the_walkers(&scratch.events(&["detect", "known.jpg", "--enhance", "on"])[0], KNOWN_FRAME);
}

#[test]
fn auto_follows_the_light_without_losing_a_frame() {
    let scratch = Scratch::new();
    scratch.shell(&format!(
        "ffmpeg -v error -framerate 5 -loop 1 -i known.jpg -frames:v 26 -vf \"{DARKEN}:enable='between(n,2,3)+between(n,6,15)'\" -pix_fmt yuv420p tunnel.mp4"
    ));
    let enhanced = |arguments: &[&str]| -> String {
        scratch.events(arguments).iter().map(|event| if event["enhanced"] == true { 'e' } else { '.' }).collect()
    };
    assert_eq!(enhanced(&["detect", "tunnel.mp4", "--enhance", "auto", "--out", "out"]), "..........eeeeeeeeee......");
    let live = enhanced(&["--camera", "tunnel.mp4", "--enhance", "auto", "--rtsp", "off", "--events", "-"]);
    assert!(live.starts_with('.') && live.contains('e') && live.ends_with('.'), "{live}");
}
