//! Memory is reserved before it is taken. Budgets nest: a session's within its key's, within the
//! device's.

use crate::error::Result;
use bytes::Bytes;
use bytesize::ByteSize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug)]
pub struct Budget {
    /// Whose memory this is, as an error names it.
    owner: &'static str,
    limit: u64,
    used: AtomicU64,
    peak: AtomicU64,
    parent: Option<Arc<Budget>>,
}

impl Budget {
    pub fn new(owner: &'static str, limit: u64) -> Arc<Self> {
        Self::within(None, owner, limit)
    }

    pub fn child(self: &Arc<Self>, owner: &'static str, limit: u64) -> Arc<Self> {
        Self::within(Some(self.clone()), owner, limit.min(self.limit))
    }

    fn within(parent: Option<Arc<Self>>, owner: &'static str, limit: u64) -> Arc<Self> {
        Arc::new(Self {
            owner,
            limit,
            used: AtomicU64::new(0),
            peak: AtomicU64::new(0),
            parent,
        })
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    /// The most that could be reserved now.
    pub fn available(&self) -> u64 {
        let above = self.parent.as_ref().map_or(u64::MAX, |p| p.available());
        above.min(self.limit - self.used())
    }

    pub fn reserve(self: &Arc<Self>, bytes: u64) -> Result<Reservation> {
        let mut reservation = Reservation {
            budget: self.clone(),
            bytes: 0,
        };
        reservation.grow(bytes)?;
        Ok(reservation)
    }

    fn take(&self, bytes: u64) -> Result<()> {
        let grown = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        let before = self.used.try_update(Relaxed, Relaxed, grown);
        let before = before.map_err(|used| {
            crate::error!(
                OutOfMemory,
                "{} more is needed, and {} has {} free of {}: delete entries or send less",
                ByteSize(bytes),
                self.owner,
                ByteSize(self.limit - used),
                ByteSize(self.limit)
            )
        })?;
        if let Some(Err(error)) = self.parent.as_ref().map(|parent| parent.take(bytes)) {
            self.used.fetch_sub(bytes, Relaxed);
            return Err(error);
        }
        self.peak.fetch_max(before + bytes, Relaxed);
        Ok(())
    }

    fn give_back(&self, bytes: u64) {
        self.used.fetch_sub(bytes, Relaxed);
        if let Some(parent) = &self.parent {
            parent.give_back(bytes);
        }
    }
}

/// Bytes held against a budget until this is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: u64,
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn grow(&mut self, bytes: u64) -> Result<()> {
        #[cfg(feature = "fault-injection")]
        injected::count_down()?;
        self.budget.take(bytes)?;
        self.bytes += bytes;
        Ok(())
    }

    /// Bytes that stay reserved, as far as they need to, until their last user drops them.
    pub fn covering(mut self, bytes: Vec<u8>) -> Bytes {
        struct Covered {
            bytes: Vec<u8>,
            _reservation: Reservation,
        }
        impl AsRef<[u8]> for Covered {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        self.shrink(self.bytes.saturating_sub(bytes.capacity() as u64));
        Bytes::from_owner(Covered {
            bytes,
            _reservation: self,
        })
    }

    pub fn shrink(&mut self, bytes: u64) {
        let bytes = bytes.min(self.bytes);
        self.budget.give_back(bytes);
        self.bytes -= bytes;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.give_back(self.bytes);
    }
}

#[cfg(feature = "fault-injection")]
pub mod injected {
    use crate::error::Result;
    use std::cell::Cell;

    thread_local!(static UNTIL_FAILURE: Cell<Option<u64>> = const { Cell::new(None) });

    /// Fails this thread's reservation after `successes` more. Returns what was left of the last.
    pub fn fail_after(successes: Option<u64>) -> Option<u64> {
        UNTIL_FAILURE.replace(successes)
    }

    pub(super) fn count_down() -> Result<()> {
        let left = UNTIL_FAILURE.get();
        UNTIL_FAILURE.set(left.and_then(|left| left.checked_sub(1)));
        crate::ensure!(left != Some(0), OutOfMemory, "an injected failure");
        Ok(())
    }
}
