//! A matrix in the layout that moves the fewest bytes in a product.

use super::Csr;
use super::layout::rows::Rows;
use crate::device::{Arg, Buffer, Call, Launch};
use crate::dtype::Real;
use crate::error::Result;
use bytemuck::Pod;

/// The block size of a kernel that calls `for_each_row`, as in `kernels/sparse.cuh`.
pub const PRODUCT_THREADS: usize = 512;
/// [`Operator::launch`] never gives more blocks.
pub const MOST_BLOCKS: usize = 1024;

pub struct Operator<T> {
    pub rows: usize,
    pub cols: usize,
    layout: Rows<T>,
}

/// Where the pieces of a giant row meet. One serves all of a call's products.
pub struct Scratch {
    pub(super) partials: Buffer<f64>,
    pub(super) arrivals: Buffer<u32>,
}

impl Scratch {
    pub fn new(call: &Call) -> Result<Self> {
        Ok(Self {
            partials: call.alloc(1)?,
            arrivals: call.zeros(1)?,
        })
    }
}

/// A struct for a kernel to take by value, put together from its fields in order.
pub struct Packed(Vec<u8>);

impl Packed {
    pub(super) fn of<F: Pod>(fields: &[F]) -> Self {
        Self(Vec::new()).and(fields)
    }

    pub(super) fn and<F: Pod>(mut self, fields: &[F]) -> Self {
        self.0.extend_from_slice(bytemuck::cast_slice(fields));
        self
    }
}

impl Arg for Packed {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<T: Real> Operator<T> {
    /// Columns may be in any order, but none may repeat within a row. `symmetric` promises that
    /// the matrix equals its transpose exactly.
    pub fn new(_call: &Call, csr: &Csr<T>, _symmetric: bool) -> Result<Self> {
        Ok(Self {
            rows: csr.rows,
            cols: csr.cols,
            layout: Rows { csr: csr.clone() },
        })
    }

    /// The operator of a matrix with this one's pattern.
    pub fn with_values(&self, call: &Call, csr: &Csr<T>, symmetric: bool) -> Result<Self> {
        Self::new(call, csr, symmetric)
    }

    /// The memory that it holds, some of which it may share with its CSR.
    pub fn bytes(&self) -> usize {
        self.layout.csr.bytes()
    }

    /// The layout's name in `FOR_EACH_LAYOUT`.
    pub fn suffix(&self) -> &'static str {
        "csr"
    }

    pub fn argument(&self, scratch: &Scratch) -> Packed {
        Packed::of(&[self.layout.argument(scratch)])
    }

    /// The shape for a kernel that calls `for_each_row`, and its number of blocks.
    pub fn launch(&self, call: &Call, kernel: &str) -> Result<(Launch, usize)> {
        let gpu = call.gpu().expect("kernels run on a GPU");
        let resident = gpu.resident_blocks(kernel, PRODUCT_THREADS, 0)?;
        let wanted = (self.rows * self.layout.lanes()).div_ceil(PRODUCT_THREADS);
        let blocks = wanted.min(resident).clamp(1, MOST_BLOCKS);
        Ok((Launch::new(blocks, PRODUCT_THREADS), blocks))
    }

    /// Fills `out` with rows of A x from `first` on, for a `cpu.rs`. Both may hold several
    /// interleaved vectors.
    pub fn rows_on_cpu(&self, first: usize, x: &[T], out: &mut [T]) {
        match x.len().checked_div(self.cols) {
            None | Some(0) => out.fill(T::zero()),
            Some(width) => self.layout.rows_on_cpu(first, x, width, out),
        }
    }
}

impl Operator<f64> {
    /// This matrix times `scale`, in single precision. It shares this one's indices.
    pub fn to_f32(&self, call: &Call, scale: f64) -> Result<Operator<f32>> {
        let csr = &self.layout.csr;
        let mut values = call.alloc::<f32>(csr.entries())?;
        for (to, from) in values.host_mut().iter_mut().zip(csr.values.host()) {
            *to = (from * scale) as f32;
        }
        Operator::new(call, &csr.with_values(values), false)
    }
}
