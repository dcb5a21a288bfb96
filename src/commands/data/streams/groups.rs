//! `XGROUP` and `XACK`, and the consumer logic shared by `XREADGROUP`, `XCLAIM` and `XAUTOCLAIM`.

use super::NS_PER_PENDING_ENTRY;
use super::create_event;
use super::id_syntax::*;
use crate::command_api::CommandEffects;
use crate::commands::data::prelude::*;
use crate::keyspace::{Db, ValueWriter};
use crate::types::stream::{ConsumerGroup, ConsumerId, PendingEntry, StreamId, StreamView};
use crate::types::{Stream, ValueType};

const NO_KEY_ERROR: CommandError = CommandError::new(
    "ERR The XGROUP subcommand requires the key to exist. Note that for CREATE you may want to use the \
     MKSTREAM option to create an empty stream automatically.",
);

/// The key, group and consumer arguments that identify a consumer.
#[derive(Clone, Copy)]
pub struct ConsumerArgs<'a> {
    pub key: Key<'a>,
    pub group: &'a [u8],
    pub consumer: &'a [u8],
}

/// A consumer's access to its group. Changes depend on the current time, so each is propagated explicitly.
pub struct ConsumerContext<'a> {
    pub group: &'a mut ConsumerGroup,
    pub entries: &'a StreamView<'a>,
    pub consumer: ConsumerId,
    pub now_ms: u64,
    pub reply: &'a mut ReplyBuffer,
    effects: &'a mut CommandEffects,
    consumer_args: ConsumerArgs<'a>,
}

impl<'a> ConsumerArgs<'a> {
    pub fn parse(args: &mut Args<'a>) -> Result<Self, CommandError> {
        Ok(Self { key: args.next_key()?, group: args.next_bytes()?, consumer: args.next_bytes()? })
    }

    /// Creates the consumer if necessary, updates its seen time, and calls `operation`.
    pub fn run_as_consumer<R>(
        self,
        context: &mut DataContext,
        operation: impl FnOnce(&mut ConsumerContext) -> R,
    ) -> Result<R, CommandError> {
        let (now_ms, create_missing_group_error) = (context.db.get_now_ms(), || {
            CommandError::from(format_no_key_or_group_error(self.key, self.group))
        });
        let mut stream = context.db.get_or_create_mut::<Stream>(self.key)?;
        let is_new = stream
            .get_view()
            .get_group(self.group)
            .ok_or_else(create_missing_group_error)?
            .find_consumer(self.consumer)
            .is_none();
        // As in Redis, an update of only the consumer's seen time is not propagated.
        context.effects.suppress_propagation();
        if is_new {
            stream.notify_event(create_event("xgroup-createconsumer"));
            propagate!(context, "XGROUP", "CREATECONSUMER", self.key, self.group, self.consumer);
        }
        let result = stream.update_group(self.group, |group, entries| {
            let consumer = group
                .find_consumer(self.consumer)
                .unwrap_or_else(|| group.add_consumer(self.consumer, now_ms));
            group.get_consumer_mut(consumer).seen_ms = now_ms;
            let old_last_delivered_id = group.last_delivered_id;
            let result = operation(&mut ConsumerContext {
                group,
                entries,
                consumer,
                now_ms,
                reply: context.reply,
                effects: context.effects,
                consumer_args: self,
            });
            if group.last_delivered_id != old_last_delivered_id {
                let (id, read_count) = (
                    group.last_delivered_id,
                    group.entries_read.map_or(-1, |read_count| (read_count as i64).max(-1)),
                );
                propagate!(
                    context,
                    "XGROUP",
                    "SETID",
                    self.key,
                    self.group,
                    id.to_string(),
                    "ENTRIESREAD",
                    read_count.to_string()
                );
            }
            result
        });
        result.ok_or_else(create_missing_group_error)
    }
}

impl ConsumerContext<'_> {
    /// Records the entry `id` as pending for the consumer.
    pub fn record_delivery(&mut self, id: StreamId, delivery_time_ms: u64, delivery_count: u64) {
        let ConsumerArgs { key, group, consumer } = self.consumer_args;
        self.group
            .record_delivery(id, PendingEntry { consumer: self.consumer, delivery_time_ms, delivery_count });
        // The delivery count can exceed `i64::MAX`, the largest valid `RETRYCOUNT`.
        let delivery_count = delivery_count.min(i64::MAX as u64);
        propagate!(
            self,
            "XCLAIM",
            key,
            group,
            consumer,
            "0",
            id.to_string(),
            "TIME",
            delivery_time_ms,
            "RETRYCOUNT",
            delivery_count,
            "FORCE",
            "JUSTID"
        );
    }

    /// Removes the pending entry for an `id` that has been deleted from the stream.
    pub fn remove_pending_entry(&mut self, id: StreamId) {
        if self.group.acknowledge_entry(id) {
            propagate!(self, "XACK", self.consumer_args.key, self.consumer_args.group, id.to_string());
        }
    }

    pub fn mark_active(&mut self) {
        self.group.get_consumer_mut(self.consumer).set_active_ms(Some(self.now_ms));
    }
}

/// Parses the options of `CREATE` and `SETID`. Returns whether `MKSTREAM` was given, and the `ENTRIESREAD` value.
fn parse_options(args: &mut Args, may_create: bool) -> Result<(bool, Option<u64>), CommandError> {
    let (mut has_mkstream, mut entries_read) = (false, -1);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"mkstream" if may_create => has_mkstream = true,
            b"entriesread" if !args.is_done() => entries_read = args.next_integer()?,
            _ => return Err(args.create_subcommand_error()),
        }
        ensure(entries_read >= -1, "ERR value for ENTRIESREAD must be positive or -1")?;
    }
    Ok((has_mkstream, u64::try_from(entries_read).ok()))
}

/// Opens the stream at `key` for writing. Fails if the key or `group` does not exist.
fn open_stream_with_group<'a, 'db>(
    db: &'a mut Db<'db>,
    key: Key<'a>,
    group: &[u8],
) -> Result<ValueWriter<'a, 'db, Stream>, CommandError> {
    let stream = db.get_mut::<Stream>(key)?.ok_or(NO_KEY_ERROR)?;
    stream.get_view().get_group(group).ok_or_else(|| create_no_group_error(key, group))?;
    Ok(stream)
}

pub fn xgroup_create(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, group_name, id, option_arg_count) =
        (args.next_key()?, args.next_bytes()?, args.next_bytes()?, args.len());
    let (has_mkstream, entries_read) = parse_options(args, true)?;
    let mut stream = context.db.get_or_create_mut::<Stream>(key)?;
    if stream.is_new() && !has_mkstream {
        return Err(NO_KEY_ERROR.into());
    }
    if option_arg_count > 3 {
        return Err(args.create_subcommand_error().into());
    }
    let id = if id == b"$" { stream.metadata.last_id } else { parse_id(id)? };
    ensure(
        stream.get_view().get_group(group_name).is_none(),
        "BUSYGROUP Consumer Group name already exists",
    )?;
    stream.add_group(group_name, ConsumerGroup::new(id, entries_read));
    stream.notify_event(create_event("xgroup-create"));
    context.reply.write_ok();
    Ok(())
}

pub fn xgroup_setid(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, group_name, id, option_arg_count) =
        (args.next_key()?, args.next_bytes()?, args.next_bytes()?, args.len());
    let (_, entries_read) = parse_options(args, false)?;
    let mut stream = open_stream_with_group(&mut context.db, key, group_name)?;
    if option_arg_count > 2 {
        return Err(args.create_subcommand_error().into());
    }
    let id = if id == b"$" { stream.metadata.last_id } else { parse_id_or_min_max(id, 0)? };
    stream.update_group(group_name, |group, _| {
        (group.last_delivered_id, group.entries_read) = (id, entries_read)
    });
    stream.notify_event(create_event("xgroup-setid"));
    context.reply.write_ok();
    Ok(())
}

pub fn xgroup_destroy(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, group_name) = (args.next_key()?, args.next_bytes()?);
    let mut stream = context.db.get_mut::<Stream>(key)?.ok_or(NO_KEY_ERROR)?;
    context.budget.charge_cost(
        stream.get_view().get_group(group_name).map_or(0, ConsumerGroup::get_pending_count)
            * NS_PER_PENDING_ENTRY
            / 8,
    )?;
    let existed = stream.remove_group(group_name).is_some();
    stream.mark_changed_if(existed, create_event("xgroup-destroy"));
    context.reply.write_bit(existed);
    Ok(())
}

pub fn xgroup_createconsumer(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (ConsumerArgs { key, group, consumer }, now_ms) =
        (ConsumerArgs::parse(args)?, context.db.get_now_ms());
    let mut stream = open_stream_with_group(&mut context.db, key, group)?;
    let add_if_missing = |group: &mut ConsumerGroup| {
        group.find_consumer(consumer).is_none().then(|| group.add_consumer(consumer, now_ms))
    };
    let is_new = stream.update_group(group, |group, _| add_if_missing(group)).flatten().is_some();
    stream.mark_changed_if(is_new, create_event("xgroup-createconsumer"));
    context.reply.write_bit(is_new);
    Ok(())
}

pub fn xgroup_delconsumer(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let ConsumerArgs { key, group, consumer } = ConsumerArgs::parse(args)?;
    let mut stream = open_stream_with_group(&mut context.db, key, group)?;
    let pending_count = stream
        .get_view()
        .get_group(group)
        .and_then(|group| Some(group.get_consumer(group.find_consumer(consumer)?).get_pending_count()));
    context.budget.charge_cost(pending_count.unwrap_or(0) * NS_PER_PENDING_ENTRY)?;
    let removed_count = stream.update_group(group, |group, _| group.remove_consumer(consumer)).flatten();
    stream.mark_changed_if(removed_count.is_some(), create_event("xgroup-delconsumer"));
    context.reply.write_count(removed_count.unwrap_or(0));
    Ok(())
}

pub fn xack(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, group_name) = (args.next_key()?, args.next_bytes()?);
    let mut stream = context.db.get_or_create_mut::<Stream>(key)?;
    let acknowledge_ids = |group: &mut ConsumerGroup| {
        parse_ids(args).map(|ids| ids.filter(|&id| group.acknowledge_entry(id)).count())
    };
    let ack_result = stream.update_group(group_name, |group, _| acknowledge_ids(group)).unwrap_or(Ok(0));
    stream.set_changed(matches!(ack_result, Ok(1..)));
    context.reply.write_count(ack_result?);
    Ok(())
}
