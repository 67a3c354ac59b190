//! HAProxy's agent check: each connection is told this replica's weight, and closed.

use super::service::Service;
use std::time::Duration;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;

/// For when no file descriptor is free.
const PAUSE: Duration = Duration::from_millis(100);

pub async fn report_weight(listener: TcpListener, service: &'static Service) {
    loop {
        match listener.accept().await {
            // A line this short fits the socket's buffer, so no peer can hold up the loop.
            Ok((mut stream, _)) => {
                let line = format!("{}%\n", weight(service));
                stream.write_all(line.as_bytes()).await.ok();
            }
            Err(_) => tokio::time::sleep(PAUSE).await,
        }
    }
}

/// The percentage of the device's memory that is free. It is never 0, so that when all replicas
/// are full a client hears why from one of them.
fn weight(service: &Service) -> u64 {
    if service.sessions.count() >= service.limits.sessions {
        return 1;
    }
    let memory = &service.device.memory;
    let free = memory.available() as f64 / memory.limit() as f64;
    ((100.0 * free).round() as u64).max(1)
}
