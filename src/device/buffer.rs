//! Device memory, and borrowed parts of it.

use super::driver::{Gpu, Stream};
use crate::budget::Reservation;
use crate::error::Result;
use bytemuck::Pod;
use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

/// A cache line, and the widest SIMD load.
const ALIGNMENT: usize = 64;
const HUGE_PAGE: usize = 2 << 20;

/// Where some bytes are, without saying who may touch them.
#[derive(Clone, Copy, Debug)]
pub(super) struct Extent {
    pub address: u64,
    pub bytes: usize,
    on_cpu: bool,
}

impl Extent {
    fn part<T>(self, range: impl RangeBounds<usize>) -> Self {
        let (size, len) = (size_of::<T>(), self.bytes / size_of::<T>());
        let start = match range.start_bound() {
            Bound::Included(&at) => at,
            Bound::Excluded(&at) => at + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&at) => at + 1,
            Bound::Excluded(&at) => at,
            Bound::Unbounded => len,
        };
        assert!(start <= end && end <= len, "{start}..{end} of {len}");
        Self {
            address: self.address + (start * size) as u64,
            bytes: (end - start) * size,
            ..self
        }
    }

    fn checked_for<T>(self) -> Self {
        assert!(self.address.is_multiple_of(align_of::<T>() as u64));
        assert!(self.bytes.is_multiple_of(size_of::<T>()));
        self
    }

    #[inline]
    fn cpu_slice<T>(self) -> *mut [T] {
        assert!(self.on_cpu, "the host cannot touch a GPU's memory");
        let start = std::ptr::with_exposed_provenance_mut(self.address as usize);
        std::ptr::slice_from_raw_parts_mut(start, self.bytes / size_of::<T>())
    }
}

enum Allocation {
    Empty,
    Cpu { start: usize, layout: Layout },
    Cuda { gpu: &'static Gpu, address: u64 },
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match *self {
            Allocation::Empty => {}
            // SAFETY: `start` came from `alloc_zeroed` with this layout, and this is its one owner.
            Allocation::Cpu { start, layout } => unsafe {
                dealloc(std::ptr::with_exposed_provenance_mut(start), layout)
            },
            // SAFETY: `address` came from `Gpu::allocate`, and this is its one owner.
            Allocation::Cuda { gpu, address } => unsafe { gpu.free(address) },
        }
    }
}

/// Elements on the device. Dropping it frees them behind the work that this thread's call has
/// enqueued. A buffer that calls share must also be given to [`Call::keep`](super::Call::keep).
pub struct Buffer<T> {
    pub(super) extent: Extent,
    allocation: Allocation,
    reservation: Reservation,
    element: PhantomData<T>,
}

impl<T: Pod> Buffer<T> {
    pub(super) fn allocate(
        bytes: usize,
        reservation: Reservation,
        cuda: Option<(&'static Gpu, Stream)>,
    ) -> Result<Self> {
        const { assert!(align_of::<T>() <= ALIGNMENT) };
        let (address, allocation) = match cuda {
            _ if bytes == 0 => (ALIGNMENT as u64, Allocation::Empty),
            Some((gpu, stream)) => {
                let address = gpu.allocate(bytes, stream)?;
                (address, Allocation::Cuda { gpu, address })
            }
            None => allocate_on_cpu(bytes)?,
        };
        Ok(Self {
            extent: Extent {
                address,
                bytes,
                on_cpu: cuda.is_none(),
            },
            allocation,
            reservation,
            element: PhantomData,
        })
    }

    pub fn span(&self) -> Span<'_, T> {
        Span::of(self.extent)
    }

    pub fn span_mut(&mut self) -> SpanMut<'_, T> {
        SpanMut::of(self.extent)
    }

    /// A part to write through a shared buffer.
    ///
    /// # Safety
    /// Nothing else reads or writes that part while the span lives, as a write lease ensures.
    pub unsafe fn leased_mut(&self, range: impl RangeBounds<usize>) -> SpanMut<'_, T> {
        SpanMut::of(self.extent.part::<T>(range))
    }

    /// The elements themselves, for a `cpu.rs`.
    pub fn host(&self) -> &[T] {
        self.span().host()
    }

    pub fn host_mut(&mut self) -> &mut [T] {
        self.span_mut().into_host()
    }

    pub fn cast<U: Pod>(self) -> Buffer<U> {
        Buffer {
            extent: self.extent.checked_for::<U>(),
            allocation: self.allocation,
            reservation: self.reservation,
            element: PhantomData,
        }
    }
}

fn allocate_on_cpu(bytes: usize) -> Result<(u64, Allocation)> {
    let refused = || crate::error!(OutOfMemory, "the host refused {bytes} bytes");
    // Aligning by hand keeps this a `calloc`, which leaves fresh pages untouched.
    let layout = Layout::array::<u8>(bytes.saturating_add(ALIGNMENT)).map_err(|_| refused())?;
    // SAFETY: the layout is not empty.
    let start = unsafe { alloc_zeroed(layout) }.expose_provenance();
    if start == 0 {
        return Err(refused());
    }
    #[cfg(target_os = "linux")]
    if bytes >= 2 * HUGE_PAGE {
        let first = start.next_multiple_of(HUGE_PAGE);
        let whole_pages = (start + bytes - first) / HUGE_PAGE * HUGE_PAGE;
        // SAFETY: the range lies in the allocation, and the advice leaves its contents alone.
        unsafe { libc::madvise(first as *mut _, whole_pages, libc::MADV_HUGEPAGE) };
    }
    let address = start.next_multiple_of(ALIGNMENT) as u64;
    Ok((address, Allocation::Cpu { start, layout }))
}

/// The device's `&[T]`.
#[derive(Clone, Copy)]
pub struct Span<'a, T> {
    pub(super) extent: Extent,
    borrow: PhantomData<&'a [T]>,
}

impl<'a, T: Pod> Span<'a, T> {
    fn of(extent: Extent) -> Self {
        let borrow = PhantomData;
        Self { extent, borrow }
    }

    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self::of(self.extent.part::<T>(range))
    }

    pub fn cast<U: Pod>(self) -> Span<'a, U> {
        Span::of(self.extent.checked_for::<U>())
    }

    /// The elements themselves, for a `cpu.rs`.
    #[inline]
    pub fn host(self) -> &'a [T] {
        // SAFETY: CPU buffers are aligned and start zeroed, and this borrows them for `'a`.
        unsafe { &*self.extent.cpu_slice() }
    }
}

/// The device's `&mut [T]`.
pub struct SpanMut<'a, T> {
    pub(super) extent: Extent,
    borrow: PhantomData<&'a mut [T]>,
}

impl<'a, T: Pod> SpanMut<'a, T> {
    fn of(extent: Extent) -> Self {
        let borrow = PhantomData;
        Self { extent, borrow }
    }

    pub fn span(&self) -> Span<'_, T> {
        Span::of(self.extent)
    }

    /// Borrows this for a shorter time.
    pub fn span_mut(&mut self) -> SpanMut<'_, T> {
        SpanMut::of(self.extent)
    }

    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        Self::of(self.extent.part::<T>(range))
    }

    pub fn split_at(self, at: usize) -> (Self, Self) {
        (Self::of(self.extent).slice(..at), self.slice(at..))
    }

    pub fn cast<U: Pod>(self) -> SpanMut<'a, U> {
        SpanMut::of(self.extent.checked_for::<U>())
    }

    pub fn host_mut(&mut self) -> &mut [T] {
        self.span_mut().into_host()
    }

    /// The elements themselves, for a `cpu.rs`.
    #[inline]
    pub fn into_host(self) -> &'a mut [T] {
        // SAFETY: CPU buffers are aligned and start zeroed, and this alone borrows them for `'a`.
        unsafe { &mut *self.extent.cpu_slice() }
    }
}

macro_rules! measures {
    ($($type:ty),+) => {$(
        impl<T> $type {
            pub fn len(&self) -> usize { self.extent.bytes / size_of::<T>() }
            pub fn is_empty(&self) -> bool { self.extent.bytes == 0 }
            pub fn byte_len(&self) -> usize { self.extent.bytes }
            /// The pointer, for a field of a struct that a kernel takes by value.
            pub fn address(&self) -> u64 { self.extent.address }
        }
    )+};
}
measures!(Buffer<T>, Span<'_, T>, SpanMut<'_, T>);
