//! NumPy's npy: a magic string, a Python dictionary that describes the array, then its bytes.

use super::scalar::{Number, Scalar};
use super::stream::{ArrayStream, bad_offset, element_count};
use super::{Source, quoted};
use crate::dtype::DType;
use crate::error::Result;
use crate::{bail, ensure};
use std::io::Read;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// Only structured types have longer dictionaries.
const MAX_DICTIONARY_BYTES: usize = 1 << 16;
const ALIGNMENT: usize = 64;

/// The bytes that go before an array's little-endian elements.
pub fn header(dtype: DType, shape: &[usize], fortran_order: bool) -> Vec<u8> {
    let kind = if dtype.is_float() { 'f' } else { 'i' };
    let order = if fortran_order { "True" } else { "False" };
    let axes: String = shape.iter().map(|len| format!("{len},")).collect();
    let dictionary = format!(
        "{{'descr': '<{kind}{}', 'fortran_order': {order}, 'shape': ({axes})}}",
        dtype.size()
    );
    let prefix = MAGIC.len() + 4;
    let total = (prefix + dictionary.len() + 1).next_multiple_of(ALIGNMENT);
    let length = ((total - prefix) as u16).to_le_bytes();
    let mut bytes = [MAGIC, &[1, 0], &length, dictionary.as_bytes()].concat();
    bytes.resize(total - 1, b' ');
    bytes.push(b'\n');
    bytes
}

pub(super) fn read(mut source: Source<'_>) -> Result<ArrayStream<'_>> {
    Header::read(&mut source)?.stream(source)
}

#[derive(Clone, Copy)]
enum Item {
    Number(Scalar),
    Text { bytes: u16 },
}

pub(super) struct Header {
    item: Item,
    shape: Vec<usize>,
    fortran_order: bool,
    bytes: u64,
}

impl Header {
    pub fn read(source: &mut dyn Read) -> Result<Self> {
        let mut start = [0; 8];
        source.read_exact(&mut start)?;
        let length_bytes = match start.strip_prefix(MAGIC) {
            Some([1, _]) => 2,
            Some([2 | 3, _]) => 4,
            Some([major, _]) => bail!(Unsupported, "npy version {major} is not read: 1 to 3 are"),
            _ => {
                return Err(bad_offset(
                    0,
                    "this is not an npy file: write arrays with numpy.save, and workbooks as CSV",
                ));
            }
        };
        let mut length = [0; 4];
        source.read_exact(&mut length[..length_bytes])?;
        let length = u32::from_le_bytes(length) as usize;
        if length > MAX_DICTIONARY_BYTES {
            let what = format!(
                "the npy header declares {length} bytes, and no array of numbers has one so long"
            );
            return Err(bad_offset(start.len() as u64, what));
        }
        let mut text = vec![0; length];
        source.read_exact(&mut text)?;
        let bytes = (start.len() + length_bytes + length) as u64;
        let mut literal = Literal(&text);
        let Some(fields) = literal.dictionary() else {
            let what = format!(
                "the npy header should give `descr`, `fortran_order` and `shape`, but goes on with {}",
                quoted(literal.0)
            );
            return Err(bad_offset(bytes - literal.0.len() as u64, what));
        };
        element_count(&fields.shape)?;
        Ok(Self {
            item: item(fields.descr)?,
            shape: fields.shape,
            fortran_order: fields.fortran_order,
            bytes,
        })
    }

    pub fn payload_bytes(&self) -> u64 {
        let size = match self.item {
            Item::Number(scalar) => scalar.size() as u64,
            Item::Text { bytes } => bytes.into(),
        };
        size.saturating_mul(self.shape.iter().product::<usize>() as u64)
    }

    /// The array whose payload `source` is about to give.
    pub fn stream(self, source: Source<'_>) -> Result<ArrayStream<'_>> {
        let Item::Number(scalar) = self.item else {
            bail!(Unsupported, "the array holds text: save numbers");
        };
        ArrayStream::binary(source, self.bytes, scalar, self.shape, self.fortran_order)
    }
}

fn item(descr: &[u8]) -> Result<Item> {
    let (big_endian, code) = match descr {
        [order @ (b'<' | b'>' | b'|' | b'='), code @ ..] => (*order == b'>', code),
        code => (false, code),
    };
    let number = match code {
        b"b1" | b"?" => Number::Bool,
        b"i1" => Number::I8,
        b"u1" => Number::U8,
        b"i2" => Number::I16,
        b"u2" => Number::U16,
        b"i4" => Number::I32,
        b"u4" => Number::U32,
        b"i8" => Number::I64,
        b"u8" => Number::U64,
        b"f2" => Number::F16,
        b"f4" => Number::F32,
        b"f8" => Number::F64,
        _ => return text_item(code),
    };
    Ok(Item::Number(Scalar { number, big_endian }))
}

/// A string type, or the reason why any other is refused.
fn text_item(code: &[u8]) -> Result<Item> {
    let kind = code.first().copied().unwrap_or_default();
    ensure!(
        kind != b'c',
        Unsupported,
        "complex values are not supported: save the real and imaginary parts as real arrays"
    );
    ensure!(
        kind != b'O',
        Unsupported,
        "the array holds pickled Python objects, which are never loaded: convert it with astype(float)"
    );
    ensure!(
        kind != b'[',
        Unsupported,
        "structured arrays are not supported: save each field as an array of its own"
    );
    let length = code
        .get(1..)
        .and_then(|digits| str::from_utf8(digits).ok()?.parse::<u16>().ok());
    let bytes = match kind {
        b'S' => length,
        b'U' => length.and_then(|length| length.checked_mul(4)),
        _ => None,
    };
    match bytes {
        Some(bytes) => Ok(Item::Text { bytes }),
        None => bail!(
            Unsupported,
            "the NumPy type {} is not supported: convert the array with astype(float)",
            quoted(code)
        ),
    }
}

#[derive(Default)]
struct Fields<'a> {
    descr: &'a [u8],
    fortran_order: bool,
    shape: Vec<usize>,
}

/// The unread part of a header's Python literal. After a failure it stands at the fault.
struct Literal<'a>(&'a [u8]);

impl<'a> Literal<'a> {
    fn dictionary(&mut self) -> Option<Fields<'a>> {
        let (mut descr, mut fortran_order, mut shape) = (None, None, None);
        self.token("{")?;
        while self.token("}").is_none() {
            let key = self.string()?;
            self.token(":")?;
            match key {
                // A list of fields: the caller refuses it whatever follows.
                b"descr" if self.token("[").is_some() => {
                    return Some(Fields {
                        descr: b"[",
                        ..Fields::default()
                    });
                }
                b"descr" => descr = Some(self.string()?),
                b"fortran_order" => fortran_order = Some(self.boolean()?),
                b"shape" => shape = Some(self.tuple()?),
                _ => return None,
            }
            self.token(",");
        }
        Some(Fields {
            descr: descr?,
            fortran_order: fortran_order?,
            shape: shape?,
        })
    }

    fn token(&mut self, token: &str) -> Option<()> {
        self.0 = self.0.trim_ascii_start();
        self.0 = self.0.strip_prefix(token.as_bytes())?;
        Some(())
    }

    fn string(&mut self) -> Option<&'a [u8]> {
        let quote = ["'", "\""]
            .into_iter()
            .find(|quote| self.token(quote).is_some())?;
        let (text, rest) = self
            .0
            .split_at(memchr::memmem::find(self.0, quote.as_bytes())?);
        self.0 = &rest[1..];
        Some(text)
    }

    fn boolean(&mut self) -> Option<bool> {
        (self.token("True").map(|()| true)).or_else(|| self.token("False").map(|()| false))
    }

    fn tuple(&mut self) -> Option<Vec<usize>> {
        let mut shape = Vec::new();
        self.token("(")?;
        while self.token(")").is_none() {
            let digits = self
                .0
                .iter()
                .take_while(|byte| byte.is_ascii_digit())
                .count();
            shape.push(super::text::whole_number(&self.0[..digits])?);
            self.0 = &self.0[digits..];
            // Python 2 marked long integers.
            self.token("L");
            self.token(",");
        }
        Some(shape)
    }
}
