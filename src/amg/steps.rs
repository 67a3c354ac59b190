//! The steps that each device supplies. `kernels/amg.cuh` has the same constants and records.

use super::drift::{Drift, Profile};
use super::source::Source;
use super::{cpu::Cpu, cuda::Cuda};
use crate::device::{Buffer, Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::{Csr, Matrix};
use bytemuck::{Pod, Zeroable};
use std::sync::Arc;

/// An entry is strong if it is negative, and at least this share of its row's most negative one.
pub const STRONG: f64 = 0.25;
/// A row whose other entries sum to less than this share of its diagonal needs only the smoother.
pub const DOMINANT: f64 = 0.2;
/// The few points still undecided after these rounds become coarse.
pub const SPLITTING_ROUNDS: u8 = 6;
/// The most coarse points from which one point interpolates.
pub const WEIGHTS: usize = 4;
/// A row whose weights sum to more is far from an M-matrix's, and is not interpolated.
pub const GREATEST_WEIGHT: f64 = 4.0;
/// A diagonal entry or pivot below this share of its row's mass is rounding error on a zero.
pub const NULL_PIVOT: f64 = 1e-11;
/// On a unit diagonal, a pivot below this shows that the matrix is indefinite.
pub const NEGATIVE_PIVOT: f64 = -1e-3;
/// On a unit diagonal, larger entries of a matrix or of its inverse could overflow a cycle.
pub const GREATEST_ENTRY: f64 = 1e4;
pub const GREATEST_INVERSE: f64 = 1e14;
/// On a unit diagonal, a pivot below this leaves a row of a factor to Jacobi.
pub const LEAST_FACTOR_PIVOT: f64 = 1e-5;
/// On a unit diagonal, Jacobi cannot smooth across an entry above this.
pub const TIGHT: f32 = 0.35;
/// A matrix with a longer column is not transposed.
pub const LONGEST_COLUMN: u32 = 8192;

/// A hash that breaks ties alike in every run.
#[inline]
pub fn mix(mut x: u32) -> u32 {
    x = (x ^ x >> 16).wrapping_mul(0x7feb_352d);
    x = (x ^ x >> 15).wrapping_mul(0x846c_a68b);
    x ^ x >> 16
}

/// Longer rows are hubs. They are left to the smoother, since they would fill the coarse levels.
pub fn longest_plain_row<T: Pod>(a: &Csr<T>) -> u32 {
    (8 * a.entries() / a.rows.max(1)).clamp(128, 1 << 30) as u32
}

/// With this many [`TIGHT`] entries, a smoother's factors always repay their products.
pub fn enough_tight_entries(rows: usize) -> u32 {
    (rows / 50 + 1) as u32
}

/// The magnitudes on the diagonal that are not zero.
pub struct DiagonalRange {
    pub least: f64,
    pub greatest: f64,
    /// Whether some row has a zero there, and is not all zero.
    pub has_gap: bool,
}

pub struct Weights {
    /// What each diagonal entry would be if nothing had cancelled in the Galerkin products.
    pub mass: Buffer<f64>,
    /// 1 / √diagonal, or 1 / √mass in a null row.
    pub scale: Arc<Buffer<f64>>,
}

/// Where a level's mass comes from.
#[derive(Clone, Copy)]
pub enum Mass<'a> {
    /// The diagonal itself, or this value where that is zero.
    Diagonal(f64),
    /// The finer level's mass, summed with the squares of the restriction's weights.
    Restricted(&'a Csr<f32>, &'a Buffer<f64>),
}

/// What scaling a matrix showed.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Survey {
    /// Not zero if an entry is NaN, or above [`GREATEST_ENTRY`].
    pub wild: u32,
    /// Entries below the diagonal that are [`TIGHT`], counted until there are enough.
    pub tight: u32,
}

pub struct Interpolation {
    pub weights: Csr<f32>,
    /// The component of each coarse point.
    pub components: Option<Buffer<u8>>,
}

/// The lengths of a Galerkin product's rows, which new values leave as they are.
#[derive(Clone)]
pub struct RowPlan {
    pub starts: Arc<Buffer<u32>>,
    pub entries: usize,
    pub longest: usize,
}

#[derive(Clone, Copy)]
pub enum Extent<'a> {
    Known(&'a RowPlan),
    /// The most entries that are worth having.
    AtMost(usize),
}

/// A row of a factor has its own column, and up to `most` earlier ones whose entries are largest.
#[derive(Clone, Copy)]
pub struct FactorPattern {
    pub most: usize,
    pub threshold: f32,
}

impl FactorPattern {
    pub const SMOOTHER: Self = Self {
        most: 3,
        threshold: TIGHT,
    };
    pub const STANDALONE: Self = Self {
        most: 9,
        threshold: 0.01,
    };
}

pub trait Coarsening {
    /// Splits the points by PMIS, and interpolates the fine ones by extended+i, in the form that is
    /// one sparse product. With q_k the sum of the strong entries from k to coarse points,
    ///
    /// w_ij ∝ a_ij + Σ_k a_ik a_kj / (q_k + a_ik) over i's strong fine neighbours k,
    ///
    /// and all that is not passed on in this way is added to the diagonal. `None` if there would
    /// be no coarse points, or more than `most`.
    fn interpolation(&self, call: &Call, of: &Source, most: usize)
    -> Result<Option<Interpolation>>;
}

pub trait Products {
    /// Columns ascend in the result. `None` past [`LONGEST_COLUMN`].
    fn transpose(&self, call: &Call, a: &Csr<f32>) -> Result<Option<Csr<f32>>>;

    /// R A P, with ascending columns. `None` if it is too large, or has a row too long to add up.
    fn galerkin(
        &self,
        call: &Call,
        r: &Csr<f32>,
        a: &Csr<f64>,
        p: &Csr<f32>,
        extent: Extent,
    ) -> Result<Option<(Csr<f64>, RowPlan)>>;
}

pub trait Scaling {
    fn diagonal_range(&self, call: &Call, matrix: &Matrix) -> Result<DiagonalRange>;
    fn negated(&self, call: &Call, values: Span<f64>) -> Result<Buffer<f64>>;
    fn weigh(&self, call: &Call, a: &Csr<f64>, mass: Mass) -> Result<Weights>;

    /// factor · scale_i a_ij scale_j
    fn scaled_matrix(
        &self,
        call: &Call,
        a: &Csr<f64>,
        scale: Span<f64>,
        factor: f64,
    ) -> Result<(Csr<f32>, Survey)>;

    /// Each weight times its coarse point's scale, over its fine point's. Whichever side is
    /// shorter is the coarse one.
    fn scaled_transfer(
        &self,
        call: &Call,
        transfer: &Csr<f32>,
        rows: Span<f64>,
        cols: Span<f64>,
    ) -> Result<Csr<f32>>;

    fn profile(&self, call: &Call, of: &Source) -> Result<Buffer<Profile>>;
    fn drift(&self, call: &Call, from: Span<Profile>, to: Span<Profile>) -> Result<Drift>;
}

pub trait Inverses {
    /// Row i solves A g = e_i on its pattern (Aᵀ if `transposed`), scaled so that gᵀ A g = 1.
    fn factor(
        &self,
        call: &Call,
        a: &Csr<f32>,
        pattern: FactorPattern,
        transposed: bool,
    ) -> Result<Csr<f32>>;

    /// The scaled matrix's dense inverse, with 1 in place of each null pivot, which makes it a
    /// generalised inverse. `None` if it is huge, or if a symmetric matrix is indefinite.
    fn invert(&self, call: &Call, of: &Source) -> Result<Option<Dense>>;

    fn dense_product(&self, call: &Call, a: &Dense, x: Span<f32>, y: SpanMut<f32>) -> Result<()>;
}

/// A square matrix whose rows start `stride` apart.
pub struct Dense {
    pub rows: usize,
    pub stride: usize,
    pub values: Buffer<f64>,
}

/// The state of the Lanczos recurrence. Its vectors are not normalised.
pub struct Lanczos {
    pub current: Buffer<f32>,
    pub previous: Buffer<f32>,
    /// The operator times `current`.
    pub product: Buffer<f32>,
    /// For each step, the Rayleigh quotient of its vector, and that vector's norm.
    pub coefficients: Buffer<[f64; 2]>,
    pub partial_sums: Buffer<[f64; 2]>,
}

pub const MOST_PARTIAL_SUMS: usize = 512;

pub trait VectorSteps {
    /// Fixed pseudo-random values in [−1, 1].
    fn noise(&self, call: &Call, target: SpanMut<f32>) -> Result<()>;
    /// Records the step's coefficients, and replaces `previous` by the next vector.
    fn lanczos_step(&self, call: &Call, state: &mut Lanczos, step: usize) -> Result<()>;
    fn scale_rows(&self, call: &Call, by: Span<f32>, x: Span<f32>, y: SpanMut<f32>) -> Result<()>;
}

pub trait Steps: Coarsening + Products + Scaling + Inverses + VectorSteps {}
impl Steps for Cpu {}
impl Steps for Cuda {}

pub fn steps(call: &Call) -> &'static dyn Steps {
    match call.gpu() {
        Some(_) => &Cuda,
        None => &Cpu,
    }
}
