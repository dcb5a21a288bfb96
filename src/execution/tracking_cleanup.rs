//! Removes from the tracking array, in steps, the keys that were flushed and the readers that have left.

use std::mem;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use crate::background::FreeJob;
use crate::keyspace::{Database, Keyspace};
use crate::observers::ObserverSet;
use crate::tracking::{Handle, KeyDigest};

/// A sweep starts after this delay, since readers tend to leave together, or to reconnect at once.
const SWEEP_DELAY_NS: u64 = 1_000_000_000;
/// The pause between its steps. A sweep is never urgent, and takes a few percent of the core.
const SWEEP_PAUSE_NS: u64 = 1_000_000;
const KEYS_PER_STEP: usize = 512;

pub struct TrackingCleanup {
    sweep: Option<Sweep>,
    /// The tracked keys of flushed databases, from the freer.
    flushed_keys: (Sender<Vec<KeyDigest>>, Receiver<Vec<KeyDigest>>),
}

impl Default for TrackingCleanup {
    fn default() -> Self {
        Self { sweep: None, flushed_keys: crossbeam_channel::unbounded() }
    }
}

/// A scan of all tracked keys that removes the readers whose subscriptions have ended.
#[derive(Default)]
struct Sweep {
    due_ns: u64,
    /// One past the last database stands for the missing keys.
    database: usize,
    cursor: u64,
    ended_handles: Vec<Handle>,
}

/// When the freer drops it, it reports its tracked keys, if the array still has them.
pub(super) struct FlushedDatabase {
    database: Arc<Database>,
    sender: Option<Sender<Vec<KeyDigest>>>,
}

impl Drop for FlushedDatabase {
    fn drop(&mut self) {
        let Some(sender) = &self.sender else { return };
        let mut digests = self.database.iter_tracked_keys().map(KeyDigest::from_key).peekable();
        // Sending fails only if the array has been replaced since.
        while digests.peek().is_some() && sender.send(digests.by_ref().take(KEYS_PER_STEP).collect()).is_ok()
        {
        }
    }
}

impl TrackingCleanup {
    pub(super) fn wrap_flushed_database(
        &self,
        database: Arc<Database>,
        has_stale_slots: bool,
    ) -> FlushedDatabase {
        FlushedDatabase { database, sender: has_stale_slots.then(|| self.flushed_keys.0.clone()) }
    }

    /// Replaces the array if no entry is tracked, unless a new one cannot be mapped. Returns whether it did.
    pub(super) fn clear_if_unused(&mut self, keyspace: &Keyspace, observers: &mut ObserverSet) -> bool {
        if keyspace.get_databases().iter().any(|database| database.get_tracked_count() > 0) {
            return false;
        }
        let Ok(old_tables) = observers.tracker.clear() else { return false };
        observers
            .tracker
            .subscriptions
            .recycle_handles(self.sweep.take().map(|sweep| sweep.ended_handles).unwrap_or_default());
        observers.freer.submit(FreeJob::from_contents((old_tables, mem::take(self))));
        true
    }

    /// Returns the monotonic time of the next step, if there is more to do.
    pub fn run_step(
        &mut self,
        keyspace: &mut Keyspace,
        observers: &mut ObserverSet,
        now_ns: u64,
    ) -> Option<u64> {
        let tracker = &mut observers.tracker;
        if tracker.get_array_bytes() == 0 {
            return None;
        }
        if tracker.evict_missing_keys(KEYS_PER_STEP / 4, &mut observers.pushes) {
            return Some(now_ns);
        }
        if let Ok(digests) = self.flushed_keys.1.try_recv() {
            digests.into_iter().for_each(|digest| tracker.release_entry(digest));
            return Some(now_ns);
        }
        let (live_count, ended_count) =
            (tracker.subscriptions.get_active_count(), tracker.subscriptions.get_ended_count());
        if self.sweep.is_none() && (live_count == 0 || ended_count >= live_count.max(16)) {
            self.sweep = Some(Sweep { due_ns: now_ns + SWEEP_DELAY_NS, ..Sweep::default() });
        }
        if self.sweep.as_ref()?.due_ns <= now_ns {
            self.advance_sweep(keyspace, observers, now_ns);
        }
        Some(self.sweep.as_ref().map_or(now_ns, |sweep| sweep.due_ns))
    }

    fn advance_sweep(&mut self, keyspace: &mut Keyspace, observers: &mut ObserverSet, now_ns: u64) {
        let Some(mut sweep) = self.sweep.take() else { return };
        let (tracker, database_count) = (&mut observers.tracker, keyspace.get_databases().len());
        if (sweep.database, sweep.cursor) == (0, 0) {
            sweep.ended_handles = tracker.subscriptions.take_ended_handles();
        }
        sweep.cursor = if sweep.database < database_count {
            keyspace
                .get_database_mut(sweep.database)
                .retain_tracked(sweep.cursor, KEYS_PER_STEP, |key| tracker.sweep_entry(key))
        } else {
            tracker.sweep_missing_keys(sweep.cursor, KEYS_PER_STEP)
        };
        sweep.database += usize::from(sweep.cursor == 0);
        if sweep.database <= database_count {
            sweep.due_ns = now_ns + if sweep.cursor == 0 { 0 } else { SWEEP_PAUSE_NS };
            self.sweep = Some(sweep);
            return;
        }
        tracker.subscriptions.recycle_handles(sweep.ended_handles);
        if tracker.subscriptions.get_active_count() == 0 {
            self.clear_if_unused(keyspace, observers);
        }
    }
}
