//! Broadcast mode: subscriptions that are notified of every key with a given prefix, whether or not they read it.
//!
//! A write does one lookup for each distinct prefix *length*, regardless of the number of prefixes. Changed keys
//! are collected under their prefix and sent in one push.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::Handle;
use crate::table::{BytesMap, Key};

#[derive(Default)]
struct Prefix {
    subscribers: BTreeSet<Handle>,
    /// Ranges of `Prefixes::key_bytes`, each with the `NOLOOP` writer to exclude.
    changed_keys: Vec<(Range<usize>, Option<Handle>)>,
}

#[derive(Default)]
pub struct Prefixes {
    prefixes: BytesMap<Prefix>,
    /// The number of prefixes of each length.
    length_counts: BTreeMap<usize, usize>,
    /// The indexes of the prefixes that have changed keys. `key_bytes` holds those keys.
    pending_indexes: Vec<usize>,
    key_bytes: Vec<u8>,
}

impl Prefixes {
    pub fn len(&self) -> usize {
        self.prefixes.len()
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        !self.pending_indexes.is_empty()
    }

    /// `subscriber` must not be subscribed to `prefix` yet.
    pub fn add_subscriber(&mut self, prefix: &[u8], subscriber: Handle) {
        let subscribers = &mut self.prefixes.get_or_insert_default(Key::new(prefix)).subscribers;
        if subscribers.is_empty() {
            *self.length_counts.entry(prefix.len()).or_default() += 1;
        }
        subscribers.insert(subscriber);
    }

    pub fn remove_subscriber(&mut self, prefix: &[u8], subscriber: Handle) {
        let should_remove = |Prefix { subscribers, .. }: &mut Prefix| {
            subscribers.remove(&subscriber);
            subscribers.is_empty()
        };
        if self.prefixes.remove_if(Key::new(prefix), should_remove) {
            let count = self.length_counts.remove(&prefix.len()).expect("prefix length is counted") - 1;
            self.length_counts.extend((count > 0).then_some((prefix.len(), count)));
        }
    }

    #[inline]
    pub fn record_change(&mut self, key: &[u8], noloop_writer: Option<Handle>) {
        if self.length_counts.is_empty() {
            return;
        }
        let start = self.key_bytes.len();
        for (&length, _) in self.length_counts.range(..=key.len()) {
            let Some(index) = self.prefixes.find_index(Key::new(&key[..length])) else { continue };
            if self.key_bytes.len() == start {
                self.key_bytes.extend_from_slice(key);
            }
            let changed_keys =
                &mut self.prefixes.get_mut_at(index).expect("find_index returned this index").changed_keys;
            self.pending_indexes.extend(changed_keys.is_empty().then_some(index));
            changed_keys.push((start..start + key.len(), noloop_writer));
        }
    }

    /// Passes each sorted list of changed keys to `send`, with the subscribers that must receive it.
    pub fn flush(&mut self, mut send: impl FnMut(&[&[u8]], &[Handle])) {
        for index in self.pending_indexes.drain(..) {
            let Some(Prefix { subscribers, changed_keys }) = self.prefixes.get_mut_at(index) else {
                continue;
            };
            let mut send_excluding = |writer: Option<Handle>, subscribers: &[Handle]| {
                let included =
                    changed_keys.iter().filter(|(_, noloop)| writer.is_none() || *noloop != writer);
                let mut keys: Vec<_> = included.map(|(range, _)| &self.key_bytes[range.clone()]).collect();
                keys.sort_unstable();
                keys.dedup();
                if !keys.is_empty() && !subscribers.is_empty() {
                    send(&keys, subscribers);
                }
            };
            let mut writers: Vec<_> = changed_keys.iter().filter_map(|(_, noloop)| *noloop).collect();
            writers.sort_unstable();
            writers.dedup();
            let (noloop, others): (Vec<_>, Vec<_>) =
                subscribers.iter().copied().partition(|handle| writers.binary_search(handle).is_ok());
            send_excluding(None, &others);
            noloop.into_iter().for_each(|writer| send_excluding(Some(writer), &[writer]));
            *changed_keys = Vec::new();
        }
        self.key_bytes.clear();
        self.key_bytes.shrink_to(64 * 1024);
    }
}
