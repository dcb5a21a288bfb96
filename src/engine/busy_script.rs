//! Serves the network from inside a script that is past `busy-reply-threshold`, so that other clients get `BUSY` and can
//! stop the script.
//!
//! The iteration is incomplete, so only a client with no earlier request outstanding is answered. The requests of the
//! others are deferred, in order, until the script has ended.

use std::mem;
use std::ops::Range;
use std::time::Duration;

use scoped_tls_hkt::scoped_thread_local;

use super::connections::{handle_connect, handle_disconnect, handle_sent, remove_client};
use crate::command_api::ExecutionBudget;
use crate::control::pause::pause_for_shutdown;
use crate::execution::ServerState;
use crate::execution::effects::flush_effects;
use crate::execution::frame::{CommandFrame, RequestSource};
use crate::execution::post_command::deliver_invalidations_early;
use crate::execution::prefetch::{PrefetchBuffers, Prefetcher};
use crate::execution::request::execute_with_admission;
use crate::resp::Batch;
use crate::script::MAX_BUILT_BYTES;
use crate::transport::{Action, ClientIndex, ConnectionId, DisconnectReason, Event, Inbound, Network};

scoped_thread_local!(pub(super) static mut NETWORK: for<'a> &'a mut (dyn Network + 'a));

scoped_thread_local!(
    /// The batch that the events in the run queue refer to.
    pub(super) static INBOUND_BATCH: Batch
);

/// `frame` is that of the running script.
pub(super) fn poll_network_during_script(state: &mut ServerState, frame: &mut CommandFrame) {
    let (caller, was_busy) =
        (frame.client_index, mem::replace(&mut state.script_status.expect_running_mut().is_busy, true));
    // The replies that are sent from here rely on the journal.
    flush_effects(state);
    if deliver_invalidations_early(state, caller) || !was_busy {
        // This output would otherwise wait for the end of the iteration. The caller's is still being written.
        for client_index in state.clients.find_all(|client| client.get_index() != caller) {
            send_output(state, client_index);
        }
    }
    if !was_busy {
        log::warn!("A script has run past busy-reply-threshold. Other clients get BUSY until it ends");
        state.run_queue.defer_requests(state.clients[caller].connection, &Batch::default(), 0..0);
        while let Some(event) = state.run_queue.take_event() {
            INBOUND_BATCH.with(|batch| process_event(state, event, batch));
        }
    }
    state.clock.refresh();
    NETWORK.with(|network| exchange_with_network(state, network));
    if state.lifecycle.is_shutdown_confirmed() {
        abandon_script(state, frame);
    }
}

fn send_output(state: &mut ServerState, client_index: ClientIndex) {
    state.clients[client_index].send_output(|| state.persistence.get_durable_offset(), &mut state.outbound);
}

fn exchange_with_network(state: &mut ServerState, network: &mut dyn Network) {
    // This exchange may consume a wake-up that was meant for the next iteration.
    state.run_queue.request_iteration();
    let mut inbound = Inbound::default();
    // If the network has failed, the next iteration finds that too.
    let mut has_batch = network.exchange(&mut state.outbound, &mut inbound, Some(Duration::ZERO)).is_ok();
    while has_batch {
        state.client_memory.remove_inbound(&inbound);
        let Inbound { batch, events, .. } = mem::take(&mut inbound);
        events.into_iter().for_each(|event| process_event(state, event, &batch));
        has_batch = network.take_next_batch(&mut inbound);
    }
}

/// After `SHUTDOWN NOSAVE`. A part of a script must reach neither the AOF nor any client.
fn abandon_script(state: &mut ServerState, frame: &mut CommandFrame) {
    state.script_status.expect_running_mut().is_killed = true;
    state.clients.abort_client(frame.client_index, "the server is stopping in the middle of its script");
    state.observers.pushes.clear();
    frame.changes.post_actions.is_pending = false;
    frame.atomic_section.iter_mut().for_each(|section| section.is_abandoned = true);
    pause_for_shutdown(state);
    state.lifecycle.skips_replica_wait = true;
}

fn process_event(state: &mut ServerState, event: Event, batch: &Batch) {
    match event {
        Event::Connected(connection, peer) => handle_connect(state, connection, peer),
        Event::Received { connection, bytes, requests } => {
            state.stats.counts.input_bytes += bytes as u64;
            let Some(client_index) = state.clients.find_by_connection(connection) else { return };
            let next_index = answer_requests(state, client_index, batch, requests.clone());
            defer_requests(state, client_index, batch, next_index..requests.end);
        }
        Event::Sent { connection, bytes } => {
            handle_sent(state, connection, bytes, state.clock.get_monotonic_ns())
        }
        // This is not deferred, because the script may push to a key that the client is blocked on.
        Event::Disconnected(connection, reason) => {
            handle_disconnect(state, connection, reason);
            remove_if_drained(state, connection);
        }
        Event::Rejected => state.stats.counts.rejected_connections += 1,
        Event::Polled { .. } => {}
        Event::Oversized(..) | Event::Discarded(_) => state.run_queue.defer_event(event),
    }
}

/// Health checks connect and disconnect throughout a long script, and must not use up `maxclients`.
fn remove_if_drained(state: &mut ServerState, connection: ConnectionId) {
    let Some(client_index) = state.clients.find_by_connection(connection) else { return };
    let client = &state.clients[client_index];
    let has_work = state.run_queue.is_deferred(connection)
        || !client.pending_requests.is_empty()
        || client.is_waiting()
        || client.replies.has_log_barrier()
        || matches!(client.disconnect_reason, Some(DisconnectReason::Malformed(_)));
    if !has_work {
        remove_client(state, client_index, Action::Close);
    }
}

/// Returns the index of the first request that it did not answer.
fn answer_requests(
    state: &mut ServerState,
    client_index: ClientIndex,
    batch: &Batch,
    indices: Range<usize>,
) -> usize {
    let (client_count, client) = (state.clients.len(), state.clients.mark_dirty(client_index));
    if state.run_queue.is_deferred(client.connection)
        || !client.pending_requests.is_empty()
        || client.replies.has_log_barrier()
    {
        return indices.start;
    }
    let (max_unsent_bytes, mut buffers) =
        (state.client_memory.get_output_window(client, client_count), PrefetchBuffers::default());
    let (mut prefetcher, mut next_index) =
        (Prefetcher::for_one_client(batch, &mut buffers, client.database, false, false), indices.start);
    let frame = &mut CommandFrame::new(client_index, RequestSource::Client, ExecutionBudget::INLINE);
    while next_index < indices.end && state.clients[client_index].can_run(max_unsent_bytes) {
        let prepared = prefetcher.prepare_request(state, next_index);
        if !execute_with_admission(state, frame, prepared) {
            break;
        }
        next_index += 1;
    }
    send_output(state, client_index);
    next_index
}

fn defer_requests(state: &mut ServerState, client_index: ClientIndex, batch: &Batch, indices: Range<usize>) {
    if indices.is_empty() {
        return;
    }
    if state.run_queue.get_deferred_bytes() > state.config.client_query_buffer_limit.min(MAX_BUILT_BYTES) {
        state.clients.abort_client(
            client_index,
            "the requests that wait for a script exceed client-query-buffer-limit",
        );
    } else {
        state.run_queue.defer_requests(state.clients[client_index].connection, batch, indices);
    }
}
