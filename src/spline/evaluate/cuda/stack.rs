//! A copy of a table in which each coefficient is followed by its stencil's next ones along the
//! second-last axis. A point's patch on the last two axes is then one run of memory, which takes
//! about half the sectors of its separate rows.

use super::cached_bytes;
use crate::device::{Buffer, Call, Gpu, Launch};
use crate::error::Result;
use crate::spline::evaluate::Task;

/// Fetching this much for each point costs more than sorting it, given so many a multiprocessor.
const HEAVY_STENCIL: usize = 512;
const HUGE_BATCH: usize = 1 << 15;

fn width(task: &Task) -> usize {
    task.spline.lattice.axes[0].width()
}

pub(super) fn bytes(task: &Task) -> usize {
    width(task) * task.spline.coefficients.byte_len()
}

pub(super) fn pays(gpu: &Gpu, task: &Task) -> bool {
    let (spline, count) = (task.spline, task.points.count);
    let has_kernel = match spline.regular_shape() {
        Some((2..=3, 3)) => true,
        Some((2..=3, 1)) => !spline.is_pchip && task.query.is_for_values(),
        _ => false,
    };
    let saves = bytes(task) <= cached_bytes(gpu) && count >= spline.coefficients.len();
    let sorting_wins = spline.stencil_len() * spline.dtype().size() >= HEAVY_STENCIL
        && count >= HUGE_BATCH * gpu.multiprocessors;
    has_kernel && spline.components() == 1 && saves && !sorting_wins
}

pub(super) fn copy(call: &Call, task: &Task) -> Result<Buffer<u8>> {
    let (spline, table, width) = (task.spline, &task.spline.coefficients, width(task));
    let (stacked, row_length) = (
        call.alloc(bytes(task))?,
        spline.lattice.axes[spline.rank() - 2].stride,
    );
    call.launch(
        &format!("spline_stack_{}", table.dtype()),
        Launch::each(table.len()),
        &[
            &table.bytes(),
            &table.len(),
            &row_length,
            &(width as u32),
            &stacked,
        ],
    )?;
    Ok(stacked)
}
