//! The one error type. Its code is part of the public contract.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::{fmt, io};
use utoipa::ToSchema;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A detail may quote a user's text, which can be as long as a body.
const LONGEST_DETAIL: usize = 2000;

/// The stable name of a kind of failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = ErrorCode)]
pub enum Code {
    BadRequest,
    BadFile,
    Unauthorized,
    Forbidden,
    NoRoute,
    NoSession,
    NoJob,
    NotPresent,
    MethodNotAllowed,
    Timeout,
    PartiallyPresent,
    Attached,
    Cancelled,
    PreconditionFailed,
    TooLarge,
    Busy,
    OutOfMemory,
    ShapeMismatch,
    InvalidValue,
    NotSymmetric,
    NotConverged,
    OutsideDomain,
    Unsupported,
    Internal,
    DeviceLost,
    Draining,
}

impl Code {
    pub fn name(self) -> String {
        let name = serde_json::to_value(self).unwrap_or_default();
        name.as_str().unwrap_or_default().to_owned()
    }
}

#[derive(Clone, Debug)]
pub struct Error {
    pub code: Code,
    /// The cause and the cure, for a person.
    pub detail: String,
    /// Facts for a program, such as `line` or `missing`.
    pub fields: Box<Map<String, Value>>,
}

impl Error {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let mut detail = detail.into();
        if detail.len() > LONGEST_DETAIL {
            // The cause comes first and the cure last, so what goes is the middle.
            let head = detail.floor_char_boundary(LONGEST_DETAIL / 2);
            let tail = detail.ceil_char_boundary(detail.len() - LONGEST_DETAIL / 2);
            detail = format!("{} ... {}", &detail[..head], &detail[tail..]);
        }
        Self {
            code,
            detail,
            fields: Box::default(),
        }
    }

    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        let value = serde_json::to_value(value).unwrap_or_default();
        self.fields.insert(field.to_owned(), value);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.detail)
    }
}

impl std::error::Error for Error {}

/// Lets an error cross a `Read`, and come out the same.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}

/// All reading is of a user's file, so any other failure of it is that file's.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        match error.downcast::<Error>() {
            Ok(ours) => ours,
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Error::new(Code::BadFile, "the file ends early: send all of it")
            }
            Err(error) => Error::new(Code::BadFile, format!("the file is damaged: {error}")),
        }
    }
}

/// An [`Error`] from a [`Code`]'s name and a format string.
#[macro_export]
macro_rules! error {
    ($code:ident, $($detail:tt)+) => {
        $crate::error::Error::new($crate::error::Code::$code, format!($($detail)+))
    };
}

/// Returns an [`error!`].
#[macro_export]
macro_rules! bail {
    ($($error:tt)+) => {
        return Err($crate::error!($($error)+).into())
    };
}

/// Returns an [`error!`] unless a condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($error:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            $crate::bail!($($error)+);
        }
    };
}
