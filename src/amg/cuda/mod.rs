//! The steps on a GPU.

mod coarsening;
mod inverses;
mod products;
mod scaling;
mod vectors;

use crate::array::exclusive_scan;
use crate::device::{Arg, Buffer, Call, Gpu, Launch};
use crate::ensure;
use crate::error::Result;
use crate::sparse::Csr;
use bytemuck::Pod;

pub struct Cuda;

const WARP: usize = 32;
/// A slot of a `RowSum` that has values.
const SLOT_BYTES: usize = size_of::<u32>() + size_of::<f64>();

fn gpu(call: &Call) -> &'static Gpu {
    call.gpu().expect("kernels run on a GPU")
}

/// About as many threads as the card runs at once.
fn card_threads(call: &Call) -> usize {
    gpu(call).multiprocessors * 1024
}

fn mean_length<T: Pod>(a: &Csr<T>) -> usize {
    a.entries().div_ceil(a.rows.max(1))
}

/// The launch that gives each row a `Team`, and log₂ of its lanes. A lane has about `share`
/// entries, unless that would leave the card idle.
fn teams<T: Pod>(call: &Call, a: &Csr<T>, share: usize) -> (Launch, u32) {
    let share = share.min(a.entries() / card_threads(call)).max(1);
    let lanes = mean_length(a).div_ceil(share).next_power_of_two().min(WARP);
    (Launch::each(a.rows * lanes), lanes.ilog2())
}

/// The launch for a kernel in which a warp sums rows in `table_bytes` of shared memory, and the
/// rows that each warp has.
fn summing_warps(call: &Call, rows: usize, table_bytes: usize) -> (Launch, u32) {
    let rows_per_warp = (rows * WARP / (8 * card_threads(call))).clamp(1, WARP);
    let warps = ((32 << 10) / table_bytes).clamp(1, 4);
    let launch = Launch::new(rows.div_ceil(rows_per_warp * warps), warps * WARP);
    (launch.shared(warps * table_bytes), rows_per_warp as u32)
}

/// Rows of at most `width` entries, each in a place of its own until their lengths are known.
struct SpacedRows {
    width: usize,
    /// One more than there are rows.
    lengths: Buffer<u32>,
    columns: Buffer<u32>,
    values: Buffer<f32>,
}

impl SpacedRows {
    fn new(call: &Call, rows: usize, width: usize) -> Result<Self> {
        Ok(Self {
            width,
            lengths: call.alloc(rows + 1)?,
            columns: call.alloc(rows * width)?,
            values: call.alloc(rows * width)?,
        })
    }

    fn pack(mut self, call: &Call, cols: usize) -> Result<Csr<f32>> {
        let rows = self.lengths.len() - 1;
        let entries = call.read_status(exclusive_scan(call, self.lengths.span_mut())?.span())?;
        ensure!(
            entries <= i32::MAX as u64,
            Unsupported,
            "the preconditioner would have 2^31 entries or more: use `jacobi`"
        );
        let (columns, values) = (call.alloc(entries as usize)?, call.alloc(entries as usize)?);
        let args: [&dyn Arg; _] = [
            &self.lengths,
            &(rows as u32),
            &(self.width as u32),
            &self.columns,
            &self.values,
            &columns,
            &values,
        ];
        call.launch("amg_pack_rows", Launch::each(rows * self.width), &args)?;
        Ok(Csr::new(rows, cols, self.lengths, columns, values))
    }
}
