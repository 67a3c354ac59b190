//! `residuum demo`: the main job over HTTP, with each answer checked here.

use super::client::{Session, Target};
use super::{Failure, solve};
use serde_json::{Value, json};
use std::io::Read;

const RTOL: f64 = 1e-8;
/// A tricubic spline reproduces a cubic, but for rounding.
const SPLINE_TOLERANCE: f64 = 1e-11;

#[derive(clap::Args)]
pub struct Demo {
    /// Nodes on each of the grid's three axes
    #[arg(long, default_value = "64", value_parser = clap::value_parser!(u16).range(4..=400))]
    size: u16,
    #[command(flatten)]
    target: Target,
}

impl Demo {
    pub fn run(self) -> Result<(), Failure> {
        let side = usize::from(self.size);
        let describe = |result: &Value| {
            let figure = |field: &str| result[field].as_f64().unwrap_or(f64::NAN);
            format!(
                "Poisson's equation on a {side}³ grid, {count} unknowns:\n  {}\n  \
                 checked on the client: relative residual {:.1e}\n\
                 A tricubic spline through a {side}³ table, at {count} points:\n  \
                 checked on the client: largest error {:.1e}",
                solve::describe(&result["solve"]),
                figure("checked_residual"),
                figure("interpolation_error"),
                count = side.pow(3),
            )
        };
        self.target
            .perform(None, |session| trial(session, side), describe)
    }
}

/// Fails if an answer is wrong.
pub fn trial(session: &mut Session, side: usize) -> Result<Value, Failure> {
    let (solve, residual) = solve_poisson(session, side)?;
    let error = interpolate_cubic(session, side)?;
    if residual <= 1.001 * RTOL && error <= SPLINE_TOLERANCE {
        Ok(json!({"solve": solve, "checked_residual": residual, "interpolation_error": error}))
    } else {
        let figures = format!("residual {residual:e}, interpolation error {error:e}");
        Err(format!("an answer is wrong ({figures}): please report it").into())
    }
}

fn download(session: &mut Session, name: &str, count: usize) -> Result<Vec<f64>, Failure> {
    let mut values = vec![0.0; count];
    let mut source = session.download(&format!("arrays/{name}/file?format=raw"))?;
    source.read_exact(bytemuck::cast_slice_mut(&mut values))?;
    Ok(values)
}

fn position(node: usize, side: usize) -> [usize; 3] {
    [node / side / side, node / side % side, node % side]
}

/// The columns and values of one row of the 7-point Laplacian.
fn stencil(row: usize, side: usize) -> impl Iterator<Item = (usize, f64)> {
    let axes = position(row, side).into_iter().zip([side * side, side, 1]);
    let neighbours = axes.flat_map(move |(at, stride)| {
        [
            (at > 0).then(|| row - stride),
            (at + 1 < side).then(|| row + stride),
        ]
    });
    (neighbours.flatten().map(|column| (column, -1.0))).chain([(row, 6.0)])
}

/// The server's figures, and the relative residual as computed here.
fn solve_poisson(session: &mut Session, side: usize) -> Result<(Value, f64), Failure> {
    let rows = side.pow(3);
    let (mut indptr, mut indices, mut data) = (vec![0], Vec::new(), Vec::new());
    for row in 0..rows {
        for (column, value) in stencil(row, side) {
            indices.push(column as i32);
            data.push(value);
        }
        indptr.push(data.len() as i32);
    }
    session.upload_values("indptr", &indptr, &[rows + 1])?;
    session.upload_values("indices", &indices, &[data.len()])?;
    session.upload_values("data", &data, &[data.len()])?;
    let csr =
        json!({"shape": [rows, rows], "indptr": "indptr", "indices": "indices", "data": "data"});
    session.call("PUT", "matrices/A", csr)?;
    session.call("PUT", "arrays/b", json!({"shape": [rows], "fill": 1}))?;
    let request = json!({"matrix": "A", "b": "b", "out": "x", "rtol": RTOL});
    let outcome = session.call("POST", "solve", request)?;

    let x = download(session, "x", rows)?;
    let product = |row| {
        stencil(row, side)
            .map(|(column, a)| a * x[column])
            .sum::<f64>()
    };
    let square: f64 = (0..rows).map(|row| (1.0 - product(row)).powi(2)).sum();
    Ok((outcome, (square / rows as f64).sqrt()))
}

fn cubic([x, y, z]: [f64; 3]) -> f64 {
    x.powi(3) * y - 2.0 * y * y * z.powi(3) + x * z + 1.0
}

/// The largest error.
fn interpolate_cubic(session: &mut Session, side: usize) -> Result<f64, Failure> {
    let count = side.pow(3);
    let axis = Vec::from_iter((0..side).map(|at| at as f64 / (side - 1) as f64));
    let table =
        Vec::from_iter((0..count).map(|node| cubic(position(node, side).map(|at| axis[at]))));
    // Multiples of square roots spread evenly over the cube.
    let point = |index| [2f64, 3.0, 5.0].map(|prime| (index as f64 * prime.sqrt()).fract());
    let points = Vec::from_iter((0..count).map(point));
    session.upload_values("axis", &axis, &[side])?;
    session.upload_values("table", &table, &[side; 3])?;
    session.upload_values("points", points.as_flattened(), &[count, 3])?;
    let fit = json!({"values": "table", "axes": ["axis", "axis", "axis"], "out": "spline"});
    session.call("POST", "fit", fit)?;
    let evaluate = json!({"spline": "spline", "points": "points", "out": "values"});
    session.call("POST", "evaluate", evaluate)?;

    let values = download(session, "values", count)?.into_iter();
    let errors = values
        .zip(points)
        .map(|(value, point)| (value - cubic(point)).abs());
    // In this order a NaN is the greatest, so it fails the check.
    Ok(errors.max_by(f64::total_cmp).unwrap_or_default())
}
