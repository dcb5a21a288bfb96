//! A long sequence of byte strings, stored in [`Chunk`]s. Lists and streams are built on it.
//!
//! Chunks are collected in *groups* that store their item counts. So no growing array exceeds a few thousand
//! elements, and a lookup by index is a short linear search at each level. The last chunk is stored separately, so
//! that an append reaches it directly and a rope of one chunk is a single allocation.
//!
//! No chunk is empty, except the last chunk of an empty rope.

mod chunk;
mod packed_list;

use std::collections::VecDeque;
use std::ops::Index;
use std::{iter, mem, ptr};

pub use chunk::{Chunk, ChunkMetadata, GrowthPolicy};
pub use packed_list::{End, ItemIter, PackedList, get_encoded_bytes};

use crate::sys::block_relocator::BlockRelocator;
use crate::sys::memory::prefetch;

const MAX_GROUP_CHUNKS: usize = if cfg!(test) { 4 } else { 256 };

#[derive(Clone, Debug, Default)]
struct ChunkGroup<L: ChunkMetadata> {
    chunks: VecDeque<Chunk<L>>,
    len: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Rope<L: ChunkMetadata> {
    groups: VecDeque<ChunkGroup<L>>,
    last: Chunk<L>,
    len: usize,
    /// The memory of the groups and their chunks, excluding `last`.
    group_bytes: usize,
}

/// The position of a chunk, valid until a chunk is added or removed. The last chunk has `group_index == groups.len()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkPosition {
    group_index: usize,
    chunk_index: usize,
}

impl<L: ChunkMetadata> From<Chunk<L>> for Rope<L> {
    fn from(last: Chunk<L>) -> Self {
        Self { groups: VecDeque::new(), len: last.len(), last, group_bytes: 0 }
    }
}

impl<L: ChunkMetadata> Index<ChunkPosition> for Rope<L> {
    type Output = Chunk<L>;

    #[inline]
    fn index(&self, position: ChunkPosition) -> &Chunk<L> {
        self.groups.get(position.group_index).map_or(&self.last, |group| &group.chunks[position.chunk_index])
    }
}

/// Reading.
impl<L: ChunkMetadata> Rope<L> {
    /// The number of items.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// `step` is a group index.
    pub fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        let Some(group) = self.groups.get_mut(step) else {
            relocator.visit_deque(&mut self.groups);
            self.last.defragment_block(relocator);
            return None;
        };
        relocator.visit_deque(&mut group.chunks);
        group.chunks.iter_mut().for_each(|chunk| chunk.defragment_block(relocator));
        Some(step + 1)
    }

    #[inline]
    pub fn get_size_bytes(&self) -> usize {
        self.group_bytes + self.last.get_size_bytes()
    }

    pub fn count_chunks(&self) -> usize {
        self.groups.iter().map(|group| group.chunks.len()).sum::<usize>() + usize::from(!self.is_empty())
    }

    #[inline]
    pub fn get_only_chunk(&self) -> Option<&Chunk<L>> {
        self.groups.is_empty().then_some(&self.last)
    }

    #[inline]
    pub fn get_end_position(&self, end: End) -> ChunkPosition {
        ChunkPosition { group_index: if end == End::Front { 0 } else { self.groups.len() }, chunk_index: 0 }
    }

    /// Returns the position of the chunk that holds the item at `index`, and the item's index in that chunk.
    pub fn locate_item(&self, index: usize) -> (ChunkPosition, usize) {
        let grouped_count = self.len - self.last.len();
        if index >= grouped_count {
            return (self.get_end_position(End::Back), index - grouped_count);
        }
        let (group_index, index) =
            locate_item(&self.groups, grouped_count, index, |group_index| group_index.len);
        let (chunk, index) =
            locate_item(&self.groups[group_index].chunks, self.groups[group_index].len, index, Chunk::len);
        (ChunkPosition { group_index, chunk_index: chunk }, index)
    }

    /// Returns the last chunk whose metadata satisfies `predicate`, or else the first chunk. The chunks that
    /// satisfy `predicate` must precede all others.
    pub fn find_chunk(&self, predicate: impl Fn(&L) -> bool) -> ChunkPosition {
        if self.groups.is_empty() || predicate(&self.last.metadata) {
            return self.get_end_position(End::Back);
        }
        let group_index = self
            .groups
            .partition_point(|group_index| predicate(&group_index.chunks[0].metadata))
            .saturating_sub(1);
        ChunkPosition {
            group_index,
            chunk_index: self.groups[group_index]
                .chunks
                .partition_point(|chunk| predicate(&chunk.metadata))
                .saturating_sub(1),
        }
    }

    /// Iterates over the chunks that follow `position`, in the direction away from the end `from`.
    #[inline]
    pub fn iter_chunks_after(
        &self,
        mut position: ChunkPosition,
        from: End,
    ) -> impl Iterator<Item = &Chunk<L>> {
        iter::from_fn(move || {
            position = self.get_next_position(position, from)?;
            Some(&self[position])
        })
    }

    fn get_next_position(
        &self,
        ChunkPosition { group_index, chunk_index }: ChunkPosition,
        from: End,
    ) -> Option<ChunkPosition> {
        Some(match from {
            End::Front if chunk_index + 1 < self.groups.get(group_index)?.chunks.len() => {
                ChunkPosition { group_index, chunk_index: chunk_index + 1 }
            }
            End::Front => ChunkPosition { group_index: group_index + 1, chunk_index: 0 },
            End::Back if chunk_index > 0 => ChunkPosition { group_index, chunk_index: chunk_index - 1 },
            End::Back => ChunkPosition {
                group_index: group_index.checked_sub(1)?,
                chunk_index: self.groups[group_index - 1].chunks.len() - 1,
            },
        })
    }

    /// Prefetches the allocation at pointer depth `depth` on the path to `end`. Reads the allocations at lower depths.
    #[inline]
    pub fn prefetch(&self, end: End, depth: usize) {
        match (self.groups.front().filter(|_| end == End::Front), depth) {
            (None, 0) => self.last.prefetch(end),
            (Some(group), 0) => prefetch(group),
            (Some(group), 1) => {
                let chunk = ptr::from_ref(&group.chunks[0]);
                prefetch(chunk);
                prefetch(chunk.wrapping_add(1).wrapping_byte_sub(1));
            }
            (Some(group), 2) => group.chunks[0].prefetch(end),
            _ => {}
        }
    }
}

/// Returns the index of the part that holds item `index`, and the offset in that part. `total` is the sum of the
/// parts' lengths.
fn locate_item<T>(
    parts: &VecDeque<T>,
    total: usize,
    index: usize,
    len: impl Fn(&T) -> usize,
) -> (usize, usize) {
    let mut cumulative_len = 0;
    let mut covers = |part: &T, distance| {
        cumulative_len += len(part);
        cumulative_len > distance
    };
    if index < total / 2 {
        let part_index = parts.iter().position(|part| covers(part, index)).expect("the index is in range");
        (part_index, index + len(&parts[part_index]) - cumulative_len)
    } else {
        let part_index =
            parts.iter().rposition(|part| covers(part, total - 1 - index)).expect("index < total");
        (part_index, index + cumulative_len - total)
    }
}

/// Writing.
impl<L: ChunkMetadata> Rope<L> {
    /// Spare capacity is proportional to the rope's size, so a long rope allocates each chunk once.
    #[inline]
    pub fn get_growth_policy(&self, max_bytes: usize) -> GrowthPolicy {
        GrowthPolicy { spare_bytes: (self.group_bytes + self.last.get_used_bytes()) / 16, max_bytes }
    }

    /// Applies `update` to the chunk at `position`, and removes the chunk if it becomes empty.
    #[inline]
    pub fn update_chunk(&mut self, position: ChunkPosition, update: impl FnOnce(&mut Chunk<L>)) {
        let (old_len, new_len) = if let Some(group) = self.groups.get_mut(position.group_index) {
            let chunk = &mut group.chunks[position.chunk_index];
            let (old_len, old_bytes) = (chunk.len(), chunk.get_size_bytes());
            update(chunk);
            group.len = group.len + chunk.len() - old_len;
            self.group_bytes = self.group_bytes + chunk.get_size_bytes() - old_bytes;
            (old_len, chunk.len())
        } else {
            let old_len = self.last.len();
            update(&mut self.last);
            (old_len, self.last.len())
        };
        self.len = self.len + new_len - old_len;
        if new_len == 0 {
            self.remove(position);
        }
    }

    /// Adds `chunk` at `end`. The previous end chunk stops growing, so its spare capacity is released.
    pub fn push(&mut self, end: End, chunk: Chunk<L>) {
        if self.is_empty() {
            *self = chunk.into();
            return;
        }
        self.update_chunk(self.get_end_position(end), Chunk::shrink_to_fit);
        let chunk = if end == End::Front {
            chunk
        } else {
            self.len = self.len + chunk.len() - self.last.len();
            mem::replace(&mut self.last, chunk)
        };
        self.insert(self.get_end_position(end), chunk);
    }

    /// Inserts `chunk` before the chunk at `position`.
    pub fn insert(&mut self, position: ChunkPosition, chunk: Chunk<L>) {
        let ChunkPosition { group_index, chunk_index } = self.reserve_position(position);
        self.len += chunk.len();
        self.group_bytes += size_of_val(&chunk) + chunk.get_size_bytes();
        self.groups[group_index].len += chunk.len();
        self.groups[group_index].chunks.insert(chunk_index, chunk);
    }

    /// Returns an insertion position directly before `position`, in a group that is not full.
    fn reserve_position(&mut self, position: ChunkPosition) -> ChunkPosition {
        let has_capacity =
            |group: usize| self.groups.get(group).is_some_and(|group| group.chunks.len() < MAX_GROUP_CHUNKS);
        if has_capacity(position.group_index) {
            return position;
        }
        if position.chunk_index > 0 {
            let group = &mut self.groups[position.group_index];
            let chunks = group.chunks.split_off(MAX_GROUP_CHUNKS / 2);
            let len = chunks.iter().map(Chunk::len).sum();
            group.len -= len;
            self.groups.insert(position.group_index + 1, ChunkGroup { chunks, len });
            return ChunkPosition {
                group_index: position.group_index + position.chunk_index / (MAX_GROUP_CHUNKS / 2),
                chunk_index: position.chunk_index % (MAX_GROUP_CHUNKS / 2),
            };
        }
        match position.group_index.checked_sub(1).filter(|&group| has_capacity(group)) {
            Some(group) => ChunkPosition { group_index: group, chunk_index: self.groups[group].chunks.len() },
            None => {
                self.groups.insert(position.group_index, ChunkGroup::default());
                position
            }
        }
    }

    pub fn remove(&mut self, position: ChunkPosition) -> Chunk<L> {
        let Some(group) = self.groups.get_mut(position.group_index) else {
            let previous = self
                .get_next_position(position, End::Back)
                .map(|position| self.remove(position))
                .unwrap_or_default();
            self.len = self.len + previous.len() - self.last.len();
            return mem::replace(&mut self.last, previous);
        };
        let chunk = group.chunks.remove(position.chunk_index).expect("the chunk position is valid");
        group.len -= chunk.len();
        self.len -= chunk.len();
        self.group_bytes -= size_of_val(&chunk) + chunk.get_size_bytes();
        if group.chunks.is_empty() {
            self.groups.remove(position.group_index);
            shrink_if_sparse(&mut self.groups);
        } else {
            shrink_if_sparse(&mut group.chunks);
        }
        chunk
    }

    /// Removes `count` items from `end`. `count` must not exceed the length.
    #[inline]
    pub fn trim(&mut self, end: End, mut count: usize) {
        while count > 0 {
            let position = self.get_end_position(end);
            let len = self[position].len();
            if count < len {
                let item_range = if end == End::Front { 0..count } else { len - count..len };
                return self.update_chunk(position, |chunk| chunk.remove(item_range));
            }
            self.remove(position);
            count -= len;
        }
    }
}

fn shrink_if_sparse<T>(parts: &mut VecDeque<T>) {
    if parts.len() < parts.capacity() / 4 {
        parts.shrink_to(2 * parts.len());
    }
}
