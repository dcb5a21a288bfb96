//! Encodes and decodes streams.
//!
//! ```text
//! stream:  nodes | length | metadata | groups
//! node:    base ID of its entries | listpack: header, then entries
//! header:  live entries | deleted entries | field count | field ... | 0
//! entry:   flags | milliseconds | sequence | values for the header's fields, or a count and pairs | item count
//! group:   name | last ID and read count | pending entries | consumers, each with the IDs of its pending entries
//! ```

use std::collections::BTreeMap;
use std::iter;

use super::code;
use super::compact::CompactEncoding;
use super::input::RdbInput;
use super::listpack::ListpackBuilder;
use super::output::RdbOutput;
use crate::storage::CorruptionError;
use crate::text::parse_integer;
use crate::types::set::Member;
use crate::types::stream::{
    ConsumerGroup, ConsumerId, PendingEntry, StreamEntry, StreamId, StreamMetadata, StreamView,
};
use crate::types::{Stream, ValueType};

const DELETED: u64 = 1;
const SAME_FIELDS: u64 = 2;

/// The default of `stream-node-max-entries`.
const MAX_NODE_ENTRIES: u64 = 100;
/// Redis's default settings for a stream's idempotent producers.
const DEFAULT_PRODUCER_SETTINGS: [u64; 2] = [100, 100];

pub fn encode_stream(out: &mut impl RdbOutput, stream: &StreamView) {
    let mut listpack = ListpackBuilder::default();
    out.write_count(stream.iter_nodes().count());
    for mut entries in stream.iter_nodes() {
        let (len, first) = (entries.len(), entries.next().expect("no node is empty"));
        listpack.reset();
        [len, 0, first.iter_fields().len()].into_iter().for_each(|count| listpack.push_integer(count as i64));
        first.iter_fields().for_each(|(name, _)| listpack.push_string(name));
        listpack.push_integer(0);
        iter::once(first).chain(entries).for_each(|entry| encode_entry(&mut listpack, entry, first));
        out.write_string(&first.id.to_be_bytes());
        out.write_string(listpack.finish());
    }
    let StreamMetadata { last_id, max_deleted_id, entries_added } = stream.metadata;
    out.write_count(stream.len());
    [last_id, stream.get_first_id(), max_deleted_id].into_iter().for_each(|id| encode_id(out, id));
    out.write_number(entries_added);
    out.write_count(stream.iter_groups().len());
    stream.iter_groups().for_each(|(name, group)| encode_group(out, name, group));
}

fn encode_id(out: &mut impl RdbOutput, id: StreamId) {
    out.write_number(id.ms);
    out.write_number(id.sequence);
}

fn encode_entry(listpack: &mut ListpackBuilder, entry: StreamEntry, first: StreamEntry) {
    let (start, has_same_fields) = (listpack.get_item_count(), entry.has_same_field_names(first));
    listpack.push_integer(if has_same_fields { SAME_FIELDS as i64 } else { 0 });
    listpack.push_integer(entry.id.ms.wrapping_sub(first.id.ms) as i64);
    listpack.push_integer(entry.id.sequence.wrapping_sub(first.id.sequence) as i64);
    if !has_same_fields {
        listpack.push_integer(entry.iter_fields().len() as i64);
    }
    for (name, value) in entry.iter_fields() {
        if !has_same_fields {
            listpack.push_string(name);
        }
        value.visit_text(|text| listpack.push_string(text));
    }
    listpack.push_integer((listpack.get_item_count() - start) as i64);
}

fn encode_group(out: &mut impl RdbOutput, name: &[u8], group: &ConsumerGroup) {
    out.write_string(name);
    encode_id(out, group.last_delivered_id);
    out.write_number(group.entries_read.unwrap_or(u64::MAX));
    out.write_count(group.get_pending_count());
    for (id, pending_entry) in group.iter_pending_from(StreamId::MIN) {
        out.write_raw(&id.to_be_bytes());
        out.write_time_ms(Some(pending_entry.delivery_time_ms));
        out.write_number(pending_entry.delivery_count);
    }
    out.write_count(group.iter_consumers().len());
    for consumer in group.iter_consumers() {
        out.write_string(&consumer.name);
        out.write_time_ms(Some(consumer.seen_ms));
        out.write_time_ms(consumer.get_active_ms());
        out.write_count(consumer.get_pending_count());
        group
            .iter_consumer_pending(consumer, StreamId::MIN)
            .for_each(|(id, _)| out.write_raw(&id.to_be_bytes()));
    }
}

/// Counts the Redis 8 stream data that Ringside cannot represent.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct UnsupportedCounts {
    pub streams_with_producers: u64,
    pub released_entries: u64,
}

impl UnsupportedCounts {
    pub fn log_warnings(&self) {
        if let stream_count @ 1.. = self.streams_with_producers {
            log::warn!(
                "Skipped the settings and records of idempotent producers (XADD IDMP) of {stream_count} streams, \
                 as Ringside has no such producers. Every entry is kept."
            );
        }
        if let entry_count @ 1.. = self.released_entries {
            log::warn!(
                "{entry_count} stream entries that XNACK had released are now pending for a consumer with an empty \
                 name, as Ringside has no XNACK. They can be claimed at once."
            );
        }
    }
}

pub fn decode_stream(
    input: &mut RdbInput,
    code: u8,
    unsupported_counts: &mut UnsupportedCounts,
) -> Result<Stream, CorruptionError> {
    let mut stream = Stream::default();
    for _ in 0..input.read_number()? {
        let base = input
            .read_string()?
            .try_into()
            .map_err(|_| input.create_error("a stream node's id is not 16 bytes"))?;
        CompactEncoding::Listpack
            .read_items(input, |items| decode_node(&mut stream, StreamId::from_be_bytes(base), items))?;
    }
    let (len, last_id) = (input.read_number()?, decode_id(input)?);
    let mut metadata = StreamMetadata { last_id, max_deleted_id: StreamId::MIN, entries_added: len };
    if code >= code::STREAM_WITH_COUNTERS {
        let _first_id = decode_id(input)?;
        (metadata.max_deleted_id, metadata.entries_added) = (decode_id(input)?, input.read_number()?);
    }
    input.check_condition(
        len == stream.get_view().len() as u64,
        "a stream's length is not the number of its entries",
    )?;
    input.check_condition(last_id >= stream.metadata.last_id, "a stream has an entry above its last id")?;
    input.check_condition(metadata.entries_added >= len, "a stream has more entries than were ever added")?;
    stream.metadata = metadata;
    for _ in 0..input.read_number()? {
        let name = input.read_string()?;
        input.check_condition(stream.get_view().get_group(&name).is_none(), "duplicate consumer group")?;
        let group = decode_group(input, code, &stream.get_view(), unsupported_counts)?;
        stream.add_group(&name, group);
    }
    if code >= code::STREAM_WITH_PRODUCERS {
        unsupported_counts.streams_with_producers += u64::from(skip_producers(input)?);
    }
    Ok(stream)
}

fn decode_id(input: &mut RdbInput) -> Result<StreamId, CorruptionError> {
    Ok(StreamId { ms: input.read_number()?, sequence: input.read_number()? })
}

/// The unread items of a node.
struct NodeReader<'a>(&'a [Member<'a>]);

impl<'a> NodeReader<'a> {
    const MALFORMED: &'static str = "a stream node is malformed";

    fn take_items(&mut self, count: u64) -> Result<&'a [Member<'a>], &'static str> {
        self.0.split_off(..count as usize).filter(|items| !items.is_empty()).ok_or(Self::MALFORMED)
    }

    fn read_number(&mut self) -> Result<u64, &'static str> {
        parse_integer(&self.take_items(1)?[0]).map(i64::cast_unsigned).ok_or(Self::MALFORMED)
    }

    fn expect_number(&mut self, number: usize) -> Result<(), &'static str> {
        if self.read_number()? == number as u64 { Ok(()) } else { Err(Self::MALFORMED) }
    }
}

fn decode_node(stream: &mut Stream, base: StreamId, items: &[Member]) -> Result<(), &'static str> {
    // Each Ringside node copies the field names, so crafted input with long names could amplify memory use.
    let item_bytes: usize = items.iter().map(|item| item.len() + 2).sum();
    let memory_limit_bytes = stream.get_size_bytes() + 64 * (item_bytes + 1024);
    let (mut node, mut actual_counts) = (NodeReader(items), [0, 0]);
    let (expected_counts, name_count) = ([node.read_number()?, node.read_number()?], node.read_number()?);
    let names = node.take_items(name_count)?;
    node.expect_number(0)?;
    while !node.0.is_empty() {
        let (remaining_count, flags) = (node.0.len(), node.read_number()?);
        let id = StreamId {
            ms: base.ms.wrapping_add(node.read_number()?),
            sequence: base.sequence.wrapping_add(node.read_number()?),
        };
        let (names, values, step) = if flags & SAME_FIELDS == 0 {
            let pairs = node.read_number().and_then(|count| node.take_items(count.saturating_mul(2)))?;
            (pairs, &pairs[1..], 2)
        } else {
            (names, node.take_items(name_count)?, 1)
        };
        node.expect_number(remaining_count - node.0.len())?;
        actual_counts[(flags & DELETED) as usize] += 1;
        if flags & DELETED == 0 {
            if id <= stream.metadata.last_id {
                return Err("a stream's entries are out of order");
            }
            let fields = iter::zip(names, values).step_by(step).map(|(name, value)| (&**name, &**value));
            stream.append(id, fields, MAX_NODE_ENTRIES);
            if stream.get_size_bytes() > memory_limit_bytes {
                return Err("a stream node has too many entries for such long field names");
            }
        }
    }
    if actual_counts == expected_counts { Ok(()) } else { Err("a stream node has wrong entry counts") }
}

/// The pending entries not yet assigned to a consumer, each with its delivery time and delivery count.
type UnassignedEntries = BTreeMap<StreamId, (u64, u64)>;

fn decode_group(
    input: &mut RdbInput,
    code: u8,
    stream: &StreamView,
    unsupported_counts: &mut UnsupportedCounts,
) -> Result<ConsumerGroup, CorruptionError> {
    let last_delivered = decode_id(input)?;
    let entries_read = match code {
        code::STREAM => stream.estimate_entries_read(last_delivered),
        _ => Some(input.read_number()?).filter(|&read| read != u64::MAX),
    };
    let (mut group, mut unassigned) =
        (ConsumerGroup::new(last_delivered, entries_read), UnassignedEntries::new());
    for _ in 0..input.read_number()? {
        let (id, time_ms) =
            (StreamId::from_be_bytes(input.read_array()?), input.read_time_ms()?.unwrap_or(0));
        let count = input.read_number()?.min(i64::MAX as u64);
        let is_new = unassigned.insert(id, (time_ms, count)).is_none();
        input.check_condition(is_new, "duplicate pending entry")?;
    }
    for _ in 0..input.read_number()? {
        let (name, seen_ms) = (input.read_string()?, input.read_time_ms()?.unwrap_or(0));
        input.check_condition(group.find_consumer(&name).is_none(), "duplicate consumer")?;
        let consumer = group.add_consumer(&name, seen_ms);
        group.get_consumer_mut(consumer).set_active_ms(if code >= code::STREAM_WITH_ACTIVE_TIMES {
            input.read_time_ms()?
        } else {
            Some(seen_ms)
        });
        let count = input.read_number()?;
        assign_pending_entries(input, count, &mut unassigned, &mut group, consumer)?;
    }
    if code >= code::STREAM_WITH_RELEASED_ENTRIES
        && let count @ 1.. = input.read_number()?
    {
        let unnamed_consumer = group.find_consumer(b"").unwrap_or_else(|| group.add_consumer(b"", 0));
        assign_pending_entries(input, count, &mut unassigned, &mut group, unnamed_consumer)?;
        unsupported_counts.released_entries += count;
    }
    input.check_condition(unassigned.is_empty(), "a pending entry has no consumer")?;
    Ok(group)
}

/// Reads `count` IDs, and moves their entries from `unassigned` to `consumer`.
fn assign_pending_entries(
    input: &mut RdbInput,
    count: u64,
    unassigned: &mut UnassignedEntries,
    group: &mut ConsumerGroup,
    consumer: ConsumerId,
) -> Result<(), CorruptionError> {
    for _ in 0..count {
        let id = StreamId::from_be_bytes(input.read_array()?);
        let Some((time_ms, count)) = unassigned.remove(&id) else {
            return Err(input.create_error("a consumer's entry is not pending, or is already assigned"));
        };
        group
            .record_delivery(id, PendingEntry { consumer, delivery_time_ms: time_ms, delivery_count: count });
    }
    Ok(())
}

/// Skips the idempotent producer state. Returns whether it differs from the default.
fn skip_producers(input: &mut RdbInput) -> Result<bool, CorruptionError> {
    let (settings, producer_count) = ([input.read_number()?, input.read_number()?], input.read_number()?);
    for _ in 0..producer_count {
        let _name = input.read_string()?;
        for _ in 0..input.read_number()? {
            let _record = (input.read_string()?, decode_id(input)?);
        }
    }
    let added_and_duplicate_counts = [input.read_number()?, input.read_number()?];
    Ok(settings != DEFAULT_PRODUCER_SETTINGS || producer_count > 0 || added_and_duplicate_counts != [0, 0])
}
