//! A request type and a function for each operation: look up, compute, publish.

pub mod arrays;
mod condition;
pub mod groups;
mod lookup;
pub mod matrix;
mod operand;
mod results;
pub mod run;
mod scope;
pub mod solve;
pub mod spline;
mod transfer;
mod values;
pub mod vector;

pub use condition::{Condition, Tags};
pub use operand::Operand;
pub use scope::{Endings, Scope, Uses};
pub use transfer::File;
pub use values::Values;

use crate::error::Result;
use crate::session::Row;
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize};
use std::str::FromStr;
use utoipa::ToSchema;

/// The body of a `POST`, which may also be a step of a run.
pub trait Operation: DeserializeOwned + ToSchema + Send + 'static {
    type Output: Serialize + ToSchema;

    /// Whether it only enqueues a few kernels, so that a run may keep earlier steps' leases.
    const IS_BRIEF: bool = false;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>);

    /// Runs with all of [`Self::uses`] leased.
    fn run(&self, scope: &mut Scope) -> Result<Self::Output>;
}

#[derive(Serialize, ToSchema)]
pub struct EntryResponse {
    pub entry: Row,
}

#[derive(Serialize, ToSchema)]
pub struct ValuesResponse {
    /// The result, unless it stayed on the device under `out`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<Values>,
}

/// A list in a query, with commas between its items.
#[derive(Clone, Debug)]
pub struct Commas<T>(pub Vec<T>);

impl<'de, T: FromStr<Err: std::fmt::Display>> Deserialize<'de> for Commas<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let items = text.split_terminator(',').map(|item| item.trim().parse());
        let items: Result<_, T::Err> = items.collect();
        items.map(Self).map_err(D::Error::custom)
    }
}
