//! Runs a round of CG in one kernel, `kernels/solver_whole.cu`, for a system that fits on the chip.
//! A small solve is then one allocation, one launch and one status record.

use super::cuda::{Columns, RowSizes};
use super::deal::{Deal, Shares};
use super::pace::Pace;
use super::preconditioner::Preconditioner;
use super::round::{Engine, Round};
use super::state::{Figures, LANCZOS_ROWS, Order, Rule, State};
use crate::device::{Buffer, ByValue, Call, Span};
use crate::error::Result;
use crate::sparse::{CsrView, Matrix};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;
use std::sync::Arc;

/// The most meetings in a launch, besides one for each iteration.
const OTHER_MEETINGS: u32 = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Argument {
    a: CsrView,
    shares: Shares,
    sizes: RowSizes,
    row_scale: u64,
    factor: f64,
    b: Columns,
    start: Columns,
    out: Columns,
    rule: Rule,
    order: Order,
    state: u64,
    history: u64,
    lanczos: u64,
    width: u64,
    vectors: u64,
    mailboxes: u64,
    tag: u32,
    opens: u32,
    has_start: u32,
    iterations: u32,
}

/// Where each part lies in the one buffer of f64.
struct Parts {
    state: Range<usize>,
    mailboxes: Range<usize>,
    vectors: Range<usize>,
    lanczos: Range<usize>,
    history: Range<usize>,
}

pub struct Whole {
    deal: Deal,
    preconditioner: Arc<Preconditioner>,
    memory: Buffer<f64>,
    parts: Parts,
    /// Of the next meeting. Fresh mailboxes have 0.
    tag: u32,
}

impl Whole {
    /// The preconditioner is diagonal.
    pub fn new(
        call: &Call,
        matrix: &Matrix,
        deal: Deal,
        preconditioner: Arc<Preconditioner>,
        history: usize,
    ) -> Result<Self> {
        let (rows, mut end) = (matrix.csr.rows, 0usize);
        let mut next = |len: usize| {
            let start = end.next_multiple_of(16);
            end = start + len;
            start..end
        };
        let parts = Parts {
            state: next(size_of::<State>() / size_of::<f64>()),
            mailboxes: next(2 * deal.mailboxes()),
            vectors: next(4 * rows),
            lanczos: next(2 * LANCZOS_ROWS),
            history: next(history),
        };
        let mut memory = call.alloc(end)?;
        call.zero(memory.span_mut().slice(parts.mailboxes.clone()))?;
        Ok(Self {
            deal,
            preconditioner,
            memory,
            parts,
            tag: 1,
        })
    }

    fn argument(&self, matrix: &Matrix, round: &Round) -> Argument {
        let parts = &self.parts;
        let address = |part: &Range<usize>| match part.is_empty() {
            true => 0,
            false => self.memory.span().slice(part.clone()).address(),
        };
        let columns = |values| Columns::of(matrix, round.block, values);
        let scaling = self.preconditioner.scaling().expect("it is diagonal");
        Argument {
            a: matrix.csr.view().0,
            shares: self.deal.shares,
            sizes: RowSizes::of(matrix),
            row_scale: scaling.rows.map_or(0, |rows| rows.address()),
            factor: scaling.factor,
            b: columns(round.b),
            start: round.source().map_or(Columns::zeroed(), columns),
            out: columns(round.out.span()),
            // The kernel has q · M q in place of ‖q‖², so this is for the norm of M A.
            rule: Rule {
                inverse_norm: 0.5 / matrix.facts.longest_row.max(1) as f64,
                ..round.rule
            },
            order: round.orders[0],
            state: address(&parts.state),
            history: address(&parts.history),
            lanczos: address(&parts.lanczos),
            width: 1,
            vectors: address(&parts.vectors),
            mailboxes: address(&parts.mailboxes),
            opens: 1,
            has_start: round.has_start().into(),
            ..Argument::zeroed()
        }
    }
}

impl Engine for Whole {
    fn run(
        &mut self,
        call: &Call,
        matrix: &Matrix,
        round: &mut Round,
        pace: &mut Pace,
    ) -> Result<Vec<Figures>> {
        let ((kernel, shape), mut argument) = (self.deal.launch(), self.argument(matrix, round));
        let record = self
            .memory
            .span()
            .slice(..size_of::<Figures>() / size_of::<f64>());
        loop {
            (argument.iterations, argument.tag) = (pace.begin(u64::MAX) as u32, self.tag);
            self.tag = self.tag.wrapping_add(argument.iterations + OTHER_MEETINGS);
            call.launch(kernel, shape, &[&ByValue(argument)])?;
            let figures: Figures = call.read_status(record.cast())?;
            if pace.end(call, &[figures.pulse])?.is_none() {
                return Ok(vec![figures]);
            }
            argument.opens = 0;
        }
    }

    fn history(&self) -> (Span<'_, f64>, usize) {
        (self.memory.span().slice(self.parts.history.clone()), 1)
    }
}
