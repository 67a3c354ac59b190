//! The four methods, each written once as passes over vectors and scalar steps.
//!
//! Each solves A d = r from d = 0, and keeps r current, so that all share one stopping test. The
//! scalar steps are in `cpu/recurrences.rs` and `kernels/solver_steps.cuh`.

use super::narrow::Narrow;
use super::options::{Kind, Method};
use super::preconditioner::{Preconditioner, unit};
use super::state::Slot::*;
use super::steps::{Line, Pass, Scaling, Step, Work, steps};
use super::store::Vector::{self, Double, Single};
use super::store::{Shape, pair};
use crate::amg;
use crate::error::Result;
use crate::sparse::{Finish, Operator};

pub const START: Vector = Double(0);
pub const D: Vector = Double(1);
pub const R: Vector = Double(2);
/// From here on each method has its own. These two are free outside the iterations.
pub const P: Vector = Double(3);
pub const Q: Vector = Double(4);
/// The input and the output of a preconditioner that works in single precision.
const NARROW_R: Vector = Single(0);
const NARROW_Z: Vector = Single(1);

/// The store that a method needs.
pub fn shape(method: Method, kind: Kind, rows: usize, width: usize, history: usize) -> Shape {
    // GMRES is the last resort, so it takes a longer basis where that is cheap.
    let restart = match method {
        Method::Gmres => ((1 << 21) / rows).clamp(30, 128).min(rows),
        _ => 0,
    };
    let own = match method {
        Method::Auto | Method::Cg => 2 + usize::from(kind == Kind::BlockJacobi),
        Method::Minres => 7,
        Method::Bicgstab => 5,
        Method::Gmres => 2 * restart + 1,
    };
    Shape {
        rows,
        width,
        doubles: P.index() + own,
        singles: if matches!(kind, Kind::Fsai | Kind::Amg) {
            2
        } else {
            0
        },
        restart,
        history,
    }
}

pub struct Krylov<'a> {
    pub work: Work<'a>,
    pub method: Method,
    pub preconditioner: &'a Preconditioner,
    pub workspace: &'a mut Option<amg::Workspace>,
    /// Stands in for CG's own steps.
    pub narrow: Option<&'a Narrow>,
}

impl Krylov<'_> {
    /// Follows the measurement that opens a round.
    pub fn begin(&mut self) -> Result<()> {
        self.pass(Pass::of(&[R.times(Scale)]).to(R))?;
        self.zero(&[D])?;
        match self.method {
            Method::Auto | Method::Cg => self.begin_cg(),
            Method::Minres => self.begin_minres(),
            Method::Bicgstab => self.begin_bicgstab(),
            Method::Gmres => Ok(()),
        }
    }

    /// Iteration `index` of the round, from 0.
    pub fn iterate(&mut self, index: u64) -> Result<()> {
        match self.method {
            Method::Auto | Method::Cg => self.cg(),
            Method::Minres => self.minres(index as usize % 2),
            Method::Bicgstab => self.bicgstab(),
            Method::Gmres => self.gmres(index as usize % self.work.store.shape.restart),
        }
    }

    /// Brings d up to date, but for α times the vector that is returned.
    pub fn finish(&mut self) -> Result<Option<Vector>> {
        match self.method {
            Method::Auto | Method::Cg => {
                steps(self.work.call).estimate_condition(&mut self.work)?;
                self.narrow.map_or(Ok(Some(P)), |narrow| {
                    narrow.fold(&mut self.work).map(|()| None)
                })
            }
            Method::Gmres => self.settle_gmres().map(|()| None),
            Method::Minres | Method::Bicgstab => Ok(None),
        }
    }

    fn begin_cg(&mut self) -> Result<()> {
        if let Some(narrow) = self.narrow {
            return narrow.begin(&mut self.work);
        }
        self.zero(&[P])?;
        match (self.preconditioner.scaling(), self.preconditioner) {
            (Some(scaling), _) => {
                let z = [R.term().by(scaling.factor)];
                self.pass(
                    Pass::of(&z)
                        .scaled(scaling.rows)
                        .dot(R)
                        .then(Step::CgDirection),
                )
            }
            (_, Preconditioner::Single(..)) => self.pass(Pass::of(&[R.term()]).to(NARROW_R)),
            _ => Ok(()),
        }
    }

    /// A diagonal preconditioner is applied on the fly, so z is never stored.
    fn cg(&mut self) -> Result<()> {
        if let Some(narrow) = self.narrow {
            return narrow.iterate(&mut self.work);
        }
        let (steps, scaling) = (steps(self.work.call), self.preconditioner.scaling());
        let (z, copy) = match self.preconditioner {
            Preconditioner::None(_) | Preconditioner::Jacobi(_) => (R, None),
            Preconditioner::BlockJacobi { .. } => {
                let z = Q.plus(1);
                self.precondition(R, z, Step::CgDirection)?;
                (z, None)
            }
            Preconditioner::Single(_, inner) => {
                self.apply_single(inner)?;
                self.pass(
                    Pass::of(&[NARROW_Z.term()])
                        .dot(NARROW_R)
                        .then(Step::CgDirection),
                )?;
                (NARROW_Z, Some(NARROW_R))
            }
        };
        steps.cg_direction(
            &mut self.work,
            scaling.unwrap_or(Scaling::IDENTITY),
            [z, P, D],
        )?;
        steps.cg_product(&mut self.work, P, Q)?;
        steps.cg_residual(&mut self.work, scaling, [Q, R], copy)
    }

    /// The Lanczos vectors v, their images z = M v and the directions w, each with its
    /// predecessor. They swap places at each iteration.
    fn minres_vectors(parity: usize) -> [[Vector; 2]; 3] {
        [1, 3, 5].map(|first| [parity, 1 - parity].map(|which| P.plus(first + which)))
    }

    fn begin_minres(&mut self) -> Result<()> {
        let [[v, older_v], [z, _], [w, older_w]] = Self::minres_vectors(0);
        self.zero(&[older_v, w, older_w])?;
        self.pass(Pass::of(&[R.term()]).to(v))?;
        self.precondition(v, z, Step::MinresOpen)
    }

    fn minres(&mut self, parity: usize) -> Result<()> {
        let ([[v, next_v], [z, next_z], [w, next_w]], az) = (Self::minres_vectors(parity), P);
        self.multiply(z, az)?;
        self.pass(Pass::of(&[az.term()]).dot(z).then(Step::MinresDiagonal))?;
        self.pass(Pass::of(&[az.times(Alpha), v.times(Beta), next_v.times(Gamma)]).to(next_v))?;
        self.precondition(next_v, next_z, Step::MinresRotate)?;
        self.pass(Pass::of(&[z.times(Alpha), w.times(Beta), next_w.times(Gamma)]).to(next_w))?;
        self.pass(Pass::of(&[D.term(), next_w.times(Stride)]).to(D))?;
        self.mix_residual(next_v)
    }

    /// The residual at the start, y = M p or M r, and t = A y.
    const BICGSTAB: [Vector; 3] = [Double(5), Double(6), Double(7)];

    fn begin_bicgstab(&mut self) -> Result<()> {
        self.zero(&[P, Q])?;
        self.pass(Pass::of(&[R.term()]).to(Self::BICGSTAB[0]))
    }

    fn bicgstab(&mut self) -> Result<()> {
        let [shadow, y, t] = Self::BICGSTAB;
        self.pass(Pass::of(&[R.term(), P.times(Beta), Q.times(Gamma)]).to(P))?;
        self.precondition(P, y, Step::None)?;
        self.multiply(y, Q)?;
        self.pass(Pass::of(&[Q.term()]).dot(shadow).then(Step::BicgstabAlpha))?;
        self.pass(Pass::of(&[D.term(), y.times(Alpha)]).to(D))?;
        let half_way = [R.term(), Q.times(Alpha).by(-1.0)];
        self.pass(Pass::of(&half_way).to_residual(R).then(Step::BicgstabHalf))?;
        self.precondition(R, y, Step::None)?;
        self.multiply(y, t)?;
        self.pass(Pass::of(&[t.term()]).dot(R).then(Step::BicgstabOmega))?;
        self.pass(Pass::of(&[D.term(), y.times(Stride)]).to(D))?;
        let smoothed = [R.term(), t.times(Stride).by(-1.0)];
        self.pass(
            Pass::of(&smoothed)
                .to_residual(R)
                .dot(shadow)
                .then(Step::BicgstabResidual),
        )
    }

    /// The orthonormal basis, and its images under M. Keeping both lets M be inexact.
    fn gmres_bases(&self) -> (Vector, Vector) {
        (P, P.plus(self.work.store.shape.restart + 1))
    }

    /// Gram-Schmidt runs twice, which keeps the basis orthogonal with four passes in all.
    fn gmres(&mut self, j: usize) -> Result<()> {
        let (steps, (basis, images)) = (steps(self.work.call), self.gmres_bases());
        let (v, z, w) = (basis.plus(j), images.plus(j), basis.plus(j + 1));
        if j == 0 {
            steps.step(&mut self.work, Step::GmresRestart)?;
        }
        self.pass(Pass::of(&[if j == 0 { R } else { v }.times(Alpha)]).to(v))?;
        self.precondition(v, z, Step::None)?;
        self.multiply(z, w)?;
        for (line, step) in [
            (Line::Factor(j), Step::None),
            (Line::Weights, Step::GmresRotate),
        ] {
            steps.project(&mut self.work, basis, j + 1, w, line)?;
            steps.expand(&mut self.work, basis, j + 1, w, line, step)?;
        }
        self.mix_residual(w)?;
        match j + 1 == self.work.store.shape.restart {
            true => self.settle_gmres(),
            false => Ok(()),
        }
    }

    fn settle_gmres(&mut self) -> Result<()> {
        let (steps, (_, images)) = (steps(self.work.call), self.gmres_bases());
        steps.step(&mut self.work, Step::GmresSettle)?;
        steps.expand(&mut self.work, images, 0, D, Line::Weights, Step::None)
    }

    fn mix_residual(&mut self, newest: Vector) -> Result<()> {
        let terms = [R.times(Kept), newest.times(Added)];
        self.pass(Pass::of(&terms).to_residual(R).then(Step::Residual))
    }

    /// z = M v, and then `step`, which gets v · z.
    fn precondition(&mut self, v: Vector, z: Vector, step: Step) -> Result<()> {
        let with = (step != Step::None).then_some(v);
        let finish = Pass {
            with,
            step,
            ..Pass::default()
        };
        match self.preconditioner {
            Preconditioner::BlockJacobi { inverse, .. } => {
                self.product(inverse, v, z)?;
                with.map_or(Ok(()), |_| {
                    self.pass(Pass {
                        terms: &[z.term()],
                        ..finish
                    })
                })
            }
            Preconditioner::Single(_, inner) => {
                // MINRES's vectors, but for the first, have the size of √‖A‖.
                let unit = unit(self.work.matrix);
                let before = if step == Step::MinresRotate {
                    unit.sqrt()
                } else {
                    1.0
                };
                self.pass(Pass::of(&[v.term().by(before)]).to(NARROW_R))?;
                self.apply_single(inner)?;
                self.pass(
                    Pass {
                        terms: &[NARROW_Z.term().by(unit / before)],
                        ..finish
                    }
                    .to(z),
                )
            }
            diagonal => {
                let scaling = diagonal.scaling().unwrap_or(Scaling::IDENTITY);
                let terms = &[v.term().by(scaling.factor)];
                self.pass(Pass { terms, ..finish }.scaled(scaling.rows).to(z))
            }
        }
    }

    fn apply_single(&mut self, inner: &amg::Preconditioner) -> Result<()> {
        let store = &mut *self.work.store;
        let (r, z) = pair(&mut store.singles, store.shape, NARROW_R, NARROW_Z);
        let workspace = self.workspace.as_mut().expect("it was made with the store");
        inner.apply(self.work.call, workspace, r, z)
    }

    pub fn multiply(&mut self, from: Vector, to: Vector) -> Result<()> {
        self.product(&self.work.matrix.operator, from, to)
    }

    fn product(&mut self, operator: &Operator<f64>, from: Vector, to: Vector) -> Result<()> {
        let store = &mut *self.work.store;
        let (from, to) = pair(&mut store.doubles, store.shape, from, to);
        operator.product(self.work.call, &store.scratch, from, to, Finish::Store)
    }

    fn pass(&mut self, pass: Pass) -> Result<()> {
        steps(self.work.call).pass(&mut self.work, pass)
    }

    fn zero(&mut self, vectors: &[Vector]) -> Result<()> {
        vectors
            .iter()
            .try_for_each(|&vector| self.work.store.zero(self.work.call, vector))
    }
}
