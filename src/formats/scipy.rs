//! SciPy's sparse npz. CSR, CSC and COO stream to the sink. BSR and DIA are expanded on the host.

use super::densify::owners;
use super::matrix::{Entries, Form, MatrixFile, MatrixSink, Triplets, check_count, check_shape};
use super::reserved::Reserved;
use super::{ArrayStream, NpzReader, ReadLimits, quoted};
use crate::dtype::DType;
use crate::error::Result;
use crate::{bail, ensure, error};
use std::io::Read;

pub fn read<S: MatrixSink>(
    mut npz: NpzReader,
    limits: &ReadLimits,
    sink: &mut S,
) -> Result<MatrixFile<S>> {
    let mut members = Members::<S>::default();
    while let Some((name, header)) = npz.next_header()? {
        if name == "format" {
            // A short word, as bytes or as UTF-32.
            npz.payload().take(64).read_to_end(&mut members.format)?;
            members.format.retain(|&byte| byte != 0);
        } else if let Some(name) = ARRAYS.into_iter().find(|&known| known == name) {
            members.take(name, header.stream(npz.payload())?, limits, sink)?;
        }
    }
    members.assemble(limits, sink)
}

const ARRAYS: [&str; 8] = [
    "shape", "data", "indptr", "indices", "row", "col", "coords", "offsets",
];

/// An array that the sink holds, and its length.
struct Sent<T>(T, usize);

/// Values with more than one axis, which only BSR and DIA have.
struct Dense {
    values: Reserved<f64>,
    shape: Vec<usize>,
    fortran_order: bool,
}

struct Members<S: MatrixSink> {
    format: Vec<u8>,
    shape: Option<[usize; 2]>,
    indices: Vec<(&'static str, Sent<S::Indices>)>,
    data: Option<Sent<S::Values>>,
    dense: Option<Dense>,
    offsets: Option<Reserved<i64>>,
}

impl<S: MatrixSink> Default for Members<S> {
    fn default() -> Self {
        Self {
            format: Vec::new(),
            shape: None,
            indices: Vec::new(),
            data: None,
            dense: None,
            offsets: None,
        }
    }
}

impl<S: MatrixSink> Members<S> {
    fn take(
        &mut self,
        name: &'static str,
        array: ArrayStream,
        limits: &ReadLimits,
        sink: &mut S,
    ) -> Result<()> {
        ensure!(
            name == "data" || !array.dtype.is_float(),
            BadFile,
            "member `{name}` should hold integers, and holds {}",
            array.dtype
        );
        match (name, &array.shape[..]) {
            ("shape", [2]) => {
                let shape = array.collect::<i64>(limits)?;
                ensure!(
                    shape.iter().all(|&len| len >= 0),
                    BadFile,
                    "member `shape` is negative"
                );
                let shape = [shape[0] as usize, shape[1] as usize];
                check_shape(shape)?;
                self.shape = Some(shape);
            }
            ("offsets", [_]) => self.offsets = Some(array.collect(limits)?),
            ("data", &[len]) => {
                check_count(len, "entries")?;
                let mut array = array.widen_to_f64();
                self.data = Some(Sent(sink.values(name, len, &mut array.data)?, len));
                array.finish()?;
            }
            ("data", [_, _] | [_, _, _]) => {
                self.dense = Some(Dense {
                    shape: array.shape.clone(),
                    fortran_order: array.fortran_order,
                    values: array.collect(limits)?,
                });
            }
            ("coords", &[2, len]) => {
                check_count(len, "entries")?;
                let mut array = in_c_order(array.convert(DType::I32), limits)?;
                for name in ["row", "col"] {
                    self.send_indices(name, len, &mut array.data, sink)?;
                }
                array.finish()?;
            }
            ("indptr" | "indices" | "row" | "col", &[len]) => {
                check_count(
                    len - usize::from(name == "indptr" && len > 0),
                    "rows or entries",
                )?;
                let mut array = array.convert(DType::I32);
                self.send_indices(name, len, &mut array.data, sink)?;
                array.finish()?;
            }
            (_, shape) => bail!(
                BadFile,
                "member `{name}` has the shape {:?}, which no 2-D sparse matrix gives it",
                &shape[..shape.len().min(4)]
            ),
        }
        Ok(())
    }

    fn send_indices(
        &mut self,
        name: &'static str,
        len: usize,
        bytes: &mut dyn Read,
        sink: &mut S,
    ) -> Result<()> {
        self.indices
            .push((name, Sent(sink.indices(name, len, bytes)?, len)));
        Ok(())
    }

    /// The index array `name`, which must have `len` elements.
    fn indices(&mut self, name: &str, len: usize) -> Result<S::Indices> {
        let position = self.indices.iter().position(|&(known, _)| known == name);
        let (_, Sent(indices, found)) = self.indices.swap_remove(needed(position, name)?);
        ensure!(
            found == len,
            BadFile,
            "member `{name}` has {found} elements where `shape` and `data` need {len}"
        );
        Ok(indices)
    }

    fn assemble(mut self, limits: &ReadLimits, sink: &mut S) -> Result<MatrixFile<S>> {
        let format = needed(
            Some(self.format.to_ascii_lowercase()).filter(|word| !word.is_empty()),
            "format",
        )?;
        let shape = needed(self.shape, "shape")?;
        let entries = match &format[..] {
            b"csr" | b"csc" | b"coo" => return self.streamed(&format, shape),
            b"bsr" => self.expand_blocks(shape, limits, sink)?,
            b"dia" => self.expand_diagonals(shape, limits)?,
            _ => bail!(
                Unsupported,
                "the sparse format {} is not read: save the matrix as CSR",
                quoted(&format)
            ),
        };
        drop(self);
        let runs = vec![entries];
        Triplets { shape, runs }.send(sink)
    }

    fn streamed(mut self, format: &[u8], shape: [usize; 2]) -> Result<MatrixFile<S>> {
        let Sent(data, len) = needed(self.data.take(), "data")?;
        let form = match format {
            b"csr" => Form::Csr {
                indptr: self.indices("indptr", shape[0] + 1)?,
                indices: self.indices("indices", len)?,
            },
            b"csc" => Form::Csc {
                indptr: self.indices("indptr", shape[1] + 1)?,
                indices: self.indices("indices", len)?,
            },
            _ => Form::Coo {
                row: self.indices("row", len)?,
                col: self.indices("col", len)?,
            },
        };
        Ok(MatrixFile { shape, form, data })
    }

    fn expand_blocks(
        &mut self,
        [rows, cols]: [usize; 2],
        limits: &ReadLimits,
        sink: &mut S,
    ) -> Result<Entries<f64>> {
        let data = needed(self.dense.take(), "data")?;
        let [blocks, height, width] = data.axes()?;
        ensure!(
            height > 0 && width > 0 && rows % height == 0 && cols % width == 0,
            BadFile,
            "blocks of {height} by {width} do not tile a matrix of {rows} by {cols}"
        );
        let (indptr, indices) = (
            self.indices("indptr", rows / height + 1)?,
            self.indices("indices", blocks)?,
        );
        let _fetched = limits
            .memory
            .reserve(4 * (rows / height + 1 + blocks) as u64)?;
        let (indptr, indices) = (sink.fetch(&indptr)?, sink.fetch(&indices)?);
        let mut entries = Entries::with_capacity(data.values.len(), limits)?;
        for (block, block_row) in owners(&indptr, blocks)? {
            let block_col = indices[block];
            ensure!(
                (0..cols / width).contains(&(block_col as usize)),
                InvalidValue,
                "indices[{block}] is {block_col}, outside the {} block columns",
                cols / width
            );
            let (top, left) = (block_row as usize * height, block_col as usize * width);
            // Zeros in a block are entries, as they are in SciPy's `tocsr`.
            for (i, j) in (0..height).flat_map(|i| (0..width).map(move |j| (i, j))) {
                entries.push((top + i) as i32, (left + j) as i32, data.at([block, i, j]))?;
            }
        }
        Ok(entries)
    }

    fn expand_diagonals(
        &mut self,
        [rows, cols]: [usize; 2],
        limits: &ReadLimits,
    ) -> Result<Entries<f64>> {
        let (data, offsets) = (
            needed(self.dense.take(), "data")?,
            needed(self.offsets.take(), "offsets")?,
        );
        let [diagonals, length] = data.axes()?;
        ensure!(
            offsets.len() == diagonals,
            BadFile,
            "the file has {} offsets for {diagonals} diagonals",
            offsets.len()
        );
        let mut entries = Entries::with_capacity(data.values.len(), limits)?;
        for (diagonal, &offset) in offsets.iter().enumerate() {
            for col in 0..length.min(cols) {
                let row = (col as i64).saturating_sub(offset);
                if (0..rows as i64).contains(&row) {
                    entries.push_nonzero(row as usize, col, data.at([diagonal, col]))?;
                }
            }
        }
        Ok(entries)
    }
}

impl Dense {
    fn axes<const N: usize>(&self) -> Result<[usize; N]> {
        let axes = self.shape[..].try_into();
        axes.map_err(|_| error!(BadFile, "member `data` should have {N} axes in this format"))
    }

    fn at<const N: usize>(&self, index: [usize; N]) -> f64 {
        let axes = index.iter().zip(&self.shape);
        let step = |offset, (index, len)| offset * len + index;
        self.values[match self.fortran_order {
            true => axes.rev().fold(0, step),
            false => axes.fold(0, step),
        }]
    }
}

/// Two rows of `i32`, the first before the second.
fn in_c_order<'a>(coords: ArrayStream<'a>, limits: &ReadLimits) -> Result<ArrayStream<'a>> {
    if !coords.fortran_order {
        return Ok(coords);
    }
    let shape = coords.shape.clone();
    let pairs = coords.collect::<i32>(limits)?;
    let mut rows = Reserved::with_capacity(pairs.len(), limits)?;
    for first in 0..2 {
        (pairs.iter().skip(first).step_by(2)).try_for_each(|&index| rows.push(index))?;
    }
    Ok(ArrayStream::parsed(vec![rows], shape, false))
}

fn needed<T>(member: Option<T>, name: &str) -> Result<T> {
    member.ok_or_else(|| {
        error!(
            BadFile,
            "the npz has no `{name}` that fits a sparse matrix: write it with scipy.sparse.save_npz, \
             or upload it as a group"
        )
    })
}
