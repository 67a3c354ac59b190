//! The axis-by-axis steps on the CPU.

use super::{Contraction, GridAxis, GridTally, Interval, NO_VALUE, Stencils, Steps};
use crate::array::Array;
use crate::device::{Call, Span, SpanMut};
use crate::dtype::Real;
use crate::error::Result;
use crate::spline::axis::{Axis, Knots, Ruler, Standing};
use crate::spline::pchip::{PchipCell, nodes_around};
use crate::spline::query::Tally;
use crate::spline::{Outside, Spline, with_real};
use rayon::prelude::*;

/// About how many results one thread finds at a time, and all of them between checkpoints.
const TASK: usize = 1 << 13;
const SLICE: usize = 1 << 24;

pub(super) struct Cpu;

impl Steps for Cpu {
    fn grid_stencils(
        &self,
        _: &Call,
        (spline, along, outside): (&Spline, GridAxis, Outside),
        coordinates: Span<f64>,
        stencils: &mut Stencils,
        tally: Option<SpanMut<GridTally>>,
    ) -> Result<()> {
        let (axis, count) = (along.axis as usize, stencils.count());
        let (ruler, mut unused) = (spline.lattice.ruler(axis), GridTally::default());
        let tally = tally.map_or(&mut unused, |tally| &mut tally.into_host()[0]);
        for (s, &x) in coordinates.host().iter().enumerate() {
            let (x, standing) = ruler.axis.bring_inside(x, outside);
            let this = Tally::of(along.first_point + s, axis);
            match standing {
                Standing::Inside => {}
                Standing::Beyond => tally.beyond = tally.beyond.and(this),
                Standing::Undefined => tally.undefined = tally.undefined.and(this),
            }
            let (cell, degree) = (ruler.find_cell(x), ruler.axis.degree());
            let order = outside.order(standing, along.order as usize);
            let weights: &[f64] = match spline.is_pchip.then(|| PchipCell::new(&ruler, cell, x)) {
                Some(at) => &[at.before, at.width, at.after, at.fraction, order as f64],
                None => &ruler.around(degree, cell, x).basis(degree, order),
            };
            let places = stencils.weights.host_mut()[s..].iter_mut().step_by(count);
            (places.zip(weights)).for_each(|(place, &weight)| *place = weight);
            stencils.firsts.host_mut()[s] = match outside.gives_value(standing) {
                true => cell as i32,
                false => NO_VALUE,
            };
        }
        Ok(())
    }

    fn sum_stencils(
        &self,
        _: &Call,
        (spline, axis): (&Spline, usize),
        over: Option<Interval>,
        length: usize,
        stencils: &mut Stencils,
    ) -> Result<()> {
        let (ruler, count, width) = (spline.lattice.ruler(axis), stencils.count(), stencils.width);
        let firsts = stencils.firsts.host_mut().iter_mut().enumerate();
        firsts.for_each(|(s, first)| *first = (s * width) as i32);
        let weights = stencils.weights.host_mut().par_iter_mut();
        weights
            .with_min_len(TASK)
            .enumerate()
            .for_each(|(at, weight)| {
                *weight = match at % count * width + at / count {
                    index if index >= length => 0.0,
                    index => over.map_or(1.0, |over| integrate_basis(&ruler, &over, index)),
                }
            });
        Ok(())
    }

    fn contract(
        &self,
        call: &Call,
        (spline, axis, shape): (&Spline, usize, Contraction),
        stencils: &Stencils,
        source: &Array,
        target: SpanMut<u8>,
    ) -> Result<()> {
        let axis = &spline.lattice.axes[axis];
        with_real!(source.dtype(), T => {
            let (source, target) = (source.bytes().cast::<T>().host(), target.cast().into_host());
            contract(call, shape, axis, stencils, source, target)
        })
    }
}

/// The integral of one B-spline, by Gauss's rule in each of its cells.
fn integrate_basis(ruler: &Ruler, over: &Interval, index: usize) -> f64 {
    let (degree, mut sum) = (ruler.axis.degree(), 0.0);
    for cell in index.saturating_sub(degree)..ruler.axis.cells().min(index + 1) {
        let (low, high) = (ruler.knots[cell + degree], ruler.knots[cell + degree + 1]);
        let part = (over.start.clamp(low, high), over.end.clamp(low, high), 1.0);
        for (start, end, times) in [part, (low, high, over.periods)] {
            for (x, share) in over.gauss.over(start, end) {
                if share * times != 0.0 {
                    let basis = ruler.around(degree, cell, x).basis(degree, 0);
                    sum += share * times * basis[index - cell];
                }
            }
        }
    }
    sum
}

fn contract<T: Real>(
    call: &Call,
    shape: Contraction,
    axis: &Axis,
    stencils: &Stencils,
    source: &[T],
    target: &mut [T],
) -> Result<()> {
    let (firsts, weights) = (stencils.firsts.host(), stencils.weights.host());
    let (count, inner) = (stencils.count(), shape.inner);
    let sum = |source: &[T], s: usize| {
        let (first, weight) = (firsts[s] as usize, |j: usize| weights[j * count + s]);
        if firsts[s] == NO_VALUE {
            return f64::NAN;
        }
        if shape.is_pchip == 0 {
            let counted = (0..stencils.width).filter(|&j| weight(j) != 0.0);
            return counted.fold(0.0, |sum, j| {
                sum + weight(j) * source[(first + j) * inner].as_f64()
            });
        }
        let [before, width, after, fraction] = [0, 1, 2, 3].map(weight);
        let cell = PchipCell {
            before,
            width,
            after,
            fraction,
        };
        match nodes_around(axis, first).map(|node| source[node * inner].as_f64()) {
            values if values[1].is_nan() => f64::NAN,
            values => cell.interpolate(values, weight(4) as usize),
        }
    };
    // A line is the results of one stencil for one outer index.
    let (line_len, gap) = (inner * shape.spread, shape.components * shape.spread);
    let fill_line = |(line, target): (usize, &mut [T])| {
        let (outer, place) = (line / shape.target_length, line % shape.target_length);
        let source = &source[outer * shape.source_length * inner..];
        let s = place.wrapping_sub(shape.first_stencil);
        for (run, target) in target.chunks_mut(gap).enumerate().filter(|_| s < count) {
            for (i, result) in (run * shape.components..).zip(&mut target[..shape.components]) {
                *result = T::from_f64(sum(&source[i..], s));
            }
        }
    };
    let at_once = (SLICE / line_len).max(rayon::current_num_threads());
    for (slice, target) in target.chunks_mut(at_once * line_len).enumerate() {
        call.checkpoint()?;
        let lines = (slice * at_once..(slice + 1) * at_once).into_par_iter();
        (lines
            .zip(target.par_chunks_mut(line_len))
            .with_min_len(TASK / inner + 1))
        .for_each(fill_line);
    }
    Ok(())
}
