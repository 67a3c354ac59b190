//! Sparse matrices: checked CSR, what its structure reveals, device layouts and products.
//!
//! A user's arrays are checked (`input`), sorted and summed (`assembly`), perhaps renumbered
//! (`blocks`, `ordering`), surveyed (`survey`) and laid out (`layout`). All of it runs on the
//! device, and new values repeat only the last two stages. Each step has its kernel's launch and
//! its CPU loop side by side.

mod assembly;
mod blocks;
mod csr;
mod file;
mod input;
mod layout;
mod matrix;
mod operator;
mod ordering;
mod pattern;
mod product;
mod shuffle;
mod survey;

pub use csr::{Csr, CsrView};
pub use input::{Coordinates, Input};
pub use layout::narrow;
pub use matrix::Matrix;
pub use operator::{MOST_BLOCKS, Operator, PRODUCT_THREADS, Packed, Scratch};
pub use product::Finish;
pub use shuffle::{count_upwards, sort, tabulate};
pub use survey::{Asymmetry, Facts};
