//! Status records that start as zeros, and mostly end so, such as a count of faults.
//!
//! Zeroing one costs a GPU as much as a small kernel does, so each that comes back untouched is kept
//! for a later call.

use super::buffer::{Buffer, SpanMut};
use super::call::Call;
use crate::error::Result;
use bytemuck::{Pod, bytes_of};
use std::marker::PhantomData;

/// The room in a record.
pub(super) type Words = [u64; 32];

pub struct Blank<'c, T> {
    call: &'c Call,
    words: Buffer<Words>,
    kind: PhantomData<T>,
}

impl<'c, T: Pod> Blank<'c, T> {
    pub fn new(call: &'c Call) -> Result<Self> {
        let kept = call.device.blanks.lock().pop();
        Ok(Self {
            call,
            words: kept.map_or_else(|| Self::fresh(call), Ok)?,
            kind: PhantomData,
        })
    }

    fn fresh(call: &Call) -> Result<Buffer<Words>> {
        let mut words = call.alloc_within(&call.device.overhead, 1)?;
        call.zero(words.span_mut()).map(|()| words)
    }

    pub fn span_mut(&mut self) -> SpanMut<'_, T> {
        (self.words.span_mut().cast::<u8>().slice(..size_of::<T>())).cast()
    }

    /// Waits for the work so far.
    pub fn read(mut self) -> Result<T> {
        let value = self.call.read_status(self.span_mut().span())?;
        if bytes_of(&value).iter().all(|&byte| byte == 0) {
            self.call.device.blanks.lock().push(self.words);
        }
        Ok(value)
    }
}
