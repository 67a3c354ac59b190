//! What a matrix file becomes: arrays of `i32` indices and `f64` values, handed to a sink.

use super::reserved::Reserved;
use super::stream::{ArrayStream, Pieces};
use super::{MAX_INDEX, ReadLimits};
use crate::dtype::Element;
use crate::error::Result;
use crate::{bail, ensure};
use std::io::Read;

/// Takes a matrix's arrays as they arrive. `what` names an array for the statistics.
pub trait MatrixSink {
    type Indices;
    type Values;

    /// Reads `len` little-endian `i32`.
    fn indices(&mut self, what: &str, len: usize, bytes: &mut dyn Read) -> Result<Self::Indices>;

    /// Reads `len` little-endian `f64`.
    fn values(&mut self, what: &str, len: usize, bytes: &mut dyn Read) -> Result<Self::Values>;

    /// Gives indices back. SciPy says that a file is BSR only after its indices have passed.
    fn fetch(&mut self, indices: &Self::Indices) -> Result<Vec<i32>>;
}

/// The whole matrix, with indices from 0. The arrays' lengths agree with each other and with the
/// shape. Their contents are unchecked, and may be unsorted or hold duplicates.
pub struct MatrixFile<S: MatrixSink> {
    pub shape: [usize; 2],
    pub form: Form<S::Indices>,
    pub data: S::Values,
}

pub enum Form<I> {
    Csr { indptr: I, indices: I },
    Csc { indptr: I, indices: I },
    Coo { row: I, col: I },
}

/// Refuses a count that `i32` indices cannot reach.
pub(super) fn check_count(count: usize, what: &str) -> Result<()> {
    ensure!(
        count <= MAX_INDEX,
        TooLarge,
        "the file declares more {what} than the limit of {MAX_INDEX}"
    );
    Ok(())
}

pub(super) fn check_shape(shape: [usize; 2]) -> Result<()> {
    check_count(shape[0], "rows")?;
    check_count(shape[1], "columns")
}

/// A run of entries.
pub(super) struct Entries<T> {
    pub rows: Reserved<i32>,
    pub cols: Reserved<i32>,
    pub values: Reserved<T>,
}

impl<T: Element> Entries<T> {
    pub fn with_capacity(capacity: usize, limits: &ReadLimits) -> Result<Self> {
        Ok(Self {
            rows: Reserved::with_capacity(capacity, limits)?,
            cols: Reserved::with_capacity(capacity, limits)?,
            values: Reserved::with_capacity(capacity, limits)?,
        })
    }

    #[inline]
    pub fn push(&mut self, row: i32, col: i32, value: T) -> Result<()> {
        self.rows.push(row)?;
        self.cols.push(col)?;
        self.values.push(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (i32, i32, T)> {
        let positions = self.rows.iter().zip(self.cols.iter());
        (positions.zip(self.values.iter())).map(|((&row, &col), &value)| (row, col, value))
    }

    pub fn shrink_to_fit(&mut self) {
        self.rows.shrink_to_fit();
        self.cols.shrink_to_fit();
        self.values.shrink_to_fit();
    }
}

impl Entries<f64> {
    /// For forms that pad with zeros, which are no entries of the matrix.
    pub fn push_nonzero(&mut self, row: usize, col: usize, value: f64) -> Result<()> {
        if value == 0.0 {
            return Ok(());
        }
        self.push(row as i32, col as i32, value)
    }
}

pub(super) struct Triplets {
    pub shape: [usize; 2],
    pub runs: Vec<Entries<f64>>,
}

impl Triplets {
    /// The nonzero elements of a 2-D array.
    pub fn from_dense(array: ArrayStream, limits: &ReadLimits) -> Result<Self> {
        let [rows, cols] = array.shape[..] else {
            bail!(
                ShapeMismatch,
                "a matrix has 2 axes, and the file's array has {}",
                array.shape.len()
            );
        };
        check_shape([rows, cols])?;
        let mut entries = Entries::with_capacity(0, limits)?;
        let by_columns = array.fortran_order;
        let (mut outer, mut inner) = (0, 0);
        array.for_each_block(|block| {
            for &value in block {
                let (row, col) = if by_columns {
                    (inner, outer)
                } else {
                    (outer, inner)
                };
                entries.push_nonzero(row, col, value)?;
                inner += 1;
                if inner == if by_columns { rows } else { cols } {
                    (outer, inner) = (outer + 1, 0);
                }
            }
            Ok(())
        })?;
        Ok(Self {
            shape: [rows, cols],
            runs: vec![entries],
        })
    }

    pub fn send<S: MatrixSink>(self, sink: &mut S) -> Result<MatrixFile<S>> {
        let len = self.runs.iter().map(|run| run.values.len()).sum();
        check_count(len, "entries")?;
        let runs = self.runs.into_iter();
        let (rows, cols, values) = runs.map(|run| (run.rows, run.cols, run.values)).collect();
        let row = sink.indices("row", len, &mut Pieces::new(rows))?;
        let col = sink.indices("col", len, &mut Pieces::new(cols))?;
        Ok(MatrixFile {
            shape: self.shape,
            form: Form::Coo { row, col },
            data: sink.values("data", len, &mut Pieces::new(values))?,
        })
    }
}
