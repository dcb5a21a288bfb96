//! The work that a command leaves for after its reply: pushes, blocked clients, and waits for the freer or a dump.

use std::collections::VecDeque;
use std::mem;

use super::ServerState;
use super::blocking::serve_blocked_clients;
use super::frame::CommandFrame;
use super::tracking::invalidate_all;
use crate::background::{FreeJobId, Freer};
use crate::client::{ClientTable, ReplyBarrier, WaitReasons, write_push};
use crate::observers::{PostCommandActions, Push, PushQueue};
use crate::persistence::SnapshotWaiter;
use crate::resp::BufferPosition;
use crate::transport::{ClientIndex, ConnectionId};

/// The clients whose reply waits for a job of the freer, in the order of the jobs.
#[derive(Default)]
pub struct FreerWaiters(VecDeque<(FreeJobId, ConnectionId)>);

impl FreerWaiters {
    pub fn release_clients(&mut self, freer: &Freer, clients: &mut ClientTable) {
        while let Some((_, connection)) = self.0.pop_front_if(|(job, _)| freer.is_job_complete(*job)) {
            if let Some(client_index) = clients.find_by_connection(connection) {
                let client = clients.mark_dirty(client_index);
                client.replies.release_freer_barrier();
                client.wait_reasons -= WaitReasons::FREER;
            }
        }
    }
}

/// The command's reply starts at `reply_start` in its client's buffer.
#[inline(never)]
pub(super) fn run_post_command_actions(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    reply_start: BufferPosition,
) {
    if frame.changes.post_actions.is_pending {
        if frame.changes.post_actions.invalidates_all {
            invalidate_all(state, &mut frame.changes);
        }
        let actions = mem::take(&mut frame.changes.post_actions);
        wait_for_freer(state, frame.client_index, &actions, reply_start);
        if mem::take(&mut state.keyspace.was_flushed) {
            save_after_flush(state, frame.client_index, reply_start);
        }
        serve_blocked_clients(state);
    }
    deliver_pushes(state);
}

fn wait_for_freer(
    state: &mut ServerState,
    client_index: ClientIndex,
    actions: &PostCommandActions,
    reply_start: BufferPosition,
) {
    let client = &mut state.clients[client_index];
    if let Some((job, size_bytes)) = actions.freer_job
        && (actions.waits_for_freer && !client.is_primary()
            || state.observers.freer.is_overloaded(size_bytes))
    {
        client.wait_reasons |= WaitReasons::FREER;
        client.replies.add_barrier(ReplyBarrier::Freer(reply_start));
        state.freer_waiters.0.push_back((job, client.connection));
    }
}

/// As in Redis, a server with save points replaces its dump before it replies to `FLUSHALL`. Otherwise a crash would
/// restore the data.
#[cold]
fn save_after_flush(state: &mut ServerState, client_index: ClientIndex, reply_start: BufferPosition) {
    let (persistence, client) = (&mut state.persistence, &mut state.clients[client_index]);
    if !persistence.has_storage() || state.config.save.is_empty() {
        return;
    }
    persistence.snapshots.request_dump_after_flush();
    // If the AOF has the flush, the reply need not wait behind a long snapshot.
    if (!persistence.aof.is_complete() || !persistence.snapshots.is_any_running()) && !client.is_primary() {
        client.wait_for_job(reply_start);
        persistence
            .snapshots
            .add_dump_waiter(SnapshotWaiter { connection: client.connection, has_reply: true });
    }
}

/// Empties the push queue. Do not call it inside a command, whose reply must precede the invalidations that it causes.
#[inline]
pub fn deliver_pushes(state: &mut ServerState) {
    if !state.observers.pushes.is_empty() {
        let (pushes, deliver) = split_for_delivery(state);
        pushes.deliver_all(deliver);
    }
}

/// Delivers the invalidations so far, except to `caller`, whose script is running. Other clients are about to get
/// replies, and none of them can cache anything until the script has ended. Returns whether there were any.
pub fn deliver_invalidations_early(state: &mut ServerState, caller: ClientIndex) -> bool {
    state.observers.flush_broadcasts();
    let (pushes, deliver) = split_for_delivery(state);
    pushes.deliver_invalidations(caller, deliver)
}

#[inline]
fn split_for_delivery(
    state: &mut ServerState,
) -> (&mut PushQueue, impl FnMut(&PushQueue, &Push, ClientIndex)) {
    let ServerState { observers, clients, client_memory, buffer_pool, stats, .. } = state;
    (&mut observers.pushes, |queue: &PushQueue, push: &Push, client_index| {
        let client = clients.mark_dirty(client_index);
        if !client.is_closing() {
            client.replies.buffer.acquire_buffer(buffer_pool);
            if let Some(log_offset) = queue.get_log_offset() {
                client.replies.hold_further_output(log_offset);
            }
            stats.counts.invalidations += u64::from(write_push(queue, push, client));
            client_memory.update_usage(client);
        }
    })
}
