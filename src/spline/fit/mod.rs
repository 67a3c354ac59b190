//! Making a spline, from knots and coefficients or by interpolating a table.
//!
//! Interpolation is one banded system for each axis, shared by all the table's lines along it. It
//! is factored once, with no pivoting, which B-spline collocation does not need. Then a forward and
//! a backward sweep solve every line. Where the device can keep lines near at hand between the two,
//! a fit reads and writes the table once for each axis, and otherwise twice.
//!
//! A sweep forgets its past geometrically. The steps measure its reach, after which less than
//! rounding is left. Starting that much early lets a long line be cut into segments that run at once,
//! and lets a periodic line go round instead of needing a cyclic solver.

mod cpu;
mod cuda;
mod plan;

pub use plan::{Boundary, Method, Rule};

use super::query::unravel;
use super::{Lattice, MOST_AXES, Spline, real_dtype};
use crate::array::{Array, Dense, Region, element_count};
use crate::device::{Buffer, Call, Reason, Span, SpanMut};
use crate::dtype::DType;
use crate::error::Result;
use crate::{bail, ensure, error};
use bytemuck::{Pod, Zeroable};
use plan::{AxisFacts, AxisPlan};

/// So many facts fill a status record.
const FACTS_AT_ONCE: usize = 4;

/// One pass along an axis of a table of shape (`outer`, `source_length`, `inner`).
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sweep {
    outer: usize,
    inner: usize,
    source_length: i32,
    target_length: i32,
    /// Position `p` of the target is row `p - shift` of the system.
    shift: i32,
    /// 1 reads values and applies the lower factor; -1 applies the upper; 0 does both.
    direction: i32,
    segments: i32,
    segment_length: i32,
}

impl Sweep {
    /// The forward sweep along an axis of a table of this shape.
    fn along(shape: &[usize], axis: usize) -> Self {
        Self {
            outer: shape[..axis].iter().product(),
            inner: shape[axis + 1..].iter().product(),
            source_length: shape[axis] as i32,
            direction: 1,
            segments: 1,
            ..Self::zeroed()
        }
    }

    fn to(mut self, length: i32) -> Self {
        self.target_length = length;
        self.segment_length = (length + self.segments - 1) / self.segments;
        self
    }

    fn lines(&self) -> usize {
        self.outer * self.inner
    }
}

/// The complement of the first position of each kind of fault, or 0.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Survey {
    not_finite: u64,
    open_seam: u64,
    /// The largest finite magnitude.
    largest: f64,
}

/// The device's memory for all the axes. Each plan says where its part starts.
struct Prepared {
    plans: Vec<AxisPlan>,
    knots: Buffer<f64>,
    buckets: Buffer<u32>,
    factors: Buffer<f64>,
    facts: Buffer<AxisFacts>,
}

trait Steps {
    /// Whether one sweep can go both ways along lines with so many rows.
    fn sweeps_both_ways(&self, rows: i32, dtype: DType) -> bool;
    /// Into how many pieces a sweep cuts each line.
    fn segments(&self, lines: usize, rows: i32) -> i32;
    /// The numbers that an axis needs: the forward sweep's factors, the backward sweep's, and scratch.
    fn factor_count(&self, plan: &AxisPlan) -> usize;
    /// Fills all of `into`'s buffers. A faulty axis gets its `fault`, and nonsense.
    fn prepare(&self, call: &Call, sources: &[Dense<f64>], into: &mut Prepared) -> Result<()>;
    /// Notes in the axis' facts if a solve gives anything that is not finite.
    fn sweep(
        &self,
        call: &Call,
        sweep: Sweep,
        of: (&mut Prepared, usize),
        source: (Span<u8>, DType),
        target: SpanMut<u8>,
    ) -> Result<()>;
    fn survey_values(&self, call: &Call, values: &Array, survey: SpanMut<Survey>) -> Result<()>;
    /// Compares the two ends of each line, to within `tolerance` times the largest value.
    fn survey_seam(
        &self,
        call: &Call,
        values: &Array,
        along: Sweep,
        tolerance: f64,
        survey: SpanMut<Survey>,
    ) -> Result<()>;
}

fn steps(call: &Call) -> &'static dyn Steps {
    match call.gpu() {
        Some(_) => &cuda::Cuda,
        None => &cpu::Cpu,
    }
}

impl Prepared {
    fn new(call: &Call, mut plans: Vec<AxisPlan>, sources: &[Array]) -> Result<Self> {
        let sources = sources.iter().map(|source| source.dense::<f64>(call));
        let sources = sources.collect::<Result<Vec<_>>>()?;
        let (mut knots, mut buckets, mut factors) = (0, 0, 0);
        for (plan, source) in plans.iter_mut().zip(&sources) {
            plan.source = source.span().address();
            (plan.first_knot, plan.first_bucket, plan.first_factor) = (knots, buckets, factors);
            knots += plan.knot_count();
            buckets += plan.buckets as usize + 1;
            factors += steps(call).factor_count(plan);
        }
        let mut prepared = Self {
            knots: call.alloc(knots)?,
            buckets: call.alloc(buckets)?,
            factors: call.alloc(factors)?,
            facts: call.alloc(plans.len())?,
            plans,
        };
        steps(call).prepare(call, &sources, &mut prepared)?;
        Ok(prepared)
    }

    fn factors(&self, axis: usize) -> Span<'_, f64> {
        self.factors.span().slice(self.plans[axis].first_factor..)
    }

    /// Runs the sweeps, to and fro between two tables.
    fn solve(&mut self, call: &Call, values: &Array, sweeps: &[(usize, Sweep)]) -> Result<Array> {
        let (dtype, mut shape) = (values.dtype(), values.shape().to_vec());
        let (mut latest, mut spare) = (None::<Buffer<u8>>, None::<Buffer<u8>>);
        for &(axis, sweep) in sweeps {
            call.checkpoint()?;
            shape[axis] = sweep.target_length as usize;
            let bytes = element_count(&shape)? * dtype.size();
            let mut target = match spare.filter(|spare| spare.len() == bytes) {
                Some(spare) => spare,
                None => call.alloc(bytes)?,
            };
            let source = (latest.as_ref().map_or(values.bytes(), Buffer::span), dtype);
            steps(call).sweep(call, sweep, (self, axis), source, target.span_mut())?;
            spare = latest.replace(target);
        }
        let table = latest.expect("each axis has a sweep");
        Ok(Array::from_bytes(table, dtype, shape))
    }

    /// The checked axes of a table of this shape, and the first whose solve was not finite.
    fn finish(self, call: &Call, shape: &[usize]) -> Result<(Lattice, Option<usize>)> {
        let (rank, mut facts) = (self.plans.len(), Vec::new());
        for first in (0..rank).step_by(FACTS_AT_ONCE) {
            let some = self
                .facts
                .span()
                .slice(first..rank.min(first + FACTS_AT_ONCE));
            facts.extend(call.download(some, "status", Reason::Control)?);
        }
        let strides = Region::whole(shape.to_vec()).strides;
        let checked = self.plans.iter().enumerate().map(|(axis, plan)| {
            plan.check(axis, &facts[axis])?;
            Ok(plan.axis(&facts[axis], strides[axis]))
        });
        let lattice = Lattice {
            axes: checked.collect::<Result<_>>()?,
            knots: self.knots,
            buckets: self.buckets,
        };
        Ok((lattice, facts.iter().position(|f| f.not_finite != 0)))
    }
}

fn ensure_lists(lists: &[Array], what: &str) -> Result<()> {
    super::ensure_rank(lists.len(), what)?;
    for (axis, list) in lists.iter().enumerate() {
        ensure!(
            list.shape().len() == 1,
            ShapeMismatch,
            "`{what}` needs a flat list of numbers for each axis, and axis {axis} has shape {:?}",
            list.shape()
        );
    }
    Ok(())
}

/// Checks that there is a list of numbers for each of the table's first axes.
fn ensure_axes(lists: &[Array], what: &str, table: &Array, table_name: &str) -> Result<()> {
    let (rank, shape) = (lists.len(), table.shape());
    ensure_lists(lists, what)?;
    ensure!(
        shape.len() >= rank && !shape[rank..].contains(&0),
        ShapeMismatch,
        "`{table_name}` has shape {shape:?}: it needs {rank} axes, as in `{what}`, and then any \
         component axes, none of them empty"
    );
    Ok(())
}

fn ensure_finite(call: &Call, table: &Array, name: &str) -> Result<()> {
    let mut survey = call.zeros::<Survey>(1)?;
    steps(call).survey_values(call, table, survey.span_mut())?;
    let index = match call.read_status(survey.span())?.not_finite {
        0 => return Ok(()),
        mark => unravel(table.shape(), !mark as usize),
    };
    let error = error!(
        InvalidValue,
        "`{name}` is not finite at index {index:?}: fill it in, or use degree 0 or 1 (`nearest` or \
         `linear`), where it spoils only its own cells"
    );
    Err(error.with("index", index))
}

fn ensure_closed(call: &Call, values: &Array, axis: usize) -> Result<()> {
    let tolerance = match values.dtype() {
        DType::F32 => 1e-5,
        _ => 1e-9,
    };
    let (mut survey, along) = (call.zeros::<Survey>(1)?, Sweep::along(values.shape(), axis));
    steps(call).survey_values(call, values, survey.span_mut())?;
    steps(call).survey_seam(call, values, along, tolerance, survey.span_mut())?;
    let index = match call.read_status(survey.span())?.open_seam {
        0 => return Ok(()),
        mark => unravel(values.shape(), !mark as usize),
    };
    let error = error!(
        InvalidValue,
        "axis {axis} is periodic, but its last value, at index {index:?}, differs from its first: \
         if the last node does not repeat the first, give `period`"
    );
    Err(error.with("axis", axis).with("index", index))
}

/// The sweeps that turn a table of this shape into coefficients, each with its axis.
fn schedule(
    call: &Call,
    plans: &mut [AxisPlan],
    shape: &[usize],
    dtype: DType,
) -> Result<Vec<(usize, Sweep)>> {
    let (mut shape, mut sweeps) = (shape.to_vec(), Vec::with_capacity(2 * MOST_AXES));
    for (axis, plan) in plans.iter_mut().enumerate() {
        let mut sweep = Sweep::along(&shape, axis);
        sweep.segments = steps(call).segments(sweep.lines(), plan.rows);
        plan.warms_up |= i32::from(sweep.segments > 1);
        if plan.band > 0 && steps(call).sweeps_both_ways(plan.rows, dtype) {
            (sweep.direction, plan.warms_up) = (0, 1);
        } else if plan.band > 0 {
            sweeps.push((axis, sweep.to(plan.rows)));
            (sweep.source_length, sweep.direction) = (plan.rows, -1);
        }
        sweep.shift = plan.periodic * (plan.degree / 2);
        sweeps.push((axis, sweep.to(plan.coefficients)));
        shape[axis] = plan.coefficients as usize;
        element_count(&shape)?;
    }
    Ok(sweeps)
}

impl Spline {
    /// The spline that takes `values` at the crossings of `axes`. There is a rule for each axis.
    pub fn fit(
        call: &Call,
        values: &Array,
        axes: &[Array],
        rules: &[Rule],
        method: Option<Method>,
    ) -> Result<Self> {
        ensure_axes(axes, "axes", values, "values")?;
        let (dtype, mut plans) = (real_dtype(values.dtype()), Vec::new());
        for (axis, (nodes, &rule)) in axes.iter().zip(rules).enumerate() {
            ensure!(
                nodes.len() == values.shape()[axis],
                ShapeMismatch,
                "axis {axis} has {} nodes, and `values` has shape {:?}: give one value a node",
                nodes.len(),
                values.shape()
            );
            plans.push(AxisPlan::of_nodes(axis, nodes.len(), rule, method, dtype)?);
        }
        let sweeps = schedule(call, &mut plans, values.shape(), dtype)?;
        let seams: Vec<_> = (0..plans.len()).filter(|&a| plans[a].has_seam()).collect();
        let mut prepared = Prepared::new(call, plans, axes)?;
        let values = values.packed(call, dtype)?;
        let table = prepared.solve(call, &values, &sweeps)?;
        let (lattice, failed) = prepared.finish(call, table.shape())?;
        let is_pchip = method == Some(Method::Pchip);
        if failed.is_some() || is_pchip {
            ensure_finite(call, &values, "values")?;
        }
        if let Some(axis) = failed {
            bail!(
                InvalidValue,
                "the fit along axis {axis} overflows {dtype}: scale the values down, or space the \
                 nodes more evenly"
            );
        }
        (seams.into_iter()).try_for_each(|axis| ensure_closed(call, &values, axis))?;
        Ok(Self {
            lattice,
            coefficients: table,
            is_pchip,
        })
    }

    /// A spline with its own copy of these. Of a rule's boundary, only being periodic matters.
    pub fn from_parts(
        call: &Call,
        knots: &[Array],
        coefficients: Array,
        rules: &[Rule],
    ) -> Result<Self> {
        ensure_axes(knots, "knots", &coefficients, "coefficients")?;
        let dtype = real_dtype(coefficients.dtype());
        let shape = coefficients.shape();
        let mut plans = Vec::new();
        for (axis, (list, &rule)) in knots.iter().zip(rules).enumerate() {
            let plan = AxisPlan::of_knots(axis, list.len(), rule, dtype)?;
            ensure!(
                plan.coefficients as usize == shape[axis],
                ShapeMismatch,
                "axis {axis} has {} knots and degree {}, which need {} coefficients, and \
                 `coefficients` has shape {shape:?}",
                list.len(),
                rule.degree,
                plan.coefficients
            );
            plans.push(plan);
        }
        let (lattice, _) = Prepared::new(call, plans, knots)?.finish(call, shape)?;
        let coefficients = coefficients.into_own(call, dtype)?;
        if rules.iter().any(|rule| rule.degree > 1) {
            ensure_finite(call, &coefficients, "coefficients")?;
        }
        Ok(Self {
            lattice,
            coefficients,
            is_pchip: false,
        })
    }
}

impl Lattice {
    /// Axes whose pieces meet at `breaks`, and the shape of their coefficients.
    pub(super) fn from_breaks(
        call: &Call,
        breaks: &[Array],
        degrees: &[usize],
        value_shape: &[usize],
        dtype: DType,
    ) -> Result<(Self, Vec<usize>)> {
        ensure_lists(breaks, "axes")?;
        let plan = |a: usize| AxisPlan::of_breaks(a, breaks[a].len(), degrees[a], dtype);
        let plans = (0..breaks.len()).map(plan).collect::<Result<Vec<_>>>()?;
        let lengths = plans.iter().map(|plan| plan.coefficients as usize);
        let shape: Vec<_> = lengths.chain(value_shape.iter().copied()).collect();
        element_count(&shape)?;
        let (lattice, _) = Prepared::new(call, plans, breaks)?.finish(call, &shape)?;
        Ok((lattice, shape))
    }
}
