//! Making, reading, evaluating and integrating splines.

mod evaluate;
mod make;
mod per_axis;
mod smooth;
mod stream;

pub use evaluate::{Evaluate, EvaluateResponse, Integrate, Interpolate};
pub use make::{Fit, SplineRequest, get_file};
pub use smooth::{Smooth, SmoothResponse};
pub use stream::EvaluateQuery;

use super::{Operand, Scope};
use crate::array::Array;
use crate::error::Result;
use crate::spline::ensure_rank;

/// The operands of a list that has one for each axis.
fn arrays(scope: &Scope, operands: &[Operand], what: &str) -> Result<Vec<Array>> {
    ensure_rank(operands.len(), what)?;
    let array = |operand| scope.array(operand, what);
    operands.iter().map(array).collect()
}
