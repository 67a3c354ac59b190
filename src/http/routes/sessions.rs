//! Sessions, and the entries of their tables.

use super::Routes;
use super::server::Memory;
use crate::ensure;
use crate::http::exchange::{Caller, Exchange, Reply};
use crate::http::lanes::blocking;
use crate::ops::EntryResponse;
use crate::session::{Report, Row, Session, Totals};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::{Deserialize, Serialize};
use std::time::Duration;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_session))
        .routes(routes!(get_session, delete_session))
        .routes(routes!(get_transfers))
        .routes(routes!(get_entry, delete_entry))
        .routes(routes!(retain_entry))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"idle_timeout_s": 600}))]
struct SessionRequest {
    /// It ends after this long with no call or job. The server's limit is the default.
    idle_timeout_s: Option<f64>,
    /// Bytes of device memory. The key's share is the default, and the most.
    memory_limit: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct NewSessionResponse<'a> {
    /// Keep it secret: on a server with no key, it is all that guards the session.
    id: &'a str,
    /// `cpu` or `cuda:N`.
    device: &'a str,
}

/// Open a session
///
/// A session owns a present table, which lasts until it is deleted or expires, or the server stops.
#[utoipa::path(post, path = "/v1/sessions", tag = "sessions", request_body = Option<SessionRequest>,
    responses((status = 201, description = "The new session", body = NewSessionResponse)))]
async fn create_session(mut caller: Caller) -> Reply {
    let service = caller.service;
    service.ensure_accepting()?;
    let text = caller.text().await?;
    let (request, _) = blocking(|| text.parse::<SessionRequest>())?;
    let longest = service.limits.idle_timeout.as_secs_f64();
    let idle_timeout = request.idle_timeout_s.unwrap_or(longest);
    ensure!(
        idle_timeout > 0.0 && idle_timeout <= longest,
        InvalidValue,
        "idle_timeout_s must be above 0, and at most {longest}"
    );
    let session = service.sessions.open(
        caller.owner,
        request.memory_limit.unwrap_or(u64::MAX),
        Duration::from_secs_f64(idle_timeout),
        &service.limits,
    )?;
    let (id, device) = (&session.id, &service.device.name);
    let response = caller.answer(NewSessionResponse { id, device })?;
    let location = [(header::LOCATION, format!("/v1/sessions/{id}"))];
    Ok((StatusCode::CREATED, location, response).into_response())
}

#[derive(Serialize, ToSchema)]
struct SessionResponse {
    /// The present table, by name.
    entries: Vec<Row>,
    totals: Totals,
    /// The session's quota of device memory.
    memory: Memory,
    /// The ids of its jobs, oldest first.
    jobs: Vec<String>,
}

impl SessionResponse {
    fn of(session: &Session) -> Self {
        let jobs = session
            .jobs
            .lock()
            .iter()
            .map(|job| job.id.to_string())
            .collect();
        Self {
            entries: session.rows(),
            totals: session.history.lock().totals(),
            memory: Memory::from(&*session.budget),
            jobs,
        }
    }
}

/// Show the present table
///
/// Every entry, and the sum of all the calls' statistics.
#[utoipa::path(get, path = "/v1/sessions/{id}", tag = "sessions",
    responses((status = 200, description = "The session", body = SessionResponse)))]
async fn get_session(exchange: Exchange) -> Reply {
    const ROW_BYTES: usize = 256;
    let response = SessionResponse::of(&exchange.session);
    (exchange.caller).answer_at_length(response.entries.len() * ROW_BYTES, response)
}

/// End a session
///
/// Cancels its calls and jobs, and frees its entries.
#[utoipa::path(delete, path = "/v1/sessions/{id}", tag = "sessions",
    responses((status = 200, description = "The session as it was", body = SessionResponse)))]
async fn delete_session(exchange: Exchange) -> Reply {
    let response = exchange.answer(SessionResponse::of(&exchange.session))?;
    blocking(|| exchange.caller.service.sessions.close(&exchange.session));
    Ok(response)
}

/// Report transfers and waste
///
/// What has crossed the bus, by entry and reason, and which of it need not have.
#[utoipa::path(get, path = "/v1/sessions/{id}/transfers", tag = "sessions",
    responses((status = 200, description = "The report", body = Report)))]
async fn get_transfers(exchange: Exchange) -> Reply {
    let report = exchange.session.history.lock().report();
    exchange.answer(report)
}

/// Show an entry
///
/// Its row of the present table. This never waits for a call that uses the entry.
#[utoipa::path(get, path = "/v1/sessions/{id}/entries/{name}", tag = "sessions",
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn get_entry(exchange: Exchange) -> Reply {
    let name = exchange.name();
    exchange.call(|scope| scope.inspect(&name).map(|entry| EntryResponse { entry }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DeleteQuery {
    /// Takes every hold away, and not just one.
    finalize: Option<bool>,
}

/// Take a hold away
///
/// With no hold left, the name goes at once, and the memory once running calls end.
#[utoipa::path(delete, path = "/v1/sessions/{id}/entries/{name}", tag = "sessions",
    params(DeleteQuery),
    responses((status = 200, description = "The entry, with the holds left", body = EntryResponse)))]
async fn delete_entry(mut exchange: Exchange) -> Reply {
    let (name, query) = (exchange.name(), exchange.query::<DeleteQuery>()?);
    let finalize = query.finalize.unwrap_or_default();
    exchange.call(|scope| {
        scope
            .delete(&name, finalize)
            .map(|entry| EntryResponse { entry })
    })
}

/// Add a hold
///
/// The entry then needs one more `DELETE` before it goes.
#[utoipa::path(post, path = "/v1/sessions/{id}/entries/{name}/retain", tag = "sessions",
    responses((status = 200, description = "The entry", body = EntryResponse)))]
async fn retain_entry(exchange: Exchange) -> Reply {
    let name = exchange.name();
    exchange.call(|scope| scope.retain(&name).map(|entry| EntryResponse { entry }))
}
