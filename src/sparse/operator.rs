//! A matrix in the layout that moves the fewest bytes in a product.

use super::Csr;
use super::layout::{Layout, MOST_SLOTS};
use super::product::BLOCK_COLUMNS;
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
    pub(super) layout: Layout<T>,
    on_cpu: bool,
}

/// Where the pieces of a giant row meet. One serves all of a call's products.
pub struct Scratch {
    pub(super) partials: Buffer<[f64; BLOCK_COLUMNS]>,
    pub(super) arrivals: Buffer<u32>,
}

impl Scratch {
    pub fn new(call: &Call) -> Result<Self> {
        Self::sized(call, call.gpu().is_some())
    }

    /// One that serves only this operator, and usually costs nothing.
    pub(super) fn for_one<T: Real>(call: &Call, operator: &Operator<T>) -> Result<Self> {
        let needed = matches!(&operator.layout, Layout::Rows(rows) if rows.has_giant_rows());
        Self::sized(call, needed)
    }

    fn sized(call: &Call, needed: bool) -> Result<Self> {
        Ok(Self {
            partials: call.alloc(if needed { MOST_SLOTS } else { 0 })?,
            arrivals: call.zeros(needed.into())?,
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
    pub fn new(call: &Call, csr: &Csr<T>, symmetric: bool) -> Result<Self> {
        Ok(Self {
            rows: csr.rows,
            cols: csr.cols,
            layout: Layout::choose(call, csr, symmetric)?,
            on_cpu: call.gpu().is_none(),
        })
    }

    /// The operator of a matrix with this one's pattern.
    pub fn with_values(&self, call: &Call, csr: &Csr<T>, symmetric: bool) -> Result<Self> {
        Ok(self.with_layout(self.layout.with_values(call, csr, symmetric)?))
    }

    /// This matrix times `scale`, in single precision. It shares this one's indices.
    pub fn to_f32(&self, call: &Call, scale: f64) -> Result<Operator<f32>> {
        Ok(self.with_layout(self.layout.to_f32(call, scale)?))
    }

    fn with_layout<U>(&self, layout: Layout<U>) -> Operator<U> {
        Operator {
            rows: self.rows,
            cols: self.cols,
            layout,
            on_cpu: self.on_cpu,
        }
    }

    /// The memory that it holds, some of which it may share with its CSR.
    pub fn bytes(&self) -> usize {
        match &self.layout {
            Layout::Rows(rows) => rows.csr.bytes() + rows.list_bytes(),
            _ => self.bytes_beside_csr(),
        }
    }

    /// The memory that it adds to its CSR's.
    pub fn bytes_beside_csr(&self) -> usize {
        match &self.layout {
            Layout::Rows(rows) => rows.list_bytes(),
            Layout::Sliced(sliced) => sliced.bytes(),
            Layout::Diagonals(diagonals) => diagonals.values.byte_len(),
            Layout::Stencil(stencil) => stencil.bytes(),
        }
    }

    /// The bytes of the matrix that one product reads.
    pub fn traffic(&self) -> usize {
        match &self.layout {
            Layout::Sliced(sliced) => sliced.traffic(),
            _ => self.bytes(),
        }
    }

    /// The bytes that take as long to move as one product does. A CPU's pace is set by entries
    /// and rows too, in either precision.
    pub fn effort(&self) -> usize {
        let along = |offsets: &[i32]| self.traffic() + 4 * offsets.len() * self.rows;
        match &self.layout {
            Layout::Rows(rows) if self.on_cpu => 12 * rows.csr.entries() + 100 * self.rows,
            Layout::Diagonals(diagonals) if self.on_cpu => along(&diagonals.offsets),
            Layout::Stencil(stencil) if self.on_cpu => along(&stencil.offsets),
            _ => self.traffic(),
        }
    }

    /// The layout's name in `FOR_EACH_LAYOUT`.
    pub fn suffix(&self) -> &'static str {
        match self.layout {
            Layout::Rows(_) => "csr",
            Layout::Sliced(_) => "sliced",
            Layout::Diagonals(_) => "diagonals",
            Layout::Stencil(_) => "stencil",
        }
    }

    /// The layout's name for a user.
    pub fn layout_name(&self) -> &'static str {
        match &self.layout {
            Layout::Diagonals(diagonals) if diagonals.upper_only => "symmetric-diagonals",
            _ => self.suffix(),
        }
    }

    pub fn argument(&self, scratch: &Scratch) -> Packed {
        match &self.layout {
            Layout::Rows(rows) => rows.argument(scratch),
            Layout::Sliced(sliced) => sliced.argument(),
            Layout::Diagonals(diagonals) => diagonals.argument(),
            Layout::Stencil(stencil) => stencil.argument(),
        }
    }

    /// The shape for a kernel that calls `for_each_row`, and its number of blocks.
    pub fn launch(&self, call: &Call, kernel: &str) -> Result<(Launch, usize)> {
        self.launch_teams(call, kernel, 1)
    }

    pub(super) fn launch_teams(
        &self,
        call: &Call,
        kernel: &str,
        team: usize,
    ) -> Result<(Launch, usize)> {
        let gpu = call.gpu().expect("kernels run on a GPU");
        let threads = match &self.layout {
            Layout::Rows(rows) => rows.threads(team),
            _ => self.rows * team,
        };
        let mut blocks = threads.div_ceil(PRODUCT_THREADS).clamp(1, MOST_BLOCKS);
        // Uneven rows are shared out best by more blocks than fit, each starting as another ends.
        let is_uneven = matches!(&self.layout, Layout::Rows(rows) if rows.is_uneven());
        if blocks > gpu.multiprocessors && !is_uneven {
            blocks = blocks.min(gpu.resident_blocks(kernel, PRODUCT_THREADS, 0)?);
        }
        Ok((Launch::new(blocks, PRODUCT_THREADS), blocks))
    }

    /// Fills `out` with rows of A x from `first` on, for a `cpu.rs`. Both may hold several
    /// interleaved vectors.
    pub fn rows_on_cpu(&self, first: usize, x: &[T], out: &mut [T]) {
        let Some(width @ 1..) = x.len().checked_div(self.cols) else {
            return out.fill(T::zero());
        };
        match &self.layout {
            Layout::Rows(rows) => rows.rows_on_cpu(first, x, width, out),
            Layout::Diagonals(diagonals) => diagonals.rows_on_cpu(first, x, width, out),
            Layout::Stencil(stencil) => stencil.rows_on_cpu(first, x, width, out),
            Layout::Sliced(_) => unreachable!("only a GPU slices its matrices"),
        }
    }
}
