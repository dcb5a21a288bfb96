//! The dense encoding: six bits for each register, least significant bits first. Three bytes hold four registers.

use fearless_simd::prelude::*;
use fearless_simd::{i16x16, u8x16, u16x16};
use fearless_simd_macros::simd;

use super::{HEADER_BYTES, REGISTER_COUNT, Registers};

pub(super) const SKETCH_BYTES: usize = HEADER_BYTES + REGISTER_COUNT * 6 / 8;
/// The packed size of sixteen registers.
const BLOCK_BYTES: usize = 12;

/// Sets each of `registers` to the maximum of itself and the register in `sketch`.
#[simd]
pub(super) fn merge_into<S: Simd>(simd: S, sketch: &[u8; SKETCH_BYTES], registers: &mut Registers) {
    // A 16-byte load ends where its block does, so the first one overlaps the header and none passes the end.
    let pair_indices = u8x16::load_array(simd, [4, 5, 5, 6, 7, 8, 8, 9, 10, 11, 11, 12, 13, 14, 14, 15]);
    // A 16-bit lane gets two registers, in its low or its high twelve bits. The product has them in the high ones.
    let alignments = u16x16::from_fn(simd, |lane| [1 << 4, 1][lane % 2]);
    for (index, registers) in registers.as_chunks_mut::<32>().0.iter_mut().enumerate() {
        let start = HEADER_BYTES + (2 * index + 1) * BLOCK_BYTES - 16;
        let blocks = u8x16::from_slice(simd, &sketch[start..][..16])
            .combine(u8x16::from_slice(simd, &sketch[start + BLOCK_BYTES..][..16]));
        let lanes: u16x16<S> = blocks.swizzle_dyn_within_blocks(pair_indices.combine(pair_indices)).bitcast();
        let pairs = lanes * alignments;
        let values = (pairs >> 4 & 0x003f) | (pairs >> 2 & 0x3f00);
        values.to_bytes().max(*registers).store_array(registers);
    }
}

/// Overwrites the registers in `sketch`. Each of `registers` must be below 64.
#[simd]
pub(super) fn store_registers<S: Simd>(simd: S, sketch: &mut [u8; SKETCH_BYTES], registers: &Registers) {
    let packed_indices = u8x16::load_array(simd, [0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0]);
    let pair_weights = i16x16::from_fn(simd, |lane| [1, 1 << 12][lane % 2]);
    for (index, registers) in registers.as_chunks().0.iter().enumerate() {
        let values = i16x16::from_bytes(SimdBase::load_array_ref(simd, registers));
        let words = ((values & 0x003f) | (values >> 2 & 0x0fc0)).pairwise_dot_product(pair_weights);
        let (low, high) =
            words.to_bytes().swizzle_dyn_within_blocks(packed_indices.combine(packed_indices)).split();
        // Each 16-byte store overlaps the next block, which is written later.
        let rest = &mut sketch[HEADER_BYTES + 2 * index * BLOCK_BYTES..];
        low.store_slice(&mut rest[..16]);
        match rest[BLOCK_BYTES..].first_chunk_mut() {
            Some(bytes) => high.store_array(bytes),
            None => rest[BLOCK_BYTES..].copy_from_slice(&high.to_array()[..BLOCK_BYTES]),
        }
    }
}

/// Increases the register at `index` to `value`, and returns whether it changed.
#[inline]
pub(super) fn update_register(sketch: &mut [u8], index: usize, value: u8) -> bool {
    let (group_bytes, shift) = (&mut sketch[HEADER_BYTES + index / 4 * 3..][..3], index % 4 * 6);
    let packed_registers = u32::from_le_bytes([group_bytes[0], group_bytes[1], group_bytes[2], 0]);
    let increase = u32::from(value).saturating_sub(packed_registers >> shift & 63);
    group_bytes.copy_from_slice(&(packed_registers + (increase << shift)).to_le_bytes()[..3]);
    increase > 0
}

#[cfg(test)]
mod tests {
    use fearless_simd::dispatch;

    use super::*;
    use crate::types::list_simd_levels;

    #[test]
    fn vector_code_matches_scalar_updates() {
        let mut rng = fastrand::Rng::with_seed(1);
        let [stored, other]: [Registers; 2] = [(); 2].map(|()| std::array::from_fn(|_| rng.u8(..64)));
        let mut expected_sketch = [0; SKETCH_BYTES];
        (0..REGISTER_COUNT).for_each(|index| _ = update_register(&mut expected_sketch, index, stored[index]));
        for level in list_simd_levels() {
            let (mut sketch, mut merged) = ([0xff; SKETCH_BYTES], other);
            dispatch!(level, simd => store_registers(simd, &mut sketch, &stored));
            assert_eq!(sketch[..HEADER_BYTES], [0xff; HEADER_BYTES]);
            assert_eq!(sketch[HEADER_BYTES..], expected_sketch[HEADER_BYTES..], "{level:?}");
            dispatch!(level, simd => merge_into(simd, &sketch, &mut merged));
            assert_eq!(merged, std::array::from_fn(|index| stored[index].max(other[index])), "{level:?}");
        }
    }
}
