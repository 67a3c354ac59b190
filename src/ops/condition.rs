//! Conditional requests: an entry's version is its entity tag.

use crate::error;
use crate::error::Result;
use crate::session::{Name, Table};

pub enum Tags {
    Any,
    Versions(Vec<u64>),
}

impl Tags {
    fn include(&self, version: Option<u64>) -> bool {
        version.is_some_and(|version| match self {
            Tags::Any => true,
            Tags::Versions(versions) => versions.contains(&version),
        })
    }
}

/// The entry that a request's path names, and what the request asks of its version.
pub struct Condition {
    pub name: Name,
    pub if_match: Option<Tags>,
    pub if_none_match: Option<Tags>,
}

impl Condition {
    pub fn asks_anything(&self) -> bool {
        self.if_match.is_some() || self.if_none_match.is_some()
    }

    /// A failure names its `header`, and the entry's `version` if it is present.
    pub fn check(&self, table: &Table) -> Result<()> {
        let (name, version) = (&self.name, table.version(&self.name));
        let header = match (&self.if_match, &self.if_none_match) {
            (Some(tags), _) if !tags.include(version) => "If-Match",
            (_, Some(tags)) if tags.include(version) => "If-None-Match",
            _ => return Ok(()),
        };
        let error = match version {
            Some(version) => error!(
                PreconditionFailed,
                "`{name}` is present at version {version}, which {header} rules out: nothing changed"
            )
            .with("version", version),
            None => error!(
                PreconditionFailed,
                "`{name}` is not present, which {header} rules out: nothing changed"
            ),
        };
        Err(error.with("header", header))
    }
}
