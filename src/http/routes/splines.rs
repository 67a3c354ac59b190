//! Splines and interpolation.

use super::{Binary, Routes};
use crate::http::exchange::{Exchange, Reply};
use crate::ops::spline::{
    self, Evaluate, EvaluateQuery, EvaluateResponse, Fit, Integrate, Interpolate, Smooth,
    SmoothResponse, SplineRequest,
};
use crate::ops::{EntryResponse, ValuesResponse};
use utoipa_axum::routes;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(fit))
        .routes(routes!(smooth))
        .routes(routes!(evaluate))
        .routes(routes!(interpolate))
        .routes(routes!(integrate))
        .routes(routes!(put_spline))
        .routes(routes!(get_spline_file))
        .routes(routes!(evaluate_file))
}

/// Fit a spline to a table
///
/// Solves exactly for the coefficients, which stay on the device. The spline is a snapshot.
#[utoipa::path(post, path = "/v1/sessions/{id}/fit", tag = "splines", request_body = Fit,
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn fit(exchange: Exchange) -> Reply {
    exchange.operate::<Fit>().await
}

/// Fit a spline to scattered samples
///
/// A smoothing least-squares fit on 1 to 3 axes, which CG solves on the device.
#[utoipa::path(post, path = "/v1/sessions/{id}/smooth", tag = "splines", request_body = Smooth,
    responses((status = 200, description = "The entry", body = SmoothResponse)))]
async fn smooth(exchange: Exchange) -> Reply {
    exchange.operate::<Smooth>().await
}

/// Evaluate a spline
///
/// Values or derivatives, at scattered points or on a grid.
#[utoipa::path(post, path = "/v1/sessions/{id}/evaluate", tag = "splines", request_body = Evaluate,
    responses((status = 200, description = "The values", body = EvaluateResponse)))]
async fn evaluate(exchange: Exchange) -> Reply {
    exchange.operate::<Evaluate>().await
}

/// Interpolate a table
///
/// Fits and evaluates in one call. The fit is kept until the values or an axis change.
#[utoipa::path(post, path = "/v1/sessions/{id}/interpolate", tag = "splines",
    request_body = Interpolate,
    responses((status = 200, description = "The values", body = EvaluateResponse)))]
async fn interpolate(exchange: Exchange) -> Reply {
    exchange.operate::<Interpolate>().await
}

/// Integrate a spline
///
/// The exact integral over a box, by default the whole domain.
#[utoipa::path(post, path = "/v1/sessions/{id}/integrate", tag = "splines",
    request_body = Integrate,
    responses((status = 200, description = "The integral", body = ValuesResponse)))]
async fn integrate(exchange: Exchange) -> Reply {
    exchange.operate::<Integrate>().await
}

/// Write a spline from knots and coefficients
///
/// They are those of SciPy's `NdBSpline`. The spline is a snapshot of them.
#[utoipa::path(put, path = "/v1/sessions/{id}/splines/{name}", tag = "splines",
    request_body = SplineRequest,
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn put_spline(exchange: Exchange) -> Reply {
    let name = exchange.name();
    (exchange.json(|scope, request: SplineRequest| request.put(scope, &name))).await
}

/// Read a spline as an npz
///
/// Its members are `knots_0`, `knots_1` and so on, `coefficients`, `degree` and `periodic`.
#[utoipa::path(get, path = "/v1/sessions/{id}/splines/{name}/file", tag = "splines",
    responses((status = 200, description = "npz", body = inline(Binary),
        content_type = "application/octet-stream")))]
async fn get_spline_file(exchange: Exchange) -> Reply {
    let name = exchange.name();
    exchange.call(|scope| spline::get_file(scope, &name))
}

/// Evaluate a spline from npy to npy
///
/// Takes points of shape (m, d), and works on them as they arrive, so the batch may be larger than
/// the session's memory. The header `Residuum-Result` has `points_outside`.
#[utoipa::path(post, path = "/v1/sessions/{id}/splines/{name}/evaluate", tag = "splines",
    params(EvaluateQuery),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "npy", body = inline(Binary),
        content_type = "application/octet-stream")))]
async fn evaluate_file(mut exchange: Exchange) -> Reply {
    let (name, query) = (exchange.name(), exchange.query::<EvaluateQuery>()?);
    (exchange.stream(move |scope, body| query.evaluate(scope, &name, body))).await
}
