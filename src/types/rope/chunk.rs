//! A [`PackedList`] in its own allocation, with spare capacity at both ends.

use std::ops::Range;

use super::packed_list::{self, End, PackedList};
use crate::sys::alloc;
use crate::sys::block_relocator::BlockRelocator;
use crate::sys::memory::prefetch;
use crate::types::{Item, packed};

/// The data that a chunk's owner stores beside the items.
pub trait ChunkMetadata: Clone + Default {
    fn get_heap_bytes(&self) -> usize;
}

impl ChunkMetadata for () {
    fn get_heap_bytes(&self) -> usize {
        0
    }
}

/// The spare capacity that a chunk allocates when it grows.
#[derive(Clone, Copy)]
pub struct GrowthPolicy {
    pub spare_bytes: usize,
    /// No spare capacity is allocated beyond this total size.
    pub max_bytes: usize,
}

#[derive(Debug, Default)]
pub struct Chunk<L> {
    /// The packed list is `buffer[start..]`.
    buffer: Vec<u8>,
    start: u32,
    len: u32,
    pub metadata: L,
}

impl<L> Chunk<L> {
    pub fn defragment_block(&mut self, relocator: &mut BlockRelocator) {
        relocator.visit_vec(&mut self.buffer);
    }
}

/// A clone has the same capacity, so that the rope's cached total size stays correct.
impl<L: ChunkMetadata> Clone for Chunk<L> {
    fn clone(&self) -> Self {
        let mut buffer = Vec::with_capacity(self.buffer.capacity());
        buffer.extend_from_slice(&self.buffer);
        Self { buffer, metadata: self.metadata.clone(), ..*self }
    }
}

impl<L: ChunkMetadata> Chunk<L> {
    pub fn new(metadata: L) -> Self {
        Self { metadata, ..Self::default() }
    }

    pub fn from_packed_list(packed_list: PackedList, metadata: L) -> Self {
        Self {
            buffer: packed::copy_with_spare_capacity(packed_list.bytes),
            start: 0,
            len: packed_list.len as u32,
            metadata,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline]
    pub fn as_packed_list(&self) -> PackedList<'_> {
        PackedList { bytes: &self.buffer[self.start as usize..], len: self.len() }
    }

    #[inline]
    pub fn get_used_bytes(&self) -> usize {
        self.buffer.len() - self.start as usize
    }

    /// Returns 0 for a chunk that has never held an item.
    #[inline]
    pub(super) fn get_size_bytes(&self) -> usize {
        self.buffer.capacity() + self.metadata.get_heap_bytes()
    }

    /// Prefetches the memory that a push at `end`, or a read of a few items at `end`, accesses.
    #[inline]
    pub(super) fn prefetch(&self, end: End) {
        let edge = if end == End::Front { self.start as usize } else { self.buffer.len() };
        let edge = self.buffer.as_ptr().wrapping_add(edge);
        let offsets = if end == End::Front { [-32, 32, 96] } else { [31, -33, -97] };
        offsets.into_iter().for_each(|offset| prefetch(edge.wrapping_offset(offset)));
    }

    /// Inserts an item of `len` bytes before the item at `index`, and returns its bytes for the caller to fill.
    #[inline]
    pub fn insert(&mut self, index: usize, len: usize, growth: GrowthPolicy) -> &mut [u8] {
        self.insert_tagged(index, packed_list::encode_tag(len), len, growth)
    }

    /// Inserts `item` before the item at `index`.
    #[inline]
    pub fn insert_item(&mut self, index: usize, item: Item, growth: GrowthPolicy) {
        item.encode(self.insert_tagged(
            index,
            packed_list::encode_item_tag(item),
            item.get_stored_bytes(),
            growth,
        ));
    }

    #[inline]
    fn insert_tagged(&mut self, index: usize, tag: u8, len: usize, growth: GrowthPolicy) -> &mut [u8] {
        let added_bytes = packed_list::get_encoded_bytes(len);
        if self.buffer.is_empty() {
            self.reserve_at(End::Back, 1 + added_bytes, growth);
            self.buffer.push(0);
        }
        let (offset, tag_before, tag_after) = self.as_packed_list().split_at(index).0.get_last_link();
        if index == 0 && !self.is_empty() {
            self.reserve_at(End::Front, added_bytes, growth);
            self.start -= added_bytes as u32;
        } else {
            self.reserve_at(End::Back, added_bytes, growth);
            let suffix = self.start as usize + offset + 1..self.buffer.len();
            self.buffer.resize(suffix.end + added_bytes, 0);
            if !suffix.is_empty() {
                self.buffer.copy_within(suffix.clone(), suffix.start + added_bytes);
            }
        }
        self.len += 1;
        let span = &mut self.buffer[self.start as usize + offset..][..=added_bytes];
        (span[0], span[added_bytes]) = (tag_before ^ tag, tag ^ tag_after);
        packed_list::write_extensions(&mut span[1..added_bytes], len)
    }

    /// Replaces the item at `index` if `item` has the same type and size. Returns whether it did.
    pub fn try_overwrite(&mut self, index: usize, item: Item) -> bool {
        let ((before, mut after), len) = (self.as_packed_list().split_at(index), item.get_stored_bytes());
        let (link_offset, _, old_tag) = before.get_last_link();
        let is_match =
            old_tag == packed_list::encode_item_tag(item) && after.next().map(<[u8]>::len) == Some(len);
        if is_match {
            let space = &mut self.buffer[self.start as usize + link_offset..];
            item.encode(packed_list::write_extensions(
                &mut space[1..packed_list::get_encoded_bytes(len)],
                len,
            ));
        }
        is_match
    }

    #[inline]
    pub fn remove(&mut self, item_range: Range<usize>) {
        let (first_link, tag_before, _) = self.as_packed_list().split_at(item_range.start).0.get_last_link();
        let (last_link, _, tag_after) = self.as_packed_list().split_at(item_range.end).0.get_last_link();
        let start = self.start as usize;
        self.buffer[start + last_link] = tag_before ^ tag_after;
        if item_range.start == 0 {
            self.start += last_link as u32;
        } else {
            self.buffer.drain(start + first_link..start + last_link);
        }
        self.len -= item_range.len() as u32;
        if self.get_used_bytes().max(64) < self.buffer.capacity() / 4 && !self.is_empty() {
            self.relocate(alloc::round_to_size_class(self.get_used_bytes()), 0);
        }
    }

    /// Appends the items of `next`.
    pub fn append(&mut self, next: &Self) {
        let [link, rest @ ..] = next.as_packed_list().bytes else { return };
        self.reserve_at(End::Back, rest.len(), GrowthPolicy { spare_bytes: 0, max_bytes: 0 });
        *self.buffer.last_mut().expect("a non-empty chunk ends with a link") ^= link;
        self.buffer.extend_from_slice(rest);
        self.len += next.len;
    }

    /// Releases spare capacity, if the contents fit a smaller size class of the allocator.
    pub fn shrink_to_fit(&mut self) {
        let required_bytes = alloc::round_to_size_class(self.get_used_bytes());
        if required_bytes < self.buffer.capacity() {
            self.relocate(required_bytes, 0);
        }
    }

    #[inline]
    fn get_spare_bytes(&self, end: End) -> usize {
        if end == End::Front { self.start as usize } else { self.buffer.capacity() - self.buffer.len() }
    }

    #[inline]
    fn reserve_at(&mut self, end: End, bytes: usize, growth: GrowthPolicy) {
        if self.get_spare_bytes(end) < bytes {
            self.grow_at(end, bytes, growth);
        }
    }

    #[cold]
    fn grow_at(&mut self, end: End, bytes: usize, growth: GrowthPolicy) {
        let required_bytes = self.get_used_bytes() + bytes;
        let preferred_bytes = (required_bytes + growth.spare_bytes).min(growth.max_bytes).max(required_bytes);
        let capacity = alloc::round_to_size_class(preferred_bytes).max(self.buffer.capacity());
        // Keep some capacity at the opposite end. Otherwise alternating pushes would each move the whole chunk.
        let opposite_spare_bytes = self.get_spare_bytes(end.opposite()).min((capacity - required_bytes) / 2);
        self.relocate(
            capacity,
            if end == End::Back {
                opposite_spare_bytes
            } else {
                capacity - opposite_spare_bytes - self.get_used_bytes()
            },
        );
    }

    fn relocate(&mut self, capacity: usize, start: usize) {
        let used_range = self.start as usize..self.buffer.len();
        if capacity == self.buffer.capacity() {
            self.buffer.resize(used_range.end.max(start + used_range.len()), 0);
            self.buffer.copy_within(used_range.clone(), start);
            self.buffer.truncate(start + used_range.len());
        } else {
            let mut buffer = Vec::with_capacity(capacity);
            buffer.resize(start, 0);
            buffer.extend_from_slice(&self.buffer[used_range]);
            self.buffer = buffer;
        }
        self.start = start as u32;
    }
}
