//! Writes fixed-width decimal numbers, eight digits at a time. Every generated key goes through here.

pub const GROUP_DIGITS: usize = 8;
const GROUP_MODULUS: u64 = 100_000_000;

pub fn count_digits(number: u64) -> usize {
    number.checked_ilog10().map_or(1, |log| log as usize + 1)
}

/// Writes `number` to `field`, padded with leading zeros. `field` must be wide enough.
#[inline]
pub fn write_padded(mut field: &mut [u8], mut number: u64) {
    while field.len() > GROUP_DIGITS {
        let (prefix, last_group) = field.split_at_mut(field.len() - GROUP_DIGITS);
        last_group.copy_from_slice(&format_eight_digits(number % GROUP_MODULUS));
        number /= GROUP_MODULUS;
        field = prefix;
    }
    match field.first_chunk_mut() {
        Some(group) => *group = format_eight_digits(number),
        None => field.copy_from_slice(&format_eight_digits(number)[GROUP_DIGITS - field.len()..]),
    }
}

/// Splits the number into lanes of four, two and then one digit, dividing all lanes with one
/// multiplication by a reciprocal that is exact over a lane's range.
#[inline]
fn format_eight_digits(number: u64) -> [u8; 8] {
    let four_digit_lanes = (number / 10_000) | ((number % 10_000) << 32);
    let hundreds = ((four_digit_lanes * 10_486) >> 20) & 0x0000_007f_0000_007f;
    let two_digit_lanes = hundreds | ((four_digit_lanes - hundreds * 100) << 16);
    let tens = ((two_digit_lanes * 103) >> 10) & 0x000f_000f_000f_000f;
    let one_digit_lanes = tens | ((two_digit_lanes - tens * 10) << 8);
    (one_digit_lanes | u64::from_le_bytes([b'0'; 8])).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_matches_the_standard_formatter() {
        // Multiples of 10,001 put every value in both four-digit lanes.
        let lanes = (0..10_000).map(|n| n * 10_001);
        let powers = (1..20).flat_map(|exponent| [10u64.pow(exponent) - 1, 10u64.pow(exponent)]);
        for number in lanes.chain(powers).chain([u64::MAX]) {
            assert_eq!(count_digits(number), number.to_string().len());
            for field_bytes in count_digits(number)..=24 {
                let mut field = vec![b'?'; field_bytes];
                write_padded(&mut field, number);
                assert_eq!(field, format!("{number:0field_bytes$}").as_bytes());
            }
        }
    }
}
