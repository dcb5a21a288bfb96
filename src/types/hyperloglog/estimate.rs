//! Hashes elements to registers, and estimates the cardinality from the registers.
//!
//! The estimator is Ertl's, from "New cardinality estimation algorithms for HyperLogLog sketches".

use std::f64::consts::LOG2_E;

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, i8x64, u8x64};
use fearless_simd_macros::simd;

use super::{REGISTER_COUNT, Registers};

/// The number of hash bits that remain after the register index.
const RANK_BITS: usize = 64 - REGISTER_COUNT.ilog2() as usize;

/// Returns the register index of `element`, and its rank, which is the register's new minimum value.
#[inline]
pub(super) fn hash_element(element: &[u8]) -> (usize, u8) {
    let hash = compute_murmur_hash_64a(element, 0xadc8_3b19);
    let rank = ((hash / REGISTER_COUNT as u64) | (1 << RANK_BITS)).trailing_zeros() + 1;
    (hash as usize % REGISTER_COUNT, rank as u8)
}

#[inline]
fn compute_murmur_hash_64a(bytes: &[u8], seed: u64) -> u64 {
    let multiply = |number: u64| number.wrapping_mul(0xc6a4_a793_5bd1_e995);
    let fold = |number: u64| number ^ number >> 47;
    let (words, tail) = bytes.as_chunks();
    let mut hash = seed ^ multiply(bytes.len() as u64);
    for &word in words {
        hash = multiply(hash ^ multiply(fold(multiply(u64::from_le_bytes(word)))));
    }
    if !tail.is_empty() {
        hash = multiply(hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)));
    }
    fold(multiply(fold(hash)))
}

/// Counts the registers of each value. They span few values, so a vector pass for each value is faster than
/// incrementing a counter for each register.
#[simd]
fn compute_histogram<S: Simd>(simd: S, registers: &Registers) -> [u16; 64] {
    let mut histogram = [0; 64];
    // A lane counts in eight bits, so a block must have fewer than 256 vectors.
    for block in registers.as_chunks::<{ 64 * 64 }>().0 {
        let vectors = block.as_chunks().0;
        let (mut min, mut max) = (u8x64::splat(simd, u8::MAX), u8x64::splat(simd, 0));
        for &vector in vectors {
            (min, max) = (min.min(vector), max.max(vector));
        }
        for value in min.reduce_min()..=max.reduce_max() {
            let mut counts = i8x64::splat(simd, 0);
            for vector in vectors {
                counts -= u8x64::load_array_ref(simd, vector).simd_eq(value).to_vector();
            }
            histogram[usize::from(value)] += counts.cast_unsigned().pairwise_widening_add().reduce_sum();
        }
    }
    histogram
}

pub fn estimate_cardinality(registers: &Registers) -> i64 {
    let histogram = dispatch!(Level::new(), simd => compute_histogram(simd, registers));
    let count_registers = |value: usize| f64::from(histogram[value]);
    let register_count = REGISTER_COUNT as f64;
    let saturated =
        register_count * compute_tau((register_count - count_registers(RANK_BITS + 1)) / register_count);
    let nonzero = (1..=RANK_BITS).rev().fold(saturated, |sum, value| (sum + count_registers(value)) * 0.5);
    (LOG2_E / 2.0 * register_count * register_count
        / (nonzero + register_count * compute_sigma(count_registers(0) / register_count)))
    .round() as i64
}

/// Adds terms to `sum` until a term no longer changes it.
fn sum_series(mut sum: f64, mut next_term: impl FnMut() -> f64) -> f64 {
    loop {
        let next = sum + next_term();
        if next == sum {
            return sum;
        }
        sum = next;
    }
}

/// The correction for the `fraction` of registers that are zero.
fn compute_sigma(fraction: f64) -> f64 {
    if fraction == 1.0 {
        return f64::INFINITY;
    }
    let (mut power, mut weight) = (fraction, 0.5);
    sum_series(fraction, || {
        (power, weight) = (power * power, weight * 2.0);
        power * weight
    })
}

/// The correction for the `fraction` of registers that are not saturated.
fn compute_tau(fraction: f64) -> f64 {
    if fraction == 0.0 {
        return 0.0;
    }
    let (mut root, mut weight) = (fraction, 1.0);
    let sum = sum_series(1.0 - fraction, || {
        (root, weight) = (root.sqrt(), weight * 0.5);
        -(1.0 - root) * (1.0 - root) * weight
    });
    sum / 3.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::list_simd_levels;

    #[test]
    fn histogram_matches_scalar_counts() {
        let mut rng = fastrand::Rng::with_seed(1);
        for values in [0..1, 0..64, 5..20, 63..64] {
            let (registers, mut expected) = (std::array::from_fn(|_| rng.u8(values.clone())), [0; 64]);
            registers.iter().for_each(|&value| expected[usize::from(value)] += 1);
            for level in list_simd_levels() {
                assert_eq!(
                    dispatch!(level, simd => compute_histogram(simd, &registers)),
                    expected,
                    "{level:?}"
                );
            }
        }
    }
}
