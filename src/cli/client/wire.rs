//! Requests, and the server's refusals as errors.

use crate::cli::Failure;
use serde_json::Value;
use std::fmt;
use std::io::BufReader;
use std::time::Duration;
use ureq::http::Request;
use ureq::{Agent, AsSendBody, Body};

const BUFFER_BYTES: usize = 1 << 20;

/// The server's problem details.
#[derive(Debug)]
pub struct Refusal(pub Value);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [code, detail] = ["code", "detail"].map(|field| self.0[field].as_str().unwrap_or("?"));
        let cure = match code {
            "unauthorized" => ". This command sends $RESIDUUM_API_KEY",
            _ => "",
        };
        write!(
            f,
            "{}{cure} ({code})",
            detail.replace(char::is_control, " ")
        )
    }
}

impl std::error::Error for Refusal {}

#[derive(Clone)]
pub struct Wire {
    agent: Agent,
    url: String,
    key: Option<String>,
}

impl Wire {
    pub fn new(url: &str, key: Option<String>) -> Self {
        let config = Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(10)))
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES);
        Self {
            agent: config.build().into(),
            url: url.trim_end_matches('/').to_owned(),
            key,
        }
    }

    /// The headers and the body of a successful response.
    pub fn send(
        &self,
        method: &str,
        path: &str,
        body: impl AsSendBody,
    ) -> Result<ureq::http::Response<Body>, Failure> {
        let url = &self.url;
        let mut request = Request::builder().method(method).uri(url.clone() + path);
        if let Some(key) = &self.key {
            request = request.header("authorization", format!("Bearer {}", key.trim()));
        }
        let response = (self.agent.run(request.body(body)?)).map_err(|cause| {
            format!("no answer from {url} ({cause}): check that `residuum serve` runs there")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(match parse(response.into_body()) {
            Ok(problem) if problem["code"].is_string() => Refusal(problem).into(),
            _ => format!("{url} answered {status}, and not as a Residuum server does").into(),
        })
    }

    pub fn json(&self, method: &str, path: &str, body: impl AsSendBody) -> Result<Value, Failure> {
        parse(self.send(method, path, body)?.into_body())
    }
}

fn parse(body: Body) -> Result<Value, Failure> {
    let fields: serde_json::Map<_, _> = serde_json::from_reader(BufReader::new(body.into_reader()))
        .map_err(|cause| format!("the answer is not a Residuum server's: {cause}"))?;
    Ok(fields.into())
}
