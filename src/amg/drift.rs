//! How far new values are from those that a hierarchy was made for, and so how much of it to redo.
//! A wrong guess here costs iterations, never accuracy.

use bytemuck::{Pod, Zeroable};

/// A row in three numbers, of which only the first changes if the row is multiplied by a constant.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Profile {
    /// log₂ of the diagonal entry.
    pub size: f32,
    /// The other entries over the diagonal one, summed with pseudo-random signs.
    pub shape: f32,
    /// log₂ of the row's sum over its diagonal entry, down to where it no longer matters.
    pub excess: f32,
}

/// A row sum below this, over the number of rows, is below any diffusion's least eigenvalue.
pub const NEGLIGIBLE_EXCESS: f64 = 10.0;
/// A row with more excess anchors the solution, as a Dirichlet boundary does. Few rows may be
/// anchors, but interpolation near them is wrong once they let go.
pub const ANCHOR_EXCESS: f32 = -4.0;
/// Changes are counted in these parts, so that their sums don't depend on the order.
pub const DRIFT_UNITS: f32 = 1024.0;
/// Added to a change of size to make it positive, and the most that one row adds to a sum.
pub const DRIFT_LIMIT: f32 = 4096.0;

/// The changes of all rows' profiles. As in `kernels/amg_scaling.cu`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Drift {
    pub shape_sum: u64,
    pub excess_rise_sum: u64,
    pub excess_fall_sum: u64,
    /// The greatest rise and the greatest fall of a size, each plus [`DRIFT_LIMIT`].
    pub rise: u32,
    pub fall: u32,
    /// The greatest fall of an anchor's excess.
    pub anchor_fall: u32,
    padding: u32,
}

impl Drift {
    /// Whether coarse matrices made before the change would hardly slow a solve.
    pub fn is_slight(&self, rows: usize) -> bool {
        self.spread() <= 1.5
            && self.anchor_loosening() <= 2.0
            && mean(self.shape_sum, rows) <= 0.08
            && mean(self.excess_rise_sum + self.excess_fall_sum, rows).exp2() <= 1.3
    }

    /// Whether the coarse points and their interpolation still suit the matrix. Greater row sums
    /// do no harm, as they only make the smoother better.
    pub fn is_moderate(&self, rows: usize) -> bool {
        self.spread() <= 30.0
            && self.anchor_loosening() <= 8.0
            && mean(self.shape_sum, rows) <= 0.25
            && mean(self.excess_fall_sum, rows).exp2() <= 4.0
    }

    /// The factor by which the matrix as a whole has grown.
    pub fn growth(&self) -> f64 {
        (0.5 * (from_units(self.rise) - from_units(self.fall))).exp2()
    }

    fn anchor_loosening(&self) -> f32 {
        (self.anchor_fall as f32 / DRIFT_UNITS).exp2()
    }

    /// The greatest factor by which a row has grown, over the least.
    fn spread(&self) -> f64 {
        (from_units(self.rise) + from_units(self.fall)).exp2()
    }
}

fn mean(sum: u64, rows: usize) -> f64 {
    sum as f64 / f64::from(DRIFT_UNITS) / rows as f64
}

fn from_units(change: u32) -> f64 {
    f64::from(change) / f64::from(DRIFT_UNITS) - f64::from(DRIFT_LIMIT)
}
