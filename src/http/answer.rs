//! Successful responses, each with its statistics.

use crate::budget::Reservation;
use crate::device::Stats;
use crate::ops::File;
use axum::body::Body;
use axum::http::{HeaderValue, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde::Serialize;
use serde_json::Value;
use std::convert::Infallible;

/// Proxies refuse long headers, so the statistics and the result each get half of 2 KiB.
const HEADER_BYTES: usize = 1000;

pub trait Answer {
    /// `memory` covers the response, until it has been sent.
    fn render(self, stats: &Stats, memory: Option<Reservation>) -> Response;
}

impl<T: Serialize> Answer for T {
    fn render(self, stats: &Stats, memory: Option<Reservation>) -> Response {
        #[derive(Serialize)]
        struct WithStats<'a, T> {
            #[serde(flatten)]
            body: T,
            stats: &'a Stats,
        }
        let text = serde_json::to_vec(&WithStats { body: self, stats }).expect("it is plain data");
        let text = match memory {
            Some(memory) => memory.covering(text),
            None => text.into(),
        };
        let json = HeaderValue::from_static("application/json");
        ([(header::CONTENT_TYPE, json)], text).into_response()
    }
}

impl Answer for File {
    fn render(self, stats: &Stats, _: Option<Reservation>) -> Response {
        let length: usize = self.pieces.iter().map(Bytes::len).sum();
        let pieces = futures_util::stream::iter(self.pieces.into_iter().map(Ok::<_, Infallible>));
        let mut response = Response::new(Body::from_stream(pieces));
        let headers = response.headers_mut();
        let binary = HeaderValue::from_static("application/octet-stream");
        headers.insert(header::CONTENT_TYPE, binary);
        headers.insert(header::CONTENT_LENGTH, length.into());
        if let Some(result) = &self.result {
            headers.insert("residuum-result", json_header(result));
        }
        add_stats_header(&mut response, stats);
        response
    }
}

pub fn add_stats_header(response: &mut Response, stats: &Stats) {
    (response.headers_mut()).insert("residuum-stats", json_header(stats));
}

/// An object as JSON. If that is too long, its longest lists are cut, and `truncated` is set.
fn json_header(object: &impl Serialize) -> HeaderValue {
    let mut text = serde_json::to_string(object).expect("it is plain data");
    if text.len() > HEADER_BYTES {
        let mut fields: serde_json::Map<_, _> = serde_json::from_str(&text).expect("an object");
        fields.insert("truncated".into(), true.into());
        while text.len() > HEADER_BYTES {
            let lists = fields.values_mut().filter_map(Value::as_array_mut);
            match lists.max_by_key(|list| list.len()) {
                Some(list) if !list.is_empty() => list.truncate(list.len() / 2),
                _ => break,
            }
            text = serde_json::to_string(&fields).expect("it is plain data");
        }
    }
    text.try_into().expect("JSON has no control characters")
}
