//! What a matrix keeps from one solve to the next.

use super::choice::{Costs, first_method};
use super::deal::Deal;
use super::driver::Solver;
use super::options::{Kind, Method, Options, Report};
use super::preconditioner::Preconditioner;
use super::prepare;
use super::stepwise::Stepwise;
use crate::device::{Call, Span, SpanMut};
use crate::error::{Code, Result};
use crate::sparse::Matrix;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use std::sync::{Arc, OnceLock, Weak};

#[derive(Default)]
pub struct Cache {
    knowledge: Mutex<Knowledge>,
    /// Lets calls that want the same preconditioner at once share one, before any has succeeded.
    building: Mutex<[Weak<Preconditioner>; Kind::COUNT]>,
    deal: OnceLock<Option<Deal>>,
}

/// The arrays are indexed by [`Kind`].
#[derive(Clone, Default)]
pub struct Knowledge {
    pub built: [Option<Arc<Preconditioner>>; Kind::COUNT],
    /// The counted work of gaining `DIGITS`, or infinity for a preconditioner that failed.
    pub paces: [Option<f64>; Kind::COUNT],
    /// The counted work of all solves with Jacobi.
    pub spent: f64,
    /// What `prepare` settled on, and the workspace that it made, with its bytes.
    pub pinned: Option<Kind>,
    pub method: Option<Method>,
    pub workspace: Option<(Arc<Mutex<Stepwise>>, usize)>,
}

/// What a solve built and learnt. A call that fails drops it, and so changes nothing.
pub struct Lessons {
    pub(super) knowledge: Knowledge,
    pub(super) spent_before: f64,
}

/// A row under the matrix's entry in the present table.
pub struct Cached {
    pub kind: &'static str,
    pub bytes: u64,
    pub details: Map<String, Value>,
}

impl Cache {
    /// As [`solve`](super::solve), but any ending is returned, for [`Report::verdict`] to judge.
    pub fn solve(
        &self,
        call: &Call,
        matrix: &Matrix,
        b: Span<f64>,
        x0: Option<Span<f64>>,
        x: SpanMut<f64>,
        options: &Options,
    ) -> Result<(Report, Lessons)> {
        let mut solver = Solver::new(call, matrix, self, self.knowledge.lock().clone())?;
        let spent_before = solver.knowledge.spent;
        let report = solver.solve(options, b, x0, x)?;
        let knowledge = solver.knowledge;
        Ok((
            report,
            Lessons {
                knowledge,
                spent_before,
            },
        ))
    }

    pub fn keep(
        &self,
        Lessons {
            knowledge: new,
            spent_before,
        }: Lessons,
    ) {
        let mut knowledge = self.knowledge.lock();
        knowledge.spent += new.spent - spent_before;
        for (kind, (built, pace)) in new.built.into_iter().zip(new.paces).enumerate() {
            knowledge.built[kind] = knowledge.built[kind].take().or(built);
            knowledge.paces[kind] = pace.or(knowledge.paces[kind]);
        }
    }

    /// Builds a preconditioner, the best one for `auto`, and pins it. Returns what solves will use.
    pub fn prepare(&self, call: &Call, matrix: &Matrix, kind: Kind) -> Result<(Method, Kind)> {
        let built = self.knowledge.lock().built.clone();
        let solver = Solver::new(
            call,
            matrix,
            self,
            Knowledge {
                built,
                ..Knowledge::default()
            },
        )?;
        let knowledge = call.setup(|| prepare::prepare(solver, kind))?;
        call.checkpoint()?;
        let choice = (
            first_method(matrix, Method::Auto, knowledge.method)?,
            knowledge.pinned.unwrap_or(kind),
        );
        *self.knowledge.lock() = knowledge;
        Ok(choice)
    }

    /// The cache of a matrix with the same pattern and other values. The preconditioner that `auto`
    /// would use is refreshed now, which costs less than building it again.
    pub fn after_update(&self, call: &Call, matrix: &Matrix) -> Result<Self> {
        let old = self.knowledge.lock().clone();
        let kind = old.pinned.unwrap_or(Kind::Amg);
        let cache = Self {
            deal: self.deal.clone(),
            ..Self::default()
        };
        let mut knowledge = Knowledge {
            spent: old.spent,
            paces: old.paces.map(|pace| pace.filter(|pace| pace.is_finite())),
            pinned: old.pinned,
            ..Knowledge::default()
        };
        if let Some(preconditioner) = &old.built[kind as usize] {
            match call.setup(|| preconditioner.refreshed(call, matrix)) {
                Ok(refreshed) => knowledge.built[kind as usize] = Some(Arc::new(refreshed)),
                // A solve falls back on Jacobi, and the next values may suit again.
                Err(error) if error.code == Code::Unsupported => {}
                Err(error) => return Err(error),
            }
        }
        if old.pinned.is_some() {
            call.setup(|| prepare::equip(cache.costs(call, matrix)?, &mut knowledge))?;
        }
        *cache.knowledge.lock() = knowledge;
        Ok(cache)
    }

    pub fn rows(&self) -> Vec<Cached> {
        let knowledge = self.knowledge.lock();
        let row = |preconditioner: &Arc<Preconditioner>| {
            let (kind, mut details) = (preconditioner.kind(), preconditioner.details());
            let mut bytes = preconditioner.bytes();
            if knowledge.pinned == Some(kind) {
                details.insert("pinned".into(), true.into());
                bytes += knowledge.workspace.as_ref().map_or(0, |(_, bytes)| *bytes);
            }
            Cached {
                kind: kind.name(),
                bytes: bytes as u64,
                details,
            }
        };
        let is_listed = |built: &&Arc<Preconditioner>| {
            built.bytes() > 0 || knowledge.pinned == Some(built.kind())
        };
        knowledge
            .built
            .iter()
            .flatten()
            .filter(is_listed)
            .map(row)
            .collect()
    }

    pub(super) fn costs<'a>(&self, call: &'a Call, matrix: &'a Matrix) -> Result<Costs<'a>> {
        if self.deal.get().is_none() && matrix.facts.asymmetry.is_none() {
            // Calls that get here at once all find the same.
            self.deal.set(Deal::survey(call, matrix)?).ok();
        }
        Ok(Costs {
            call,
            matrix,
            deal: self.deal.get().copied().flatten(),
            width: 1,
        })
    }

    pub(super) fn build(
        &self,
        call: &Call,
        matrix: &Matrix,
        kind: Kind,
    ) -> Result<Arc<Preconditioner>> {
        if kind == Kind::None {
            return Ok(Arc::new(Preconditioner::none(matrix)));
        }
        let shared = &mut call.lock(&self.building)?[kind as usize];
        if let Some(preconditioner) = shared.upgrade() {
            return Ok(preconditioner);
        }
        let preconditioner = Arc::new(call.setup(|| Preconditioner::build(call, matrix, kind))?);
        *shared = Arc::downgrade(&preconditioner);
        Ok(preconditioner)
    }
}
