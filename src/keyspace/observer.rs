//! The interface through which the keyspace reports lookups and changes.

use super::{Boxed, Database, KeyspaceEvent};
use crate::table::Key;
use crate::types::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeCause {
    /// The running command.
    Command,
    /// Expiry or eviction, regardless of the running command.
    Server,
}

#[derive(Clone, Copy, Debug)]
pub struct KeyChange<'a> {
    pub database_index: usize,
    pub key: Key<'a>,
    /// `None` if the key did not exist, and [`NEVER`](crate::table::NEVER) if it had no expiry time.
    pub old_expire_at_ms: Option<u64>,
    /// The kind of the new value, or `None` if the key was removed.
    pub kind: Option<Kind>,
    /// Whether the entry had its tracked bit.
    pub was_tracked: bool,
    pub cause: ChangeCause,
}

/// Receives the lookups and changes made through the keyspace read and write APIs.
pub trait KeyspaceObserver {
    /// A tracked lookup found `key`. Returns whether to set the entry's tracked bit, if it is not set yet.
    fn on_key_hit(&mut self, key: Key, was_tracked: bool) -> bool;

    /// A tracked lookup did not find `key`.
    fn on_key_miss(&mut self, key: Key);

    /// Returns the new tracked bit of the entry, if the entry still exists.
    fn on_key_change(&mut self, change: KeyChange) -> bool;

    fn on_event(&mut self, database_index: usize, key: &[u8], event: KeyspaceEvent);

    /// Takes ownership of a large value that was removed from the keyspace.
    fn free_value(&mut self, value: Boxed);

    /// Delays the running command's reply until the values that it removed have been freed.
    fn wait_for_free(&mut self);

    /// Takes ownership of the `contents` of a flushed database.
    fn on_flush(&mut self, database_index: usize, contents: Database);

    /// Two databases were swapped. Each pair is an index and the database now at that index.
    fn on_swap(&mut self, databases: [(usize, &Database); 2]);

    /// Propagates `args`, the command equivalent to an expiry or eviction.
    fn propagate_command(&mut self, database_index: usize, args: &mut dyn Iterator<Item = &[u8]>);
}

/// Ignores all notifications. For a keyspace that no client can access yet.
pub struct NoopObserver;

impl KeyspaceObserver for NoopObserver {
    fn on_key_hit(&mut self, _: Key, _: bool) -> bool {
        false
    }

    fn on_key_miss(&mut self, _: Key) {}

    fn on_key_change(&mut self, _: KeyChange) -> bool {
        false
    }

    fn on_event(&mut self, _: usize, _: &[u8], _: KeyspaceEvent) {}

    fn free_value(&mut self, _: Boxed) {}

    fn wait_for_free(&mut self) {}

    fn on_flush(&mut self, _: usize, _: Database) {}

    fn on_swap(&mut self, _: [(usize, &Database); 2]) {}

    fn propagate_command(&mut self, _: usize, _: &mut dyn Iterator<Item = &[u8]>) {}
}
