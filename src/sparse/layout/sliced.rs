//! Sliced ELL with 16-bit columns, for a GPU. `kernels/layout_sliced.cuh` describes
//! the format.

use super::narrow;
use crate::device::{Arg, Buffer, Call, Launch};
use crate::dtype::{DType, Real};
use crate::error::Result;
use crate::sparse::pattern::WARP;
use crate::sparse::{Csr, Packed};
use std::sync::Arc;

/// The longest row that a header can describe.
pub const LONGEST: usize = 2047;
/// A row's entries are stored in packets of this many, as in `kernels/layout_sliced.cuh`.
const PACKET: usize = 2;

struct Indices {
    rows: usize,
    cols: usize,
    starts: Arc<Buffer<u32>>,
    headers: Buffer<u32>,
    low: Buffer<u16>,
    /// Empty if no slice is wide.
    high: Buffer<u16>,
}

enum Values<T> {
    Full(Buffer<T>),
    /// Single precision holds them all exactly, as it does a graph's weights.
    Narrow(Buffer<f32>),
}

pub struct Sliced<T> {
    indices: Arc<Indices>,
    values: Values<T>,
}

impl<T: Real> Sliced<T> {
    /// `None` if most slices are wide, as CSR is then just as small.
    pub fn new(call: &Call, csr: &Csr<T>) -> Result<Option<Self>> {
        let (slices, wide) = (csr.rows.div_ceil(WARP), call.zeros::<u32>(1)?);
        let headers = call.alloc(slices * WARP)?;
        // Each row may have to fill a packet up, and a product may read one past the last.
        let places = ((csr.entries() + csr.rows * (PACKET - 1)) / PACKET + 1) * PACKET;
        let (low, high) = (call.alloc(places)?, call.alloc(places)?);
        let (starts, columns, rows) = (&*csr.starts, &*csr.columns, csr.rows as u32);
        let args: [&dyn Arg; _] = [starts, columns, &rows, &headers, &low, &high, &wide];
        call.launch("layout_slice_columns", Launch::each(csr.rows), &args)?;
        let wide = call.read_status(wide.span())? as usize;
        if 2 * wide > slices {
            return Ok(None);
        }
        let indices = Indices {
            rows: csr.rows,
            cols: csr.cols,
            starts: csr.starts.clone(),
            headers,
            low,
            high: if wide > 0 { high } else { call.alloc(0)? },
        };
        Self::fill(call, Arc::new(indices), csr).map(Some)
    }

    pub fn with_values(&self, call: &Call, csr: &Csr<T>) -> Result<Self> {
        Self::fill(call, self.indices.clone(), csr)
    }

    fn fill(call: &Call, indices: Arc<Indices>, csr: &Csr<T>) -> Result<Self> {
        let (values, needs_f64) = (call.alloc(indices.low.len())?, call.zeros::<u32>(1)?);
        let kernel = format!("layout_slice_values_{}", T::DTYPE);
        let args: [&dyn Arg; _] = [&csr.view(), &values, &needs_f64];
        call.launch(&kernel, Launch::each(csr.rows), &args)?;
        let values = match T::DTYPE == DType::F64 && call.read_status(needs_f64.span())? == 0 {
            true => Values::Narrow(narrow(call, values.span(), 1.0)?),
            false => Values::Full(values),
        };
        Ok(Self { indices, values })
    }

    pub fn to_f32(&self, call: &Call, scale: f64) -> Result<Sliced<f32>> {
        let values = match &self.values {
            Values::Full(values) => narrow(call, values.span(), scale)?,
            Values::Narrow(values) => narrow(call, values.span(), scale)?,
        };
        Ok(Sliced {
            indices: self.indices.clone(),
            values: Values::Full(values),
        })
    }

    /// The memory that it holds, but for the starts of its CSR.
    pub fn bytes(&self) -> usize {
        self.traffic() + self.indices.high.byte_len()
    }

    pub fn traffic(&self) -> usize {
        let values = match &self.values {
            Values::Full(values) => values.byte_len(),
            Values::Narrow(values) => values.byte_len(),
        };
        values + self.indices.headers.byte_len() + self.indices.low.byte_len()
    }

    /// A kernel's `SlicedLayout<T>`.
    pub fn argument(&self) -> Packed {
        let indices = &self.indices;
        let values = match &self.values {
            Values::Full(values) => [values.address(), 0],
            Values::Narrow(values) => [0, values.address()],
        };
        Packed::of(&[indices.starts.address(), indices.headers.address()])
            .and(&[indices.low.address(), indices.high.address()])
            .and(&values)
            .and(&[indices.rows as u32, indices.cols as u32])
    }
}
