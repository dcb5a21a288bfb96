//! This server's replicas, and how far each has got.

use std::collections::BTreeMap;

use crate::config::{Config, Endpoint};
use crate::transport::ClientIndex;

/// What a connection has declared with `REPLCONF`.
#[derive(Clone, Default)]
pub struct ReplconfOptions {
    pub host: Option<String>,
    pub port: u16,
    /// `capa eof`: it accepts an RDB whose length is not known in advance.
    pub supports_eof_marker: bool,
    /// `capa psync2`: it accepts a new replication id when it resumes.
    pub supports_psync2: bool,
    pub is_rdb_only: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplicaState {
    WaitingForRdb,
    ReceivingRdb,
    /// It finds the end of the RDB by the last bytes received, so nothing may follow until it acknowledges.
    LoadingRdb,
    Online,
}

pub struct Replica {
    pub client_index: ClientIndex,
    pub host: String,
    pub options: ReplconfOptions,
    /// It connected with `SYNC`, so it gets no position and sends no acknowledgement.
    pub uses_sync: bool,
    pub state: ReplicaState,
    /// How much of the history it has been sent, has applied, and has synced to its AOF.
    pub sent_offset: u64,
    pub applied_offset: Option<u64>,
    pub durable_offset: Option<u64>,
    pub acknowledged_ms: u64,
}

impl Replica {
    /// The offset from which the backlog must be kept for it.
    pub fn get_needed_offset(&self) -> Option<u64> {
        (self.state != ReplicaState::WaitingForRdb && !self.options.is_rdb_only).then_some(self.sent_offset)
    }

    pub fn is_behind(&self, offset: u64) -> bool {
        self.state == ReplicaState::Online && !self.uses_sync && self.applied_offset < Some(offset)
    }

    /// Whether it is in a full sync, and needs the RDB's length first.
    pub fn needs_rdb_length(&self) -> bool {
        self.state == ReplicaState::ReceivingRdb && !self.options.supports_eof_marker
    }

    pub fn get_lag_seconds(&self, now_ms: u64) -> u64 {
        (now_ms - self.acknowledged_ms) / 1000
    }

    pub fn get_endpoint(&self) -> Endpoint {
        Endpoint { host: self.host.clone(), port: self.options.port }
    }

    /// A replica cannot have more than it has been sent.
    pub fn record_acknowledgement(&mut self, applied_offset: u64, durable_offset: Option<u64>, now_ms: u64) {
        self.applied_offset = self.applied_offset.max(Some(applied_offset.min(self.sent_offset)));
        self.durable_offset = durable_offset.map(|offset| offset.min(self.sent_offset));
        (self.state, self.acknowledged_ms) = (ReplicaState::Online, now_ms);
    }
}

#[derive(Default)]
pub struct ReplicaList {
    replicas: Vec<Replica>,
    /// The options of connections that have not sent `PSYNC` yet.
    pending_options: BTreeMap<ClientIndex, ReplconfOptions>,
}

impl ReplicaList {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.replicas.is_empty()
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Replica> {
        self.replicas.iter()
    }

    pub fn iter_mut(&mut self) -> std::slice::IterMut<'_, Replica> {
        self.replicas.iter_mut()
    }

    pub fn list_in_state(&self, state: ReplicaState) -> impl Iterator<Item = &Replica> {
        self.iter().filter(move |replica| replica.state == state)
    }

    pub fn get_pending_options(&mut self, client_index: ClientIndex) -> &mut ReplconfOptions {
        self.pending_options.entry(client_index).or_default()
    }

    /// Adds a replica that resumes from `resume_offset`, or else waits for a full sync.
    pub fn add_replica(
        &mut self,
        client_index: ClientIndex,
        peer_host: String,
        resume_offset: Option<u64>,
        uses_sync: bool,
        now_ms: u64,
    ) -> &Replica {
        let options = self.pending_options.remove(&client_index).unwrap_or_default();
        self.replicas.push_mut(Replica {
            client_index,
            host: options.host.clone().unwrap_or(peer_host),
            options,
            uses_sync,
            state: if resume_offset.is_some() { ReplicaState::Online } else { ReplicaState::WaitingForRdb },
            sent_offset: resume_offset.unwrap_or(0),
            applied_offset: None,
            durable_offset: None,
            acknowledged_ms: now_ms,
        })
    }

    /// Returns whether the client was a replica.
    pub fn remove_client(&mut self, client_index: ClientIndex) -> bool {
        self.pending_options.remove(&client_index);
        !self.remove_replicas(|replica| replica.client_index == client_index).is_empty()
    }

    /// Returns the clients of those that it removed.
    pub fn remove_replicas(&mut self, predicate: impl Fn(&Replica) -> bool) -> Vec<ClientIndex> {
        self.replicas
            .extract_if(.., |replica| predicate(replica))
            .map(|replica| replica.client_index)
            .collect()
    }

    /// How many count for `min-replicas-to-write`, if that is on.
    pub fn count_good(&self, config: &Config, now_ms: u64) -> Option<usize> {
        let is_good = |replica: &&Replica| replica.get_lag_seconds(now_ms) <= config.min_replicas_max_lag;
        (config.min_replicas_to_write > 0 && config.min_replicas_max_lag > 0)
            .then(|| self.list_in_state(ReplicaState::Online).filter(is_good).count())
    }

    /// How many have applied the history up to `offset`, or with `is_durable` have synced it to their AOF.
    pub fn count_acknowledged(&self, offset: u64, is_durable: bool) -> usize {
        let get_offset =
            |replica: &Replica| if is_durable { replica.durable_offset } else { replica.applied_offset };
        self.list_in_state(ReplicaState::Online).filter(|replica| get_offset(replica) >= Some(offset)).count()
    }
}
