//! Krylov solvers: CG, MINRES, BiCGStab and GMRES under one driver.
//!
//! A solve is a series of rounds. Each measures the true residual of x, iterates on the device
//! until its recursive residual meets the goal, and measures again. Only true residuals decide
//! anything, so one round is the rule, and more follow only where rounding or a breakdown ask.
//!
//! - `driver` follows the plans of `choice`, `course` runs their rounds, and `column` judges each.
//! - `stepwise` runs a round from the passes of `krylov`, and `whole` runs one in a single kernel
//!   if `deal` can share the rows out. `narrow` gives CG single precision where that is faster.
//! - `steps` declares those passes, and `cpu` and `cuda` supply them.
//! - `cache` is what a matrix keeps between solves, and `prepare` fills it.

mod cache;
mod choice;
mod column;
mod course;
mod cpu;
mod cuda;
mod deal;
mod driver;
mod krylov;
mod narrow;
mod options;
mod pace;
mod preconditioner;
mod prepare;
mod round;
mod state;
mod steps;
mod stepwise;
mod store;
mod whole;

pub use cache::{Cache, Cached, Lessons};
pub use options::{Kind, Method, Options, Outcome, RIGHT_HAND_SIDES, Report, Status, Stop};

use crate::device::{Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::Matrix;

/// Solves A x = b once, keeping nothing. `b`, `x0` and `x` are (rows, k) arrays in the user's
/// numbering. It fails with `NotConverged` unless the options allow otherwise.
pub fn solve(
    call: &Call,
    matrix: &Matrix,
    b: Span<f64>,
    x0: Option<Span<f64>>,
    x: SpanMut<f64>,
    options: &Options,
) -> Result<Report> {
    let (report, _) = Cache::default().solve(call, matrix, b, x0, x, options)?;
    report.verdict(options).map(|()| report)
}
