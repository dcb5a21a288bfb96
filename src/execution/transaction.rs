//! `MULTI`, `EXEC` and `WATCH`, and the atomic section that transactions and scripts run in.

use std::mem;

use super::ServerState;
use super::admission::{Admission, admit_request};
use super::dispatch::dispatch_command;
use super::effects::commit_effects;
use super::frame::{AtomicSection, CommandFrame, RequestSource};
use super::prefetch::{PrefetchBuffers, Prefetcher};
use super::tracking::free_flushed_databases;
use crate::command_api::{ExecutionBudget, MAX_REPLY_BYTES, RegisteredCommand, get_command_table};
use crate::keyspace::AccessOptions;
use crate::resp::{Batch, ReplyBuffer, Request};
use crate::sys::alloc;
use crate::table::Key;
use crate::transport::ClientIndex;

/// Large blocks reach the freer only when an iteration ends, so an atomic section frees those beyond this itself.
const MAX_DEFERRED_FREE_BYTES: usize = 8 << 20;

/// Memory that the next transaction reuses.
#[derive(Default)]
pub struct TransactionBuffers {
    requests: Batch,
    prefetch: PrefetchBuffers,
}

pub fn begin_transaction(state: &mut ServerState, client_index: ClientIndex) {
    state.clients[client_index].begin_transaction(mem::take(&mut state.transaction_buffers.requests));
}

pub(super) fn queue_command(
    state: &mut ServerState,
    client_index: ClientIndex,
    command: &RegisteredCommand,
    request: Request,
) {
    let client = &mut state.clients[client_index];
    let transaction = client.transaction.as_mut().expect("the client is in MULTI");
    client.replies.buffer.write_raw(b"+QUEUED\r\n");
    transaction.push(command, request);
    if transaction.get_size_bytes() > state.config.client_query_buffer_limit && !client.is_primary() {
        state.stats.counts.query_limit_disconnections += 1;
        state.clients.abort_client(client_index, "its transaction exceeds client-query-buffer-limit");
    }
}

/// Deletes `key` now if it has expired, so that a watcher sees the deletion on the correct side of this moment.
fn expire_if_needed(state: &mut ServerState, frame: &mut CommandFrame, database: usize, key: Key) {
    // Another client's busy script must see no change, and its clock is stopped.
    if state.script_status.get_running().is_some() {
        return;
    }
    let now_ms = frame.get_unix_ms(&state.clock);
    state
        .keyspace
        .open_db(
            database,
            &mut state.observers.create_notifier(&mut frame.changes),
            now_ms,
            AccessOptions::default(),
        )
        .peek_entry(key);
}

pub fn watch_key(state: &mut ServerState, frame: &mut CommandFrame, key: Key) {
    let database = state.clients[frame.client_index].database;
    expire_if_needed(state, frame, database, key);
    state.observers.watchers.watch_key(frame.client_index, database, key);
}

/// Returns whether all watched keys were unchanged.
pub fn unwatch_keys(state: &mut ServerState, frame: &mut CommandFrame) -> bool {
    for (database, key) in state.observers.watchers.get_watched_keys(frame.client_index).to_vec() {
        expire_if_needed(state, frame, database, Key::new(&key));
    }
    state.observers.watchers.remove_client(frame.client_index)
}

/// Calls `run_commands` with a stopped clock. Its commands cannot wait, and their effects form one transaction.
#[inline]
pub(super) fn run_atomically<T>(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    source: RequestSource,
    run_commands: impl FnOnce(&mut ServerState, &mut CommandFrame) -> T,
) -> T {
    let (outer_source, is_outermost) = (mem::replace(&mut frame.source, source), !frame.is_atomic());
    let outer_budget = mem::replace(&mut frame.budget, ExecutionBudget::INLINE);
    if is_outermost {
        let (unix_ns, unix_ms) = (state.clock.get_unix_ns(), state.clock.get_unix_ms());
        frame.atomic_section = Some(AtomicSection {
            unix_ns,
            unix_ms,
            replica_only_commands: ReplyBuffer::default(),
            is_abandoned: false,
        });
        frame.changes.transaction = Some(state.observers.effects.begin_transaction());
        alloc::limit_large_frees(Some(MAX_DEFERRED_FREE_BYTES));
    }
    let result = run_commands(state, frame);
    if is_outermost {
        alloc::limit_large_frees(None);
        commit_effects(state, frame);
        frame.atomic_section = None;
    }
    (frame.source, frame.budget) = (outer_source, outer_budget);
    result
}

/// Writes one reply for each of `requests`.
pub fn execute_transaction(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    mut requests: Batch,
    reply: &mut ReplyBuffer,
) {
    let mut buffers = mem::take(&mut state.transaction_buffers.prefetch);
    run_atomically(state, frame, RequestSource::Transaction, |state, frame| {
        let database = state.clients[frame.client_index].database;
        let mut prefetcher = Prefetcher::for_one_client(
            &requests,
            &mut buffers,
            database,
            state.run_queue.samples_timings(),
            false,
        );
        for index in 0..requests.len() {
            let prepared = prefetcher.prepare_request(state, index);
            let command =
                prepared.command.or_else(|| get_command_table().resolve_replayed_command(prepared.request));
            let command = command.expect("only a known command is queued");
            let (reply_start, is_reply_too_large) =
                (reply.get_position(), reply.get_size_bytes() > MAX_REPLY_BYTES);
            match admit_request(state, frame, command, prepared.request, RequestSource::Transaction) {
                Admission::Reject(error) => state.stats.write_rejection(Some(command), &error, reply),
                _ => _ = dispatch_command(state, frame, command, prepared, Some(reply)),
            }
            free_flushed_databases(state, &mut frame.changes);
            // The remaining commands must still run, so their replies are dropped.
            if is_reply_too_large {
                reply.rewind_to(reply_start);
                let client = &state.clients[frame.client_index];
                if !client.is_closing() && !client.is_primary() {
                    state
                        .clients
                        .abort_client(frame.client_index, "the reply to its transaction is larger than 1 GB");
                }
            }
        }
    });
    requests.clear();
    state.transaction_buffers = TransactionBuffers { requests, prefetch: buffers };
}
