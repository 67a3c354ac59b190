//! The element-wise steps that each device supplies. The structs are those of `kernels/array.cu`.

use super::Region;
use super::{cpu::Cpu, cuda::Cuda};
use crate::device::{Call, Span, SpanMut};
use crate::dtype::DType;
use crate::error::Result;
use crate::limits::ARRAY_AXES;
use bytemuck::{Pod, Zeroable};

pub(super) const TERMS_PER_PASS: usize = 4;

/// Where elements start, and their type. With no address, each is `constant`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Place {
    pub address: u64,
    pub constant: f64,
    dtype: u32,
    /// 1, or 0 for a scalar that stands for every element.
    pub step: u32,
}

impl Place {
    pub fn new(address: u64, dtype: DType) -> Self {
        Self {
            address,
            constant: 0.0,
            dtype: dtype as u32,
            step: 1,
        }
    }

    pub fn constant(constant: f64) -> Self {
        Self {
            constant,
            ..Self::zeroed()
        }
    }

    pub fn dtype(self) -> DType {
        [DType::F64, DType::F32, DType::I32, DType::I64][self.dtype as usize]
    }
}

/// The order in which a copy visits elements: the target's, fastest axis first, with axes merged
/// where both sides allow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Walk {
    pub count: usize,
    pub rank: usize,
    pub axes: [WalkAxis; ARRAY_AXES],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct WalkAxis {
    pub length: usize,
    pub target_stride: usize,
    pub source_stride: usize,
}

impl Walk {
    pub fn new(target: &Region, source: &Region) -> Self {
        let mut walk = Self {
            count: target.len(),
            ..Self::zeroed()
        };
        let long_axes = (0..target.shape.len()).filter(|&axis| target.shape[axis] > 1);
        for axis in long_axes.rev() {
            let next = WalkAxis {
                length: target.shape[axis],
                target_stride: target.strides[axis],
                source_stride: source.strides[axis],
            };
            match walk.axes[..walk.rank].last_mut() {
                Some(last)
                    if next.target_stride == last.target_stride * last.length
                        && next.source_stride == last.source_stride * last.length =>
                {
                    last.length *= next.length
                }
                _ => (walk.axes[walk.rank], walk.rank) = (next, walk.rank + 1),
            }
        }
        if walk.rank == 0 {
            (walk.axes[0].length, walk.rank) = (1, 1);
        }
        walk
    }
}

/// offset + Σ scale · array / over, with `terms` as `[array, scale, over]`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Pass {
    pub offset: Place,
    pub terms: [[Place; 3]; TERMS_PER_PASS],
    pub term_count: usize,
}

/// # Safety
/// For each unsafe step: every place covers the elements that the step visits, and nothing else
/// uses the target's meanwhile.
pub(super) trait Steps {
    /// Sets each element to the low bytes of `bits`.
    unsafe fn fill(&self, call: &Call, target: Place, count: usize, bits: u64) -> Result<()>;
    unsafe fn copy(&self, call: &Call, target: Place, source: Place, walk: &Walk) -> Result<()>;
    /// The target may also be an operand, element for element.
    unsafe fn combine(&self, call: &Call, target: Place, count: usize, pass: &Pass) -> Result<()>;
    unsafe fn dot(
        &self,
        call: &Call,
        of: [Place; 2],
        count: usize,
        sum: SpanMut<f64>,
    ) -> Result<()>;
    /// Lowers `first` to the first position that holds no integer in `-bound..bound`.
    fn find_non_integer(
        &self,
        call: &Call,
        values: Span<f64>,
        bound: f64,
        first: SpanMut<u64>,
    ) -> Result<()>;
}

pub(super) fn steps(call: &Call) -> &'static dyn Steps {
    match call.gpu() {
        Some(_) => &Cuda,
        None => &Cpu,
    }
}
