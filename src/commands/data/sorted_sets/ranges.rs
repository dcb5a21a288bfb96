//! Rank, score and lexicographical ranges, each of which resolves to a range of ranks.

use std::ops::Range;

use super::{
    READ_NS_PER_MEMBER, REMOVE_NS_PER_MEMBER, ReplyLayout, STORE_NS_PER_MEMBER, create_event,
    store_sorted_set,
};
use crate::command_api::resolve_range;
use crate::commands::data::prelude::*;
use crate::resp::parse_double_lenient;
use crate::types::sorted_set::{Direction, SortedSetView};
use crate::types::{SortedSet, ValueType};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RangeKind {
    Rank,
    Score,
    Lex,
}

/// A boundary between two adjacent members of a sorted set.
#[derive(Clone, Copy)]
enum Boundary<'a> {
    Start,
    End,
    BeforeScore(f64),
    BeforeMember(&'a [u8]),
    AfterMember(&'a [u8]),
}

impl<'a> Boundary<'a> {
    fn parse_score(arg: &[u8], is_upper: bool) -> Option<Self> {
        let exclusive_arg = arg.strip_prefix(b"(");
        let score = parse_double_lenient(exclusive_arg.unwrap_or(arg))?;
        Some(match exclusive_arg.is_some() == is_upper {
            true => Self::BeforeScore(score),
            false if score == f64::INFINITY => Self::End,
            false => Self::BeforeScore(score.next_up()),
        })
    }

    fn parse_member(arg: &'a [u8], is_upper: bool) -> Option<Self> {
        Some(match (arg.split_first()?, is_upper) {
            ((b'-', [] | [0, ..]), _) => Self::Start,
            ((b'+', [] | [0, ..]), _) => Self::End,
            ((b'[', member), false) | ((b'(', member), true) => Self::BeforeMember(member),
            ((b'(', member), false) | ((b'[', member), true) => Self::AfterMember(member),
            _ => return None,
        })
    }

    fn resolve_rank(self, set: SortedSetView) -> usize {
        match self {
            Self::Start => 0,
            Self::End => set.len(),
            Self::BeforeScore(score) => set.count_below(score),
            Self::BeforeMember(member) => set.count_before_member(member),
            Self::AfterMember(member) => set.count_before_member(&[member, &[0]].concat()),
        }
    }
}

#[derive(Clone, Copy)]
enum RangeBounds<'a> {
    /// Both indexes are inclusive. A negative index counts from the end.
    Indexes(i64, i64),
    Boundaries(Boundary<'a>, Boundary<'a>),
}

impl<'a> RangeBounds<'a> {
    fn parse(range_kind: RangeKind, min: &'a [u8], max: &'a [u8]) -> Result<Self, CommandError> {
        let (boundaries, error) = match range_kind {
            RangeKind::Rank => {
                let (first, last) =
                    parse_integer(min).zip(parse_integer(max)).ok_or(CommandError::NOT_INTEGER)?;
                return Ok(Self::Indexes(first, last));
            }
            RangeKind::Score => (
                Boundary::parse_score(min, false).zip(Boundary::parse_score(max, true)),
                "ERR min or max is not a float",
            ),
            RangeKind::Lex => (
                Boundary::parse_member(min, false).zip(Boundary::parse_member(max, true)),
                "ERR min or max not valid string range item",
            ),
        };
        boundaries.map(|(min, max)| Self::Boundaries(min, max)).ok_or(CommandError::new(error))
    }

    /// Resolves the bounds to ranks in `set`. `Indexes` are counted in `direction`.
    fn resolve_ranks(self, set: SortedSetView, direction: Direction) -> Range<usize> {
        match self {
            Self::Indexes(first, last) => {
                let indexes = resolve_range(first, last, set.len());
                direction.select_ranks(0..set.len(), indexes.start, indexes.len())
            }
            Self::Boundaries(min, max) => {
                let start = min.resolve_rank(set);
                start..max.resolve_rank(set).max(start)
            }
        }
    }
}

/// The arguments of `ZRANGE` after its key.
struct RangeQuery<'a> {
    bounds: RangeBounds<'a>,
    direction: Direction,
    with_scores: bool,
    offset: i64,
    limit: i64,
}

impl<'a> RangeQuery<'a> {
    /// A legacy command such as `ZRANGEBYSCORE` passes `fixed_mode`, and accepts no `BYSCORE`, `BYLEX` or `REV`.
    fn parse(
        args: &mut Args<'a>,
        fixed_mode: Option<(RangeKind, Direction)>,
        is_store: bool,
    ) -> Result<Self, CommandError> {
        let (first, second) = (args.next_bytes()?, args.next_bytes()?);
        let ((mut range_kind, mut direction), mut with_scores, mut offset, mut limit) =
            (fixed_mode.unzip(), false, 0, -1);
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"withscores" if !is_store => with_scores = true,
                b"limit" if args.len() >= 2 => (offset, limit) = (args.next_integer()?, args.next_integer()?),
                b"rev" if direction.is_none() => direction = Some(Direction::Descending),
                b"bylex" if range_kind.is_none() => range_kind = Some(RangeKind::Lex),
                b"byscore" if range_kind.is_none() => range_kind = Some(RangeKind::Score),
                _ => return Err(CommandError::SYNTAX),
            }
        }
        let (range_kind, direction) =
            (range_kind.unwrap_or(RangeKind::Rank), direction.unwrap_or(Direction::Ascending));
        ensure(
            range_kind != RangeKind::Rank || limit == -1,
            "ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
        )?;
        ensure(
            range_kind != RangeKind::Lex || !with_scores,
            "ERR syntax error, WITHSCORES not supported in combination with BYLEX",
        )?;
        let bounds = match (range_kind, direction) {
            (RangeKind::Rank, _) | (_, Direction::Ascending) => {
                RangeBounds::parse(range_kind, first, second)?
            }
            _ => RangeBounds::parse(range_kind, second, first)?,
        };
        Ok(Self {
            bounds,
            direction,
            with_scores,
            offset: if range_kind == RangeKind::Rank { 0 } else { offset },
            limit,
        })
    }

    fn resolve_ranks(&self, set: SortedSetView) -> Range<usize> {
        let treat_negative_as_unlimited = |count: i64| usize::try_from(count).unwrap_or(usize::MAX);
        self.direction.select_ranks(
            self.bounds.resolve_ranks(set, self.direction),
            treat_negative_as_unlimited(self.offset),
            treat_negative_as_unlimited(self.limit),
        )
    }
}

pub fn zrange(
    context: &mut DataContext,
    args: &mut Args,
    fixed_mode: Option<(RangeKind, Direction)>,
) -> CommandResult {
    let (key, query) = (args.next_key()?, RangeQuery::parse(args, fixed_mode, false)?);
    let set = context.db.read::<SortedSet>(key)?.unwrap_or_default();
    let ranks = query.resolve_ranks(set);
    context.budget.charge_cost(ranks.len() * READ_NS_PER_MEMBER)?;
    ReplyLayout::new(query.with_scores, context.reply).write_members(
        context.reply,
        ranks.len(),
        set.iter_range(ranks, query.direction),
    );
    Ok(())
}

pub fn zrangestore(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (destination, source, query) =
        (args.next_key()?, args.next_key()?, RangeQuery::parse(args, None, true)?);
    let set = context.db.read::<SortedSet>(source)?.unwrap_or_default();
    let ranks = query.resolve_ranks(set);
    context.budget.charge_cost(ranks.len() * STORE_NS_PER_MEMBER)?;
    let result =
        SortedSet::from_sorted(&set.iter_range(ranks.clone(), Direction::Ascending).collect::<Vec<_>>());
    // Propagate ranks: if scores differ, the result of a lexicographical range depends on the set's encoding.
    if ranks.is_empty() {
        propagate!(context, "UNLINK", destination);
    } else {
        propagate!(context, "ZRANGESTORE", destination, source, ranks.start as u64, ranks.end as u64 - 1);
    }
    store_sorted_set(context, destination, result, args.get_command_name())
}

pub fn count_range(context: &mut DataContext, args: &mut Args, range_kind: RangeKind) -> CommandResult {
    let (key, bounds) =
        (args.next_key()?, RangeBounds::parse(range_kind, args.next_bytes()?, args.next_bytes()?)?);
    let set = context.db.read::<SortedSet>(key)?.unwrap_or_default();
    context.reply.write_count(bounds.resolve_ranks(set, Direction::Ascending).len());
    Ok(())
}

pub fn remove_range(context: &mut DataContext, args: &mut Args, range_kind: RangeKind) -> CommandResult {
    let (key, bounds) =
        (args.next_key()?, RangeBounds::parse(range_kind, args.next_bytes()?, args.next_bytes()?)?);
    let mut set = context.db.get_or_create_mut::<SortedSet>(key)?;
    let ranks = bounds.resolve_ranks(set.get_view(), Direction::Ascending);
    context.budget.charge_cost(ranks.len() * REMOVE_NS_PER_MEMBER)?;
    set.remove_range(ranks.clone());
    set.mark_changed_if(!ranks.is_empty(), create_event(args.get_command_name()));
    if range_kind == RangeKind::Lex && !ranks.is_empty() {
        propagate!(context, "ZREMRANGEBYRANK", key, ranks.start as u64, ranks.end as u64 - 1);
    }
    context.reply.write_count(ranks.len());
    Ok(())
}
