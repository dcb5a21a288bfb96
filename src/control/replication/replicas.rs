//! Adds, feeds and removes this server's replicas.

use super::full_sync::get_counted_rdb_bytes;
use crate::client::ClientFlags;
use crate::command_api::{CommandError, ensure};
use crate::control::config::update_write_errors;
use crate::execution::ServerState;
use crate::execution::effects::flush_effects;
use crate::persistence::SnapshotKind;
use crate::replication::{PrimaryLink, ReplicaState, ReplicationPosition};
use crate::resp::ReplyBuffer;
use crate::transport::{Address, ClientIndex};

/// The most unsent output that a replica gets from the backlog. More would stop its acknowledgements from running.
const WINDOW_BYTES: usize = 768 * 1024;

/// `position` is the argument of `PSYNC`, and `None` for `SYNC`.
pub fn add_replica(
    state: &mut ServerState,
    client_index: ClientIndex,
    position: Option<ReplicationPosition>,
    reply: &mut ReplyBuffer,
) -> Result<(), CommandError> {
    ensure(state.replication.failover.is_none(), "NOMASTERLINK Can't SYNC while failing over")?;
    let has_link = state.replication.primary_link.as_ref().is_none_or(PrimaryLink::is_up);
    ensure(has_link, "NOMASTERLINK Can't SYNC while not connected with my master")?;
    state.persistence.ensure_storage()?;
    // A push would corrupt the stream.
    let client = &state.clients[client_index];
    let receives_pushes =
        client.flags.intersects(ClientFlags::SUBSCRIBED | ClientFlags::MONITOR) || client.tracking.is_some();
    ensure(!receives_pushes, "ERR SYNC and PSYNC are invalid with pending output")?;
    flush_effects(state);

    let ServerState { replication, clients, stats, .. } = state;
    let (client, now_ms) = (&mut clients[client_index], state.clock.get_monotonic_ms());
    let peer_host = match &client.peer.remote {
        Address::Tcp(address) => address.ip().to_canonical().to_string(),
        Address::Unix(path) => path.clone(),
    };
    let resume_offset = position
        .as_ref()
        .filter(|position| replication.history.can_resume(position))
        .map(|position| position.offset);
    let replica =
        replication.replicas.add_replica(client_index, peer_host, resume_offset, position.is_none(), now_ms);
    if let Some(resume_offset) = resume_offset {
        let ReplicationPosition { id, offset } = replication.history.get_position();
        log::info!("The replica at {} resumes, {} bytes behind", client.peer.remote, offset - resume_offset);
        stats.counts.partial_syncs += 1;
        reply.write_status(&if replica.options.supports_psync2 {
            format!("CONTINUE {id}")
        } else {
            "CONTINUE".into()
        });
    } else {
        log::info!("The replica at {} needs a full sync", client.peer.remote);
        stats.counts.full_syncs += 1;
        stats.counts.rejected_partial_syncs += u64::from(position.is_some_and(|position| position.id != "?"));
        state.persistence.snapshots.request_snapshot(SnapshotKind::FullSync);
    }
    client.flags |= ClientFlags::REPLICA;
    replication.timers.backlog_used_ms = now_ms;
    update_write_errors(state);
    Ok(())
}

/// For any client that is closing.
pub fn remove_replica(state: &mut ServerState, client_index: ClientIndex) {
    if state.replication.replicas.remove_client(client_index) {
        log::info!("The replica at {} has disconnected", state.clients[client_index].peer.remote);
        update_write_errors(state);
    }
}

pub fn record_acknowledgement(
    state: &mut ServerState,
    client_index: ClientIndex,
    applied_offset: u64,
    durable_offset: Option<u64>,
) {
    let Some(replica) =
        state.replication.replicas.iter_mut().find(|replica| replica.client_index == client_index)
    else {
        return;
    };
    match replica.state {
        ReplicaState::WaitingForRdb | ReplicaState::ReceivingRdb => return,
        ReplicaState::LoadingRdb => {
            log::info!("The replica at {} has loaded the RDB", state.clients[client_index].peer.remote)
        }
        ReplicaState::Online => {}
    }
    replica.record_acknowledgement(applied_offset, durable_offset, state.clock.get_monotonic_ms());
    state.replication.acknowledgements.record_progress();
    update_write_errors(state);
}

/// The bytes that count towards a replica's output limit: what writers have made this server retain for it, less what
/// the backlog would retain anyway.
pub fn get_counted_output_bytes(state: &ServerState, client_index: ClientIndex) -> usize {
    let Some(replica) =
        state.replication.replicas.iter().find(|replica| replica.client_index == client_index)
    else {
        return 0;
    };
    let lag_bytes = replica
        .get_needed_offset()
        .map_or(0, |offset| (state.replication.history.get_offset() - offset) as usize);
    (lag_bytes + get_counted_rdb_bytes(state, replica)).saturating_sub(state.config.repl_backlog_size)
}

pub(super) fn feed_replicas(state: &mut ServerState) {
    let (history, replicas) = (&state.replication.history, &mut state.replication.replicas);
    let (Some(backlog), end_offset) = (history.get_backlog(), history.get_offset()) else { return };
    for replica in replicas
        .iter_mut()
        .filter(|replica| replica.get_needed_offset().is_some_and(|offset| offset < end_offset))
    {
        // Its output limit must be checked even if nothing can be sent.
        let replies = &mut state.clients.mark_dirty(replica.client_index).replies;
        let keys = &state.observers.uncommitted_keys;
        // A replica's clients could otherwise read a write that this server's crash undoes.
        if replica.state == ReplicaState::Online && !keys.is_durable(keys.get_latest_offset()) {
            replies.hold_further_output(keys.get_latest_offset());
        }
        while replica.state == ReplicaState::Online
            && replica.sent_offset < end_offset
            && let Some(available_bytes @ 1..) = WINDOW_BYTES.checked_sub(replies.get_unsent_bytes())
        {
            let chunk = backlog.read_chunk(replica.sent_offset, available_bytes, &mut state.buffer_pool);
            replica.sent_offset += chunk.len() as u64;
            replies.buffer.append_chunk(chunk);
        }
    }
}

/// Disconnects the replicas that have been inactive for `repl-timeout`, and sends a keepalive to those that wait.
pub(super) fn check_replica_timeouts(state: &mut ServerState) {
    let now_ms = state.clock.get_monotonic_ms();
    for replica in state.replication.replicas.iter() {
        let client = state.clients.mark_dirty(replica.client_index);
        let active_ms = match replica.state {
            ReplicaState::Online if !replica.uses_sync => replica.acknowledged_ms,
            ReplicaState::LoadingRdb => client.active_ms,
            _ if client.replies.get_in_flight_bytes() > 0 => client.active_ms,
            _ => now_ms,
        };
        if replica.state == ReplicaState::WaitingForRdb || replica.needs_rdb_length() {
            client.replies.buffer.write_raw(b"\n");
        }
        if now_ms - active_ms > state.config.repl_timeout * 1000 {
            state.clients.abort_client(replica.client_index, "this replica has been silent for repl-timeout");
        }
    }
}
