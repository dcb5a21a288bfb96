//! Exact decimal text with a fixed number of digits after the point.

use arrayvec::ArrayString;

const FRACTION_DIGITS: usize = 17;

/// A sign, a `u64`, a point and [`FRACTION_DIGITS`].
pub type FixedPointText = ArrayString<39>;

/// Appends `integer_part`, a point, and `fraction` padded to `fraction_len` digits.
fn write_parts(text: &mut FixedPointText, integer_part: u64, fraction: u64, fraction_len: usize) {
    text.push_str(itoa::Buffer::new().format(integer_part));
    text.push('.');
    text.push_str(&itoa::Buffer::new().format(10u64.pow(fraction_len as u32) + fraction)[1..]);
}

/// Formats `ten_thousandths / 10_000` with four decimal places.
pub fn format_ten_thousandths(ten_thousandths: u64) -> FixedPointText {
    let mut text = FixedPointText::new();
    write_parts(&mut text, ten_thousandths / 10_000, ten_thousandths % 10_000, 4);
    text
}

/// Formats `significand / 2^right_shift` as `%.17f` does, without trailing zeros or a negative zero. `right_shift`
/// must be positive.
pub fn format_binary_fraction(is_negative: bool, significand: u64, right_shift: u32) -> FixedPointText {
    const UNIT: u64 = 10u64.pow(FRACTION_DIGITS as u32);
    let (significand, right_shift) = (u128::from(significand), right_shift.min(127));
    let scaled = (significand & ((1 << right_shift) - 1)) * u128::from(UNIT);
    // Rounds half to even.
    let rounded =
        ((scaled + (1 << (right_shift - 1)) - 1 + (scaled >> right_shift & 1)) >> right_shift) as u64;
    let (integer_part, fraction) = ((significand >> right_shift) as u64 + rounded / UNIT, rounded % UNIT);
    let mut text = FixedPointText::new();
    if is_negative && (integer_part, fraction) != (0, 0) {
        text.push('-');
    }
    write_parts(&mut text, integer_part, fraction, FRACTION_DIGITS);
    let last = text.bytes().rposition(|digit| digit != b'0').expect("the text has a point");
    text.truncate(last + usize::from(fraction > 0));
    text
}

/// [`format_binary_fraction`] for a `number` whose magnitude is below 2^52.
pub fn format_fixed_point(number: f64) -> FixedPointText {
    const HIDDEN_BIT: u64 = 1 << 52;
    let bits = number.abs().to_bits();
    format_binary_fraction(number < 0.0, bits % HIDDEN_BIT + HIDDEN_BIT, 1075 - (bits / HIDDEN_BIT) as u32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fixed_point_text_matches_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        let random = (0..50_000).map(|_| (rng.f64() - 0.5) * 360.0 / f64::from(1 << rng.u32(..31)));
        let ties = (1..100).map(|numerator| f64::from(numerator) / f64::from(1 << 18));
        for number in random.chain(ties).chain([0.0, 1e-300, 10.0, 180.0, -180.0]) {
            let expected = format!("{number:.17}");
            assert_eq!(&format_fixed_point(number), expected.trim_end_matches('0').trim_end_matches('.'));
        }
    }
}
