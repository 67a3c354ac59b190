//! Numbers as C, Fortran and spreadsheets spell them. A token is read whole or not at all.

use crate::formats::quoted;

/// The decimal mark.
#[derive(Clone, Copy, PartialEq)]
pub enum Mark {
    Point,
    Comma,
}

/// Digits after an optional `+`. Saturates, so that a range check refuses what is too large.
pub fn whole_number(token: &[u8]) -> Option<usize> {
    let digits = token.strip_prefix(b"+").unwrap_or(token);
    let append =
        |sum: usize, digit: &u8| sum.saturating_mul(10).saturating_add((digit - b'0').into());
    (!digits.is_empty() && digits.iter().all(u8::is_ascii_digit))
        .then(|| digits.iter().fold(0, append))
}

/// Correctly rounded. The error says what is wrong with the token.
#[inline]
pub fn real(token: &[u8], mark: Mark) -> Result<f64, String> {
    match fast_float2::parse::<f64, _>(token) {
        Ok(value) if value.is_finite() && (mark == Mark::Point || !token.contains(&b'.')) => {
            Ok(value)
        }
        _ => unusual_real(token, mark),
    }
}

fn unusual_real(token: &[u8], mark: Mark) -> Result<f64, String> {
    let mut spelled = [0; 128];
    let value = match respell(token, mark, &mut spelled) {
        Some(spelled) => fast_float2::parse::<f64, _>(spelled).ok(),
        None => None,
    };
    match value {
        Some(value) if value.is_infinite() && token.iter().any(u8::is_ascii_digit) => {
            Err(format!("{} is too large for a 64-bit float", quoted(token)))
        }
        Some(value) => Ok(value),
        None if mark == Mark::Point && token.contains(&b',') => Err(format!(
            "{} is not a number: use a decimal point, and no thousands separator",
            quoted(token)
        )),
        None if mark == Mark::Comma && token.contains(&b'.') => Err(format!(
            "{} has a point, but this file has decimal commas: use one mark, and no thousands separator",
            quoted(token)
        )),
        None => Err(format!("{} is not a number", quoted(token))),
    }
}

/// Rewrites a decimal comma, a typeset minus, and Fortran's exponents: `D` or `Q` for `E`, and no
/// letter at all before three digits.
fn respell<'a>(token: &[u8], mark: Mark, out: &'a mut [u8]) -> Option<&'a [u8]> {
    let (mut len, token) = match token.strip_prefix("\u{2212}".as_bytes()) {
        Some(magnitude) => (1, magnitude),
        None => (0, token),
    };
    out[0] = b'-';
    let (mut has_mark, mut previous) = (false, 0u8);
    for (at, &byte) in token.iter().enumerate() {
        let byte = match byte {
            b'.' if mark == Mark::Comma => return None,
            b',' if mark == Mark::Comma => b'.',
            b'd' | b'D' | b'q' | b'Q' => b'e',
            byte => byte,
        };
        let follows_mantissa = has_mark && (previous.is_ascii_digit() || previous == b'.');
        if matches!(byte, b'+' | b'-') && follows_mantissa && token.len() == at + 4 {
            *out.get_mut(len)? = b'e';
            len += 1;
        }
        *out.get_mut(len)? = byte;
        len += 1;
        has_mark |= byte == b'.';
        previous = byte;
    }
    Some(&out[..len])
}

/// Also takes a real that is exactly a whole number, such as `4.0`.
pub fn integer(token: &[u8]) -> Result<i64, String> {
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if let Some(value) = str::from_utf8(token)
        .ok()
        .and_then(|text| text.parse().ok())
    {
        return Ok(value);
    }
    match real(token, Mark::Point)? {
        value if value.fract() == 0.0 && value.abs() < EXACT => Ok(value as i64),
        _ => Err(format!(
            "{} is not a 64-bit integer: declare the field `real` in the first line",
            quoted(token)
        )),
    }
}
