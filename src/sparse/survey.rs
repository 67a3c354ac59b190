//! What a matrix's values reveal: its diagonal, its scale, and whether it is symmetric.

use super::Csr;
use super::pattern::Pattern;
use super::shuffle::CPU_GRAIN;
use crate::device::{Arg, Buffer, Call, Launch, Span};
use crate::error::Result;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// An entry and its mirror image count as equal if they differ by at most this much of the largest
/// entry in each of their rows. Their own size is no measure, as both may be left from cancelling.
const SYMMETRY_TOLERANCE: f64 = 1e-12;
/// The rows' totals come from at most this many threads, each of whose warps adds to the tally.
const ROW_THREADS: usize = 1 << 18;

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    /// `None` if the matrix is square, and symmetric up to rounding.
    pub asymmetry: Option<Asymmetry>,
    pub exactly_symmetric: bool,
    pub positive_diagonals: usize,
    pub negative_diagonals: usize,
    /// The largest magnitude of an entry.
    pub largest: f64,
    /// The least of the row maxima that are not zero, or infinity if all are.
    pub least_row_maximum: f64,
    pub longest_row: usize,
    /// The side of the dense blocks that the pattern is made of, or 1.
    pub block_size: usize,
}

/// The first entry, in the user's numbering, that differs from its mirror image.
#[derive(Clone, Copy, Debug)]
pub struct Asymmetry {
    pub row: usize,
    pub column: usize,
    /// Whether one side of the diagonal is all zero.
    pub triangular: bool,
}

/// As in `kernels/sparse_analysis.cu`. Magnitudes are bits, which order as they do. A least value
/// is inverted, so that every field but the two counts is a maximum that starts at zero.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    largest: u64,
    least_row_maximum: u64,
    first_non_finite: u64,
    first_asymmetry: u64,
    longest_row: u64,
    inexact: u64,
    below: u64,
    above: u64,
    positive_diagonals: u64,
    negative_diagonals: u64,
}

impl Tally {
    #[inline(always)]
    fn merged(self, other: Self) -> Self {
        let [ours, theirs] = [self, other].map(bytemuck::cast::<Self, [u64; 10]>);
        let maxima: [u64; 10] = std::array::from_fn(|field| ours[field].max(theirs[field]));
        Self {
            positive_diagonals: self.positive_diagonals + other.positive_diagonals,
            negative_diagonals: self.negative_diagonals + other.negative_diagonals,
            ..bytemuck::cast(maxima)
        }
    }
}

pub struct Survey {
    pub diagonal: Buffer<f64>,
    pub row_maxima: Buffer<f64>,
    tally: Tally,
    square: bool,
}

impl Survey {
    /// `order` gives the user's index of each row and column, if they differ.
    pub fn of(call: &Call, csr: &Csr<f64>, order: Option<Span<u32>>) -> Result<Self> {
        let mut survey = Self {
            diagonal: call.zeros(csr.rows)?,
            row_maxima: call.zeros(csr.rows)?,
            tally: Tally::default(),
            square: csr.rows == csr.cols,
        };
        survey.tally = match call.gpu() {
            Some(_) => survey.tally_on_gpu(call, csr, order)?,
            None => survey.tally_on_cpu(csr, order.map(Span::host)),
        };
        Ok(survey)
    }

    /// The row and column of the first entry that is NaN or infinite.
    pub fn first_non_finite(&self, index_base: usize) -> Option<[usize; 2]> {
        place(self.tally.first_non_finite, index_base)
    }

    pub fn facts(&self, index_base: usize, block_size: usize) -> Facts {
        let tally = &self.tally;
        let first = place(tally.first_asymmetry, index_base);
        let first = first.or((!self.square).then_some([index_base; 2]));
        Facts {
            asymmetry: first.map(|[row, column]| Asymmetry {
                row,
                column,
                triangular: tally.below == 0 || tally.above == 0,
            }),
            exactly_symmetric: self.square && tally.inexact == 0,
            positive_diagonals: tally.positive_diagonals as usize,
            negative_diagonals: tally.negative_diagonals as usize,
            largest: f64::from_bits(tally.largest),
            least_row_maximum: match tally.least_row_maximum {
                0 => f64::INFINITY,
                inverted => f64::from_bits(!inverted),
            },
            longest_row: tally.longest_row as usize,
            block_size,
        }
    }

    fn tally_on_gpu(&self, call: &Call, csr: &Csr<f64>, order: Option<Span<u32>>) -> Result<Tally> {
        let (tally, view) = (call.zeros::<Tally>(1)?, csr.view());
        let (diagonal, maxima) = (&self.diagonal, &self.row_maxima);
        let by_entry = Pattern::of(csr).launch();
        let args: [&dyn Arg; _] = [&view, &order, diagonal, maxima, &tally];
        call.launch("matrix_survey_entries", by_entry, &args)?;
        let by_row = Launch::each(csr.rows.min(ROW_THREADS));
        call.launch(
            "matrix_survey_rows",
            by_row,
            &[&view, diagonal, maxima, &tally],
        )?;
        if self.square {
            let args: [&dyn Arg; _] = [&view, &order, maxima, &SYMMETRY_TOLERANCE, &tally];
            call.launch("matrix_survey_mirrors", by_entry, &args)?;
        }
        call.read_status(tally.span())
    }

    fn tally_on_cpu(&mut self, csr: &Csr<f64>, order: Option<&[u32]>) -> Tally {
        let users = |index: usize| order.map_or(index as u64, |order| order[index].into());
        let inverted_place = |i, j| !(users(i) << 32 | users(j));
        let rows = (self.diagonal.host_mut(), self.row_maxima.host_mut()).into_par_iter();
        let rows = rows.enumerate().with_min_len(CPU_GRAIN);
        let of_rows = rows.map(|(i, (diagonal, maximum))| {
            let ((columns, values), mut tally) = (csr.row(i), Tally::default());
            for (j, &value) in columns.iter().map(|&j| j as usize).zip(values) {
                tally.largest = tally.largest.max(value.abs().to_bits());
                if i == j {
                    *diagonal = value;
                }
                tally.below |= u64::from(value != 0.0 && users(j) < users(i));
                tally.above |= u64::from(value != 0.0 && users(j) > users(i));
                if !value.is_finite() {
                    tally.first_non_finite = tally.first_non_finite.max(inverted_place(i, j));
                }
            }
            *maximum = f64::from_bits(tally.largest);
            Tally {
                least_row_maximum: if *maximum == 0.0 { 0 } else { !tally.largest },
                longest_row: columns.len() as u64,
                positive_diagonals: u64::from(*diagonal > 0.0),
                negative_diagonals: u64::from(*diagonal < 0.0),
                ..tally
            }
        });
        let of_rows = of_rows.reduce(Tally::default, Tally::merged);
        if !self.square || is_own_transpose(csr) {
            return of_rows;
        }
        let (maxima, first) = (self.row_maxima.host(), AtomicU64::new(0));
        // A row that comes after a known asymmetry has nothing to add.
        let rows = (0..csr.rows).into_par_iter().with_min_len(CPU_GRAIN);
        let rows = rows.filter(|&i| users(i) <= !first.load(Relaxed) >> 32);
        let inexact = rows.map(|i| {
            let ((columns, values), mut inexact) = (csr.row(i), false);
            for (j, &value) in columns.iter().map(|&j| j as usize).zip(values) {
                let gap = (value - csr.entry(j, i).unwrap_or(0.0)).abs();
                inexact |= gap != 0.0;
                if gap != 0.0 && gap > SYMMETRY_TOLERANCE * maxima[i].min(maxima[j]) {
                    first.fetch_max(inverted_place(i, j), Relaxed);
                }
            }
            inexact
        });
        Tally {
            inexact: inexact.reduce(|| false, |a, b| a | b).into(),
            first_asymmetry: first.into_inner(),
            ..of_rows
        }
    }
}

/// Half the searches prove it: each entry above the diagonal has its twin, and no more lie below.
fn is_own_transpose(csr: &Csr<f64>) -> bool {
    let rows = (0..csr.rows).into_par_iter().with_min_len(CPU_GRAIN);
    let surpluses = rows.map(|i| {
        let (columns, values) = csr.row(i);
        let below = columns.partition_point(|&j| (j as usize) < i);
        let past = below + usize::from(columns.get(below) == Some(&(i as u32)));
        let mut above = columns[past..].iter().zip(&values[past..]);
        (above.all(|(&j, &value)| csr.entry(j as usize, i) == Some(value)))
            .then_some(below as i64 - (columns.len() - past) as i64)
    });
    surpluses.try_reduce(|| 0, |a, b| Some(a + b)) == Some(0)
}

fn place(inverted: u64, index_base: usize) -> Option<[usize; 2]> {
    let indices = [(!inverted >> 32) as u32, !inverted as u32];
    (inverted != 0).then(|| indices.map(|index| index as usize + index_base))
}
