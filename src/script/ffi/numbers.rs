//! The C library's conversions between numbers and text, which Lua and Redis's `cjson` use, with fast paths for
//! numbers of few digits.

use std::ffi::{c_char, c_int};
use std::{iter, ptr};

use crate::resp::{DoubleText, format_double};

/// The significant digits of a number that Lua converts to a string.
pub const LUA_PRECISION: usize = 14;
/// A decimal integer of at most this many digits is exact as an `f64`.
const MAX_EXACT_DIGITS: usize = 15;

unsafe extern "C" {
    fn __real_luaO_str2d(text: *const c_char, number: *mut f64) -> c_int;
}

/// The fast path of `strtod`. If `bytes` start with an integer or a plain decimal fraction of few digits, returns it
/// and its length. It reads up to the byte that ends the number.
#[inline]
fn parse_short_decimal(bytes: impl Iterator<Item = u8>) -> Option<(f64, usize)> {
    let (mut digits, mut digit_count, mut is_negative, mut scale) = (0, 0, false, None);
    for (len, byte) in bytes.enumerate() {
        match byte {
            b'0'..=b'9' if digit_count < MAX_EXACT_DIGITS => {
                (digits, digit_count) = (digits * 10 + i64::from(byte - b'0'), digit_count + 1);
                scale = scale.map(|scale: i64| scale * 10);
            }
            b'-' if len == 0 => is_negative = true,
            b'.' if scale.is_none() => scale = Some(1),
            _ if digit_count == 0 || byte.is_ascii_alphanumeric() => return None,
            _ => {
                // Both operands are exact, so the quotient is correctly rounded.
                let magnitude = scale.map_or(digits as f64, |scale| digits as f64 / scale as f64);
                return Some((if is_negative { -magnitude } else { magnitude }, len));
            }
        }
    }
    None
}

/// Converts a string to a number as Lua does.
///
/// # Safety
///
/// `text` must end with a NUL.
pub unsafe fn parse_lua_number(text: *const c_char) -> Option<f64> {
    // SAFETY: `parse_short_decimal` stops at the NUL at the latest, and so does Lua's function.
    unsafe {
        let get_byte = |offset| text.cast::<u8>().add(offset).read();
        match parse_short_decimal((0..).map(get_byte)) {
            Some((number, len)) if get_byte(len) == 0 => Some(number),
            _ => {
                let mut number = 0.0;
                (__real_luaO_str2d(text, &mut number) != 0).then_some(number)
            }
        }
    }
}

/// Parses the start of `text` with `strtod`. Returns the number and its length, which is 0 if there is none.
/// Panics unless `text` ends with a NUL.
#[inline]
pub fn parse_number_prefix(text: &[u8]) -> (f64, usize) {
    assert!(text.last() == Some(&0), "text does not end with a NUL");
    if let Some(parsed) = parse_short_decimal(text.iter().copied()) {
        return parsed;
    }
    let (start, mut end) = (text.as_ptr().cast(), ptr::null_mut());
    // SAFETY: `text` ends with a NUL, so `strtod` stops within it and points `end` there.
    unsafe { (libc::strtod(start, &mut end), end.offset_from_unsigned(start)) }
}

/// Formats `number` with `%g`. Panics if `precision` is not from 1 to 15.
#[inline]
pub fn format_number(number: f64, precision: usize) -> DoubleText {
    assert!((1..=MAX_EXACT_DIGITS).contains(&precision), "precision is out of range");
    // `%g` uses plain notation in this range, and rounding does not change digits that are few and round-trip.
    if number == 0.0 || (1e-4..1e15).contains(&number.abs()) {
        let text = format_double(number);
        if text.len() <= precision && (number as i64 as f64 == number || !text.contains(&b'e')) {
            return text;
        }
    }
    format_with_libc(number, precision)
}

fn format_with_libc(number: f64, precision: usize) -> DoubleText {
    let mut text: DoubleText = iter::repeat_n(0, DoubleText::new().capacity()).collect();
    // SAFETY: the format matches the arguments, and the length is that of `text`.
    let len = unsafe {
        libc::snprintf(text.as_mut_ptr().cast(), text.len(), c"%.*g".as_ptr(), precision as c_int, number)
    };
    text.truncate(len as usize);
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_matches_libc() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let number = (rng.i64(..) >> rng.u32(..64)) as f64 / 10f64.powi(rng.i32(-2..12));
            let (number, precision) = (if rng.bool() { number } else { -number }, rng.usize(1..=14));
            assert_eq!(format_number(number, precision), format_with_libc(number, precision), "{number}");
        }
    }

    #[test]
    fn parsing_matches_libc() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..100_000 {
            let len = rng.usize(..20);
            let mut choose_byte = || *rng.choice(b"0000011234567899999..-+ex, ").unwrap();
            let text: Vec<_> = (0..len).map(|_| choose_byte()).chain([0]).collect();
            let (start, mut end, mut number) = (text.as_ptr().cast(), ptr::null_mut(), 0.0);
            // SAFETY: `text` ends with a NUL.
            unsafe {
                let expected = (libc::strtod(start, &mut end).to_bits(), end.offset_from_unsigned(start));
                let (prefix, prefix_len) = parse_number_prefix(&text);
                assert_eq!((prefix.to_bits(), prefix_len), expected, "{}", text.escape_ascii());
                let expected = (__real_luaO_str2d(start, &mut number) != 0).then_some(number.to_bits());
                assert_eq!(parse_lua_number(start).map(f64::to_bits), expected, "{}", text.escape_ascii());
            }
        }
    }
}
