//! A batch of points, as one array or as an array for each axis.

use super::MOST_AXES;
use crate::array::{Array, Region};
use crate::device::{Call, Span};
use crate::dtype::DType;
use crate::ensure;
use crate::error::Result;
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

pub struct Points {
    /// The first axis of each runs over the points. One array may hold several coordinates.
    arrays: Vec<Array>,
    rank: usize,
    shape: Vec<usize>,
}

impl Points {
    /// The axes of an array of this shape that run over points with `rank` coordinates.
    pub fn batch_shape(shape: &[usize], rank: usize) -> Result<&[usize]> {
        match shape {
            [0] => Ok(shape),
            [] | [_] if rank == 1 => Ok(shape),
            [batch @ .., last] if *last == rank && !batch.is_empty() => Ok(batch),
            _ => crate::bail!(
                ShapeMismatch,
                "the points have shape {shape:?}, and {rank} axes need (m, {rank}): a row for each \
                 point"
            ),
        }
    }

    /// The last axis of `array` holds each point's coordinates.
    pub fn from_rows(call: &Call, array: Array, rank: usize) -> Result<Self> {
        let shape = Self::batch_shape(array.shape(), rank)?.to_vec();
        let flat = match array.shape().len() == shape.len() {
            true => vec![array.len()],
            false => vec![array.len() / rank, rank],
        };
        Ok(Self {
            arrays: vec![reshaped(call, array, flat)?],
            rank,
            shape,
        })
    }

    pub fn from_columns(call: &Call, columns: Vec<Array>, rank: usize) -> Result<Self> {
        let shapes: Vec<_> = columns.iter().map(Array::shape).collect();
        ensure!(
            shapes.len() == rank && shapes.iter().all(|&shape| shape == shapes[0]),
            ShapeMismatch,
            "`coordinates` needs {rank} operands of one shape, one for each axis, and has \
             {shapes:?}"
        );
        let (shape, count) = (shapes[0].to_vec(), columns[0].len());
        let arrays = (columns.into_iter()).map(|column| reshaped(call, column, vec![count]));
        Ok(Self {
            arrays: arrays.collect::<Result<_>>()?,
            rank,
            shape,
        })
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub(super) fn count(&self) -> usize {
        self.arrays[0].shape()[0]
    }

    /// Only as much is copied, and only if its type or its layout asks for that.
    pub(super) fn slice(&self, call: &Call, range: Range<usize>) -> Result<Slice> {
        let dtype = match self.arrays.iter().all(|array| array.dtype() == DType::F32) {
            true => DType::F32,
            false => DType::F64,
        };
        let part = |array: &Array| {
            let mut region = array.region().clone();
            region.offset += range.start * region.strides[0];
            region.shape[0] = range.len();
            array.with_region(region).packed(call, dtype)
        };
        Ok(Slice {
            arrays: self.arrays.iter().map(part).collect::<Result<_>>()?,
            stride: self.rank / self.arrays.len(),
            count: range.len(),
            dtype,
        })
    }
}

fn reshaped(call: &Call, array: Array, shape: Vec<usize>) -> Result<Array> {
    if array.shape() == shape {
        return Ok(array);
    }
    let array = array.packed(call, array.dtype())?;
    let mut region = Region::whole(shape);
    region.offset = array.region().offset;
    Ok(array.with_region(region))
}

/// Some points, as contiguous floats.
pub(super) struct Slice {
    arrays: Vec<Array>,
    /// The elements from one point to the next.
    stride: usize,
    pub count: usize,
    pub dtype: DType,
}

/// One coordinate of each point, on the CPU, and the stride.
pub(super) enum Column<'a> {
    Single(&'a [f32], usize),
    Double(&'a [f64], usize),
}

impl Column<'_> {
    #[inline(always)]
    pub fn at(&self, point: usize) -> f64 {
        match *self {
            Column::Single(numbers, stride) => numbers[point * stride].into(),
            Column::Double(numbers, stride) => numbers[point * stride],
        }
    }
}

/// The kernels' `Points`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct KernelPoints {
    pub columns: [u64; MOST_AXES],
    pub stride: u32,
    count: u32,
    is_f32: u32,
    padding: u32,
}

impl Slice {
    /// For each axis, the bytes from the first point's coordinate on.
    fn spans(&self) -> impl Iterator<Item = Span<'_, u8>> {
        self.arrays.iter().flat_map(|array| {
            (0..self.stride).map(|axis| array.bytes().slice(axis * self.dtype.size()..))
        })
    }

    pub fn columns(&self) -> Vec<Column<'_>> {
        let columns = self.spans().map(|span| match self.dtype {
            DType::F32 => Column::Single(span.cast().host(), self.stride),
            _ => Column::Double(span.cast().host(), self.stride),
        });
        columns.collect()
    }

    pub fn for_kernel(&self) -> KernelPoints {
        let mut addresses = self.spans().map(|span| span.address());
        KernelPoints {
            columns: std::array::from_fn(|_| addresses.next().unwrap_or(0)),
            stride: self.stride as u32,
            count: self.count as u32,
            is_f32: (self.dtype == DType::F32).into(),
            padding: 0,
        }
    }
}
