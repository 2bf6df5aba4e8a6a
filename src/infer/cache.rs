//! What is kept from one start to the next for a graph: TensorRT's engine, and which precision won.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::Result;

use crate::{
    files::{replace, sha256},
    model::Model,
};

/// Two releases with all their graphs.
const FOLDERS_KEPT: usize = 8;
/// The folders' names, last used first. File times would follow a wrong clock.
const RECENT_FILE: &str = "recent";

/// Makes the graph's folder, and removes those that were used longest ago.
pub fn folder(state_dir: &Path, model: &Model) -> Result<PathBuf> {
    let (root, name) = (state_dir.join("engines"), name(model));
    let listed = fs::read_to_string(root.join(RECENT_FILE)).unwrap_or_default();
    fs::create_dir_all(root.join(&name))?;
    if listed.lines().next() != Some(&name) {
        let others = listed.lines().filter(|other| *other != name);
        let kept: Vec<_> = [name.as_str()].into_iter().chain(others).take(FOLDERS_KEPT).collect();
        replace(&root.join(RECENT_FILE), kept.join("\n"))?;
        for entry in fs::read_dir(&root)?.flatten() {
            if entry.path().is_dir() && !kept.iter().any(|kept| entry.file_name() == *kept) {
                fs::remove_dir_all(entry.path())?;
            }
        }
    }
    Ok(root.join(name))
}

/// The runtime's own key for an engine leaves out the weights, so a new model would get an old one.
fn name(model: &Model) -> String {
    // An engine is also tied to its GPU and TensorRT, which on a Jetson these two files name.
    let board = ["/proc/device-tree/model", "/etc/nv_tegra_release"].map(|file| fs::read(file).unwrap_or_default());
    sha256(&[model.sha256.as_bytes(), ort::info().as_bytes(), &board.concat()].concat())[..32].into()
}
