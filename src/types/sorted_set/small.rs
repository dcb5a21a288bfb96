//! The packed encoding: sorted rows of a member and its score. A score is an integer if possible, and otherwise
//! [encoded](super::scores::encode_score) as a text.

use std::iter;
use std::ops::Range;

use super::scores::{decode_score, encode_score};
use super::{Direction, ScoredMember, compare_members};
use crate::types::item::Item;
use crate::types::packed::{PackedItems, PackedTable, PackedTableBuilder, PackedView};

/// Redis's default limits. They exceed those of other packed collections, because a large sorted set costs more.
const MAX_LEN: usize = 128;
const MAX_MEMBER_BYTES: usize = 64;

#[inline(always)]
fn decode_score_item(score: Item) -> f64 {
    match score {
        Item::Text(encoded) => decode_score(encoded),
        Item::Integer(number) => number as f64,
    }
}

/// Takes the first row of `items` in `direction`.
#[inline(always)]
fn take_row<'a>(items: &mut PackedItems<'a>, direction: Direction) -> Option<ScoredMember<'a>> {
    let (member, score) = match direction {
        Direction::Ascending => (items.next()?, items.next()?),
        Direction::Descending => items.next_back().and_then(|score| Some((items.next_back()?, score)))?,
    };
    let Item::Text(member) = member else { unreachable!("a member is stored as a text") };
    Some((member, decode_score_item(score)))
}

#[inline(always)]
pub fn decode_row(mut items: PackedItems<'_>) -> Option<ScoredMember<'_>> {
    take_row(&mut items, Direction::Ascending)
}

pub fn iter(view: PackedView<'_>) -> impl Iterator<Item = ScoredMember<'_>> {
    iter_range(view, 0..view.len(), Direction::Ascending)
}

pub fn iter_range(
    view: PackedView<'_>,
    ranks: Range<usize>,
    direction: Direction,
) -> impl Iterator<Item = ScoredMember<'_>> {
    let mut items = view.iter_rows(ranks);
    iter::from_fn(move || take_row(&mut items, direction))
}

/// Returns the rank and score of `member`.
#[inline]
pub fn find(view: PackedView, member: &[u8]) -> Option<(usize, f64)> {
    let (rank, items) = view.find_row(Item::Text(member))?;
    Some((rank, decode_row(items)?.1))
}

pub fn count_before(view: PackedView, bound: ScoredMember) -> usize {
    view.partition_rows(|items| decode_row(items).is_some_and(|row| compare_members(&row, &bound).is_lt()))
}

/// Passes the row of a member to `store`.
#[inline]
fn visit_row<T>((member, score): ScoredMember, store: impl FnOnce(&[Item]) -> T) -> T {
    // As in Redis, a small set has no negative zero.
    let (number, encoded) = (score as i64, encode_score(score));
    store(&[
        Item::Text(member),
        if number as f64 == score { Item::Integer(number) } else { Item::Text(&encoded) },
    ])
}

/// Inserts a new member at `rank`. Returns false if that would exceed a limit.
pub fn try_insert(table: &mut PackedTable, rank: usize, member: ScoredMember) -> bool {
    let has_capacity = table.get_view().len() < MAX_LEN && member.0.len() <= MAX_MEMBER_BYTES;
    if has_capacity {
        visit_row(member, |row| table.insert_row(rank, row));
    }
    has_capacity
}

/// `members` must be sorted and distinct. Returns `None` if they exceed a limit.
pub fn try_pack(members: &[ScoredMember]) -> Option<PackedTable> {
    if members.len() > MAX_LEN || members.iter().any(|(member, _)| member.len() > MAX_MEMBER_BYTES) {
        return None;
    }
    let mut builder = PackedTableBuilder::default();
    members.iter().try_for_each(|&member| visit_row(member, |row| builder.push_row(row)))?;
    Some(builder.build_table())
}
