//! The end of an iteration for each dirty client: its output goes to the network, and its limits and back-pressure apply.

use std::collections::VecDeque;
use std::mem;

use super::connections::{close_if_drained, remove_client};
use crate::client::{Client, ClientFlags, WaitReasons};
use crate::control::replication::replicas::get_counted_output_bytes;
use crate::execution::ServerState;
use crate::transport::{Action, ClientIndex, ConnectionId};

/// Receiving stops while a runnable client has more pending requests than the first, until it has less than the second.
const PAUSE_PENDING_BYTES: usize = 512 * 1024;
const RESUME_PENDING_BYTES: usize = 128 * 1024;

/// Each send takes microseconds in the kernel, so only this many clients get their pushes in one iteration.
const MAX_FAN_OUT_CLIENTS: usize = 64;
/// A client with this much output is flushed at once.
const MAX_FAN_OUT_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub(super) struct OutputFlusher {
    /// Kept only for its memory.
    dirty_clients: Vec<ClientIndex>,
    /// The clients whose only output is pushes, in the order in which they are flushed.
    fan_out: VecDeque<ConnectionId>,
    /// The clients with output behind an AOF barrier, and the durable offset at which they were last flushed.
    log_waiters: Vec<ConnectionId>,
    durable_offset: u64,
    /// Some client may be over its soft output limit.
    has_slow_readers: bool,
}

impl OutputFlusher {
    pub fn has_pending_fan_out(&self) -> bool {
        !self.fan_out.is_empty()
    }

    pub fn has_slow_readers(&self) -> bool {
        self.has_slow_readers
    }

    /// Has the soft output limit checked again for the clients that are over it.
    pub fn recheck_slow_readers(&mut self, state: &mut ServerState) {
        if mem::take(&mut self.has_slow_readers) {
            for client_index in state.clients.find_all(|client| client.over_soft_limit_since_ms.is_some()) {
                state.clients.mark_dirty(client_index);
            }
        }
    }

    /// Closing one client may make others dirty, so this repeats until none is.
    pub fn flush_clients(&mut self, state: &mut ServerState) {
        self.mark_log_waiters_dirty(state);
        let (mut dirty_clients, mut fan_out_count) = (mem::take(&mut self.dirty_clients), 0);
        loop {
            state.clients.take_dirty(&mut dirty_clients);
            for client_index in dirty_clients.drain(..) {
                // A client may have been removed during a busy script.
                let Some(client) = state.clients.get_mut(client_index) else { continue };
                if !has_only_pushes(client, state.run_queue.get_iteration()) {
                    self.flush_client(state, client_index);
                    continue;
                }
                if !mem::replace(&mut client.is_in_fan_out, true) {
                    self.fan_out.push_back(client.connection);
                }
                state.clients.set_dirty(client_index, false);
            }
            while fan_out_count < MAX_FAN_OUT_CLIENTS
                && let Some(connection) = self.fan_out.pop_front()
            {
                fan_out_count += 1;
                let Some(client_index) = state.clients.find_by_connection(connection) else { continue };
                state.clients[client_index].is_in_fan_out = false;
                // One that has become dirty since is handled in the next round.
                if !state.clients.set_dirty(client_index, true) {
                    self.flush_client(state, client_index);
                }
            }
            if !state.clients.has_dirty() {
                break;
            }
        }
        self.dirty_clients = dirty_clients;
        state.client_memory.report_throttling(&state.config, &mut state.outbound);
    }

    #[inline]
    fn mark_log_waiters_dirty(&mut self, state: &mut ServerState) {
        let durable_offset = state.persistence.get_durable_offset();
        if mem::replace(&mut self.durable_offset, durable_offset) != durable_offset {
            for connection in self.log_waiters.drain(..) {
                if let Some(client_index) = state.clients.find_by_connection(connection) {
                    state.clients.mark_dirty(client_index).is_waiting_for_log = false;
                }
            }
        }
    }

    #[inline]
    fn flush_client(&mut self, state: &mut ServerState, client_index: ClientIndex) {
        if state.clients[client_index].flags.contains(ClientFlags::UNAUTHENTICATED) {
            state.clients.enforce_unauthenticated_limits(client_index);
        }
        if state.clients[client_index].disconnect_reason.is_some() {
            close_if_drained(&mut state.clients[client_index]);
        }
        self.enforce_output_limit(state, client_index);
        let client = &mut state.clients[client_index];
        client.start_send_timer(state.clock.get_monotonic_ns(), &mut state.stats.stages);
        if client.wait_reasons.contains(WaitReasons::ABORTED) {
            return remove_client(state, client_index, Action::Abort);
        }
        client.send_output(|| state.persistence.get_durable_offset(), &mut state.outbound);
        if client.replies.has_log_barrier() && !mem::replace(&mut client.is_waiting_for_log, true) {
            self.log_waiters.push(client.connection);
        }
        if client.wait_reasons.contains(WaitReasons::CLOSING) && !client.replies.is_holding_output() {
            return remove_client(state, client_index, Action::Close);
        }
        state.clients.set_dirty(client_index, false);
        apply_back_pressure(state, client_index);
    }

    /// Pushes count towards the `pubsub` limit. Replies do not, or a tracking client could not read a large value.
    #[inline]
    fn enforce_output_limit(&mut self, state: &mut ServerState, client_index: ClientIndex) {
        let reaches_limit = |size_bytes, limit_bytes| limit_bytes > 0 && size_bytes >= limit_bytes;
        let (limits, client) = (&state.config.client_output_buffer_limit, &state.clients[client_index]);
        let (push_bytes, unsent_bytes) = (client.replies.get_push_bytes(), client.replies.get_unsent_bytes());
        let (limit, counted_bytes) = if client.flags.contains(ClientFlags::REPLICA) {
            (limits.replica, get_counted_output_bytes(state, client_index))
        } else if client.flags.contains(ClientFlags::SUBSCRIBED) {
            (limits.pubsub, unsent_bytes)
        } else if reaches_limit(push_bytes, limits.pubsub.soft_bytes)
            || reaches_limit(push_bytes, limits.pubsub.hard_bytes)
        {
            (limits.pubsub, push_bytes)
        } else {
            (limits.normal, unsent_bytes)
        };
        let (client, now_ms) = (&mut state.clients[client_index], state.clock.get_monotonic_ms());
        let since_ms = reaches_limit(counted_bytes, limit.soft_bytes)
            .then(|| client.over_soft_limit_since_ms.unwrap_or(now_ms));
        client.over_soft_limit_since_ms = since_ms;
        self.has_slow_readers |= since_ms.is_some();
        let is_soft_limit_expired =
            since_ms.is_some_and(|since_ms| now_ms - since_ms > limit.soft_seconds.saturating_mul(1000));
        if (is_soft_limit_expired || reaches_limit(counted_bytes, limit.hard_bytes))
            && !client.wait_reasons.contains(WaitReasons::ABORTED)
        {
            state.stats.counts.output_limit_disconnections += 1;
            state.clients.abort_client(client_index, "its unsent output exceeds client-output-buffer-limit");
        }
    }
}

#[inline]
fn has_only_pushes(client: &Client, iteration: u64) -> bool {
    client.replies.get_push_bytes() > 0
        && client.quota.iteration != iteration
        && client.pending_requests.is_empty()
        && client.disconnect_reason.is_none()
        && client.wait_reasons.is_empty()
        && !client.replies.has_log_barrier()
        && client.replies.buffer.get_size_bytes() < MAX_FAN_OUT_BYTES
}

/// Pauses or resumes receiving, and schedules the client if it can run.
#[inline]
fn apply_back_pressure(state: &mut ServerState, client_index: ClientIndex) {
    let (client_count, client) = (state.clients.len(), &mut state.clients[client_index]);
    state.client_memory.update_usage(client);
    let is_throttled = state.client_memory.throttle_client(client, client_count);
    // A client that cannot run is still read from, or one that writes everything before it reads would deadlock.
    let is_runnable = !client.pending_requests.is_empty()
        && client.can_run(state.client_memory.get_output_window(client, client_count));
    let max_pending_bytes = if client.is_receive_paused { RESUME_PENDING_BYTES } else { PAUSE_PENDING_BYTES };
    let is_paused =
        is_throttled || is_runnable && client.pending_requests.get_size_bytes() > max_pending_bytes;
    if mem::replace(&mut client.is_receive_paused, is_paused) != is_paused {
        state
            .outbound
            .actions
            .push((client.connection, if is_paused { Action::Pause } else { Action::Resume }));
    }
    if is_runnable {
        state.run_queue.schedule_client(client);
    }
}
