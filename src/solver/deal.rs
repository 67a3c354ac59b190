//! How a matrix's rows are dealt out to the blocks of `kernels/solver_whole.cu`, if they fit.

use crate::device::{ByValue, Call, Launch};
use crate::error::Result;
use crate::sparse::Matrix;
use bytemuck::{Pod, Zeroable};

const THREADS: usize = 512;
const WORKERS: usize = THREADS - 32;
const TURNS: usize = 4;
const MOST_BLOCKS: usize = 160;
/// The sums of one meeting.
const VALUES: usize = 6;
/// What the kernel's own shared variables take.
const STATIC_SHARED: usize = 2048;
/// A value and its column.
const BYTES_PER_ENTRY: usize = 10;
/// Meeting other blocks costs as much as this many entries in one block.
const ENTRIES_ALONE: usize = 12_000;
const ENTRIES_PER_BLOCK: usize = 2048;
const ENTRIES_PER_LANE: usize = 8;

/// `Deal` in `kernels/solver_share.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Shares {
    rows_per_block: u32,
    lanes_log2: u32,
    entries: u32,
    halo: u32,
}

#[derive(Clone, Copy)]
pub struct Deal {
    pub shares: Shares,
    rows: usize,
}

impl Deal {
    /// It depends only on the pattern.
    pub fn survey(call: &Call, matrix: &Matrix) -> Result<Option<Self>> {
        let (rows, entries) = (matrix.csr.rows, matrix.csr.entries());
        let Some(gpu) = call.gpu().filter(|_| rows > 0) else {
            return Ok(None);
        };
        let wanted = match rows <= WORKERS * TURNS && entries <= ENTRIES_ALONE {
            true => 1,
            false => (entries.div_ceil(ENTRIES_PER_BLOCK)).max(rows.div_ceil(WORKERS)),
        };
        let blocks = wanted.min(gpu.multiprocessors).min(MOST_BLOCKS);
        let (rows_per_block, room) = (
            rows.div_ceil(blocks),
            gpu.shared_bytes_per_block - STATIC_SHARED,
        );
        if rows_per_block > WORKERS * TURNS || entries / blocks * BYTES_PER_ENTRY > room {
            return Ok(None);
        }
        let useful_lanes = matrix
            .facts
            .longest_row
            .div_ceil(ENTRIES_PER_LANE)
            .next_power_of_two()
            .min(32);
        let spare_lanes = (WORKERS / rows_per_block).max(1);
        let shares = Shares {
            rows_per_block: rows_per_block as u32,
            lanes_log2: useful_lanes.min(spare_lanes).ilog2(),
            ..Shares::zeroed()
        };
        let (mut deal, most) = (Self { shares, rows }, call.zeros::<[u32; 2]>(1)?);
        call.launch(
            "solver_whole_survey",
            Launch::new(deal.blocks(), THREADS).shared(deal.map_bytes()),
            &[&matrix.csr.view(), &ByValue(shares), &most],
        )?;
        let [entries, halo] = call.read_status(most.span())?;
        (deal.shares.entries, deal.shares.halo) = (entries, halo.next_multiple_of(2));
        Ok((deal.shared_bytes() <= room).then_some(deal))
    }

    fn blocks(&self) -> usize {
        self.rows.div_ceil(self.shares.rows_per_block as usize)
    }

    /// Two words for every 32 rows.
    fn map_bytes(&self) -> usize {
        8 * self.rows.div_ceil(32)
    }

    /// A row of the halo has its number and three elements.
    fn shared_bytes(&self) -> usize {
        let [rows, _, entries, halo] =
            bytemuck::cast::<_, [u32; 4]>(self.shares).map(|n| n as usize);
        2 * entries + 4 * halo + self.map_bytes().max(8 * (entries + rows + 3 * halo))
    }

    pub fn launch(&self) -> (&'static str, Launch) {
        let shape = Launch::new(self.blocks(), THREADS).shared(self.shared_bytes());
        match self.blocks() {
            1 => ("solver_whole_block", shape),
            _ => ("solver_whole_grid", shape.cooperative()),
        }
    }

    /// In both sets together. Each takes 16 bytes.
    pub fn mailboxes(&self) -> usize {
        match self.blocks() {
            1 => 0,
            _ => 2 * (VALUES * MOST_BLOCKS + self.rows),
        }
    }

    /// The counted time of an iteration.
    pub fn micros(&self) -> f64 {
        let meeting = if self.blocks() == 1 { 0.7 } else { 1.6 };
        meeting + f64::from(self.shares.entries) / 8000.0 + f64::from(self.shares.halo) / 2000.0
    }
}
