//! Ends the pauses of `CLIENT PAUSE`, a failover or a shutdown.

use crate::client::WaitReasons;
use crate::execution::ServerState;
use crate::execution::active_checks::{update_active_checks, update_expiry_mode};
use crate::transport::ConnectionId;

/// Ends the pause if it has expired. Otherwise returns the monotonic time at which it will.
pub fn poll_pause(state: &mut ServerState) -> Option<u64> {
    if state.lifecycle.pause?.end_ns <= state.clock.get_monotonic_ns() {
        end_pause(state);
    }
    state.lifecycle.pause.map(|pause| pause.end_ns)
}

pub fn end_pause(state: &mut ServerState) {
    state.lifecycle.pause = None;
    release_paused_clients(state);
}

/// No data may change any more, not even by expiry.
pub fn pause_for_shutdown(state: &mut ServerState) {
    state.lifecycle.extend_pause(u64::MAX, true);
    update_active_checks(state);
    update_expiry_mode(state);
}

/// Their requests go through admission again, so a pause that remains holds them again.
pub(super) fn release_paused_clients(state: &mut ServerState) {
    update_active_checks(state);
    update_expiry_mode(state);
    if state.observers.blocked_clients.resume_postponed_keys() {
        state.run_queue.request_iteration();
    }
    let paused_clients = state.clients.find_all(|client| client.wait_reasons.contains(WaitReasons::PAUSED));
    // The primary's client is unlisted while its link is down.
    let primary = state.clients.find_by_connection(ConnectionId::PRIMARY);
    for client_index in paused_clients.into_iter().chain(primary) {
        state.clients.mark_dirty(client_index).wait_reasons -= WaitReasons::PAUSED;
    }
}
