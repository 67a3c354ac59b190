//! The one pass over a pattern on which the choice of its layout rests.

use super::diagonals::{MOST_DIAGONALS, term_key};
use crate::device::{Arg, Call, Launch};
use crate::dtype::Real;
use crate::error::Result;
use crate::sparse::Csr;
use bytemuck::{Pod, Zeroable};

/// The size of a `SmallSet` in `kernels/sparse_layout.cu`, in units of 8 bytes.
pub const SMALL_SET_WORDS: usize = 1 + 512 / 2 + 512;
/// A first pass over about this many rows fills a `SmallSet`, so that the full one seldom has to.
pub const SAMPLED_ROWS: usize = 2039;
const MOST_THREADS: usize = 1 << 18;
/// The offsets come back in pieces that each fit a status record.
const FIRST_PIECE: usize = 32;

pub struct Outline {
    pub longest_row: usize,
    /// The sum of each slice's longest row. The CPU has no use for it.
    pub slice_steps: usize,
    /// The diagonals that hold entries, in the order of their terms, if they are few.
    pub offsets: Option<Vec<i32>>,
}

/// The start of an `Outline` in `kernels/sparse_layout.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    slice_steps: u64,
    longest_row: u32,
    diagonals: u32,
    offsets: [i32; FIRST_PIECE],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Record {
    head: Head,
    offsets: [i32; MOST_DIAGONALS - FIRST_PIECE],
    set: [u64; SMALL_SET_WORDS],
}

impl Outline {
    pub fn of<T: Real>(call: &Call, csr: &Csr<T>) -> Result<Self> {
        let mut outline = match call.gpu() {
            Some(_) => Self::on_gpu(call, csr)?,
            None => Self::on_cpu(csr),
        };
        if let Some(offsets) = &mut outline.offsets {
            offsets.sort_by_key(|&offset| term_key(offset));
        }
        Ok(outline)
    }

    fn on_gpu<T: Real>(call: &Call, csr: &Csr<T>) -> Result<Self> {
        let (record, rows) = (call.zeros::<Record>(1)?, csr.rows as u32);
        for stride in strides(csr.rows) {
            let shape = Launch::each(csr.rows.div_ceil(stride as usize).min(MOST_THREADS));
            let args: [&dyn Arg; _] = [&*csr.starts, &*csr.columns, &rows, &stride, &record];
            call.launch("layout_outline", shape, &args)?;
        }
        let bytes = record.span().cast::<u8>();
        let head: Head = call.read_status(bytes.slice(..size_of::<Head>()).cast())?;
        let count = Some(head.diagonals as usize).filter(|&count| count <= MOST_DIAGONALS);
        let mut offsets = head.offsets.to_vec();
        while offsets.len() < count.unwrap_or(0) {
            let start = std::mem::offset_of!(Head, offsets) + size_of_val(&offsets[..]);
            let piece = bytes.slice(start..start + size_of_val(&head.offsets));
            offsets.extend(call.read_status::<[i32; FIRST_PIECE]>(piece.cast())?);
        }
        Ok(Self {
            longest_row: head.longest_row as usize,
            slice_steps: head.slice_steps as usize,
            offsets: count.map(|count| offsets[..count].to_vec()),
        })
    }

    fn on_cpu<T: Real>(csr: &Csr<T>) -> Self {
        let (mut offsets, mut before) = (Vec::new(), &[][..]);
        let few = (0..csr.rows).all(|i| {
            let columns = csr.row(i).0;
            let repeats = is_shifted(std::mem::replace(&mut before, columns), columns);
            repeats
                || columns.iter().all(|&j| {
                    let offset = j as i32 - i as i32;
                    if let Err(place) = offsets.binary_search(&offset) {
                        offsets.insert(place, offset);
                    }
                    offsets.len() <= MOST_DIAGONALS
                })
        });
        Self {
            longest_row: (0..csr.rows).map(|i| csr.range(i).len()).max().unwrap_or(0),
            slice_steps: 0,
            offsets: few.then_some(offsets),
        }
    }
}

/// The strides of the passes that fill a `SmallSet`: a sample if there are many rows, and then all.
pub fn strides(rows: usize) -> impl Iterator<Item = u32> {
    let sample = (rows / SAMPLED_ROWS) as u32;
    (sample >= 8).then_some(sample).into_iter().chain([1])
}

/// Whether a row lies on the same diagonals as the one before it.
pub fn is_shifted(before: &[u32], columns: &[u32]) -> bool {
    before.len() == columns.len() && before.iter().zip(columns).all(|(&j, &next)| j + 1 == next)
}
