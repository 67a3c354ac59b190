//! A session's jobs: runs that go on with no client waiting.

use crate::budget::Reservation;
use crate::device::{Monitor, Stats};
use crate::error::Result;
use crate::{ensure, error};
use serde_json::value::RawValue;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::sync::SetOnce;

pub struct Ending {
    /// The run's response as JSON, and the host memory that it takes.
    pub result: Result<(Box<RawValue>, Reservation)>,
    pub stats: Stats,
}

pub struct Job {
    pub id: u64,
    pub monitor: Arc<Monitor>,
    pub ending: SetOnce<Ending>,
    reported: AtomicBool,
}

impl Job {
    /// The ending, for the client. Once told, it may be forgotten to make room.
    pub fn report(&self) -> Option<&Ending> {
        (self.ending.get()).inspect(|_| self.reported.store(true, Relaxed))
    }
}

#[derive(Default)]
pub struct Jobs {
    jobs: BTreeMap<u64, Arc<Job>>,
    last_id: u64,
}

impl Jobs {
    pub fn add(&mut self, monitor: Arc<Monitor>, capacity: usize) -> Result<Arc<Job>> {
        if self.jobs.len() >= capacity {
            let reported = self.jobs.values().find(|job| job.reported.load(Relaxed));
            let forgotten = reported
                .map(|job| job.id)
                .and_then(|id| self.jobs.remove(&id));
            ensure!(
                forgotten.is_some(),
                Busy,
                "a session keeps at most {capacity} jobs: wait for one and fetch its result, or \
                 cancel it"
            );
        }
        self.last_id += 1;
        let job = Arc::new(Job {
            id: self.last_id,
            monitor,
            ending: SetOnce::new(),
            reported: AtomicBool::new(false),
        });
        self.jobs.insert(job.id, job.clone());
        Ok(job)
    }

    pub fn get(&self, id: &str) -> Result<Arc<Job>> {
        let job = id.parse().ok().and_then(|id| self.jobs.get(&id));
        let unknown = || {
            error!(
                NoJob,
                "this session has no such job: use an id from POST jobs"
            )
        };
        job.cloned().ok_or_else(unknown)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Job>> {
        self.jobs.values()
    }
}
