//! The test that a model folder must pass to be released, and again to be installed.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::Detector;
use crate::{
    files::if_present,
    infer::Options,
    model::{Bundle, DETECTOR_FILE, ENHANCED_FILE, Enhance},
};

/// Each graph must find, on the CPU, what the known picture is known to hold. Returns them by
/// their files' names, the plain detector first.
pub fn prove(folder: &Path) -> Result<Vec<(&'static str, Bundle)>> {
    let mut graphs = vec![(DETECTOR_FILE, Bundle::open(folder, Enhance::Off)?)];
    graphs.extend(if_present(Bundle::open(folder, Enhance::On))?.map(|bundle| (ENHANCED_FILE, bundle)));
    for (file, Bundle { full, known, .. }) in &graphs {
        let known =
            known.as_ref().context("it has no known picture; export it to a folder with `hiproto-export onnx`")?;
        ensure!(
            !known.detections.is_empty(),
            "it finds nothing in its known picture; train it longer, or export it with another --picture"
        );
        Detector::new(full, &Options::ONE_CORE)?.check(known).context(*file)?;
    }
    Ok(graphs)
}
