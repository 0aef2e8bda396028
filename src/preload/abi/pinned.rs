//! Words of pinned host memory, which a stream can write and a dead context leaves readable.

use super::driver::{Driver, Result};
use crate::cuda::error;
use crate::preload::sys::memory;

/// It lasts as long as its context.
#[derive(Clone, Copy)]
pub struct PinnedWord {
    host: usize,
    pub device: usize,
}

impl PinnedWord {
    /// Only while work is being queued in its context.
    pub fn clear(self) {
        // SAFETY: the driver gave us this memory, and frees it only with the context.
        unsafe { (self.host as *mut u32).write_volatile(0) };
    }

    pub fn read(self) -> Option<u32> {
        let mut bytes = [0; 4];
        (memory::read_pinned(self.host, &mut bytes) == 4).then(|| u32::from_ne_bytes(bytes))
    }
}

impl Driver {
    /// One word for every `apart` bytes of a new allocation in the current context.
    pub fn pinned_words(
        &self,
        bytes: usize,
        apart: usize,
    ) -> Result<impl Iterator<Item = PinnedWord>> {
        let host = Some(self.allocate_pinned(bytes)?).filter(|host| *host != 0);
        let host = host.ok_or(error::NOT_SUPPORTED)?;
        let device = self.device_pointer(host)?;
        Ok((0..bytes).step_by(apart).map(move |at| PinnedWord {
            host: host + at,
            device: device + at,
        }))
    }
}
