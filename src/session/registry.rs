//! The server's sessions.

use super::{Active, Session, Table};
use crate::budget::Budget;
use crate::error::Result;
use crate::limits::Limits;
use crate::{ensure, error};
use parking_lot::RwLock;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

/// Whoever holds one key, known by that key's share of the device's memory.
pub type Owner = Arc<Budget>;

pub struct Sessions {
    replica: String,
    host_memory: Arc<Budget>,
    open: RwLock<HashMap<String, Arc<Session>>>,
}

impl Sessions {
    pub fn new(replica: String, host_memory: Arc<Budget>) -> Self {
        let open = RwLock::default();
        Self {
            replica,
            host_memory,
            open,
        }
    }

    pub fn count(&self) -> usize {
        self.open.read().len()
    }

    pub fn open(
        &self,
        owner: &Owner,
        memory_limit: u64,
        idle_timeout: Duration,
        limits: &Limits,
    ) -> Result<Arc<Session>> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|e| error!(Internal, "no random bytes: {e}"))?;
        let id = format!("{}.{:032x}", self.replica, u128::from_le_bytes(secret));
        let table = Table::new(limits.entries, self.host_memory.reserve(0)?);
        let session = Session::new(id, owner, memory_limit, idle_timeout, table);
        let mut open = self.open.write();
        ensure!(
            open.len() < limits.sessions,
            Busy,
            "the server has its limit of {} sessions: delete one, or try later",
            limits.sessions
        );
        open.insert(session.id.clone(), session.clone());
        Ok(session)
    }

    /// Another key's session looks just like none.
    pub fn find(&self, id: &str, owner: &Owner) -> Result<Active> {
        let open = self.open.read();
        let session = open
            .get(id)
            .filter(|s| Arc::ptr_eq(&s.owner, owner) && !s.has_expired());
        session.map(Active::new).ok_or_else(|| {
            error!(
                NoSession,
                "there is no such session: it was deleted, it expired, or the server restarted. \
                 POST /v1/sessions for a new one"
            )
        })
    }

    pub fn close(&self, session: &Session) {
        self.open.write().remove(&session.id);
        session.close();
    }

    pub fn close_expired(&self) {
        self.close_where(Session::has_expired);
    }

    pub fn close_all(&self) {
        self.close_where(|_| true);
    }

    fn close_where(&self, ends: impl Fn(&Session) -> bool) {
        let ended: Vec<_> = self
            .open
            .write()
            .extract_if(|_, session| ends(session))
            .collect();
        ended.iter().for_each(|(_, session)| session.close());
    }
}
