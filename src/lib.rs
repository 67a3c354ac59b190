//! An HTTP service that keeps matrices, arrays and splines on the GPU between requests.
//!
//! `docs/architecture.md` maps the modules and names their invariants.

pub mod amg;
pub mod array;
pub mod budget;
pub mod cli;
pub mod device;
pub mod dtype;
pub mod error;
pub mod formats;
pub mod http;
pub mod limits;
pub mod ops;
pub mod session;
pub mod solver;
pub mod sparse;
pub mod spline;
