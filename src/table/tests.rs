//! Tests of the hash table against a model, and of its scans and random selection.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

type Model = BTreeMap<Vec<u8>, (Vec<u8>, u64)>;

fn collect_records(table: &Table) -> Model {
    table.iter().map(|record| (record.key.to_vec(), (record.value.to_vec(), record.expire_at_ms))).collect()
}

fn format_key(number: usize) -> Vec<u8> {
    // The limits of a key code and of a record that does not spill.
    let width = [61, 62, 63, 64, 255, 256, 500].get(number % 97).copied().unwrap_or(0);
    format!("{:>width$}", format!("key:{number}")).into_bytes()
}

fn build_table(count: usize) -> Table {
    let mut table = Table::default();
    (0..count).for_each(|number| assert!(table.put(Key::new(&format_key(number)), b"")));
    table
}

fn apply_random_change(table: &mut Table, model: &mut Model, rng: &mut Rng, now_ms: u64, is_growing: bool) {
    let bytes = format_key(rng.usize(..6000));
    let key = Key::new(&bytes);
    let found =
        table.find(key).map(|(position, record)| (position, (record.value.to_vec(), record.expire_at_ms)));
    assert_eq!(found.as_ref().map(|(_, record)| record), model.get(&bytes));
    let value = vec![rng.u8(..); *rng.choice(&[0, 8, 8, 8, 40, 255, 256, 2000]).unwrap()];
    let (head, tail) = value.split_at(value.len() / 3);
    let expire_at_ms = if rng.bool() { NEVER } else { now_ms + rng.u64(1..20_000) };
    match (found, rng.u8(..10)) {
        (None, _) if !is_growing => return,
        (None, _) => table.insert(key, [head, tail], expire_at_ms),
        (Some((position, _)), 0) => table.replace(position, key, [head, tail], expire_at_ms),
        (Some((position, _)), 1) => {
            model.get_mut(&bytes).unwrap().1 = expire_at_ms;
            return table.set_expiry(position, expire_at_ms);
        }
        (Some((position, _)), choice) if choice == 2 || !is_growing => {
            model.remove(&bytes);
            return table.remove_at(position);
        }
        (Some((position, _)), _) => {
            model.get_mut(&bytes).unwrap().0.fill(7);
            return table.get_record_mut(position).value.fill(7);
        }
    }
    model.insert(bytes, (value, expire_at_ms));
}

#[test]
fn table_matches_model_during_growth_expiry_and_shrinking() {
    let (mut table, mut model, mut rng) = (Table::default(), Model::new(), Rng::with_seed(1));
    let mut max_segment_count = 0;
    for now_ms in 0..120_000 {
        apply_random_change(&mut table, &mut model, &mut rng, now_ms, now_ms % 60_000 < 20_000);
        max_segment_count = max_segment_count.max(table.segments.len());
        if now_ms % 1000 == 0 {
            while table.get_next_expiry_ms() <= now_ms {
                let mut expired_keys = Vec::new();
                table.take_expired(now_ms, |record| expired_keys.push(record.key.to_vec()));
                expired_keys.iter().for_each(|key| assert!(table.remove(Key::new(key))));
            }
            model.retain(|_, (_, expire_at_ms)| *expire_at_ms > now_ms);
            assert_eq!(collect_records(&table.clone()), model);
            assert_eq!(table.len(), model.len());
            assert_eq!(
                table.get_volatile_count(),
                model.values().filter(|(_, expire_at_ms)| *expire_at_ms != NEVER).count()
            );
        }
    }
    assert!(max_segment_count > 8 && table.segments.len() == 1, "maximum segment count: {max_segment_count}");
}

#[test]
fn scan_visits_each_stable_key_once_during_resizing() {
    let mut table = build_table(3000);
    let (mut cursor, mut seen, mut extra_range) = (0, Vec::new(), 3000..3000);
    for step in 0.. {
        cursor = table.scan(cursor, [7, 100, 3000][step % 3], |record| seen.push(record.key.to_vec()));
        if cursor == 0 {
            assert!(step > 6);
            break;
        }
        if step % 6 < 3 {
            (extra_range.end..extra_range.end + 9000)
                .for_each(|number| assert!(table.put(Key::new(&format_key(number)), b"")));
            extra_range.end += 9000;
        } else {
            extra_range
                .by_ref()
                .take(9000)
                .for_each(|number| assert!(table.remove(Key::new(&format_key(number)))));
        }
    }
    let distinct: BTreeSet<_> = seen.iter().collect();
    assert_eq!(distinct.len(), seen.len());
    assert!((0..3000).all(|number| distinct.contains(&format_key(number))));
}

#[test]
fn random_selection_is_nearly_uniform() {
    let (table, mut rng) = (build_table(5000), Rng::with_seed(2));
    let mut sample_counts = BTreeMap::<_, usize>::new();
    for _ in 0..500_000 {
        *sample_counts.entry(table.choose_random(&mut rng).unwrap().1.key).or_default() += 1;
    }
    assert_eq!(sample_counts.len(), 5000);
    assert!(sample_counts.values().all(|count| (40..180).contains(count)));
    assert!(Table::default().choose_random(&mut rng).is_none());
}

#[test]
fn min_tree_returns_minimum_and_its_index() {
    let (mut tree, mut model, mut rng) = (MinTree::default(), vec![NEVER; 700], Rng::with_seed(3));
    for step in 0..5000 {
        let index = rng.usize(..=step.min(699));
        model[index] = if rng.u8(..4) == 0 { NEVER } else { rng.u64(..1000) };
        tree.set(index, model[index]);
        assert_eq!(tree.get_min(), *model.iter().min().unwrap());
        assert!(tree.get_min() == NEVER || model[tree.find_min_index()] == tree.get_min());
    }
}

#[test]
fn writes_in_scan_order_keep_segment_weight_bounded() {
    let (mut source, mut copy, mut cursor) = (build_table(300_000), Table::default(), 0);
    let get_max_weight = |table: &Table| table.segments.iter().map(Segment::get_weight).max().unwrap();
    loop {
        let mut keys = Vec::new();
        cursor = source.scan(cursor, 500, |record| keys.push(record.key.to_vec()));
        assert!(keys.len() < 3000);
        keys.iter().for_each(|key| assert!(copy.put(Key::new(key), b"") && source.remove(Key::new(key))));
        assert!(get_max_weight(&source).max(get_max_weight(&copy)) < 4 * SPLIT_WEIGHT);
        if cursor == 0 {
            break;
        }
    }
    assert_eq!((source.segments.len(), copy.len()), (1, 300_000));
    assert!(copy.segments.len() * MERGE_WEIGHT < copy.usage.get_weight());
}

#[test]
fn value_that_shrinks_and_grows_back_stays_in_place() {
    let (mut table, key) = (Table::default(), Key::new(b"first"));
    table.put(key, &[0; 200]);
    table.put(Key::new(b"second"), b"value");
    for len in [100, 198, 0, 150, 200] {
        table.put(key, &vec![1; len]);
        let records: Vec<_> = table.iter().map(|record| (record.key, record.value.len())).collect();
        assert_eq!(records, [(&b"first"[..], len), (b"second", 5)]);
    }
}
