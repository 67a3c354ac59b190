//! What an operation works in: its call, and its leases on the session's table.
//!
//! `lookup` adds reading the operands, `results` writing `out`, and `transfer` moving whole arrays.

use super::values::non_finite;
use super::{Condition, Operand, Operation};
use crate::array::Window;
use crate::budget::Reservation;
use crate::device::Call;
use crate::error::Result;
use crate::formats::ReadLimits;
use crate::limits::Limits;
use crate::session::{Lease, Name, Row, Session, Use};
use std::cell::Cell;
use std::collections::BTreeMap;

/// The names that an operation reads and writes.
#[derive(Default)]
pub struct Uses<'a>(Vec<Use<'a>>);

impl<'a> Uses<'a> {
    /// Operands that it reads: one, an `Option` or a list.
    pub fn read(&mut self, operands: impl IntoIterator<Item = &'a Operand>) -> &mut Self {
        for name in operands.into_iter().filter_map(Operand::name) {
            self.add(name, None, false, non_finite(name).is_none());
        }
        self
    }

    /// An entry that it reads, such as a matrix.
    pub fn entry(&mut self, name: &'a Name) -> &mut Self {
        self.add(name, None, false, true)
    }

    /// An entry that must be present, and that it changes.
    pub fn modify(&mut self, name: &'a Name) -> &mut Self {
        self.add(name, None, true, true)
    }

    /// Names that it writes, present or not.
    pub fn write(&mut self, names: impl IntoIterator<Item = &'a Name>) -> &mut Self {
        for name in names {
            self.add(name, None, true, false);
        }
        self
    }

    pub(super) fn add(
        &mut self,
        name: &'a Name,
        window: Option<&'a Window>,
        writes: bool,
        required: bool,
    ) -> &mut Self {
        self.0.push(Use {
            name,
            window,
            writes,
            required,
        });
        self
    }
}

/// For each method and ending: how many solves, and their iterations.
pub type Endings = BTreeMap<(&'static str, &'static str), (u64, u64)>;

pub struct Scope<'a> {
    pub call: &'a Call,
    pub limits: &'a Limits,
    pub(super) session: &'a Session,
    pub(super) lease: Lease<'a>,
    /// Off in all but the last repeat of a run, whose inline results nobody will see.
    pub(super) wants_results: bool,
    /// The bytes of the operands that were looked up since the last release.
    pub(super) touched: Cell<u64>,
    /// The host memory of the inline results, and of their text.
    pub reply_memory: Option<Reservation>,
    pub endings: Endings,
    condition: Option<&'a Condition>,
    holds_target: bool,
    /// The version of the condition's entry, as the call left it.
    pub target_version: Option<u64>,
}

impl<'a> Scope<'a> {
    pub fn new(
        call: &'a Call,
        session: &'a Session,
        limits: &'a Limits,
        condition: Option<&'a Condition>,
    ) -> Self {
        Self {
            call,
            limits,
            session,
            lease: Lease::new(session, call),
            wants_results: true,
            touched: Cell::new(0),
            reply_memory: None,
            endings: Endings::new(),
            condition,
            holds_target: false,
            target_version: None,
        }
    }

    pub fn perform<O: Operation>(&mut self, operation: &O) -> Result<O::Output> {
        let mut uses = Uses::default();
        operation.uses(&mut uses);
        self.acquire(&uses)?;
        operation.run(self)
    }

    /// Leases all of `uses` at once. Read the request's body first: a lease must not
    /// wait on a socket.
    pub fn acquire(&mut self, uses: &Uses) -> Result<()> {
        let target = self.condition.map(|condition| &condition.name);
        let is_target = uses.0.iter().any(|used| Some(used.name) == target);
        let condition = self.condition.filter(|c| is_target && c.asks_anything());
        // A version covers the whole storage, so no other writer may come between test and write.
        let root = condition
            .filter(|_| uses.0.iter().any(|used| used.writes))
            .and_then(|c| self.lease.table(|table| table.array(&c.name)).ok())
            .map(|placed| placed.root);
        let acquired = self.lease.acquire(&Uses(uses.0.clone()).write(&root).0);
        self.holds_target |= is_target;
        if let Some(condition) = condition {
            self.lease.table(|table| condition.check(table))?;
        }
        acquired
    }

    /// Waits for the work so far, and lets the leases go. Matrices and splines that were looked up
    /// stay usable, and arrays do not.
    pub fn release(&mut self) -> Result<()> {
        if let (Some(condition), true) = (self.condition, std::mem::take(&mut self.holds_target)) {
            self.target_version = self.lease.table(|table| table.version(&condition.name));
        }
        self.touched.set(0);
        self.lease.release()
    }

    pub fn row(&self, name: &Name) -> Result<Row> {
        self.lease.row(name)
    }

    /// An entry's row, with no lease.
    pub fn inspect(&mut self, name: &Name) -> Result<Row> {
        let row = self.row(name)?;
        self.target_version = Some(row.version);
        if let Some(condition) = self.condition {
            self.lease.table(|table| condition.check(table))?;
        }
        Ok(row)
    }

    pub fn retain(&mut self, name: &Name) -> Result<Row> {
        self.table_change(name, |table| table.retain(name))
    }

    pub fn delete(&mut self, name: &Name, finalize: bool) -> Result<Row> {
        self.table_change(name, |table| table.delete(name, finalize))
    }

    fn table_change(
        &mut self,
        name: &Name,
        change: impl FnOnce(&mut crate::session::Table) -> Result<Row>,
    ) -> Result<Row> {
        let condition = self.condition;
        let row = self.lease.change_holds(name, |table| {
            condition.map_or(Ok(()), |condition| condition.check(table))?;
            change(table)
        })?;
        self.target_version = Some(row.version);
        Ok(row)
    }

    pub fn read_limits(&self) -> ReadLimits<'a> {
        ReadLimits {
            memory: self.call.host_budget().clone(),
            inflated_bytes: self.limits.inflated_body,
            pace: Some(self.call),
        }
    }

    /// Notes how a solve ended, for the server's metrics.
    pub fn count_solve(&mut self, method: &'static str, ending: &'static str, iterations: u64) {
        let (solves, total) = self.endings.entry((method, ending)).or_default();
        *solves += 1;
        *total += iterations;
    }
}
