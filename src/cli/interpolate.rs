//! `residuum interpolate`: from files to a file.

use super::Failure;
use super::client::{Output, Session, Target, finite, word};
use crate::spline::{Boundary, Method, Outside};
use serde_json::{Value, json};
use std::convert::Infallible;
use std::num::ParseIntError;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Interpolate {
    /// The table, as npy, Matrix Market or CSV: an axis for each --axis, then any components
    values: PathBuf,
    /// A row for each point, and a column for each axis
    points: PathBuf,
    /// Where the results go: .npy, .mtx, .csv, .txt, or - for standard output
    #[arg(short, long, default_value = "-")]
    output: Output,
    /// Once for each axis: a file of nodes, or FIRST:LAST for even ones [default: 0, 1, 2, ...]
    #[arg(long, value_parser = axis, allow_hyphen_values = true)]
    axis: Vec<Axis>,
    /// nearest, linear, cubic, quintic or pchip [default: cubic]
    #[arg(long, value_parser = word::<Method>)]
    method: Option<String>,
    /// not-a-knot, natural, clamped, periodic or mirror: one, or one for each axis with commas
    #[arg(long, value_parser = word::<Boundary>, value_delimiter = ',')]
    boundary: Vec<String>,
    /// For periodic axes whose last node does not repeat the first. In a list, 0 is none
    #[arg(long, value_parser = finite, value_delimiter = ',')]
    period: Vec<f64>,
    /// An order for each axis, such as 1,0. Repeat it for several: each is a column
    #[arg(long, value_parser = orders)]
    derivative: Vec<Orders>,
    /// error, nan, clamp or extrapolate [default: error]
    #[arg(long, value_parser = word::<Outside>)]
    outside: Option<String>,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone)]
enum Axis {
    File(PathBuf),
    Even { first: f64, last: f64 },
}

fn axis(text: &str) -> Result<Axis, Infallible> {
    let ends = (text.split_once(':')).map(|(first, last)| (finite(first), finite(last)));
    Ok(match ends {
        Some((Ok(first), Ok(last))) => Axis::Even { first, last },
        _ => Axis::File(text.into()),
    })
}

/// A name of its own keeps clap from taking it for a list of values.
type Orders = Vec<u32>;

fn orders(text: &str) -> Result<Orders, ParseIntError> {
    text.split(',').map(|order| order.trim().parse()).collect()
}

/// The API takes one value for all axes, or a list.
fn per_axis<T: serde::Serialize>(values: &[T]) -> Value {
    match values {
        [] => Value::Null,
        [all] => json!(all),
        each => json!(each),
    }
}

/// As NumPy's `linspace`: the last node is exact, so a point there is inside.
fn even_nodes(first: f64, last: f64, count: usize) -> Vec<f64> {
    let step = (last - first) / (count as f64 - 1.0);
    let node = |at| match at {
        0 => first,
        _ if at + 1 == count => last,
        _ => first + at as f64 * step,
    };
    (0..count).map(node).collect()
}

impl Interpolate {
    pub fn run(self) -> Result<(), Failure> {
        let describe = |result: &Value| {
            let (shape, outside) = (&result["shape"], &result["points_outside"]);
            format!("values of shape {shape}, with {outside} of the points outside")
        };
        (self.target).perform(Some(&self.output), |session| self.work(session), describe)
    }

    fn work(&self, session: &mut Session) -> Result<Value, Failure> {
        let shape = session.upload_file("arrays/values/file", &self.values)?;
        let axes = self.upload_axes(session, &shape)?;
        session.upload_file("arrays/points/file", &self.points)?;
        let step = json!({
            "values": "values",
            "axes": axes,
            "points": "points",
            "out": "result",
            "method": self.method,
            "boundary": per_axis(&self.boundary),
            "period": per_axis(&self.period),
            "derivatives": Some(&self.derivative).filter(|orders| !orders.is_empty()),
            "outside": self.outside,
        });
        let result = session.operate("interpolate", step)?;
        self.output.save(session, "result")?;
        Ok(json!({"shape": session.shape("result")?, "points_outside": result["points_outside"]}))
    }

    /// Returns their names.
    fn upload_axes(&self, session: &mut Session, shape: &[usize]) -> Result<Vec<String>, Failure> {
        let given = self.axis.len();
        if given > shape.len() {
            let values = &self.values;
            return Err(
                format!("{values:?} has shape {shape:?}, too few axes for {given} --axis").into(),
            );
        }
        let lengths = if given == 0 { shape } else { &shape[..given] };
        let mut names = Vec::new();
        for (at, &length) in lengths.iter().enumerate() {
            names.push(format!("axis{at}"));
            let route = format!("arrays/axis{at}/file");
            let nodes = match self.axis.get(at) {
                Some(Axis::File(path)) => {
                    session.upload_file(&route, path)?;
                    continue;
                }
                Some(&Axis::Even { first, last }) => even_nodes(first, last, length),
                None => (0..length).map(|index| index as f64).collect(),
            };
            session.upload_values(&names[at], &nodes, &[length])?;
        }
        Ok(names)
    }
}
