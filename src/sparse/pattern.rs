//! Where a matrix has entries: CSR without the values.

use super::Csr;
use super::shuffle::{find_first, tabulate};
use crate::device::{Arg, Buffer, Call, Launch, Span, SpanMut};
use crate::error::Result;
use rayon::prelude::*;
use std::ops::Range;
use std::sync::Arc;

/// As in `kernels/sparse_entries.cuh`.
const ENTRIES_PER_WARP: usize = 512;
pub const WARP: usize = 32;

/// The shape for a kernel that calls `for_each_position`.
pub fn each_position(entries: usize) -> Launch {
    Launch::each(entries.div_ceil(ENTRIES_PER_WARP) * WARP)
}

#[derive(Clone)]
pub struct Pattern {
    pub rows: usize,
    pub cols: usize,
    pub starts: Arc<Buffer<u32>>,
    pub columns: Arc<Buffer<u32>>,
}

impl Pattern {
    pub fn new([rows, cols]: [usize; 2], starts: Buffer<u32>, columns: Buffer<u32>) -> Self {
        Self {
            rows,
            cols,
            starts: Arc::new(starts),
            columns: Arc::new(columns),
        }
    }

    /// Entry k is at row `key / cols` and column `key % cols`, where `key` is `keys[picks[k]]` and
    /// rises with k. A missing array stands for 0, 1, 2 and so on.
    pub fn from_keys(
        call: &Call,
        [rows, cols]: [usize; 2],
        keys: Option<Span<u64>>,
        picks: Option<Span<u32>>,
    ) -> Result<Self> {
        let entries = picks.map_or(keys.map_or(0, |keys| keys.len()), |picks| picks.len());
        let (mut starts, mut columns) = (call.alloc(rows + 1)?, call.alloc(entries)?);
        if call.gpu().is_some() {
            let args: [&dyn Arg; _] = [&keys, &picks, &entries, &rows, &cols, &starts, &columns];
            let shape = Launch::each(entries.max(rows + 1));
            call.launch("matrix_unpack_keys", shape, &args)?;
            return Ok(Self::new([rows, cols], starts, columns));
        }
        let (keys, picks) = (keys.map(Span::host), picks.map(Span::host));
        let key = |k: usize| {
            let at = picks.map_or(k, |picks| picks[k] as usize);
            keys.map_or(at, |keys| keys[at] as usize)
        };
        tabulate(&mut columns, |k| (key(k) % cols) as u32);
        let mut k = 0;
        for (i, start) in starts.host_mut().iter_mut().enumerate() {
            while k < entries && key(k) < i * cols {
                k += 1;
            }
            *start = k as u32;
        }
        Ok(Self::new([rows, cols], starts, columns))
    }

    pub fn of<T>(csr: &Csr<T>) -> Self {
        Self {
            rows: csr.rows,
            cols: csr.cols,
            starts: csr.starts.clone(),
            columns: csr.columns.clone(),
        }
    }

    pub fn with_values(self, values: Buffer<f64>) -> Csr<f64> {
        assert_eq!(values.len(), self.entries());
        Csr {
            rows: self.rows,
            cols: self.cols,
            starts: self.starts,
            columns: self.columns,
            values: Arc::new(values),
        }
    }

    pub fn shape(&self) -> [usize; 2] {
        [self.rows, self.cols]
    }

    pub fn entries(&self) -> usize {
        self.columns.len()
    }

    pub fn launch(&self) -> Launch {
        each_position(self.entries())
    }

    /// The positions of a row's entries, on the CPU device.
    #[inline]
    pub fn range(&self, i: usize) -> Range<usize> {
        let starts = self.starts.host();
        starts[i] as usize..starts[i + 1] as usize
    }

    /// A row's columns, on the CPU device.
    #[inline]
    pub fn row(&self, i: usize) -> &[u32] {
        &self.columns.host()[self.range(i)]
    }

    /// Whether the columns rise along each row.
    pub fn is_canonical(&self, call: &Call) -> Result<bool> {
        let args: [&dyn Arg; _] = [&*self.starts, &*self.columns, &(self.rows as u32)];
        let kernel = ("matrix_find_unsorted_column", self.launch(), &args[..]);
        let unsorted = |i| !self.row(i).is_sorted_by(|left, right| left < right);
        Ok(find_first(call, kernel, self.rows, unsorted)?.is_none())
    }

    /// The row of each entry.
    pub fn expand_rows(&self, call: &Call) -> Result<Buffer<u32>> {
        let mut row = call.alloc(self.entries())?;
        if call.gpu().is_some() {
            let args: [&dyn Arg; _] = [&*self.starts, &(self.rows as u32), &row];
            call.launch("matrix_expand_rows", self.launch(), &args)?;
        } else {
            (0..self.rows).for_each(|i| row.host_mut()[self.range(i)].fill(i as u32));
        }
        Ok(row)
    }
}

/// The keys of [`Pattern::from_keys`], after `rank` has renumbered the rows and columns.
pub fn pack_keys(
    call: &Call,
    [row, col]: [Span<u32>; 2],
    rank: Option<Span<u32>>,
    cols: usize,
    keys: SpanMut<u64>,
) -> Result<()> {
    let len = keys.len();
    if call.gpu().is_some() {
        let args: [&dyn Arg; _] = [&row, &col, &rank, &len, &cols, &keys];
        return call.launch("matrix_pack_keys", Launch::each(len), &args);
    }
    let rank = rank.map(Span::host);
    let ranked = |&index: &u32| u64::from(rank.map_or(index, |rank| rank[index as usize]));
    let entries = (keys.into_host(), row.host(), col.host()).into_par_iter();
    entries.for_each(|(key, i, j)| *key = ranked(i) * cols as u64 + ranked(j));
    Ok(())
}
