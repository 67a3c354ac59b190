//! A command's result as a file, which appears whole or not at all.

use super::Session;
use crate::cli::Failure;
use parking_lot::{Mutex, MutexGuard};
use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

const BUFFER_BYTES: usize = 1 << 20;

/// The file that is being written, for a signal to remove.
static PARTIAL: Mutex<Option<PathBuf>> = Mutex::new(None);

/// Removes the partial file. No other is begun or published while the guard lives.
pub(super) fn abandon() -> MutexGuard<'static, Option<PathBuf>> {
    let mut partial = PARTIAL.lock();
    if let Some(path) = partial.take() {
        fs::remove_file(path).ok();
    }
    partial
}

#[derive(Clone, Copy, PartialEq)]
enum Format {
    Npy,
    MatrixMarket,
    Text { separator: &'static str },
}

#[derive(Clone)]
pub struct Output {
    path: PathBuf,
    format: Format,
}

impl FromStr for Output {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let path = PathBuf::from(text);
        let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
        let format = match (ending.to_str(), text) {
            (Some("npy"), _) => Format::Npy,
            (Some("mtx"), _) => Format::MatrixMarket,
            (Some("csv"), _) => Format::Text { separator: "," },
            (Some("txt"), _) | (_, "-") => Format::Text { separator: " " },
            _ => return Err("expected a name that ends in .npy, .mtx, .csv or .txt, or -"),
        };
        Ok(Self { path, format })
    }
}

impl Output {
    pub fn is_stdout(&self) -> bool {
        self.path == Path::new("-")
    }

    /// A link keeps pointing at the result.
    fn destination(&self) -> PathBuf {
        fs::canonicalize(&self.path).unwrap_or(self.path.clone())
    }

    /// A pipe or a device is written to, and never replaced.
    fn is_stream(&self) -> bool {
        let facts = fs::metadata(&self.path);
        self.is_stdout() || facts.is_ok_and(|facts| !facts.is_file() && !facts.is_dir())
    }

    fn begin(&self) -> io::Result<File> {
        if self.path.is_dir() {
            return Err(io::ErrorKind::IsADirectory.into());
        }
        let mut partial = PARTIAL.lock();
        let name = format!(".residuum-{}.partial", std::process::id());
        let path = self.destination().with_file_name(name);
        let file = File::create_new(&path)?;
        *partial = Some(path);
        if let Ok(old) = fs::metadata(&self.path) {
            file.set_permissions(old.permissions())?;
        }
        Ok(file)
    }

    fn finish(&self, outcome: io::Result<()>) -> Result<(), Failure> {
        drop(abandon());
        Ok(outcome.map_err(|cause| format!("cannot write {:?}: {cause}", self.path))?)
    }

    /// Fails now, before the work, if the result could not be kept.
    pub(super) fn probe(&self) -> Result<(), Failure> {
        match self.is_stream() {
            true => Ok(()),
            false => self.finish(self.begin().map(drop)),
        }
    }

    /// Writes the session's array `name`. Text has a line for each index on the first axis.
    pub fn save(&self, session: &mut Session, name: &str) -> Result<(), Failure> {
        let shape = session.shape(name)?;
        let query = match self.format {
            Format::Npy => "",
            Format::MatrixMarket if shape.len() > 2 => {
                return Err(format!("Matrix Market cannot hold shape {shape:?}: use .npy").into());
            }
            Format::MatrixMarket => "?format=raw&dtype=f64&order=F",
            Format::Text { .. } => "?format=raw&dtype=f64&order=C",
        };
        let source = session.download(&format!("arrays/{name}/file{query}"))?;
        let write = |sink: &mut dyn Write| self.format.write(source, &shape, sink);
        self.finish(if self.is_stdout() {
            write(&mut io::stdout().lock())
        } else if self.is_stream() {
            File::create(&self.path).and_then(|mut stream| write(&mut stream))
        } else {
            self.begin().and_then(|mut file| {
                write(&mut file)?;
                let partial = PARTIAL.lock();
                fs::rename(partial.as_ref().expect("it was begun"), self.destination())
            })
        })
    }
}

impl Format {
    fn write(self, source: impl Read, shape: &[usize], sink: &mut dyn Write) -> io::Result<()> {
        let mut source = BufReader::with_capacity(BUFFER_BYTES, source);
        let mut sink = BufWriter::with_capacity(BUFFER_BYTES, sink);
        let rows = shape.first().copied().unwrap_or(1);
        let columns: usize = shape.iter().skip(1).product();
        let (separator, on_a_line) = match self {
            Format::Npy => return io::copy(&mut source, &mut sink).and_then(|_| sink.flush()),
            Format::Text { separator } => (separator, columns),
            Format::MatrixMarket => {
                let banner = "%%MatrixMarket matrix array real general";
                writeln!(sink, "{banner}\n{rows} {columns}")?;
                ("", 1)
            }
        };
        for count in 1..=rows * columns {
            let mut bytes = [0; 8];
            source.read_exact(&mut bytes)?;
            let end = if count % on_a_line == 0 {
                "\n"
            } else {
                separator
            };
            write!(sink, "{:?}{end}", f64::from_le_bytes(bytes))?;
        }
        sink.flush()
    }
}
