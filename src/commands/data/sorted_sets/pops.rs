//! Commands that pop members from a sorted set. [`Direction::Ascending`] pops the lowest scores first.

use super::{READ_NS_PER_MEMBER, REMOVE_NS_PER_MEMBER, ReplyLayout, create_event};
use crate::command_api::{BlockRequest, Timeout};
use crate::commands::data::multi_pop::MultiPopArgs;
use crate::commands::data::prelude::*;
use crate::types::sorted_set::Direction;
use crate::types::{Kind, SortedSet, ValueType};

const END_KEYWORDS: [(&str, Direction); 2] = [("min", Direction::Ascending), ("max", Direction::Descending)];

/// Pops from the first of `keys` that exists. Returns false if none exists. `write_header` writes the start of the
/// reply, given that key and the number of popped members.
fn pop_from_first_key(
    context: &mut DataContext,
    keys: &[Key],
    (direction, count): (Direction, usize),
    layout: ReplyLayout,
    write_header: impl FnOnce(&mut ReplyBuffer, Key, usize),
) -> Result<bool, EarlyExit> {
    let command_name = if direction == Direction::Ascending { "zpopmin" } else { "zpopmax" };
    for &key in keys {
        let Some(mut set) = context.db.get_mut::<SortedSet>(key)? else { continue };
        let ranks = direction.select_ranks(0..set.get_view().len(), 0, count);
        context.budget.charge_cost(ranks.len() * (READ_NS_PER_MEMBER + REMOVE_NS_PER_MEMBER))?;
        write_header(context.reply, key, ranks.len());
        set.get_view()
            .iter_range(ranks.clone(), direction)
            .for_each(|member| layout.write_member(context.reply, member));
        set.remove_range(ranks.clone());
        set.mark_changed_if(!ranks.is_empty(), create_event(command_name));
        propagate!(context, command_name.to_uppercase(), key, ranks.len() as u64);
        return Ok(true);
    }
    Ok(false)
}

pub fn pop_members(context: &mut DataContext, args: &mut Args, direction: Direction) -> CommandResult {
    ensure(args.len() <= 2, "ERR syntax error")?;
    let key = args.next_key()?;
    let (count, layout) = match args.is_done() {
        true => (1, ReplyLayout::Flat),
        false => (args.next_at_least(0, CommandError::NOT_POSITIVE)?, ReplyLayout::new(true, context.reply)),
    };
    if !pop_from_first_key(context, &[key], (direction, count), layout, |reply, _, len| {
        reply.write_array_header(len * layout.get_elements_per_member())
    })? {
        context.reply.write_array_header(0);
    }
    Ok(())
}

pub fn pop_or_block(context: &mut DataContext, args: &mut Args, direction: Direction) -> CommandResult {
    let key_count = args.len() - 1;
    let keys: Vec<_> = args.take_keys().take(key_count).collect();
    let timeout = Timeout::parse_seconds(args.next_bytes()?, context.db.get_now_ms())?;
    let has_popped =
        pop_from_first_key(context, &keys, (direction, 1), ReplyLayout::Flat, |reply, key, _| {
            reply.write_array_header(3);
            reply.write_bulk(key.bytes);
        })?;
    if has_popped {
        Ok(())
    } else {
        context.block_client(
            BlockRequest::for_kind(Kind::SortedSet, keys, timeout),
            ReplyBuffer::write_null_array,
        )
    }
}

fn run_multi_pop(context: &mut DataContext, pop_args: &MultiPopArgs<Direction>) -> Result<bool, EarlyExit> {
    pop_from_first_key(
        context,
        &pop_args.keys,
        (pop_args.end, pop_args.count),
        ReplyLayout::Pairs,
        |reply, key, len| {
            reply.write_array_header(2);
            reply.write_bulk(key.bytes);
            reply.write_array_header(len);
        },
    )
}

pub fn zmpop(context: &mut DataContext, args: &mut Args) -> CommandResult {
    if !run_multi_pop(context, &MultiPopArgs::parse(args, END_KEYWORDS)?)? {
        context.reply.write_null_array();
    }
    Ok(())
}

pub fn bzmpop(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (timeout, pop_args) = (args.next_bytes()?, MultiPopArgs::parse(args, END_KEYWORDS)?);
    let timeout = Timeout::parse_seconds(timeout, context.db.get_now_ms())?;
    if run_multi_pop(context, &pop_args)? {
        Ok(())
    } else {
        context.block_client(
            BlockRequest::for_kind(Kind::SortedSet, pop_args.keys, timeout),
            ReplyBuffer::write_null_array,
        )
    }
}
