//! Pub/Sub, and the keyspace notifications that it carries.

use std::collections::{BTreeMap, BTreeSet};

use super::PushQueue;
use crate::config::EventFlags;
use crate::glob;
use crate::keyspace::KeyspaceEvent;
use crate::table::{Key, MultiMap};
use crate::transport::ClientIndex;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscriptionKind {
    Channel,
    Pattern,
    Shard,
}

impl SubscriptionKind {
    pub const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::Shard];
}

/// The arrays are indexed by [`SubscriptionKind`].
#[derive(Default)]
pub struct PubSub {
    by_name: [MultiMap<ClientIndex>; 3],
    by_client: BTreeMap<ClientIndex, [BTreeSet<Vec<u8>>; 3]>,
    /// The value of `notify-keyspace-events`.
    event_flags: EventFlags,
}

impl PubSub {
    pub fn set_event_flags(&mut self, event_flags: EventFlags) {
        self.event_flags = event_flags;
    }

    pub fn get_subscribers(&self, kind: SubscriptionKind) -> &MultiMap<ClientIndex> {
        &self.by_name[kind as usize]
    }

    /// The channels or patterns of one kind that a client has subscribed to.
    pub fn get_names(&self, client_index: ClientIndex, kind: SubscriptionKind) -> &BTreeSet<Vec<u8>> {
        static EMPTY: BTreeSet<Vec<u8>> = BTreeSet::new();
        self.by_client.get(&client_index).map_or(&EMPTY, |names| &names[kind as usize])
    }

    /// The count in a confirmation: channels and patterns together, or shard channels alone.
    pub fn count_subscriptions(&self, client_index: ClientIndex, kind: SubscriptionKind) -> usize {
        let [channels, patterns, shards] =
            SubscriptionKind::ALL.map(|kind| self.get_names(client_index, kind).len());
        if kind == SubscriptionKind::Shard { shards } else { channels + patterns }
    }

    pub fn is_subscribed(&self, client_index: ClientIndex) -> bool {
        self.by_client.contains_key(&client_index)
    }

    pub fn add_subscription(&mut self, client_index: ClientIndex, kind: SubscriptionKind, name: &[u8]) {
        self.by_client.entry(client_index).or_default()[kind as usize].insert(name.to_vec());
        self.by_name[kind as usize].insert_member(Key::new(name), client_index);
    }

    pub fn remove_subscription(&mut self, client_index: ClientIndex, kind: SubscriptionKind, name: &[u8]) {
        let Some(names) = self.by_client.get_mut(&client_index) else { return };
        names[kind as usize].remove(name);
        if names.iter().all(BTreeSet::is_empty) {
            self.by_client.remove(&client_index);
        }
        self.by_name[kind as usize].remove_member(Key::new(name), &client_index);
    }

    pub fn remove_client(&mut self, client_index: ClientIndex) {
        for (names, subscribers) in
            self.by_client.remove(&client_index).iter().flatten().zip(&mut self.by_name)
        {
            names.iter().for_each(|name| subscribers.remove_member(Key::new(name), &client_index));
        }
    }

    /// Returns the number of recipients.
    pub fn publish_message(
        &self,
        kind: SubscriptionKind,
        channel: Key,
        payload: &[u8],
        pushes: &mut PushQueue,
    ) -> usize {
        let (mut recipient_count, mut body) = (0, None);
        let mut add_message = |header: &[&[u8]], recipients: &BTreeSet<ClientIndex>| {
            let body = body.get_or_insert_with(|| pushes.encode_body(channel.bytes, payload));
            pushes.add_message(header, body.clone(), recipients.iter().copied());
            recipient_count += recipients.len();
        };
        if let Some(recipients) = self.get_subscribers(kind).get(channel) {
            add_message(
                &[if kind == SubscriptionKind::Shard { b"smessage" } else { b"message" }],
                recipients,
            );
        }
        let patterns = self.get_subscribers(SubscriptionKind::Pattern);
        if kind == SubscriptionKind::Channel && !patterns.is_empty() {
            for (pattern, recipients) in
                patterns.iter().filter(|(pattern, _)| glob::matches(pattern, channel.bytes))
            {
                add_message(&[b"pmessage", pattern], recipients);
            }
        }
        recipient_count
    }

    #[inline]
    pub(super) fn notify_event(
        &self,
        database: usize,
        key: &[u8],
        event: KeyspaceEvent,
        pushes: &mut PushQueue,
    ) {
        if self.event_flags.contains(event.class as u8) {
            self.publish_event(database, key, event.name.as_bytes(), pushes);
        }
    }

    #[inline(never)]
    fn publish_event(&self, database: usize, key: &[u8], event: &[u8], pushes: &mut PushQueue) {
        let mut digits = itoa::Buffer::new();
        let database = digits.format(database).as_bytes();
        for (flag, prefix, suffix, payload) in
            [(b'K', b"__keyspace@", key, event), (b'E', b"__keyevent@", event, key)]
        {
            if self.event_flags.contains(flag) {
                let channel = [prefix, database, b"__:", suffix].concat();
                self.publish_message(SubscriptionKind::Channel, Key::new(&channel), payload, pushes);
            }
        }
    }
}
