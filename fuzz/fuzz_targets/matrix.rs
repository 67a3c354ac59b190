//! Any file, as a matrix.
#![no_main]

libfuzzer_sys::fuzz_target!(|file: &[u8]| residuum_fuzz::check_matrix(file));
