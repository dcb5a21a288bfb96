//! A full sync, on the primary: a snapshot that goes to the replicas' sockets.
//!
//! The scan proceeds at the rate of the slowest replica. What writers copy meanwhile is queued for the replicas and counts
//! towards their output limit, so no writer waits for a replica. For a replica that needs the length first, the
//! whole RDB is buffered, and counts likewise.

use bytes::Bytes;
use crossbeam_channel::Sender;

use super::primary_link::record_applied_commands;
use crate::background::FreeJob;
use crate::client::WaitReasons;
use crate::execution::ServerState;
use crate::execution::primary_errors::disconnect_replicas;
use crate::replication::{
    FullSync, Replica, ReplicaState, Replication, ReplicationPosition, STREAM_DATABASE_FIELD, generate_id,
};
use crate::resp::Chunk;
use crate::storage::rdb::Preamble;
use crate::transport::ClientIndex;

/// The scan pauses while a replica has this much unsent output.
const MAX_UNSENT_BYTES: usize = 4 << 20;

/// Call this at the instant of the snapshot. Returns the channel for its bytes.
pub(in crate::control) fn begin_full_sync(state: &mut ServerState, preamble: &mut Preamble) -> Sender<Bytes> {
    record_applied_commands(state);
    let Replication { history, replicas, .. } = &mut state.replication;
    if history.get_backlog().is_none() && replicas.iter().any(|replica| !replica.options.is_rdb_only) {
        history.discard_history(&mut state.random, &mut state.observers.freer);
        history.start_backlog(history.get_position().clone());
    }
    let (eof_marker, ReplicationPosition { id, offset }) =
        (generate_id(&mut state.random), history.get_position());
    // A primary's own stream starts with `SELECT`, but a replica forwards a stream that has selected a database already.
    let database = state.clients.get(ClientIndex::PRIMARY).map_or(0, |client| client.database);
    let fields = [
        (STREAM_DATABASE_FIELD, database.to_string()),
        ("repl-id", id.clone()),
        ("repl-offset", offset.to_string()),
    ];
    preamble.aux.extend(fields.map(|(name, value)| (name.into(), value.into())));
    for replica in replicas.iter_mut().filter(|replica| replica.state == ReplicaState::WaitingForRdb) {
        (replica.state, replica.sent_offset) = (ReplicaState::ReceivingRdb, *offset);
        let output = &mut state.clients.mark_dirty(replica.client_index).replies.buffer;
        if !replica.uses_sync {
            output.write_status(&format!("FULLRESYNC {id} {offset}"));
        }
        if replica.options.supports_eof_marker {
            output.write_raw(format!("$EOF:{eof_marker}\r\n").as_bytes());
        }
    }
    let (full_sync, sender) = FullSync::new(eof_marker);
    state.replication.full_sync = Some(full_sync);
    sender
}

pub(in crate::control) fn is_replica_behind(state: &ServerState) -> bool {
    let mut receivers = state.replication.replicas.list_in_state(ReplicaState::ReceivingRdb);
    receivers.any(|replica| state.clients[replica.client_index].replies.get_unsent_bytes() > MAX_UNSENT_BYTES)
}

/// The part of the RDB that counts towards the output limit of `replica`. The size of a value does not count, or a
/// large one could never be sent.
pub(super) fn get_counted_rdb_bytes(state: &ServerState, replica: &Replica) -> usize {
    let unsent_bytes = state.clients[replica.client_index].replies.get_unsent_bytes();
    match &state.replication.full_sync {
        _ if replica.state != ReplicaState::ReceivingRdb => 0,
        Some(full_sync) if replica.needs_rdb_length() => full_sync.get_buffered_bytes(),
        _ => unsent_bytes.min(state.persistence.snapshots.get_total_copied_bytes()),
    }
}

pub(super) fn forward_rdb_chunks(state: &mut ServerState) {
    let Replication { full_sync: Some(full_sync), replicas, .. } = &mut state.replication else { return };
    if replicas.list_in_state(ReplicaState::ReceivingRdb).next().is_none() {
        return abort_full_sync(state);
    }
    full_sync.receive_chunks(replicas.iter().any(Replica::needs_rdb_length), |chunk| {
        for replica in replicas.list_in_state(ReplicaState::ReceivingRdb) {
            let client = state.clients.mark_dirty(replica.client_index);
            if replica.options.supports_eof_marker {
                client.replies.buffer.append_chunk(Chunk::Shared(chunk.clone()));
            }
        }
    });
}

/// Call this after the saver has sent the whole RDB.
pub(in crate::control) fn finish_full_sync(state: &mut ServerState) {
    forward_rdb_chunks(state);
    let Some(full_sync) = state.replication.full_sync.take() else { return };
    let now_ms = state.clock.get_monotonic_ms();
    for replica in
        state.replication.replicas.iter_mut().filter(|replica| replica.state == ReplicaState::ReceivingRdb)
    {
        let client = state.clients.mark_dirty(replica.client_index);
        let output = &mut client.replies.buffer;
        if replica.options.supports_eof_marker {
            output.write_raw(full_sync.get_eof_marker().as_bytes());
            replica.state = ReplicaState::LoadingRdb;
        } else {
            output.write_raw(format!("${}\r\n", full_sync.get_buffered_bytes()).as_bytes());
            full_sync
                .get_buffered_chunks()
                .iter()
                .for_each(|chunk| output.append_chunk(Chunk::Shared(chunk.clone())));
            replica.state = ReplicaState::Online;
        }
        (replica.acknowledged_ms, client.active_ms) = (now_ms, now_ms);
        if replica.options.is_rdb_only {
            client.wait_reasons |= WaitReasons::CLOSING;
        }
    }
}

/// The saver stops when it finds its channel closed.
pub(in crate::control) fn abort_full_sync(state: &mut ServerState) {
    disconnect_replicas(state, |replica| replica.state == ReplicaState::ReceivingRdb);
    state.observers.freer.submit(FreeJob::from_contents(state.replication.full_sync.take()));
}

/// Also disconnects the replicas that wait for one, because the dump of a shutdown must not wait for a slow replica.
pub(in crate::control) fn abort_all_full_syncs(state: &mut ServerState) {
    disconnect_replicas(state, |replica| replica.state == ReplicaState::WaitingForRdb);
    abort_full_sync(state);
}
