//! Products of an [`Operator`] with vectors, fused with what usually follows.

use super::layout::Layout;
use super::{Operator, Packed, Scratch};
use crate::device::{Call, Launch, Span, SpanMut};
use crate::dtype::Real;
use crate::error::Result;
use rayon::prelude::*;

/// The values that a CPU thread finishes at a time, while they are in its first cache.
const CPU_CHUNK: usize = 1024;
/// A block kernel takes this many vectors, in groups of four.
const BLOCK_COLUMNS: usize = 16;

/// What becomes of A x.
#[derive(Clone, Copy)]
pub enum Finish<'a, T> {
    /// y = A x
    Store,
    /// y += A x
    Add,
    /// y = b − A x
    Residual { b: Span<'a, T> },
    /// y = x + weights · (b − A x), with one weight a row
    Sweep {
        b: Span<'a, T>,
        weights: Span<'a, T>,
    },
    /// y = alpha A x + beta u + gamma v, where the terms are (beta, u) and (gamma, v)
    Combine {
        alpha: T,
        terms: [Option<(T, Span<'a, T>)>; 2],
    },
}

/// Every [`Finish`] as y = weights · (alpha A x + beta u) + gamma v, where u may be y itself.
struct Formula<'a, T> {
    alpha: T,
    terms: [Option<(T, Span<'a, T>)>; 2],
    weights: Option<Span<'a, T>>,
    adds: bool,
}

impl<'a, T: Real> Formula<'a, T> {
    fn of(finish: Finish<'a, T>, x: Span<'a, T>) -> Self {
        let one = T::one();
        let (alpha, terms, weights) = match finish {
            Finish::Store | Finish::Add => (one, [None; 2], None),
            Finish::Residual { b } => (-one, [Some((one, b)), None], None),
            Finish::Sweep { b, weights } => (-one, [Some((one, b)), Some((one, x))], Some(weights)),
            Finish::Combine { alpha, terms } => (alpha, terms, None),
        };
        let adds = matches!(finish, Finish::Add);
        Self {
            alpha,
            terms,
            weights,
            adds,
        }
    }

    /// A kernel's `Vectors<T>`, starting at one of the interleaved columns.
    fn argument(&self, x: Span<T>, y: &SpanMut<T>, width: usize, column: usize) -> Packed {
        let shifted = |span: Span<T>| span.address() + (column * size_of::<T>()) as u64;
        let [u, v] = self
            .terms
            .map(|term| term.map_or(0, |(_, span)| shifted(span)));
        let [beta, gamma] = self
            .terms
            .map(|term| term.map_or(T::one(), |(scale, _)| scale));
        let (x, y) = (shifted(x), shifted(y.span()));
        let weights = self.weights.map_or(0, |weights| weights.address());
        let words = [
            x,
            y,
            if self.adds { y } else { u },
            v,
            weights,
            width as u64,
        ];
        Packed::of(&words).and(&[self.alpha, beta, gamma, T::zero()])
    }

    /// Turns rows of A x, from row `first` on, into those of y.
    fn apply_on_cpu(&self, first: usize, width: usize, y: &mut [T]) {
        let add = |y: &mut [T], term: Option<(T, Span<T>)>| {
            if let Some((scale, values)) = term {
                let values = &values.host()[first * width..];
                y.iter_mut().zip(values).for_each(|(y, &v)| *y += scale * v);
            }
        };
        if self.alpha != T::one() {
            y.iter_mut().for_each(|y| *y *= self.alpha);
        }
        add(y, self.terms[0]);
        if let Some(weights) = self.weights {
            for (y, &weight) in y.chunks_exact_mut(width).zip(&weights.host()[first..]) {
                y.iter_mut().for_each(|y| *y *= weight);
            }
        }
        add(y, self.terms[1]);
    }
}

impl<T: Real> Operator<T> {
    /// `x`, `y` and `b` may each hold k interleaved vectors, as a (rows, k) array does. The matrix
    /// is read once for 16 of them, and fastest if k is a multiple of 4. It only enqueues, so it
    /// can be replayed.
    pub fn product(
        &self,
        call: &Call,
        scratch: &Scratch,
        x: Span<T>,
        y: SpanMut<T>,
        finish: Finish<T>,
    ) -> Result<()> {
        if y.is_empty() {
            return Ok(());
        }
        let width = y.len() / self.rows;
        assert!(x.len() == self.cols * width && y.len() == self.rows * width);
        let formula = Formula::of(finish, x);
        if call.gpu().is_none() {
            self.product_on_cpu(x.host(), y.into_host(), &formula);
            return Ok(());
        }
        let from = |column| formula.argument(x, &y, width, column);
        let one_by_one = |matrix: Packed| {
            let kernel = format!("product_{}_{}", self.suffix(), T::DTYPE);
            let shape = self.launch(call, &kernel)?.0.early();
            (0..width).try_for_each(|column| call.launch(&kernel, shape, &[&matrix, &from(column)]))
        };
        let matrix = self.argument(scratch);
        if width == 1 {
            return one_by_one(matrix);
        }
        let kernel = format!("block_product_{}_{}", self.suffix(), T::DTYPE);
        for column in (0..width).step_by(BLOCK_COLUMNS) {
            let columns = (width - column).min(BLOCK_COLUMNS);
            let threads = match &self.layout {
                Layout::Rows(rows) => rows.block_threads(if columns > 4 { 4 } else { 1 }),
                _ => self.rows,
            };
            let shape = Launch::each(threads).early();
            call.launch(&kernel, shape, &[&matrix, &from(column), &(columns as u32)])?;
        }
        match &self.layout {
            Layout::Rows(rows) if rows.has_giant_rows() => one_by_one(rows.giants_only(scratch)),
            _ => Ok(()),
        }
    }

    fn product_on_cpu(&self, x: &[T], y: &mut [T], formula: &Formula<T>) {
        let width = y.len() / self.rows;
        let rows = CPU_CHUNK.div_ceil(width);
        let chunks = y.par_chunks_mut(rows * width).enumerate().with_min_len(4);
        chunks.for_each_init(Vec::new, |before, (chunk, y)| {
            if formula.adds {
                y.clone_into(before);
            }
            self.rows_on_cpu(chunk * rows, x, y);
            formula.apply_on_cpu(chunk * rows, width, y);
            y.iter_mut().zip(&*before).for_each(|(y, &old)| *y += old);
        });
    }
}
