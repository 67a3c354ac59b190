//! Algebraic multigrid and the factorised sparse approximate inverse, as preconditioners.
//!
//! Set-up works in f64 on the matrix as it is. What it leaves for `apply` is scaled to a unit
//! diagonal, and so fits f32 whatever the matrix's units. For a symmetric matrix the result is
//! symmetric and positive definite, even if the matrix is not.

mod cost;
mod cpu;
mod cuda;
mod cycle;
mod drift;
mod hierarchy;
mod smoother;
mod source;
mod spectrum;
mod steps;

pub use cost::Cost;
pub use spectrum::tridiagonal_eigenvalue;

use crate::device::{Buffer, Call, Span, SpanMut};
use crate::error::Result;
use crate::sparse::{Matrix, Scratch};
use cycle::Vectors;
use hierarchy::Hierarchy;
use serde_json::{Map, Value};
use smoother::Factors;
use source::{RowScale, Source};
use steps::steps;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Fsai,
    Multigrid,
}

pub struct Preconditioner {
    rows: usize,
    scale: RowScale,
    method: Method,
}

enum Method {
    Fsai(Box<Factors>),
    Multigrid(Hierarchy),
}

/// What one solve needs to apply a preconditioner to a fixed number of vectors.
pub struct Workspace {
    scratch: Scratch,
    vectors: Vec<Vectors>,
    /// The input and output in the scaled variables, where those differ from the caller's.
    scaled: Option<[Buffer<f32>; 2]>,
}

impl Preconditioner {
    /// Fails with `Unsupported` on a matrix that it cannot serve.
    pub fn build(call: &Call, matrix: &Matrix, kind: Kind) -> Result<Self> {
        let (source, scale) = Source::finest(call, matrix)?;
        let method = match kind {
            Kind::Fsai => Method::Fsai(Box::new(Factors::standalone(call, &source)?)),
            Kind::Multigrid => Method::Multigrid(Hierarchy::build(call, source)?),
        };
        let rows = matrix.csr.rows;
        Ok(Self {
            rows,
            scale,
            method,
        })
    }

    /// The preconditioner of a matrix with the same pattern and other values.
    pub fn refreshed(&self, call: &Call, matrix: &Matrix) -> Result<Self> {
        let Method::Multigrid(hierarchy) = &self.method else {
            return Self::build(call, matrix, Kind::Fsai);
        };
        let (source, scale) = Source::finest(call, matrix)?;
        let (hierarchy, rescaled) = hierarchy.refreshed(call, source)?;
        Ok(Self {
            rows: self.rows,
            scale: if rescaled { scale } else { self.scale.clone() },
            method: Method::Multigrid(hierarchy),
        })
    }

    /// `width` is a power of two, and at most 32.
    pub fn workspace(&self, call: &Call, width: usize) -> Result<Workspace> {
        assert!(width.is_power_of_two() && width <= 32);
        let vector = || call.alloc(self.rows * width);
        Ok(Workspace {
            scratch: Scratch::new(call)?,
            vectors: match &self.method {
                Method::Fsai(_) => vec![Vectors::new(call, width, [0, self.rows, 0])?],
                Method::Multigrid(hierarchy) => hierarchy.vectors(call, width)?,
            },
            scaled: match self.scale {
                Some(_) => Some([vector()?, vector()?]),
                None => None,
            },
        })
    }

    /// Sets z to about c A⁻¹ r, for a fixed c that keeps z in range. Both hold interleaved
    /// vectors. It only enqueues, so it can be replayed.
    pub fn apply(
        &self,
        call: &Call,
        workspace: &mut Workspace,
        r: Span<f32>,
        z: SpanMut<f32>,
    ) -> Result<()> {
        let (scratch, vectors) = (&workspace.scratch, &mut workspace.vectors);
        let mut apply = |r: Span<f32>, z: SpanMut<f32>| match &self.method {
            Method::Multigrid(hierarchy) => hierarchy.cycle(call, scratch, vectors, r, z),
            Method::Fsai(factors) => {
                let halfway = vectors[0].halfway.span_mut();
                factors.apply(call, scratch, r, halfway, z)
            }
        };
        let (Some(scale), Some([input, output])) = (&self.scale, &mut workspace.scaled) else {
            return apply(r, z);
        };
        steps(call).scale_rows(call, scale.span(), r, input.span_mut())?;
        apply(input.span(), output.span_mut())?;
        steps(call).scale_rows(call, scale.span(), output.span(), z)
    }

    pub fn bytes(&self) -> usize {
        let scale = self.scale.as_ref().map_or(0, |scale| scale.byte_len());
        scale
            + match &self.method {
                Method::Fsai(factors) => factors.bytes(),
                Method::Multigrid(hierarchy) => hierarchy.bytes(),
            }
    }

    /// Of one `apply` to one vector.
    pub fn cost(&self) -> Cost {
        let scalings = 2 * usize::from(self.scale.is_some());
        Cost::of_vectors(self.rows, 3) * scalings
            + match &self.method {
                Method::Fsai(factors) => factors.cost(),
                Method::Multigrid(hierarchy) => hierarchy.cost(),
            }
    }

    /// What the present table shows.
    pub fn details(&self) -> Map<String, Value> {
        match &self.method {
            Method::Fsai(factors) => Map::from_iter([("entries".into(), factors.entries.into())]),
            Method::Multigrid(hierarchy) => hierarchy.details(),
        }
    }
}
