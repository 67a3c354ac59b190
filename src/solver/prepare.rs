//! Choosing a preconditioner for many solves, by trying them on a made-up right-hand side.

use super::cache::Knowledge;
use super::choice::{Costs, DIGITS, Plan, first_method};
use super::driver::Solver;
use super::options::{Kind, Method, Options, Status};
use super::pace::OPTIMISM;
use super::preconditioner::has_mixed_signs;
use super::steps::steps;
use super::stepwise::Stepwise;
use crate::error::{Code, Result};
use parking_lot::Mutex;
use std::sync::Arc;

/// Where a Jacobi iteration costs more than this, full trials would take too long for a first look.
const COSTLY_MICROS: f64 = 30.0;
/// Multigrid that gains this many digits in this many iterations has no rival. On the CPU, small
/// and stiff matrices count as costly too, and their first digits come easily.
const HEALTHY_ON_GPU: (f64, u64) = (2.0, 8);
const HEALTHY_ON_CPU: (f64, u64) = (4.0, 10);
/// The first full trial may cost this many typical multigrid solves.
const LONGEST_TRIAL: f64 = 100.0;

pub fn prepare(mut solver: Solver, asked: Kind) -> Result<Knowledge> {
    let costs = solver.costs;
    let (method, kind) = match asked {
        Kind::Auto if costs.matrix.csr.rows > 0 => Trials::new(&mut solver)?.winner()?,
        Kind::Auto => (None, Kind::Jacobi),
        kind => (None, kind),
    };
    let mut knowledge = Knowledge {
        pinned: Some(kind),
        method,
        ..Knowledge::default()
    };
    knowledge.built[kind as usize] = Some(solver.preconditioner(kind)?);
    drop(solver);
    equip(costs, &mut knowledge)?;
    Ok(knowledge)
}

/// Gives the pinned preconditioner a workspace, so that its solves neither allocate nor record.
pub fn equip(costs: Costs, knowledge: &mut Knowledge) -> Result<()> {
    let Costs { call, matrix, .. } = costs;
    let method = first_method(matrix, Method::Auto, knowledge.method)?;
    let pinned = knowledge
        .pinned
        .and_then(|kind| knowledge.built[kind as usize].clone());
    let Some(preconditioner) = pinned.filter(|_| matrix.csr.rows > 0) else {
        return Ok(());
    };
    let kind = preconditioner.kind();
    if costs.deal(Plan { method, kind }).is_none() {
        let engine = Stepwise::new(call, matrix, method, preconditioner, 1, 0)?.for_reuse();
        let bytes = engine.bytes();
        knowledge.workspace = Some((Arc::new(Mutex::new(engine)), bytes));
    }
    Ok(())
}

struct Trials<'s, 'a> {
    solver: &'s mut Solver<'a>,
    costs: Costs<'a>,
    method: Method,
}

/// The counted work of a trial, or a forecast of it, and the method that it ended with.
#[derive(Clone, Copy)]
struct Score {
    work: f64,
    finished: bool,
    method: Method,
}

impl<'s, 'a> Trials<'s, 'a> {
    fn new(solver: &'s mut Solver<'a>) -> Result<Self> {
        let costs = solver.costs;
        Ok(Self {
            solver,
            costs,
            method: first_method(costs.matrix, Method::Auto, None)?,
        })
    }

    /// Tries to gain `digits` within `iterations` of this cost. `None` if the preconditioner is unfit.
    fn run(
        &mut self,
        kind: Kind,
        digits: f64,
        iterations: impl FnOnce(f64) -> u64,
    ) -> Result<Option<Score>> {
        let preconditioner = match self.solver.preconditioner(kind) {
            Err(error)
                if kind != Kind::Jacobi
                    && matches!(error.code, Code::Unsupported | Code::OutOfMemory) =>
            {
                return Ok(None);
            }
            built => built?,
        };
        let options = Options {
            preconditioner: kind,
            rtol: 10f64.powf(-digits),
            max_iterations: iterations(self.costs.iteration(self.method, &preconditioner)),
            ..Options::default()
        };
        // b is A times noise, so that even a singular system has a solution. It is made anew for
        // each trial, to be out of the way while a set-up needs the memory.
        let Costs { call, matrix, .. } = self.costs;
        let (mut b, mut x) = (call.alloc(matrix.csr.rows)?, call.alloc(matrix.csr.rows)?);
        steps(call).noise(call, x.span_mut())?;
        matrix.multiply(call, x.span(), b.span_mut())?;
        let report = match self.solver.solve(&options, b.span(), None, x.span_mut()) {
            // The entries are so large that the made-up b overflowed.
            Err(error) if error.code == Code::InvalidValue => return Ok(None),
            report => report?,
        };
        let (outcome, method) = (report.worst(), report.method);
        let work = outcome.iterations as f64 * self.costs.iteration(method, &preconditioner);
        let gained = -outcome
            .relative_residual
            .max(outcome.scaled_residual)
            .log10();
        let finished = outcome.status == Status::Converged;
        let work = if finished {
            work
        } else {
            work * OPTIMISM * digits / gained.clamp(0.01, digits)
        };
        let is_fit = report.preconditioner == kind && outcome.status <= Status::Stagnated;
        Ok(is_fit.then_some(Score {
            work,
            finished,
            method,
        }))
    }

    fn winner(mut self) -> Result<(Option<Method>, Kind)> {
        let (facts, typical) = (
            &self.costs.matrix.facts,
            self.costs.multigrid_solve(self.method),
        );
        let within = |work: f64| move |each: f64| (work / each) as u64 + 1;
        let (digits, iterations) =
            (self.costs.call.gpu()).map_or(HEALTHY_ON_CPU, |_| HEALTHY_ON_GPU);
        if self.costs.jacobi_iteration(self.method) > COSTLY_MICROS && !has_mixed_signs(facts) {
            self.solver.gives_up_after = Some(self.costs.allowance(self.method, typical));
            let jacobi = self.run(Kind::Jacobi, DIGITS, |_| u64::MAX)?;
            self.solver.gives_up_after = None;
            if jacobi.is_some_and(|score| !score.finished && score.method == self.method)
                && self
                    .run(Kind::Amg, digits, |_| iterations)?
                    .is_some_and(|score| score.finished)
            {
                return Ok((None, Kind::Amg));
            }
        }
        let mut best = self
            .run(Kind::Jacobi, DIGITS, within(LONGEST_TRIAL * typical))?
            .map(|score| (score, Kind::Jacobi));
        for (kind, least) in [
            (Kind::Amg, typical / 4.0),
            (Kind::Fsai, 0.0),
            (Kind::BlockJacobi, 0.0),
            (Kind::None, 0.0),
        ] {
            let to_beat = best.map_or(f64::INFINITY, |(score, _)| score.work);
            if to_beat <= least {
                continue;
            }
            let score = self.run(kind, DIGITS, within(to_beat.min(LONGEST_TRIAL * typical)))?;
            if let Some(score) = score.filter(|score| score.work < 0.9 * to_beat) {
                best = Some((score, kind));
            }
        }
        Ok(best.map_or((None, Kind::Jacobi), |(score, kind)| {
            (Some(score.method), kind)
        }))
    }
}
