//! `onnx`: from a checkpoint to a model that the daemon runs, checked on the way.

mod build;
mod graph;
mod schema;

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hiproto_edge::{
    detector::Detector,
    geometry::Size,
    image::file,
    infer::Options,
    model::{DETECTOR_FILE, ENHANCED_FILE, Graphs},
};
use image::{RgbImage, codecs::jpeg::JpegEncoder};
use serde_json::json;

pub use self::build::build;
use crate::{
    checkpoint::{Checkpoint, replace},
    data::{Dataset, Labelled, Use, pictures::shrink},
    eval,
    network::{Enhancer, check_input, weights::Weights},
};

/// The most that a logit may differ between libtorch and ONNX Runtime.
const TOLERANCE: f32 = 0.01;
const THRESHOLD_PICTURES: usize = 400;

#[derive(clap::Args)]
pub struct Export {
    /// The run's folder, or a model folder to export again
    run: PathBuf,
    /// The model folder to write, or a file ending in .onnx for the graph alone
    #[arg(long, value_name = "MODEL")]
    out: PathBuf,
    /// The input size [default: the recipe's]
    #[arg(long, value_name = "WxH")]
    size: Option<Size>,
    /// The known picture [default: one from the validation set]
    #[arg(long, value_name = "FILE")]
    picture: Option<PathBuf>,
    /// The data set, if it has moved since training
    #[arg(long, value_name = "PATH")]
    data: Option<PathBuf>,
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let folder = path.with_file_name("");
    fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
    replace(path, |partial| Ok(fs::write(partial, bytes)?))
}

impl Export {
    pub fn run(self) -> Result<()> {
        let mut checkpoint = Checkpoint::read(&self.run)?;
        let is_run = Checkpoint::read(&self.out).is_ok_and(|found| !found.weights.0.is_empty());
        ensure!(!is_run, "{} holds a training run; choose another --out", self.out.display());
        let recipe = &mut checkpoint.state.recipe;
        let size = self.size.unwrap_or(recipe.size);
        check_input(size).context("--size")?;
        recipe.data = self.data.or(recipe.data.take());
        let dataset =
            recipe.main_source().map(|source| source.read(Some(&checkpoint.state.network.classes), Use::Training));
        let dataset = dataset.transpose().context("if the data has moved, name it with --data")?;
        // A model travels, and says nothing of the machine that trained it.
        (recipe.data, recipe.extra) = (None, Vec::new());

        let picture =
            self.picture.or_else(|| default_picture(dataset.as_ref()?)).unwrap_or_else(|| self.run.join("known.jpg"));
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, 92).encode_image(&shrink(file::read(&picture)?, size.scaled(2.0)))?;
        // The known detections must be those of the picture as it is stored.
        let picture = image::load_from_memory(&jpeg)?.into_rgb8();
        let graphs = finished(&mut checkpoint, size, &picture, dataset.as_ref())?;

        if file::has_extension(&self.out, &["onnx"]) {
            write(&self.out, &graphs.usual.onnx)?;
        } else if graphs.usual.metadata.enhanced {
            if !self.out.join(DETECTOR_FILE).exists() {
                log::warn!(
                    "{DETECTOR_FILE} is this run without its enhancer; a detector trained without one may do better"
                );
                checkpoint.state.network.enhancer = Enhancer::None;
                let plain = finished(&mut checkpoint, size, &picture, dataset.as_ref())?;
                checkpoint.state.network.enhancer = checkpoint.state.recipe.enhancer;
                write_folder(&self.out, &plain, checkpoint, &picture, &jpeg)?;
            }
            write(&self.out.join(ENHANCED_FILE), &graphs.usual.onnx)?;
        } else {
            write_folder(&self.out, &graphs, checkpoint, &picture, &jpeg)?;
        }
        if self.run.join(ENHANCED_FILE).exists() && self.run != self.out {
            log::warn!("{ENHANCED_FILE} was not exported again; that takes the run that trained it");
        }
        let metadata = &graphs.usual.metadata;
        log::info!("wrote {} ({size}, threshold {}) to {}", metadata.label(), metadata.min_score, self.out.display());
        Ok(())
    }
}

/// The checkpoint's graph, checked against libtorch and with its threshold chosen.
fn finished(checkpoint: &mut Checkpoint, size: Size, picture: &RgbImage, dataset: Option<&Dataset>) -> Result<Graphs> {
    let Checkpoint { state, average, .. } = checkpoint;
    let graphs = Graphs::from(build(state, average, size)?);
    let difference = build::largest_difference(&graphs.usual, state, average, picture.into())?;
    ensure!(
        difference <= TOLERANCE,
        "the ONNX graph differs from the trained network by {difference}; nothing was written"
    );
    log::info!("ONNX Runtime and libtorch agree to {difference:.1e}");
    let Some(dataset) = dataset else { return Ok(graphs) };
    state.min_score = Some(choose_threshold(&graphs, dataset)?);
    Ok(build(state, average, size)?.into())
}

fn write_folder(folder: &Path, graphs: &Graphs, checkpoint: Checkpoint, picture: &RgbImage, jpeg: &[u8]) -> Result<()> {
    write(&folder.join("known.jpg"), jpeg)?;
    write(&folder.join("known.json"), known_detections(graphs, picture)?.as_bytes())?;
    Checkpoint { weights: Weights::default(), moments: Weights::default(), ..checkpoint }.write(folder)?;
    // It holds a whole detector of its own, which would go on running in the dark.
    let stale = folder.join(ENHANCED_FILE);
    if stale.exists() {
        fs::rename(&stale, stale.with_added_extension("old"))?;
        log::warn!("{} belonged to the model that was there, and is now {ENHANCED_FILE}.old", stale.display());
    }
    write(&folder.join(DETECTOR_FILE), &graphs.usual.onnx)
}

/// The picture whose objects cover the most classes.
fn default_picture(dataset: &Dataset) -> Option<PathBuf> {
    let variety =
        |picture: &&Labelled| picture.objects.iter().map(|object| object.class).collect::<BTreeSet<_>>().len();
    Some(dataset.to_score().iter().max_by_key(variety)?.picture.clone())
}

/// The threshold with the best F1 on training pictures, so that the validation set stays untouched.
fn choose_threshold(graphs: &Graphs, dataset: &Dataset) -> Result<f32> {
    let outcomes = eval::run_model(graphs, &Options::ONE_CORE, &eval::spread(&dataset.train, THRESHOLD_PICTURES))?;
    let best = eval::precision::best_threshold(outcomes.iter().map(|outcome| &outcome.boxes));
    Ok(((best * 100.0).floor() / 100.0).clamp(0.05, 0.5))
}

fn known_detections(graphs: &Graphs, picture: &RgbImage) -> Result<String> {
    let findings = Detector::new(graphs, &Options::ONE_CORE, None)?.detect_in(picture.into())?;
    if findings.detections.is_empty() {
        log::warn!("the model finds nothing in its known picture; train it longer, or choose another --picture");
    }
    let classes = findings.evidence.classes();
    let detections: Vec<_> = findings
        .detections
        .iter()
        .map(|found| json!({"class": classes[found.class], "score": found.score, "box": found.rect}))
        .collect();
    Ok(format!("{:#}\n", json!({"detections": detections})))
}
