//! Unions, intersections and differences. An input may be a plain set, whose members all have a score of 1.

use either::Either;
use foldhash::{HashMap, HashMapExt, HashSet};

use super::{ReplyLayout, propagate_floats_as_decimal, store_sorted_set};
use crate::commands::data::prelude::*;
use crate::keyspace::{Db, Entry};
use crate::resp::parse_double;
use crate::types::set::SetOperand;
use crate::types::sorted_set::{ScoredMember, SortedSetView, compare_members};
use crate::types::{Set, SortedSet};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SetOperation {
    Union,
    Intersection,
    Difference,
}

/// How the result is used, which determines the valid options.
#[derive(Clone, Copy, PartialEq, Eq)]
enum ResultMode {
    Reply,
    Store,
    Count,
}

struct WeightedInput<'a> {
    members: Either<SortedSetView<'a>, SetOperand<'a>>,
    len: usize,
    weight: f64,
}

impl<'a> WeightedInput<'a> {
    fn new(entry: Option<Entry<'a>>) -> Result<Self, CommandError> {
        let members = match entry.map(Entry::get_view::<Set>) {
            Some(Ok(set)) => Either::Right(SetOperand::new(set)),
            _ => Either::Left(entry.map(Entry::get_view::<SortedSet>).transpose()?.unwrap_or_default()),
        };
        Ok(Self { len: members.as_ref().either(|set| set.len(), SetOperand::len), members, weight: 1.0 })
    }

    fn iter(&self) -> impl Iterator<Item = ScoredMember<'_>> {
        let members = self
            .members
            .as_ref()
            .map_either(|set| set.iter_unordered(), |set| set.iter().map(|member| (member, 1.0)));
        members.map(move |(member, score)| (member, replace_nan_with_zero(score * self.weight)))
    }

    fn get_weighted_score(&self, member: &[u8]) -> Option<f64> {
        let score = self
            .members
            .as_ref()
            .either(|set| set.get_score(member), |set| set.contains(member).then_some(1.0));
        score.map(|score| score * self.weight)
    }
}

/// Replaces NaN, which results from infinity times zero or the sum of opposite infinities, with zero.
fn replace_nan_with_zero(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}

#[derive(Clone, Copy)]
enum Aggregate {
    Sum,
    Min,
    Max,
}

impl Aggregate {
    fn parse(args: &mut Args) -> Result<Self, CommandError> {
        let names = [("sum", Self::Sum), ("min", Self::Min), ("max", Self::Max)];
        names
            .into_iter()
            .find(|(name, _)| args.consume_keyword(name))
            .map(|(_, aggregate)| aggregate)
            .ok_or(CommandError::SYNTAX)
    }

    fn combine_scores(self, accumulated: f64, score: f64) -> f64 {
        match self {
            Self::Sum => replace_nan_with_zero(accumulated + score),
            Self::Min if score < accumulated => score,
            Self::Max if score > accumulated => score,
            Self::Min | Self::Max => accumulated,
        }
    }
}

struct SetOperationQuery<'a> {
    operation: SetOperation,
    /// Sorted by ascending length, except for a difference. Scores are summed in this order to round as in Redis.
    inputs: Vec<WeightedInput<'a>>,
    aggregate: Aggregate,
    with_scores: bool,
    limit: usize,
}

impl<'a> SetOperationQuery<'a> {
    fn parse(
        db: &'a mut Db,
        args: &mut Args,
        operation: SetOperation,
        result_mode: ResultMode,
    ) -> Result<Self, CommandError> {
        let key_count = usize::try_from(args.next_integer()?).ok().filter(|&key_count| key_count > 0);
        let key_count = key_count.ok_or_else(|| {
            format!("ERR at least 1 input key is needed for '{}' command", args.get_command_name())
        })?;
        ensure(key_count <= args.len(), "ERR syntax error")?;
        let keys: Vec<_> = args.take_keys().take(key_count).collect();
        let inputs = db.read_entries(&keys).map(WeightedInput::new).collect::<Result<_, _>>()?;
        let mut query = Self { operation, inputs, aggregate: Aggregate::Sum, with_scores: false, limit: 0 };
        let combines_scores = operation != SetOperation::Difference && result_mode != ResultMode::Count;
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"weights" if combines_scores && args.len() >= key_count => {
                    for input in &mut query.inputs {
                        input.weight =
                            parse_double(args.next_bytes()?).ok_or("ERR weight value is not a float")?;
                    }
                }
                b"aggregate" if combines_scores => query.aggregate = Aggregate::parse(args)?,
                b"withscores" if result_mode == ResultMode::Reply => query.with_scores = true,
                b"limit" if result_mode == ResultMode::Count => {
                    query.limit = args.next_at_least(0, CommandError::new("ERR LIMIT can't be negative"))?;
                }
                _ => return Err(CommandError::SYNTAX),
            }
        }
        if operation != SetOperation::Difference {
            query.inputs.sort_by_key(|input| input.len);
        }
        Ok(query)
    }

    fn compute_sorted_result(&self) -> Vec<ScoredMember<'_>> {
        let mut members = match self.operation {
            SetOperation::Union => self.compute_union(),
            SetOperation::Intersection => self.iter_intersection().collect(),
            SetOperation::Difference => self.compute_difference(),
        };
        members.sort_unstable_by(compare_members);
        members
    }

    fn compute_union(&self) -> Vec<ScoredMember<'_>> {
        let mut scores = HashMap::with_capacity(self.inputs.last().map_or(0, |largest| largest.len));
        self.inputs.iter().flat_map(|input| input.iter()).for_each(|(member, score)| {
            scores
                .entry(member)
                .and_modify(|accumulated| *accumulated = self.aggregate.combine_scores(*accumulated, score))
                .or_insert(score);
        });
        scores.into_iter().collect()
    }

    fn iter_intersection(&self) -> impl Iterator<Item = ScoredMember<'_>> {
        self.inputs[0].iter().filter_map(|(member, first_score)| {
            let accumulate_score = |accumulated, input: &WeightedInput| {
                Some(self.aggregate.combine_scores(accumulated, input.get_weighted_score(member)?))
            };
            Some((member, self.inputs[1..].iter().try_fold(first_score, accumulate_score)?))
        })
    }

    fn compute_difference(&self) -> Vec<ScoredMember<'_>> {
        let (first, others) = (&self.inputs[0], &self.inputs[1..]);
        // One lookup in the union of many small inputs is cheaper than one lookup in each.
        if first.len * others.len() > 4 * others.iter().map(|other| other.len).sum::<usize>() {
            let others: HashSet<_> =
                others.iter().flat_map(|other| other.iter()).map(|(member, _)| member).collect();
            return first.iter().filter(|(member, _)| !others.contains(member)).collect();
        }
        first
            .iter()
            .filter(|(member, _)| others.iter().all(|other| other.get_weighted_score(member).is_none()))
            .collect()
    }
}

pub fn combine_sorted_sets(
    context: &mut DataContext,
    args: &mut Args,
    operation: SetOperation,
) -> CommandResult {
    let query = SetOperationQuery::parse(&mut context.db, args, operation, ResultMode::Reply)?;
    let members = query.compute_sorted_result();
    ReplyLayout::new(query.with_scores, context.reply).write_members(context.reply, members.len(), members);
    Ok(())
}

pub fn combine_and_store_sorted_sets(
    context: &mut DataContext,
    args: &mut Args,
    operation: SetOperation,
) -> CommandResult {
    let (destination, arg_indices) = (args.next_key()?, args.get_remaining_indices());
    let query = SetOperationQuery::parse(&mut context.db, args, operation, ResultMode::Store)?;
    let option_indices = arg_indices.skip(1 + query.inputs.len());
    let result = SortedSet::from_sorted(&query.compute_sorted_result());
    drop(query);
    propagate_floats_as_decimal(context, args, option_indices);
    store_sorted_set(context, destination, result, args.get_command_name())
}

pub fn zintercard(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let query =
        SetOperationQuery::parse(&mut context.db, args, SetOperation::Intersection, ResultMode::Count)?;
    context.reply.write_count(query.iter_intersection().take(treat_zero_as_unlimited(query.limit)).count());
    Ok(())
}
