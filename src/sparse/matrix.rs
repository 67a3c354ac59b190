//! A user's matrix: canonical CSR, the facts that a solver asks about, and a fast layout.

use super::{Csr, Operator};
use crate::device::{Buffer, Span};
use std::sync::Arc;

/// Everything here is in the internal numbering, which differs from the user's if
/// [`Self::order`] says so.
pub struct Matrix {
    /// Columns ascend within each row, and none repeats.
    pub csr: Csr<f64>,
    pub operator: Operator<f64>,
    /// Zero where a row stores none.
    pub diagonal: Buffer<f64>,
    /// The largest magnitude in each row.
    pub row_maxima: Buffer<f64>,
    pub facts: Facts,
    order: Option<Arc<Buffer<u32>>>,
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// `None` if the matrix is symmetric up to rounding.
    pub asymmetry: Option<Asymmetry>,
    pub exactly_symmetric: bool,
    pub positive_diagonals: usize,
    pub negative_diagonals: usize,
    /// The largest magnitude of an entry.
    pub largest: f64,
    /// The least of the row maxima that are not zero, or infinity if all are.
    pub least_row_maximum: f64,
    pub longest_row: usize,
    /// The side of the dense blocks that the pattern is made of, or 1.
    pub block_size: usize,
}

/// The first entry, in the user's numbering, that differs from its mirror image.
#[derive(Clone, Copy, Debug)]
pub struct Asymmetry {
    pub row: usize,
    pub column: usize,
    /// Whether one side of the diagonal is all zero.
    pub triangular: bool,
}

impl Matrix {
    /// The user's index of each internal one, if the matrix was renumbered.
    pub fn order(&self) -> Option<Span<'_, u32>> {
        self.order.as_ref().map(|order| order.span())
    }
}
