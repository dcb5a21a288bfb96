//! A small set of integers: a sorted array whose element width is that of the widest integer.
//!
//! ```text
//! integer | integer | ... | width | 0 | 0
//! ```
//!
//! A packed table ends with its counts, which are not zero, so the suffix identifies the encoding.

use std::cmp::Ordering;

use crate::types::item::{decode_integer, encode_integer, get_integer_bytes};
use crate::types::packed::splice_bytes;

/// Redis's default limit. It bounds the bytes that an insertion moves.
pub const MAX_LEN: usize = 512;
const TRAILER_BYTES: usize = 3;
pub const EMPTY: [u8; TRAILER_BYTES] = [1, 0, 0];

#[derive(Clone, Copy, Debug)]
pub struct IntSet<'a> {
    width: usize,
    array: &'a [u8],
}

impl<'a> IntSet<'a> {
    #[inline]
    pub fn is_encoding_of(bytes: &[u8]) -> bool {
        bytes.ends_with(&[0, 0])
    }

    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        let (array, trailer) = bytes.split_at(bytes.len() - TRAILER_BYTES);
        Self { width: trailer[0].into(), array }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.array.len() / self.width
    }

    #[inline]
    pub fn get(self, index: usize) -> i64 {
        decode_integer(&self.array[index * self.width..][..self.width])
    }

    pub fn iter(self) -> impl Iterator<Item = i64> + use<'a> {
        (0..self.len()).map(move |index| self.get(index))
    }

    /// As [`slice::binary_search`].
    pub fn binary_search(self, number: i64) -> Result<usize, usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.get(middle).cmp(&number) {
                Ordering::Less => low = middle + 1,
                Ordering::Equal => return Ok(middle),
                Ordering::Greater => high = middle,
            }
        }
        Err(low)
    }
}

/// Inserts `number` at the `index` returned by [`IntSet::binary_search`].
pub fn insert(bytes: &mut Vec<u8>, index: usize, number: i64) {
    let old_set = IntSet::new(bytes);
    let width = old_set.width.max(get_integer_bytes(number));
    if width > old_set.width {
        let mut wider = vec![0; old_set.len() * width];
        wider.chunks_mut(width).zip(old_set.iter()).for_each(|(space, old)| encode_integer(old, space));
        wider.extend([width as u8, 0, 0]);
        *bytes = wider;
    }
    encode_integer(number, splice_bytes(bytes, index * width..index * width, width));
}

/// Returns whether `number` was in the set.
pub fn remove(bytes: &mut Vec<u8>, number: i64) -> bool {
    let integers = IntSet::new(bytes);
    let Ok(index) = integers.binary_search(number) else { return false };
    let offset = index * integers.width;
    bytes.drain(offset..offset + integers.width);
    true
}
