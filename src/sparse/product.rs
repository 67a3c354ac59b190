//! Products of an [`Operator`] with vectors, fused with what usually follows.

use super::{Operator, Packed, Scratch};
use crate::device::{ByValue, Call, Span, SpanMut};
use crate::dtype::Real;
use crate::error::Result;
use rayon::prelude::*;

/// The values that a CPU thread finishes at a time, while they are in its first cache.
const CPU_CHUNK: usize = 1024;
/// A block kernel takes this many vectors.
pub const BLOCK_COLUMNS: usize = 16;
/// The widest load.
const PACK_BYTES: usize = 16;

/// What becomes of A x.
#[derive(Clone, Copy)]
pub enum Finish<'a, T> {
    /// y = A x
    Store,
    /// y += A x
    Add,
    /// y = b − A x
    Residual { b: Span<'a, T> },
    /// y = alpha A x + beta u + gamma v, where the terms are (beta, u) and (gamma, v)
    Combine {
        alpha: T,
        terms: [Option<(T, Span<'a, T>)>; 2],
    },
}

/// Every [`Finish`] as y = alpha A x + beta u + gamma v, where u may be y itself.
struct Formula<'a, T> {
    alpha: T,
    terms: [Option<(T, Span<'a, T>)>; 2],
    adds: bool,
}

impl<'a, T: Real> Formula<'a, T> {
    fn of(finish: Finish<'a, T>) -> Self {
        let one = T::one();
        let (alpha, terms) = match finish {
            Finish::Store | Finish::Add => (one, [None; 2]),
            Finish::Residual { b } => (-one, [Some((one, b)), None]),
            Finish::Combine { alpha, terms } => (alpha, terms),
        };
        let adds = matches!(finish, Finish::Add);
        Self { alpha, terms, adds }
    }

    /// Those of x, y, u and v, or 0 for one that is absent.
    fn addresses(&self, x: Span<T>, y: Span<T>) -> [u64; 4] {
        let [u, v] = self.terms.map(|term| term.map(|(_, span)| span));
        let u = if self.adds { Some(y) } else { u };
        [Some(x), Some(y), u, v].map(|span| span.map_or(0, |span| span.address()))
    }

    /// A kernel's `Vectors<T>`, starting at one of the interleaved columns.
    fn argument(&self, addresses: [u64; 4], column: usize) -> Packed {
        let shift = (column * size_of::<T>()) as u64;
        let [beta, gamma] = (self.terms).map(|term| term.map_or(T::one(), |(scale, _)| scale));
        Packed::of(&addresses.map(|address| if address == 0 { 0 } else { address + shift })).and(&[
            self.alpha,
            beta,
            gamma,
            T::zero(),
        ])
    }

    /// Turns elements of A x, from `first` on, into those of y.
    fn apply_on_cpu(&self, first: usize, y: &mut [T]) {
        if self.alpha != T::one() {
            y.iter_mut().for_each(|y| *y *= self.alpha);
        }
        for (scale, values) in self.terms.into_iter().flatten() {
            let values = &values.host()[first..];
            y.iter_mut().zip(values).for_each(|(y, &v)| *y += scale * v);
        }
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
        let formula = Formula::of(finish);
        if call.gpu().is_none() {
            self.product_on_cpu(x.host(), y.into_host(), &formula);
            return Ok(());
        }
        let (matrix, addresses) = (self.argument(scratch), formula.addresses(x, y.span()));
        if width == 1 {
            let kernel = format!("product_{}_{}", self.suffix(), T::DTYPE);
            let shape = self.launch(call, &kernel)?.0.early();
            return call.launch(&kernel, shape, &[&matrix, &formula.argument(addresses, 0)]);
        }
        let kernel = format!("block_product_{}_{}", self.suffix(), T::DTYPE);
        let packed = (addresses.iter().chain([&((width * size_of::<T>()) as u64)]))
            .all(|bytes| bytes.is_multiple_of(PACK_BYTES as u64));
        let per_part = if packed {
            PACK_BYTES / size_of::<T>()
        } else {
            1
        };
        for column in (0..width).step_by(BLOCK_COLUMNS) {
            let count = (width - column).min(BLOCK_COLUMNS) / per_part;
            let team = count.next_power_of_two();
            let parts = [
                width / per_part,
                count,
                team.ilog2() as usize,
                packed.into(),
            ];
            let parts = ByValue(parts.map(|field| field as u32));
            let shape = self.launch_teams(call, &kernel, team)?.0.early();
            let vectors = formula.argument(addresses, column);
            call.launch(&kernel, shape, &[&matrix, &vectors, &parts])?;
        }
        Ok(())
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
            formula.apply_on_cpu(chunk * rows * width, y);
            y.iter_mut().zip(&*before).for_each(|(y, &old)| *y += old);
        });
    }
}
