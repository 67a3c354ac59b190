//! Runs a round as a series of fused steps, for any method, preconditioner, size and device.

use super::krylov::{self, D, Krylov, P, Q, R, START};
use super::narrow::Narrow;
use super::options::{Kind, Method};
use super::pace::Pace;
use super::preconditioner::Preconditioner;
use super::round::{Engine, Round};
use super::state::{Figures, MOST_COLUMNS, Pulse};
use super::steps::{Measurement, Proposal, Subject, Work, steps};
use super::store::{Store, Vector};
use crate::amg;
use crate::device::{Call, Download, Reason, Replay, Span};
use crate::error::Result;
use crate::sparse::Matrix;
use std::sync::Arc;

/// Recording a graph pays once this many iterations have been launched without one.
const ITERATIONS_BEFORE_GRAPH: u64 = 32;

pub struct Stepwise {
    method: Method,
    preconditioner: Arc<Preconditioner>,
    store: Store,
    workspace: Option<amg::Workspace>,
    narrow: Option<Narrow>,
    /// Of the iterations in f64, and of the narrow ones.
    graphs: [Replay; 2],
    until_graph: u64,
    /// A guess at a round's iterations: the last one's, if there was one.
    expected: u64,
}

impl Stepwise {
    pub fn new(
        call: &Call,
        matrix: &Matrix,
        method: Method,
        preconditioner: Arc<Preconditioner>,
        width: usize,
        history: usize,
    ) -> Result<Self> {
        let kind = preconditioner.kind();
        let mut shape = krylov::shape(method, kind, matrix.csr.rows, width, history);
        let narrow = Narrow::suits(call, matrix, method, kind.is_diagonal(), width)
            .then(|| Narrow::new(call, matrix, &preconditioner))
            .transpose()?;
        if narrow.is_some() {
            shape.singles = Narrow::SINGLES;
        }
        let store = Store::new(call, shape)?;
        let workspace = match &*preconditioner {
            Preconditioner::Single(_, inner) => Some(inner.workspace(call, width)?),
            _ => None,
        };
        Ok(Self {
            method,
            expected: if kind == Kind::Amg { 6 } else { 32 },
            preconditioner,
            store,
            workspace,
            narrow,
            graphs: Default::default(),
            until_graph: ITERATIONS_BEFORE_GRAPH,
        })
    }

    /// For one that will serve many solves.
    pub fn for_reuse(self) -> Self {
        Self {
            until_graph: 0,
            ..self
        }
    }

    pub fn serves(&self, method: Method, preconditioner: &Arc<Preconditioner>) -> bool {
        self.method == method && Arc::ptr_eq(&self.preconditioner, preconditioner)
    }

    pub fn bytes(&self) -> usize {
        self.store.bytes() + self.narrow.as_ref().map_or(0, Narrow::bytes)
    }

    /// The iterations in a graph. A costly one is best replayed alone, so that none is wasted.
    fn period(&self) -> Option<u64> {
        match self.method {
            Method::Gmres => None,
            _ if self.preconditioner.kind().is_diagonal() => Some(8),
            Method::Minres => Some(2),
            _ => Some(1),
        }
    }
}

impl Engine for Stepwise {
    fn run(
        &mut self,
        call: &Call,
        matrix: &Matrix,
        round: &mut Round,
        pace: &mut Pace,
    ) -> Result<Vec<Figures>> {
        let period = self.period().filter(|_| call.gpu().is_some());
        let narrow = self.narrow.as_ref().filter(|_| round.rule.first != 0);
        let (store, graph) = (
            &mut self.store,
            &mut self.graphs[usize::from(narrow.is_some())],
        );
        if narrow.is_some() && !std::mem::replace(&mut round.is_provisional, true) {
            round.rule.flat *= Narrow::COARSER;
        }
        let mut krylov = Krylov {
            work: Work {
                call,
                matrix,
                store,
            },
            method: self.method,
            preconditioner: &self.preconditioner,
            workspace: &mut self.workspace,
            narrow,
        };
        open(&mut krylov, round)?;
        let (mut index, mut wanted) = (0, Some(self.expected));
        while let Some(slice) = wanted.map(|wanted| pace.begin(wanted)) {
            let end = index + slice;
            call.without_pause(krylov.work.store.shape.len(), || -> Result<()> {
                while index < end && !steps(call).has_ended(&krylov.work) {
                    narrow.map_or(Ok(()), |narrow| narrow.before(&mut krylov.work, index))?;
                    let fits =
                        |period: &u64| index.is_multiple_of(*period) && index + period <= end;
                    let replayed = period.filter(fits).filter(|_| self.until_graph == 0);
                    match replayed {
                        Some(count) => {
                            call.replay(graph, || (0..count).try_for_each(|k| krylov.iterate(k)))?
                        }
                        None => krylov.iterate(index)?,
                    }
                    index += replayed.unwrap_or(1);
                    self.until_graph = self.until_graph.saturating_sub(1);
                }
                Ok(())
            })?;
            let pulses = krylov.work.store.pulses.span();
            wanted = match round.block.count {
                1 => pace.end(call, &[call.read_status(pulses)?])?,
                count => {
                    let all: [Pulse; MOST_COLUMNS] = call.read_status(pulses.cast())?;
                    pace.end(call, &all[..count])?
                }
            };
        }
        close(&mut krylov, round)?;
        let figures = read_figures(call, &self.store, round.block.count)?;
        self.expected = figures
            .iter()
            .map(|f| f.pulse.iterations.into())
            .fold(1, u64::max);
        Ok(figures)
    }

    fn history(&self) -> (Span<'_, f64>, usize) {
        (self.store.history.span(), self.store.shape.width)
    }
}

/// Measures b − A x, using P for the product.
fn measure(krylov: &mut Krylov, round: &Round, subject: Subject, x: Option<Vector>) -> Result<()> {
    x.map_or(Ok(()), |x| krylov.multiply(x, P))?;
    let measurement = Measurement {
        subject,
        rule: &round.rule,
        orders: &round.orders,
        block: round.block,
        b: round.b,
        product: x.map(|x| (x, P)),
        r: R,
    };
    steps(krylov.work.call).measure(&mut krylov.work, &measurement)
}

fn open(krylov: &mut Krylov, round: &Round) -> Result<()> {
    if let Some(source) = round.source() {
        steps(krylov.work.call).import(&mut krylov.work, round.block, source, START)?;
    }
    if round.has_start() {
        measure(krylov, round, Subject::RightSide, None)?;
    }
    measure(
        krylov,
        round,
        Subject::Start,
        round.has_start().then_some(START),
    )?;
    krylov.begin()
}

fn close(krylov: &mut Krylov, round: &mut Round) -> Result<()> {
    let proposal = Proposal {
        start: round.has_start().then_some(START),
        d: D,
        owed: krylov.finish()?,
        trial: Q,
    };
    let steps = steps(krylov.work.call);
    steps.export(
        &mut krylov.work,
        &round.rule,
        &proposal,
        round.block,
        round.out.span_mut(),
    )?;
    measure(krylov, round, Subject::Trial, Some(Q))
}

/// A status record for each column, with one wait for all.
fn read_figures(call: &Call, store: &Store, count: usize) -> Result<Vec<Figures>> {
    let mut download = Download::new(call);
    for column in 0..count {
        let state = store.states.span().slice(column..).cast::<u8>();
        download.append(
            state.slice(..size_of::<Figures>()),
            "status",
            Reason::Control,
        )?;
    }
    let bytes = download.finish()?.concat();
    Ok(bytes
        .chunks(size_of::<Figures>())
        .map(bytemuck::pod_read_unaligned)
        .collect())
}
