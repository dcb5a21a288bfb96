//! Tests of both sorted set encodings against a model.

use std::collections::HashMap;

use super::*;
use crate::sys::alloc;

/// The sorted members, and a map from member to score.
#[derive(Default)]
struct Model {
    order: Vec<(Vec<u8>, f64)>,
    scores: HashMap<Vec<u8>, f64>,
}

impl Model {
    fn count_before(&self, bound: ScoredMember) -> usize {
        self.order.partition_point(|(member, score)| compare_members(&(member, *score), &bound).is_lt())
    }

    fn get_rank(&self, member: &[u8]) -> Option<(usize, f64)> {
        self.scores.get(member).map(|&score| (self.count_before((member, score)), score))
    }

    fn remove_range(&mut self, ranks: Range<usize>) {
        for (member, _) in self.order.drain(ranks) {
            self.scores.remove(&member);
        }
    }

    fn remove(&mut self, member: &[u8]) -> bool {
        self.get_rank(member).map(|(rank, _)| self.remove_range(rank..rank + 1)).is_some()
    }

    fn put(&mut self, member: &[u8], score: f64) {
        self.remove(member);
        self.order.insert(self.count_before((member, score)), (member.to_vec(), score));
        self.scores.insert(member.to_vec(), score);
    }

    fn iter_range(&self, ranks: Range<usize>) -> impl DoubleEndedIterator<Item = ScoredMember<'_>> {
        self.order[ranks].iter().map(|(member, score)| (&member[..], *score))
    }
}

/// Grows a set with random operations, and then shrinks it until it is empty.
fn check_against_model(member_count: u32, padding: usize, distinct_scores: i32) {
    let (mut set, mut model, mut rng) = (SortedSet::default(), Model::default(), Rng::with_seed(1));
    let growing_steps = 1000 + member_count;
    for step in 0.. {
        let member = format!("{}{}", "x".repeat(padding), rng.u32(..member_count)).into_bytes();
        let score = f64::from(rng.i32(0..distinct_scores) - 2) / 3.0;
        let (len, is_growing) = (model.order.len(), step < growing_steps);
        let count = rng.usize(..if is_growing { 3 } else { 150 });
        let ranks = Direction::Ascending.select_ranks(0..len, rng.usize(..=len), count);
        let direction = if rng.bool() { Direction::Ascending } else { Direction::Descending };
        let view = set.get_view();
        assert_eq!(view.len(), len);
        assert_eq!(view.get_rank(&member), model.get_rank(&member));
        assert_eq!(view.count_before((&member, score)), model.count_before((&member, score)));
        assert!(
            view.iter_range(ranks.clone(), direction)
                .eq(direction.order_items(model.iter_range(ranks.clone())))
        );
        if step == growing_steps {
            assert_eq!(set.get_packed().is_some(), member_count <= 128 && padding == 0);
            assert!(view.iter().eq(model.iter_range(0..len)));
            assert!(
                SortedSet::from_sorted(&view.iter().collect::<Vec<_>>())
                    .get_view()
                    .iter()
                    .eq(model.iter_range(0..len))
            );
        }
        match rng.u8(..if is_growing { 20 } else { 3 }) {
            _ if len == 0 && !is_growing => return,
            0 => assert_eq!(set.remove(&member), model.remove(&member)),
            1 => {
                set.remove_range(ranks.clone());
                model.remove_range(ranks);
            }
            _ => set.update(&member, |old_score| {
                assert_eq!(old_score, model.scores.get(&member).copied());
                model.put(&member, score);
                Some(score)
            }),
        }
    }
}

#[test]
fn sorted_set_matches_model_in_both_encodings() {
    for (member_count, padding) in [(100, 0), (400, 300), (12_000, 0)] {
        for distinct_scores in [1, 20, 1_000_000] {
            check_against_model(member_count, padding, distinct_scores);
        }
    }
}

#[test]
fn bulk_loaded_set_supports_removal_of_every_member() {
    for len in [129, 56 * 56, 56 * 56 + 1] {
        let names: Vec<_> = (0..len).map(|number| format!("{number:05}")).collect();
        let members: Vec<_> = (0..len).map(|rank| (names[rank].as_bytes(), (rank / 100) as f64)).collect();
        let mut set = SortedSet::from_sorted(&members);
        for (rank, &(member, score)) in members.iter().enumerate().rev() {
            assert_eq!(set.get_view().get_rank(member), Some((rank, score)));
            assert!(set.remove(member));
        }
    }
}

#[test]
fn size_estimate_is_within_a_quarter_of_allocated_bytes() {
    let (mut set, mut rng, empty_bytes) =
        (SortedSet::default(), Rng::with_seed(1), alloc::get_thread_bytes());
    let assert_size_estimate = |set: &SortedSet| {
        let used_bytes = alloc::get_thread_bytes() - empty_bytes;
        assert!(
            used_bytes.abs_diff(set.get_size_bytes()) < used_bytes / 4,
            "{used_bytes} {}",
            set.get_size_bytes()
        );
    };
    (0..50_000).for_each(|number| set.update(format!("{number:040}").as_bytes(), |_| Some(rng.f64())));
    assert_size_estimate(&set);
    (0..25_000).for_each(|number| assert!(set.remove(format!("{number:040}").as_bytes())));
    assert_size_estimate(&set);
    set.remove_range(1000..23_000);
    assert_size_estimate(&set);
}
