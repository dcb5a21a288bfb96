//! The 64-bit words that make up a slot.
//!
//! ```text
//! form (2 bits) | fingerprint (8 bits) | payload (54 bits)
//! ```
//!
//! The words with the same fingerprint form an *item*: the readers of the tracked entries whose keys have that slot
//! and fingerprint. An item nearly always has one entry and one word.

use super::Handle;

const PAYLOAD_BITS: u32 = 54;
const PAYLOAD_MASK: u64 = (1 << PAYLOAD_BITS) - 1;
const FORM_MASK: u64 = 3 << 62;

/// Bit `n` of the payload represents handle `n`.
const BITMAP: u64 = 1 << 62;
/// The payload has up to three fields, each a handle plus one.
const HANDLE_LIST: u64 = 2 << 62;
/// Counts one more entry that shares the item.
const SHARER: u64 = 3 << 62;

/// Form 0, with a payload that differs from `EMPTY` and `SPILLED`.
const SET_MARKER: u64 = 2;

const FIELD_BITS: u32 = PAYLOAD_BITS / 3;
const FIELD_MASK: u64 = (1 << FIELD_BITS) - 1;

/// The exclusive upper bound of a handle.
pub const MAX_HANDLES: usize = FIELD_MASK as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotWord(pub u64);

impl SlotWord {
    pub const EMPTY: Self = Self(0);
    /// Marks a slot in the array whose words are in the spill table.
    pub const SPILLED: Self = Self(1);

    #[inline]
    pub fn without_readers(fingerprint: u8) -> Self {
        Self(BITMAP | u64::from(fingerprint) << PAYLOAD_BITS)
    }

    pub fn new_sharer(fingerprint: u8) -> Self {
        Self(SHARER | u64::from(fingerprint) << PAYLOAD_BITS)
    }

    /// The only word of an item whose readers are in a [set](super::reader_sets).
    pub fn new_set_marker(fingerprint: u8) -> Self {
        Self(SET_MARKER | u64::from(fingerprint) << PAYLOAD_BITS)
    }

    /// Returns the fingerprint if this word is a [set marker](Self::new_set_marker).
    pub fn get_marked_fingerprint(self) -> Option<u8> {
        (self.0 & (FORM_MASK | PAYLOAD_MASK) == SET_MARKER).then_some((self.0 >> PAYLOAD_BITS) as u8)
    }

    /// Whether this word holds readers for `fingerprint`.
    #[inline]
    pub fn is_reader_list_for(self, fingerprint: u8) -> bool {
        matches!(self.0 & FORM_MASK, BITMAP | HANDLE_LIST) && (self.0 >> PAYLOAD_BITS) as u8 == fingerprint
    }

    #[inline]
    pub fn iter_readers(self) -> impl Iterator<Item = Handle> {
        let form = self.0 & FORM_MASK;
        let mut remaining_bits = if matches!(form, BITMAP | HANDLE_LIST) { self.0 & PAYLOAD_MASK } else { 0 };
        std::iter::from_fn(move || {
            let handle = match (remaining_bits, form) {
                (0, _) => return None,
                (_, BITMAP) => remaining_bits.trailing_zeros(),
                _ => (remaining_bits & FIELD_MASK) as u32 - 1,
            };
            remaining_bits = if form == BITMAP {
                remaining_bits & (remaining_bits - 1)
            } else {
                remaining_bits >> FIELD_BITS
            };
            Some(Handle(handle))
        })
    }

    /// The word must be a [reader list](Self::is_reader_list_for).
    #[inline]
    pub fn contains(self, Handle(reader): Handle) -> bool {
        if self.0 & FORM_MASK == BITMAP {
            return reader < PAYLOAD_BITS && self.0 >> reader & 1 != 0;
        }
        (0..3).any(|field| self.0 >> (field * FIELD_BITS) & FIELD_MASK == u64::from(reader) + 1)
    }

    /// Returns the word with `reader` added, or `None` if the word is full.
    #[inline]
    pub fn with_reader(self, reader: Handle) -> Option<Self> {
        if self.0 & FORM_MASK == BITMAP && reader.0 < PAYLOAD_BITS {
            return Some(Self(self.0 | 1 << reader.0));
        }
        if self.iter_readers().nth(2).is_some() {
            return None;
        }
        let fields = self
            .iter_readers()
            .chain([reader])
            .fold(0, |fields, existing| fields << FIELD_BITS | u64::from(existing.0 + 1));
        Some(Self(HANDLE_LIST | self.0 & !FORM_MASK & !PAYLOAD_MASK | fields))
    }

    pub fn retain(self, mut keep: impl FnMut(Handle) -> bool) -> Self {
        if !matches!(self.0 & FORM_MASK, BITMAP | HANDLE_LIST) {
            return self;
        }
        let empty_word = Self(BITMAP | self.0 & !FORM_MASK & !PAYLOAD_MASK);
        self.iter_readers()
            .filter(|&reader| keep(reader))
            .fold(empty_word, |word, reader| word.with_reader(reader).expect("a subset of the readers fits"))
    }
}
