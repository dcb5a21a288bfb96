//! Stops a replica when a command from its primary fails. The command changed data there, so the two now differ.

use super::ServerState;
use super::active_checks::update_active_checks;
use crate::client::WaitReasons;
use crate::command_api::{CommandError, get_command_table};
use crate::config::hides_user_data;
use crate::replication::{LinkState, Replica};
use crate::resp::Request;
use crate::transport::ClientIndex;

#[cold]
pub(super) fn handle_apply_error(state: &mut ServerState, request: Request, error: &CommandError) {
    // A corrupt HyperLogLog fails a command after it has made changes. It did the same on the primary.
    if error.get_code() != "INVALIDOBJ" {
        stop_replication(state, format_replay_error(request, error));
    }
}

/// The error for a request that an AOF or a primary may not contain.
pub fn create_unsupported_error(request: Request) -> CommandError {
    match get_command_table().resolve_command(request).filter(|command| command.is_on_data()) {
        Some(command) => CommandError::for_wrong_arity(command.full_name),
        None => CommandError::new("there is no such command on data"),
    }
}

pub fn format_replay_error(request: Request, error: &CommandError) -> String {
    const MAX_NAME_BYTES: usize = 64;
    let (name, reason) =
        (request.get_arg(0), if hides_user_data() { error.get_code() } else { error.as_str() });
    format!("cannot replay '{}': {reason}", name[..name.len().min(MAX_NAME_BYTES)].escape_ascii())
}

pub fn stop_replication(state: &mut ServerState, reason: String) {
    let Some(link) =
        state.replication.primary_link.as_mut().filter(|link| link.get_state() != LinkState::Stopped)
    else {
        return;
    };
    log::warn!("Replication has stopped, and REPLICAOF starts it again with a full sync: {reason}");
    link.set_stopped(reason, state.clock.get_monotonic_ms());
    link.close_thread(&mut state.observers.freer);
    state.clients.set_primary_listed(false);
    disconnect_replicas(state, |_| true);
    state.replication.history.discard_history(&mut state.random, &mut state.observers.freer);
    if let Some(client) = state.clients.get_mut(ClientIndex::PRIMARY) {
        client.wait_reasons |= WaitReasons::ABORTED;
    }
    update_active_checks(state);
}

/// They reconnect, and so learn whether the history has changed.
pub fn disconnect_replicas(state: &mut ServerState, predicate: impl Fn(&Replica) -> bool) {
    state
        .replication
        .replicas
        .remove_replicas(predicate)
        .into_iter()
        .for_each(|index| state.clients.kill_client(index));
}
