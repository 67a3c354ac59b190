//! A matrix as a user gives it, and the checks that it must pass.

use super::assembly::{self, Stage};
use super::pattern::Pattern;
use super::shuffle::{CPU_GRAIN, find_first, search_on_gpu};
use crate::array::Array;
use crate::device::{Arg, Buffer, Call, Launch, Span};
use crate::dtype::DType;
use crate::error::{Error, Result};
use crate::formats::Form;
use crate::{ensure, error};
use rayon::prelude::*;

/// The most rows, columns or entries.
const MOST: usize = i32::MAX as usize;

pub struct Input {
    /// Where the values go. With none, they are a dense matrix.
    pub coordinates: Option<Coordinates>,
    pub data: Array,
    /// Whether each entry also stands for its mirror image.
    pub symmetric: bool,
}

/// Index arrays may have any dtype, but must hold whole numbers.
pub struct Coordinates {
    pub shape: [usize; 2],
    pub form: Form<Array>,
    /// 0 or 1.
    pub index_base: u32,
}

pub fn check_count(count: usize, what: &str) -> Result<()> {
    ensure!(
        count <= MOST,
        TooLarge,
        "the matrix has {count} {what}, and the limit is {MOST}"
    );
    Ok(())
}

impl Input {
    /// Makes every check that needs no memory, and gives the matrix's shape.
    pub(super) fn check_shapes(&self) -> Result<[usize; 2]> {
        let shape = match (&self.coordinates, self.data.shape()) {
            (Some(coordinates), _) => coordinates.shape,
            (None, &[rows, cols]) => [rows, cols],
            (None, shape) => crate::bail!(
                ShapeMismatch,
                "dense has shape {shape:?}: give a list of rows, which has 2 axes"
            ),
        };
        check_count(shape[0], "rows")?;
        check_count(shape[1], "columns")?;
        check_count(self.data.len(), "entries")?;
        ensure!(
            !self.symmetric || shape[0] == shape[1],
            ShapeMismatch,
            "a matrix of shape {shape:?} is not square, so it cannot be symmetric"
        );
        if let Some(coordinates) = &self.coordinates {
            coordinates.check_lengths(&self.data)?;
        }
        Ok(shape)
    }
}

impl Coordinates {
    fn check_lengths(&self, data: &Array) -> Result<()> {
        ensure!(
            self.index_base <= 1,
            InvalidValue,
            "index_base is {}: it must be 0 or 1",
            self.index_base
        );
        let check = |name: &str, array: &Array, len: usize, why: &str| {
            ensure!(
                array.shape() == [len],
                ShapeMismatch,
                "{name} has shape {:?}, but must be a list of {len} numbers{why}",
                array.shape()
            );
            Ok(())
        };
        check("data", data, data.len(), "")?;
        let like_data = |name, array| check(name, array, data.len(), ", as data is");
        match &self.form {
            Form::Csr { indptr, indices } => {
                let why = ": one for each row, and one more";
                check("indptr", indptr, self.shape[0] + 1, why).and(like_data("indices", indices))
            }
            Form::Csc { indptr, indices } => {
                let why = ": one for each column, and one more";
                check("indptr", indptr, self.shape[1] + 1, why).and(like_data("indices", indices))
            }
            Form::Coo { row, col } => like_data("row", row).and(like_data("col", col)),
        }
    }

    /// Checks the indices, and gives the canonical pattern with the stage that leads to it.
    pub(super) fn assemble(self, call: &Call) -> Result<(Pattern, Option<Stage>)> {
        let (shape @ [rows, cols], base) = (self.shape, self.index_base);
        let reader = IndexReader { call, base };
        let triplets = |places: [Span<u32>; 2]| assembly::from_triplets(call, shape, places);
        match self.form {
            Form::Csr { indptr, indices } => {
                let given = reader.compressed(shape, indptr, indices, "columns")?;
                if given.is_canonical(call)? {
                    return Ok((given, None));
                }
                triplets([given.expand_rows(call)?.span(), given.columns.span()])
            }
            Form::Csc { indptr, indices } => {
                let given = reader.compressed([cols, rows], indptr, indices, "rows")?;
                triplets([given.columns.span(), given.expand_rows(call)?.span()])
            }
            Form::Coo { row, col } => {
                let row = reader.read("row", row, rows, &format!("{rows} rows"))?;
                let col = reader.read("col", col, cols, &format!("{cols} columns"))?;
                triplets([row.span(), col.span()])
            }
        }
    }
}

struct IndexReader<'a> {
    call: &'a Call,
    base: u32,
}

impl IndexReader<'_> {
    fn compressed(
        &self,
        [outer, inner]: [usize; 2],
        indptr: Array,
        indices: Array,
        inner_name: &str,
    ) -> Result<Pattern> {
        let entries = indices.len();
        let starts = self.read("indptr", indptr, entries + 1, &format!("{entries} entries"))?;
        self.check_starts(&starts, entries)?;
        let columns = self.read("indices", indices, inner, &format!("{inner} {inner_name}"))?;
        Ok(Pattern::new([outer, inner], starts, columns))
    }

    /// Indices from 0 and below `bound`. An `i32` array that nothing else holds is not copied.
    fn read(&self, name: &str, array: Array, bound: usize, extent: &str) -> Result<Buffer<u32>> {
        let call = self.call;
        call.checkpoint()?;
        let (floats, mut indices) = match array.dtype() {
            DType::I32 => (None, array.into_buffer::<i32>(call)?.cast()),
            _ => (Some(array.dense::<f64>(call)?), call.alloc(array.len())?),
        };
        let floats = floats.as_ref().map(|floats| floats.span());
        let Some(at) = self.rebase(&mut indices, floats, bound)? else {
            return Ok(indices);
        };
        let value = match floats {
            Some(floats) => call.read_status(floats.slice(at..))?,
            None => f64::from(call.read_status(indices.span().slice(at..).cast::<i32>())?),
        };
        let problem = match (value, self.base) {
            _ if value != value.trunc() => "which is not a whole number".to_owned(),
            (0.0, 1) => "but index_base is 1: leave it out if indices start at 0".to_owned(),
            (_, 0) if value == bound as f64 => format!(
                "which is out of range for {extent}: if indices start at 1, set index_base to 1"
            ),
            _ => format!("which is out of range for {extent}"),
        };
        Err(bad_position(name, at, value, &problem))
    }

    /// Gives the position of the first bad index, which it leaves as it was.
    fn rebase(
        &self,
        indices: &mut Buffer<u32>,
        floats: Option<Span<f64>>,
        bound: usize,
    ) -> Result<Option<usize>> {
        let (len, base) = (indices.len(), self.base);
        if self.call.gpu().is_some() {
            let args: [&dyn Arg; _] = [indices, &floats, &len, &base, &(bound as u32)];
            let kernel = ("matrix_rebase_indices", Launch::each(len), &args[..]);
            return search_on_gpu(self.call, kernel);
        }
        let floats = floats.map(Span::host);
        let rebased = |slot: u32, at: usize| match floats {
            None => (slot.checked_sub(base)).filter(|_| slot as i32 >= 0),
            Some(floats) => Some((floats[at] - f64::from(base)) as u32)
                .filter(|&index| f64::from(index) + f64::from(base) == floats[at]),
        };
        let runs = indices.host_mut().par_chunks_mut(CPU_GRAIN).enumerate();
        Ok(runs.find_map_first(|(run, slots)| {
            for (at, slot) in (run * CPU_GRAIN..).zip(slots) {
                match rebased(*slot, at) {
                    Some(index) if (index as usize) < bound => *slot = index,
                    _ => return Some(at),
                }
            }
            None
        }))
    }

    fn check_starts(&self, starts: &Buffer<u32>, entries: usize) -> Result<()> {
        let last = starts.len() - 1;
        let args: [&dyn Arg; _] = [starts, &last, &entries];
        let kernel = ("matrix_check_starts", Launch::each(last + 1), &args[..]);
        let is_bad = |i| {
            let (starts, start) = (starts.host(), starts.host()[i]);
            let rises = if i > 0 {
                start >= starts[i - 1]
            } else {
                start == 0
            };
            !rises || (i == last && start as usize != entries)
        };
        let Some(at) = find_first(self.call, kernel, last + 1, is_bad)? else {
            return Ok(());
        };
        let value = self.call.read_status(starts.span().slice(at..))? + self.base;
        let problem = match (at, value, self.base) {
            (0, 1, 0) => "but must be 0: if indices start at 1, set index_base to 1".to_owned(),
            (0, _, base) if value != base => format!("but must be {base}"),
            _ if at < last => "which is less than the one before: indptr must not fall".to_owned(),
            (_, _, base) => format!(
                "but must end at {}, as there are {entries} entries",
                entries as u32 + base
            ),
        };
        Err(bad_position("indptr", at, value.into(), &problem))
    }
}

fn bad_position(name: &str, at: usize, value: f64, problem: &str) -> Error {
    let value = match value.abs() < 1e16 {
        true => value.to_string(),
        false => format!("{value:e}"),
    };
    error!(InvalidValue, "{name}[{at}] is {value}, {problem}").with("position", at)
}

pub fn find_non_finite(call: &Call, values: Span<f64>) -> Result<Option<usize>> {
    let len = values.len();
    let args: [&dyn Arg; _] = [&values, &len];
    let kernel = ("matrix_find_non_finite", Launch::each(len), &args[..]);
    find_first(call, kernel, len, |at| !values.host()[at].is_finite())
}
