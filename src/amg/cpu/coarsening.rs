//! Strength, the splitting into coarse and fine points, and interpolation.

use super::rows::{Outline, Piece, RowSum, Rows, build_rows};
use super::{CHUNK, Cpu, for_each_row_mut};
use crate::amg::source::{Components, Source};
use crate::amg::steps::{
    Coarsening, DOMINANT, GREATEST_WEIGHT, Interpolation, SPLITTING_ROUNDS, STRONG, WEIGHTS,
    longest_plain_row, mix,
};
use crate::array::exclusive_scan;
use crate::device::{Buffer, Call};
use crate::error::Result;
use crate::sparse::Csr;
use rayon::prelude::*;
use std::hint::select_unpredictable;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};

/// A point's state. Between `FINE` and `COARSE` it is undecided, and counts the points that depend
/// on it. An isolated point neither gives nor takes values.
const FINE: u32 = 0;
const COARSE: u32 = 1 << 30;
const ISOLATED: u32 = 1 << 31;

fn is_undecided(state: u32) -> bool {
    FINE < state && state < COARSE
}

fn is_coarse(state: u32) -> bool {
    FINE < state && state < ISOLATED
}

struct Graph<'a> {
    source: &'a Source,
    a: Rows<'a, f64>,
    /// Each row's strong columns, at the start of its own place in the matrix.
    strong: Buffer<u32>,
    strong_counts: Buffer<u32>,
    states: Vec<AtomicU32>,
}

impl Coarsening for Cpu {
    fn interpolation(
        &self,
        call: &Call,
        of: &Source,
        most: usize,
    ) -> Result<Option<Interpolation>> {
        let rows = of.a.rows;
        let _atomics = call.reserve_host(rows * (2 * size_of::<u32>() + size_of::<u8>()))?;
        let graph = Graph::new(call, of)?;
        graph.split(call)?;
        let mut numbers = call.alloc::<u32>(rows)?;
        (numbers.host_mut().iter_mut().enumerate())
            .for_each(|(i, number)| *number = is_coarse(graph.state(i)).into());
        let coarse_rows = exclusive_scan(call, numbers.span_mut())?.host()[0] as usize;
        if coarse_rows == 0 || coarse_rows > most {
            return Ok(None);
        }
        let mut components = None;
        if of.components.are_several() {
            let list = components.insert(call.alloc::<u8>(coarse_rows)?).host_mut();
            let coarse_points = (0..rows).filter(|&i| is_coarse(graph.state(i)));
            (list.iter_mut().zip(coarse_points)).for_each(|(to, i)| *to = component(of, i));
        }
        let weights = graph.interpolate(call, numbers.host(), coarse_rows)?;
        Ok(weights.map(|weights| Interpolation {
            weights,
            components,
        }))
    }
}

#[inline(always)]
fn component(source: &Source, i: usize) -> u8 {
    match &source.components {
        Components::Cyclic(1) => 0,
        Components::Cyclic(count) => (i as u32 % *count as u32) as u8,
        Components::Listed(list) => list.host()[i],
    }
}

impl<'a> Graph<'a> {
    fn new(call: &Call, source: &'a Source) -> Result<Self> {
        let (a, rows) = (Rows::of(&source.a), source.a.rows);
        let (scale, longest) = (source.weights.scale.host(), longest_plain_row(&source.a));
        let states: Vec<_> = (0..rows).map(|_| AtomicU32::new(0)).collect();
        let counts: Vec<_> = (0..rows).map(|_| AtomicU32::new(0)).collect();
        let mut strong = call.alloc::<u32>(source.a.entries())?;
        for_each_row_mut(call, &source.a, strong.host_mut(), |i, strong| {
            let own = component(source, i);
            let (mut diagonal, mut others, mut least) = (0.0, 0.0, 0.0f64);
            for (j, entry) in a.row(i) {
                diagonal += if j == i { entry } else { 0.0 };
                others += if j == i { 0.0 } else { entry.abs() };
                if component(source, j) == own {
                    least = if entry < least { entry } else { least };
                }
            }
            let null = diagonal * scale[i] * scale[i] < 0.5;
            let hub = strong.len() > longest as usize;
            if null || hub || least == 0.0 || others < DOMINANT * diagonal {
                states[i].fetch_or(ISOLATED, Relaxed);
                return;
            }
            let mut count = 0;
            for (j, entry) in a.row(i) {
                strong[count] = j as u32;
                count += usize::from((entry <= STRONG * least) & (component(source, j) == own));
            }
            counts[i].store(count as u32, Relaxed);
            for &j in &strong[..count] {
                states[j as usize].fetch_add(1, Relaxed);
            }
        })?;
        let mut strong_counts = call.alloc(rows)?;
        (strong_counts.host_mut().iter_mut().zip(counts)).for_each(|(to, n)| *to = n.into_inner());
        Ok(Self {
            source,
            a,
            strong,
            strong_counts,
            states,
        })
    }

    #[inline(always)]
    fn state(&self, i: usize) -> u32 {
        self.states[i].load(Relaxed)
    }

    #[inline(always)]
    fn strong_columns(&self, i: usize) -> &[u32] {
        &self.strong.host()[self.a.range(i).start..][..self.strong_counts.host()[i] as usize]
    }

    /// In each round, a point that outranks its undecided neighbours becomes coarse, and those
    /// that depend on it fine.
    fn split(&self, call: &Call) -> Result<()> {
        let rows = self.states.len();
        let beaten: Vec<_> = (0..rows).map(|_| AtomicU8::new(0)).collect();
        let mut left = Vec::from_iter(0..rows as u32);
        let rank = |i: usize| u64::from(self.state(i)) << 32 | u64::from(mix(i as u32));
        for round in 1..=SPLITTING_ROUNDS {
            left.retain(|&i| is_undecided(self.state(i as usize)));
            let undecided = || left.par_iter().with_min_len(CHUNK).map(|&i| i as usize);
            undecided().for_each(|i| {
                let own = rank(i);
                for j in self.strong_columns(i).iter().map(|&j| j as usize) {
                    if is_undecided(self.state(j)) {
                        beaten[select_unpredictable(rank(j) < own, j, i)].store(round, Relaxed);
                    }
                }
            });
            let wins = |j: usize| is_coarse(self.state(j)) && beaten[j].load(Relaxed) != round;
            undecided().for_each(|i| {
                if wins(i) {
                    self.states[i].store(COARSE, Relaxed);
                } else if self.strong_columns(i).iter().any(|&j| wins(j as usize)) {
                    self.states[i].store(FINE, Relaxed);
                }
            });
            call.checkpoint()?;
        }
        Ok(())
    }

    /// Calls `visit(j, a_ij, whether it is strong)` along a row.
    #[inline(always)]
    fn for_each_entry(&self, i: usize, mut visit: impl FnMut(usize, f64, bool)) {
        let (strong, mut next) = (self.strong_columns(i), 0);
        for (j, entry) in self.a.row(i) {
            let is_strong = strong.get(next) == Some(&(j as u32));
            next += usize::from(is_strong);
            visit(j, entry, is_strong);
        }
    }

    fn interpolate(&self, call: &Call, numbers: &[u32], cols: usize) -> Result<Option<Csr<f32>>> {
        let outline = || Outline {
            rows: numbers.len(),
            cols,
            work: self.source.a.entries(),
            most_entries: i32::MAX as usize,
        };
        let direct_row = |(): &mut (), i: usize, piece: &mut Piece<f64>| {
            if self.state(i) == FINE {
                self.for_each_entry(i, |j, entry, strong| {
                    if strong & is_coarse(self.state(j)) {
                        piece.push(numbers[j], entry);
                    }
                });
            }
            Some(())
        };
        let Some(direct) = build_rows(call, outline(), || (), direct_row)? else {
            return Ok(None);
        };
        let direct = Rows::of(&direct);
        build_rows(call, outline(), RowSum::new, |sum, i, piece| {
            match self.state(i) {
                FINE => self.interpolate_row(i, numbers, direct, sum, piece),
                ISOLATED.. => {}
                _ => piece.push(numbers[i], 1.0),
            }
            Some(())
        })
    }

    /// `direct` has each fine point's strong entries towards coarse points.
    fn interpolate_row(
        &self,
        i: usize,
        numbers: &[u32],
        direct: Rows<f64>,
        sum: &mut RowSum,
        piece: &mut Piece<f32>,
    ) {
        let own = component(self.source, i);
        let (mut diagonal, mut passed) = (0.0, 0.0);
        self.for_each_entry(i, |k, entry, strong| {
            let state = self.state(k);
            if state >= ISOLATED || component(self.source, k) != own {
            } else if !strong || sum.is_full() {
                diagonal += entry;
            } else if state != FINE {
                sum.add(numbers[k] as usize, entry);
                passed += entry;
            } else {
                let onward: f64 = direct.row(k).map(|(_, entry)| entry).sum();
                let share = entry / (onward + entry);
                for (j, next) in direct.row(k) {
                    if !sum.is_full() {
                        sum.add(j, share * next);
                    }
                }
                passed += share * onward;
                diagonal += share * entry;
            }
        });
        let (mut kept, unit) = ([(0, 0, 0.0); WEIGHTS], passed.recip());
        sum.drain(|j, value| {
            let share = value * unit;
            let mut candidate = (merit(j, share), j, share);
            if candidate.0 > kept[WEIGHTS - 1].0 {
                for place in &mut kept {
                    if candidate.0 > place.0 {
                        std::mem::swap(place, &mut candidate);
                    }
                }
            }
        });
        let total = -passed / diagonal;
        if total > 0.0 && total <= GREATEST_WEIGHT {
            let stretch = total / kept.iter().map(|(_, _, share)| share).sum::<f64>();
            for (_, j, share) in kept.into_iter().filter(|kept| kept.2 > 0.0) {
                piece.push(j, (share * stretch) as f32);
            }
        }
    }
}

/// Orders weights by size, and those within rounding of each other by a hash.
#[inline(always)]
fn merit(column: u32, share: f64) -> u32 {
    ((share as f32).to_bits() + 0x800) & !0xfff | mix(column) & 0xfff
}
