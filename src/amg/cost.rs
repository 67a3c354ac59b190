//! Counted work, by which a solver chooses without looking at a clock.

use super::Kind;
use crate::device::Call;
use crate::sparse::{Matrix, Operator};
use std::iter::Sum;
use std::ops::{Add, Mul};

/// Bytes moved and kernels launched, or as many as would take the same time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cost {
    pub bytes: usize,
    pub launches: usize,
}

impl Cost {
    /// An estimate of [`Preconditioner::build`](super::Preconditioner::build).
    pub fn of_setup(call: &Call, matrix: &Matrix, kind: Kind) -> Self {
        let levels = (matrix.csr.rows / 256).max(1).ilog2() as usize / 2;
        let (passes, launches) = match (kind, call.gpu()) {
            (Kind::Fsai, _) => (30, 100),
            (Kind::Multigrid, Some(_)) => (200, 150 + 250 * levels),
            (Kind::Multigrid, None) => (150, 0),
        };
        let bytes = matrix.csr.bytes() * passes;
        Self { bytes, launches }
    }

    /// One pass over `count` vectors.
    pub(super) fn of_vectors(rows: usize, count: usize) -> Self {
        let bytes = rows * count * size_of::<f32>();
        Self { bytes, launches: 1 }
    }

    pub(super) fn of_product(operator: &Operator<f32>) -> Self {
        let mut cost = Self::of_vectors(2 * operator.rows + operator.cols, 1);
        cost.bytes += operator.effort();
        cost
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            launches: self.launches + other.launches,
        }
    }
}

impl Mul<usize> for Cost {
    type Output = Self;

    fn mul(self, times: usize) -> Self {
        Self {
            bytes: self.bytes * times,
            launches: self.launches * times,
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Self::add)
    }
}
