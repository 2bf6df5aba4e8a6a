//! Runs a network on libtorch.

use hiproto_edge::geometry::Size;
use tch::{Device, Kind, Tensor};

use super::{
    Backend, Conv, Finish,
    weights::{NORM_EPSILON, Weights, is_frozen},
};

const NORM_MOMENTUM: f64 = 0.03;

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// Batch norm uses and updates batch statistics, except in frozen layers.
    Train,
    /// Batch norm uses its stored statistics.
    Infer,
}

pub struct Torch<'a> {
    pub weights: &'a Weights,
    pub mode: Mode,
    /// What feature maps are computed in. Weights, batch norm and the outputs stay in fp32.
    pub kind: Kind,
}

impl<'a> Torch<'a> {
    pub fn inference(weights: &'a Weights) -> Self {
        Self { weights, mode: Mode::Infer, kind: Kind::Float }
    }
}

/// A network's input from planar RGB pictures, back to back.
pub fn pictures(bytes: &[u8], size: Size, device: Device) -> Tensor {
    let planar = Tensor::from_slice(bytes).to_device(device).view([-1, 3, size.height as i64, size.width as i64]);
    // Channels-last is the faster order on CPUs and tensor cores, and later maps inherit it.
    (planar.permute([0, 2, 3, 1]).contiguous().to_kind(Kind::Float) / 255.0).permute([0, 3, 1, 2])
}

pub fn to_vec(tensor: &Tensor) -> Vec<f32> {
    let flat = tensor.detach().to_device(Device::Cpu).to_kind(Kind::Float).contiguous();
    let mut values = vec![0.0; flat.numel()];
    flat.copy_data(&mut values, flat.numel());
    values
}

impl Backend for Torch<'_> {
    type Map = Tensor;

    fn conv(&mut self, input: &Tensor, conv: Conv) -> Tensor {
        let kind = if conv.finish == Finish::Bias { Kind::Float } else { self.kind };
        let groups = if conv.channels.is_some() { 1 } else { input.size()[1] };
        let convolve = |weight: &Tensor, bias: Option<Tensor>| {
            let bias = bias.map(|bias| bias.to_kind(kind));
            input.to_kind(kind).conv2d(
                &weight.to_kind(kind),
                bias,
                [conv.stride; 2],
                [conv.kernel / 2; 2],
                [1, 1],
                groups,
            )
        };
        let training = self.mode == Mode::Train;
        let mut output = if matches!(conv.finish, Finish::Nothing | Finish::Bias) || (training && is_frozen(&conv.name))
        {
            let (weight, bias) = self.weights.folded(&conv);
            convolve(&weight, bias)
        } else {
            let part = |part: &str| &self.weights[(conv.name.as_str(), part)];
            let (gamma, beta) = (part("gamma") * conv.gain, part("beta") * conv.gain);
            let (mean, var) = (Some(part("mean")), Some(part("var")));
            convolve(part("weight"), None).batch_norm(
                Some(&gamma),
                Some(&beta),
                mean,
                var,
                training,
                NORM_MOMENTUM,
                NORM_EPSILON,
                true,
            )
        };
        if conv.finish == Finish::NormRelu { output.relu_() } else { output }
    }

    fn add(&mut self, a: &Tensor, b: &Tensor) -> Tensor {
        a + b
    }

    fn upsample(&mut self, input: &Tensor) -> Tensor {
        let size = input.size();
        input.upsample_nearest2d([2 * size[2], 2 * size[3]], None, None)
    }
}
