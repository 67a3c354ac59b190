//! Sparse matrices: checking, analysis, device layouts and products.
