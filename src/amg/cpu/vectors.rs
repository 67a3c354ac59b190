//! Steps on vectors alone.

use super::Cpu;
use crate::amg::steps::{Lanczos, VectorSteps, mix};
use crate::device::{Call, Span, SpanMut};
use crate::error::Result;
use rayon::prelude::*;

const CHUNK: usize = 1 << 14;

impl VectorSteps for Cpu {
    fn noise(&self, _: &Call, target: SpanMut<f32>) -> Result<()> {
        for (value, i) in target.into_host().iter_mut().zip(1..) {
            *value = mix(i) as i32 as f32 / i32::MAX as f32;
        }
        Ok(())
    }

    fn lanczos_step(&self, _: &Call, state: &mut Lanczos, step: usize) -> Result<()> {
        let (current, product) = (state.current.host(), state.product.host());
        let pairs = || current.par_chunks(CHUNK).zip(product.par_chunks(CHUNK));
        let sums: Vec<_> = pairs().map(|(v, w)| [dot(v, v), dot(v, w)]).collect();
        let [square, energy] = [0, 1].map(|at| sums.iter().map(|sum| sum[at]).sum::<f64>());
        let (quotient, norm) = (energy / square, square.sqrt());
        let coefficients = state.coefficients.host_mut();
        coefficients[step] = [quotient, norm];
        let back = (step.checked_sub(1)).map_or(0.0, |before| norm / coefficients[before][1]);
        let [quotient, unit, back] = [quotient, norm.recip(), back].map(|value| value as f32);
        let previous = state.previous.host_mut().par_chunks_mut(CHUNK);
        previous.zip(pairs()).for_each(|(previous, (v, w))| {
            for ((next, v), w) in previous.iter_mut().zip(v).zip(w) {
                *next = (w - quotient * v) * unit - back * *next;
            }
        });
        Ok(())
    }

    fn scale_rows(&self, _: &Call, by: Span<f32>, x: Span<f32>, y: SpanMut<f32>) -> Result<()> {
        let width = x.len() / by.len();
        let (x, y) = (x.host(), y.into_host());
        let chunks = (y.par_chunks_mut(CHUNK * width)).zip(x.par_chunks(CHUNK * width));
        (chunks.zip(by.host().par_chunks(CHUNK))).for_each(|((y, x), by)| {
            if width == 1 {
                return (y.iter_mut().zip(x).zip(by)).for_each(|((y, x), by)| *y = x * by);
            }
            for (at, (y, x)) in y.iter_mut().zip(x).enumerate() {
                *y = x * by[at >> width.ilog2()];
            }
        });
        Ok(())
    }
}

/// Several running sums let the compiler use SIMD.
pub fn dot<T: Copy + Into<f64>>(x: &[T], y: &[T]) -> f64 {
    let ((x, x_rest), (y, y_rest)) = (x.as_chunks::<8>(), y.as_chunks::<8>());
    let mut sums = [0.0; 8];
    let mut add = |x: &[T], y: &[T]| {
        for ((sum, &x), &y) in sums.iter_mut().zip(x).zip(y) {
            *sum += x.into() * y.into();
        }
    };
    x.iter().zip(y).for_each(|(x, y)| add(x, y));
    add(x_rest, y_rest);
    sums.iter().sum()
}
