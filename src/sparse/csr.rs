//! Compressed sparse rows on the device.

use crate::device::{Buffer, ByValue};
use bytemuck::{Pod, Zeroable};
use std::ops::Range;
use std::sync::Arc;

/// Row `i` has the entries `starts[i]..starts[i + 1]`. Clones share their arrays.
#[derive(Clone)]
pub struct Csr<T> {
    pub rows: usize,
    pub cols: usize,
    pub starts: Arc<Buffer<u32>>,
    pub columns: Arc<Buffer<u32>>,
    pub values: Arc<Buffer<T>>,
}

/// As in `kernels/sparse.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct CsrView {
    starts: u64,
    columns: u64,
    values: u64,
    rows: u32,
    cols: u32,
}

impl<T: Pod> Csr<T> {
    pub fn new(
        rows: usize,
        cols: usize,
        starts: Buffer<u32>,
        columns: Buffer<u32>,
        values: Buffer<T>,
    ) -> Self {
        assert!(starts.len() == rows + 1 && columns.len() == values.len());
        Self {
            rows,
            cols,
            starts: Arc::new(starts),
            columns: Arc::new(columns),
            values: Arc::new(values),
        }
    }

    pub fn entries(&self) -> usize {
        self.columns.len()
    }

    pub fn bytes(&self) -> usize {
        self.starts.byte_len() + self.columns.byte_len() + self.values.byte_len()
    }

    /// The same pattern with other values.
    pub fn with_values<U: Pod>(&self, values: Buffer<U>) -> Csr<U> {
        assert_eq!(values.len(), self.entries());
        Csr {
            rows: self.rows,
            cols: self.cols,
            starts: self.starts.clone(),
            columns: self.columns.clone(),
            values: Arc::new(values),
        }
    }

    /// A kernel's `CsrView<T>`.
    pub fn view(&self) -> ByValue<CsrView> {
        ByValue(CsrView {
            starts: self.starts.address(),
            columns: self.columns.address(),
            values: self.values.address(),
            rows: self.rows as u32,
            cols: self.cols as u32,
        })
    }

    /// The positions of a row's entries, on the CPU device.
    #[inline(always)]
    pub fn range(&self, i: usize) -> Range<usize> {
        let starts = self.starts.host();
        starts[i] as usize..starts[i + 1] as usize
    }

    /// A row's columns and values, on the CPU device.
    #[inline(always)]
    pub fn row(&self, i: usize) -> (&[u32], &[T]) {
        let range = self.range(i);
        let columns = &self.columns.host()[range.clone()];
        (columns, &self.values.host()[range])
    }

    /// The entry stored at a place, on the CPU device. The row's columns must ascend.
    #[inline(always)]
    pub fn entry(&self, i: usize, j: usize) -> Option<T> {
        let (columns, values) = self.row(i);
        columns.binary_search(&(j as u32)).ok().map(|at| values[at])
    }
}
