//! Client-side caching: records the readers of each key, so that a change sends them an invalidation.
//!
//! An existing key is tracked without storing the key. Its entry gets the *tracked* bit, and its readers go into
//! the [slot array](slots) under its CRC. A write to an entry without that bit skips the array. A missing key has
//! no entry to mark, so it goes into a [bounded table](missing). Broadcast mode uses neither: it matches
//! [prefixes].
//!
//! A reader is the [`Handle`] of a [subscription](subscriptions). The handle of an ended subscription is ignored
//! until a sweep has removed all its occurrences.

mod missing;
mod prefixes;
mod reader_sets;
mod slots;
mod subscriptions;
mod word;

use std::{io, mem};

use missing::MissingKeys;
pub use slots::KeyDigest;
use slots::SlotArray;
use subscriptions::Subscriptions;
pub use subscriptions::{Handle, PushFormat, Subscription};

use crate::table::Key;

/// The content of an invalidation push.
#[derive(Clone, Copy, Debug)]
pub enum Invalidation<'a> {
    Keys(&'a [&'a [u8]]),
    /// A caching slot, and the key in that slot that changed.
    Slot(u32, &'a [u8]),
    All,
}

/// Sends invalidations to clients, which this module identifies only by index.
pub trait InvalidationSender {
    fn push_invalidation(&mut self, invalidation: Invalidation, client_indexes: &[usize]);
}

/// The properties of a key change that tracking uses.
pub struct KeyWrite<'a> {
    pub key: Key<'a>,
    pub is_created: bool,
    pub is_removed: bool,
    pub was_tracked: bool,
    /// The subscription that made the change, if it has `NOLOOP`.
    pub noloop_writer: Option<Handle>,
}

#[derive(Default)]
pub struct Tracker {
    pub subscriptions: Subscriptions,
    /// Mapped from the first subscription until the sweep after the last.
    slots: Option<SlotArray>,
    missing: MissingKeys,
    /// `tracking-table-max-keys`
    pub max_missing_keys: usize,
    readers: Vec<Handle>,
    targets: Vec<usize>,
}

/// The tables removed by [`Tracker::clear`], which may be slow to drop.
pub struct DetachedTables(#[expect(dead_code, reason = "defers the drop")] (Option<SlotArray>, MissingKeys));

impl Tracker {
    /// Maps the slot array if it is not mapped, with a size derived from `memory_limit_bytes`.
    pub fn map_slot_array(&mut self, memory_limit_bytes: impl FnOnce() -> Option<usize>) -> io::Result<()> {
        if self.slots.is_none() {
            self.slots = Some(SlotArray::new(memory_limit_bytes())?);
        }
        Ok(())
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.slots.is_some() || !self.subscriptions.is_empty()
    }

    #[inline]
    pub fn has_broadcasts_pending(&self) -> bool {
        self.subscriptions.prefixes.has_pending()
    }

    pub fn flush_broadcasts(&mut self, sender: &mut impl InvalidationSender) {
        self.subscriptions
            .flush_prefixes(|keys, targets| sender.push_invalidation(Invalidation::Keys(keys), targets));
    }

    pub fn get_prefix_count(&self) -> usize {
        self.subscriptions.prefixes.len()
    }

    fn get_slots_mut(&mut self) -> &mut SlotArray {
        self.slots.as_mut().expect("the array is mapped while there are readers or tracked entries")
    }

    #[inline]
    pub fn has_slot_array(&self) -> bool {
        self.slots.is_some()
    }

    #[inline]
    pub fn prefetch(&self, key: &[u8]) {
        if let Some(slots) = &self.slots {
            slots.prefetch(KeyDigest::from_key(key));
        }
    }

    #[inline]
    pub fn record_hit(&mut self, key: Key, reader: Handle, was_tracked: bool) {
        self.get_slots_mut().add_reader(KeyDigest::from_key(key.bytes), reader, !was_tracked);
    }

    pub fn record_miss(&mut self, key: Key, reader: Handle, sender: &mut impl InvalidationSender) {
        self.missing.add_reader(key, reader);
        // Evict two keys for each insertion, so that the table also shrinks after the limit is lowered.
        self.evict_missing_keys(2, sender);
    }

    /// Invalidates up to `max_count` missing keys while the table exceeds its limit. Returns whether it may still
    /// exceed the limit.
    pub fn evict_missing_keys(&mut self, max_count: usize, sender: &mut impl InvalidationSender) -> bool {
        for _ in 0..max_count {
            if !self.missing.exceeds_limit(self.max_missing_keys) {
                return false;
            }
            let key = self.missing.evict_random_key(&mut self.readers);
            self.invalidate_readers(&key, KeyDigest::from_key(&key), sender);
        }
        true
    }

    /// Sends invalidations to the key's readers. Returns the new tracked bit of its entry.
    #[inline]
    pub fn handle_write(&mut self, write: KeyWrite, sender: &mut impl InvalidationSender) -> bool {
        self.subscriptions.prefixes.record_change(write.key.bytes, write.noloop_writer);
        let was_missed = write.is_created && self.missing.take_readers(write.key, &mut self.readers);
        (write.was_tracked || was_missed) && self.invalidate_key(write, sender)
    }

    fn invalidate_key(&mut self, write: KeyWrite, sender: &mut impl InvalidationSender) -> bool {
        let digest = KeyDigest::from_key(write.key.bytes);
        if let Some(slots) = self.slots.as_mut().filter(|_| write.was_tracked) {
            slots.release_entry(digest, &mut self.readers);
        }
        // A `NOLOOP` writer gets no invalidation and caches the value that it wrote, so it remains a reader.
        let skipped_writer = write.noloop_writer.filter(|writer| self.readers.contains(writer));
        self.readers.retain(|&reader| Some(reader) != skipped_writer);
        self.invalidate_readers(write.key.bytes, digest, sender);
        let Some(writer) = skipped_writer else { return false };
        if !write.is_removed {
            self.get_slots_mut().add_reader(digest, writer, true);
        }
        // Tracking ignores the database index, and the writer may have missed this key in another database.
        if write.is_removed || write.is_created {
            self.record_miss(write.key, writer, sender);
        }
        !write.is_removed
    }

    /// Sends an invalidation of `key` to `self.readers`, and clears that list.
    fn invalidate_readers(&mut self, key: &[u8], digest: KeyDigest, sender: &mut impl InvalidationSender) {
        for reader in self.readers.drain(..) {
            match self.subscriptions.get(reader) {
                Some(Subscription { format: PushFormat::Keys, target, .. }) => self.targets.push(target),
                Some(Subscription { format: PushFormat::Slots, target, .. }) => {
                    sender.push_invalidation(Invalidation::Slot(digest.get_slot(), key), &[target]);
                    self.slots.iter_mut().for_each(|slots| slots.remove_reader_from_slot(digest, reader));
                }
                None => {}
            }
        }
        if !self.targets.is_empty() {
            sender.push_invalidation(Invalidation::Keys(&[key]), &self.targets);
            self.targets.clear();
        }
    }

    /// Sends an invalidation of `key` to `reader`, without looking up the key.
    pub fn send_invalidation(&mut self, reader: Handle, key: &[u8], sender: &mut impl InvalidationSender) {
        if let Some(Subscription { format, target, .. }) = self.subscriptions.get(reader) {
            let invalidation = if format == PushFormat::Keys {
                Invalidation::Keys(&[key])
            } else {
                Invalidation::Slot(KeyDigest::from_key(key).get_slot(), key)
            };
            sender.push_invalidation(invalidation, &[target]);
        }
    }

    /// Invalidates the whole cache of every target.
    pub fn invalidate_all(&mut self, sender: &mut impl InvalidationSender) {
        sender.push_invalidation(Invalidation::All, &self.subscriptions.iter_targets().collect::<Vec<_>>());
    }

    /// Removes all readers of all keys. No entry may have the tracked bit, and every reader's cache must be empty.
    pub fn clear(&mut self) -> io::Result<DetachedTables> {
        let empty_slots = self
            .slots
            .as_ref()
            .filter(|_| self.subscriptions.get_active_count() > 0)
            .map(SlotArray::create_empty)
            .transpose()?;
        let ended = self.subscriptions.take_ended_handles();
        self.subscriptions.recycle_handles(ended);
        Ok(DetachedTables((mem::replace(&mut self.slots, empty_slots), mem::take(&mut self.missing))))
    }

    /// Releases the readers of a tracked entry in a flushed database.
    pub fn release_entry(&mut self, digest: KeyDigest) {
        self.get_slots_mut().release_entry(digest, &mut Vec::new());
    }

    /// Removes the ended subscriptions from a tracked entry's readers. Returns whether the entry is still tracked.
    pub fn sweep_entry(&mut self, key: &[u8]) -> bool {
        let (digest, subscriptions) = (KeyDigest::from_key(key), &self.subscriptions);
        let has_readers = |slots: &mut SlotArray| {
            slots.retain_readers(digest, |reader| subscriptions.get(reader).is_some())
        };
        let is_tracked = self.slots.as_mut().is_some_and(has_readers);
        if !is_tracked {
            self.release_entry(digest);
        }
        is_tracked
    }

    /// Removes the ended subscriptions from about `count` missing keys. Returns the next cursor, or 0 at the end.
    pub fn sweep_missing_keys(&mut self, cursor: u64, count: usize) -> u64 {
        self.missing.retain_readers(cursor, count, |reader| self.subscriptions.get(reader).is_some())
    }

    pub fn get_missing_key_count(&self) -> usize {
        self.missing.len()
    }

    /// Returns the size of the slot array, which is mapped outside the allocator.
    pub fn get_array_bytes(&self) -> usize {
        self.slots.as_ref().map_or(0, SlotArray::get_array_bytes)
    }

    /// Returns the heap memory of the spilled slots and the missing keys.
    pub fn get_table_bytes(&self) -> usize {
        self.slots.as_ref().map_or(0, |slots| slots.get_spilled_bytes() + self.missing.get_size_bytes())
    }

    /// Returns the number of (key, reader) pairs, including ended subscriptions that have not been swept.
    pub fn get_registration_count(&self) -> usize {
        self.slots.as_ref().map_or(0, SlotArray::get_registration_count)
            + self.missing.get_registration_count()
    }
}
