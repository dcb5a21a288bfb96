//! Listpacks, Redis's encoding for stream entries since version 5, and for small collections since version 7.
//!
//! ```text
//! listpack:  size (4 bytes) | count (2 bytes) | item ... | 255
//! item:      encoding, with a length or an integer | string | back length (the size of both)
//! ```

use arrayvec::ArrayVec;

use super::compact::{CompactItems, END, UNKNOWN_COUNT, read_signed, read_string, read_unsigned};
use crate::types::set::Member;

const HEADER_BYTES: usize = 6;
/// For a smaller item, the back length is a single byte.
const SHORT_ITEM_BYTES: usize = 128;
const STRING_6: u8 = 0x80;
const INTEGER_13: u8 = 0xc0;
const STRING_12: u8 = 0xe0;
const STRING_32: u8 = 0xf0;
/// The encodings of the wider integers follow this one consecutively.
const INTEGER_16: u8 = 0xf1;
const INTEGER_WIDTHS: [usize; 4] = [2, 3, 4, 8];

pub fn parse_listpack(bytes: &[u8]) -> Option<CompactItems<'_>> {
    let mut rest = bytes.strip_suffix(&[END])?;
    let (size, count) = (read_unsigned(&mut rest, 4)?, read_unsigned(&mut rest, 2)?);
    let mut items = Vec::with_capacity(count.min(rest.len()));
    while !rest.is_empty() {
        let remaining_len = rest.len();
        items.push(parse_item(&mut rest)?);
        rest = skip_back_length(rest, remaining_len - rest.len())?;
    }
    (size == bytes.len() && (count == items.len() || count == UNKNOWN_COUNT)).then_some(items)
}

#[inline]
fn parse_item<'a>(rest: &mut &'a [u8]) -> Option<Member<'a>> {
    let encoding = *rest.split_off_first()?;
    let len = match encoding {
        ..STRING_6 => return Some(i64::from(encoding).into()),
        STRING_6..INTEGER_13 => usize::from(encoding - STRING_6),
        INTEGER_13..STRING_12 => {
            let bits = i16::from_be_bytes([encoding, *rest.split_off_first()?]);
            return Some(i64::from(bits << 3 >> 3).into());
        }
        STRING_12..STRING_32 => usize::from(encoding - STRING_12) << 8 | read_unsigned(rest, 1)?,
        STRING_32 => read_unsigned(rest, 4)?,
        _ => {
            return read_signed(rest, *INTEGER_WIDTHS.get(usize::from(encoding - INTEGER_16))?)
                .map(Member::from);
        }
    };
    read_string(rest, len)
}

#[inline]
fn skip_back_length(rest: &[u8], size: usize) -> Option<&[u8]> {
    if size < SHORT_ITEM_BYTES {
        return rest.strip_prefix(&[size as u8]);
    }
    [true, false]
        .into_iter()
        .find_map(|is_padded| rest.strip_prefix(&encode_long_back_length(size, is_padded)[..]))
}

/// Encodes `size` with 7 bits per byte, and the high bit set in all bytes but the first.
///
/// If `size` exactly fills two, three or four bytes, Redis 7.4 adds a padding byte, and Redis 8.8 and Valkey 9.1 do
/// not. Neither reads the other's encoding, and no encoding suits both. Ringside reads both and writes no padding.
fn encode_long_back_length(size: usize, is_padded: bool) -> ArrayVec<u8, 5> {
    let len = ((size + usize::from(is_padded)).ilog2() / 7 + 1).min(5);
    (0..len).rev().map(|index| (size >> (7 * index)) as u8 & 0x7f | u8::from(index + 1 < len) << 7).collect()
}

/// Builds a listpack in a reusable buffer.
#[derive(Default)]
pub struct ListpackBuilder {
    bytes: Vec<u8>,
    count: usize,
}

impl ListpackBuilder {
    pub fn reset(&mut self) {
        self.bytes.resize(HEADER_BYTES, 0);
        self.count = 0;
    }

    pub fn get_item_count(&self) -> usize {
        self.count
    }

    #[inline]
    pub fn push_integer(&mut self, integer: i64) {
        match integer {
            0..128 => self.push(&[integer as u8], &[]),
            -4096..4096 => self.push(&[INTEGER_13 | (integer >> 8) as u8 & 0x1f, integer as u8], &[]),
            _ => {
                let fits = |width: &usize| matches!(integer >> (8 * width - 1), 0 | -1);
                let width_index = INTEGER_WIDTHS.iter().position(fits).expect("an i64 fits in 8 bytes");
                self.push(
                    &[INTEGER_16 + width_index as u8],
                    &integer.to_le_bytes()[..INTEGER_WIDTHS[width_index]],
                );
            }
        }
    }

    #[inline]
    pub fn push_string(&mut self, text: &[u8]) {
        let [a, b, c, d] = (text.len() as u32).to_le_bytes();
        match text.len() {
            ..64 => self.push(&[STRING_6 | a], text),
            64..4096 => self.push(&[STRING_12 | b, a], text),
            _ => self.push(&[STRING_32, a, b, c, d], text),
        }
    }

    #[inline(always)]
    fn push(&mut self, header: &[u8], body: &[u8]) {
        self.bytes.extend_from_slice(header);
        self.bytes.extend_from_slice(body);
        match header.len() + body.len() {
            size @ ..SHORT_ITEM_BYTES => self.bytes.push(size as u8),
            size => self.bytes.extend(encode_long_back_length(size, false)),
        }
        self.count += 1;
    }

    pub fn finish(&mut self) -> &[u8] {
        self.bytes.push(END);
        let (size, count) = (self.bytes.len() as u32, self.count.min(UNKNOWN_COUNT) as u16);
        self.bytes[..4].copy_from_slice(&size.to_le_bytes());
        self.bytes[4..HEADER_BYTES].copy_from_slice(&count.to_le_bytes());
        &self.bytes
    }
}
