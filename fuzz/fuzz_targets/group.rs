//! The zip records of an npz.
#![no_main]

use residuum::formats::NpzReader;
use residuum_fuzz::{elements, within_limits};

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    within_limits(|limits| {
        let mut file = file;
        let mut archive = NpzReader::new(&mut file, limits)?;
        while let Some((_, array)) = archive.next_member()? {
            elements(array)?;
        }
        Ok(())
    });
});
