//! B-splines: knots, fitting and evaluation.
