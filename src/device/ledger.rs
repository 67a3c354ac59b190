//! The record of what a call moved, looked up and launched. Only `device` writes copies to it.

use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::AddAssign;
use std::time::Duration;
use utoipa::ToSchema;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    HostToDevice,
    DeviceToHost,
}

/// Why bytes crossed the bus: a `PUT` (`upload`), a `GET` (`download`), an operand or result in
/// the call itself (`inline`), building a layout, preconditioner or fit (`setup`), or a status
/// record (`control`).
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[schema(as = TransferReason)]
pub enum Reason {
    Upload,
    Download,
    Inline,
    Setup,
    Control,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Traffic {
    pub bytes: u64,
    pub copies: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.copies += other.copies;
    }
}

/// All the copies of one thing, in one direction, for one reason.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Transfer {
    pub direction: Direction,
    /// An entry's name, an operand's field, or `status`.
    pub what: String,
    pub reason: Reason,
    pub bytes: u64,
    pub copies: u64,
}

/// Operands that were found in the present table, and what copying them in would have cost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Lookups {
    pub hits: u64,
    pub bytes: u64,
}

/// Wall-clock milliseconds. `transfer` includes waiting for a streamed body.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Times {
    pub queue: f64,
    pub transfer: f64,
    pub setup: f64,
    pub compute: f64,
    pub total: f64,
}

/// What a call moved between host and device, and what it did there.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Stats {
    pub device: String,
    pub host_to_device: Traffic,
    pub device_to_host: Traffic,
    pub transfers: Vec<Transfer>,
    pub present: Lookups,
    /// CUDA kernels, those of replayed graphs included. 0 on the CPU device.
    pub kernel_launches: u64,
    pub time_ms: Times,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Queue,
    Transfer,
    Setup,
}

#[derive(Default)]
pub(super) struct Ledger {
    pub stats: Stats,
    rows: HashMap<(Direction, Reason, String), usize>,
    spent: [Duration; 3],
}

impl Ledger {
    pub fn record_copy(&mut self, direction: Direction, what: &str, reason: Reason, bytes: usize) {
        let (bytes, transfers) = (bytes as u64, &mut self.stats.transfers);
        let row = self.rows.entry((direction, reason, what.to_owned()));
        let row = *row.or_insert_with(|| {
            transfers.push(Transfer {
                direction,
                what: what.to_owned(),
                reason,
                bytes: 0,
                copies: 0,
            });
            transfers.len() - 1
        });
        transfers[row].bytes += bytes;
        transfers[row].copies += 1;
        *match direction {
            Direction::HostToDevice => &mut self.stats.host_to_device,
            Direction::DeviceToHost => &mut self.stats.device_to_host,
        } += Traffic { bytes, copies: 1 };
    }

    pub fn add_time(&mut self, phase: Phase, time: Duration) {
        self.spent[phase as usize] += time;
    }

    pub fn time_accounted(&self) -> Duration {
        self.spent.iter().sum()
    }

    pub fn close(&self, device: &str, total: Duration) -> Stats {
        let ms = |time: Duration| time.as_micros() as f64 / 1e3;
        let [queue, transfer, setup] = self.spent.map(ms);
        Stats {
            device: device.to_owned(),
            time_ms: Times {
                queue,
                transfer,
                setup,
                compute: ms(total.saturating_sub(self.time_accounted())),
                total: ms(total),
            },
            ..self.stats.clone()
        }
    }
}
