//! The layouts, and the choice among them. `kernels/layouts.cuh` has their device side.

mod diagonals;
mod outline;
mod rows;
mod sliced;
mod stencil;

pub use rows::MOST_SLOTS;

use super::Csr;
use super::pattern::WARP;
use super::shuffle::tabulate;
use crate::device::{Arg, Buffer, Call, Launch, Span};
use crate::dtype::Real;
use crate::error::Result;
use diagonals::Diagonals;
use outline::Outline;
use rows::Rows;
use sliced::Sliced;
use stencil::Stencil;

/// A layout that gives each row one thread needs this many rows for each entry of a row, beyond the
/// first few. With fewer, the card waits for its threads to get to the ends of their rows.
const ROWS_PER_ENTRY: usize = 2048;
const FREE_ENTRIES: usize = 8;
/// With this many places for each entry, the zeros on the diagonals cost as much as indices would.
const MOST_PLACES: f64 = 1.5;
/// The same where symmetry or a table makes places cheaper. Periodic grids need nearly this many.
const MOST_CHEAP_PLACES: f64 = 2.0;
/// Below this size, slicing takes longer than it will ever save.
const LEAST_SLICED_ROWS: usize = 1 << 15;
/// Slices must have an entry in at least one lane of this many, on average.
const MOST_LANES_PER_ENTRY: usize = 3;
/// A thread gets through one entry in about the time that the card takes for this many.
const ENTRIES_PER_STEP: usize = 100_000;

pub enum Layout<T> {
    Rows(Rows<T>),
    Sliced(Sliced<T>),
    Diagonals(Diagonals<T>),
    Stencil(Stencil<T>),
}

impl<T: Real> Layout<T> {
    /// The choice depends on the matrix and the kind of device, and on nothing else.
    pub fn choose(call: &Call, csr: &Csr<T>, symmetric: bool) -> Result<Self> {
        let (outline, on_gpu) = (Outline::of(call, csr)?, call.gpu().is_some());
        let (rows, entries) = (csr.rows, csr.entries());
        let suits_threads = |length| length <= FREE_ENTRIES + rows / ROWS_PER_ENTRY;
        if let Some(offsets) = outline.offsets
            && (suits_threads(offsets.len()) || !on_gpu)
            && let Some(layout) = Self::along(call, csr, &offsets, symmetric)?
        {
            return Ok(layout);
        }
        if on_gpu
            && rows >= LEAST_SLICED_ROWS
            && entries >= rows
            && suits_threads(entries / rows)
            && outline.slice_steps * WARP <= MOST_LANES_PER_ENTRY * entries
            && outline.longest_row <= (2 * WARP + entries / ENTRIES_PER_STEP).min(sliced::LONGEST)
            && let Some(sliced) = Sliced::new(call, csr)?
        {
            return Ok(Self::Sliced(sliced));
        }
        Rows::new(call, csr, outline.longest_row).map(Self::Rows)
    }

    /// A layout along these diagonals, unless they hold too many zeros.
    fn along(call: &Call, csr: &Csr<T>, offsets: &[i32], symmetric: bool) -> Result<Option<Self>> {
        let places = diagonals::places(offsets.len(), csr.rows);
        let fits = |most: f64| places > 0 && places as f64 <= most * csr.entries() as f64;
        if !fits(MOST_CHEAP_PLACES) {
            return Ok(None);
        }
        if let Some(stencil) = Stencil::new(call, csr, offsets)? {
            return Ok(Some(Self::Stencil(stencil)));
        }
        let diagonals = || Diagonals::new(call, csr, offsets, symmetric).map(Self::Diagonals);
        (symmetric || fits(MOST_PLACES)).then(diagonals).transpose()
    }

    pub fn with_values(&self, call: &Call, csr: &Csr<T>, symmetric: bool) -> Result<Self> {
        match self {
            Self::Rows(rows) => Ok(Self::Rows(rows.with_csr(csr.clone()))),
            Self::Sliced(sliced) => sliced.with_values(call, csr).map(Self::Sliced),
            Self::Diagonals(Diagonals { offsets, .. }) | Self::Stencil(Stencil { offsets, .. }) => {
                let along = Self::along(call, csr, offsets, symmetric)?;
                along.map_or_else(|| Self::choose(call, csr, symmetric), Ok)
            }
        }
    }

    pub fn to_f32(&self, call: &Call, scale: f64) -> Result<Layout<f32>> {
        Ok(match self {
            Self::Rows(rows) => {
                let values = narrow(call, rows.csr.values.span(), scale)?;
                Layout::Rows(rows.with_csr(rows.csr.with_values(values)))
            }
            Self::Sliced(sliced) => Layout::Sliced(sliced.to_f32(call, scale)?),
            Self::Diagonals(diagonals) => Layout::Diagonals(diagonals.to_f32(call, scale)?),
            Self::Stencil(stencil) => Layout::Stencil(stencil.to_f32(call, scale)?),
        })
    }
}

/// `values` times `scale`, in single precision.
pub fn narrow<T: Real>(call: &Call, values: Span<T>, scale: f64) -> Result<Buffer<f32>> {
    let (len, kernel) = (values.len(), format!("layout_narrow_{}", T::DTYPE));
    let mut narrow = call.alloc(len)?;
    if call.gpu().is_some() {
        let args: [&dyn Arg; _] = [&values, &len, &scale, &narrow];
        call.launch(&kernel, Launch::each(len), &args)?;
    } else {
        let values = values.host();
        tabulate(&mut narrow, |at| (values[at].as_f64() * scale) as f32);
    }
    Ok(narrow)
}
