//! `XINFO` and `XPENDING`.

use either::Either;

use super::id_syntax::*;
use super::{NS_PER_PENDING_ENTRY, estimate_entry_ns};
use crate::commands::data::prelude::*;
use crate::types::stream::{Consumer, ConsumerGroup, PendingEntry, StreamId, StreamView};
use crate::types::{End, Stream};

/// The default `COUNT` of `XINFO STREAM FULL`, which limits each list in the reply.
const DEFAULT_FULL_COUNT: usize = 10;

/// Writes `name` as a map key, and returns `reply` for writing the value.
fn write_field_name<'a>(reply: &'a mut ReplyBuffer, name: &str) -> &'a mut ReplyBuffer {
    reply.write_text(name);
    reply
}

pub fn xinfo_stream(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let stream = context.db.read::<Stream>(args.next_key()?)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let full_count = match (args.consume_keyword("full"), args.len()) {
        (false, 0) => None,
        (true, 0) => Some(DEFAULT_FULL_COUNT),
        (true, 2) if args.consume_keyword("count") => {
            Some(args.next_integer()?.try_into().map_or(DEFAULT_FULL_COUNT, treat_zero_as_unlimited))
        }
        _ => return Err(args.create_subcommand_error().into()),
    };
    if let Some(count) = full_count {
        let pending_count: usize = stream
            .iter_groups()
            .map(|(_, group)| {
                group.get_pending_count().min(count.saturating_mul(1 + group.iter_consumers().len()))
            })
            .sum();
        context.budget.charge_cost(
            stream.len().min(count) * estimate_entry_ns(&stream) + pending_count * NS_PER_PENDING_ENTRY,
        )?;
    }
    let reply = &mut *context.reply;
    reply.write_map_header(if full_count.is_some() { 9 } else { 10 });
    write_field_name(reply, "length").write_count(stream.len());
    write_field_name(reply, "radix-tree-keys").write_count(stream.count_nodes());
    write_field_name(reply, "radix-tree-nodes").write_count(stream.count_nodes() + 1);
    write_id(write_field_name(reply, "last-generated-id"), stream.metadata.last_id);
    write_id(write_field_name(reply, "max-deleted-entry-id"), stream.metadata.max_deleted_id);
    write_field_name(reply, "entries-added").write_integer(stream.metadata.entries_added as i64);
    write_id(write_field_name(reply, "recorded-first-entry-id"), stream.get_first_id());
    if let Some(count) = full_count {
        write_entries(
            write_field_name(reply, "entries"),
            stream.iter_from(StreamId::MIN, End::Front).take(count),
        );
        write_field_name(reply, "groups").write_array_header(stream.iter_groups().len());
        stream.iter_groups().for_each(|(name, group)| write_full_group(reply, &stream, name, group, count));
        return Ok(());
    }
    write_field_name(reply, "groups").write_count(stream.iter_groups().len());
    for (name, end) in [("first-entry", End::Front), ("last-entry", End::Back)] {
        match stream.peek(end) {
            Some(entry) => write_entry(write_field_name(reply, name), entry),
            None => write_field_name(reply, name).write_null(),
        }
    }
    Ok(())
}

/// Writes three map fields: `last-delivered-id`, `entries-read` and `lag`.
fn write_group_progress(reply: &mut ReplyBuffer, stream: &StreamView, group: &ConsumerGroup) {
    write_id(write_field_name(reply, "last-delivered-id"), group.last_delivered_id);
    for (name, count) in [
        ("entries-read", group.entries_read.map(|read_count| read_count as i64)),
        ("lag", group.get_lag(stream)),
    ] {
        match count {
            Some(count) => write_field_name(reply, name).write_integer(count),
            None => write_field_name(reply, name).write_null(),
        }
    }
}

/// Writes a pending entry: its ID, its consumer's name if `group` is given, `time_ms` and its delivery count.
fn write_pending_entry(
    reply: &mut ReplyBuffer,
    (id, pending_entry): (StreamId, PendingEntry),
    group: Option<&ConsumerGroup>,
    time_ms: u64,
) {
    reply.write_array_header(3 + usize::from(group.is_some()));
    write_id(reply, id);
    if let Some(group) = group {
        reply.write_bulk(&group.get_consumer(pending_entry.consumer).name);
    }
    reply.write_integer(time_ms as i64);
    reply.write_integer(pending_entry.delivery_count as i64);
}

fn write_full_group(
    reply: &mut ReplyBuffer,
    stream: &StreamView,
    name: &[u8],
    group: &ConsumerGroup,
    count: usize,
) {
    let write_pending = |reply: &mut ReplyBuffer,
                         len: usize,
                         pending: &mut dyn Iterator<Item = (StreamId, PendingEntry)>,
                         group| {
        write_field_name(reply, "pel-count").write_count(len);
        write_field_name(reply, "pending").write_array_header(len.min(count));
        pending
            .take(count)
            .for_each(|pending| write_pending_entry(reply, pending, group, pending.1.delivery_time_ms));
    };
    reply.write_map_header(7);
    write_field_name(reply, "name").write_bulk(name);
    write_group_progress(reply, stream, group);
    write_pending(reply, group.get_pending_count(), &mut group.iter_pending_from(StreamId::MIN), Some(group));
    write_field_name(reply, "consumers").write_array_header(group.iter_consumers().len());
    for consumer in group.iter_consumers() {
        reply.write_map_header(5);
        write_field_name(reply, "name").write_bulk(&consumer.name);
        write_field_name(reply, "seen-time").write_integer(consumer.seen_ms as i64);
        write_field_name(reply, "active-time")
            .write_integer(consumer.get_active_ms().map_or(-1, |ms| ms as i64));
        write_pending(
            reply,
            consumer.get_pending_count(),
            &mut group.iter_consumer_pending(consumer, StreamId::MIN),
            None,
        );
    }
}

pub fn xinfo_groups(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (stream, reply) =
        (context.db.read::<Stream>(args.next_key()?)?.ok_or(CommandError::NO_SUCH_KEY)?, &mut *context.reply);
    reply.write_array_header(stream.iter_groups().len());
    for (name, group) in stream.iter_groups() {
        reply.write_map_header(6);
        write_field_name(reply, "name").write_bulk(name);
        write_field_name(reply, "consumers").write_count(group.iter_consumers().len());
        write_field_name(reply, "pending").write_count(group.get_pending_count());
        write_group_progress(reply, &stream, group);
    }
    Ok(())
}

pub fn xinfo_consumers(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, group_name, now_ms) = (args.next_key()?, args.next_bytes()?, context.db.get_now_ms());
    let (stream, reply) =
        (context.db.read::<Stream>(key)?.ok_or(CommandError::NO_SUCH_KEY)?, &mut *context.reply);
    let group = stream.get_group(group_name).ok_or_else(|| create_no_group_error(key, group_name))?;
    let get_elapsed_ms = |ms| now_ms.saturating_sub(ms) as i64;
    reply.write_array_header(group.iter_consumers().len());
    for consumer in group.iter_consumers() {
        reply.write_map_header(4);
        write_field_name(reply, "name").write_bulk(&consumer.name);
        write_field_name(reply, "pending").write_count(consumer.get_pending_count());
        write_field_name(reply, "idle").write_integer(get_elapsed_ms(consumer.seen_ms));
        write_field_name(reply, "inactive")
            .write_integer(consumer.get_active_ms().map_or(-1, get_elapsed_ms));
    }
    Ok(())
}

/// The filter of the extended form of `XPENDING`.
struct PendingQuery<'a> {
    min_idle_ms: u64,
    start: StreamId,
    end: StreamId,
    count: usize,
    consumer: Option<&'a [u8]>,
}

impl<'a> PendingQuery<'a> {
    fn parse(args: &mut Args<'a>) -> Result<Self, CommandError> {
        ensure((3..=6).contains(&args.len()), "ERR syntax error")?;
        let min_idle_ms = if args.consume_keyword("idle") { parse_clamped_integer(args)? as u64 } else { 0 };
        let (start, end, count) = (args.next_bytes()?, args.next_bytes()?, parse_clamped_integer(args)?);
        let (start, end) = (parse_bound(start, End::Front)?, parse_bound(end, End::Back)?);
        Ok(Self { min_idle_ms, start, end, count, consumer: args.next() })
    }

    fn write_matches(&self, reply: &mut ReplyBuffer, group: &ConsumerGroup, now_ms: u64) {
        let pending = match self.consumer.map(|name| group.find_consumer(name)) {
            None => Either::Left(group.iter_pending_from(self.start)),
            Some(Some(consumer_id)) => {
                Either::Right(group.iter_consumer_pending(group.get_consumer(consumer_id), self.start))
            }
            Some(None) => return reply.write_array_header(0),
        };
        let in_range = pending.take_while(|(id, _)| *id <= self.end);
        let idle_entries = in_range
            .filter(|(_, pending_entry)| pending_entry.get_idle_ms(now_ms) >= self.min_idle_ms)
            .take(self.count);
        reply.write_array_with(|reply| {
            idle_entries
                .map(|pending| {
                    write_pending_entry(reply, pending, Some(group), pending.1.get_idle_ms(now_ms))
                })
                .count()
        });
    }
}

pub fn xpending(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, group_name, now_ms) = (args.next_key()?, args.next_bytes()?, context.db.get_now_ms());
    let query = (!args.is_done()).then(|| PendingQuery::parse(args)).transpose()?;
    let group = context.db.read::<Stream>(key)?.and_then(|stream| stream.get_group(group_name));
    let group = group.ok_or_else(|| format_no_key_or_group_error(key, group_name))?;
    let get_scan_limit = |query: &PendingQuery| if query.min_idle_ms > 0 { usize::MAX } else { query.count };
    context.budget.charge_cost(
        query.as_ref().map_or(0, get_scan_limit).min(group.get_pending_count()) * NS_PER_PENDING_ENTRY,
    )?;
    match query {
        Some(query) => query.write_matches(context.reply, group, now_ms),
        None => write_pending_summary(context.reply, group),
    }
    Ok(())
}

fn write_pending_summary(reply: &mut ReplyBuffer, group: &ConsumerGroup) {
    reply.write_array_header(4);
    reply.write_count(group.get_pending_count());
    let Some(((first, _), last)) =
        group.iter_pending_from(StreamId::MIN).next().zip(group.get_last_pending_id())
    else {
        reply.write_null();
        reply.write_null();
        return reply.write_null_array();
    };
    write_id(reply, first);
    write_id(reply, last);
    let iter_owners =
        || group.iter_consumers().filter(|consumer: &&Consumer| consumer.get_pending_count() > 0);
    reply.write_array_header(iter_owners().count());
    iter_owners().for_each(|consumer| {
        reply.write_bulk_array([&consumer.name, consumer.get_pending_count().to_string().as_bytes()])
    });
}
