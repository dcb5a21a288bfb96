//! Bit operations on a string. Bit 0 is the most significant bit of the first byte, and bits past the end read as 0.

use std::ops::{Range, RangeInclusive};

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32, u64x4};
use fearless_simd_macros::simd;

/// The 64-bit words that one iteration of a vector loop reads: eight vectors.
const BLOCK_WORDS: usize = 32;

#[inline]
pub fn get_bit(bytes: &[u8], bit: usize) -> bool {
    bytes.get(bit / 8).is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0)
}

/// Splits `bits` into the bits before the first whole 64-bit word, the indexes of the whole words, and the
/// remaining bits.
fn split_at_words(bits: Range<usize>) -> (Range<usize>, Range<usize>, Range<usize>) {
    let start = bits.start.next_multiple_of(64).min(bits.end);
    let end = (bits.end / 64 * 64).max(start);
    (bits.start..start, start / 64..end / 64, end..bits.end)
}

/// Counts the set bits in the range `bits`, which must be within `bytes`.
pub fn count_ones(bytes: &[u8], bits: Range<usize>) -> usize {
    let (head, words, tail) = split_at_words(bits);
    dispatch!(Level::new(), simd => count_ones_in_words(simd, &bytes.as_chunks().0[words]))
        + head.chain(tail).filter(|&bit| get_bit(bytes, bit)).count()
}

/// Harley and Seal's method: a tree of carry-save adders reduces eight vectors to one that has to be counted.
#[simd]
fn count_ones_in_words<S: Simd>(simd: S, words: &[[u8; 8]]) -> usize {
    /// Adds `left` and `right` to `sum` at each bit position, and returns the carries.
    #[inline(always)]
    fn add_bits<S: Simd>(sum: &mut u64x4<S>, left: u64x4<S>, right: u64x4<S>) -> u64x4<S> {
        let partial_sum = left ^ right;
        let carries = (left & right) | (partial_sum & *sum);
        *sum ^= partial_sum;
        carries
    }
    let (blocks, remaining_words) = words.as_chunks::<BLOCK_WORDS>();
    let mut count = remaining_words.iter().map(|&word| u64::from_ne_bytes(word).count_ones() as usize).sum();
    if !blocks.is_empty() {
        let [mut ones, mut twos, mut fours, mut eight_counts] = [u64x4::splat(simd, 0); 4];
        for block in blocks {
            let vectors = block.as_flattened().as_chunks().0;
            let [a, b, c, d, e, f, g, h] =
                std::array::from_fn(|index| u8x32::load_array_ref(simd, &vectors[index]).bitcast());
            let [a, b, c, d] =
                [(a, b), (c, d), (e, f), (g, h)].map(|pair| add_bits(&mut ones, pair.0, pair.1));
            let [a, b] = [(a, b), (c, d)].map(|pair| add_bits(&mut twos, pair.0, pair.1));
            eight_counts += add_bits(&mut fours, a, b).count_ones();
        }
        let counts =
            (eight_counts << 3) + (fours.count_ones() << 2) + (twos.count_ones() << 1) + ones.count_ones();
        count += counts.reduce_sum() as usize;
    }
    count
}

/// Returns the first index in `bits` whose bit equals `target_bit`. The range must be within `bytes`.
pub fn find_bit(bytes: &[u8], bits: Range<usize>, target_bit: bool) -> Option<usize> {
    let (head, words, _) = split_at_words(bits.clone());
    let search = |mut bits: Range<usize>| bits.find(|&bit| get_bit(bytes, bit) == target_bit);
    search(head.clone()).or_else(|| {
        let (words, skipped_byte) = (&bytes.as_chunks().0[words], if target_bit { 0 } else { 0xff });
        let skipped_count = dispatch!(Level::new(), simd => count_leading_words(simd, words, skipped_byte));
        search(head.end + 64 * skipped_count..bits.end)
    })
}

/// Counts the words at the start of `words` whose bytes all equal `byte`.
#[simd]
fn count_leading_words<S: Simd>(simd: S, words: &[[u8; 8]], byte: u8) -> usize {
    let mut count = 0;
    for block in words.as_chunks::<BLOCK_WORDS>().0 {
        let mut differences = u8x32::splat(simd, 0);
        for vector in block.as_flattened().as_chunks().0 {
            differences |= u8x32::load_array_ref(simd, vector) ^ byte;
        }
        if differences.simd_ne(0).any_true() {
            break;
        }
        count += block.len();
    }
    count + words[count..].iter().take_while(|&&word| word == [byte; 8]).count()
}

/// Folds `sources` bytewise with `operation`, which must be commutative. Shorter sources are padded with zeros.
pub fn combine_bitmaps(sources: &[&[u8]], operation: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    dispatch!(Level::new(), simd => fold_sources(simd, sources, operation))
}

/// The compiler vectorizes these loops for the instruction set `S`.
#[simd]
fn fold_sources<S: Simd>(_: S, sources: &[&[u8]], operation: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    let Some(longest_index) = (0..sources.len()).max_by_key(|&index| sources[index].len()) else {
        return Vec::new();
    };
    let longest = sources[longest_index];
    let mut others = sources[..longest_index].iter().chain(&sources[longest_index + 1..]);
    let Some(second) = others.next() else { return longest.to_vec() };
    // The first pass writes the result, which saves a copy.
    let mut result = Vec::with_capacity(longest.len());
    result.extend(longest.iter().zip(*second).map(|(&byte, &other)| operation(byte, other)));
    result.extend(longest[second.len()..].iter().map(|&byte| operation(byte, 0)));
    for source in others {
        let (overlap, padding) = result.split_at_mut(source.len());
        overlap.iter_mut().zip(*source).for_each(|(byte, &other)| *byte = operation(*byte, other));
        padding.iter_mut().for_each(|byte| *byte = operation(*byte, 0));
    }
    result
}

/// The behaviour when a number does not fit its field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overflow {
    Wrap,
    Saturate,
    Fail,
}

/// An integer at any bit offset of a string. It is 1 to 64 bits wide, and fits an `i64`.
#[derive(Clone, Copy, Debug)]
pub struct BitField {
    pub offset: usize,
    pub width: u32,
    pub is_signed: bool,
}

impl BitField {
    /// Returns the minimum length of a string that contains the field.
    pub fn get_end_byte(self) -> usize {
        (self.offset + self.width as usize).div_ceil(8)
    }

    pub fn get_value_range(self) -> RangeInclusive<i64> {
        let max = ((1u64 << (self.width - u32::from(self.is_signed))) - 1) as i64;
        (if self.is_signed { -max - 1 } else { 0 })..=max
    }

    pub fn apply_overflow(self, number: i128, overflow: Overflow) -> Option<i64> {
        let clamped =
            number.clamp((*self.get_value_range().start()).into(), (*self.get_value_range().end()).into());
        match overflow {
            Overflow::Wrap => Some(self.truncate(number as u64)),
            Overflow::Fail if clamped != number => None,
            Overflow::Fail | Overflow::Saturate => Some(clamped as i64),
        }
    }

    fn truncate(self, bits: u64) -> i64 {
        let unused_bits = 64 - self.width;
        if self.is_signed {
            (bits << unused_bits) as i64 >> unused_bits
        } else {
            (bits << unused_bits >> unused_bits) as i64
        }
    }

    /// Returns the bytes that overlap the field as one number, and the number of its bits below the field.
    fn read_window(self, bytes: &[u8]) -> (u128, usize) {
        let field_bytes =
            (self.offset / 8..self.get_end_byte()).map(|index| bytes.get(index).copied().unwrap_or(0));
        let window = field_bytes.fold(0, |window, byte| window << 8 | u128::from(byte));
        (window, 8 * self.get_end_byte() - self.offset - self.width as usize)
    }

    pub fn read(self, bytes: &[u8]) -> i64 {
        let (window, shift) = self.read_window(bytes);
        self.truncate((window >> shift) as u64)
    }

    /// `bytes` must have at least [`get_end_byte`](Self::get_end_byte) bytes.
    pub fn write(self, bytes: &mut [u8], number: i64) {
        let (window, shift) = self.read_window(bytes);
        let mask = ((1 << self.width) - 1) << shift;
        let window = (window & !mask | (number as u128) << shift & mask).to_be_bytes();
        let field_bytes = &mut bytes[self.offset / 8..self.get_end_byte()];
        field_bytes.copy_from_slice(&window[window.len() - field_bytes.len()..]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::list_simd_levels;

    #[test]
    fn vector_code_matches_scalar_code() {
        let mut rng = fastrand::Rng::with_seed(1);
        for level in list_simd_levels() {
            for len in 0..5 * BLOCK_WORDS {
                let (leading_count, byte) = (rng.usize(..=len), [0, 0xff][len % 2]);
                let mut words = vec![[byte; 8]; leading_count];
                words.resize_with(len, || rng.u64(1..u64::MAX).to_ne_bytes());
                let (left, right) = words.as_flattened().split_at(rng.usize(..=8 * len));
                let one_count = left.iter().chain(right).map(|byte| byte.count_ones() as usize).sum();
                assert_eq!(dispatch!(level, simd => count_ones_in_words(simd, &words)), one_count);
                assert_eq!(dispatch!(level, simd => count_leading_words(simd, &words, byte)), leading_count);

                let sources = [left, right, &left[left.len() / 2..]];
                let xor_at =
                    |index| sources.iter().fold(0, |byte, source| byte ^ source.get(index).unwrap_or(&0));
                let expected: Vec<u8> = (0..left.len().max(right.len())).map(xor_at).collect();
                assert_eq!(dispatch!(level, simd => fold_sources(simd, &sources, |a, b| a ^ b)), expected);
            }
        }
    }

    #[test]
    fn bitmap_matches_model() {
        const BITS: usize = 8 * 61;
        let (mut bytes, mut model, mut rng) = ([0; BITS / 8], [false; BITS], fastrand::Rng::with_seed(1));
        for _ in 0..20_000 {
            let width = rng.u32(1..=64);
            let offset = rng.usize(..=BITS - width as usize);
            let field = BitField { offset, width, is_signed: width == 64 || rng.bool() };
            // Mostly all zeros or all ones, so that searches skip whole words.
            let random_value = rng.i64(field.get_value_range());
            let number = field
                .apply_overflow([0, 0, 0, -1, -1, random_value][rng.usize(..6)].into(), Overflow::Wrap)
                .unwrap();
            field.write(&mut bytes, number);
            (0..width).for_each(|bit| model[offset + bit as usize] = number >> (width - 1 - bit) & 1 == 1);
            assert_eq!(field.read(&bytes), number);

            let (start, target_bit) = (rng.usize(..=BITS), rng.bool());
            let bits = start..rng.usize(start..=BITS);
            assert_eq!(count_ones(&bytes, bits.clone()), bits.clone().filter(|&bit| model[bit]).count());
            assert_eq!(
                find_bit(&bytes, bits.clone(), target_bit),
                bits.clone().find(|&bit| model[bit] == target_bit)
            );
        }
    }
}
