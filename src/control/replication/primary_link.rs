//! Handles the messages from a replica's link thread.
//!
//! The primary's commands become the pending requests of a client with no socket. So they are scheduled with those of
//! other clients, move to workers when they are slow, and reach the same observers.

use std::mem;

use super::role::{abort_failover, end_failover};
use crate::background::FreeJob;
use crate::client::{ClientFlags, WaitReasons};
use crate::control::disk::close_aof;
use crate::execution::ServerState;
use crate::execution::active_checks::update_active_checks;
use crate::execution::blocking::{remove_blocked_client, serve_blocked_clients};
use crate::execution::post_command::deliver_pushes;
use crate::execution::primary_errors::{disconnect_replicas, stop_replication};
use crate::execution::tracking::invalidate_all;
use crate::keyspace::AccessOptions;
use crate::observers::ChangeContext;
use crate::replication::{FullSyncData, LinkCommand, LinkMessage, LinkState, ReplicatedBatch, SyncResult};
use crate::script::{Libraries, LoadLimits};
use crate::transport::{ClientIndex, ConnectionId, Peer};

/// Whether there is a message, and all commands before it have been applied.
#[inline]
pub fn has_ready_message(state: &ServerState) -> bool {
    state.replication.primary_link.as_ref().is_some_and(|link| link.has_message(!state.tasks.is_empty()))
        && state.clients.get(ClientIndex::PRIMARY).is_none_or(|client| {
            client.pending_requests.is_empty() && !client.wait_reasons.contains(WaitReasons::JOB)
        })
}

/// Call this if there [is one](has_ready_message). Returns whether it has given the primary's client requests to run.
pub fn process_primary_message(state: &mut ServerState) -> bool {
    record_applied_commands(state);
    let (now_ms, is_failing_over) = (state.clock.get_monotonic_ms(), state.replication.failover.is_some());
    let Some(link) = &mut state.replication.primary_link else { return false };
    let Some(message) = link.take_message(now_ms) else { return false };
    match message {
        LinkMessage::Commands(ReplicatedBatch { batch, bytes, end_offsets }) => {
            state.stats.counts.input_bytes += bytes.len() as u64;
            link.add_received_commands(bytes, end_offsets);
            let client = state.clients.mark_dirty(ClientIndex::PRIMARY);
            client.active_ms = now_ms;
            client.pending_requests.push_batch(batch, state.clock.get_monotonic_ns());
            return true;
        }
        // Replacing the keyspace, or undoing the failover, needs a moment with no running job.
        LinkMessage::Up { sync_result: SyncResult::FullSync(_), .. } if !state.tasks.is_empty() => {
            link.defer_message(message)
        }
        LinkMessage::Down(_) if !state.tasks.is_empty() && is_failing_over => link.defer_message(message),
        LinkMessage::Up { session, peer, sync_result } => {
            link.set_up(session);
            begin_session(state, peer, sync_result);
        }
        LinkMessage::FullSyncStarted => {
            link.set_receiving_rdb();
            end_failover(state);
        }
        LinkMessage::Down(reason) if is_failing_over => abort_failover(state, &reason),
        LinkMessage::Down(reason) => {
            link.set_down(reason, now_ms);
            state.clients.set_primary_listed(false);
            update_active_checks(state);
        }
    }
    false
}

/// Creates the client that runs a primary's commands, which has no socket and gets no replies.
pub fn add_primary_client(state: &mut ServerState, peer: Peer) {
    let (user, now_ms) = (state.acl.users.get_default_user().clone(), state.clock.get_monotonic_ms());
    let client_index = state.clients.add_client(ConnectionId::PRIMARY, Box::new(peer), user, now_ms);
    let client = &mut state.clients[client_index];
    (client.flags, client.access) =
        (ClientFlags::PRIMARY | ClientFlags::REPLY_SUPPRESSED, AccessOptions::REPLAYED);
}

fn begin_session(state: &mut ServerState, peer: Peer, sync_result: SyncResult) {
    end_failover(state);
    match state.clients.get_mut(ClientIndex::PRIMARY) {
        Some(client) => *client.peer = peer,
        None => add_primary_client(state, peer),
    }
    state.clients.set_primary_listed(true);
    match sync_result {
        SyncResult::PartialSync(id) => {
            log::info!("The primary's stream resumes");
            if id != state.replication.history.get_position().id {
                state.replication.history.shift_replication_id(id);
                disconnect_replicas(state, |_| true);
            }
        }
        SyncResult::FullSync(dataset) => install_dataset(state, *dataset),
    }
}

fn install_dataset(
    state: &mut ServerState,
    FullSyncData { position, keyspace, functions, database }: FullSyncData,
) {
    match Libraries::from_sources(&functions, LoadLimits::UNLIMITED) {
        Ok(libraries) => {
            _ = state.observers.freer.submit(mem::replace(&mut state.scripts.libraries, libraries).into())
        }
        Err(error) => {
            state.observers.freer.submit(FreeJob::from_contents(keyspace));
            return stop_replication(state, format!("cannot load the primary's functions: {error}"));
        }
    }
    discard_unapplied_commands(state);
    state.clients[ClientIndex::PRIMARY].database = database;
    disconnect_replicas(state, |_| true);
    state.replication.history.discard_history(&mut state.random, &mut state.observers.freer);
    state.replication.history.start_backlog(position);
    state.replication.acknowledgements.reset_durable_offset();
    state
        .clients
        .find_all(|_| true)
        .into_iter()
        .for_each(|client_index| state.clients[client_index].write_offset = 0);
    close_aof(state, true);

    let (changes, now_ms, mut key_count) = (&mut ChangeContext::default(), state.clock.get_unix_ms(), 0);
    for (database, contents) in keyspace.into_databases().into_iter().enumerate() {
        key_count += contents.len();
        state.observers.watchers.handle_moved_keys(database, &contents);
        state
            .keyspace
            .open_db(
                database,
                &mut state.observers.create_notifier(changes),
                now_ms,
                AccessOptions::default(),
            )
            .flush();
        *state.keyspace.get_database_mut(database) = contents;
    }
    state.observers.change_count += key_count as u64;
    log::info!("The full sync has finished: {key_count} keys");
    invalidate_all(state, changes);
    serve_blocked_clients(state);
    deliver_pushes(state);
}

/// Adds to the history the commands that have been applied. Those of an open transaction or a running job have not.
pub(super) fn record_applied_commands(state: &mut ServerState) {
    let (Some(client), Some(link)) =
        (state.clients.get(ClientIndex::PRIMARY), &mut state.replication.primary_link)
    else {
        return;
    };
    if client.wait_reasons.contains(WaitReasons::BLOCKED) {
        return stop_replication(state, "a command from the primary found nothing to take".into());
    }
    let queued_count = client.transaction.as_ref().map_or(0, |transaction| transaction.requests.len() + 1);
    let running_count = usize::from(client.wait_reasons.contains(WaitReasons::JOB));
    link.record_applied_commands(
        client.pending_requests.len() + queued_count + running_count,
        &mut state.replication.history,
    );
}

/// Starts the link thread if there is none, and makes it reconnect after `CLIENT KILL`.
pub(super) fn poll_link(state: &mut ServerState) {
    let Some(link) = state.replication.primary_link.as_ref().filter(|_| !state.persistence.is_loading())
    else {
        return;
    };
    if link.get_state() == LinkState::Stopped {
        discard_unapplied_commands(state);
    } else if !link.has_thread() {
        if let Err(error) = state.replication.open_link(&state.config) {
            stop_replication(state, format!("cannot start the thread for the link: {error}"));
        }
    } else if state.clients.get(ClientIndex::PRIMARY).is_some_and(|client| client.is_closing()) {
        // The commands that have been received are still applied.
        state.clients.mark_dirty(ClientIndex::PRIMARY).wait_reasons -=
            WaitReasons::CLOSING | WaitReasons::ABORTED;
        link.send_command(LinkCommand::Reconnect);
    }
}

/// The primary's client remains, for the next link.
fn discard_unapplied_commands(state: &mut ServerState) {
    state.replication.primary_link.iter_mut().for_each(|link| link.discard_received_commands());
    remove_blocked_client(state, ClientIndex::PRIMARY);
    if let Some(client) = state.clients.get_mut(ClientIndex::PRIMARY) {
        client.take_transaction();
        client.pending_requests = Default::default();
        client.wait_reasons -= WaitReasons::CLOSING | WaitReasons::ABORTED;
    }
}

/// Does nothing on a primary.
pub(super) fn close_link(state: &mut ServerState) {
    record_applied_commands(state);
    if let Some(mut link) = state.replication.primary_link.take() {
        link.close_thread(&mut state.observers.freer);
        state.clients.set_primary_listed(false);
        discard_unapplied_commands(state);
    }
}
