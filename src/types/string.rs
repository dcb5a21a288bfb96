//! Strings. A large string is reference-counted, so that a reply can send it without a copy. A write never waits
//! for a slow reader: it copies the string if a reply still references it.

use std::borrow::Cow;
use std::mem;

use bytes::Bytes;

use super::{ValueType, packed};
use crate::sys::block_relocator::BlockRelocator;

/// The minimum length at which a stored string is reference-counted.
pub const MIN_SHARED_BYTES: usize = 16 * 1024;

#[derive(Clone, Debug)]
pub enum Str {
    /// A short string, or a string that is being modified.
    Owned(Vec<u8>),
    Shared(Bytes),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct StrView<'a> {
    pub bytes: &'a [u8],
    /// The same bytes, if the string is reference-counted.
    pub shared: Option<&'a Bytes>,
}

impl StrView<'_> {
    /// Returns the number of bytes that a write must copy first, because a reply still references the string.
    pub fn get_copy_on_write_bytes(self) -> usize {
        self.shared.filter(|shared| !shared.is_unique()).map_or(0, Bytes::len)
    }
}

impl Default for Str {
    fn default() -> Self {
        Self::Owned(Vec::new())
    }
}

impl Str {
    pub fn as_bytes(&self) -> &[u8] {
        self.get_view().bytes
    }

    pub fn get_bytes_mut(&mut self) -> &mut Vec<u8> {
        if let Self::Shared(shared) = self {
            *self = Self::Owned(mem::take(shared).into());
        }
        let Self::Owned(bytes) = self else { unreachable!() };
        bytes
    }

    /// Pads the string with zeros to at least `len` bytes, and returns its bytes.
    pub fn pad_to(&mut self, len: usize) -> &mut [u8] {
        let bytes = self.get_bytes_mut();
        if len > bytes.len() {
            reserve_total(bytes, len);
            bytes.resize(len, 0);
        }
        bytes
    }

    pub fn append(&mut self, tail: &[u8]) {
        let bytes = self.get_bytes_mut();
        reserve_total(bytes, bytes.len() + tail.len());
        bytes.extend_from_slice(tail);
    }
}

/// Grows by at least a quarter: repeated appends take linear time, and waste less memory than doubling.
fn reserve_total(bytes: &mut Vec<u8>, len: usize) {
    if len > bytes.capacity() {
        bytes.reserve_exact(len.max(bytes.len() + bytes.len() / 4) - bytes.len());
    }
}

impl ValueType for Str {
    type View<'a> = StrView<'a>;

    #[inline]
    fn get_view(&self) -> StrView<'_> {
        match self {
            Self::Owned(bytes) => Self::view_packed(bytes),
            Self::Shared(bytes) => StrView { bytes, shared: Some(bytes) },
        }
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> StrView<'_> {
        StrView { bytes, shared: None }
    }

    fn unpack(bytes: &[u8]) -> Self {
        Self::Owned(packed::copy_with_spare_capacity(bytes))
    }

    fn get_packed(&self) -> Option<Cow<'_, [u8]>> {
        Some(self.as_bytes()).filter(|bytes| bytes.len() <= packed::MAX_BYTES).map(Cow::Borrowed)
    }

    fn is_removable(&self) -> bool {
        false
    }

    fn defragment_blocks(&mut self, _: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        match self {
            Self::Owned(bytes) => relocator.visit_vec(bytes),
            Self::Shared(bytes) => relocator.visit_block(bytes.as_ptr().addr(), bytes.len(), || {
                *bytes = Bytes::copy_from_slice(bytes);
                bytes.as_ptr().addr()
            }),
        }
        None
    }

    fn get_size_bytes(&self) -> usize {
        match self {
            Self::Owned(bytes) => bytes.capacity(),
            Self::Shared(bytes) => bytes.len(),
        }
    }

    fn finish_write(&mut self) {
        if let Self::Owned(bytes) = self
            && bytes.len() >= MIN_SHARED_BYTES
        {
            *self = Self::Shared(mem::take(bytes).into());
        }
    }
}
