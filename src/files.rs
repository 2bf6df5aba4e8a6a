//! Where downloads are kept, and reading files that could be of any size.

use std::{
    env,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};

/// Reads a whole file, or refuses one of more than `limit` bytes.
pub fn read_limited(path: &Path, limit: u64) -> Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    let stated = file.metadata()?.len();
    if stated <= limit {
        file.take(limit + 1).read_to_end(&mut bytes)?;
    }
    ensure!(stated.max(bytes.len() as u64) <= limit, "it is over the limit of {} MiB", limit >> 20);
    Ok(bytes)
}

/// The same folder as in `scripts/setup.sh`.
pub fn cache_dir() -> PathBuf {
    let named = env::var_os("XDG_CACHE_HOME").filter(|folder| !folder.is_empty()).map(PathBuf::from);
    named.unwrap_or_else(|| env::home_dir().unwrap_or_else(|| "/".into()).join(".cache")).join("hiproto-edge")
}
