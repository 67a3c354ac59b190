//! Algebraic multigrid.
