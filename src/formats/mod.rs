//! Files: bytes to host data and back.
//!
//! Every reader takes a forward-only stream and tells the format from its first bytes. Binary data
//! passes through without a copy of the whole. Text is parsed in parallel as it arrives. Host
//! memory is reserved as data comes, never on a header's word.

mod densify;
mod inflate;
mod market;
mod matrix;
pub mod npy;
pub mod npz;
mod reserved;
mod scalar;
mod scipy;
mod stream;
mod table;
mod text;

pub use inflate::{Codec, inflate};
pub use matrix::{Form, MatrixFile, MatrixSink};
pub use npz::NpzReader;
pub use stream::ArrayStream;

use crate::budget::Budget;
use crate::error::Result;
use crate::{bail, ensure};
use densify::{HostSink, densify};
use std::io::{Cursor, Read};
use std::sync::Arc;
use text::Text;

/// The most rows, columns or entries of a matrix, whose indices are `i32`.
const MAX_INDEX: usize = i32::MAX as usize;

/// What reading one file may take.
#[derive(Clone)]
pub struct ReadLimits<'a> {
    pub memory: Arc<Budget>,
    /// The most bytes that compressed data may become.
    pub inflated_bytes: u64,
    /// Asked while inflating, since a few kilobytes can be minutes of work.
    pub pace: Option<&'a dyn Pace>,
}

/// Whoever can stop a reader, or make it wait.
pub trait Pace {
    fn may_go_on(&self) -> Result<()>;
}

type Source<'a> = Box<dyn Read + 'a>;

/// Reads npy, Matrix Market, SciPy's sparse npz or columns of text, any of them also inside gzip or zstd.
pub fn read_array<'a>(
    source: &'a mut dyn Read,
    limits: &ReadLimits<'a>,
) -> Result<ArrayStream<'a>> {
    match open(Box::new(source), limits)? {
        (Kind::Npy, source) => npy::read(source),
        (Kind::Npz, source) => {
            let archive = NpzReader::over(source, limits);
            let matrix = scipy::read(archive, limits, &mut HostSink(limits))?;
            densify(matrix, limits).map(ArrayStream::column_as_vector)
        }
        (Kind::Text, source) => {
            let text = Text::open(source, limits)?;
            if market::claims(&text) {
                market::read_array(text, limits).map(ArrayStream::column_as_vector)
            } else {
                table::read(text, limits)
            }
        }
    }
}

/// Reads what [`read_array`] does as a matrix, and hands its arrays to `sink`.
pub fn read_matrix<S: MatrixSink>(
    source: &mut dyn Read,
    limits: &ReadLimits,
    sink: &mut S,
) -> Result<MatrixFile<S>> {
    let triplets = match open(Box::new(source), limits)? {
        (Kind::Npz, source) => return scipy::read(NpzReader::over(source, limits), limits, sink),
        (Kind::Npy, source) => matrix::Triplets::from_dense(npy::read(source)?, limits)?,
        (Kind::Text, source) => match Text::open(source, limits)? {
            text if market::claims(&text) => market::read_matrix(text, limits)?,
            text => matrix::Triplets::from_dense(table::read_square(text, limits)?, limits)?,
        },
    };
    triplets.send(sink)
}

#[derive(PartialEq)]
enum Kind {
    Npy,
    Npz,
    Text,
}

/// Unwraps one layer of compression, and says what is inside.
fn open<'a>(source: Source<'a>, limits: &ReadLimits<'a>) -> Result<(Kind, Source<'a>)> {
    let (mut start, mut source) = peek(source)?;
    if let Some(codec) = Codec::of(&start) {
        (start, source) = peek(inflate(source, codec, limits)?)?;
    }
    ensure!(
        !start.is_empty(),
        BadFile,
        "the file is empty: send its bytes as the request's body"
    );
    ensure!(
        Codec::of(&start).is_none(),
        BadFile,
        "the file is compressed twice: send it compressed once"
    );
    let kind = match start[..] {
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Kind::Npz,
        [b'B', b'Z', b'h', b'1'..=b'9', ..] | [0xfd, b'7', b'z', b'X', b'Z', ..] => bail!(
            Unsupported,
            "bzip2 and xz are not read: send the file plain, or compressed with gzip or zstd"
        ),
        _ if start.starts_with(npy::MAGIC) => Kind::Npy,
        _ => Kind::Text,
    };
    Ok((kind, source))
}

/// The first few bytes, and a source that still has them.
fn peek(mut source: Source<'_>) -> Result<(Vec<u8>, Source<'_>)> {
    let mut start = Vec::new();
    source.by_ref().take(32).read_to_end(&mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(source))))
}

/// A user's bytes as a message may show them: short, and with control characters escaped.
fn quoted(bytes: &[u8]) -> String {
    const SHOWN: usize = 40;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN)]);
    let more = if bytes.len() > SHOWN { "..." } else { "" };
    format!("{text:?}{more}")
}
