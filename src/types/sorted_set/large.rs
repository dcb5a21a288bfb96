//! The large encoding, which keeps the score table and the tree consistent.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::scores::{ScoreTable, TreeEntry};
use super::tree::{MAX_WIDTH, Tree};
use super::{Direction, ScoredMember};
use crate::sys::block_relocator::BlockRelocator;
use crate::table::{Key, PREFETCH_GROUP_SIZE, Table};

#[derive(Clone, Debug, Default)]
pub struct LargeSortedSet {
    scores: ScoreTable,
    tree: Tree,
}

impl LargeSortedSet {
    /// Steps below `FIRST_SEGMENT_STEP` are ranks in the tree. Later steps are segments of the table.
    pub(super) fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        const FIRST_SEGMENT_STEP: usize = 1 << 48;
        match step.checked_sub(FIRST_SEGMENT_STEP) {
            None => self.tree.defragment_blocks(step, relocator).or(Some(FIRST_SEGMENT_STEP)),
            Some(segment) => Some(FIRST_SEGMENT_STEP + self.scores.defragment_blocks(segment, relocator)?),
        }
    }
}

/// Reading.
impl LargeSortedSet {
    #[inline]
    pub(super) fn get_scores(&self) -> &ScoreTable {
        &self.scores
    }

    pub(super) fn get_size_bytes(&self) -> usize {
        self.scores.get_table().get_size_bytes() + self.scores.get_table().len() * Tree::BYTES_PER_ENTRY
    }

    pub(super) fn get_rank(&self, member: Key) -> Option<(usize, f64)> {
        self.scores.find(member).map(|(_, entry)| (self.tree.get_rank(member.bytes, entry), entry.score))
    }

    pub(super) fn count_before(&self, bound: ScoredMember) -> usize {
        self.tree.count_before(bound, |ties| count_ties_before(ties, bound.0, &self.scores))
    }

    pub(super) fn count_before_member(&self, member: &[u8]) -> usize {
        let get_entry_at = |rank| {
            &self.tree.get_leaf_slice(rank..rank + 1, Direction::Ascending).expect("it is one rank")[0]
        };
        let mut ranks = 0..self.scores.get_table().len();
        if !ranks.is_empty() && get_entry_at(0).score == get_entry_at(ranks.end - 1).score {
            return self.count_before((member, get_entry_at(0).score));
        }
        // With several scores, the tree's separators do not give the lexicographic order.
        while !ranks.is_empty() {
            let middle = ranks.start.midpoint(ranks.end);
            let is_before = self.scores.get_member(get_entry_at(middle)) < member;
            ranks = if is_before { middle + 1..ranks.end } else { ranks.start..middle };
        }
        ranks.start
    }

    pub(super) fn iter_range(
        &self,
        mut ranks: Range<usize>,
        direction: Direction,
    ) -> impl Iterator<Item = ScoredMember<'_>> {
        let slices = std::iter::from_fn(move || {
            let entries = self
                .tree
                .get_leaf_slice(direction.select_ranks(ranks.clone(), 0, PREFETCH_GROUP_SIZE), direction)?;
            ranks = direction.select_ranks(ranks.clone(), entries.len(), usize::MAX);
            self.scores.prefetch(entries.iter());
            Some(direction.order_items(entries.iter()))
        });
        slices.flatten().map(|entry| (self.scores.get_member(entry), entry.score))
    }
}

/// Writing.
impl LargeSortedSet {
    pub(super) fn from_sorted(members: &[ScoredMember]) -> Self {
        let (mut scores, mut entries) =
            (ScoreTable::with_capacity_for(members), Vec::with_capacity(members.len()));
        for group in members.chunks(PREFETCH_GROUP_SIZE) {
            let keys: ArrayVec<_, PREFETCH_GROUP_SIZE> =
                group.iter().map(|(member, _)| Key::new(member)).collect();
            Table::prefetch(
                &keys
                    .iter()
                    .map(|key| (scores.get_table(), key.hash))
                    .collect::<ArrayVec<_, PREFETCH_GROUP_SIZE>>(),
            );
            entries.extend(keys.into_iter().zip(group).map(|(key, &(_, score))| scores.insert(key, score)));
        }
        Self { tree: Tree::from_sorted(&entries, &scores), scores }
    }

    #[inline]
    pub(super) fn update(&mut self, member: Key, compute_score: impl FnOnce(Option<f64>) -> Option<f64>) {
        let found = self.scores.find(member);
        let old_score = found.map(|(_, entry)| entry.score);
        let Some(score) = compute_score(old_score).filter(|&score| Some(score) != old_score) else { return };
        let entry = match found {
            None => self.scores.insert(member, score),
            Some((position, entry)) => {
                // Overlap the cache misses of the destination leaf and the source leaf.
                self.tree.prefetch((member.bytes, score));
                self.remove_from_tree(member, entry);
                self.scores.set_score(position, member, score);
                TreeEntry { score, ..entry }
            }
        };
        self.tree.insert(
            member.bytes,
            entry,
            |ties| count_ties_before(ties, member.bytes, &self.scores),
            &self.scores,
        );
    }

    pub(super) fn remove(&mut self, member: Key) -> bool {
        let Some((position, entry)) = self.scores.find(member) else { return false };
        self.remove_from_tree(member, entry);
        self.scores.remove_at(position);
        true
    }

    fn remove_from_tree(&mut self, member: Key, entry: TreeEntry) {
        self.tree.remove_leaf_slice(self.tree.get_rank(member.bytes, entry), 1, &self.scores);
    }

    pub(super) fn remove_range(&mut self, mut ranks: Range<usize>) {
        // Compacting after each removal would rebuild each segment many times.
        let defers_maintenance = ranks.len() > self.scores.get_table().len() / 8;
        let remove = if defers_maintenance { Table::remove_without_compaction } else { Table::remove_at };
        while let Some(entries) = self.tree.get_leaf_slice(ranks.clone(), Direction::Ascending) {
            let entries: ArrayVec<TreeEntry, MAX_WIDTH> = entries.iter().copied().collect();
            self.scores.prefetch(entries.iter());
            self.tree.remove_leaf_slice(ranks.start, entries.len(), &self.scores);
            entries.iter().for_each(|entry| self.scores.remove(entry, remove));
            ranks.end -= entries.len();
        }
        if defers_maintenance {
            self.scores.run_maintenance();
        }
    }
}

/// Counts the entries of `ties`, which have equal scores, that sort before `member`.
///
/// Each comparison is a table lookup. Two rounds of prefetched lookups are faster than six dependent lookups.
fn count_ties_before(ties: &[TreeEntry], member: &[u8], scores: &ScoreTable) -> usize {
    const STRIDE: usize = MAX_WIDTH.isqrt();
    if ties.is_empty() || member.is_empty() {
        return 0;
    }
    let is_before = |entry: &TreeEntry| scores.get_member(entry) < member;
    let coarse = ties.iter().skip(STRIDE - 1).step_by(STRIDE);
    scores.prefetch(coarse.clone());
    let start = STRIDE * coarse.take_while(|entry| is_before(entry)).count();
    let fine = &ties[start..ties.len().min(start + STRIDE - 1)];
    scores.prefetch(fine.iter());
    start + fine.partition_point(is_before)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A spilled record stores the hash that it was given, so long members let the test force collisions.
    #[test]
    fn members_with_equal_hashes_stay_distinct() {
        let members: Vec<_> = (0..200).map(|number| vec![number; 300]).collect();
        let key = |number: usize| Key { bytes: &members[number], hash: 0x1234_5678_9abc_def0 };
        let mut large = LargeSortedSet::default();
        (0..200).rev().for_each(|number| large.update(key(number), |_| Some(0.0)));
        (100..200).for_each(|number| large.update(key(number), |_| Some(0.1)));
        large.remove_range(50..150);
        assert!(large.remove(key(0)) && !large.remove(key(50)));
        assert_eq!(large.get_rank(key(150)), Some((49, 0.1)));
        let remaining = large.iter_range(0..99, Direction::Ascending).map(|(member, _)| member[0]);
        assert!(remaining.eq((1..50).chain(150..200)));
    }
}
