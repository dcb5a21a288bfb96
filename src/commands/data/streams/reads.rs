//! `XREAD` and `XREADGROUP`. Both validate every key and ID before reading any stream.

use std::ops::Range;

use super::groups::{ConsumerArgs, ConsumerContext};
use super::id_syntax::*;
use super::{NS_PER_PENDING_ENTRY, estimate_entry_ns};
use crate::command_api::Keyword;
use crate::command_api::{BlockRequest, Timeout, WakeCondition};
use crate::commands::data::prelude::*;
use crate::resp::Request;
use crate::types::stream::StreamId;
use crate::types::{End, Stream};

/// The sentinel ID that represents `>` in `XREADGROUP`.
const UNDELIVERED_ID: StreamId = StreamId::MAX;

pub fn find_key_positions(request: Request) -> Vec<usize> {
    let mut index = 1;
    while index < request.get_arg_count() {
        index += match &*Keyword::new(request.get_arg(index)) {
            b"streams" if !(request.get_arg_count() - index).is_multiple_of(2) => {
                return get_key_range(index, request).collect();
            }
            b"noack" => 1,
            b"count" | b"block" => 2,
            b"group" => 3,
            _ => break,
        };
    }
    Vec::new()
}

/// Returns the argument indexes of the keys: the first half of the arguments after `streams_index`.
fn get_key_range(streams_index: usize, request: Request) -> Range<usize> {
    streams_index + 1..streams_index + 1 + (request.get_arg_count() - streams_index) / 2
}

struct ReadArgs<'a> {
    request: Request<'a>,
    /// The argument indexes of the keys in `request`. Their IDs follow.
    key_range: Range<usize>,
    count: usize,
    timeout: Option<Timeout>,
    /// The names of the group and the consumer.
    group_and_consumer: Option<(&'a [u8], &'a [u8])>,
    needs_ack: bool,
}

impl<'a> ReadArgs<'a> {
    fn parse(args: &mut Args<'a>, now_ms: u64, is_for_group: bool) -> Result<Self, CommandError> {
        let (request, mut count, mut timeout, mut group_and_consumer, mut needs_ack) =
            (args.get_request(), 0, None, None, true);
        let format_group_only_error = |option| {
            format!("ERR The {option} option is only supported by XREADGROUP. You called XREAD instead.")
        };
        loop {
            match (&*args.next_keyword().ok_or(CommandError::SYNTAX)?, args.len()) {
                (b"streams", 1..) => break,
                (b"count", 1..) => count = parse_clamped_integer(args)?,
                (b"block", 1..) => timeout = Some(Timeout::parse_milliseconds(args.next_bytes()?, now_ms)?),
                (b"group", 2..) if is_for_group => {
                    group_and_consumer = Some((args.next_bytes()?, args.next_bytes()?))
                }
                (b"group", 2..) => return Err(format_group_only_error("GROUP").into()),
                (b"noack", _) if is_for_group => needs_ack = false,
                (b"noack", _) => return Err(format_group_only_error("NOACK").into()),
                _ => return Err(CommandError::SYNTAX),
            }
        }
        if !args.len().is_multiple_of(2) {
            let (name, symbol) = (args.get_command_name(), if is_for_group { '>' } else { '$' });
            let hint = format!("for each stream key an ID or '{symbol}' must be specified.");
            return Err(format!("ERR Unbalanced '{name}' list of streams: {hint}").into());
        }
        let key_range = get_key_range(request.get_arg_count() - args.len() - 1, request);
        Ok(Self {
            request,
            key_range,
            count: treat_zero_as_unlimited(count),
            timeout,
            group_and_consumer,
            needs_ack,
        })
    }

    /// Yields each key with its ID argument.
    fn iter_streams(&self) -> impl Iterator<Item = (Key<'a>, &'a [u8])> + use<'a> {
        let (request, key_count) = (self.request, self.key_range.len());
        self.key_range
            .clone()
            .map(move |index| (Key::new(request.get_arg(index)), request.get_arg(index + key_count)))
    }
}

/// Replies with the streams for which `read_stream` writes output. If there are none, blocks the client if
/// `block_request` returns `Some`, and otherwise replies with null.
fn reply_or_block(
    context: &mut DataContext,
    start_ids: &[(Key, StreamId)],
    mut read_stream: impl FnMut(&mut DataContext, Key, StreamId) -> Result<bool, EarlyExit>,
    block_request: impl FnOnce() -> Option<BlockRequest>,
) -> CommandResult {
    let (header_position, mut stream_count) = (context.reply.get_position(), 0);
    for &(key, id) in start_ids {
        stream_count += usize::from(read_stream(context, key, id)?);
        // An error would lose the entries already delivered to a group, so leave the other streams for the next call.
        if stream_count > 0 && context.reply.get_size_bytes() > MAX_REPLY_BYTES {
            break;
        }
    }
    if stream_count > 0 {
        context.reply.insert_pairs_header(header_position, stream_count);
    } else if let Some(block_request) = block_request() {
        return context.block_client(block_request, ReplyBuffer::write_null_array);
    } else {
        context.reply.write_null_array();
    }
    Ok(())
}

/// Writes the part of the reply that precedes a stream's entries.
fn write_stream_header(reply: &mut ReplyBuffer, key: Key) {
    if reply.protocol == Protocol::Resp2 {
        reply.write_array_header(2);
    }
    reply.write_bulk(key.bytes);
}

pub fn xread(context: &mut DataContext, args: &mut Args) -> CommandResult {
    const GROUP_ONLY_MESSAGE: &str = "ERR The > ID can be specified only when calling XREADGROUP using the GROUP \
                              <group> <consumer> option.";
    let (read_args, mut start_ids) = (ReadArgs::parse(args, context.db.get_now_ms(), false)?, Vec::new());
    for (key, id_arg) in read_args.iter_streams() {
        let stream = context.db.read::<Stream>(key)?;
        let after_id = match id_arg {
            b"$" => stream.map(|stream| stream.metadata.last_id),
            b"+" => stream.and_then(|stream| stream.peek(End::Back)?.id.previous()),
            b">" => return Err(GROUP_ONLY_MESSAGE.into()),
            _ => Some(parse_id(id_arg)?),
        };
        start_ids.push((key, after_id.unwrap_or(StreamId::MIN)));
    }
    let read_stream = |context: &mut DataContext, key: Key, after_id| {
        let stream = context.db.peek_as::<Stream>(key)?.filter(|stream| stream.has_entry_after(after_id));
        if let Some(stream) = stream {
            let entries = || stream.iter_after(after_id).take(read_args.count);
            context.budget.charge_cost_per_item(
                stream.len().min(read_args.count),
                estimate_entry_ns(&stream),
                entries,
            )?;
            write_stream_header(context.reply, key);
            write_entries(context.reply, entries());
        }
        Ok(stream.is_some())
    };
    // Resolve `$` to the current last ID, so that a retry after blocking does not resolve it again.
    let resolved_ids = read_args.iter_streams().zip(&start_ids).map(|((_, id_arg), (_, id))| match id_arg {
        b"$" => id.to_string().into_bytes(),
        _ => id_arg.to_vec(),
    });
    let retry_args =
        read_args.request.iter().take(read_args.key_range.end).map(<[u8]>::to_vec).chain(resolved_ids);
    let conditions = start_ids.iter().map(|&(key, id)| (key, WakeCondition::HasEntryAfter(id)));
    reply_or_block(context, &start_ids, read_stream, || {
        Some(BlockRequest::new(conditions, read_args.timeout?).with_retry_args(retry_args))
    })
}

pub fn xreadgroup(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (read_args, mut start_ids) = (ReadArgs::parse(args, context.db.get_now_ms(), true)?, Vec::new());
    let (group, consumer) = read_args.group_and_consumer.ok_or("ERR Missing GROUP option for XREADGROUP")?;
    for (key, id_arg) in read_args.iter_streams() {
        let consumer_group =
            context.db.read::<Stream>(key)?.and_then(|stream| Some((stream, stream.get_group(group)?)));
        let (stream, consumer_group) = consumer_group
            .ok_or_else(|| format_no_key_or_group_error(key, group) + " in XREADGROUP with GROUP option")?;
        let after_id = match id_arg {
            b">" => UNDELIVERED_ID,
            [symbol @ (b'$' | b'+')] => return Err(create_unsupported_id_error(char::from(*symbol)).into()),
            _ => parse_id(id_arg)?,
        };
        // A worker cannot block a client, so a read that will find no entries must not be offloaded.
        let entry_ns = estimate_entry_ns(&stream) + NS_PER_PENDING_ENTRY;
        if after_id != UNDELIVERED_ID {
            context.budget.charge_cost(consumer_group.get_pending_count().min(read_args.count) * entry_ns)?;
        } else if stream.has_entry_after(consumer_group.last_delivered_id) {
            context.budget.charge_cost_per_item(stream.len().min(read_args.count), entry_ns, || {
                stream.iter_after(consumer_group.last_delivered_id)
            })?;
        }
        start_ids.push((key, after_id));
    }
    let read_stream = |context: &mut DataContext, key: Key, after_id| {
        Ok(ConsumerArgs { key, group, consumer }.run_as_consumer(context, |consumer_context| {
            if after_id == UNDELIVERED_ID
                && !consumer_context.entries.has_entry_after(consumer_context.group.last_delivered_id)
            {
                return false;
            }
            write_stream_header(consumer_context.reply, key);
            let header_position = consumer_context.reply.get_position();
            let count = if after_id == UNDELIVERED_ID {
                deliver_new_entries(consumer_context, &read_args)
            } else {
                redeliver_pending_entries(consumer_context, after_id, &read_args)
            };
            consumer_context.reply.insert_array_header(header_position, count);
            true
        })?)
    };
    let conditions = start_ids.iter().map(|&(key, _)| (key, WakeCondition::GroupCanRead(group.into())));
    reply_or_block(context, &start_ids, read_stream, || {
        Some(BlockRequest::new(conditions, read_args.timeout?))
    })
}

fn create_unsupported_id_error(symbol: char) -> CommandError {
    CommandError::from(format!(
        "ERR The {symbol} ID is meaningless in the context of XREADGROUP: you want to read the history of \
         this consumer by specifying a proper ID, or use the > ID to get new messages. The {symbol} ID would \
         just return an empty result set."
    ))
}

/// Delivers the entries after the group's last delivered ID. Returns the number of entries written.
fn deliver_new_entries(consumer_context: &mut ConsumerContext, read_args: &ReadArgs) -> usize {
    let mut count = 0;
    for entry in
        consumer_context.entries.iter_after(consumer_context.group.last_delivered_id).take(read_args.count)
    {
        consumer_context.group.advance_to(consumer_context.entries, entry.id);
        write_entry(consumer_context.reply, entry);
        if read_args.needs_ack {
            consumer_context.record_delivery(entry.id, consumer_context.now_ms, 1);
        }
        count += 1;
    }
    if read_args.needs_ack {
        consumer_context.mark_active();
    }
    count
}

/// Redelivers the consumer's pending entries with IDs greater than `after_id`, and returns the number written. A
/// deleted entry is written with null instead of its fields.
fn redeliver_pending_entries(
    consumer_context: &mut ConsumerContext,
    after_id: StreamId,
    read_args: &ReadArgs,
) -> usize {
    let pending = consumer_context
        .group
        .iter_consumer_pending(consumer_context.group.get_consumer(consumer_context.consumer), after_id);
    let pending: Vec<_> = pending.filter(|(id, _)| *id > after_id).take(read_args.count).collect();
    for &(id, pending_entry) in &pending {
        if let Some(entry) = consumer_context.entries.get(id) {
            write_entry(consumer_context.reply, entry);
            consumer_context.record_delivery(id, consumer_context.now_ms, pending_entry.delivery_count + 1);
        } else {
            consumer_context.reply.write_array_header(2);
            write_id(consumer_context.reply, id);
            consumer_context.reply.write_null_array();
        }
    }
    pending.len()
}
