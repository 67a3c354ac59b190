//! Evaluation on the CPU, a block of points at a time.
//!
//! Weights are found for the whole block with SIMD, as if all knots were evenly spaced, and then
//! put right for the points at which they are not. The sums go row by row of the stencil, over all
//! the block's points, so their waits for memory overlap.

use super::{Pass, ROWS_A_PASS, Steps, Task};
use crate::device::{Call, SpanMut};
use crate::dtype::Real;
use crate::error::Result;
use crate::spline::axis::{Axis, Knots, Ruler, Standing};
use crate::spline::pchip::{PchipCell, nodes_around};
use crate::spline::points::Column;
use crate::spline::query::Tally;
use crate::spline::{MOST_AXES, MOST_WIDTH, Outside, with_real};
use multiversion::multiversion;
use rayon::prelude::*;
use std::array::from_fn;

/// About how many coefficients one thread reads at a time.
const READS_A_TASK: usize = 1 << 17;
const BLOCK: usize = 32;
/// A table this small is near enough to the core to need no prefetching.
const NEAR_BYTES: usize = 4 << 20;

/// One number for each point of a block.
type Each<T> = [T; BLOCK];
/// The B-splines of one axis, or one of their derivatives.
type Weights<T> = [Each<T>; MOST_WIDTH];

/// Calls a function with the width as its last generic argument.
macro_rules! with_width {
    ($width:expr, $function:ident::<$T:ty> $arguments:tt) => {
        match $width {
            1 => $function::<$T, 1> $arguments,
            2 => $function::<$T, 2> $arguments,
            3 => $function::<$T, 3> $arguments,
            4 => $function::<$T, 4> $arguments,
            5 => $function::<$T, 5> $arguments,
            6 => $function::<$T, 6> $arguments,
            7 => $function::<$T, 7> $arguments,
            _ => $function::<$T, 8> $arguments,
        }
    };
}

pub(super) struct Cpu;

impl Steps for Cpu {
    fn points_a_slice(&self, stencil_len: usize, answer_len: usize) -> usize {
        (rayon::current_num_threads() << 24) / stencil_len / answer_len
    }

    fn evaluate(
        &self,
        _: &Call,
        task: &Task,
        out: SpanMut<u8>,
        tally: SpanMut<Tally>,
    ) -> Result<()> {
        let found =
            with_real!(task.spline.dtype(), T => Work::<T>::new(task).run(out.cast().into_host()));
        let tally = &mut tally.into_host()[0];
        *tally = tally.and(found);
        Ok(())
    }
}

struct Work<'a, T> {
    task: &'a Task<'a>,
    table: &'a [T],
    rulers: Vec<Ruler<'a>>,
    columns: Vec<Column<'a>>,
    stencil: Stencil,
    /// The weights of the single row that a spline of one axis has.
    ones: Weights<T>,
    components: usize,
    answer_len: usize,
    outside: Outside,
}

/// One coordinate of a block's points, brought inside. A short block is padded.
#[derive(Clone, Copy)]
struct Coordinates {
    xs: Each<f64>,
    /// A bit for each point.
    beyond: u32,
    undefined: u32,
}

impl Coordinates {
    fn standing(&self, point: usize) -> Standing {
        match self.beyond >> point & 1 {
            0 => Standing::Inside,
            _ => Standing::Beyond,
        }
    }
}

/// The places of the bits that are set.
#[inline(always)]
fn ones(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then(|| bits.trailing_zeros() as usize);
        bits &= bits.wrapping_sub(1);
        place
    })
}

impl<'a, T: Real> Work<'a, T> {
    fn new(task: &'a Task<'a>) -> Self {
        Self {
            task,
            table: task.spline.coefficients.bytes().cast().host(),
            rulers: task.spline.lattice.rulers(),
            columns: task.points.columns(),
            stencil: Stencil::new(&task.spline.lattice.axes),
            ones: [[T::one(); _]; _],
            components: task.spline.components(),
            answer_len: task.query.answer_len(),
            outside: task.query.outside,
        }
    }

    fn run(&self, out: &mut [T]) -> Tally {
        let reads = self.task.spline.stencil_len().max(8) * self.answer_len;
        let at_once = (READS_A_TASK / reads).max(1).next_multiple_of(BLOCK);
        let tasks = out.par_chunks_mut(at_once * self.answer_len).enumerate();
        (tasks.map(|(index, out)| self.run_blocks(index * at_once, out)))
            .reduce(Tally::default, Tally::and)
    }

    fn run_blocks(&self, first: usize, out: &mut [T]) -> Tally {
        let mut weights = [[[T::zero(); _]; _]; ROWS_A_PASS as usize];
        let (mut axes, mut tally) = (Vec::with_capacity(MOST_AXES), Tally::default());
        for (first, out) in (first..)
            .step_by(BLOCK)
            .zip(out.chunks_mut(BLOCK * self.answer_len))
        {
            let count = out.len() / self.answer_len;
            axes.clear();
            axes.extend((0..self.rulers.len()).map(|a| self.read(a, first, count)));
            match self.task.spline.is_pchip {
                true => self.interpolate_pchip(&axes, out),
                false => (self.task.passes.iter())
                    .for_each(|pass| self.evaluate(pass, &axes, &mut weights, out)),
            }
            let mut valueless = axes.iter().fold(0, |bits, axis| bits | axis.undefined);
            let mut counted = valueless;
            for (a, axis) in axes.iter().enumerate() {
                let points =
                    ones(axis.beyond & !counted).map(|p| self.task.first_point + first + p);
                tally = points.fold(tally, |tally, point| tally.and(Tally::of(point, a)));
                counted |= axis.beyond;
            }
            if !self.outside.gives_value(Standing::Beyond) {
                valueless = counted;
            }
            ones(valueless)
                .for_each(|p| out[p * self.answer_len..][..self.answer_len].fill(T::nan()));
        }
        tally
    }

    fn read(&self, a: usize, first: usize, count: usize) -> Coordinates {
        let axis = self.rulers[a].axis;
        let (mut xs, mut beyond, mut undefined) = ([axis.low; BLOCK], 0, 0);
        for (p, x) in xs[..count].iter_mut().enumerate() {
            let standing;
            (*x, standing) = axis.bring_inside(self.columns[a].at(first + p), self.outside);
            match standing {
                Standing::Inside => {}
                Standing::Beyond => beyond |= 1 << p,
                Standing::Undefined => undefined |= 1 << p,
            }
        }
        Coordinates {
            xs,
            beyond,
            undefined,
        }
    }

    fn evaluate(
        &self,
        pass: &Pass,
        axes: &[Coordinates],
        weights: &mut [Weights<T>],
        out: &mut [T],
    ) {
        let mut corners = [0; BLOCK];
        for (a, (ruler, at)) in self.rulers.iter().zip(axes).enumerate() {
            let (orders, rows) = (pass.orders[a], &mut weights[pass.rows_before(a)..]);
            let cells = with_width!(
                ruler.axis.width(),
                weigh::<T>(ruler, at, self.outside, orders, rows)
            );
            (corners.iter_mut().zip(cells))
                .for_each(|(corner, c)| *corner += c * ruler.axis.stride);
        }
        let corners = &corners[..out.len() / self.answer_len];
        if size_of_val(self.table) > NEAR_BYTES {
            let table = self.table.as_ptr();
            (corners.iter()).for_each(|&corner| self.stencil.prefetch(table.wrapping_add(corner)));
        }
        let stencil = &self.stencil;
        for (q, derivative) in (pass.first..).zip(pass.derivatives) {
            let rows = pass.rows_of(derivative);
            let weights = from_fn(|a| match axes.len() {
                1 if a == 0 => &self.ones,
                rank => &weights[rows[a.min(rank - 1)] as usize],
            });
            for c in 0..self.components {
                let sums = with_width!(
                    stencil.width,
                    contract::<T>(stencil, &self.table[c..], corners, &weights)
                );
                let places = out[q * self.components + c..]
                    .iter_mut()
                    .step_by(self.answer_len);
                places.zip(sums).for_each(|(place, sum)| *place = sum);
            }
        }
    }

    fn interpolate_pchip(&self, axes: &[Coordinates], out: &mut [T]) {
        let mut stencil = [(PchipCell::default(), [0; 4]); MOST_AXES];
        for (p, answer) in out.chunks_mut(self.answer_len).enumerate() {
            for (a, ruler) in self.rulers.iter().enumerate() {
                let (x, stride) = (axes[a].xs[p], ruler.axis.stride);
                let cell = ruler.find_cell(x);
                let offsets = nodes_around(ruler.axis, cell).map(|node| node * stride);
                stencil[a] = (PchipCell::new(ruler, cell, x), offsets);
            }
            for c in 0..self.components {
                let values = pchip_values(&self.table[c..], &stencil[..axes.len()]);
                for (q, derivative) in self.task.query.derivatives.iter().enumerate() {
                    let order = (self.outside).order(axes[0].standing(p), derivative[0].into());
                    answer[q * self.components + c] =
                        T::from_f64(stencil[0].0.interpolate(values, order));
                }
            }
        }
    }
}

/// The four values around the first of these axes, each interpolated along the others.
fn pchip_values<T: Real>(table: &[T], axes: &[(PchipCell, [usize; 4])]) -> [f64; 4] {
    axes[0].1.map(|offset| match &axes[1..] {
        [] => table[offset].as_f64(),
        rest => (rest[0].0).interpolate(pchip_values(&table[offset..], rest), 0),
    })
}

/// Writes weights for each bit of `orders`, and returns the cells.
#[multiversion(targets("x86_64+avx2"))]
fn weigh<T: Real, const WIDTH: usize>(
    ruler: &Ruler,
    at: &Coordinates,
    outside: Outside,
    orders: u32,
    rows: &mut [Weights<T>],
) -> Each<usize> {
    let (axis, degree) = (*ruler.axis, WIDTH - 1);
    let jumps = degree <= 1 || orders >> degree != 0;
    let (mut cells, mut fractions, mut uneven) = ([0; BLOCK], [0.0; BLOCK], at.beyond);
    for p in 0..BLOCK {
        let is_even;
        (cells[p], fractions[p], is_even) = axis.find_even_cell(at.xs[p], jumps);
        uneven |= u32::from(!is_even) << p;
    }
    ones(uneven).for_each(|p| cells[p] = ruler.find_cell(at.xs[p]));
    for (order, weights) in ones(orders).zip(rows) {
        for (p, &fraction) in fractions.iter().enumerate() {
            keep::<T, WIDTH>(weights, p, axis.even_knots(fraction).basis(degree, order));
        }
        for p in ones(uneven) {
            let around = ruler.around(degree, cells[p], at.xs[p]);
            keep::<T, WIDTH>(
                weights,
                p,
                around.basis(degree, outside.order(at.standing(p), order)),
            );
        }
    }
    cells
}

#[inline(always)]
fn keep<T: Real, const WIDTH: usize>(weights: &mut Weights<T>, p: usize, basis: [f64; MOST_WIDTH]) {
    for j in 0..WIDTH {
        weights[j][p] = T::from_f64(basis[j]);
    }
}

/// Tables of degree 0 and 1 may hold NaN, which a weight of 0 must not pick up.
#[inline(always)]
fn weighted<T: Real, const WIDTH: usize>(weight: T, value: T) -> T {
    match WIDTH <= 2 && weight == T::zero() {
        true => weight,
        false => weight * value,
    }
}

/// A plane of the stencil, which spans the last two axes.
#[derive(Clone, Copy, Default)]
struct Plane {
    offset: usize,
    place: [u8; MOST_AXES - 2],
}

/// Where a point's coefficients are, from the first of them. One axis has planes of a single row.
struct Stencil {
    planes: Vec<Plane>,
    /// The axes before the planes'.
    leading: usize,
    rows: usize,
    row_stride: usize,
    width: usize,
    step: usize,
}

impl Stencil {
    fn new(axes: &[Axis]) -> Self {
        let (last, leading) = (&axes[axes.len() - 1], axes.len().saturating_sub(2));
        let mut planes = vec![Plane::default()];
        for (a, axis) in axes[..leading].iter().enumerate() {
            let along = |plane: Plane| {
                (0..axis.width()).map(move |j| {
                    let (offset, mut place) = (plane.offset + j * axis.stride, plane.place);
                    place[a] = j as u8;
                    Plane { offset, place }
                })
            };
            planes = planes.into_iter().flat_map(along).collect();
        }
        Self {
            planes,
            leading,
            rows: if axes.len() > 1 {
                axes[leading].width()
            } else {
                1
            },
            row_stride: axes[leading].stride,
            width: last.width(),
            step: last.stride,
        }
    }

    #[inline(always)]
    fn prefetch<T>(&self, _corner: *const T) {
        #[cfg(target_arch = "x86_64")]
        for plane in &self.planes {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            for j in 0..self.rows {
                let row = _corner.wrapping_add(plane.offset + j * self.row_stride);
                // SAFETY: a prefetch is a hint, which faults at no address.
                unsafe {
                    _mm_prefetch::<_MM_HINT_T0>(row.cast());
                    _mm_prefetch::<_MM_HINT_T0>(
                        row.wrapping_add(self.width * self.step - 1).cast(),
                    );
                }
            }
        }
    }

    /// One point's sums over all axes but the last. `rows` and `step` may be known as constants.
    #[inline(always)]
    fn fold<T: Real, const WIDTH: usize>(
        &self,
        from: &[T],
        (rows, step): (usize, usize),
        weights: &[&Weights<T>; MOST_AXES],
        p: usize,
    ) -> [T; WIDTH] {
        let mut sums = [T::zero(); WIDTH];
        for plane in &self.planes {
            let (mut of_plane, mut factor) = ([T::zero(); WIDTH], T::one());
            for (j, of_row) in weights[self.leading][..rows].iter().enumerate() {
                let start = plane.offset + j * self.row_stride;
                let row = &from[start..=start + (WIDTH - 1) * step];
                for l in 0..WIDTH {
                    of_plane[l] += weighted::<T, WIDTH>(of_row[p], row[l * step]);
                }
            }
            for (along, &j) in weights[..self.leading].iter().zip(&plane.place) {
                factor *= along[j as usize % MOST_WIDTH][p];
            }
            for l in 0..WIDTH {
                sums[l] += weighted::<T, WIDTH>(factor, of_plane[l]);
            }
        }
        sums
    }
}

/// Each point's sum over its stencil.
#[multiversion(targets("x86_64+avx2"))]
fn contract<T: Real, const WIDTH: usize>(
    stencil: &Stencil,
    table: &[T],
    corners: &[usize],
    weights: &[&Weights<T>; MOST_AXES],
) -> Each<T> {
    let (mut sums, shape) = ([[T::zero(); WIDTH]; BLOCK], (stencil.rows, stencil.step));
    let points = corners.iter().zip(0..BLOCK);
    if shape == (WIDTH, 1) {
        for (&corner, p) in points {
            sums[p] = stencil.fold(&table[corner..], (WIDTH, 1), weights, p);
        }
    } else {
        for (&corner, p) in points {
            sums[p] = stencil.fold(&table[corner..], shape, weights, p);
        }
    }
    let mut totals = [T::zero(); BLOCK];
    for (j, weights) in weights[stencil.leading + 1][..WIDTH].iter().enumerate() {
        for p in 0..BLOCK {
            totals[p] += weighted::<T, WIDTH>(weights[p], sums[p][j]);
        }
    }
    totals
}
