//! Matrix Market: a banner, a size line, then one entry a line.

mod body;
mod header;
mod symmetry;

use super::densify::zeros;
use super::matrix::{Entries, Triplets};
use super::text::Text;
use super::{ArrayStream, ReadLimits};
use crate::dtype::Element;
use crate::error;
use crate::error::Result;
use header::{Field, Header, Symmetry};
use symmetry::mirrored;

const BANNER: &[u8] = b"matrixmarket";

/// Whether the text begins like a banner, even a misspelt one: that is no comment above a table.
pub fn claims(text: &Text) -> bool {
    let first = text.block.bytes().trim_ascii_start();
    matches!(first, [b'%', b'%', letter, ..] if letter.is_ascii_graphic() && *letter != b'%')
        || first.get(..BANNER.len() + 2).is_some_and(has_banner)
}

pub fn has_banner(line: &[u8]) -> bool {
    !line.starts_with(b"#")
        && (line.windows(BANNER.len())).any(|word| word.eq_ignore_ascii_case(BANNER))
}

pub fn read_matrix(mut text: Text, limits: &ReadLimits) -> Result<Triplets> {
    let header = Header::read(&mut text)?;
    if !header.coordinate {
        return Triplets::from_dense(dense::<f64>(text, &header, limits)?, limits);
    }
    Ok(Triplets {
        shape: header.shape,
        runs: sparse(text, &header, limits)?,
    })
}

pub fn read_array(mut text: Text, limits: &ReadLimits) -> Result<ArrayStream<'static>> {
    let header = Header::read(&mut text)?;
    match header.field {
        Field::Integer => dense::<i64>(text, &header, limits),
        _ => dense::<f64>(text, &header, limits),
    }
}

fn sparse<T: Value>(text: Text, header: &Header, limits: &ReadLimits) -> Result<Vec<Entries<T>>> {
    let mut runs = body::read(text, header)?;
    symmetry::complete(&mut runs, header.symmetry, limits)?;
    Ok(runs)
}

fn dense<T: Value>(
    text: Text,
    header: &Header,
    limits: &ReadLimits,
) -> Result<ArrayStream<'static>> {
    let (shape, [rows, cols]) = (header.shape.to_vec(), header.shape);
    if header.coordinate {
        let runs = sparse::<T>(text, header, limits)?;
        let mut values = zeros::<T>(header.shape, limits)?;
        for (row, col, value) in runs.iter().flat_map(Entries::iter) {
            let sum = &mut values[row as usize * cols + col as usize];
            *sum = sum.plus(value)?;
        }
        return Ok(ArrayStream::parsed(vec![values], shape, false));
    }
    let runs = body::read::<T>(text, header)?;
    let pieces: Vec<_> = runs.into_iter().map(|run| run.values).collect();
    if header.symmetry == Symmetry::General {
        return Ok(ArrayStream::parsed(pieces, shape, true));
    }
    let mut values = zeros(header.shape, limits)?;
    let below = usize::from(header.symmetry == Symmetry::Skew);
    let triangle = (0..cols).flat_map(|col| (col + below..rows).map(move |row| (row, col)));
    for (&value, (row, col)) in pieces.iter().flat_map(|piece| piece.iter()).zip(triangle) {
        values[col * cols + row] = mirrored(value, header.symmetry)?;
        values[row * cols + col] = value;
    }
    Ok(ArrayStream::parsed(vec![values], shape, false))
}

/// `f64`, or `i64` for an integer file that is read as an array.
trait Value: Element {
    fn plus(self, other: Self) -> Result<Self>;
    fn negated(self) -> Option<Self>;
}

impl Value for f64 {
    fn plus(self, other: Self) -> Result<Self> {
        Ok(self + other)
    }

    fn negated(self) -> Option<Self> {
        Some(-self)
    }
}

impl Value for i64 {
    fn plus(self, other: Self) -> Result<Self> {
        let overflow = || {
            error!(
                BadFile,
                "duplicate entries sum past 64 bits: declare the field `real`"
            )
        };
        self.checked_add(other).ok_or_else(overflow)
    }

    fn negated(self) -> Option<Self> {
        self.checked_neg()
    }
}
