//! What one request or session may ask for. Each is checked before the memory is taken.

use std::time::Duration;

pub const ARRAY_AXES: usize = 16;
pub const COMBINE_TERMS: usize = 256;

#[derive(Clone, Debug)]
pub struct Limits {
    pub binary_body: u64,
    pub inflated_body: u64,
    pub json_body: u64,
    pub inline_values: usize,
    pub sessions: usize,
    pub entries: usize,
    pub jobs: usize,
    pub steps: usize,
    pub repeats: u64,
    pub waiting_calls: usize,
    pub header_timeout: Duration,
    pub stall_timeout: Duration,
    pub idle_timeout: Duration,
    pub drain_timeout: Duration,
    pub stuck_timeout: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            binary_body: 16 << 30,
            inflated_body: 64 << 30,
            json_body: 256 << 20,
            inline_values: 16_000_000,
            sessions: 1024,
            entries: 65_536,
            jobs: 64,
            steps: 10_000,
            repeats: 10_000_000,
            waiting_calls: 1024,
            header_timeout: Duration::from_secs(30),
            stall_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(8 * 3600),
            drain_timeout: Duration::from_secs(100),
            stuck_timeout: Duration::from_secs(300),
        }
    }
}
