//! `residuum serve`: every setting, as a flag and as an environment variable.

use super::Failure;
use crate::device::{Choice, Device, DeviceSettings};
use crate::http::{Key, Server, Settings, Stop, runtime};
use crate::limits::Limits;
use bytesize::ByteSize;
use futures_util::{Stream, stream};
use std::io::IsTerminal;
use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8080";

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Serve {
    /// Any address but loopback needs a key, or --allow-no-key
    #[arg(long, env = "RESIDUUM_LISTEN", default_value = DEFAULT_ADDRESS)]
    listen: SocketAddr,
    /// Where HAProxy's agent check may ask, with no key, what percentage of the memory is free
    #[arg(long, env = "RESIDUUM_AGENT_LISTEN")]
    agent_listen: Option<SocketAddr>,
    /// auto, cpu, cuda or cuda:N
    #[arg(long, env = "RESIDUUM_DEVICE", default_value = "auto")]
    device: Choice,
    /// What session ids start with, so that a proxy can route by it
    #[arg(long, env = "RESIDUUM_REPLICA", default_value = "local", value_parser = replica)]
    replica: String,
    /// Keys, with commas between. Each may be followed by a space and its share of memory
    #[arg(long, env = "RESIDUUM_API_KEYS", hide_env_values = true)]
    api_keys: Option<String>,
    /// A file with a key on each line, and optionally its share: `KEY 8GiB` or `KEY 25%`
    #[arg(long, env = "RESIDUUM_KEYS_FILE")]
    keys_file: Option<PathBuf>,
    /// Serve anyone who can reach the address
    #[arg(long, env = "RESIDUUM_ALLOW_NO_KEY", value_parser = clap::builder::BoolishValueParser::new())]
    allow_no_key: bool,
    /// How log lines are written, to standard error
    #[arg(long, env = "RESIDUUM_LOG_FORMAT", default_value = "text")]
    log_format: LogFormat,
    /// error, warn, info or debug
    #[arg(long, env = "RESIDUUM_LOG", default_value = "info")]
    log: String,
    /// [default: 90% of the GPU's free memory]
    #[arg(long, env = "RESIDUUM_DEVICE_MEMORY", help_heading = "Limits")]
    device_memory: Option<ByteSize>,
    /// [default: 70% of the host's or the cgroup's memory]
    #[arg(long, env = "RESIDUUM_HOST_MEMORY", help_heading = "Limits")]
    host_memory: Option<ByteSize>,
    /// Calls that use the device at once
    #[arg(
        long,
        env = "RESIDUUM_RUNNING_CALLS",
        default_value = "16",
        help_heading = "Limits"
    )]
    running_calls: NonZeroUsize,
    #[command(flatten)]
    limits: Limits,
}

fn replica(name: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    match (1..=63).contains(&name.len()) && name.bytes().all(allowed) {
        true => Ok(name.to_owned()),
        false => Err("expected 1 to 63 of A-Z, a-z, 0-9, `_` and `-`"),
    }
}

impl Serve {
    pub fn run(self) -> Result<(), Failure> {
        self.start_logging()?;
        allow_all_descriptors();
        tune_malloc();
        let keys = self.keys()?;
        let device = Device::open(DeviceSettings {
            choice: self.device,
            device_memory: self.device_memory.map(|size| size.0),
            host_memory: self.host_memory.map(|size| size.0),
            running_calls: self.running_calls.get(),
        })?;
        let runtime = runtime(device.running_calls + self.limits.waiting_calls)?;
        let settings = Settings {
            listen: self.listen,
            agent_listen: self.agent_listen,
            replica: self.replica,
            keys,
            allow_no_key: self.allow_no_key,
            limits: self.limits,
        };
        let ending = runtime.block_on(async {
            let (stops, server) = (signals()?, Server::bind(settings, device)?);
            println!(
                "Residuum serves {} on http://{}",
                device.name, server.address
            );
            Ok(server.run(stops).await?)
        });
        // A stuck call would keep the process alive for ever.
        runtime.shutdown_background();
        ending
    }

    fn start_logging(&self) -> Result<(), Failure> {
        let logger = tracing_subscriber::fmt()
            .with_env_filter(EnvFilter::try_new(&self.log)?)
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal())
            .with_target(false);
        match self.log_format {
            LogFormat::Text => logger.init(),
            LogFormat::Json => logger.json().flatten_event(true).init(),
        }
        std::panic::set_hook(Box::new(|panic| tracing::error!(panic = panic.to_string())));
        Ok(())
    }

    /// A source that is given but empty is an error, so that a missing secret never opens the door.
    fn keys(&self) -> Result<Vec<Key>, Failure> {
        let mut keys = Vec::new();
        let mut add = |source: &str, text: &str, separator: char| {
            let before = keys.len();
            let lines = text.trim_start_matches('\u{feff}').split([separator, '\r']);
            for (index, line) in lines.map(str::trim).enumerate() {
                if !line.is_empty() && !line.starts_with('#') {
                    let cause = |cause| format!("{source}, item {}: {cause}", index + 1);
                    keys.push(line.parse().map_err(cause)?);
                }
            }
            (keys.len() > before)
                .then_some(())
                .ok_or(format!("{source} holds no key"))
        };
        if let Some(text) = &self.api_keys {
            add("RESIDUUM_API_KEYS", text, ',')?;
        }
        if let Some(path) = &self.keys_file {
            let text = std::fs::read_to_string(path).map_err(|e| format!("{path:?}: {e}"))?;
            add("the keys file", &text, '\n')?;
        }
        Ok(keys)
    }
}

/// SIGTERM drains. Ctrl-C stops at once.
fn signals() -> std::io::Result<impl Stream<Item = Stop>> {
    let on = |kind, stop: Stop| {
        let mut signal = signal(kind)?;
        let poll = move |cx: &mut std::task::Context| signal.poll_recv(cx).map(|_| Some(stop));
        Ok::<_, std::io::Error>(stream::poll_fn(poll))
    };
    let drain = on(SignalKind::terminate(), Stop::Drain)?;
    Ok(stream::select(
        drain,
        on(SignalKind::interrupt(), Stop::Now)?,
    ))
}

/// The usual soft limit of 1,024 descriptors would come before the limit on waiting calls.
fn allow_all_descriptors() {
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: both calls get a pointer to a live `rlimit`.
    unsafe {
        if libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit) == 0 {
            limit.rlim_cur = limit.rlim_max;
            libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
        }
    }
}

/// By default glibc makes eight arenas a core. Each keeps up to 64 MiB of freed memory, which no
/// budget counts and `malloc_trim` does not release. At first it also gives back each freed chunk
/// of an upload, only to fault the next one in.
fn tune_malloc() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [
        (libc::M_ARENA_MAX, 4),
        (libc::M_MMAP_THRESHOLD, 32 << 20),
        (libc::M_TRIM_THRESHOLD, 32 << 20),
    ] {
        // SAFETY: it takes no pointer, and no other thread has started.
        unsafe { libc::mallopt(setting, value) };
    }
}
