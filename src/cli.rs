//! The command line.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand};

use crate::{
    config::{Config, Settings},
    infer::runtime,
    model::{ENHANCED_FILE, Graphs, Model},
    pipeline,
};

#[derive(Parser)]
#[command(version, about, long_about = None)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// A TOML file with any of these settings; flags win over it
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Subcommand)]
enum Command {
    /// Detect in pictures, folders and videos: every frame, as fast as possible, a JSON line each
    Detect {
        /// JPEG, PNG and WebP pictures, videos, and folders of them
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
        /// Write each input again, with its overlay, to this folder
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
}

/// The graphs that run when no model is named.
pub struct BuiltIn {
    pub detector: &'static [u8],
    pub enhanced: &'static [u8],
}

/// # Safety
/// No other thread may be running yet.
pub unsafe fn run(built_in: BuiltIn) -> Result<()> {
    let cli = Cli::parse();
    let has_camera = cli.settings.names_a_camera();
    ensure!(cli.command.is_none() || !has_camera, "`detect` reads the paths after it, and takes no --camera");
    let config = Config::new(cli.settings, cli.config.as_deref())?;
    let model = open_model(&config, built_in)?;
    // SAFETY: the caller's promise.
    unsafe { runtime::load(config.onnxruntime.as_deref())? };
    match cli.command {
        Some(Command::Detect { paths, out }) => pipeline::batch::run(&config, &model, &paths, out.as_deref()),
        None => pipeline::live::run(&config, &model),
    }
}

fn open_model(config: &Config, built_in: BuiltIn) -> Result<Graphs> {
    if let Some(path) = &config.model {
        return Graphs::open(path, config.enhance);
    }
    ensure!(config.built_in_model, "no model is named and `built_in_model` is false; give --model");
    log::info!("using the built-in model, whose weights are for research and evaluation only; --model names another");
    Graphs::choose(config.enhance, |file| {
        let onnx = if file == ENHANCED_FILE { built_in.enhanced } else { built_in.detector };
        Model::from_onnx(onnx.into(), format!("{file}, built into this program"))
    })
}
