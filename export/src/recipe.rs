//! A training run's settings. `docs/training.md` explains each key.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use hiproto_edge::geometry::Size;
use serde::{Deserialize, Serialize};

use crate::network::{Architecture, check_input};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    pub name: String,
    pub version: u32,
    pub data: Option<PathBuf>,
    pub network: Architecture,
    /// The exported model's input. Objects are trained at the size they have in it.
    pub size: Size,
    /// The size of a training sample.
    pub crop: Size,
    pub batch: usize,
    pub epochs: Option<f64>,
    pub minutes: Option<f64>,
    pub learning_rate: f64,
    /// The share of the learning rate that pretrained layers get.
    pub backbone_rate: f64,
    pub weight_decay: f64,
    pub mosaic: f32,
    pub rpc_weight: f64,
    pub precision: Precision,
    pub cache_gb: f64,
    pub checkpoint_seconds: u64,
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    Auto,
    Fp32,
    Bf16,
}

impl Default for Recipe {
    fn default() -> Self {
        Self {
            name: "custom".into(),
            version: 1,
            data: None,
            network: Architecture::Small,
            size: Size::new(640, 384),
            crop: Size::new(320, 256),
            batch: 16,
            epochs: None,
            minutes: None,
            learning_rate: 3e-3,
            backbone_rate: 0.3,
            weight_decay: 0.05,
            mosaic: 0.7,
            rpc_weight: 4.0,
            precision: Precision::Auto,
            cache_gb: 4.0,
            checkpoint_seconds: 60,
            seed: 0,
        }
    }
}

const DEFAULT_EPOCHS: f64 = 50.0;

impl Recipe {
    /// A relative `data` path is taken from the recipe's folder.
    pub fn read(path: &Path) -> Result<Self> {
        let read = || Ok::<Self, anyhow::Error>(toml::from_str(&fs::read_to_string(path)?)?);
        let mut recipe = read().with_context(|| format!("cannot read the recipe {}", path.display()))?;
        recipe.data = recipe.data.map(|data| path.with_file_name("").join(data));
        Ok(recipe)
    }

    pub fn check(&self) -> Result<()> {
        check_input(self.size).context("`size`")?;
        check_input(self.crop).context("`crop`")?;
        ensure!((2..=4096).contains(&self.batch), "`batch` must be from 2 to 4096");
        ensure!(self.epochs.is_none() || self.minutes.is_none(), "give `epochs` or `minutes`, not both");
        for (key, value) in
            [("epochs", self.epochs), ("minutes", self.minutes), ("learning_rate", Some(self.learning_rate))]
        {
            ensure!(value.is_none_or(|value| value.is_finite() && value > 0.0), "`{key}` must be above 0");
        }
        for (key, value) in [
            ("backbone_rate", self.backbone_rate),
            ("weight_decay", self.weight_decay),
            ("rpc_weight", self.rpc_weight),
            ("cache_gb", self.cache_gb),
        ] {
            ensure!(value.is_finite() && value >= 0.0, "`{key}` must be 0 or more");
        }
        ensure!((0.0..=1.0).contains(&self.mosaic), "`mosaic` must be from 0 to 1");
        Ok(())
    }

    /// The share of the budget spent after this many epochs and seconds.
    pub fn progress(&self, epochs: f64, seconds: f64) -> f64 {
        match self.minutes {
            Some(minutes) => seconds / (60.0 * minutes),
            None => epochs / self.epochs.unwrap_or(DEFAULT_EPOCHS),
        }
    }
}
