//! The levels of a multigrid, and how they are built and refreshed.

use super::drift::Profile;
use super::smoother::Smoother;
use super::source::{Components, Source};
use super::steps::{Dense, Extent, Mass, RowPlan, Survey, steps};
use crate::device::{Buffer, Call};
use crate::error::Result;
use crate::sparse::{Csr, Operator};
use serde_json::{Map, Value, json};
use std::sync::Arc;

/// Coarsening that keeps more than this share of the points has stalled.
const MOST_KEPT: f64 = 0.8;
/// The most entries of a coarse level, and of all together, as multiples of the finest level's.
const MOST_FILL: usize = 3;
const MOST_TOTAL_FILL: usize = 5;
/// So few entries are cheap whatever the finest level has.
const FREE_ENTRIES: usize = 1 << 18;
const MOST_LEVELS: usize = 30;

pub struct Hierarchy {
    pub levels: Vec<Arc<Level>>,
    /// Below the last level. Where coarsening stalls there is none, and smoothing has to do.
    pub bottom: Option<Arc<Dense>>,
    /// The entries of each level's matrix, the bottom's included.
    entries: Vec<usize>,
    /// The finest level's scale, which the first transfer has built in.
    scale: Arc<Buffer<f64>>,
    /// The matrix as it was when the coarse points were chosen, and when the coarse matrices were
    /// last computed.
    coarsened: Arc<Buffer<Profile>>,
    multiplied: Arc<Buffer<Profile>>,
}

pub struct Level {
    pub a: Operator<f32>,
    pub smoother: Smoother,
    pub transfer: Option<Arc<Transfer>>,
}

/// Between a level and the next coarser one.
pub struct Transfer {
    pub down: Operator<f32>,
    pub up: Operator<f32>,
    /// What a refresh starts from: the interpolation before scaling, and its product's rows.
    weights: Csr<f32>,
    plan: RowPlan,
}

/// How the next level is found.
#[derive(Clone, Copy)]
enum Descent<'a> {
    Afresh { most_entries: usize },
    As(&'a Transfer),
}

impl Hierarchy {
    pub fn build(call: &Call, source: Source) -> Result<Self> {
        let profile = Arc::new(steps(call).profile(call, &source)?);
        Self::descend(call, source, profile, None)
    }

    /// Also tells whether the result uses the source's scale, or still this hierarchy's.
    pub fn refreshed(&self, call: &Call, source: Source) -> Result<(Self, bool)> {
        let (steps, rows) = (steps(call), source.a.rows);
        let profile = Arc::new(steps.profile(call, &source)?);
        let drift = steps.drift(call, self.multiplied.span(), profile.span())?;
        let factor = drift.growth().recip();
        if !self.levels.is_empty() && drift.is_slight(rows) && factor.is_normal() {
            return Ok((self.with_finest(call, &source, factor)?, false));
        }
        let drift = steps.drift(call, self.coarsened.span(), profile.span())?;
        let kept = drift.is_moderate(rows).then_some(self);
        Ok((Self::descend(call, source, profile, kept)?, true))
    }

    /// Makes each level in turn, with the interpolations of `old` if there is one.
    fn descend(
        call: &Call,
        mut source: Source,
        profile: Arc<Buffer<Profile>>,
        old: Option<&Self>,
    ) -> Result<Self> {
        let finest_entries = source.a.entries();
        let mut hierarchy = Self {
            levels: Vec::new(),
            bottom: None,
            entries: Vec::new(),
            scale: source.weights.scale.clone(),
            coarsened: old.map_or(&profile, |old| &old.coarsened).clone(),
            multiplied: profile,
        };
        let mut allowance = MOST_TOTAL_FILL * finest_entries + FREE_ENTRIES;
        loop {
            hierarchy.entries.push(source.a.entries());
            let small = source.a.rows <= most_dense_rows(call, finest_entries);
            if small && let Some(inverse) = steps(call).invert(call, &source)? {
                hierarchy.bottom = Some(Arc::new(inverse));
                return Ok(hierarchy);
            }
            let before = old.and_then(|old| old.levels.get(hierarchy.levels.len()));
            let descent = match old {
                Some(_) => before.and_then(|level| level.transfer.as_deref().map(Descent::As)),
                None if small || hierarchy.entries.len() == MOST_LEVELS => None,
                None => Some(Descent::Afresh {
                    most_entries: allowance.min(MOST_FILL * finest_entries + FREE_ENTRIES),
                }),
            };
            let (level, coarse) = Level::new(call, source, descent, before.map(Arc::as_ref))?;
            hierarchy.levels.push(Arc::new(level));
            let Some(coarse) = coarse else {
                return Ok(hierarchy);
            };
            allowance = allowance.saturating_sub(coarse.a.entries());
            source = coarse;
        }
    }

    /// These coarse levels under a new finest one, which `factor` brings to the size of the old.
    fn with_finest(&self, call: &Call, source: &Source, factor: f64) -> Result<Self> {
        let (scaled, survey) = source.scaled_by(call, self.scale.span(), factor)?;
        let (old, mut levels) = (&self.levels[0], self.levels.clone());
        let symmetry = (source.symmetric, source.exactly_symmetric);
        levels[0] = Arc::new(Level {
            transfer: old.transfer.clone(),
            ..Level::smoothed(call, (&scaled, survey), symmetry, Some(old))?
        });
        Ok(Self {
            levels,
            bottom: self.bottom.clone(),
            entries: self.entries.clone(),
            scale: self.scale.clone(),
            coarsened: self.coarsened.clone(),
            multiplied: self.multiplied.clone(),
        })
    }

    pub fn bytes(&self) -> usize {
        let profiles = 2 - usize::from(Arc::ptr_eq(&self.coarsened, &self.multiplied));
        let bottom = self.bottom.iter().map(|dense| dense.values.byte_len());
        let levels = self.levels.iter().map(|level| level.bytes());
        levels.chain(bottom).sum::<usize>()
            + self.scale.byte_len()
            + profiles * self.coarsened.byte_len()
    }

    pub fn details(&self) -> Map<String, Value> {
        let levels = self
            .levels
            .iter()
            .map(|level| match level.smoother.factors {
                Some(_) => (level.a.rows, "fsai"),
                None => (level.a.rows, "jacobi"),
            });
        let bottom = self.bottom.iter().map(|dense| (dense.rows, "inverse"));
        let levels = (levels.chain(bottom).zip(&self.entries)).map(|((rows, smoother), entries)| {
            json!({"rows": rows, "entries": entries, "smoother": smoother})
        });
        let complexity = self.entries.iter().sum::<usize>() as f64 / self.entries[0] as f64;
        Map::from_iter([
            ("levels".into(), levels.collect()),
            ("operator_complexity".into(), complexity.into()),
        ])
    }
}

/// A dense inverse should cost little beside the rest. On a GPU it also replaces the levels on
/// which each kernel would take less time than its launch.
fn most_dense_rows(call: &Call, finest_entries: usize) -> usize {
    match call.gpu() {
        Some(_) => (4 * finest_entries).isqrt().clamp(512, 1024),
        None => ((30.0 * finest_entries as f64).cbrt() as usize).clamp(128, 512),
    }
}

impl Level {
    /// Also gives the next level's source. `before` is this level before a refresh.
    fn new(
        call: &Call,
        source: Source,
        descent: Option<Descent>,
        before: Option<&Level>,
    ) -> Result<(Self, Option<Source>)> {
        let below = descent.map(|descent| Transfer::new(call, &source, descent));
        let (transfer, coarse) = below.transpose()?.flatten().unzip();
        let (scaled, survey) = source.scaled(call)?;
        let symmetry = (source.symmetric, source.exactly_symmetric);
        // The f64 values make room for the layout.
        drop(source);
        let level = Self {
            transfer: transfer.map(Arc::new),
            ..Self::smoothed(call, (&scaled, survey), symmetry, before)?
        };
        Ok((level, coarse))
    }

    fn smoothed(
        call: &Call,
        scaled: (&Csr<f32>, Survey),
        (symmetric, exactly): (bool, bool),
        before: Option<&Level>,
    ) -> Result<Self> {
        let a = operator(call, scaled.0, exactly, before.map(|level| &level.a))?;
        Ok(Self {
            smoother: Smoother::new(call, scaled, &a, symmetric)?,
            a,
            transfer: None,
        })
    }

    fn bytes(&self) -> usize {
        let factors = self.smoother.factors.iter().map(|factors| factors.bytes());
        let transfer = self.transfer.iter().map(|transfer| {
            let kept = transfer.weights.bytes() + transfer.plan.starts.byte_len();
            transfer.down.bytes() + transfer.up.bytes() + kept
        });
        self.a.bytes() + factors.chain(transfer).sum::<usize>()
    }
}

impl Transfer {
    /// `None` where coarsening stalls.
    fn new(call: &Call, fine: &Source, descent: Descent) -> Result<Option<(Self, Source)>> {
        let steps = steps(call);
        let (weights, components, extent, before) = match descent {
            Descent::As(old) => (
                old.weights.clone(),
                None,
                Extent::Known(&old.plan),
                Some(old),
            ),
            Descent::Afresh { most_entries } => {
                let most_rows = (MOST_KEPT * fine.a.rows as f64) as usize;
                let Some(found) = steps.interpolation(call, fine, most_rows)? else {
                    return Ok(None);
                };
                let extent = Extent::AtMost(most_entries.min(i32::MAX as usize));
                (found.weights, found.components, extent, None)
            }
        };
        call.checkpoint()?;
        let Some(restriction) = steps.transpose(call, &weights)? else {
            return Ok(None);
        };
        let Some((a, plan)) = steps.galerkin(call, &restriction, &fine.a, &weights, extent)? else {
            return Ok(None);
        };
        call.checkpoint()?;
        let mass = Mass::Restricted(&restriction, &fine.weights.mass);
        let coarse = Source {
            weights: steps.weigh(call, &a, mass)?,
            a,
            components: components.map_or(Components::Cyclic(1), Components::Listed),
            symmetric: fine.symmetric,
            exactly_symmetric: false,
        };
        let (fine_scale, coarse_scale) = (fine.weights.scale.span(), coarse.weights.scale.span());
        let scaled = steps.scaled_transfer(call, &restriction, coarse_scale, fine_scale)?;
        drop(restriction);
        let down = operator(call, &scaled, false, before.map(|old| &old.down))?;
        drop(scaled);
        let scaled = steps.scaled_transfer(call, &weights, fine_scale, coarse_scale)?;
        let up = operator(call, &scaled, false, before.map(|old| &old.up))?;
        let transfer = Self {
            down,
            up,
            weights,
            plan,
        };
        Ok(Some((transfer, coarse)))
    }
}

/// `like` has the same pattern, and spares the search for a layout.
fn operator(
    call: &Call,
    csr: &Csr<f32>,
    symmetric: bool,
    like: Option<&Operator<f32>>,
) -> Result<Operator<f32>> {
    match like {
        Some(like) => like.with_values(call, csr, symmetric),
        None => Operator::new(call, csr, symmetric),
    }
}
