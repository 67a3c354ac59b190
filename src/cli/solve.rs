//! `residuum solve`: from files to a file.

use super::Failure;
use super::client::{Output, Session, Target, finite, word};
use crate::solver::{Kind, Method, Stop};
use serde::Serialize;
use serde_json::{Value, json};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Solve {
    /// Matrix Market, gzipped or not, or SciPy's sparse npz
    matrix: PathBuf,
    /// npy, Matrix Market or CSV, with a column for each system [default: all ones]
    b: Option<PathBuf>,
    /// Where x goes: .npy, .mtx, .csv, .txt, or - for standard output
    #[arg(short, long)]
    output: Option<Output>,
    /// A first guess, of the shape of b
    #[arg(long)]
    x0: Option<PathBuf>,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args, Serialize)]
struct Options {
    /// auto, cg, minres, bicgstab or gmres [default: auto]
    #[arg(long, value_parser = word::<Method>)]
    method: Option<String>,
    /// auto, none, jacobi, block-jacobi, fsai or amg [default: auto]
    #[arg(long, value_parser = word::<Kind>)]
    preconditioner: Option<String>,
    /// The residual to reach, relative to b [default: 1e-8]
    #[arg(long, value_parser = finite)]
    rtol: Option<f64>,
    /// A residual that is small enough whatever b is [default: 0]
    #[arg(long, value_parser = finite)]
    atol: Option<f64>,
    /// strict, or residual for SciPy's rule [default: strict]
    #[arg(long, value_parser = word::<Stop>)]
    stop: Option<String>,
    /// [default: 100000]
    #[arg(long)]
    max_iterations: Option<u64>,
    /// Write the last good iterate, and succeed, even if it has not converged
    #[arg(long)]
    allow_unconverged: bool,
}

impl Solve {
    pub fn run(self) -> Result<(), Failure> {
        (self.target).perform(self.output.as_ref(), |session| self.work(session), describe)
    }

    fn work(&self, session: &mut Session) -> Result<Value, Failure> {
        let mut step = json!(self.options);
        for (field, name) in [("matrix", "A"), ("b", "b"), ("out", "x")] {
            step[field] = name.into();
        }
        let shape = session.upload_file("matrices/A/file", &self.matrix)?;
        match &self.b {
            Some(b) => drop(session.upload_file("arrays/b/file", b)?),
            None => drop(session.call(
                "PUT",
                "arrays/b",
                json!({"shape": [shape.first()], "fill": 1}),
            )?),
        }
        if let Some(x0) = &self.x0 {
            session.upload_file("arrays/x0/file", x0)?;
            step["x0"] = "x0".into();
        }
        let result = session.operate("solve", step)?;
        if let Some(output) = &self.output {
            output.save(session, "x")?;
        }
        Ok(result)
    }
}

pub fn describe(result: &Value) -> String {
    let [status, method, preconditioner] =
        ["status", "method", "preconditioner"].map(|field| result[field].as_str().unwrap_or("?"));
    let (iterations, residual) = (&result["iterations"], result["relative_residual"].as_f64());
    let plural = if iterations == 1 { "" } else { "s" };
    format!(
        "{status} after {iterations} iteration{plural} of {method} (preconditioner: \
         {preconditioner}), relative residual {:.1e}",
        residual.unwrap_or(f64::NAN)
    )
}
