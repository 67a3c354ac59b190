//! Launching kernels, one at a time or as a replayed graph.

use super::buffer::{Buffer, Span, SpanMut};
use super::call::Call;
use super::driver::{Gpu, Handle, Stream, cuda};
use crate::ensure;
use crate::error::Result;
use bytemuck::{Pod, bytes_of};
use cudarc::driver::sys::{self, CUlaunchAttributeID as Id, CUlaunchAttributeValue as Value};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::Relaxed;

const MOST_ARGUMENTS: usize = 40;

/// A kernel's argument. Buffers and spans pass as pointers, and `None` as null.
pub trait Arg {
    fn bytes(&self) -> &[u8];
}

/// Passes a `#[repr(C)]` struct or an array by value.
pub struct ByValue<T>(pub T);

macro_rules! scalar_args {
    ($($type:ty),+) => {$(
        impl Arg for $type {
            fn bytes(&self) -> &[u8] { bytes_of(self) }
        }
    )+};
}
scalar_args!(i32, u32, i64, u64, usize, f32, f64);

macro_rules! pointer_args {
    ($($type:ty),+) => {$(
        impl<T> Arg for $type {
            fn bytes(&self) -> &[u8] { bytes_of(&self.extent.address) }
        }
    )+};
}
pointer_args!(Buffer<T>, Span<'_, T>, SpanMut<'_, T>);

impl<T: Pod> Arg for ByValue<T> {
    fn bytes(&self) -> &[u8] {
        bytes_of(&self.0)
    }
}

impl<A: Arg> Arg for Option<A> {
    fn bytes(&self) -> &[u8] {
        self.as_ref().map_or(bytes_of(&0u64), A::bytes)
    }
}

impl<A: Arg + ?Sized> Arg for &A {
    fn bytes(&self) -> &[u8] {
        A::bytes(self)
    }
}

impl<A: Arg + ?Sized> Arg for &mut A {
    fn bytes(&self) -> &[u8] {
        A::bytes(self)
    }
}

/// The shape of a launch. One with no blocks does nothing.
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    grid: [usize; 3],
    threads: usize,
    shared_bytes: usize,
    cooperative: bool,
    early: bool,
}

impl Launch {
    pub fn new(blocks: usize, threads: usize) -> Self {
        Self::grid([blocks, 1, 1], threads)
    }

    pub fn grid(grid: [usize; 3], threads: usize) -> Self {
        Self {
            grid,
            threads,
            shared_bytes: 0,
            cooperative: false,
            early: false,
        }
    }

    /// A thread for each item, in blocks of 256.
    pub fn each(items: usize) -> Self {
        Self::new(items.div_ceil(256), 256)
    }

    /// Dynamic shared memory, which the kernel gets from `dynamic_shared<T>()`.
    pub fn shared(mut self, bytes: usize) -> Self {
        self.shared_bytes = bytes;
        self
    }

    /// All blocks are resident at once, so they may wait for each other.
    pub fn cooperative(mut self) -> Self {
        self.cooperative = true;
        self
    }

    /// Lets the launch overlap the kernel before it, on cards that can. The kernel must call
    /// `await_previous_kernel()` before it touches memory.
    pub fn early(mut self) -> Self {
        self.early = true;
        self
    }
}

/// Steps that were recorded once. It holds their arguments, so it is good only while they are.
#[derive(Default)]
pub struct Replay(Option<Graph>);

struct Graph {
    exec: Handle<sys::CUgraphExec>,
    launches: u64,
    cooperative: bool,
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: this owns the handle, and the driver lets a launch in flight finish first.
        unsafe { cuda!(cuGraphExecDestroy(self.exec.0)) }.ok();
    }
}

impl Gpu {
    pub fn kernel_count(&self) -> usize {
        self.kernels.len()
    }

    /// How many blocks of a kernel the whole card holds at once.
    pub fn resident_blocks(&self, kernel: &str, threads: usize, shared: usize) -> Result<usize> {
        let (function, mut blocks) = (self.kernels.get(kernel)?.function, 0);
        // SAFETY: the function is loaded, and `blocks` is a live local.
        unsafe {
            cuda!(cuOccupancyMaxActiveBlocksPerMultiprocessor(
                &mut blocks,
                function.0,
                threads as i32,
                shared
            ))
        }?;
        Ok(blocks as usize * self.multiprocessors)
    }
}

impl Call {
    /// Enqueues the `KERNEL` of that name.
    pub fn launch(&self, name: &str, shape: Launch, args: &[&dyn Arg]) -> Result<()> {
        let (gpu, stream) = self.cuda().expect("kernels run on a GPU");
        let kernel = gpu.kernels.get(name)?;
        let sizes = || args.iter().map(|arg| arg.bytes().len());
        ensure!(
            sizes().eq(kernel.parameter_sizes.iter().copied()),
            Internal,
            "{name} takes arguments of {:?} bytes, not {:?}",
            kernel.parameter_sizes,
            sizes().collect::<Vec<_>>()
        );
        if shape.grid.contains(&0) {
            return Ok(());
        }
        let mut pointers = [null_mut(); MOST_ARGUMENTS];
        for (at, arg) in args.iter().enumerate() {
            pointers[at] = arg.bytes().as_ptr().cast_mut().cast();
        }
        let mut attributes = attributes(shape, gpu);
        let [x, y, z] = shape.grid.map(|n| u32::try_from(n).unwrap_or(u32::MAX));
        let config = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: shape.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: shape.shared_bytes as u32,
            hStream: stream.0,
            attrs: attributes.as_mut_ptr(),
            numAttrs: attributes.len() as u32,
        };
        let (function, pointers) = (kernel.function.0, pointers.as_mut_ptr());
        self.in_order(shape.cooperative, gpu, stream, || {
            // SAFETY: the driver reads each argument at the size checked above. A kernel reaches
            // only device memory, which the host never sees but as copies of plain data.
            unsafe { cuda!(cuLaunchKernelEx(&config, function, pointers, null_mut())) }
                .map_err(|error| crate::error::Error::new(error.code, format!("{name}: {error}")))
        })?;
        self.launches.fetch_add(1, Relaxed);
        Ok(())
    }

    /// Runs `steps`. On a GPU they are recorded as a graph the first time, and later only the graph
    /// runs, so they must do nothing but launch, copy on the device and zero.
    pub fn replay(&self, replay: &mut Replay, steps: impl FnOnce() -> Result<()>) -> Result<()> {
        let Some((gpu, stream)) = self.cuda().filter(|_| !self.recording.load(Relaxed)) else {
            return steps();
        };
        let graph = match &mut replay.0 {
            Some(graph) => graph,
            vacant => vacant.insert(self.record(stream, steps)?),
        };
        self.in_order(graph.cooperative, gpu, stream, || {
            // SAFETY: both handles are alive.
            unsafe { cuda!(cuGraphLaunch(graph.exec.0, stream.0)) }
        })?;
        self.launches.fetch_add(graph.launches, Relaxed);
        Ok(())
    }

    fn record(&self, stream: Stream, steps: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is this call's alone.
        unsafe { cuda!(cuStreamBeginCapture_v2(stream.0, mode)) }?;
        let before = self.launches.load(Relaxed);
        self.recording.store(true, Relaxed);
        // The stream goes back to the pool, so the capture must end even after a panic.
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(steps));
        self.recording.store(false, Relaxed);
        let (mut graph, mut exec) = (null_mut(), null_mut());
        // SAFETY: the stream is capturing, and `graph` is used only once the driver has set it.
        let instantiated = unsafe {
            cuda!(cuStreamEndCapture(stream.0, &mut graph)).and_then(|()| {
                let instantiated = cuda!(cuGraphInstantiateWithFlags(&mut exec, graph, 0));
                cuda!(cuGraphDestroy(graph)).and(instantiated)
            })
        };
        let launches = self.launches.swap(before, Relaxed) - before;
        let cooperative = self.recorded_cooperative.swap(false, Relaxed);
        let graph = instantiated.map(|()| Graph {
            exec: Handle(exec),
            launches,
            cooperative,
        });
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        graph
    }

    /// Keeps cooperative launches one behind another, across all streams.
    fn in_order(
        &self,
        cooperative: bool,
        gpu: &Gpu,
        stream: Stream,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.mark_busy();
        if !cooperative {
            return enqueue();
        }
        if self.recording.load(Relaxed) {
            self.recorded_cooperative.store(true, Relaxed);
            return enqueue();
        }
        let last = gpu.last_cooperative.lock();
        stream.follow(*last)?;
        enqueue()?;
        stream.record(*last)
    }
}

fn attributes(shape: Launch, gpu: &Gpu) -> Vec<sys::CUlaunchAttribute> {
    let mut list = Vec::new();
    let mut add = |id, set: &dyn Fn(&mut Value)| {
        let mut value = Value { pad: [0; 64] };
        set(&mut value);
        let pad = [0; 4];
        list.push(sys::CUlaunchAttribute { id, pad, value });
    };
    if shape.cooperative {
        add(Id::CU_LAUNCH_ATTRIBUTE_COOPERATIVE, &|v| v.cooperative = 1);
    }
    if shape.early && gpu.arch >= 90 {
        let id = Id::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        add(id, &|v| v.programmaticStreamSerializationAllowed = 1);
    }
    list
}
