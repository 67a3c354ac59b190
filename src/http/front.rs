//! What every request passes through, on its way in and out.

use super::problem::Problem;
use super::service::Service;
use crate::device::Stats;
use crate::error::Error;
use axum::extract::{MatchedPath, Request, State};
use axum::http::HeaderValue;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use std::time::Instant;
use tower_http::request_id::RequestId;

/// Probes come every few seconds, and would drown the log.
const QUIET_ROUTES: [&str; 3] = ["/healthz", "/readyz", "/metrics"];
const LONGEST_REQUEST_ID: usize = 128;

#[derive(Clone, Copy)]
pub struct Arrived(pub Instant);

pub async fn front(
    State(service): State<&'static Service>,
    mut request: Request,
    next: Next,
) -> Response {
    let arrived = Instant::now();
    let extensions = request.extensions_mut();
    extensions.insert(Arrived(arrived));
    let (route, id) = (extensions.get().cloned(), extensions.get().cloned());
    let method = request.method().clone();
    let mut response = match service.access.screen(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(error) => error.into_response(),
    };

    let stats = response.extensions_mut().remove::<Stats>();
    let stats = stats.unwrap_or_else(|| service.idle_stats(arrived));
    let error = response.extensions_mut().remove::<Error>();
    if let Some(error) = &error {
        Problem::new(error, &stats).write_to(&mut response);
    }
    (response.headers_mut()).insert("server-timing", server_timing(&stats));

    // The route's pattern, since the path itself holds the session's id.
    let route = route.as_ref().map_or("(none)", MatchedPath::as_str);
    (service.metrics).record_request(&method, route, response.status(), arrived.elapsed());
    let id = id.as_ref().map(RequestId::header_value);
    let id = id.and_then(|id| id.to_str().ok()).unwrap_or_default();
    let request_id = &id[..id.len().min(LONGEST_REQUEST_ID)];
    let (status, ms) = (response.status().as_u16(), stats.time_ms.total);
    let (method, code) = (method.as_str(), error.as_ref().map(|e| e.code.name()));
    match error {
        Some(error) if status == 500 => {
            tracing::error!(
                request_id,
                method,
                route,
                status,
                code,
                detail = error.detail
            )
        }
        _ if QUIET_ROUTES.contains(&route) => tracing::debug!(request_id, method, route, status),
        _ => tracing::info!(request_id, method, route, status, code, ms),
    }
    response
}

fn server_timing(stats: &Stats) -> HeaderValue {
    let ms = stats.time_ms;
    let text = format!(
        "queue;dur={}, transfer;dur={}, setup;dur={}, compute;dur={}, total;dur={}",
        ms.queue, ms.transfer, ms.setup, ms.compute, ms.total
    );
    text.try_into().expect("it is ASCII")
}
