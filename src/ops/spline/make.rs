//! `fit`, and splines as knots and coefficients.

use super::arrays;
use super::per_axis::{PerAxis, Period, rules};
use crate::device::{Download, Reason};
use crate::dtype::DType;
use crate::error::Result;
use crate::formats::{npy, npz};
use crate::ops::{EntryResponse, File, Operand, Operation, Scope, Uses};
use crate::session::{Kind, Name};
use crate::spline::{Boundary, Spline};
use serde::Deserialize;
use std::sync::Arc;
use utoipa::ToSchema;

/// The spline that takes `values` at the crossings of `axes`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = FitRequest, example = json!({"values": [0, 1, 8, 27], "axes": [[0, 1, 2, 3]], "out": "s"}))]
pub struct Fit {
    /// One axis for each of `axes`, then any component axes.
    values: Operand,
    /// The nodes of each axis, which strictly ascend or strictly descend.
    #[schema(min_items = 1, max_items = 6)]
    axes: Vec<Operand>,
    /// From 0 to 7, and 3 by default: one value, or one for each axis.
    #[schema(inline)]
    degree: Option<PerAxis<u32>>,
    /// `not-a-knot` by default.
    #[schema(inline)]
    boundary: Option<PerAxis<Boundary>>,
    /// For a periodic axis whose last node does not repeat the first. In a list, 0 is none.
    #[schema(inline, value_type = Option<PerAxis<f64>>)]
    period: Option<PerAxis<Period>>,
    /// The spline's name.
    out: Name,
}

impl Operation for Fit {
    type Output = EntryResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        (uses.read([&self.values]).read(&self.axes)).write([&self.out]);
    }

    fn run(&self, scope: &mut Scope) -> Result<EntryResponse> {
        scope.check_replaceable(&self.out)?;
        let axes = arrays(scope, &self.axes, "axes")?;
        let degrees = PerAxis::spread(self.degree.as_ref(), axes.len(), "degree")?;
        let rules = rules(degrees, self.boundary.as_ref(), self.period.as_ref())?;
        let values = scope.array(&self.values, "values")?;
        let spline = Spline::fit(scope.call, &values, &axes, &rules, None)?;
        let entry = scope.publish(&self.out, Arc::new(spline))?;
        Ok(EntryResponse { entry })
    }
}

/// A spline as SciPy's `NdBSpline` takes it.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"knots": [[0, 0, 1, 2, 2]], "coefficients": [1, 3, 2], "degree": 1}))]
pub struct SplineRequest {
    /// The knots of each axis, which never fall, and may repeat.
    #[schema(min_items = 1, max_items = 6)]
    knots: Vec<Operand>,
    /// On each axis as many as the knots, less the degree, less 1. Then any component axes.
    coefficients: Operand,
    // From 0 to 7. As a doc comment, this would make utoipa demand an object as well.
    #[schema(inline)]
    degree: PerAxis<u32>,
    /// Whether points wrap round the domain. False by default.
    #[schema(inline)]
    periodic: Option<PerAxis<bool>>,
}

impl SplineRequest {
    pub fn put(&self, scope: &mut Scope, name: &Name) -> Result<EntryResponse> {
        let mut uses = Uses::default();
        scope.acquire((uses.read([&self.coefficients]).read(&self.knots)).write([name]))?;
        scope.check_replaceable(name)?;
        let knots = arrays(scope, &self.knots, "knots")?;
        let degrees = PerAxis::spread(Some(&self.degree), knots.len(), "degree")?;
        let periodic = PerAxis::spread(self.periodic.as_ref(), knots.len(), "periodic")?;
        let boundaries = periodic.into_iter().map(|periodic| match periodic {
            Some(true) => Boundary::Periodic,
            _ => Boundary::default(),
        });
        let rules = rules(degrees, Some(&PerAxis::Each(boundaries.collect())), None)?;
        let coefficients = scope.array(&self.coefficients, "coefficients")?;
        let spline = Spline::from_parts(scope.call, &knots, coefficients, &rules)?;
        let entry = scope.publish(name, Arc::new(spline))?;
        Ok(EntryResponse { entry })
    }
}

/// An npz of `knots_0`, `knots_1`, …, `coefficients`, `degree` and `periodic`.
pub fn get_file(scope: &mut Scope, name: &Name) -> Result<File> {
    scope.acquire(Uses::default().entry(name))?;
    let spline = scope.resident::<Spline>(name, Kind::Spline)?;
    let member = |name: &str, dtype, shape: &[usize], data| npz::Member {
        name: name.to_owned(),
        header: npy::header(dtype, shape, false),
        data,
    };
    let mut members = Vec::new();
    for axis in 0..spline.rank() {
        let (knots, mut download) = (spline.knots(axis), Download::new(scope.call));
        download.append(knots, "knots", Reason::Download)?;
        let name = format!("knots_{axis}");
        members.push(member(
            &name,
            DType::F64,
            &[knots.len()],
            download.finish()?,
        ));
    }
    let table = spline.coefficients();
    let data = scope.send(table, "coefficients", Reason::Download)?;
    members.push(member("coefficients", table.dtype(), table.shape(), data));
    let periodic = spline.periodic().into_iter().map(usize::from).collect();
    for (name, numbers) in [("degree", spline.degrees()), ("periodic", periodic)] {
        let bytes = numbers.iter().flat_map(|&n| (n as i64).to_le_bytes());
        members.push(member(
            name,
            DType::I64,
            &[spline.rank()],
            vec![bytes.collect()],
        ));
    }
    Ok(npz::write(members).into())
}
