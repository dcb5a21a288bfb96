//! List commands. Each pop or move command has a blocking variant, which is propagated as the non-blocking command.

use super::item_reply::{write_item, write_item_or_null};
use super::multi_pop::MultiPopArgs;
use super::prelude::*;
use crate::command_api::resolve_range;
use crate::command_api::{BlockRequest, ExecutionBudget, Timeout};
use crate::types::End::{self, Back, Front};
use crate::types::list::ListView;
use crate::types::{Item, Kind, List, ValueType};

pub const FAMILY: Family = Family::new("list", "Lists", Categories::LIST, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("lpush", -3, KeyPositions::First, |context, args| {
        push_items(context, args, Front, true)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_end_prefetch(Front)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key element [element ...]",
        "Prepends elements to a list, creating the key if it does not exist.",
    ),
    CommandSpec::write("rpush", -3, KeyPositions::First, |context, args| {
        push_items(context, args, Back, true)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_end_prefetch(Back)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key element [element ...]",
        "Appends elements to a list, creating the key if it does not exist.",
    ),
    CommandSpec::write("lpushx", -3, KeyPositions::First, |context, args| {
        push_items(context, args, Front, false)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_end_prefetch(Front)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key element [element ...]", "Prepends elements to a list only if the list exists."),
    CommandSpec::write("rpushx", -3, KeyPositions::First, |context, args| {
        push_items(context, args, Back, false)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_end_prefetch(Back)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key element [element ...]", "Appends elements to a list only if the list exists."),
    CommandSpec::write("lpop", -2, KeyPositions::First, |context, args| pop_items(context, args, Front))
        .with_flags(&[FAST])
        .with_end_prefetch(Front)
        .with_cost(Cost::HandlerEstimate)
        .with_docs("key [count]", "Removes and returns the first elements of a list."),
    CommandSpec::write("rpop", -2, KeyPositions::First, |context, args| pop_items(context, args, Back))
        .with_flags(&[FAST])
        .with_end_prefetch(Back)
        .with_cost(Cost::HandlerEstimate)
        .with_docs("key [count]", "Removes and returns the last elements of a list."),
    CommandSpec::write("blpop", -3, KeyPositions::BEFORE_TIMEOUT, |context, args| {
        pop_or_block(context, args, Front)
    })
    .with_flags(&[BLOCKING, BOUNDED_TIME])
    .with_end_prefetch(Front)
    .with_docs(
        "key [key ...] timeout",
        "Pops the first element of the first non-empty list, blocking until one is available.",
    ),
    CommandSpec::write("brpop", -3, KeyPositions::BEFORE_TIMEOUT, |context, args| {
        pop_or_block(context, args, Back)
    })
    .with_flags(&[BLOCKING, BOUNDED_TIME])
    .with_end_prefetch(Back)
    .with_docs(
        "key [key ...] timeout",
        "Pops the last element of the first non-empty list, blocking until one is available.",
    ),
    CommandSpec::write(
        "lmpop",
        -4,
        KeyPositions::Counted { count_index: 1, has_destination: false },
        |context, args| lmpop(context, args, None),
    )
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
        "Removes and returns elements from the first non-empty list.",
    ),
    CommandSpec::write(
        "blmpop",
        -5,
        KeyPositions::Counted { count_index: 2, has_destination: false },
        blmpop,
    )
    .with_flags(&[BLOCKING])
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "timeout numkeys key [key ...] <LEFT | RIGHT> [COUNT count]",
        "Pops elements from the first non-empty list, blocking until one is available.",
    ),
    CommandSpec::write("lmove", 5, KeyPositions::FIRST_TWO, |context, args| lmove(context, args, None))
        .with_flags(&[DENY_OOM, BOUNDED_TIME])
        .with_permission(KeyPermission::ReadWriteFirst)
        .with_docs(
            "source destination <LEFT | RIGHT> <LEFT | RIGHT>",
            "Pops an element from one list, pushes it to another and returns it.",
        ),
    CommandSpec::write("blmove", 6, KeyPositions::FIRST_TWO, |context, args| lmove(context, args, None))
        .with_flags(&[DENY_OOM, BLOCKING, BOUNDED_TIME])
        .with_permission(KeyPermission::ReadWriteFirst)
        .with_docs(
            "source destination <LEFT | RIGHT> <LEFT | RIGHT> timeout",
            "Moves an element from one list to another, blocking until one is available.",
        ),
    CommandSpec::write("rpoplpush", 3, KeyPositions::FIRST_TWO, |context, args| {
        lmove(context, args, Some([Back, Front]))
    })
    .with_flags(&[DENY_OOM, BOUNDED_TIME])
    .with_end_prefetch(Back)
    .with_permission(KeyPermission::ReadWriteFirst)
    .with_docs(
        "source destination",
        "Moves the last element of one list to the head of another and returns it.",
    ),
    CommandSpec::write("brpoplpush", 4, KeyPositions::FIRST_TWO, |context, args| {
        lmove(context, args, Some([Back, Front]))
    })
    .with_flags(&[DENY_OOM, BLOCKING, BOUNDED_TIME])
    .with_permission(KeyPermission::ReadWriteFirst)
    .with_docs(
        "source destination timeout",
        "Moves the last element of one list to the head of another, blocking until one is available.",
    ),
    CommandSpec::write("linsert", 5, KeyPositions::First, linsert)
        .with_flags(&[DENY_OOM])
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key <BEFORE | AFTER> pivot element",
            "Inserts an element before or after the first occurrence of the pivot in a list.",
        ),
    CommandSpec::write("lset", 4, KeyPositions::First, lset)
        .with_flags(&[DENY_OOM])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key index element", "Sets the element at an index in a list."),
    CommandSpec::write("lrem", 4, KeyPositions::First, lrem)
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key count element",
            "Removes occurrences of an element from a list: from the tail if count is negative, and all of \
             them if count is 0.",
        ),
    CommandSpec::write("ltrim", 4, KeyPositions::First, ltrim)
        .with_end_prefetch(Back)
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key start stop", "Trims a list to a range of indexes."),
    CommandSpec::read("llen", 2, KeyPositions::First, llen)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key", "Returns the length of a list."),
    CommandSpec::read("lindex", 3, KeyPositions::First, lindex)
        .with_docs("key index", "Returns the element at an index in a list."),
    CommandSpec::read("lrange", 4, KeyPositions::First, lrange)
        .with_end_prefetch(Front)
        .with_cost(Cost::HandlerEstimate)
        .with_docs("key start stop", "Returns a range of elements from a list."),
    CommandSpec::read("lpos", -3, KeyPositions::First, lpos).with_cost(Cost::HandlerEstimate).with_docs(
        "key element [RANK rank] [COUNT num-matches] [MAXLEN len]",
        "Returns the indexes of matching elements in a list.",
    ),
];

const fn create_event(name: &'static str) -> KeyspaceEvent {
    EventClass::List.create_event(name)
}

/// The estimated time to compare or skip one item.
const SEARCH_NS_PER_ITEM: usize = 8;

fn estimate_copy_ns(list: ListView, item_count: usize) -> usize {
    item_count * (20 + list.get_mean_item_bytes() / 4)
}

/// Charges `budget` for a search that ends at the `count`-th match of `item`, or after `max_len` items.
fn charge_search_cost(
    budget: &mut ExecutionBudget,
    list: ListView,
    item: &[u8],
    (from, mut count): (End, usize),
    max_len: usize,
) -> CommandResult {
    let item = Item::parse(item);
    let should_continue = move |other: &Item| {
        count -= usize::from(*other == item);
        count > 0
    };
    budget.charge_cost_per_item(list.len().min(max_len), SEARCH_NS_PER_ITEM, || {
        list.iter_from(from, 0).take_while(should_continue)
    })
}

fn get_push_name(end: End) -> &'static str {
    if end == Front { "lpush" } else { "rpush" }
}

fn get_pop_name(end: End) -> &'static str {
    if end == Front { "lpop" } else { "rpop" }
}

fn get_end_keyword(end: End) -> &'static str {
    if end == Front { "LEFT" } else { "RIGHT" }
}

fn parse_end(args: &mut Args) -> Result<End, CommandError> {
    [Front, Back]
        .into_iter()
        .find(|&end| args.consume_keyword(get_end_keyword(end)))
        .ok_or(CommandError::SYNTAX)
}

/// Parses a signed count into the end to count from (`Back` if negative) and its magnitude.
fn parse_signed_count(args: &mut Args) -> Result<(End, usize), CommandError> {
    let number = args.next_integer_in(-i64::MAX..=i64::MAX)?;
    Ok((if number < 0 { Back } else { Front }, number.unsigned_abs() as usize))
}

fn resolve_index(index: i64, len: usize) -> Option<usize> {
    resolve_range(index, index, len).next()
}

#[inline]
fn push_items(context: &mut DataContext, args: &mut Args, end: End, may_create: bool) -> CommandResult {
    let mut list = context.db.get_or_create_mut::<List>(args.next_key()?)?;
    if may_create || !list.is_new() {
        args.for_each(|item| list.push(end, item));
        list.notify_event(create_event(get_push_name(end)));
    }
    context.reply.write_count(list.len());
    Ok(())
}

/// Pops one item, or an array of up to `count` items, into the reply. Returns false if `key` does not exist.
#[inline]
fn pop_from_key(
    context: &mut DataContext,
    key: Key,
    end: End,
    count: Option<usize>,
    includes_key: bool,
) -> Result<bool, EarlyExit> {
    let mut list = context.db.get_or_create_mut::<List>(key)?;
    if list.is_new() {
        return Ok(false);
    }
    if includes_key {
        context.reply.write_array_header(2);
        context.reply.write_bulk(key.bytes);
    }
    let popped_count = count.unwrap_or(1).min(list.len());
    if count.is_some() {
        context.budget.charge_cost(estimate_copy_ns(list.get_view(), popped_count))?;
        context.reply.write_array_header(popped_count);
        list.get_view().iter_from(end, 0).take(popped_count).for_each(|item| write_item(context.reply, item));
    } else {
        write_item_or_null(context.reply, list.get_view().peek(end));
    }
    list.trim(end, popped_count);
    list.mark_changed_if(popped_count > 0, create_event(get_pop_name(end)));
    if includes_key {
        propagate!(context, get_pop_name(end), key, popped_count as u64);
    }
    Ok(true)
}

#[inline]
fn pop_items(context: &mut DataContext, args: &mut Args, end: End) -> CommandResult {
    if args.len() > 2 {
        return Err(args.create_arity_error().into());
    }
    let key = args.next_key()?;
    let count = (!args.is_done()).then(|| args.next_at_least(0, CommandError::NOT_POSITIVE)).transpose()?;
    if !pop_from_key(context, key, end, count, false)? {
        if count.is_some() { context.reply.write_null_array() } else { context.reply.write_null() }
    }
    Ok(())
}

/// Pops from the first of `keys` that exists. If none exists and `timeout` is given, blocks the client.
fn pop_from_first_key<'a>(
    context: &mut DataContext,
    keys: impl Iterator<Item = Key<'a>> + Clone,
    end: End,
    count: Option<usize>,
    timeout: Option<&[u8]>,
) -> CommandResult {
    let timeout = timeout.map(|arg| Timeout::parse_seconds(arg, context.db.get_now_ms())).transpose()?;
    for key in keys.clone() {
        if pop_from_key(context, key, end, count, true)? {
            return Ok(());
        }
    }
    block_on_lists(context, keys, timeout, ReplyBuffer::write_null_array)
}

fn block_on_lists<'a>(
    context: &mut DataContext,
    keys: impl IntoIterator<Item = Key<'a>>,
    timeout: Option<Timeout>,
    write_null_reply: fn(&mut ReplyBuffer),
) -> CommandResult {
    let Some(timeout) = timeout else {
        write_null_reply(context.reply);
        return Ok(());
    };
    context.block_client(BlockRequest::for_kind(Kind::List, keys, timeout), write_null_reply)
}

fn pop_or_block(context: &mut DataContext, args: &mut Args, end: End) -> CommandResult {
    let keys = args.clone().take(args.len() - 1).map(Key::new);
    pop_from_first_key(context, keys, end, None, args.last())
}

fn lmpop(context: &mut DataContext, args: &mut Args, timeout: Option<&[u8]>) -> CommandResult {
    let MultiPopArgs { keys, end, count } =
        MultiPopArgs::parse(args, [Front, Back].map(|end| (get_end_keyword(end), end)))?;
    pop_from_first_key(context, keys.iter().copied(), end, Some(count), timeout)
}

fn blmpop(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let timeout = args.next();
    lmpop(context, args, timeout)
}

/// If `ends` is `None`, both ends are parsed from `args`. Any remaining argument is the timeout.
fn lmove(context: &mut DataContext, args: &mut Args, ends: Option<[End; 2]>) -> CommandResult {
    let (source, destination) = (args.next_key()?, args.next_key()?);
    let [from, to] = if let Some(ends) = ends { ends } else { [parse_end(args)?, parse_end(args)?] };
    let timeout = args.next().map(|arg| Timeout::parse_seconds(arg, context.db.get_now_ms())).transpose()?;
    let Some(item) = context
        .db
        .peek_as::<List>(source)?
        .and_then(|list| list.peek(from))
        .map(|item| item.visit_text(<[u8]>::to_vec))
    else {
        return block_on_lists(context, [source], timeout, ReplyBuffer::write_null);
    };
    // The push comes first, so a list that is rotated never becomes empty.
    let mut list = context.db.get_or_create_mut::<List>(destination)?;
    list.push(to, &item);
    list.notify_event(create_event(get_push_name(to)));
    drop(list);
    propagate!(context, "LMOVE", source, destination, get_end_keyword(from), get_end_keyword(to));
    pop_from_key(context, source, from, None, false).map(drop)
}

fn linsert(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, is_after) = (args.next_key()?, args.consume_keyword("after"));
    ensure(is_after || args.consume_keyword("before"), "ERR syntax error")?;
    let (pivot, item) = (args.next_bytes()?, args.next_bytes()?);
    let mut list = context.db.get_or_create_mut::<List>(key)?;
    charge_search_cost(context.budget, list.get_view(), pivot, (Front, 1), usize::MAX)?;
    let pivot = Item::parse(pivot);
    let pivot_index = list.get_view().iter().position(|other| other == pivot);
    if let Some(index) = pivot_index {
        list.insert(index + usize::from(is_after), item);
        list.notify_event(create_event("linsert"));
    }
    context.reply.write_integer(if pivot_index.is_some() || list.is_new() { list.len() as i64 } else { -1 });
    Ok(())
}

fn lset(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut list = context.db.get_mut::<List>(args.next_key()?)?.ok_or(CommandError::NO_SUCH_KEY)?;
    let index = resolve_index(args.next_integer()?, list.len()).ok_or("ERR index out of range")?;
    list.set(index, args.next_bytes()?);
    list.notify_event(create_event("lset"));
    context.reply.write_ok();
    Ok(())
}

fn lrem(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, (from, count), item) = (args.next_key()?, parse_signed_count(args)?, args.next_bytes()?);
    let mut list = context.db.get_or_create_mut::<List>(key)?;
    charge_search_cost(
        context.budget,
        list.get_view(),
        item,
        (from, treat_zero_as_unlimited(count)),
        usize::MAX,
    )?;
    let removed_count = list.remove(item, from, treat_zero_as_unlimited(count));
    list.mark_changed_if(removed_count > 0, create_event("lrem"));
    context.reply.write_count(removed_count);
    Ok(())
}

fn ltrim(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, start, stop) = (args.next_key()?, args.next_integer()?, args.next_integer()?);
    if let Some(mut list) = context.db.get_mut::<List>(key)? {
        let (len, retained_range) = (list.len(), resolve_range(start, stop, list.len()));
        // Whole chunks are freed without being read.
        context.budget.charge_cost(estimate_copy_ns(list.get_view(), len - retained_range.len()) / 32)?;
        list.trim(Front, retained_range.start);
        list.trim(Back, len - retained_range.end);
        list.notify_event(create_event("ltrim"));
    }
    context.reply.write_ok();
    Ok(())
}

fn llen(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(context.db.read::<List>(args.next_key()?)?.unwrap_or_default().len());
    Ok(())
}

fn lindex(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let item = match context.db.read::<List>(args.next_key()?)? {
        Some(list) => resolve_index(args.next_integer()?, list.len())
            .and_then(|index| list.iter_from(Front, index).next()),
        None => None,
    };
    write_item_or_null(context.reply, item);
    Ok(())
}

fn lrange(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, start, stop) = (args.next_key()?, args.next_integer()?, args.next_integer()?);
    let list = context.db.read::<List>(key)?.unwrap_or_default();
    let range = resolve_range(start, stop, list.len());
    context.budget.charge_cost(estimate_copy_ns(list, range.len()))?;
    context.reply.write_array_header(range.len());
    list.iter_from(Front, range.start).take(range.len()).for_each(|item| write_item(context.reply, item));
    Ok(())
}

fn lpos(context: &mut DataContext, args: &mut Args) -> CommandResult {
    const ZERO_RANK_MESSAGE: &str = "ERR RANK can't be zero: use 1 to start from the first match, 2 from the second \
                             ... or use negative to start from the end of the list";
    let (key, item) = (args.next_key()?, args.next_bytes()?);
    let (mut from, mut rank, mut count, mut max_len) = (Front, 1, None, 0);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"rank" => (from, rank) = parse_signed_count(args)?,
            b"count" => {
                count = Some(args.next_at_least(0, CommandError::new("ERR COUNT can't be negative"))?)
            }
            b"maxlen" => {
                max_len = args.next_at_least(0, CommandError::new("ERR MAXLEN can't be negative"))?
            }
            _ => return Err(CommandError::SYNTAX.into()),
        }
        ensure(rank > 0, ZERO_RANK_MESSAGE)?;
    }
    let list = context.db.read::<List>(key)?.unwrap_or_default();
    let required_match_count = count.map_or(1, treat_zero_as_unlimited).saturating_add(rank - 1);
    charge_search_cost(
        context.budget,
        list,
        item,
        (from, required_match_count),
        treat_zero_as_unlimited(max_len),
    )?;
    let candidates = list.iter_from(from, 0).take(treat_zero_as_unlimited(max_len)).enumerate();
    let item = Item::parse(item);
    let matches = candidates.filter(|(_, other)| *other == item).skip(rank - 1);
    let mut indexes = matches.map(|(offset, _)| if from == Front { offset } else { list.len() - 1 - offset });
    match count.map(treat_zero_as_unlimited) {
        Some(count) => context
            .reply
            .write_array_with(|reply| indexes.take(count).map(|index| reply.write_count(index)).count()),
        None => match indexes.next() {
            Some(index) => context.reply.write_count(index),
            None => context.reply.write_null(),
        },
    }
    Ok(())
}
