//! The fitting steps on a GPU: `kernels/spline_prepare.cu`, `spline_sweep.cu` and `spline_solve.cu`.

use super::plan::AxisPlan;
use super::{Prepared, Steps, Survey, Sweep};
use crate::array::{Array, Dense};
use crate::device::{Arg, ByValue, Call, Launch, Span, SpanMut};
use crate::dtype::DType;
use crate::error::Result;
use crate::spline::MOST_AXES;
use bytemuck::Zeroable;

const STAGES: i32 = 6;
const FACTOR_STAGE: i32 = 4;
const PREPARE_THREADS: usize = 256;
/// Up to this length one block does all of an axis' stages, in one launch.
const SHORT_AXIS: i32 = 1024;
const SWEEP_THREADS: usize = 64;
/// Enough threads to keep the memory busy, and the shortest segment that repays its warm-up.
const BUSY_THREADS: usize = 1 << 16;
const SHORTEST_SEGMENT: i32 = 128;
const MOST_BLOCKS: usize = 2048;
/// The shared memory for a block's lines, which lets three blocks share a multiprocessor.
const LINES_BYTES: usize = 72 << 10;
/// The rows of a line in shared memory that one thread solves.
const HELD_SEGMENT: usize = 32;

/// How many lines of this length a block holds in shared memory, and in how many bytes.
fn lines_held(rows: i32, dtype: DType) -> Option<(usize, usize)> {
    let sizes = [32, 16, 8].map(|lines| (lines, (lines + 1) * rows as usize * dtype.size()));
    sizes.into_iter().find(|&(_, bytes)| bytes <= LINES_BYTES)
}

pub(super) struct Cuda;

impl Steps for Cuda {
    fn sweeps_both_ways(&self, rows: i32, dtype: DType) -> bool {
        lines_held(rows, dtype).is_some()
    }

    fn segments(&self, lines: usize, rows: i32) -> i32 {
        ((BUSY_THREADS / lines) as i32)
            .min(rows / SHORTEST_SEGMENT)
            .max(1)
    }

    fn factor_count(&self, plan: &AxisPlan) -> usize {
        let matrix = plan.rows as usize * (2 * plan.band + plan.band.signum()) as usize;
        2 * plan.sweep_len() + matrix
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
            let kernel = match (first..first + at_once).contains(&FACTOR_STAGE) {
                true => "spline_prepare_axes",
                false => "spline_prepare_axes_unfactored",
            };
            call.launch(kernel, launch, &args)?;
        }
        Ok(())
    }

    fn sweep(
        &self,
        call: &Call,
        mut sweep: Sweep,
        (prepared, axis): (&mut Prepared, usize),
        (source, dtype): (Span<u8>, DType),
        target: SpanMut<u8>,
    ) -> Result<()> {
        let plan = prepared.plans[axis];
        let (kernel, launch) = match lines_held(plan.rows, dtype) {
            Some((lines, bytes)) if sweep.direction == 0 => {
                let segments = (plan.rows as usize)
                    .div_ceil(HELD_SEGMENT)
                    .next_multiple_of(32 / lines);
                (sweep.segments, sweep.segment_length) = (segments as i32, HELD_SEGMENT as i32);
                let launch = Launch::new(sweep.lines().div_ceil(lines), lines * segments);
                ("solve", launch.shared(bytes))
            }
            _ => {
                let threads = sweep.lines() * sweep.segments as usize;
                (
                    "sweep",
                    Launch::new(threads.div_ceil(SWEEP_THREADS), SWEEP_THREADS),
                )
            }
        };
        call.launch(
            &format!("spline_{kernel}_band{}_{dtype}", plan.band),
            launch,
            &[
                &ByValue(sweep),
                &ByValue(plan),
                &prepared.factors(axis),
                &prepared.facts.span().slice(axis..),
                &source,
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
