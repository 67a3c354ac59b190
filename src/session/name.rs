//! The names of entries.

use crate::ensure;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize, Serializer};
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;
use utoipa::ToSchema;

const LONGEST: usize = 128;

/// The name of an entry in the session's present table.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, ToSchema)]
#[serde(try_from = "String")]
#[schema(value_type = String, pattern = "^[A-Za-z0-9_.-]{1,128}$", example = "x")]
pub struct Name(Arc<str>);

impl Name {
    pub fn new(text: &str) -> Result<Self> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
        ensure!(
            (1..=LONGEST).contains(&text.len()) && text.bytes().all(allowed),
            BadRequest,
            "{:?} is not a name: use 1 to {LONGEST} of A-Z, a-z, 0-9, `_`, `.` and `-`",
            text.chars().take(LONGEST + 1).collect::<String>()
        );
        Ok(Self(text.into()))
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::new(&text)
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}
