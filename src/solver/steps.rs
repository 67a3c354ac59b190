//! The fused steps that each device supplies. They only enqueue, and leave alone any column whose
//! round has ended.

use super::state::{MOST_COLUMNS, Order, Rule, Slot};
use super::store::{Store, Vector};
use super::{cpu::Cpu, cuda::Cuda};
use crate::device::{Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::Matrix;

/// The largest side of a block that block-Jacobi inverts.
pub const LARGEST_BLOCK: usize = 8;

/// What is done to a column's scalars, once a pass has given its sums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(u32)]
pub enum Step {
    #[default]
    None,
    /// Ends an iteration with the stopping test.
    Residual,
    CgDirection,
    CgAlpha,
    CgResidualAndDirection,
    MinresOpen,
    MinresDiagonal,
    MinresRotate,
    BicgstabAlpha,
    BicgstabHalf,
    BicgstabOmega,
    BicgstabResidual,
    GmresRestart,
    GmresRotate,
    GmresSettle,
}

/// `factor` times a column's coefficient times a vector.
#[derive(Clone, Copy)]
pub struct Term {
    pub vector: Vector,
    pub factor: f64,
    pub slot: Slot,
}

impl Vector {
    pub fn term(self) -> Term {
        self.times(Slot::One)
    }

    pub fn times(self, slot: Slot) -> Term {
        let (vector, factor) = (self, 1.0);
        Term {
            vector,
            factor,
            slot,
        }
    }
}

impl Term {
    pub fn by(self, factor: f64) -> Self {
        Self { factor, ..self }
    }
}

/// out = the sum of up to three terms, the first of them times `row_scale`. `step` gets out · with
/// and ‖out‖², and the scaled ‖out‖² if out `is_residual`.
#[derive(Clone, Copy, Default)]
pub struct Pass<'a> {
    pub out: Option<Vector>,
    pub terms: &'a [Term],
    pub row_scale: Option<Span<'a, f64>>,
    pub with: Option<Vector>,
    pub step: Step,
    pub is_residual: bool,
}

impl<'a> Pass<'a> {
    pub fn of(terms: &'a [Term]) -> Self {
        Self {
            terms,
            ..Self::default()
        }
    }

    pub fn to(mut self, out: Vector) -> Self {
        self.out = Some(out);
        self
    }

    pub fn to_residual(mut self, r: Vector) -> Self {
        self.is_residual = true;
        self.to(r)
    }

    pub fn scaled(self, row_scale: Option<Span<'a, f64>>) -> Self {
        Self { row_scale, ..self }
    }

    pub fn dot(mut self, with: Vector) -> Self {
        self.with = Some(with);
        self
    }

    pub fn then(self, step: Step) -> Self {
        Self { step, ..self }
    }
}

/// A diagonal preconditioner: a number for each row, or else `factor` for all.
#[derive(Clone, Copy)]
pub struct Scaling<'a> {
    pub rows: Option<Span<'a, f64>>,
    pub factor: f64,
}

impl Scaling<'_> {
    pub const IDENTITY: Self = Self {
        rows: None,
        factor: 1.0,
    };
}

/// Some columns of a (rows, stride) array in the user's numbering.
#[derive(Clone, Copy)]
pub struct Block {
    pub first: usize,
    pub count: usize,
    pub stride: usize,
}

/// GMRES's lines of numbers: these, and then one for each column of its triangular factor.
#[derive(Clone, Copy)]
pub enum Line {
    Weights,
    Cosines,
    Sines,
    Target,
    Factor(usize),
}

impl Line {
    pub fn index(self) -> usize {
        match self {
            Line::Weights => 0,
            Line::Cosines => 1,
            Line::Sines => 2,
            Line::Target => 3,
            Line::Factor(column) => 4 + column,
        }
    }
}

/// What a measurement is of.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u32)]
pub enum Subject {
    RightSide,
    /// This also keeps the residual, and opens the round.
    Start,
    Trial,
}

pub struct Measurement<'a> {
    pub subject: Subject,
    pub rule: &'a Rule,
    pub orders: &'a [Order; MOST_COLUMNS],
    pub block: Block,
    pub b: Span<'a, f64>,
    /// x and A x, unless x is zero.
    pub product: Option<(Vector, Vector)>,
    pub r: Vector,
}

/// trial = start + (d + α owed) / scale
pub struct Proposal {
    pub start: Option<Vector>,
    pub d: Vector,
    pub owed: Option<Vector>,
    pub trial: Vector,
}

/// How Jacobi inverts the diagonal. An entry counts as at least `least_share` of its row's
/// largest, and a zero as that largest.
#[derive(Clone, Copy)]
pub struct Inversion {
    pub least_share: f64,
    pub keeps_sign: bool,
}

/// The arrays of a block-diagonal matrix in CSR form.
pub struct Blocks<'a> {
    pub side: usize,
    pub starts: SpanMut<'a, u32>,
    pub columns: SpanMut<'a, u32>,
    pub values: SpanMut<'a, f64>,
}

/// What the steps of a round work on.
pub struct Work<'a> {
    pub call: &'a Call,
    pub matrix: &'a Matrix,
    pub store: &'a mut Store,
}

pub trait Steps {
    fn pass(&self, work: &mut Work, pass: Pass) -> Result<()>;
    fn step(&self, work: &mut Work, step: Step) -> Result<()>;
    /// d += α p, which the last iteration left undone, and then p = scaling z + β p.
    fn cg_direction(&self, work: &mut Work, scaling: Scaling, zpd: [Vector; 3]) -> Result<()>;
    /// q = A p, and then α.
    fn cg_product(&self, work: &mut Work, p: Vector, q: Vector) -> Result<()>;
    /// r −= α q, and then the stopping test, and β too if there is a `scaling`.
    fn cg_residual(
        &self,
        work: &mut Work,
        scaling: Option<Scaling>,
        qr: [Vector; 2],
        copy: Option<Vector>,
    ) -> Result<()>;
    /// Writes to `line` the products of `w` with `count` vectors from `basis` on.
    fn project(
        &self,
        work: &mut Work,
        basis: Vector,
        count: usize,
        w: Vector,
        line: Line,
    ) -> Result<()>;
    /// Subtracts those vectors from `w`, weighted by `line`. A `count` of 0 adds the state's
    /// `terms` instead, in every column.
    fn expand(
        &self,
        work: &mut Work,
        basis: Vector,
        count: usize,
        w: Vector,
        line: Line,
        step: Step,
    ) -> Result<()>;
    fn import(&self, work: &mut Work, block: Block, from: Span<f64>, to: Vector) -> Result<()>;
    fn measure(&self, work: &mut Work, measurement: &Measurement) -> Result<()>;
    fn export(
        &self,
        work: &mut Work,
        rule: &Rule,
        proposal: &Proposal,
        block: Block,
        out: SpanMut<f64>,
    ) -> Result<()>;
    fn estimate_condition(&self, work: &mut Work) -> Result<()>;
    /// Whether it is known, with no waiting, that every column has ended.
    fn has_ended(&self, work: &Work) -> bool;

    fn invert_diagonal(
        &self,
        call: &Call,
        matrix: &Matrix,
        inversion: Inversion,
        out: SpanMut<f64>,
    ) -> Result<()>;
    /// Inverts `sign` times each diagonal block. One with an unfit pivot gets Jacobi's numbers.
    fn invert_blocks(
        &self,
        call: &Call,
        matrix: &Matrix,
        inversion: Inversion,
        sign: f64,
        out: Blocks,
    ) -> Result<()>;
    /// Fills `out` with fixed noise between −1 and 1.
    fn noise(&self, call: &Call, out: SpanMut<f64>) -> Result<()>;
    /// Lowers `first` to the first position of a NaN or an infinity.
    fn find_non_finite(&self, call: &Call, values: Span<f64>, first: SpanMut<u64>) -> Result<()>;
}

pub fn steps(call: &Call) -> &'static dyn Steps {
    match call.gpu() {
        Some(_) => &Cuda,
        None => &Cpu,
    }
}

/// What stands in for the largest entry of a row that has none.
pub fn empty_row_size(matrix: &Matrix) -> f64 {
    if matrix.facts.largest > 0.0 {
        matrix.facts.largest
    } else {
        1.0
    }
}
