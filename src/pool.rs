//! Large buffers that go back to their pool when dropped, so that frames allocate nothing.

use std::ops::{Deref, DerefMut};

use crossbeam_channel::{Receiver, Sender, bounded};

/// More than a pipeline has in flight; any beyond this are freed.
const KEPT: usize = 16;

#[derive(Clone)]
pub struct Pool {
    returns: Sender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

impl Default for Pool {
    fn default() -> Self {
        let (returns, spare) = bounded(KEPT);
        Self { returns, spare }
    }
}

impl Pool {
    /// A buffer of `length` bytes with whatever its last user left in it.
    pub fn take(&self, length: usize) -> Buffer {
        let mut bytes = self.spare.try_recv().unwrap_or_default();
        bytes.resize(length, 0);
        Buffer { bytes, returns: self.returns.clone() }
    }

    pub fn copy_of(&self, bytes: &[u8]) -> Buffer {
        let mut copy = self.take(bytes.len());
        copy.copy_from_slice(bytes);
        copy
    }
}

#[derive(Clone)]
pub struct Buffer {
    bytes: Vec<u8>,
    returns: Sender<Vec<u8>>,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let _ = self.returns.try_send(std::mem::take(&mut self.bytes));
    }
}

impl Deref for Buffer {
    type Target = Vec<u8>;

    fn deref(&self) -> &Vec<u8> {
        &self.bytes
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}
