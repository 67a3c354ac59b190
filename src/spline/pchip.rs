//! Monotone cubic Hermite interpolation along one axis, after Fritsch and Butland.
//!
//! The slope at a node is a weighted harmonic mean of the secants beside it, or 0 at an extremum.
//! That is not linear in the values, so no table of coefficients can hold it, and the axes are
//! taken in SciPy's order: the last first. `kernels/spline_pchip.cuh` does the same on a GPU.

use super::axis::{Axis, Ruler};

/// A cell, its two neighbours and a place in it. A neighbour that is absent has width 0.
#[derive(Clone, Copy, Default)]
pub(super) struct PchipCell {
    pub before: f64,
    pub width: f64,
    pub after: f64,
    pub fraction: f64,
}

/// Which of the axis' values are the four around a cell.
pub(super) fn nodes_around(axis: &Axis, cell: usize) -> [usize; 4] {
    let last = axis.len() - 1;
    let (before, after) = match axis.is_periodic() {
        true => ((cell + last - 1) % last, (cell + 1) % last + 1),
        false => (cell.saturating_sub(1), last.min(cell + 2)),
    };
    [before, cell, cell + 1, after]
}

fn sign(x: f64) -> i8 {
    i8::from(x > 0.0) - i8::from(x < 0.0)
}

impl PchipCell {
    pub fn new(ruler: &Ruler, cell: usize, x: f64) -> Self {
        let (nodes, cells) = (&ruler.knots[1..], ruler.axis.cells());
        let width_of = |of: usize| match ruler.axis.is_periodic() || of / cells == 1 {
            true => nodes[of % cells + 1] - nodes[of % cells],
            false => 0.0,
        };
        let [before, width, after] = [0, 1, 2].map(|j| width_of(cells + cell + j - 1));
        Self {
            before,
            width,
            after,
            fraction: (x - nodes[cell]) / width,
        }
    }

    /// The slope at one end, from the width and secant of the neighbour there and of the other.
    fn slope(&self, secant: f64, near: (f64, f64), far: (f64, f64)) -> f64 {
        let width = self.width;
        if near.0 > 0.0 {
            let (own, other) = (2.0 * near.0 + width, near.0 + 2.0 * width);
            return match sign(secant) * sign(near.1) > 0 {
                true => secant * ((own + other) / (own + other * (secant / near.1))),
                false => 0.0,
            };
        }
        if far.0 == 0.0 {
            return secant;
        }
        match ((2.0 * width + far.0) * secant - width * far.1) / (width + far.0) {
            slope if sign(slope) != sign(secant) => 0.0,
            slope if sign(secant) != sign(far.1) && slope.abs() > 3.0 * secant.abs() => {
                3.0 * secant
            }
            slope => slope,
        }
    }

    pub fn interpolate(&self, y: [f64; 4], order: usize) -> f64 {
        let (h, s, secant) = (self.width, self.fraction, (y[2] - y[1]) / self.width);
        let before = (self.before, (y[1] - y[0]) / self.before);
        let after = (self.after, (y[3] - y[2]) / self.after);
        let start = self.slope(secant, before, after);
        let cubic = start + self.slope(secant, after, before) - 2.0 * secant;
        let square = secant - start - cubic;
        match order {
            0 => y[1] + h * s * (start + s * (square + s * cubic)),
            1 => start + s * (2.0 * square + 3.0 * s * cubic),
            2 => (2.0 * square + 6.0 * s * cubic) / h,
            3 => 6.0 * cubic / h / h,
            _ => 0.0,
        }
    }
}
