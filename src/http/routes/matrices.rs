//! Matrices and their products.

use super::{Binary, Routes};
use crate::http::exchange::{Exchange, Reply};
use crate::ops::matrix::{self, MatrixRequest, Matvec, UpdateValues};
use crate::ops::{EntryResponse, ValuesResponse};
use utoipa_axum::routes;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(put_matrix))
        .routes(routes!(put_matrix_file))
        .routes(routes!(update_values))
        .routes(routes!(matvec))
}

/// Write a matrix from JSON
///
/// Checks and analyses CSR, COO or dense operands. The matrix is a snapshot of them.
#[utoipa::path(put, path = "/v1/sessions/{id}/matrices/{name}", tag = "matrices",
    request_body = MatrixRequest,
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn put_matrix(exchange: Exchange) -> Reply {
    let name = exchange.name();
    (exchange.json(|scope, request: MatrixRequest| request.put(scope, &name))).await
}

/// Write a matrix from a file
///
/// Takes Matrix Market, SciPy's sparse npz or a 2-D npy, and streams it to the device.
#[utoipa::path(put, path = "/v1/sessions/{id}/matrices/{name}/file", tag = "matrices",
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn put_matrix_file(exchange: Exchange) -> Reply {
    let name = exchange.name();
    (exchange.stream(move |scope, body| matrix::put_file(scope, &name, body))).await
}

/// Change a matrix's values
///
/// Keeps the pattern and its analysis, and refreshes only numbers.
#[utoipa::path(post, path = "/v1/sessions/{id}/update-values", tag = "matrices",
    request_body = UpdateValues,
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn update_values(exchange: Exchange) -> Reply {
    exchange.operate::<UpdateValues>().await
}

/// Multiply by a matrix
///
/// A x in f64, for one vector or for the columns of a 2-D `x`.
#[utoipa::path(post, path = "/v1/sessions/{id}/matvec", tag = "matrices", request_body = Matvec,
    responses((status = 200, description = "The product", body = ValuesResponse)))]
async fn matvec(exchange: Exchange) -> Reply {
    exchange.operate::<Matvec>().await
}
