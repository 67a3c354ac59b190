//! An operand: the name of a resident array, or numbers inline.

use super::values::{Values, untyped};
use crate::session::Name;
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use std::fmt;
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

#[derive(Clone, Debug)]
pub enum Operand {
    /// `NaN`, `Infinity` and `-Infinity` are numbers unless the table has an entry of that name.
    Name(Name),
    Number(f64),
    Lists(Box<Values>),
}

impl Operand {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Operand::Name(name) => Some(name),
            _ => None,
        }
    }
}

struct OperandVisitor;

impl<'de> Visitor<'de> for OperandVisitor {
    type Value = Operand;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an entry's name, a number or a list of numbers")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Operand, E> {
        Name::new(text).map(Operand::Name).map_err(E::custom)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Operand, E> {
        Ok(Operand::Number(value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Operand, E> {
        Ok(Operand::Number(value as f64))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Operand, E> {
        Ok(Operand::Number(value as f64))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, lists: A) -> Result<Operand, A::Error> {
        Ok(Operand::Lists(Box::new(Values::from_lists(lists)?)))
    }
}

impl<'de> Deserialize<'de> for Operand {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OperandVisitor)
    }
}

impl PartialSchema for Operand {
    fn schema() -> RefOr<Schema> {
        untyped("The name of an array or a view, or numbers inline: one, or nested lists.")
    }
}

impl ToSchema for Operand {}
