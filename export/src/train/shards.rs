//! Computes a batch's gradients in parts, each on its own thread.
//!
//! On a CPU this beats splitting every layer among the cores: the threads meet once a step rather
//! than hundreds of times, and smaller maps stay in cache.

use std::thread::Scope;

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender, bounded};
use hiproto_edge::geometry::Size;
use tch::{Device, Kind, Tensor};

use crate::{
    data::augment::{Augmenter, Batch, Framing},
    loss,
    network::{
        Network,
        torch::{self, Torch},
        weights::{Weights, is_statistic},
    },
    parallel,
    recipe::{Precision, Recipe},
};

/// Fewer samples than this make batch norm too noisy.
const SMALLEST_SHARD: usize = 8;

pub struct Gradients {
    /// In the order of [`Weights::learnt`].
    pub tensors: Vec<Tensor>,
    /// The unweighted [`loss::TERMS`].
    pub terms: Tensor,
}

pub struct Shards {
    workers: Vec<(Sender<Batch>, Receiver<Gradients>)>,
    /// Steps take their samples from these in turn.
    loaders: Vec<Receiver<Result<Vec<Batch>>>>,
}

/// What stays the same for a whole run.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub recipe: &'a Recipe,
    pub network: &'a Network,
    pub augmenter: &'a Augmenter,
    pub device: Device,
}

impl Job<'_> {
    pub fn kind(&self) -> Kind {
        #[cfg(target_arch = "x86_64")]
        let cpu_has_bf16 = std::arch::is_x86_feature_detected!("avx512bf16");
        #[cfg(not(target_arch = "x86_64"))]
        let cpu_has_bf16 = false;
        match self.recipe.precision {
            Precision::Bf16 => Kind::BFloat16,
            Precision::Auto if self.device.is_cuda() || cpu_has_bf16 => Kind::BFloat16,
            Precision::Auto | Precision::Fp32 => Kind::Float,
        }
    }

    /// A step's samples depend only on the seed and the step, so a resumed run sees the same ones.
    fn samples(&self, step: usize, shards: usize) -> Result<Vec<Batch>> {
        let Recipe { seed, batch, crop, size, close_ups, .. } = *self.recipe;
        let mut rng = fastrand::Rng::with_seed(fastrand::Rng::with_seed(seed).u64(..) ^ step as u64).fork();
        // A near object fills the input's height, which no usual crop can show.
        let close_up = Size::new(size.width.min((size.height * 5 / 4).next_multiple_of(32)), size.height);
        let (size, framing) = if rng.f32() < close_ups { (close_up, Framing::CloseUp) } else { (crop, Framing::Usual) };
        let count =
            |shard: usize| ((batch + shard) / shards * crop.area()).div_ceil(size.area().max(crop.area())).max(2);
        (0..shards).map(|shard| self.augmenter.batch(&mut rng, count(shard), size, framing)).collect()
    }

    fn gradients(&self, weights: &Weights, batch: &Batch) -> Gradients {
        let pictures = torch::pictures(&batch.pixels, batch.size, self.device);
        let outputs = self.network.run(&mut Torch { weights, mode: self.recipe.mode(), kind: self.kind() }, &pictures);
        let terms = loss::terms(self.recipe, self.network, weights, &outputs.heads, batch);
        let total = terms.dot(&Tensor::from_slice(&loss::term_weights(self.recipe.rpc_weight)).to_device(self.device));
        let learnt: Vec<_> = weights.learnt().map(|(_, tensor)| tensor).collect();
        Gradients { tensors: Tensor::run_backward(&[total], &learnt, false, false), terms: terms.detach() }
    }
}

impl Shards {
    /// The threads end when this is dropped.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        job: Job<'scope>,
        weights: &Weights,
        first_step: usize,
    ) -> Self {
        let cores = parallel::cores();
        let shards = if job.device.is_cuda() { 1 } else { (job.recipe.batch / SMALLEST_SHARD).clamp(1, cores) };
        let threads_each = (cores / shards) as i32;
        tch::set_num_threads(threads_each);
        let start_worker = |shard: usize| {
            // The first shard alone keeps batch norm's statistics; the others write to scratch.
            let weights =
                weights.map(
                    |name, tensor| if shard > 0 && is_statistic(name) { tensor.copy() } else { tensor.shallow_clone() },
                );
            let ((batch_sender, batches), (result_sender, results)) = (bounded::<Batch>(1), bounded(1));
            scope.spawn(move || {
                tch::set_num_threads(threads_each);
                batches.iter().try_for_each(|batch| result_sender.send(job.gradients(&weights, &batch)).ok())
            });
            (batch_sender, results)
        };
        let start_loader = |turn: usize| {
            let (sender, receiver) = bounded(1);
            let steps = (first_step..).filter(move |step| step % cores == turn);
            scope.spawn(move || {
                steps.map(|step| job.samples(step, shards)).try_for_each(|samples| sender.send(samples).ok())
            });
            receiver
        };
        Self { workers: (0..shards).map(start_worker).collect(), loaders: (0..cores).map(start_loader).collect() }
    }

    /// The mean over the shards. Steps must be asked for in order.
    pub fn gradients(&self, step: usize) -> Result<Gradients> {
        const DIED: &str = "a training thread failed";
        let batches = self.loaders[step % self.loaders.len()].recv().context(DIED)??;
        for ((worker, _), batch) in self.workers.iter().zip(batches) {
            worker.send(batch).ok().context(DIED)?;
        }
        let mut mean = self.workers[0].1.recv().context(DIED)?;
        for (index, (_, results)) in self.workers.iter().enumerate().skip(1) {
            let part = results.recv().context(DIED)?;
            for (mean, part) in mean.tensors.iter_mut().zip(&part.tensors).chain([(&mut mean.terms, &part.terms)]) {
                *mean = mean.lerp(part, 1.0 / (index + 1) as f64);
            }
        }
        Ok(mean)
    }
}
