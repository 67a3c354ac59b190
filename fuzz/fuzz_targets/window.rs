//! Windows stay inside their array, and a raw body is read only if it has its shape's size.
#![no_main]

use residuum::array::{Frame, Region, Window, element_count};
use residuum::dtype::DType;
use residuum::formats::ArrayStream;
use residuum_fuzz::{elements, within_limits};

/// A shape, an origin and a window, one a line.
fn check(text: &str) -> Option<()> {
    let mut lines = text.splitn(3, '\n');
    let shape: Vec<usize> = numbers(lines.next()?)?;
    let (origin, window) = (numbers(lines.next()?), lines.next()?);
    within_limits(|_| {
        let mut body = window.as_bytes();
        elements(ArrayStream::raw(
            &mut body,
            DType::F32,
            shape.clone(),
            false,
        )?)
    });
    let len = element_count(&shape).ok()?;
    let whole = Frame::new(Region::whole(shape), origin).ok()?;
    let window = Window::try_from(window.to_owned()).ok()?;
    let part = whole.window(Some(&window)).ok()?.region;
    let steps = part.shape.iter().zip(&part.strides);
    let reach: usize = steps.map(|(n, stride)| n.saturating_sub(1) * stride).sum();
    assert!(part.is_empty() || part.offset + reach < len);
    assert_eq!(part.overlaps(&whole.region), !part.is_empty());
    Some(())
}

fn numbers<T: std::str::FromStr>(line: &str) -> Option<Vec<T>> {
    line.split(',').map(|word| word.parse().ok()).collect()
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    check(text);
});
