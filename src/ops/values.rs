//! Numbers in JSON: one, or nested lists of them.

use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::limits::ARRAY_AXES;
use crate::{bail, ensure};
use serde::de::{self, DeserializeSeed, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::borrow::Cow;
use std::fmt;
use utoipa::openapi::schema::{ObjectBuilder, SchemaType};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

/// An array on the host, in C order.
#[derive(Clone, Debug)]
pub struct Values {
    pub shape: Vec<usize>,
    numbers: Numbers,
}

/// Integers stay integers, since f64 would round those past 2^53.
#[derive(Clone, Debug)]
enum Numbers {
    Floats(Vec<f64>),
    Integers(Vec<i64>),
}

/// The number that a string stands for.
pub(super) fn non_finite(text: &str) -> Option<f64> {
    match text {
        "NaN" => Some(f64::NAN),
        "Infinity" => Some(f64::INFINITY),
        "-Infinity" => Some(f64::NEG_INFINITY),
        _ => None,
    }
}

impl Values {
    pub fn new<T: Element>(elements: Vec<T>, shape: Vec<usize>) -> Self {
        let elements = elements.into_iter();
        let numbers = match T::DTYPE.is_float() {
            true => Numbers::Floats(elements.map(T::as_f64).collect()),
            false => Numbers::Integers(elements.map(T::as_i64).collect()),
        };
        Self { shape, numbers }
    }

    pub fn floats(&self) -> Cow<'_, [f64]> {
        match &self.numbers {
            Numbers::Floats(floats) => floats.into(),
            Numbers::Integers(integers) => integers.iter().map(|&n| n as f64).collect(),
        }
    }

    /// The elements as `T`. Rounding to a float is expected, and any other loss is an error.
    pub fn elements<T: Element>(&self) -> Result<Cow<'_, [T]>> {
        match &self.numbers {
            Numbers::Floats(floats) => self.converted(floats, T::from_f64),
            Numbers::Integers(integers) => self.converted(integers, T::from_i64),
        }
    }

    fn converted<'v, S: Element, T: Element>(
        &self,
        source: &'v [S],
        convert: impl Fn(S) -> T,
    ) -> Result<Cow<'v, [T]>> {
        if S::DTYPE == T::DTYPE {
            return Ok(bytemuck::cast_slice(source).into());
        }
        let survives = |&from: &S| match (convert(from), S::DTYPE) {
            (to, _) if T::DTYPE.is_float() => to.as_f64().is_finite() == from.as_f64().is_finite(),
            (to, DType::I64) => to.as_i64() == from.as_i64(),
            (to, _) => to.as_f64() == from.as_f64() && from.as_f64() < 2f64.powi(63),
        };
        if let Some(at) = source.iter().position(|from| !survives(from)) {
            let index = crate::array::Region::whole(self.shape.clone()).unravel(at);
            bail!(
                InvalidValue,
                "element {index:?} is {:?}, which {} cannot hold: use f64",
                source[at],
                T::DTYPE
            );
        }
        Ok(source.iter().map(|&from| convert(from)).collect())
    }

    pub(super) fn from_lists<'de, A: SeqAccess<'de>>(lists: A) -> Result<Self, A::Error> {
        let mut reader = Reader::new();
        reader.at(0).visit_seq(lists)?;
        Ok(reader.finish())
    }
}

struct Reader {
    numbers: Numbers,
    /// The length of the lists at each depth, once one has ended.
    lengths: [Option<usize>; ARRAY_AXES],
    /// The depth of the numbers, once it is known.
    rank: Option<usize>,
}

impl Reader {
    fn new() -> Self {
        Self {
            numbers: Numbers::Integers(Vec::new()),
            lengths: [None; ARRAY_AXES],
            rank: None,
        }
    }

    fn at(&mut self, depth: usize) -> Level<'_> {
        let reader = self;
        Level { reader, depth }
    }

    fn finish(self) -> Values {
        Values {
            shape: self.lengths.into_iter().flatten().collect(),
            numbers: self.numbers,
        }
    }

    #[inline]
    fn expect_rank(&mut self, rank: usize) -> Result<()> {
        ensure!(
            *self.rank.get_or_insert(rank) == rank,
            BadRequest,
            "the lists are ragged: every number must lie equally deep"
        );
        Ok(())
    }
}

struct Level<'r> {
    reader: &'r mut Reader,
    depth: usize,
}

impl<'de> DeserializeSeed<'de> for Level<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Level<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(r#"a number, "NaN", "Infinity", "-Infinity" or a list"#)
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<(), E> {
        self.reader.expect_rank(self.depth).map_err(E::custom)?;
        match &mut self.reader.numbers {
            Numbers::Floats(floats) => floats.push(value),
            Numbers::Integers(integers) => {
                let earlier = std::mem::take(integers).into_iter().map(|n| n as f64);
                self.reader.numbers = Numbers::Floats(earlier.chain([value]).collect());
            }
        }
        Ok(())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<(), E> {
        self.reader.expect_rank(self.depth).map_err(E::custom)?;
        match &mut self.reader.numbers {
            Numbers::Floats(floats) => floats.push(value as f64),
            Numbers::Integers(integers) => integers.push(value),
        }
        Ok(())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<(), E> {
        match i64::try_from(value) {
            Ok(value) => self.visit_i64(value),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<(), E> {
        match non_finite(text) {
            Some(value) => self.visit_f64(value),
            None => Err(E::invalid_type(de::Unexpected::Other("text"), &self)),
        }
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        use de::Error;
        let Self { reader, depth } = self;
        if depth == ARRAY_AXES {
            let limit = format_args!("an array has at most {ARRAY_AXES} axes");
            return Err(A::Error::custom(limit));
        }
        let mut length = 0;
        while items.next_element_seed(reader.at(depth + 1))?.is_some() {
            length += 1;
        }
        if length == 0 {
            reader.expect_rank(depth + 1).map_err(A::Error::custom)?;
        }
        match *reader.lengths[depth].get_or_insert(length) {
            expected if expected == length => Ok(()),
            expected => Err(A::Error::custom(format_args!(
                "the lists are ragged: one has {length} items, and those before it {expected}"
            ))),
        }
    }
}

impl<'de> Deserialize<'de> for Values {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut reader = Reader::new();
        reader.at(0).deserialize(deserializer)?;
        Ok(reader.finish())
    }
}

struct Nested<'v, T>(&'v [usize], &'v [T]);

struct Number<T>(T);

impl<T: Element> Serialize for Number<T> {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0.as_f64() {
            _ if !T::DTYPE.is_float() => serializer.serialize_i64(self.0.as_i64()),
            value if value.is_finite() => serializer.serialize_f64(value),
            f64::INFINITY => serializer.serialize_str("Infinity"),
            f64::NEG_INFINITY => serializer.serialize_str("-Infinity"),
            _ => serializer.serialize_str("NaN"),
        }
    }
}

impl<T: Element> Serialize for Nested<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Nested([], elements) => Number(elements[0]).serialize(serializer),
            Nested([_], elements) => serializer.collect_seq(elements.iter().map(|&x| Number(x))),
            Nested([length, inner @ ..], elements) => {
                let step: usize = inner.iter().product();
                let part = |i| Nested(inner, &elements[i * step..][..step]);
                serializer.collect_seq((0..*length).map(part))
            }
        }
    }
}

impl Serialize for Values {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.numbers {
            Numbers::Floats(floats) => Nested(&self.shape, floats).serialize(serializer),
            Numbers::Integers(integers) => Nested(&self.shape, integers).serialize(serializer),
        }
    }
}

/// SDK generators garble recursive unions, so these take any JSON value.
pub(super) fn untyped(description: &str) -> RefOr<Schema> {
    let schema = ObjectBuilder::new().schema_type(SchemaType::AnyValue);
    schema.description(Some(description)).into()
}

impl PartialSchema for Values {
    fn schema() -> RefOr<Schema> {
        untyped(
            r#"A number, or nested lists of numbers. Those that are not finite are "NaN", "Infinity" and "-Infinity"."#,
        )
    }
}

impl ToSchema for Values {}
