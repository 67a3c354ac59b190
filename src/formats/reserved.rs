//! A vector whose memory is reserved before it is taken.

use super::ReadLimits;
use crate::budget::Reservation;
use crate::error::Result;
use bytemuck::Pod;
use std::ops::{Deref, DerefMut};

pub struct Reserved<T> {
    items: Vec<T>,
    reservation: Reservation,
}

impl<T: Pod> Reserved<T> {
    pub fn with_capacity(capacity: usize, limits: &ReadLimits) -> Result<Self> {
        let reservation = limits.memory.reserve(Self::bytes(capacity))?;
        Ok(Self {
            items: Vec::with_capacity(capacity),
            reservation,
        })
    }

    pub fn zeros(len: usize, limits: &ReadLimits) -> Result<Self> {
        let reservation = limits.memory.reserve(Self::bytes(len))?;
        Ok(Self {
            items: bytemuck::zeroed_vec(len),
            reservation,
        })
    }

    fn bytes(len: usize) -> u64 {
        (len as u64).saturating_mul(size_of::<T>() as u64)
    }

    #[inline]
    pub fn push(&mut self, item: T) -> Result<()> {
        self.make_room(1)?;
        self.items.push(item);
        Ok(())
    }

    pub fn resize(&mut self, len: usize) -> Result<()> {
        self.make_room(len.saturating_sub(self.len()))?;
        self.items.resize(len, T::zeroed());
        Ok(())
    }

    pub fn truncate(&mut self, len: usize) {
        self.items.truncate(len);
    }

    #[inline]
    fn make_room(&mut self, more: usize) -> Result<()> {
        if more <= self.items.capacity() - self.items.len() {
            return Ok(());
        }
        self.grow(more)
    }

    #[cold]
    fn grow(&mut self, more: usize) -> Result<()> {
        let (len, capacity) = (self.items.len(), self.items.capacity());
        let wanted = len
            .saturating_add(more)
            .max(capacity + capacity / 2)
            .max(1024);
        self.reservation.grow(Self::bytes(wanted - capacity))?;
        self.items.reserve_exact(wanted - len);
        Ok(())
    }

    pub fn shrink_to_fit(&mut self) {
        let spare = self.items.capacity() - self.items.len();
        self.items.shrink_to_fit();
        self.reservation.shrink(Self::bytes(spare));
    }
}

impl<T> Deref for Reserved<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> DerefMut for Reserved<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.items
    }
}
