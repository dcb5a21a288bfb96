//! `XCLAIM` and `XAUTOCLAIM`, which transfer ownership of pending entries between consumers.

use super::NS_PER_PENDING_ENTRY;
use super::groups::{ConsumerArgs, ConsumerContext};
use super::id_syntax::*;
use crate::commands::data::prelude::*;
use crate::types::stream::{StreamEntry, StreamId};
use crate::types::{End, Stream};

/// `XAUTOCLAIM` examines at most `COUNT` times this many pending entries.
const ATTEMPTS_PER_CLAIM: usize = 10;
const MAX_AUTOCLAIM_COUNT: i64 = i64::MAX / 16;

#[derive(Default)]
struct ClaimOptions {
    min_idle_ms: u64,
    /// The delivery time and count to record. They default to the current time and, without `JUSTID`, the previous
    /// count plus one.
    delivery_time_ms: Option<u64>,
    delivery_count: Option<u64>,
    /// `FORCE`: claims an entry even if it is not pending.
    is_forced: bool,
    is_just_id: bool,
}

enum ClaimResult<'a> {
    Claimed(StreamEntry<'a>),
    Skipped,
    Deleted,
}

fn parse_integer_arg(args: &mut Args, arg_name: &str) -> Result<i64, CommandError> {
    args.next_integer().map_err(|_| {
        format!("ERR Invalid {arg_name} argument for {}", args.get_command_name().to_uppercase()).into()
    })
}

impl ClaimOptions {
    fn parse_min_idle_time(args: &mut Args) -> Result<Self, CommandError> {
        Ok(Self { min_idle_ms: parse_integer_arg(args, "min-idle-time")?.max(0) as u64, ..Self::default() })
    }

    fn claim_entry<'a>(&self, consumer_context: &mut ConsumerContext<'a>, id: StreamId) -> ClaimResult<'a> {
        let Some(entry) = consumer_context.entries.get(id) else {
            consumer_context.remove_pending_entry(id);
            return ClaimResult::Deleted;
        };
        let delivery_count = match consumer_context.group.get_pending_entry(id) {
            Some(pending_entry) if pending_entry.get_idle_ms(consumer_context.now_ms) >= self.min_idle_ms => {
                pending_entry.delivery_count
            }
            None if self.is_forced => 1,
            _ => return ClaimResult::Skipped,
        };
        let delivery_count = self.delivery_count.unwrap_or(delivery_count + u64::from(!self.is_just_id));
        consumer_context.record_delivery(
            id,
            self.delivery_time_ms.unwrap_or(consumer_context.now_ms).min(consumer_context.now_ms),
            delivery_count,
        );
        consumer_context.mark_active();
        ClaimResult::Claimed(entry)
    }

    fn write_claimed_entries(&self, reply: &mut ReplyBuffer, claimed_entries: Vec<StreamEntry>) {
        reply.write_array_header(claimed_entries.len());
        for entry in claimed_entries {
            if self.is_just_id { write_id(reply, entry.id) } else { write_entry(reply, entry) }
        }
    }
}

pub fn xclaim(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (consumer_args, now_ms) = (ConsumerArgs::parse(args)?, context.db.get_now_ms() as i64);
    let group = context
        .db
        .read::<Stream>(consumer_args.key)?
        .and_then(|stream| stream.get_group(consumer_args.group));
    group.ok_or_else(|| format_no_key_or_group_error(consumer_args.key, consumer_args.group))?;
    let (mut options, mut last_id) = (ClaimOptions::parse_min_idle_time(args)?, StreamId::MIN);
    let ids: Vec<_> = args.clone().map_while(|arg| parse_id(arg).ok()).collect();
    args.take(ids.len()).for_each(drop);
    while let Some(arg) = args.peek() {
        match (&*args.next_keyword().ok_or(CommandError::SYNTAX)?, args.len()) {
            (b"force", _) => options.is_forced = true,
            (b"justid", _) => options.is_just_id = true,
            (b"idle", 1..) => {
                options.delivery_time_ms =
                    now_ms.wrapping_sub(parse_integer_arg(args, "IDLE option")?).try_into().ok()
            }
            (b"time", 1..) => {
                options.delivery_time_ms = parse_integer_arg(args, "TIME option")?.try_into().ok()
            }
            (b"retrycount", 1..) => {
                options.delivery_count = parse_integer_arg(args, "RETRYCOUNT option")?.try_into().ok()
            }
            (b"lastid", 1..) => last_id = parse_id(args.next_bytes()?)?,
            _ => return Err(format!("ERR Unrecognized XCLAIM option '{}'", escape_arg(arg)).into()),
        }
    }
    // Check the reply size first: an ID may be repeated, and the command cannot fail after claiming entries.
    let stored_bytes = context.db.peek_entry(consumer_args.key).map_or(0, |entry| entry.get_size_bytes());
    if !options.is_just_id
        && stored_bytes.saturating_mul(ids.len()) > MAX_REPLY_BYTES
        && let Some(stream) = context.db.peek_as::<Stream>(consumer_args.key)?
    {
        let mut size_bytes = 0;
        for (name, value) in ids.iter().filter_map(|&id| stream.get(id)).flat_map(|entry| entry.iter_fields())
        {
            size_bytes += name.len() + value.to_text().len() + 2 * b"$0\r\n\r\n".len();
            ensure_reply_fits(size_bytes)?;
        }
    }
    consumer_args.run_as_consumer(context, |consumer_context| {
        consumer_context.group.last_delivered_id = consumer_context.group.last_delivered_id.max(last_id);
        let results = ids.iter().map(|&id| options.claim_entry(consumer_context, id));
        let claimed_entries = results
            .filter_map(|result| if let ClaimResult::Claimed(entry) = result { Some(entry) } else { None })
            .collect();
        options.write_claimed_entries(consumer_context.reply, claimed_entries);
    })?;
    Ok(())
}

pub fn xautoclaim(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (consumer_args, mut options) = (ConsumerArgs::parse(args)?, ClaimOptions::parse_min_idle_time(args)?);
    let (start, mut count) = (parse_bound(args.next_bytes()?, End::Front)?, 100);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"justid" => options.is_just_id = true,
            b"count" if !args.is_done() => {
                count = args
                    .next_integer_in(1..=MAX_AUTOCLAIM_COUNT)
                    .map_err(|_| CommandError::new("ERR COUNT must be > 0"))?
                    as usize;
            }
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    let group = context
        .db
        .peek_as::<Stream>(consumer_args.key)?
        .and_then(|stream| stream.get_group(consumer_args.group));
    context.budget.charge_cost(
        group.map_or(0, |group| group.get_pending_count()).min(count * ATTEMPTS_PER_CLAIM)
            * NS_PER_PENDING_ENTRY,
    )?;
    consumer_args.run_as_consumer(context, |consumer_context| {
        let find_next_pending_id = |consumer_context: &ConsumerContext, id| {
            consumer_context.group.iter_pending_from(id).next().map(|(id, _)| id)
        };
        let (mut next_id, mut claimed_entries, mut deleted_ids) =
            (find_next_pending_id(consumer_context, start), Vec::new(), Vec::new());
        for _ in 0..count * ATTEMPTS_PER_CLAIM {
            let Some(id) = next_id.filter(|_| claimed_entries.len() + deleted_ids.len() < count) else {
                break;
            };
            match options.claim_entry(consumer_context, id) {
                ClaimResult::Claimed(entry) => claimed_entries.push(entry),
                ClaimResult::Deleted => deleted_ids.push(id),
                ClaimResult::Skipped => {}
            }
            next_id = id.next().and_then(|id| find_next_pending_id(consumer_context, id));
        }
        consumer_context.reply.write_array_header(3);
        write_id(consumer_context.reply, next_id.unwrap_or(StreamId::MIN));
        options.write_claimed_entries(consumer_context.reply, claimed_entries);
        consumer_context.reply.write_array_header(deleted_ids.len());
        deleted_ids.into_iter().for_each(|id| write_id(consumer_context.reply, id));
    })?;
    Ok(())
}
