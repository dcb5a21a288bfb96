//! Blocks a client, and retries its command after a change to one of its keys, or at its timeout.

use super::ServerState;
use super::admission::{Admission, admit_request};
use super::dispatch::dispatch_command;
use super::frame::{CommandFrame, RequestSource};
use super::post_command::deliver_pushes;
use super::prefetch::PreparedRequest;
use crate::client::WaitReasons;
use crate::command_api::{BlockRequest, CommandError, ExecutionBudget, RegisteredCommand, WakeCondition};
use crate::keyspace::AccessOptions;
use crate::observers::ChangeContext;
use crate::resp::Request;
use crate::table::Key;
use crate::transport::ClientIndex;

/// A retry that blocks again keeps the client's position and its timeout.
pub(super) fn block_client(
    state: &mut ServerState,
    frame: &CommandFrame,
    command: &'static RegisteredCommand,
    request: Request,
    mut block_request: Box<BlockRequest>,
) {
    let client = &mut state.clients[frame.client_index];
    client.wait_reasons |= WaitReasons::BLOCKED;
    if frame.source != RequestSource::Unblocked {
        if block_request.retry_request.is_empty() {
            block_request.retry_request.push(request);
        }
        let now_ns = state.clock.get_monotonic_ns();
        state.observers.blocked_clients.add_client(
            frame.client_index,
            client.database,
            command,
            block_request,
            now_ns,
        );
    }
}

/// Ends a client's wait without a reply. Returns the command that it was blocked in.
pub fn remove_blocked_client(
    state: &mut ServerState,
    client_index: ClientIndex,
) -> Option<&'static RegisteredCommand> {
    state.replication.acknowledgements.remove_waiter(client_index);
    let command = state.observers.blocked_clients.remove_client(client_index)?;
    let client = state.clients.mark_dirty(client_index);
    client.wait_reasons -= WaitReasons::BLOCKED;
    client.active_ms = state.clock.get_monotonic_ms();
    Some(command)
}

/// Ends a client's wait with `error`, or else as its timeout would. Returns whether the client was blocked.
pub fn unblock_client(
    state: &mut ServerState,
    client_index: ClientIndex,
    error: Option<CommandError>,
) -> bool {
    // At its timeout, `WAIT` replies with the acknowledgements so far.
    if error.is_none()
        && state
            .observers
            .blocked_clients
            .get_request(client_index)
            .is_some_and(|request| request.keys.is_empty())
    {
        retry_with_budget(state, client_index, ExecutionBudget::INLINE);
        remove_blocked_client(state, client_index);
        return true;
    }
    let Some(command) = remove_blocked_client(state, client_index) else { return false };
    let (stats, client) = (&mut state.stats, &mut state.clients[client_index]);
    let reply_start = client.replies.buffer.get_position();
    stats.commands[command.id].record_calls(0, 1, false);
    stats.commands[command.id].failed_count += u64::from(error.is_some());
    stats.counts.commands += 1;
    match error {
        Some(error) => stats.write_error(&error, &mut client.replies.buffer),
        None => client.replies.buffer.write_null_array(),
    }
    client.discard_suppressed_reply(reply_start);
    true
}

/// Returns the monotonic time of the next timeout.
pub fn unblock_timed_out_clients(state: &mut ServerState) -> Option<u64> {
    loop {
        let (deadline_ns, client_index) = state.observers.blocked_clients.get_next_timeout()?;
        if deadline_ns > state.clock.get_monotonic_ns() {
            return Some(deadline_ns);
        }
        unblock_client(state, client_index, None);
    }
}

/// Serves the clients whose keys have changed, in order of arrival. Serving one may change further keys.
#[inline]
pub fn serve_blocked_clients(state: &mut ServerState) {
    while let Some((database, key)) = state.observers.blocked_clients.take_ready_key() {
        serve_key(state, database, Key::new(&key));
    }
}

/// Its time is proportional to the clients that are served and the distinct conditions, not to all waiters.
fn serve_key(state: &mut ServerState, database: usize, key: Key) {
    let mut next_waiter = state.observers.blocked_clients.find_first_waiter(database, key);
    while let Some(waiter) = next_waiter {
        let (now_ms, changes) = (state.clock.get_unix_ms(), &mut ChangeContext::default());
        let mut notifier = state.observers.create_notifier(changes);
        let is_met = waiter.condition.is_met(
            state.keyspace.open_db(database, &mut notifier, now_ms, AccessOptions::default()).peek_entry(key),
        );
        // These sort last and by id, so no later condition is met either.
        if !is_met && matches!(waiter.condition, WakeCondition::HasEntryAfter(_)) {
            return;
        }
        let has_retried = is_met && {
            // The client gets the invalidation for the change before the reply that follows from it.
            state.observers.flush_broadcasts();
            deliver_pushes(state);
            retry_blocked_command(state, waiter.client_index)
        };
        if is_met && !has_retried {
            state.observers.blocked_clients.postpone_key(database, key);
        }
        next_waiter = state.observers.blocked_clients.find_next_waiter(key, waiter, !has_retried);
    }
}

/// Returns false if a pause, a job or a snapshot holds the command back. A retry never moves to a worker.
pub fn retry_blocked_command(state: &mut ServerState, client_index: ClientIndex) -> bool {
    retry_with_budget(state, client_index, ExecutionBudget::new(usize::MAX, 0))
}

fn retry_with_budget(state: &mut ServerState, client_index: ClientIndex, budget: ExecutionBudget) -> bool {
    let client = &mut state.clients[client_index];
    // An element popped for a client that is closing would be lost.
    if client.disconnect_reason.is_some() || client.is_closing() {
        return true;
    }
    client.replies.buffer.acquire_buffer(&mut state.buffer_pool);
    let (command, batch) =
        state.observers.blocked_clients.take_retry_request(client_index).expect("the client is blocked");
    let (request, reply_start) = (batch.get(0), client.replies.buffer.get_position());
    let frame = &mut CommandFrame::new(client_index, RequestSource::Unblocked, budget);
    let admission = admit_request(state, frame, command, request, RequestSource::Unblocked);
    let (client, is_admitted) = (&mut state.clients[client_index], !matches!(admission, Admission::Wait(_)));
    client.wait_reasons.set(WaitReasons::BLOCKED, !is_admitted);
    match admission {
        Admission::Wait(_) => {}
        Admission::Reject(error) => {
            state.stats.write_rejection(Some(command), &error, &mut client.replies.buffer)
        }
        _ => {
            _ = dispatch_command(state, frame, command, &PreparedRequest::new(request, command, false), None)
        }
    }
    let client = &mut state.clients[client_index];
    client.discard_suppressed_reply(reply_start);
    state.client_memory.update_usage(client);
    if client.wait_reasons.contains(WaitReasons::BLOCKED) {
        state.observers.blocked_clients.restore_retry_request(client_index, batch);
    } else {
        remove_blocked_client(state, client_index);
    }
    is_admitted
}
