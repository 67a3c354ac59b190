//! The element-wise steps on a GPU.

use super::steps::{Pass, Place, Steps, Walk};
use crate::device::{ByValue, Call, Launch, Span, SpanMut};
use crate::error::Result;

const THREADS: usize = 256;
/// As in `kernels/array.cu`.
const PER_THREAD: usize = 4;
const DOT_THREADS: usize = 1024;
const DOT_BLOCKS: usize = 264;
/// Up to this many elements, one block beats a second launch.
const DOT_PER_BLOCK: usize = 16 * DOT_THREADS;

pub(super) struct Cuda;

fn tiles(count: usize) -> Launch {
    Launch::new(count.div_ceil(THREADS * PER_THREAD), THREADS)
}

impl Steps for Cuda {
    unsafe fn fill(&self, call: &Call, target: Place, count: usize, bits: u64) -> Result<()> {
        call.launch(
            "array_fill",
            tiles(count),
            &[&ByValue(target), &count, &bits],
        )
    }

    unsafe fn copy(&self, call: &Call, target: Place, source: Place, walk: &Walk) -> Result<()> {
        let (target, source) = (ByValue(target), ByValue(source));
        call.launch(
            "array_copy",
            tiles(walk.count),
            &[&target, &source, &ByValue(*walk)],
        )
    }

    unsafe fn combine(&self, call: &Call, target: Place, count: usize, pass: &Pass) -> Result<()> {
        call.launch(
            "array_combine",
            tiles(count),
            &[&ByValue(target), &count, &ByValue(*pass)],
        )
    }

    unsafe fn dot(
        &self,
        call: &Call,
        of: [Place; 2],
        count: usize,
        sum: SpanMut<f64>,
    ) -> Result<()> {
        let launch = |blocks, [x, y]: [Place; 2], count: usize, sums: u64| {
            let (x, y) = (ByValue(x), ByValue(y));
            call.launch(
                "array_dot",
                Launch::new(blocks, DOT_THREADS),
                &[&x, &y, &count, &sums],
            )
        };
        let blocks = count.div_ceil(DOT_PER_BLOCK).min(DOT_BLOCKS);
        if blocks <= 1 {
            return launch(1, of, count, sum.address());
        }
        let partials = call.alloc::<f64>(blocks)?;
        launch(blocks, of, count, partials.address())?;
        let place = Place::new(partials.address(), crate::dtype::DType::F64);
        launch(1, [place, Place::constant(1.0)], blocks, sum.address())
    }

    fn find_non_integer(
        &self,
        call: &Call,
        values: Span<f64>,
        bound: f64,
        first: SpanMut<u64>,
    ) -> Result<()> {
        let count = values.len();
        call.launch(
            "array_find_non_integer",
            Launch::each(count),
            &[&values, &count, &bound, &first],
        )
    }
}
