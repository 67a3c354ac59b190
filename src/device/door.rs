//! The one door: every copy between host and device is made, and written down, here.

use super::buffer::{Buffer, Span, SpanMut};
use super::call::{Call, copy_on_cpu};
use super::driver::{Stream, cuda};
use super::ledger::{Direction, Phase, Reason};
use super::staging::{BLOCK_BYTES, Block};
use crate::error::Result;
use bytemuck::Pod;
use bytes::Bytes;
use std::io::Read;

/// Up to this size the driver puts the bytes in its command stream, which beats staging them.
const DIRECT_BYTES: usize = 64 << 10;
const UPLOADS_IN_FLIGHT: usize = 3;
const STATUS_BYTES: usize = 256;

impl Call {
    /// A new buffer with these values. `what` names them in the statistics.
    pub fn upload<T: Pod>(&self, values: &[T], what: &str, reason: Reason) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(values.len())?;
        self.upload_into(buffer.span_mut(), values, what, reason)?;
        Ok(buffer)
    }

    pub fn upload_into<T: Pod>(
        &self,
        target: SpanMut<T>,
        values: &[T],
        what: &str,
        reason: Reason,
    ) -> Result<()> {
        assert_eq!(target.len(), values.len());
        let mut bytes: &[u8] = bytemuck::cast_slice(values);
        match self.cuda() {
            Some((_, stream)) if (1..=DIRECT_BYTES).contains(&bytes.len()) => self
                .timed(Phase::Transfer, || {
                    self.enqueue_upload(stream, target.cast(), bytes, what, reason)
                }),
            _ => self.upload_from(target, &mut bytes, what, reason),
        }
    }

    /// Fills `target` from a reader. Each block crosses the bus while the next is read.
    pub fn upload_from<T: Pod>(
        &self,
        target: SpanMut<T>,
        source: &mut dyn Read,
        what: &str,
        reason: Reason,
    ) -> Result<()> {
        let mut rest = target.cast::<u8>();
        while !rest.is_empty() {
            self.checkpoint()?;
            let bytes = rest.len().min(BLOCK_BYTES);
            let (piece, after) = rest.split_at(bytes);
            self.timed(Phase::Transfer, || {
                self.upload_block(piece, source, what, reason)
            })?;
            rest = after;
        }
        Ok(())
    }

    fn upload_block(
        &self,
        target: SpanMut<u8>,
        source: &mut dyn Read,
        what: &str,
        reason: Reason,
    ) -> Result<()> {
        let bytes = target.len();
        let Some((_, stream)) = self.cuda() else {
            source.read_exact(target.into_host())?;
            self.record_copy(Direction::HostToDevice, what, reason, bytes);
            return Ok(());
        };
        let mut in_flight = self.uploads.lock();
        if in_flight.len() < UPLOADS_IN_FLIGHT {
            in_flight.push_back(Block::take(self.device)?);
        } else {
            in_flight.rotate_left(1);
        }
        let block = in_flight.back_mut().expect("a block was just put there");
        let copied = block.copied_event().expect("a GPU's blocks are pinned");
        copied.wait()?;
        let staged = &mut block.room()[..bytes];
        source.read_exact(staged)?;
        self.enqueue_upload(stream, target, staged, what, reason)?;
        stream.record(copied)
    }

    fn enqueue_upload(
        &self,
        stream: Stream,
        target: SpanMut<u8>,
        source: &[u8],
        what: &str,
        reason: Reason,
    ) -> Result<()> {
        self.mark_busy();
        let (from, bytes) = (source.as_ptr().cast(), source.len());
        // SAFETY: both sides have `bytes` bytes. The driver has staged a pageable source when it
        // returns, and a pinned one stays in `uploads` until its copy is done.
        unsafe {
            cuda!(cuMemcpyHtoDAsync_v2(
                target.address(),
                from,
                bytes,
                stream.0
            ))
        }?;
        self.record_copy(Direction::HostToDevice, what, reason, bytes);
        Ok(())
    }

    /// Waits for the work so far, and reads a status record of at most 256 bytes.
    pub fn read_status<T: Pod>(&self, record: Span<T>) -> Result<T> {
        const { assert!(size_of::<T>() <= STATUS_BYTES) };
        let (mut value, mut download) = ([T::zeroed()], Download::new(self));
        download.append(record.slice(..1), "status", Reason::Control)?;
        download.copy_to(&mut value)?;
        Ok(value[0])
    }

    /// Waits for the work so far, and copies values to the host. The caller reserves large ones.
    pub fn download<T: Pod>(&self, values: Span<T>, what: &str, reason: Reason) -> Result<Vec<T>> {
        let mut host = bytemuck::zeroed_vec(values.len());
        let per_round = BLOCK_BYTES / size_of::<T>();
        for (round, target) in host.chunks_mut(per_round).enumerate() {
            let (start, mut download) = (round * per_round, Download::new(self));
            download.append(values.slice(start..start + target.len()), what, reason)?;
            download.copy_to(target)?;
        }
        Ok(host)
    }

    fn record_copy(&self, direction: Direction, what: &str, reason: Reason, bytes: usize) {
        (self.ledger.lock()).record_copy(direction, what, reason, bytes);
    }
}

/// Bytes on their way to the host, for a response. They need no lease or stream once finished.
pub struct Download<'c> {
    call: &'c Call,
    blocks: Vec<Block>,
}

impl<'c> Download<'c> {
    pub fn new(call: &'c Call) -> Self {
        let blocks = Vec::new();
        Self { call, blocks }
    }

    /// Enqueues a copy. Later steps of the call may reuse `values` at once.
    pub fn append<T: Pod>(&mut self, values: Span<T>, what: &str, reason: Reason) -> Result<()> {
        let (call, mut rest) = (self.call, values.cast::<u8>());
        while !rest.is_empty() {
            if self.blocks.last().is_none_or(|b| b.filled == BLOCK_BYTES) {
                self.blocks.push(Block::take(call.device)?);
            }
            let block = self.blocks.last_mut().expect("a block has room");
            let bytes = rest.len().min(BLOCK_BYTES - block.filled);
            let room = &mut block.room()[..bytes];
            call.timed(Phase::Transfer, || match call.cuda() {
                None => {
                    copy_on_cpu(room, rest.slice(..bytes).host());
                    Ok(())
                }
                Some((_, stream)) => {
                    call.mark_busy();
                    let to = room.as_mut_ptr().cast();
                    // SAFETY: both sides have `bytes` bytes, and the block is neither read nor
                    // given back before the stream is done.
                    unsafe { cuda!(cuMemcpyDtoHAsync_v2(to, rest.address(), bytes, stream.0)) }
                }
            })?;
            block.filled += bytes;
            call.record_copy(Direction::DeviceToHost, what, reason, bytes);
            rest = rest.slice(bytes..);
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Bytes>> {
        self.call.wait()?;
        // A small piece should not tie up a whole block while the client reads.
        let share = |block: Block| match block.filled <= BLOCK_BYTES / 8 {
            true => (self.call.reserve_host(block.filled))
                .map(|reservation| reservation.covering(block.as_ref().to_vec())),
            false => Ok(Bytes::from_owner(block)),
        };
        self.blocks.drain(..).map(share).collect()
    }

    fn copy_to<T: Pod>(self, target: &mut [T]) -> Result<()> {
        self.call.wait()?;
        bytemuck::cast_slice_mut(target).copy_from_slice(self.blocks[0].as_ref());
        Ok(())
    }
}

impl Drop for Download<'_> {
    fn drop(&mut self) {
        // A copy still in flight would land in the block's next user's data.
        self.call.wait().ok();
    }
}
