//! Uploading a matrix, `update-values` and `matvec`.

use super::{EntryResponse, Operand, Operation, Scope, Uses, ValuesResponse};
use crate::array::Array;
use crate::device::SpanMut;
use crate::error::Result;
use crate::formats::Form;
use crate::session::{CacheRow, Description, Kind, Name, Resident};
use crate::solver::{Cache, Cached};
use crate::sparse::{Coordinates, Input, Matrix};
use crate::{bail, ensure};
use serde::Deserialize;
use serde_json::{Map, json};
use std::io::Read;
use std::sync::Arc;
use utoipa::ToSchema;

/// A matrix in the present table.
pub struct MatrixEntry {
    pub matrix: Matrix,
    pub cache: Cache,
}

impl MatrixEntry {
    pub fn find(scope: &Scope, name: &Name) -> Result<Arc<Self>> {
        scope.resident(name, Kind::Matrix)
    }

    fn new(matrix: Matrix) -> Self {
        let cache = Cache::default();
        Self { matrix, cache }
    }

    fn publish(self, scope: &mut Scope, name: &Name) -> Result<EntryResponse> {
        let entry = scope.publish(name, Arc::new(self))?;
        Ok(EntryResponse { entry })
    }
}

fn cache_row(
    Cached {
        kind,
        bytes,
        details,
    }: Cached,
) -> CacheRow {
    let kind = kind.into();
    CacheRow {
        kind,
        bytes,
        details,
    }
}

impl Resident for MatrixEntry {
    fn describe(&self) -> Description {
        let matrix = &self.matrix;
        let details = [
            ("entries", json!(matrix.csr.entries())),
            ("symmetric", json!(matrix.facts.asymmetry.is_none())),
            ("block_size", json!(matrix.facts.block_size)),
            ("reordered", json!(matrix.order().is_some())),
            ("layout", json!(matrix.operator.layout_name())),
            ("layout_bytes", json!(matrix.operator.traffic())),
        ];
        Description {
            kind: Kind::Matrix,
            shape: vec![matrix.csr.rows, matrix.csr.cols],
            bytes: matrix.bytes() as u64,
            details: Map::from_iter(details.map(|(key, value)| (key.to_owned(), value))),
            caches: self.cache.rows().into_iter().map(cache_row).collect(),
            ..Description::default()
        }
    }

    fn upload_bytes(&self) -> u64 {
        self.matrix.csr.bytes() as u64
    }
}

/// CSR (`shape`, `indptr`, `indices`, `data`), COO (`shape`, `row`, `col`, `data`) or `dense`.
/// Entries may come in any order, and duplicates are summed.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({
    "shape": [3, 3],
    "indptr": [0, 2, 5, 7],
    "indices": [0, 1, 0, 1, 2, 1, 2],
    "data": [2, -1, -1, 2, -1, -1, 2]
}))]
pub struct MatrixRequest {
    /// The numbers of rows and columns.
    #[schema(min_items = 2, max_items = 2)]
    shape: Option<Vec<usize>>,
    /// Where each row starts in `indices` and `data`, and where the last one ends.
    indptr: Option<Operand>,
    /// The column of each entry, row by row.
    indices: Option<Operand>,
    /// The row of each entry.
    row: Option<Operand>,
    /// The column of each entry.
    col: Option<Operand>,
    /// The value of each entry.
    data: Option<Operand>,
    /// A list of rows. Its zeros are left out of the matrix.
    dense: Option<Operand>,
    /// 1 if indices, those of `indptr` too, start at 1. 0 by default.
    #[schema(maximum = 1)]
    index_base: Option<u32>,
    /// Whether the entries are one triangle, which is to be mirrored.
    symmetric: Option<bool>,
}

impl MatrixRequest {
    pub fn put(&self, scope: &mut Scope, name: &Name) -> Result<EntryResponse> {
        let indices = [&self.indptr, &self.indices, &self.row, &self.col];
        let operands = indices.into_iter().chain([&self.data, &self.dense]);
        scope.acquire(Uses::default().read(operands.flatten()).write([name]))?;
        scope.check_replaceable(name)?;
        let matrix = Matrix::new(scope.call, self.input(scope)?)?;
        MatrixEntry::new(matrix).publish(scope, name)
    }

    fn input(&self, scope: &Scope) -> Result<Input> {
        let indices = [&self.indptr, &self.indices, &self.row, &self.col];
        let (data, coordinates) = match (indices, &self.data, &self.dense) {
            ([Some(indptr), Some(indices), None, None], Some(data), None) => {
                let coordinates = self.coordinates(Form::Csr {
                    indptr: scope.array(indptr, "indptr")?,
                    indices: scope.array(indices, "indices")?,
                })?;
                (scope.array(data, "data")?, Some(coordinates))
            }
            ([None, None, Some(row), Some(col)], Some(data), None) => {
                let coordinates = self.coordinates(Form::Coo {
                    row: scope.array(row, "row")?,
                    col: scope.array(col, "col")?,
                })?;
                (scope.array(data, "data")?, Some(coordinates))
            }
            ([None, None, None, None], None, Some(dense)) => {
                let dense = scope.array(dense, "dense")?;
                let shape = self.shape.as_deref().unwrap_or(dense.shape());
                ensure!(
                    shape == dense.shape(),
                    ShapeMismatch,
                    "`shape` is {shape:?}, but `dense` has shape {:?}",
                    dense.shape()
                );
                (dense, None)
            }
            _ => bail!(
                BadRequest,
                "give `shape`, `indptr`, `indices` and `data`; or `shape`, `row`, `col` and \
                 `data`; or `dense`"
            ),
        };
        Ok(Input {
            coordinates,
            data,
            symmetric: self.symmetric.unwrap_or(false),
        })
    }

    fn coordinates(&self, form: Form<Array>) -> Result<Coordinates> {
        let Some(&[rows, cols]) = self.shape.as_deref() else {
            bail!(BadRequest, "give `shape` as [rows, columns]");
        };
        Ok(Coordinates {
            shape: [rows, cols],
            form,
            index_base: self.index_base.unwrap_or(0),
        })
    }
}

pub fn put_file(scope: &mut Scope, name: &Name, body: &mut dyn Read) -> Result<EntryResponse> {
    scope.check_replaceable(name)?;
    let matrix = Matrix::from_file(scope.call, body, &scope.read_limits())?;
    scope.acquire(Uses::default().write([name]))?;
    MatrixEntry::new(matrix).publish(scope, name)
}

/// New values for a matrix whose pattern stays.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = UpdateValuesRequest, example = json!({"matrix": "A", "data": [4, -1, -1, 4, -1, -1, 4]}))]
pub struct UpdateValues {
    matrix: Name,
    /// One value for each of the uploaded `data` or `dense`, duplicates included. After a file,
    /// one for each entry of the full matrix, by row and then column.
    data: Operand,
}

impl Operation for UpdateValues {
    type Output = EntryResponse;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.modify(&self.matrix).read([&self.data]);
    }

    fn run(&self, scope: &mut Scope) -> Result<EntryResponse> {
        let (call, old) = (scope.call, MatrixEntry::find(scope, &self.matrix)?);
        let matrix = (old.matrix).with_values(call, scope.array(&self.data, "data")?)?;
        let cache = old.cache.after_update(call, &matrix)?;
        MatrixEntry { matrix, cache }.publish(scope, &self.matrix)
    }
}

/// A matrix times a vector, or times several.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = MatvecRequest, example = json!({"matrix": "A", "x": [1, 2, 3]}))]
pub struct Matvec {
    matrix: Name,
    /// One number for each column of the matrix, or shape (columns, k) for k vectors.
    x: Operand,
    /// Keeps the result on the device under this name, which may be that of `x`.
    out: Option<Name>,
}

impl Operation for Matvec {
    type Output = ValuesResponse;
    const IS_BRIEF: bool = true;

    fn uses<'a>(&'a self, uses: &mut Uses<'a>) {
        uses.entry(&self.matrix).read([&self.x]).write(&self.out);
    }

    fn run(&self, scope: &mut Scope) -> Result<ValuesResponse> {
        let (call, entry) = (scope.call, MatrixEntry::find(scope, &self.matrix)?);
        let (matrix, x) = (&entry.matrix, scope.dense::<f64>(&self.x, "x")?);
        let (rows, cols) = (matrix.csr.rows, matrix.csr.cols);
        let shape = match *x.shape() {
            [length] if length == cols => vec![rows],
            [length, vectors] if length == cols => vec![rows, vectors],
            _ => bail!(
                ShapeMismatch,
                "x has shape {:?}, but `{}` has {cols} columns: give shape [{cols}], or [{cols}, k] \
                 for k vectors. A view can reshape an array",
                x.shape(),
                self.matrix
            ),
        };
        let multiply = |y: SpanMut<f64>| matrix.multiply(call, x.span(), y);
        let values = scope.produce(&shape, &[&x], self.out.as_ref(), "values", multiply)?;
        Ok(ValuesResponse { values })
    }
}
