//! Set commands, and the random sampling that `HRANDFIELD` and `ZRANDMEMBER` share with `SRANDMEMBER`.

use fastrand::Rng;

use super::prelude::*;
use super::scan::ScanArgs;
use crate::types::set::{SetOperand, SetView};
use crate::types::{Set, ValueType};

pub const FAMILY: Family = Family::new("set", "Sets", Categories::SET, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("sadd", -3, KeyPositions::First, sadd)
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(2, 1)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key member [member ...]", "Adds members to a set."),
    CommandSpec::write("srem", -3, KeyPositions::First, srem)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key member [member ...]", "Removes members from a set."),
    CommandSpec::write("smove", 4, KeyPositions::FIRST_TWO, smove)
        .with_flags(&[FAST])
        .with_member_prefetch(3, 1)
        .with_permission(KeyPermission::ReadWriteFirst)
        .with_docs("source destination member", "Moves a member from one set to another."),
    CommandSpec::write("spop", -2, KeyPositions::First, spop)
        .with_flags(&[FAST])
        .with_cost(Cost::HandlerEstimate)
        .with_docs("key [count]", "Removes and returns random members of a set."),
    CommandSpec::read("scard", 2, KeyPositions::First, scard)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key", "Returns the number of members in a set."),
    CommandSpec::read("sismember", 3, KeyPositions::First, sismember)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_permission(KeyPermission::Any)
        .with_docs("key member", "Returns whether a member belongs to a set."),
    CommandSpec::read("smismember", -3, KeyPositions::First, smismember)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_docs("key member [member ...]", "Returns whether each given member belongs to a set."),
    CommandSpec::read("smembers", 2, KeyPositions::First, smembers)
        .with_cost(Cost::ValueSize { ns_per_kb: 800 })
        .with_docs("key", "Returns all members of a set."),
    CommandSpec::read("srandmember", -2, KeyPositions::First, srandmember)
        .with_flags(&[NOT_CACHEABLE])
        .with_cost(Cost::HandlerEstimate)
        .with_docs("key [count]", "Returns random members of a set. A negative count allows duplicates."),
    CommandSpec::read("sscan", -3, KeyPositions::First, sscan)
        .with_flags(&[NOT_CACHEABLE])
        .with_docs("key cursor [MATCH pattern] [COUNT count]", "Incrementally scans the members of a set."),
    CommandSpec::read("sinter", -2, KeyPositions::ALL, |context, args| {
        combine_sets(context, args, intersect_sets)
    })
    .with_cost(Cost::ValueSize { ns_per_kb: 3000 })
    .with_docs("key [key ...]", "Returns the intersection of sets."),
    CommandSpec::read("sunion", -2, KeyPositions::ALL, |context, args| {
        combine_sets(context, args, union_sets)
    })
    .with_cost(Cost::ValueSize { ns_per_kb: 3000 })
    .with_docs("key [key ...]", "Returns the union of sets."),
    CommandSpec::read("sdiff", -2, KeyPositions::ALL, |context, args| {
        combine_sets(context, args, subtract_sets)
    })
    .with_cost(Cost::ValueSize { ns_per_kb: 3000 })
    .with_docs("key [key ...]", "Returns the members of the first set that are in none of the other sets."),
    CommandSpec::read(
        "sintercard",
        -3,
        KeyPositions::Counted { count_index: 1, has_destination: false },
        sintercard,
    )
    .with_cost(Cost::ValueSize { ns_per_kb: 3000 })
    .with_docs(
        "numkeys key [key ...] [LIMIT limit]",
        "Returns the number of members in the intersection of sets.",
    ),
    CommandSpec::write("sinterstore", -3, KeyPositions::ALL, |context, args| {
        combine_and_store_sets(context, args, intersect_sets)
    })
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::ValueSize { ns_per_kb: 6000 })
    .with_lock(LockMode::WriteFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("destination key [key ...]", "Stores the intersection of sets in a key."),
    CommandSpec::write("sunionstore", -3, KeyPositions::ALL, |context, args| {
        combine_and_store_sets(context, args, union_sets)
    })
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::ValueSize { ns_per_kb: 6000 })
    .with_lock(LockMode::WriteFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("destination key [key ...]", "Stores the union of sets in a key."),
    CommandSpec::write("sdiffstore", -3, KeyPositions::ALL, |context, args| {
        combine_and_store_sets(context, args, subtract_sets)
    })
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::ValueSize { ns_per_kb: 6000 })
    .with_lock(LockMode::WriteFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "destination key [key ...]",
        "Stores the difference between the first set and the other sets in a key.",
    ),
];

const fn create_event(name: &'static str) -> KeyspaceEvent {
    EventClass::Set.create_event(name)
}

fn sadd(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut set = context.db.get_or_create_mut::<Set>(args.next_key()?)?;
    let added_count = args.filter(|member| set.insert(member)).count();
    set.mark_changed_if(added_count > 0, create_event("sadd"));
    context.reply.write_count(added_count);
    Ok(())
}

fn srem(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut set = context.db.get_or_create_mut::<Set>(args.next_key()?)?;
    let removed_count = args.filter(|member| set.remove(member)).count();
    set.mark_changed_if(removed_count > 0, create_event("srem"));
    context.reply.write_count(removed_count);
    Ok(())
}

fn smove(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (source, destination, member) = (args.next_key()?, args.next_key()?, args.next_bytes()?);
    let is_member = context.db.peek_as::<Set>(source)?.map(|set| set.contains(member));
    if is_member.is_some() {
        context.db.peek_as::<Set>(destination)?;
    }
    if is_member == Some(true) && source.bytes != destination.bytes {
        let mut source_set = context.db.get_or_create_mut::<Set>(source)?;
        source_set.remove(member);
        source_set.notify_event(create_event("srem"));
        drop(source_set);
        let mut destination_set = context.db.get_or_create_mut::<Set>(destination)?;
        let is_added = destination_set.insert(member);
        destination_set.mark_changed_if(is_added, create_event("sadd"));
    }
    context.reply.write_bit(is_member == Some(true));
    Ok(())
}

fn spop(context: &mut DataContext, args: &mut Args) -> CommandResult {
    ensure(args.len() <= 2, "ERR syntax error")?;
    let key = args.next_key()?;
    let count = (!args.is_done()).then(|| args.next_at_least(0, CommandError::NOT_POSITIVE)).transpose()?;
    let mut set = context.db.get_or_create_mut::<Set>(key)?;
    context.budget.charge_cost(count.unwrap_or(1).min(set.get_view().len()) * 250)?;
    let popped_members: Vec<_> = set
        .get_view()
        .sample(count.unwrap_or(1), context.random)
        .into_iter()
        .map(|member| member.to_vec())
        .collect();
    match count {
        None => context.reply.write_bulk_or_null(popped_members.first().map(Vec::as_slice)),
        Some(_) => reply_with_set(context.reply, popped_members.len(), popped_members.iter()),
    }
    let removed_count = popped_members.iter().filter(|member| set.remove(member)).count();
    set.mark_changed_if(removed_count > 0, create_event("spop"));
    propagate!(context, "SREM", key; &popped_members);
    Ok(())
}

fn reply_with_set(reply: &mut ReplyBuffer, len: usize, members: impl Iterator<Item: AsRef<[u8]>>) {
    reply.write_set_header(len);
    members.for_each(|member| reply.write_bulk(member.as_ref()));
}

fn scard(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(context.db.read::<Set>(args.next_key()?)?.unwrap_or_default().len());
    Ok(())
}

fn sismember(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_bit(
        context.db.read::<Set>(args.next_key()?)?.unwrap_or_default().contains(args.next_bytes()?),
    );
    Ok(())
}

fn smismember(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let set = context.db.read::<Set>(args.next_key()?)?.unwrap_or_default();
    context.reply.write_array_header(args.len());
    args.for_each(|member| context.reply.write_bit(set.contains(member)));
    Ok(())
}

fn smembers(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let set = context.db.read::<Set>(args.next_key()?)?.unwrap_or_default();
    context.reply.write_set_header(set.len());
    set.for_each(|member| context.reply.write_bulk(member));
    Ok(())
}

/// The `count` argument of `SRANDMEMBER`, `HRANDFIELD` and `ZRANDMEMBER`.
#[derive(Clone, Copy)]
pub enum SampleCount {
    Distinct(usize),
    Repeating(usize),
}

impl SampleCount {
    /// The collection's size does not bound a sample with repeats, so it needs its own limit.
    const MAX_REPEATING_COUNT: usize = 16 << 20;
    const OUT_OF_RANGE_MESSAGE: &str = "ERR value is out of range";

    pub fn parse(args: &mut Args) -> Result<Self, CommandError> {
        let count = args.next_integer_in(-i64::MAX..=i64::MAX)?;
        Ok(if count < 0 { Self::Repeating } else { Self::Distinct }(count.unsigned_abs() as usize))
    }

    /// Estimates the time to sample from a collection of `len` members.
    pub fn estimate_cost_ns(self, len: usize) -> usize {
        const NS_PER_SAMPLE: usize = 150;
        NS_PER_SAMPLE
            * match self {
                Self::Distinct(count) => count.min(len),
                Self::Repeating(count) if count <= Self::MAX_REPEATING_COUNT => count,
                Self::Repeating(_) => 0,
            }
    }

    /// Writes an array of `count` samples. Each call to `write_sample` writes `elements_per_sample` elements.
    pub fn write_repeating_samples(
        reply: &mut ReplyBuffer,
        count: usize,
        elements_per_sample: usize,
        mut write_sample: impl FnMut(&mut ReplyBuffer),
    ) -> CommandResult {
        ensure(count <= Self::MAX_REPEATING_COUNT, Self::OUT_OF_RANGE_MESSAGE)?;
        reply.write_array_header(count * elements_per_sample);
        let start_bytes = reply.get_size_bytes();
        for written_count in 1..=count {
            write_sample(reply);
            let written_bytes = reply.get_size_bytes() - start_bytes;
            ensure(
                written_bytes < 1 << 20 || written_bytes / written_count * count <= MAX_REPLY_BYTES,
                Self::OUT_OF_RANGE_MESSAGE,
            )?;
        }
        Ok(())
    }
}

fn srandmember(context: &mut DataContext, args: &mut Args) -> CommandResult {
    ensure(args.len() <= 2, "ERR syntax error")?;
    let key = args.next_key()?;
    let sample_count = (!args.is_done()).then(|| SampleCount::parse(args)).transpose()?;
    let (set, rng): (_, &mut Rng) = (context.db.read::<Set>(key)?, context.random);
    context.budget.charge_cost(
        sample_count.map_or(0, |sample_count| sample_count.estimate_cost_ns(set.map_or(0, SetView::len))),
    )?;
    match (set, sample_count) {
        (set, None) => {
            context.reply.write_bulk_or_null(set.and_then(|set| set.choose_random(rng)).as_deref())
        }
        (None, Some(_)) => context.reply.write_array_header(0),
        (Some(set), Some(SampleCount::Distinct(count))) => {
            context.reply.write_bulk_array(set.sample(count, rng))
        }
        (Some(set), Some(SampleCount::Repeating(count))) => {
            SampleCount::write_repeating_samples(context.reply, count, 1, |reply| {
                reply.write_bulk_or_null(set.choose_random(rng).as_deref())
            })?;
        }
    }
    Ok(())
}

fn sscan(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut scan) = (args.next_key()?, ScanArgs::parse_cursor(args)?);
    let Some(set) = context.db.read::<Set>(key)? else { return ScanArgs::write_empty_reply(context.reply) };
    scan.parse_options(args, ScanArgs::reject_option)?;
    let mut members = Vec::new();
    let next_cursor = set.scan(scan.cursor, scan.count, |member| {
        members.extend(scan.matches_pattern(&member).then_some(member))
    });
    ScanArgs::write_reply(context.reply, next_cursor, &members)
}

type MemberIter<'a> = Box<dyn Iterator<Item = &'a [u8]> + 'a>;
type SetOperation = for<'a> fn(&'a mut [SetOperand]) -> MemberIter<'a>;

fn intersect_sets<'a>(sets: &'a mut [SetOperand]) -> MemberIter<'a> {
    sets.sort_by_cached_key(SetOperand::len);
    let (smallest, others) = (&sets[0], &sets[1..]);
    Box::new(smallest.iter().filter(|member| others.iter().all(|set| set.contains(member))))
}

fn subtract_sets<'a>(sets: &'a mut [SetOperand]) -> MemberIter<'a> {
    let (first, others) = (&sets[0], &sets[1..]);
    // One lookup in the union of many small sets is cheaper than one lookup in each.
    if others.len() > 1 && first.len() * others.len() > 4 * others.iter().map(SetOperand::len).sum::<usize>()
    {
        let others: Set = others.iter().flat_map(SetOperand::iter).collect();
        return Box::new(first.iter().filter(move |member| !others.get_view().contains(member)));
    }
    Box::new(first.iter().filter(|member| !others.iter().any(|set| set.contains(member))))
}

fn union_sets<'a>(sets: &'a mut [SetOperand]) -> MemberIter<'a> {
    sets.sort_by_cached_key(SetOperand::len);
    let [smaller_sets @ .., second_largest, largest] = &*sets else { return Box::new(sets[0].iter()) };
    let mut seen = Set::default();
    let is_new = move |member: &&[u8]| {
        !largest.contains(member) && !second_largest.contains(member) && seen.insert(member)
    };
    let smaller_sets = smaller_sets.iter().flat_map(SetOperand::iter).filter(is_new);
    Box::new(
        largest
            .iter()
            .chain(second_largest.iter().filter(|member| !largest.contains(member)))
            .chain(smaller_sets),
    )
}

fn read_sets<'a>(db: &'a mut crate::keyspace::Db, keys: &[Key]) -> Result<Vec<SetOperand<'a>>, CommandError> {
    Ok(db.read_many::<Set>(keys)?.into_iter().map(|set| SetOperand::new(set.unwrap_or_default())).collect())
}

fn combine_sets(context: &mut DataContext, args: &mut Args, operation: SetOperation) -> CommandResult {
    let mut sets = read_sets(&mut context.db, &args.take_keys().collect::<Vec<_>>())?;
    let members: Vec<_> = operation(&mut sets).collect();
    reply_with_set(context.reply, members.len(), members.into_iter());
    Ok(())
}

fn combine_and_store_sets(
    context: &mut DataContext,
    args: &mut Args,
    operation: SetOperation,
) -> CommandResult {
    let (destination, keys) = (args.next_key()?, args.take_keys().collect::<Vec<_>>());
    let result = Set::from_distinct(operation(&mut read_sets(&mut context.db, &keys)?));
    context.reply.write_count(result.get_view().len());
    context.db.store_result(destination, result, create_event(args.get_command_name()));
    Ok(())
}

fn sintercard(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key_count = args.next_at_least(1, CommandError::new("ERR numkeys should be greater than 0"))?;
    ensure(key_count <= args.len(), "ERR Number of keys can't be greater than number of args")?;
    let (keys, mut limit) = (args.take_keys().take(key_count).collect::<Vec<_>>(), 0);
    while !args.is_done() {
        ensure(args.consume_keyword("limit") && !args.is_done(), "ERR syntax error")?;
        limit = args.next_at_least(0, CommandError::new("ERR LIMIT can't be negative"))?;
    }
    let mut sets = read_sets(&mut context.db, &keys)?;
    context.reply.write_count(intersect_sets(&mut sets).take(treat_zero_as_unlimited(limit)).count());
    Ok(())
}
