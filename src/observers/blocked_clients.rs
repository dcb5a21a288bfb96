//! The clients in a blocking command, indexed by key and by timeout, and the keys that may now unblock one.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;

use crate::command_api::{BlockRequest, RegisteredCommand, WakeCondition};
use crate::keyspace::{EventClass, KeyChange, KeyspaceEvent};
use crate::resp::Batch;
use crate::table::{Key, MultiMap};
use crate::transport::ClientIndex;
use crate::types::Kind;

/// A waiter's position among those of one key. Waiters with the same condition are adjacent, in order of arrival.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WaiterKey {
    database: usize,
    pub condition: WakeCondition,
    sequence: u64,
    pub client_index: ClientIndex,
}

struct BlockedCommand {
    command: &'static RegisteredCommand,
    request: Box<BlockRequest>,
    database: usize,
    sequence: u64,
    deadline_ns: Option<u64>,
}

impl BlockedCommand {
    fn list_waiter_keys(&self, client_index: ClientIndex) -> impl Iterator<Item = (Key<'_>, WaiterKey)> {
        let (database, sequence) = (self.database, self.sequence);
        self.request.keys.iter().map(move |(key, condition)| {
            (Key::new(key), WaiterKey { database, condition: condition.clone(), sequence, client_index })
        })
    }
}

#[derive(Default)]
pub struct BlockedClients {
    commands: BTreeMap<ClientIndex, BlockedCommand>,
    by_key: MultiMap<WaiterKey>,
    /// By monotonic deadline, and then by sequence number.
    by_deadline: BTreeMap<(u64, u64), ClientIndex>,
    latest_sequence: u64,
    /// The changed keys that have waiters, with their databases.
    ready_keys: VecDeque<(usize, Vec<u8>)>,
    /// The ready keys with a waiter that a job, a snapshot or a pause holds back.
    postponed_keys: BTreeSet<(usize, Vec<u8>)>,
}

impl BlockedClients {
    pub fn count_keys(&self) -> usize {
        self.by_key.len()
    }

    pub fn list_clients(&self) -> impl Iterator<Item = (ClientIndex, &'static RegisteredCommand)> {
        self.commands.iter().map(|(client_index, blocked)| (*client_index, blocked.command))
    }

    pub fn get_request(&self, client_index: ClientIndex) -> Option<&BlockRequest> {
        Some(&self.commands.get(&client_index)?.request)
    }

    pub fn add_client(
        &mut self,
        client_index: ClientIndex,
        database: usize,
        command: &'static RegisteredCommand,
        request: Box<BlockRequest>,
        now_ns: u64,
    ) {
        self.latest_sequence += 1;
        let (sequence, deadline_ns) = (self.latest_sequence, request.timeout.get_deadline_ns(now_ns));
        let blocked = BlockedCommand { command, request, database, sequence, deadline_ns };
        blocked
            .list_waiter_keys(client_index)
            .for_each(|(key, waiter)| _ = self.by_key.insert_member(key, waiter));
        self.by_deadline.extend(deadline_ns.map(|deadline_ns| ((deadline_ns, sequence), client_index)));
        self.commands.insert(client_index, blocked);
    }

    /// Returns the command that the client was blocked in.
    pub fn remove_client(&mut self, client_index: ClientIndex) -> Option<&'static RegisteredCommand> {
        let blocked = self.commands.remove(&client_index)?;
        blocked
            .list_waiter_keys(client_index)
            .for_each(|(key, waiter)| self.by_key.remove_member(key, &waiter));
        if let Some(deadline_ns) = blocked.deadline_ns {
            self.by_deadline.remove(&(deadline_ns, blocked.sequence));
        }
        Some(blocked.command)
    }

    /// Takes a client's request for a retry. The client keeps its position.
    pub fn take_retry_request(
        &mut self,
        client_index: ClientIndex,
    ) -> Option<(&'static RegisteredCommand, Batch)> {
        let blocked = self.commands.get_mut(&client_index)?;
        Some((blocked.command, mem::take(&mut blocked.request.retry_request)))
    }

    pub fn restore_retry_request(&mut self, client_index: ClientIndex, request: Batch) {
        self.commands.get_mut(&client_index).expect("the client is still blocked").request.retry_request =
            request;
    }

    /// The earliest monotonic deadline, with its client.
    pub fn get_next_timeout(&self) -> Option<(u64, ClientIndex)> {
        self.by_deadline
            .first_key_value()
            .map(|(&(deadline_ns, _), &client_index)| (deadline_ns, client_index))
    }

    /// Returns whether `change` has made a key ready.
    #[inline]
    pub(super) fn handle_change(&mut self, change: &KeyChange) -> bool {
        // Every consumer of a stream changes it. The changes that can unblock a reader also have an event.
        !self.by_key.is_empty()
            && change.kind != Some(Kind::Stream)
            && self.mark_ready(change.database_index, change.key)
    }

    /// Returns whether `event` has made a key ready.
    #[inline]
    pub(super) fn handle_event(&mut self, database: usize, key: &[u8], event: KeyspaceEvent) -> bool {
        !self.by_key.is_empty()
            && matches!(event.class, EventClass::Stream | EventClass::Generic)
            && !event.name.ends_with("consumer")
            && self.mark_ready(database, Key::new(key))
    }

    pub(super) fn handle_database_change(&mut self, database: usize) {
        let keys = self
            .by_key
            .iter()
            .filter(|(_, waiters)| waiters.iter().any(|waiter| waiter.database == database));
        self.ready_keys.extend(keys.map(|(key, _)| (database, key.to_vec())));
    }

    #[inline(never)]
    fn mark_ready(&mut self, database: usize, key: Key) -> bool {
        let has_waiters = self.by_key.get(key).is_some();
        if has_waiters && self.ready_keys.back().is_none_or(|last| last.0 != database || last.1 != key.bytes)
        {
            self.ready_keys.push_back((database, key.bytes.to_vec()));
        }
        has_waiters
    }

    #[inline]
    pub fn take_ready_key(&mut self) -> Option<(usize, Vec<u8>)> {
        self.ready_keys.pop_front()
    }

    pub fn postpone_key(&mut self, database: usize, key: Key) {
        self.postponed_keys.insert((database, key.bytes.to_vec()));
    }

    /// Makes the postponed keys ready again. Returns whether there were any.
    pub fn resume_postponed_keys(&mut self) -> bool {
        let has_postponed = !self.postponed_keys.is_empty();
        self.ready_keys.extend(mem::take(&mut self.postponed_keys));
        has_postponed
    }

    pub fn find_first_waiter(&self, database: usize, key: Key) -> Option<WaiterKey> {
        let start = WaiterKey {
            database,
            condition: WakeCondition::MIN,
            sequence: 0,
            client_index: ClientIndex::MIN,
        };
        self.find_waiter_from(key, &start)
    }

    /// The waiter after `previous`. With `skips_condition`, the first one with another condition.
    pub fn find_next_waiter(
        &self,
        key: Key,
        previous: WaiterKey,
        skips_condition: bool,
    ) -> Option<WaiterKey> {
        let sequence = if skips_condition { u64::MAX } else { previous.sequence + 1 };
        self.find_waiter_from(key, &WaiterKey { sequence, client_index: ClientIndex::MIN, ..previous })
    }

    fn find_waiter_from(&self, key: Key, start: &WaiterKey) -> Option<WaiterKey> {
        self.by_key
            .get(key)?
            .range(start..)
            .next()
            .filter(|waiter| waiter.database == start.database)
            .cloned()
    }
}
