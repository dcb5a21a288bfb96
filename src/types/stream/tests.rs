//! Tests of streams and consumer groups against a model.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::types::item::generate_numeric_text;

type OwnedFields = Vec<(Vec<u8>, Vec<u8>)>;

fn to_owned_entry(entry: StreamEntry) -> (StreamId, OwnedFields) {
    (entry.id, entry.iter_fields().map(|(name, value)| (name.to_vec(), value.to_text().to_vec())).collect())
}

fn generate_fields(rng: &mut Rng) -> OwnedFields {
    let mut generate_text = |typical_len: usize| match rng.u8(..100) {
        0 => vec![b'x'; rng.usize(..6000)],
        1..10 => vec![rng.u8(..); rng.usize(..3)],
        10..40 => generate_numeric_text(rng),
        _ => vec![b'y'; typical_len],
    };
    let fields = [(generate_text(1), generate_text(5)), (generate_text(2), generate_text(0))];
    fields[usize::from(rng.u8(..10) == 0)..].to_vec()
}

#[test]
fn stream_entries_match_model() {
    let mut rng = Rng::with_seed(1);
    for (max_node_entries, target_len) in [(100, 5), (3, 200), (100, 500)] {
        let (mut stream, mut model, mut pack_count) = (Stream::default(), BTreeMap::new(), 0);
        for _ in 0..5000 {
            let existing_id = model.keys().nth(rng.usize(..=model.len())).copied().unwrap_or(StreamId::MIN);
            let id = [existing_id.previous(), existing_id.next(), None, None][rng.usize(..4)]
                .unwrap_or(existing_id);
            match rng.u8(..8) {
                0 => assert_eq!(stream.delete(id), model.remove(&id).is_some()),
                1 if model.len() > target_len => {
                    let count = model.range(id..).count();
                    let strategy =
                        if rng.bool() { TrimStrategy::MinId(id) } else { TrimStrategy::MaxLen(count) };
                    let approximate_limit = rng.bool().then(|| rng.usize(..200));
                    let (excess_count, removed_count) =
                        (model.len() - count, stream.trim(TrimSpec { strategy, approximate_limit }));
                    assert!(approximate_limit.map_or(removed_count == excess_count, |limit| removed_count
                        <= excess_count.min(limit)));
                    (0..removed_count).for_each(|_| drop(model.pop_first()));
                }
                _ => {
                    let (last, fields) = (stream.metadata.last_id, generate_fields(&mut rng));
                    let later_id = StreamId {
                        ms: last.ms + (1 << rng.u32(..52)),
                        sequence: rng.u64(..) >> rng.u32(..64),
                    };
                    let id = last.next().filter(|_| rng.bool()).unwrap_or(later_id);
                    stream.append(
                        id,
                        fields.iter().map(|(name, value)| (&name[..], &value[..])),
                        max_node_entries,
                    );
                    model.insert(id, fields);
                }
            }
            let packed = stream.get_packed().map(Cow::into_owned);
            let view = packed.as_deref().map_or(stream.get_view(), Stream::view_packed);
            let entry = |(id, fields): (&StreamId, &OwnedFields)| (*id, fields.clone());
            assert_eq!((view.len(), view.metadata), (model.len(), stream.metadata));
            assert!(
                view.iter_from(id, End::Front)
                    .take(8)
                    .map(to_owned_entry)
                    .eq(model.range(id..).take(8).map(entry))
            );
            assert!(
                view.iter_from(id, End::Back).take(8).map(to_owned_entry).eq(model
                    .range(..=id)
                    .rev()
                    .take(8)
                    .map(entry))
            );
            assert_eq!(view.peek(End::Back).map(to_owned_entry), model.last_key_value().map(entry));
            if let Some(bytes) = packed {
                (stream, pack_count) = (Stream::unpack(&bytes), pack_count + 1);
            }
        }
        assert!(pack_count > 0);
        stream.trim(TrimSpec { strategy: TrimStrategy::MaxLen(0), approximate_limit: None });
        assert_eq!(stream.get_size_bytes(), 0);
    }
}

#[test]
fn consumer_group_matches_model() {
    let (mut rng, mut stream, mut model) = (Rng::with_seed(1), Stream::default(), BTreeMap::new());
    stream.add_group(b"g", ConsumerGroup::default());
    for step in 0..5000 {
        let (id, name) = (StreamId { ms: rng.u64(..60), sequence: 0 }, [rng.u8(..4)]);
        let checked = stream.update_group(b"g", |group, _| {
            let consumer = group.find_consumer(&name).unwrap_or_else(|| group.add_consumer(&name, 0));
            match rng.u8(..50) {
                0 => {
                    let removed_entries = model.extract_if(.., |_, pending_entry: &mut PendingEntry| {
                        pending_entry.consumer == consumer
                    });
                    assert_eq!(group.remove_consumer(&name), Some(removed_entries.count()));
                }
                1..20 => assert_eq!(group.acknowledge_entry(id), model.remove(&id).is_some()),
                _ => {
                    let pending_entry = PendingEntry { consumer, delivery_time_ms: step, delivery_count: 1 };
                    group.record_delivery(id, pending_entry);
                    model.insert(id, pending_entry);
                }
            }
            assert!(group.iter_pending_from(StreamId::MIN).eq(model.clone()));
            for consumer in group.iter_consumers() {
                let consumer_id = group.find_consumer(&consumer.name);
                let expected_entries = model
                    .clone()
                    .into_iter()
                    .filter(|(_, pending_entry)| Some(pending_entry.consumer) == consumer_id);
                assert!(group.iter_consumer_pending(consumer, StreamId::MIN).eq(expected_entries));
            }
            assert_eq!(group.iter_consumers().map(Consumer::get_pending_count).sum::<usize>(), model.len());
        });
        assert!(checked.is_some());
    }
    stream.remove_group(b"g");
    assert_eq!(stream.get_size_bytes(), 0);
}
