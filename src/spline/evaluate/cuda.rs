//! Evaluation on a GPU. The structs are those of `kernels/spline_evaluate.cu`.

use super::locality::{Sorted, stack};
use super::{DERIVATIVES_A_PASS, Steps, Task};
use crate::device::{ByValue, Call, Launch, SpanMut};
use crate::error::Result;
use crate::spline::points::KernelPoints;
use crate::spline::query::Tally;
use crate::spline::{MOST_AXES, Spline};
use bytemuck::{Pod, Zeroable};

const THREADS: usize = 128;
/// What every card gives a block.
const SHARED_BYTES: usize = 64 << 10;
/// How many times its threads a block takes of sorted points.
const SORTED_ROUNDS: usize = 4;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Request {
    out: u64,
    tally: u64,
    is_sorted: u64,
    sorted: KernelPoints,
    first_point: usize,
    components: usize,
    out_stride: usize,
    derivatives: u32,
    row_length: u32,
    pitch: u32,
    rounds: u32,
    orders: [u32; MOST_AXES],
    rows: [[u8; 8]; DERIVATIVES_A_PASS],
}

/// The middle of the kernel's name, and the length of its rows of weights.
fn kernel_for(spline: &Spline, is_stacked: bool) -> (String, usize) {
    let widest = spline.widths().fold(1, usize::max);
    match spline.regular_shape() {
        _ if spline.is_pchip => ("pchip".into(), 0),
        Some((rank, _)) if is_stacked => (format!("axes{rank}_stacked"), widest),
        Some((rank @ 2..=3, degree @ (0 | 5)) | (rank @ 1..=4, degree @ (1 | 3))) => (
            format!("axes{rank}_degree{degree}"),
            widest.next_power_of_two(),
        ),
        _ => ("any_shape".into(), widest),
    }
}

pub(super) struct Cuda;

impl Steps for Cuda {
    fn reads_a_slice(&self) -> usize {
        1 << 33
    }

    fn evaluate(
        &self,
        call: &Call,
        task: &Task,
        out: SpanMut<u8>,
        tally: SpanMut<Tally>,
    ) -> Result<()> {
        let (spline, count) = (task.spline, task.points.count);
        let (size, components) = (spline.dtype().size(), spline.components());
        let points = task.points.for_kernel();
        let mut axes = spline.lattice.for_kernel(task.query.outside);
        let stacked = stack(call, spline, count, &mut axes)?;
        let sorted = match stacked {
            Some(_) => None,
            None => Sorted::if_it_pays(call, spline, task.points, points)?,
        };
        let table = (stacked.as_ref()).map_or(spline.coefficients.bytes(), |table| table.span());
        let (kernel, row_length) = kernel_for(spline, stacked.is_some());
        let kernel = format!("spline_{kernel}_{}", spline.dtype());
        let rounds = match sorted.is_some() && !spline.is_pchip {
            true => SORTED_ROUNDS,
            false => 1,
        };
        for pass in task.passes {
            // An odd number of 16-byte words spreads the points over the banks.
            let words = (pass.rows_before(MOST_AXES) * row_length * size).div_ceil(16) | 1;
            let threads = THREADS >> usize::from(THREADS * words * 16 > SHARED_BYTES);
            let mut request = Request {
                out: out.address() + (pass.first * components * size) as u64,
                tally: if pass.first == 0 { tally.address() } else { 0 },
                is_sorted: sorted.as_ref().map_or(0, |s| s.is_sorted.address()),
                sorted: sorted.as_ref().map_or(points, |sorted| sorted.points),
                first_point: task.first_point,
                components,
                out_stride: task.query.answer_len(),
                derivatives: pass.derivatives.len() as u32,
                row_length: row_length as u32,
                pitch: (words * 16 / size) as u32,
                rounds: rounds as u32,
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
                &kernel,
                Launch::new(count.div_ceil(threads * rounds), threads).shared(threads * words * 16),
                &[&ByValue(axes), &table, &ByValue(points), &ByValue(request)],
            )?;
        }
        Ok(())
    }
}
