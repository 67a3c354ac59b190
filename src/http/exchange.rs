//! The one extractor of a session's routes: it reads the request, and runs the call.

use super::answer::Answer;
use super::body::{Inbound, Parcel};
use super::front::Arrived;
use super::lanes::blocking;
use super::service::{Errand, Service};
use super::socket::Socket;
use crate::budget::Reservation;
use crate::error::{Code, Error, Result};
use crate::formats::{Codec, ReadLimits, inflate};
use crate::ops::{Condition, Operation, Scope, Tags};
use crate::session::{Active, Name, Owner};
use crate::{bail, ensure, error};
use axum::extract::{FromRequestParts, MatchedPath, RawPathParams};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use serde::de::DeserializeOwned;
use std::io::Read;
use std::time::Instant;
use tokio::task::spawn_blocking;

pub type Reply = Result<Response>;

/// A body up to this size is read whole, so that its call can stay on the connection's thread.
const SMALL_BODY: u64 = 256 << 10;

/// A request from a client that may use the server.
pub struct Caller {
    pub service: &'static Service,
    pub owner: &'static Owner,
    pub arrived: Instant,
    uri: Uri,
    query_was_read: bool,
    body: Option<Inbound>,
    codec: Option<Codec>,
}

impl FromRequestParts<&'static Service> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, service: &&'static Service) -> Result<Self> {
        let owner = service.access.owner(&parts.headers)?;
        let Parcel(body) = parts.extensions.remove().expect("the server adds it");
        let Arrived(arrived) = parts.extensions.remove().expect("the front adds it");
        let codec = codec(&parts.headers)?;
        Ok(Self {
            service,
            owner,
            arrived,
            uri: parts.uri.clone(),
            query_was_read: false,
            body: body.lock().take(),
            codec,
        })
    }
}

fn codec(headers: &HeaderMap) -> Result<Option<Codec>> {
    let encoding = headers.get(header::CONTENT_ENCODING);
    match encoding
        .map(|e| e.as_bytes().to_ascii_lowercase())
        .as_deref()
    {
        None | Some(b"identity") => Ok(None),
        Some(b"gzip" | b"x-gzip") => Ok(Some(Codec::Gzip)),
        Some(b"zstd") => Ok(Some(Codec::Zstd)),
        _ => bail!(Unsupported, "Content-Encoding may be gzip or zstd"),
    }
}

/// A JSON body that has arrived.
pub struct Text {
    bytes: Vec<u8>,
    codec: Option<Codec>,
    service: &'static Service,
    reservation: Reservation,
}

impl Text {
    /// The value, and the reservation that covers it. An empty body is `{}`.
    pub fn parse<B: DeserializeOwned>(mut self) -> Result<(B, Reservation)> {
        if let Some(codec) = self.codec {
            let (packed, mut piece) = (std::mem::take(&mut self.bytes), Vec::new());
            let limits = ReadLimits {
                memory: self.service.device.host_memory.clone(),
                inflated_bytes: self.service.limits.json_body,
                pace: None,
            };
            let mut source = inflate(&packed[..], codec, &limits)?;
            while source.by_ref().take(SMALL_BODY).read_to_end(&mut piece)? > 0 {
                self.reservation.grow(2 * piece.len() as u64)?;
                self.bytes.append(&mut piece);
            }
        }
        let text: &[u8] = if self.bytes.is_empty() {
            b"{}"
        } else {
            &self.bytes
        };
        // The most that each item, list and field can take once it is parsed.
        let most = [(b',', 48), (b'[', 192), (b':', 128)]
            .map(|(mark, bytes)| bytes * memchr::memchr_iter(mark, text).count() as u64);
        self.reservation.grow(most.iter().sum())?;
        let value = serde_json::from_slice(text).map_err(|cause| {
            // Tracking the path is slow, so it is done only to explain a failure.
            let mut again = serde_json::Deserializer::from_slice(text);
            match serde_path_to_error::deserialize::<_, B>(&mut again) {
                Err(located) if located.path().iter().next().is_some() => {
                    malformed("body", located)
                }
                _ => malformed("body", cause),
            }
        })?;
        Ok((value, self.reservation))
    }
}

fn malformed(part: &str, cause: impl std::fmt::Display) -> Error {
    error!(BadRequest, "the {part} is not as /docs describes: {cause}")
}

impl Caller {
    pub fn query<Q: DeserializeOwned>(&mut self) -> Result<Q> {
        self.query_was_read = true;
        let pairs = self.uri.query().unwrap_or_default().as_bytes();
        let pairs = serde_urlencoded::Deserializer::new(form_urlencoded::parse(pairs));
        serde_path_to_error::deserialize(pairs).map_err(|cause| malformed("query", cause))
    }

    /// A parameter that was ignored, such as a window, could change what a call overwrites.
    fn ensure_query_read(&self) -> Result<()> {
        ensure!(
            self.query_was_read || self.uri.query().is_none_or(str::is_empty),
            BadRequest,
            "this route takes no query parameters"
        );
        Ok(())
    }

    fn body(&mut self, limit: u64) -> Result<Inbound> {
        self.ensure_query_read()?;
        let mut body = self.body.take().expect("the body is read once");
        body.limit_to(limit).map(|()| body)
    }

    pub async fn text(&mut self) -> Result<Text> {
        let (limit, memory) = (
            self.service.limits.json_body,
            &self.service.device.host_memory,
        );
        let (bytes, reservation) = self.body(limit)?.collect(memory).await?;
        Ok(Text {
            bytes,
            codec: self.codec,
            service: self.service,
            reservation,
        })
    }

    /// Answers without having used the device.
    pub fn answer(&self, answer: impl Answer) -> Reply {
        self.ensure_query_read()?;
        Ok(answer.render(&self.service.idle_stats(self.arrived), None))
    }

    /// As [`Self::answer`], for one of about `bytes`. Many slow readers could each hold a copy.
    pub fn answer_at_length(&self, bytes: usize, answer: impl Answer) -> Reply {
        self.ensure_query_read()?;
        let memory = (bytes as u64 > SMALL_BODY)
            .then(|| self.service.device.host_memory.reserve(2 * bytes as u64))
            .transpose()?;
        Ok(answer.render(&self.service.idle_stats(self.arrived), memory))
    }
}

/// A request to one session.
pub struct Exchange {
    pub caller: Caller,
    pub session: Active,
    /// The `{job}` of the path, or nothing.
    pub job: String,
    condition: Option<Condition>,
    method: Method,
    label: String,
    socket: Socket,
    #[cfg(feature = "fault-injection")]
    fault: super::faults::Fault,
}

impl FromRequestParts<&'static Service> for Exchange {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, service: &&'static Service) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, service).await?;
        crate::device::health()?;
        let path = RawPathParams::from_request_parts(parts, service).await;
        let path = path.map_err(|_| error!(BadRequest, "the path is not UTF-8"))?;
        let part = |wanted| (path.iter().find(|&(key, _)| key == wanted)).map(|(_, value)| value);
        let session = (service.sessions).find(part("id").unwrap_or_default(), caller.owner)?;
        let condition = |name| {
            Ok::<_, Error>(Condition {
                name: Name::new(name)?,
                if_match: tags(&parts.headers, header::IF_MATCH)?,
                if_none_match: tags(&parts.headers, header::IF_NONE_MATCH)?,
            })
        };
        let route = parts.extensions.get().map_or("", MatchedPath::as_str);
        let route = route.split_once("{id}/").map_or("", |(_, rest)| rest);
        let route = route.replace("{name}", part("name").unwrap_or_default());
        Ok(Self {
            caller,
            session,
            job: part("job").unwrap_or_default().to_owned(),
            condition: part("name").map(condition).transpose()?,
            method: parts.method.clone(),
            label: format!("{} {route}", parts.method),
            socket: parts.extensions.remove().expect("the server adds it"),
            #[cfg(feature = "fault-injection")]
            fault: super::faults::Fault::asked_for(&parts.headers)?,
        })
    }
}

/// A tag that this server never made matches nothing.
fn tags(headers: &HeaderMap, name: HeaderName) -> Result<Option<Tags>> {
    let mut versions = None;
    for line in headers.get_all(&name) {
        let line = line
            .to_str()
            .map_err(|_| error!(BadRequest, "{name} is not ASCII"))?;
        if line.trim() == "*" {
            return Ok(Some(Tags::Any));
        }
        let version = |tag: &str| {
            tag.trim()
                .trim_start_matches("W/")
                .trim_matches('"')
                .parse::<u64>()
        };
        (versions.get_or_insert_with(Vec::new)).extend(line.split(',').flat_map(version));
    }
    Ok(versions.map(Tags::Versions))
}

/// Each of these is cancel safe: the call goes on to its next checkpoint, sees that the client has
/// gone, and changes nothing.
impl Exchange {
    /// The `{name}` of the path.
    pub fn name(&self) -> Name {
        let condition = self.condition.as_ref();
        condition.expect("the route has a name").name.clone()
    }

    pub fn query<Q: DeserializeOwned>(&mut self) -> Result<Q> {
        self.caller.query()
    }

    /// Runs the operation that the JSON body describes.
    pub async fn operate<O: Operation>(self) -> Reply {
        self.json(|scope, operation: O| scope.perform(&operation))
            .await
    }

    /// Runs a call that has no body.
    pub fn call<A: Answer>(self, work: impl FnOnce(&mut Scope) -> Result<A>) -> Reply {
        self.caller.ensure_query_read()?;
        let _admitted = self.caller.service.admit()?;
        Ok(blocking(|| self.respond(work)))
    }

    /// Runs a call on a JSON body.
    pub async fn json<B: DeserializeOwned, A: Answer>(
        mut self,
        work: impl FnOnce(&mut Scope, B) -> Result<A>,
    ) -> Reply {
        self.check_condition()?;
        let text = self.caller.text().await?;
        self.call(|scope| {
            let (body, _reservation) = text.parse()?;
            work(scope, body)
        })
    }

    /// Runs a call that reads its body as it arrives. It must hold no lease while it reads.
    pub async fn stream<A: Answer>(
        mut self,
        work: impl FnOnce(&mut Scope, &mut dyn Read) -> Result<A> + Send + 'static,
    ) -> Reply {
        self.check_condition()?;
        let (service, codec) = (self.caller.service, self.caller.codec);
        let mut body = self.caller.body(service.limits.binary_body)?;
        let work = move |scope: &mut Scope, source: &mut dyn Read| match codec {
            Some(codec) => work(scope, &mut inflate(source, codec, &scope.read_limits())?),
            None => work(scope, source),
        };
        if body.length().is_some_and(|length| length <= SMALL_BODY) {
            let (bytes, _reservation) = body.collect(&service.device.host_memory).await?;
            return self.call(|scope| work(scope, &mut &bytes[..]));
        }
        let admitted = service.admit()?;
        let (feed, pipe) = body.pipe();
        let mut call = spawn_blocking(move || {
            let _admitted = admitted;
            self.respond(|scope| work(scope, &mut pipe.reader(scope.call)?))
        });
        let response = tokio::select! {
            response = &mut call => response,
            () = feed => call.await,
        };
        response.map_err(|_| super::problem::panicked())
    }

    /// Answers from the table alone, with no call.
    pub fn answer(&self, answer: impl Answer) -> Reply {
        self.caller.answer(answer)
    }

    /// Spares the client a body that would be refused. The call tests again, under its lease.
    fn check_condition(&self) -> Result<()> {
        match self.condition.as_ref().filter(|c| c.asks_anything()) {
            Some(condition) => self.session.peek(|table| condition.check(table)),
            None => Ok(()),
        }
    }

    fn respond<A: Answer>(self, work: impl FnOnce(&mut Scope) -> Result<A>) -> Response {
        #[cfg(feature = "fault-injection")]
        let work = |scope: &mut Scope| self.fault.around(scope, work);
        let errand = Errand {
            session: &self.session,
            monitor: self.session.monitor(self.socket.watch()),
            condition: self.condition.as_ref(),
            label: &self.label,
            arrived: self.caller.arrived,
        };
        let outcome = self.caller.service.perform(errand, work);
        let mut response = match outcome.result {
            Ok(answer) => answer.render(&outcome.stats, outcome.reply_memory),
            Err(error) if self.method.is_safe() && is_unchanged(&error) => {
                let mut response = StatusCode::NOT_MODIFIED.into_response();
                super::answer::add_stats_header(&mut response, &outcome.stats);
                response
            }
            Err(error) => error.into_response(),
        };
        if let (Some(version), ..400) = (outcome.version, response.status().as_u16()) {
            let tag = format!("\"{version}\"").try_into().expect("it is ASCII");
            response.headers_mut().insert(header::ETAG, tag);
        }
        #[cfg(feature = "fault-injection")]
        self.fault.report(&mut response);
        response.extensions_mut().insert(outcome.stats);
        response
    }
}

fn is_unchanged(error: &Error) -> bool {
    error.code == Code::PreconditionFailed
        && error
            .fields
            .get("header")
            .is_some_and(|h| h == "If-None-Match")
}
