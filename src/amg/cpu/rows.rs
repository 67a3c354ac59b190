//! Building a sparse matrix row by row on all threads, and adding up one row.

use crate::device::Call;
use crate::error::Result;
use crate::sparse::Csr;
use bytemuck::Pod;
use rayon::prelude::*;

/// The rows of a piece have about this many entries in the matrix that they are made from.
const PIECE_ENTRIES: usize = 1 << 14;
const PIECES_PER_THREAD: usize = 8;

/// Consecutive rows of a matrix under construction.
#[derive(Default)]
pub struct Piece<T> {
    ends: Vec<u32>,
    columns: Vec<u32>,
    values: Vec<T>,
}

impl<T> Piece<T> {
    #[inline]
    pub fn push(&mut self, column: u32, value: T) {
        self.columns.push(column);
        self.values.push(value);
    }
}

pub struct Outline {
    pub rows: usize,
    pub cols: usize,
    /// The entries that are read in all, by which the work is cut up.
    pub work: usize,
    pub most_entries: usize,
}

/// `row` pushes a row's entries, or gives up. `None` if it does, or if there are too many.
pub fn build_rows<T: Pod + Default + Send + Sync, State>(
    call: &Call,
    outline: Outline,
    state: impl Fn() -> State + Send + Sync,
    row: impl Fn(&mut State, usize, &mut Piece<T>) -> Option<()> + Sync,
) -> Result<Option<Csr<T>>> {
    let Outline { rows, cols, .. } = outline;
    let piece_rows = (PIECE_ENTRIES * rows / outline.work.max(1)).clamp(1, PIECE_ENTRIES);
    let batch_rows = piece_rows * PIECES_PER_THREAD * rayon::current_num_threads();
    let (mut pieces, mut entries) = (Vec::new(), 0);
    let mut reservation = call.reserve_host(rows * size_of::<u32>())?;
    for start in (0..rows).step_by(batch_rows) {
        let firsts = (start..rows.min(start + batch_rows)).into_par_iter();
        let batch = firsts.step_by(piece_rows).map_init(&state, |state, first| {
            let mut piece = Piece::default();
            for i in first..rows.min(first + piece_rows) {
                row(state, i, &mut piece)?;
                piece.ends.push(piece.columns.len() as u32);
            }
            piece.columns.shrink_to_fit();
            piece.values.shrink_to_fit();
            Some(piece)
        });
        let Some(batch) = batch.collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        let added: usize = batch.iter().map(|piece| piece.columns.len()).sum();
        entries += added;
        if entries > outline.most_entries {
            return Ok(None);
        }
        reservation.grow((added * (size_of::<u32>() + size_of::<T>())) as u64)?;
        pieces.extend(batch);
        call.checkpoint()?;
    }
    let mut starts = call.zeros::<u32>(rows + 1)?;
    let (mut columns, mut values) = (call.alloc(entries)?, call.alloc(entries)?);
    let (mut columns_left, mut values_left) = (columns.host_mut(), values.host_mut());
    let ends = starts.host_mut()[1..].chunks_mut(piece_rows);
    let places = pieces.into_iter().zip(ends).map(|(piece, ends)| {
        let (before, length) = (entries - columns_left.len(), piece.columns.len());
        let columns = columns_left.split_off_mut(..length).expect("counted");
        let values = values_left.split_off_mut(..length).expect("counted");
        (piece, before as u32, ends, columns, values)
    });
    let places: Vec<_> = places.collect();
    (places.into_par_iter()).for_each(|(piece, before, ends, columns, values)| {
        (ends.iter_mut().zip(&piece.ends)).for_each(|(end, own)| *end = before + own);
        columns.copy_from_slice(&piece.columns);
        values.copy_from_slice(&piece.values);
    });
    Ok(Some(Csr::new(rows, cols, starts, columns, values)))
}

/// A matrix's arrays as slices.
#[derive(Clone, Copy)]
pub struct Rows<'a, T> {
    starts: &'a [u32],
    columns: &'a [u32],
    values: &'a [T],
}

impl<'a, T: Pod> Rows<'a, T> {
    pub fn of(csr: &'a Csr<T>) -> Self {
        Self {
            starts: csr.starts.host(),
            columns: csr.columns.host(),
            values: csr.values.host(),
        }
    }

    #[inline(always)]
    pub fn range(&self, i: usize) -> std::ops::Range<usize> {
        self.starts[i] as usize..self.starts[i + 1] as usize
    }

    #[inline(always)]
    pub fn row(&self, i: usize) -> impl Iterator<Item = (usize, T)> + use<'a, T> {
        let range = self.range(i);
        let entries = self.columns[range.clone()].iter().zip(&self.values[range]);
        entries.map(|(&j, &value)| (j as usize, value))
    }
}

const SLOT_BITS: u32 = 14;
const SLOTS: usize = 1 << SLOT_BITS;
/// The most columns in one sum.
const CAPACITY: usize = SLOTS * 3 / 8;
const VACANT: u32 = u32::MAX;

/// A sum of sparse rows: a hash table so empty that its branch is always predicted.
pub struct RowSum {
    slots: Box<[(u32, f64); SLOTS]>,
    used: Box<[u16; SLOTS]>,
    count: usize,
}

impl RowSum {
    pub fn new() -> Self {
        Self {
            slots: (vec![(VACANT, 0.0); SLOTS].try_into()).expect("the length is right"),
            used: bytemuck::zeroed_box(),
            count: 0,
        }
    }

    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.count >= CAPACITY
    }

    /// Once it is full, only a few more columns may come.
    #[inline(always)]
    pub fn add(&mut self, column: usize, value: f64) {
        let column = column as u32;
        let mut slot = (column.wrapping_mul(0x9e37_79b1) >> (32 - SLOT_BITS)) as usize;
        while (self.slots[slot].0 ^ column).min(!self.slots[slot].0) != 0 {
            slot = (slot + 1) % SLOTS;
        }
        let (key, sum) = &mut self.slots[slot];
        self.used[self.count % SLOTS] = slot as u16;
        self.count += usize::from(*key == VACANT);
        (*key, *sum) = (column, *sum + value);
    }

    /// Empties it, and hands over the sums in the order in which their columns first came.
    #[inline(always)]
    pub fn drain(&mut self, mut take: impl FnMut(u32, f64)) {
        for &slot in &self.used[..std::mem::take(&mut self.count)] {
            let slot = &mut self.slots[slot as usize % SLOTS];
            let (column, sum) = std::mem::replace(slot, (VACANT, 0.0));
            take(column, sum);
        }
    }
}
