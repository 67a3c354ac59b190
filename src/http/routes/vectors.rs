//! Work on arrays.

use super::Routes;
use crate::http::exchange::{Exchange, Reply};
use crate::ops::ValuesResponse;
use crate::ops::vector::{Combine, Dot};
use utoipa_axum::routes;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(dot)).routes(routes!(combine))
}

/// Dot product
///
/// Sums x times y in f64, in a fixed order. The operands have one shape.
#[utoipa::path(post, path = "/v1/sessions/{id}/dot", tag = "arrays", request_body = Dot,
    responses((status = 200, description = "The sum", body = ValuesResponse)))]
async fn dot(exchange: Exchange) -> Reply {
    exchange.operate::<Dot>().await
}

/// Linear combination
///
/// The sum of `scale * array / over` for each term, plus `offset`. Scalars may stay on the device.
#[utoipa::path(post, path = "/v1/sessions/{id}/combine", tag = "arrays", request_body = Combine,
    responses((status = 200, description = "The combination", body = ValuesResponse)))]
async fn combine(exchange: Exchange) -> Reply {
    exchange.operate::<Combine>().await
}
