//! Sorting points by the tile of cells that they fall in. The kernels are in
//! `kernels/spline_locality.cu`.
//!
//! It is a counting sort into few enough bins that the L2 cache holds the growing end of each. So
//! the points reach memory as whole lines, and their answers come back the same way.

use super::{Census, FEW_ROWS, is_cached};
use crate::array::exclusive_scan;
use crate::device::{Buffer, ByValue, Call, Gpu, Launch, SpanMut};
use crate::error::Result;
use crate::spline::MOST_AXES;
use crate::spline::evaluate::Task;
use crate::spline::points::KernelPoints;
use bytemuck::{Pod, Zeroable};

const SAMPLE: usize = 1024;
const SAMPLES: usize = 16;
const POINTS_A_TILE: usize = 128;
/// With fewer, threads would queue to count in them.
const FEWEST_BINS: usize = 1 << 14;
const COUNTING_THREADS: usize = 1024;
/// What a thread takes at a time of the points to count, and of the numbers to restore.
const COUNTED: usize = 4;
const RESTORED: usize = 4;
/// What the L2 cache and the memory hand over at a time.
const SECTOR: usize = 32;
const BURST: usize = 64;
/// The bytes from the L2 cache that cost as much as sorting a point.
const SORTING_COST: usize = 600;

pub(super) fn pays(gpu: &Gpu, task: &Task) -> bool {
    let (spline, table) = (task.spline, &task.spline.coefficients);
    let (width, size) = (spline.widths().last().unwrap_or(1), table.dtype().size());
    let rows = spline.stencil_len() / width;
    let fetched = |unit| rows.saturating_mul(width * spline.components() * size + unit - size);
    match is_cached(gpu, task) {
        true => fetched(SECTOR) >= SORTING_COST,
        false => {
            rows > FEW_ROWS
                && fetched(BURST).saturating_mul(task.points.count) >= 2 * table.byte_len()
        }
    }
}

/// The kernels' `Tiling`: a lattice of boxes with `sides` cells.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tiling {
    pub sides: [u32; MOST_AXES],
    tiles: [u32; MOST_AXES],
    bins_a_tile: u32,
}

impl Tiling {
    /// The fewest equal tiles with sides no longer than these.
    pub fn new(task: &Task, longest: &[usize]) -> Self {
        let (mut sides, mut tiles) = ([1; _], [1; _]);
        for (a, axis) in task.spline.lattice.axes.iter().enumerate() {
            let count = axis.cells().div_ceil(longest[a]);
            (sides[a], tiles[a]) = (axis.cells().div_ceil(count) as u32, count as u32);
        }
        let bins_a_tile = (FEWEST_BINS as u32).div_ceil(tiles.iter().product());
        Self {
            sides,
            tiles,
            bins_a_tile,
        }
    }

    /// Tiles that are about cubes of cells, but twice as long along the contiguous axis.
    pub fn for_cache(task: &Task) -> Self {
        let mut sides = Vec::from_iter(task.spline.lattice.axes.iter().map(|axis| axis.cells()));
        let (rank, wanted) = (sides.len(), task.points.count / POINTS_A_TILE);
        for _ in 0..wanted.max(4 * SAMPLE).ilog2() {
            let longest = (0..rank)
                .rev()
                .max_by_key(|&a| (sides[a] - 1) << usize::from(a + 1 < rank));
            let side = &mut sides[longest.unwrap_or(0)];
            *side = side.div_ceil(2);
        }
        Self::new(task, &sides)
    }

    pub fn count(&self) -> usize {
        self.tiles.iter().product::<u32>() as usize
    }
}

/// How near to each other points are that follow each other in a batch.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Order {
    /// Those of a warp read the same few rows of the table.
    Adjacent,
    /// Those of a block fall in few tiles, so they find their coefficients cached.
    Clustered,
    Scattered,
}

impl Order {
    pub fn sample(call: &Call, task: &Task, tiling: &Tiling) -> Result<Self> {
        let spreads = call.alloc::<[[u32; 2]; SAMPLES]>(1)?;
        let (axes, points) = (task.kernel_axes(), task.points.for_kernel());
        call.launch(
            "spline_sample_order",
            Launch::new(SAMPLES, SAMPLE),
            &[
                &ByValue(axes),
                &ByValue(*tiling),
                &ByValue(points),
                &spreads,
            ],
        )?;
        let spreads = call.read_status(spreads.span())?;
        let [tiles, rows] =
            [0, 1].map(|kind| spreads.iter().map(|s| s[kind] as usize).sum::<usize>());
        let can_be_met = SAMPLE.min(tiling.count());
        Ok(match () {
            _ if 4 * rows <= SAMPLES * SAMPLE => Order::Adjacent,
            _ if 8 * tiles <= 3 * SAMPLES * can_be_met => Order::Clustered,
            _ => Order::Scattered,
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sorting {
    slots: u64,
    cursors: u64,
    run_bins: u64,
    rank: u32,
    fields: u32,
    run_shift: u32,
    padding: u32,
}

/// The numbers in a sorted point. Three doubles get a fourth, as a whole sector is written faster.
fn fields(task: &Task) -> usize {
    match (task.spline.rank(), task.points.dtype.size()) {
        (3, 8) => 4,
        (rank, _) => rank,
    }
}

/// Points in the order of their tiles, and room for their answers in that order.
pub(super) struct Sorted {
    pub points: KernelPoints,
    pub answers: Buffer<u8>,
    /// Where each bin's points start, and where the last one's end.
    pub bounds: Buffer<u32>,
    /// The bin of each `1 << run_shift`th point.
    pub run_bins: Buffer<u32>,
    pub run_shift: u32,
    /// Where each of the given points went.
    slots: Buffer<u32>,
    _coordinates: Buffer<u8>,
}

impl Sorted {
    pub fn bytes(task: &Task) -> usize {
        let point = fields(task) * task.points.dtype.size();
        task.points.count * (point + size_of::<u32>()) + task.result_bytes()
    }

    /// It also counts the points outside.
    pub fn new(call: &Call, task: &Task, census: Census, tiling: Tiling) -> Result<Self> {
        let (count, rank, dtype) = (task.points.count, task.spline.rank(), task.points.dtype);
        let (axes, given) = (task.kernel_axes(), task.points.for_kernel());
        let gpu = call.gpu().expect("these steps run on a GPU");
        let run_shift = (count / gpu.multiprocessors / 8).clamp(512, 4096).ilog2();
        let (fields, bins) = (fields(task), tiling.count() * tiling.bins_a_tile as usize);
        let mut bounds = call.zeros::<u32>(bins + 1)?;
        let (slots, run_bins) = (
            call.alloc(count)?,
            call.alloc(count.div_ceil(1 << run_shift))?,
        );
        // Each bin's cursor starts where the bin does, and ends where the next one starts.
        let mut cursors = bounds.span_mut().slice(1..);
        let held = if cursors.byte_len() <= gpu.shared_bytes_per_block {
            bins
        } else {
            0
        };
        let blocks = count
            .div_ceil(COUNTED * COUNTING_THREADS)
            .min(gpu.multiprocessors);
        call.launch(
            "spline_count_bins",
            Launch::new(blocks, COUNTING_THREADS).shared(held * size_of::<u32>()),
            &[
                &ByValue(axes),
                &ByValue(tiling),
                &ByValue(given),
                &ByValue(census),
                &cursors,
                &(held as u32),
                &slots,
            ],
        )?;
        exclusive_scan(call, cursors.span_mut())?;
        let coordinates = call.alloc(count * fields * dtype.size())?;
        let sorting = Sorting {
            slots: slots.address(),
            cursors: cursors.address(),
            run_bins: run_bins.address(),
            rank: rank as u32,
            fields: fields as u32,
            run_shift,
            padding: 0,
        };
        call.launch(
            &format!("spline_sort_points_{dtype}"),
            Launch::each(count),
            &[&ByValue(given), &ByValue(sorting), &coordinates],
        )?;
        let mut points = given;
        points.columns = std::array::from_fn(|a| coordinates.address() + (a * dtype.size()) as u64);
        points.stride = fields as u32;
        Ok(Self {
            points,
            answers: call.alloc(task.result_bytes())?,
            bounds,
            run_bins,
            run_shift,
            slots,
            _coordinates: coordinates,
        })
    }

    /// Writes the answers in the order of the given points.
    pub fn restore(self, call: &Call, task: &Task, out: SpanMut<u8>) -> Result<()> {
        let length = task.query.answer_len();
        let numbers = task.points.count * length;
        call.launch(
            &format!("spline_restore_order_{}", task.spline.dtype()),
            Launch::each(numbers.div_ceil(RESTORED)),
            &[
                &self.answers,
                &self.slots,
                &(numbers as u32),
                &(length as u32),
                &out,
            ],
        )
    }
}
