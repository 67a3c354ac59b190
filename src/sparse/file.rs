//! A matrix file's arrays, sent to the device as they arrive.

use super::{Coordinates, Input};
use crate::array::Array;
use crate::device::{Call, Reason};
use crate::dtype::Element;
use crate::error::Result;
use crate::formats::{MatrixSink, ReadLimits, read_matrix};
use std::io::Read;

struct Uploader<'a>(&'a Call);

impl Uploader<'_> {
    fn upload<T: Element>(&self, what: &str, len: usize, bytes: &mut dyn Read) -> Result<Array> {
        let mut buffer = self.0.alloc::<T>(len)?;
        (self.0).upload_from(buffer.span_mut(), bytes, what, Reason::Upload)?;
        Ok(Array::new(buffer, vec![len]))
    }
}

impl MatrixSink for Uploader<'_> {
    type Indices = Array;
    type Values = Array;

    fn indices(&mut self, what: &str, len: usize, bytes: &mut dyn Read) -> Result<Array> {
        self.upload::<i32>(what, len, bytes)
    }

    fn values(&mut self, what: &str, len: usize, bytes: &mut dyn Read) -> Result<Array> {
        self.upload::<f64>(what, len, bytes)
    }

    fn fetch(&mut self, indices: &Array) -> Result<Vec<i32>> {
        (self.0).download(indices.bytes().cast(), "block indices", Reason::Setup)
    }
}

pub fn read(call: &Call, source: &mut dyn Read, limits: &ReadLimits) -> Result<Input> {
    let file = read_matrix(source, limits, &mut Uploader(call))?;
    Ok(Input {
        coordinates: Some(Coordinates {
            shape: file.shape,
            form: file.form,
            index_base: 0,
        }),
        data: file.data,
        symmetric: false,
    })
}
