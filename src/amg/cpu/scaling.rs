//! Diagonal scaling, and the profile of a matrix's rows.

use super::rows::Rows;
use super::{CHUNK, Cpu, for_each_row_mut, tabulate};
use crate::amg::drift::{
    ANCHOR_EXCESS, DRIFT_LIMIT, DRIFT_UNITS, Drift, NEGLIGIBLE_EXCESS, Profile,
};
use crate::amg::source::Source;
use crate::amg::steps::{
    DiagonalRange, GREATEST_ENTRY, Mass, NULL_PIVOT, Scaling, Survey, TIGHT, Weights, mix,
};
use crate::device::{Buffer, Call, Span};
use crate::error::Result;
use crate::sparse::{Csr, Matrix};
use rayon::prelude::*;
use std::sync::Arc;

impl Scaling for Cpu {
    fn diagonal_range(&self, _: &Call, matrix: &Matrix) -> Result<DiagonalRange> {
        let mut range = DiagonalRange {
            least: f64::INFINITY,
            greatest: 0.0,
            has_gap: false,
        };
        for (entry, &largest) in matrix.diagonal.host().iter().zip(matrix.row_maxima.host()) {
            match entry.abs() {
                0.0 => range.has_gap |= largest > 0.0,
                size => {
                    (range.least, range.greatest) =
                        (range.least.min(size), range.greatest.max(size))
                }
            }
        }
        Ok(range)
    }

    fn negated(&self, call: &Call, values: Span<f64>) -> Result<Buffer<f64>> {
        let values = values.host();
        tabulate(call, values.len(), |at| -values[at])
    }

    fn weigh(&self, call: &Call, a: &Csr<f64>, mass: Mass) -> Result<Weights> {
        let diagonal = tabulate(call, a.rows, |i| a.entry(i, i).unwrap_or(0.0))?;
        let diagonal = diagonal.host();
        let mass = tabulate(call, a.rows, |i| match mass {
            Mass::Diagonal(stand_in) if diagonal[i] == 0.0 => stand_in,
            Mass::Diagonal(_) => diagonal[i],
            Mass::Restricted(r, finer) => {
                let (weights, finer) = (Rows::of(r).row(i), finer.host());
                let terms = weights.map(|(k, weight)| f64::from(weight).powi(2) * finer[k]);
                terms.sum::<f64>().min(f64::MAX)
            }
        })?;
        let masses = mass.host();
        let scale = tabulate(call, a.rows, |i| {
            let sound = diagonal[i] > NULL_PIVOT * masses[i];
            if sound { diagonal[i] } else { masses[i] }.sqrt().recip()
        })?;
        let scale = Arc::new(scale);
        Ok(Weights { mass, scale })
    }

    fn scaled_matrix(
        &self,
        call: &Call,
        a: &Csr<f64>,
        scale: Span<f64>,
        factor: f64,
    ) -> Result<(Csr<f32>, Survey)> {
        let scale = scale.host();
        let scaled = map_entries(call, a, |i, j, entry| scale[i] * scale[j] * entry * factor)?;
        let rows = Rows::of(&scaled);
        let counts = (0..a.rows).into_par_iter().with_min_len(CHUNK).map(|i| {
            rows.row(i).fold([0; 2], |[wild, tight], (j, entry)| {
                let tame = entry.abs() <= GREATEST_ENTRY as f32;
                let is_tight = (j < i) & (entry.abs() > TIGHT);
                [wild + u32::from(!tame), tight + u32::from(is_tight)]
            })
        });
        let [wild, tight] = counts.reduce(|| [0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
        Ok((scaled, Survey { wild, tight }))
    }

    fn scaled_transfer(
        &self,
        call: &Call,
        transfer: &Csr<f32>,
        rows: Span<f64>,
        cols: Span<f64>,
    ) -> Result<Csr<f32>> {
        let (rows, cols) = (rows.host(), cols.host());
        map_entries(call, transfer, |i, j, weight| {
            match rows.len() < cols.len() {
                true => f64::from(weight) * (rows[i] / cols[j]),
                false => f64::from(weight) * (cols[j] / rows[i]),
            }
        })
    }

    fn profile(&self, call: &Call, of: &Source) -> Result<Buffer<Profile>> {
        let (rows, diagonal) = (Rows::of(&of.a), of.weights.mass.host());
        let negligible = NEGLIGIBLE_EXCESS / of.a.rows as f64;
        tabulate(call, of.a.rows, |i| {
            let (mut sum, mut shape) = (0.0, 0.0);
            for (j, entry) in rows.row(i) {
                let sign = f64::from(mix(j as u32) & 2) - 1.0;
                sum += entry;
                shape += if j == i { 0.0 } else { sign * entry };
            }
            Profile {
                size: diagonal[i].log2() as f32,
                shape: (shape / diagonal[i]) as f32,
                excess: ((sum.abs() / diagonal[i] + negligible) as f32).log2(),
            }
        })
    }

    fn drift(&self, _: &Call, from: Span<Profile>, to: Span<Profile>) -> Result<Drift> {
        let units = |change: f32| u64::from((change.min(DRIFT_LIMIT) * DRIFT_UNITS) as u32);
        let offset = |change: f32| ((change + DRIFT_LIMIT) * DRIFT_UNITS) as u32;
        let mut drift = Drift::default();
        for (from, to) in from.host().iter().zip(to.host()) {
            drift.shape_sum += units((to.shape - from.shape).abs());
            drift.excess_rise_sum += units(to.excess - from.excess);
            drift.excess_fall_sum += units(from.excess - to.excess);
            drift.rise = drift.rise.max(offset(to.size - from.size));
            drift.fall = drift.fall.max(offset(from.size - to.size));
            if from.excess > ANCHOR_EXCESS {
                drift.anchor_fall = drift.anchor_fall.max(units(from.excess - to.excess) as u32);
            }
        }
        Ok(drift)
    }
}

fn map_entries<T: bytemuck::Pod + Sync>(
    call: &Call,
    a: &Csr<T>,
    map: impl Fn(usize, usize, T) -> f64 + Sync,
) -> Result<Csr<f32>> {
    let (rows, mut values) = (Rows::of(a), call.alloc(a.entries())?);
    for_each_row_mut(call, a, values.host_mut(), |i, out| {
        (out.iter_mut().zip(rows.row(i))).for_each(|(out, (j, v))| *out = map(i, j, v) as f32);
    })?;
    Ok(a.with_values(values))
}
