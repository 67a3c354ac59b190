//! The GPU as the CUDA driver presents it: context, streams, events and the memory pool.
//!
//! This uses cudarc's raw bindings, since its safe layer orders all uses of a buffer by events,
//! which would serialise calls on disjoint windows.

use super::declare_lost;
use super::kernels::Kernels;
use crate::error::{Error, Result};
use crate::{bail, ensure};
use cudarc::driver::result::{self as api, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use parking_lot::Mutex;
use std::cell::Cell;

/// CUDA 12.4, the first that can list a module's kernels and their parameters.
const OLDEST_DRIVER: i32 = 12040;
const USE_CPU: &str = "or pass --device cpu";

/// Calls the driver, and turns its status into a `Result`.
macro_rules! cuda {
    ($function:ident($($argument:expr),* $(,)?)) => {
        cudarc::driver::sys::$function($($argument),*)
            .result()
            .map_err(|error| $crate::device::driver::explain(stringify!($function), error))
    };
}
pub(super) use cuda;

pub(super) fn explain(function: &str, error: DriverError) -> Error {
    use CUresult::*;
    let cause = format!("{function} failed with {:?}", error.0);
    match error.0 {
        CUDA_ERROR_OUT_OF_MEMORY => {
            crate::error!(OutOfMemory, "{cause}: delete entries or send less")
        }
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_LAUNCH_FAILED
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_INVALID_PC
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ASSERT
        | CUDA_ERROR_ECC_UNCORRECTABLE
        | CUDA_ERROR_NVLINK_UNCORRECTABLE
        | CUDA_ERROR_CONTEXT_IS_DESTROYED
        | CUDA_ERROR_UNKNOWN => declare_lost(&cause),
        _ => crate::error!(Internal, "{cause}"),
    }
}

/// A handle that the driver gave out.
#[derive(Clone, Copy)]
pub(super) struct Handle<T>(pub T);

// SAFETY: driver handles are opaque, and the driver API may be called from any thread.
unsafe impl<T> Send for Handle<*mut T> {}
// SAFETY: as for `Send`; the driver does its own locking.
unsafe impl<T> Sync for Handle<*mut T> {}

pub(super) type Stream = Handle<sys::CUstream>;
pub(super) type Event = Handle<sys::CUevent>;

thread_local! {
    /// The stream of the call that this thread runs, behind whose work a free must wait.
    static CURRENT_STREAM: Cell<Option<Stream>> = const { Cell::new(None) };
}

/// How many GPUs the driver shows: 0 with no driver, an error with a broken one.
pub fn gpu_count() -> Result<usize> {
    // SAFETY: loading libcuda runs only NVIDIA's own initialisers.
    if !unsafe { sys::is_culib_present() } {
        return Ok(0);
    }
    match api::init().and_then(|()| api::device::get_count()) {
        Ok(count) => Ok(count as usize),
        Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY)) => {
            Ok(0)
        }
        Err(DriverError(status)) => bail!(
            Unsupported,
            "the NVIDIA driver is installed but fails with {status:?}: \
             check that nvidia-smi works, {USE_CPU}"
        ),
    }
}

pub struct Gpu {
    pub model: String,
    /// Such as 90 for compute capability 9.0.
    pub arch: u32,
    /// Such as 13000 for CUDA 13.0.
    pub driver_version: u32,
    pub multiprocessors: usize,
    pub l2_bytes: usize,
    /// The most shared memory, static and dynamic, that one block can have.
    pub shared_bytes_per_block: usize,
    pub(super) free_at_start: u64,
    pub(super) kernels: Kernels,
    /// Marks the end of the last cooperative launch, which the next waits for.
    pub(super) last_cooperative: Mutex<Event>,
    context: Handle<sys::CUcontext>,
    pool: Handle<sys::CUmemoryPool>,
    idle_streams: Mutex<Vec<Stream>>,
    /// Takes the frees that happen outside any call.
    housekeeping: Stream,
}

impl Gpu {
    pub(super) fn open(ordinal: usize) -> Result<Self> {
        let count = gpu_count()?;
        ensure!(
            ordinal < count,
            Unsupported,
            "there is no cuda:{ordinal}, as the driver shows {count} GPUs: check nvidia-smi \
             (in a container, `--gpus all`), {USE_CPU}"
        );
        let (mut version, mut device, mut free, mut total) = (0, 0, 0, 0);
        let (mut context, mut pool) = (std::ptr::null_mut(), std::ptr::null_mut());
        let mut keep_freed_memory = u64::MAX;
        // SAFETY: the driver is initialised, and each pointer is to a live local of the right type.
        unsafe {
            cuda!(cuDriverGetVersion(&mut version))?;
            ensure!(
                version >= OLDEST_DRIVER,
                Unsupported,
                "the NVIDIA driver is older than CUDA 12.4: update it, {USE_CPU}"
            );
            cuda!(cuDeviceGet(&mut device, ordinal as i32))?;
            cuda!(cuDevicePrimaryCtxRetain(&mut context, device))?;
            cuda!(cuCtxSetCurrent(context))?;
            cuda!(cuDeviceGetDefaultMemPool(&mut pool, device))?;
            cuda!(cuMemPoolSetAttribute(
                pool,
                sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut keep_freed_memory).cast()
            ))?;
        }
        let attribute = |name: Attribute| {
            let mut value = 0;
            // SAFETY: `value` is a live `int`.
            unsafe { cuda!(cuDeviceGetAttribute(&mut value, name, device)) }?;
            Ok::<_, Error>(value as usize)
        };
        let arch = 10 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let shared_bytes_per_block =
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let kernels = Kernels::load(shared_bytes_per_block).map_err(|error| {
            crate::error!(
                Unsupported,
                "cuda:{ordinal} (sm_{arch}) cannot run this build: {error}. Rebuild with an nvcc \
                 no newer than the driver and RESIDUUM_CUDA_ARCHS={arch} (scripts/run does), \
                 {USE_CPU}"
            )
        })?;
        // SAFETY: the context is current, and both pointers are to live locals.
        unsafe { cuda!(cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(Self {
            model: api::device::get_name(device).map_err(|e| explain("cuDeviceGetName", e))?,
            arch: arch as u32,
            driver_version: version as u32,
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            l2_bytes: attribute(Attribute::CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            shared_bytes_per_block,
            free_at_start: free as u64,
            kernels,
            last_cooperative: Mutex::new(Event::new()?),
            context: Handle(context),
            pool: Handle(pool),
            idle_streams: Mutex::default(),
            housekeeping: Stream::new()?,
        })
    }

    pub(super) fn bind_thread(&self) -> Result<()> {
        // SAFETY: the primary context is retained for the life of the process.
        unsafe { cuda!(cuCtxSetCurrent(self.context.0)) }
    }

    /// Gives this thread a stream of its own, until [`Self::leave`].
    pub(super) fn enter(&self) -> Result<Stream> {
        self.bind_thread()?;
        let idle = self.idle_streams.lock().pop();
        let stream = idle.map_or_else(Stream::new, Ok)?;
        CURRENT_STREAM.set(Some(stream));
        Ok(stream)
    }

    pub(super) fn leave(&self, stream: Stream) {
        CURRENT_STREAM.set(None);
        self.idle_streams.lock().push(stream);
    }

    pub(super) fn allocate(&self, bytes: usize, stream: Stream) -> Result<u64> {
        let mut address = 0;
        // SAFETY: `address` is a live local, and the stream and pool live as long as the process.
        unsafe {
            cuda!(cuMemAllocAsync(&mut address, bytes, stream.0)).or_else(|_| {
                // What the pool holds may be in the wrong pieces.
                stream.wait()?;
                cuda!(cuMemPoolTrimTo(self.pool.0, 0))?;
                cuda!(cuMemAllocAsync(&mut address, bytes, stream.0))
            })
        }?;
        Ok(address)
    }

    pub(super) fn trim_pool(&self) -> Result<()> {
        self.bind_thread()?;
        // The pool counts memory as free only once the host has seen the free happen.
        self.housekeeping.wait()?;
        // SAFETY: the pool lives as long as the process, and keeps what is in use.
        unsafe { cuda!(cuMemPoolTrimTo(self.pool.0, 0)) }
    }

    /// # Safety
    /// `address` came from [`Self::allocate`], and is freed once.
    pub(super) unsafe fn free(&self, address: u64) {
        let stream = CURRENT_STREAM.get().unwrap_or_else(|| {
            self.bind_thread().ok();
            self.housekeeping
        });
        // SAFETY: the caller's promise. A failure means a lost device, which `explain` records.
        unsafe { cuda!(cuMemFreeAsync(address, stream.0)) }.ok();
    }
}

impl Stream {
    fn new() -> Result<Self> {
        let mut stream = std::ptr::null_mut();
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: `stream` is a live local.
        unsafe { cuda!(cuStreamCreate(&mut stream, flags)) }?;
        Ok(Handle(stream))
    }

    pub fn wait(self) -> Result<()> {
        // SAFETY: streams are never destroyed.
        unsafe { cuda!(cuStreamSynchronize(self.0)) }
    }

    pub fn record(self, event: Event) -> Result<()> {
        // SAFETY: the stream is never destroyed, and the event's owner is alive.
        unsafe { cuda!(cuEventRecord(event.0, self.0)) }
    }

    pub fn follow(self, event: Event) -> Result<()> {
        // SAFETY: as for `record`.
        unsafe { cuda!(cuStreamWaitEvent(self.0, event.0, 0)) }
    }
}

impl Event {
    pub fn new() -> Result<Self> {
        let mut event = std::ptr::null_mut();
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: `event` is a live local.
        unsafe { cuda!(cuEventCreate(&mut event, flags)) }?;
        Ok(Handle(event))
    }

    pub fn wait(self) -> Result<()> {
        // SAFETY: the event's owner is alive.
        unsafe { cuda!(cuEventSynchronize(self.0)) }
    }
}
