//! Options that are one value for all axes, or a list with one for each.

use crate::ensure;
use crate::error::Result;
use crate::spline::{Boundary, Rule};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use std::fmt;
use std::marker::PhantomData;
use utoipa::ToSchema;

/// One value for all axes, or a list with one for each.
#[derive(Clone, Serialize, ToSchema)]
#[serde(untagged)]
pub enum PerAxis<T> {
    All(T),
    Each(Vec<T>),
}

impl<T: Clone> PerAxis<T> {
    pub fn spread(option: Option<&Self>, rank: usize, what: &str) -> Result<Vec<Option<T>>> {
        match option {
            None => Ok(vec![None; rank]),
            Some(PerAxis::All(value)) => Ok(vec![Some(value.clone()); rank]),
            Some(PerAxis::Each(values)) => {
                ensure!(
                    values.len() == rank,
                    ShapeMismatch,
                    "`{what}` has {} items: give one value, or one for each of the {rank} axes",
                    values.len()
                );
                Ok(values.iter().cloned().map(Some).collect())
            }
        }
    }
}

/// Unlike a derived one, this passes on what `T` has to say about a wrong value.
struct PerAxisVisitor<T>(PhantomData<T>);

macro_rules! visit_one {
    ($($method:ident $type:ty),+) => {$(
        fn $method<E: de::Error>(self, value: $type) -> Result<PerAxis<T>, E> {
            T::deserialize(value.into_deserializer()).map(PerAxis::All)
        }
    )+};
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for PerAxisVisitor<T> {
    type Value = PerAxis<T>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("one value, or a list with one for each axis")
    }

    visit_one!(visit_bool bool, visit_i64 i64, visit_u64 u64, visit_f64 f64, visit_str &str);

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<PerAxis<T>, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(PerAxis::Each)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for PerAxis<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(PerAxisVisitor(PhantomData))
    }
}

/// A positive number. In a list, null or 0 stands for an axis that has no period.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "expected a number or null")]
pub enum Period {
    Number(f64),
    Absent,
}

/// A rule for each axis. A period makes its axis periodic, unless `boundary` says otherwise.
pub fn rules(
    degrees: Vec<Option<u32>>,
    boundary: Option<&PerAxis<Boundary>>,
    period: Option<&PerAxis<Period>>,
) -> Result<Vec<Rule>> {
    let (rank, is_shared) = (degrees.len(), matches!(period, Some(PerAxis::All(_))));
    let boundaries = PerAxis::spread(boundary, rank, "boundary")?;
    let periods = PerAxis::spread(period, rank, "period")?;
    let any_periodic = boundaries.contains(&Some(Boundary::Periodic));
    let rule = |axis: usize| {
        let may_wrap = matches!(boundaries[axis], None | Some(Boundary::Periodic));
        let period = match periods[axis] {
            Some(Period::Number(_)) if is_shared && any_periodic && !may_wrap => None,
            Some(Period::Number(period)) if is_shared || period != 0.0 => Some(period),
            _ => None,
        };
        ensure!(
            period.is_none_or(|period| period > 0.0),
            InvalidValue,
            "the period of axis {axis} must be positive"
        );
        ensure!(
            period.is_none() || may_wrap,
            InvalidValue,
            "axis {axis} has a period, so its `boundary` must be `periodic`"
        );
        let implied = period.map(|_| Boundary::Periodic);
        Ok(Rule {
            degree: degrees[axis].unwrap_or(3) as usize,
            boundary: boundaries[axis].or(implied).unwrap_or_default(),
            period,
        })
    };
    (0..rank).map(rule).collect()
}
