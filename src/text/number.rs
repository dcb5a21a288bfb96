//! Integer parsing, with Redis's syntax.

/// Parses an integer in canonical form: no `+`, no leading zero, no whitespace, no `-0`.
#[inline]
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (is_negative, digits) = match text {
        b"0" => return Some(0),
        [b'-', rest @ ..] => (true, rest),
        _ => (false, text),
    };
    if digits.len() > 19 || !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    let mut magnitude = 0u64;
    for byte in digits {
        let digit = byte.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        magnitude = magnitude * 10 + u64::from(digit);
    }
    if is_negative { 0i64.checked_sub_unsigned(magnitude) } else { i64::try_from(magnitude).ok() }
}

/// Parses a cursor or one part of a stream ID. Redis rejects a canonical negative integer, and passes any other
/// text to C's `strtoull`.
pub fn parse_unsigned(text: &[u8]) -> Option<u64> {
    if let Some(integer) = parse_integer(text) {
        return integer.try_into().ok();
    }
    let number: i128 = str::from_utf8(text.trim_ascii_start()).ok()?.parse().ok()?;
    (number.unsigned_abs() <= u64::MAX.into()).then_some(number as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_canonical_integers_parse() {
        for number in [0, 1, -1, 10, i64::MAX, i64::MIN] {
            assert_eq!(parse_integer(number.to_string().as_bytes()), Some(number));
        }
        for text in
            ["", "-", "-0", "01", "+1", " 1", "1 ", "1.0", "9223372036854775808", "-9223372036854775809"]
        {
            assert_eq!(parse_integer(text.as_bytes()), None, "{text:?}");
        }
    }
}
