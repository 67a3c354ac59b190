//! The factorised sparse approximate inverse, and the smoother x += ω Gᵀ G (b − A x) made from it.

use super::Cost;
use super::source::{Source, dense_column};
use super::spectrum::largest_eigenvalue;
use super::steps::{FactorPattern, Survey, enough_tight_entries, steps};
use crate::device::{Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::{Csr, Finish, Operator, Scratch};

/// ω times the largest eigenvalue. The smoother converges below 2.
const DAMPING: f64 = 1.43;
/// Above this, a few tight entries, such as a mesh's slivers give, hold ω down for all rows.
const SLIVER_EIGENVALUE: f64 = 2.2;

/// `upper` · `lower` is about the inverse. For a symmetric matrix each is the other's transpose.
pub struct Factors {
    pub lower: Operator<f32>,
    pub upper: Operator<f32>,
    pub entries: usize,
}

impl Factors {
    pub fn standalone(call: &Call, source: &Source) -> Result<Self> {
        let (a, _) = source.scaled(call)?;
        Self::new(call, &a, FactorPattern::STANDALONE, source.symmetric)?.ok_or_else(dense_column)
    }

    fn new(
        call: &Call,
        a: &Csr<f32>,
        pattern: FactorPattern,
        symmetric: bool,
    ) -> Result<Option<Self>> {
        let steps = steps(call);
        let columns = steps.factor(call, a, pattern, false)?;
        let Some(upper) = steps.transpose(call, &columns)? else {
            return Ok(None);
        };
        let lower = match symmetric {
            true => columns,
            false => steps.factor(call, a, pattern, true)?,
        };
        Ok(Some(Self {
            lower: Operator::new(call, &lower, false)?,
            upper: Operator::new(call, &upper, false)?,
            entries: lower.entries(),
        }))
    }

    pub fn apply(
        &self,
        call: &Call,
        scratch: &Scratch,
        r: Span<f32>,
        mut halfway: SpanMut<f32>,
        z: SpanMut<f32>,
    ) -> Result<()> {
        (self.lower).product(call, scratch, r, halfway.span_mut(), Finish::Store)?;
        (self.upper).product(call, scratch, halfway.span(), z, Finish::Store)
    }

    pub fn bytes(&self) -> usize {
        self.lower.bytes() + self.upper.bytes()
    }

    pub fn cost(&self) -> Cost {
        Cost::of_product(&self.lower) + Cost::of_product(&self.upper)
    }
}

pub struct Smoother {
    pub omega: f32,
    /// Without factors this is Jacobi, since the diagonal is 1.
    pub factors: Option<Factors>,
}

impl Smoother {
    /// `a` and `operator` are the same scaled matrix.
    pub fn new(
        call: &Call,
        (a, survey): (&Csr<f32>, Survey),
        operator: &Operator<f32>,
        symmetric: bool,
    ) -> Result<Self> {
        let scratch = Scratch::new(call)?;
        let multiply = |by: &Operator<f32>, x: Span<f32>, y: SpanMut<f32>| {
            by.product(call, &scratch, x, y, Finish::Store)
        };
        let of_jacobi = || largest_eigenvalue(call, a.rows, |x, y| multiply(operator, x, y));
        let few_tight = survey.tight < enough_tight_entries(a.rows);
        let jacobi = few_tight.then(of_jacobi).transpose()?;
        let factors = match jacobi {
            Some(largest) if survey.tight == 0 || largest <= SLIVER_EIGENVALUE => None,
            _ => Factors::new(call, a, FactorPattern::SMOOTHER, symmetric)?,
        };
        let largest = match &factors {
            None => jacobi.map_or_else(of_jacobi, Ok)?,
            Some(factors) => {
                let mut between = call.alloc(a.rows)?;
                largest_eigenvalue(call, a.rows, |x, mut y| {
                    multiply(&factors.upper, x, y.span_mut())?;
                    multiply(operator, y.span(), between.span_mut())?;
                    multiply(&factors.lower, between.span(), y)
                })?
            }
        };
        // Complex eigenvalues can fill the disc round 1, which only ω ≤ 1 damps.
        let most = if symmetric { DAMPING } else { 1.0 };
        let omega = (DAMPING / largest).min(most) as f32;
        Ok(Self { omega, factors })
    }
}
