//! Writing and reading arrays, whole or by window, and making views.

use super::results::ensure_fills;
use super::{Commas, EntryResponse, File, Scope, Uses, Values};
use crate::array::{Array, Window, element_count};
use crate::device::Reason;
use crate::dtype::DType;
use crate::error::Result;
use crate::formats::{ArrayStream, npy, read_array};
use crate::session::{Name, Placed, Row};
use crate::{bail, ensure, with_element};
use serde::{Deserialize, Serialize};
use std::io::Read;
use utoipa::{IntoParams, ToSchema};

/// Either `values`, or `shape` and `fill`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"values": [1, 2, 3]}))]
pub struct ArrayRequest {
    values: Option<Values>,
    /// A window or a view has its own by default.
    shape: Option<Vec<usize>>,
    /// One number for every element. Nothing crosses the bus.
    fill: Option<Values>,
    dtype: Option<DType>,
    /// The lowest index on each axis. By default the entry's, or 0.
    origin: Option<Vec<i64>>,
}

#[derive(Serialize, ToSchema)]
pub struct ArrayResponse {
    values: Values,
    entry: Row,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WindowQuery {
    /// Half-open ranges in the array's own indices, such as `:,-2:104,14`.
    #[param(value_type = Option<String>)]
    pub window: Option<Window>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileFormat {
    Npy,
    Raw,
}

#[derive(Clone, Copy, PartialEq, Deserialize, ToSchema)]
pub enum Order {
    #[serde(alias = "c")]
    C,
    #[serde(alias = "f")]
    F,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct FileQuery {
    /// Half-open ranges in the array's own indices, such as `:,-2:104,14`.
    #[param(value_type = Option<String>)]
    window: Option<Window>,
    /// The lowest index on each axis, such as `1,-2`. Where it cannot be set, it is checked.
    #[param(value_type = Option<String>)]
    origin: Option<Commas<i64>>,
    /// `raw` is bare little-endian elements. Any other upload is known by its first bytes.
    format: Option<FileFormat>,
    /// The type of raw elements (f64 by default in an upload), or else one to convert to.
    dtype: Option<DType>,
    /// The shape of a raw upload, such as `5,106`. Elsewhere it is checked.
    #[param(value_type = Option<String>)]
    shape: Option<Commas<usize>>,
    /// `C` has the last index fastest, and `F` the first. Raw data of several axes needs it.
    order: Option<Order>,
}

impl FileQuery {
    fn origin(&self) -> Option<&[i64]> {
        self.origin.as_ref().map(|origin| &origin.0[..])
    }

    fn shape(&self) -> Option<&[usize]> {
        self.shape.as_ref().map(|shape| &shape.0[..])
    }

    fn is_raw(&self) -> bool {
        self.format == Some(FileFormat::Raw)
    }

    fn is_fortran(&self, shape: &[usize]) -> Result<bool> {
        ensure!(
            self.order.is_some() || !self.is_raw() || shape.len() <= 1,
            BadRequest,
            "raw data of several axes needs `order`: C if the last index runs fastest, F if the first"
        );
        Ok(self.order == Some(Order::F))
    }
}

fn ensure_shape(stated: Option<&[usize]>, actual: &[usize]) -> Result<()> {
    match stated {
        Some(stated) if stated != actual => bail!(
            ShapeMismatch,
            "`shape` is {stated:?}, but the values have shape {actual:?}"
        ),
        _ => Ok(()),
    }
}

/// A whole entry, or a window of one.
#[derive(Clone, Copy)]
struct Target<'a> {
    name: &'a Name,
    window: Option<&'a Window>,
    origin: Option<&'a [i64]>,
}

impl Target<'_> {
    /// An origin that cannot be set must be the part's or the entry's.
    fn ensure_origin(self, scope: &Scope, part: &Placed) -> Result<()> {
        let Some(given) = self.origin else {
            return Ok(());
        };
        let whole = scope.row(self.name)?.origin;
        ensure!(
            given == part.origin || given == whole,
            InvalidValue,
            "`{}` has origin {whole:?}, not {given:?}: only replacing a whole array changes that",
            self.name
        );
        Ok(())
    }

    /// The part that values of this shape overwrite, or `None` if they replace the entry.
    fn accepts(self, scope: &Scope, shape: &[usize]) -> Result<Option<Placed>> {
        element_count(shape)?;
        let part = scope.part(self.name, self.window)?;
        match &part {
            Some(part) => {
                ensure_fills(part, self.name, shape)?;
                self.ensure_origin(scope, part)?;
            }
            None => drop((scope.lease).table(|t| t.origin_for(self.name, shape, self.origin))?),
        }
        Ok(part)
    }

    fn write(self, scope: &mut Scope, values: Array, dtype: DType) -> Result<EntryResponse> {
        let Self { name, window, .. } = self;
        scope.acquire(Uses::default().add(name, window, true, window.is_some()))?;
        match self.accepts(scope, values.shape())? {
            Some(part) => scope.overwrite(&part, &values)?,
            None => {
                (scope.lease).put_array(name, values.into_own(scope.call, dtype)?, self.origin)?
            }
        }
        scope.row(name).map(|entry| EntryResponse { entry })
    }

    fn read(self, scope: &mut Scope) -> Result<Array> {
        let Self { name, window, .. } = self;
        scope.acquire(Uses::default().add(name, window, false, true))?;
        let part = scope.placed(name)?.window(window);
        let part = part.map_err(|error| scope.lease.explain(name, error))?;
        self.ensure_origin(scope, &part)?;
        Ok(part.array)
    }
}

pub fn put(
    scope: &mut Scope,
    name: &Name,
    window: Option<&Window>,
    request: ArrayRequest,
) -> Result<EntryResponse> {
    let target = Target {
        name,
        window,
        origin: request.origin.as_deref(),
    };
    let part = scope.part(name, window)?.map(|part| part.array);
    let dtype = (request.dtype.or(part.as_ref().map(Array::dtype))).unwrap_or_default();
    let shape = request.shape.as_deref();
    let array = match (request.values, request.fill) {
        (Some(values), None) => {
            ensure_shape(shape, &values.shape)?;
            target.accepts(scope, &values.shape)?;
            with_element!(dtype, T => {
                scope.upload(&values.elements::<T>()?, &values.shape, name, Reason::Upload)?
            })
        }
        (None, Some(fill)) => {
            ensure!(fill.shape.is_empty(), BadRequest, "`fill` is one number");
            let Some(shape) = shape.or(part.as_ref().map(Array::shape)) else {
                bail!(BadRequest, "`fill` needs a `shape`");
            };
            target.accepts(scope, shape)?;
            with_element!(dtype, T => Array::filled(scope.call, shape, fill.elements::<T>()?[0])?)
        }
        _ => bail!(BadRequest, "give either `values`, or `shape` and `fill`"),
    };
    drop(part);
    target.write(scope, array, dtype)
}

pub fn get(scope: &mut Scope, name: &Name, window: Option<&Window>) -> Result<ArrayResponse> {
    let origin = None;
    let array = Target {
        name,
        window,
        origin,
    }
    .read(scope)?;
    let entry = scope.row(name)?;
    let values = scope.download(&array, name, Reason::Download)?;
    Ok(ArrayResponse { values, entry })
}

impl FileQuery {
    fn target<'a>(&'a self, name: &'a Name) -> Target<'a> {
        Target {
            name,
            window: self.window.as_ref(),
            origin: self.origin(),
        }
    }

    pub fn put(
        &self,
        scope: &mut Scope,
        name: &Name,
        body: &mut dyn Read,
    ) -> Result<EntryResponse> {
        let target = self.target(name);
        let own_shape = (scope.part(name, target.window)?).map(|part| part.array.shape().to_vec());
        let stream = if self.is_raw() {
            let Some(shape) = self.shape().or(own_shape.as_deref()) else {
                bail!(
                    BadRequest,
                    "raw data needs its `shape`, such as shape=5,106"
                );
            };
            let (dtype, is_fortran) = (self.dtype.unwrap_or_default(), self.is_fortran(shape)?);
            ArrayStream::raw(body, dtype, shape.to_vec(), is_fortran)?
        } else {
            ensure!(
                self.order.is_none(),
                BadRequest,
                "a file states its own order: leave `order` out, or pass format=raw"
            );
            read_array(body, &scope.read_limits())?
        };
        ensure_shape(self.shape(), &stream.shape)?;
        target.accepts(scope, &stream.shape)?;
        let array = scope.receive(stream, name, Reason::Upload)?;
        let dtype = self.dtype.unwrap_or(array.dtype());
        target.write(scope, array, dtype)
    }

    pub fn get(&self, scope: &mut Scope, name: &Name) -> Result<File> {
        let array = self.target(name).read(scope)?;
        ensure_shape(self.shape(), array.shape())?;
        let is_fortran = self.is_fortran(array.shape())?;
        let dtype = self.dtype.unwrap_or(array.dtype());
        let ordered = match is_fortran {
            true => array.transposed().packed(scope.call, dtype)?,
            false => array.packed(scope.call, dtype)?,
        };
        let mut pieces = scope.send(&ordered, name, Reason::Download)?;
        if !self.is_raw() {
            pieces.insert(0, npy::header(dtype, array.shape(), is_fortran).into());
        }
        Ok(pieces.into())
    }
}

/// An alias of an array, or of a window of one.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"of": "x", "window": "1:3"}))]
pub struct ViewRequest {
    /// An array, or another view.
    of: Name,
    /// Half-open ranges in the parent's indices, such as `:,-2:104,14`.
    #[schema(value_type = Option<String>)]
    window: Option<Window>,
    /// Reshapes a contiguous window. The view's origin is then 0.
    shape: Option<Vec<usize>>,
}

impl ViewRequest {
    pub fn put(&self, scope: &mut Scope, name: &Name) -> Result<EntryResponse> {
        let (of, window) = (&self.of, self.window.as_ref());
        scope.acquire(Uses::default().add(of, window, false, true).write([name]))?;
        (scope.lease)
            .table(|table| table.put_view(name, of, window, self.shape.as_deref()))
            .map_err(|error| scope.lease.explain(of, error))?;
        scope.row(name).map(|entry| EntryResponse { entry })
    }
}
