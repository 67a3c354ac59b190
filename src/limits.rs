//! What one request or session may ask for. Each is checked before the memory is taken.

use bytesize::ByteSize;
use clap::{Args, FromArgMatches};
use std::time::Duration;

pub const ARRAY_AXES: usize = 16;
pub const COMBINE_TERMS: usize = 256;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Limits")]
pub struct Limits {
    /// A file's bytes as they are sent
    #[arg(long = "max-binary-body", env = "RESIDUUM_MAX_BINARY_BODY", default_value = "16GiB", value_parser = size)]
    pub binary_body: u64,
    /// A file's bytes once they are inflated
    #[arg(long = "max-inflated-body", env = "RESIDUUM_MAX_INFLATED_BODY", default_value = "64GiB", value_parser = size)]
    pub inflated_body: u64,
    /// A JSON body's bytes
    #[arg(long = "max-json-body", env = "RESIDUUM_MAX_JSON_BODY", default_value = "256MiB", value_parser = size)]
    pub json_body: u64,
    /// The values of a result in JSON
    #[arg(
        long = "max-inline-values",
        env = "RESIDUUM_MAX_INLINE_VALUES",
        default_value = "16000000"
    )]
    pub inline_values: usize,
    /// Open sessions
    #[arg(
        long = "max-sessions",
        env = "RESIDUUM_MAX_SESSIONS",
        default_value = "1024"
    )]
    pub sessions: usize,
    /// Entries in a session
    #[arg(
        long = "max-entries",
        env = "RESIDUUM_MAX_ENTRIES",
        default_value = "65536"
    )]
    pub entries: usize,
    /// Jobs in a session that run, or whose ending has not been fetched
    #[arg(long = "max-jobs", env = "RESIDUUM_MAX_JOBS", default_value = "64")]
    pub jobs: usize,
    /// Steps in a run
    #[arg(
        long = "max-steps",
        env = "RESIDUUM_MAX_STEPS",
        default_value = "10000"
    )]
    pub steps: usize,
    /// Repeats of a run
    #[arg(
        long = "max-repeats",
        env = "RESIDUUM_MAX_REPEATS",
        default_value = "10000000"
    )]
    pub repeats: u64,
    /// Calls and jobs that wait for a turn
    #[arg(long, env = "RESIDUUM_WAITING_CALLS", default_value = "1024")]
    pub waiting_calls: usize,
    /// Seconds for a request's headers to arrive, which also ends an idle connection
    #[arg(long, env = "RESIDUUM_HEADER_TIMEOUT", default_value = "30", value_parser = seconds)]
    pub header_timeout: Duration,
    /// Seconds for which a client may stop sending or reading a body
    #[arg(long, env = "RESIDUUM_STALL_TIMEOUT", default_value = "60", value_parser = seconds)]
    pub stall_timeout: Duration,
    /// Seconds for which a session may be idle
    #[arg(long, env = "RESIDUUM_IDLE_TIMEOUT", default_value = "28800", value_parser = seconds)]
    pub idle_timeout: Duration,
    /// Seconds for which sessions go on after SIGTERM
    #[arg(long, env = "RESIDUUM_DRAIN_TIMEOUT", default_value = "100", value_parser = seconds)]
    pub drain_timeout: Duration,
    /// Seconds without a sign of life from a call, after which the device counts as lost
    #[arg(long, env = "RESIDUUM_STUCK_TIMEOUT", default_value = "300", value_parser = seconds)]
    pub stuck_timeout: Duration,
}

impl Limits {
    /// The defaults, but for those that the environment sets.
    pub fn from_environment() -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("residuum"));
        Self::from_arg_matches(&command.try_get_matches_from(["residuum"])?)
    }
}

fn size(text: &str) -> Result<u64, String> {
    text.parse().map(|size: ByteSize| size.0)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|s| (0.0..=1e9).contains(s));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected a number of seconds")
}
