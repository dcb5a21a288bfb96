//! All clients, by the index of their connection.

use std::collections::BTreeMap;
use std::mem;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::{Client, WaitReasons};
use crate::acl::User;
use crate::transport::{ClientIndex, ConnectionId, Peer};

#[derive(Default)]
pub struct ClientTable {
    slots: Vec<Option<Box<Client>>>,
    by_id: BTreeMap<u64, ClientIndex>,
    latest_id: u64,
    /// The clients whose output or state has changed in this event-loop iteration.
    dirty: Vec<ClientIndex>,
}

impl ClientTable {
    pub fn add_client(
        &mut self,
        connection: ConnectionId,
        peer: Box<Peer>,
        user: Arc<User>,
        now_ms: u64,
    ) -> ClientIndex {
        self.latest_id += 1;
        let client = Box::new(Client::new(self.latest_id, connection, peer, user, now_ms));
        let index = client.get_index();
        if index.0 >= self.slots.len() {
            self.slots.resize_with(index.0 + 1, || None);
        }
        self.by_id.insert(client.id, index);
        self.slots[index.0] = Some(client);
        index
    }

    pub fn remove_client(&mut self, index: ClientIndex) -> Box<Client> {
        let client = self.slots[index.0].take().expect("the client exists");
        self.by_id.remove(&client.id);
        client
    }

    #[inline]
    pub fn get(&self, index: ClientIndex) -> Option<&Client> {
        self.slots.get(index.0)?.as_deref()
    }

    #[inline]
    pub fn get_mut(&mut self, index: ClientIndex) -> Option<&mut Client> {
        self.slots.get_mut(index.0)?.as_deref_mut()
    }

    #[inline]
    pub fn find_by_connection(&self, connection: ConnectionId) -> Option<ClientIndex> {
        let index = ClientIndex(connection.index as usize);
        self.get(index).filter(|client| client.connection == connection).map(|_| index)
    }

    /// A client that is closing is not found.
    pub fn find_by_id(&self, id: u64) -> Option<ClientIndex> {
        self.by_id.get(&id).copied().filter(|&index| !self[index].is_closing())
    }

    /// The primary's client outlives its link, and is listed only while the link is up.
    pub fn set_primary_listed(&mut self, is_listed: bool) {
        match self.get(ClientIndex::PRIMARY).map(|client| client.id) {
            Some(id) if is_listed => _ = self.by_id.insert(id, ClientIndex::PRIMARY),
            Some(id) => _ = self.by_id.remove(&id),
            None => {}
        }
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    /// The clients that are not closing, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = &Client> {
        self.by_id.values().map(|&index| &self[index]).filter(|client| !client.is_closing())
    }

    /// The indices of those in [`iter`](Self::iter) that satisfy `predicate`.
    pub fn find_all(&self, predicate: impl Fn(&Client) -> bool) -> Vec<ClientIndex> {
        self.iter().filter(|client| predicate(client)).map(Client::get_index).collect()
    }

    /// Schedules a client to be flushed at the end of the iteration, and returns it.
    #[inline]
    pub fn mark_dirty(&mut self, index: ClientIndex) -> &mut Client {
        let client = self.slots[index.0].as_mut().expect("the client exists");
        if !client.is_dirty {
            client.is_dirty = true;
            self.dirty.push(index);
        }
        client
    }

    /// Moves the dirty clients, in order, to the empty `list`. Each stays marked until [`set_dirty`](Self::set_dirty).
    pub fn take_dirty(&mut self, list: &mut Vec<ClientIndex>) {
        mem::swap(&mut self.dirty, list);
    }

    /// Sets the mark without adding the client to the list. Returns the previous value.
    #[inline]
    pub fn set_dirty(&mut self, index: ClientIndex, is_dirty: bool) -> bool {
        mem::replace(&mut self[index].is_dirty, is_dirty)
    }

    pub fn has_dirty(&self) -> bool {
        !self.dirty.is_empty()
    }

    /// Closes a client at the end of the iteration, after sending its output.
    pub fn close_client(&mut self, index: ClientIndex) {
        self.mark_dirty(index).wait_reasons |= WaitReasons::CLOSING;
    }

    /// Closes a client at the end of the iteration, and drops its output.
    pub fn kill_client(&mut self, index: ClientIndex) {
        self.mark_dirty(index).wait_reasons |= WaitReasons::ABORTED;
    }

    /// [`kill_client`](Self::kill_client), with a warning in the log.
    pub fn abort_client(&mut self, index: ClientIndex, reason: &str) {
        self.kill_client(index);
        log::warn!("Closing client {} at {}: {reason}", self[index].id, self[index].peer.remote);
    }
}

impl Index<ClientIndex> for ClientTable {
    type Output = Client;

    #[inline]
    fn index(&self, index: ClientIndex) -> &Client {
        self.slots[index.0].as_ref().expect("the client exists")
    }
}

impl IndexMut<ClientIndex> for ClientTable {
    #[inline]
    fn index_mut(&mut self, index: ClientIndex) -> &mut Client {
        self.slots[index.0].as_mut().expect("the client exists")
    }
}
