//! Parsing and formatting of floating-point numbers, identical to Redis's.
//!
//! Redis generates digits with Grisu2 (Loitsch, "Printing floating-point numbers quickly and accurately with
//! integers"). For about one number in a thousand, Grisu2 gives different digits from the algorithms in current
//! libraries, so it is implemented here.

use std::sync::LazyLock;

use arrayvec::ArrayVec;
use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Double, X87DoubleExtended};

use crate::text::{parse_hex_float, parse_integer};

pub type DoubleText = ArrayVec<u8, 32>;

/// Parses what C's `strtod` accepts, except leading whitespace, NaN and out-of-range numbers.
#[inline]
pub fn parse_double(text: &[u8]) -> Option<f64> {
    if let Some(integer) = parse_integer(text) {
        return Some(integer as f64);
    }
    let (number, significand) = parse_literal(text)?;
    let was_clamped = (number == 0.0 || number.is_infinite())
        && significand.iter().any(|&digit| digit.is_ascii_hexdigit() && digit != b'0');
    (!was_clamped).then_some(number)
}

/// [`parse_double`] for arguments that Redis checks less strictly: `text` ends at a NUL byte and may have leading
/// whitespace, empty text is 0, and an out-of-range number is clamped.
pub fn parse_double_lenient(text: &[u8]) -> Option<f64> {
    let text = text.split(|&byte| byte == 0).next().unwrap_or_default();
    if text.is_empty() {
        return Some(0.0);
    }
    let start = text.iter().position(|byte| !matches!(byte, b' ' | b'\t'..=b'\r'))?;
    parse_literal(&text[start..]).map(|(number, _)| number)
}

/// Returns the number and its text before any exponent. That text is empty for `inf` and `infinity`.
fn parse_literal(bytes: &[u8]) -> Option<(f64, &[u8])> {
    let text = str::from_utf8(bytes).ok()?;
    let get_text_before =
        |marker: u8| bytes.split(|byte| byte.eq_ignore_ascii_case(&marker)).next().unwrap_or_default();
    match text.strip_prefix(['+', '-']).unwrap_or(text).as_bytes() {
        [b'0', b'x' | b'X', ..] => Some((
            f64::from_bits(parse_hex_float::<Double>(text)?.value.to_bits() as u64),
            get_text_before(b'p'),
        )),
        [b'n' | b'N', ..] => None,
        [b'i' | b'I', ..] => Some((text.parse().ok()?, &[])),
        _ => Some((text.parse().ok()?, get_text_before(b'e'))),
    }
}

pub fn format_double(number: f64) -> DoubleText {
    let (mut text, magnitude) = (DoubleText::new(), number.abs());
    if number.is_sign_negative() && !number.is_nan() {
        text.push(b'-');
    }
    if !number.is_finite() {
        text.extend(if number.is_nan() { *b"nan" } else { *b"inf" });
    } else if magnitude <= (1u64 << 62) as f64 && magnitude as i64 as f64 == magnitude {
        let mut digits = itoa::Buffer::new();
        text.try_extend_from_slice(digits.format(magnitude as i64).as_bytes()).expect("an i64 has 19 digits");
    } else {
        let (digits, exponent) = compute_grisu2_digits(magnitude);
        write_decimal(&mut text, itoa::Buffer::new().format(digits).as_bytes(), exponent);
    }
    text
}

/// Writes `digits * 10^exponent` in plain or scientific notation.
fn write_decimal(text: &mut DoubleText, digits: &[u8], exponent: i32) {
    let repeat_zeros = |count: i32| std::iter::repeat_n(&b'0', count as usize);
    let integer_digit_count = digits.len() as i32 + exponent;
    let scientific_exponent = integer_digit_count - 1;
    if (0..8).contains(&exponent) {
        text.extend(digits.iter().chain(repeat_zeros(exponent)).copied());
    } else if exponent < 0 && (exponent > -7 || scientific_exponent.abs() < 4) {
        let (integer_part, fraction) = digits.split_at(integer_digit_count.max(0) as usize);
        text.extend(if integer_part.is_empty() { b"0" } else { integer_part }.iter().copied());
        text.extend(b".".iter().chain(repeat_zeros((-integer_digit_count).max(0))).chain(fraction).copied());
    } else {
        text.push(digits[0]);
        text.extend((digits.len() > 1).then_some(b'.'));
        text.extend(digits[1..].iter().chain(if scientific_exponent < 0 { b"e-" } else { b"e+" }).copied());
        text.extend(itoa::Buffer::new().format(scientific_exponent.abs()).bytes());
    }
}

/// `10^decimal_exponent` is approximately `significand * 2^binary_exponent`.
struct CachedPower {
    decimal_exponent: i32,
    binary_exponent: i32,
    significand: u64,
}

/// Every eighth power of ten. An 80-bit float has exactly the required 64 bits of significand.
static CACHED_POWERS: LazyLock<Vec<CachedPower>> = LazyLock::new(|| {
    let power = |decimal| {
        let bits = format!("1e{decimal}").parse::<X87DoubleExtended>().expect("literal is valid").to_bits();
        CachedPower {
            decimal_exponent: decimal,
            binary_exponent: (bits >> 64) as i32 - 16383 - 63,
            significand: bits as u64,
        }
    };
    (-348..=340).step_by(8).map(power).collect()
});

/// Returns short decimal digits and an exponent that parse back to `number`, which must be finite and positive.
fn compute_grisu2_digits(number: f64) -> (u64, i32) {
    const HIDDEN_BIT: u64 = 1 << 52;
    let (fraction, biased_exponent) = (number.to_bits() % HIDDEN_BIT, (number.to_bits() / HIDDEN_BIT) as i32);
    let significand = if biased_exponent == 0 { fraction } else { fraction + HIDDEN_BIT };
    let shift = significand.leading_zeros();
    let (exact, binary_exponent) = (significand << shift, biased_exponent.max(1) - 1075 - shift as i32);
    let gap_above = 1 << (shift - 1);
    let gap_below = if significand == HIDDEN_BIT { gap_above / 2 } else { gap_above };

    // Scale to fixed point, and narrow the round-trip interval by the maximum scaling error.
    let power = &CACHED_POWERS
        [CACHED_POWERS.partition_point(|power| binary_exponent + power.binary_exponent + 64 < -60)];
    let fraction_bits = -(binary_exponent + power.binary_exponent + 64);
    let scale = |value: u64| ((u128::from(value) * u128::from(power.significand) + (1 << 63)) >> 64) as u64;
    let upper_bound = scale(exact + gap_above) - 1;
    let (mut width, mut distance_to_exact) =
        (upper_bound - (scale(exact - gap_below) + 1), upper_bound - scale(exact));

    // Generate digits of the upper bound until the remainder is within the interval.
    let (mut digits, mut exponent) = (upper_bound >> fraction_bits, -power.decimal_exponent);
    let mut unit = 1u64 << fraction_bits;
    let mut remainder = upper_bound & (unit - 1);
    if remainder <= width {
        while digits >= 10 && remainder + digits % 10 * unit <= width {
            (remainder, digits, unit, exponent) =
                (remainder + digits % 10 * unit, digits / 10, unit * 10, exponent + 1);
        }
    } else {
        while remainder >= width {
            (width, distance_to_exact, exponent) = (width * 10, distance_to_exact * 10, exponent - 1);
            (digits, remainder) =
                (digits * 10 + ((remainder * 10) >> fraction_bits), (remainder * 10) & (unit - 1));
        }
    }

    // Decrement the last digit towards the exact value.
    while remainder < distance_to_exact
        && width - remainder >= unit
        && (remainder + unit).abs_diff(distance_to_exact) < distance_to_exact - remainder
    {
        (digits, remainder) = (digits - 1, remainder + unit);
    }
    (digits, exponent)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_matches_redis() {
        let texts = "0 -0 1 -2.5 0.1 0.000001 1e-7 1.2345e-4 3.141592653589793 1.23456789012e+4 inf -inf \
            4611686018427387904 1e+19 12345678901234567000 1.7976931348623157e+308 5e-324 99999999999999990000000";
        for text in texts.split(' ') {
            assert_eq!(str::from_utf8(&format_double(parse_double(text.as_bytes()).unwrap())), Ok(text));
        }
    }

    #[test]
    fn formatted_doubles_round_trip() {
        let mut rng = fastrand::Rng::with_seed(1);
        let numbers = (0..50_000).flat_map(|_| [f64::from_bits(rng.u64(..)), rng.f64() * 1e4]);
        for number in numbers.chain((-1074..1024).map(|power| f64::from(power).exp2())) {
            assert_eq!(parse_double(&format_double(number)), Some(number).filter(|number| !number.is_nan()));
        }
    }

    #[test]
    fn lenient_parser_accepts_more_than_strict_parser() {
        for (text, number) in [("+.5", 0.5), ("1.", 1.0), ("0X1.8", 1.5), ("-0x1p4", -16.0), ("0e999", 0.0)] {
            assert_eq!(parse_double(text.as_bytes()), Some(number), "{text}");
        }
        for (text, number) in
            [("", 0.0), (" 1", 1.0), ("1\0x", 1.0), ("1e999", f64::INFINITY), ("1e-999", 0.0)]
        {
            assert_eq!(parse_double(text.as_bytes()), None, "{text}");
            assert_eq!(parse_double_lenient(text.as_bytes()), Some(number), "{text}");
        }
        for text in [" ", "1 ", "nan", "-NaN", "1e", "--1", ".", "0x", "0x.", "0xp1", "0x1p", "infinit"] {
            assert_eq!(parse_double_lenient(text.as_bytes()), None, "{text}");
        }
    }
}
