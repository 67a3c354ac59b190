//! The server itself: probes, facts and the spec.

use super::Routes;
use crate::budget::Budget;
use crate::device::health;
use crate::http::answer::Answer;
use crate::http::exchange::{Caller, Reply};
use crate::http::metrics;
use crate::http::service::Service;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use serde::Serialize;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;
use utoipa::ToSchema;
use utoipa_axum::routes;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(check_health))
        .routes(routes!(check_ready))
        .routes(routes!(get_info))
}

pub async fn spec() -> impl IntoResponse {
    static TEXT: LazyLock<String> = LazyLock::new(crate::http::openapi);
    ([(CONTENT_TYPE, "application/json")], TEXT.as_str())
}

pub async fn scrape(caller: Caller) -> impl IntoResponse {
    let text = metrics::render(caller.service);
    ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text)
}

#[derive(Serialize, ToSchema)]
struct HealthResponse {
    /// Always `ok`.
    status: &'static str,
}

fn healthy(service: &Service) -> Reply {
    Ok(HealthResponse { status: "ok" }.render(&service.idle_stats(Instant::now()), None))
}

/// Check that the device works
///
/// Fails with `device_lost` once the server needs a restart. It needs no key.
#[utoipa::path(get, path = "/healthz", tag = "server",
    responses((status = 200, description = "The device works", body = HealthResponse)))]
async fn check_health(State(service): State<&'static Service>) -> Reply {
    health()?;
    healthy(service)
}

/// Check that new sessions are welcome
///
/// Fails with `draining` or `device_lost`. It needs no key.
#[utoipa::path(get, path = "/readyz", tag = "server",
    responses((status = 200, description = "New sessions are welcome", body = HealthResponse)))]
async fn check_ready(State(service): State<&'static Service>) -> Reply {
    service.ensure_accepting()?;
    healthy(service)
}

/// Bytes of memory.
#[derive(Serialize, ToSchema)]
pub struct Memory {
    limit: u64,
    used: u64,
    /// The most that was ever in use.
    peak: u64,
}

impl From<&Budget> for Memory {
    fn from(budget: &Budget) -> Self {
        Self {
            limit: budget.limit(),
            used: budget.used(),
            peak: budget.peak(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct InfoResponse {
    version: &'static str,
    replica: &'static str,
    /// `cpu` or `cuda:N`.
    device: &'static str,
    /// The GPU's model.
    #[serde(skip_serializing_if = "Option::is_none")]
    model: Option<&'static str>,
    /// The device's.
    memory: Memory,
    /// The caller's key's share of the device's.
    key_memory: Memory,
    host_memory: Memory,
    sessions: usize,
    running_calls: usize,
    waiting_calls: usize,
    draining: bool,
}

/// Describe the server
///
/// Its device, its memory and its load.
#[utoipa::path(get, path = "/v1/info", tag = "server",
    responses((status = 200, description = "The server as it is now", body = InfoResponse)))]
async fn get_info(caller: Caller) -> Reply {
    let (service, device) = (caller.service, caller.service.device);
    let (running_calls, waiting_calls) = device.load();
    caller.answer(InfoResponse {
        version: env!("CARGO_PKG_VERSION"),
        replica: &service.replica,
        device: &device.name,
        model: device.gpu().map(|gpu| gpu.model.as_str()),
        memory: Memory::from(&*device.memory),
        key_memory: Memory::from(&**caller.owner),
        host_memory: Memory::from(&*device.host_memory),
        sessions: service.sessions.count(),
        running_calls,
        waiting_calls,
        draining: service.draining.load(Relaxed),
    })
}
