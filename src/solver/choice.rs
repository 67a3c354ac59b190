//! What `auto` picks. It goes by counted work, in the microseconds of a typical device, and never
//! by a clock, so the same history of calls gives the same choices.

use super::cache::Knowledge;
use super::deal::Deal;
use super::narrow::Narrow;
use super::options::{Kind, Method, Options, Status};
use super::pace::Probe;
use super::preconditioner::{Preconditioner, has_mixed_signs, sign};
use super::state::{MOST_COLUMNS, Rule};
use super::steps::empty_row_size;
use crate::amg::{self, Cost};
use crate::device::Call;
use crate::error;
use crate::error::Result;
use crate::sparse::Matrix;

/// The digits for which a preconditioner's pace is stated, and what multigrid usually needs for them.
pub const DIGITS: f64 = 8.0;
const MULTIGRID_ITERATIONS: f64 = 12.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub method: Method,
    pub kind: Kind,
}

/// How long Jacobi may run before multigrid takes over.
#[derive(Clone, Copy)]
pub struct Allowance {
    pub iterations: u64,
    pub probe: Option<Probe>,
}

#[derive(Clone, Copy)]
pub struct Costs<'a> {
    pub call: &'a Call,
    pub matrix: &'a Matrix,
    pub deal: Option<Deal>,
    /// The right-hand sides that are solved together.
    pub width: usize,
}

impl Costs<'_> {
    fn micros(&self, cost: Cost) -> f64 {
        let (bytes_per_micro, launch) = if self.call.gpu().is_some() {
            (2.6e6, 3.0)
        } else {
            (2e4, 0.5)
        };
        cost.bytes as f64 / bytes_per_micro + cost.launches as f64 * launch
    }

    /// How the whole loop would run in one kernel, if it can.
    pub fn deal(&self, plan: Plan) -> Option<Deal> {
        let suits = plan.method == Method::Cg && plan.kind.is_diagonal() && self.width == 1;
        self.deal.filter(|_| suits)
    }

    fn iteration_with(&self, plan: Plan, preconditioner: Cost) -> f64 {
        if let Some(deal) = self.deal(plan) {
            return deal.micros();
        }
        let is_narrow = Narrow::suits(
            self.call,
            self.matrix,
            plan.method,
            plan.kind.is_diagonal(),
            self.width,
        );
        let (products, vectors, launches) = match plan.method {
            Method::Auto | Method::Cg => (1, 10, 3),
            Method::Minres => (1, 20, 7),
            Method::Bicgstab => (2, 30, 11),
            Method::Gmres => (1, 80, 8),
        };
        let matrices = products * (self.matrix.operator.effort() + preconditioner.bytes);
        let bytes =
            matrices * (self.width + 3) / 4 + 8 * vectors * self.matrix.csr.rows * self.width;
        self.micros(Cost {
            bytes: if is_narrow { bytes * 3 / 5 } else { bytes },
            launches: launches + products * preconditioner.launches,
        })
    }

    pub fn iteration(&self, method: Method, preconditioner: &Preconditioner) -> f64 {
        let kind = preconditioner.kind();
        self.iteration_with(Plan { method, kind }, preconditioner.cost())
    }

    pub fn jacobi_iteration(&self, method: Method) -> f64 {
        let (kind, bytes) = (Kind::Jacobi, 16 * self.matrix.csr.rows);
        self.iteration_with(Plan { method, kind }, Cost { bytes, launches: 0 })
    }

    /// How many of `count` right-hand sides to solve together, under a plan.
    pub fn batch(&self, plan: Plan, count: usize) -> usize {
        // About ten vectors a column must fit beside the matrix, and a quota does not move with load.
        let affordable = self.call.budget().limit() as usize / (320 * self.matrix.csr.rows.max(1));
        let widest = [MOST_COLUMNS, 8, 4]
            .into_iter()
            .find(|&width| width <= affordable);
        let batch = widest.unwrap_or(1).min(count).max(1);
        let together = self.for_columns(batch).jacobi_iteration(plan.method);
        match self.deal(plan) {
            Some(deal) if batch as f64 * deal.micros() < together => 1,
            _ => batch,
        }
    }

    pub fn for_columns(self, count: usize) -> Self {
        let width = match count {
            1 => 1,
            _ => count.next_power_of_two().max(4),
        };
        Self { width, ..self }
    }

    /// A guess at a solve with multigrid, before there is a hierarchy.
    pub fn multigrid_solve(&self, method: Method) -> f64 {
        let (rows, kind) = (self.matrix.csr.rows, Kind::Amg);
        let levels = (rows / 256).max(1).ilog2() as usize / 2;
        let cycle = Cost {
            bytes: match self.call.gpu() {
                Some(_) => 3 * self.matrix.operator.effort() + 200 * rows,
                None => 5 * self.matrix.csr.bytes() + 400 * rows,
            },
            launches: 2 + 4 * levels,
        };
        MULTIGRID_ITERATIONS * self.iteration_with(Plan { method, kind }, cycle)
    }

    /// Lets Jacobi do `work`. Where looking is cheap, it is stopped sooner if it is slow.
    pub fn allowance(&self, method: Method, work: f64) -> Allowance {
        let (each, kind) = (self.jacobi_iteration(method), Kind::Jacobi);
        let solve = self.multigrid_solve(method);
        let probe = Probe {
            at: ((work / each / 64.0) as u64).max(8),
            budget: (work + solve) / each,
        };
        Allowance {
            iterations: (work.max(solve) / each) as u64 + 1,
            probe: self.deal(Plan { method, kind }).is_none().then_some(probe),
        }
    }
}

impl Plan {
    /// What a solve starts with, and for how long if multigrid may follow.
    pub fn first(
        costs: Costs,
        knowledge: &Knowledge,
        options: &Options,
    ) -> Result<(Self, Option<Allowance>)> {
        let method = first_method(costs.matrix, options.method, knowledge.method)?;
        let only = |kind| Ok((Self { method, kind }, None));
        let pace = |kind: Kind| knowledge.paces[kind as usize];
        match (
            options.preconditioner,
            knowledge.pinned,
            pace(Kind::Jacobi),
            pace(Kind::Amg),
        ) {
            (Kind::Auto, Some(kind), ..) => only(kind),
            (Kind::Auto, ..) if has_mixed_signs(&costs.matrix.facts) => only(Kind::Jacobi),
            (Kind::Auto, _, _, Some(f64::INFINITY)) => only(Kind::Jacobi),
            (Kind::Auto, _, Some(jacobi), Some(amg)) => only(if amg < jacobi {
                Kind::Amg
            } else {
                Kind::Jacobi
            }),
            (Kind::Auto, ..) => {
                let setup = match knowledge.built[Kind::Amg as usize] {
                    Some(_) => 0.0,
                    None => costs.micros(Cost::of_setup(
                        costs.call,
                        costs.matrix,
                        amg::Kind::Multigrid,
                    )),
                };
                let allowance = costs.allowance(method, (setup - knowledge.spent).max(0.0));
                Ok((
                    Self {
                        method,
                        kind: Kind::Jacobi,
                    },
                    Some(allowance),
                ))
            }
            (kind, ..) => only(kind),
        }
    }

    /// What to go on with after trouble. Only with Jacobi is A ever declared singular.
    pub fn safer(self, options: &Options, trouble: Status) -> Option<Self> {
        let with_method =
            |method| (options.method == Method::Auto).then_some(Self { method, ..self });
        let with_jacobi = |plan| Self {
            kind: Kind::Jacobi,
            ..plan
        };
        match (self.method, trouble) {
            (_, Status::Indefinite) if options.preconditioner == Kind::Auto => {
                with_method(Method::Minres).map(with_jacobi)
            }
            (_, Status::Indefinite) => with_method(Method::Minres),
            _ if !self.kind.is_diagonal() => Some(with_jacobi(self)),
            (_, Status::Inconsistent) if self.kind == Kind::None => Some(with_jacobi(self)),
            (Method::Auto | Method::Cg, _) => with_method(Method::Minres),
            (Method::Minres, Status::Inconsistent) | (Method::Gmres, _) => None,
            (Method::Minres | Method::Bicgstab, _) => with_method(Method::Gmres),
        }
    }

    pub fn rule(self, matrix: &Matrix, options: &Options) -> Rule {
        let (facts, largest) = (&matrix.facts, empty_row_size(matrix));
        let mean_row = matrix.csr.entries() as f64 / matrix.csr.rows as f64;
        let rounding = if options.single {
            f32::EPSILON.into()
        } else {
            f64::EPSILON
        };
        let flat = match self.kind {
            Kind::None => 1e-14 * (facts.least_row_maximum / largest).min(1.0),
            Kind::Auto | Kind::Jacobi | Kind::BlockJacobi => 1e-14,
            Kind::Fsai => 1e-12,
            Kind::Amg => 1e-10,
        };
        // CG and MINRES do get there in the end, however long their residual stays level.
        let patience = match (self.method, self.kind) {
            (_, Kind::Amg) => 500,
            (Method::Bicgstab | Method::Gmres, _) => 1000,
            _ => u32::MAX,
        };
        Rule {
            rtol: options.rtol,
            atol: options.atol,
            rounding: rounding * mean_row.sqrt(),
            sign: sign(facts),
            flat: if self.method == Method::Cg {
                flat
            } else {
                10.0 * flat
            },
            known_norm: if self.kind.is_diagonal() { 1.0 } else { 0.0 },
            inverse_norm: 1.0 / largest / facts.longest_row.max(1) as f64,
            strict: options.is_strict().into(),
            single: options.single.into(),
            patience,
            ..Rule::default()
        }
    }
}

/// `settled` is the method at which `prepare` arrived.
pub fn first_method(matrix: &Matrix, asked: Method, settled: Option<Method>) -> Result<Method> {
    match (asked, matrix.facts.asymmetry) {
        (Method::Cg | Method::Minres, Some(asymmetry)) => {
            let (row, column) = (asymmetry.row, asymmetry.column);
            let hint = match asymmetry.triangular {
                true => ". It is triangular: if that is one half of it, upload it with `symmetric`",
                false => "",
            };
            let error = error!(
                NotSymmetric,
                "entry ({row}, {column}) differs from ({column}, {row}), and `{}` needs a \
                 symmetric matrix: use the method `auto`{hint}",
                asked.name()
            );
            Err(error.with("row", row).with("column", column))
        }
        (Method::Auto, Some(_)) => Ok(settled.unwrap_or(Method::Bicgstab)),
        (Method::Auto, None) if has_mixed_signs(&matrix.facts) => {
            Ok(settled.unwrap_or(Method::Minres))
        }
        (Method::Auto, None) => Ok(settled.unwrap_or(Method::Cg)),
        _ => Ok(asked),
    }
}
