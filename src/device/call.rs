//! One call's share of the device: its stream, turn, budget, ledger and monitor.

use super::buffer::{Buffer, Span, SpanMut};
use super::driver::{Gpu, Stream, cuda};
use super::ledger::{Ledger, Phase, Stats};
use super::staging::Block;
use super::turns::Turn;
use super::{Device, Monitor, health};
use crate::budget::{Budget, Reservation};
use crate::ensure;
use crate::error::Result;
use crate::formats::Pace;
use bytemuck::Pod;
use parking_lot::{Mutex, MutexGuard};
use rayon::prelude::*;
use std::any::Any;
use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// The GPU's pool hands memory out in units of this size.
const GRANULE: u64 = 512;
/// What one CPU thread copies or zeroes at a time.
const CPU_PIECE: usize = 1 << 19;
/// Steps on fewer stay on one thread.
const SHARED_ELEMENTS: usize = 1 << 13;

pub(super) fn copy_on_cpu(target: &mut [u8], source: &[u8]) {
    (target
        .par_chunks_mut(CPU_PIECE)
        .zip(source.par_chunks(CPU_PIECE)))
    .for_each(|(to, from)| to.copy_from_slice(from));
}

/// It stays on the thread that began it, and dropping it waits for all that it enqueued.
pub struct Call {
    pub(super) device: &'static Device,
    pub(super) ledger: Mutex<Ledger>,
    pub(super) uploads: Mutex<VecDeque<Block>>,
    pub(super) launches: AtomicU64,
    pub(super) recording: AtomicBool,
    pub(super) recorded_cooperative: AtomicBool,
    stream: Option<Stream>,
    /// Whether work has been enqueued since the last wait.
    busy: AtomicBool,
    budget: Arc<Budget>,
    monitor: Arc<Monitor>,
    turn: Mutex<Option<Turn<'static>>>,
    kept: Mutex<Vec<Box<dyn Any + Send>>>,
    arrived: Instant,
    not_send: PhantomData<std::sync::MutexGuard<'static, ()>>,
}

impl Call {
    /// Waits for a turn. Device memory counts against `budget`, and time from `arrived`.
    pub fn begin(
        device: &'static Device,
        budget: Arc<Budget>,
        monitor: Arc<Monitor>,
        arrived: Instant,
    ) -> Result<Self> {
        health()?;
        let turn = device.turns.take();
        let mut ledger = Ledger::default();
        ledger.add_time(Phase::Queue, arrived.elapsed());
        Ok(Self {
            device,
            ledger: Mutex::new(ledger),
            uploads: Mutex::default(),
            launches: AtomicU64::new(0),
            recording: AtomicBool::new(false),
            recorded_cooperative: AtomicBool::new(false),
            stream: device.gpu().map(Gpu::enter).transpose()?,
            busy: AtomicBool::new(false),
            budget,
            monitor,
            turn: Mutex::new(Some(turn)),
            kept: Mutex::default(),
            arrived,
            not_send: PhantomData,
        })
    }

    /// `None` on the CPU device.
    pub fn gpu(&self) -> Option<&'static Gpu> {
        self.device.gpu()
    }

    pub(super) fn cuda(&self) -> Option<(&'static Gpu, Stream)> {
        self.gpu().zip(self.stream)
    }

    pub fn monitor(&self) -> &Monitor {
        &self.monitor
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }

    pub fn host_budget(&self) -> &Arc<Budget> {
        &self.device.host_memory
    }

    /// Hold one of these for each host collection whose size the user's input sets.
    pub fn reserve_host(&self, bytes: usize) -> Result<Reservation> {
        self.host_budget().reserve(bytes as u64)
    }

    /// On a GPU the elements may be another session's: write each before it is read.
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        self.alloc_within(&self.budget, len)
    }

    pub(super) fn alloc_within<T: Pod>(
        &self,
        budget: &Arc<Budget>,
        len: usize,
    ) -> Result<Buffer<T>> {
        assert!(!self.recording.load(Relaxed), "a graph cannot allocate");
        self.beat();
        let bytes = len.saturating_mul(size_of::<T>());
        let taken = (bytes as u64).checked_next_multiple_of(GRANULE);
        let reservation = budget.reserve(taken.unwrap_or(u64::MAX))?;
        // Another stream may use the buffer only after this one has been waited for.
        self.mark_busy();
        Buffer::allocate(bytes, reservation, self.cuda())
    }

    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let mut buffer = self.alloc(len)?;
        if self.gpu().is_some() {
            self.zero(buffer.span_mut())?;
        }
        Ok(buffer)
    }

    pub fn zero<T: Pod>(&self, target: SpanMut<T>) -> Result<()> {
        self.fill_bytes(target, 0)
    }

    pub fn fill_bytes<T: Pod>(&self, target: SpanMut<T>, byte: u8) -> Result<()> {
        let (to, bytes) = (target.address(), target.byte_len());
        match self.stream {
            _ if bytes == 0 => {}
            Some(stream) => {
                self.mark_busy();
                // SAFETY: the span covers `bytes` bytes of device memory.
                unsafe { cuda!(cuMemsetD8Async(to, byte, bytes, stream.0)) }?
            }
            None => (target.cast::<u8>().into_host().par_chunks_mut(CPU_PIECE))
                .for_each(|piece| piece.fill(byte)),
        }
        Ok(())
    }

    /// Copies within the device.
    pub fn copy<T: Pod>(&self, target: SpanMut<T>, source: Span<T>) -> Result<()> {
        assert_eq!(target.len(), source.len());
        let (to, from, bytes) = (target.address(), source.address(), source.byte_len());
        match self.stream {
            _ if bytes == 0 => {}
            Some(stream) => {
                self.mark_busy();
                // SAFETY: both spans cover `bytes` bytes of device memory.
                unsafe { cuda!(cuMemcpyDtoDAsync_v2(to, from, bytes, stream.0)) }?
            }
            None => copy_on_cpu(target.cast().into_host(), source.cast().host()),
        }
        Ok(())
    }

    pub fn duplicate<T: Pod>(&self, source: Span<T>) -> Result<Buffer<T>> {
        let mut copy = self.alloc(source.len())?;
        self.copy(copy.span_mut(), source)?;
        Ok(copy)
    }

    pub(super) fn mark_busy(&self) {
        self.busy.store(true, Relaxed);
    }

    /// Waits for all that has been enqueued. Do so before another call may see a new buffer.
    pub fn wait(&self) -> Result<()> {
        assert!(!self.recording.load(Relaxed), "a graph cannot wait");
        if let (Some(stream), true) = (self.stream, self.busy.swap(false, Relaxed)) {
            stream.wait()?;
        }
        self.beat();
        health()
    }

    /// Keeps something shared alive until the work that uses it is done.
    pub fn keep(&self, shared: impl Any + Send) {
        self.kept.lock().push(Box::new(shared));
    }

    /// Waits, and lets go of what [`Self::keep`] was given.
    pub fn settle(&self) -> Result<()> {
        let waited = self.wait();
        let kept = std::mem::take(&mut *self.kept.lock());
        drop(kept);
        waited
    }

    /// Call every few milliseconds of work. It fails a cancelled call, and lets waiting ones run.
    pub fn checkpoint(&self) -> Result<()> {
        health()?;
        ensure!(
            !self.monitor.is_cancelled(),
            Cancelled,
            "the call was cancelled"
        );
        if self.device.turns.has_waiters() {
            self.queued(|| ());
        }
        self.beat();
        Ok(())
    }

    /// Runs steps that neither wait nor reach a checkpoint, each on about so many `elements`. On the
    /// CPU one of its threads leads them, as handing each step over from here would take longer
    /// than many a step does.
    pub fn without_pause<R: Send>(&self, elements: usize, steps: impl FnOnce() -> R + Send) -> R {
        match self.gpu().is_none() && elements >= SHARED_ELEMENTS {
            true => rayon::scope(|_| steps()),
            false => steps(),
        }
    }

    /// Gives the turn up while waiting for another call.
    pub fn queued<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.timed(Phase::Queue, || self.without_turn(wait))
    }

    /// Gives the turn up while waiting for the client's bytes.
    pub fn receiving<R>(&self, wait: impl FnOnce() -> R) -> R {
        self.timed(Phase::Transfer, || self.without_turn(wait))
    }

    fn without_turn<R>(&self, wait: impl FnOnce() -> R) -> R {
        let mut turn = self.turn.lock();
        *turn = None;
        let result = wait();
        *turn = Some(self.device.turns.take());
        result
    }

    /// Takes a lock that another call may hold across its checkpoints.
    pub fn lock<'m, T>(&self, mutex: &'m Mutex<T>) -> Result<MutexGuard<'m, T>> {
        let mut guard = mutex.try_lock();
        loop {
            match guard {
                Some(guard) => return Ok(guard),
                None => self.checkpoint()?,
            }
            guard = self.queued(|| mutex.try_lock_for(Duration::from_millis(20)));
        }
    }

    fn beat(&self) {
        if let Some(Some(turn)) = self.turn.try_lock().as_deref() {
            turn.beat();
        }
    }

    /// Does work that later calls will reuse, waits for it, and times it as `setup`.
    pub fn setup<R>(&self, work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.timed(Phase::Setup, || {
            let result = work()?;
            self.wait()?;
            Ok(result)
        })
    }

    /// Phases nest, and each gets only the time that no inner one took.
    pub(super) fn timed<R>(&self, phase: Phase, work: impl FnOnce() -> R) -> R {
        let (start, before) = (Instant::now(), self.ledger.lock().time_accounted());
        let result = work();
        let mut ledger = self.ledger.lock();
        let inner = ledger.time_accounted() - before;
        ledger.add_time(phase, start.elapsed().saturating_sub(inner));
        result
    }

    /// Notes an operand that was found in the present table.
    pub fn record_hit(&self, bytes: u64) {
        let present = &mut self.ledger.lock().stats.present;
        present.hits += 1;
        present.bytes += bytes;
    }

    pub fn stats(&self) -> Stats {
        Stats {
            kernel_launches: self.launches.load(Relaxed),
            ..(self.ledger.lock()).close(&self.device.name, self.arrived.elapsed())
        }
    }
}

impl Pace for Call {
    fn may_go_on(&self) -> Result<()> {
        self.checkpoint()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        // A failure here is a lost device, which every later call reports.
        self.settle().ok();
        if let Some((gpu, stream)) = self.cuda() {
            gpu.leave(stream);
        }
    }
}
