//! Muon for the weight matrices and Adam for the rest, or the paper's SGD. libtorch's optimisers
//! cannot be saved from Rust, and a run must resume exactly.

use tch::{Kind, Tensor};

use crate::{
    network::weights::{Weights, is_enhancer, is_pretrained},
    recipe::{Optimiser, Recipe},
};

const GRADIENT_CLIP: f64 = 10.0;
const MUON_MOMENTUM: f64 = 0.9;
const SGD_MOMENTUM: f64 = 0.937;
const ADAM_BETAS: [f64; 2] = [0.9, 0.99];

/// Updates `weights` from `gradients`, given in the order of [`Weights::learnt`]. `moments` is
/// the optimiser's whole state, and starts empty. `schedule` scales the recipe's learning rate.
pub fn step(
    weights: &Weights,
    gradients: &[Tensor],
    moments: &mut Weights,
    recipe: &Recipe,
    step: usize,
    schedule: f64,
) {
    let _no_grad = tch::no_grad_guard();
    let norm = Tensor::stack(&gradients.iter().map(Tensor::norm).collect::<Vec<_>>(), 0).norm();
    // The paper's SGD settings are for a loss that is summed over the batch.
    let scale = if recipe.optimiser == Optimiser::Sgd { recipe.batch as f64 } else { 1.0 };
    let clip = (norm.reciprocal() * GRADIENT_CLIP).clamp_max(scale);
    for ((name, tensor), gradient) in weights.learnt().zip(gradients) {
        let gradient = gradient * &clip;
        let mut moment = |which: &str| {
            moments.0.entry(format!("{name}.{which}")).or_insert_with(|| tensor.zeros_like()).shallow_clone()
        };
        let is_output = name.contains(".prototypes.") || name.contains(".bins.");
        let is_hidden = tensor.dim() == 4 && !is_output;
        let direction = if recipe.optimiser == Optimiser::Sgd {
            let mut velocity = moment("first");
            velocity *= SGD_MOMENTUM;
            velocity += &gradient;
            gradient + velocity * SGD_MOMENTUM
        } else if is_hidden && tensor.size()[1] > 1 {
            muon(&gradient, &mut moment("first"))
        } else {
            adam(&gradient, &mut [moment("first"), moment("second")], step)
        };
        let rate = schedule * recipe.learning_rate * if is_pretrained(name) { recipe.backbone_rate } else { 1.0 };
        let rate = rate * if is_enhancer(name) { 1.0 } else { recipe.detector_rate };
        let mut tensor = tensor.shallow_clone();
        if is_hidden {
            tensor *= 1.0 - rate * recipe.weight_decay;
        }
        tensor -= direction * rate;
    }
}

/// Adam's direction at a step counted from 0.
pub fn adam(gradient: &Tensor, [first, second]: &mut [Tensor; 2], step: usize) -> Tensor {
    let _ = first.lerp_(gradient, 1.0 - ADAM_BETAS[0]);
    let _ = second.lerp_(&gradient.square(), 1.0 - ADAM_BETAS[1]);
    let [first_seen, second_seen] = ADAM_BETAS.map(|beta| 1.0 - beta.powf(step as f64 + 1.0));
    &*first / (second.sqrt() + 1e-8) * (second_seen.sqrt() / first_seen)
}

/// The momentum with its singular values evened out, scaled to the size of a usual Adam step.
fn muon(gradient: &Tensor, momentum: &mut Tensor) -> Tensor {
    // Jordan et al.'s quintic Newton–Schulz iteration.
    const COEFFICIENTS: [f64; 3] = [3.4445, -4.775, 2.0315];
    let _ = momentum.lerp_(gradient, 1.0 - MUON_MOMENTUM);
    let matrix = gradient.lerp(momentum, MUON_MOMENTUM).flatten(1, -1).to_kind(Kind::Float);
    let (rows, columns) = (matrix.size()[0], matrix.size()[1]);
    let wide = |matrix: Tensor| if rows > columns { matrix.tr() } else { matrix };
    let mut x = wide(&matrix / (matrix.norm() + 1e-12));
    for _ in 0..5 {
        let gram = x.matmul(&x.tr());
        x = &x * COEFFICIENTS[0] + (&gram * COEFFICIENTS[1] + gram.matmul(&gram) * COEFFICIENTS[2]).matmul(&x);
    }
    wide(x).reshape(gradient.size()) * (0.2 * (rows.max(columns) as f64).sqrt())
}
