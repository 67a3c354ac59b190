//! What Prometheus scrapes. Each label's values come from a fixed set, never from a request.

use super::service::Service;
use crate::device::{Direction, Reason, Stats, health};
use crate::error::Code;
use crate::ops::Endings;
use axum::http::{Method, StatusCode};
use prometheus_client::encoding::{EncodeLabelValue, LabelValueEncoder, prometheus_text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use serde::Serialize;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub use prometheus_text::CONTENT_TYPE;

const METHODS: [&str; 5] = ["GET", "HEAD", "PUT", "POST", "DELETE"];

/// A label's name and its value.
type Label<T = &'static str> = [(&'static str, T); 1];
type Route = (Label, Label<String>);
type Way = (Label<Word<Direction>>, Label<Word<Reason>>);

/// An enum as a label's value, spelt as in the API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Word<T>(T);

impl<T: Serialize> EncodeLabelValue for Word<T> {
    fn encode(&self, encoder: &mut LabelValueEncoder) -> std::fmt::Result {
        let word = serde_json::to_value(&self.0).unwrap_or_default();
        word.as_str().unwrap_or("ok").encode(encoder)
    }
}

pub struct Metrics {
    requests: Family<(Route, Label<u16>), Counter>,
    latencies: Family<Route, Histogram>,
    calls: Family<Label<Word<Option<Code>>>, Counter>,
    call_seconds: Family<Label, Counter<f64, AtomicU64>>,
    bytes: Family<Way, Counter>,
    copies: Family<Way, Counter>,
    hits: Counter,
    hit_bytes: Counter,
    launches: Counter,
    solves: Family<(Label, Label), Counter>,
    iterations: Family<(Label, Label), Counter>,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            requests: Family::default(),
            // From 100 µs to 105 s.
            latencies: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(1e-4, 4.0, 11))
            }),
            calls: Family::default(),
            call_seconds: Family::default(),
            bytes: Family::default(),
            copies: Family::default(),
            hits: Counter::default(),
            hit_bytes: Counter::default(),
            launches: Counter::default(),
            solves: Family::default(),
            iterations: Family::default(),
        };
        // An alert on a counter's increase would miss the failure that first creates it.
        let internal = [("outcome", Word(Some(Code::Internal)))];
        metrics.calls.get_or_create_owned(&internal);
        metrics
    }
}

impl Metrics {
    /// `route` is the route's pattern, and `time` runs until the response's headers.
    pub fn record_request(&self, method: &Method, route: &str, status: StatusCode, time: Duration) {
        let method = METHODS.into_iter().find(|known| method == known);
        let route = (
            [("method", method.unwrap_or("other"))],
            [("route", route.to_owned())],
        );
        (self.latencies.get_or_create(&route)).observe(time.as_secs_f64());
        let labels = (route, [("status", status.as_u16())]);
        self.requests.get_or_create(&labels).inc();
    }

    /// A whole run or job counts as one call.
    pub fn record_call(&self, failure: Option<Code>, stats: &Stats) {
        (self.calls.get_or_create(&[("outcome", Word(failure))])).inc();
        let ms = stats.time_ms;
        for (phase, ms) in [
            ("queue", ms.queue),
            ("transfer", ms.transfer),
            ("setup", ms.setup),
            ("compute", ms.compute),
        ] {
            (self.call_seconds.get_or_create(&[("phase", phase)])).inc_by(ms / 1e3);
        }
        for transfer in &stats.transfers {
            let way = (
                [("direction", Word(transfer.direction))],
                [("reason", Word(transfer.reason))],
            );
            self.bytes.get_or_create(&way).inc_by(transfer.bytes);
            self.copies.get_or_create(&way).inc_by(transfer.copies);
        }
        self.hits.inc_by(stats.present.hits);
        self.hit_bytes.inc_by(stats.present.bytes);
        self.launches.inc_by(stats.kernel_launches);
    }

    pub fn record_solves(&self, endings: &Endings) {
        for (&(method, ending), &(solves, iterations)) in endings {
            let labels = ([("method", method)], [("ending", ending)]);
            self.solves.get_or_create(&labels).inc_by(solves);
            self.iterations.get_or_create(&labels).inc_by(iterations);
        }
    }

    fn list(&self, page: &mut Page) {
        page.add("http_requests", "Responses", &self.requests);
        let help = "The time from a request's headers to its response's";
        page.add("http_request_duration_seconds", help, &self.latencies);
        let help = "Calls, runs and jobs that have ended, as ok or by error code";
        page.add("calls", help, &self.calls);
        page.add("call_seconds", "Their time", &self.call_seconds);
        let help = "Bytes copied between host and device";
        page.add("transfer_bytes", help, &self.bytes);
        page.add("transfers", "Copies between host and device", &self.copies);
        let help = "Operands found in a present table";
        page.add("present_hits", help, &self.hits);
        let help = "What copying those operands in would have cost";
        page.add("present_bytes", help, &self.hit_bytes);
        page.add("kernel_launches", "CUDA kernels launched", &self.launches);
        page.add("solves", "Systems solved or given up", &self.solves);
        page.add("solver_iterations", "Their iterations", &self.iterations);
    }
}

/// One scrape's registry. Clones of a metric share its values.
struct Page(Registry);

impl Page {
    fn add(&mut self, name: &str, help: &str, metric: &(impl Metric + Clone)) {
        self.0.register(name, help, metric.clone());
    }

    fn gauge(&mut self, name: &str, help: &str, value: usize) {
        self.0.register(name, help, ConstGauge::new(value as u64));
    }
}

/// The counters so far, and the server's state now.
pub fn render(service: &Service) -> String {
    let (device, mut page) = (service.device, Page(Registry::with_prefix("residuum")));
    service.metrics.list(&mut page);

    let [used, limit]: [Family<Label, Gauge<u64, AtomicU64>>; 2] = Default::default();
    for (memory, budget) in [("device", &device.memory), ("host", &device.host_memory)] {
        let labels = [("memory", memory)];
        used.get_or_create(&labels).set(budget.used());
        limit.get_or_create(&labels).set(budget.limit());
    }
    page.add("memory_used_bytes", "Memory that is reserved", &used);
    page.add("memory_limit_bytes", "Memory that may be reserved", &limit);

    let (running, waiting) = device.load();
    page.gauge("sessions", "Open sessions", service.sessions.count());
    page.gauge("calls_running", "Calls that have a turn", running);
    page.gauge("calls_waiting", "Calls that wait for a turn", waiting);
    let (draining, healthy) = (service.draining.load(Relaxed), health().is_ok());
    page.gauge("draining", "1 after SIGTERM", draining.into());
    page.gauge("device_healthy", "0 once it is lost", healthy.into());

    let mut text = String::new();
    prometheus_text::encode(&mut text, &page.0).expect("a String takes any text");
    text
}
