//! Takes frames from a video, through ffmpeg.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use hiproto_edge::image::file;

/// Writes a frame for every so many seconds into `folder`, and lists them in order.
pub fn extract(video: &Path, seconds: f64, folder: &Path) -> Result<Vec<PathBuf>> {
    // `file:` keeps a name from being read as an option or an address.
    let mut input = std::ffi::OsString::from("file:");
    input.push(std::path::absolute(video)?);
    let mut ffmpeg = Command::new("ffmpeg");
    ffmpeg.current_dir(folder).stdin(Stdio::null()).args(["-v", "error", "-i"]).arg(input);
    ffmpeg.args([
        "-vf",
        &format!("select='isnan(prev_selected_t)+gte(t-prev_selected_t,{seconds})'"),
        "-vsync",
        "vfr",
        "-q:v",
        "2",
        "%07d.jpg",
    ]);
    let output = ffmpeg.output().context("cannot run ffmpeg, which reads videos; install it")?;
    ensure!(
        output.status.success(),
        "cannot read {}: {}",
        video.display(),
        String::from_utf8_lossy(&output.stderr).lines().last().unwrap_or_default()
    );
    file::find(folder, &["jpg"]).collect()
}
