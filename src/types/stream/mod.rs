//! Streams: a [`Rope`] of nodes in ID order, and the consumer groups.
//!
//! A stream with one small node and no groups is packed as that node followed by its [`StreamMetadata`].

mod block_map;
mod codec;
mod group;
mod id;
mod node;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::iter;

use block_map::BlockMap;
use codec::{Decoder, Encoder};
use either::Either;
pub use group::{Consumer, ConsumerGroup, ConsumerId, PendingEntry};
pub use id::StreamId;
pub use node::{FieldIter, StreamEntry};
use node::{Node, NodeMetadata};

use super::rope::{Chunk, End, Rope, get_encoded_bytes};
use super::{ValueType, packed};
use crate::sys::block_relocator::BlockRelocator;
use crate::sys::memory::prefetch;

const MAX_NODE_BYTES: usize = 4096;

type Groups = BlockMap<Box<[u8]>, ConsumerGroup>;

static NO_GROUPS: Groups = BlockMap::EMPTY;

/// The state of a stream that outlives deleted entries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StreamMetadata {
    /// No entry has a greater ID, and every new entry must have a greater ID.
    pub last_id: StreamId,
    /// The greatest ID removed by `XDEL`. Trimming does not change it.
    pub max_deleted_id: StreamId,
    pub entries_added: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Stream {
    nodes: Rope<NodeMetadata>,
    pub metadata: StreamMetadata,
    groups: Groups,
    group_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct StreamView<'a> {
    pub metadata: StreamMetadata,
    nodes: Either<Node<'a>, &'a Rope<NodeMetadata>>,
    groups: &'a Groups,
}

/// Which entries a trim keeps.
#[derive(Clone, Copy, Debug)]
pub enum TrimStrategy {
    MaxLen(usize),
    MinId(StreamId),
}

#[derive(Clone, Copy, Debug)]
pub struct TrimSpec {
    pub strategy: TrimStrategy,
    /// If set, only whole nodes are removed, with at most this many entries in total.
    pub approximate_limit: Option<usize>,
}

impl<'a> StreamView<'a> {
    #[inline]
    pub fn len(&self) -> usize {
        self.nodes.either(|node| node.packed_list.len, Rope::len)
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Returns the mean memory for each entry, or 0 for a packed stream, whose size is negligible.
    pub fn get_mean_entry_bytes(&self) -> usize {
        self.nodes.right().map_or(0, |rope| rope.get_size_bytes() / rope.len().max(1))
    }

    pub fn count_nodes(&self) -> usize {
        self.nodes.either(|node| node.packed_list.len.min(1), Rope::count_chunks)
    }

    /// Iterates over the entries, grouped by node. No node is empty.
    pub fn iter_nodes(&self) -> impl Iterator<Item = impl ExactSizeIterator<Item = StreamEntry<'a>>> {
        let nodes = self.nodes.map_either(iter::once, |rope| {
            let first = rope.get_end_position(End::Front);
            iter::once(&rope[first]).chain(rope.iter_chunks_after(first, End::Front)).map(Node::from_chunk)
        });
        nodes.filter(|node| node.packed_list.len > 0).map(|node| {
            let mut items = node.packed_list.iter_items();
            (0..node.packed_list.len)
                .map(move |_| node.decode_entry(items.next().expect("the packed list has len items")))
        })
    }

    /// Iterates over the entries from `start` inclusive, in the direction away from the end `from`.
    #[inline]
    pub fn iter_from(&self, start: StreamId, from: End) -> impl Iterator<Item = StreamEntry<'a>> + use<'a> {
        let (mut node, mut remaining_chunks) = match self.nodes {
            Either::Left(node) => (node, None),
            Either::Right(rope) => {
                let position = rope.find_chunk(|node_metadata| node_metadata.base_id <= start);
                (Node::from_chunk(&rope[position]), Some(rope.iter_chunks_after(position, from)))
            }
        };
        let (before, after) = node.split_at_id(start, from);
        let mut items = if from == End::Front { after } else { before };
        iter::from_fn(move || {
            loop {
                if let Some(item) = items.next_from(from) {
                    return Some(node.decode_entry(item));
                }
                node = Node::from_chunk(remaining_chunks.as_mut()?.next()?);
                items = node.packed_list.iter_items();
            }
        })
    }

    pub fn iter_after(&self, id: StreamId) -> impl Iterator<Item = StreamEntry<'a>> + use<'a> {
        self.iter_from(id.next().unwrap_or(id), End::Front).filter(move |entry| entry.id > id)
    }

    pub fn get(&self, id: StreamId) -> Option<StreamEntry<'a>> {
        self.iter_from(id, End::Front).next().filter(|entry| entry.id == id)
    }

    /// Returns the entry at `end`.
    pub fn peek(&self, end: End) -> Option<StreamEntry<'a>> {
        let node = self.nodes.left_or_else(|rope| Node::from_chunk(&rope[rope.get_end_position(end)]));
        node.packed_list.iter_items().next_from(end).map(|item| node.decode_entry(item))
    }

    pub fn has_entry_after(&self, id: StreamId) -> bool {
        id < self.metadata.last_id && self.peek(End::Back).is_some_and(|last| last.id > id)
    }

    /// Returns `0-0` if the stream is empty.
    pub fn get_first_id(&self) -> StreamId {
        self.peek(End::Front).map_or(StreamId::MIN, |entry| entry.id)
    }

    pub fn get_group(&self, name: &[u8]) -> Option<&'a ConsumerGroup> {
        self.groups.get(name)
    }

    /// Iterates in name order.
    pub fn iter_groups(&self) -> impl ExactSizeIterator<Item = (&'a [u8], &'a ConsumerGroup)> + use<'a> {
        self.groups.iter().map(|(name, group)| (&**name, group))
    }

    /// Whether `XDEL` has removed an entry whose ID is at least `id`.
    fn has_deleted_from(&self, id: StreamId) -> bool {
        self.metadata.max_deleted_id >= id.max(StreamId { ms: 0, sequence: 1 })
    }

    /// Whether every added entry whose ID is at least `id` still exists.
    fn has_all_entries_from(&self, id: StreamId) -> bool {
        !self.has_deleted_from(id) && id >= self.get_first_id()
    }

    /// [`count_entries_added_up_to`](Self::count_entries_added_up_to) for a stream that may be empty.
    pub fn estimate_entries_read(&self, id: StreamId) -> Option<u64> {
        let StreamMetadata { last_id, entries_added, .. } = self.metadata;
        if !self.is_empty() {
            return self.count_entries_added_up_to(id);
        }
        (entries_added == 0 || id <= last_id).then_some(entries_added)
    }

    /// Returns the number of entries ever added up to `id`, if the stream's first and last IDs determine it. The
    /// stream must not be empty.
    fn count_entries_added_up_to(&self, id: StreamId) -> Option<u64> {
        let (StreamMetadata { last_id, max_deleted_id, entries_added }, first_id) =
            (self.metadata, self.get_first_id());
        let removed_count = entries_added.wrapping_sub(self.len() as u64);
        if id == last_id {
            Some(entries_added)
        } else {
            (id <= first_id && id >= max_deleted_id && max_deleted_id < first_id)
                .then(|| removed_count.wrapping_add((id == first_id).into()))
        }
    }
}

impl Stream {
    /// Appends an entry. `id` must be greater than the last ID. A node holds at most `max_node_entries` entries.
    #[inline]
    pub fn append<'a>(&mut self, id: StreamId, fields: impl FieldIter<'a>, max_node_entries: u64) {
        self.metadata.last_id = id;
        self.metadata.entries_added = self.metadata.entries_added.wrapping_add(1);
        let (position, growth) =
            (self.nodes.get_end_position(End::Back), self.nodes.get_growth_policy(MAX_NODE_BYTES));
        let add_entry = |node: &mut Chunk<NodeMetadata>, new_entry: &node::NewEntry<'a, _>, len| {
            new_entry.encode(&mut node.insert(node.len(), len, growth));
            (node.metadata.last_id, node.metadata.added_count) = (id, node.metadata.added_count + 1);
        };
        let last = &self.nodes[position];
        if !last.is_empty() && last.metadata.added_count < max_node_entries {
            let new_entry = last.metadata.prepare_entry(id, fields.clone());
            let len = new_entry.get_size_bytes();
            if last.get_used_bytes() + get_encoded_bytes(len) <= MAX_NODE_BYTES {
                return self.nodes.update_chunk(position, |node| add_entry(node, &new_entry, len));
            }
        }
        let mut node = Chunk::new(NodeMetadata::new(id, fields.clone()));
        let new_entry = node.metadata.prepare_entry(id, fields);
        add_entry(&mut node, &new_entry, new_entry.get_size_bytes());
        self.nodes.push(End::Back, node);
    }

    /// Returns whether the entry existed.
    pub fn delete(&mut self, id: StreamId) -> bool {
        let position = self.nodes.find_chunk(|node_metadata| node_metadata.base_id <= id);
        let node = Node::from_chunk(&self.nodes[position]);
        let Some(index) = node.packed_list.iter_items().position(|item| node.decode_entry(item).id == id)
        else {
            return false;
        };
        self.nodes.update_chunk(position, |node| node.remove(index..index + 1));
        self.metadata.max_deleted_id = self.metadata.max_deleted_id.max(id);
        true
    }

    /// Returns the number of entries removed.
    pub fn trim(&mut self, TrimSpec { strategy, approximate_limit }: TrimSpec) -> usize {
        let old_len = self.nodes.len();
        while !self.nodes.is_empty() {
            let (node, len) =
                (Node::from_chunk(&self.nodes[self.nodes.get_end_position(End::Front)]), self.nodes.len());
            let excess_count = match strategy {
                TrimStrategy::MaxLen(count) => len.saturating_sub(count).min(node.packed_list.len),
                TrimStrategy::MinId(id) if node.last_id < id => node.packed_list.len,
                TrimStrategy::MinId(_) if approximate_limit.is_some() => 0,
                TrimStrategy::MinId(id) => node.split_at_id(id, End::Front).0.count(),
            };
            let is_whole_node = excess_count == node.packed_list.len;
            if approximate_limit.is_some_and(|limit| !is_whole_node || old_len - len + excess_count > limit) {
                break;
            }
            self.nodes.trim(End::Front, excess_count);
            if !is_whole_node {
                break;
            }
        }
        old_len - self.nodes.len()
    }

    /// No group with `name` may exist.
    pub fn add_group(&mut self, name: &[u8], group: ConsumerGroup) {
        self.group_bytes += name.len() + group.get_size_bytes();
        self.groups.insert(name.into(), group);
    }

    pub fn remove_group(&mut self, name: &[u8]) -> Option<ConsumerGroup> {
        self.groups.remove(name).inspect(|group| self.group_bytes -= name.len() + group.get_size_bytes())
    }

    /// Applies `update` to the group `name`, if it exists. The view passed to `update` has the entries but no groups.
    #[inline]
    pub fn update_group<R>(
        &mut self,
        name: &[u8],
        update: impl FnOnce(&mut ConsumerGroup, &StreamView) -> R,
    ) -> Option<R> {
        let group = self.groups.get_mut(name)?;
        let entries =
            StreamView { metadata: self.metadata, nodes: Either::Right(&self.nodes), groups: &NO_GROUPS };
        self.group_bytes -= group.get_size_bytes();
        let result = update(group, &entries);
        self.group_bytes += group.get_size_bytes();
        Some(result)
    }
}

impl ValueType for Stream {
    type View<'a> = StreamView<'a>;

    #[inline]
    fn get_view(&self) -> StreamView<'_> {
        StreamView { metadata: self.metadata, nodes: Either::Right(&self.nodes), groups: &self.groups }
    }

    fn view_packed(bytes: &[u8]) -> StreamView<'_> {
        let (metadata, node) = decode_packed(bytes);
        StreamView { metadata, nodes: Either::Left(node), groups: &NO_GROUPS }
    }

    fn unpack(bytes: &[u8]) -> Self {
        let (metadata, node) = decode_packed(bytes);
        Self { metadata, nodes: node.to_chunk().into(), ..Self::default() }
    }

    #[inline]
    fn get_packed(&self) -> Option<Cow<'_, [u8]>> {
        let node = Node::from_chunk(self.nodes.get_only_chunk().filter(|_| self.groups.is_empty())?);
        let content_bytes = node.names.len() + node.packed_list.bytes.len();
        (content_bytes <= packed::MAX_BYTES).then(|| {
            let mut bytes = Vec::with_capacity(content_bytes + 32);
            node.encode(&mut bytes);
            bytes.write_id(self.metadata.last_id.to_delta(node.last_id));
            bytes.write_id(self.metadata.max_deleted_id);
            bytes.write_varint(self.metadata.entries_added);
            bytes.into()
        })
    }

    fn is_removable(&self) -> bool {
        false
    }

    #[inline]
    fn prefetch_end(&self, end: End, depth: usize) {
        self.nodes.prefetch(end, depth);
        // Reads and appends use the node's field names, and an append often reads the first node's length to trim.
        if matches!((end, depth), (End::Back, 0) | (End::Front, 2)) {
            prefetch(self.nodes[self.nodes.get_end_position(end)].metadata.names.as_ptr());
        }
        if end == End::Back && depth < 2 && self.nodes.get_only_chunk().is_none() {
            self.nodes.prefetch(End::Front, depth);
        }
    }

    #[inline]
    fn get_size_bytes(&self) -> usize {
        self.nodes.get_size_bytes() + self.group_bytes
    }

    fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        self.nodes.defragment_blocks(step, relocator)
    }
}

fn decode_packed(bytes: &[u8]) -> (StreamMetadata, Node<'_>) {
    let mut decoder = Decoder(bytes);
    let node = Node::decode(&mut decoder);
    let last_id = decoder.read_id().resolve_delta(node.last_id);
    (
        StreamMetadata { last_id, max_deleted_id: decoder.read_id(), entries_added: decoder.read_varint() },
        node,
    )
}
