//! A *node* is a chunk of entries. Its metadata holds the base ID, to which the entries' IDs are relative, and the
//! field names of the first entry, which the other entries usually repeat.
//!
//! ```text
//! entry:   milliseconds and flags | sequence | names | values
//! names:   count | length, name | length, name ...
//! values:  prefix, value | prefix, value ... | the last value
//! ```

use super::StreamId;
use super::codec::{Decoder, Encoder};
use crate::types::Item;
use crate::types::rope::{Chunk, ChunkMetadata, End, ItemIter, PackedList};

/// The flags of an entry.
const HAS_NAMES: u128 = 1;
const ENDS_WITH_INTEGER: u128 = 2;
const FLAG_BITS: u32 = 2;

/// The fields of a new entry: at least one name and value.
pub trait FieldIter<'a>: Iterator<Item = (&'a [u8], &'a [u8])> + Clone {}

impl<'a, I: Iterator<Item = (&'a [u8], &'a [u8])> + Clone> FieldIter<'a> for I {}

#[derive(Clone, Debug, Default)]
pub struct NodeMetadata {
    /// The first and last IDs added to the node, and the number added. Any of these entries may have been deleted.
    pub base_id: StreamId,
    pub last_id: StreamId,
    pub added_count: u64,
    pub names: Box<[u8]>,
}

impl ChunkMetadata for NodeMetadata {
    #[inline]
    fn get_heap_bytes(&self) -> usize {
        self.names.len()
    }
}

impl NodeMetadata {
    /// Creates the metadata of a node whose first entry has `id` and `fields`.
    pub fn new<'a>(id: StreamId, fields: impl FieldIter<'a>) -> Self {
        let mut names = Vec::with_capacity(measure_names(fields.clone()));
        encode_names(&mut names, fields);
        Self { base_id: id, last_id: id, added_count: 0, names: names.into() }
    }

    #[inline]
    pub fn prepare_entry<'a, F: FieldIter<'a>>(&self, id: StreamId, fields: F) -> NewEntry<'a, F> {
        let mut names = Decoder(&self.names);
        let shares_names = names.read_varint() == fields.clone().count() as u64
            && fields.clone().all(|(name, _)| name == names.read_string());
        let last_value = Item::parse(fields.clone().last().unwrap_or_default().1);
        NewEntry { id_delta: id.to_delta(self.base_id), shares_names, fields, last_value }
    }
}

fn measure_names<'a>(fields: impl FieldIter<'a>) -> usize {
    let mut len = 0;
    encode_names(&mut len, fields);
    len
}

fn encode_names<'a>(encoder: &mut impl Encoder, fields: impl FieldIter<'a>) {
    encoder.write_varint(fields.clone().count() as u64);
    fields.for_each(|(name, _)| encoder.write_string(name));
}

/// An entry that has not been written to a node yet.
pub struct NewEntry<'a, F> {
    id_delta: StreamId,
    shares_names: bool,
    fields: F,
    last_value: Item<'a>,
}

impl<'a, F: FieldIter<'a>> NewEntry<'a, F> {
    #[inline]
    pub fn get_size_bytes(&self) -> usize {
        let mut len = 0;
        self.encode(&mut len);
        len
    }

    #[inline]
    pub fn encode(&self, encoder: &mut impl Encoder) {
        let flags = (HAS_NAMES * u128::from(!self.shares_names))
            | (ENDS_WITH_INTEGER * u128::from(self.last_value.is_integer()));
        encoder.write_varint(u128::from(self.id_delta.ms) << FLAG_BITS | flags);
        encoder.write_varint(self.id_delta.sequence);
        if !self.shares_names {
            encoder.write_varint(measure_names(self.fields.clone()) as u64);
            encode_names(encoder, self.fields.clone());
        }
        self.fields.clone().map(|(_, value)| value).reduce(|value, next| {
            encoder.write_item(Item::parse(value));
            next
        });
        encoder.write_raw_item(self.last_value);
    }
}

#[derive(Clone, Copy, Debug)]
pub struct StreamEntry<'a> {
    pub id: StreamId,
    names: &'a [u8],
    values: &'a [u8],
    ends_with_integer: bool,
}

impl<'a> StreamEntry<'a> {
    #[inline]
    pub fn has_same_field_names(self, entry_id: Self) -> bool {
        self.names == entry_id.names
    }

    #[inline]
    pub fn iter_fields(self) -> impl ExactSizeIterator<Item = (&'a [u8], Item<'a>)> {
        let (mut names, mut values) = (Decoder(self.names), Decoder(self.values));
        let remaining_counts = (0..names.read_varint() as usize).rev();
        remaining_counts.map(move |remaining_count| {
            let is_last = remaining_count == 0;
            let value =
                if is_last { Item::decode(values.0, self.ends_with_integer) } else { values.read_item() };
            (names.read_string(), value)
        })
    }
}

/// A view of a node in a rope or in a packed stream.
#[derive(Clone, Copy, Debug, Default)]
pub struct Node<'a> {
    pub base_id: StreamId,
    pub last_id: StreamId,
    pub added_count: u64,
    pub names: &'a [u8],
    pub packed_list: PackedList<'a>,
}

impl<'a> Node<'a> {
    #[inline]
    pub fn from_chunk(chunk: &'a Chunk<NodeMetadata>) -> Self {
        let NodeMetadata { base_id, last_id, added_count, ref names } = chunk.metadata;
        Self { base_id, last_id, added_count, names, packed_list: chunk.as_packed_list() }
    }

    pub fn to_chunk(self) -> Chunk<NodeMetadata> {
        let Self { base_id, last_id, added_count, names, packed_list } = self;
        Chunk::from_packed_list(
            packed_list,
            NodeMetadata { base_id, last_id, added_count, names: names.into() },
        )
    }

    pub fn encode(self, encoder: &mut impl Encoder) {
        encoder.write_id(self.base_id);
        encoder.write_id(self.last_id.to_delta(self.base_id));
        encoder.write_varint(self.added_count);
        encoder.write_varint(self.packed_list.len as u64);
        encoder.write_string(self.names);
        encoder.write_string(self.packed_list.bytes);
    }

    pub fn decode(decoder: &mut Decoder<'a>) -> Self {
        let base_id = decoder.read_id();
        let (last_id, added_count, len) =
            (decoder.read_id().resolve_delta(base_id), decoder.read_varint(), decoder.read_varint() as usize);
        Self {
            base_id,
            last_id,
            added_count,
            names: decoder.read_string(),
            packed_list: PackedList { bytes: decoder.read_string(), len },
        }
    }

    #[inline]
    pub fn decode_entry<'b>(&self, item: &'b [u8]) -> StreamEntry<'b>
    where
        'a: 'b,
    {
        let mut item = Decoder(item);
        let head = item.read_varint_u128();
        let id = StreamId { ms: (head >> FLAG_BITS) as u64, sequence: item.read_varint() }
            .resolve_delta(self.base_id);
        let names = if head & HAS_NAMES == 0 { self.names } else { item.read_string() };
        StreamEntry { id, names, values: item.0, ends_with_integer: head & ENDS_WITH_INTEGER != 0 }
    }

    /// Returns the entries before `id`, and the remaining entries. The entry `id` is in the second part if `from`
    /// is `Front`, and otherwise in the first.
    #[inline]
    pub fn split_at_id(self, id: StreamId, from: End) -> (ItemIter<'a>, ItemIter<'a>) {
        let nearer_end = if id.to_u128() <= self.base_id.to_u128().midpoint(self.last_id.to_u128()) {
            End::Front
        } else {
            End::Back
        };
        self.packed_list.iter_items().partition(nearer_end, |item| {
            let entry_id = self.decode_entry(item).id;
            entry_id < id || entry_id == id && from == End::Back
        })
    }
}
