//! Evaluation on the CPU.
//!
//! A thread locates a few points and asks for their coefficients, and only then sums them, so the
//! waits for memory overlap. A `RANK` or `WIDTH` of 0 stands for any.

use super::{Pass, ROWS_A_PASS, Steps, Task};
use crate::device::{Call, SpanMut};
use crate::dtype::Real;
use crate::error::Result;
use crate::spline::axis::{Knots, Ruler, Standing};
use crate::spline::pchip::{PchipCell, nodes_around};
use crate::spline::points::Column;
use crate::spline::query::Tally;
use crate::spline::{MOST_AXES, MOST_WIDTH, Outside, with_real};
use multiversion::multiversion;
use rayon::prelude::*;

/// About how many coefficients one thread reads at a time.
const READS_A_TASK: usize = 1 << 16;
const POINTS_AHEAD: usize = 8;
/// A table this small stays in the core's own cache.
const NEAR_BYTES: usize = 512 << 10;

type Row<T> = [T; MOST_WIDTH];
type Rows<T> = [Row<T>; ROWS_A_PASS as usize];

pub(super) struct Cpu;

impl Steps for Cpu {
    fn reads_a_slice(&self) -> usize {
        rayon::current_num_threads() << 24
    }

    fn evaluate(
        &self,
        _: &Call,
        task: &Task,
        out: SpanMut<u8>,
        tally: SpanMut<Tally>,
    ) -> Result<()> {
        let found =
            with_real!(task.spline.dtype(), T => evaluate::<T>(task, out.cast().into_host()));
        let tally = &mut tally.into_host()[0];
        *tally = tally.and(found);
        Ok(())
    }
}

fn evaluate<T: Real>(task: &Task, out: &mut [T]) -> Tally {
    let (spline, answer_len) = (task.spline, task.query.answer_len());
    let run: fn(&Work<T>, &Pass, usize, &mut [T]) -> Tally = match spline.regular_shape() {
        _ if spline.is_pchip => evaluate_pchip,
        Some((1, 1)) => evaluate_points::<T, 1, 2>,
        Some((2, 1)) => evaluate_points::<T, 2, 2>,
        Some((3, 1)) => evaluate_points::<T, 3, 2>,
        Some((1, 3)) => evaluate_points::<T, 1, 4>,
        Some((2, 3)) => evaluate_points::<T, 2, 4>,
        Some((3, 3)) => evaluate_points::<T, 3, 4>,
        Some((_, 3)) => evaluate_points::<T, 0, 4>,
        Some((_, 5)) => evaluate_points::<T, 0, 6>,
        _ => evaluate_points::<T, 0, 0>,
    };
    let work = Work::new(task);
    let at_once = (READS_A_TASK / spline.stencil_len() / answer_len).max(POINTS_AHEAD);
    let tasks = out.par_chunks_mut(at_once * answer_len).enumerate();
    let tallies = tasks.map(|(index, out)| {
        let tallies = task
            .passes
            .iter()
            .map(|pass| run(&work, pass, index * at_once, out));
        // Every pass finds the same points outside.
        tallies.fold(Tally::default(), |_, tally| tally)
    });
    tallies.reduce(Tally::default, Tally::and)
}

/// One of the stencil's planes, which span the last two axes.
#[derive(Clone, Copy, Default)]
struct Plane {
    offset: usize,
    place: [u8; MOST_AXES - 2],
}

struct Work<'a, T> {
    task: &'a Task<'a>,
    table: &'a [T],
    rulers: Vec<Ruler<'a>>,
    columns: Vec<Column<'a>>,
    planes: Vec<Plane>,
    components: usize,
    answer_len: usize,
    outside: Outside,
}

/// What the axes found out about one point.
#[derive(Default)]
struct Verdict {
    outside_axis: Option<usize>,
    is_undefined: bool,
}

impl<'a, T: Real> Work<'a, T> {
    fn new(task: &'a Task<'a>) -> Self {
        let (spline, axes) = (task.spline, &task.spline.lattice.axes);
        let mut planes = vec![Plane::default()];
        for (a, axis) in axes.iter().enumerate().take(axes.len().saturating_sub(2)) {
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
            task,
            table: spline.coefficients.bytes().cast().host(),
            rulers: spline.lattice.rulers(),
            columns: task.points.columns(),
            planes,
            components: spline.components(),
            answer_len: task.query.answer_len(),
            outside: task.query.outside,
        }
    }

    #[inline(always)]
    fn coordinate(&self, axis: usize, point: usize, verdict: &mut Verdict) -> (f64, Standing) {
        let x = self.columns[axis].at(point);
        let (x, standing) = self.rulers[axis].axis.bring_inside(x, self.outside);
        match standing {
            Standing::Inside => {}
            Standing::Beyond => _ = verdict.outside_axis.get_or_insert(axis),
            Standing::Undefined => verdict.is_undefined = true,
        }
        (x, standing)
    }

    /// Counts the point if it is outside, and says whether it has a value.
    #[inline(always)]
    fn close(&self, verdict: Verdict, point: usize, tally: &mut Tally) -> bool {
        let (Some(axis), false) = (verdict.outside_axis, verdict.is_undefined) else {
            return !verdict.is_undefined;
        };
        *tally = tally.and(Tally::of(self.task.first_point + point, axis));
        self.outside.gives_value(Standing::Beyond)
    }

    #[inline(always)]
    fn rank<const RANK: usize>(&self) -> usize {
        if RANK > 0 { RANK } else { self.rulers.len() }
    }

    #[inline(always)]
    fn width<const WIDTH: usize>(&self, axis: usize) -> usize {
        match WIDTH {
            0 => self.rulers[axis].axis.width().min(MOST_WIDTH),
            _ => WIDTH,
        }
    }

    /// Writes the point's weights, and returns where its coefficients start.
    #[inline(always)]
    fn locate<const RANK: usize, const WIDTH: usize>(
        &self,
        pass: &Pass,
        point: usize,
        rows: &mut Rows<T>,
        tally: &mut Tally,
    ) -> Option<usize> {
        let (mut verdict, mut offset, mut row) = (Verdict::default(), 0, 0);
        for a in 0..self.rank::<RANK>() {
            let (ruler, degree) = (&self.rulers[a], self.width::<WIDTH>(a) - 1);
            let (x, standing) = self.coordinate(a, point, &mut verdict);
            let mut orders = pass.orders[a];
            let even = (ruler.axis).find_even_cell(x, degree <= 1 || orders >> degree != 0);
            let cell = match even {
                Some((cell, _)) => cell,
                None => ruler.find_cell(x),
            };
            while orders != 0 {
                let order = (self.outside).order(standing, orders.trailing_zeros() as usize);
                let weights = match &even {
                    Some((_, knots)) if order == 0 => knots.basis(degree, 0),
                    Some((_, knots)) => knots.basis(degree, order),
                    None => ruler.around(degree, cell, x).basis(degree, order),
                };
                (0..=degree).for_each(|j| rows[row][j] = T::from_f64(weights[j]));
                (orders, row) = (orders & (orders - 1), row + 1);
            }
            offset += cell * ruler.axis.stride;
        }
        self.close(verdict, point, tally).then_some(offset)
    }

    /// How many rows a plane has, and the elements from one to the next.
    #[inline(always)]
    fn plane_shape<const RANK: usize, const WIDTH: usize>(&self) -> (usize, usize) {
        match self.rank::<RANK>().checked_sub(2) {
            Some(axis) => (self.width::<WIDTH>(axis), self.rulers[axis].axis.stride),
            None => (1, 0),
        }
    }

    #[inline(always)]
    fn prefetch<const RANK: usize, const WIDTH: usize>(&self, corner: usize) {
        let (rows, stride) = self.plane_shape::<RANK, WIDTH>();
        let last = self.width::<WIDTH>(self.rank::<RANK>() - 1) * self.components - 1;
        for plane in self.planes.iter().take(16) {
            for j in 0..rows {
                let row = (self.table.as_ptr()).wrapping_add(corner + plane.offset + j * stride);
                prefetch(row);
                prefetch(row.wrapping_add(last));
            }
        }
    }

    #[inline(always)]
    fn contract<const RANK: usize, const WIDTH: usize>(
        &self,
        corner: usize,
        weights: &Rows<T>,
        rows: &[u8; 8],
    ) -> T {
        let (rank, step) = (self.rank::<RANK>(), self.components);
        let (height, stride) = self.plane_shape::<RANK, WIDTH>();
        let width = self.width::<WIDTH>(rank - 1);
        let of_axis = |axis: usize| &weights[rows[axis] as usize];
        // Tables of degree 0 and 1 may hold NaN, which a weight of 0 must not pick up.
        let counts = |weight: T| WIDTH > 2 || weight != T::zero();
        let row_weights = rank.checked_sub(2).map_or([T::one(); _], |a| *of_axis(a));
        let mut sums: Row<T> = [T::zero(); _];
        for plane in &self.planes {
            let mut of_plane: Row<T> = [T::zero(); _];
            for (j, &weight) in row_weights[..height].iter().enumerate() {
                let row = &self.table[corner + plane.offset + j * stride..];
                if counts(weight) && step == 1 {
                    (of_plane.iter_mut().zip(&row[..width])).for_each(|(s, &c)| *s += weight * c);
                } else if counts(weight) {
                    (0..width).for_each(|l| of_plane[l] += weight * row[l * step]);
                }
            }
            let factors = (0..rank.saturating_sub(2)).map(|a| of_axis(a)[plane.place[a] as usize]);
            let weight = factors.fold(T::one(), T::mul);
            if counts(weight) {
                (0..width).for_each(|l| sums[l] += weight * of_plane[l]);
            }
        }
        let terms = of_axis(rank - 1)[..width].iter().zip(sums);
        let terms = terms.map(|(&weight, sum)| {
            if counts(weight) {
                weight * sum
            } else {
                T::zero()
            }
        });
        terms.fold(T::zero(), T::add)
    }
}

#[inline(always)]
fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch is a hint, which faults at no address.
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0)
    };
}

#[multiversion(targets("x86_64+avx2+fma"))]
fn evaluate_points<T: Real, const RANK: usize, const WIDTH: usize>(
    work: &Work<T>,
    pass: &Pass,
    first: usize,
    out: &mut [T],
) -> Tally {
    let rows: Vec<_> = pass.derivatives.iter().map(|d| pass.rows_of(d)).collect();
    let mut weights: [Rows<T>; POINTS_AHEAD] = [[[T::zero(); _]; _]; _];
    let (mut corners, mut tally) = ([None; POINTS_AHEAD], Tally::default());
    let (count, is_far) = (
        out.len() / work.answer_len,
        size_of_val(work.table) > NEAR_BYTES,
    );
    for point in 0..count + POINTS_AHEAD {
        let slot = point % POINTS_AHEAD;
        if let Some(ready) = point.checked_sub(POINTS_AHEAD) {
            let answer = &mut out[ready * work.answer_len + pass.first * work.components..];
            for (q, rows) in rows.iter().enumerate() {
                for c in 0..work.components {
                    answer[q * work.components + c] = match corners[slot] {
                        Some(corner) => {
                            work.contract::<RANK, WIDTH>(corner + c, &weights[slot], rows)
                        }
                        None => T::nan(),
                    };
                }
            }
        }
        if point < count {
            corners[slot] =
                work.locate::<RANK, WIDTH>(pass, first + point, &mut weights[slot], &mut tally);
            if let (Some(corner), true) = (corners[slot], is_far) {
                work.prefetch::<RANK, WIDTH>(corner);
            }
        }
    }
    tally
}

/// The four values around the first of these axes, each interpolated along the others.
fn pchip_values<T: Real>(table: &[T], axes: &[(PchipCell, [usize; 4])]) -> [f64; 4] {
    axes[0].1.map(|offset| match &axes[1..] {
        [] => table[offset].as_f64(),
        rest => (rest[0].0).interpolate(pchip_values(&table[offset..], rest), 0),
    })
}

fn evaluate_pchip<T: Real>(work: &Work<T>, pass: &Pass, first: usize, out: &mut [T]) -> Tally {
    let (rank, mut tally) = (work.rulers.len(), Tally::default());
    for (point, answer) in (first..).zip(out.chunks_mut(work.answer_len)) {
        let (mut verdict, mut standings) = (Verdict::default(), [Standing::Inside; MOST_AXES]);
        let mut axes = [(PchipCell::default(), [0; 4]); MOST_AXES];
        for (a, ruler) in work.rulers.iter().enumerate() {
            let (x, standing) = work.coordinate(a, point, &mut verdict);
            let cell = ruler.find_cell(x);
            let offsets = nodes_around(ruler.axis, cell).map(|node| node * ruler.axis.stride);
            (axes[a], standings[a]) = ((PchipCell::new(ruler, cell, x), offsets), standing);
        }
        let has_value = work.close(verdict, point, &mut tally);
        for c in 0..work.components {
            let values = pchip_values(&work.table[c..], &axes[..rank]);
            for (q, derivative) in (pass.first..).zip(pass.derivatives) {
                let order = work.outside.order(standings[0], derivative[0].into());
                answer[q * work.components + c] = match has_value {
                    true => T::from_f64(axes[0].0.interpolate(values, order)),
                    false => T::nan(),
                };
            }
        }
    }
    tally
}
