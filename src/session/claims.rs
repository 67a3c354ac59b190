//! What a call means to touch, and whether two calls may run at once.

use super::entry::Found;
use super::{Name, Table};
use crate::array::{Region, Window};
use std::collections::BTreeMap;

/// A name that a call uses.
#[derive(Clone, Copy)]
pub struct Use<'a> {
    pub name: &'a Name,
    pub window: Option<&'a Window>,
    pub writes: bool,
    /// Whether the call fails without it.
    pub required: bool,
}

#[derive(Clone, PartialEq)]
struct Claim {
    /// `None` is the entry itself, whatever its shape.
    region: Option<Region>,
    writes: bool,
}

impl Claim {
    fn conflicts(&self, other: &Claim) -> bool {
        let regions = self.region.as_ref().zip(other.region.as_ref());
        (self.writes || other.writes) && regions.is_none_or(|(ours, theirs)| ours.overlaps(theirs))
    }
}

#[derive(Default, PartialEq)]
pub(super) struct Claims(BTreeMap<Name, Vec<Claim>>);

impl Claims {
    /// A view's use is also its root's, and a group's its members'.
    pub fn of(uses: &[Use], table: &Table) -> Self {
        let mut claims = Self::default();
        for &Use {
            name,
            window,
            writes,
            ..
        } in uses
        {
            let mut region = None;
            match table.find(name) {
                Some(Found::Array(placed)) if window.is_some() || placed.root != *name => {
                    // A bad window fails the call later, when it holds the whole entry.
                    region = placed.frame().window(window).ok().map(|frame| frame.region);
                    claims.add(
                        &placed.root,
                        Claim {
                            region: region.clone(),
                            writes,
                        },
                    );
                }
                Some(Found::Group(members)) => {
                    for (member, _) in &members {
                        claims.add(
                            member,
                            Claim {
                                region: None,
                                writes,
                            },
                        );
                    }
                }
                _ => {}
            }
            claims.add(name, Claim { region, writes });
        }
        claims
    }

    fn add(&mut self, name: &Name, claim: Claim) {
        let claims = self.0.entry(name.clone()).or_default();
        if !claims.contains(&claim) {
            claims.push(claim);
        }
    }

    pub fn extend(&mut self, more: Claims) {
        for (name, claims) in more.0 {
            claims.into_iter().for_each(|claim| self.add(&name, claim));
        }
    }

    pub fn includes(&self, name: &Name) -> bool {
        self.0.contains_key(name)
    }

    pub fn conflicts(&self, other: &Claims) -> bool {
        self.0.iter().any(|(name, ours)| {
            let theirs = other.0.get(name).into_iter().flatten();
            theirs
                .into_iter()
                .any(|theirs| ours.iter().any(|claim| claim.conflicts(theirs)))
        })
    }
}
