//! Sessions, each with a present table, the leases on it, jobs and a history.

mod claims;
mod entry;
mod history;
mod jobs;
mod lease;
mod name;
mod registry;
mod row;
mod table;

pub use claims::Use;
pub use entry::{Found, Placed};
pub use history::{Fingerprint, Report, Totals};
pub use jobs::{Ending, Job};
pub use lease::Lease;
pub use name::Name;
pub use registry::{Owner, Sessions};
pub use row::{CacheRow, Description, Kind, Resident, Row};
pub use table::Table;

use crate::budget::Budget;
use crate::device::Monitor;
use parking_lot::{Condvar, Mutex};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub struct Session {
    /// Whoever knows it can use the session, so it stays out of logs.
    pub id: String,
    pub budget: Arc<Budget>,
    pub idle_timeout: Duration,
    pub history: Mutex<history::History>,
    pub jobs: Mutex<jobs::Jobs>,
    owner: Owner,
    state: Mutex<State>,
    leases_changed: Condvar,
    activity: Mutex<Activity>,
    closed: Arc<AtomicBool>,
}

/// One lock covers both, so that a lease and its look-ups happen at one instant.
struct State {
    table: Table,
    /// In order of arrival.
    requests: Vec<lease::Request>,
    last_request: u64,
}

struct Activity {
    users: usize,
    last_left: Instant,
}

impl Session {
    fn new(
        id: String,
        owner: &Owner,
        memory_limit: u64,
        idle_timeout: Duration,
        table: Table,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            budget: owner.child("the session", memory_limit),
            idle_timeout,
            history: Mutex::default(),
            jobs: Mutex::default(),
            owner: owner.clone(),
            state: Mutex::new(State {
                table,
                requests: Vec::new(),
                last_request: 0,
            }),
            leases_changed: Condvar::new(),
            activity: Mutex::new(Activity {
                users: 0,
                last_left: Instant::now(),
            }),
            closed: Arc::default(),
        })
    }

    /// A monitor for one call, which closing the session cancels.
    pub fn monitor(&self, is_abandoned: impl Fn() -> bool + Send + Sync + 'static) -> Arc<Monitor> {
        let closed = self.closed.clone();
        Monitor::new(move || closed.load(Relaxed) || is_abandoned())
    }

    /// Looks at the table with no lease, so what it sees may change at once.
    pub fn peek<R>(&self, look: impl FnOnce(&Table) -> R) -> R {
        look(&self.state.lock().table)
    }

    pub fn rows(&self) -> Vec<Row> {
        let state = self.state.lock();
        state
            .table
            .names()
            .flat_map(|name| state.row(name, None))
            .collect()
    }

    fn has_expired(&self) -> bool {
        let activity = self.activity.lock();
        activity.users == 0 && activity.last_left.elapsed() > self.idle_timeout
    }

    fn close(&self) {
        self.closed.store(true, Relaxed);
        self.state.lock().table.clear();
    }
}

/// A session that is in use, and so not idle.
pub struct Active(Arc<Session>);

impl Active {
    fn new(session: &Arc<Session>) -> Self {
        session.activity.lock().users += 1;
        Self(session.clone())
    }
}

impl Clone for Active {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Deref for Active {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.0
    }
}

impl Drop for Active {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.users -= 1;
        activity.last_left = Instant::now();
    }
}
