//! The ids of open connections, and the thread that serves each. The core thread owns the registry, so connections are
//! numbered in accept order, whichever thread serves them.

use slab::Slab;

use super::acceptor::{AcceptedConnection, ConnectionPermit};
use super::connections::Transport;
use crate::transport::{Action, ConnectionId, Event, Inbound};

struct RegistryEntry {
    generation: u32,
    thread_index: usize,
    _permit: ConnectionPermit,
}

pub(super) struct ConnectionRegistry {
    /// Keyed by [`ConnectionId::index`] minus one, because [`ConnectionId::PRIMARY`] has index zero.
    entries: Slab<RegistryEntry>,
    generation: u32,
    /// How many connections each thread has.
    connection_counts: Vec<usize>,
}

impl ConnectionRegistry {
    pub fn new(thread_count: usize) -> Self {
        Self { entries: Slab::new(), generation: 0, connection_counts: vec![0; thread_count] }
    }

    /// Emits [`Event::Connected`], and selects the thread that has the fewest connections.
    pub fn register_connection(
        &mut self,
        connection: AcceptedConnection,
        inbound: &mut Inbound,
    ) -> (usize, ConnectionId, Transport) {
        let thread_index = (0..self.connection_counts.len())
            .min_by_key(|&thread_index| self.connection_counts[thread_index])
            .expect("thread_count > 0");
        self.connection_counts[thread_index] += 1;
        self.generation = self.generation.wrapping_add(1);
        let index = self.entries.insert(RegistryEntry {
            generation: self.generation,
            thread_index,
            _permit: connection.permit,
        });
        let id = ConnectionId { index: index as u32 + 1, generation: self.generation };
        inbound.events.push(Event::Connected(id, Box::new(connection.peer)));
        (thread_index, id, (connection.socket, connection.tls))
    }

    /// The thread that serves `id`, if the connection is open. An `action` that closes the connection releases `id`.
    #[inline]
    pub fn route_action(&mut self, id: ConnectionId, action: &Action) -> Option<usize> {
        let slab_index = (id.index as usize).wrapping_sub(1);
        let thread_index =
            self.entries.get(slab_index).filter(|entry| entry.generation == id.generation)?.thread_index;
        if matches!(action, Action::Close | Action::Abort) {
            self.entries.remove(slab_index);
            self.connection_counts[thread_index] -= 1;
        }
        Some(thread_index)
    }
}
