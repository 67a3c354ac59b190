//! A fixed number of calls run at once. The rest wait, first come first served.

use parking_lot::{Condvar, Mutex};
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

const VACANT: u64 = u64::MAX;

pub(super) struct Turns {
    queue: Mutex<Queue>,
    waiting: AtomicUsize,
    /// For each seat, when its holder last showed life, in milliseconds from `epoch`.
    heartbeats: Vec<AtomicU64>,
    epoch: Instant,
}

struct Queue {
    vacant_seats: Vec<usize>,
    waiters: VecDeque<Arc<Condvar>>,
}

pub(super) struct Turn<'a> {
    turns: &'a Turns,
    seat: usize,
}

impl Turns {
    pub fn new(seats: usize) -> Self {
        Self {
            queue: Mutex::new(Queue {
                vacant_seats: (0..seats).collect(),
                waiters: VecDeque::new(),
            }),
            waiting: AtomicUsize::new(0),
            heartbeats: (0..seats).map(|_| AtomicU64::new(VACANT)).collect(),
            epoch: Instant::now(),
        }
    }

    pub fn take(&self) -> Turn<'_> {
        let mut queue = self.queue.lock();
        if queue.vacant_seats.is_empty() || !queue.waiters.is_empty() {
            let me = Arc::new(Condvar::new());
            queue.waiters.push_back(me.clone());
            self.waiting.fetch_add(1, Relaxed);
            me.wait_while(&mut queue, |queue| {
                queue.vacant_seats.is_empty() || !Arc::ptr_eq(&queue.waiters[0], &me)
            });
            self.waiting.fetch_sub(1, Relaxed);
            queue.waiters.pop_front();
        }
        let seat = queue.vacant_seats.pop().expect("a seat is vacant");
        queue.wake_next();
        let turn = Turn { turns: self, seat };
        turn.beat();
        turn
    }

    pub fn has_waiters(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }

    pub fn load(&self) -> (usize, usize) {
        let queue = self.queue.lock();
        let running = self.heartbeats.len() - queue.vacant_seats.len();
        (running, queue.waiters.len())
    }

    pub fn longest_silence(&self) -> Duration {
        let oldest = self.heartbeats.iter().map(|beat| beat.load(Relaxed)).min();
        Duration::from_millis(self.now().saturating_sub(oldest.unwrap_or(VACANT)))
    }

    fn now(&self) -> u64 {
        self.epoch.elapsed().as_millis() as u64
    }
}

impl Queue {
    fn wake_next(&self) {
        if let (Some(next), false) = (self.waiters.front(), self.vacant_seats.is_empty()) {
            next.notify_one();
        }
    }
}

impl Turn<'_> {
    pub fn beat(&self) {
        self.turns.heartbeats[self.seat].store(self.turns.now(), Relaxed);
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.heartbeats[self.seat].store(VACANT, Relaxed);
        let mut queue = self.turns.queue.lock();
        queue.vacant_seats.push(self.seat);
        queue.wake_next();
    }
}
