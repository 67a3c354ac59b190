//! Solving linear systems.

use super::{Binary, Routes};
use crate::http::exchange::{Exchange, Reply};
use crate::ops::solve::{Prepare, PrepareResponse, Solve, SolveQuery, SolveResponse};
use utoipa_axum::routes;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(solve))
        .routes(routes!(solve_file))
        .routes(routes!(prepare))
}

/// Solve A x = b
///
/// `converged` rests on the residual recomputed in f64 from x as returned. Any other ending is the
/// error `not_converged`, with its `reason` and these figures under `result`.
#[utoipa::path(post, path = "/v1/sessions/{id}/solve", tag = "solving", request_body = Solve,
    responses((status = 200, description = "The solution and its figures", body = SolveResponse)))]
async fn solve(exchange: Exchange) -> Reply {
    exchange.operate::<Solve>().await
}

/// Solve for a right-hand side in a file
///
/// Takes b as npy, and returns x as npy, in one round trip.
#[utoipa::path(post, path = "/v1/sessions/{id}/matrices/{name}/solve", tag = "solving",
    params(SolveQuery),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "x as npy", body = inline(Binary),
        content_type = "application/octet-stream",
        headers(("Residuum-Result" = String, description = "The figures of `solve`, as JSON")))))]
async fn solve_file(mut exchange: Exchange) -> Reply {
    let (name, query) = (exchange.name(), exchange.query()?);
    (exchange.stream(move |scope, body| crate::ops::solve::solve_file(scope, &name, query, body)))
        .await
}

/// Set a matrix up for many solves
///
/// Builds a preconditioner now. `auto` then uses it, after `update-values` too, and the same solve
/// repeats bit for bit.
#[utoipa::path(post, path = "/v1/sessions/{id}/prepare", tag = "solving", request_body = Prepare,
    responses((status = 200, description = "The choice, and the entry", body = PrepareResponse)))]
async fn prepare(exchange: Exchange) -> Reply {
    exchange.operate::<Prepare>().await
}
