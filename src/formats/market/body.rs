//! The entries, one a line.
//!
//! A line in the usual spelling is read in one pass. Any other, and any fault, takes a second path
//! that splits the line into words and can say what is wrong.

use super::header::{Field, Header, words};
use crate::dtype::Element;
use crate::error::Result;
use crate::formats::matrix::Entries;
use crate::formats::reserved::Reserved;
use crate::formats::text::{Block, Mark, Parser, Text, bad_line, integer, real, whole_number};
use crate::formats::{ReadLimits, quoted};
use std::marker::PhantomData;

/// The file's entries in its own order. Those of an `array` file have no rows or columns.
pub fn read<T: Element>(text: Text, header: &Header) -> Result<Vec<Entries<T>>> {
    let parser = EntryParser {
        header,
        element: PhantomData,
    };
    let (mut runs, mut left) = (Vec::new(), header.entries);
    let last_line = text.parse(&parser, |block, mut run: Entries<T>, outcome| {
        if run.values.len() > left {
            return Err(too_many(block, left, header));
        }
        outcome?;
        left -= run.values.len();
        if !run.values.is_empty() {
            run.shrink_to_fit();
            runs.push(run);
        }
        Ok(())
    })?;
    if left > 0 {
        let (found, declared) = (header.entries - left, header.entries);
        let what =
            format!("the file ends after {found} of the {declared} entries that it declares");
        return Err(bad_line(last_line, what));
    }
    Ok(runs)
}

fn too_many(block: &Block, allowed: usize, header: &Header) -> crate::error::Error {
    let mut entries = block.lines().filter(|(_, line)| holds_entry(line));
    let (line, _) = entries.nth(allowed).expect("the block has more entries");
    bad_line(
        line,
        format!(
            "the file has more entries than the {} that it declares",
            header.entries
        ),
    )
}

fn holds_entry(line: &[u8]) -> bool {
    !matches!(line.trim_ascii_start(), [] | [b'%', ..])
}

struct EntryParser<'a, T> {
    header: &'a Header,
    element: PhantomData<T>,
}

impl<T: Element> Parser for EntryParser<'_, T> {
    type Output = Entries<T>;

    fn room_for(&self, block: &Block, limits: &ReadLimits) -> Result<Entries<T>> {
        let positions = if self.header.coordinate {
            block.line_count
        } else {
            0
        };
        Ok(Entries {
            rows: Reserved::with_capacity(positions, limits)?,
            cols: Reserved::with_capacity(positions, limits)?,
            values: Reserved::with_capacity(block.line_count, limits)?,
        })
    }

    fn parse(&self, block: &Block, entries: &mut Entries<T>) -> Result<()> {
        let mut rest = block.bytes();
        for number in block.first_line..block.first_line + block.line_count as u64 {
            let mut cursor = Cursor(rest);
            let (row, col, value) = if let Some(entry) = self.usual_entry(&mut cursor) {
                rest = cursor.0;
                entry
            } else {
                let end = memchr::memchr(b'\n', rest).expect("a block holds whole lines");
                let line = &rest[..end];
                rest = &rest[end + 1..];
                if !holds_entry(line) {
                    continue;
                }
                self.any_entry(line)
                    .map_err(|what| bad_line(number, what))?
            };
            if self.header.coordinate {
                entries.push(row, col, value)?;
            } else {
                entries.values.push(value)?;
            }
        }
        Ok(())
    }
}

impl<T: Element> EntryParser<'_, T> {
    #[inline(always)]
    fn usual_entry(&self, cursor: &mut Cursor) -> Option<(i32, i32, T)> {
        let header = self.header;
        let (mut row, mut col) = (0, 0);
        cursor.skip_blanks();
        if header.coordinate {
            row = cursor.index(header.shape[0])?;
            if !header.vector {
                col = cursor.index(header.shape[1])?;
            }
        }
        let value = match header.field {
            Field::Real => T::from_f64(cursor.real()?),
            Field::Integer => T::from_i64(cursor.integer()?),
            Field::Pattern => T::from_i64(1),
        };
        cursor.skip_blanks();
        cursor.0 = cursor.0.strip_prefix(b"\n")?;
        Some((row, col, value))
    }

    fn any_entry(&self, line: &[u8]) -> Result<(i32, i32, T), String> {
        let header = self.header;
        let mut words = words(line);
        let mut next = |what| {
            words
                .next()
                .ok_or_else(|| format!("the entry has no {what}"))
        };
        let (mut row, mut col) = (0, 0);
        if header.coordinate {
            row = index(next("row")?, "row", header.shape[0])?;
            if !header.vector {
                col = index(next("column")?, "column", header.shape[1])?;
            }
        }
        let value = match header.field {
            Field::Real => T::from_f64(real(next("value")?, Mark::Point)?),
            Field::Integer => T::from_i64(integer(next("value")?)?),
            Field::Pattern => T::from_i64(1),
        };
        match words.next() {
            Some(word) => Err(format!(
                "{} follows the entry: write one entry a line, as the banner declares it",
                quoted(word)
            )),
            None => Ok((row, col, value)),
        }
    }
}

fn index(word: &[u8], what: &str, len: usize) -> Result<i32, String> {
    match whole_number(word) {
        Some(0) => Err(format!(
            "the {what} is 0, but Matrix Market counts from 1: add 1 to every index"
        )),
        Some(index) if index <= len => Ok(index as i32 - 1),
        _ => Err(format!(
            "the {what} {} is not a whole number from 1 to {len}",
            quoted(word)
        )),
    }
}

/// The unread part of a block.
struct Cursor<'a>(&'a [u8]);

impl Cursor<'_> {
    #[inline(always)]
    fn skip_blanks(&mut self) {
        while let [b' ' | b'\t' | b'\r', rest @ ..] = self.0 {
            self.0 = rest;
        }
    }

    /// The first eight digits are read as one word, with no branch on their number.
    #[inline(always)]
    fn digits(&mut self) -> Option<u64> {
        const EACH: u64 = u64::MAX / 0xff;
        let word = u64::from_le_bytes(*self.0.first_chunk()?) ^ (EACH * b'0' as u64);
        let not_digits = (word.wrapping_add(EACH * 0x76) | word) & (EACH * 0x80);
        let count = not_digits.trailing_zeros() as usize / 8;
        if count == 0 {
            return None;
        }
        // Join neighbours: digits to pairs, pairs to fours, fours to the number.
        let mut value = word << (64 - 8 * count);
        value = (value * 10 + (value >> 8)) & 0x00ff_00ff_00ff_00ff;
        value = (value * 100 + (value >> 16)) & 0x0000_ffff_0000_ffff;
        value = (value & 0xffff) * 10_000 + (value >> 32);
        self.0 = &self.0[count..];
        if count == 8 {
            while let [digit @ b'0'..=b'9', rest @ ..] = self.0 {
                value = value.checked_mul(10)?.checked_add((digit - b'0').into())?;
                self.0 = rest;
            }
        }
        Some(value)
    }

    /// An index from 1 to `len` that ends its word, as one from 0.
    #[inline(always)]
    fn index(&mut self, len: usize) -> Option<i32> {
        let index = self.digits()?.wrapping_sub(1);
        let ends_word = self.0.first()?.is_ascii_whitespace();
        self.skip_blanks();
        (ends_word && index < len as u64).then_some(index as i32)
    }

    #[inline(always)]
    fn integer(&mut self) -> Option<i64> {
        let negative = self.0.starts_with(b"-");
        self.0 = &self.0[usize::from(negative)..];
        let magnitude = i64::try_from(self.digits()?).ok()?;
        Some(if negative { -magnitude } else { magnitude })
    }

    #[inline(always)]
    fn real(&mut self) -> Option<f64> {
        let (value, len) = fast_float2::parse_partial::<f64, _>(self.0).ok()?;
        self.0 = &self.0[len..];
        value.is_finite().then_some(value)
    }
}
