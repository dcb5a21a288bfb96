//! Decides which requests run when.
//!
//! Requests run from the inbound batch, without a copy, until their client has used its quota for the iteration or must
//! wait. The rest become its pending requests, and the clients with pending requests run in round-robin order.

use std::ops::Range;

use super::busy_script::{INBOUND_BATCH, NETWORK};
use super::connections::{handle_connect, handle_disconnect, handle_sent};
use super::task_completion::finish_tasks;
use crate::background::FreeJob;
use crate::client::{ClientQuota, TimingInterval};
use crate::command_api::ExecutionBudget;
use crate::control::replication::primary_link::{has_ready_message, process_primary_message};
use crate::execution::ServerState;
use crate::execution::frame::{CommandFrame, RequestSource};
use crate::execution::prefetch::{PrefetchBuffers, Prefetcher};
use crate::execution::request::execute_request;
use crate::transport::{ClientIndex, Event, Inbound};

/// A client's quota in one iteration.
const QUOTA_REQUESTS: usize = 1024;
const QUOTA_NS: u64 = 200_000;

/// With fewer requests in an iteration, timing each one costs little beside the system calls.
const MIN_SAMPLED_REQUESTS: usize = 8;
/// A slow log with a lower threshold needs the duration of every command.
const MIN_SAMPLED_SLOWLOG_US: u64 = 1000;

/// Runs all requests of one iteration.
#[inline]
pub(super) fn run_requests(state: &mut ServerState, inbound: &mut Inbound, buffers: &mut PrefetchBuffers) {
    // A finished job may release a script, which takes over these events if it becomes busy.
    state.run_queue.enqueue_events(&mut inbound.events);
    INBOUND_BATCH.set(&inbound.batch, || finish_tasks(state, buffers));
    loop {
        process_inbound(state, inbound, buffers);
        process_deferred(state, buffers);
        if !NETWORK.with(|network| network.take_next_batch(inbound)) {
            break;
        }
    }
    run_primary_message(state, buffers);
    while let Some(connection) = state.run_queue.select_client() {
        if let Some(client_index) = state.clients.find_by_connection(connection) {
            state.clients.mark_dirty(client_index).is_scheduled = false;
            run_pending_requests(state, client_index, buffers);
        }
    }
    process_deferred(state, buffers);
}

/// What arrived during a busy script is older than anything that the network still has.
#[inline]
fn process_deferred(state: &mut ServerState, buffers: &mut PrefetchBuffers) {
    while let Some(mut deferred) = state.run_queue.take_deferred() {
        process_inbound(state, &mut deferred, buffers);
        state.client_memory.remove_inbound(&deferred);
    }
}

#[inline]
pub(super) fn run_primary_message(state: &mut ServerState, buffers: &mut PrefetchBuffers) {
    if has_ready_message(state) && process_primary_message(state) {
        run_pending_requests(state, ClientIndex::PRIMARY, buffers);
    }
}

fn process_inbound(state: &mut ServerState, inbound: &mut Inbound, buffers: &mut PrefetchBuffers) {
    let ServerState { run_queue, clients, config, .. } = state;
    inbound.spare_buffers.drain(..).for_each(|buffer| state.buffer_pool.put(buffer));
    state.client_memory.update_inbound(inbound);
    run_queue.enqueue_events(&mut inbound.events);
    let samples_timings = (inbound.batch.len() >= MIN_SAMPLED_REQUESTS || run_queue.has_runnable_clients())
        && config.slowlog_log_slower_than as u64
            >= MIN_SAMPLED_SLOWLOG_US.max(4 * config.worker_threshold_us as u64);
    run_queue.set_sampling(samples_timings);
    let client_ranges = run_queue.list_events().filter_map(|event| {
        let Event::Received { connection, requests, .. } = event else { return None };
        Some((
            requests.end,
            clients.find_by_connection(*connection).map_or(0, |index| clients[index].database),
        ))
    });
    let client_ranges = client_ranges.chain([(usize::MAX, 0)]);
    let mut prefetcher = Prefetcher::new(
        &inbound.batch,
        Some(&inbound.resolved),
        buffers,
        client_ranges,
        samples_timings,
        true,
    );
    INBOUND_BATCH.set(&inbound.batch, || process_events(state, &mut prefetcher));
    drop(prefetcher);
    inbound.batch.clear();
    inbound.resolved.clear();
    state.client_memory.update_inbound(inbound);
}

fn process_events(state: &mut ServerState, prefetcher: &mut Prefetcher) {
    let mut poll_times = (state.run_queue.get_iteration_start_ns(), state.run_queue.get_iteration_start_ns());
    while let Some(event) = state.run_queue.take_event() {
        match event {
            Event::Received { connection, bytes, requests } => {
                state.stats.counts.input_bytes += bytes as u64;
                if let Some(client_index) = state.clients.find_by_connection(connection) {
                    let client = state.clients.mark_dirty(client_index);
                    client.partial_request_bytes =
                        if requests.is_empty() { client.partial_request_bytes + bytes } else { 0 };
                    client.active_ms = state.clock.get_monotonic_ms();
                    run_or_queue_requests(state, client_index, requests, poll_times.0, prefetcher);
                }
            }
            Event::Sent { connection, bytes } => handle_sent(state, connection, bytes, poll_times.1),
            Event::Connected(connection, peer) => handle_connect(state, connection, peer),
            Event::Disconnected(connection, reason) => handle_disconnect(state, connection, reason),
            Event::Oversized(connection, error) => {
                if let Some(client_index) = state.clients.find_by_connection(connection) {
                    state.clients.mark_dirty(client_index).record_oversized_request(error);
                }
            }
            Event::Polled { arrived_ns, sent_ns } => poll_times = (arrived_ns, sent_ns),
            Event::Discarded(blocks) => _ = state.observers.freer.submit(FreeJob::from_contents(blocks)),
            Event::Rejected => state.stats.counts.rejected_connections += 1,
        }
    }
}

fn run_or_queue_requests(
    state: &mut ServerState,
    client_index: ClientIndex,
    mut indices: Range<usize>,
    arrived_ns: u64,
    prefetcher: &mut Prefetcher,
) {
    if state.clients[client_index].pending_requests.is_empty() {
        indices.start = run_client(state, client_index, indices.clone(), arrived_ns, prefetcher);
    }
    let client = &mut state.clients[client_index];
    if !indices.is_empty() && !client.is_closing() {
        client.pending_requests.extend(prefetcher.batch, indices, arrived_ns);
        state.client_memory.update_usage(client);
        if client.pending_requests.get_size_bytes() > state.config.client_query_buffer_limit {
            state.stats.counts.query_limit_disconnections += 1;
            state
                .clients
                .abort_client(client_index, "its unprocessed requests exceed client-query-buffer-limit");
        }
    }
}

/// Runs from the oldest batch of the client's pending requests.
pub(super) fn run_pending_requests(
    state: &mut ServerState,
    client_index: ClientIndex,
    buffers: &mut PrefetchBuffers,
) {
    let client = &mut state.clients[client_index];
    let Some(mut pending) = client.pending_requests.take_first() else { return };
    let mut prefetcher = Prefetcher::for_one_client(
        &pending.batch,
        buffers,
        client.database,
        state.run_queue.samples_timings(),
        true,
    );
    pending.next_index = run_client(
        state,
        client_index,
        pending.next_index..pending.batch.len(),
        pending.arrived_ns,
        &mut prefetcher,
    );
    drop(prefetcher);
    let client = &mut state.clients[client_index];
    client.pending_requests.restore_first(pending);
    state.client_memory.update_usage(client);
}

/// Runs requests until the client must wait or has used its quota. Returns the index of the first that did not run.
fn run_client(
    state: &mut ServerState,
    client_index: ClientIndex,
    indices: Range<usize>,
    arrived_ns: u64,
    prefetcher: &mut Prefetcher,
) -> usize {
    let (client_count, iteration) = (state.clients.len(), state.run_queue.get_iteration());
    let client = &mut state.clients[client_index];
    if client.quota.iteration != iteration {
        client.quota = ClientQuota { iteration, ..ClientQuota::default() };
    }
    client.replies.buffer.acquire_buffer(&mut state.buffer_pool);
    let (max_unsent_bytes, start_bytes) =
        (state.client_memory.get_output_window(client, client_count), client.replies.buffer.get_size_bytes());
    let (mut next_index, end_index) =
        (indices.start, indices.end.min(indices.start + QUOTA_REQUESTS - client.quota.request_count));
    let budget = ExecutionBudget::new(state.config.worker_threshold_us * 1000, client.quota.spent_ns);
    let frame = &mut CommandFrame::new(client_index, RequestSource::Client, budget);
    let mut interval =
        TimingInterval { arrived_ns, start_ns: state.clock.get_monotonic_ns(), first_index: next_index };
    while next_index < end_index
        && state.clients[client_index].can_run(max_unsent_bytes)
        && frame.budget.spent_ns < QUOTA_NS
    {
        let prepared = prefetcher.prepare_request(state, next_index);
        if !execute_request(state, frame, prepared) {
            break;
        }
        next_index += 1;
        if interval.is_complete(state.clock.get_monotonic_ns()) {
            finish_interval(state, client_index, &mut interval, next_index, Some(frame.duration_ns));
        }
    }
    if next_index > interval.first_index {
        state.clock.refresh();
        finish_interval(state, client_index, &mut interval, next_index, None);
    }
    let (client, request_count) = (&mut state.clients[client_index], next_index - indices.start);
    client.quota.spent_ns = frame.budget.spent_ns;
    client.quota.request_count += request_count;
    client.record_replies(request_count, client.replies.buffer.get_size_bytes().saturating_sub(start_bytes));
    state.client_memory.update_usage(client);
    next_index
}

/// Records the requests before `end_index`, of which the last took `last_ns`, and starts the next interval.
#[inline]
fn finish_interval(
    state: &mut ServerState,
    client_index: ClientIndex,
    interval: &mut TimingInterval,
    end_index: usize,
    last_ns: Option<u64>,
) {
    let (now_ns, request_count) = (state.clock.get_monotonic_ns(), (end_index - interval.first_index) as u64);
    if state.config.latency_tracking {
        state.clients[client_index].record_interval(
            interval,
            request_count,
            last_ns,
            now_ns,
            &mut state.stats.stages,
        );
    }
    (interval.start_ns, interval.first_index) = (now_ns, end_index);
}
