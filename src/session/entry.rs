//! What the present table holds under a name.

use super::{Kind, Name, Resident};
use crate::array::{Array, Frame, Window};
use crate::error::{Error, Result};
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) enum Item {
    Array {
        array: Array,
        origin: Vec<i64>,
    },
    /// `root` is the array at the end of the chain of parents, and `frame` lies in its storage.
    View {
        of: Name,
        root: Name,
        frame: Frame,
    },
    Group {
        members: Vec<Name>,
    },
    Resident(Arc<dyn Resident>),
}

pub(super) struct Entry {
    pub item: Item,
    pub version: u64,
    /// The version at which the values last changed.
    pub written: u64,
    pub holds: u64,
    pub group: Option<Name>,
    pub views: BTreeSet<Name>,
    /// Oldest first.
    pub caches: Vec<Cache>,
    /// The entries that may have caches made from this one.
    pub cached_under: BTreeSet<Name>,
}

pub(super) struct Cache {
    pub key: u128,
    pub sources: Vec<Name>,
    pub value: Arc<dyn Resident>,
}

/// An array or a view, as it stood when it was looked up.
#[derive(Clone)]
pub struct Placed {
    pub array: Array,
    pub origin: Vec<i64>,
    /// The array that owns the storage.
    pub root: Name,
    /// The version at which the root's values last changed.
    pub written: u64,
}

impl Placed {
    pub fn frame(&self) -> Frame {
        Frame {
            region: self.array.region().clone(),
            origin: self.origin.clone(),
        }
    }

    pub fn window(&self, window: Option<&Window>) -> Result<Self> {
        let Frame { region, origin } = self.frame().window(window)?;
        Ok(Self {
            array: self.array.with_region(region),
            origin,
            root: self.root.clone(),
            written: self.written,
        })
    }
}

/// Any entry, as it stood when it was looked up. It keeps the entry's memory alive.
#[derive(Clone)]
pub enum Found {
    Array(Placed),
    Group(Vec<(Name, Array)>),
    Resident(Arc<dyn Resident>),
}

impl Found {
    pub fn not_a(&self, name: &Name, wanted: Kind) -> Error {
        let kind = match self {
            Found::Array(_) => Kind::Array,
            Found::Group(_) => Kind::Group,
            Found::Resident(resident) => resident.describe().kind,
        };
        let (kind, wanted) = (kind.with_article(), wanted.with_article());
        crate::error!(InvalidValue, "`{name}` is {kind}, where {wanted} is needed")
    }

    pub fn into_array(self, name: &Name) -> Result<Placed> {
        match self {
            Found::Array(placed) => Ok(placed),
            other => Err(other.not_a(name, Kind::Array)),
        }
    }
}
