//! CSR as a layout: for small matrices, for long or uneven rows, and for the CPU.

use crate::dtype::Real;
use crate::sparse::{Csr, Scratch};
use bytemuck::{Pod, Zeroable};

pub struct Rows<T> {
    pub csr: Csr<T>,
}

/// As `CsrLayout` in `kernels/layout_csr.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Argument {
    starts: u64,
    columns: u64,
    values: u64,
    long_rows: u64,
    giant_rows: u64,
    partials: u64,
    arrivals: u64,
    shape: [u32; 2],
    lanes_log2: u32,
    longest_plain: u32,
    long_count: u32,
    giant_count: u32,
    piece: u32,
    slots: u32,
}

impl<T: Real> Rows<T> {
    pub fn lanes(&self) -> usize {
        let mean = self.csr.entries() / self.csr.rows.max(1);
        mean.div_ceil(4).next_power_of_two().min(32)
    }

    pub fn argument(&self, scratch: &Scratch) -> Argument {
        Argument {
            starts: self.csr.starts.address(),
            columns: self.csr.columns.address(),
            values: self.csr.values.address(),
            partials: scratch.partials.address(),
            arrivals: scratch.arrivals.address(),
            shape: [self.csr.rows as u32, self.csr.cols as u32],
            lanes_log2: self.lanes().ilog2(),
            longest_plain: u32::MAX,
            ..Zeroable::zeroed()
        }
    }

    pub fn rows_on_cpu(&self, first: usize, x: &[T], width: usize, out: &mut [T]) {
        for (i, sums) in (first..).zip(out.chunks_exact_mut(width)) {
            let (columns, values) = self.csr.row(i);
            sums.fill(T::zero());
            for (&j, &value) in columns.iter().zip(values) {
                for (sum, &x) in sums.iter_mut().zip(&x[j as usize * width..]) {
                    *sum += value * x;
                }
            }
        }
    }
}
