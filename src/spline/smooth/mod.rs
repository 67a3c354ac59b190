//! The smoothing least-squares fit of a spline to scattered samples.
//!
//! It minimises Σ wᵢ (s(xᵢ) − yᵢ)² + λ ∫ Σₐᵦ (∂ₐ∂ᵦ s)², whose normal equations are sparse,
//! symmetric and definite, and go to the service's own CG. The samples are sorted by cell, so each
//! row sums those of its own cells, in a fixed order. The penalty separates into integrals along
//! single axes. Fewer than three axes get leading ones of one coefficient.

mod cpu;
mod cuda;

use super::axis::Gauss;
use super::points::Slice;
use super::query::{Tally, unravel};
use super::{Lattice, Points, Spline, real_dtype};
use crate::array::{Array, Dense};
use crate::device::{Buffer, Call, SpanMut};
use crate::error::Result;
use crate::formats::Form;
use crate::solver::{self, Kind, Options, Outcome, RIGHT_HAND_SIDES, Status};
use crate::sparse::{self, Coordinates, Input, Matrix};
use crate::{ensure, error};
use bytemuck::{Pod, Zeroable};
use std::ops::{Range, RangeInclusive};

const RANK: usize = 3;
/// Gauss's rule of four points integrates the penalty exactly up to cubics.
const WIDTH: usize = 4;
const BAND: usize = 2 * WIDTH - 1;
const USUAL_RTOL: f64 = 1e-12;
/// Where rounding stops CG short of the usual goal, this much is still a fit.
const TOLERABLE_RTOL: f64 = 1e-6;
const FAULTS: [&str; 3] = [
    "a NaN coordinate",
    "a weight that is negative or not finite",
    "a value that is not finite",
];

pub struct Scatter {
    pub points: Points,
    /// The points' axes, and then any component axes.
    pub values: Array,
    pub weights: Option<Array>,
}

pub struct Smoothing {
    /// Where the spline's pieces meet, on each axis.
    pub breaks: Vec<Array>,
    pub degrees: Vec<usize>,
    /// λ.
    pub amount: f64,
    pub rtol: Option<f64>,
}

/// In `invalid`, the axis is a place in [`FAULTS`].
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Faults {
    beyond: Tally,
    invalid: Tally,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sample {
    basis: [[f64; WIDTH]; RANK],
    weight: f64,
}

/// The integrals of a B-spline times each neighbour: of their values, slopes and curvatures.
type Products = [[f64; 3]; BAND];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Side {
    length: i32,
    degree: i32,
    /// Negative for an axis that adds nothing to the penalty.
    first_products: i32,
    padding: i32,
}

impl Side {
    fn cells(&self) -> i32 {
        self.length - self.degree
    }

    fn cells_under(&self, i: i32) -> RangeInclusive<i32> {
        (i - self.degree).max(0)..=i.min(self.cells() - 1)
    }

    /// Summed over the B-splines before the `i`th: how many overlap each, itself included.
    fn neighbours_before(&self, i: i32) -> usize {
        let triangle = |n: i32| (n.max(0) * (n + 1) / 2) as usize;
        i as usize * (2 * self.degree + 1) as usize + triangle(self.degree - i)
            - triangle(self.degree)
            - triangle(i - self.cells())
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Mesh {
    sides: [Side; RANK],
    smoothing: f64,
    components: usize,
}

impl Mesh {
    fn new(lengths: &[usize], smoothing: &Smoothing, components: usize) -> Self {
        let side = |length: usize, degree: usize, first_products| Side {
            length: length as i32,
            degree: degree as i32,
            first_products,
            padding: 0,
        };
        let (mut sides, mut products) = ([side(1, 0, -1); RANK], 0);
        for (a, &length) in lengths.iter().enumerate() {
            let first = if smoothing.amount > 0.0 { products } else { -1 };
            sides[RANK - lengths.len() + a] = side(length, smoothing.degrees[a], first);
            products += length as i32;
        }
        Self {
            sides,
            smoothing: smoothing.amount,
            components,
        }
    }

    fn product(&self, of: impl Fn(&Side) -> usize) -> usize {
        self.sides.iter().map(of).fold(1, usize::saturating_mul)
    }

    fn rows(&self) -> usize {
        self.product(|side| side.length as usize)
    }

    fn stencil_len(&self) -> usize {
        self.product(|side| side.degree as usize + 1)
    }
}

/// The samples as they were given.
struct Given<'a> {
    lattice: &'a Lattice,
    mesh: Mesh,
    points: Slice,
    values: Dense<f64>,
    weights: Option<Dense<f64>>,
}

/// The samples in the order of their cells, and the integrals of the penalty.
struct Tables {
    order: Buffer<u32>,
    samples: Buffer<Sample>,
    starts: Buffer<u32>,
    products: Buffer<Products>,
}

/// The matrix as CSR, and a right-hand side for each component.
struct Equations {
    indptr: Buffer<i32>,
    indices: Buffer<i32>,
    data: Buffer<f64>,
    sides: Buffer<f64>,
}

trait Steps {
    /// About how many products of B-splines can be summed between checkpoints.
    fn products_a_slice(&self) -> usize;
    fn locate(&self, call: &Call, given: &Given, cells: SpanMut<u64>) -> Result<Faults>;
    /// Fills all of `tables` but the order. `cells` are sorted.
    fn tabulate(
        &self,
        call: &Call,
        given: &Given,
        cells: &Buffer<u64>,
        gauss: Gauss,
        tables: &mut Tables,
    ) -> Result<()>;
    fn assemble(
        &self,
        call: &Call,
        from: (&Given, &Tables),
        rows: Range<usize>,
        equations: &mut Equations,
    ) -> Result<()>;
}

impl Given<'_> {
    fn tables(&self, call: &Call, steps: &dyn Steps, batch: &[usize]) -> Result<Tables> {
        let (count, mesh) = (self.points.count, &self.mesh);
        let mut cells = call.alloc(count)?;
        let Faults { beyond, invalid } = steps.locate(call, self, cells.span_mut())?;
        if invalid.count > 0 {
            let (index, fault) = (unravel(batch, invalid.first().0), FAULTS[invalid.first().1]);
            let error = error!(InvalidValue, "sample {index:?} has {fault}: leave it out");
            return Err(error.with("index", index));
        }
        if beyond.count > 0 {
            let ((point, axis), cure) = (beyond.first(), "widen `axes`, or leave them out");
            return Err((self.lattice).outside(beyond.count, unravel(batch, point), axis, cure));
        }
        let cell_count = mesh.product(|side| side.cells() as usize);
        let mut order = sparse::count_upwards(call, count)?;
        sparse::sort(call, &mut cells, &mut order, cell_count as u64)?;
        let penalised = mesh.sides.iter().filter(|side| side.first_products >= 0);
        let mut tables = Tables {
            order,
            samples: call.alloc(count)?,
            starts: call.alloc(cell_count + 1)?,
            products: call.alloc(penalised.map(|side| side.length as usize).sum())?,
        };
        steps.tabulate(call, self, &cells, Gauss::new(), &mut tables)?;
        Ok(tables)
    }

    fn equations(&self, call: &Call, batch: &[usize]) -> Result<Equations> {
        let steps: &dyn Steps = match call.gpu() {
            Some(_) => &cuda::Cuda,
            None => &cpu::Cpu,
        };
        let (mesh, rows) = (&self.mesh, self.mesh.rows());
        let entries = mesh.product(|side| side.neighbours_before(side.length));
        ensure!(
            entries <= i32::MAX as usize,
            TooLarge,
            "the normal equations would have {entries} entries: use fewer break points"
        );
        let mut equations = Equations {
            indptr: call.zeros(rows + 1)?,
            indices: call.alloc(entries)?,
            data: call.alloc(entries)?,
            sides: call.alloc(rows * mesh.components)?,
        };
        let tables = self.tables(call, steps, batch)?;
        let for_a_sample = mesh.stencil_len() * (mesh.stencil_len() + mesh.components);
        let for_a_row = (self.points.count * for_a_sample + entries).div_ceil(rows);
        let at_once = (steps.products_a_slice() / for_a_row).max(rayon::current_num_threads());
        for first in (0..rows).step_by(at_once) {
            call.wait()?;
            call.checkpoint()?;
            let some = first..rows.min(first + at_once);
            steps.assemble(call, (self, &tables), some, &mut equations)?;
        }
        Ok(equations)
    }
}

impl Equations {
    fn solve(self, call: &Call, rtol: Option<f64>) -> Result<(Buffer<f64>, Outcome)> {
        let (rows, entries) = (self.indptr.len() - 1, self.data.len());
        let form = Form::Csr {
            indptr: Array::new(self.indptr, vec![rows + 1]),
            indices: Array::new(self.indices, vec![entries]),
        };
        let input = Input {
            coordinates: Some(Coordinates {
                shape: [rows; 2],
                form,
                index_base: 0,
            }),
            data: Array::new(self.data, vec![entries]),
            symmetric: false,
        };
        let matrix = Matrix::new(call, input)?;
        let unsettled = rows - matrix.facts.positive_diagonals;
        ensure!(
            unsettled == 0,
            InvalidValue,
            "no sample bears on {unsettled} of the {rows} coefficients: give some `smoothing`, or \
             use fewer break points"
        );
        let options = Options {
            method: solver::Method::Cg,
            preconditioner: Kind::Jacobi,
            rtol: rtol.unwrap_or(USUAL_RTOL),
            allow_unconverged: true,
            ..Options::default()
        };
        let (sides, mut solution) = (self.sides.span(), call.alloc(self.sides.len())?);
        let worst =
            solver::solve(call, &matrix, sides, None, solution.span_mut(), &options)?.worst();
        let residual = worst.relative_residual.max(worst.scaled_residual);
        let is_tolerable = rtol.is_none() && worst.status == Status::Stagnated;
        if worst.status == Status::Converged || is_tolerable && residual <= TOLERABLE_RTOL {
            return Ok((solution, worst));
        }
        let error = error!(
            NotConverged,
            "the normal equations are too ill-conditioned: CG stopped at a relative residual of \
             {residual:.2e}. Use fewer break points, change `smoothing`, or raise `rtol`"
        );
        Err(error.with("reason", worst.status).with("result", worst))
    }
}

fn check(scatter: &Scatter, smoothing: &Smoothing) -> Result<()> {
    let (batch, values, degrees) = (scatter.points.shape(), &scatter.values, &smoothing.degrees);
    ensure!(
        degrees.len() <= RANK && degrees.iter().all(|&degree| degree < WIDTH),
        Unsupported,
        "a least-squares fit has at most {RANK} axes, each of degree {} at most",
        WIDTH - 1
    );
    ensure!(
        smoothing.amount == 0.0 || smoothing.amount > 0.0 && degrees.iter().all(|&k| k >= 2),
        InvalidValue,
        "`smoothing` must not be negative. It weighs curvature, so it needs degree 2 or 3"
    );
    ensure!(
        values.shape().starts_with(batch) && !values.is_empty(),
        ShapeMismatch,
        "`values` has shape {:?}: it needs the points' shape {batch:?} and then any component \
         axes, none of them empty",
        values.shape()
    );
    ensure!(
        (scatter.weights.as_ref()).is_none_or(|weights| weights.shape() == batch),
        ShapeMismatch,
        "`weights` needs the points' shape, {batch:?}"
    );
    let count = scatter.points.count();
    ensure!(
        count <= i32::MAX as usize && values.len() / count <= RIGHT_HAND_SIDES,
        TooLarge,
        "a least-squares fit takes at most {} samples of {RIGHT_HAND_SIDES} components",
        i32::MAX
    );
    Ok(())
}

impl Spline {
    /// The best fit, and how CG reached it.
    pub fn smooth(
        call: &Call,
        scatter: &Scatter,
        smoothing: &Smoothing,
    ) -> Result<(Self, Outcome)> {
        check(scatter, smoothing)?;
        let (batch, dtype) = (scatter.points.shape(), real_dtype(scatter.values.dtype()));
        let value_shape = &scatter.values.shape()[batch.len()..];
        let (lattice, shape) = Lattice::from_breaks(
            call,
            &smoothing.breaks,
            &smoothing.degrees,
            value_shape,
            dtype,
        )?;
        let lengths = &shape[..lattice.axes.len()];
        let given = Given {
            lattice: &lattice,
            mesh: Mesh::new(lengths, smoothing, value_shape.iter().product()),
            points: scatter.points.slice(call, 0..scatter.points.count())?,
            values: scatter.values.dense(call)?,
            weights: (scatter.weights.as_ref().map(|w| w.dense(call))).transpose()?,
        };
        let (solution, outcome) = given.equations(call, batch)?.solve(call, smoothing.rtol)?;
        let spline = Self {
            coefficients: Array::new(solution, shape).into_own(call, dtype)?,
            lattice,
            is_pchip: false,
        };
        Ok((spline, outcome))
    }
}
