//! Sorting, searching, selecting and gathering, with the kernels of `kernels/sparse_sort.cu`.

use crate::array::exclusive_scan;
use crate::device::{Arg, Buffer, Call, Launch, Span, SpanMut};
use crate::error::Result;
use bytemuck::Pod;
use rayon::prelude::*;
use std::mem::swap;

const DIGIT_BITS: u32 = 8;
const DIGITS: usize = 1 << DIGIT_BITS;
const KEYS_PER_BLOCK: usize = 8 * DIGITS;
/// Less than this is not worth another CPU thread.
pub const CPU_GRAIN: usize = 4096;

/// Sets `target[i] = value(i)`, for the CPU side of a step.
pub fn tabulate<T: Pod + Send>(target: &mut Buffer<T>, value: impl Fn(usize) -> T + Sync) {
    let slots = target.host_mut().par_iter_mut().enumerate();
    (slots.with_min_len(CPU_GRAIN)).for_each(|(i, slot)| *slot = value(i));
}

/// A kernel's name, shape and arguments. After these it takes a position to lower.
type Search<'a> = (&'a str, Launch, &'a [&'a dyn Arg]);

/// The first position below `len` at which `found` holds. On a GPU, `search` says so instead.
pub fn find_first(
    call: &Call,
    search: Search,
    len: usize,
    found: impl Fn(usize) -> bool + Sync,
) -> Result<Option<usize>> {
    if call.gpu().is_some() {
        return search_on_gpu(call, search);
    }
    // An ordered search costs rayon more for each item than most tests do, so its items are runs.
    let starts = (0..len).into_par_iter().step_by(CPU_GRAIN);
    Ok(starts.find_map_first(|start| (start..len.min(start + CPU_GRAIN)).find(|&at| found(at))))
}

pub fn search_on_gpu(call: &Call, (kernel, shape, args): Search) -> Result<Option<usize>> {
    let mut first = call.alloc::<u32>(1)?;
    call.fill_bytes(first.span_mut(), 0xff)?;
    call.launch(kernel, shape, &[args, &[&first]].concat())?;
    let first = call.read_status(first.span())?;
    Ok((first != u32::MAX).then_some(first as usize))
}

/// 0, 1, 2 and so on.
pub fn count_upwards(call: &Call, len: usize) -> Result<Buffer<u32>> {
    let mut values = call.alloc(len)?;
    match call.gpu() {
        Some(_) => call.launch("count_upwards", Launch::each(len), &[&values, &len])?,
        None => tabulate(&mut values, |i| i as u32),
    }
    Ok(values)
}

/// Sorts keys that are all below `bound`, and their tags with them. Equal keys keep their order.
pub fn sort(call: &Call, keys: &mut Buffer<u64>, tags: &mut Buffer<u32>, bound: u64) -> Result<()> {
    let (len, bits) = (
        keys.len(),
        u64::BITS - bound.saturating_sub(1).leading_zeros(),
    );
    if call.gpu().is_none() {
        // The pairs, and at worst a merge sort's copy of them.
        let _memory = call.reserve_host(2 * len * size_of::<(u64, u32)>())?;
        let pairs = sorted_pairs(keys.host(), tags.host(), bits);
        tabulate(keys, |at| pairs[at].0);
        tabulate(tags, |at| pairs[at].1);
        return call.checkpoint();
    }
    let blocks = len.div_ceil(KEYS_PER_BLOCK);
    let (shape, mut counts) = (Launch::new(blocks, DIGITS), call.alloc(blocks * DIGITS)?);
    let (mut new_keys, mut new_tags) = (call.alloc::<u64>(len)?, call.alloc::<u32>(len)?);
    for shift in (0..bits).step_by(DIGIT_BITS as usize) {
        call.launch("sort_count_digits", shape, &[keys, &len, &shift, &counts])?;
        exclusive_scan(call, counts.span_mut())?;
        let args: [&dyn Arg; _] = [keys, tags, &len, &shift, &counts, &new_keys, &new_tags];
        call.launch("sort_scatter", shape, &args)?;
        swap(keys, &mut new_keys);
        swap(tags, &mut new_tags);
    }
    call.checkpoint()
}

/// Deals the pairs into short runs by their keys' leading bits, and sorts each run.
fn sorted_pairs(keys: &[u64], tags: &[u32], bits: u32) -> Vec<(u64, u32)> {
    let shift = bits.saturating_sub((keys.len() / 8).max(1).ilog2());
    let run_of = |key: u64| (key >> shift) as usize;
    let mut ends = vec![0; (1 << (bits - shift)) + 1];
    keys.iter().for_each(|&key| ends[run_of(key) + 1] += 1);
    (1..ends.len()).for_each(|run| ends[run] += ends[run - 1]);
    let mut pairs = vec![(0, 0); keys.len()];
    for (&key, &tag) in keys.iter().zip(tags) {
        pairs[ends[run_of(key)]] = (key, tag);
        ends[run_of(key)] += 1;
    }
    (pairs.par_chunk_by_mut(|a, b| run_of(a.0) == run_of(b.0)))
        .for_each(|run| run.sort_by_key(|pair| pair.0));
    pairs
}

/// The positions below `len` at which `chosen` holds, in order. On a GPU, `kernel` says so instead:
/// after `args` it takes a flag to set for each.
pub fn select(
    call: &Call,
    (kernel, args): (&str, &[&dyn Arg]),
    len: usize,
    chosen: impl Fn(usize) -> bool,
) -> Result<Buffer<u32>> {
    if call.gpu().is_none() {
        let found = || (0..len).filter(|&at| chosen(at));
        let mut positions = call.alloc(found().count())?;
        let slots = positions.host_mut().iter_mut();
        slots.zip(found()).for_each(|(slot, at)| *slot = at as u32);
        return Ok(positions);
    }
    let (shape, mut flags) = (Launch::each(len), call.alloc::<u32>(len)?);
    call.launch(kernel, shape, &[args, &[&flags]].concat())?;
    let total = call.read_status(exclusive_scan(call, flags.span_mut())?.span())?;
    let positions = call.alloc(total as usize)?;
    call.launch("select_flagged", shape, &[&flags, &len, &total, &positions])?;
    Ok(positions)
}

/// Row i of `to` becomes row `sources[i]` of `from`.
pub fn gather_into<T: Pod + Send + Sync>(
    call: &Call,
    from: Span<T>,
    sources: Span<u32>,
    to: SpanMut<T>,
) -> Result<()> {
    if to.is_empty() {
        return Ok(());
    }
    let (len, width) = (to.len(), to.len() / sources.len());
    if call.gpu().is_some() {
        let args: [&dyn Arg; _] = [&from, &sources, &len, &width, &to];
        let kernel = format!("gather_{}", size_of::<T>());
        return call.launch(&kernel, Launch::each(len), &args);
    }
    let (from, rows) = (from.host(), to.into_host().par_chunks_mut(width));
    let rows = rows.zip(sources.host()).with_min_len(CPU_GRAIN);
    rows.for_each(|(row, &source)| match row {
        [only] => *only = from[source as usize],
        _ => row.copy_from_slice(&from[source as usize * width..][..width]),
    });
    Ok(())
}

pub fn gather<T: Pod + Send + Sync>(
    call: &Call,
    from: Span<T>,
    sources: Span<u32>,
) -> Result<Buffer<T>> {
    let mut to = call.alloc(sources.len())?;
    gather_into(call, from, sources, to.span_mut())?;
    Ok(to)
}
