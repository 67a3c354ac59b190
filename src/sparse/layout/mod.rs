//! The layouts. `kernels/layouts.cuh` has their device side.

pub mod rows;
