//! The run-length encoding of registers. Lengths and values are stored minus one.
//!
//! ```text
//! 00llllll             up to 64 zeros
//! 01llllll llllllll    up to 16,384 zeros
//! 1vvvvvll             up to 4 of a value up to 32
//! ```

use std::hint::select_unpredictable;

use arrayvec::ArrayVec;
use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x32, u8x32};
use fearless_simd_macros::simd;

use super::{CorruptSketch, HEADER_BYTES, REGISTER_COUNT, Registers, Sketch};

const MAX_VALUE: u8 = 32;
const MAX_VALUE_RUN: usize = 4;
pub const MAX_SHORT_ZERO_RUN: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub value: u8,
    pub len: usize,
}

impl Run {
    /// Returns the run at the start of `bytes`, and its encoded size.
    #[inline]
    fn decode(bytes: &[u8]) -> Option<(Self, usize)> {
        let (first, rest) = bytes.split_first()?;
        if first >> 6 == 1 {
            let len = usize::from(u16::from_be_bytes([first & 63, *rest.first()?])) + 1;
            return Some((Self { value: 0, len }, 2));
        }
        // Short zero runs and value runs alternate irregularly, so a branch would be mispredicted.
        let (value, len_mask) = select_unpredictable(first >> 7 == 1, ((first >> 2 & 31) + 1, 3), (0, 63));
        Some((Self { value, len: usize::from(first & len_mask) + 1 }, 1))
    }

    pub(super) fn encode(self) -> impl Iterator<Item = u8> {
        let [high, low] = (self.len.saturating_sub(1) as u16).to_be_bytes();
        let (bytes, count) = match (self.value, self.len) {
            (_, 0) => ([0, 0], 0),
            (0, ..=MAX_SHORT_ZERO_RUN) => ([low, 0], 1),
            (0, _) => ([0x40 | high, low], 2),
            (value, _) => ([0x80 | (value - 1) << 2 | low, 0], 1),
        };
        bytes.into_iter().take(count)
    }
}

pub struct Runs<'a>(pub(super) &'a [u8]);

impl Runs<'_> {
    pub fn get_size_bytes(&self) -> usize {
        self.0.len()
    }

    /// Sets each of `registers` to the maximum of itself and its run's value.
    pub(super) fn merge_into(self, registers: &mut Registers) -> Result<(), CorruptSketch> {
        let mut index = 0;
        for run in self {
            let covered = registers.get_mut(index..index + run.len).ok_or(CorruptSketch)?;
            covered[0] = covered[0].max(run.value);
            // Nearly all value runs have one register, and a zero run changes nothing.
            if usize::from(run.value) * (run.len - 1) > 0 {
                covered.iter_mut().for_each(|register| *register = run.value.max(*register));
            }
            index += run.len;
        }
        if index == REGISTER_COUNT { Ok(()) } else { Err(CorruptSketch) }
    }
}

impl Iterator for Runs<'_> {
    type Item = Run;

    #[inline]
    fn next(&mut self) -> Option<Run> {
        let (run, size) = Run::decode(self.0)?;
        self.0 = &self.0[size..];
        Some(run)
    }
}

/// The start of a run. It allows updates at ascending register indexes in one pass.
#[derive(Clone, Copy)]
pub(super) struct RunCursor {
    offset: usize,
    register: usize,
}

impl Default for RunCursor {
    fn default() -> Self {
        Self { offset: HEADER_BYTES, register: 0 }
    }
}

/// Advances `cursor` by blocks of 32 bytes, to a run that ends at or before the register at `index`.
#[simd]
fn skip_blocks<S: Simd>(simd: S, sketch: &[u8], mut cursor: RunCursor, index: usize) -> RunCursor {
    const ODD_BITS: u64 = 0xaaaa_aaaa_aaaa_aaaa;
    while let Some((block, &[next_byte, ..])) = sketch[cursor.offset..].split_first_chunk() {
        let bytes = u8x32::load_array_ref(simd, block);
        // The second byte of a long run can have any prefix. Among consecutive bytes with the prefix 01, first and
        // second bytes alternate, and the borrow of a subtraction finds their parity.
        let prefixed_bits = (bytes & 0xc0).simd_eq(0x40).to_bitmask();
        let parity_bits = ((prefixed_bits << 1 | ODD_BITS) - prefixed_bits) ^ ODD_BITS;
        let second_byte_bits = (parity_bits & prefixed_bits) << 1;
        let is_first_byte = mask8x32::from_bitmask(simd, second_byte_bits >> 1);
        let is_second_byte = mask8x32::from_bitmask(simd, second_byte_bits);

        let zeros = u8x32::splat(simd, 0);
        let short_lens = bytes.simd_ge(0x80).select(bytes & 3, bytes & 63);
        let low_lens = is_second_byte.select(bytes, is_first_byte.select(zeros, short_lens) + 1);
        let high_lens = is_first_byte.select(bytes & 63, zeros);
        let straddling_byte_count = (second_byte_bits >> 32) as usize;
        let len = usize::from(low_lens.pairwise_widening_add().reduce_sum())
            + (usize::from(high_lens.pairwise_widening_add().reduce_sum()) << 8)
            + straddling_byte_count * usize::from(next_byte);
        let next = RunCursor {
            offset: cursor.offset + block.len() + straddling_byte_count,
            register: cursor.register + len,
        };
        match Run::decode(&sketch[next.offset..]) {
            Some((run, _)) if next.register + run.len <= index => cursor = next,
            _ => break,
        }
    }
    cursor
}

/// Increases the register at `index`, which must be at or after `cursor`, to `value`, and leaves `cursor` on the
/// preceding run. Returns whether the register changed, or `None` if the sketch must first become dense.
pub(super) fn update_register(
    sketch: &mut Vec<u8>,
    cursor: &mut RunCursor,
    index: usize,
    value: u8,
    max_bytes: usize,
) -> Result<Option<bool>, CorruptSketch> {
    if value > MAX_VALUE {
        return Ok(None);
    }
    *cursor = dispatch!(Level::new(), simd => skip_blocks(simd, sketch, *cursor, index));
    let mut current = *cursor;
    let (run, size) = loop {
        let (run, size) = Run::decode(&sketch[current.offset..]).ok_or(CorruptSketch)?;
        if index < current.register + run.len {
            break (run, size);
        }
        (*cursor, current) =
            (current, RunCursor { offset: current.offset + size, register: current.register + run.len });
    };
    if run.value >= value {
        return Ok(Some(false));
    }
    let prefix_len = index - current.register;
    let new_runs =
        [Run { len: prefix_len, ..run }, Run { value, len: 1 }, Run { len: run.len - prefix_len - 1, ..run }];
    let encoded: ArrayVec<u8, 5> = new_runs.into_iter().flat_map(Run::encode).collect();
    if encoded.len() > size && sketch.len() + encoded.len() - size > max_bytes {
        return Ok(None);
    }
    sketch.splice(current.offset..current.offset + size, encoded);
    merge_runs(sketch, cursor.offset);
    Ok(Some(true))
}

/// Increases the registers of `sketch` to `registers`. Returns `false` if the sketch must become dense.
pub(super) fn increase_registers(
    sketch: &mut Vec<u8>,
    registers: &Registers,
    max_bytes: usize,
) -> Result<bool, CorruptSketch> {
    const BLOCK_LEN: usize = 64;
    let (old_registers, mut cursor) = (Sketch(sketch).decode_registers()?, RunCursor::default());
    let blocks = old_registers.as_chunks::<BLOCK_LEN>().0.iter().zip(registers.as_chunks().0);
    for (block_index, _) in blocks.enumerate().filter(|(_, (old, new))| old != new) {
        for index in (block_index * BLOCK_LEN..).take(BLOCK_LEN) {
            if registers[index] > old_registers[index]
                && update_register(sketch, &mut cursor, index, registers[index], max_bytes)?.is_none()
            {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Merges adjacent runs of equal value among the five runs from `offset`, which an update can affect.
fn merge_runs(sketch: &mut Vec<u8>, mut offset: usize) {
    for _ in 0..5 {
        let Some((run, size)) = Run::decode(&sketch[offset..]) else { return };
        match Run::decode(&sketch[offset + size..]) {
            Some((next, _))
                if run.value > 0 && next.value == run.value && run.len + next.len <= MAX_VALUE_RUN =>
            {
                sketch.splice(offset..offset + 2, Run { len: run.len + next.len, ..run }.encode());
            }
            _ => offset += size,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::list_simd_levels;

    #[test]
    fn skipping_blocks_matches_decoding_each_run() {
        let mut rng = fastrand::Rng::with_seed(1);
        for level in list_simd_levels() {
            for _ in 0..1000 {
                let sketch: Vec<_> =
                    (0..300).map(|_| if rng.bool() { rng.u8(..) } else { rng.u8(0x40..0x44) }).collect();
                let (index, mut expected) = (rng.usize(..200_000), RunCursor::default());
                let cursor =
                    dispatch!(level, simd => skip_blocks(simd, &sketch, RunCursor::default(), index));
                while let Some((run, size)) = Run::decode(&sketch[expected.offset..])
                    && expected.register + run.len <= index
                {
                    assert!(
                        expected.offset != cursor.offset || expected.register == cursor.register,
                        "{level:?}"
                    );
                    assert!(
                        !(expected.offset + 1..expected.offset + size).contains(&cursor.offset),
                        "{level:?}"
                    );
                    expected =
                        RunCursor { offset: expected.offset + size, register: expected.register + run.len };
                }
                assert!(cursor.offset < expected.offset || cursor.offset == HEADER_BYTES, "{level:?}");
                assert!(expected.offset - cursor.offset <= 35, "{level:?}");
            }
        }
    }
}
