//! The weights that a new run starts from.

use std::path::Path;

use anyhow::{Result, ensure};
use hiproto_edge::geometry::Size;
use tch::Device;

use crate::{
    checkpoint::{Checkpoint, State},
    data::{augment::Augmenter, find_class},
    network::{Architecture, Network, pretrained, torch, weights::Weights},
    recipe::Recipe,
};

const STEM_PATCHES: usize = 512;
const STEM_PATCH_SIZE: Size = Size::new(128, 128);
const STEM_STEPS: usize = 2500;

pub fn first_checkpoint(
    recipe: Recipe,
    classes: Vec<String>,
    init: Option<&Path>,
    augmenter: &Augmenter,
    device: Device,
) -> Result<Checkpoint> {
    let earlier = init.map(Checkpoint::read).transpose()?;
    let network = Network::new(recipe.network, classes, recipe.size);
    if let Some(Checkpoint { state, .. }) = &earlier {
        let architecture = state.network.architecture;
        ensure!(
            architecture == recipe.network,
            "--init has the {architecture:?} network, but the recipe asks for {:?}",
            recipe.network
        );
    }
    tch::manual_seed(recipe.seed as i64);
    let mut weights = Weights::random(&network);
    match earlier {
        Some(earlier) => inherit(&mut weights, &network, &earlier),
        None if recipe.network == Architecture::Small => {
            log::info!("fitting the pretrained backbone to these pictures, which takes about a minute on a CPU");
            let patches =
                augmenter.batch(&mut fastrand::Rng::with_seed(recipe.seed), STEM_PATCHES, STEM_PATCH_SIZE, 0.0)?;
            pretrained::load_backbone(
                &mut weights,
                &torch::pictures(&patches.pixels, patches.size, device),
                STEM_STEPS,
            )?;
        }
        None => {}
    }
    let state = State { recipe, network, steps: 0, seconds: 0.0, min_score: None };
    Ok(Checkpoint { state, average: weights.copy_to(Device::Cpu), weights, moments: Weights::default() })
}

/// Takes every layer that fits, and the prototypes of the classes that both networks know.
fn inherit(weights: &mut Weights, network: &Network, earlier: &Checkpoint) {
    let known = &earlier.state.network.classes;
    let shared = network.classes.iter().enumerate().filter_map(|(new, class)| Some((new, find_class(known, class)?)));
    let rows: Vec<_> = shared.chain([(network.classes.len(), known.len())]).collect();
    for (name, tensor) in &mut weights.0 {
        let old = &earlier.average.0[name];
        if !name.contains(".prototypes.") {
            if old.size() == tensor.size() {
                tensor.copy_(old);
            }
        } else if old.size()[1..] == tensor.size()[1..] {
            rows.iter().for_each(|&(new, from)| tensor.get(new as i64).copy_(&old.get(from as i64)));
        }
    }
}
