//! `smooth`: the least-squares fit to scattered samples.

use super::arrays;
use super::per_axis::{PerAxis, rules};
use crate::error::Result;
use crate::ops::{Operand, Operation, Scope, Uses};
use crate::session::{Name, Row};
use crate::spline::{Points, Scatter, Smoothing, Spline};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use utoipa::ToSchema;

/// The spline s that minimises the sum of `weights` times (s(`points`) − `values`)², plus
/// `smoothing` times the integral of its squared second derivatives.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = SmoothRequest, example = json!({"points": [0.1, 0.9, 1.4, 2.2, 2.9],
    "values": [0, 1, 3, 10, 24], "axes": [[0, 1.5, 3]], "smoothing": 0.01, "out": "s"}))]
pub struct Smooth {
    /// Shape (m, d), or (m) for one axis.
    points: Operand,
    /// Shape (m), and then any component axes.
    values: Operand,
    /// Shape (m), and not negative. 1 by default.
    weights: Option<Operand>,
    /// On each axis, where the spline's pieces meet. The ends must enclose the points.
    #[schema(min_items = 1, max_items = 3)]
    axes: Vec<Operand>,
    /// From 0 to 3, and 3 by default: one value, or one for each axis.
    #[schema(inline)]
    degree: Option<PerAxis<u32>>,
    /// 0 by default. More than that needs degree 2 or 3.
    smoothing: Option<f64>,
    /// The relative residual at which CG stops. By default 1e-12, or as near as rounding allows
    /// if that is within 1e-6.
    rtol: Option<f64>,
    /// The spline's name.
    out: Name,
}

#[derive(Serialize, ToSchema)]
pub struct SmoothResponse {
    entry: Row,
    /// Those of CG, for the component that took the most.
    iterations: u64,
    /// That of the normal equations, for the worst component.
    relative_residual: f64,
}

impl Operation for Smooth {
    type Output = SmoothResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.read([&self.points, &self.values]).read(&self.weights);
        uses.read(&self.axes).write([&self.out]);
    }

    fn run(&self, scope: &mut Scope) -> Result<SmoothResponse> {
        scope.check_replaceable(&self.out)?;
        let (call, breaks) = (scope.call, arrays(scope, &self.axes, "axes")?);
        let degrees = PerAxis::spread(self.degree.as_ref(), breaks.len(), "degree")?;
        let scatter = Scatter {
            points: Points::from_rows(call, scope.array(&self.points, "points")?, breaks.len())?,
            values: scope.array(&self.values, "values")?,
            weights: (self.weights.as_ref().map(|w| scope.array(w, "weights"))).transpose()?,
        };
        let smoothing = Smoothing {
            breaks,
            degrees: Vec::from_iter(rules(degrees, None, None)?.iter().map(|rule| rule.degree)),
            amount: self.smoothing.unwrap_or(0.0),
            rtol: self.rtol,
        };
        let (spline, outcome) = Spline::smooth(call, &scatter, &smoothing)?;
        scope.count_solve("cg", outcome.status.name(), outcome.iterations);
        Ok(SmoothResponse {
            entry: scope.publish(&self.out, Arc::new(spline))?,
            iterations: outcome.iterations,
            relative_residual: outcome.relative_residual,
        })
    }
}
