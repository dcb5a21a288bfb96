//! `WATCH`: which clients watch which keys, and whose keys have changed.

use std::collections::{BTreeMap, BTreeSet};

use crate::keyspace::Database;
use crate::table::{Key, MultiMap};
use crate::transport::ClientIndex;

#[derive(Default)]
pub struct Watchers {
    /// A database and a client for each watcher. A change removes the key's watchers, so the next one costs nothing.
    by_key: MultiMap<(usize, ClientIndex)>,
    /// The databases and keys that each client has watched.
    by_client: BTreeMap<ClientIndex, Vec<(usize, Vec<u8>)>>,
    /// The clients for which a watched key has changed.
    dirty_clients: BTreeSet<ClientIndex>,
}

impl Watchers {
    pub fn count_keys(&self) -> usize {
        self.by_key.len()
    }

    pub fn count_clients(&self) -> usize {
        self.by_client.len()
    }

    #[inline]
    pub fn get_watched_keys(&self, client_index: ClientIndex) -> &[(usize, Vec<u8>)] {
        self.by_client.get(&client_index).map_or(&[], Vec::as_slice)
    }

    pub fn is_dirty(&self, client_index: ClientIndex) -> bool {
        self.dirty_clients.contains(&client_index)
    }

    pub fn watch_key(&mut self, client_index: ClientIndex, database: usize, key: Key) {
        if !self.is_dirty(client_index) && self.by_key.insert_member(key, (database, client_index)) {
            self.by_client.entry(client_index).or_default().push((database, key.bytes.to_vec()));
        }
    }

    /// Returns whether all the client's keys were unchanged.
    pub fn remove_client(&mut self, client_index: ClientIndex) -> bool {
        for (database, key) in self.by_client.remove(&client_index).unwrap_or_default() {
            self.by_key.remove_member(Key::new(&key), &(database, client_index));
        }
        !self.dirty_clients.remove(&client_index)
    }

    #[inline]
    pub(super) fn handle_change(&mut self, database: usize, key: Key) {
        if !self.by_key.is_empty() {
            self.mark_watchers_dirty(database, key);
        }
    }

    #[inline(never)]
    fn mark_watchers_dirty(&mut self, database: usize, key: Key) {
        self.by_key.remove_if(key, |watchers| {
            let removed =
                watchers.extract_if((database, ClientIndex::MIN)..(database + 1, ClientIndex::MIN), |_| true);
            self.dirty_clients.extend(removed.map(|(_, client_index)| client_index));
            watchers.is_empty()
        });
    }

    /// All keys of `contents` have entered `database`, or have left it.
    pub fn handle_moved_keys(&mut self, database: usize, contents: &Database) {
        let keys = self.by_key.iter().map(|(key, _)| key).filter(|key| contents.contains(Key::new(key)));
        for key in keys.map(<[u8]>::to_vec).collect::<Vec<_>>() {
            self.mark_watchers_dirty(database, Key::new(&key));
        }
    }
}
