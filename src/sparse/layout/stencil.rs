//! Diagonals with few kinds of row, as constant coefficients give: a byte a row picks its values
//! from a table.

use super::diagonals::{padded, term_key};
use super::narrow;
use super::outline::{SMALL_SET_WORDS, is_shifted, strides};
use crate::device::{Arg, Buffer, Call, Launch};
use crate::dtype::Real;
use crate::error::Result;
use crate::sparse::{Csr, Packed};
use multiversion::multiversion;
use std::collections::HashMap;
use std::sync::Arc;

/// As in `kernels/layout_diagonals.cuh`.
const MOST_POINTS: usize = 32;
const MOST_KINDS: usize = 256;
const TERM_GROUP: usize = 8;
/// With fewer rows, the table is hardly smaller than the diagonals.
const LEAST_ROWS: usize = 4 * MOST_KINDS;

pub struct Stencil<T> {
    pub offsets: Vec<i32>,
    table: Buffer<T>,
    kinds: Arc<Buffer<u8>>,
    cols: usize,
}

impl<T: Real> Stencil<T> {
    /// `None` if there are too many kinds of row.
    pub fn new(call: &Call, csr: &Csr<T>, offsets: &[i32]) -> Result<Option<Self>> {
        if offsets.len() > MOST_POINTS || csr.rows < LEAST_ROWS {
            return Ok(None);
        }
        let mut table = call.zeros(MOST_KINDS * offsets.len().next_multiple_of(TERM_GROUP))?;
        let mut kinds = call.alloc(csr.rows)?;
        let on_gpu = call.gpu().is_some();
        if !on_gpu && !find_kinds_on_cpu(csr, offsets, table.host_mut(), kinds.host_mut()) {
            return Ok(None);
        }
        let stencil = Self {
            offsets: offsets.to_vec(),
            table,
            kinds: Arc::new(kinds),
            cols: csr.cols,
        };
        Ok((!on_gpu || stencil.find_kinds_on_gpu(call, csr)?).then_some(stencil))
    }

    fn find_kinds_on_gpu(&self, call: &Call, csr: &Csr<T>) -> Result<bool> {
        let set = call.zeros::<u64>(SMALL_SET_WORDS)?;
        let kernel = format!("layout_find_kinds_{}", T::DTYPE);
        let gathering = strides(csr.rows).map(|stride| (stride, 0u32));
        for (stride, assigns) in gathering.chain([(1, 1)]) {
            let args: [&dyn Arg; _] = [&csr.view(), &self.argument(), &stride, &assigns, &set];
            let shape = Launch::each(csr.rows.div_ceil(stride as usize));
            call.launch(&kernel, shape, &args)?;
        }
        let [count, failed] = call.read_status(set.span().cast::<[u32; 2]>())?;
        Ok(count as usize <= MOST_KINDS && failed == 0)
    }

    pub fn to_f32(&self, call: &Call, scale: f64) -> Result<Stencil<f32>> {
        Ok(Stencil {
            offsets: self.offsets.clone(),
            table: narrow(call, self.table.span(), scale)?,
            kinds: self.kinds.clone(),
            cols: self.cols,
        })
    }

    pub fn bytes(&self) -> usize {
        self.table.byte_len() + self.kinds.byte_len()
    }

    /// A kernel's `StencilLayout<T>`.
    pub fn argument(&self) -> Packed {
        let table_width = self.table.len() / MOST_KINDS;
        let sizes = [self.kinds.len(), self.cols, self.offsets.len(), table_width];
        Packed::of(&[self.table.address(), self.kinds.address()])
            .and(&sizes.map(|size| size as u32))
            .and(&padded::<MOST_POINTS>(&self.offsets))
    }

    pub fn rows_on_cpu(&self, first: usize, x: &[T], width: usize, out: &mut [T]) {
        stencil_rows(self, first, x, width, out);
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn stencil_rows<T: Real>(stencil: &Stencil<T>, first: usize, x: &[T], width: usize, out: &mut [T]) {
    let (table, table_width) = (stencil.table.host(), stencil.table.len() / MOST_KINDS);
    let kinds = &stencil.kinds.host()[first..][..out.len() / width];
    let (mut start, mut terms) = (first, [(0, T::zero()); MOST_POINTS]);
    for run in kinds.chunk_by(u8::eq) {
        let (weights, mut count) = (&table[run[0] as usize * table_width..], 0);
        // Where a diagonal leaves the matrix, the row's kind has a zero for it.
        for (&offset, &weight) in stencil.offsets.iter().zip(weights) {
            let column = start.wrapping_add_signed(offset as isize);
            terms[count] = (column.wrapping_mul(width), weight);
            count += usize::from(!weight.is_zero());
        }
        let terms = &terms[..count];
        let sums = &mut out[(start - first) * width..][..run.len() * width];
        match sums.len() {
            32.. => add_terms::<T, 32>(terms, x, sums),
            16.. => add_terms::<T, 16>(terms, x, sums),
            4.. => add_terms::<T, 4>(terms, x, sums),
            _ => add_terms::<T, 1>(terms, x, sums),
        }
        start += run.len();
    }
}

/// Each term is where it starts in x, and its weight. A group's sums stay in registers, and the last
/// group overlaps the one before.
#[inline(always)]
fn add_terms<T: Real, const GROUP: usize>(terms: &[(usize, T)], x: &[T], out: &mut [T]) {
    for first in (0..out.len()).step_by(GROUP) {
        let (first, mut sums) = (first.min(out.len() - GROUP), [T::zero(); GROUP]);
        for &(start, value) in terms {
            let x = &x[start + first..][..GROUP];
            for (sum, &x) in sums.iter_mut().zip(x) {
                *sum += value * x;
            }
        }
        out[first..][..GROUP].copy_from_slice(&sums);
    }
}

fn find_kinds_on_cpu<T: Real>(
    csr: &Csr<T>,
    offsets: &[i32],
    table: &mut [T],
    kinds: &mut [u8],
) -> bool {
    let (table_width, mut known) = (table.len() / MOST_KINDS, HashMap::new());
    for i in 0..csr.rows {
        let (columns, values) = csr.row(i);
        if i > 0 && csr.row(i - 1).1 == values && is_shifted(csr.row(i - 1).0, columns) {
            kinds[i] = kinds[i - 1];
            continue;
        }
        let mut row = [T::zero(); MOST_POINTS];
        for (&j, &value) in columns.iter().zip(values).filter(|(_, v)| !v.is_zero()) {
            let key = term_key(j as i32 - i as i32);
            row[offsets.partition_point(|&offset| term_key(offset) < key)] = value;
        }
        let (row, next) = (&row[..table_width], known.len());
        let bytes = bytemuck::cast_slice::<T, u8>(row).to_vec();
        let Ok(kind) = u8::try_from(*known.entry(bytes).or_insert(next)) else {
            return false;
        };
        table[kind as usize * table_width..][..table_width].copy_from_slice(row);
        kinds[i] = kind;
    }
    true
}
