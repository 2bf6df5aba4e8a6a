//! A model's graphs, with and without the enhancer, and which of them `--enhance` needs.

use std::{path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{CHECKPOINT_FILE, DETECTOR_FILE, ENHANCED_FILE, Model};

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Enhance {
    /// Detect in frames as they are
    #[default]
    Off,
    /// Pass every frame through the low-light enhancer
    On,
    /// Only while the scene is dark
    Auto,
}

#[derive(Clone)]
pub struct Graphs {
    pub usual: Arc<Model>,
    /// For dark scenes, if another graph serves those.
    pub dark: Option<Arc<Model>>,
}

impl From<Model> for Graphs {
    fn from(model: Model) -> Self {
        Self { usual: Arc::new(model), dark: None }
    }
}

impl Graphs {
    /// `path` is a model folder, or one graph, which then sees every frame.
    pub fn open(path: &Path, enhance: Enhance) -> Result<Self> {
        if path.is_dir() {
            let is_run = !path.join(DETECTOR_FILE).exists() && path.join(CHECKPOINT_FILE).exists();
            ensure!(
                !is_run,
                "{0} is a training run; make a model of it with `hiproto-export onnx {0} --out MODEL`",
                path.display()
            );
            return Self::choose(enhance, |file| Model::open(&path.join(file)));
        }
        let model = Model::open(path)?;
        ensure!(
            enhance == Enhance::Off || model.metadata.enhanced,
            "{} has no enhancer; name the model's folder, or use --enhance off",
            path.display()
        );
        Ok(model.into())
    }

    /// `load` gives the graph with a file name.
    pub fn choose(enhance: Enhance, load: impl Fn(&str) -> Result<Model>) -> Result<Self> {
        let enhanced = || {
            let model = load(ENHANCED_FILE).context("--enhance needs a model that was trained with an enhancer")?;
            ensure!(model.metadata.enhanced, "{} has no enhancer", model.origin);
            Ok(model)
        };
        match enhance {
            Enhance::Off => Ok(load(DETECTOR_FILE)?.into()),
            Enhance::On => Ok(enhanced()?.into()),
            Enhance::Auto => {
                let (usual, dark) = (load(DETECTOR_FILE)?, enhanced()?);
                let alike =
                    usual.metadata.input == dark.metadata.input && usual.metadata.classes == dark.metadata.classes;
                ensure!(
                    alike,
                    "{} and {} differ in input size or classes; export both alike",
                    usual.origin,
                    dark.origin
                );
                Ok(Self { usual: Arc::new(usual), dark: Some(Arc::new(dark)) })
            }
        }
    }
}
