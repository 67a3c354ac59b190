//! Runs a round of CG in one kernel, `kernels/solver_whole.cu`, for a system that fits on the chip.
//! A small solve is then one allocation, one launch and one status record.

use super::cuda::{Columns, RowSizes};
use super::pace::Pace;
use super::preconditioner::Preconditioner;
use super::round::{Engine, Round};
use super::state::{Figures, LANCZOS_ROWS, Order, Rule, State};
use crate::device::{Buffer, ByValue, Call, Launch, Span};
use crate::error::Result;
use crate::sparse::{CsrView, Matrix};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;
use std::sync::Arc;

const WHOLE_THREADS: usize = 1024;
const ROWS_PER_THREAD: usize = 2;
const MOST_WHOLE_BLOCKS: usize = 160;
/// Each of a meeting's values needs a warp.
const VALUES: usize = 4;
/// What the kernel's own shared variables take.
const STATIC_SHARED: usize = 2048;
/// Meeting other blocks costs as much as this many entries in one block.
const ENTRIES_ALONE: usize = 16_000;
const ENTRIES_PER_BLOCK: usize = 2048;
/// A thread with more entries of one row than this holds all the others up.
const ENTRIES_PER_LANE: usize = 256;
/// The most meetings in a launch, besides those of its iterations.
const OTHER_MEETINGS: u32 = 16;

/// How the rows are dealt out.
#[derive(Clone, Copy)]
pub struct Deal {
    blocks: usize,
    threads: usize,
    rows_per_block: usize,
    lanes: usize,
    /// The entries for which a block has shared memory. One with more reads them from the cache.
    room: usize,
}

impl Deal {
    pub fn of(call: &Call, matrix: &Matrix) -> Option<Self> {
        let (gpu, rows, entries) = (call.gpu()?, matrix.csr.rows, matrix.csr.entries());
        let room_beside = |rows: usize| {
            (gpu.shared_bytes_per_block - STATIC_SHARED).saturating_sub(8 * rows) / 12
        };
        let most_rows = WHOLE_THREADS * ROWS_PER_THREAD;
        let wanted = match rows <= most_rows && entries <= ENTRIES_ALONE.min(room_beside(rows)) {
            true => 1,
            false => entries
                .div_ceil(ENTRIES_PER_BLOCK)
                .max(rows.div_ceil(WHOLE_THREADS)),
        };
        let rows_per_block = rows.div_ceil(wanted.min(gpu.multiprocessors).min(MOST_WHOLE_BLOCKS));
        let blocks = rows.div_ceil(rows_per_block);
        let useful_lanes = entries.div_ceil(4 * rows).next_power_of_two().min(32);
        let lanes = useful_lanes.min(1 << (WHOLE_THREADS / rows_per_block).max(1).ilog2());
        let turns = (rows_per_block * lanes).div_ceil(WHOLE_THREADS);
        let room = room_beside(rows_per_block)
            .min(entries)
            .min(4 * entries.div_ceil(blocks));
        let fits = rows_per_block <= most_rows
            && entries.div_ceil(blocks) <= room
            && matrix.facts.longest_row <= ENTRIES_PER_LANE * lanes;
        fits.then_some(Self {
            blocks,
            threads: (rows_per_block * lanes)
                .div_ceil(turns)
                .next_multiple_of(32)
                .max(32 * VALUES),
            rows_per_block,
            lanes,
            room,
        })
    }

    /// The counted time of an iteration.
    pub fn micros(&self, matrix: &Matrix) -> f64 {
        let meetings = if self.blocks == 1 { 1.4 } else { 3.5 };
        meetings + (matrix.csr.entries() / self.blocks) as f64 / 5000.0
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Argument {
    a: CsrView,
    sizes: RowSizes,
    row_scale: u64,
    factor: f64,
    b: Columns,
    start: Columns,
    out: Columns,
    rule: Rule,
    order: Order,
    state: u64,
    history: u64,
    lanczos: u64,
    width: u64,
    vectors: u64,
    published: u64,
    mailboxes: u64,
    rows_per_block: u32,
    lanes_log2: u32,
    room: u32,
    tag: u32,
    opens: u32,
    has_start: u32,
    iterations: u32,
    unused: u32,
}

/// Where each part lies in the one buffer of f64.
struct Parts {
    state: Range<usize>,
    mailboxes: Range<usize>,
    published: Range<usize>,
    vectors: Range<usize>,
    lanczos: Range<usize>,
    history: Range<usize>,
}

pub struct Whole {
    deal: Deal,
    preconditioner: Arc<Preconditioner>,
    memory: Buffer<f64>,
    parts: Parts,
    /// No meeting so far has had a later tag.
    tag: u32,
}

impl Whole {
    /// The preconditioner is diagonal.
    pub fn new(
        call: &Call,
        matrix: &Matrix,
        deal: Deal,
        preconditioner: Arc<Preconditioner>,
        history: usize,
    ) -> Result<Self> {
        let (rows, mut end) = (matrix.csr.rows, 0usize);
        let mut next = |len: usize| {
            let start = end.next_multiple_of(16);
            end = start + len;
            start..end
        };
        let parts = Parts {
            state: next(size_of::<State>() / size_of::<f64>()),
            mailboxes: next(if deal.blocks > 1 {
                4 * VALUES * MOST_WHOLE_BLOCKS
            } else {
                0
            }),
            published: next(2 * rows),
            vectors: next(4 * rows),
            lanczos: next(2 * LANCZOS_ROWS),
            history: next(history),
        };
        let mut memory = call.alloc(end)?;
        call.zero(memory.span_mut().slice(parts.mailboxes.clone()))?;
        Ok(Self {
            deal,
            preconditioner,
            memory,
            parts,
            tag: 0,
        })
    }

    fn argument(&self, matrix: &Matrix, round: &Round) -> Argument {
        let (deal, parts) = (self.deal, &self.parts);
        let address = |part: &Range<usize>| match part.is_empty() {
            true => 0,
            false => self.memory.span().slice(part.clone()).address(),
        };
        let columns = |values| Columns::of(matrix, round.block, values);
        let scaling = self.preconditioner.scaling().expect("it is diagonal");
        Argument {
            a: matrix.csr.view().0,
            sizes: RowSizes::of(matrix),
            row_scale: scaling.rows.map_or(0, |rows| rows.address()),
            factor: scaling.factor,
            b: columns(round.b),
            start: round.source().map_or(Columns::zeroed(), columns),
            out: columns(round.out.span()),
            rule: round.rule,
            order: round.orders[0],
            state: address(&parts.state),
            history: address(&parts.history),
            lanczos: address(&parts.lanczos),
            width: 1,
            vectors: address(&parts.vectors),
            published: address(&parts.published),
            mailboxes: address(&parts.mailboxes),
            rows_per_block: deal.rows_per_block as u32,
            lanes_log2: deal.lanes.ilog2(),
            room: deal.room as u32,
            opens: 1,
            has_start: round.has_start().into(),
            ..Argument::zeroed()
        }
    }
}

impl Engine for Whole {
    fn run(
        &mut self,
        call: &Call,
        matrix: &Matrix,
        round: &mut Round,
        pace: &mut Pace,
    ) -> Result<Vec<Figures>> {
        let (deal, mut argument) = (self.deal, self.argument(matrix, round));
        let shape =
            Launch::new(deal.blocks, deal.threads).shared(8 * deal.rows_per_block + 12 * deal.room);
        let (kernel, shape) = match deal.blocks {
            1 => ("solver_whole_block", shape),
            _ => ("solver_whole_grid", shape.cooperative()),
        };
        let record = self
            .memory
            .span()
            .slice(..size_of::<Figures>() / size_of::<f64>());
        loop {
            (argument.iterations, argument.tag) = (pace.begin(u64::MAX) as u32, self.tag);
            self.tag = self
                .tag
                .wrapping_add(2 * argument.iterations + OTHER_MEETINGS);
            call.launch(kernel, shape, &[&ByValue(argument)])?;
            let figures: Figures = call.read_status(record.cast())?;
            if pace.end(call, &[figures.pulse])?.is_none() {
                return Ok(vec![figures]);
            }
            argument.opens = 0;
        }
    }

    fn history(&self) -> (Span<'_, f64>, usize) {
        (self.memory.span().slice(self.parts.history.clone()), 1)
    }
}
