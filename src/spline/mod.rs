//! Tensor-product B-splines: fitting them to tables, and evaluating and integrating them.
//!
//! A spline has SciPy's form: ascending knots on each axis, and a table of coefficients whose last
//! axes are components. Both stay on the device. The host knows only a few numbers about each axis.

mod axis;
mod evaluate;
mod fit;
mod pchip;
mod points;
mod query;
mod separable;
mod smooth;

pub use evaluate::Evaluation;
pub use fit::{Boundary, Method, Rule};
pub use points::Points;
pub use query::{Outside, Query};
pub use smooth::{Scatter, Smoothing};

use crate::array::Array;
use crate::device::{Buffer, Span};
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use crate::session::{Description, Kind, Resident};
use axis::{Axis, KernelAxes, Ruler};
use serde_json::json;

pub const MOST_AXES: usize = 6;
pub const MOST_DEGREE: usize = 7;
/// How many B-splines of one axis are alive in a cell.
const MOST_WIDTH: usize = MOST_DEGREE + 1;

/// Evaluates an expression with `$T` standing for `f32` or `f64`.
macro_rules! with_real {
    ($dtype:expr, $T:ident => $body:expr) => {
        match $dtype {
            $crate::dtype::DType::F32 => {
                type $T = f32;
                $body
            }
            _ => {
                type $T = f64;
                $body
            }
        }
    };
}
use with_real;

/// `what` is the list that has an item for each axis.
pub fn ensure_rank(rank: usize, what: &str) -> Result<()> {
    ensure!(
        rank > 0,
        InvalidValue,
        "`{what}` is empty: give one list for each axis"
    );
    ensure!(
        rank <= MOST_AXES,
        TooLarge,
        "`{what}` has {rank} items, and a spline has at most {MOST_AXES} axes: give one list for \
         each axis"
    );
    Ok(())
}

/// Integers are interpolated in f64.
fn real_dtype(dtype: DType) -> DType {
    if dtype.is_float() { dtype } else { DType::F64 }
}

/// The axes of a spline, with all their knots in one buffer and all their buckets in another.
struct Lattice {
    axes: Vec<Axis>,
    knots: Buffer<f64>,
    buckets: Buffer<u32>,
}

impl Lattice {
    /// For a `cpu.rs`.
    fn ruler(&self, axis: usize) -> Ruler<'_> {
        Ruler::new(&self.axes[axis], self.knots.host(), self.buckets.host())
    }

    fn rulers(&self) -> Vec<Ruler<'_>> {
        (0..self.axes.len()).map(|axis| self.ruler(axis)).collect()
    }

    /// For a `cuda.rs`.
    fn for_kernel(&self, outside: Outside) -> KernelAxes {
        KernelAxes::new(&self.axes, &self.knots, &self.buckets, outside)
    }
}

pub struct Spline {
    lattice: Lattice,
    /// Contiguous, f32 or f64, and shared with nothing.
    coefficients: Array,
    /// The coefficients are then the values at the knots of a spline of degree 1.
    is_pchip: bool,
}

impl Spline {
    pub fn rank(&self) -> usize {
        self.lattice.axes.len()
    }

    pub fn dtype(&self) -> DType {
        self.coefficients.dtype()
    }

    pub fn coefficients(&self) -> &Array {
        &self.coefficients
    }

    pub fn knots(&self, axis: usize) -> Span<'_, f64> {
        let range = self.lattice.axes[axis].knot_range();
        self.lattice.knots.span().slice(range)
    }

    pub fn degrees(&self) -> Vec<usize> {
        self.lattice.axes.iter().map(Axis::degree).collect()
    }

    pub fn periodic(&self) -> Vec<bool> {
        self.lattice.axes.iter().map(Axis::is_periodic).collect()
    }

    /// The shape of one value.
    pub fn value_shape(&self) -> &[usize] {
        &self.coefficients.shape()[self.rank()..]
    }

    fn components(&self) -> usize {
        self.value_shape().iter().product()
    }
}

impl Resident for Spline {
    fn describe(&self) -> Description {
        let domain = self.lattice.axes.iter().map(|axis| [axis.low, axis.high]);
        let details = [
            ("degree", json!(self.degrees())),
            ("periodic", json!(self.periodic())),
            ("domain", json!(domain.collect::<Vec<_>>())),
        ];
        Description {
            kind: Kind::Spline,
            dtype: self.dtype(),
            shape: self.coefficients.shape().to_vec(),
            bytes: self.upload_bytes() + self.lattice.buckets.byte_len() as u64,
            details: (details.into_iter().map(|(key, fact)| (key.into(), fact))).collect(),
            caches: Vec::new(),
        }
    }

    fn upload_bytes(&self) -> u64 {
        (self.coefficients.byte_len() + self.lattice.knots.byte_len()) as u64
    }
}
