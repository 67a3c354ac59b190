//! CSV and columns of text. The first block settles the dialect, and every row must keep to it.

mod cells;
mod dialect;

use super::reserved::Reserved;
use super::text::{Block, Parser, Text, bad_line, real};
use super::{ArrayStream, ReadLimits};
use crate::ensure;
use crate::error::Result;
use cells::holds_cells;
use dialect::Dialect;

/// One column is a vector, and so is one row without a header.
pub fn read(text: Text, limits: &ReadLimits) -> Result<ArrayStream<'static>> {
    let dialect = Dialect::detect(&text.block)?;
    let first_row = text
        .block
        .lines()
        .find(|&(number, _)| number == dialect.first_row);
    let mut filled = Reserved::with_capacity(0, limits)?;
    for cell in dialect
        .separator
        .cells(first_row.expect("the dialect found it").1)
    {
        filled.push(u8::from(!cell.is_empty()))?;
    }
    let parser = RowParser {
        columns: filled.iter().map(|&filled| usize::from(filled)).sum(),
        filled,
        dialect,
    };
    let (mut pieces, mut len) = (Vec::new(), 0);
    text.parse(&parser, |_, mut piece, outcome| {
        outcome?;
        if !piece.is_empty() {
            len += piece.len();
            piece.shrink_to_fit();
            pieces.push(piece);
        }
        Ok(())
    })?;
    let shape = match (len / parser.columns, parser.columns) {
        (_, 1) => vec![len],
        (1, _) if !parser.dialect.has_header => vec![len],
        (rows, columns) => vec![rows, columns],
    };
    Ok(ArrayStream::parsed(pieces, shape, false))
}

/// A table that is not square is more likely a list of entries than the rows of a matrix.
pub fn read_square(text: Text, limits: &ReadLimits) -> Result<ArrayStream<'static>> {
    let table = read(text, limits)?;
    ensure!(
        matches!(table.shape[..], [rows, columns] if rows == columns),
        BadFile,
        "the file has no Matrix Market banner, and as a table of shape {:?} it is not square: put \
         `%%MatrixMarket matrix coordinate real general` and the sizes above a list of entries",
        table.shape
    );
    Ok(table)
}

struct RowParser {
    dialect: Dialect,
    /// 1 for each cell of the first row that is not empty. An empty column is dropped.
    filled: Reserved<u8>,
    columns: usize,
}

impl Parser for RowParser {
    type Output = Reserved<f64>;

    fn room_for(&self, block: &Block, limits: &ReadLimits) -> Result<Self::Output> {
        let most = block.line_count.saturating_mul(self.columns);
        Reserved::with_capacity(most.min(block.bytes().len() / 2), limits)
    }

    fn parse(&self, block: &Block, values: &mut Self::Output) -> Result<()> {
        let mut rows = block
            .lines()
            .filter(|&(number, line)| number >= self.dialect.first_row && holds_cells(line));
        rows.try_for_each(|(number, line)| self.parse_row(number, line, values))
    }
}

impl RowParser {
    fn parse_row(&self, number: u64, line: &[u8], values: &mut Reserved<f64>) -> Result<()> {
        let Dialect {
            separator,
            mark,
            first_row,
            ..
        } = self.dialect;
        let start = values.len();
        let mut misplaced = None;
        for (at, cell) in separator.cells(line).enumerate() {
            if cell.is_empty() == (self.filled.get(at) == Some(&1)) {
                misplaced = Some(at + 1);
                break;
            }
            if !cell.is_empty() {
                values.push(real(cell, mark).map_err(|what| bad_line(number, what))?)?;
            }
        }
        if misplaced.is_none() && values.len() - start == self.columns {
            return Ok(());
        }
        let found = separator
            .cells(line)
            .filter(|cell| !cell.is_empty())
            .count();
        let cause = match misplaced {
            Some(cell) if found == self.columns => {
                format!("cell {cell} is empty here or in line {first_row}, but not in both")
            }
            _ => format!(
                "it has {found} values where line {first_row} has {}",
                self.columns
            ),
        };
        let what = format!(
            "{cause}: give every row the same columns, write NaN for a missing value, and begin other lines with `#`"
        );
        Err(bad_line(number, what))
    }
}
