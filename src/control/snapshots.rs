//! Starts a snapshot at a consistent point, and passes its result to whoever waits for it.

use super::replication::full_sync::{abort_full_sync, begin_full_sync, finish_full_sync};
use super::shutdown::handle_shutdown_dump;
use crate::command_api::CommandError;
use crate::execution::ServerState;
use crate::execution::active_checks::update_active_checks;
use crate::execution::effects::{flush_effects, reset_effect_stream};
use crate::persistence::{FinishedSnapshot, SnapshotKind, SnapshotParameters, SnapshotWaiter};
use crate::replication::ReplicaState;
use crate::resp::ReplyBuffer;
use crate::storage::SavedSnapshot;
use crate::storage::rdb::Preamble;
use crate::transport::ClientIndex;

/// Does nothing while a job holds values. It must not be called inside a transaction or a script.
pub fn start_requested_snapshot(state: &mut ServerState) {
    if !state.persistence.snapshots.is_waiting_to_start()
        || !state.tasks.is_empty()
        || state.lifecycle.is_shutdown_confirmed()
    {
        return;
    }
    let has_waiting_replicas =
        state.replication.replicas.list_in_state(ReplicaState::WaitingForRdb).next().is_some();
    let is_shutting_down = state.lifecycle.is_saving_for_shutdown();
    let Some(kind) = state.persistence.select_snapshot(&state.config, has_waiting_replicas, is_shutting_down)
    else {
        return;
    };
    flush_effects(state);
    let mut preamble = Preamble { aux: Vec::new(), functions: state.scripts.libraries.list_sources() };
    let replica_sender = (kind == SnapshotKind::FullSync).then(|| begin_full_sync(state, &mut preamble));
    let (run_id, change_count) = (&state.identity.run_id, state.observers.change_count);
    let parameters =
        SnapshotParameters { kind, preamble, replica_sender, run_id, change_count, is_shutting_down };
    state.persistence.start_snapshot(parameters, &mut state.keyspace, &state.clock);
    if kind != SnapshotKind::Dump {
        reset_effect_stream(state);
    }
    update_active_checks(state);
}

/// Stops a client until the next dump has ended, whose result is then its reply.
pub fn wait_for_dump(state: &mut ServerState, client_index: ClientIndex) {
    let client = &mut state.clients[client_index];
    client.wait_for_job(client.replies.buffer.get_position());
    state
        .persistence
        .snapshots
        .add_dump_waiter(SnapshotWaiter { connection: client.connection, has_reply: false });
}

pub(super) fn finish_snapshot(state: &mut ServerState, result: &Result<SavedSnapshot, String>) {
    let FinishedSnapshot { kind, waiters, is_for_shutdown } =
        state.persistence.finish_snapshot(result, &state.clock);
    match (kind, result) {
        (SnapshotKind::FullSync, Ok(_)) => finish_full_sync(state),
        (SnapshotKind::FullSync, Err(_)) => abort_full_sync(state),
        _ if is_for_shutdown => handle_shutdown_dump(state, result.is_ok()),
        _ => {}
    }
    for SnapshotWaiter { connection, has_reply } in waiters {
        let Some(client_index) = state.clients.find_by_connection(connection) else { continue };
        let mut reply = ReplyBuffer::default();
        match result {
            // A flush has happened even if its dump has failed.
            _ if has_reply => {}
            _ if state.lifecycle.is_shutdown_confirmed() => state.clients.close_client(client_index),
            Err(_) if is_for_shutdown => {
                state.stats.write_error(
                    &CommandError::new("ERR Errors trying to SHUTDOWN. Check logs."),
                    &mut reply,
                );
            }
            Err(reason) => state.stats.write_error(&format!("ERR {reason}").into(), &mut reply),
            Ok(_) => reply.write_ok(),
        }
        state.clients.mark_dirty(client_index).finish_job(&mut reply);
    }
}
