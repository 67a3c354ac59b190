//! The fitting steps on a GPU: `kernels/spline_prepare.cu` and `kernels/spline_sweep.cu`.

use super::plan::AxisPlan;
use super::{Prepared, Steps, Survey, Sweep};
use crate::array::{Array, Dense};
use crate::device::{Arg, ByValue, Call, Launch, SpanMut};
use crate::error::Result;
use crate::spline::MOST_AXES;
use bytemuck::Zeroable;

const STAGES: i32 = 6;
const PREPARE_THREADS: usize = 256;
/// Up to this length one block does all of an axis' stages, in one launch.
const SHORT_AXIS: i32 = 1024;
const SWEEP_THREADS: usize = 64;
/// Enough threads to keep the memory busy, and the shortest segment that repays its warm-up.
const BUSY_THREADS: usize = 1 << 16;
const SHORTEST_SEGMENT: i32 = 128;
const MOST_BLOCKS: usize = 2048;

pub(super) struct Cuda;

impl Steps for Cuda {
    fn segments(&self, lines: usize, rows: i32) -> i32 {
        ((BUSY_THREADS / lines) as i32)
            .min(rows / SHORTEST_SEGMENT)
            .max(1)
    }

    fn prepare(&self, call: &Call, _: &[Dense<f64>], into: &mut Prepared) -> Result<()> {
        let (rank, mut plans) = (into.plans.len(), ByValue([AxisPlan::zeroed(); MOST_AXES]));
        plans.0[..rank].copy_from_slice(&into.plans);
        let longest = plans.0.iter().fold(0, |n, plan| plan.coefficients.max(n));
        let (blocks, at_once) = match longest <= SHORT_AXIS {
            true => (1, STAGES),
            false => (MOST_BLOCKS.min(longest as usize / PREPARE_THREADS), 1),
        };
        let launch = Launch::grid([blocks, rank, 1], PREPARE_THREADS);
        for first in (0..STAGES).step_by(at_once as usize) {
            let args: [&dyn Arg; _] = [
                &plans,
                &into.knots,
                &into.buckets,
                &into.factors,
                &into.facts,
                &first,
                &(first + at_once - 1),
            ];
            call.launch("spline_prepare_axes", launch, &args)?;
        }
        Ok(())
    }

    fn sweep(
        &self,
        call: &Call,
        sweep: Sweep,
        (prepared, axis): (&mut Prepared, usize),
        source: &Array,
        target: SpanMut<u8>,
    ) -> Result<()> {
        let (plan, threads) = (
            prepared.plans[axis],
            sweep.lines() * sweep.segments as usize,
        );
        call.launch(
            &format!("spline_sweep_band{}_{}", plan.band, source.dtype()),
            Launch::new(threads.div_ceil(SWEEP_THREADS), SWEEP_THREADS),
            &[
                &ByValue(sweep),
                &ByValue(plan),
                &prepared.factors(axis),
                &prepared.facts.span().slice(axis..),
                &source.bytes(),
                &target,
            ],
        )
    }

    fn survey_values(&self, call: &Call, values: &Array, survey: SpanMut<Survey>) -> Result<()> {
        call.launch(
            &format!("spline_survey_values_{}", values.dtype()),
            Launch::each(values.len().min(256 * MOST_BLOCKS)),
            &[&values.bytes(), &values.len(), &survey],
        )
    }

    fn survey_seam(
        &self,
        call: &Call,
        values: &Array,
        along: Sweep,
        tolerance: f64,
        survey: SpanMut<Survey>,
    ) -> Result<()> {
        call.launch(
            &format!("spline_survey_seam_{}", values.dtype()),
            Launch::each(along.lines()),
            &[&values.bytes(), &ByValue(along), &tolerance, &survey],
        )
    }
}
