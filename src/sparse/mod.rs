//! Sparse matrices: checked CSR, what its structure reveals, device layouts and products.

mod csr;
mod layout;
mod matrix;
mod operator;
mod product;

pub use csr::{Csr, CsrView};
pub use matrix::{Asymmetry, Facts, Matrix};
pub use operator::{MOST_BLOCKS, Operator, PRODUCT_THREADS, Packed, Scratch};
pub use product::Finish;
