//! Text as blocks of whole lines, parsed on all cores while the next blocks arrive.

mod number;

pub use number::{Mark, integer, real, whole_number};

use super::reserved::Reserved;
use super::{ReadLimits, Source};
use crate::error::{Error, Result};
use crate::{ensure, error};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::collections::VecDeque;
use std::fmt::Display;
use std::io::Read;
use std::sync::mpsc;

/// Small enough to stay in a core's cache between the socket and the parser.
/// A fuzzer's short inputs must cross blocks too.
const BLOCK_BYTES: usize = if cfg!(fuzzing) { 256 } else { 512 << 10 };
/// A block grows to its size from this, so that a small file takes little memory.
const FIRST_READ_BYTES: usize = BLOCK_BYTES / 128;

pub fn bad_line(line: u64, what: impl Display) -> Error {
    error!(BadFile, "line {line}: {what}").with("line", line)
}

/// Whole lines, each ended by `\n`. A `\r` may stand before that.
pub struct Block {
    buffer: Reserved<u8>,
    start: usize,
    end: usize,
    pub first_line: u64,
    pub line_count: usize,
}

impl Block {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.start..self.end]
    }

    /// Each line's number, and its text without the line end.
    pub fn lines(&self) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        let (bytes, mut start) = (self.bytes(), 0);
        (self.first_line..).zip(memchr::memchr_iter(b'\n', bytes).map(move |end| {
            let line = &bytes[std::mem::replace(&mut start, end + 1)..end];
            line.strip_suffix(b"\r").unwrap_or(line)
        }))
    }

    fn drop_first_line(&mut self) -> &[u8] {
        let len = memchr::memchr(b'\n', self.bytes()).expect("a block holds whole lines");
        self.start += len + 1;
        self.first_line += 1;
        self.line_count -= 1;
        &self.buffer[self.start - len - 1..self.start - 1]
    }
}

pub struct Text<'a> {
    source: Source<'a>,
    limits: ReadLimits<'a>,
    /// The next block. Its buffer goes on with the start of the line after it.
    pub block: Block,
    ended: bool,
    /// Lines end in a bare `\r`, as on the classic Mac OS. The first line end decides.
    carriage_returns: Option<bool>,
}

impl<'a> Text<'a> {
    pub fn open(source: Source<'a>, limits: &ReadLimits<'a>) -> Result<Self> {
        let mut decoder = DecodeReaderBytesBuilder::new();
        let mut text = Self {
            source: Box::new(decoder.utf8_passthru(true).strip_bom(true).build(source)),
            limits: limits.clone(),
            block: Block {
                buffer: Reserved::zeros(0, limits)?,
                start: 0,
                end: 0,
                first_line: 1,
                line_count: 0,
            },
            ended: false,
            carriage_returns: None,
        };
        text.advance(None)?;
        Ok(text)
    }

    /// The number that the next line has, or would have.
    pub fn line_number(&self) -> u64 {
        self.block.first_line
    }

    pub fn next_line(&mut self) -> Result<Option<(u64, &[u8])>> {
        if self.block.line_count == 0 && !self.ended {
            self.advance(None)?;
        }
        let number = self.line_number();
        Ok((self.block.line_count > 0).then(|| (number, self.block.drop_first_line())))
    }

    /// Reads the next block, into `spare` if given, and returns the one that it replaces.
    fn advance(&mut self, spare: Option<Reserved<u8>>) -> Result<Block> {
        let begun = &self.block.buffer[self.block.end..];
        let mut filled = begun.len();
        let mut buffer = spare.map_or_else(|| Reserved::zeros(0, &self.limits), Ok)?;
        let size = if self.block.end == 0 {
            FIRST_READ_BYTES
        } else {
            BLOCK_BYTES
        };
        buffer.resize(size.max(2 * filled))?;
        buffer[..filled].copy_from_slice(begun);

        let mut searched = 0;
        let end = loop {
            filled += self.fill(&mut buffer[filled..])?;
            if self.ended || filled >= BLOCK_BYTES {
                self.unify_line_ends(&mut buffer[..filled], searched)?;
                if self.ended {
                    buffer.truncate(filled);
                    if buffer.last().is_some_and(|&last| last != b'\n') {
                        buffer.push(b'\n')?;
                    }
                    break buffer.len();
                }
                if let Some(last) = memchr::memrchr(b'\n', &buffer[searched..]) {
                    break searched + last + 1;
                }
                searched = filled - 1;
            }
            buffer.resize(2 * filled)?;
        };
        let block = Block {
            line_count: memchr::memchr_iter(b'\n', &buffer[..end]).count(),
            first_line: self.block.first_line + self.block.line_count as u64,
            buffer,
            start: 0,
            end,
        };
        Ok(std::mem::replace(&mut self.block, block))
    }

    /// Stops short only at the end of the text.
    fn fill(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() && !self.ended {
            let bytes = self.source.read(&mut buffer[filled..])?;
            self.ended = bytes == 0;
            filled += bytes;
        }
        Ok(filled)
    }

    fn unify_line_ends(&mut self, bytes: &mut [u8], from: usize) -> Result<()> {
        let bytes = &mut bytes[from..];
        if self.carriage_returns.is_none() {
            ensure!(
                memchr::memchr(0, bytes).is_none(),
                BadFile,
                "the file is binary, but neither npy nor npz: for bare values pass `format=raw`"
            );
            let first = memchr::memchr2(b'\n', b'\r', bytes).map(|at| &bytes[at..]);
            let after_returns = first.map(|rest| rest.iter().find(|&&byte| byte != b'\r'));
            self.carriage_returns = after_returns.flatten().map(|&byte| byte != b'\n');
        }
        if self.carriage_returns == Some(true) {
            bytes
                .iter_mut()
                .filter(|byte| **byte == b'\r')
                .for_each(|byte| *byte = b'\n');
        }
        Ok(())
    }

    /// Runs `parser` over the remaining blocks, and shows `accept` the results in the file's order.
    /// Returns the number of the last line.
    pub fn parse<P: Parser>(
        mut self,
        parser: &P,
        mut accept: impl FnMut(&Block, P::Output, Result<()>) -> Result<()>,
    ) -> Result<u64> {
        let most_in_flight = 2 * rayon::current_num_threads() + 2;
        rayon::in_place_scope(|scope| {
            let mut in_flight = VecDeque::new();
            let mut accept_first = |in_flight: &mut VecDeque<mpsc::Receiver<_>>| {
                let first = in_flight.pop_front().expect("a block is in flight");
                let (block, output, outcome) = first.recv().expect("a parser panicked");
                accept(&block, output, outcome).map(|()| block.buffer)
            };
            while !self.ended {
                let full = in_flight.len() == most_in_flight;
                let spare = full.then(|| accept_first(&mut in_flight)).transpose()?;
                let block = self.advance(spare)?;
                let mut output = parser.room_for(&block, &self.limits)?;
                let (sender, receiver) = mpsc::sync_channel(1);
                in_flight.push_back(receiver);
                scope.spawn(move |_| {
                    let outcome = parser.parse(&block, &mut output);
                    // Nobody listens once an earlier block has failed.
                    sender.send((block, output, outcome)).ok();
                });
            }
            let mut output = parser.room_for(&self.block, &self.limits)?;
            let outcome = parser.parse(&self.block, &mut output);
            while !in_flight.is_empty() {
                accept_first(&mut in_flight)?;
            }
            accept(&self.block, output, outcome)?;
            Ok(self.block.first_line + self.block.line_count as u64 - 1)
        })
    }
}

/// Parses one block without knowing any other.
pub trait Parser: Sync {
    type Output: Send;

    /// Reserves, on the reading thread, all that the block's result can need.
    fn room_for(&self, block: &Block, limits: &ReadLimits) -> Result<Self::Output>;

    fn parse(&self, block: &Block, output: &mut Self::Output) -> Result<()>;
}
