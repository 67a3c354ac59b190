//! What a session's calls have moved, and which of it need not have moved.

use crate::device::{Direction, Lookups, Reason, Stats, Traffic, Transfer};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap, VecDeque};
use utoipa::ToSchema;

const RECENT_CALLS: usize = 64;
const TRANSFERS_PER_RECENT_CALL: usize = 32;
/// Bounds each map here, however many names and contents a session goes through.
const REMEMBERED: usize = 4096;
const OTHERS: &str = "(others)";

/// The sum of a session's statistics.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
pub struct Totals {
    pub calls: u64,
    pub host_to_device: Traffic,
    pub device_to_host: Traffic,
    pub present: Lookups,
    pub kernel_launches: u64,
    /// The sum of the calls' `time_ms.total`.
    pub time_ms: f64,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RecentCall {
    /// Counts the session's calls from 1.
    pub number: u64,
    /// The method and the route within the session, such as `POST solve`.
    pub call: String,
    pub succeeded: bool,
    pub stats: Stats,
}

/// The same bytes sent inline more than once (`repeated_inline`), or downloaded and then sent back
/// unchanged (`round_trip`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum WasteKind {
    RepeatedInline,
    RoundTrip,
}

/// Transfers that could have been avoided.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Waste {
    pub kind: WasteKind,
    pub what: String,
    /// How many uploads were needless.
    pub times: u64,
    /// How many bytes they moved.
    pub bytes: u64,
    pub advice: String,
}

/// A session's transfers by entry and reason, and the waste among them, each largest first.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = TransfersResponse)]
pub struct Report {
    pub totals: Totals,
    pub transfers: Vec<Transfer>,
    pub waste: Vec<Waste>,
    /// The last calls that used the device, oldest first.
    pub recent: Vec<RecentCall>,
}

/// Tells contents apart well enough for advice.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fingerprint {
    pub bytes: u64,
    pub checksum: u32,
}

#[derive(Default)]
pub struct History {
    totals: Totals,
    transfers: BTreeMap<(String, Direction, Reason), Traffic>,
    recent: VecDeque<RecentCall>,
    /// What it would mean to see each content sent again.
    seen: HashMap<Fingerprint, WasteKind>,
    waste: BTreeMap<(String, WasteKind), Traffic>,
}

impl History {
    pub fn totals(&self) -> Totals {
        self.totals.clone()
    }

    pub fn record_call(&mut self, call: &str, succeeded: bool, stats: &Stats) {
        let totals = &mut self.totals;
        totals.calls += 1;
        totals.host_to_device += stats.host_to_device;
        totals.device_to_host += stats.device_to_host;
        totals.present.hits += stats.present.hits;
        totals.present.bytes += stats.present.bytes;
        totals.kernel_launches += stats.kernel_launches;
        totals.time_ms += stats.time_ms.total;
        for &Transfer {
            direction,
            ref what,
            reason,
            bytes,
            copies,
        } in &stats.transfers
        {
            let key = |what: &str| (what.to_owned(), direction, reason);
            *bounded_entry(&mut self.transfers, what, key) += Traffic { bytes, copies };
        }
        if stats.transfers.is_empty() && stats.present.hits == 0 && succeeded {
            return;
        }
        if self.recent.len() == RECENT_CALLS {
            self.recent.pop_front();
        }
        let mut stats = stats.clone();
        stats.transfers.truncate(TRANSFERS_PER_RECENT_CALL);
        stats.transfers.shrink_to_fit();
        let (number, call) = (totals.calls, call.to_owned());
        self.recent.push_back(RecentCall {
            number,
            call,
            succeeded,
            stats,
        });
    }

    pub fn record_sent(&mut self, what: &str, reason: Reason, content: Fingerprint) {
        let earlier = self.seen.remove(&content);
        let waste =
            earlier.filter(|&kind| kind == WasteKind::RoundTrip || reason == Reason::Inline);
        if let Some(kind) = waste {
            let (bytes, copies) = (content.bytes, 1);
            let key = |what: &str| (what.to_owned(), kind);
            *bounded_entry(&mut self.waste, what, key) += Traffic { bytes, copies };
        }
        if reason == Reason::Inline {
            self.remember(content, WasteKind::RepeatedInline);
        }
    }

    pub fn record_received(&mut self, content: Fingerprint) {
        self.remember(content, WasteKind::RoundTrip);
    }

    fn remember(&mut self, content: Fingerprint, kind: WasteKind) {
        if self.seen.len() == REMEMBERED {
            self.seen.clear();
        }
        if content.bytes > 0 {
            self.seen.insert(content, kind);
        }
    }

    pub fn report(&self) -> Report {
        let transfers = self
            .transfers
            .iter()
            .map(|((what, direction, reason), traffic)| Transfer {
                direction: *direction,
                what: what.clone(),
                reason: *reason,
                bytes: traffic.bytes,
                copies: traffic.copies,
            });
        let waste = self.waste.iter().map(|((what, kind), traffic)| Waste {
            kind: *kind,
            what: what.clone(),
            times: traffic.copies,
            bytes: traffic.bytes,
            advice: match kind {
                WasteKind::RepeatedInline => "PUT it once as an array, and pass its name",
                WasteKind::RoundTrip => "keep it on the device with `out`, and pass its name",
            }
            .into(),
        });
        let (mut transfers, mut waste): (Vec<_>, Vec<_>) = (transfers.collect(), waste.collect());
        transfers.sort_by_key(|transfer| std::cmp::Reverse(transfer.bytes));
        waste.sort_by_key(|waste| std::cmp::Reverse(waste.bytes));
        Report {
            totals: self.totals(),
            transfers,
            waste,
            recent: self.recent.iter().cloned().collect(),
        }
    }
}

fn bounded_entry<'m, K: Ord>(
    map: &'m mut BTreeMap<K, Traffic>,
    what: &str,
    key: impl Fn(&str) -> K,
) -> &'m mut Traffic {
    let has_room = map.len() < REMEMBERED || map.contains_key(&key(what));
    map.entry(key(if has_room { what } else { OTHERS }))
        .or_default()
}
