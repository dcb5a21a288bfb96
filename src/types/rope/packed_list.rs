//! A sequence of byte strings that can be read from either end, with one byte of overhead for each short item.
//!
//! ```text
//! link | item | link | item | link
//! ```
//!
//! An item's *tag* encodes its length, and a link is the XOR of the tags on its two sides. An iterator stores the
//! tag of the previous item (0 at an end), so the link gives it the next tag. The length of a long item does not
//! fit in the tag, so a length *extension* is stored on both sides of the item. A tag can also mark an item as an
//! integer in binary.

use std::borrow::Cow;
use std::iter;

use crate::types::item::{Item, MAX_INTEGER_BYTES};
use crate::types::packed;

/// A smaller tag is a length. From this value, the tag holds the length of an integer, minus one.
const INTEGER_TAG: u8 = MEDIUM_TAG - MAX_INTEGER_BYTES as u8;
/// From this value, the tag holds the high byte of the length, and the extension holds the low byte.
const MEDIUM_TAG: u8 = 224;
/// The extension holds the whole length.
const LONG_TAG: u8 = u8::MAX;

const RUN_LEN: usize = 8;
const MAX_COUNTED_ITEMS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Front,
    Back,
}

impl End {
    pub fn opposite(self) -> Self {
        if self == Self::Front { Self::Back } else { Self::Front }
    }
}

#[inline]
pub fn encode_tag(len: usize) -> u8 {
    if len < usize::from(INTEGER_TAG) {
        len as u8
    } else {
        (usize::from(MEDIUM_TAG) + (len >> 8)).min(LONG_TAG.into()) as u8
    }
}

#[inline]
pub fn encode_item_tag(item: Item) -> u8 {
    let len = item.get_stored_bytes();
    if item.is_integer() { INTEGER_TAG + (len - 1) as u8 } else { encode_tag(len) }
}

#[inline]
fn get_extension_bytes(tag: u8) -> usize {
    match tag {
        ..MEDIUM_TAG => 0,
        LONG_TAG => 4,
        _ => 1,
    }
}

/// `tag` must be at least `INTEGER_TAG`.
#[inline]
fn decode_item_len(tag: u8, extension: &[u8]) -> usize {
    match *extension {
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]) as usize,
        [low] => usize::from(tag - MEDIUM_TAG) << 8 | usize::from(low),
        _ => usize::from(tag - INTEGER_TAG) + 1,
    }
}

/// Returns the bytes that an item of `len` bytes adds to a list: the item, its extensions and a link.
#[inline]
pub fn get_encoded_bytes(len: usize) -> usize {
    len + 2 * get_extension_bytes(encode_tag(len)) + 1
}

/// Writes the extensions into `space`, the bytes between two links, and returns the slice for the item.
#[inline]
pub fn write_extensions(space: &mut [u8], len: usize) -> &mut [u8] {
    let width = (space.len() - len) / 2;
    if width > 0 {
        let extension = &u32::try_from(len).expect("len is under 4 GiB").to_le_bytes()[..width];
        space[..width].copy_from_slice(extension);
        space[width + len..].copy_from_slice(extension);
    }
    &mut space[width..width + len]
}

/// A complete packed list with its item count. An empty list may have no link.
#[derive(Clone, Copy, Debug, Default)]
pub struct PackedList<'a> {
    pub bytes: &'a [u8],
    pub len: usize,
}

impl<'a> PackedList<'a> {
    /// The inverse of [`encode`](Self::encode).
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Self {
        match *bytes {
            [LONG_TAG, len, ref bytes @ ..] => Self { bytes, len: len.into() },
            _ => Self { bytes, len: Self { bytes, len: 0 }.iter_items().count() },
        }
    }

    /// Returns the list as a byte string, if it is small enough for a record. Unless counting its items is fast, the
    /// count precedes them, after a tag that no item of such a list can have.
    #[inline]
    pub fn encode(self) -> Option<Cow<'a, [u8]>> {
        match self.len {
            _ if self.bytes.len() > packed::MAX_BYTES => None,
            ..=MAX_COUNTED_ITEMS => Some(self.bytes.into()),
            len => Some([&[LONG_TAG, u8::try_from(len).ok()?], self.bytes].concat().into()),
        }
    }

    #[inline]
    pub fn iter_items(self) -> ItemIter<'a> {
        ItemIter { bytes: self.bytes, tag_before: 0, tag_after: 0 }
    }

    /// Returns the first `count` items, and the remaining items.
    #[inline]
    pub fn split_at(self, count: usize) -> (ItemIter<'a>, ItemIter<'a>) {
        let (from, step_count) =
            if count <= self.len / 2 { (End::Front, count) } else { (End::Back, self.len - count) };
        let mut rest = self.iter_items();
        for _ in 0..step_count / RUN_LEN {
            if !rest.try_skip_run(from) {
                (0..RUN_LEN).for_each(|_| _ = rest.next_from(from));
            }
        }
        (0..step_count % RUN_LEN).for_each(|_| _ = rest.next_from(from));
        self.iter_items().split_at_remainder(rest, from)
    }
}

/// A range of a packed list, from one link to another.
#[derive(Clone, Copy, Debug, Default)]
pub struct ItemIter<'a> {
    bytes: &'a [u8],
    tag_before: u8,
    tag_after: u8,
}

impl<'a> ItemIter<'a> {
    #[inline(always)]
    pub fn next_from(&mut self, end: End) -> Option<&'a [u8]> {
        if end == End::Front { self.next() } else { self.next_back() }
    }

    /// Skips [`RUN_LEN`] items, which must exist, if all have the previous item's tag. Their links are then zero and
    /// evenly spaced, so no load depends on another.
    #[inline(always)]
    fn try_skip_run(&mut self, from: End) -> bool {
        let tag = if from == End::Front { self.tag_before } else { self.tag_after };
        let stride = 1 + match tag {
            ..INTEGER_TAG => usize::from(tag),
            INTEGER_TAG..MEDIUM_TAG => decode_item_len(tag, &[]),
            _ => return false,
        };
        let Some(rest_len) = self.bytes.len().checked_sub(RUN_LEN * stride) else { return false };
        let (links, rest) = match from {
            End::Front => self.bytes.split_at(RUN_LEN * stride),
            End::Back => (&self.bytes[rest_len + stride - 1..], &self.bytes[..rest_len]),
        };
        let is_run = (0..RUN_LEN).fold(0, |bits, index| bits | links[index * stride]) == 0;
        if is_run {
            self.bytes = rest;
        }
        is_run
    }

    /// As [`next_from`](Self::next_from), and decodes an integer.
    #[inline(always)]
    pub fn decode_next_from(&mut self, end: End) -> Option<Item<'a>> {
        let bytes = self.next_from(end)?;
        let tag = if end == End::Front { self.tag_before } else { self.tag_after };
        Some(Item::decode(bytes, (INTEGER_TAG..MEDIUM_TAG).contains(&tag)))
    }

    #[inline]
    pub fn decode_from(mut self, from: End) -> impl Iterator<Item = Item<'a>> {
        iter::from_fn(move || self.decode_next_from(from))
    }

    /// Returns the leading items that satisfy `predicate`, and the remaining items. The search starts at the end
    /// `from`.
    #[inline]
    pub fn partition(self, from: End, predicate: impl Fn(&[u8]) -> bool) -> (Self, Self) {
        let (mut rest, mut lookahead) = (self, self);
        while lookahead.next_from(from).is_some_and(|item| predicate(item) == (from == End::Front)) {
            rest = lookahead;
        }
        self.split_at_remainder(rest, from)
    }

    /// Returns the offset of the last link, and the tags on its two sides.
    #[inline]
    pub(super) fn get_last_link(self) -> (usize, u8, u8) {
        let offset = self.bytes.len() - 1;
        (offset, self.bytes[offset] ^ self.tag_after, self.tag_after)
    }

    /// Splits at the position of an iterator that started at the end `from` and has `rest` remaining.
    #[inline]
    fn split_at_remainder(self, rest: Self, from: End) -> (Self, Self) {
        match (rest.bytes, from) {
            ([], _) => (self, self),
            ([link, ..], End::Front) => {
                let bytes = &self.bytes[..=self.bytes.len() - rest.bytes.len()];
                (Self { bytes, tag_after: link ^ rest.tag_before, ..self }, rest)
            }
            ([.., link], End::Back) => {
                let bytes = &self.bytes[rest.bytes.len() - 1..];
                (rest, Self { bytes, tag_before: link ^ rest.tag_after, ..self })
            }
        }
    }
}

impl<'a> Iterator for ItemIter<'a> {
    type Item = &'a [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'a [u8]> {
        let (link, rest) = self.bytes.split_first().filter(|(_, rest)| !rest.is_empty())?;
        let tag = link ^ self.tag_before;
        if tag < INTEGER_TAG {
            let (item, rest) = rest.split_at(tag.into());
            (self.bytes, self.tag_before) = (rest, tag);
            return Some(item);
        }
        let (extension, rest) = rest.split_at(get_extension_bytes(tag));
        let (item, rest) = rest.split_at(decode_item_len(tag, extension));
        (self.bytes, self.tag_before) = (&rest[extension.len()..], tag);
        Some(item)
    }
}

impl<'a> DoubleEndedIterator for ItemIter<'a> {
    #[inline(always)]
    fn next_back(&mut self) -> Option<&'a [u8]> {
        let (link, rest) = self.bytes.split_last().filter(|(_, rest)| !rest.is_empty())?;
        let tag = link ^ self.tag_after;
        if tag < INTEGER_TAG {
            let (rest, item) = rest.split_at(rest.len() - usize::from(tag));
            (self.bytes, self.tag_after) = (rest, tag);
            return Some(item);
        }
        let (rest, extension) = rest.split_at(rest.len() - get_extension_bytes(tag));
        let (rest, item) = rest.split_at(rest.len() - decode_item_len(tag, extension));
        (self.bytes, self.tag_after) = (&rest[..rest.len() - extension.len()], tag);
        Some(item)
    }
}
