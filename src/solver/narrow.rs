//! CG in single precision, for a GPU and a system so large that only bytes count.
//!
//! It moves about half as many, and takes up to a third more iterations. Every so often d is added
//! to an f64 sum, and r is recomputed from that with the matrix as it is, so the accuracy is that
//! of f64. If the two residuals have drifted apart, the round ends. Only a first round runs so.

use super::krylov::{D, Q, R};
use super::options::Method;
use super::preconditioner::{Preconditioner, unit};
use super::steps::Work;
use super::store::Vector::{self, Single};
use super::store::pair;
use crate::device::{Buffer, Call};
use crate::error::Result;
use crate::sparse::{Finish, Matrix, Operator, narrow};

/// The correction since the last refresh, the residual, the direction, and its product.
const VECTORS: [Vector; 4] = [Single(0), Single(1), Single(2), Single(3)];
/// The most iterations between refreshes. Early ones come sooner, as the residual falls fastest then.
const LONGEST_STRETCH: u64 = 64;
/// Rows whose sizes differ by more could leave the range of f32.
const WIDEST_RANGE: f64 = 1e10;

pub struct Narrow {
    /// The matrix times `unit`, and Jacobi's numbers over it.
    operator: Operator<f32>,
    row_scale: Option<Buffer<f32>>,
    unit: f64,
}

impl Narrow {
    pub const SINGLES: usize = VECTORS.len();
    /// How much sooner than f64 it must take an eigenvalue for zero.
    pub const COARSER: f64 = 1e8;

    pub fn suits(
        call: &Call,
        matrix: &Matrix,
        method: Method,
        is_diagonal: bool,
        width: usize,
    ) -> bool {
        let (facts, bytes) = (
            &matrix.facts,
            matrix.operator.traffic() + 32 * matrix.csr.rows,
        );
        (method, is_diagonal, width) == (Method::Cg, true, 1)
            && call.gpu().is_some_and(|gpu| 2 * bytes > gpu.l2_bytes)
            && facts.largest <= WIDEST_RANGE * facts.least_row_maximum
    }

    pub fn new(call: &Call, matrix: &Matrix, preconditioner: &Preconditioner) -> Result<Self> {
        let unit = unit(matrix);
        let narrowed = |rows| narrow(call, rows, 1.0 / unit);
        let rows = preconditioner.scaling().and_then(|scaling| scaling.rows);
        Ok(Self {
            operator: matrix.operator.to_f32(call, unit)?,
            row_scale: rows.map(narrowed).transpose()?,
            unit,
        })
    }

    pub fn bytes(&self) -> usize {
        self.operator.bytes() + self.row_scale.as_ref().map_or(0, Buffer::byte_len)
    }

    pub fn begin(&self, work: &mut Work) -> Result<()> {
        let [d, _, p, _] = VECTORS;
        work.store.zero(work.call, d)?;
        work.store.zero(work.call, p)?;
        self.replace_residual(work, None)
    }

    /// Refreshes r, if iteration `index` is one to do so before. Each is a multiple of 8.
    pub fn before(&self, work: &mut Work, index: u64) -> Result<()> {
        if index < 16 || !(index.is_power_of_two() || index.is_multiple_of(LONGEST_STRETCH)) {
            return Ok(());
        }
        self.fold(work)?;
        let store = &mut *work.store;
        let (from, to) = pair(&mut store.doubles, store.shape, D, Q);
        (work.matrix.operator).product(work.call, &store.scratch, from, to, Finish::Store)?;
        self.replace_residual(work, Some(Q))
    }

    pub fn iterate(&self, work: &mut Work) -> Result<()> {
        let ([d, r, p, q], scale) = (
            VECTORS.map(|vector| work.pointer(vector)),
            self.row_scale.as_ref(),
        );
        work.sweep("solver_cg_direction_f32_f32", &[&r, &scale, &1f64, &p, &d])?;
        work.cg_product(&self.operator, VECTORS[2], VECTORS[3])?;
        work.sweep("solver_cg_residual_f32", &[&q, &scale, &1f64, &r, &0u64])
    }

    /// Brings the f64 correction up to date.
    pub fn fold(&self, work: &mut Work) -> Result<()> {
        let [d, _, p, _] = VECTORS.map(|vector| work.pointer(vector));
        work.sweep("solver_cg_fold", &[&self.unit, &p, &d, &work.pointer(D)])
    }

    /// R stays the round's first residual, so the true one is R − A D.
    fn replace_residual(&self, work: &mut Work, product: Option<Vector>) -> Result<()> {
        let [first, product, r] =
            [Some(R), product, Some(VECTORS[1])].map(|vector| work.pointer(vector));
        work.sweep(
            "solver_cg_replace",
            &[&first, &product, &self.row_scale.as_ref(), &r],
        )
    }
}
