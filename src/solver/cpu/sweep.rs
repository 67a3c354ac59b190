//! Passes over vectors on the CPU.
//!
//! Threads take fixed ranges, and go through them in chunks that stay in the first cache. Elements
//! come in groups of 16 lanes, and each lane belongs to one column, since a width divides 16.

use super::recurrences::Sums;
use crate::dtype::{Element, Real};
use crate::solver::state::State;
use crate::solver::steps::{Pass, empty_row_size};
use crate::solver::store::{Shape, Store, Vector};
use crate::sparse::Matrix;
use multiversion::multiversion;
use rayon::prelude::*;
use std::ops::Range;

const LANES: usize = 16;
const CHUNK: usize = 512;
const TASK: usize = 16 * CHUNK;

pub type Lanes = [f64; LANES];

/// Runs `chunk` over a vector's length, and adds up what it leaves in `count` sums a column.
pub fn sweep(
    shape: Shape,
    count: usize,
    chunk: impl Fn(Range<usize>, &mut [Lanes]) + Sync,
) -> Vec<Lanes> {
    let task = |index: usize| {
        let (mut sums, end) = (
            vec![[0.0; LANES]; count],
            shape.len().min((index + 1) * TASK),
        );
        for start in (index * TASK..end).step_by(CHUNK) {
            chunk(start..end.min(start + CHUNK), &mut sums);
        }
        sums
    };
    let tasks: Vec<_> = (0..shape.len().div_ceil(TASK))
        .into_par_iter()
        .map(task)
        .collect();
    let mut totals = vec![[0.0; LANES]; count];
    for (total, sums) in tasks.iter().flat_map(|sums| sums.iter().enumerate()) {
        for (lane, sum) in sums.iter().enumerate() {
            totals[total][lane & (shape.width - 1)] += sum;
        }
    }
    totals
}

pub fn sums_of(totals: &[Lanes], column: usize) -> Sums {
    Sums {
        dot: totals[0][column],
        square: totals[1][column],
        scaled_square: totals[2][column],
    }
}

pub fn per_lane<T>(states: &[State], value: impl Fn(usize, &State) -> T) -> [T; LANES] {
    std::array::from_fn(|lane| value(lane % states.len(), &states[lane % states.len()]))
}

/// A store's vectors, for threads to share by taking different ranges.
pub struct Vectors<'a> {
    pub store: &'a Store,
}

pub enum Elements<'a> {
    Double(&'a mut [f64]),
    Single(&'a mut [f32]),
}

impl<'a> Vectors<'a> {
    pub fn of(store: &'a mut Store) -> Self {
        Self { store }
    }

    fn place(&self, vector: Vector, range: Range<usize>) -> Range<usize> {
        let start = vector.index() * self.store.shape.pitch();
        start + range.start..start + range.end
    }

    /// For a vector of f64 that the sweep does not write.
    pub fn read(&self, vector: Vector, range: Range<usize>) -> &[f64] {
        assert!(matches!(vector, Vector::Double(_)));
        self.store
            .doubles
            .span()
            .slice(self.place(vector, range))
            .host()
    }

    /// # Safety
    /// Nothing else uses that range of that vector while the result lives.
    pub unsafe fn take(&self, vector: Vector, range: Range<usize>) -> Elements<'_> {
        let (store, place) = (self.store, self.place(vector, range));
        // SAFETY: `of` borrowed the whole store, and the rest is the caller's promise.
        unsafe {
            match vector {
                Vector::Double(_) => Elements::Double(store.doubles.leased_mut(place).into_host()),
                Vector::Single(_) => Elements::Single(store.singles.leased_mut(place).into_host()),
            }
        }
    }

    /// # Safety
    /// As for [`Self::take`].
    #[expect(clippy::mut_from_ref)]
    pub unsafe fn write(&self, vector: Vector, range: Range<usize>) -> &mut [f64] {
        assert!(matches!(vector, Vector::Double(_)));
        // SAFETY: as in `take`.
        unsafe { self.store.doubles.leased_mut(self.place(vector, range)) }.into_host()
    }
}

macro_rules! either {
    ($elements:expr, $name:ident => $body:expr) => {
        match $elements {
            Elements::Double($name) => $body,
            Elements::Single($name) => $body,
        }
    };
}

#[inline(always)]
pub fn by_lanes<A, B: Copy>(a: &mut [A], b: &[B], each: impl Fn(usize, &mut A, B)) {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks_mut::<LANES>(), b.as_chunks::<LANES>());
    for (a, b) in a.iter_mut().zip(b) {
        for lane in 0..LANES {
            each(lane, &mut a[lane], b[lane]);
        }
    }
    for (lane, (a, &b)) in a_rest.iter_mut().zip(b_rest).enumerate() {
        each(lane, a, b);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub fn add_products<T: Real>(sums: &mut Lanes, a: &[f64], b: &[T]) {
    let ((a, a_rest), (b, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut own = *sums;
    for (a, b) in a.iter().zip(b) {
        for lane in 0..LANES {
            own[lane] += a[lane] * b[lane].as_f64();
        }
    }
    *sums = own;
    for (sum, (a, b)) in sums.iter_mut().zip(a_rest.iter().zip(b_rest)) {
        *sum += a * b.as_f64();
    }
}

/// Combines each element with its row's number.
#[inline(always)]
fn by_rows(values: &mut [f64], rows: &[f64], width: usize, each: impl Fn(f64, f64) -> f64) {
    if width == 1 {
        values
            .iter_mut()
            .zip(rows)
            .for_each(|(value, &row)| *value = each(*value, row));
        return;
    }
    for (values, &row) in values.chunks_exact_mut(width).zip(rows) {
        values
            .iter_mut()
            .for_each(|value| *value = each(*value, row));
    }
}

/// A pass, with its columns' coefficients spread over the lanes.
pub struct Spread<'a> {
    pass: Pass<'a>,
    coefficients: [Lanes; 3],
    running: [bool; LANES],
    weights: Option<Lanes>,
    matrix: &'a Matrix,
}

impl<'a> Spread<'a> {
    pub fn new(pass: Pass<'a>, matrix: &'a Matrix, states: &[State]) -> Self {
        let coefficients = std::array::from_fn(|index| match pass.terms.get(index) {
            Some(term) => per_lane(states, |_, state| term.factor * state[term.slot]),
            None => [0.0; LANES],
        });
        let watched = pass.is_residual && states.iter().any(|state| state.watching != 0);
        let weight = |_, state: &State| {
            if state.watching != 0 {
                state.weight
            } else {
                0.0
            }
        };
        Self {
            pass,
            coefficients,
            running: per_lane(states, |_, state| state.is_running()),
            weights: watched.then(|| per_lane(states, weight)),
            matrix,
        }
    }
}

/// Runs passes one after another over a chunk.
///
/// # Safety
/// Nothing else uses this range of their vectors meanwhile.
#[multiversion(targets("x86_64+avx2"))]
pub unsafe fn run_passes(
    passes: &[Spread<'_>],
    vectors: &Vectors<'_>,
    range: Range<usize>,
    sums: &mut [Lanes],
) {
    let width = vectors.store.shape.width;
    let (first_row, mut room) = (range.start / width, [0.0; CHUNK]);
    let values = &mut room[..range.len()];
    // SAFETY: the caller's promise, and each result below is dropped before the next is taken.
    let take = |vector| unsafe { vectors.take(vector, range.clone()) };
    for spread in passes {
        let pass = &spread.pass;
        for (index, (term, &c)) in pass.terms.iter().zip(&spread.coefficients).enumerate() {
            either!(take(term.vector), from => match index {
                0 => by_lanes(values, from, |lane, value, from| *value = c[lane] * from.as_f64()),
                _ => by_lanes(values, from, |lane, value, from| *value += c[lane] * from.as_f64()),
            });
            if let (0, Some(scales)) = (index, pass.row_scale) {
                by_rows(
                    values,
                    &scales.host()[first_row..],
                    width,
                    |value, scale| value * scale,
                );
            }
        }
        if let Some(with) = pass.with {
            either!(take(with), with => add_products(&mut sums[0], values, with));
        }
        if let Some(out) = pass.out {
            either!(take(out), out => store(out, values, spread.running));
        }
        if pass.is_residual || pass.step != Default::default() {
            add_products(&mut sums[1], values, values);
        }
        if let Some(weights) = spread.weights {
            let (sizes, empty) = (
                spread.matrix.row_maxima.host(),
                empty_row_size(spread.matrix),
            );
            for group in values.chunks_mut(LANES) {
                group
                    .iter_mut()
                    .zip(weights)
                    .for_each(|(value, weight)| *value *= weight);
            }
            by_rows(values, &sizes[first_row..], width, |value, size| {
                value / if size != 0.0 { size } else { empty }
            });
            add_products(&mut sums[2], values, values);
        }
    }
}

#[inline(always)]
fn store<T: Real>(out: &mut [T], values: &[f64], running: [bool; LANES]) {
    if running == [true; LANES] {
        return by_lanes(out, values, |_, out, value| *out = T::from_f64(value));
    }
    by_lanes(out, values, |lane, out, value| {
        *out = if running[lane] {
            T::from_f64(value)
        } else {
            *out
        }
    });
}
