//! The present table. Each change is checked first, and then made whole.

use super::Name;
use super::entry::{Cache, Entry, Found, Item, Placed};
use super::row::{CacheRow, Description, Kind, Resident, Row};
use crate::array::{Array, Frame, Region, Window};
use crate::budget::Reservation;
use crate::error::{Error, Result};
use crate::{ensure, error};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

/// How many names or rows an error lists.
const SHOWN: usize = 100;
const CACHES_PER_ENTRY: usize = 4;
/// The host memory of an entry with a long name and many axes. An empty array takes no other.
const ENTRY_BYTES: u64 = 1 << 10;

pub struct Table {
    entries: BTreeMap<Name, Entry>,
    last_version: u64,
    capacity: usize,
    memory: Reservation,
}

/// Looking up.
impl Table {
    pub(super) fn new(capacity: usize, memory: Reservation) -> Self {
        Self {
            entries: BTreeMap::new(),
            last_version: 0,
            capacity,
            memory,
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys()
    }

    fn entry(&self, name: &Name) -> Result<&Entry> {
        (self.entries.get(name)).ok_or_else(|| self.not_present(std::slice::from_ref(name)))
    }

    pub fn find(&self, name: &Name) -> Option<Found> {
        let stored = |name: &Name| match &self.entries[name].item {
            Item::Array { array, .. } => array,
            _ => unreachable!("views and groups refer to arrays"),
        };
        let placed = |array, origin: &[i64], root: &Name| {
            Found::Array(Placed {
                array,
                origin: origin.to_vec(),
                root: root.clone(),
                written: self.entries[root].written,
            })
        };
        Some(match &self.entries.get(name)?.item {
            Item::Array { array, origin } => placed(array.clone(), origin, name),
            Item::View { root, frame, .. } => placed(
                stored(root).with_region(frame.region.clone()),
                &frame.origin,
                root,
            ),
            Item::Group { members } => Found::Group(
                members
                    .iter()
                    .map(|m| (m.clone(), stored(m).clone()))
                    .collect(),
            ),
            Item::Resident(resident) => Found::Resident(resident.clone()),
        })
    }

    pub fn array(&self, name: &Name) -> Result<Placed> {
        self.entry(name)?;
        self.find(name).expect("it is present").into_array(name)
    }

    pub fn version(&self, name: &Name) -> Option<u64> {
        let entry = self.entries.get(name)?;
        Some(match &entry.item {
            Item::View { root, .. } => self.entries[root].version,
            Item::Group { members } => {
                let versions = members.iter().map(|member| self.entries[member].version);
                versions.fold(entry.version, u64::max)
            }
            _ => entry.version,
        })
    }

    pub(super) fn row(&self, name: &Name, in_use: u64) -> Result<Row> {
        let entry = self.entry(name)?;
        let (mut of, mut members, mut origin) = (None, None, None);
        let mut description = match self.find(name).expect("it is present") {
            Found::Resident(resident) => resident.describe(),
            Found::Array(placed) => {
                let mut description = Description {
                    dtype: placed.array.dtype(),
                    shape: placed.array.shape().to_vec(),
                    bytes: placed.array.byte_len() as u64,
                    ..Description::default()
                };
                if let Item::View { of: parent, .. } = &entry.item {
                    (description.kind, description.bytes) = (Kind::View, 0);
                    of = Some(parent.clone());
                }
                origin = Some(placed.origin);
                description
            }
            Found::Group(arrays) => {
                members = Some(arrays.iter().map(|(name, _)| name.clone()).collect());
                Description {
                    kind: Kind::Group,
                    bytes: arrays
                        .iter()
                        .map(|(_, array)| array.byte_len() as u64)
                        .sum(),
                    ..Description::default()
                }
            }
        };
        description
            .caches
            .extend(entry.caches.iter().map(Cache::row));
        Ok(Row {
            name: name.clone(),
            kind: description.kind,
            dtype: description.dtype,
            origin: origin.unwrap_or_else(|| vec![0; description.shape.len()]),
            shape: description.shape,
            bytes: description.bytes,
            version: self.version(name).expect("it is present"),
            holds: entry.holds,
            in_use,
            of,
            group: entry.group.clone(),
            members,
            caches: description.caches,
            details: description.details,
        })
    }

    pub(super) fn not_present(&self, missing: &[Name]) -> Error {
        let present: Vec<_> = self.names().take(SHOWN).collect();
        error!(
            NotPresent,
            "not in this session's table: {}. Upload it first",
            listed(missing)
        )
        .with("missing", missing)
        .with("present", present)
    }

    /// An error about a composite, with the members named and the table shown.
    pub(super) fn partially_present(&self, detail: String, members: &[Name]) -> Error {
        let is_present = |name: &&Name| self.entries.contains_key(*name);
        let (present, missing): (Vec<_>, Vec<_>) = members.iter().partition(is_present);
        let table: Vec<_> = self
            .names()
            .take(SHOWN)
            .flat_map(|name| self.row(name, 0))
            .collect();
        error!(PartiallyPresent, "{detail}")
            .with("present", present)
            .with("missing", missing)
            .with("table", table)
    }

    fn members(&self, group: &Name) -> &[Name] {
        match self.entries.get(group).map(|entry| &entry.item) {
            Some(Item::Group { members }) => members,
            _ => &[],
        }
    }
}

/// Checking.
impl Table {
    fn ensure_room(&self, added: usize) -> Result<()> {
        ensure!(
            self.entries.len() + added <= self.capacity,
            TooLarge,
            "a session holds at most {} entries: delete some",
            self.capacity
        );
        Ok(())
    }

    fn ensure_no_views(&self, name: &Name) -> Result<()> {
        match self.entries.get(name).map(|entry| &entry.views) {
            Some(views) if !views.is_empty() => {
                let views: Vec<_> = views.iter().take(SHOWN).cloned().collect();
                let detail = "so it can get new values, but no other shape or kind, and cannot go";
                let list = listed(&views);
                Err(error!(
                    Attached,
                    "`{name}` has views, {detail}: delete {list} first"
                )
                .with("views", views))
            }
            _ => Ok(()),
        }
    }

    fn ensure_no_member(&self, name: &Name) -> Result<()> {
        let Some(group) = self
            .entries
            .get(name)
            .and_then(|entry| entry.group.as_ref())
        else {
            return Ok(());
        };
        let detail = format!(
            "`{name}` is a member of the group `{group}`, which is present whole or not at all: \
             delete or replace the group"
        );
        Err(self.partially_present(detail, self.members(group)))
    }

    /// Whether what `name` holds now, if anything, may give way to another kind of entry.
    pub fn ensure_replaceable(&self, name: &Name) -> Result<()> {
        self.ensure_room(usize::from(!self.entries.contains_key(name)))?;
        self.ensure_no_member(name)?;
        let mut affected = std::iter::once(name).chain(self.members(name));
        affected.try_for_each(|name| self.ensure_no_views(name))
    }

    /// The origin that an array would get under `name`, or why it cannot go there.
    pub fn origin_for(
        &self,
        name: &Name,
        shape: &[usize],
        given: Option<&[i64]>,
    ) -> Result<Vec<i64>> {
        let old = match self.entries.get(name).map(|entry| &entry.item) {
            Some(Item::Array { array, origin }) => Some((array.shape(), origin.as_slice())),
            _ => None,
        };
        let kept = old
            .map(|(_, origin)| origin)
            .filter(|origin| origin.len() == shape.len());
        let origin = given.or(kept).map(<[i64]>::to_vec);
        let origin = Frame::new(Region::whole(shape.to_vec()), origin)?.origin;
        match old {
            None => self.ensure_replaceable(name)?,
            Some(old) if old != (shape, &origin[..]) => self.ensure_no_views(name)?,
            Some(_) => {}
        }
        Ok(origin)
    }
}

/// Changing.
impl Table {
    /// `array` is the whole of a storage of its own.
    pub(super) fn put_array(
        &mut self,
        name: &Name,
        array: Array,
        origin: Option<&[i64]>,
    ) -> Result<()> {
        let origin = self.origin_for(name, array.shape(), origin)?;
        self.reserve_entry(name)?;
        self.install(name, Item::Array { array, origin });
        Ok(())
    }

    pub(super) fn put_resident(&mut self, name: &Name, resident: Arc<dyn Resident>) -> Result<()> {
        self.ensure_replaceable(name)?;
        self.reserve_entry(name)?;
        self.install(name, Item::Resident(resident));
        Ok(())
    }

    pub fn put_view(
        &mut self,
        name: &Name,
        of: &Name,
        window: Option<&Window>,
        shape: Option<&[usize]>,
    ) -> Result<()> {
        let parent = self.array(of)?;
        ensure!(
            name != of,
            Attached,
            "`{name}` cannot be a view of itself: give the view another name"
        );
        let mut frame = parent.frame().window(window)?;
        if let Some(shape) = shape.filter(|&shape| shape != frame.region.shape) {
            frame = Frame::new(frame.region.reshaped(shape.to_vec())?, None)?;
        }
        self.ensure_replaceable(name)?;
        ensure!(
            self.entries[&parent.root].group.as_ref() != Some(name),
            Attached,
            "`{name}` is the group of `{of}`: give the view another name"
        );
        self.reserve_entry(name)?;
        let (of, root) = (of.clone(), parent.root);
        self.install(
            name,
            Item::View {
                of: of.clone(),
                root,
                frame,
            },
        );
        self.entry_mut(&of).views.insert(name.clone());
        Ok(())
    }

    pub(super) fn put_group(&mut self, name: &Name, arrays: Vec<(Name, Array)>) -> Result<()> {
        let members: Vec<_> = arrays.iter().map(|(member, _)| member.clone()).collect();
        let is_foreign = |member: &&Name| {
            (self.entries.get(*member)).is_some_and(|entry| entry.group.as_ref() != Some(name))
        };
        let taken: Vec<_> = members.iter().filter(is_foreign).cloned().collect();
        if !taken.is_empty() {
            let detail = format!(
                "the group `{name}` is partly present: {} came by itself. Delete that, and send \
                 the group whole",
                listed(&taken)
            );
            return Err(self.partially_present(detail, &members));
        }
        let staying: BTreeSet<_> = members.iter().collect();
        let leaving = self
            .members(name)
            .iter()
            .filter(|old| !staying.contains(old));
        let leaving: Vec<_> = leaving.cloned().collect();
        self.ensure_no_member(name)?;
        leaving
            .iter()
            .chain([name])
            .try_for_each(|name| self.ensure_no_views(name))?;
        let added = members
            .iter()
            .chain([name])
            .filter(|name| !self.entries.contains_key(*name))
            .count();
        self.ensure_room(added.saturating_sub(leaving.len()))?;
        let origins =
            arrays
                .iter()
                .map(|(member, array)| match self.entries.contains_key(member) {
                    true => self.origin_for(member, array.shape(), None),
                    false => Ok(vec![0; array.shape().len()]),
                });
        let origins = origins.collect::<Result<Vec<_>>>()?;
        self.memory.grow(added as u64 * ENTRY_BYTES)?;

        leaving.iter().for_each(|member| self.remove(member));
        for ((member, array), origin) in arrays.into_iter().zip(origins) {
            self.install(&member, Item::Array { array, origin });
            self.entry_mut(&member).group = Some(name.clone());
        }
        self.install(name, Item::Group { members });
        Ok(())
    }

    pub fn retain(&mut self, name: &Name) -> Result<Row> {
        self.entry(name)?;
        self.ensure_no_member(name)?;
        self.entry_mut(name).holds += 1;
        self.bump(name);
        self.row(name, 0)
    }

    /// Takes one hold away, or all. Returns the row as it then stands.
    pub fn delete(&mut self, name: &Name, finalize: bool) -> Result<Row> {
        let holds = if finalize {
            0
        } else {
            self.entry(name)?.holds - 1
        };
        self.entry(name)?;
        match holds {
            0 => self.ensure_replaceable(name)?,
            _ => self.ensure_no_member(name)?,
        }
        self.entry_mut(name).holds = holds;
        self.bump(name);
        let row = self.row(name, 0);
        if holds == 0 {
            self.remove(name);
        }
        row
    }

    /// Notes that an array's values have changed, if it is still there.
    pub fn mark_written(&mut self, name: &Name) {
        if !self.entries.contains_key(name) {
            return;
        }
        self.bump(name);
        self.entry_mut(name).written = self.last_version;
        self.forget_caches(name);
    }

    fn forget_caches(&mut self, name: &Name) {
        let entry = self.entry_mut(name);
        entry.caches.clear();
        for owner in std::mem::take(&mut entry.cached_under) {
            if let Some(owner) = self.entries.get_mut(&owner) {
                owner.caches.retain(|cache| !cache.sources.contains(name));
            }
        }
    }

    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.memory.shrink(u64::MAX);
    }

    fn reserve_entry(&mut self, name: &Name) -> Result<()> {
        match self.entries.contains_key(name) {
            true => Ok(()),
            false => self.memory.grow(ENTRY_BYTES),
        }
    }

    fn entry_mut(&mut self, name: &Name) -> &mut Entry {
        self.entries.get_mut(name).expect("it is present")
    }

    fn bump(&mut self, name: &Name) {
        let holder = match &self.entries[name].item {
            Item::View { root, .. } => root.clone(),
            _ => name.clone(),
        };
        self.last_version += 1;
        self.entry_mut(&holder).version = self.last_version;
    }

    fn install(&mut self, name: &Name, item: Item) {
        let is_view = matches!(item, Item::View { .. });
        let keeps_members = matches!(item, Item::Group { .. });
        if let Some(entry) = self.entries.get_mut(name) {
            match std::mem::replace(&mut entry.item, item) {
                Item::Group { .. } if keeps_members => {}
                old => self.unlink(name, old),
            }
        } else {
            let entry = Entry {
                item,
                version: 0,
                written: 0,
                holds: 1,
                group: None,
                views: BTreeSet::new(),
                caches: Vec::new(),
                cached_under: BTreeSet::new(),
            };
            self.entries.insert(name.clone(), entry);
            // A new view shows its parent's version as it is.
            if is_view {
                return;
            }
        }
        self.mark_written(name);
    }

    fn remove(&mut self, name: &Name) {
        self.forget_caches(name);
        let entry = self.entries.remove(name).expect("it is present");
        self.memory.shrink(ENTRY_BYTES);
        self.unlink(name, entry.item);
    }

    fn unlink(&mut self, name: &Name, old: Item) {
        match old {
            Item::View { of, .. } => drop(self.entry_mut(&of).views.remove(name)),
            Item::Group { members } => members.iter().for_each(|member| self.remove(member)),
            Item::Array { .. } | Item::Resident(_) => {}
        }
    }
}

/// Caches.
impl Table {
    pub fn cached(&mut self, owner: &Name, key: u128) -> Option<Arc<dyn Resident>> {
        let caches = &mut self.entries.get_mut(owner)?.caches;
        let at = caches.iter().position(|cache| cache.key == key)?;
        caches[at..].rotate_left(1);
        caches.last().map(|cache| cache.value.clone())
    }

    /// Keeps `value` under `owner` until a source changes. A source is an array's name and its
    /// `written` when it was read.
    pub fn cache(
        &mut self,
        owner: &Name,
        key: u128,
        sources: &[(Name, u64)],
        value: Arc<dyn Resident>,
    ) {
        let unchanged = |(name, written): &(Name, u64)| {
            self.entries
                .get(name)
                .is_some_and(|entry| entry.written == *written)
        };
        if !sources.iter().all(unchanged) || !self.entries.contains_key(owner) {
            return;
        }
        let sources: Vec<_> = sources.iter().map(|(name, _)| name.clone()).collect();
        for source in &sources {
            self.entry_mut(source).cached_under.insert(owner.clone());
        }
        let caches = &mut self.entry_mut(owner).caches;
        caches.retain(|cache| cache.key != key);
        if caches.len() == CACHES_PER_ENTRY {
            caches.remove(0);
        }
        caches.push(Cache {
            key,
            sources,
            value,
        });
    }
}

impl Cache {
    fn row(&self) -> CacheRow {
        let Description { bytes, details, .. } = self.value.describe();
        let kind = "spline".into();
        CacheRow {
            kind,
            bytes,
            details,
        }
    }
}

fn listed(names: &[Name]) -> String {
    let quoted: Vec<_> = names
        .iter()
        .take(8)
        .map(|name| format!("`{name}`"))
        .collect();
    quoted.join(", ") + if names.len() > 8 { " and more" } else { "" }
}
