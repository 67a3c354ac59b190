//! Two ways for a GPU to fetch fewer bytes for each point of a large batch, and when each pays.
//! The kernels are in `kernels/spline_locality.cu`. Both are skipped if memory is short.

use crate::array::exclusive_scan;
use crate::device::{Buffer, ByValue, Call, Gpu, Launch};
use crate::error::Result;
use crate::spline::axis::KernelAxes;
use crate::spline::points::{KernelPoints, Slice};
use crate::spline::{MOST_AXES, Spline};
use bytemuck::{Pod, Zeroable};

/// The points that one block of the sorting kernels takes, times the fields that it moves of each.
const SORT_BLOCK: usize = 4 * 256;
const SAMPLE: usize = 1024;
const POINTS_A_TILE: usize = 64;
/// What the L2 cache and the memory hand over at a time.
const SECTOR: usize = 32;
const BURST: usize = 64;
/// The bytes from the L2 cache that cost as much as sorting a point.
const SORTING_COST: usize = 800;

/// Each half of the L2 cache keeps its own copy of what it reads, and the points pass through too.
fn cached_bytes(gpu: &Gpu) -> usize {
    gpu.l2_bytes / 3
}

fn has_room(call: &Call, bytes: usize) -> bool {
    bytes as u64 <= call.budget().available() / 2
}

/// A copy of a small cubic table in which each 4 × 4 patch is one run. `axes` gets its strides.
pub(super) fn stack(
    call: &Call,
    spline: &Spline,
    points: usize,
    axes: &mut KernelAxes,
) -> Result<Option<Buffer<u8>>> {
    let (table, Some(gpu)) = (&spline.coefficients, call.gpu()) else {
        return Ok(None);
    };
    let bytes = 4 * table.byte_len();
    let pays = matches!(spline.regular_shape(), Some((2..=3, 3)))
        && spline.components() == 1
        && bytes <= cached_bytes(gpu)
        && points >= table.len().max(gpu.multiprocessors * SORT_BLOCK);
    if !(pays && has_room(call, bytes)) {
        return Ok(None);
    }
    let (stacked, row_length) = (call.alloc(bytes)?, axes.of[spline.rank() - 2].stride);
    call.launch(
        &format!("spline_stack_{}", table.dtype()),
        Launch::each(4 * table.len()),
        &[&table.bytes(), &table.len(), &row_length, &stacked],
    )?;
    axes.of.iter_mut().for_each(|axis| axis.stride *= 4);
    Ok(Some(stacked))
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tiling {
    low: [f64; MOST_AXES],
    tiles_per_unit: [f64; MOST_AXES],
    tiles: [u32; MOST_AXES],
    rank: u32,
    /// A bit for each axis.
    periodic: u32,
}

impl Tiling {
    /// Tiles that are about cubes of cells, but twice as long along the contiguous axis.
    fn new(spline: &Spline, wanted: usize) -> Self {
        let (axes, mut tiling) = (&spline.lattice.axes, Self::zeroed());
        (tiling.tiles, tiling.rank) = ([1; _], axes.len() as u32);
        while 2 * tiling.count() <= wanted {
            let side = |a: usize| axes[a].cells() / tiling.tiles[a] as usize;
            let divisible = (0..axes.len()).rev().filter(|&a| side(a) > 1);
            match divisible.max_by_key(|&a| side(a) << usize::from(a + 1 < axes.len())) {
                Some(longest) => tiling.tiles[longest] *= 2,
                None => break,
            }
        }
        for (a, axis) in axes.iter().enumerate() {
            tiling.low[a] = axis.low;
            tiling.tiles_per_unit[a] = f64::from(tiling.tiles[a]) / (axis.high - axis.low);
            tiling.periodic |= u32::from(axis.is_periodic()) << a;
        }
        tiling
    }

    fn count(&self) -> usize {
        self.tiles.iter().product::<u32>() as usize
    }
}

/// Points in the order of their tiles, so that neighbours find their coefficients in the L1 cache.
pub(super) struct Sorted {
    /// The device looks at a sample, and leaves alone points that are in a good order already.
    pub is_sorted: Buffer<u32>,
    pub points: KernelPoints,
    _records: Buffer<u8>,
}

fn sorting_pays(gpu: &Gpu, spline: &Spline, points: usize) -> bool {
    let (table, width) = (&spline.coefficients, spline.widths().last().unwrap_or(1));
    let rows = spline.stencil_len() / width;
    let row_bytes = width * spline.components() * table.dtype().size();
    let fetched = |unit: usize| rows.saturating_mul(row_bytes + unit - table.dtype().size());
    let saves = match table.byte_len() <= 2 * cached_bytes(gpu) {
        true => fetched(SECTOR) >= SORTING_COST,
        false => rows >= 4 && fetched(BURST).saturating_mul(points) >= 2 * table.byte_len(),
    };
    saves && points >= 2 * gpu.multiprocessors * SORT_BLOCK
}

impl Sorted {
    pub fn if_it_pays(
        call: &Call,
        spline: &Spline,
        slice: &Slice,
        given: KernelPoints,
    ) -> Result<Option<Self>> {
        let (count, rank, size) = (slice.count, spline.rank(), slice.dtype.size());
        let fields = (rank + 1).next_power_of_two();
        let pays = call.gpu().is_some_and(|g| sorting_pays(g, spline, count));
        if !(pays && has_room(call, count * (fields * size + 8))) {
            return Ok(None);
        }
        let wanted = (count / POINTS_A_TILE).max(4 * SAMPLE);
        let (tiling, given) = (ByValue(Tiling::new(spline, wanted)), ByValue(given));
        let (is_sorted, mut starts) = (call.alloc(1)?, call.zeros::<u32>(tiling.0.count())?);
        let (tickets, records) = (
            call.alloc::<u64>(count)?,
            call.alloc(count * fields * size)?,
        );
        call.launch(
            "spline_judge_order",
            Launch::new(1, SAMPLE),
            &[&tiling, &given, &is_sorted],
        )?;
        call.launch(
            "spline_count_tiles",
            Launch::new(count.div_ceil(SORT_BLOCK), 256),
            &[&tiling, &given, &is_sorted, &starts, &tickets],
        )?;
        exclusive_scan(call, starts.span_mut())?;
        let (rank, shift) = (rank as u32, fields.ilog2());
        call.launch(
            &format!("spline_sort_points_{}", slice.dtype),
            Launch::new((count * fields).div_ceil(SORT_BLOCK), 256),
            &[
                &given, &rank, &shift, &is_sorted, &starts, &tickets, &records,
            ],
        )?;
        let mut points = given.0;
        points.columns = std::array::from_fn(|field| records.address() + (field * size) as u64);
        points.stride = fields as u32;
        Ok(Some(Self {
            is_sorted,
            points,
            _records: records,
        }))
    }
}
