//! The steps on the CPU.

mod coarsening;
mod inverses;
mod products;
mod rows;
mod scaling;
mod vectors;

use crate::device::{Buffer, Call};
use crate::error::Result;
use crate::sparse::Csr;
use bytemuck::Pod;
use rayon::prelude::*;

pub struct Cpu;

/// The fewest rows that are worth handing to a thread.
const CHUNK: usize = 2048;
/// The entries that a thread takes at a time, and that all take between checkpoints.
const TASK_ENTRIES: usize = 1 << 14;
const SLICE_ENTRIES: usize = 1 << 22;

/// Calls `visit` with each row of `a`, and that row's part of `entries`.
fn for_each_row_mut<T: Pod, U: Send>(
    call: &Call,
    a: &Csr<T>,
    mut entries: &mut [U],
    visit: impl Fn(usize, &mut [U]) + Sync,
) -> Result<()> {
    let starts = a.starts.host();
    let task_rows = (TASK_ENTRIES * a.rows / a.entries().max(1)).max(1);
    let mut tasks = Vec::new();
    for first in (0..a.rows).step_by(task_rows) {
        let bounds = &starts[first..=a.rows.min(first + task_rows)];
        let length = (bounds[bounds.len() - 1] - bounds[0]) as usize;
        let part = entries.split_off_mut(..length).expect("one for each entry");
        tasks.push((first, bounds, part));
    }
    for slice in tasks.chunks_mut(SLICE_ENTRIES / TASK_ENTRIES) {
        slice.par_iter_mut().for_each(|(first, bounds, part)| {
            for (i, row) in (*first..).zip(bounds.windows(2)) {
                let (start, end) = (row[0] - bounds[0], row[1] - bounds[0]);
                visit(i, &mut part[start as usize..end as usize]);
            }
        });
        call.checkpoint()?;
    }
    Ok(())
}

/// A buffer whose element i is `value(i)`.
fn tabulate<T: Pod + Send>(
    call: &Call,
    len: usize,
    value: impl Fn(usize) -> T + Sync,
) -> Result<Buffer<T>> {
    let mut buffer = call.alloc(len)?;
    let chunks = buffer.host_mut().par_chunks_mut(CHUNK).enumerate();
    chunks.for_each(|(chunk, out)| {
        (out.iter_mut().zip(chunk * CHUNK..)).for_each(|(out, i)| *out = value(i));
    });
    call.checkpoint()?;
    Ok(buffer)
}
