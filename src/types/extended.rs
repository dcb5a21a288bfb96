//! The 80-bit floating point that Redis uses for addition on x86, so that `0.1 + 0.2` is stored as `0.3`.

use std::fmt::Write;

use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

use crate::text::{format_binary_fraction, parse_hex_float};

const MAX_TEXT_BYTES: usize = 5 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct ExtendedFloat(X87DoubleExtended);

impl Default for ExtendedFloat {
    fn default() -> Self {
        Self(X87DoubleExtended::ZERO)
    }
}

impl ExtendedFloat {
    /// Parses what C's `strtold` accepts, except NaN and out-of-range numbers.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let text = str::from_utf8(text).ok().filter(|text| text.len() < MAX_TEXT_BYTES)?;
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let magnitude = parse_short_decimal(unsigned).or_else(|| parse_general(unsigned))?;
        Some(Self(if text.starts_with('-') { -magnitude } else { magnitude }))
    }

    pub fn is_finite(self) -> bool {
        self.0.is_finite()
    }

    /// Returns the number times 1000, rounded up, or `None` if that exceeds `i64::MAX`.
    pub fn to_thousandths(self) -> Option<i64> {
        let scaled = (self.0 * X87DoubleExtended::from_u128(1000).value).value;
        let rounded = scaled.to_i128_r(64, Round::TowardPositive, &mut false);
        (scaled.is_negative() || !rounded.status.contains(Status::INVALID_OP)).then_some(rounded.value as i64)
    }

    /// Returns the sum, or `None` if it is not finite.
    pub fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self((self.0 + other.0).value)).filter(|sum| sum.is_finite())
    }

    /// Formats a finite number with 17 decimal places, without trailing zeros.
    pub fn format(self) -> String {
        let bits = self.0.to_bits();
        let significand = bits as u64;
        let exponent = ((bits >> 64) as i32 & 0x7fff) - 16383 - 63;
        let is_negative = self.0.is_negative();
        match u32::try_from(exponent) {
            Ok(left_shift) => {
                format!("{}{}", if is_negative { "-" } else { "" }, format_integer(significand, left_shift))
            }
            Err(_) => {
                format_binary_fraction(is_negative, significand, exponent.unsigned_abs()).as_str().into()
            }
        }
    }
}

/// The fast path: if the digits and the power of ten are both exactly representable, one division rounds correctly.
fn parse_short_decimal(text: &str) -> Option<X87DoubleExtended> {
    let (integer_part, fraction) = text.split_once('.').unwrap_or((text, ""));
    if !(1..=19).contains(&(integer_part.len() + fraction.len())) {
        return None;
    }
    let mut digits = integer_part.chars().chain(fraction.chars());
    let number =
        digits.try_fold(0, |number: u128, digit| Some(number * 10 + u128::from(digit.to_digit(10)?)))?;
    let to_float = |number| X87DoubleExtended::from_u128(number).value;
    Some((to_float(number) / to_float(10u128.pow(fraction.len() as u32))).value)
}

fn parse_general(text: &str) -> Option<X87DoubleExtended> {
    let text = text.to_ascii_lowercase();
    if text == "inf" || text == "infinity" {
        return Some(X87DoubleExtended::INFINITY);
    }
    let parsed = if text.starts_with("0x") {
        parse_hex_float(&text)?
    } else {
        // `rustc_apfloat` accepts more decimal forms than C.
        text.parse::<f64>().ok().filter(|number| !number.is_nan() && !text.starts_with(['+', '-']))?;
        X87DoubleExtended::from_str_r(&text, Round::NearestTiesToEven).ok()?
    };
    let is_underflow = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
    (!is_underflow && !parsed.status.contains(Status::OVERFLOW)).then_some(parsed.value)
}

/// Formats `significand * 2^left_shift` exactly.
fn format_integer(significand: u64, mut left_shift: u32) -> String {
    const BASE: u128 = 10u128.pow(18);
    let mut limbs = vec![u128::from(significand) % BASE, u128::from(significand) / BASE];
    while left_shift > 0 {
        let (shift, mut carry) = (left_shift.min(59), 0);
        for limb in &mut limbs {
            let product = (*limb << shift) + carry;
            (*limb, carry) = (product % BASE, product / BASE);
        }
        limbs.extend(Some(carry).filter(|&carry| carry > 0));
        left_shift -= shift;
    }
    let mut text = String::new();
    limbs.iter().rev().for_each(|limb| write!(text, "{limb:018}").expect("writing to a String cannot fail"));
    text.trim_start_matches('0').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn add_and_format(left: &str, right: &str) -> Option<String> {
        Some(
            ExtendedFloat::parse(left.as_bytes())?
                .checked_add(ExtendedFloat::parse(right.as_bytes())?)?
                .format(),
        )
    }

    #[test]
    fn formatted_sums_match_redis() {
        let cases = [
            ("0.1", "0.2", "0.3"),
            ("10.50", "0.1", "10.6"),
            ("5.0e3", "2.0e2", "5200"),
            ("1", "-1", "0"),
            ("-1e-30", "0", "0"),
            ("0x10", "-.5", "15.5"),
            ("17179869184", "1.5", "17179869185.5"),
            ("1e20", "0", "100000000000000000000"),
            ("0x1p100", "0", "1267650600228229401496703205376"),
        ];
        for (left, right, expected) in cases {
            assert_eq!(add_and_format(left, right).as_deref(), Some(expected), "{left} + {right}");
        }
        for invalid_text in ["", ".", " 1", "1 ", "nan", "inf", "1e", "1e99999", "1e-99999", "--1", "0x", "x"]
        {
            assert_eq!(add_and_format(invalid_text, "1"), None, "{invalid_text}");
        }
    }
}
