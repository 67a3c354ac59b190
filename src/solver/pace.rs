//! How many iterations are enqueued before the host looks again.
//!
//! The device stops by itself, so the size of a slice changes no result, and may follow the clock.
//! A probe's verdict does change results, so it falls on fixed iterations.

use super::state::Pulse;
use crate::device::Call;
use crate::error::Result;
use std::time::Instant;

const SLICE_MICROS: f64 = 2500.0;
/// CG gains its first digits fastest, so its own forecast is taken this many times over.
pub const OPTIMISM: f64 = 3.0;

/// At each doubling of `at`, gives the round up if it looks like needing over `budget` more.
#[derive(Clone, Copy)]
pub struct Probe {
    pub at: u64,
    pub budget: f64,
}

/// How far the slowest column was from its goal after some iterations, as a logarithm.
#[derive(Clone, Copy)]
struct Sighting {
    done: u64,
    distance: f64,
}

impl Sighting {
    /// The iterations still needed, at the rate since `earlier`.
    fn forecast(self, earlier: Sighting) -> f64 {
        let rate = (earlier.distance - self.distance) / (self.done - earlier.done) as f64;
        if rate > 0.0 {
            self.distance.max(0.0) / rate
        } else {
            f64::INFINITY
        }
    }
}

pub struct Pace {
    micros_per_iteration: f64,
    /// The solve's iterations before this round, and the most that the round may take.
    before: u64,
    limit: u64,
    done: u64,
    slice: u64,
    began: Instant,
    /// The least next slice. It doubles, so that short forecasts cannot cost many looks.
    least: u64,
    seen: Option<Sighting>,
    probe: Option<Probe>,
    probed: Option<Sighting>,
    /// Whether the probe gave the round up.
    pub gave_up: bool,
}

impl Pace {
    pub fn new(micros_per_iteration: f64, before: u64, limit: u64, probe: Option<Probe>) -> Self {
        Self {
            micros_per_iteration,
            before,
            limit,
            done: 0,
            slice: 0,
            began: Instant::now(),
            least: 1,
            seen: None,
            probe,
            probed: None,
            gave_up: false,
        }
    }

    /// The size of the next slice, given that about `wanted` iterations remain.
    pub fn begin(&mut self, wanted: u64) -> u64 {
        let most = (SLICE_MICROS / self.micros_per_iteration) as u64;
        let end = self
            .probe
            .map_or(self.limit, |probe| probe.at.min(self.limit));
        self.slice = wanted.min(most).max(1).min(end - self.done);
        self.began = Instant::now();
        self.slice
    }

    /// Takes in a slice's end. Returns about how many iterations remain, or `None` to stop.
    pub fn end(&mut self, call: &Call, pulses: &[Pulse]) -> Result<Option<u64>> {
        let running = || pulses.iter().filter(|pulse| pulse.is_running());
        let Some(excess) = running().map(|pulse| pulse.excess).reduce(f32::max) else {
            return Ok(None);
        };
        self.done += self.slice;
        self.micros_per_iteration = 1e6 * self.began.elapsed().as_secs_f64() / self.slice as f64;
        let relative = running().map(|pulse| pulse.relative).fold(0.0, f32::max);
        call.monitor()
            .report_iteration(self.before + self.done, relative.into());
        call.checkpoint()?;
        let (done, distance) = (self.done, f64::from(excess).ln());
        let now = Sighting { done, distance };
        if let Some(probe) = self.probe.as_mut().filter(|probe| probe.at == done) {
            let forecast = self
                .probed
                .replace(now)
                .map(|earlier| now.forecast(earlier));
            self.gave_up = forecast.is_some_and(|forecast| OPTIMISM * forecast > probe.budget);
            probe.at *= 2;
        }
        let start = Sighting {
            done: 0,
            distance: distance - f64::from(relative).ln(),
        };
        let forecast = now.forecast(self.seen.replace(now).unwrap_or(start));
        let wanted = (forecast.ceil() as u64).max(self.least / 2);
        if wanted as f64 * self.micros_per_iteration < SLICE_MICROS / 2.0 {
            self.least *= 2;
        }
        Ok((!self.gave_up).then_some(wanted))
    }
}
