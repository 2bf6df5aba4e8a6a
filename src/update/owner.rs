//! Lets root work in the service's state folder without leaving files that the service cannot change.

use std::{os::unix::fs::MetadataExt, path::Path};

fn set_file_identity((user, group): (u32, u32)) -> (u32, u32) {
    // SAFETY: they take no pointers, and change only which user this thread touches files as.
    unsafe { (libc::setfsuid(user) as u32, libc::setfsgid(group) as u32) }
}

fn is_root() -> bool {
    // SAFETY: it takes nothing, and cannot fail.
    unsafe { libc::geteuid() == 0 }
}

fn acting_as<T>(identity: Option<(u32, u32)>, work: impl FnOnce() -> T) -> T {
    let before = identity.filter(|_| is_root()).map(set_file_identity);
    let outcome = work();
    before.map(set_file_identity);
    outcome
}

/// Under root, `work` touches files as the folder's owner.
pub fn as_owner_of<T>(folder: &Path, work: impl FnOnce() -> T) -> T {
    acting_as(folder.metadata().ok().map(|folder| (folder.uid(), folder.gid())), work)
}

/// For the caller's own files, such as a USB stick, in the middle of such work.
pub(super) fn as_caller<T>(work: impl FnOnce() -> T) -> T {
    acting_as(Some((0, 0)), work)
}
