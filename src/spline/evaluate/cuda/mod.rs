//! Evaluation on a GPU, where the cost is in fetching each point's coefficients.
//!
//! | Batch | Route |
//! | --- | --- |
//! | Small, or with neighbours close together | As given |
//! | Large and scattered, on a small table or with few rows a point | On a [`stack`]ed copy |
//! | Large and scattered, on a large table | [`sort`]ed by tile, so the L1 cache serves |
//! | The same for a tricubic | Sorted, with each tile in shared memory: [`tricubic`] |
//!
//! All give the same bits. A route that needs memory is passed over if that is short.

mod direct;
mod sort;
mod stack;
mod tricubic;

use super::{Steps, Task};
use crate::device::{Call, Gpu, SpanMut};
use crate::error::Result;
use crate::spline::query::Tally;
use bytemuck::{Pod, Zeroable};
use direct::Direct;
use sort::{Order, Sorted, Tiling};

/// Sorted points get their answers in scratch memory, which this bounds.
const MOST_ANSWERS: usize = 1 << 27;
/// Fetching this many rows of a table from memory costs less than sorting a point.
const FEW_ROWS: usize = 4;
/// For each multiprocessor, the fewest points that repay looking at their order.
const LARGE_BATCH: usize = 2048;

/// The kernels' `Census`. With no tally, points outside are not counted.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Census {
    tally: u64,
    first_point: usize,
}

/// Each half of the L2 cache keeps its own copy of what it reads, and the points pass through too.
fn cached_bytes(gpu: &Gpu) -> usize {
    gpu.l2_bytes / 3
}

fn is_cached(gpu: &Gpu, task: &Task) -> bool {
    task.spline.coefficients.byte_len() <= 2 * cached_bytes(gpu)
}

fn has_room(call: &Call, bytes: usize) -> bool {
    bytes as u64 <= call.budget().available() / 2
}

pub(super) struct Cuda;

impl Steps for Cuda {
    fn points_a_slice(&self, stencil_len: usize, answer_len: usize) -> usize {
        MOST_ANSWERS / stencil_len.div_ceil(64) / answer_len
    }

    fn evaluate(
        &self,
        call: &Call,
        task: &Task,
        out: SpanMut<u8>,
        tally: SpanMut<Tally>,
    ) -> Result<()> {
        let gpu = call.gpu().expect("these steps run on a GPU");
        let census = Census {
            tally: tally.address(),
            first_point: task.first_point,
        };
        let mut direct = Direct::new(task, census);
        if task.points.count < LARGE_BATCH * gpu.multiprocessors {
            return direct.launch(call, out);
        }
        let stacks = stack::pays(gpu, task) && has_room(call, stack::bytes(task));
        let sorts = sort::pays(gpu, task) && has_room(call, Sorted::bytes(task));
        let (tiling, is_plain) = (Tiling::for_cache(task), task.query.answer_len() == 1);
        let order = match sorts || direct.gains_from_order() || (stacks && !is_cached(gpu, task)) {
            true => Order::sample(call, task, &tiling)?,
            false => Order::Scattered,
        };
        direct.are_adjacent = order == Order::Adjacent;
        let wants_tiles = sorts && !(is_plain && (stacks || order != Order::Scattered));
        if let Some(tiles) = tricubic::Tiles::new(gpu, task).filter(|_| wants_tiles) {
            let mut sorted = Sorted::new(call, task, census, tiles.tiling)?;
            tiles.evaluate(call, task, &mut sorted)?;
            return sorted.restore(call, task, out);
        }
        if order == Order::Scattered && stacks {
            direct.stacked = Some(stack::copy(call, task)?);
        }
        if order != Order::Scattered || stacks || !sorts {
            return direct.launch(call, out);
        }
        let mut sorted = Sorted::new(call, task, census, tiling)?;
        (direct.of_sorted(sorted.points)).launch(call, sorted.answers.span_mut())?;
        sorted.restore(call, task, out)
    }
}
