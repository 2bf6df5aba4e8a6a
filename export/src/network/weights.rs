//! A network's tensors by name, and their first values.

use std::{collections::BTreeMap, ops::Index};

use tch::{Device, Kind, Tensor};

use super::{Backend, Conv, Finish, Network};

pub const NORM_EPSILON: f64 = 1e-5;
const FLOAT: (Kind, Device) = (Kind::Float, Device::Cpu);

/// A layer has `.weight`, and either `.bias` or batch norm's `.gamma`, `.beta`, `.mean` and `.var`.
#[derive(Default)]
pub struct Weights(pub BTreeMap<String, Tensor>);

impl Index<(&str, &str)> for Weights {
    type Output = Tensor;

    fn index(&self, (layer, part): (&str, &str)) -> &Tensor {
        &self.0[&format!("{layer}.{part}")]
    }
}

/// Whether a tensor is measured from the data rather than learnt.
pub fn is_statistic(name: &str) -> bool {
    name.ends_with(".mean") || name.ends_with(".var")
}

pub fn is_pretrained(name: &str) -> bool {
    name.starts_with("stem") || name.starts_with("blocks.")
}

/// The layers down to stride 4 stay fixed: their maps are the largest to carry gradients through,
/// and edges look the same in every data set.
pub fn is_frozen(name: &str) -> bool {
    name.starts_with("stem") || name.starts_with("blocks.0.")
}

impl Weights {
    pub fn random(network: &Network) -> Self {
        let mut initialiser = Initialiser::default();
        network.run(&mut initialiser, &3);
        initialiser.weights
    }

    pub fn map(&self, change: impl Fn(&str, &Tensor) -> Tensor) -> Self {
        Self(self.0.iter().map(|(name, tensor)| (name.clone(), change(name, tensor))).collect())
    }

    pub fn copy_to(&self, device: Device) -> Self {
        self.map(|_, tensor| tensor.detach().to_device(device).copy())
    }

    pub fn set(&mut self, layer: &str, part: &str, tensor: Tensor) {
        self.0.insert(format!("{layer}.{part}"), tensor);
    }

    /// The tensors that take gradients, by name.
    pub fn learnt(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().filter(|(_, tensor)| tensor.requires_grad()).map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The one convolution that does what a layer and its batch norm do in use.
    pub fn folded(&self, conv: &Conv) -> (Tensor, Option<Tensor>) {
        let part = |part: &str| &self[(conv.name.as_str(), part)];
        match conv.finish {
            Finish::Nothing => (part("weight").shallow_clone(), None),
            Finish::Bias => (part("weight").shallow_clone(), Some(part("bias").shallow_clone())),
            Finish::Norm | Finish::NormRelu => {
                let scale = part("gamma") * conv.gain / (part("var") + NORM_EPSILON).sqrt();
                (part("weight") * scale.view([-1, 1, 1, 1]), Some(part("beta") * conv.gain - part("mean") * scale))
            }
        }
    }
}

/// Makes each layer's tensors. A map is just its number of channels.
#[derive(Default)]
struct Initialiser {
    weights: Weights,
}

impl Backend for Initialiser {
    type Map = i64;

    fn conv(&mut self, &inputs: &i64, conv: Conv) -> i64 {
        let (outputs, inputs_each) = conv.channels.map_or((inputs, 1), |channels| (channels, inputs));
        let shape = [outputs, inputs_each, conv.kernel, conv.kernel];
        let filled = |value: f64| Tensor::full([outputs], value, FLOAT);
        let mut set = |part: &str, tensor: Tensor| self.weights.set(&conv.name, part, tensor);
        let noise = Tensor::randn(shape, FLOAT);
        match conv.finish {
            Finish::Bias if conv.name.ends_with("prototypes") => {
                let (orthonormal, _) = Tensor::linalg_qr(&noise.view([outputs, inputs]).tr(), "reduced");
                set("weight", orthonormal.tr().contiguous().view(shape));
                // Objects are rare.
                set("bias", filled(-4.0));
            }
            Finish::Bias => {
                set("weight", noise * 0.02);
                // Most boxes are small: starting there gives the assigner overlaps to rank by.
                set("bias", (Tensor::arange(outputs / 4, FLOAT) - 1.5).abs().neg().repeat([4]) * 0.7);
            }
            Finish::Nothing => {
                // Close to passing its input through, so that pretrained features reach the heads at once.
                let weight = noise * 0.05;
                let _ = weight.select(3, conv.kernel / 2).select(2, conv.kernel / 2).fill_(0.2);
                set("weight", weight);
            }
            Finish::Norm | Finish::NormRelu => {
                set("weight", noise * 0.05);
                set("gamma", filled(1.0 / conv.gain.sqrt()));
                set("beta", filled(0.0));
                set("mean", filled(0.0));
                set("var", filled(1.0));
            }
        }
        outputs
    }

    fn add(&mut self, &channels: &i64, _: &i64) -> i64 {
        channels
    }

    fn upsample(&mut self, &channels: &i64) -> i64 {
        channels
    }
}
