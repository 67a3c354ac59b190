//! Launches `kernels/amg_vectors.cu`.

use super::Cuda;
use crate::amg::steps::{Lanczos, MOST_PARTIAL_SUMS, VectorSteps};
use crate::device::{Arg, Call, Launch, Span, SpanMut};
use crate::error::Result;

const SCALED_PER_THREAD: usize = 4;

impl VectorSteps for Cuda {
    fn noise(&self, call: &Call, target: SpanMut<f32>) -> Result<()> {
        let count = target.len();
        call.launch("amg_noise", Launch::each(count), &[&count, &target])
    }

    fn lanczos_step(&self, call: &Call, state: &mut Lanczos, step: usize) -> Result<()> {
        let (v, w, sums) = (&state.current, &state.product, &state.partial_sums);
        // A block has a thread for each block's sum.
        let (count, threads) = (v.len(), MOST_PARTIAL_SUMS);
        let launch = Launch::new(count.div_ceil(2 * threads).min(threads), threads).early();
        call.launch("amg_lanczos_sums", launch, &[v, w, &count, sums])?;
        let (coefficients, previous) = (&state.coefficients, &state.previous);
        let args: [&dyn Arg; _] = [v, w, &count, sums, &(step as u32), coefficients, previous];
        call.launch("amg_lanczos_next", launch, &args)
    }

    fn scale_rows(&self, call: &Call, by: Span<f32>, x: Span<f32>, y: SpanMut<f32>) -> Result<()> {
        let (count, width_log2) = (x.len(), (x.len() / by.len()).ilog2());
        let launch = Launch::each(count.div_ceil(SCALED_PER_THREAD)).early();
        call.launch(
            "amg_scale_rows",
            launch,
            &[&by, &x, &count, &width_log2, &y],
        )
    }
}
