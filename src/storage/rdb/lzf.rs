//! LZF decompression. The input consists of literal runs and back-references to earlier output.

/// A 3-byte back-reference expands to at most 264 bytes.
pub const MAX_EXPANSION: usize = 88;

/// Appends exactly `len` bytes to `out`, or returns `None`.
pub fn decompress(mut input: &[u8], len: usize, out: &mut Vec<u8>) -> Option<()> {
    let (start, end) = (out.len(), out.len() + len);
    out.reserve(len);
    while let Some(control) = input.split_off_first().map(|&control| usize::from(control)) {
        let (mut copy_len, low_bits) = (control >> 5, control & 31);
        if copy_len == 0 {
            out.extend_from_slice(input.split_off(..=low_bits).filter(|run| out.len() + run.len() <= end)?);
            continue;
        }
        if copy_len == 7 {
            copy_len += usize::from(*input.split_off_first()?);
        }
        let distance = (low_bits << 8 | usize::from(*input.split_off_first()?)) + 1;
        let source_offset =
            out.len().checked_sub(distance).filter(|&source_offset| source_offset >= start)?;
        let copy_end = Some(out.len() + copy_len + 2).filter(|&copy_end| copy_end <= end)?;
        // A back-reference may overlap its own output, which repeats the pattern.
        while out.len() < copy_end {
            out.extend_from_within(source_offset..out.len().min(source_offset + copy_end - out.len()));
        }
    }
    (out.len() == end).then_some(())
}
