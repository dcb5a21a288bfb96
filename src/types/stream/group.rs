//! A consumer group: its last delivered ID, and the pending entries of each consumer.

use super::block_map::BlockMap;
use super::{StreamId, StreamMetadata, StreamView};

/// Identifies a consumer within its group, in less space than its name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConsumerId(u64);

/// The state of an entry that has not been acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PendingEntry {
    pub consumer: ConsumerId,
    pub delivery_time_ms: u64,
    pub delivery_count: u64,
}

impl PendingEntry {
    pub fn get_idle_ms(self, now_ms: u64) -> u64 {
        now_ms.saturating_sub(self.delivery_time_ms)
    }
}

#[derive(Clone, Debug)]
pub struct Consumer {
    pub name: Box<[u8]>,
    /// The time of the last attempted read.
    pub seen_ms: u64,
    /// The time of the last successful read, or `u64::MAX`. An `Option` would move a consumer to the next size class.
    active_ms: u64,
    pending: BlockMap<StreamId, ()>,
}

impl Consumer {
    pub fn get_active_ms(&self) -> Option<u64> {
        Some(self.active_ms).filter(|&active_ms| active_ms != u64::MAX)
    }

    pub fn set_active_ms(&mut self, active_ms: Option<u64>) {
        self.active_ms = active_ms.unwrap_or(u64::MAX);
    }

    pub fn get_pending_count(&self) -> usize {
        self.pending.len()
    }

    fn get_size_bytes(&self) -> usize {
        size_of::<(ConsumerId, Self, Box<[u8]>, ConsumerId)>() + 2 * self.name.len()
    }
}

#[derive(Clone, Debug, Default)]
pub struct ConsumerGroup {
    pub last_delivered_id: StreamId,
    /// The number of entries ever added to the stream up to `last_delivered_id`, if known.
    pub entries_read: Option<u64>,
    /// The pending entries list. Its IDs are exactly the union of the consumers' pending IDs.
    pending: BlockMap<StreamId, PendingEntry>,
    consumers: BlockMap<ConsumerId, Consumer>,
    consumer_ids: BlockMap<Box<[u8]>, ConsumerId>,
    consumer_bytes: usize,
}

/// Consumers.
impl ConsumerGroup {
    pub fn find_consumer(&self, name: &[u8]) -> Option<ConsumerId> {
        self.consumer_ids.get(name).copied()
    }

    pub fn get_consumer(&self, consumer_id: ConsumerId) -> &Consumer {
        self.consumers.get(&consumer_id).expect("the consumer exists")
    }

    pub fn get_consumer_mut(&mut self, consumer_id: ConsumerId) -> &mut Consumer {
        self.consumers.get_mut(&consumer_id).expect("the consumer exists")
    }

    /// Iterates in name order.
    pub fn iter_consumers(&self) -> impl ExactSizeIterator<Item = &Consumer> {
        self.consumer_ids.iter().map(|(_, consumer_id)| self.get_consumer(*consumer_id))
    }

    /// `name` must not exist in the group.
    pub fn add_consumer(&mut self, name: &[u8], now_ms: u64) -> ConsumerId {
        let consumer_id = ConsumerId(self.consumers.get_last_key().map_or(0, |last| last.0 + 1));
        let consumer =
            Consumer { name: name.into(), seen_ms: now_ms, active_ms: u64::MAX, pending: BlockMap::EMPTY };
        self.consumer_bytes += consumer.get_size_bytes();
        self.consumers.insert(consumer_id, consumer);
        self.consumer_ids.insert(name.into(), consumer_id);
        consumer_id
    }

    /// Removes the consumer and its pending entries, and returns the number of those entries.
    pub fn remove_consumer(&mut self, name: &[u8]) -> Option<usize> {
        let consumer = self.consumers.remove(&self.consumer_ids.remove(name)?)?;
        self.consumer_bytes -= consumer.get_size_bytes();
        Some(consumer.pending.iter().filter_map(|(id, ())| self.pending.remove(id)).count())
    }
}

/// Pending entries.
impl ConsumerGroup {
    pub fn get_pending_count(&self) -> usize {
        self.pending.len()
    }

    pub fn get_pending_entry(&self, id: StreamId) -> Option<PendingEntry> {
        self.pending.get(&id).copied()
    }

    pub fn get_last_pending_id(&self) -> Option<StreamId> {
        self.pending.get_last_key().copied()
    }

    pub fn iter_pending_from(&self, start: StreamId) -> impl Iterator<Item = (StreamId, PendingEntry)> {
        self.pending.iter_from(start).copied()
    }

    pub fn iter_consumer_pending(
        &self,
        consumer: &Consumer,
        start: StreamId,
    ) -> impl Iterator<Item = (StreamId, PendingEntry)> {
        consumer.pending.iter_from(start).filter_map(|&(id, ())| Some((id, self.get_pending_entry(id)?)))
    }

    /// Marks `id` as pending for `pending_entry.consumer`, and removes it from any other consumer.
    pub fn record_delivery(&mut self, id: StreamId, pending_entry: PendingEntry) {
        let owner = self.pending.insert(id, pending_entry).map(|previous| previous.consumer);
        if owner != Some(pending_entry.consumer) {
            if let Some(owner) = owner {
                self.get_consumer_mut(owner).pending.remove(&id);
            }
            self.get_consumer_mut(pending_entry.consumer).pending.insert(id, ());
        }
    }

    /// Returns whether the entry was pending.
    pub fn acknowledge_entry(&mut self, id: StreamId) -> bool {
        let pending_entry = self.pending.remove(&id);
        pending_entry
            .and_then(|pending_entry| self.get_consumer_mut(pending_entry.consumer).pending.remove(&id))
            .is_some()
    }

    pub(super) fn get_size_bytes(&self) -> usize {
        size_of::<(Box<[u8]>, Self)>()
            + self.consumer_bytes
            + self.pending.len() * size_of::<(StreamId, PendingEntry, StreamId)>()
    }
}

/// Progress.
impl ConsumerGroup {
    pub fn new(last_delivered_id: StreamId, entries_read: Option<u64>) -> Self {
        Self { last_delivered_id, entries_read, ..Self::default() }
    }

    /// Advances the group to `id`, which must be the next entry of `stream`.
    pub fn advance_to(&mut self, stream: &StreamView, id: StreamId) {
        self.entries_read = match self.entries_read {
            Some(read_count) if stream.has_all_entries_from(self.last_delivered_id) => {
                Some(read_count.wrapping_add(1))
            }
            entries_read if stream.metadata.entries_added == 0 => entries_read,
            _ => stream.count_entries_added_up_to(id),
        };
        self.last_delivered_id = id;
    }

    /// Returns the number of undelivered entries, or `None` if computing it would require a scan.
    pub fn get_lag(&self, stream: &StreamView) -> Option<i64> {
        let StreamMetadata { entries_added, max_deleted_id, .. } = stream.metadata;
        if entries_added == 0 || stream.is_empty() {
            return Some(0);
        }
        if self.last_delivered_id.max(max_deleted_id) < stream.get_first_id() {
            return Some(stream.len() as i64);
        }
        let entries_read = self.entries_read.filter(|_| !stream.has_deleted_from(self.last_delivered_id));
        Some(
            entries_added.wrapping_sub(
                entries_read.or_else(|| stream.count_entries_added_up_to(self.last_delivered_id))?,
            ) as i64,
        )
    }
}
