//! `solve` and `prepare`.

use super::matrix::MatrixEntry;
use super::{File, Operand, Operation, Scope, Uses, Values};
use crate::array::{Array, Dense};
use crate::device::Reason;
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::formats::read_array;
use crate::session::{Name, Row};
use crate::solver::{Kind, Lessons, Method, Options, Outcome, RIGHT_HAND_SIDES, Status, Stop};
use serde::{Deserialize, Serialize};
use std::io::Read;
use utoipa::{IntoParams, ToSchema};

/// For each entry of a history: itself, and its text while that doubles in size.
const BYTES_PER_HISTORY_ENTRY: usize = 8 + 2 * 26;

/// Declares a request with these fields and then the options of a solve, which serde cannot
/// flatten into a struct that refuses unknown fields.
macro_rules! with_options {
    ($(#[$outer:meta])* $name:ident { $($(#[$inner:meta])* $field:ident: $type:ty,)* }) => {
        $(#[$outer])*
        #[serde(deny_unknown_fields)]
        pub struct $name {
            $($(#[$inner])* $field: $type,)*
            /// `auto` by default.
            method: Option<Method>,
            /// `auto` by default: what `prepare` chose, or else Jacobi until multigrid pays.
            preconditioner: Option<Kind>,
            /// The residual to reach, relative to b. 1e-8 by default.
            rtol: Option<f64>,
            /// A residual that is small enough whatever b is. 0 by default.
            atol: Option<f64>,
            /// `strict` by default.
            stop: Option<Stop>,
            /// 100,000 by default.
            max_iterations: Option<u64>,
            /// Returns the last good iterate in place of the error `not_converged`.
            allow_unconverged: Option<bool>,
            /// Returns the relative residual at each iteration.
            history: Option<bool>,
        }

        impl $name {
            fn options(&self) -> Options {
                let usual = Options::default();
                Options {
                    method: self.method.unwrap_or(usual.method),
                    preconditioner: self.preconditioner.unwrap_or(usual.preconditioner),
                    rtol: self.rtol.unwrap_or(usual.rtol),
                    atol: self.atol.unwrap_or(usual.atol),
                    stop: self.stop.unwrap_or(usual.stop),
                    max_iterations: self.max_iterations.unwrap_or(usual.max_iterations),
                    allow_unconverged: self.allow_unconverged.unwrap_or(usual.allow_unconverged),
                    history: self.history.unwrap_or(usual.history),
                    ..usual
                }
            }
        }
    };
}

with_options! {
    /// A x = b, for one right-hand side or several.
    #[derive(Deserialize, ToSchema)]
    #[schema(as = SolveRequest, example = json!({"matrix": "A", "b": [1, 0, 1]}))]
    Solve {
        matrix: Name,
        /// One number for each row, or shape (rows, k) for k systems.
        b: Operand,
        /// A first guess, of the shape of `b`.
        x0: Option<Operand>,
        /// Keeps x on the device under this name, which may be that of `b` or `x0`.
        out: Option<Name>,
    }
}

with_options! {
    #[derive(Deserialize, IntoParams)]
    #[into_params(parameter_in = Query)]
    SolveQuery {
        /// The name of an array that holds a first guess.
        x0: Option<Name>,
    }
}

/// With several right-hand sides, each figure is the worst of the columns'.
#[derive(Serialize, ToSchema)]
pub struct SolveResponse {
    status: Status,
    /// The iterations that led to x.
    iterations: u64,
    /// ‖b − Ax‖ / ‖b‖, recomputed from x.
    relative_residual: f64,
    /// The same, with each row divided by its largest entry.
    scaled_residual: f64,
    /// CG's estimate, from below, of the preconditioned matrix's condition number.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    condition_estimate: Option<f64>,
    /// The method that ran last.
    method: Method,
    /// The preconditioner that ran last.
    preconditioner: Kind,
    /// For one right-hand side, the method's own relative residual at the start and after each
    /// iteration.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    history: Option<Vec<f64>>,
    /// Each column's figures, if `b` has two axes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    columns: Option<Vec<Outcome>>,
    /// The solution, unless it stayed on the device under `out`.
    #[serde(skip_serializing_if = "Option::is_none")]
    x: Option<Values>,
}

struct System<'a> {
    entry: &'a MatrixEntry,
    b: Dense<f64>,
    x0: Option<Dense<f64>>,
}

impl System<'_> {
    fn check_shapes(&self, name: &Name) -> Result<()> {
        let (rows, shape) = (self.entry.matrix.csr.rows, self.b.shape());
        ensure!(
            matches!(*shape, [length] | [length, _] if length == rows),
            ShapeMismatch,
            "b has shape {shape:?}, but `{name}` has {rows} rows: give shape [{rows}], or \
             [{rows}, k] for k systems. A view can reshape an array"
        );
        let columns = shape.get(1).copied().unwrap_or(1);
        ensure!(
            columns <= RIGHT_HAND_SIDES,
            TooLarge,
            "b has {columns} columns, and the limit is {RIGHT_HAND_SIDES}: solve them in parts"
        );
        let guessed = self.x0.as_ref().map_or(shape, |x0| x0.shape());
        ensure!(
            guessed == shape,
            ShapeMismatch,
            "x0 has shape {guessed:?}, and it must have that of b, {shape:?}"
        );
        Ok(())
    }

    fn solve(
        &self,
        scope: &mut Scope,
        options: &Options,
    ) -> Result<(Array, SolveResponse, Lessons)> {
        let (MatrixEntry { matrix, cache }, shape) = (self.entry, self.b.shape());
        let (call, x0) = (scope.call, self.x0.as_ref().map(Dense::span));
        let mut x = call.alloc(self.b.len())?;
        let (mut report, lessons) =
            cache.solve(call, matrix, self.b.span(), x0, x.span_mut(), options)?;
        // With no rows there was nothing to solve.
        report
            .columns
            .resize(shape.get(1).copied().unwrap_or(1), Outcome::default());
        let (worst, verdict) = (report.worst(), report.verdict(options));
        scope.count_solve(report.method.name(), worst.status.name(), worst.iterations);
        if scope.wants_results && (options.history || shape.len() > 1) {
            let entries = |column: &Outcome| 8 + column.history.as_ref().map_or(0, Vec::len);
            let entries = scope.inline_items(&[report.columns.iter().map(entries).sum()])?;
            scope.reserve_reply((entries * BYTES_PER_HISTORY_ENTRY) as u64)?;
        }
        let (history, columns) = match shape {
            [_] => (report.columns.pop().and_then(|only| only.history), None),
            _ => (None, Some(report.columns)),
        };
        let response = SolveResponse {
            status: worst.status,
            iterations: worst.iterations,
            relative_residual: worst.relative_residual,
            scaled_residual: worst.scaled_residual,
            condition_estimate: worst.condition_estimate,
            method: report.method,
            preconditioner: report.preconditioner,
            history,
            columns,
            x: None,
        };
        verdict.map_err(|error| error.with("result", &response))?;
        Ok((Array::new(x, shape.to_vec()), response, lessons))
    }
}

impl Operation for Solve {
    type Output = SolveResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.entry(&self.matrix)
            .read([&self.b])
            .read(&self.x0)
            .write(&self.out);
    }

    fn run(&self, scope: &mut Scope) -> Result<SolveResponse> {
        let entry = MatrixEntry::find(scope, &self.matrix)?;
        let system = System {
            entry: &entry,
            b: scope.dense(&self.b, "b")?,
            x0: (self.x0.as_ref().map(|x0| scope.dense(x0, "x0"))).transpose()?,
        };
        system.check_shapes(&self.matrix)?;
        let dtype = scope.dtype_of_out(self.out.as_ref(), system.b.shape())?;
        ensure!(
            dtype.is_none_or(DType::is_float),
            InvalidValue,
            "`out` holds integers, which cannot hold a solution: delete it, or use another name"
        );
        let single = dtype == Some(DType::F32);
        let (x, mut response, lessons) = system.solve(
            scope,
            &Options {
                single,
                ..self.options()
            },
        )?;
        response.x = scope.deliver(x, self.out.as_ref(), "x")?;
        entry.cache.keep(lessons);
        Ok(response)
    }
}

/// Solves for the right-hand side in a file, and answers with one.
pub fn solve_file(
    scope: &mut Scope,
    name: &Name,
    query: SolveQuery,
    body: &mut dyn Read,
) -> Result<File> {
    let b = scope.receive(read_array(body, &scope.read_limits())?, "b", Reason::Inline)?;
    let x0 = query.x0.clone().map(Operand::Name);
    scope.acquire(Uses::default().entry(name).read(&x0))?;
    let entry = MatrixEntry::find(scope, name)?;
    let system = System {
        entry: &entry,
        b: b.dense(scope.call)?,
        x0: x0.map(|x0| scope.dense(&x0, "x0")).transpose()?,
    };
    drop(b);
    system.check_shapes(name)?;
    let (x, response, lessons) = system.solve(scope, &query.options())?;
    let mut file = scope.send_npy(&x, "x", Reason::Inline)?;
    file.result = serde_json::to_value(response).ok();
    entry.cache.keep(lessons);
    Ok(file)
}

/// Sets a matrix up for many solves.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = PrepareRequest, example = json!({"matrix": "A"}))]
pub struct Prepare {
    matrix: Name,
    /// `auto`, the default, tries them and takes the one that solves with the least work.
    preconditioner: Option<Kind>,
}

/// What `auto` will now use.
#[derive(Serialize, ToSchema)]
pub struct PrepareResponse {
    method: Method,
    preconditioner: Kind,
    entry: Row,
}

impl Operation for Prepare {
    type Output = PrepareResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.modify(&self.matrix);
    }

    fn run(&self, scope: &mut Scope) -> Result<PrepareResponse> {
        let entry = MatrixEntry::find(scope, &self.matrix)?;
        let kind = self.preconditioner.unwrap_or_default();
        let (method, preconditioner) = entry.cache.prepare(scope.call, &entry.matrix, kind)?;
        let entry = scope.row(&self.matrix)?;
        Ok(PrepareResponse {
            method,
            preconditioner,
            entry,
        })
    }
}
