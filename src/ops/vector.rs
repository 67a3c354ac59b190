//! `dot` and `combine`.

use super::{Operand, Operation, Scope, Uses, ValuesResponse};
use crate::array::{self, Factor, Sum};
use crate::ensure;
use crate::error::Result;
use crate::limits::COMBINE_TERMS;
use crate::session::Name;
use serde::Deserialize;
use utoipa::ToSchema;

/// The sum of x times y, element by element.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = DotRequest, example = json!({"x": [1, 2, 3], "y": [4, 5, 6]}))]
pub struct Dot {
    x: Operand,
    y: Operand,
    /// Keeps the result on the device, as an array of shape `[]`.
    out: Option<Name>,
}

impl Operation for Dot {
    type Output = ValuesResponse;
    const IS_BRIEF: bool = true;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.read([&self.x, &self.y]).write(&self.out);
    }

    fn run(&self, scope: &mut Scope) -> Result<ValuesResponse> {
        let (call, out) = (scope.call, self.out.as_ref());
        let (x, y) = (scope.array(&self.x, "x")?, scope.array(&self.y, "y")?);
        let values = scope.produce(&[], &[&x, &y], out, "values", |sum| x.dot(call, &y, sum))?;
        Ok(ValuesResponse { values })
    }
}

/// `scale * array / over`. Each is a scalar, or has the result's shape.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Term {
    array: Operand,
    /// 1 by default.
    scale: Option<Operand>,
    /// 1 by default.
    over: Option<Operand>,
}

/// The sum of the terms and the offset, element by element, computed in f64.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = CombineRequest, example = json!({"terms": [{"array": [2, 4], "over": 2}], "offset": 1}))]
pub struct Combine {
    #[schema(min_items = 1, max_items = 256)]
    terms: Vec<Term>,
    /// 0 by default.
    offset: Option<Operand>,
    /// Keeps the result on the device under this name, which may be an operand's.
    out: Option<Name>,
}

impl Combine {
    fn operands(&self) -> impl Iterator<Item = &Operand> {
        let terms = self.terms.iter().take(COMBINE_TERMS);
        let of_terms = terms.flat_map(|t| [Some(&t.array), t.scale.as_ref(), t.over.as_ref()]);
        of_terms.flatten().chain(&self.offset)
    }
}

impl Operation for Combine {
    type Output = ValuesResponse;
    const IS_BRIEF: bool = true;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.read(self.operands()).write(&self.out);
    }

    fn run(&self, scope: &mut Scope) -> Result<ValuesResponse> {
        ensure!(
            !self.terms.is_empty(),
            InvalidValue,
            "give at least one term"
        );
        ensure!(
            self.terms.len() <= COMBINE_TERMS,
            TooLarge,
            "combine takes at most {COMBINE_TERMS} terms: use several steps of a run"
        );
        let factor = |operand: &Option<Operand>, what, default| match operand {
            Some(operand) => scope.factor(operand, what),
            None => Ok(Factor::Constant(default)),
        };
        let term = |term: &Term| {
            Ok(array::Term {
                array: scope.factor(&term.array, "array")?,
                scale: factor(&term.scale, "scale", 1.0)?,
                over: factor(&term.over, "over", 1.0)?,
            })
        };
        let terms = self.terms.iter().map(term).collect::<Result<_>>()?;
        // Adding -0 changes no value, not even the sign of a zero.
        let sum = Sum::new(terms, factor(&self.offset, "offset", -0.0)?)?;
        let origin = (self.operands().filter_map(Operand::name))
            .flat_map(|name| scope.placed(name))
            .find(|placed| placed.array.shape() == sum.shape())
            .map(|placed| placed.origin);
        let values = scope.deliver_sum(&sum, origin, self.out.as_ref())?;
        Ok(ValuesResponse { values })
    }
}
