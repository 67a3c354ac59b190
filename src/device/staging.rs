//! Blocks of host memory that transfers pass through, pinned where there is a GPU.

use super::Device;
use super::driver::{Event, Gpu, cuda};
use crate::budget::Reservation;
use crate::error::Result;
use parking_lot::Mutex;

pub(super) const BLOCK_BYTES: usize = 4 << 20;
/// Pinning or faulting in fresh pages is slower than the network, so a busy server keeps enough
/// for a large download.
const MOST_KEPT: usize = 512;
const PINNED_AT_START: usize = 8;

enum Memory {
    Plain(Box<[u8]>),
    /// The event marks the end of the last copy out of the block.
    Pinned {
        start: usize,
        copied: Event,
    },
}

impl Memory {
    fn new(gpu: Option<&Gpu>) -> Result<Self> {
        if gpu.is_none() {
            return Ok(Memory::Plain(vec![0; BLOCK_BYTES].into()));
        }
        let (mut start, copied) = (std::ptr::null_mut(), Event::new()?);
        // SAFETY: `start` is a live local, and once set it points to `BLOCK_BYTES` bytes.
        unsafe {
            cuda!(cuMemHostAlloc(&mut start, BLOCK_BYTES, 0))?;
            start.cast::<u8>().write_bytes(0, BLOCK_BYTES);
        }
        let start = start.expose_provenance();
        Ok(Memory::Pinned { start, copied })
    }

    fn free(self, gpu: Option<&Gpu>) {
        if let (Memory::Pinned { start, copied }, Some(gpu)) = (self, gpu) {
            gpu.bind_thread().ok();
            // SAFETY: this owned both, and no copy uses a block that is being given back.
            unsafe {
                cuda!(cuMemFreeHost(std::ptr::with_exposed_provenance_mut(start))).ok();
                cuda!(cuEventDestroy_v2(copied.0)).ok();
            }
        }
    }
}

pub(super) struct BlockPool(Mutex<Vec<Memory>>);

impl BlockPool {
    pub fn new(gpu: Option<&Gpu>) -> Result<Self> {
        let count = gpu.map_or(0, |_| PINNED_AT_START);
        let blocks: Result<_> = (0..count).map(|_| Memory::new(gpu)).collect();
        Ok(Self(Mutex::new(blocks?)))
    }

    pub fn shrink(&self, gpu: Option<&Gpu>) {
        let mut idle = self.0.lock();
        let kept = gpu.map_or(0, |_| PINNED_AT_START).min(idle.len());
        let spare = idle.split_off(kept);
        drop(idle);
        spare.into_iter().for_each(|memory| memory.free(gpu));
    }
}

/// It holds an earlier user's bytes until they are overwritten, so only `..filled` may be shown.
pub(super) struct Block {
    memory: Option<Memory>,
    pub filled: usize,
    device: &'static Device,
    _reservation: Reservation,
}

impl Block {
    pub fn take(device: &'static Device) -> Result<Self> {
        let _reservation = device.host_memory.reserve(BLOCK_BYTES as u64)?;
        let idle = device.blocks.0.lock().pop();
        Ok(Self {
            memory: Some(idle.map_or_else(|| Memory::new(device.gpu()), Ok)?),
            filled: 0,
            device,
            _reservation,
        })
    }

    pub fn copied_event(&self) -> Option<Event> {
        match self.memory {
            Some(Memory::Pinned { copied, .. }) => Some(copied),
            _ => None,
        }
    }

    /// The bytes after `filled`.
    pub fn room(&mut self) -> &mut [u8] {
        match self.memory.as_mut().expect("a block has memory") {
            Memory::Plain(bytes) => &mut bytes[self.filled..],
            // SAFETY: the block owns these initialised bytes, and copies in flight touch only
            // those before `filled`.
            Memory::Pinned { start, .. } => unsafe {
                let room = std::ptr::with_exposed_provenance_mut(*start + self.filled);
                std::slice::from_raw_parts_mut(room, BLOCK_BYTES - self.filled)
            },
        }
    }
}

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        match self.memory.as_ref().expect("a block has memory") {
            Memory::Plain(bytes) => &bytes[..self.filled],
            // SAFETY: the block owns these bytes, and `door` waits for copies into them first.
            Memory::Pinned { start, .. } => unsafe {
                std::slice::from_raw_parts(std::ptr::with_exposed_provenance(*start), self.filled)
            },
        }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        let (gpu, memory) = (self.device.gpu(), self.memory.take());
        let mut idle = self.device.blocks.0.lock();
        // Idle blocks are not reserved, so they must fit in what the budget leaves over.
        let spare = self.device.host_memory.limit() as usize / 8 / BLOCK_BYTES;
        if idle.len() < spare.clamp(PINNED_AT_START, MOST_KEPT) {
            idle.extend(memory);
        } else if let Some(memory) = memory {
            drop(idle);
            memory.free(gpu);
        }
    }
}
