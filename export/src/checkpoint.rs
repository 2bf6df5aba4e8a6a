//! A run's state in one safetensors file, replaced atomically. `docs/models.md` has the format.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, ensure};
use hiproto_edge::{files::replace_with, model::CHECKPOINT_FILE};
use serde::{Deserialize, Serialize};
use tch::{Device, Tensor};

use crate::{
    network::{Network, weights::Weights},
    recipe::Recipe,
};

const FORMAT_VERSION: i64 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct State {
    pub recipe: Recipe,
    pub network: Network,
    pub steps: usize,
    pub seconds: f64,
    /// The threshold chosen at export, so that a model can be exported again without its data.
    pub min_score: Option<f32>,
}

pub struct Checkpoint {
    pub state: State,
    /// The moving average of the weights, which is what gets exported.
    pub average: Weights,
    /// Like `moments`, empty in a model folder's checkpoint, which cannot be resumed.
    pub weights: Weights,
    pub moments: Weights,
}

impl Checkpoint {
    /// `path` is the file, or a run or model folder that holds it.
    pub fn read(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join(CHECKPOINT_FILE) } else { path.to_owned() };
        Self::parse(&file).with_context(|| format!("cannot read the checkpoint {}", file.display()))
    }

    fn parse(file: &Path) -> Result<Self> {
        File::open(file)?;
        let tensors = Tensor::read_safetensors(file).ok().context("it is not a safetensors file, or is cut short")?;
        let named = |wanted: &str| {
            tensors
                .iter()
                .find(|(name, _)| name == wanted)
                .map(|(_, tensor)| tensor)
                .context("hiproto-export did not write it")
        };
        let version = named("format_version")?.f_int64_value(&[0])?;
        ensure!(
            version == FORMAT_VERSION,
            "its format version is {version}, and this release reads version {FORMAT_VERSION}"
        );
        let group = |prefix: &str| {
            let members = tensors
                .iter()
                .filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?.to_owned(), tensor.shallow_clone())));
            Weights(members.collect())
        };
        let state: State = serde_json::from_slice(&Vec::<u8>::try_from(named("state")?)?)?;
        let average = group("average/");
        for (name, expected) in &Weights::random(&state.network).0 {
            ensure!(
                average.0.get(name).is_some_and(|found| found.size() == expected.size()),
                "its tensor {name} is missing or misshapen"
            );
        }
        Ok(Self { state, average, weights: group("weights/"), moments: group("moments/") })
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let mut tensors = vec![
            ("format_version".to_owned(), Tensor::from_slice(&[FORMAT_VERSION])),
            ("state".to_owned(), Tensor::from_slice(&serde_json::to_vec(&self.state)?)),
        ];
        for (group, weights) in [("average", &self.average), ("weights", &self.weights), ("moments", &self.moments)] {
            let stored = |tensor: &Tensor| tensor.detach().to_device(Device::Cpu).contiguous();
            tensors.extend(weights.0.iter().map(|(name, tensor)| (format!("{group}/{name}"), stored(tensor))));
        }
        replace_with(&folder.join(CHECKPOINT_FILE), |partial| Ok(Tensor::write_safetensors(&tensors, partial)?))
    }
}
