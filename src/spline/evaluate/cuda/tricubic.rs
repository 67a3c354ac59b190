//! Tricubics with each tile of the table in shared memory: `kernels/spline_tricubic.cu`.

use super::sort::{Sorted, Tiling};
use crate::device::{ByValue, Call, Gpu, Launch};
use crate::error::Result;
use crate::spline::evaluate::Task;
use bytemuck::{Pod, Zeroable};

/// The coefficients along each of a tile's last two axes. A block has a thread for each in a plane.
const SIDE: usize = 16;
const PLANE: usize = SIDE * SIDE;
/// How many more coefficients than cells a tile has along an axis.
const HALO: usize = 3;
/// Below this, most of a tile is halo.
const FEWEST_PLANES: usize = 7;
const MOST_PLANES: usize = 44;
/// What the driver keeps of each block's shared memory.
const RESERVED_BYTES: usize = 1024;
const UNWANTED: u8 = 255;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TileWork {
    tiling: Tiling,
    bounds: u64,
    run_tiles: u64,
    tiles: u32,
    run_shift: u32,
    components: u32,
    answer_length: u32,
    places: [u8; 32],
}

pub(super) struct Tiles {
    pub tiling: Tiling,
    places: [u8; 32],
    shared_bytes: usize,
}

impl Tiles {
    /// `None` unless the task is for distinct derivatives up to the second, and a tile fits.
    pub fn new(gpu: &Gpu, task: &Task) -> Option<Self> {
        let (spline, query, mut places) = (task.spline, task.query, [UNWANTED; _]);
        if spline.regular_shape() != Some((3, 3)) {
            return None;
        }
        for (place, &[x, y, z, ..]) in (0..=u8::MAX).zip(&query.derivatives) {
            let at = (x + y + z <= 2).then_some(usize::from(9 * x + 3 * y + z))?;
            if std::mem::replace(&mut places[at], place) != UNWANTED {
                return None;
            }
        }
        let plane_bytes = PLANE * spline.components() * spline.dtype().size();
        let answer_bytes = PLANE * query.answer_len() * spline.dtype().size();
        // As many blocks share a multiprocessor as their registers allow, if their tiles fit.
        let most_blocks = match (query.is_for_values(), spline.dtype().size()) {
            (true, 4) => 4,
            (true, _) => 3,
            (false, _) => 2,
        };
        let planes = (1..=most_blocks).rev().find_map(|blocks| {
            let share = (gpu.shared_bytes_per_block + RESERVED_BYTES) / blocks - RESERVED_BYTES;
            Some(share.checked_sub(answer_bytes)? / plane_bytes).filter(|&n| n >= FEWEST_PLANES)
        })?;
        let planes = planes.min(MOST_PLANES);
        let tiling = Tiling::new(task, &[planes - HALO, SIDE - HALO, SIDE - HALO]);
        Some(Self {
            shared_bytes: (tiling.sides[0] as usize + HALO) * plane_bytes + answer_bytes,
            tiling,
            places,
        })
    }

    pub fn evaluate(&self, call: &Call, task: &Task, sorted: &mut Sorted) -> Result<()> {
        let (spline, tiles) = (task.spline, self.tiling.count());
        let work = TileWork {
            tiling: self.tiling,
            tiles: tiles as u32,
            bounds: sorted.bounds.address(),
            run_tiles: sorted.run_tiles.address(),
            run_shift: sorted.run_shift,
            components: spline.components() as u32,
            answer_length: task.query.answer_len() as u32,
            places: self.places,
        };
        let what = if task.query.is_for_values() {
            "values"
        } else {
            "derivatives"
        };
        call.launch(
            &format!("spline_tricubic_{what}_{}", spline.dtype()),
            Launch::new(tiles + sorted.run_tiles.len(), PLANE).shared(self.shared_bytes),
            &[
                &ByValue(task.kernel_axes()),
                &spline.coefficients.bytes(),
                &ByValue(sorted.points),
                &ByValue(work),
                &sorted.answers,
            ],
        )
    }
}
