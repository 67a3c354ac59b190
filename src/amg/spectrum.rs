//! Eigenvalues: the largest of an operator, and any of a tridiagonal matrix.

use super::steps::{Lanczos, MOST_PARTIAL_SUMS, steps};
use crate::device::{Call, Reason, Span, SpanMut};
use crate::error::Result;

/// Enough to find one eigenvalue 40% above 10⁷ others, which is the smoother's margin.
const LANCZOS_STEPS: usize = 10;
/// A shorter vector is mostly rounding error: the Krylov space has been exhausted.
const LEAST_NORM: f64 = 1e-3;

/// An estimate from below, for an operator with about a unit diagonal.
pub fn largest_eigenvalue(
    call: &Call,
    rows: usize,
    mut operator: impl FnMut(Span<f32>, SpanMut<f32>) -> Result<()>,
) -> Result<f64> {
    let mut state = Lanczos {
        current: call.alloc(rows)?,
        previous: call.alloc(rows)?,
        product: call.alloc(rows)?,
        coefficients: call.alloc(LANCZOS_STEPS)?,
        partial_sums: call.alloc(MOST_PARTIAL_SUMS)?,
    };
    steps(call).noise(call, state.current.span_mut())?;
    for step in 0..LANCZOS_STEPS {
        operator(state.current.span(), state.product.span_mut())?;
        steps(call).lanczos_step(call, &mut state, step)?;
        std::mem::swap(&mut state.current, &mut state.previous);
        call.checkpoint()?;
    }
    let coefficients = call.download(state.coefficients.span(), "spectrum", Reason::Setup)?;
    let sound = |[quotient, norm]: &[f64; 2]| quotient.is_finite() && *norm > LEAST_NORM;
    let sound = coefficients.into_iter().take_while(sound);
    let (diagonal, norms): (Vec<_>, Vec<_>) = sound.map(|[a, b]| (a, b)).unzip();
    Ok(match diagonal.len() {
        0 => 1.0,
        size => tridiagonal_eigenvalue(&diagonal, &norms[1..], size - 1).max(1.0),
    })
}

/// The eigenvalue of a symmetric tridiagonal matrix that has `rank` others below it, by bisection.
/// `beside` is one shorter than `diagonal`.
pub fn tridiagonal_eigenvalue(diagonal: &[f64], beside: &[f64], rank: usize) -> f64 {
    let count_below = |shift: f64| {
        let mut pivot = 1.0;
        let rows = diagonal.iter().zip([0.0].iter().chain(beside));
        let negative = rows.filter(|&(&entry, &link)| {
            pivot = entry - shift - link * (link / pivot);
            if pivot == 0.0 {
                pivot = -f64::MIN_POSITIVE;
            }
            pivot < 0.0
        });
        negative.count()
    };
    let largest = |values: &[f64]| values.iter().fold(0.0, |most, v| v.abs().max(most));
    let bound = largest(diagonal) + 2.0 * largest(beside);
    let (mut low, mut high) = (-bound, bound);
    for _ in 0..100 {
        let middle = 0.5 * (low + high);
        match count_below(middle) > rank {
            true => high = middle,
            false => low = middle,
        }
        if high - low <= 1e-6 * middle.abs() {
            break;
        }
    }
    0.5 * (low + high)
}
