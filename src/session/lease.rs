//! Leases. A call gets all that it asks for at once, after every earlier call that conflicts with
//! it, and never waits while it holds one. So there is no deadlock, and no starving.

use super::claims::{Claims, Use};
use super::entry::Found;
use super::{Name, Resident, Row, Session, State, Table};
use crate::array::Array;
use crate::device::Call;
use crate::error::{Error, Result};
use crate::{ensure, error};
use parking_lot::MutexGuard;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// How often a waiting call looks to see if it has been cancelled.
const PATIENCE: Duration = Duration::from_millis(20);

pub(super) struct Request {
    id: u64,
    claims: Claims,
    granted: bool,
}

impl State {
    fn position(&self, id: u64) -> usize {
        (self.requests.iter().position(|request| request.id == id)).expect("it is queued")
    }

    fn in_use(&self, name: &Name, except: Option<u64>) -> u64 {
        let uses = |r: &&Request| r.granted && Some(r.id) != except && r.claims.includes(name);
        self.requests.iter().filter(uses).count() as u64
    }

    pub(super) fn row(&self, name: &Name, except: Option<u64>) -> Result<Row> {
        self.table.row(name, self.in_use(name, except))
    }
}

/// One call's access to a session's table. It lets go only when the call's work is done.
pub struct Lease<'a> {
    session: &'a Session,
    call: &'a Call,
    id: Option<u64>,
    /// All that the leases cover, so that a deleted entry's memory outlasts the work on it.
    held: HashMap<Name, Found>,
}

impl<'a> Lease<'a> {
    pub fn new(session: &'a Session, call: &'a Call) -> Self {
        Self {
            session,
            call,
            id: None,
            held: HashMap::new(),
        }
    }

    /// Leases `uses`, and looks them up. Earlier leases are kept only if nobody has to wait, which
    /// lets a run's steps follow each other with no round trip.
    pub fn acquire(&mut self, uses: &[Use]) -> Result<()> {
        if let Some(id) = self.id {
            let mut state = self.session.state.lock();
            let claims = Claims::of(uses, &state.table);
            let hinders = |r: &Request| r.id != id && (!r.granted || claims.conflicts(&r.claims));
            if !state.requests.iter().any(hinders) {
                let at = state.position(id);
                state.requests[at].claims.extend(claims);
                return self.look_up(uses, &state.table);
            }
            drop(state);
            self.release()?;
        }
        self.when_free(uses, false, |lease, state| {
            lease.look_up(uses, &state.table)
        })
    }

    /// Retaining and deleting wait for earlier calls to start, but not for them to end.
    pub fn change_holds(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut Table) -> Result<Row>,
    ) -> Result<Row> {
        let (window, writes, required) = (None, true, true);
        let uses = [Use {
            name,
            window,
            writes,
            required,
        }];
        self.when_free(&uses, true, |lease, state| {
            let in_use = state.in_use(name, lease.id);
            change(&mut state.table).map(|row| Row { in_use, ..row })
        })
    }

    /// Queues a request, and runs `then` at the instant at which it is granted.
    fn when_free<R>(
        &mut self,
        uses: &[Use],
        overtakes_running: bool,
        then: impl FnOnce(&mut Self, &mut State) -> Result<R>,
    ) -> Result<R> {
        let (session, call) = (self.session, self.call);
        let mut state = session.state.lock();
        state.last_request += 1;
        let id = *self.id.insert(state.last_request);
        let (claims, granted) = (Claims::default(), false);
        state.requests.push(Request {
            id,
            claims,
            granted,
        });
        let try_grant = |state: &mut MutexGuard<State>| {
            // What a name stands for may have changed during the wait.
            let (claims, at) = (Claims::of(uses, &state.table), state.position(id));
            let blocks = |(place, other): (usize, &Request)| {
                let counts = if other.granted {
                    !overtakes_running
                } else {
                    place < at
                };
                counts && claims.conflicts(&other.claims)
            };
            let granted = !state.requests.iter().enumerate().any(blocks);
            state.requests[at] = Request {
                id,
                claims,
                granted,
            };
            if granted {
                session.leases_changed.notify_all();
            }
            granted
        };
        if try_grant(&mut state) {
            return then(self, &mut state);
        }
        drop(state);
        call.queued(|| {
            let mut state = session.state.lock();
            while !try_grant(&mut state) {
                ensure!(
                    !call.monitor().is_cancelled(),
                    Cancelled,
                    "the call was cancelled"
                );
                session.leases_changed.wait_for(&mut state, PATIENCE);
            }
            then(self, &mut state)
        })
    }

    fn look_up(&mut self, uses: &[Use], table: &Table) -> Result<()> {
        let mut missing = Vec::new();
        for used in uses {
            if !self.hold(used.name, table) && used.required && !missing.contains(used.name) {
                missing.push(used.name.clone());
            }
        }
        match missing.is_empty() {
            true => Ok(()),
            false => Err(table.not_present(&missing)),
        }
    }

    fn hold(&mut self, name: &Name, table: &Table) -> bool {
        let Some(found) = table.find(name) else {
            if let Some(deleted) = self.held.remove(name) {
                self.call.keep(deleted);
            }
            return false;
        };
        // Unlike an array, these may be in use without a lease, so this may not be the last owner.
        if let Some(Found::Resident(old)) = self.held.insert(name.clone(), found) {
            self.call.keep(old);
        }
        true
    }

    /// An entry as it was when it was leased, or last replaced by this call.
    pub fn get(&self, name: &Name) -> Result<&Found> {
        let unleased = || error!(Internal, "`{name}` was used without a lease");
        self.held.get(name).ok_or_else(unleased)
    }

    /// The table as it is now. An entry may have been deleted since it was leased.
    pub fn table<R>(&self, work: impl FnOnce(&mut Table) -> R) -> R {
        work(&mut self.session.state.lock().table)
    }

    pub fn row(&self, name: &Name) -> Result<Row> {
        self.session.state.lock().row(name, self.id)
    }

    pub fn put_array(&mut self, name: &Name, array: Array, origin: Option<&[i64]>) -> Result<()> {
        self.commit(name, |table| table.put_array(name, array, origin))
    }

    pub fn put_resident(&mut self, name: &Name, resident: Arc<dyn Resident>) -> Result<()> {
        self.commit(name, |table| table.put_resident(name, resident))
    }

    pub fn put_group(&mut self, name: &Name, members: Vec<(Name, Array)>) -> Result<()> {
        self.commit(name, |table| table.put_group(name, members))
    }

    fn commit(&mut self, name: &Name, change: impl FnOnce(&mut Table) -> Result<()>) -> Result<()> {
        self.call.checkpoint()?;
        let mut state = self.session.state.lock();
        change(&mut state.table)?;
        self.hold(name, &state.table);
        Ok(())
    }

    /// Adds the table to an error about a window that reaches past its array.
    pub fn explain(&self, name: &Name, error: Error) -> Error {
        match error.code {
            crate::error::Code::PartiallyPresent => self.table(|table| {
                table.partially_present(format!("`{name}`: {error}"), std::slice::from_ref(name))
            }),
            _ => error,
        }
    }

    /// Waits for the call's work, and then lets everything go.
    pub fn release(&mut self) -> Result<()> {
        let settled = self.call.settle();
        self.held.clear();
        if let Some(id) = self.id.take() {
            self.session
                .state
                .lock()
                .requests
                .retain(|request| request.id != id);
            self.session.leases_changed.notify_all();
        }
        settled
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        // A failure here is a lost device, which every later call reports.
        self.release().ok();
    }
}
