//! Evaluation on a GPU, where the cost is in fetching each point's coefficients.
//!
//! - A batch that is small, or has neighbours close together, goes as it is given.
//! - A large, scattered one on a small table reads a [`stack`]ed copy of that.
//! - On a large table it is [`sort`]ed by tile, so that the caches serve.
//! - Sorted points of a [`tricubic`] find each tile in shared memory.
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
        let mut direct = Direct::new(gpu, task, census);
        if task.points.count < LARGE_BATCH * gpu.multiprocessors {
            return direct.launch(call, out);
        }
        let stacks = stack::pays(gpu, task) && has_room(call, stack::bytes(task));
        let sorts = sort::pays(gpu, task) && has_room(call, Sorted::bytes(task));
        let order = match sorts || direct.gains_from_order() {
            true => Order::sample(call, task)?,
            false => Order::Scattered,
        };
        direct.are_adjacent = order == Order::Adjacent;
        let is_plain = task.query.answer_len() == 1;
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
        let tiling = Tiling::for_cache(task);
        let mut sorted = Sorted::new(call, task, census, tiling)?;
        (direct.of_sorted(sorted.points, tiling.count()))
            .launch(call, sorted.answers.span_mut())?;
        sorted.restore(call, task, out)
    }
}
