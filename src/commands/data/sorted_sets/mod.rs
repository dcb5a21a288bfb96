//! Sorted set commands. The submodules implement ranges, pops and set operations.

mod algebra;
mod pops;
mod ranges;

use algebra::SetOperation::{Difference, Intersection, Union};
use algebra::{combine_and_store_sorted_sets, combine_sorted_sets, zintercard};
use pops::{bzmpop, pop_members, pop_or_block, zmpop};
use ranges::RangeKind::{Lex, Rank, Score};
use ranges::{count_range, remove_range, zrange, zrangestore};

use either::Either;

use super::prelude::*;
use super::scan::ScanArgs;
use super::sets::SampleCount;
use crate::resp::{format_double, parse_double};
use crate::types::sorted_set::Direction::{self, Ascending, Descending};
use crate::types::sorted_set::ScoredMember;
use crate::types::{SortedSet, ValueType};

/// The estimated time to read one member, to remove it, and to insert it into a new set.
const READ_NS_PER_MEMBER: usize = 60;
const REMOVE_NS_PER_MEMBER: usize = 150;
const STORE_NS_PER_MEMBER: usize = 200;

const COUNTED_KEYS: KeyPositions = KeyPositions::Counted { count_index: 1, has_destination: false };
const COUNTED_KEYS_WITH_DESTINATION: KeyPositions =
    KeyPositions::Counted { count_index: 2, has_destination: true };

pub const FAMILY: Family = Family::new("sorted-set", "Sorted sets", Categories::SORTEDSET, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("zadd", -4, KeyPositions::First, |context, args| zadd(context, args, false))
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(3, 2)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key [NX | XX] [GT | LT] [CH] [INCR] score member [score member ...]",
            "Adds members to a sorted set, or updates their scores.",
        ),
    CommandSpec::write("zincrby", 4, KeyPositions::First, |context, args| zadd(context, args, true))
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(3, 1)
        .with_docs("key increment member", "Increments the score of a member of a sorted set."),
    CommandSpec::write("zrem", -3, KeyPositions::First, zrem)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key member [member ...]", "Removes members from a sorted set."),
    CommandSpec::read("zcard", 2, KeyPositions::First, zcard)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key", "Returns the number of members in a sorted set."),
    CommandSpec::read("zscore", 3, KeyPositions::First, reply_with_scores)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_docs("key member", "Returns the score of a member of a sorted set."),
    CommandSpec::read("zmscore", -3, KeyPositions::First, zmscore)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_docs("key member [member ...]", "Returns the scores of multiple members of a sorted set."),
    CommandSpec::read("zrank", -3, KeyPositions::First, |context, args| zrank(context, args, Ascending))
        .with_flags(&[FAST])
        .with_member_prefetch(2, 2)
        .with_docs("key member [WITHSCORE]", "Returns a member's rank in a sorted set, by ascending score."),
    CommandSpec::read("zrevrank", -3, KeyPositions::First, |context, args| zrank(context, args, Descending))
        .with_flags(&[FAST])
        .with_member_prefetch(2, 2)
        .with_docs("key member [WITHSCORE]", "Returns a member's rank in a sorted set, by descending score."),
    CommandSpec::read("zrandmember", -2, KeyPositions::First, zrandmember)
        .with_flags(&[NOT_CACHEABLE])
        .with_cost(Cost::HandlerEstimate)
        .with_docs(
            "key [count [WITHSCORES]]",
            "Returns random members of a sorted set. A negative count allows duplicates.",
        ),
    CommandSpec::read("zscan", -3, KeyPositions::First, zscan).with_flags(&[NOT_CACHEABLE]).with_docs(
        "key cursor [MATCH pattern] [COUNT count]",
        "Incrementally scans the members and scores of a sorted set.",
    ),
    CommandSpec::read("zrange", -4, KeyPositions::First, |context, args| zrange(context, args, None))
        .with_cost(Cost::HandlerEstimate)
        .with_docs(
            "key start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count] [WITHSCORES]",
            "Returns the members of a sorted set in a rank, score or lexicographical range.",
        ),
    CommandSpec::write("zrangestore", -5, KeyPositions::FIRST_TWO, zrangestore)
        .with_flags(&[DENY_OOM])
        .with_cost(Cost::HandlerEstimate)
        .with_lock(LockMode::WriteFirst)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "destination source start stop [BYSCORE | BYLEX] [REV] [LIMIT offset count]",
            "Stores a range of members from a sorted set in a key.",
        ),
    CommandSpec::read("zrevrange", -4, KeyPositions::First, |context, args| {
        zrange(context, args, Some((Rank, Descending)))
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key start stop [WITHSCORES]",
        "Returns the members in a rank range, in reverse order. Legacy form of ZRANGE REV.",
    ),
    CommandSpec::read("zrangebyscore", -4, KeyPositions::First, |context, args| {
        zrange(context, args, Some((Score, Ascending)))
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key min max [WITHSCORES] [LIMIT offset count]",
        "Returns the members in a score range. Legacy form of ZRANGE BYSCORE.",
    ),
    CommandSpec::read("zrevrangebyscore", -4, KeyPositions::First, |context, args| {
        zrange(context, args, Some((Score, Descending)))
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key max min [WITHSCORES] [LIMIT offset count]",
        "Returns the members in a score range, in reverse order. Legacy form of ZRANGE BYSCORE REV.",
    ),
    CommandSpec::read("zrangebylex", -4, KeyPositions::First, |context, args| {
        zrange(context, args, Some((Lex, Ascending)))
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key min max [LIMIT offset count]",
        "Returns the members in a lexicographical range. Legacy form of ZRANGE BYLEX.",
    ),
    CommandSpec::read("zrevrangebylex", -4, KeyPositions::First, |context, args| {
        zrange(context, args, Some((Lex, Descending)))
    })
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key max min [LIMIT offset count]",
        "Returns the members in a lexicographical range, in reverse order. Legacy form of ZRANGE BYLEX REV.",
    ),
    CommandSpec::read("zcount", 4, KeyPositions::First, |context, args| count_range(context, args, Score))
        .with_flags(&[FAST])
        .with_docs("key min max", "Returns the number of members of a sorted set in a score range."),
    CommandSpec::read("zlexcount", 4, KeyPositions::First, |context, args| count_range(context, args, Lex))
        .with_flags(&[FAST])
        .with_docs(
            "key min max",
            "Returns the number of members of a sorted set in a lexicographical range.",
        ),
    CommandSpec::write("zremrangebyrank", 4, KeyPositions::First, |context, args| {
        remove_range(context, args, Rank)
    })
    .with_cost(Cost::HandlerEstimate)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key start stop", "Removes the members of a sorted set in a rank range."),
    CommandSpec::write("zremrangebyscore", 4, KeyPositions::First, |context, args| {
        remove_range(context, args, Score)
    })
    .with_cost(Cost::HandlerEstimate)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key min max", "Removes the members of a sorted set in a score range."),
    CommandSpec::write("zremrangebylex", 4, KeyPositions::First, |context, args| {
        remove_range(context, args, Lex)
    })
    .with_cost(Cost::HandlerEstimate)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key min max", "Removes the members of a sorted set in a lexicographical range."),
    CommandSpec::write("zpopmin", -2, KeyPositions::First, |context, args| {
        pop_members(context, args, Ascending)
    })
    .with_flags(&[FAST])
    .with_cost(Cost::HandlerEstimate)
    .with_docs("key [count]", "Removes and returns the lowest-scoring members of a sorted set."),
    CommandSpec::write("zpopmax", -2, KeyPositions::First, |context, args| {
        pop_members(context, args, Descending)
    })
    .with_flags(&[FAST])
    .with_cost(Cost::HandlerEstimate)
    .with_docs("key [count]", "Removes and returns the highest-scoring members of a sorted set."),
    CommandSpec::write("bzpopmin", -3, KeyPositions::BEFORE_TIMEOUT, |context, args| {
        pop_or_block(context, args, Ascending)
    })
    .with_flags(&[FAST, BLOCKING])
    .with_docs(
        "key [key ...] timeout",
        "Pops the lowest-scoring member of the first non-empty sorted set, blocking until one is available.",
    ),
    CommandSpec::write("bzpopmax", -3, KeyPositions::BEFORE_TIMEOUT, |context, args| {
        pop_or_block(context, args, Descending)
    })
    .with_flags(&[FAST, BLOCKING])
    .with_docs(
        "key [key ...] timeout",
        "Pops the highest-scoring member of the first non-empty sorted set, blocking until one is available.",
    ),
    CommandSpec::write("zmpop", -4, COUNTED_KEYS, zmpop).with_cost(Cost::HandlerEstimate).with_docs(
        "numkeys key [key ...] <MIN | MAX> [COUNT count]",
        "Pops the lowest- or highest-scoring members of the first non-empty sorted set.",
    ),
    CommandSpec::write(
        "bzmpop",
        -5,
        KeyPositions::Counted { count_index: 2, has_destination: false },
        bzmpop,
    )
    .with_flags(&[BLOCKING])
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "timeout numkeys key [key ...] <MIN | MAX> [COUNT count]",
        "Pops members from the first non-empty sorted set, blocking until one is available.",
    ),
    CommandSpec::read("zunion", -3, COUNTED_KEYS, |context, args| combine_sorted_sets(context, args, Union))
        .with_cost(Cost::ValueSize { ns_per_kb: 5000 })
        .with_docs(
            "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX>] [WITHSCORES]",
            "Returns the union of sorted sets.",
        ),
    CommandSpec::read("zinter", -3, COUNTED_KEYS, |context, args| {
        combine_sorted_sets(context, args, Intersection)
    })
    .with_cost(Cost::ValueSize { ns_per_kb: 5000 })
    .with_docs(
        "numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX>] [WITHSCORES]",
        "Returns the intersection of sorted sets.",
    ),
    CommandSpec::read("zdiff", -3, COUNTED_KEYS, |context, args| {
        combine_sorted_sets(context, args, Difference)
    })
    .with_cost(Cost::ValueSize { ns_per_kb: 5000 })
    .with_docs(
        "numkeys key [key ...] [WITHSCORES]",
        "Returns the members of the first sorted set that are in none of the others.",
    ),
    CommandSpec::read("zintercard", -3, COUNTED_KEYS, zintercard)
        .with_cost(Cost::ValueSize { ns_per_kb: 5000 })
        .with_docs(
            "numkeys key [key ...] [LIMIT limit]",
            "Returns the number of members in the intersection of sorted sets.",
        ),
    CommandSpec::write("zunionstore", -4, COUNTED_KEYS_WITH_DESTINATION, |context, args| {
        combine_and_store_sorted_sets(context, args, Union)
    })
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::ValueSize { ns_per_kb: 8000 })
    .with_lock(LockMode::WriteFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX>]",
        "Stores the union of sorted sets in a key.",
    ),
    CommandSpec::write("zinterstore", -4, COUNTED_KEYS_WITH_DESTINATION, |context, args| {
        combine_and_store_sorted_sets(context, args, Intersection)
    })
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::ValueSize { ns_per_kb: 8000 })
    .with_lock(LockMode::WriteFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "destination numkeys key [key ...] [WEIGHTS weight [weight ...]] [AGGREGATE <SUM | MIN | MAX>]",
        "Stores the intersection of sorted sets in a key.",
    ),
    CommandSpec::write("zdiffstore", -4, COUNTED_KEYS_WITH_DESTINATION, |context, args| {
        combine_and_store_sorted_sets(context, args, Difference)
    })
    .with_flags(&[DENY_OOM])
    .with_cost(Cost::ValueSize { ns_per_kb: 8000 })
    .with_lock(LockMode::WriteFirst)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "destination numkeys key [key ...]",
        "Stores the difference between the first sorted set and the others in a key.",
    ),
];

const fn create_event(name: &'static str) -> KeyspaceEvent {
    EventClass::SortedSet.create_event(name)
}

/// Stores `result` at `destination`, and replies with its member count.
pub fn store_sorted_set(
    context: &mut DataContext,
    destination: Key,
    result: SortedSet,
    event_name: &'static str,
) -> CommandResult {
    context.reply.write_count(result.get_view().len());
    context.db.store_result(destination, result, create_event(event_name));
    Ok(())
}

/// The reply format of a list of members.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ReplyLayout {
    Members,
    /// Each member is followed by its score.
    Flat,
    /// Each member is in a two-element array with its score.
    Pairs,
}

impl ReplyLayout {
    fn new(with_scores: bool, reply: &ReplyBuffer) -> Self {
        match (with_scores, reply.protocol) {
            (false, _) => Self::Members,
            (true, Protocol::Resp2) => Self::Flat,
            (true, Protocol::Resp3) => Self::Pairs,
        }
    }

    /// Returns the number of reply array elements for each member.
    fn get_elements_per_member(self) -> usize {
        if self == Self::Flat { 2 } else { 1 }
    }

    #[inline]
    fn write_member(self, reply: &mut ReplyBuffer, (member, score): ScoredMember) {
        if self == Self::Pairs {
            reply.write_array_header(2);
        }
        reply.write_bulk(member);
        if self != Self::Members {
            reply.write_double(score);
        }
    }

    fn write_members<'a>(
        self,
        reply: &mut ReplyBuffer,
        len: usize,
        members: impl IntoIterator<Item = ScoredMember<'a>>,
    ) {
        reply.write_array_header(len * self.get_elements_per_member());
        members.into_iter().for_each(|member| self.write_member(reply, member));
    }
}

/// The options of `ZADD`.
#[derive(Default)]
pub struct ZaddOptions {
    pub only_new: bool,
    pub only_existing: bool,
    only_greater: bool,
    only_less: bool,
    counts_updates: bool,
    is_increment: bool,
}

impl ZaddOptions {
    /// Consumes the next argument if it is an option shared with `GEOADD`: `NX`, `XX` or `CH`.
    pub fn consume_basic_option(&mut self, args: &mut Args) -> bool {
        consume_flag(
            args,
            [("nx", &mut self.only_new), ("xx", &mut self.only_existing), ("ch", &mut self.counts_updates)],
        )
    }

    fn consume_score_option(&mut self, args: &mut Args) -> bool {
        consume_flag(
            args,
            [("gt", &mut self.only_greater), ("lt", &mut self.only_less), ("incr", &mut self.is_increment)],
        )
    }

    /// Returns a member's new score, or `None` if the options reject the update.
    fn compute_score(&self, old_score: Option<f64>, score_arg: f64) -> Option<f64> {
        let Some(old_score) = old_score else { return (!self.only_existing).then_some(score_arg) };
        let new_score = if self.is_increment { old_score + score_arg } else { score_arg };
        let is_rejected = self.only_new
            || self.only_greater && new_score <= old_score
            || self.only_less && new_score >= old_score;
        (!is_rejected).then_some(new_score)
    }

    pub fn add_members(
        &self,
        context: &mut DataContext,
        key: Key,
        members: &[ScoredMember],
    ) -> CommandResult {
        let mut set = context.db.get_or_create_mut::<SortedSet>(key)?;
        let (mut added_count, mut updated_count, mut computed_score) = (0, 0, None);
        for &(member, score_arg) in members {
            set.update(member, |old_score| {
                computed_score = self.compute_score(old_score, score_arg);
                let new_score = computed_score.filter(|new_score| !new_score.is_nan())?;
                added_count += usize::from(old_score.is_none());
                updated_count += usize::from(old_score.is_some_and(|old_score| old_score != new_score));
                Some(new_score)
            });
        }
        set.mark_changed_if(
            added_count + updated_count > 0,
            create_event(if self.is_increment { "zincr" } else { "zadd" }),
        );
        ensure(!computed_score.is_some_and(f64::is_nan), "ERR resulting score is not a number (NaN)")?;
        if self.is_increment {
            reply_with_score(context.reply, computed_score);
        } else {
            context.reply.write_count(if self.counts_updates {
                added_count + updated_count
            } else {
                added_count
            });
        }
        Ok(())
    }
}

#[inline]
fn consume_flag(args: &mut Args, flags: [(&str, &mut bool); 3]) -> bool {
    flags.into_iter().find(|(name, _)| args.consume_keyword(name)).map(|(_, is_set)| *is_set = true).is_some()
}

#[inline]
fn reply_with_score(reply: &mut ReplyBuffer, score: Option<f64>) {
    match score {
        Some(score) => reply.write_double(score),
        None => reply.write_null(),
    }
}

fn zadd(context: &mut DataContext, args: &mut Args, is_increment: bool) -> CommandResult {
    let (key, mut options) = (args.next_key()?, ZaddOptions { is_increment, ..ZaddOptions::default() });
    while options.consume_basic_option(args) || options.consume_score_option(args) {}
    ensure(!args.is_done() && args.len().is_multiple_of(2), "ERR syntax error")?;
    ensure(
        !(options.only_new && options.only_existing),
        "ERR XX and NX options at the same time are not compatible",
    )?;
    ensure(
        u8::from(options.only_greater) + u8::from(options.only_less) + u8::from(options.only_new) <= 1,
        "ERR GT, LT, and/or NX options at the same time are not compatible",
    )?;
    ensure(
        !options.is_increment || args.len() == 2,
        "ERR INCR option supports a single increment-element pair",
    )?;
    let score_indices = args.get_remaining_indices().step_by(2);
    let members: Option<Vec<_>> =
        args.take_pairs()?.map(|(score, member)| Some((member, parse_double(score)?))).collect();
    options.add_members(context, key, &members.ok_or(CommandError::NOT_FLOAT)?)?;
    propagate_floats_as_decimal(context, args, score_indices);
    Ok(())
}

/// A Valkey replica skips a command with a hexadecimal float, which Redis accepts. So if an argument at one of
/// `float_indices` is one, the request is propagated with decimal floats.
#[inline]
pub fn propagate_floats_as_decimal(
    context: &mut DataContext,
    args: &Args,
    float_indices: impl Iterator<Item = usize>,
) {
    if !context.effects.is_enabled() {
        return;
    }
    let request = args.get_request();
    let is_hexadecimal = |index: &usize| {
        matches!(request.get_arg(*index), [b'0', b'x' | b'X', ..] | [b'+' | b'-', b'0', b'x' | b'X', ..])
    };
    let mut hexadecimal_indices = float_indices.filter(is_hexadecimal).peekable();
    if hexadecimal_indices.peek().is_some() {
        context.effects.add_command(args.list_canonical_args().enumerate().map(|(index, arg)| {
            let number = hexadecimal_indices.next_if_eq(&index).and_then(|_| parse_double(arg));
            number.map_or(Either::Left(arg), |number| Either::Right(format_double(number)))
        }));
    }
}

fn zrem(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut set = context.db.get_or_create_mut::<SortedSet>(args.next_key()?)?;
    let removed_count = args.filter(|member| set.remove(member)).count();
    set.mark_changed_if(removed_count > 0, create_event("zrem"));
    context.reply.write_count(removed_count);
    Ok(())
}

fn zcard(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(context.db.read::<SortedSet>(args.next_key()?)?.unwrap_or_default().len());
    Ok(())
}

fn reply_with_scores(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let set = context.db.read::<SortedSet>(args.next_key()?)?.unwrap_or_default();
    args.for_each(|member| reply_with_score(context.reply, set.get_score(member)));
    Ok(())
}

fn zmscore(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_array_header(args.len() - 1);
    reply_with_scores(context, args)
}

fn zrank(context: &mut DataContext, args: &mut Args, direction: Direction) -> CommandResult {
    if args.len() > 3 {
        return Err(args.create_arity_error().into());
    }
    let (key, member, with_score) = (args.next_key()?, args.next_bytes()?, args.consume_keyword("withscore"));
    args.ensure_done()?;
    let set = context.db.read::<SortedSet>(key)?.unwrap_or_default();
    let apply_direction = |rank| if direction == Ascending { rank } else { set.len() - 1 - rank };
    match (set.get_rank(member), with_score) {
        (None, false) => context.reply.write_null(),
        (None, true) => context.reply.write_null_array(),
        (Some((rank, _)), false) => context.reply.write_count(apply_direction(rank)),
        (Some((rank, score)), true) => {
            context.reply.write_array_header(2);
            context.reply.write_count(apply_direction(rank));
            context.reply.write_double(score);
        }
    }
    Ok(())
}

fn zrandmember(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key = args.next_key()?;
    let sample_count = (!args.is_done()).then(|| SampleCount::parse(args)).transpose()?;
    let layout = ReplyLayout::new(args.consume_keyword("withscores"), context.reply);
    args.ensure_done()?;
    if let Some(SampleCount::Distinct(count) | SampleCount::Repeating(count)) = sample_count {
        ensure(
            layout == ReplyLayout::Members || count <= i64::MAX as usize / 2,
            "ERR value is out of range",
        )?;
    }
    let set = context.db.read::<SortedSet>(key)?;
    context.budget.charge_cost(
        sample_count.map_or(0, |sample_count| sample_count.estimate_cost_ns(set.unwrap_or_default().len())),
    )?;
    match (set, sample_count) {
        (set, None) => context.reply.write_bulk_or_null(
            set.and_then(|set| set.choose_random(context.random)).map(|(member, _)| member),
        ),
        (None, Some(_)) => context.reply.write_array_header(0),
        (Some(set), Some(SampleCount::Distinct(count))) => {
            layout.write_members(context.reply, count.min(set.len()), set.sample(count, context.random));
        }
        (Some(set), Some(SampleCount::Repeating(count))) => SampleCount::write_repeating_samples(
            context.reply,
            count,
            layout.get_elements_per_member(),
            |reply| {
                layout.write_member(
                    reply,
                    set.choose_random(context.random).expect("a stored set is never empty"),
                );
            },
        )?,
    }
    Ok(())
}

fn zscan(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut scan) = (args.next_key()?, ScanArgs::parse_cursor(args)?);
    let Some(set) = context.db.read::<SortedSet>(key)? else {
        return ScanArgs::write_empty_reply(context.reply);
    };
    scan.parse_options(args, ScanArgs::reject_option)?;
    let mut scored_members = Vec::new();
    let next_cursor = set.scan(scan.cursor, scan.count, |(member, score)| {
        scored_members.extend(scan.matches_pattern(member).then(|| (member, format_double(score))));
    });
    ScanArgs::write_reply(
        context.reply,
        next_cursor,
        &scored_members.iter().flat_map(|(member, score)| [*member, score]).collect::<Vec<_>>(),
    )
}
