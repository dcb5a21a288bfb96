//! The encodings in which Redis packs a small collection into one string. Each is parsed into a flat list of items.

use super::input::RdbInput;
use super::listpack;
use crate::storage::CorruptionError;
use crate::types::set::Member;

pub type CompactItems<'a> = Vec<Member<'a>>;

pub const END: u8 = 255;
/// Stored instead of a count that does not fit in 16 bits.
pub const UNKNOWN_COUNT: usize = u16::MAX as usize;

#[derive(Clone, Copy)]
pub enum CompactEncoding {
    Listpack,
    Ziplist,
    Zipmap,
    Intset,
}

impl CompactEncoding {
    /// Reads a string in this encoding and passes its items to `build`, which may return an error message.
    pub fn read_items<T>(
        self,
        input: &mut RdbInput,
        build: impl FnOnce(&[Member]) -> Result<T, &'static str>,
    ) -> Result<T, CorruptionError> {
        let (offset, bytes) = (input.get_offset(), input.read_string()?);
        let items = match self {
            Self::Listpack => listpack::parse_listpack(&bytes).ok_or("a listpack is malformed"),
            Self::Ziplist => parse_ziplist(&bytes).ok_or("a ziplist is malformed"),
            Self::Zipmap => parse_zipmap(&bytes).ok_or("a zipmap is malformed"),
            Self::Intset => parse_intset(&bytes).ok_or("an intset is malformed"),
        };
        items.and_then(|items| build(&items)).map_err(|cause| CorruptionError { offset, cause: cause.into() })
    }
}

/// Reads a little-endian integer of `width` bytes, from 1 to 8.
#[inline]
pub fn read_unsigned(rest: &mut &[u8], width: usize) -> Option<usize> {
    Some(rest.split_off(..width)?.iter().rfold(0, |high, &byte| high << 8 | usize::from(byte)))
}

#[inline]
pub fn read_signed(rest: &mut &[u8], width: usize) -> Option<i64> {
    let unused_bits = 64 - 8 * width;
    Some((read_unsigned(rest, width)? as i64) << unused_bits >> unused_bits)
}

#[inline]
pub fn read_string<'a>(rest: &mut &'a [u8], len: usize) -> Option<Member<'a>> {
    rest.split_off(..len).map(Member::Stored)
}

/// Reads a length: one byte, or the byte 254 followed by four bytes.
fn read_length(rest: &mut &[u8]) -> Option<usize> {
    match *rest.split_off_first()? {
        END => None,
        254 => read_unsigned(rest, 4),
        short => Some(short.into()),
    }
}

/// ```text
/// ziplist:  size (4 bytes) | offset of the last item (4) | count (2) | item ... | 255
/// item:     size of the previous item | encoding, with a length or an integer | string
/// ```
fn parse_ziplist(bytes: &[u8]) -> Option<CompactItems<'_>> {
    let mut rest = bytes.strip_suffix(&[END])?;
    let (size, _, count) =
        (read_unsigned(&mut rest, 4)?, read_unsigned(&mut rest, 4)?, read_unsigned(&mut rest, 2)?);
    let (mut items, mut previous_size) = (Vec::new(), 0);
    while !rest.is_empty() {
        let remaining_len = rest.len();
        read_length(&mut rest).filter(|&size| size == previous_size)?;
        items.push(parse_ziplist_item(&mut rest)?);
        previous_size = remaining_len - rest.len();
    }
    (size == bytes.len() && (count == items.len() || count == UNKNOWN_COUNT)).then_some(items)
}

fn parse_ziplist_item<'a>(rest: &mut &'a [u8]) -> Option<Member<'a>> {
    let encoding = *rest.split_off_first()?;
    let len = match encoding {
        ..0x40 => encoding.into(),
        0x40..0x80 => usize::from(encoding & 0x3f) << 8 | read_unsigned(rest, 1)?,
        0x80..0xc0 => (read_unsigned(rest, 4)? as u32).swap_bytes() as usize,
        0xf1..=0xfd => return Some(i64::from(encoding - 0xf1).into()),
        _ => {
            let widths = [(0xfe, 1), (0xc0, 2), (0xf0, 3), (0xd0, 4), (0xe0, 8)];
            let (_, width) = widths.into_iter().find(|&(candidate, _)| candidate == encoding)?;
            return read_signed(rest, width).map(Member::from);
        }
    };
    read_string(rest, len)
}

/// ```text
/// zipmap:  count (1 byte) | pair ... | 255
/// pair:    length | field | length | spare length (1 byte) | value | spare bytes
/// ```
fn parse_zipmap(bytes: &[u8]) -> Option<CompactItems<'_>> {
    let mut rest = bytes.strip_suffix(&[END])?;
    let (count, mut items) = (read_unsigned(&mut rest, 1)?, Vec::new());
    while !rest.is_empty() {
        let field_len = read_length(&mut rest)?;
        items.push(read_string(&mut rest, field_len)?);
        let (value_len, spare_len) = (read_length(&mut rest)?, read_unsigned(&mut rest, 1)?);
        items.push(read_string(&mut rest, value_len)?);
        rest.split_off(..spare_len)?;
    }
    (count >= 254 || 2 * count == items.len()).then_some(items)
}

/// ```text
/// intset:  width (4 bytes) | count (4 bytes) | integer ...
/// ```
fn parse_intset(mut rest: &[u8]) -> Option<CompactItems<'_>> {
    let (width, count) = (read_unsigned(&mut rest, 4)?, read_unsigned(&mut rest, 4)?);
    if !matches!(width, 2 | 4 | 8) || rest.len() != width * count {
        return None;
    }
    (0..count).map(|_| read_signed(&mut rest, width).map(Member::from)).collect()
}
