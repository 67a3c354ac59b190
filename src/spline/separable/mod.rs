//! Work that goes axis by axis: values on a grid, and the integral over a box.
//!
//! Each step replaces one axis of the table by weighted sums along it. On a grid that is finer than
//! the table the last step does most of the work, at `degree + 1` products for each point.

mod cpu;
mod cuda;

use super::axis::Gauss;
use super::query::{SET_OUTSIDE, Tally};
use super::{Outside, Points, Query, Spline};
use crate::array::{Array, element_count};
use crate::device::{Buffer, Call, Reason, Span, SpanMut};
use crate::ensure;
use crate::error::Result;
use bytemuck::{Pod, Zeroable};

const STENCILS_AT_ONCE: usize = 1 << 20;
/// A pchip stencil holds its cell's four numbers, and the order.
const PCHIP_WIDTH: usize = 5;
/// How many numbers one thread sums, before their sums are summed.
const RUN: usize = 256;
/// The `first` of a stencil whose point has no value.
const NO_VALUE: i32 = -1;

/// Weight `j` of stencil `s` is `weights[j * count + s]`, and applies to number `firsts[s] + j`.
struct Stencils {
    firsts: Buffer<i32>,
    weights: Buffer<f64>,
    width: usize,
}

impl Stencils {
    fn new(call: &Call, count: usize, width: usize) -> Result<Self> {
        Ok(Self {
            firsts: call.alloc(count)?,
            weights: call.alloc(count * width)?,
            width,
        })
    }

    fn count(&self) -> usize {
        self.firsts.len()
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GridAxis {
    first_point: usize,
    axis: u32,
    order: u32,
    is_pchip: u32,
    padding: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct GridTally {
    beyond: Tally,
    undefined: Tally,
}

/// From `start` to `end`, and as many whole periods more.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Interval {
    start: f64,
    end: f64,
    periods: f64,
    gauss: Gauss,
}

/// A table of shape (`outer`, `source_length`, `inner`) becomes one with `target_length`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Contraction {
    outer: usize,
    inner: usize,
    source_length: usize,
    target_length: usize,
    /// The place along the target's axis of the first stencil's sums.
    first_stencil: usize,
    /// Each run of `components` results is followed by a gap for `spread - 1` more derivatives.
    components: usize,
    spread: usize,
    is_pchip: usize,
}

trait Steps {
    fn grid_stencils(
        &self,
        call: &Call,
        of: (&Spline, GridAxis, Outside),
        coordinates: Span<f64>,
        stencils: &mut Stencils,
        tally: Option<SpanMut<GridTally>>,
    ) -> Result<()>;
    /// Stencils that each sum a run of `length` numbers: coefficients times the integrals of their
    /// B-splines, or with no interval, partial sums as they are.
    fn sum_stencils(
        &self,
        call: &Call,
        of: (&Spline, usize),
        over: Option<Interval>,
        length: usize,
        stencils: &mut Stencils,
    ) -> Result<()>;
    fn contract(
        &self,
        call: &Call,
        of: (&Spline, usize, Contraction),
        stencils: &Stencils,
        source: &Array,
        target: SpanMut<u8>,
    ) -> Result<()>;
}

fn steps(call: &Call) -> &'static dyn Steps {
    match call.gpu() {
        Some(_) => &cuda::Cuda,
        None => &cpu::Cpu,
    }
}

/// The axis of a table that a step replaces by one of this length.
struct Step<'a> {
    spline: &'a Spline,
    source: &'a Array,
    axis: usize,
    length: usize,
}

impl Step<'_> {
    fn contraction(&self) -> Contraction {
        let shape = self.source.shape();
        Contraction {
            outer: shape[..self.axis].iter().product(),
            inner: shape[self.axis + 1..].iter().product(),
            source_length: shape[self.axis],
            target_length: self.length,
            first_stencil: 0,
            components: self.spline.components(),
            spread: 1,
            is_pchip: self.spline.is_pchip.into(),
        }
    }

    fn into_table(
        self,
        call: &Call,
        fill: impl FnOnce(SpanMut<u8>) -> Result<()>,
    ) -> Result<Array> {
        let (mut shape, dtype) = (self.source.shape().to_vec(), self.source.dtype());
        shape[self.axis] = self.length;
        let mut target = call.alloc(element_count(&shape)? * dtype.size())?;
        fill(target.span_mut())?;
        Ok(Array::from_bytes(target, dtype, shape))
    }
}

struct Grid<'a> {
    call: &'a Call,
    spline: &'a Spline,
    query: &'a Query,
    axes: &'a [Array],
    tallies: Buffer<GridTally>,
}

impl Grid<'_> {
    /// Writes the sums along one axis for the query's `q`th derivative.
    fn contract(
        &mut self,
        (axis, q): (usize, usize),
        mut shape: Contraction,
        source: &Array,
        mut target: SpanMut<u8>,
    ) -> Result<()> {
        let (call, spline, outside) = (self.call, self.spline, self.query.outside);
        let width = match spline.is_pchip {
            true => PCHIP_WIDTH,
            false => spline.lattice.axes[axis].width(),
        };
        for first in (0..shape.target_length).step_by(STENCILS_AT_ONCE) {
            call.checkpoint()?;
            let count = STENCILS_AT_ONCE.min(shape.target_length - first);
            let mut part = self.axes[axis].region().clone();
            (part.offset, part.shape[0]) = (part.offset + first * part.strides[0], count);
            let coordinates = self.axes[axis].with_region(part).dense::<f64>(call)?;
            let along = GridAxis {
                first_point: first,
                axis: axis as u32,
                order: self.query.derivatives[q][axis].into(),
                is_pchip: spline.is_pchip.into(),
                padding: 0,
            };
            let (of, mut stencils) = ((spline, along, outside), Stencils::new(call, count, width)?);
            let tally = (q == 0).then(|| self.tallies.span_mut().slice(axis..));
            steps(call).grid_stencils(call, of, coordinates.span(), &mut stencils, tally)?;
            shape.first_stencil = first;
            let of = (spline, axis, shape);
            steps(call).contract(call, of, &stencils, source, target.span_mut())?;
        }
        Ok(())
    }

    /// Axes that shrink go first, so no table on the way is larger than both the spline's and the
    /// result. pchip has an order of its own.
    fn order(&self) -> Vec<usize> {
        let mut order: Vec<_> = (0..self.axes.len()).rev().collect();
        let growth =
            |a: usize| self.axes[a].len() as f64 / self.spline.lattice.axes[a].len() as f64;
        if !self.spline.is_pchip {
            order.reverse();
            order.sort_by(|&a, &b| growth(a).total_cmp(&growth(b)));
        }
        order
    }

    fn evaluate(&mut self, mut result: SpanMut<u8>) -> Result<()> {
        let (spline, derivatives) = (self.spline, self.query.derivatives.len());
        let order = self.order();
        for q in 0..derivatives {
            let mut table = spline.coefficients.clone();
            for (done, &axis) in order.iter().enumerate() {
                let (source, length) = (&table, self.axes[axis].len());
                let step = Step {
                    spline,
                    source,
                    axis,
                    length,
                };
                let mut shape = step.contraction();
                if done + 1 < order.len() {
                    let call = self.call;
                    table =
                        step.into_table(call, |to| self.contract((axis, q), shape, source, to))?;
                } else {
                    let skipped = q * shape.components * spline.dtype().size();
                    shape.spread = derivatives;
                    self.contract((axis, q), shape, source, result.span_mut().slice(skipped..))?;
                }
            }
        }
        Ok(())
    }

    fn count_outside(&self) -> Result<u64> {
        let tallies = (self.call).download(self.tallies.span(), "status", Reason::Control)?;
        let (mut defined, mut inside) = (1, 1);
        for (tally, axis) in tallies.iter().zip(self.axes) {
            defined *= axis.len() as u64 - tally.undefined.count;
            inside *= axis.len() as u64 - tally.undefined.count - tally.beyond.count;
        }
        let first = tallies.iter().find(|tally| tally.beyond.count > 0);
        match first.filter(|_| defined > inside && self.query.outside == Outside::Error) {
            None => Ok(defined - inside),
            Some(tally) => {
                let ((place, axis), mut index) = (tally.beyond.first(), vec![0; tallies.len()]);
                index[axis] = place;
                Err(self
                    .spline
                    .lattice
                    .outside(defined - inside, index, axis, SET_OUTSIDE))
            }
        }
    }
}

impl Spline {
    /// The points of a grid with these axes.
    pub fn grid_shape(&self, axes: &[Array]) -> Result<Vec<usize>> {
        let (rank, shapes) = (self.rank(), Vec::from_iter(axes.iter().map(Array::shape)));
        ensure!(
            shapes.len() == rank && shapes.iter().all(|shape| shape.len() == 1),
            ShapeMismatch,
            "`grid` needs {rank} flat lists, one for each axis, and has shapes {shapes:?}"
        );
        Ok(shapes.concat())
    }

    /// The result at every crossing of `axes`, and how many of those were outside.
    pub fn on_grid(&self, call: &Call, query: &Query, axes: &[Array]) -> Result<(Array, u64)> {
        let shape = query.result_shape(&self.grid_shape(axes)?)?;
        if let [only] = axes {
            return self.at_points(call, query, &Points::from_rows(call, only.clone(), 1)?);
        }
        let mut result = call.alloc(element_count(&shape)? * self.dtype().size())?;
        let mut grid = Grid {
            call,
            spline: self,
            query,
            axes,
            tallies: call.zeros(axes.len())?,
        };
        if !result.is_empty() {
            grid.evaluate(result.span_mut())?;
        }
        let outside = grid.count_outside()?;
        Ok((Array::from_bytes(result, self.dtype(), shape), outside))
    }

    fn interval(&self, axis: usize, bounds: [Option<&[f64]>; 2]) -> Result<Interval> {
        let along = &self.lattice.axes[axis];
        let (low, high) = (along.low, along.high);
        let place = |bound: Option<&[f64]>, default: f64| {
            let x = bound.map_or(default, |bound| bound[axis]);
            let periods = ((x - low) / (high - low)).floor();
            if along.is_periodic() && periods.is_finite() {
                return Ok((low + (-periods).mul_add(high - low, x - low), periods));
            }
            ensure!(
                (low..=high).contains(&x),
                OutsideDomain,
                "the box reaches {x:?} on axis {axis}, outside {low:?} to {high:?}: shrink it"
            );
            Ok::<_, crate::error::Error>((x, 0.0))
        };
        let (start, end) = (place(bounds[0], low)?, place(bounds[1], high)?);
        Ok(Interval {
            start: start.0,
            end: end.0,
            periods: end.1 - start.1,
            gauss: Gauss::new(),
        })
    }

    /// The integral of each component from `lower` to `upper`, by default the domain's corners.
    pub fn integrate(
        &self,
        call: &Call,
        lower: Option<&[f64]>,
        upper: Option<&[f64]>,
    ) -> Result<Array> {
        let rank = self.rank();
        ensure!(
            [lower, upper].iter().flatten().all(|at| at.len() == rank),
            ShapeMismatch,
            "`lower` and `upper` each need {rank} numbers, one for each axis"
        );
        let mut table = self.coefficients.clone();
        for axis in 0..rank {
            let mut over = Some(self.interval(axis, [lower, upper])?);
            while over.is_some() || table.shape()[axis] > 1 {
                call.checkpoint()?;
                let summed = table.shape()[axis];
                let mut stencils = Stencils::new(call, summed.div_ceil(RUN), summed.min(RUN))?;
                steps(call).sum_stencils(call, (self, axis), over.take(), summed, &mut stencils)?;
                let step = Step {
                    spline: self,
                    source: &table,
                    axis,
                    length: stencils.count(),
                };
                let of = (self, axis, step.contraction());
                table = step.into_table(call, |target| {
                    steps(call).contract(call, of, &stencils, &table, target)
                })?;
            }
        }
        Ok(table.with_region(table.region().reshaped(self.value_shape().to_vec())?))
    }
}
