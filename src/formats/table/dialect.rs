//! Works out from a table's first block how it is written, and refuses what could be read two ways.

use super::cells::{BAR, COMMA, SEMICOLON, Separator, TAB, holds_cells};
use crate::error::Result;
use crate::formats::market::has_banner;
use crate::formats::quoted;
use crate::formats::text::{Block, Mark, bad_line, real};

/// What stands in for a number that is missing, and so is no column's name.
const MISSING: [&str; 7] = ["na", "n/a", "n.a.", "null", "none", "nil", "missing"];

type Line<'a> = (u64, &'a [u8]);

pub struct Dialect {
    pub separator: Separator,
    pub mark: Mark,
    /// The line of the first row of numbers.
    pub first_row: u64,
    /// The line above it names each column.
    pub has_header: bool,
}

impl Dialect {
    pub fn detect(block: &Block) -> Result<Self> {
        let stated = block
            .lines()
            .next()
            .and_then(|(_, line)| stated_separator(line));
        let lines = block.lines().skip(stated.is_some().into());
        let lines = lines.filter(|(_, line)| holds_cells(line));
        let candidates =
            |line| stated.map_or_else(|| candidate_separators(line), |stated| vec![stated]);
        let first_row = lines.clone().find_map(|(number, line)| {
            let all_numbers = |separator: &Separator| {
                let mut cells = filled(*separator, line).peekable();
                cells.peek().is_some() && cells.all(is_number)
            };
            Some((
                number,
                line,
                candidates(line).into_iter().find(all_numbers)?,
            ))
        });
        let Some((first_row, line, separator)) = first_row else {
            let (number, line) = lines.last().unwrap_or((1, b""));
            let cell = filled(candidates(line)[0], line).find(|cell| !is_number(cell));
            let cause = cell.and_then(|cell| real(cell, Mark::Point).err());
            let cause = cause.unwrap_or("there are no numbers".into());
            let what = format!(
                "{cause}, and no line holds numbers alone: send npy, Matrix Market or columns of numbers"
            );
            return Err(bad_line(number, what));
        };

        let mut preamble = block.lines().take_while(|&(number, _)| number < first_row);
        if let Some((number, _)) = preamble.find(|(_, line)| has_banner(line)) {
            let what = "a Matrix Market banner must begin the file: remove what is before it";
            return Err(bad_line(number, what));
        }
        let columns = filled(separator, line).count();
        let (mut has_header, mut leaves_labels) = (false, None);
        for above in lines.clone().take_while(|&(number, _)| number < first_row) {
            check_heading(above, separator, columns)?;
            check_named_columns(above, line, separator)?;
            let labels = !has_header && is_header_over_labels(above.1, line, separator);
            leaves_labels = labels.then_some(above.0);
            has_header = filled(separator, above.1).count() == columns;
        }
        if let Some(number) = leaves_labels {
            let what = "the first column has no name, so it may be the row labels that pandas and R write: save without them (`index=False`, `row.names=FALSE`), or name the column";
            return Err(bad_line(number, what));
        }
        let rows = lines.skip_while(|&(number, _)| number < first_row);
        if stated.is_none() && !has_header {
            check_separator(rows.clone(), separator)?;
        }
        Ok(Self {
            separator,
            mark: decimal_mark(rows, separator)?,
            first_row,
            has_header,
        })
    }
}

/// Excel's `sep=;` line.
fn stated_separator(line: &[u8]) -> Option<Separator> {
    match line {
        [b's', b'e', b'p', b'=', b' '] => Some(Separator::Blanks),
        [
            b's',
            b'e',
            b'p',
            b'=',
            byte @ (b',' | b';' | b'|' | b'\t'),
            ..,
        ] => Some(Separator::Byte(*byte)),
        _ => None,
    }
}

/// The likeliest first. Blanks are none where there are tabs, or `1 234` would be two cells.
fn candidate_separators(line: &[u8]) -> Vec<Separator> {
    let line = line.trim_ascii();
    let splits = |separator: &Separator| separator.cells(line).nth(1).is_some();
    let mut candidates: Vec<_> = [SEMICOLON, BAR, TAB, COMMA]
        .into_iter()
        .filter(splits)
        .collect();
    if candidates.is_empty() || candidates == [COMMA] {
        candidates.push(Separator::Blanks);
    }
    candidates
}

fn filled(separator: Separator, line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    separator.cells(line).filter(|cell| !cell.is_empty())
}

fn is_number(cell: &[u8]) -> bool {
    !cell.ends_with(b",") && (real(cell, Mark::Point).is_ok() || real(cell, Mark::Comma).is_ok())
}

/// Begins with a letter, once brackets and the like are passed.
fn is_word(cell: &[u8]) -> bool {
    let start = String::from_utf8_lossy(&cell[..cell.len().min(64)]);
    let is_letter = |c: char| c.is_alphabetic() || c == char::REPLACEMENT_CHARACTER;
    let first = start.chars().find(|&c| is_letter(c) || c.is_numeric());
    let is_missing = cell.starts_with(b"#")
        || MISSING
            .iter()
            .any(|word| cell.eq_ignore_ascii_case(word.as_bytes()));
    first.is_some_and(is_letter) && !is_missing && !is_number(cell)
}

/// A line above the numbers is skipped only if it cannot be a row with a fault in it.
fn check_heading((number, line): Line, separator: Separator, columns: usize) -> Result<()> {
    let mut cells = filled(separator, line);
    let is_rule = line.len() > 2 && line.iter().all(|byte| b"-=_+| \t".contains(byte));
    let is_text = if cells.clone().count() == columns {
        cells.clone().any(is_word) && !cells.clone().any(is_number)
    } else {
        filled(Separator::Blanks, line).any(is_word) && !cells.clone().next().is_some_and(is_number)
    };
    // Such as `about 1.5` at the top of one column. `t = 1.5` is a title.
    let mut words = filled(Separator::Blanks, line).skip(1);
    let is_annotated = columns == 1
        && !line.iter().any(|byte| b"=:".contains(byte))
        && words
            .next()
            .is_some_and(|word| is_number(word) && !is_digits(word))
        && words.next().is_none();
    if is_rule || is_text && !is_annotated {
        return Ok(());
    }
    let cell = cells.find(|cell| !is_number(cell)).unwrap_or(line);
    let cause = real(cell, Mark::Point).err().unwrap_or_default();
    let what = format!(
        "this may be a heading or a row with a fault ({cause}): mend the row, or begin the heading with `#`"
    );
    Err(bad_line(number, what))
}

/// Dropping an empty column that the header names would put the later ones in the wrong place.
fn check_named_columns((number, header): Line, row: &[u8], separator: Separator) -> Result<()> {
    let pairs = separator.cells(header).zip(separator.cells(row));
    let named = pairs.filter(|(name, _)| !name.is_empty());
    let names_all = named.clone().filter(|(_, cell)| !cell.is_empty()).count()
        == filled(separator, row).count();
    match named.clone().find(|(_, cell)| cell.is_empty()) {
        Some((name, _)) if names_all => {
            let what = format!(
                "column {} has no value in the first row: write NaN for a missing value, or remove the column",
                quoted(name)
            );
            Err(bad_line(number, what))
        }
        _ => Ok(()),
    }
}

/// pandas and R's `write.csv` leave the header's first cell empty. `write.table` leaves it out, and
/// quotes the labels.
fn is_header_over_labels(header: &[u8], row: &[u8], separator: Separator) -> bool {
    let starts_empty = |line| separator.cells(line).next().is_some_and(<[u8]>::is_empty);
    let quotes_one =
        row.starts_with(b"\"") && row.iter().filter(|&&byte| byte == b'"').count() == 2;
    filled(separator, header).count() + 1 == filled(separator, row).count()
        && (quotes_one || starts_empty(header) && !starts_empty(row))
}

fn is_digits(bytes: &[u8]) -> bool {
    !bytes.is_empty() && bytes.iter().all(u8::is_ascii_digit)
}

fn unsigned(cell: &[u8]) -> &[u8] {
    match cell {
        [b'-' | b'+', digits @ ..] => digits,
        digits => digits,
    }
}

/// Whether this could be a whole number with `mark` between its thousands.
fn is_grouped(cell: &[u8], mark: u8) -> bool {
    let mut groups = unsigned(cell).split(|&byte| byte == mark);
    let first = groups.next().unwrap_or_default();
    cell.contains(&mark)
        && is_digits(first)
        && first.len() <= 3
        && first[0] != b'0'
        && groups.all(|group| group.len() == 3 && is_digits(group))
}

/// The parts of a line or cell before and after its first `mark`.
fn split_at_mark(text: &[u8], mark: u8) -> Option<(&[u8], &[u8])> {
    memchr::memchr(mark, text).map(|at| (&text[..at], &text[at + 1..]))
}

/// Refuses a table each row of which could just as well be one number.
fn check_separator<'a>(
    rows: impl Iterator<Item = Line<'a>> + Clone,
    separator: Separator,
) -> Result<()> {
    let before = |line: &'a [u8], mark| split_at_mark(line, mark).map_or(line, |parts| parts.0);
    let all =
        |test: &dyn Fn(&'a [u8]) -> bool| rows.clone().all(|(_, line)| test(line.trim_ascii()));
    let (number, first) = rows.clone().next().expect("the table has a row");
    let cause = match separator {
        COMMA
            if all(&|line| {
                is_digits(unsigned(before(line, b',')))
                    && !line.ends_with(b",")
                    && real(line, Mark::Comma).is_ok()
            }) =>
        {
            "two columns, or one with a decimal comma: put the line `sep=,` first for two, or `sep=;` for one"
        }
        COMMA if all(&|line| is_grouped(before(line, b'.'), b',')) => {
            "several columns, or one with thousands separators: remove those, or put the line `sep=,` first"
        }
        Separator::Blanks
            if all(&|line| line.contains(&b',') && is_grouped(before(line, b','), b' ')) =>
        {
            "several columns, or one with spaces between its thousands: remove those, or use semicolons"
        }
        _ => return Ok(()),
    };
    Err(bad_line(
        number,
        format!("{} could be {cause}", quoted(first)),
    ))
}

/// The first cell that can be read only one way decides.
fn decimal_mark<'a>(rows: impl Iterator<Item = Line<'a>>, separator: Separator) -> Result<Mark> {
    let usual = if separator == SEMICOLON {
        Mark::Comma
    } else {
        Mark::Point
    };
    let mut doubtful = None;
    for (number, line) in rows {
        for cell in separator.cells(line) {
            let (mark, byte) = match memchr::memrchr2(b'.', b',', cell).map(|at| cell[at]) {
                Some(b'.') => (Mark::Point, b'.'),
                Some(_) => (Mark::Comma, b','),
                None => continue,
            };
            if mark == usual || !is_grouped(cell, byte) {
                return Ok(mark);
            }
            doubtful.get_or_insert((number, cell));
        }
    }
    let Some((number, cell)) = doubtful else {
        return Ok(usual);
    };
    let what = format!(
        "{} could have a decimal mark or a thousands separator: write it with another number of decimals, or without the separator",
        quoted(cell)
    );
    Err(bad_line(number, what))
}
