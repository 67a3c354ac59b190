//! Splits a line of a table into cells.

/// What stands between cells.
#[derive(Clone, Copy, PartialEq)]
pub enum Separator {
    Byte(u8),
    /// Any run of spaces and tabs.
    Blanks,
}

pub const COMMA: Separator = Separator::Byte(b',');
pub const SEMICOLON: Separator = Separator::Byte(b';');
pub const TAB: Separator = Separator::Byte(b'\t');
pub const BAR: Separator = Separator::Byte(b'|');

/// How spreadsheets in several languages show a missing value.
const NOT_AVAILABLE: [&[u8]; 4] = [b"#N/A", b"#NV", b"#N/D", b"#N/B"];

impl Separator {
    /// The cells, without their quotes or the blanks around them.
    pub fn cells(self, line: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
        let mut in_quotes = false;
        let ends_cell = move |&byte: &u8| {
            in_quotes ^= byte == b'"';
            !in_quotes
                && match self {
                    Self::Byte(separator) => byte == separator,
                    Self::Blanks => matches!(byte, b' ' | b'\t'),
                }
        };
        let cells = line.split(ends_cell).map(<[u8]>::trim_ascii);
        cells
            .filter(move |cell| self != Self::Blanks || !cell.is_empty())
            .map(|cell| match cell {
                [b'"', inside @ .., b'"'] => inside.trim_ascii(),
                bare => bare,
            })
    }
}

/// Neither an empty row, with or without its separators, nor a comment.
pub fn holds_cells(line: &[u8]) -> bool {
    const END_OF_FILE_MARK: u8 = 0x1a;
    let line = line.trim_ascii_start();
    match line.first() {
        Some(b'#') => {
            let first = line
                .split(|byte| b",;| \t".contains(byte))
                .next()
                .unwrap_or_default();
            // A failed formula, such as `#DIV/0!`, begins as a comment does.
            let ends_as_error =
                matches!(first, [_, .., b'!' | b'?']) && !first.iter().any(u8::is_ascii_lowercase);
            ends_as_error || NOT_AVAILABLE.contains(&first)
        }
        Some(b'%' | b'!') => false,
        // How pandas writes a missing value in a single column.
        _ if line.trim_ascii_end() == b"\"\"" => true,
        _ => !line
            .iter()
            .all(|byte| b",;|\" \t\r".contains(byte) || *byte == END_OF_FILE_MARK),
    }
}
