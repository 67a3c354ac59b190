//! A level's matrix in f64, from which everything on that level is made.

use super::steps::{GREATEST_ENTRY, Mass, Survey, Weights, steps};
use crate::device::{Buffer, Call, Span};
use crate::ensure;
use crate::error::Result;
use crate::sparse::{Csr, Matrix, narrow};
use std::sync::Arc;

/// A wider spread of the diagonal would leave f32 no room for the condition number.
const WIDEST_DIAGONAL: f64 = 1e50;
const ALTERNATIVE: &str = "use the preconditioner `auto` or `jacobi`";

/// What takes a vector to the scaled variables and back, unless the diagonal is constant.
pub type RowScale = Option<Arc<Buffer<f32>>>;

pub struct Source {
    /// Its diagonal is positive, but for null rows.
    pub a: Csr<f64>,
    pub weights: Weights,
    pub components: Components,
    /// Whether it is symmetric up to rounding, and whether to the last bit.
    pub symmetric: bool,
    pub exactly_symmetric: bool,
}

/// Which unknown of a system each row is. Each is coarsened alone.
pub enum Components {
    /// The row's index modulo this.
    Cyclic(usize),
    Listed(Buffer<u8>),
}

impl Components {
    pub fn are_several(&self) -> bool {
        !matches!(self, Self::Cyclic(1))
    }
}

impl Source {
    pub fn finest(call: &Call, matrix: &Matrix) -> Result<(Self, RowScale)> {
        let (steps, facts) = (steps(call), &matrix.facts);
        ensure!(
            facts.positive_diagonals == 0 || facts.negative_diagonals == 0,
            Unsupported,
            "`amg` and `fsai` need a diagonal of one sign, and this one has {} positive and {} \
             negative entries: {ALTERNATIVE}",
            facts.positive_diagonals,
            facts.negative_diagonals
        );
        let range = steps.diagonal_range(call, matrix)?;
        ensure!(
            !range.has_gap && range.greatest > 0.0,
            Unsupported,
            "`amg` and `fsai` need a diagonal without zeros, but for rows that are all zero: \
             {ALTERNATIVE}"
        );
        ensure!(
            range.greatest / range.least <= WIDEST_DIAGONAL && range.least.is_normal(),
            Unsupported,
            "the diagonal runs from {:e} to {:e}, which is too wide for `amg` and `fsai`: scale \
             the unknowns, or {ALTERNATIVE}",
            range.least,
            range.greatest
        );
        let a = match facts.negative_diagonals {
            0 => matrix.csr.clone(),
            _ => (matrix.csr).with_values(steps.negated(call, matrix.csr.values.span())?),
        };
        let weights = steps.weigh(call, &a, Mass::Diagonal(range.greatest))?;
        let centring = (range.least.sqrt() * range.greatest.sqrt()).sqrt();
        let row_scale = (range.least < range.greatest)
            .then(|| narrow(call, weights.scale.span(), centring))
            .transpose()?;
        let source = Self {
            a,
            weights,
            components: Components::Cyclic(facts.block_size.clamp(1, 256)),
            symmetric: facts.asymmetry.is_none(),
            exactly_symmetric: facts.exactly_symmetric,
        };
        Ok((source, row_scale.map(Arc::new)))
    }

    /// The matrix with a unit diagonal.
    pub fn scaled(&self, call: &Call) -> Result<(Csr<f32>, Survey)> {
        self.scaled_by(call, self.weights.scale.span(), 1.0)
    }

    pub fn scaled_by(
        &self,
        call: &Call,
        scale: Span<f64>,
        factor: f64,
    ) -> Result<(Csr<f32>, Survey)> {
        let (scaled, survey) = steps(call).scaled_matrix(call, &self.a, scale, factor)?;
        ensure!(
            survey.wild == 0,
            Unsupported,
            "entries exceed the diagonal more than {GREATEST_ENTRY} times, so the matrix is too \
             far from definite for `amg` and `fsai`: {ALTERNATIVE}"
        );
        Ok((scaled, survey))
    }
}

pub fn dense_column() -> crate::error::Error {
    crate::error!(
        Unsupported,
        "a column is far denser than its row, which `fsai` cannot use: {ALTERNATIVE}"
    )
}
