//! Arrays, views and groups.

use super::{Binary, Routes};
use crate::http::exchange::{Exchange, Reply};
use crate::ops::arrays::{self, ArrayRequest, ArrayResponse, FileQuery, ViewRequest, WindowQuery};
use crate::ops::{EntryResponse, groups};
use utoipa_axum::routes;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(put_array, get_array))
        .routes(routes!(put_array_file, get_array_file))
        .routes(routes!(put_view))
        .routes(routes!(put_group_file, get_group_file))
}

/// Write an array from JSON
///
/// Replaces the entry's values. A window or a view is written in place, in its own dtype.
#[utoipa::path(put, path = "/v1/sessions/{id}/arrays/{name}", tag = "arrays",
    params(WindowQuery), request_body = ArrayRequest,
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn put_array(mut exchange: Exchange) -> Reply {
    let (name, WindowQuery { window }) = (exchange.name(), exchange.query()?);
    (exchange.json(|scope, request| arrays::put(scope, &name, window.as_ref(), request))).await
}

/// Read an array as JSON
///
/// All of an array or a view, or a window of it.
#[utoipa::path(get, path = "/v1/sessions/{id}/arrays/{name}", tag = "arrays", params(WindowQuery),
    responses((status = 200, description = "The values and the entry", body = ArrayResponse)))]
async fn get_array(mut exchange: Exchange) -> Reply {
    let (name, WindowQuery { window }) = (exchange.name(), exchange.query()?);
    exchange.call(|scope| arrays::get(scope, &name, window.as_ref()))
}

/// Write an array from a file
///
/// Takes npy, Matrix Market, CSV or raw bytes, and streams them to the device.
#[utoipa::path(put, path = "/v1/sessions/{id}/arrays/{name}/file", tag = "arrays",
    params(FileQuery),
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn put_array_file(mut exchange: Exchange) -> Reply {
    let (name, query) = (exchange.name(), exchange.query::<FileQuery>()?);
    exchange
        .stream(move |scope, body| query.put(scope, &name, body))
        .await
}

/// Read an array as a file
///
/// All of an array or a view, or a window of it, as npy or raw bytes.
#[utoipa::path(get, path = "/v1/sessions/{id}/arrays/{name}/file", tag = "arrays",
    params(FileQuery),
    responses((status = 200, description = "npy, or raw bytes", body = inline(Binary),
        content_type = "application/octet-stream")))]
async fn get_array_file(mut exchange: Exchange) -> Reply {
    let (name, query) = (exchange.name(), exchange.query::<FileQuery>()?);
    exchange.call(|scope| query.get(scope, &name))
}

/// Make a view
///
/// A view always shows its parent's current values, and serves wherever an array does.
#[utoipa::path(put, path = "/v1/sessions/{id}/views/{name}", tag = "arrays",
    request_body = ViewRequest,
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn put_view(exchange: Exchange) -> Reply {
    let name = exchange.name();
    exchange
        .json(|scope, request: ViewRequest| request.put(scope, &name))
        .await
}

/// Write a group from an npz
///
/// Its arrays become present as `group.member`, all or none.
#[utoipa::path(put, path = "/v1/sessions/{id}/groups/{name}/file", tag = "arrays",
    request_body(content = inline(Binary), content_type = "application/octet-stream"),
    responses((status = 200, description = "The group's entry", body = EntryResponse)))]
async fn put_group_file(exchange: Exchange) -> Reply {
    let name = exchange.name();
    exchange
        .stream(move |scope, body| groups::put(scope, &name, body))
        .await
}

/// Read a group as an npz
///
/// All its members, as they are at one instant.
#[utoipa::path(get, path = "/v1/sessions/{id}/groups/{name}/file", tag = "arrays",
    responses((status = 200, description = "npz", body = inline(Binary),
        content_type = "application/octet-stream")))]
async fn get_group_file(exchange: Exchange) -> Reply {
    let name = exchange.name();
    exchange.call(|scope| groups::get(scope, &name))
}
