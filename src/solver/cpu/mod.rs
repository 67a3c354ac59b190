//! The steps on the CPU device.

mod recurrences;
mod round;
mod setup;
mod sweep;

use super::state::{LANCZOS_ROWS, Rule, Slot, State};
use super::steps::*;
use super::store::{Store, Vector};
use crate::device::{Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::Matrix;
use rayon::prelude::*;
use recurrences::{Arnoldi, Journal, Sums, condition_of};
use sweep::{Lanes, Spread, Vectors, add_products, by_lanes, per_lane, run_passes, sums_of, sweep};

/// The least that is worth a thread, in a loop that does little for each element.
const GRAIN: usize = 1 << 14;

pub struct Cpu;

impl Store {
    fn column(&mut self, column: usize) -> (&mut State, Journal<'_>) {
        let (shape, lines) = (self.shape, self.shape.arnoldi_len());
        let journal = Journal {
            history: self
                .history
                .host_mut()
                .get_mut(column..)
                .unwrap_or_default(),
            width: shape.width,
            lanczos: &mut self.lanczos.host_mut()[column * LANCZOS_ROWS..][..LANCZOS_ROWS],
            arnoldi: Arnoldi {
                numbers: &mut self.arnoldi.host_mut()[column * lines..][..lines],
                line_len: shape.restart + 1,
            },
        };
        (&mut self.states.host_mut()[column], journal)
    }

    fn take_steps(&mut self, step: Step, sums: impl Fn(usize) -> Sums) {
        for column in 0..self.shape.width {
            let (state, mut journal) = self.column(column);
            state.take_step(step, sums(column), &mut journal);
            self.pulses.host_mut()[column] = state.take_pulse();
        }
    }
}

/// Runs passes chunk by chunk, so that each vector leaves memory once, and then takes `step`.
fn fused(work: &mut Work, passes: &[Pass], step: Step) -> Result<()> {
    let (shape, vectors) = (work.store.shape, Vectors::of(work.store));
    let spread = |&pass| Spread::new(pass, work.matrix, vectors.store.states.host());
    let passes: Vec<_> = passes.iter().map(spread).collect();
    // SAFETY: a sweep gives each range to one thread.
    let totals = sweep(shape, 3, |range, sums| unsafe {
        run_passes(&passes, &vectors, range, sums)
    });
    work.store
        .take_steps(step, |column| sums_of(&totals, column));
    Ok(())
}

impl Steps for Cpu {
    fn pass(&self, work: &mut Work, pass: Pass) -> Result<()> {
        fused(work, &[pass], pass.step)
    }

    fn step(&self, work: &mut Work, step: Step) -> Result<()> {
        work.store.take_steps(step, |_| Sums::default());
        Ok(())
    }

    fn cg_direction(
        &self,
        work: &mut Work,
        scaling: Scaling,
        [z, p, d]: [Vector; 3],
    ) -> Result<()> {
        let (moved, turned) = (
            [d.term(), p.times(Slot::Alpha)],
            [z.term().by(scaling.factor), p.times(Slot::Beta)],
        );
        let passes = [
            Pass::of(&moved).to(d),
            Pass::of(&turned).scaled(scaling.rows).to(p),
        ];
        fused(work, &passes, Step::None)
    }

    fn cg_product(&self, work: &mut Work, p: Vector, q: Vector) -> Result<()> {
        let (shape, operator) = (work.store.shape, &work.matrix.operator);
        let vectors = Vectors::of(work.store);
        let p = vectors.read(p, 0..shape.len());
        let totals = sweep(shape, 3, |range, sums| {
            // SAFETY: a sweep gives each range to one thread, and q is not p.
            let q = unsafe { vectors.write(q, range.clone()) };
            operator.rows_on_cpu(range.start / shape.width, p, q);
            add_products(&mut sums[0], q, &p[range]);
            add_products(&mut sums[1], q, q);
        });
        work.store
            .take_steps(Step::CgAlpha, |column| sums_of(&totals, column));
        Ok(())
    }

    fn cg_residual(
        &self,
        work: &mut Work,
        scaling: Option<Scaling>,
        [q, r]: [Vector; 2],
        copy: Option<Vector>,
    ) -> Result<()> {
        let terms = [r.term(), q.times(Slot::Alpha).by(-1.0)];
        let (update, z) = (
            Pass::of(&terms).to_residual(r),
            [r.term().by(scaling.map_or(1.0, |s| s.factor))],
        );
        match (scaling, copy) {
            (Some(scaling), _) => {
                let dot = Pass::of(&z).scaled(scaling.rows).dot(r);
                fused(work, &[update, dot], Step::CgResidualAndDirection)
            }
            (None, Some(copy)) => fused(work, &[update, Pass::of(&z).to(copy)], Step::Residual),
            (None, None) => fused(work, &[update], Step::Residual),
        }
    }

    fn project(
        &self,
        work: &mut Work,
        basis: Vector,
        count: usize,
        w: Vector,
        line: Line,
    ) -> Result<()> {
        let (shape, vectors) = (work.store.shape, Vectors::of(work.store));
        let totals = sweep(shape, count, |range, sums| {
            let w = vectors.read(w, range.clone());
            for (i, sums) in sums.iter_mut().enumerate() {
                add_products(sums, w, vectors.read(basis.plus(i), range.clone()));
            }
        });
        for column in 0..shape.width {
            let (state, mut journal) = work.store.column(column);
            let entries = journal.arnoldi[line].iter_mut().zip(&totals);
            entries
                .filter(|_| state.is_running())
                .for_each(|(entry, total)| *entry = total[column]);
        }
        Ok(())
    }

    fn expand(
        &self,
        work: &mut Work,
        basis: Vector,
        count: usize,
        w: Vector,
        line: Line,
        step: Step,
    ) -> Result<()> {
        let (shape, vectors) = (work.store.shape, Vectors::of(work.store));
        let (states, numbers) = (vectors.store.states.host(), vectors.store.arnoldi.host());
        let terms = per_lane(states, |_, state| match count {
            0 => state.terms as usize,
            _ => count * usize::from(state.is_running()),
        });
        let (sign, start) = (
            if count == 0 { 1.0 } else { -1.0 },
            line.index() * (shape.restart + 1),
        );
        let weight = |i| {
            per_lane(states, |column, _| {
                sign * numbers[column * shape.arnoldi_len() + start + i]
            })
        };
        let weights: Vec<Lanes> = (0..terms.into_iter().max().unwrap_or(0))
            .map(weight)
            .collect();
        let totals = sweep(shape, 3, |range, sums| {
            // SAFETY: a sweep gives each range to one thread, and w is not in the basis.
            let w = unsafe { vectors.write(w, range.clone()) };
            for (i, weights) in weights.iter().enumerate() {
                let counts = terms.map(|terms| i < terms);
                by_lanes(
                    w,
                    vectors.read(basis.plus(i), range.clone()),
                    |lane, w, v| *w += if counts[lane] { weights[lane] * v } else { 0.0 },
                );
            }
            add_products(&mut sums[1], w, w);
        });
        work.store
            .take_steps(step, |column| sums_of(&totals, column));
        Ok(())
    }

    fn import(&self, work: &mut Work, block: Block, from: Span<f64>, to: Vector) -> Result<()> {
        round::import(work, block, from.host(), to);
        Ok(())
    }

    fn measure(&self, work: &mut Work, measurement: &Measurement) -> Result<()> {
        round::measure(work, measurement);
        Ok(())
    }

    fn export(
        &self,
        work: &mut Work,
        rule: &Rule,
        proposal: &Proposal,
        block: Block,
        out: SpanMut<f64>,
    ) -> Result<()> {
        round::export(work, rule, proposal, block, out.into_host());
        Ok(())
    }

    fn estimate_condition(&self, work: &mut Work) -> Result<()> {
        for column in 0..work.store.shape.width {
            let (state, journal) = work.store.column(column);
            let rows = LANCZOS_ROWS.min(state.figures.pulse.iterations as usize);
            state.figures.condition = condition_of(&journal.lanczos[..rows]);
        }
        Ok(())
    }

    fn has_ended(&self, work: &Work) -> bool {
        !work.store.states.host().iter().any(State::is_running)
    }

    fn invert_diagonal(
        &self,
        _: &Call,
        matrix: &Matrix,
        inversion: Inversion,
        out: SpanMut<f64>,
    ) -> Result<()> {
        let rows = out
            .into_host()
            .par_iter_mut()
            .enumerate()
            .with_min_len(GRAIN);
        rows.for_each(|(i, inverse)| *inverse = setup::inverse_at(matrix, inversion, i));
        Ok(())
    }

    fn invert_blocks(
        &self,
        _: &Call,
        matrix: &Matrix,
        inversion: Inversion,
        sign: f64,
        out: Blocks,
    ) -> Result<()> {
        setup::invert_blocks(matrix, inversion, sign, out);
        Ok(())
    }

    fn noise(&self, _: &Call, out: SpanMut<f64>) -> Result<()> {
        let values = out
            .into_host()
            .par_iter_mut()
            .enumerate()
            .with_min_len(GRAIN);
        values.for_each(|(index, value)| *value = setup::noise_at(index));
        Ok(())
    }

    fn find_non_finite(&self, _: &Call, values: Span<f64>, first: SpanMut<u64>) -> Result<()> {
        if let Some(at) = values.host().iter().position(|value| !value.is_finite()) {
            first.into_host()[0] = at as u64;
        }
        Ok(())
    }
}
