//! Sorting points by the tile of cells that they fall in. The kernels are in
//! `kernels/spline_sort.cu`.
//!
//! It is a counting sort into few enough tiles that the L2 cache holds the growing end of each. So
//! the points reach memory as whole lines, and their answers come back the same way. What costs is
//! each separate request to that cache, so a block first gathers its own points by tile.

use super::{Census, cached_bytes};
use crate::array::exclusive_scan;
use crate::device::{Buffer, ByValue, Call, Gpu, Launch, SpanMut};
use crate::error::Result;
use crate::spline::MOST_AXES;
use crate::spline::axis::Axis;
use crate::spline::evaluate::Task;
use crate::spline::points::KernelPoints;
use bytemuck::{Pod, Zeroable};

const SAMPLE: usize = 1024;
const SAMPLES: usize = 16;
const FEW_ROWS: usize = 4;
const POINTS_A_TILE: usize = 128;
const BYTES_A_TILE: usize = 64 << 10;
const FEWEST_TILES: usize = 1 << 10;
const MOST_TILES: usize = 1 << 14;
const MOST_THREADS: usize = 1024;
/// The points, or numbers of answers, that one thread moves.
const MOVED: usize = 8;
/// What the kernels' own shared variables take.
const STATIC_SHARED: usize = 256;
/// What the L2 cache and the memory hand over at a time.
const SECTOR: usize = 32;
const BURST: usize = 64;
/// The bytes from each that cost as much as sorting a point.
const COST_IN_CACHE: usize = 600;
const COST_IN_MEMORY: usize = 100;

/// The separate runs of the table that a point reads.
fn rows(task: &Task) -> usize {
    task.spline.stencil_len() / task.spline.widths().last().unwrap_or(1)
}

pub(super) fn pays(gpu: &Gpu, task: &Task) -> bool {
    let (spline, table, rows) = (task.spline, task.spline.coefficients.byte_len(), rows(task));
    let (width, size) = (spline.stencil_len() / rows, spline.dtype().size());
    let fetched = |unit| rows.saturating_mul(width * spline.components() * size + unit - size);
    if table <= 2 * cached_bytes(gpu) {
        return fetched(SECTOR) >= COST_IN_CACHE;
    }
    let saved = fetched(BURST).saturating_sub(COST_IN_MEMORY);
    rows > 1 && saved.saturating_mul(task.points.count) >= table / 2 * 3
}

/// The kernels' `Tiling`: a lattice of boxes with `sides` cells.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tiling {
    pub sides: [u32; MOST_AXES],
    tiles: [u32; MOST_AXES],
    multipliers: [u32; MOST_AXES],
    shifts: [u32; MOST_AXES],
    easy: [[f64; 2]; MOST_AXES],
}

impl Tiling {
    /// The fewest equal tiles with sides no longer than these.
    pub fn new(task: &Task, longest: &[usize]) -> Self {
        let mut tiling = Self {
            tiles: [1; _],
            ..Self::zeroed()
        };
        for (a, axis) in task.spline.lattice.axes.iter().enumerate() {
            let count = axis.cells().div_ceil(longest[a]);
            let side = axis.cells().div_ceil(count);
            (tiling.sides[a], tiling.tiles[a]) = (side as u32, count as u32);
            // This divides any cell below 2³¹ exactly.
            tiling.shifts[a] = 31 + side.next_power_of_two().ilog2();
            tiling.multipliers[a] = (1u64 << tiling.shifts[a]).div_ceil(side as u64) as u32;
            tiling.easy[a] = easy_range(axis, side as i32, count as i32);
        }
        tiling
    }

    /// Tiles for a kernel that reads through the caches. More of them take longer to sort into,
    /// which only a point with many rows repays.
    pub fn for_cache(task: &Task) -> Self {
        let wanted = match rows(task) <= FEW_ROWS {
            true => task.spline.coefficients.byte_len() / BYTES_A_TILE,
            false => task.points.count / POINTS_A_TILE,
        };
        Self::halved(task, wanted.clamp(FEWEST_TILES, MOST_TILES))
    }

    /// Up to `most` tiles that are about cubes, but twice as long along the contiguous axis.
    fn halved(task: &Task, most: usize) -> Self {
        let mut sides = Vec::from_iter(task.spline.lattice.axes.iter().map(|axis| axis.cells()));
        let rank = sides.len();
        for _ in 0..most.ilog2() {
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

/// The coordinates whose tile needs no search: those among even knots, and those in an outermost
/// tile that holds all of its end's uneven ones.
fn easy_range(axis: &Axis, side: i32, tiles: i32) -> [f64; 2] {
    let middle_of = |cell: i32| axis.origin + (f64::from(cell) + 0.5) * axis.step;
    let (from, to) = (axis.even_from, axis.even_to);
    match from < to {
        true => [
            if from < side {
                axis.low
            } else {
                middle_of(from)
            },
            if to > (tiles - 1) * side {
                axis.high
            } else {
                middle_of(to - 1)
            },
        ],
        false => [0.0; 2],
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
    pub fn sample(call: &Call, task: &Task) -> Result<Self> {
        let tiling = Tiling::halved(task, MOST_TILES);
        let spreads = call.alloc::<[[u32; 2]; SAMPLES]>(1)?;
        let (axes, points) = (task.kernel_axes(), task.points.for_kernel());
        call.launch(
            "spline_sample_order",
            Launch::new(SAMPLES, SAMPLE),
            &[&ByValue(axes), &ByValue(tiling), &ByValue(points), &spreads],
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
    run_tiles: u64,
    held: u32,
    rank: u32,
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

/// How many counts a block holds, and the launch that moves the points, with as many in a block as
/// its shared memory allows.
fn moving(gpu: &Gpu, task: &Task, tiles: usize) -> (usize, Launch) {
    let point = task.spline.rank() * task.points.dtype.size();
    let bytes = |held: usize, threads: usize| {
        size_of::<u32>() * MOVED * threads + (size_of::<u32>() * held).max(point * MOVED * threads)
    };
    let room = gpu.shared_bytes_per_block - STATIC_SHARED;
    // With few tiles, half as many points still make long runs, and two blocks can take turns.
    let mut threads = MOST_THREADS >> u32::from(tiles < FEWEST_TILES / 2);
    while bytes(0, threads) > room {
        threads /= 2;
    }
    let held = if bytes(tiles, threads) <= room {
        tiles
    } else {
        0
    };
    let blocks = task.points.count.div_ceil(MOVED * threads);
    (
        held,
        Launch::new(blocks, threads).shared(bytes(held, threads)),
    )
}

/// Points in the order of their tiles, and room for their answers in that order.
pub(super) struct Sorted {
    pub points: KernelPoints,
    pub answers: Buffer<u8>,
    /// Where each tile's points start, and where the last one's end.
    pub bounds: Buffer<u32>,
    /// The tile of each `1 << run_shift`th point.
    pub run_tiles: Buffer<u32>,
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
        let (fields, (held, moving)) = (fields(task), moving(gpu, task, tiling.count()));
        let mut bounds = call.zeros::<u32>(tiling.count() + 1)?;
        let slots = call.alloc(count)?;
        let run_tiles = call.alloc(count.div_ceil(1 << run_shift))?;
        // Each tile's cursor starts where the tile does, and ends where the next one starts.
        let cursors = bounds.span_mut().slice(1..);
        let sorting = ByValue(Sorting {
            slots: slots.address(),
            cursors: cursors.address(),
            run_tiles: run_tiles.address(),
            held: held as u32,
            rank: rank as u32,
            run_shift,
            padding: 0,
        });
        call.launch(
            &format!("spline_count_points_{dtype}"),
            Launch::new(gpu.multiprocessors, MOST_THREADS).shared(held * size_of::<u32>()),
            &[
                &ByValue(axes),
                &ByValue(tiling),
                &ByValue(given),
                &ByValue(census),
                &sorting,
            ],
        )?;
        exclusive_scan(call, cursors)?;
        let coordinates = call.alloc(count * fields * dtype.size())?;
        let kernel = format!("spline_move_points_{dtype}");
        call.launch(&kernel, moving, &[&ByValue(given), &sorting, &coordinates])?;
        let mut points = given;
        points.columns = std::array::from_fn(|a| coordinates.address() + (a * dtype.size()) as u64);
        points.stride = fields as u32;
        Ok(Self {
            points,
            answers: call.alloc(task.result_bytes())?,
            bounds,
            run_tiles,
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
            Launch::new(numbers.div_ceil(MOVED * MOST_THREADS), MOST_THREADS),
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
