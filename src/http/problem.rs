//! Errors as RFC 9457 problem details.

use crate::device::Stats;
use crate::error;
use crate::error::{Code, Error};
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub const MEDIA_TYPE: &str = "application/problem+json";

pub fn status(code: Code) -> StatusCode {
    use Code::*;
    match code {
        BadRequest | BadFile => StatusCode::BAD_REQUEST,
        Unauthorized => StatusCode::UNAUTHORIZED,
        Forbidden => StatusCode::FORBIDDEN,
        NoRoute | NoSession | NoJob | NotPresent => StatusCode::NOT_FOUND,
        MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Timeout => StatusCode::REQUEST_TIMEOUT,
        PartiallyPresent | Attached | Cancelled => StatusCode::CONFLICT,
        PreconditionFailed => StatusCode::PRECONDITION_FAILED,
        TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Busy => StatusCode::TOO_MANY_REQUESTS,
        OutOfMemory => StatusCode::INSUFFICIENT_STORAGE,
        ShapeMismatch | InvalidValue | NotSymmetric | NotConverged | OutsideDomain
        | Unsupported => StatusCode::UNPROCESSABLE_ENTITY,
        Internal => StatusCode::INTERNAL_SERVER_ERROR,
        DeviceLost | Draining => StatusCode::SERVICE_UNAVAILABLE,
    }
}

pub fn panicked() -> Error {
    error!(
        Internal,
        "the server has a fault, which its log describes: please report it"
    )
}

/// An error. Some codes add fields, such as `missing`, `line`, `step`, `reason` and `result`.
#[derive(Serialize, ToSchema)]
pub struct Problem<'a> {
    /// Always `about:blank`: `code` tells problems apart.
    r#type: &'static str,
    title: &'static str,
    status: u16,
    code: Code,
    /// The cause and the cure.
    detail: &'a str,
    #[serde(flatten)]
    #[schema(ignore)]
    fields: &'a Map<String, Value>,
    stats: &'a Stats,
}

impl<'a> Problem<'a> {
    pub fn new(error: &'a Error, stats: &'a Stats) -> Self {
        let status = status(error.code);
        Self {
            r#type: "about:blank",
            title: status.canonical_reason().unwrap_or_default(),
            status: status.as_u16(),
            code: error.code,
            detail: &error.detail,
            fields: &error.fields,
            stats,
        }
    }

    /// Fills in a response that [`Error::into_response`] began.
    pub fn write_to(&self, response: &mut Response) {
        *response.body_mut() = serde_json::to_vec(self).expect("it is plain data").into();
        let headers = response.headers_mut();
        let mut set = |name, value| headers.insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, MEDIA_TYPE);
        match self.code {
            Code::Busy | Code::Draining => set(header::RETRY_AFTER, "1"),
            Code::Unauthorized => set(header::WWW_AUTHENTICATE, "Bearer"),
            _ => None,
        };
        headers.remove(header::CONTENT_LENGTH);
    }
}

/// `front` writes the body, since it has the statistics.
impl IntoResponse for Error {
    fn into_response(self) -> Response {
        (status(self.code), axum::Extension(self)).into_response()
    }
}
