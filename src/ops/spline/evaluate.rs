//! `evaluate`, `interpolate` and `integrate`.

use super::arrays;
use super::per_axis::{PerAxis, Period, rules};
use crate::bail;
use crate::error::Result;
use crate::ops::{Operand, Operation, Scope, Uses, Values, ValuesResponse};
use crate::session::{Kind, Name};
use crate::spline::{Boundary, Method, Outside, Points, Query, Spline, ensure_rank};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct EvaluateResponse {
    /// The points' axes, one for `derivatives` if that was given, and the component axes. It is
    /// absent if it stayed on the device under `out`.
    #[serde(skip_serializing_if = "Option::is_none")]
    values: Option<Values>,
    /// How many points were outside the domain. One with a NaN coordinate is not counted.
    points_outside: u64,
}

/// Defines a request with these fields, and then those that say where and what to evaluate. Serde
/// cannot both flatten a struct and refuse unknown fields.
macro_rules! asking_request {
    ($(#[$attribute:meta])* $name:ident { $($fields:tt)* }) => {
        #[derive(Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        $(#[$attribute])*
        pub struct $name {
            $($fields)*
            /// Shape (m, d), or (m) for one axis. Give this, `coordinates` or `grid`.
            points: Option<Operand>,
            /// An operand for each axis, all of one shape.
            #[schema(min_items = 1, max_items = 6)]
            coordinates: Option<Vec<Operand>>,
            /// A flat list for each axis. The points are all their crossings.
            #[schema(min_items = 1, max_items = 6)]
            grid: Option<Vec<Operand>>,
            /// Lists of one order for each axis, such as `[[0, 0], [1, 0]]`.
            #[schema(min_items = 1, max_items = 256)]
            derivatives: Option<Vec<Vec<u32>>>,
            /// `error` by default.
            outside: Option<Outside>,
            /// Keeps the result on the device under this name.
            out: Option<Name>,
        }

        impl $name {
            fn asking(&self) -> Asking<'_> {
                Asking {
                    points: self.points.as_ref(),
                    coordinates: self.coordinates.as_deref(),
                    grid: self.grid.as_deref(),
                    derivatives: self.derivatives.as_deref(),
                    outside: self.outside.unwrap_or_default(),
                    out: self.out.as_ref(),
                }
            }
        }
    };
}

struct Asking<'a> {
    points: Option<&'a Operand>,
    coordinates: Option<&'a [Operand]>,
    grid: Option<&'a [Operand]>,
    derivatives: Option<&'a [Vec<u32>]>,
    outside: Outside,
    out: Option<&'a Name>,
}

impl<'a> Asking<'a> {
    fn uses(&self, uses: &mut Uses<'a>) {
        let lists = self.coordinates.into_iter().chain(self.grid);
        uses.read(self.points).read(lists.flatten()).write(self.out);
    }

    fn answer(&self, scope: &mut Scope, spline: &Spline) -> Result<EvaluateResponse> {
        let (call, rank) = (scope.call, spline.rank());
        let query = Query::new(spline, self.derivatives, self.outside)?;
        let check_out = |points: &[usize]| scope.check_out(self.out, &query.result_shape(points)?);
        let at = |points: Points| {
            check_out(points.shape())?;
            spline.at_points(call, &query, &points)
        };
        let (result, points_outside) = match (self.points, self.coordinates, self.grid) {
            (Some(points), None, None) => at(Points::from_rows(
                call,
                scope.array(points, "points")?,
                rank,
            )?)?,
            (None, Some(columns), None) => {
                let columns = arrays(scope, columns, "coordinates")?;
                at(Points::from_columns(call, columns, rank)?)?
            }
            (None, None, Some(grid)) => {
                let axes = arrays(scope, grid, "grid")?;
                check_out(&spline.grid_shape(&axes)?)?;
                spline.on_grid(call, &query, &axes)?
            }
            _ => bail!(
                BadRequest,
                "give exactly one of `points`, `coordinates` and `grid`"
            ),
        };
        Ok(EvaluateResponse {
            values: scope.deliver(result, self.out, "values")?,
            points_outside,
        })
    }
}

asking_request! {
    /// A resident spline's values, or derivatives, at some points.
    #[schema(as = EvaluateRequest, example = json!({"spline": "s", "points": [0.5, 1.5]}))]
    Evaluate {
        spline: Name,
    }
}

impl Operation for Evaluate {
    type Output = EvaluateResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        self.asking().uses(uses.entry(&self.spline));
    }

    fn run(&self, scope: &mut Scope) -> Result<EvaluateResponse> {
        let spline = scope.resident::<Spline>(&self.spline, Kind::Spline)?;
        self.asking().answer(scope, &spline)
    }
}

asking_request! {
    /// A table's values between its nodes. The fit is cached under `values`, if that is a name.
    #[schema(as = InterpolateRequest,
        example = json!({"values": [0, 1, 8, 27], "axes": [[0, 1, 2, 3]], "points": [0.5, 1.5]}))]
    Interpolate {
        /// One axis for each of `axes`, then any component axes.
        values: Operand,
        /// The nodes of each axis, which strictly ascend or strictly descend.
        #[schema(min_items = 1, max_items = 6)]
        axes: Vec<Operand>,
        /// `cubic` by default.
        method: Option<Method>,
        /// `not-a-knot` by default. For `nearest`, `linear` and `pchip` only `periodic` matters.
        #[schema(inline)]
        boundary: Option<PerAxis<Boundary>>,
        /// For a periodic axis whose last node does not repeat the first. In a list, 0 is none.
        #[schema(inline, value_type = Option<PerAxis<f64>>)]
        period: Option<PerAxis<Period>>,
    }
}

impl Operation for Interpolate {
    type Output = EvaluateResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        (self.asking()).uses(uses.read([&self.values]).read(&self.axes));
    }

    fn run(&self, scope: &mut Scope) -> Result<EvaluateResponse> {
        ensure_rank(self.axes.len(), "axes")?;
        let (call, method) = (scope.call, self.method.unwrap_or_default());
        let degrees = vec![Some(method.degree()); self.axes.len()];
        let rules = rules(degrees, self.boundary.as_ref(), self.period.as_ref())?;
        let ends = (rules.iter()).map(|rule| (rule.boundary, rule.period.map(f64::to_bits)));
        let sources: Vec<_> = [&self.values].into_iter().chain(&self.axes).collect();
        let spline = scope.cached(&sources, (method, Vec::from_iter(ends)), || {
            let values = scope.array(&self.values, "values")?;
            let axes = arrays(scope, &self.axes, "axes")?;
            call.setup(|| Spline::fit(call, &values, &axes, &rules, Some(method)))
        })?;
        self.asking().answer(scope, &spline)
    }
}

/// The exact integral of each of a spline's components over a box.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = IntegrateRequest, example = json!({"spline": "s", "lower": [0], "upper": [2]}))]
pub struct Integrate {
    spline: Name,
    /// A number for each axis, by default where the domain starts.
    lower: Option<Vec<f64>>,
    /// A number for each axis, by default where the domain ends. Each that is below its `lower`
    /// changes the sign. On a periodic axis the box may span any number of periods.
    upper: Option<Vec<f64>>,
    /// Keeps the result on the device under this name.
    out: Option<Name>,
}

impl Operation for Integrate {
    type Output = ValuesResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.entry(&self.spline).write(&self.out);
    }

    fn run(&self, scope: &mut Scope) -> Result<ValuesResponse> {
        let spline = scope.resident::<Spline>(&self.spline, Kind::Spline)?;
        scope.check_out(self.out.as_ref(), spline.value_shape())?;
        let integral =
            spline.integrate(scope.call, self.lower.as_deref(), self.upper.as_deref())?;
        let values = scope.deliver(integral, self.out.as_ref(), "values")?;
        Ok(ValuesResponse { values })
    }
}
