//! A spline's values and derivatives at scattered points.
//!
//! Points go in slices, so scratch memory is bounded whatever their number. A point's result has
//! the same bits in any batch.

mod cpu;
mod cuda;

use super::axis::KernelAxes;
use super::points::{Points, Slice};
use super::query::{Orders, SET_OUTSIDE, Tally, unravel};
use super::{MOST_AXES, Outside, Query, Spline};
use crate::array::Array;
use crate::device::{Blank, Call, SpanMut};
use crate::error::Result;

const MOST_POINTS: usize = 1 << 24;
const DERIVATIVES_A_PASS: usize = 16;
/// Enough for a value, gradient and Hessian on four axes.
const ROWS_A_PASS: u32 = 12;

/// Derivatives that are found together. A point gets a row of weights for each order that any of
/// them has along each axis.
struct Pass<'q> {
    /// The place of the first among all the query's.
    first: usize,
    derivatives: &'q [Orders],
    /// A bit for each order.
    orders: [u32; MOST_AXES],
}

impl<'q> Pass<'q> {
    fn new(all: &'q [Orders], first: usize, rank: usize) -> Self {
        let (mut orders, mut count) = ([0; MOST_AXES], 0);
        for derivative in all[first..].iter().take(DERIVATIVES_A_PASS) {
            let mut more = orders;
            (0..rank).for_each(|axis| more[axis] |= 1u32 << derivative[axis]);
            if more.iter().map(|bits| bits.count_ones()).sum::<u32>() > ROWS_A_PASS {
                break;
            }
            (orders, count) = (more, count + 1);
        }
        Self {
            first,
            derivatives: &all[first..first + count],
            orders,
        }
    }

    fn rows_before(&self, axis: usize) -> usize {
        let bits = self.orders[..axis].iter();
        bits.map(|bits| bits.count_ones() as usize).sum()
    }

    /// A derivative's row of weights for each axis.
    fn rows_of(&self, derivative: &Orders) -> [u8; 8] {
        let mut rows = [0; 8];
        for (axis, order) in derivative.iter().enumerate() {
            let lower_orders = self.orders[axis] & ((1 << order) - 1);
            rows[axis] = self.rows_before(axis) as u8 + lower_orders.count_ones() as u8;
        }
        rows
    }
}

/// What a step works on.
struct Task<'a> {
    spline: &'a Spline,
    query: &'a Query,
    passes: &'a [Pass<'a>],
    points: &'a Slice,
    /// How many points came before these.
    first_point: usize,
}

impl Task<'_> {
    fn kernel_axes(&self) -> KernelAxes {
        self.spline.lattice.for_kernel(self.query.outside)
    }

    fn result_bytes(&self) -> usize {
        self.points.count * self.query.answer_len() * self.spline.dtype().size()
    }
}

trait Steps {
    /// How many points can be taken between checkpoints.
    fn points_a_slice(&self, stencil_len: usize, answer_len: usize) -> usize;
    fn evaluate(
        &self,
        call: &Call,
        task: &Task,
        out: SpanMut<u8>,
        tally: SpanMut<Tally>,
    ) -> Result<()>;
}

/// One query's work, for which the points may arrive in several batches.
pub struct Evaluation<'a> {
    call: &'a Call,
    spline: &'a Spline,
    query: &'a Query,
    passes: Vec<Pass<'a>>,
    tally: Blank<'a, Tally>,
    done: usize,
}

impl<'a> Evaluation<'a> {
    pub fn new(call: &'a Call, spline: &'a Spline, query: &'a Query) -> Result<Self> {
        let (mut passes, mut first) = (Vec::new(), 0);
        while first < query.derivatives.len() {
            let pass = Pass::new(&query.derivatives, first, spline.rank());
            first += pass.derivatives.len();
            passes.push(pass);
        }
        Ok(Self {
            call,
            spline,
            query,
            passes,
            tally: Blank::new(call)?,
            done: 0,
        })
    }

    pub fn at(&mut self, points: &Points) -> Result<Array> {
        let (call, spline, query) = (self.call, self.spline, self.query);
        let steps: &dyn Steps = match call.gpu() {
            Some(_) => &cuda::Cuda,
            None => &cpu::Cpu,
        };
        let (shape, count) = (query.result_shape(points.shape())?, points.count());
        let answer_bytes = query.answer_len() * spline.dtype().size();
        let mut result = call.alloc(count * answer_bytes)?;
        let most = steps.points_a_slice(spline.stencil_len(), query.answer_len());
        let most = most.clamp(1, MOST_POINTS);
        let at_once = count.div_ceil(count.div_ceil(most).max(1)).max(1);
        for start in (0..count).step_by(at_once) {
            if start > 0 {
                call.wait()?;
                call.checkpoint()?;
            }
            let end = count.min(start + at_once);
            let task = Task {
                spline,
                query,
                passes: &self.passes,
                points: &points.slice(call, start..end)?,
                first_point: self.done + start,
            };
            let out = (result.span_mut()).slice(start * answer_bytes..end * answer_bytes);
            steps.evaluate(call, &task, out, self.tally.span_mut())?;
        }
        self.done += count;
        Ok(Array::from_bytes(result, spline.dtype(), shape))
    }

    /// How many points were outside. All the batches together had this shape.
    pub fn finish(self, shape: &[usize]) -> Result<u64> {
        let tally = self.tally.read()?;
        if tally.count > 0 && self.query.outside == Outside::Error {
            let (point, axis) = tally.first();
            let index = unravel(shape, point);
            return Err((self.spline.lattice).outside(tally.count, index, axis, SET_OUTSIDE));
        }
        Ok(tally.count)
    }
}

impl Spline {
    /// The result, and how many points were outside.
    pub fn at_points(&self, call: &Call, query: &Query, points: &Points) -> Result<(Array, u64)> {
        let mut evaluation = Evaluation::new(call, self, query)?;
        Ok((evaluation.at(points)?, evaluation.finish(points.shape())?))
    }

    /// How many coefficients of each axis bear on a point.
    fn widths(&self) -> impl Iterator<Item = usize> {
        (self.lattice.axes.iter()).map(|axis| if self.is_pchip { 4 } else { axis.width() })
    }

    fn stencil_len(&self) -> usize {
        self.widths().product()
    }

    /// The rank and the degree, if all axes have the same.
    fn regular_shape(&self) -> Option<(usize, usize)> {
        let (axes, degree) = (&self.lattice.axes, self.lattice.axes[0].degree());
        (axes.iter().all(|axis| axis.degree() == degree)).then_some((axes.len(), degree))
    }
}
