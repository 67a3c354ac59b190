//! Finding the dense blocks of a system with several unknowns at each node.

use super::pattern::{Pattern, WARP};
use crate::device::{Arg, Call, Launch};
use crate::error::Result;
use std::collections::HashSet;

const LARGEST_SIDE: usize = 8;
/// The share of the touched blocks' places that must hold an entry.
const LEAST_FILL: f64 = 0.85;
/// This many block rows, evenly spread, stand for all.
const SAMPLES: usize = 509;
/// A block row with more entries is not typical, and is left out.
const MOST_ENTRIES: u32 = 4096;

/// The entries seen, and the blocks that they lie in, for each side from 1 on.
type Counts = [[u32; 2]; LARGEST_SIDE];

/// The largest side of blocks that the pattern nearly fills, or 1.
pub fn block_size(call: &Call, pattern: &Pattern) -> Result<usize> {
    let rows = pattern.rows;
    let fits = |&side: &usize| rows == pattern.cols && rows > side && rows.is_multiple_of(side);
    let sides: Vec<usize> = (2..=LARGEST_SIDE).filter(fits).collect();
    let counts = match call.gpu() {
        Some(_) if !sides.is_empty() => count_on_gpu(call, pattern, &sides)?,
        _ => count_on_cpu(pattern, &sides),
    };
    let is_filled = |&side: &usize| {
        let [entries, blocks] = counts[side - 1].map(f64::from);
        entries > LEAST_FILL * blocks * (side * side) as f64
    };
    Ok(sides.into_iter().rfind(is_filled).unwrap_or(1))
}

fn count_on_gpu(call: &Call, pattern: &Pattern, sides: &[usize]) -> Result<Counts> {
    let counts = call.zeros::<[u32; 2]>(LARGEST_SIDE)?;
    for &side in sides {
        let nodes = pattern.rows / side;
        let (samples, own) = (nodes.min(SAMPLES), counts.span().slice(side - 1..));
        let (starts, columns, side) = (&*pattern.starts, &*pattern.columns, side as u32);
        let args: [&dyn Arg; _] = [
            starts,
            columns,
            &side,
            &nodes,
            &samples,
            &MOST_ENTRIES,
            &own,
        ];
        call.launch("matrix_count_blocks", Launch::each(samples * WARP), &args)?;
    }
    call.read_status(counts.span().cast())
}

fn count_on_cpu(pattern: &Pattern, sides: &[usize]) -> Counts {
    let mut counts = Counts::default();
    for &side in sides {
        let nodes = pattern.rows / side;
        let samples = nodes.min(SAMPLES);
        for top in (0..samples).map(|sample| sample * nodes / samples * side) {
            let entries = pattern.range(top).start..pattern.range(top + side - 1).end;
            let columns = &pattern.columns.host()[entries];
            if columns.len() <= MOST_ENTRIES as usize {
                let blocks: HashSet<_> = columns.iter().map(|j| j / side as u32).collect();
                counts[side - 1][0] += columns.len() as u32;
                counts[side - 1][1] += blocks.len() as u32;
            }
        }
    }
    counts
}
