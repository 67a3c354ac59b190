//! Bringing entries into canonical order, and remembering how, so that new values can follow.

use super::input::check_count;
use super::pattern::{Pattern, pack_keys};
use super::shuffle::{count_upwards, find_first, gather, select, sort, tabulate};
use crate::device::{Arg, Buffer, Call, Launch, Span};
use crate::error::Result;

/// How one list of values becomes the next: value k is the sum of those that
/// `sources[runs[k]..runs[k + 1]]` name, or with no `runs` just that of `sources[k]`.
pub struct Stage {
    sources: Buffer<u32>,
    runs: Option<Buffer<u32>>,
}

impl Stage {
    fn picking(sources: Buffer<u32>) -> Self {
        let runs = None;
        Self { sources, runs }
    }

    pub fn bytes(&self) -> usize {
        self.sources.byte_len() + self.runs.as_ref().map_or(0, Buffer::byte_len)
    }

    pub fn apply(&self, call: &Call, values: Span<f64>) -> Result<Buffer<f64>> {
        let Some(runs) = &self.runs else {
            return gather(call, values, self.sources.span());
        };
        let len = runs.len() - 1;
        let mut sums = call.alloc(len)?;
        if call.gpu().is_some() {
            let args: [&dyn Arg; _] = [&values, &self.sources, runs, &len, &sums];
            call.launch("matrix_sum_runs", Launch::each(len), &args)?;
            return Ok(sums);
        }
        let (values, sources, runs) = (values.host(), self.sources.host(), runs.host());
        tabulate(&mut sums, |k| {
            let run = &sources[runs[k] as usize..runs[k + 1] as usize];
            run.iter().map(|&source| values[source as usize]).sum()
        });
        Ok(sums)
    }
}

/// The pattern of entries in any order, and the stage that sums them unless they are in order.
pub fn from_triplets(
    call: &Call,
    shape: [usize; 2],
    [row, col]: [Span<u32>; 2],
) -> Result<(Pattern, Option<Stage>)> {
    let len = row.len();
    let mut keys = call.alloc(len)?;
    pack_keys(call, [row, col], None, shape[1], keys.span_mut())?;
    let args: [&dyn Arg; _] = [&keys, &len];
    let kernel = ("matrix_find_unsorted_key", Launch::each(len), &args[..]);
    let unsorted = |k| k > 0 && keys.host()[k] <= keys.host()[k - 1];
    if find_first(call, kernel, len, unsorted)?.is_none() {
        let pattern = Pattern::from_keys(call, shape, Some(keys.span()), None)?;
        return Ok((pattern, None));
    }
    let mut sources = count_upwards(call, len)?;
    let (pattern, runs) = merge(call, shape, keys, &mut sources)?;
    let runs = (pattern.entries() < len).then_some(runs);
    Ok((pattern, Some(Stage { sources, runs })))
}

/// The pattern of a dense array's nonzeros, and the stage that picks them.
pub fn from_dense(call: &Call, shape: [usize; 2], values: Span<f64>) -> Result<(Pattern, Stage)> {
    let sources = nonzeros(call, values)?;
    let pattern = Pattern::from_keys(call, shape, None, Some(sources.span()))?;
    Ok((pattern, Stage::picking(sources)))
}

pub fn nonzeros(call: &Call, values: Span<f64>) -> Result<Buffer<u32>> {
    let len = values.len();
    let nonzero = |k| values.host()[k] != 0.0;
    select(
        call,
        ("matrix_flag_nonzeros", &[&values, &len]),
        len,
        nonzero,
    )
}

/// Adds the mirror image of each entry whose place is free.
pub fn mirror(call: &Call, given: &Pattern) -> Result<(Pattern, Stage)> {
    let (len, row, col) = (given.entries(), given.expand_rows(call)?, &given.columns);
    let (mut keys, mut sources) = (call.alloc(2 * len)?, call.alloc(2 * len)?);
    let (own, mirrored) = keys.span_mut().split_at(len);
    pack_keys(call, [row.span(), col.span()], None, given.cols, own)?;
    pack_keys(call, [col.span(), row.span()], None, given.cols, mirrored)?;
    drop(row);
    for half in [0..len, len..2 * len] {
        let positions = count_upwards(call, len)?;
        call.copy(sources.span_mut().slice(half), positions.span())?;
    }
    // The sort is stable, so where two meet, the entry that was given comes first.
    let (pattern, runs) = merge(call, given.shape(), keys, &mut sources)?;
    let firsts = gather(call, sources.span(), runs.span().slice(..pattern.entries()))?;
    Ok((pattern, Stage::picking(firsts)))
}

/// Moves row and column i to `rank[i]`.
pub fn renumber(call: &Call, given: &Pattern, rank: Span<u32>) -> Result<(Pattern, Stage)> {
    let (mut keys, row) = (call.alloc(given.entries())?, given.expand_rows(call)?);
    let places = [row.span(), given.columns.span()];
    pack_keys(call, places, Some(rank), given.cols, keys.span_mut())?;
    drop(row);
    let mut sources = count_upwards(call, keys.len())?;
    sort(call, &mut keys, &mut sources, key_bound(given.shape()))?;
    let pattern = Pattern::from_keys(call, given.shape(), Some(keys.span()), None)?;
    Ok((pattern, Stage::picking(sources)))
}

/// Sorts keys with their sources. Gives the pattern of the distinct keys, and where each one's run
/// starts and ends.
fn merge(
    call: &Call,
    shape: [usize; 2],
    mut keys: Buffer<u64>,
    sources: &mut Buffer<u32>,
) -> Result<(Pattern, Buffer<u32>)> {
    sort(call, &mut keys, sources, key_bound(shape))?;
    let len = keys.len();
    let is_edge = |k| k == 0 || k == len || keys.host()[k] != keys.host()[k - 1];
    let runs = select(call, ("matrix_flag_runs", &[&keys, &len]), len + 1, is_edge)?;
    let firsts = runs.span().slice(..runs.len() - 1);
    check_count(firsts.len(), "entries")?;
    let pattern = Pattern::from_keys(call, shape, Some(keys.span()), Some(firsts))?;
    Ok((pattern, runs))
}

fn key_bound([rows, cols]: [usize; 2]) -> u64 {
    rows as u64 * cols as u64
}
