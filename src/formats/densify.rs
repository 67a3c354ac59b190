//! A sparse matrix as a dense array.

use super::inflate::InflatedCap;
use super::matrix::{Form, MatrixFile, MatrixSink};
use super::reserved::Reserved;
use super::stream::element_count;
use super::{ArrayStream, ReadLimits};
use crate::dtype::Element;
use crate::ensure;
use crate::error::Result;
use std::io::Read;

/// Filling in the zeros inflates a file as surely as gzip does.
pub fn zeros<T: Element>(shape: [usize; 2], limits: &ReadLimits) -> Result<Reserved<T>> {
    let len = element_count(&shape)?;
    InflatedCap::new(limits).admits((len * size_of::<T>()) as u64)?;
    Reserved::zeros(len, limits)
}

/// Keeps a matrix's arrays on the host.
pub struct HostSink<'a>(pub &'a ReadLimits<'a>);

impl HostSink<'_> {
    fn take<T: Element>(&self, len: usize, bytes: &mut dyn Read) -> Result<Reserved<T>> {
        let mut bytes = bytes.take((len * size_of::<T>()) as u64);
        ArrayStream::raw(&mut bytes, T::DTYPE, vec![len], false)?.collect(self.0)
    }
}

impl MatrixSink for HostSink<'_> {
    type Indices = Reserved<i32>;
    type Values = Reserved<f64>;

    fn indices(&mut self, _: &str, len: usize, bytes: &mut dyn Read) -> Result<Self::Indices> {
        self.take(len, bytes)
    }

    fn values(&mut self, _: &str, len: usize, bytes: &mut dyn Read) -> Result<Self::Values> {
        self.take(len, bytes)
    }

    fn fetch(&mut self, indices: &Self::Indices) -> Result<Vec<i32>> {
        Ok(indices.to_vec())
    }
}

pub fn densify(matrix: MatrixFile<HostSink>, limits: &ReadLimits) -> Result<ArrayStream<'static>> {
    let [rows, cols] = matrix.shape;
    let mut values = zeros::<f64>(matrix.shape, limits)?;
    let mut add = |entry: usize, row: i32, col: i32| {
        ensure!(
            (row as usize) < rows && (col as usize) < cols,
            InvalidValue,
            "entry {entry} is at ({row}, {col}), outside the shape {rows} by {cols}"
        );
        values[row as usize * cols + col as usize] += matrix.data[entry];
        Ok(())
    };
    match &matrix.form {
        Form::Coo { row, col } => (0..row.len()).try_for_each(|k| add(k, row[k], col[k])),
        Form::Csr { indptr, indices } => {
            owners(indptr, indices.len())?.try_for_each(|(k, row)| add(k, row, indices[k]))
        }
        Form::Csc { indptr, indices } => {
            owners(indptr, indices.len())?.try_for_each(|(k, col)| add(k, indices[k], col))
        }
    }
    .map(|()| ArrayStream::parsed(vec![values], vec![rows, cols], false))
}

/// Each entry's number, and that of the row or column which `indptr` puts it in.
pub fn owners(indptr: &[i32], entries: usize) -> Result<impl Iterator<Item = (usize, i32)>> {
    ensure!(
        indptr[0] == 0 && indptr.is_sorted() && indptr[indptr.len() - 1] as usize == entries,
        InvalidValue,
        "`indptr` must rise from 0 to the length of `indices`, {entries}"
    );
    let spans = indptr.windows(2).zip(0..i32::MAX);
    Ok(spans.flat_map(|(span, owner)| (span[0]..span[1]).map(move |k| (k as usize, owner))))
}
