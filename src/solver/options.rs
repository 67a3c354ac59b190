//! What a caller may ask of a solve, and what it is told.

use crate::ensure;
use crate::error::{Code, Error, Result};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most right-hand sides in one solve.
pub const RIGHT_HAND_SIDES: usize = 4096;

/// A Krylov method. `cg` and `minres` need a symmetric matrix, and `cg` a definite one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = SolveMethod)]
pub enum Method {
    #[default]
    Auto,
    Cg,
    Minres,
    Bicgstab,
    Gmres,
}

impl Method {
    pub fn name(self) -> &'static str {
        ["auto", "cg", "minres", "bicgstab", "gmres"][self as usize]
    }
}

/// A preconditioner. `amg` is algebraic multigrid, and `fsai` a sparse approximate inverse.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
#[schema(as = Preconditioner)]
pub enum Kind {
    #[default]
    Auto,
    None,
    Jacobi,
    BlockJacobi,
    Fsai,
    Amg,
}

impl Kind {
    pub(super) const COUNT: usize = Kind::Amg as usize + 1;

    pub fn name(self) -> &'static str {
        ["auto", "none", "jacobi", "block-jacobi", "fsai", "amg"][self as usize]
    }

    /// Whether it multiplies each row by a number, which the Krylov kernels do as they go.
    pub(super) fn is_diagonal(self) -> bool {
        matches!(self, Kind::None | Kind::Jacobi)
    }
}

/// `residual` asks for ‖b − Ax‖ ≤ max(rtol ‖b‖, atol). `strict` also asks for that with each row
/// divided by its largest entry, and for a given `x0` to be improved on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = StoppingRule)]
pub enum Stop {
    #[default]
    Strict,
    Residual,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub method: Method,
    pub preconditioner: Kind,
    pub rtol: f64,
    pub atol: f64,
    pub stop: Stop,
    pub max_iterations: u64,
    pub allow_unconverged: bool,
    pub history: bool,
    /// The caller will store x as f32, so x is judged after that rounding.
    pub single: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            method: Method::Auto,
            preconditioner: Kind::Auto,
            rtol: 1e-8,
            atol: 0.0,
            stop: Stop::Strict,
            max_iterations: 100_000,
            allow_unconverged: false,
            history: false,
            single: false,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> Result<()> {
        for (name, value) in [("rtol", self.rtol), ("atol", self.atol)] {
            ensure!(
                value >= 0.0 && value.is_finite(),
                InvalidValue,
                "{name} is {value}: give a finite number that is not negative"
            );
        }
        Ok(())
    }

    pub(super) fn is_strict(&self) -> bool {
        self.stop == Stop::Strict
    }
}

/// How a solve ended.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(rename_all = "snake_case")]
#[schema(as = SolveStatus)]
pub enum Status {
    #[default]
    Converged,
    MaxIterations,
    Stagnated,
    Breakdown,
    Indefinite,
    Inconsistent,
}

impl Status {
    pub fn name(self) -> &'static str {
        [
            "converged",
            "max_iterations",
            "stagnated",
            "breakdown",
            "indefinite",
            "inconsistent",
        ][self as usize]
    }
}

/// The figures of one right-hand side.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = SolveColumn)]
pub struct Outcome {
    pub status: Status,
    /// The iterations that led to x.
    pub iterations: u64,
    /// ‖b − Ax‖ / ‖b‖, recomputed from x.
    pub relative_residual: f64,
    /// The same, with each row divided by its largest entry.
    pub scaled_residual: f64,
    /// CG's estimate, from below, of the preconditioned matrix's condition number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub condition_estimate: Option<f64>,
    /// The method's own relative residual at the start and after each iteration.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub history: Option<Vec<f64>>,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// The method and the preconditioner that ran last.
    pub method: Method,
    pub preconditioner: Kind,
    pub columns: Vec<Outcome>,
}

impl Report {
    /// The worst of each figure over the columns, without a history.
    pub fn worst(&self) -> Outcome {
        let worse = |a: Outcome, b: &Outcome| Outcome {
            status: a.status.max(b.status),
            iterations: a.iterations.max(b.iterations),
            relative_residual: a.relative_residual.max(b.relative_residual),
            scaled_residual: a.scaled_residual.max(b.scaled_residual),
            condition_estimate: (a.condition_estimate.into_iter())
                .chain(b.condition_estimate)
                .reduce(f64::max),
            history: None,
        };
        self.columns.iter().fold(Outcome::default(), worse)
    }

    /// The error `not_converged`, unless every column converged or the options allow otherwise.
    pub fn verdict(&self, options: &Options) -> Result<()> {
        let worst = self.worst();
        let advice = match worst.status {
            _ if options.allow_unconverged => return Ok(()),
            Status::Converged => return Ok(()),
            Status::MaxIterations => {
                "the iterations ran out: raise max_iterations, or use a stronger preconditioner"
            }
            Status::Stagnated if options.single => {
                "the residual stopped falling, and `out` holds f32: raise rtol, or store x as f64"
            }
            Status::Stagnated => {
                "the residual stopped falling, as it does where rounding allows no better: raise rtol"
            }
            Status::Breakdown => "the method broke down: try `gmres`, or rescale the system",
            Status::Indefinite => "the matrix is not definite: use the method `minres` or `auto`",
            Status::Inconsistent => {
                "the matrix is singular and b is not in its range, so there is no solution: make b \
                 consistent (for a Laplacian, give it a mean of zero on each component)"
            }
        };
        let detail = format!(
            "after {} iterations the relative residual is {:.2e} ({:.2e} with scaled rows), and \
             {advice}; `allow_unconverged` returns x as it is",
            worst.iterations, worst.relative_residual, worst.scaled_residual
        );
        Err(Error::new(Code::NotConverged, detail).with("reason", worst.status))
    }
}
