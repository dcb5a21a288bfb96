//! Sorted sets: a packed table while small, then a score table and an order-statistic tree.
//!
//! Every kind of range is first converted to a range of ranks, so one function reads a range and one removes it.

mod large;
mod scores;
mod small;
#[cfg(test)]
mod tests;
mod tree;

use std::borrow::Cow;
use std::cmp::Ordering;
use std::ops::Range;

use either::Either;
use fastrand::Rng;
use large::LargeSortedSet;

use super::packed::{PackedTable, PackedView};
use super::{Item, ValueType};
use crate::sys::block_relocator::BlockRelocator;
use crate::table::{Key, Table};

/// A member and its score, which is never NaN.
pub type ScoredMember<'a> = (&'a [u8], f64);

/// The order of a sorted set: by score, then by member.
#[inline]
pub fn compare_members(left: &ScoredMember, right: &ScoredMember) -> Ordering {
    left.1.partial_cmp(&right.1).expect("no score is NaN").then_with(|| left.0.cmp(right.0))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ascending,
    Descending,
}

impl Direction {
    /// Returns the subrange of `ranks` that skips `skip_count` ranks in this direction and has at most `count` ranks.
    pub fn select_ranks(self, ranks: Range<usize>, skip_count: usize, count: usize) -> Range<usize> {
        let skip_count = skip_count.min(ranks.len());
        let count = count.min(ranks.len() - skip_count);
        match self {
            Self::Ascending => ranks.start + skip_count..ranks.start + skip_count + count,
            Self::Descending => ranks.end - skip_count - count..ranks.end - skip_count,
        }
    }

    fn order_items<I: DoubleEndedIterator>(self, items: I) -> impl Iterator<Item = I::Item> {
        if self == Self::Ascending { Either::Left(items) } else { Either::Right(items.rev()) }
    }
}

#[derive(Clone, Debug)]
pub enum SortedSet {
    Packed(PackedTable),
    Large(LargeSortedSet),
}

#[derive(Clone, Copy, Debug)]
pub enum SortedSetView<'a> {
    Packed(PackedView<'a>),
    Large(&'a LargeSortedSet),
}

impl Default for SortedSet {
    fn default() -> Self {
        Self::Packed(PackedTable::default())
    }
}

impl Default for SortedSetView<'_> {
    fn default() -> Self {
        Self::Packed(PackedView::default())
    }
}

impl<'a> SortedSetView<'a> {
    pub fn len(self) -> usize {
        match self {
            Self::Packed(view) => view.len(),
            Self::Large(large) => large.get_scores().get_table().len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get_score(self, member: &[u8]) -> Option<f64> {
        match self {
            Self::Packed(view) => small::find(view, member).map(|(_, score)| score),
            Self::Large(large) => large.get_scores().find(Key::new(member)).map(|(_, entry)| entry.score),
        }
    }

    /// Returns the rank and score of `member`.
    pub fn get_rank(self, member: &[u8]) -> Option<(usize, f64)> {
        match self {
            Self::Packed(view) => small::find(view, member),
            Self::Large(large) => large.get_rank(Key::new(member)),
        }
    }

    /// Counts the members that sort before `bound`, which need not be in the set.
    pub fn count_before(self, bound: ScoredMember) -> usize {
        match self {
            Self::Packed(view) => small::count_before(view, bound),
            Self::Large(large) => large.count_before(bound),
        }
    }

    /// Counts the members whose score is below `score`.
    pub fn count_below(self, score: f64) -> usize {
        self.count_before((&[], score))
    }

    /// Counts the members that sort before `member`. The result is meaningful only if the set is in lexicographic
    /// order.
    pub fn count_before_member(self, member: &[u8]) -> usize {
        match self {
            Self::Packed(view) => small::iter(view).take_while(|(other, _)| *other < member).count(),
            Self::Large(large) => large.count_before_member(member),
        }
    }

    /// Iterates over the members in ascending order.
    pub fn iter(self) -> impl Iterator<Item = ScoredMember<'a>> {
        self.iter_range(0..self.len(), Direction::Ascending)
    }

    /// Iterates over the members in unspecified order, which is faster.
    pub fn iter_unordered(self) -> impl Iterator<Item = ScoredMember<'a>> {
        match self {
            Self::Packed(view) => Either::Left(small::iter(view)),
            Self::Large(large) => {
                Either::Right(large.get_scores().get_table().iter().map(scores::decode_record))
            }
        }
    }

    /// Iterates over the members at `ranks`, which must be in bounds.
    pub fn iter_range(
        self,
        ranks: Range<usize>,
        direction: Direction,
    ) -> impl Iterator<Item = ScoredMember<'a>> {
        match self {
            Self::Packed(view) => Either::Left(small::iter_range(view, ranks, direction)),
            Self::Large(large) => Either::Right(large.iter_range(ranks, direction)),
        }
    }

    pub fn choose_random(self, rng: &mut Rng) -> Option<ScoredMember<'a>> {
        match self {
            Self::Packed(view) => small::decode_row(view.choose_row(rng)),
            Self::Large(large) => large
                .get_scores()
                .get_table()
                .choose_random(rng)
                .map(|(_, record)| scores::decode_record(record)),
        }
    }

    /// Returns up to `count` distinct random members.
    pub fn sample(self, count: usize, rng: &mut Rng) -> Vec<ScoredMember<'a>> {
        match self {
            Self::Packed(view) => view.sample_rows(count, rng).filter_map(small::decode_row).collect(),
            Self::Large(large) => large
                .get_scores()
                .get_table()
                .sample(count, rng)
                .into_iter()
                .map(scores::decode_record)
                .collect(),
        }
    }

    /// As [`Table::scan`]. A packed set is visited in one call.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(ScoredMember<'a>)) -> u64 {
        match self {
            Self::Packed(view) => {
                small::iter(view).for_each(visit);
                0
            }
            Self::Large(large) => large
                .get_scores()
                .get_table()
                .scan(cursor, count, |record| visit(scores::decode_record(record))),
        }
    }
}

impl SortedSet {
    /// Builds a set from distinct `members` that are [sorted](compare_members).
    pub fn from_sorted(members: &[ScoredMember]) -> Self {
        small::try_pack(members)
            .map_or_else(|| Self::Large(LargeSortedSet::from_sorted(members)), Self::Packed)
    }

    /// Sets the score of `member` to the result of `compute_score` on its current score. `None` changes nothing.
    #[inline]
    pub fn update(&mut self, member: &[u8], compute_score: impl FnOnce(Option<f64>) -> Option<f64>) {
        let table = match self {
            Self::Packed(table) => table,
            Self::Large(large) => return large.update(Key::new(member), compute_score),
        };
        let (old_rank, old_score) = small::find(table.get_view(), member).unzip();
        let Some(score) = compute_score(old_score).filter(|&score| Some(score) != old_score) else { return };
        old_rank.into_iter().for_each(|rank| table.remove_rows(rank..rank + 1));
        let rank = small::count_before(table.get_view(), (member, score));
        if !small::try_insert(table, rank, (member, score)) {
            let mut large = LargeSortedSet::from_sorted(&small::iter(table.get_view()).collect::<Vec<_>>());
            large.update(Key::new(member), |_| Some(score));
            *self = Self::Large(large);
        }
    }

    /// Returns whether `member` was in the set.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Packed(table) => table.remove_key(Item::Text(member)),
            Self::Large(large) => large.remove(Key::new(member)),
        }
    }

    /// Removes the members at `ranks`, which must be in bounds.
    pub fn remove_range(&mut self, ranks: Range<usize>) {
        match self {
            Self::Packed(table) => table.remove_rows(ranks),
            Self::Large(large) => large.remove_range(ranks),
        }
    }
}

impl ValueType for SortedSet {
    type View<'a> = SortedSetView<'a>;

    #[inline]
    fn get_view(&self) -> SortedSetView<'_> {
        match self {
            Self::Packed(table) => SortedSetView::Packed(table.get_view()),
            Self::Large(large) => SortedSetView::Large(large),
        }
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> SortedSetView<'_> {
        SortedSetView::Packed(PackedView::new(bytes))
    }

    fn unpack(bytes: &[u8]) -> Self {
        Self::Packed(PackedTable::from_bytes(bytes))
    }

    fn get_packed(&self) -> Option<Cow<'_, [u8]>> {
        if let Self::Packed(table) = self { Some(table.get_view().as_bytes().into()) } else { None }
    }

    fn is_removable(&self) -> bool {
        self.get_view().is_empty()
    }

    fn get_size_bytes(&self) -> usize {
        match self {
            Self::Packed(table) => table.get_view().as_bytes().len(),
            Self::Large(large) => large.get_size_bytes(),
        }
    }

    fn get_member_table(&self) -> Option<&Table> {
        if let Self::Large(large) = self { Some(large.get_scores().get_table()) } else { None }
    }

    fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        let Self::Large(large) = self else { return None };
        large.defragment_blocks(step, relocator)
    }
}
