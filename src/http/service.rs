//! What all requests share, and the one place where a call begins and ends.

use super::access::{Access, Key};
use super::metrics::Metrics;
use crate::budget::Reservation;
use crate::device::{Call, Device, Monitor, Stats};
use crate::error::{Code, Result};
use crate::limits::Limits;
use crate::ops::{Condition, Scope};
use crate::session::{Session, Sessions};
use crate::{ensure, error};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;
use tokio::sync::{Semaphore, SemaphorePermit};

pub struct Settings {
    pub listen: SocketAddr,
    /// Where HAProxy may ask for this replica's weight.
    pub agent_listen: Option<SocketAddr>,
    /// What session ids start with.
    pub replica: String,
    pub keys: Vec<Key>,
    /// Whether it may listen beyond loopback with no key.
    pub allow_no_key: bool,
    pub limits: Limits,
}

pub struct Service {
    pub device: &'static Device,
    pub replica: String,
    pub limits: Limits,
    pub access: Access,
    pub sessions: Sessions,
    pub draining: AtomicBool,
    pub metrics: Metrics,
    admissions: Semaphore,
    seats: usize,
}

/// Whose call it is, and how it is known.
pub struct Errand<'a> {
    pub session: &'a Session,
    pub monitor: Arc<Monitor>,
    pub condition: Option<&'a Condition>,
    /// Such as `POST solve`.
    pub label: &'a str,
    pub arrived: Instant,
}

pub struct Outcome<R> {
    pub result: Result<R>,
    pub stats: Stats,
    pub version: Option<u64>,
    pub reply_memory: Option<Reservation>,
}

impl Service {
    pub fn new(settings: Settings, device: &'static Device) -> Result<Self> {
        let seats = device.running_calls + settings.limits.waiting_calls;
        Ok(Self {
            device,
            access: Access::new(&settings, &device.memory)?,
            sessions: Sessions::new(settings.replica.clone(), device.host_memory.clone()),
            replica: settings.replica,
            limits: settings.limits,
            draining: AtomicBool::new(false),
            metrics: Metrics::default(),
            admissions: Semaphore::new(seats),
            seats,
        })
    }

    pub fn ensure_accepting(&self) -> Result<()> {
        crate::device::health()?;
        ensure!(
            !self.draining.load(Relaxed),
            Draining,
            "this server is shutting down: open a session on another, or try again later"
        );
        Ok(())
    }

    /// A place among the calls that run or wait, each of which takes a thread.
    pub fn admit(&self) -> Result<SemaphorePermit<'_>> {
        let busy = |_| error!(Busy, "the server has its limit of waiting calls: try again");
        self.admissions.try_acquire().map_err(busy)
    }

    pub fn calls_admitted(&self) -> usize {
        self.seats - self.admissions.available_permits()
    }

    /// The statistics of a request that did not use the device.
    pub fn idle_stats(&self, arrived: Instant) -> Stats {
        let mut stats = Stats {
            device: self.device.name.clone(),
            ..Stats::default()
        };
        stats.time_ms.total = arrived.elapsed().as_micros() as f64 / 1e3;
        stats
    }

    /// Does one call on this thread. When it returns, the device has finished the call's work.
    pub fn perform<R>(
        &self,
        errand: Errand,
        work: impl FnOnce(&mut Scope) -> Result<R>,
    ) -> Outcome<R> {
        let (session, arrived) = (errand.session, errand.arrived);
        let outcome =
            match Call::begin(self.device, session.budget.clone(), errand.monitor, arrived) {
                Ok(call) => {
                    let mut scope = Scope::new(&call, session, &self.limits, errand.condition);
                    let result = catch_unwind(AssertUnwindSafe(|| work(&mut scope)));
                    let result = result.unwrap_or_else(|_| Err(super::problem::panicked()));
                    // Closing a session empties its table under the calls that it cancels.
                    let result = match result {
                        Err(error) if error.code == Code::NotPresent => {
                            call.checkpoint().and(Err(error))
                        }
                        result => result,
                    };
                    let released = scope.release();
                    self.metrics.record_solves(&scope.endings);
                    Outcome {
                        result: released.and(result),
                        stats: call.stats(),
                        version: scope.target_version,
                        reply_memory: scope.reply_memory.take(),
                    }
                }
                Err(error) => Outcome {
                    result: Err(error),
                    stats: self.idle_stats(arrived),
                    version: None,
                    reply_memory: None,
                },
            };
        (session.history.lock()).record_call(errand.label, outcome.result.is_ok(), &outcome.stats);
        let failure = outcome.result.as_ref().err().map(|error| error.code);
        self.metrics.record_call(failure, &outcome.stats);
        outcome
    }
}
