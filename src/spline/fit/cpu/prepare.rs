//! One axis' knots, their index, and the factors of its matrix.

use crate::spline::MOST_DEGREE;
use crate::spline::axis::{Knots, StoredKnots, bucket_of};
use crate::spline::fit::plan::{AxisFacts, AxisPlan, breaks};
use bytemuck::Zeroable;
use rayon::prelude::*;

const MOST_BAND: usize = MOST_DEGREE - 1;
/// Rows for each diagonal, after which elimination has forgotten where it began.
const FACTOR_WARM_UP: i32 = 64;
const MOST_REACH: u32 = 1 << 14;
/// The fewest rows that are worth another thread.
const TASK: usize = 1 << 13;

pub(super) struct Nodes<'a> {
    plan: &'a AxisPlan,
    given: &'a [f64],
    descends: bool,
}

impl<'a> Nodes<'a> {
    pub fn new(plan: &'a AxisPlan, given: &'a [f64]) -> Self {
        let descends = plan.breaks != breaks::GIVEN && matches!(given, [a, b, ..] if b < a);
        Self {
            plan,
            given,
            descends,
        }
    }

    pub fn prepare(
        &self,
        knots: &mut [f64],
        buckets: &mut [u32],
        factors: &mut [f64],
    ) -> AxisFacts {
        let (plan, mut facts) = (self.plan, AxisFacts::zeroed());
        facts.descends = self.descends.into();
        let nodes = (0..plan.nodes + 1).into_par_iter().with_min_len(TASK);
        facts.fault = nodes.find_first(|&i| self.is_faulty(i)).unwrap_or(-1) as u32;
        if facts.fault != u32::MAX {
            return facts;
        }
        (knots.par_iter_mut().with_min_len(TASK).enumerate())
            .for_each(|(i, knot)| *knot = self.knot(i as i32));
        index(plan, knots, buckets, &mut facts);
        if plan.band > 0 {
            let (forward, backward) = factors.split_at_mut(plan.sweep_len());
            let factor = match plan.degree {
                2 => Self::factor::<2, 2>,
                3 => Self::factor::<3, 2>,
                4 => Self::factor::<4, 4>,
                5 => Self::factor::<5, 4>,
                6 => Self::factor::<6, 6>,
                _ => Self::factor::<7, 6>,
            };
            let len = TASK * (plan.band as usize + 1);
            let segments = forward
                .par_chunks_mut(len)
                .zip(backward.par_chunks_mut(len));
            (segments.enumerate())
                .for_each(|(i, into)| factor(self, knots, (i * TASK) as i32, into));
            if plan.periodic != 0 {
                let last_row = plan.coefficients - 1 - plan.degree / 2;
                facts.reach = reach(plan, forward, 0, 1).max(reach(plan, backward, last_row, -1));
                facts.not_finite = (facts.reach >= MOST_REACH).into();
            }
        }
        facts
    }

    fn last_node(&self) -> i32 {
        self.plan.nodes - i32::from(self.plan.period == 0.0)
    }

    /// In ascending order, with one more a period after the first.
    #[inline(always)]
    fn node(&self, i: i32) -> f64 {
        let nodes = self.plan.nodes;
        let ascending = |i| self.given[if self.descends { nodes - 1 - i } else { i } as usize];
        match i == nodes {
            true => ascending(0) + self.plan.period,
            false => ascending(i),
        }
    }

    #[inline(always)]
    fn is_faulty(&self, i: i32) -> bool {
        if i == self.plan.nodes {
            return self.plan.period != 0.0 && self.node(i) <= self.node(i - 1);
        }
        let (x, before) = (self.given[i as usize], self.given[i.max(1) as usize - 1]);
        let in_order = match self.plan.breaks {
            breaks::GIVEN => x >= before,
            _ if self.descends => x < before,
            _ => x > before,
        };
        !x.is_finite() || i > 0 && !in_order
    }

    fn break_point(&self, i: i32) -> f64 {
        if i == 0 || self.plan.breaks == breaks::AT_NODES {
            return self.node(i);
        }
        let (before, after) = (self.node(i - 1), self.node(i));
        if self.plan.breaks == breaks::HALFWAY {
            return (before + after) / 2.0;
        }
        let halve = |(low, high): (f64, f64), _| match (low + high) / 2.0 {
            middle if (middle - before) / (after - before) > 0.5 => (low, middle),
            middle => (middle, high),
        };
        (0..64).fold((before, after), halve).1
    }

    fn knot(&self, i: i32) -> f64 {
        let (plan, last) = (self.plan, self.last_node());
        let place = i - plan.degree;
        match i {
            _ if plan.breaks == breaks::GIVEN => self.given[i as usize],
            1 if last == 0 => self.node(0).next_up(),
            _ if i == plan.coefficients => self.node(last),
            _ if plan.periodic != 0 && plan.degree > 0 => {
                let periods = f64::from(place.div_euclid(last));
                let period = self.node(last) - self.node(0);
                self.break_point(place.rem_euclid(last)) + periods * period
            }
            _ if place <= 0 => self.node(0),
            _ if i > plan.coefficients => self.node(last),
            _ => self.break_point(place + plan.skipped),
        }
    }

    /// A row holds the spline to a node's value, or one of its derivatives to 0 at an end.
    #[inline(always)]
    fn collocate<const DEGREE: usize>(&self, knots: &[f64], row: i32, entries: &mut [f64]) {
        let (plan, k) = (self.plan, DEGREE as i32);
        let at = (row - plan.conditions).clamp(0, self.last_node());
        let cell = (at - plan.skipped).clamp(0, plan.coefficients - k - 1);
        let around = StoredKnots::new(knots, DEGREE, cell as usize, self.node(at));
        let weights = match row.min(plan.rows - 1 - row) {
            from_end if (1..=plan.conditions).contains(&from_end) => {
                let order = plan.first_order + (from_end - 1) * plan.order_step;
                let weights = around.basis(DEGREE, order as usize);
                let largest = weights.iter().fold(0.0, |largest, w| w.abs().max(largest));
                weights.map(|weight| weight / largest)
            }
            _ => around.basis(DEGREE, 0),
        };
        let first = cell - row - plan.periodic * (k / 2);
        for (offset, entry) in (-plan.band..).zip(entries) {
            *entry = *weights.get((offset - first) as usize).unwrap_or(&0.0);
        }
    }

    /// Crout's elimination of the rows from `start` on. It forgets where it began, so it begins a
    /// little earlier, and on a periodic axis it goes round to get there. Each sweep gets, for each
    /// row, a scale and the factors of earlier results.
    fn factor<const DEGREE: usize, const BAND: usize>(
        &self,
        knots: &[f64],
        start: i32,
        (forward, backward): (&mut [f64], &mut [f64]),
    ) {
        let (plan, mut upper) = (self.plan, [[0.0; BAND]; BAND]);
        let early = match FACTOR_WARM_UP * plan.band {
            rows if plan.periodic != 0 => rows,
            rows => rows.min(start),
        };
        let mut row = (start - early).rem_euclid(plan.rows);
        for step in -early..(forward.len() / (BAND + 1)) as i32 {
            let mut a = [0.0; 2 * MOST_BAND + 1];
            self.collocate::<DEGREE>(knots, row, &mut a[..=2 * BAND]);
            for j in 0..BAND {
                for m in 0..BAND {
                    a[j + 1 + m] -= a[j] * upper[j][m];
                }
            }
            // The first row that is kept overwrites those of the warm-up.
            let (scale, at) = (a[BAND].recip(), step.max(0) as usize * (BAND + 1));
            upper.copy_within(1..BAND, 0);
            (forward[at], backward[at]) = (scale, 1.0);
            for m in 0..BAND {
                upper[BAND - 1][m] = a[BAND + 1 + m] * scale;
                forward[at + 1 + m] = a[BAND - 1 - m] * scale;
                backward[at + 1 + m] = upper[BAND - 1][m];
            }
            row = if row + 1 == plan.rows { 0 } else { row + 1 };
        }
    }
}

fn index(plan: &AxisPlan, knots: &[f64], buckets: &mut [u32], facts: &mut AxisFacts) {
    let (k, n) = (plan.degree as usize, plan.coefficients as usize);
    let (low, high, inner) = (knots[k], knots[n], &knots[k + 1..n]);
    // The outermost cells often differ from the rest.
    let step = match inner {
        [first, .., last] => (last - first) / (inner.len() - 1) as f64,
        _ => 0.0,
    };
    let origin = knots[k + 1] - step;
    let is_even = |&i: &usize| {
        (k as f64 - i as f64).mul_add(step, knots[i] - origin).abs() < plan.evenness * step
    };
    let middle = (n + k) / 2;
    (facts.low, facts.high, facts.origin, facts.step) = (low, high, origin, step);
    facts.uneven_below = (middle + 1 - (0..=middle).rev().take_while(is_even).count()) as u32;
    facts.uneven_above = (middle + (middle..=n + k).take_while(is_even).count()) as u32;
    facts.first_cell = inner.partition_point(|&knot| knot == low) as u32;
    facts.last_cell = inner.partition_point(|&knot| knot < high) as u32;
    let (per_unit, count) = (
        f64::from(plan.buckets) / (high - low),
        plan.buckets as usize,
    );
    let bucket = |knot: f64| bucket_of(knot, low, per_unit, count);
    (buckets.par_chunks_mut(TASK).enumerate()).for_each(|(task, firsts)| {
        let mut cell = inner.partition_point(|&knot| bucket(knot) < task * TASK);
        for (own, first) in (task * TASK..).zip(firsts) {
            cell += (inner[cell..].iter().take_while(|&&knot| bucket(knot) < own)).count();
            *first = cell as u32;
        }
    });
}

/// How many steps of a periodic sweep before `start` still bear on the state with which it starts.
fn reach(plan: &AxisPlan, factors: &[f64], start: i32, direction: i32) -> u32 {
    let band = plan.band as usize;
    let of_row = |before: i32| {
        let (mut bearing, mut steps) = ([0.0; MOST_BAND + 1], before);
        bearing[0] = 1.0f64;
        while bearing.iter().any(|b| b.abs() > plan.forgotten) && steps < MOST_REACH as i32 {
            let row = (start - steps * direction).rem_euclid(plan.rows) as usize;
            let (own, step) = (bearing[0], &factors[row * (band + 1)..]);
            (0..band).for_each(|m| bearing[m] = bearing[m + 1] - own * step[m + 1]);
            steps += 1;
        }
        steps as u32
    };
    (1..=plan.band).map(of_row).fold(0, u32::max)
}
