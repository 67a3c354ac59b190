//! The preconditioners, as the Krylov methods see them.
//!
//! For a symmetric matrix each is symmetric and positive definite, even if the matrix is not, so
//! all serve MINRES, and CG on a negative definite matrix.

use super::options::Kind;
use super::steps::{Blocks, Inversion, LARGEST_BLOCK, Scaling, empty_row_size, steps};
use crate::amg;
use crate::device::{Buffer, Call};
use crate::ensure;
use crate::error::Result;
use crate::sparse::{Csr, Facts, Matrix, Operator};
use serde_json::{Map, Value};

pub enum Preconditioner {
    /// A multiple of the identity, which keeps the products of a matrix of any size in range.
    None(f64),
    Jacobi(Buffer<f64>),
    BlockJacobi {
        inverse: Operator<f64>,
        side: usize,
    },
    /// These work in single precision.
    Single(Kind, amg::Preconditioner),
}

/// Whether the diagonal alone shows that the matrix is not definite.
pub fn has_mixed_signs(facts: &Facts) -> bool {
    facts.positive_diagonals > 0 && facts.negative_diagonals > 0
}

/// −1 for a matrix that can only be negative definite.
pub fn sign(facts: &Facts) -> f64 {
    if facts.positive_diagonals == 0 && facts.negative_diagonals > 0 {
        -1.0
    } else {
        1.0
    }
}

/// A power of two that brings the largest entry to between 1 and 2.
pub fn unit(matrix: &Matrix) -> f64 {
    (-empty_row_size(matrix).log2().floor().clamp(-1000.0, 1000.0)).exp2()
}

/// Only a definite matrix's diagonal can be trusted where it is small.
fn inversion(matrix: &Matrix) -> Inversion {
    let facts = &matrix.facts;
    let one_signed = facts.positive_diagonals.max(facts.negative_diagonals) == matrix.csr.rows;
    let keeps_sign = facts.asymmetry.is_some();
    let least_share = match () {
        _ if keeps_sign => 1e-3,
        _ if one_signed => 0.0,
        _ => 1.0,
    };
    Inversion {
        least_share,
        keeps_sign,
    }
}

impl Preconditioner {
    pub fn none(matrix: &Matrix) -> Self {
        Self::None(unit(matrix))
    }

    pub fn build(call: &Call, matrix: &Matrix, kind: Kind) -> Result<Self> {
        let single = |which| {
            Ok(Self::Single(
                kind,
                amg::Preconditioner::build(call, matrix, which)?,
            ))
        };
        match kind {
            Kind::None => Ok(Self::none(matrix)),
            Kind::Auto | Kind::Jacobi => {
                let mut inverse = call.alloc(matrix.csr.rows)?;
                steps(call).invert_diagonal(call, matrix, inversion(matrix), inverse.span_mut())?;
                Ok(Self::Jacobi(inverse))
            }
            Kind::BlockJacobi => Self::block_jacobi(call, matrix),
            Kind::Fsai => single(amg::Kind::Fsai),
            Kind::Amg => single(amg::Kind::Multigrid),
        }
    }

    fn block_jacobi(call: &Call, matrix: &Matrix) -> Result<Self> {
        let (rows, facts) = (matrix.csr.rows, &matrix.facts);
        let found = (2..=LARGEST_BLOCK).rfind(|&side| facts.block_size.is_multiple_of(side));
        // With no blocks in the pattern, neighbouring rows are still likely to be coupled.
        let side = found.unwrap_or(4);
        let entries = rows / side * side * side + (rows % side).pow(2);
        ensure!(
            entries <= i32::MAX as usize,
            TooLarge,
            "block-jacobi would need {entries} entries: use another preconditioner"
        );
        let (mut starts, mut columns, mut values) = (
            call.alloc(rows + 1)?,
            call.alloc(entries)?,
            call.alloc(entries)?,
        );
        let blocks = Blocks {
            side,
            starts: starts.span_mut(),
            columns: columns.span_mut(),
            values: values.span_mut(),
        };
        let inversion = inversion(matrix);
        let sign = if inversion.keeps_sign {
            1.0
        } else {
            sign(facts)
        };
        steps(call).invert_blocks(call, matrix, inversion, sign, blocks)?;
        let inverse = Operator::new(call, &Csr::new(rows, rows, starts, columns, values), false)?;
        Ok(Self::BlockJacobi { inverse, side })
    }

    /// The same preconditioner for a matrix with the same pattern and other values.
    pub fn refreshed(&self, call: &Call, matrix: &Matrix) -> Result<Self> {
        match self {
            Self::Single(kind, old) => Ok(Self::Single(*kind, old.refreshed(call, matrix)?)),
            _ => Self::build(call, matrix, self.kind()),
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::None(_) => Kind::None,
            Self::Jacobi(_) => Kind::Jacobi,
            Self::BlockJacobi { .. } => Kind::BlockJacobi,
            Self::Single(kind, _) => *kind,
        }
    }

    /// Its numbers, if it is diagonal.
    pub fn scaling(&self) -> Option<Scaling<'_>> {
        match self {
            &Self::None(factor) => Some(Scaling { rows: None, factor }),
            Self::Jacobi(inverse) => Some(Scaling {
                rows: Some(inverse.span()),
                factor: 1.0,
            }),
            _ => None,
        }
    }

    /// What applying it adds to an iteration.
    pub fn cost(&self) -> amg::Cost {
        let (bytes, launches) = match self {
            Self::None(_) => (0, 0),
            Self::Jacobi(inverse) => (2 * inverse.byte_len(), 0),
            Self::BlockJacobi { inverse, .. } => (inverse.effort() + 32 * inverse.rows, 2),
            Self::Single(_, inner) => (inner.cost().bytes, inner.cost().launches + 1),
        };
        amg::Cost { bytes, launches }
    }

    pub fn bytes(&self) -> usize {
        match self {
            Self::None(_) => 0,
            Self::Jacobi(inverse) => inverse.byte_len(),
            Self::BlockJacobi { inverse, .. } => inverse.bytes(),
            Self::Single(_, inner) => inner.bytes(),
        }
    }

    pub fn details(&self) -> Map<String, Value> {
        match self {
            Self::None(_) | Self::Jacobi(_) => Map::new(),
            &Self::BlockJacobi { side, .. } => Map::from_iter([("block_size".into(), side.into())]),
            Self::Single(_, inner) => inner.details(),
        }
    }
}
