//! Npy, Matrix Market and columns of text, plain or compressed.
#![no_main]

use residuum::formats::read_array;
use residuum_fuzz::{elements, within_limits};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    within_limits(|limits| elements(read_array(&mut { file }, limits)?));
});
