//! One word has one value: in the standard library, on each Matrix Market path, and in a table.
#![no_main]

use residuum::formats::read_array;
use residuum_fuzz::{elements, within_limits};

fn last_value(file: String) -> Option<f64> {
    let bytes =
        within_limits(|limits| elements(read_array(&mut file.as_bytes(), limits)?.widen_to_f64()))?;
    Some(bytemuck::pod_read_unaligned(&bytes[bytes.len() - 8..]))
}

libfuzzer_sys::fuzz_target!(|word: &str| {
    if word.is_empty()
        || !word
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"+-.".contains(&b))
    {
        return;
    }
    // A form feed is a blank that only the slow path knows.
    let market = |field, blank| {
        last_value(format!(
            "%%MatrixMarket matrix array {field} general\n1 1\n{word}{blank}\n% padding\n"
        ))
    };
    let same = |a: Option<f64>, b: Option<f64>| {
        let both_nan = a.is_some_and(f64::is_nan) && b.is_some_and(f64::is_nan);
        assert!(a == b || both_nan, "{word}: {a:?} and {b:?}");
    };
    let real = market("real", "");
    same(real, market("real", "\x0c"));
    same(real, last_value(format!("0.5,0.5\n0.5,{word}\n")));
    if let Some(standard) = word.parse::<f64>().ok().filter(|value| value.is_finite()) {
        same(real, Some(standard));
    }
    let integer = market("integer", "");
    same(integer, market("integer", "\x0c"));
    same(integer, integer.and(real));
});
