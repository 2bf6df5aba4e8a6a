//! `eval`: scores an ONNX model through the daemon's own code.

mod coco;
mod explanations;
pub mod precision;

use std::{collections::BTreeMap, fmt, io::Write, path::PathBuf, sync::Arc, thread};

use anyhow::{Result, ensure};
use hiproto_edge::{
    detector::Detector,
    geometry::Size,
    image::file,
    infer::{Options, Provider},
    model::Model,
};
use serde::Serialize;

use self::{
    explanations::MapScore,
    precision::{Boxes, IOU_THRESHOLDS, average_precision},
};
use crate::data::{Dataset, Labelled, Object, Split, find_class};

pub const MIN_SCORE: f32 = 0.001;

#[derive(clap::Args)]
pub struct Eval {
    /// A model folder or ONNX file
    #[arg(long, value_name = "PATH")]
    model: PathBuf,
    /// A data.yaml or its folder; its `val` pictures are scored
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// Print one JSON object instead of a table
    #[arg(long)]
    json: bool,
    /// Also write truth.json and detections.json, in COCO's formats, to this folder
    #[arg(long, value_name = "DIR")]
    coco: Option<PathBuf>,
    /// What runs the model
    #[arg(long, value_enum, default_value_t = Provider::Cpu)]
    provider: Provider,
}

/// One picture's results, with classes numbered as the model numbers them.
pub struct Outcome {
    size: Size,
    pub boxes: Boxes,
    maps: Vec<MapScore>,
}

#[derive(Serialize)]
struct Report {
    model: String,
    pictures: usize,
    map50: f64,
    map: f64,
    /// The model's classes that have boxes in the data; mAP is the mean over these.
    per_class: BTreeMap<String, ClassReport>,
    disc: f64,
    spar: f64,
    auc: f64,
}

#[derive(Serialize)]
struct ClassReport {
    boxes: usize,
    map50: f64,
    map: f64,
}

impl Eval {
    pub fn run(self) -> Result<()> {
        let model = Arc::new(Model::open(&self.model)?);
        let dataset = Dataset::open(&self.data)?;
        let pictures = dataset.load(Split::Val)?;
        let outcomes =
            run_model(&model, &Options { provider: self.provider, ..Options::ONE_CORE }, &dataset.classes, &pictures)?;
        if let Some(folder) = &self.coco {
            coco::write(folder, &model.metadata.classes, &pictures, &outcomes)?;
        }
        let report = Report::new(&model, &outcomes)?;
        let text = if self.json { serde_json::to_string(&report)? } else { report.to_string() };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }
}

/// Runs the model on every picture, on every core. `classes` are the data's.
pub fn run_model(
    model: &Arc<Model>,
    options: &Options,
    classes: &[String],
    pictures: &[Labelled],
) -> Result<Vec<Outcome>> {
    let known = &model.metadata.classes;
    let in_model: Vec<_> = classes.iter().map(|class| find_class(known, class)).collect();
    let unknown: Vec<_> =
        classes.iter().zip(&in_model).filter(|(_, found)| found.is_none()).map(|(class, _)| class.as_str()).collect();
    ensure!(unknown.len() < classes.len(), "the data has the classes {classes:?}, but the model has {known:?}");
    if !unknown.is_empty() {
        log::warn!("not scored, as the model has no such class: {}", unknown.join(", "));
    }
    let score = |detector: &mut Detector, labelled: &Labelled| {
        let findings = detector.detect_in((&file::read(&labelled.picture)?).into())?;
        let size = findings.evidence.letterbox.source;
        let truth: Vec<_> = labelled
            .objects_in(size.rect())
            .filter_map(|object| Some(Object { class: in_model[object.class]?, ..object }))
            .collect();
        let maps = explanations::score_maps(&findings.evidence, &truth);
        Ok(Outcome { size, maps, boxes: Boxes { truth, found: findings.detections } })
    };
    let score_part = |part: &[Labelled]| {
        let mut detector = Detector::new(model, options, Some(MIN_SCORE))?;
        part.iter().map(|labelled| score(&mut detector, labelled)).collect::<Result<Vec<_>>>()
    };
    let workers = if options.provider == Provider::Cpu { thread::available_parallelism()?.get() } else { 1 };
    thread::scope(|scope| {
        let parts: Vec<_> =
            pictures.chunks(pictures.len().div_ceil(workers)).map(|part| scope.spawn(|| score_part(part))).collect();
        let mut outcomes = Vec::new();
        for part in parts {
            outcomes.extend(part.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(outcomes)
    })
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let (count, sum) = values.fold((0, 0.0), |(count, sum), value| (count + 1, sum + value));
    sum / f64::from(count.max(1))
}

impl Report {
    fn new(model: &Model, outcomes: &[Outcome]) -> Result<Self> {
        let boxes = outcomes.iter().map(|outcome| &outcome.boxes);
        let mut per_class = BTreeMap::new();
        for (class, name) in model.metadata.classes.iter().enumerate() {
            let count = precision::count(boxes.clone(), class);
            if count > 0 {
                let precisions = IOU_THRESHOLDS.map(|iou| average_precision(boxes.clone(), class, iou));
                per_class.insert(
                    name.clone(),
                    ClassReport { boxes: count, map50: precisions[0], map: mean(precisions.into_iter()) },
                );
            }
        }
        ensure!(!per_class.is_empty(), "the validation pictures have no box of any of the model's classes");
        let maps = outcomes.iter().flat_map(|outcome| &outcome.maps);
        Ok(Self {
            model: model.metadata.label(),
            pictures: outcomes.len(),
            map50: mean(per_class.values().map(|class| class.map50)),
            map: mean(per_class.values().map(|class| class.map)),
            disc: mean(maps.clone().map(|map| map.disc)),
            auc: mean(maps.filter_map(|map| map.auc)),
            spar: explanations::sparsity(&model.metadata.levels),
            per_class,
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "{} on {} pictures\n\n{:<16} {:>7} {:>7} {:>7}",
            self.model, self.pictures, "class", "boxes", "mAP50", "mAP"
        )?;
        let all = ClassReport {
            boxes: self.per_class.values().map(|class| class.boxes).sum(),
            map50: self.map50,
            map: self.map,
        };
        for (name, ClassReport { boxes, map50, map }) in
            self.per_class.iter().map(|(name, class)| (name.as_str(), class)).chain([("all", &all)])
        {
            writeln!(f, "{name:<16} {boxes:>7} {map50:>7.3} {map:>7.3}")?;
        }
        write!(f, "\nDisc. {:.3}   Spar. {:.3}   AUC {:.3}", self.disc, self.spar, self.auc)
    }
}
