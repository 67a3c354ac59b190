//! The passes that open and close a round on the CPU.

use super::recurrences::unit_for;
use super::sweep::{Vectors, sweep};
use crate::solver::state::{Norms, Rule, Slot};
use crate::solver::steps::{Block, Measurement, Proposal, Subject, Work, empty_row_size};
use crate::solver::store::Vector;
use crate::sparse::Matrix;
use rayon::prelude::*;

/// The rows that a thread measures at a time.
const ROWS: usize = 4096;

/// Where a row's first element of `block` lies in the user's array.
fn placing(matrix: &Matrix, block: Block) -> impl Fn(usize) -> usize + Sync {
    let order = matrix.order().map(|order| order.host());
    move |row| order.map_or(row, |order| order[row] as usize) * block.stride + block.first
}

pub fn import(work: &mut Work, block: Block, from: &[f64], to: Vector) {
    let (shape, place) = (work.store.shape, placing(work.matrix, block));
    let vectors = Vectors::of(work.store);
    sweep(shape, 0, |range, _| {
        // SAFETY: a sweep gives each range to one thread.
        let rows = unsafe { vectors.write(to, range.clone()) }.chunks_exact_mut(shape.width);
        for (row, values) in (range.start / shape.width..).zip(rows) {
            for (column, value) in values.iter_mut().enumerate() {
                *value = if column < block.count {
                    from[place(row) + column]
                } else {
                    0.0
                };
            }
        }
    });
}

pub fn export(work: &mut Work, rule: &Rule, proposal: &Proposal, block: Block, out: &mut [f64]) {
    let (shape, place) = (work.store.shape, placing(work.matrix, block));
    let vectors = Vectors::of(work.store);
    let states = vectors.store.states.host();
    sweep(shape, 0, |range, _| {
        let read = |vector| vectors.read(vector, range.clone());
        let (start, d, owed) = (
            proposal.start.map(read),
            read(proposal.d),
            proposal.owed.map(read),
        );
        // SAFETY: a sweep gives each range to one thread, and the trial is none of the others.
        let trial = unsafe { vectors.write(proposal.trial, range.clone()) };
        for (at, x) in trial.iter_mut().enumerate() {
            let state = &states[at & (shape.width - 1)];
            let owed = owed.filter(|_| state[Slot::Alpha] != 0.0);
            let correction = d[at] + owed.map_or(0.0, |owed| state[Slot::Alpha] * owed[at]);
            let sum = start.map_or(0.0, |start| start[at]) + correction / state[Slot::Scale];
            *x = match () {
                _ if state.figures.b.plain == 0.0 => 0.0,
                _ if rule.single != 0 => f64::from(sum as f32),
                _ => sum,
            };
        }
    });
    let rows = vectors
        .read(proposal.trial, 0..shape.len())
        .chunks_exact(shape.width);
    for (row, values) in rows.enumerate() {
        for (column, &value) in values[..block.count].iter().enumerate() {
            out[place(row) + column] = value;
        }
    }
}

/// A 2-norm that neither overflows nor underflows on the way.
fn norm(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let square: f64 = values.clone().map(|value| value * value).sum();
    if (1e-250..1e250).contains(&square) {
        return square.sqrt();
    }
    let unit = unit_for(
        values
            .clone()
            .fold(0.0, |largest: f64, value| largest.max(value.abs())),
    );
    values
        .map(|value| (value * unit).powi(2))
        .sum::<f64>()
        .sqrt()
        / unit
}

pub fn measure(work: &mut Work, of: &Measurement) {
    import(work, of.block, of.b.host(), of.r);
    let (shape, empty) = (work.store.shape, empty_row_size(work.matrix));
    let (vectors, maxima) = (Vectors::of(work.store), work.matrix.row_maxima.host());
    let measure_rows = |(part, maxima): (usize, &[f64])| -> Vec<[f64; 4]> {
        let range = part * ROWS * shape.width..(part * ROWS + maxima.len()) * shape.width;
        // SAFETY: each part has its own range, and r is neither x nor A x.
        let r = unsafe { vectors.write(of.r, range.clone()) };
        let x = of.product.map_or(&[][..], |(x, ax)| {
            r.iter_mut()
                .zip(vectors.read(ax, range.clone()))
                .for_each(|(r, ax)| *r -= ax);
            vectors.read(x, range.clone())
        });
        let sizes = maxima
            .iter()
            .map(|&size| if size != 0.0 { size } else { empty });
        let of_column = |column| {
            let r = r.iter().copied().skip(column).step_by(shape.width);
            let error = (x.iter().skip(column).step_by(shape.width)).map(|x| of.rule.rounding * x);
            [
                norm(r.clone()),
                norm(r.zip(sizes.clone()).map(|(r, size)| r / size)),
                norm(
                    error
                        .clone()
                        .zip(sizes.clone())
                        .map(|(error, size)| error * size),
                ),
                norm(error),
            ]
        };
        (0..shape.width).map(of_column).collect()
    };
    let parts: Vec<_> = maxima
        .par_chunks(ROWS)
        .enumerate()
        .map(measure_rows)
        .collect();
    for (column, state) in work.store.states.host_mut().iter_mut().enumerate() {
        let total = |which: usize| norm(parts.iter().map(|part| part[column][which]));
        let [norms, floor] = [0, 2].map(|first| Norms {
            plain: total(first),
            scaled: total(first + 1),
        });
        state.figures.floor = floor;
        if of.product.is_none() {
            state.figures.b = norms;
        }
        match of.subject {
            Subject::RightSide => {}
            Subject::Trial => state.figures.trial = norms,
            Subject::Start => {
                state.figures.start = norms;
                state.open_round(of.rule, &of.orders[column]);
                work.store.pulses.host_mut()[column] = state.take_pulse();
            }
        }
    }
}
