//! Sparse approximate inverse factors, and the dense inverse of the coarsest level.

use super::Cpu;
use super::rows::{Outline, Piece, Rows, build_rows};
use crate::amg::source::Source;
use crate::amg::steps::{
    Dense, FactorPattern, GREATEST_INVERSE, Inverses, LEAST_FACTOR_PIVOT, NEGATIVE_PIVOT,
    NULL_PIVOT, longest_plain_row,
};
use crate::device::{Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::Csr;

const WIDEST: usize = FactorPattern::STANDALONE.most + 1;

impl Inverses for Cpu {
    fn factor(
        &self,
        call: &Call,
        a: &Csr<f32>,
        pattern: FactorPattern,
        transposed: bool,
    ) -> Result<Csr<f32>> {
        let outline = Outline {
            rows: a.rows,
            cols: a.rows,
            work: a.entries(),
            most_entries: usize::MAX,
        };
        let (rows, longest) = (Rows::of(a), longest_plain_row(a) as usize);
        let plain = |i: usize| rows.range(i).len() <= longest;
        let state = || (Vec::new(), [[0.0; WIDEST]; WIDEST]);
        let factor = build_rows(call, outline, state, |(chosen, local), i, piece| {
            chosen.clear();
            if plain(i) {
                let earlier = rows.row(i).take_while(|&(j, _)| j < i);
                chosen.extend(earlier.filter(|&(j, v)| v.abs() > pattern.threshold && plain(j)));
            }
            if chosen.len() > pattern.most {
                chosen.sort_by(|a, b| b.1.abs().total_cmp(&a.1.abs()));
                chosen.truncate(pattern.most);
            }
            chosen.push((i, 1.0));
            for (row, &(j, _)) in local.iter_mut().zip(&*chosen) {
                for (entry, &(k, _)) in row.iter_mut().zip(&*chosen) {
                    let (j, k) = if transposed { (k, j) } else { (j, k) };
                    *entry = a.entry(j, k).map_or(0.0, f64::from);
                }
            }
            push_solution(local, chosen, piece);
            Some(())
        })?;
        Ok(factor.expect("no row gives up"))
    }

    fn invert(&self, call: &Call, of: &Source) -> Result<Option<Dense>> {
        let (n, scale, mass) = (of.a.rows, of.weights.scale.host(), of.weights.mass.host());
        let mut values = call.zeros::<f64>(n * n)?;
        let inverse = values.host_mut();
        for (i, row) in inverse.chunks_exact_mut(n).enumerate() {
            (Rows::of(&of.a).row(i)).for_each(|(j, entry)| row[j] = scale[i] * scale[j] * entry);
        }
        for k in 0..n {
            let pivot = match inverse[k * n + k] {
                pivot if pivot > NULL_PIVOT * (mass[k] * scale[k] * scale[k]) => pivot,
                pivot if pivot >= NEGATIVE_PIVOT => 1.0,
                _ if of.symmetric => return Ok(None),
                pivot => pivot,
            };
            eliminate(inverse, n, k, pivot);
            call.checkpoint()?;
        }
        let sound = inverse.iter().all(|value| value.abs() <= GREATEST_INVERSE);
        Ok(sound.then_some(Dense {
            rows: n,
            stride: n,
            values,
        }))
    }

    fn dense_product(&self, _: &Call, a: &Dense, x: Span<f32>, y: SpanMut<f32>) -> Result<()> {
        let width = x.len() / a.rows;
        let mut column = vec![0.0; a.rows];
        let y = y.into_host();
        for c in 0..width {
            let values = x.host()[c..].iter().step_by(width);
            (column.iter_mut().zip(values)).for_each(|(to, &from)| *to = from.into());
            for (i, row) in a.values.host().chunks_exact(a.stride).enumerate() {
                y[i * width + c] = super::vectors::dot(row, &column) as f32;
            }
        }
        Ok(())
    }
}

/// Solves the local system for its last unit vector. A poor pivot leaves the row to Jacobi.
fn push_solution(
    local: &mut [[f64; WIDEST]; WIDEST],
    chosen: &[(usize, f32)],
    piece: &mut Piece<f32>,
) {
    let last = chosen.len() - 1;
    for k in 0..=last {
        let (above, below) = local[..=last].split_at_mut(k + 1);
        let pivot_row = &above[k];
        let sound = pivot_row[k] > LEAST_FACTOR_PIVOT;
        if !sound {
            return piece.push(chosen[last].0 as u32, 1.0);
        }
        for row in below {
            let ratio = row[k] / pivot_row[k];
            (k + 1..=last).for_each(|j| row[j] -= ratio * pivot_row[j]);
        }
    }
    let mut solution = [0.0; WIDEST];
    solution[last] = local[last][last].sqrt().recip();
    for k in (0..last).rev() {
        let sum: f64 = (k + 1..=last).map(|j| local[k][j] * solution[j]).sum();
        solution[k] = -sum / local[k][k];
    }
    for (&(j, _), value) in chosen.iter().zip(solution) {
        piece.push(j as u32, value as f32);
    }
}

/// One step of Gauss-Jordan inversion in place.
#[multiversion::multiversion(targets = "simd")]
fn eliminate(matrix: &mut [f64], n: usize, k: usize, pivot: f64) {
    let (above, rest) = matrix.split_at_mut(k * n);
    let (pivot_row, below) = rest.split_at_mut(n);
    pivot_row[k] = 1.0;
    pivot_row.iter_mut().for_each(|value| *value /= pivot);
    for row in above.chunks_exact_mut(n).chain(below.chunks_exact_mut(n)) {
        let ratio = std::mem::take(&mut row[k]);
        if ratio != 0.0 {
            for (value, pivot_value) in row.iter_mut().zip(&*pivot_row) {
                *value -= ratio * pivot_value;
            }
        }
    }
}
