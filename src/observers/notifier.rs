//! Passes each keyspace read and change to every observer.

use std::ops::Range;

use super::{ChangedKeys, ObserverSet, TransactionEffects};
use crate::background::{FreeJob, FreeJobId};
use crate::keyspace::{Boxed, ChangeCause, Database, KeyChange, KeyspaceEvent, KeyspaceObserver};
use crate::table::Key;
use crate::tracking::{Handle, KeyWrite};

/// Freeing this many allocations takes about as long as waking the freer.
const MAX_INLINE_FREE_EFFORT: usize = 64;

/// The observers' state for one running command.
#[derive(Default)]
pub struct ChangeContext {
    pub tracking: TrackingContext,
    pub post_actions: PostCommandActions,
    /// The command itself has changed data, as opposed to expiry during it.
    pub has_changed: bool,
    /// Those of the whole top-level command, while effects are recorded.
    pub changed_keys: ChangedKeys,
    /// In a transaction or a script, effects are buffered here until it ends.
    pub transaction: Option<TransactionEffects>,
}

#[derive(Default)]
pub struct TrackingContext {
    /// The client's subscription, if it may cache the reply.
    pub reader: Option<Handle>,
    /// The client subscribes by prefix, so its reads are not recorded.
    pub is_broadcast: bool,
    /// The client's subscription, if it uses `NOLOOP`.
    pub no_loop_writer: Option<Handle>,
    /// The address range of the request. A key name stored elsewhere is not one that the client sent.
    pub request_addresses: Range<usize>,
    pub has_read_undeclared_key: bool,
}

/// Work that must wait until the command has finished.
#[derive(Default)]
pub struct PostCommandActions {
    /// Whether there is any, so that the hot path tests one field.
    pub is_pending: bool,
    /// The command's last job for the freer, and the total size of its jobs.
    pub freer_job: Option<(FreeJobId, usize)>,
    pub waits_for_freer: bool,
    pub flushed_databases: Vec<Database>,
    pub invalidates_all: bool,
}

impl PostCommandActions {
    pub fn request_invalidate_all(&mut self) {
        (self.invalidates_all, self.is_pending) = (true, true);
    }
}

pub struct Notifier<'a> {
    pub(super) observers: &'a mut ObserverSet,
    pub(super) context: &'a mut ChangeContext,
}

impl Notifier<'_> {
    /// Sends `job` to the freer. If the freer is overloaded, the running command's client waits for it.
    pub fn free_in_background(&mut self, job: FreeJob) {
        let actions = &mut self.context.post_actions;
        let total_bytes = actions.freer_job.map_or(0, |(_, bytes)| bytes) + job.size_bytes;
        (actions.freer_job, actions.is_pending) =
            (Some((self.observers.freer.submit(job), total_bytes)), true);
    }

    #[inline]
    fn get_reader(&mut self, key: Key) -> Option<Handle> {
        let tracking = &mut self.context.tracking;
        tracking.has_read_undeclared_key |= !tracking.request_addresses.contains(&key.bytes.as_ptr().addr());
        tracking.reader.filter(|_| !tracking.is_broadcast)
    }

    /// Returns the new tracked bit of the key's entry.
    #[inline(never)]
    fn invalidate_readers(&mut self, change: &KeyChange) -> bool {
        let write = KeyWrite {
            key: change.key,
            is_created: change.old_expire_at_ms.is_none(),
            is_removed: change.kind.is_none(),
            was_tracked: change.was_tracked,
            noloop_writer: self
                .context
                .tracking
                .no_loop_writer
                .filter(|_| change.cause == ChangeCause::Command),
        };
        self.observers.tracker.handle_write(write, &mut self.observers.pushes)
    }

    fn mark_all_changed(&mut self) {
        self.context.has_changed = true;
        self.context.changed_keys.add_all_keys();
        self.context.post_actions.request_invalidate_all();
    }
}

impl KeyspaceObserver for Notifier<'_> {
    fn on_key_hit(&mut self, key: Key, was_tracked: bool) -> bool {
        self.get_reader(key)
            .map(|reader| self.observers.tracker.record_hit(key, reader, was_tracked))
            .is_some()
    }

    fn on_key_miss(&mut self, key: Key) {
        if let Some(reader) = self.get_reader(key) {
            self.observers.tracker.record_miss(key, reader, &mut self.observers.pushes);
        }
    }

    fn on_key_change(&mut self, change: KeyChange) -> bool {
        let (observers, context) = (&mut *self.observers, &mut *self.context);
        if change.cause == ChangeCause::Command {
            context.has_changed = true;
            if observers.effects.is_enabled() {
                context.changed_keys.add_key(change.key.hash);
            }
        }
        observers.change_count += 1;
        observers.key_scans.handle_change(&change);
        observers.watchers.handle_change(change.database_index, change.key);
        context.post_actions.is_pending |= observers.blocked_clients.handle_change(&change);
        observers.tracker.is_active() && self.invalidate_readers(&change)
    }

    fn on_event(&mut self, database: usize, key: &[u8], event: KeyspaceEvent) {
        self.context.post_actions.is_pending |=
            self.observers.blocked_clients.handle_event(database, key, event);
        self.observers.pubsub.notify_event(database, key, event, &mut self.observers.pushes);
    }

    fn free_value(&mut self, value: Boxed) {
        // A transaction or a script cannot wait for an overloaded freer, so it frees the value here.
        if value.estimate_free_cost() > MAX_INLINE_FREE_EFFORT
            && !(self.context.transaction.is_some() && self.observers.freer.is_overloaded(0))
        {
            self.free_in_background(FreeJob {
                object_count: 1,
                size_bytes: value.get_size_bytes(),
                contents: Box::new(value),
            });
        }
    }

    fn wait_for_free(&mut self) {
        let actions = &mut self.context.post_actions;
        (actions.waits_for_freer, actions.is_pending) = (true, true);
    }

    fn on_flush(&mut self, database: usize, contents: Database) {
        self.observers.change_count += contents.len() as u64;
        self.observers.watchers.handle_moved_keys(database, &contents);
        self.observers.blocked_clients.handle_database_change(database);
        if !contents.is_empty() {
            self.context.post_actions.flushed_databases.push(contents);
        }
        self.mark_all_changed();
    }

    fn on_swap(&mut self, databases: [(usize, &Database); 2]) {
        self.observers.change_count += 1;
        for (database, _) in databases.iter().filter(|_| databases[0].0 != databases[1].0) {
            databases
                .iter()
                .for_each(|(_, contents)| self.observers.watchers.handle_moved_keys(*database, contents));
            self.observers.blocked_clients.handle_database_change(*database);
        }
        self.mark_all_changed();
    }

    fn propagate_command(&mut self, database: usize, args: &mut dyn Iterator<Item = &[u8]>) {
        self.observers.effects.append_args(database, args, self.context.transaction.as_mut());
    }
}
