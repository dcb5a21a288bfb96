//! The start and the end of a connection.

use crate::background::FreeJob;
use crate::client::{Client, ClientFlags, WaitReasons};
use crate::control::replication::replicas::remove_replica;
use crate::execution::ServerState;
use crate::execution::authorization::reset_authentication;
use crate::execution::blocking::remove_blocked_client;
use crate::execution::post_command::deliver_pushes;
use crate::execution::tracking::remove_tracking_client;
use crate::resp::ProtocolError;
use crate::transport::{Action, Address, ClientIndex, ConnectionId, DisconnectReason, Peer};

/// Larger buffers of a closed client go to the freer.
const MAX_INLINE_FREE_BYTES: usize = 1 << 20;

const PROTECTED_MODE_ERROR: &str = "DENIED Ringside is in protected mode, and serves only loopback and its Unix socket. To serve \
    other hosts, give the default user a password ('requirepass'). Or, if only trusted hosts can reach it, set 'protected-mode no'.";

pub(super) fn handle_connect(state: &mut ServerState, connection: ConnectionId, peer: Box<Peer>) {
    let is_remote =
        matches!(peer.remote, Address::Tcp(address) if !address.ip().to_canonical().is_loopback());
    let user = state.acl.users.get_default_user().clone();
    let is_protected = state.config.protected_mode && user.is_nopass();
    let client_index = state.clients.add_client(connection, peer, user, state.clock.get_monotonic_ms());
    reset_authentication(state, client_index);
    if is_remote && is_protected {
        state.stats.counts.rejected_connections += 1;
        state.clients[client_index].replies.buffer.write_error(PROTECTED_MODE_ERROR.as_bytes());
        state.clients.close_client(client_index);
    } else {
        state.stats.counts.connections += 1;
    }
}

#[inline]
pub(super) fn handle_sent(
    state: &mut ServerState,
    connection: ConnectionId,
    sent_bytes: usize,
    sent_ns: u64,
) {
    state.stats.counts.output_bytes += sent_bytes as u64;
    let Some(client_index) = state.clients.find_by_connection(connection) else { return };
    let client = &mut state.clients[client_index];
    client.active_ms = state.clock.get_monotonic_ms();
    client.record_sent(sent_bytes, sent_ns, &mut state.stats.stages);
    state.client_memory.update_usage(client);
    if !client.pending_requests.is_empty() || client.over_soft_limit_since_ms.is_some() {
        state.clients.mark_dirty(client_index);
    }
}

pub(super) fn handle_disconnect(state: &mut ServerState, connection: ConnectionId, reason: DisconnectReason) {
    let Some(client_index) = state.clients.find_by_connection(connection) else { return };
    let client = state.clients.mark_dirty(client_index);
    (client.disconnect_reason, client.partial_request_bytes) = (Some(reason), 0);
    match reason {
        DisconnectReason::EndOfStream if !client.is_waiting() => {}
        DisconnectReason::EndOfStream | DisconnectReason::SocketError => {
            client.flags |= ClientFlags::DISCONNECTED
        }
        DisconnectReason::Malformed(error) => {
            state.stats.counts.query_limit_disconnections += u64::from(error == ProtocolError::RequestTooBig);
        }
    }
    // The pause may end before the client is flushed.
    close_if_paused(client);
}

/// As in Redis, the requests that a pause holds are dropped with their connection.
fn close_if_paused(client: &mut Client) {
    let is_gone = matches!(
        client.disconnect_reason,
        Some(DisconnectReason::EndOfStream | DisconnectReason::SocketError)
    );
    if is_gone && client.wait_reasons.contains(WaitReasons::PAUSED) {
        client.wait_reasons |= WaitReasons::CLOSING;
    }
}

/// Marks a disconnected client for closing once its requests have run. They run even if no reply can be sent.
#[cold]
pub(super) fn close_if_drained(client: &mut Client) {
    close_if_paused(client);
    let has_socket_error = client.disconnect_reason == Some(DisconnectReason::SocketError);
    if has_socket_error {
        client.replies.abandon_in_flight();
    }
    let has_runnable_requests =
        !client.pending_requests.is_empty() && !client.wait_reasons.contains(WaitReasons::BLOCKED);
    if has_runnable_requests || client.wait_reasons.contains(WaitReasons::CLOSING) {
        return;
    }
    if let Some(DisconnectReason::Malformed(error)) = client.disconnect_reason {
        log::debug!("Protocol error from client {} at {}: {error:?}", client.id, client.peer.remote);
        client.replies.buffer.write_error(format!("ERR Protocol error: {error}").as_bytes());
    }
    client.wait_reasons |= if has_socket_error { WaitReasons::ABORTED } else { WaitReasons::CLOSING };
}

/// Closes the clients that have been idle for `timeout`.
pub(super) fn close_idle_clients(state: &mut ServerState) {
    const EXEMPT_FLAGS: ClientFlags = ClientFlags::SUBSCRIBED
        .union(ClientFlags::MONITOR)
        .union(ClientFlags::PRIMARY)
        .union(ClientFlags::REPLICA);
    let (now_ms, timeout_ms) = (state.clock.get_monotonic_ms(), u64::from(state.config.timeout) * 1000);
    let is_idle = |client: &Client| {
        client.wait_reasons.is_empty()
            && !client.flags.intersects(EXEMPT_FLAGS)
            && now_ms - client.active_ms > timeout_ms
    };
    if timeout_ms > 0 {
        state
            .clients
            .find_all(is_idle)
            .into_iter()
            .for_each(|client_index| state.clients.close_client(client_index));
    }
}

/// Removes every reference to a client. `action` is `Close` or `Abort`.
pub(super) fn remove_client(state: &mut ServerState, client_index: ClientIndex, action: Action) {
    remove_replica(state, client_index);
    remove_tracking_client(state, client_index);
    remove_blocked_client(state, client_index);
    state.observers.watchers.remove_client(client_index);
    state.observers.pubsub.remove_client(client_index);
    state.monitors.set_monitoring(&mut state.clients[client_index], false);
    // The queue refers to clients by index, and a script's pushes must wait for its end.
    if state.script_status.get_running().is_some() {
        state.observers.pushes.remove_recipient(client_index);
    } else {
        deliver_pushes(state);
    }
    let mut client = state.clients.remove_client(client_index);
    state.client_memory.remove_client(
        &mut client,
        matches!(action, Action::Close),
        state.clock.get_monotonic_ms(),
    );
    state.outbound.actions.push((client.connection, action));
    let Client { replies, pending_requests, .. } = *client;
    let bytes = replies.buffer.get_allocated_bytes()
        + pending_requests.get_size_bytes()
        + pending_requests.get_overhead_bytes();
    if bytes + replies.get_unsent_bytes() > MAX_INLINE_FREE_BYTES {
        state
            .observers
            .freer
            .submit(FreeJob { size_bytes: bytes, ..FreeJob::from_contents((replies, pending_requests)) });
    }
}
