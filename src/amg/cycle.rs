//! The V-cycle, with one smoothing step on the way down and one on the way up.

use super::Cost;
use super::hierarchy::{Hierarchy, Level};
use super::steps::{Dense, steps};
use crate::device::{Buffer, Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::{Finish, Operator, Scratch};

/// A level's working vectors. Those that it has no use for are empty.
pub struct Vectors {
    iterate: Buffer<f32>,
    /// Between the two factors of an approximate inverse.
    pub halfway: Buffer<f32>,
    coarse_b: Buffer<f32>,
    coarse_x: Buffer<f32>,
}

impl Vectors {
    pub fn new(call: &Call, width: usize, [iterate, halfway, coarse]: [usize; 3]) -> Result<Self> {
        Ok(Self {
            iterate: call.alloc(iterate * width)?,
            halfway: call.alloc(halfway * width)?,
            coarse_b: call.alloc(coarse * width)?,
            coarse_x: call.alloc(coarse * width)?,
        })
    }
}

impl Hierarchy {
    pub fn vectors(&self, call: &Call, width: usize) -> Result<Vec<Vectors>> {
        let of_level = |level: &Level| {
            let rows = level.a.rows;
            let halfway = level.smoother.factors.as_ref().map_or(0, |_| rows);
            let coarse = level.transfer.as_ref().map_or(0, |to| to.down.rows);
            Vectors::new(call, width, [rows, halfway, coarse])
        };
        self.levels.iter().map(|level| of_level(level)).collect()
    }

    /// Sets x to about A⁻¹ b.
    pub fn cycle(
        &self,
        call: &Call,
        scratch: &Scratch,
        vectors: &mut [Vectors],
        b: Span<f32>,
        mut x: SpanMut<f32>,
    ) -> Result<()> {
        let depth = self.levels.len() - vectors.len();
        let Some((own, deeper)) = vectors.split_first_mut() else {
            let inverse = self.bottom.as_ref().expect("the last transfer leads to it");
            return steps(call).dense_product(call, inverse, b, x);
        };
        let Level {
            a,
            smoother,
            transfer,
        } = &*self.levels[depth];
        let omega = smoother.omega;
        let product = |by: &Operator<f32>, x: Span<f32>, y: SpanMut<f32>, finish: Finish<f32>| {
            by.product(call, scratch, x, y, finish)
        };
        let combine = |alpha, first, second| Finish::Combine {
            alpha,
            terms: [first, second],
        };
        let (iterate, halfway) = (&mut own.iterate, &mut own.halfway);
        let (coarse_b, coarse_x) = (&mut own.coarse_b, &mut own.coarse_x);
        // Until the last step, x holds residuals.
        let Some(factors) = &smoother.factors else {
            // The first iterate is ω b, so it is never stored.
            let Some(transfer) = transfer else {
                let both_steps = combine(-omega * omega, Some((2.0 * omega, b)), None);
                return product(a, b, x, both_steps);
            };
            product(a, b, x.span_mut(), combine(-omega, Some((1.0, b)), None))?;
            product(&transfer.down, x.span(), coarse_b.span_mut(), Finish::Store)?;
            self.cycle(call, scratch, deeper, coarse_b.span(), coarse_x.span_mut())?;
            let corrected = combine(1.0, Some((omega, b)), None);
            product(&transfer.up, coarse_x.span(), iterate.span_mut(), corrected)?;
            let smoothed = combine(-omega, Some((omega, b)), Some((1.0, iterate.span())));
            return product(a, iterate.span(), x, smoothed);
        };
        let (lower, upper) = (&factors.lower, &factors.upper);
        product(lower, b, halfway.span_mut(), Finish::Store)?;
        let damped = combine(omega, None, None);
        product(upper, halfway.span(), iterate.span_mut(), damped)?;
        if let Some(transfer) = transfer {
            product(a, iterate.span(), x.span_mut(), Finish::Residual { b })?;
            product(&transfer.down, x.span(), coarse_b.span_mut(), Finish::Store)?;
            self.cycle(call, scratch, deeper, coarse_b.span(), coarse_x.span_mut())?;
            let up = &transfer.up;
            product(up, coarse_x.span(), iterate.span_mut(), Finish::Add)?;
        }
        product(a, iterate.span(), x.span_mut(), Finish::Residual { b })?;
        product(lower, x.span(), halfway.span_mut(), Finish::Store)?;
        let smoothed = combine(omega, Some((1.0, iterate.span())), None);
        product(upper, halfway.span(), x, smoothed)
    }

    pub fn cost(&self) -> Cost {
        let levels = self.levels.iter().map(|level| {
            let smoothing = level.smoother.factors.iter().map(|factors| factors.cost());
            let transfers = level.transfer.iter().flat_map(|to| [&to.down, &to.up]);
            (Cost::of_product(&level.a) + smoothing.sum()) * 2
                + transfers.map(Cost::of_product).sum()
        });
        let of_bottom = |dense: &Dense| Cost {
            bytes: dense.values.byte_len(),
            launches: 1,
        };
        levels.chain(self.bottom.as_deref().map(of_bottom)).sum()
    }
}
