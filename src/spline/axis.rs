//! One axis of a spline: finding a coordinate's cell, and the B-splines that are alive there.
//! `kernels/spline_axis.cuh` does the same on a GPU.
//!
//! A cell is numbered by the first of its `degree + 1` coefficients. Among evenly spaced knots it
//! is found by arithmetic. Elsewhere the domain is cut into equal buckets, two for each cell, and a
//! bucket lists the cells that meet it, so a search takes constant expected time.

use super::{MOST_AXES, MOST_WIDTH, Outside};
use crate::device::Buffer;
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Axis {
    pub first_knot: usize,
    pub first_bucket: usize,
    /// The distance between neighbouring coefficients, in elements.
    pub stride: usize,
    pub low: f64,
    pub high: f64,
    pub buckets_per_unit: f64,
    /// Cell `c` of `even_from..even_to` starts at `origin + c * step`, and all the knots that its
    /// B-splines depend on are as evenly spaced.
    pub origin: f64,
    pub step: f64,
    pub steps_per_unit: f64,
    pub degree: i32,
    pub coefficients: i32,
    pub buckets: i32,
    /// The cells at the ends of the domain, past any that are empty.
    pub first_cell: i32,
    pub last_cell: i32,
    pub even_from: i32,
    pub even_to: i32,
    pub periodic: i32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Standing {
    Inside,
    Beyond,
    Undefined,
}

impl Axis {
    pub fn degree(&self) -> usize {
        self.degree as usize
    }

    pub fn width(&self) -> usize {
        self.degree() + 1
    }

    pub fn len(&self) -> usize {
        self.coefficients as usize
    }

    pub fn cells(&self) -> usize {
        self.len() - self.degree()
    }

    pub fn is_periodic(&self) -> bool {
        self.periodic != 0
    }

    pub fn knot_range(&self) -> Range<usize> {
        self.first_knot..self.first_knot + self.len() + self.width()
    }

    /// Where the spline is evaluated for `x`.
    #[inline(always)]
    pub fn bring_inside(&self, mut x: f64, outside: Outside) -> (f64, Standing) {
        if x >= self.low && x < self.high {
            return (x, Standing::Inside);
        }
        if self.is_periodic() {
            let (period, past) = (self.high - self.low, x - self.low);
            x = self.low + (-(past / period).floor()).mul_add(period, past);
        }
        let clamped = x.max(self.low).min(self.high);
        match outside {
            _ if x.is_nan() => (clamped, Standing::Undefined),
            _ if self.is_periodic() || x == self.high => (clamped, Standing::Inside),
            Outside::Extrapolate => (x, Standing::Beyond),
            _ => (clamped, Standing::Beyond),
        }
    }

    /// The cell, the place in it, and whether they hold, as they do among evenly spaced knots. Where
    /// the result `jumps` at a knot, or a weight must be exactly 0 there, rounding must not decide.
    #[inline(always)]
    pub fn find_even_cell(&self, x: f64, jumps: bool) -> (usize, f64, bool) {
        let past = x - self.origin;
        let steps = (past * self.steps_per_unit).floor();
        let fraction = (past - steps * self.step) * self.steps_per_unit;
        let is_even = (steps >= self.even_from.into()) & (steps < self.even_to.into());
        // Unlike `as`, this conversion has a SIMD form.
        let cell = (steps + (1u64 << 52) as f64).to_bits() as u32 as usize;
        (
            cell,
            fraction,
            is_even & !(jumps & ((fraction - 0.5).abs() > 0.499999)),
        )
    }

    #[inline(always)]
    pub fn even_knots(&self, fraction: f64) -> EvenKnots {
        let (x, unit) = (fraction, self.steps_per_unit);
        EvenKnots { x, unit }
    }
}

/// It never falls as `x` rises, which is all that the search relies on.
#[inline(always)]
pub(super) fn bucket_of(x: f64, low: f64, buckets_per_unit: f64, buckets: usize) -> usize {
    (((x - low) * buckets_per_unit) as usize).min(buckets - 1)
}

/// An axis with its knots and buckets at hand, on the CPU.
#[derive(Clone, Copy)]
pub(super) struct Ruler<'a> {
    pub axis: &'a Axis,
    pub knots: &'a [f64],
    buckets: &'a [u32],
}

impl<'a> Ruler<'a> {
    pub fn new(axis: &'a Axis, knots: &'a [f64], buckets: &'a [u32]) -> Self {
        Self {
            axis,
            knots: &knots[axis.knot_range()],
            buckets: &buckets[axis.first_bucket..][..=axis.buckets as usize],
        }
    }

    #[inline(always)]
    pub fn find_cell(&self, x: f64) -> usize {
        let axis = self.axis;
        let bucket = bucket_of(x, axis.low, axis.buckets_per_unit, axis.buckets as usize);
        let [first, last] = [bucket, bucket + 1].map(|at| self.buckets[at] as usize);
        let ends = &self.knots[axis.width()..][first..last];
        let cell = first + ends.partition_point(|&end| end <= x);
        cell.clamp(axis.first_cell as usize, axis.last_cell as usize)
    }

    /// `degree` is the axis', which a caller may know as a constant.
    #[inline(always)]
    pub fn around(&self, degree: usize, cell: usize, x: f64) -> StoredKnots<'a> {
        StoredKnots::new(self.knots, degree, cell, x)
    }
}

/// A coordinate, and the knots around its cell, which runs from knot 0 to knot 1.
pub(super) trait Knots {
    fn past(&self, knot: isize) -> f64;
    fn gap(&self, from: isize, to: isize) -> f64;
    /// How many of these units make one of the axis'.
    fn unit(&self) -> f64;

    /// The `order`th derivatives of the cell's B-splines, by the recurrence of Cox and de Boor.
    /// The last `order` of its steps differentiate.
    #[inline(always)]
    fn basis(&self, degree: usize, order: usize) -> [f64; MOST_WIDTH] {
        let mut weights = [0.0; MOST_WIDTH];
        weights[0] = f64::from(order <= degree);
        // Written out, since the compiler does not unroll a triangle of loops.
        self.raise::<1>(&mut weights, degree, order);
        self.raise::<2>(&mut weights, degree, order);
        self.raise::<3>(&mut weights, degree, order);
        self.raise::<4>(&mut weights, degree, order);
        self.raise::<5>(&mut weights, degree, order);
        self.raise::<6>(&mut weights, degree, order);
        self.raise::<7>(&mut weights, degree, order);
        weights
    }

    /// One step of the recurrence, if the degree has it.
    #[inline(always)]
    fn raise<const LEVEL: usize>(
        &self,
        weights: &mut [f64; MOST_WIDTH],
        degree: usize,
        order: usize,
    ) {
        let differentiates = LEVEL + order > degree;
        if LEVEL == 1 && !differentiates {
            weights[1] = self.past(0) / self.gap(0, 1);
            weights[0] = 1.0 - weights[1];
        } else if LEVEL <= degree {
            let (mut carried, slope) = (0.0, LEVEL as f64 * self.unit());
            for (to, weight) in (1..).zip(&mut weights[..LEVEL]) {
                let from = to - LEVEL as isize;
                let share = *weight * self.gap(from, to).recip();
                let (falling, rising) = match differentiates {
                    true => (slope, slope),
                    false => (self.past(to), self.past(from)),
                };
                (*weight, carried) = (carried - falling * share, rising * share);
            }
            weights[LEVEL] = carried;
        }
    }
}

pub(super) struct StoredKnots<'a> {
    knots: &'a [f64],
    start: usize,
    x: f64,
}

impl<'a> StoredKnots<'a> {
    #[inline(always)]
    pub fn new(knots: &'a [f64], degree: usize, cell: usize, x: f64) -> Self {
        let (knots, start) = (&knots[cell..][..2 * degree + 2], degree);
        Self { knots, start, x }
    }

    #[inline(always)]
    fn knot(&self, knot: isize) -> f64 {
        self.knots[self.start.wrapping_add_signed(knot)]
    }
}

impl Knots for StoredKnots<'_> {
    #[inline(always)]
    fn past(&self, knot: isize) -> f64 {
        self.x - self.knot(knot)
    }

    #[inline(always)]
    fn gap(&self, from: isize, to: isize) -> f64 {
        self.knot(to) - self.knot(from)
    }

    #[inline(always)]
    fn unit(&self) -> f64 {
        1.0
    }
}

/// Knots at the integers.
pub(super) struct EvenKnots {
    x: f64,
    unit: f64,
}

impl Knots for EvenKnots {
    #[inline(always)]
    fn past(&self, knot: isize) -> f64 {
        self.x - knot as f64
    }

    #[inline(always)]
    fn gap(&self, from: isize, to: isize) -> f64 {
        (to - from) as f64
    }

    #[inline(always)]
    fn unit(&self) -> f64 {
        self.unit
    }
}

/// Gauss's rule of four points on 0 to 1, which is exact up to degree 7.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Gauss {
    abscissae: [f64; 4],
    shares: [f64; 4],
}

impl Gauss {
    pub fn new() -> Self {
        let (spread, excess) = (2.0 / 7.0 * 1.2f64.sqrt(), 30f64.sqrt() / 72.0);
        let [near, far] = [-spread, spread].map(|s| (3.0 / 7.0 + s).sqrt() / 2.0);
        Self {
            abscissae: [0.5 - far, 0.5 - near, 0.5 + near, 0.5 + far],
            shares: [-excess, excess, excess, -excess].map(|more| 0.25 + more),
        }
    }

    /// Each point, and its share of the length.
    pub fn over(&self, start: f64, end: f64) -> [(f64, f64); 4] {
        let length = end - start;
        std::array::from_fn(|q| (start + self.abscissae[q] * length, self.shares[q] * length))
    }
}

/// The kernels' `Axes`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct KernelAxes {
    knots: u64,
    buckets: u64,
    pub of: [Axis; MOST_AXES],
    rank: u32,
    outside: u32,
}

impl KernelAxes {
    pub fn new(
        axes: &[Axis],
        knots: &Buffer<f64>,
        buckets: &Buffer<u32>,
        outside: Outside,
    ) -> Self {
        let mut of = [Axis::zeroed(); MOST_AXES];
        of[..axes.len()].copy_from_slice(axes);
        Self {
            knots: knots.address(),
            buckets: buckets.address(),
            of,
            rank: axes.len() as u32,
            outside: outside as u32,
        }
    }
}
