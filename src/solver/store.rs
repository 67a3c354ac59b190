//! The device memory of a round that runs step by step.

use super::state::{LANCZOS_ROWS, LanczosRow, MOST_COLUMNS, Pulse, State};
use super::steps::Line;
use crate::device::{Buffer, Call, Span, SpanMut};
use crate::dtype::Real;
use crate::error::Result;
use crate::sparse::{MOST_BLOCKS, Scratch};

/// The most sums that a block of a kernel leaves for one column.
const SUMS_PER_BLOCK: usize = 12;
/// Vectors start on multiples of this many elements.
const ALIGNMENT: usize = 64;

/// One of a store's vectors, of f64 or of f32. Each holds `width` interleaved columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vector {
    Double(usize),
    Single(usize),
}

impl Vector {
    pub fn index(self) -> usize {
        let (Vector::Double(index) | Vector::Single(index)) = self;
        index
    }

    /// The vector that lies this many places further on.
    pub fn plus(self, places: usize) -> Self {
        match self {
            Vector::Double(index) => Vector::Double(index + places),
            Vector::Single(index) => Vector::Single(index + places),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub rows: usize,
    /// 1, 4, 8 or 16.
    pub width: usize,
    pub doubles: usize,
    pub singles: usize,
    /// The size of GMRES's basis, or 0.
    pub restart: usize,
    /// The iterations for which a history has room.
    pub history: usize,
}

impl Shape {
    pub fn len(&self) -> usize {
        self.rows * self.width
    }

    /// The distance from one vector to the next.
    pub fn pitch(&self) -> usize {
        self.len().next_multiple_of(ALIGNMENT)
    }

    /// How many numbers GMRES keeps for a column.
    pub fn arnoldi_len(&self) -> usize {
        Line::Factor(self.restart).index() * (self.restart + 1)
    }
}

pub struct Store {
    pub shape: Shape,
    pub doubles: Buffer<f64>,
    pub singles: Buffer<f32>,
    pub states: Buffer<State>,
    pub pulses: Buffer<Pulse>,
    pub history: Buffer<f64>,
    pub lanczos: Buffer<LanczosRow>,
    pub arnoldi: Buffer<f64>,
    /// Where a GPU's blocks leave their sums, and count themselves in.
    pub partials: Buffer<f64>,
    pub arrivals: Buffer<u32>,
    pub scratch: Scratch,
}

impl Store {
    pub fn new(call: &Call, shape: Shape) -> Result<Self> {
        let Shape { width, restart, .. } = shape;
        let blocks = call.gpu().map_or(0, |_| MOST_BLOCKS);
        Ok(Self {
            shape,
            doubles: call.alloc(shape.doubles * shape.pitch())?,
            singles: call.alloc(shape.singles * shape.pitch())?,
            states: call.alloc(width)?,
            pulses: call.zeros(MOST_COLUMNS)?,
            history: call.alloc(shape.history * width)?,
            lanczos: call.alloc(LANCZOS_ROWS * width)?,
            arnoldi: call.alloc(shape.arnoldi_len() * width)?,
            partials: call.alloc(blocks * width * SUMS_PER_BLOCK.max(restart + 4))?,
            arrivals: call.zeros(restart + 1)?,
            scratch: Scratch::new(call)?,
        })
    }

    pub fn bytes(&self) -> usize {
        let numbers = [&self.doubles, &self.history, &self.arnoldi, &self.partials];
        let numbers: usize = numbers.iter().map(|buffer| buffer.byte_len()).sum();
        numbers + self.singles.byte_len() + self.states.byte_len() + self.lanczos.byte_len()
    }

    pub fn address(&self, vector: Vector) -> u64 {
        let start = vector.index() * self.shape.pitch();
        match vector {
            Vector::Double(_) => self.doubles.span().slice(start..).address(),
            Vector::Single(_) => self.singles.span().slice(start..).address(),
        }
    }

    pub fn zero(&mut self, call: &Call, vector: Vector) -> Result<()> {
        let start = vector.index() * self.shape.pitch();
        let range = start..start + self.shape.len();
        match vector {
            Vector::Double(_) => call.zero(self.doubles.span_mut().slice(range)),
            Vector::Single(_) => call.zero(self.singles.span_mut().slice(range)),
        }
    }
}

/// Two different vectors of one buffer, the first to read and the second to write.
pub fn pair<T: Real>(
    buffer: &mut Buffer<T>,
    shape: Shape,
    from: Vector,
    to: Vector,
) -> (Span<'_, T>, SpanMut<'_, T>) {
    assert!(from.index() != to.index());
    let range = |vector: Vector| {
        let start = vector.index() * shape.pitch();
        start..start + shape.len()
    };
    // SAFETY: the buffer is borrowed whole, and the two vectors do not overlap.
    (buffer.span().slice(range(from)), unsafe {
        buffer.leased_mut(range(to))
    })
}
