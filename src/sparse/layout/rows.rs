//! CSR as a layout: for small matrices, for long or uneven rows, and for the CPU.
//! `kernels/layout_csr.cuh` says how a GPU shares the rows out.

use crate::device::{Arg, Buffer, Call};
use crate::dtype::Real;
use crate::error::Result;
use crate::sparse::pattern::{WARP, each_position};
use crate::sparse::shuffle::{search_on_gpu, select};
use crate::sparse::{Csr, Packed, Scratch};
use multiversion::multiversion;
use std::sync::Arc;

/// The entries that a lane has in flight, as in `kernels/layout_csr.cuh`.
const AT_ONCE: usize = 4;
const TURN: usize = AT_ONCE * WARP;
const LONGEST_FOR_WARP: usize = 2048;
/// A matrix is cut into at most this many pieces, and so has at most as many giant rows.
const MOST_PIECES: usize = 2048;
const LEAST_PIECE: usize = 8192;
pub const MOST_SLOTS: usize = 2 * MOST_PIECES + 1;
/// Short rows get one lane each, once there are enough of them to fill the card that way.
const LEAST_STREAMED_ROWS: usize = 1 << 17;
const LONGEST_STREAMED_MEAN: usize = 24;

pub struct Rows<T> {
    pub csr: Csr<T>,
    /// Those for a warp, those for a block, and the giants. The CPU lists none.
    long_rows: Arc<[Buffer<u32>; 3]>,
    /// Whether every row of more than a warp's turn has consecutive columns, which a GPU then
    /// need not read.
    has_runs: bool,
}

impl<T: Real> Rows<T> {
    pub fn new(call: &Call, csr: &Csr<T>, longest_row: usize) -> Result<Self> {
        let list = |above: usize, up_to: usize| {
            if call.gpu().is_none() || longest_row <= above || up_to <= above {
                return call.alloc(0);
            }
            let listed = |i| (above + 1..=up_to).contains(&csr.range(i).len());
            let [rows, above, up_to] = [csr.rows, above, up_to].map(|size| size as u32);
            let args: [&dyn Arg; _] = [&*csr.starts, &rows, &above, &up_to];
            select(call, ("layout_flag_lengths", &args), csr.rows, listed)
        };
        let long_rows = [
            list(longest_plain(csr), LONGEST_FOR_WARP)?,
            list(LONGEST_FOR_WARP, piece(csr))?,
            list(piece(csr), longest_row)?,
        ];
        Ok(Self {
            csr: csr.clone(),
            long_rows: Arc::new(long_rows),
            has_runs: call.gpu().is_some() && longest_row > TURN && !has_gaps(call, csr)?,
        })
    }

    pub fn with_csr<U>(&self, csr: Csr<U>) -> Rows<U> {
        Rows {
            csr,
            long_rows: self.long_rows.clone(),
            has_runs: self.has_runs,
        }
    }

    pub fn list_bytes(&self) -> usize {
        self.long_rows.iter().map(Buffer::byte_len).sum()
    }

    pub fn has_long_rows(&self) -> bool {
        self.list_bytes() > 0
    }

    /// Whether rows of quite different lengths each take a good share of the work.
    pub fn is_uneven(&self) -> bool {
        let [for_warps, for_blocks, _] = &*self.long_rows;
        !for_warps.is_empty() && !for_blocks.is_empty()
    }

    pub fn has_giant_rows(&self) -> bool {
        !self.long_rows[2].is_empty()
    }

    /// How many threads it has work for, if a `team` of them takes each entry.
    pub fn threads(&self, team: usize) -> usize {
        let for_long_rows = usize::from(self.has_long_rows()) * self.csr.entries() / AT_ONCE;
        (for_long_rows * team).max(self.csr.rows * (lanes(&self.csr) * team).min(WARP))
    }

    /// A kernel's `CsrLayout<T>`.
    pub fn argument(&self, scratch: &Scratch) -> Packed {
        let counts = self.long_rows.each_ref().map(Buffer::len);
        let (csr, rows, giants) = (&self.csr, self.csr.rows, counts[2]);
        let slots = usize::from(giants > 0) * (csr.entries() / piece(csr) + giants);
        let lanes_log2 = lanes(csr).ilog2() as usize;
        let narrow = |size: usize| size as u32;
        Packed::of(&[csr.starts.address(), csr.columns.address()])
            .and(&[csr.values.address()])
            .and(&self.long_rows.each_ref().map(Buffer::address))
            .and(&[scratch.partials.address(), scratch.arrivals.address()])
            .and(&[rows, csr.cols, lanes_log2, longest_plain(csr)].map(narrow))
            .and(&counts.map(narrow))
            .and(&[piece(csr), slots, self.has_runs.into()].map(narrow))
    }

    pub fn rows_on_cpu(&self, first: usize, x: &[T], width: usize, out: &mut [T]) {
        match width {
            1 => single_products(&self.csr, first, x, out),
            _ => interleaved_products(&self.csr, first, x, width, out),
        }
    }
}

fn has_gaps<T: Real>(call: &Call, csr: &Csr<T>) -> Result<bool> {
    let [rows, above] = [csr.rows, TURN].map(|size| size as u32);
    let args: [&dyn Arg; _] = [&*csr.starts, &*csr.columns, &rows, &above];
    let search = ("layout_find_gap", each_position(csr.entries()), &args[..]);
    Ok(search_on_gpu(call, search)?.is_some())
}

fn lanes<T: Real>(csr: &Csr<T>) -> usize {
    let mean = csr.entries() / csr.rows.max(1);
    match csr.rows >= LEAST_STREAMED_ROWS && mean <= LONGEST_STREAMED_MEAN {
        true => 1,
        false => mean.div_ceil(AT_ONCE).next_power_of_two().min(WARP),
    }
}

fn longest_plain<T: Real>(csr: &Csr<T>) -> usize {
    (lanes(csr) * LONGEST_FOR_WARP / WARP).max(TURN)
}

fn piece<T: Real>(csr: &Csr<T>) -> usize {
    csr.entries().div_ceil(MOST_PIECES).max(LEAST_PIECE)
}

/// Several sums run side by side, so that a long row does not wait for each addition.
fn single_products<T: Real>(csr: &Csr<T>, first: usize, x: &[T], out: &mut [T]) {
    let (columns, values) = (csr.columns.host(), csr.values.host());
    for (out, ends) in out.iter_mut().zip(csr.starts.host()[first..].windows(2)) {
        let range = ends[0] as usize..ends[1] as usize;
        let (column_groups, last_columns) = columns[range.clone()].as_chunks::<AT_ONCE>();
        let (value_groups, last_values) = values[range].as_chunks::<AT_ONCE>();
        let mut sums = [T::zero(); AT_ONCE];
        for (columns, values) in column_groups.iter().zip(value_groups) {
            for lane in 0..AT_ONCE {
                sums[lane] += values[lane] * x[columns[lane] as usize];
            }
        }
        let so_far = (sums[0] + sums[1]) + (sums[2] + sums[3]);
        let rest = last_columns.iter().zip(last_values);
        *out = rest.fold(so_far, |sum, (&j, &value)| sum + value * x[j as usize]);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn interleaved_products<T: Real>(csr: &Csr<T>, first: usize, x: &[T], width: usize, out: &mut [T]) {
    for (i, out) in (first..).zip(out.chunks_exact_mut(width)) {
        let done = in_groups::<T, 16>(csr.row(i), x, 0, out);
        let done = in_groups::<T, 4>(csr.row(i), x, done, out);
        in_groups::<T, 1>(csr.row(i), x, done, out);
    }
}

/// Fills `out` from `done` on in groups whose sums stay in registers, and says how far it got.
#[inline(always)]
fn in_groups<T: Real, const GROUP: usize>(
    (columns, values): (&[u32], &[T]),
    x: &[T],
    mut done: usize,
    out: &mut [T],
) -> usize {
    let width = out.len();
    while done + GROUP <= width {
        let mut sums = [T::zero(); GROUP];
        for (&j, &value) in columns.iter().zip(values) {
            let x = &x[j as usize * width + done..][..GROUP];
            sums.iter_mut()
                .zip(x)
                .for_each(|(sum, &x)| *sum += value * x);
        }
        out[done..done + GROUP].copy_from_slice(&sums);
        done += GROUP;
    }
    done
}
