//! Rounds a convolution's weights so that its *output* changes least, in the manner of GPTQ: the
//! weights that are still free make up for each one's error, as far as their inputs go together.

use tch::{Kind, Tensor};

const PATCHES_A_PICTURE: f64 = 200.0;
/// Keeps the correction from leaning on directions that calibration hardly saw.
const DAMPING: f64 = 0.01;

/// Sums over the patches that a convolution reads, for each group of its channels.
pub struct Patches {
    kernel: i64,
    /// The weights of one output channel.
    length: i64,
    count: i64,
    sum: Tensor,
    products: Tensor,
}

impl Patches {
    pub fn for_weights(weights: &Tensor) -> Self {
        let (kernel, length, zero) = (weights.size()[3], weights.get(0).numel() as i64, || Tensor::from(0.0));
        Self { kernel, length, count: 0, sum: zero(), products: zero() }
    }

    pub fn add(&mut self, map: &Tensor) {
        let gap = (map.get(0).get(0).numel() as f64 / PATCHES_A_PICTURE).sqrt().ceil() as i64;
        let patches = map.im2col([self.kernel; 2], [1; 2], [self.kernel / 2; 2], [gap; 2]);
        let count = patches.size()[2];
        let patches = patches.view([-1, self.length, count]).to_kind(Kind::Double);
        self.sum = &self.sum + patches.sum_dim_intlist(2, true, Kind::Double);
        self.products = &self.products + patches.bmm(&patches.transpose(1, 2));
        self.count += count;
    }

    /// Whole numbers up to `most` for `exact`, and how far they shift each output's mean.
    pub fn round(&self, exact: &Tensor, most: f64) -> (Tensor, Tensor) {
        let mean = &self.sum / self.count;
        let covariance = &self.products / self.count - mean.bmm(&mean.transpose(1, 2));
        let damping = covariance.diagonal(0, 1, 2).mean_dim(1, true, Kind::Double).unsqueeze(2) * DAMPING + 1e-12;
        let covariance = covariance + damping * Tensor::eye(self.length, (Kind::Double, exact.device()));
        let influence = covariance.inverse().linalg_cholesky(true);

        let original = exact.reshape([mean.size()[0], -1, self.length]).to_kind(Kind::Double);
        let mut levels = original.copy();
        for column in 0..self.length {
            let (weights, row) = (levels.narrow(2, column, 1), influence.narrow(1, column, 1));
            let error = &weights - weights.round().clamp(-most, most);
            levels -= error * (&row / row.narrow(2, column, 1));
        }
        let levels = levels.round();
        let shift = (&levels - original).bmm(&mean).view([-1]);
        (levels.view(&exact.size()[..]).to_kind(Kind::Float), shift.to_kind(Kind::Float))
    }
}

#[cfg(test)]
mod tests {
    use tch::Device;

    use super::*;

    #[test]
    fn inputs_that_go_together_are_rounded_with_far_less_error_than_by_the_nearest() {
        let wave = |count: i64, pitch: f64| (Tensor::arange(count, (Kind::Float, Device::Cpu)).square() * pitch).sin();
        let map = wave(100, 0.7).view([1, 1, 10, 10]) + 2.0 + wave(1600, 0.3).view([1, 16, 10, 10]) * 0.1;
        let exact = wave(128, 1.1).view([8, 16, 1, 1]) * 7.0;
        let mut patches = Patches::for_weights(&exact);
        patches.add(&map);
        let (levels, shift) = patches.round(&exact, 7.0);
        let errors = |levels: &Tensor| (levels - &exact).view([8, 16]).mm(&map.view([16, -1]));
        let spread = |levels: &Tensor| errors(levels).var_dim(1, false, false).sum(None).double_value(&[]);
        assert!(levels.abs().max().double_value(&[]) <= 7.0 && levels.equal(&levels.round()));
        assert!(spread(&levels) < 0.3 * spread(&exact.round()));
        assert!(errors(&levels).mean_dim(1, false, Kind::Float).allclose(&shift, 1e-3, 1e-3, false));
    }
}
