//! Dense arrays: shapes, windows, and element-wise work.

mod scan;

pub use scan::exclusive_scan;
