//! Commands that add, remove and list stream entries.

use std::cmp::Ordering;

use super::id_syntax::*;
use super::{create_event, estimate_entry_ns};
use crate::command_api::ExecutionBudget;
use crate::commands::data::prelude::*;
use crate::text::parse_unsigned;
use crate::types::stream::{StreamId, TrimSpec, TrimStrategy};
use crate::types::{End, Stream, ValueType};

const MAX_ENTRY_BYTES: usize = 1 << 30;

/// The options that `XADD` and `XTRIM` share.
#[derive(Default)]
struct TrimOptions {
    strategy: Option<TrimStrategy>,
    is_approximate: bool,
    limit: Option<usize>,
}

impl TrimOptions {
    /// Consumes the next option if it is `MAXLEN`, `MINID` or `LIMIT`. Returns whether it consumed one.
    fn consume_option(&mut self, args: &mut Args) -> Result<bool, CommandError> {
        let parse_non_negative = |args: &mut Args, error| {
            usize::try_from(args.next_integer()?).map_err(|_| CommandError::new(error))
        };
        if args.len() < 2 {
            return Ok(false);
        }
        if args.consume_keyword("limit") {
            self.limit = Some(parse_non_negative(args, "ERR The LIMIT argument must be >= 0.")?);
            return Ok(true);
        }
        let is_maxlen = args.consume_keyword("maxlen");
        if !is_maxlen && !args.consume_keyword("minid") {
            return Ok(false);
        }
        ensure(
            self.strategy.is_none(),
            "ERR syntax error, MAXLEN and MINID options at the same time are not compatible",
        )?;
        if args.len() >= 2 && !args.consume_keyword("=") {
            self.is_approximate = args.consume_keyword("~");
        }
        self.strategy = Some(match is_maxlen {
            true => TrimStrategy::MaxLen(parse_non_negative(args, "ERR The MAXLEN argument must be >= 0.")?),
            false => TrimStrategy::MinId(parse_id(args.next_bytes()?)?),
        });
        Ok(true)
    }

    fn build_trim_spec(
        self,
        context: &DataContext,
        is_required: bool,
    ) -> Result<Option<TrimSpec>, CommandError> {
        if self.strategy.is_none() {
            let error = "ERR syntax error, LIMIT cannot be used without specifying a trimming strategy";
            ensure(self.limit.unwrap_or(0) == 0, error)?;
            ensure(!is_required, "ERR syntax error, XTRIM must be called with a trimming strategy")?;
        }
        let error = "ERR syntax error, LIMIT cannot be used without the special ~ option";
        // Redis propagates an approximate trim as an exact one, but keeps its `LIMIT` option.
        ensure(self.is_approximate || self.limit.is_none() || context.db.is_replayed(), error)?;
        let approximate_limit =
            self.is_approximate.then(|| match (self.limit, context.config.stream_node_max_entries) {
                (Some(limit), _) => treat_zero_as_unlimited(limit),
                (None, 0) => 10_000,
                (None, max_node_entries) => 100 * max_node_entries.min(10_000),
            });
        Ok(self.strategy.map(|strategy| TrimSpec { strategy, approximate_limit }))
    }
}

/// The cost for each entry is low, because whole nodes are freed without being read.
fn charge_trim_cost(budget: &mut ExecutionBudget, stream: &Stream, trim: Option<TrimSpec>) -> CommandResult {
    let Some(TrimSpec { strategy, approximate_limit }) = trim else { return Ok(()) };
    let stream = stream.get_view();
    let (entry_ns, limit) = (estimate_entry_ns(&stream) / 16, approximate_limit.unwrap_or(usize::MAX));
    match strategy {
        TrimStrategy::MaxLen(count) => {
            budget.charge_cost(stream.len().saturating_sub(count).min(limit) * entry_ns)
        }
        TrimStrategy::MinId(id) => budget.charge_cost_per_item(stream.len().min(limit), entry_ns, || {
            stream.iter_from(StreamId::MIN, End::Front).take_while(|entry| entry.id < id)
        }),
    }
}

/// The ID argument of `XADD`.
#[derive(Clone, Copy, PartialEq)]
enum IdSpec {
    Auto,
    AutoSequence { ms: u64 },
    Explicit(StreamId),
}

impl IdSpec {
    fn parse(arg: &[u8]) -> Result<Self, CommandError> {
        match arg {
            b"*" => Ok(Self::Auto),
            [ms @ .., b'-', b'*'] => {
                Ok(Self::AutoSequence { ms: parse_unsigned(ms).ok_or(INVALID_ID_ERROR)? })
            }
            _ => parse_id(arg).map(Self::Explicit),
        }
    }

    fn resolve_id(self, last_id: StreamId, now_ms: u64) -> Result<StreamId, CommandError> {
        const ID_EXHAUSTED_MESSAGE: &str =
            "ERR The stream has exhausted the last possible ID, unable to add more items";
        let next_id = last_id.next().ok_or(ID_EXHAUSTED_MESSAGE)?;
        let id = match self {
            Self::Auto => next_id.max(StreamId { ms: now_ms, sequence: 0 }),
            Self::AutoSequence { ms } if ms == next_id.ms => next_id,
            Self::AutoSequence { ms } => StreamId { ms, sequence: 0 },
            Self::Explicit(id) => id,
        };
        ensure(
            id > last_id,
            "ERR The ID specified in XADD is equal or smaller than the target stream top item",
        )?;
        Ok(id)
    }
}

pub fn xadd(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut options, mut may_create) = (args.next_key()?, TrimOptions::default(), true);
    while args.peek() != Some(b"*") {
        if args.consume_keyword("nomkstream") {
            may_create = false;
        } else if !options.consume_option(args)? {
            break;
        }
    }
    let id_spec = args.next().map(IdSpec::parse).transpose()?;
    let trim = options.build_trim_spec(context, false)?;
    let id_spec = id_spec.filter(|_| !args.is_done()).ok_or_else(|| args.create_arity_error())?;
    let (field_args, fields) = (args.clone(), args.take_pairs()?);
    ensure(
        id_spec != IdSpec::Explicit(StreamId::MIN),
        "ERR The ID specified in XADD must be greater than 0-0",
    )?;

    let now_ms = context.db.get_now_ms();
    let mut stream = context.db.get_or_create_mut::<Stream>(key)?;
    if stream.is_new() && !may_create {
        context.reply.write_null();
        return Ok(());
    }
    let id = id_spec.resolve_id(stream.metadata.last_id, now_ms)?;
    ensure(
        field_args.clone().map(<[u8]>::len).sum::<usize>() <= MAX_ENTRY_BYTES,
        "ERR Elements are too large to be stored",
    )?;
    charge_trim_cost(context.budget, &stream, trim)?;
    stream.append(id, fields, treat_zero_as_unlimited(context.config.stream_node_max_entries) as u64);
    stream.notify_event(create_event("xadd"));
    let has_trimmed = trim.is_some_and(|trim| stream.trim(trim) > 0);
    if has_trimmed {
        stream.notify_event(create_event("xtrim"));
    }
    write_id(context.reply, id);
    if context.effects.is_enabled() {
        let (id, len) = (id.to_text(), stream.get_view().len().to_string());
        let trim = ["MAXLEN", &len].into_iter().filter(|_| has_trimmed);
        let options = trim.chain([&*id]).map(str::as_bytes);
        context.effects.add_command([b"XADD", key.bytes].into_iter().chain(options).chain(field_args));
    }
    Ok(())
}

pub fn xtrim(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut options) = (args.next_key()?, TrimOptions::default());
    while options.consume_option(args)? {}
    args.ensure_done()?;
    let trim = options.build_trim_spec(context, true)?;
    let mut stream = context.db.get_or_create_mut::<Stream>(key)?;
    charge_trim_cost(context.budget, &stream, trim)?;
    let removed_count = trim.map_or(0, |trim| stream.trim(trim));
    stream.mark_changed_if(removed_count > 0, create_event("xtrim"));
    propagate!(context, "XTRIM", key, "MAXLEN", stream.get_view().len() as u64);
    context.reply.write_count(removed_count);
    Ok(())
}

pub fn xdel(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut stream = context.db.get_or_create_mut::<Stream>(args.next_key()?)?;
    let deleted_count =
        if stream.is_new() { 0 } else { parse_ids(args)?.filter(|&id| stream.delete(id)).count() };
    stream.mark_changed_if(deleted_count > 0, create_event("xdel"));
    context.reply.write_count(deleted_count);
    Ok(())
}

pub fn xsetid(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, last_id) = (args.next_key()?, parse_id(args.next_bytes()?)?);
    let ensure_not_below = |id, name| match last_id.cmp(&id) {
        Ordering::Less => {
            Err(CommandError::from(format!("ERR The ID specified in XSETID is smaller than {name}")))
        }
        _ => Ok(()),
    };
    let (mut entries_added, mut max_deleted_id) = (None, StreamId::MIN);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"entriesadded" => {
                let count = u64::try_from(args.next_integer()?);
                entries_added =
                    Some(count.map_err(|_| CommandError::new("ERR entries_added must be positive"))?);
            }
            b"maxdeletedid" => max_deleted_id = parse_id(args.next_bytes()?)?,
            _ => return Err(CommandError::SYNTAX.into()),
        }
        ensure_not_below(max_deleted_id, "the provided max_deleted_entry_id")?;
    }
    let mut stream = context.db.get_mut::<Stream>(key)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let view = stream.get_view();
    ensure_not_below(view.metadata.max_deleted_id, "current max_deleted_entry_id")?;
    ensure_not_below(
        view.peek(End::Back).map_or(StreamId::MIN, |entry| entry.id),
        "the target stream top item",
    )?;
    let error = "ERR The entries_added specified in XSETID is smaller than the target stream length";
    ensure(entries_added.is_none_or(|added_count| added_count >= view.len() as u64), error)?;

    let metadata = &mut stream.metadata;
    metadata.last_id = last_id;
    metadata.entries_added = entries_added.unwrap_or(metadata.entries_added);
    if max_deleted_id != StreamId::MIN {
        metadata.max_deleted_id = max_deleted_id;
    }
    stream.notify_event(create_event("xsetid"));
    context.reply.write_ok();
    Ok(())
}

pub fn xlen(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(context.db.read::<Stream>(args.next_key()?)?.map_or(0, |stream| stream.len()));
    Ok(())
}

pub fn xrange(context: &mut DataContext, args: &mut Args, from: End) -> CommandResult {
    let (key, first, second) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let (min_id, max_id) = if from == End::Front { (first, second) } else { (second, first) };
    let (min_id, max_id, mut count) =
        (parse_bound(min_id, End::Front)?, parse_bound(max_id, End::Back)?, usize::MAX);
    while args.consume_keyword("count") {
        count = parse_clamped_integer(args)?;
    }
    args.ensure_done()?;
    match context.db.read::<Stream>(key)? {
        None => context.reply.write_array_header(0),
        Some(_) if count == 0 => context.reply.write_null_array(),
        Some(stream) => {
            let start = if from == End::Front { min_id } else { max_id };
            let entries = || {
                stream
                    .iter_from(start, from)
                    .take_while(|entry| (min_id..=max_id).contains(&entry.id))
                    .take(count)
            };
            context.budget.charge_cost_per_item(
                stream.len().min(count),
                estimate_entry_ns(&stream),
                entries,
            )?;
            write_entries(context.reply, entries());
        }
    }
    Ok(())
}
