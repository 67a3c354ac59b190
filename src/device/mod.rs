//! The device: its memory, its streams, and the one door between it and the host.
//!
//! Work goes down as a [`Call`]. Steps only enqueue on CUDA and run at once on the CPU, so a
//! numerical module asks [`Call::gpu`] once, and picks its `cuda.rs` or its `cpu.rs`.

mod blank;
mod buffer;
mod call;
mod door;
mod driver;
mod kernels;
mod launch;
mod ledger;
mod monitor;
mod staging;
mod turns;

pub use blank::Blank;
pub use buffer::{Buffer, Span, SpanMut};
pub use call::Call;
pub use door::Download;
pub use driver::{Gpu, gpu_count};
pub use kernels::built_with_kernels;
pub use launch::{Arg, ByValue, Launch, Replay};
pub use ledger::{Direction, Lookups, Reason, Stats, Times, Traffic, Transfer};
pub use monitor::{Monitor, Progress};

use crate::budget::Budget;
use crate::error::{Error, Result};
use parking_lot::Mutex;
use staging::BlockPool;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use turns::Turns;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Choice {
    #[default]
    Auto,
    Cpu,
    Cuda(usize),
}

impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(Choice::Auto),
            "cpu" => Ok(Choice::Cpu),
            "cuda" => Ok(Choice::Cuda(0)),
            _ => (text.strip_prefix("cuda:").and_then(|n| n.parse().ok()))
                .map(Choice::Cuda)
                .ok_or_else(|| "expected auto, cpu, cuda or cuda:N".into()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct DeviceSettings {
    pub choice: Choice,
    /// By default 90% of the GPU's free memory, or the host's limit on the CPU.
    pub device_memory: Option<u64>,
    /// By default 70% of the host's or the cgroup's memory.
    pub host_memory: Option<u64>,
    pub running_calls: usize,
}

impl Default for DeviceSettings {
    fn default() -> Self {
        Self {
            choice: Choice::Auto,
            device_memory: None,
            host_memory: None,
            running_calls: 16,
        }
    }
}

pub struct Device {
    /// `cpu` or `cuda:N`.
    pub name: String,
    pub memory: Arc<Budget>,
    pub host_memory: Arc<Budget>,
    pub running_calls: usize,
    gpu: Option<Gpu>,
    blocks: BlockPool,
    /// What belongs to no session. It is at most a status record for each call at once.
    overhead: Arc<Budget>,
    blanks: Mutex<Vec<Buffer<blank::Words>>>,
    turns: Turns,
}

impl Device {
    /// Opens a device for the life of the process. A GPU that is there but unusable is an error,
    /// never a reason to use the CPU.
    pub fn open(settings: DeviceSettings) -> Result<&'static Device> {
        let ordinal = match settings.choice {
            Choice::Auto => (gpu_count()? > 0).then_some(0),
            Choice::Cpu => None,
            Choice::Cuda(ordinal) => Some(ordinal),
        };
        let gpu = ordinal.map(Gpu::open).transpose()?;
        let host_limit = settings.host_memory.map_or_else(default_host_limit, Ok)?;
        let host_memory = Budget::new("the host", host_limit);
        let memory = match (&gpu, settings.device_memory) {
            (Some(gpu), limit) => {
                Budget::new("the device", limit.unwrap_or(gpu.free_at_start / 10 * 9))
            }
            (None, limit) => host_memory.child("the device", limit.unwrap_or(host_limit)),
        };
        Ok(Box::leak(Box::new(Device {
            name: ordinal.map_or("cpu".into(), |ordinal| format!("cuda:{ordinal}")),
            memory,
            host_memory,
            running_calls: settings.running_calls,
            blocks: BlockPool::new(gpu.as_ref())?,
            overhead: Budget::new("the server", u64::MAX),
            blanks: Mutex::default(),
            gpu,
            turns: Turns::new(settings.running_calls),
        })))
    }

    pub fn gpu(&self) -> Option<&Gpu> {
        self.gpu.as_ref()
    }

    /// Gives the memory that was kept for reuse back to the driver and the system.
    pub fn give_back_idle_memory(&self) -> Result<()> {
        self.blocks.shrink(self.gpu());
        #[cfg(target_env = "gnu")]
        // SAFETY: it only releases pages that `malloc` holds free.
        unsafe {
            libc::malloc_trim(0)
        };
        self.gpu().map_or(Ok(()), Gpu::trim_pool)
    }

    /// How many calls run now, and how many wait for a turn.
    pub fn load(&self) -> (usize, usize) {
        self.turns.load()
    }

    /// The longest time for which a running call has shown no sign of life.
    pub fn longest_silence(&self) -> Duration {
        self.turns.longest_silence()
    }
}

fn default_host_limit() -> Result<u64> {
    let mut system = sysinfo::System::new().map_err(|error| {
        crate::error!(
            Unsupported,
            "the host's memory is unknown ({error}): pass --host-memory"
        )
    })?;
    system.refresh_memory();
    let cgroup = system.cgroup_limits().map(|limits| limits.total_memory);
    Ok(system.total_memory().min(cgroup.unwrap_or(u64::MAX)) / 10 * 7)
}

/// A sticky CUDA error ends the whole process's use of the GPU, so this state is the process's.
static LOSS: OnceLock<Error> = OnceLock::new();

/// Fails every call from now on.
pub fn declare_lost(cause: &str) -> Error {
    let loss = || crate::error!(DeviceLost, "{cause}: the server must be restarted");
    LOSS.get_or_init(loss).clone()
}

pub fn health() -> Result<()> {
    LOSS.get().map_or(Ok(()), |loss| Err(loss.clone()))
}
