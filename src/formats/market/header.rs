//! The banner and the size line.

use crate::bail;
use crate::error::Result;
use crate::formats::matrix::{check_count, check_shape};
use crate::formats::quoted;
use crate::formats::text::{Text, bad_line, whole_number};

#[derive(Clone, Copy, PartialEq)]
pub enum Field {
    Real,
    Integer,
    Pattern,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Symmetry {
    General,
    Symmetric,
    Skew,
}

pub struct Header {
    /// Each entry gives its position. Otherwise values come column by column.
    pub coordinate: bool,
    /// Positions have no column.
    pub vector: bool,
    pub field: Field,
    pub symmetry: Symmetry,
    pub shape: [usize; 2],
    /// How many entries the file says that it holds.
    pub entries: usize,
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

impl Header {
    pub fn read(text: &mut Text) -> Result<Self> {
        let mut header = next_line(text, |_| true, "banner", Self::from_banner)?;
        let is_size = |line: &[u8]| !line.starts_with(b"%");
        next_line(text, is_size, "size line", |number, line| {
            header.set_size(number, line)
        })?;
        Ok(header)
    }

    fn from_banner(number: u64, line: &[u8]) -> Result<Self> {
        let mut words = words(line);
        let mut choose = |what: &str, choices: &[&'static str]| {
            let word = words.next().unwrap_or_default();
            let choice = choices
                .iter()
                .find(|choice| word.eq_ignore_ascii_case(choice.as_bytes()));
            choice.copied().ok_or_else(|| {
                let (word, choices) = (quoted(word), choices.join(", "));
                bad_line(
                    number,
                    format!("a Matrix Market file's {what} is one of {choices}, not {word}"),
                )
            })
        };
        choose("first word", &["%%MatrixMarket", "%MatrixMarket"])?;
        let vector = choose("object", &["matrix", "vector"])? == "vector";
        let coordinate = choose("format", &["coordinate", "array"])? == "coordinate";
        let fields = [
            "real",
            "double",
            "float",
            "integer",
            "unsigned-integer",
            "pattern",
            "complex",
        ];
        let field = match choose("field", &fields)? {
            "complex" => bail!(
                Unsupported,
                "complex values are not supported: write the system in real form, [[Re, -Im], [Im, Re]]"
            ),
            "integer" | "unsigned-integer" => Field::Integer,
            "pattern" => Field::Pattern,
            _ => Field::Real,
        };
        let symmetry = match choose(
            "symmetry",
            &["general", "symmetric", "skew-symmetric", "hermitian"],
        )? {
            "general" => Symmetry::General,
            "skew-symmetric" => Symmetry::Skew,
            _ => Symmetry::Symmetric,
        };
        let fault = if let Some(word) = words.next() {
            format!("{} follows the banner's five words", quoted(word))
        } else if vector && symmetry != Symmetry::General {
            "a vector has no symmetry: declare it `general`".into()
        } else if !coordinate && field == Field::Pattern {
            "a `pattern` needs positions: declare the format `coordinate`".into()
        } else {
            return Ok(Self {
                coordinate,
                vector,
                field,
                symmetry,
                shape: [0, 0],
                entries: 0,
            });
        };
        Err(bad_line(number, fault))
    }

    fn set_size(&mut self, number: u64, line: &[u8]) -> Result<()> {
        let sizes: Option<Vec<_>> = words(line).take(4).map(whole_number).collect();
        let (shape, entries) = match (self.vector, self.coordinate, sizes.as_deref()) {
            (false, true, Some(&[rows, cols, entries])) => ([rows, cols], Some(entries)),
            (false, false, Some(&[rows, cols])) => ([rows, cols], None),
            (true, true, Some(&[rows, entries])) => ([rows, 1], Some(entries)),
            (true, false, Some(&[rows])) => ([rows, 1], None),
            _ => {
                let axes = if self.vector {
                    "length"
                } else {
                    "rows, columns"
                };
                let entries = if self.coordinate { ", entries" } else { "" };
                let what = format!(
                    "expected whole numbers for {axes}{entries}, and found {}",
                    quoted(line)
                );
                return Err(bad_line(number, what));
            }
        };
        let [rows, cols] = shape;
        check_shape(shape).map_err(|error| error.with("line", number))?;
        if self.symmetry != Symmetry::General && rows != cols {
            let what =
                format!("a matrix of {rows} by {cols} has no symmetry: declare it `general`");
            return Err(bad_line(number, what));
        }
        self.shape = shape;
        self.entries = entries.unwrap_or(match self.symmetry {
            Symmetry::General => rows * cols,
            Symmetry::Symmetric => rows * (rows + 1) / 2,
            Symmetry::Skew => rows * rows.saturating_sub(1) / 2,
        });
        check_count(self.entries, "entries").map_err(|error| error.with("line", number))
    }
}

/// Parses the next line that is not blank and is `wanted`.
fn next_line<T>(
    text: &mut Text,
    wanted: impl Fn(&[u8]) -> bool,
    what: &str,
    parse: impl FnOnce(u64, &[u8]) -> Result<T>,
) -> Result<T> {
    while let Some((number, line)) = text.next_line()? {
        let line = line.trim_ascii();
        if !line.is_empty() && wanted(line) {
            return parse(number, line);
        }
    }
    Err(bad_line(
        text.line_number(),
        format!("the file ends before its {what}"),
    ))
}
