//! A B+tree of scores and handles, which stores the entry count of each child to compute ranks.
//!
//! A leaf is one array of 16-byte entries, with little spare capacity. A branch stores each field of its children
//! in a separate array, so a search reads only scores, and a rank lookup reads only counts.
//!
//! Leaves store no members. Where one score spans two children, the branch stores the shortest member prefix that
//! separates them, so an entry's leaf is found without the table. Within the leaf, the entry is found by its
//! handle.

use std::mem;
use std::ops::Range;

use super::scores::{ScoreTable, TreeEntry};
use super::{Direction, ScoredMember};
use crate::sys::block_relocator::BlockRelocator;
use crate::sys::memory::prefetch;

/// A node is split at `MAX_WIDTH` entries or children, and merged with a sibling below `MIN_WIDTH`.
pub const MAX_WIDTH: usize = 64;
const MIN_WIDTH: usize = MAX_WIDTH / 4;
/// The nodes of a bulk-loaded tree have between half this width and this width.
const BULK_LOAD_WIDTH: usize = MAX_WIDTH - CAPACITY_STEP;

/// Arrays grow and shrink by this many items. For leaves, it is the step between the allocator's size classes.
const CAPACITY_STEP: usize = 8;

#[derive(Clone, Debug)]
pub struct Tree {
    root: Node,
}

#[derive(Clone, Debug)]
enum Node {
    Leaf(Vec<TreeEntry>),
    Branch(Box<Branch>),
}

#[derive(Clone, Debug, Default)]
struct Branch {
    children: Vec<Node>,
    /// The number of entries under each child.
    entry_counts: Vec<usize>,
    /// The two fields of the [`Separator`] after each child except the last.
    separator_scores: Vec<f64>,
    separator_members: Vec<Box<[u8]>>,
}

/// A bound greater than every entry to its left, and less than or equal to every entry to its right.
struct Separator {
    score: f64,
    member: Box<[u8]>,
}

impl Tree {
    /// Defragments the leaf that contains `rank`, and the branches that start with that leaf. Returns the first
    /// rank of the next leaf.
    pub fn defragment_blocks(&mut self, rank: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        let (mut node, mut offset, mut is_last) = (&mut self.root, rank, true);
        loop {
            let branch = match node {
                Node::Branch(branch) => branch,
                Node::Leaf(entries) => {
                    relocator.visit_vec(entries);
                    return (!is_last).then(|| rank - offset + entries.len());
                }
            };
            if offset == 0 {
                relocator.visit_vec(&mut branch.children);
                relocator.visit_vec(&mut branch.entry_counts);
                relocator.visit_vec(&mut branch.separator_scores);
                relocator.visit_vec(&mut branch.separator_members);
            }
            let child = branch
                .entry_counts
                .iter()
                .position(|&len| offset.checked_sub(len).map(|rest| offset = rest).is_none())?;
            is_last &= child + 1 == branch.children.len();
            node = &mut branch.children[child];
        }
    }
}

impl Default for Tree {
    fn default() -> Self {
        Self { root: Node::Leaf(Vec::new()) }
    }
}

/// Reading. `count_ties_before` receives a leaf's entries with the target score, and counts those before the target.
impl Tree {
    /// An estimate that includes spare capacity and branches.
    pub const BYTES_PER_ENTRY: usize = size_of::<TreeEntry>() + 3;

    /// Returns the leaf for `bound`. `visit_skipped` receives the entry counts of the preceding children at each level.
    #[inline(always)]
    fn find_leaf(&self, bound: ScoredMember, mut visit_skipped: impl FnMut(&[usize])) -> &[TreeEntry] {
        let mut node = &self.root;
        loop {
            match node {
                Node::Leaf(entries) => return prefetch_slice(entries),
                Node::Branch(branch) => {
                    let index = branch.find_child(bound);
                    visit_skipped(&branch.entry_counts[..index]);
                    node = &branch.children[index];
                }
            }
        }
    }

    pub fn prefetch(&self, bound: ScoredMember) {
        self.find_leaf(bound, |_| {});
    }

    pub fn count_before(
        &self,
        bound: ScoredMember,
        count_ties_before: impl FnOnce(&[TreeEntry]) -> usize,
    ) -> usize {
        let mut skipped_count = 0;
        let leaf = self.find_leaf(bound, |entry_counts| skipped_count += entry_counts.iter().sum::<usize>());
        skipped_count + find_leaf_index(leaf, bound.1, count_ties_before)
    }

    /// Returns the rank of `entry`, which must be in the tree.
    pub fn get_rank(&self, member: &[u8], entry: TreeEntry) -> usize {
        self.count_before((member, entry.score), |ties| {
            ties.iter().position(|tie| tie.handle == entry.handle).expect("every record has an entry")
        })
    }

    /// Returns the entries of `ranks` in one leaf: the first leaf of the range in `direction`.
    pub fn get_leaf_slice(&self, ranks: Range<usize>, direction: Direction) -> Option<&[TreeEntry]> {
        let first = direction.order_items(ranks.clone()).next()?;
        let (mut node, mut offset) = (&self.root, first);
        loop {
            match node {
                Node::Leaf(entries) => {
                    let base = first - offset;
                    return Some(
                        &entries[ranks.start.saturating_sub(base)..entries.len().min(ranks.end - base)],
                    );
                }
                Node::Branch(branch) => node = &branch.children[branch.find_child_at(&mut offset)],
            }
        }
    }
}

/// Writing.
impl Tree {
    pub fn from_sorted(entries: &[TreeEntry], scores: &ScoreTable) -> Self {
        Self {
            root: Node::build(entries, entries.len().saturating_sub(1).max(1).ilog(BULK_LOAD_WIDTH), scores),
        }
    }

    pub fn insert(
        &mut self,
        member: &[u8],
        entry: TreeEntry,
        count_ties_before: impl FnOnce(&[TreeEntry]) -> usize,
        scores: &ScoreTable,
    ) {
        self.root.insert(member, entry, count_ties_before, scores);
        if self.root.get_width() >= MAX_WIDTH {
            let mut root = Branch::default();
            root.insert_child(0, mem::replace(&mut self.root, Node::Leaf(Vec::new())));
            root.split_child(0, scores);
            self.root = Node::Branch(Box::new(root));
        }
    }

    /// Removes `count` entries starting at `rank`, which must all be in one leaf.
    pub fn remove_leaf_slice(&mut self, rank: usize, count: usize, scores: &ScoreTable) {
        self.root.remove_leaf_slice(rank, count, scores);
        if let Node::Branch(root) = &mut self.root
            && root.children.len() == 1
        {
            self.root = root.children.remove(0);
        }
    }
}

impl Node {
    fn build(entries: &[TreeEntry], height: u32, scores: &ScoreTable) -> Self {
        if height == 0 {
            return Self::Leaf(entries.to_vec());
        }
        let (mut branch, width) = (Branch::default(), entries.len().div_ceil(BULK_LOAD_WIDTH.pow(height)));
        for index in 0..width {
            let [start, end] = [index, index + 1].map(|index| entries.len() * index / width);
            if index > 0 {
                branch.insert_separator(
                    index - 1,
                    Separator::from_neighbours(&entries[start - 1], &entries[start], scores),
                );
            }
            branch.insert_child(index, Self::build(&entries[start..end], height - 1, scores));
        }
        Self::Branch(Box::new(branch))
    }

    #[inline]
    fn get_width(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch(branch) => branch.children.len(),
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Leaf(entries) => entries.len(),
            Self::Branch(branch) => branch.entry_counts.iter().sum(),
        }
    }

    fn insert(
        &mut self,
        member: &[u8],
        entry: TreeEntry,
        count_ties_before: impl FnOnce(&[TreeEntry]) -> usize,
        scores: &ScoreTable,
    ) {
        match self {
            Self::Leaf(entries) => {
                let index = find_leaf_index(prefetch_slice(entries), entry.score, count_ties_before);
                insert_at(entries, index, entry);
            }
            Self::Branch(branch) => {
                let index = branch.find_child((member, entry.score));
                branch.entry_counts[index] += 1;
                branch.children[index].insert(member, entry, count_ties_before, scores);
                if branch.children[index].get_width() >= MAX_WIDTH {
                    branch.split_child(index, scores);
                }
            }
        }
    }

    fn remove_leaf_slice(&mut self, mut offset: usize, count: usize, scores: &ScoreTable) {
        match self {
            Self::Leaf(entries) => {
                entries.drain(offset..offset + count);
                shrink_capacity(entries);
            }
            Self::Branch(branch) => {
                let index = branch.find_child_at(&mut offset);
                branch.entry_counts[index] -= count;
                branch.children[index].remove_leaf_slice(offset, count, scores);
                if branch.children[index].get_width() < MIN_WIDTH {
                    branch.merge_children(index.saturating_sub(1), scores);
                }
            }
        }
    }

    /// Splits off the upper half.
    fn split(&mut self, scores: &ScoreTable) -> (Separator, Self) {
        let half = self.get_width() / 2;
        match self {
            Self::Leaf(entries) => (
                Separator::from_neighbours(&entries[half - 1], &entries[half], scores),
                Self::Leaf(split_off_at(entries, half)),
            ),
            Self::Branch(branch) => {
                let upper = Branch {
                    children: split_off_at(&mut branch.children, half),
                    entry_counts: split_off_at(&mut branch.entry_counts, half),
                    separator_scores: split_off_at(&mut branch.separator_scores, half),
                    separator_members: split_off_at(&mut branch.separator_members, half),
                };
                (branch.remove_separator(half - 1), Self::Branch(Box::new(upper)))
            }
        }
    }

    fn merge_from(&mut self, separator: Separator, next: Self) {
        match (self, next) {
            (Self::Leaf(entries), Self::Leaf(next)) => append_items(entries, next),
            (Self::Branch(branch), Self::Branch(next)) => {
                branch.insert_separator(branch.separator_scores.len(), separator);
                append_items(&mut branch.children, next.children);
                append_items(&mut branch.entry_counts, next.entry_counts);
                append_items(&mut branch.separator_scores, next.separator_scores);
                append_items(&mut branch.separator_members, next.separator_members);
            }
            _ => unreachable!("all leaves are at one depth"),
        }
    }
}

impl Branch {
    #[inline]
    fn find_child(&self, (member, score): ScoredMember) -> usize {
        find_index_by(
            prefetch_slice(&self.separator_scores),
            |&separator| separator,
            score,
            |ties| self.separator_members[ties].partition_point(|separator| **separator <= *member),
        )
    }

    /// Returns the index of the child that holds the entry at `offset`, and makes `offset` relative to that child.
    #[inline]
    fn find_child_at(&self, offset: &mut usize) -> usize {
        let mut index = 0;
        while let Some(rest) = offset.checked_sub(self.entry_counts[index]) {
            (*offset, index) = (rest, index + 1);
        }
        index
    }

    #[cold]
    fn split_child(&mut self, index: usize, scores: &ScoreTable) {
        let (separator, upper) = self.children[index].split(scores);
        self.insert_separator(index, separator);
        self.entry_counts[index] -= upper.len();
        self.insert_child(index + 1, upper);
    }

    /// Merges the children at `index` and `index + 1`, and splits the result evenly if it is nearly full.
    #[cold]
    fn merge_children(&mut self, index: usize, scores: &ScoreTable) {
        let (separator, next) = (self.remove_separator(index), remove_at(&mut self.children, index + 1));
        self.entry_counts[index] += remove_at(&mut self.entry_counts, index + 1);
        self.children[index].merge_from(separator, next);
        if self.children[index].get_width() >= BULK_LOAD_WIDTH {
            self.split_child(index, scores);
        }
    }

    fn insert_child(&mut self, index: usize, child: Node) {
        insert_at(&mut self.entry_counts, index, child.len());
        insert_at(&mut self.children, index, child);
    }

    fn insert_separator(&mut self, index: usize, separator: Separator) {
        insert_at(&mut self.separator_scores, index, separator.score);
        insert_at(&mut self.separator_members, index, separator.member);
    }

    fn remove_separator(&mut self, index: usize) -> Separator {
        Separator {
            score: remove_at(&mut self.separator_scores, index),
            member: remove_at(&mut self.separator_members, index),
        }
    }
}

impl Separator {
    /// Returns the shortest separator between two adjacent entries. It needs a member only if their scores are equal.
    fn from_neighbours(left: &TreeEntry, right: &TreeEntry, scores: &ScoreTable) -> Self {
        if left.score < right.score {
            return Self { score: right.score, member: Box::default() };
        }
        let (before, after) = (scores.get_member(left), scores.get_member(right));
        let common_len = before.iter().zip(after).take_while(|(left, right)| left == right).count();
        Self { score: right.score, member: after[..=common_len].into() }
    }
}

#[inline]
fn find_leaf_index(
    leaf: &[TreeEntry],
    score: f64,
    count_ties_before: impl FnOnce(&[TreeEntry]) -> usize,
) -> usize {
    find_index_by(leaf, |entry| entry.score, score, |ties| count_ties_before(&leaf[ties]))
}

/// Returns the number of items with a score below `score`, plus the result of `count_ties_before` on the equal items.
#[inline(always)]
fn find_index_by<T>(
    items: &[T],
    get_score: impl Fn(&T) -> f64,
    score: f64,
    count_ties_before: impl FnOnce(Range<usize>) -> usize,
) -> usize {
    let start = items.partition_point(|item| get_score(item) < score);
    let tie_count = items[start..].iter().take_while(|item| get_score(item) == score).count();
    start + count_ties_before(start..start + tie_count)
}

/// Prefetches every cache line of `items`, because a binary search would miss them one after another.
#[inline]
fn prefetch_slice<T>(items: &[T]) -> &[T] {
    items.chunks(64 / size_of::<T>()).for_each(|line| prefetch(line.as_ptr()));
    items
}

#[inline]
fn insert_at<T>(items: &mut Vec<T>, index: usize, item: T) {
    items.reserve_exact(CAPACITY_STEP - items.len() % CAPACITY_STEP);
    items.insert(index, item);
}

fn remove_at<T>(items: &mut Vec<T>, index: usize) -> T {
    let item = items.remove(index);
    shrink_capacity(items);
    item
}

fn append_items<T>(items: &mut Vec<T>, other: Vec<T>) {
    items.reserve_exact((items.len() + other.len()).next_multiple_of(CAPACITY_STEP) - items.len());
    items.extend(other);
}

fn split_off_at<T>(items: &mut Vec<T>, index: usize) -> Vec<T> {
    let upper = items.split_off(index);
    shrink_capacity(items);
    upper
}

/// Reallocates an array that has too much spare capacity. The allocator shrinks a block only below half its size.
#[inline]
fn shrink_capacity<T>(items: &mut Vec<T>) {
    if items.capacity() - items.len() >= CAPACITY_STEP + CAPACITY_STEP / 2 {
        let oversized = mem::take(items);
        append_items(items, oversized);
    }
}
