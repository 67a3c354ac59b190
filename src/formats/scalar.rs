//! The number types that files hold, and their conversion to ours as they stream by.

use super::Source;
use crate::dtype::{DType, Element};
use crate::error::Result;
use crate::{error, with_element};
use bytemuck::Pod;
use num_traits::{NumCast, ToPrimitive};
use std::fmt::Display;
use std::io::{self, Read};

const _: () = assert!(cfg!(target_endian = "little"));

/// Elements converted at a time: few enough to stay in the cache.
const BLOCK: usize = 1 << 13;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Number {
    Bool,
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scalar {
    pub number: Number,
    pub big_endian: bool,
}

impl From<DType> for Scalar {
    fn from(dtype: DType) -> Self {
        let number = match dtype {
            DType::F64 => Number::F64,
            DType::F32 => Number::F32,
            DType::I32 => Number::I32,
            DType::I64 => Number::I64,
        };
        Self {
            number,
            big_endian: false,
        }
    }
}

impl Scalar {
    pub fn size(self) -> usize {
        use Number::*;
        match self.number {
            Bool | I8 | U8 => 1,
            I16 | U16 | F16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
        }
    }

    /// The smallest of our types that holds these values exactly.
    pub fn dtype(self) -> DType {
        use Number::*;
        match self.number {
            Bool | I8 | U8 | I16 | U16 | I32 => DType::I32,
            U32 | I64 | U64 => DType::I64,
            F16 | F32 => DType::F32,
            F64 => DType::F64,
        }
    }

    /// Turns a stream of these into a stream of `dtype`.
    pub fn decode(self, source: Source<'_>, dtype: DType) -> Source<'_> {
        if self == dtype.into() {
            return source;
        }
        Box::new(Decoder {
            source,
            from: self,
            to: dtype,
            input: Vec::new(),
            output: io::Cursor::default(),
        })
    }

    fn convert<T: Element + NumCast>(self, input: &mut [u8], output: &mut [u8]) -> Result<()> {
        if self.big_endian {
            match self.size() {
                2 => input
                    .as_chunks_mut::<2>()
                    .0
                    .iter_mut()
                    .for_each(|e| e.reverse()),
                4 => input
                    .as_chunks_mut::<4>()
                    .0
                    .iter_mut()
                    .for_each(|e| e.reverse()),
                8 => input
                    .as_chunks_mut::<8>()
                    .0
                    .iter_mut()
                    .for_each(|e| e.reverse()),
                _ => {}
            }
        }
        match self.number {
            Number::Bool => cast::<u8, _, T>(input, output, |byte| byte.min(1)),
            Number::I8 => cast::<i8, _, T>(input, output, |value| value),
            Number::U8 => cast::<u8, _, T>(input, output, |value| value),
            Number::I16 => cast::<i16, _, T>(input, output, |value| value),
            Number::U16 => cast::<u16, _, T>(input, output, |value| value),
            Number::I32 => cast::<i32, _, T>(input, output, |value| value),
            Number::U32 => cast::<u32, _, T>(input, output, |value| value),
            Number::I64 => cast::<i64, _, T>(input, output, |value| value),
            Number::U64 => cast::<u64, _, T>(input, output, |value| value),
            Number::F16 => cast::<u16, _, T>(input, output, half_to_f32),
            Number::F32 => cast::<f32, _, T>(input, output, |value| value),
            Number::F64 => cast::<f64, _, T>(input, output, |value| value),
        }
    }
}

fn cast<Stored: Pod, Value: ToPrimitive + Copy + Display, T: Element + NumCast>(
    input: &[u8],
    output: &mut [u8],
    decode: impl Fn(Stored) -> Value,
) -> Result<()> {
    let targets = output.chunks_exact_mut(size_of::<T>());
    for (stored, target) in input.chunks_exact(size_of::<Stored>()).zip(targets) {
        let value = decode(bytemuck::pod_read_unaligned(stored));
        let converted =
            <T as NumCast>::from(value).ok_or_else(|| out_of_range(&value, T::DTYPE))?;
        target.copy_from_slice(bytemuck::bytes_of(&converted));
    }
    Ok(())
}

#[cold]
fn out_of_range(value: &dyn Display, dtype: DType) -> crate::error::Error {
    error!(
        InvalidValue,
        "the file holds {value}, which is outside the range of {dtype}"
    )
}

fn half_to_f32(half: u16) -> f32 {
    let (exponent, fraction) = ((half >> 10 & 0x1f) as u32, (half & 0x3ff) as u32);
    let magnitude = match exponent {
        0 => fraction as f32 / (1 << 24) as f32,
        0x1f => f32::from_bits(0xff << 23 | fraction << 13),
        _ => f32::from_bits((exponent + 127 - 15) << 23 | fraction << 13),
    };
    if half >> 15 == 1 {
        -magnitude
    } else {
        magnitude
    }
}

struct Decoder<'a> {
    source: Source<'a>,
    from: Scalar,
    to: DType,
    input: Vec<u8>,
    output: io::Cursor<Vec<u8>>,
}

impl Read for Decoder<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.output.position() == self.output.get_ref().len() as u64 {
            self.input.clear();
            let block = (BLOCK * self.from.size()) as u64;
            self.source
                .by_ref()
                .take(block)
                .read_to_end(&mut self.input)?;
            self.output.set_position(0);
            let output = self.output.get_mut();
            output.resize(self.input.len() / self.from.size() * self.to.size(), 0);
            with_element!(self.to, T => self.from.convert::<T>(&mut self.input, output))?;
        }
        self.output.read(buffer)
    }
}
