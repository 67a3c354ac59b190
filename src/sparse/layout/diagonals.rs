//! Matrices whose entries lie on a few diagonals, and so need no column indices. A symmetric one
//! keeps only those from the main diagonal up.

use super::narrow;
use crate::device::{Arg, Buffer, Call, Launch};
use crate::dtype::Real;
use crate::error::Result;
use crate::sparse::{Csr, Packed};
use multiversion::multiversion;
use rayon::prelude::*;
use std::ops::Range;

/// As in `kernels/layout_diagonals.cuh`.
pub const MOST_DIAGONALS: usize = 128;
/// Each diagonal starts on a cache line.
const ALIGNMENT: usize = 32;

pub struct Diagonals<T> {
    pub offsets: Vec<i32>,
    /// Row i's entry on diagonal t is at `places[t] + i`, which wraps.
    places: Vec<u32>,
    pub values: Buffer<T>,
    pub upper_only: bool,
    shape: [usize; 2],
}

/// Terms go 0, -1, 1, -2, 2 and so on. A symmetric matrix's two reads of a value are then close in
/// time, and the second comes from the cache.
pub fn term_key(offset: i32) -> u32 {
    (offset << 1 ^ offset >> 31) as u32
}

/// Offsets as a kernel takes them, filled up with one that misses every column.
pub fn padded<const N: usize>(offsets: &[i32]) -> [i32; N] {
    std::array::from_fn(|term| offsets.get(term).copied().unwrap_or(i32::MIN))
}

/// Those of `rows` that meet a diagonal inside the matrix.
fn crossing(rows: &Range<usize>, offset: i32, cols: usize) -> Range<usize> {
    let clamp = |i: i64| i.clamp(rows.start as i64, rows.end as i64) as usize;
    clamp(-i64::from(offset))..clamp(cols as i64 - i64::from(offset))
}

/// How many values this many whole diagonals hold.
pub fn places(diagonals: usize, rows: usize) -> usize {
    diagonals * rows.next_multiple_of(ALIGNMENT)
}

impl<T: Real> Diagonals<T> {
    pub fn new(call: &Call, csr: &Csr<T>, offsets: &[i32], upper_only: bool) -> Result<Self> {
        let stride = places(1, csr.rows);
        let home = |offset: i32| if upper_only { offset.abs() } else { offset };
        let mut stored: Vec<i32> = offsets.iter().map(|&offset| home(offset)).collect();
        stored.dedup();
        let place = |&offset: &i32| {
            let before = stored.iter().take_while(|&&other| other != home(offset));
            let shift = if home(offset) == offset { 0 } else { offset };
            ((before.count() * stride) as u32).wrapping_add_signed(shift)
        };
        let mut layout = Self {
            places: offsets.iter().map(place).collect(),
            values: call.zeros(stored.len() * stride)?,
            offsets: offsets.to_vec(),
            upper_only,
            shape: [csr.rows, csr.cols],
        };
        if call.gpu().is_some() {
            let args: [&dyn Arg; _] = [&csr.view(), &layout.argument(), &u32::from(upper_only)];
            let kernel = format!("layout_fill_diagonals_{}", T::DTYPE);
            call.launch(&kernel, Launch::each(csr.rows), &args)?;
        } else {
            fill_on_cpu(csr, &stored, layout.values.host_mut());
        }
        Ok(layout)
    }

    pub fn to_f32(&self, call: &Call, scale: f64) -> Result<Diagonals<f32>> {
        Ok(Diagonals {
            offsets: self.offsets.clone(),
            places: self.places.clone(),
            values: narrow(call, self.values.span(), scale)?,
            upper_only: self.upper_only,
            shape: self.shape,
        })
    }

    /// A kernel's `DiagonalsLayout<T>`.
    pub fn argument(&self) -> Packed {
        let [rows, cols] = self.shape;
        Packed::of(&[self.values.address()])
            .and(&[rows, cols, self.offsets.len(), 0].map(|size| size as u32))
            .and(&padded::<MOST_DIAGONALS>(&self.offsets))
            .and(&padded::<MOST_DIAGONALS>(bytemuck::cast_slice(
                &self.places,
            )))
    }

    pub fn rows_on_cpu(&self, first: usize, x: &[T], width: usize, out: &mut [T]) {
        let rows = first..first + out.len() / width;
        out.fill(T::zero());
        for (&offset, &place) in self.offsets.iter().zip(&self.places) {
            let part = crossing(&rows, offset, self.shape[1]);
            if part.is_empty() {
                continue;
            }
            let values = &self.values.host()[place.wrapping_add(part.start as u32) as usize..];
            let x = &x[part.start.wrapping_add_signed(offset as isize) * width..];
            let sums = &mut out[(part.start - first) * width..(part.end - first) * width];
            add_products(sums, values, x, width);
        }
    }
}

/// A zero stands for no entry, so it must not let an infinity or a NaN of x through.
#[multiversion(targets("x86_64+avx2"))]
fn add_products<T: Real>(sums: &mut [T], values: &[T], x: &[T], width: usize) {
    if width == 1 {
        for ((sum, &value), &x) in sums.iter_mut().zip(values).zip(x) {
            *sum += value * if value == T::zero() { T::zero() } else { x };
        }
        return;
    }
    let rows = sums.chunks_exact_mut(width).zip(x.chunks_exact(width));
    for ((sums, x), &value) in rows.zip(values).filter(|(_, value)| !value.is_zero()) {
        sums.iter_mut()
            .zip(x)
            .for_each(|(sum, &x)| *sum += value * x);
    }
}

/// Each thread has a range of rows, and so a piece of every diagonal.
fn fill_on_cpu<T: Real>(csr: &Csr<T>, stored: &[i32], values: &mut [T]) {
    let stride = values.len() / stored.len();
    let share = stride.div_ceil(4 * rayon::current_num_threads());
    let mut pieces: Vec<Vec<&mut [T]>> = Vec::new();
    pieces.resize_with(stride.div_ceil(share), Vec::new);
    for diagonal in values.chunks_mut(stride) {
        let parts = pieces.iter_mut().zip(diagonal.chunks_mut(share));
        parts.for_each(|(piece, part)| piece.push(part));
    }
    let keys: Vec<u32> = stored.iter().map(|&offset| term_key(offset)).collect();
    pieces
        .into_par_iter()
        .enumerate()
        .for_each(|(at, mut piece)| {
            for i in at * share..csr.rows.min((at + 1) * share) {
                let (columns, values) = csr.row(i);
                for (&j, &value) in columns.iter().zip(values) {
                    if let Ok(diagonal) = keys.binary_search(&term_key(j as i32 - i as i32)) {
                        piece[diagonal][i - at * share] = value;
                    }
                }
            }
        });
}
