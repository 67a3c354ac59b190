//! Faults that a test asks for, in the header `Residuum-Fault`. Release builds have none of this.

use crate::budget::injected::fail_after;
use crate::device::{Launch, declare_lost};
use crate::error::Result;
use crate::ops::Scope;
use crate::{bail, error};
use axum::http::{HeaderMap, HeaderValue};
use axum::response::Response;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

const HEADER: &str = "residuum-fault";

pub enum Fault {
    None,
    /// `allocation=N` fails the call's reservation after N more. The response's header says
    /// `reached` if there was one.
    Allocation(u64, AtomicBool),
    /// `panic`, once the call holds its leases.
    Panic,
    /// `stall=MS` shows no sign of life for that long.
    Stall(Duration),
    /// `trap` provokes a sticky error.
    Trap,
}

impl Fault {
    pub fn asked_for(headers: &HeaderMap) -> Result<Self> {
        let Some(Ok(text)) = headers.get(HEADER).map(HeaderValue::to_str) else {
            return Ok(Fault::None);
        };
        let (kind, number) = text.split_once('=').unwrap_or((text, "0"));
        let number = number
            .parse()
            .map_err(|e| error!(BadRequest, "{HEADER}: {e}"))?;
        Ok(match kind {
            "allocation" => Fault::Allocation(number, AtomicBool::new(false)),
            "panic" => Fault::Panic,
            "stall" => Fault::Stall(Duration::from_millis(number)),
            "trap" => Fault::Trap,
            _ => bail!(BadRequest, "there is no such fault"),
        })
    }

    pub fn around<R>(
        &self,
        scope: &mut Scope,
        work: impl FnOnce(&mut Scope) -> Result<R>,
    ) -> Result<R> {
        match self {
            Fault::None => {}
            Fault::Allocation(successes, reached) => {
                fail_after(Some(*successes));
                let result = work(scope);
                reached.store(fail_after(None).is_none(), Relaxed);
                return result;
            }
            Fault::Panic => {
                work(scope)?;
                panic!("an injected panic");
            }
            Fault::Stall(time) => std::thread::sleep(*time),
            Fault::Trap if scope.call.gpu().is_some() => {
                scope.call.launch("trap", Launch::new(1, 32), &[])?;
                scope.call.wait()?;
            }
            Fault::Trap => return Err(declare_lost("an injected trap")),
        }
        work(scope)
    }

    pub fn report(&self, response: &mut Response) {
        if matches!(self, Fault::Allocation(_, reached) if reached.load(Relaxed)) {
            (response.headers_mut()).insert(HEADER, HeaderValue::from_static("reached"));
        }
    }
}
