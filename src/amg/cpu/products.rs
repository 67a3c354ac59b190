//! Transposes and Galerkin products.

use super::Cpu;
use super::rows::{Outline, Piece, RowSum, Rows, build_rows};
use crate::amg::steps::{Extent, LONGEST_COLUMN, Products, RowPlan};
use crate::array::exclusive_scan;
use crate::device::Call;
use crate::error::Result;
use crate::sparse::Csr;

const ROWS_BETWEEN_CHECKPOINTS: usize = 1 << 18;

impl Products for Cpu {
    fn transpose(&self, call: &Call, a: &Csr<f32>) -> Result<Option<Csr<f32>>> {
        let mut starts = call.zeros::<u32>(a.cols + 1)?;
        let counts = &mut starts.host_mut()[1..];
        (a.columns.host().iter()).for_each(|&j| counts[j as usize] += 1);
        if counts.iter().any(|&count| count > LONGEST_COLUMN) {
            return Ok(None);
        }
        // Each row's end begins as its start, and moves on as the row fills.
        exclusive_scan(call, starts.span_mut().slice(1..))?;
        let (mut columns, mut values) = (call.alloc(a.entries())?, call.alloc(a.entries())?);
        let (ends, rows) = (&mut starts.host_mut()[1..], Rows::of(a));
        let (to_columns, to_values) = (columns.host_mut(), values.host_mut());
        for i in 0..a.rows {
            for (j, value) in rows.row(i) {
                let at = ends[j] as usize;
                (to_columns[at], to_values[at]) = (i as u32, value);
                ends[j] += 1;
            }
            if i % ROWS_BETWEEN_CHECKPOINTS == 0 {
                call.checkpoint()?;
            }
        }
        Ok(Some(Csr::new(a.cols, a.rows, starts, columns, values)))
    }

    fn galerkin(
        &self,
        call: &Call,
        r: &Csr<f32>,
        a: &Csr<f64>,
        p: &Csr<f32>,
        extent: Extent,
    ) -> Result<Option<(Csr<f64>, RowPlan)>> {
        let outline = Outline {
            rows: r.rows,
            cols: r.rows,
            work: a.entries(),
            most_entries: match extent {
                Extent::Known(plan) => plan.entries,
                Extent::AtMost(entries) => entries,
            },
        };
        let (r, a, p) = (Rows::of(r), Rows::of(a), Rows::of(p));
        let row = |sums: &mut Sums, i, piece: &mut Piece<f64>| {
            for (k, weight) in r.row(i) {
                for (j, entry) in a.row(k) {
                    if sums.restricted.is_full() {
                        sums.interpolate(p);
                    }
                    sums.restricted.add(j, f64::from(weight) * entry);
                }
            }
            sums.interpolate(p);
            sums.finish(piece)
        };
        let product = build_rows(call, outline, Sums::new, row)?;
        Ok(product.map(|product| {
            let lengths = product.starts.host().windows(2).map(|at| at[1] - at[0]);
            let plan = RowPlan {
                starts: product.starts.clone(),
                entries: product.entries(),
                longest: lengths.max().unwrap_or(0) as usize,
            };
            (product, plan)
        }))
    }
}

/// A row of R A, and the row of R A P that it becomes.
struct Sums {
    restricted: RowSum,
    coarse: RowSum,
    /// Each column above the position of its value in `values`.
    order: Vec<u64>,
    values: Vec<f64>,
}

impl Sums {
    fn new() -> Self {
        Self {
            restricted: RowSum::new(),
            coarse: RowSum::new(),
            order: Vec::new(),
            values: Vec::new(),
        }
    }

    fn interpolate(&mut self, p: Rows<f32>) {
        self.restricted.drain(|k, entry| {
            if !self.coarse.is_full() {
                for (j, weight) in p.row(k as usize) {
                    self.coarse.add(j, entry * f64::from(weight));
                }
            }
        });
    }

    fn finish(&mut self, piece: &mut Piece<f64>) -> Option<()> {
        let whole = !self.coarse.is_full();
        self.values.clear();
        self.coarse.drain(|j, value| {
            (self.order).push(u64::from(j) << 32 | self.values.len() as u64);
            self.values.push(value);
        });
        self.order.sort_unstable();
        for key in self.order.drain(..) {
            piece.push((key >> 32) as u32, self.values[key as u32 as usize]);
        }
        whole.then_some(())
    }
}
