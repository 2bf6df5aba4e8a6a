//! Reading files that could be of any size.

use std::{fs::File, io::Read, path::Path};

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
