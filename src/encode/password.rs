//! The password that viewers on other machines need, when none is configured.

use std::{
    fs::{self, DirBuilder, OpenOptions},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::Path,
};

use anyhow::{Context, Result};

/// Reads `password` in the state folder, which is made on first use.
pub fn stored(state_dir: &Path) -> Result<String> {
    let path = state_dir.join("password");
    let password = match fs::read_to_string(&path) {
        Ok(text) if !text.trim().is_empty() => Ok(text.trim().to_owned()),
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
        _ => generate(state_dir, &path),
    };
    log::info!("viewers log in as `{}` with the password in {}", super::rtsp::USER, path.display());
    password.with_context(|| {
        format!("cannot keep a password in {}; set `password` in the config, or another --state-dir", path.display())
    })
}

fn generate(folder: &Path, path: &Path) -> Result<String> {
    let password = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let partial = path.with_extension("partial");
    let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(&partial)?;
    writeln!(file, "{password}")?;
    file.sync_all()?;
    fs::rename(partial, path)?;
    Ok(password)
}
