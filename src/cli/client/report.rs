//! What a command's calls moved, for a person or as JSON.

use super::wire::Refusal;
use crate::cli::Failure;
use crate::device::Stats;
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fmt;

#[derive(Serialize)]
struct Line {
    call: String,
    stats: Stats,
}

#[derive(Default)]
pub struct Ledger(Vec<Line>);

impl Ledger {
    pub(super) fn add(&mut self, call: &str, stats: Value) {
        let (call, stats) = (call.to_owned(), serde_json::from_value(stats));
        self.0.extend(stats.map(|stats| Line { call, stats }));
    }

    pub(super) fn json(&self, outcome: &Result<Value, Failure>) -> String {
        let mut report = json!({"calls": self.0});
        match outcome {
            Ok(result) => report["result"] = result.clone(),
            Err(failure) => {
                report["error"] = match failure.downcast_ref() {
                    Some(Refusal(problem)) => problem.clone(),
                    None => json!({"detail": failure.to_string()}),
                }
            }
        }
        format!("{report:#}\n")
    }
}

impl fmt::Display for Ledger {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let device = self.0.first().map_or("", |line| &line.stats.device);
        let mut row = |[call, up, down, present, time]: [&str; 5], why: &str| {
            let row = format!("{call:<22}{up:>11}{down:>11}{present:>11}{time:>11}  {why}");
            writeln!(f, "{}", row.trim_end().replace(char::is_control, " "))
        };
        let title = format!("Calls on {device}");
        row([&title, "to device", "to host", "present", "time"], "why")?;
        for Line { call, stats } in &self.0 {
            let (up, down) = (stats.host_to_device.bytes, stats.device_to_host.bytes);
            let [up, down, present] = [up, down, stats.present.bytes].map(|bytes| match bytes {
                0 => "-".into(),
                _ => ByteSize(bytes).display().si().to_string(),
            });
            let time = format!("{:.2} ms", stats.time_ms.total);
            row([call, &up, &down, &present, &time], &reasons(stats))?;
        }
        Ok(())
    }
}

/// Such as `upload, control`.
fn reasons(stats: &Stats) -> String {
    let reasons = BTreeSet::from_iter(stats.transfers.iter().map(|transfer| transfer.reason));
    let words = reasons.iter().map(|reason| format!("{reason:?}"));
    Vec::from_iter(words).join(", ").to_lowercase()
}
