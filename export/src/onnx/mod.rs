//! `onnx`: from a checkpoint to a model that the daemon runs, checked on the way.

mod graph;
mod schema;

use std::{collections::BTreeSet, fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, ensure};
use hiproto_edge::{
    detector::Detector,
    geometry::Size,
    image::{Pixels, file},
    infer::{Options, Session},
    model::{DETECTOR_FILE, Level, Metadata, Model},
    prepare::Preparer,
};
use image::{RgbImage, codecs::jpeg::JpegEncoder};
use serde_json::json;
use tch::Device;

use crate::{
    checkpoint::{Checkpoint, replace},
    data::{Dataset, Labelled, Split, pictures::shrink},
    eval,
    network::{
        check_input, prototype_layer,
        torch::{self, Torch, to_vec},
        weights::Weights,
    },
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

impl Export {
    pub fn run(self) -> Result<()> {
        let mut checkpoint = Checkpoint::read(&self.run)?;
        let is_run = |folder: &PathBuf| Checkpoint::read(folder).is_ok_and(|found| !found.weights.0.is_empty());
        ensure!(!is_run(&self.out), "{} holds a training run; choose another --out", self.out.display());
        let size = self.size.unwrap_or(checkpoint.state.recipe.size);
        check_input(size).context("--size")?;
        let data = self.data.or(checkpoint.state.recipe.data.take());
        let dataset =
            data.as_deref().map(Dataset::open).transpose().context("if the data has moved, name it with --data")?;
        let picture = match self.picture {
            Some(picture) => picture,
            None => default_picture(dataset.as_ref().context("no picture to check the model on; give --picture")?)?,
        };
        // The known detections must be those of the picture as it is stored.
        let mut jpeg = Vec::new();
        JpegEncoder::new_with_quality(&mut jpeg, 92).encode_image(&shrink(file::read(&picture)?, size.scaled(2.0)))?;
        let picture = image::load_from_memory(&jpeg)?.into_rgb8();

        let model = build(&checkpoint, size)?;
        let difference = largest_difference(&model, &checkpoint, &picture)?;
        ensure!(
            difference <= TOLERANCE,
            "the ONNX graph differs from the trained network by {difference}; nothing was written"
        );
        log::info!("ONNX Runtime and libtorch agree to {difference:.1e}");
        if let Some(dataset) = &dataset {
            checkpoint.state.min_score = Some(choose_threshold(&model, dataset)?);
        }
        let model = build(&checkpoint, size)?;

        let write = |path: PathBuf, bytes: &[u8]| replace(&path, |partial| Ok(fs::write(partial, bytes)?));
        let graph_only = file::has_extension(&self.out, &["onnx"]);
        let folder = if graph_only { self.out.with_file_name("") } else { self.out.clone() };
        fs::create_dir_all(&folder).with_context(|| format!("cannot create {}", folder.display()))?;
        if graph_only {
            write(self.out.clone(), &model.onnx)?;
        } else {
            write(folder.join("known.jpg"), &jpeg)?;
            write(folder.join("known.json"), known_detections(&model, &picture)?.as_bytes())?;
            Checkpoint { weights: Weights::default(), moments: Weights::default(), ..checkpoint }.write(&folder)?;
            write(folder.join(DETECTOR_FILE), &model.onnx)?;
        }
        log::info!(
            "wrote {} ({size}, threshold {}) to {}",
            model.metadata.label(),
            model.metadata.min_score,
            self.out.display()
        );
        Ok(())
    }
}

fn build(Checkpoint { state, average, .. }: &Checkpoint, input: Size) -> Result<Arc<Model>> {
    let level = |(index, scale)| {
        let layer = prototype_layer(index);
        let prototypes = average[(layer.as_str(), "weight")].unbind(0).iter().map(to_vec).collect();
        Level { scale, prototypes, biases: to_vec(&average[(layer.as_str(), "bias")]) }
    };
    let metadata = Metadata {
        name: state.recipe.name.clone(),
        version: state.recipe.version,
        classes: state.network.classes.clone(),
        input,
        precision: "fp32".into(),
        min_score: state.min_score.unwrap_or(eval::MIN_SCORE),
        levels: state.network.scales().into_iter().enumerate().map(level).collect(),
    };
    let onnx = graph::encode(&state.network, average, &metadata)?;
    Ok(Arc::new(Model::from_onnx(onnx.into(), metadata.label())?))
}

/// The largest difference between any output of the graph and of the network it was written from.
fn largest_difference(model: &Arc<Model>, checkpoint: &Checkpoint, picture: &RgbImage) -> Result<f32> {
    let mut input = Vec::new();
    Preparer::new(model.metadata.input).prepare(picture.into(), &mut input);
    let tensor = torch::pictures(&input, model.metadata.input, Device::Cpu);
    let heads = checkpoint.state.network.run(&mut Torch::inference(&checkpoint.average), &tensor);
    let mut session = Session::open(model, &Options::ONE_CORE)?;
    let pairs = heads
        .iter()
        .zip(session.run(&input)?)
        .flat_map(|(head, outputs)| [(&head.classes, &outputs.classes), (&head.boxes, &outputs.boxes)]);
    let differences =
        pairs.flat_map(|(expected, found)| to_vec(expected).into_iter().zip(found).map(|(a, b)| (a - b).abs()));
    Ok(differences.max_by(f32::total_cmp).unwrap_or(f32::INFINITY))
}

/// The picture whose objects cover the most classes.
fn default_picture(dataset: &Dataset) -> Result<PathBuf> {
    let pictures = dataset.load(if dataset.has(Split::Val) { Split::Val } else { Split::Train })?;
    let variety = |picture: &Labelled| picture.objects.iter().map(|object| object.class).collect::<BTreeSet<_>>().len();
    Ok(pictures.into_iter().max_by_key(variety).context("the data set has no pictures")?.picture)
}

/// The threshold with the best F1 on training pictures, so that the validation set stays untouched.
fn choose_threshold(model: &Arc<Model>, dataset: &Dataset) -> Result<f32> {
    let mut pictures = dataset.load(Split::Train)?;
    fastrand::Rng::with_seed(0).shuffle(&mut pictures);
    pictures.truncate(THRESHOLD_PICTURES);
    let outcomes = eval::run_model(model, &Options::ONE_CORE, &dataset.classes, &pictures)?;
    let best = eval::precision::best_threshold(outcomes.iter().map(|outcome| &outcome.boxes));
    Ok(((best * 100.0).floor() / 100.0).clamp(0.05, 0.5))
}

fn known_detections(model: &Arc<Model>, picture: &RgbImage) -> Result<String> {
    let findings = Detector::new(model, &Options::ONE_CORE, None)?.detect_in(Pixels::from(picture))?;
    if findings.detections.is_empty() {
        log::warn!("the model finds nothing in its known picture; train it longer, or choose another --picture");
    }
    let classes = &model.metadata.classes;
    let detections: Vec<_> = findings
        .detections
        .iter()
        .map(|found| json!({"class": classes[found.class], "score": found.score, "box": found.rect}))
        .collect();
    Ok(format!("{:#}\n", json!({"detections": detections})))
}
