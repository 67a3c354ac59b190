//! The one driver: it takes each block of right-hand sides through rounds until all have ended.

use super::cache::{Cache, Knowledge};
use super::choice::{Allowance, Costs, DIGITS, Plan};
use super::column::{Column, Standing};
use super::course::{Course, Stint};
use super::options::{Kind, Options, Outcome, Report};
use super::pace::OPTIMISM;
use super::preconditioner::Preconditioner;
use super::round::{Engine, LONGEST_ROUND, Round, Start};
use super::steps::Block;
use super::stepwise::Stepwise;
use super::whole::Whole;
use crate::device::{Call, Span, SpanMut};
use crate::ensure;
use crate::error::{Code, Result};
use crate::sparse::Matrix;
use std::sync::Arc;

pub struct Solver<'a> {
    /// For one right-hand side.
    pub costs: Costs<'a>,
    cache: &'a Cache,
    pub knowledge: Knowledge,
    /// For a trial, which ends where a solve would move on to multigrid.
    pub gives_up_after: Option<Allowance>,
}

impl<'a> Solver<'a> {
    pub fn new(
        call: &'a Call,
        matrix: &'a Matrix,
        cache: &'a Cache,
        knowledge: Knowledge,
    ) -> Result<Self> {
        let (rows, cols) = (matrix.csr.rows, matrix.csr.cols);
        ensure!(
            rows == cols,
            ShapeMismatch,
            "the matrix has {rows} rows and {cols} columns, and only a square one can be solved"
        );
        Ok(Self {
            costs: cache.costs(call, matrix)?,
            cache,
            knowledge,
            gives_up_after: None,
        })
    }

    pub fn preconditioner(&mut self, kind: Kind) -> Result<Arc<Preconditioner>> {
        let preconditioner = match &mut self.knowledge.built[kind as usize] {
            Some(built) => built,
            vacant => vacant.insert(self.cache.build(self.costs.call, self.costs.matrix, kind)?),
        };
        Ok(preconditioner.clone())
    }

    pub fn solve(
        &mut self,
        options: &Options,
        b: Span<f64>,
        x0: Option<Span<f64>>,
        mut x: SpanMut<f64>,
    ) -> Result<Report> {
        let Costs { call, matrix, .. } = self.costs;
        assert!(x.len() == b.len() && x0.is_none_or(|x0| x0.len() == b.len()));
        options.check()?;
        let stride = b.len().checked_div(matrix.csr.rows).unwrap_or(0);
        let (plan, _) = Plan::first(self.costs, &self.knowledge, options)?;
        let most = self.costs.batch(plan, stride);
        let mut report = Report {
            method: plan.method,
            preconditioner: plan.kind,
            columns: Vec::new(),
        };
        let mut history_memory = call.reserve_host(0)?;
        for first in (0..stride).step_by(most) {
            let count = most.min(stride - first);
            let course = Course {
                costs: self.costs.for_columns(count),
                options,
                round: Round {
                    rule: Default::default(),
                    orders: Default::default(),
                    block: Block {
                        first,
                        count,
                        stride,
                    },
                    b,
                    start: x0.map_or(Start::Zero, Start::Given),
                    out: x.span_mut(),
                    is_provisional: false,
                },
                columns: (0..count).map(|_| Column::default()).collect(),
                history_memory: &mut history_memory,
            };
            let (plan, outcomes) = self.follow(course)?;
            (report.method, report.preconditioner) = (plan.method, plan.kind);
            report.columns.extend(outcomes);
        }
        Ok(report)
    }

    fn follow(&mut self, mut course: Course) -> Result<(Plan, Vec<Outcome>)> {
        let options = course.options;
        let (mut plan, allowance) = Plan::first(course.costs, &self.knowledge, options)?;
        let mut allowance = self.gives_up_after.or(allowance);
        loop {
            let Some(stint) = self.stint(&mut course, plan, allowance.take())? else {
                plan.kind = Kind::Jacobi;
                continue;
            };
            let troubles = course
                .columns
                .iter()
                .filter_map(|column| match column.standing {
                    Standing::Troubled(status) => Some(status),
                    _ => None,
                });
            let next = match troubles.max() {
                _ if stint.outgrown => self.gives_up_after.is_none().then_some(Plan {
                    kind: Kind::Amg,
                    ..plan
                }),
                trouble => trouble.and_then(|trouble| plan.safer(options, trouble)),
            };
            let Some(next) = next else {
                let outcomes = course
                    .columns
                    .into_iter()
                    .map(|column| column.outcome(options));
                return Ok((plan, outcomes.collect()));
            };
            for column in &mut course.columns {
                if !matches!(column.standing, Standing::Ended(_)) {
                    (column.standing, column.condition) = (Standing::Active, None);
                }
            }
            plan = next;
        }
    }

    /// Runs rounds under one plan. `None` if `auto` chose a preconditioner that cannot be had.
    fn stint(
        &mut self,
        course: &mut Course,
        plan: Plan,
        allowance: Option<Allowance>,
    ) -> Result<Option<Stint>> {
        let (costs @ Costs { call, matrix, .. }, options) = (course.costs, course.options);
        let is_optional = options.preconditioner == Kind::Auto && !plan.kind.is_diagonal();
        let preconditioner = match self.preconditioner(plan.kind) {
            Err(error) if is_optional && error.code == Code::OutOfMemory => return Ok(None),
            Err(error) if is_optional && error.code == Code::Unsupported => {
                self.knowledge.paces[plan.kind as usize] = Some(f64::INFINITY);
                return Ok(None);
            }
            built => built?,
        };
        let micros = costs.iteration(plan.method, &preconditioner);
        let history =
            usize::from(options.history) * options.max_iterations.min(LONGEST_ROUND) as usize;
        let prepared = (self.knowledge.workspace.as_ref())
            .filter(|_| costs.width == 1 && history == 0)
            .and_then(|(workspace, _)| workspace.try_lock())
            .filter(|engine| engine.serves(plan.method, &preconditioner));
        // Another call may be next to use the preconditioner or the workspace, on its own stream.
        let mut run = |engine: &mut dyn Engine| {
            course
                .rounds(engine, plan, micros, allowance)
                .inspect_err(|_| drop(call.wait()))
        };
        let stint = match (prepared, costs.deal(plan)) {
            (Some(mut engine), _) => run(&mut *engine),
            (None, Some(deal)) => run(&mut Whole::new(
                call,
                matrix,
                deal,
                preconditioner.clone(),
                history,
            )?),
            (None, None) => match Stepwise::new(
                call,
                matrix,
                plan.method,
                preconditioner.clone(),
                costs.width,
                history,
            ) {
                Err(error) if is_optional && error.code == Code::OutOfMemory => {
                    self.knowledge.built[plan.kind as usize] = None;
                    return Ok(None);
                }
                engine => run(&mut engine?),
            },
        }?;
        if plan.kind == Kind::Jacobi {
            self.knowledge.spent += stint.iterations as f64 * micros;
        }
        let each = self.costs.iteration(plan.method, &preconditioner);
        let known = &mut self.knowledge.paces[plan.kind as usize];
        *known = pace(course, &stint, each).or(*known);
        Ok(Some(stint))
    }
}

/// The work that a stint would take for `DIGITS`, if it went far enough to tell.
fn pace(course: &Course, stint: &Stint, micros_per_iteration: f64) -> Option<f64> {
    let gained = (stint.from / course.worst_residual())
        .log10()
        .clamp(0.01, 16.0);
    let pace = stint.iterations as f64 * micros_per_iteration * DIGITS / gained;
    let failed = course
        .columns
        .iter()
        .any(|column| matches!(column.standing, Standing::Troubled(_)));
    match () {
        _ if failed => Some(f64::MAX),
        _ if stint.outgrown => Some(OPTIMISM * pace),
        _ => (gained > 1.9).then_some(pace),
    }
}
