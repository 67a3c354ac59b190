//! What the driver asks of whatever runs a round.

use super::pace::Pace;
use super::state::{Figures, MOST_COLUMNS, Order, Rule};
use super::steps::Block;
use crate::device::{Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::Matrix;

/// A round runs no longer than this, so that a history's room is bounded.
pub const LONGEST_ROUND: u64 = 1 << 20;

/// The x from which a round starts.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    Zero,
    Given(Span<'a, f64>),
    /// What the last round left in `out`.
    Out,
    /// The last round's start, which the engine still has.
    Same,
}

pub struct Round<'a> {
    pub rule: Rule,
    pub orders: [Order; MOST_COLUMNS],
    pub block: Block,
    pub b: Span<'a, f64>,
    pub start: Start<'a>,
    pub out: SpanMut<'a, f64>,
    /// The engine sets this if it worked in single precision, so that its ending proves nothing.
    pub is_provisional: bool,
}

impl Round<'_> {
    pub fn has_start(&self) -> bool {
        !matches!(self.start, Start::Zero)
    }

    /// Where the start must be read from, if anywhere.
    pub fn source(&self) -> Option<Span<'_, f64>> {
        match self.start {
            Start::Given(x0) => Some(x0),
            Start::Out => Some(self.out.span()),
            Start::Zero | Start::Same => None,
        }
    }
}

pub trait Engine {
    /// Leaves a trial solution in `round.out`, and returns each column's figures. The same round
    /// with a lower limit passes through the same iterates.
    fn run(
        &mut self,
        call: &Call,
        matrix: &Matrix,
        round: &mut Round,
        pace: &mut Pace,
    ) -> Result<Vec<Figures>>;

    /// The last round's residual norms, a row of them for each iteration, and a row's length.
    fn history(&self) -> (Span<'_, f64>, usize);
}
