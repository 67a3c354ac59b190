//! An array on its way in: a shape, and elements that are read as they arrive.

use super::reserved::Reserved;
use super::scalar::Scalar;
use super::{ReadLimits, Source};
use crate::dtype::{DType, Element};
use crate::error;
use crate::error::{Error, Result};
use bytemuck::Pod;
use std::collections::VecDeque;
use std::io::{self, Read};

pub struct ArrayStream<'a> {
    pub dtype: DType,
    /// Its product, in bytes, fits an `isize`.
    pub shape: Vec<usize>,
    /// The first index runs fastest.
    pub fortran_order: bool,
    /// Little-endian elements of `dtype`.
    pub data: Box<dyn Read + 'a>,
}

impl<'a> ArrayStream<'a> {
    /// Bare little-endian elements, exactly as many as the shape holds.
    pub fn raw(
        source: &'a mut dyn Read,
        dtype: DType,
        shape: Vec<usize>,
        fortran_order: bool,
    ) -> Result<Self> {
        Self::binary(Box::new(source), 0, dtype.into(), shape, fortran_order)
    }

    /// `offset` is where in its file `source` stands.
    pub(super) fn binary(
        source: Source<'a>,
        offset: u64,
        scalar: Scalar,
        shape: Vec<usize>,
        fortran_order: bool,
    ) -> Result<Self> {
        let bytes = element_count(&shape)? * scalar.size();
        let payload = Payload {
            source,
            offset,
            end: offset + bytes as u64,
        };
        Ok(Self {
            dtype: scalar.dtype(),
            fortran_order: fortran_order && shape.len() > 1,
            shape,
            data: scalar.decode(Box::new(payload), scalar.dtype()),
        })
    }

    pub(super) fn parsed<T: Element>(
        pieces: Vec<Reserved<T>>,
        shape: Vec<usize>,
        fortran_order: bool,
    ) -> Self {
        Self {
            dtype: T::DTYPE,
            fortran_order: fortran_order && shape.len() > 1,
            shape,
            data: Box::new(Pieces::new(pieces)),
        }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// A matrix format has no other way to write a vector.
    pub(super) fn column_as_vector(mut self) -> Self {
        if let [_, 1] = self.shape[..] {
            self.shape.pop();
            self.fortran_order = false;
        }
        self
    }

    pub fn widen_to_f64(self) -> Self {
        self.convert(DType::F64)
    }

    /// To `f64`, or from one integer type to another, where reading fails if a value does not fit.
    pub(super) fn convert(self, dtype: DType) -> Self {
        let data = Scalar::from(self.dtype).decode(self.data, dtype);
        Self {
            dtype,
            data,
            ..self
        }
    }

    /// Checks the file's end: its checksums, and that nothing follows the elements. Until this has
    /// passed, they may be wrong.
    pub fn finish(mut self) -> Result<()> {
        io::copy(&mut self.data, &mut io::sink())?;
        Ok(())
    }

    /// Shows `visit` the elements a block at a time, then finishes.
    pub(super) fn for_each_block<T: Element>(
        self,
        mut visit: impl FnMut(&[T]) -> Result<()>,
    ) -> Result<()> {
        let mut stream = self.convert(T::DTYPE);
        let mut left = stream.len();
        let mut block = vec![T::default(); left.min(1 << 13)];
        while left > 0 {
            block.truncate(left);
            stream
                .data
                .read_exact(bytemuck::cast_slice_mut(&mut block))?;
            visit(&block)?;
            left -= block.len();
        }
        stream.finish()
    }

    pub(super) fn collect<T: Element>(self, limits: &ReadLimits) -> Result<Reserved<T>> {
        let mut all = Reserved::with_capacity(0, limits)?;
        self.for_each_block(|block| block.iter().try_for_each(|&value| all.push(value)))?;
        Ok(all)
    }
}

/// Refuses a shape whose elements, or whose strides, could not be addressed.
pub(super) fn element_count(shape: &[usize]) -> Result<usize> {
    let bytes = (shape.iter()).try_fold(8usize, |bytes, &len| bytes.checked_mul(len.max(1)));
    match bytes {
        Some(bytes) if bytes <= isize::MAX as usize => Ok(shape.iter().product()),
        _ => Err(error!(TooLarge, "the declared shape fits in no memory")),
    }
}

pub(super) fn bad_offset(offset: u64, what: impl std::fmt::Display) -> Error {
    error!(BadFile, "at byte {offset}: {what}").with("offset", offset)
}

/// The rest of a file, which must end exactly at `end`.
struct Payload<'a> {
    source: Source<'a>,
    offset: u64,
    end: u64,
}

impl Read for Payload<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.end - self.offset;
        if left == 0 {
            return match self.source.read(&mut [0])? {
                0 => Ok(0),
                _ => Err(bad_offset(
                    self.end,
                    "the array ends, but more bytes follow: check its shape and dtype",
                )
                .into()),
            };
        }
        let wanted = buffer.len().min(left as usize);
        let bytes = self.source.read(&mut buffer[..wanted])?;
        if bytes == 0 && wanted > 0 {
            let what =
                format!("the file ends {left} bytes short of its shape and dtype: send all of it");
            return Err(bad_offset(self.offset, what).into());
        }
        self.offset += bytes as u64;
        Ok(bytes)
    }
}

/// Reads pieces as one run of bytes, and frees each once it is read.
pub(super) struct Pieces<T> {
    pieces: VecDeque<Reserved<T>>,
    offset: usize,
}

impl<T> Pieces<T> {
    pub fn new(pieces: Vec<Reserved<T>>) -> Self {
        Self {
            pieces: pieces.into(),
            offset: 0,
        }
    }
}

impl<T: Pod> Read for Pieces<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(piece) = self.pieces.front() {
            let mut rest = &bytemuck::cast_slice::<T, u8>(piece)[self.offset..];
            if !rest.is_empty() {
                let bytes = rest.read(buffer)?;
                self.offset += bytes;
                return Ok(bytes);
            }
            self.pieces.pop_front();
            self.offset = 0;
        }
        Ok(0)
    }
}
