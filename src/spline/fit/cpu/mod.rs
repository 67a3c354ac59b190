//! The fitting steps on the CPU.

mod prepare;

use super::plan::{AxisFacts, AxisPlan};
use super::{Prepared, Steps, Survey, Sweep};
use crate::array::{Array, Dense};
use crate::device::{Call, Span, SpanMut};
use crate::dtype::{DType, Element, Real};
use crate::error::Result;
use crate::spline::with_real;
use prepare::Nodes;
use rayon::prelude::*;

/// The lines that one thread sweeps side by side, which hides each one's chain of dependencies.
const LINES: usize = 64;
/// About how many elements are swept between checkpoints.
const SLICE: usize = 1 << 24;
const TASK: usize = 1 << 14;

pub(super) struct Cpu;

impl Steps for Cpu {
    fn sweeps_both_ways(&self, _: i32, _: DType) -> bool {
        false
    }

    fn segments(&self, _: usize, _: i32) -> i32 {
        1
    }

    fn factor_count(&self, plan: &AxisPlan) -> usize {
        2 * plan.sweep_len()
    }

    fn prepare(&self, call: &Call, sources: &[Dense<f64>], into: &mut Prepared) -> Result<()> {
        for (axis, (plan, source)) in into.plans.iter().zip(sources).enumerate() {
            call.checkpoint()?;
            let given = source.span().host();
            into.facts.host_mut()[axis] = Nodes::new(plan, given).prepare(
                &mut into.knots.host_mut()[plan.first_knot..][..plan.knot_count()],
                &mut into.buckets.host_mut()[plan.first_bucket..][..=plan.buckets as usize],
                &mut into.factors.host_mut()[plan.first_factor..][..self.factor_count(plan)],
            );
        }
        Ok(())
    }

    fn sweep(
        &self,
        call: &Call,
        sweep: Sweep,
        (prepared, axis): (&mut Prepared, usize),
        (source, dtype): (Span<u8>, DType),
        target: SpanMut<u8>,
    ) -> Result<()> {
        let plan = &prepared.plans[axis];
        let skipped = usize::from(sweep.direction < 0) * plan.sweep_len();
        let pass = Pass {
            sweep,
            plan,
            facts: prepared.facts.host()[axis],
            factors: &prepared.factors(axis).host()[skipped..],
        };
        let is_finite = with_real!(dtype, T => {
            let (source, target) = (source.cast::<T>().host(), target.cast().into_host());
            match plan.band {
                0 => pass.run::<T, 0>(call, source, target),
                2 => pass.run::<T, 2>(call, source, target),
                4 => pass.run::<T, 4>(call, source, target),
                _ => pass.run::<T, 6>(call, source, target),
            }
        })?;
        prepared.facts.host_mut()[axis].not_finite |= u32::from(!is_finite);
        Ok(())
    }

    fn survey_values(&self, _: &Call, values: &Array, survey: SpanMut<Survey>) -> Result<()> {
        let survey = &mut survey.into_host()[0];
        with_real!(values.dtype(), T => {
            let runs = || values.bytes().cast::<T>().host().par_chunks(TASK).enumerate();
            let finite = |run: &[T]| {
                let magnitudes = run.iter().filter(|value| value.is_finite()).map(|v| v.abs());
                magnitudes.fold(0.0, T::max).as_f64()
            };
            survey.largest = runs().map(|(_, run)| finite(run)).reduce(|| 0.0, f64::max);
            let fault = runs().find_map_first(|(index, run)| {
                Some(index * TASK + run.iter().position(|value| !value.is_finite())?)
            });
            survey.not_finite = fault.map_or(0, |at| !at as u64);
        });
        Ok(())
    }

    fn survey_seam(
        &self,
        _: &Call,
        values: &Array,
        along: Sweep,
        tolerance: f64,
        survey: SpanMut<Survey>,
    ) -> Result<()> {
        let (survey, length) = (&mut survey.into_host()[0], along.source_length as usize);
        let across = (length - 1) * along.inner;
        let mut ends = (0..along.lines()).map(|line| along.start_of(line, length) + across);
        let fault = with_real!(values.dtype(), T => {
            let values = values.bytes().cast::<T>().host();
            ends.find(|&end| {
                let (a, b) = (values[end - across].as_f64(), values[end].as_f64());
                !((a - b).abs() <= tolerance * survey.largest || a == b || a.is_nan() && b.is_nan())
            })
        });
        survey.open_seam = fault.map_or(0, |at| !at as u64);
        Ok(())
    }
}

impl Sweep {
    /// Where a line starts in a table whose lines have this length.
    fn start_of(&self, line: usize, length: usize) -> usize {
        line / self.inner * length * self.inner + line % self.inner
    }
}

struct Pass<'a> {
    sweep: Sweep,
    plan: &'a AxisPlan,
    facts: AxisFacts,
    factors: &'a [f64],
}

impl Pass<'_> {
    /// Returns whether all that it solved is finite.
    fn run<T: Real, const BAND: usize>(
        &self,
        call: &Call,
        source: &[T],
        target: &mut [T],
    ) -> Result<bool> {
        let (lines, length) = (self.sweep.lines(), self.sweep.target_length as usize);
        assert_eq!(target.len(), lines * length);
        let (target, groups) = (
            target.as_mut_ptr().expose_provenance(),
            lines.div_ceil(LINES),
        );
        let sweep_group = |group: usize| {
            let own = group * LINES..lines.min((group + 1) * LINES);
            let target = std::ptr::with_exposed_provenance_mut(target);
            // SAFETY: the target has all the lines, and each belongs to one group.
            unsafe { self.sweep_lines::<T, BAND>(own, source, target) }
        };
        let at_once = (SLICE / LINES / length).max(rayon::current_num_threads());
        let mut is_finite = true;
        for first in (0..groups).step_by(at_once) {
            call.checkpoint()?;
            let some = (first..groups.min(first + at_once)).into_par_iter();
            is_finite &= some
                .with_min_len(TASK / LINES / length + 1)
                .all(sweep_group);
        }
        Ok(is_finite)
    }

    /// Where a row's input is along the source's axis, unless it is 0.
    fn source_of(&self, row: i32) -> Option<usize> {
        let plan = self.plan;
        let node = (row - plan.conditions).clamp(0, plan.nodes - 1);
        match row.min(plan.rows - 1 - row) {
            _ if self.sweep.direction < 0 => Some(row as usize),
            from_end if (1..=plan.conditions).contains(&from_end) => None,
            _ if self.facts.descends != 0 => Some((plan.nodes - 1 - node) as usize),
            _ => Some(node as usize),
        }
    }

    /// # Safety
    /// `target` has the sweep's shape, and nothing else uses these lines of it.
    unsafe fn sweep_lines<T: Real, const BAND: usize>(
        &self,
        lines: std::ops::Range<usize>,
        source: &[T],
        target: *mut T,
    ) -> bool {
        let (sweep, count) = (&self.sweep, lines.len().min(LINES));
        let [sources, targets] = [sweep.source_length, sweep.target_length].map(|length| {
            std::array::from_fn::<_, LINES, _>(|l| sweep.start_of(lines.start + l, length as usize))
        });
        let start = (sweep.target_length - 1) * i32::from(sweep.direction < 0);
        let (mut earlier, mut is_finite) = ([[0.0; BAND]; LINES], true);
        for step in -(self.facts.reach as i32)..sweep.target_length {
            let position = start + step * sweep.direction;
            let row = match position - sweep.shift {
                row if (0..self.plan.rows).contains(&row) => row,
                beyond => beyond.rem_euclid(self.plan.rows),
            };
            let from = self.source_of(row).map(|at| &source[at * sweep.inner..]);
            let (scale, factors) = match BAND {
                0 => (1.0, [0.0; BAND]),
                _ => {
                    let of_row = &self.factors[row as usize * (BAND + 1)..];
                    (of_row[0], std::array::from_fn(|m| of_row[m + 1]))
                }
            };
            for (l, earlier) in earlier[..count].iter_mut().enumerate() {
                let mut y = from.map_or(0.0, |from| scale * from[sources[l]].as_f64());
                for m in (0..BAND).rev() {
                    y -= factors[m] * earlier[m];
                    earlier[m] = if m > 0 { earlier[m - 1] } else { y };
                }
                if step >= 0 {
                    let value = T::from_f64(y);
                    is_finite &= BAND == 0 || value.is_finite();
                    // SAFETY: this is a place on one of the caller's lines.
                    unsafe { *target.add(targets[l] + position as usize * sweep.inner) = value };
                }
            }
        }
        is_finite
    }
}
