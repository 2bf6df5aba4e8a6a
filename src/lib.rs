//! Road-user detection that shows the evidence behind every box.
//!
//! A frame travels `capture` → [`prepare`] → [`infer`] → [`decode`] → `events`, [`overlay`] → `encode`.
//! Without the `daemon` feature only the middle remains, which the trainer uses to score a model
//! exactly as a vehicle would run it.

pub mod decode;
pub mod detector;
pub mod files;
pub mod geometry;
pub mod image;
pub mod infer;
pub mod logging;
pub mod model;
pub mod overlay;
pub mod pool;
pub mod prepare;

#[cfg(feature = "daemon")]
mod capture;
#[cfg(feature = "daemon")]
pub mod cli;
#[cfg(feature = "daemon")]
mod clock;
#[cfg(feature = "daemon")]
mod config;
#[cfg(feature = "daemon")]
mod encode;
#[cfg(feature = "daemon")]
mod events;
#[cfg(feature = "daemon")]
mod gst;
#[cfg(feature = "daemon")]
mod pipeline;
