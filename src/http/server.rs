//! Listening, watching the device, and stopping.

use super::agent::report_weight;
use super::body::{CHUNK_BYTES, Inbound, Parcel};
use super::lanes::Lanes;
use super::routes::router;
use super::service::{Service, Settings};
use super::socket::Connection;
use crate::device::{Device, declare_lost, health};
use crate::error;
use crate::error::Result;
use axum::Router;
use axum::body::Body;
use axum::http::{Request, header};
use futures_util::{Stream, StreamExt};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service as _, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use hyper_util::service::TowerToHyperService;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::{interval, sleep, timeout};

const TICK: Duration = Duration::from_millis(100);
/// With no session for this long, other programs may as well have the memory.
const TICKS_BEFORE_TRIM: u64 = 100;
/// How long last responses get to reach their clients, and probes to see a lost device.
const FAREWELL: Duration = Duration::from_secs(2);
const BACKLOG: u32 = 4096;
const HEADER_BYTES: usize = 64 << 10;
/// They only move bytes. Calls take threads of their own.
const MOST_WORKERS: usize = 8;

/// Each admitted call may block a thread, and the workers must still find one.
pub fn runtime(calls: usize) -> std::io::Result<tokio::runtime::Runtime> {
    let workers = std::thread::available_parallelism()?
        .get()
        .clamp(2, MOST_WORKERS);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .max_blocking_threads(calls + 4 * MOST_WORKERS)
        .enable_all()
        .build()
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stop {
    /// Refuse new sessions and jobs, and stop when the last session ends or at the deadline.
    Drain,
    Now,
}

pub struct Server {
    pub address: SocketAddr,
    listener: TcpListener,
    service: &'static Service,
}

impl Server {
    /// Needs a [`runtime`]. The service lives as long as the process.
    pub fn bind(settings: Settings, device: &'static Device) -> Result<Self> {
        let (wanted, agent) = (settings.listen, settings.agent_listen);
        let service = Box::leak(Box::new(Service::new(settings, device)?));
        let (address, listener) = listen(wanted, "--listen")?;
        if let Some(agent) = agent {
            tokio::spawn(report_weight(listen(agent, "--agent-listen")?.1, service));
        }
        Ok(Self {
            address,
            listener,
            service,
        })
    }

    /// Serves until it is told to stop. It fails if the device is lost.
    pub async fn run(self, stops: impl Stream<Item = Stop>) -> Result<()> {
        let (service, connections) = (self.service, GracefulShutdown::new());
        let router = router(service);
        let calls = service.device.running_calls + service.limits.waiting_calls;
        let lanes: &Lanes = Box::leak(Box::new(Lanes::new(calls)));
        let accept = async {
            loop {
                match self.listener.accept().await {
                    Ok((stream, _)) => {
                        let watcher = connections.watcher();
                        lanes.spawn(converse(
                            stream.into_std(),
                            router.clone(),
                            service,
                            watcher,
                        ));
                    }
                    // Most likely there is no file descriptor free, for now.
                    Err(cause) => {
                        tracing::warn!("cannot accept a connection: {cause}");
                        sleep(TICK).await;
                    }
                }
            }
        };
        let ending = tokio::select! {
            ending = supervise(service, stops) => ending,
            never = accept => never,
        };
        drop(self.listener);
        if ending.is_ok() {
            service.sessions.close_all();
            timeout(FAREWELL, connections.shutdown()).await.ok();
        }
        ending
    }
}

fn listen(wanted: SocketAddr, flag: &str) -> Result<(SocketAddr, TcpListener)> {
    let open = || {
        let socket = match wanted {
            SocketAddr::V4(_) => TcpSocket::new_v4(),
            SocketAddr::V6(_) => TcpSocket::new_v6(),
        }?;
        socket.set_reuseaddr(true)?;
        socket.bind(wanted)?;
        Ok((socket.local_addr()?, socket.listen(BACKLOG)?))
    };
    open().map_err(|cause: std::io::Error| {
        error!(
            InvalidValue,
            "cannot listen on {wanted} ({cause}): pass another {flag}"
        )
    })
}

async fn supervise(service: &'static Service, stops: impl Stream<Item = Stop>) -> Result<()> {
    let (mut stops, mut ticks, mut deadline) = (pin!(stops), interval(TICK), None);
    let mut idle_ticks = 0u64;
    loop {
        tokio::select! {
            Some(stop) = stops.next() => {
                if stop == Stop::Now {
                    return Ok(());
                }
                tracing::info!(sessions = service.sessions.count(), "draining");
                service.draining.store(true, Relaxed);
                deadline.get_or_insert(Instant::now() + service.limits.drain_timeout);
            }
            _ = ticks.tick() => {}
        }
        if service.device.longest_silence() > service.limits.stuck_timeout {
            declare_lost("a call is stuck on the device");
        }
        if let Err(loss) = health() {
            tracing::error!("{loss}");
            sleep(FAREWELL).await;
            return Err(loss);
        }
        service.sessions.close_expired();
        let is_idle = service.sessions.count() + service.calls_admitted() == 0;
        idle_ticks = if is_idle { idle_ticks + 1 } else { 0 };
        if idle_ticks == TICKS_BEFORE_TRIM {
            tokio::task::spawn_blocking(|| service.device.give_back_idle_memory());
        }
        if deadline.is_some_and(|deadline| is_idle || Instant::now() > deadline) {
            return Ok(());
        }
    }
}

/// The stream joins the reactor of whichever thread runs this.
async fn converse(
    stream: std::io::Result<std::net::TcpStream>,
    router: Router,
    service: &'static Service,
    watcher: Watcher,
) {
    let stream = match stream.and_then(TcpStream::from_std) {
        Ok(stream) => stream,
        Err(cause) => return tracing::warn!("cannot accept a connection: {cause}"),
    };
    let (limits, router) = (&service.limits, TowerToHyperService::new(router));
    stream.set_nodelay(true).ok();
    let connection = Connection::new(stream, limits.stall_timeout);
    let socket = connection.socket.clone();
    let handle = service_fn(move |request: Request<Incoming>| {
        let (mut parts, body) = request.into_parts();
        let body = Inbound::new(body, parts.headers.contains_key(header::EXPECT), limits);
        parts.extensions.insert(Parcel(Arc::new(Some(body).into())));
        parts.extensions.insert(socket.clone());
        router.call(Request::from_parts(parts, Body::empty()))
    });
    let conversation = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(limits.header_timeout)
        .max_header_size(HEADER_BYTES)
        .max_buf_size(CHUNK_BYTES)
        .serve_connection(TokioIo::new(connection), handle);
    if let Err(cause) = watcher.watch(conversation).await {
        tracing::debug!("a connection ended early: {cause}");
    }
}
