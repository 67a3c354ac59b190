//! How entries show themselves.

use super::Name;
use crate::dtype::DType;
use serde::Serialize;
use serde_json::{Map, Value};
use std::any::Any;
use utoipa::ToSchema;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = EntryKind)]
pub enum Kind {
    #[default]
    Array,
    View,
    Group,
    Matrix,
    Spline,
}

impl Kind {
    pub fn with_article(self) -> &'static str {
        match self {
            Kind::Array => "an array",
            Kind::View => "a view",
            Kind::Group => "a group",
            Kind::Matrix => "a matrix",
            Kind::Spline => "a spline",
        }
    }
}

/// Something that was computed from an entry, and is kept until the entry changes.
#[derive(Clone, Debug, Default, Serialize, ToSchema)]
#[schema(as = Cache)]
pub struct CacheRow {
    /// Such as `amg` or `spline`.
    pub kind: String,
    pub bytes: u64,
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object, required = false)]
    pub details: Map<String, Value>,
}

/// What an entry holds, whatever its name and history.
#[derive(Clone, Debug, Default)]
pub struct Description {
    pub kind: Kind,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// Device memory, without the caches'.
    pub bytes: u64,
    pub details: Map<String, Value>,
    pub caches: Vec<CacheRow>,
}

/// A matrix or a spline. Both methods run under the table's lock, so they must not wait.
pub trait Resident: Any + Send + Sync {
    fn describe(&self) -> Description;

    /// What copying it in would cost.
    fn upload_bytes(&self) -> u64;
}

/// One row of the present table.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[schema(as = Entry)]
pub struct Row {
    pub name: Name,
    pub kind: Kind,
    pub dtype: DType,
    pub shape: Vec<usize>,
    /// The lowest index on each axis.
    pub origin: Vec<i64>,
    /// Device memory, without the caches'. A view has none, and a group shows its members'.
    pub bytes: u64,
    /// Changes with the entry, and never recurs in the session. It is also the ETag.
    pub version: u64,
    /// How many times it must be deleted before it goes.
    pub holds: u64,
    /// How many other running calls use it.
    pub in_use: u64,
    /// A view's parent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub of: Option<Name>,
    /// The group of which it is a member.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<Name>,
    /// A group's members.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Vec<Name>>,
    pub caches: Vec<CacheRow>,
    /// Facts of its kind, such as a matrix's layout or a spline's degree.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object, required = false)]
    pub details: Map<String, Value>,
}
