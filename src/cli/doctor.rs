//! `residuum doctor`: whether `serve` would run here, and on what.

use super::client::Session;
use super::{Failure, demo, print};
use crate::device::{Choice, Device, DeviceSettings, built_with_kernels, gpu_count};
use bytesize::ByteSize;
use std::fs;

/// Nodes on each axis of the trial's grid.
const TRIAL_SIDE: usize = 8;

#[derive(clap::Args)]
pub struct Doctor {
    /// The device to try: auto, cpu, cuda or cuda:N
    #[arg(long, env = "RESIDUUM_DEVICE", default_value = "auto")]
    device: Choice,
}

fn say(topic: &str, finding: &str) -> Result<(), Failure> {
    print(&format!("{topic:<9}{finding}\n"))
}

impl Doctor {
    pub fn run(self) -> Result<(), Failure> {
        say("residuum", env!("CARGO_PKG_VERSION"))?;
        say("kernels", kernels())?;
        say("GPUs", &gpus())?;
        let device = Device::open(DeviceSettings {
            choice: self.device,
            ..DeviceSettings::default()
        })?;
        let (name, memory) = (&device.name, ByteSize(device.memory.limit()));
        match device.gpu() {
            Some(gpu) => {
                let (version, arch) = (gpu.driver_version, gpu.arch);
                let (major, minor) = (version / 1000, version % 1000 / 10);
                say("driver", &format!("for CUDA {major}.{minor}"))?;
                let (model, kernels) = (&gpu.model, gpu.kernel_count());
                let card = format!("{model} (sm_{arch}), {kernels} kernels loaded");
                say("device", &format!("{name}: {card}, {memory} to use"))?;
            }
            None => {
                let threads = rayon::current_num_threads();
                say(
                    "device",
                    &format!("{name}: {threads} threads, {memory} to use"),
                )?;
            }
        }
        demo::trial(&mut Session::embedded(device)?, TRIAL_SIDE)?;
        say(
            "trial",
            "a solve and an interpolation gave the right answers",
        )
    }
}

fn kernels() -> &'static str {
    match built_with_kernels() {
        true => "built in",
        false => {
            "none, as this was built without nvcc. For a GPU, build with scripts/run, which \
             fetches nvcc, or with NVCC set to its path"
        }
    }
}

fn gpus() -> String {
    match gpu_count() {
        Err(broken) => broken.detail,
        Ok(0) if std::env::var_os("CUDA_VISIBLE_DEVICES").is_some() => {
            "none: CUDA_VISIBLE_DEVICES is set, and may hide them".into()
        }
        Ok(0) if has_nvidia_card() => {
            "an NVIDIA card is plugged in, but no driver shows it. Install NVIDIA's driver, and \
             check that nvidia-smi works. In a container, pass `--gpus all`"
                .into()
        }
        Ok(0) => "none. It takes an NVIDIA card of compute capability 8.0 or later, and a driver \
                  for CUDA 12.4 or later"
            .into(),
        Ok(count) => count.to_string(),
    }
}

fn has_nvidia_card() -> bool {
    const NVIDIA: &str = "0x10de";
    const DISPLAY_CLASS: &str = "0x03";
    let slots = fs::read_dir("/sys/bus/pci/devices").into_iter().flatten();
    slots.flatten().any(|slot| {
        let fact = |name| fs::read_to_string(slot.path().join(name)).unwrap_or_default();
        fact("vendor").starts_with(NVIDIA) && fact("class").starts_with(DISPLAY_CLASS)
    })
}
