//! Routes, statuses, limits and access: the only code that knows axum.

mod access;
mod agent;
mod answer;
mod body;
mod exchange;
#[cfg(feature = "fault-injection")]
mod faults;
mod front;
mod lanes;
mod metrics;
mod page;
mod problem;
mod routes;
mod server;
mod service;
mod socket;
mod spec;

pub use access::Key;
pub use server::{Server, Stop, runtime};
pub use service::Settings;
pub use spec::openapi;
