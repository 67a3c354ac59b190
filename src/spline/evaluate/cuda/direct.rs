//! The kernels that read coefficients through the caches: `kernels/spline_values.cu` and
//! `kernels/spline_evaluate.cu`.

use super::Census;
use crate::device::{Buffer, ByValue, Call, Gpu, Launch, Span, SpanMut};
use crate::error::Result;
use crate::spline::MOST_AXES;
use crate::spline::axis::KernelAxes;
use crate::spline::evaluate::{DERIVATIVES_A_PASS, Task};
use crate::spline::points::KernelPoints;
use bytemuck::{Pod, Zeroable};

const THREADS: usize = 128;
/// What every card gives a block.
const SHARED_BYTES: usize = 64 << 10;
const MOST_ROUNDS: usize = 4;
/// Enough that none idles for long at the end.
const BLOCKS_A_MULTIPROCESSOR: usize = 128;
/// Up to so many coefficients a point, one thread does as well as several, wherever points lie.
const FEW_COEFFICIENTS: usize = 8;
/// The same for sorted points, if a block of so many threads shares a tile through the L1 cache.
const FEW_SORTED_COEFFICIENTS: usize = 16;
const SORTED_THREADS: usize = 512;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    out: u64,
    census: Census,
    components: usize,
    out_stride: usize,
    derivatives: u32,
    row_length: u32,
    pitch: u32,
    rounds: u32,
    is_plain: u32,
    padding: u32,
    orders: [u32; MOST_AXES],
    rows: [[u8; 8]; DERIVATIVES_A_PASS],
}

pub(super) struct Direct<'a> {
    task: &'a Task<'a>,
    points: KernelPoints,
    census: Census,
    /// About how many points one block should take.
    run: usize,
    are_sorted: bool,
    /// Whether the points of a warp share most of their coefficients.
    pub are_adjacent: bool,
    pub stacked: Option<Buffer<u8>>,
}

impl<'a> Direct<'a> {
    pub fn new(gpu: &Gpu, task: &'a Task<'a>, census: Census) -> Self {
        Self {
            task,
            points: task.points.for_kernel(),
            census,
            run: task.points.count / (BLOCKS_A_MULTIPROCESSOR * gpu.multiprocessors),
            are_sorted: false,
            are_adjacent: false,
            stacked: None,
        }
    }

    /// Sorting has counted the points outside.
    pub fn of_sorted(self, points: KernelPoints, tiles: usize) -> Self {
        Self {
            points,
            census: Census::zeroed(),
            run: self.task.points.count / tiles,
            are_sorted: true,
            ..self
        }
    }

    /// How many times its threads a block takes of the points, and how many blocks that needs.
    fn rounds(&self, threads: usize) -> (u32, usize) {
        let most = if self.task.spline.is_pchip {
            1
        } else {
            MOST_ROUNDS
        };
        let rounds = (self.run / threads).clamp(1, most);
        (
            rounds as u32,
            self.task.points.count.div_ceil(threads * rounds),
        )
    }

    fn has_values_kernel(&self) -> bool {
        let (spline, query) = (self.task.spline, self.task.query);
        let is_listed = matches!(spline.regular_shape(), Some((2..=3, 0) | (1..=3, 1 | 3)));
        is_listed && !spline.is_pchip && query.is_for_values()
    }

    pub fn gains_from_order(&self) -> bool {
        self.has_values_kernel() && self.task.spline.stencil_len() > FEW_COEFFICIENTS
    }

    pub fn launch(&self, call: &Call, out: SpanMut<u8>) -> Result<()> {
        let spline = self.task.spline;
        let (mut axes, mut table) = (self.task.kernel_axes(), spline.coefficients.bytes());
        let mut shape = match spline.regular_shape() {
            _ if spline.is_pchip => "pchip".into(),
            Some((rank @ 2..=3, degree @ (0 | 2 | 5)) | (rank @ 1..=4, degree @ (1 | 3))) => {
                format!("axes{rank}_degree{degree}")
            }
            _ => "any_shape".into(),
        };
        if let Some(stacked) = &self.stacked {
            (axes.of.iter_mut()).for_each(|axis| axis.stride *= axis.width());
            (table, shape) = (stacked.span(), shape + "_stacked");
        }
        let shares_tile = self.are_sorted && spline.stencil_len() <= FEW_SORTED_COEFFICIENTS;
        let by_thread =
            shares_tile || self.are_adjacent || spline.stencil_len() <= FEW_COEFFICIENTS;
        if !(by_thread && self.has_values_kernel()) {
            return self.launch_by_lanes(call, &shape, (axes, table), out);
        }
        let threads = if shares_tile { SORTED_THREADS } else { THREADS };
        let (rounds, blocks) = self.rounds(threads);
        call.launch(
            &format!("spline_values_{shape}_{}", spline.dtype()),
            Launch::new(blocks, threads),
            &[
                &ByValue(axes),
                &table,
                &ByValue(self.points),
                &ByValue(self.census),
                &(spline.components() as u32),
                &rounds,
                &out,
            ],
        )
    }

    fn launch_by_lanes(
        &self,
        call: &Call,
        shape: &str,
        (axes, table): (KernelAxes, Span<u8>),
        out: SpanMut<u8>,
    ) -> Result<()> {
        let (task, spline) = (self.task, self.task.spline);
        let (size, components) = (spline.dtype().size(), spline.components());
        let widest = spline.widths().fold(1, usize::max);
        let row_length = match shape {
            "pchip" => 0,
            "any_shape" => widest,
            _ => widest.next_power_of_two(),
        };
        for pass in task.passes {
            // An odd number of 16-byte words spreads the points over the banks.
            let words = (pass.rows_before(MOST_AXES) * row_length * size).div_ceil(16) | 1;
            let threads = THREADS >> usize::from(THREADS * words * 16 > SHARED_BYTES);
            let (rounds, blocks) = self.rounds(threads);
            let mut request = Request {
                out: out.address() + (pass.first * components * size) as u64,
                census: if pass.first == 0 {
                    self.census
                } else {
                    Census::zeroed()
                },
                components,
                out_stride: task.query.answer_len(),
                derivatives: pass.derivatives.len() as u32,
                row_length: row_length as u32,
                pitch: (words * 16 / size) as u32,
                rounds,
                is_plain: (task.query.is_for_values() && components == 1).into(),
                padding: 0,
                orders: pass.orders,
                rows: Zeroable::zeroed(),
            };
            for (rows, derivative) in request.rows.iter_mut().zip(pass.derivatives) {
                *rows = pass.rows_of(derivative);
                if spline.is_pchip {
                    rows[0] = derivative[0];
                }
            }
            call.launch(
                &format!("spline_{shape}_{}", spline.dtype()),
                Launch::new(blocks, threads).shared(threads * words * 16),
                &[
                    &ByValue(axes),
                    &table,
                    &ByValue(self.points),
                    &ByValue(request),
                ],
            )?;
        }
        Ok(())
    }
}
