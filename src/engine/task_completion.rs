//! Finishes the tasks that have a result, and resumes whatever waited for their key locks.

use super::scheduler::{run_pending_requests, run_primary_message};
use crate::client::WaitReasons;
use crate::control::replication::role::poll_failover;
use crate::control::snapshots::start_requested_snapshot;
use crate::execution::ServerState;
use crate::execution::blocking::serve_blocked_clients;
use crate::execution::effects::flush_effects;
use crate::execution::jobs::finish_next_task;
use crate::execution::locking::{is_waiting_for_job_drain, update_job_drain};
use crate::execution::post_command::deliver_pushes;
use crate::execution::prefetch::PrefetchBuffers;

#[inline]
pub(super) fn finish_tasks(state: &mut ServerState, buffers: &mut PrefetchBuffers) {
    while finish_next_task(state) {
        resume_waiters(state, buffers);
    }
    if state.key_locks.take_poll_request() {
        resume_waiters(state, buffers);
    }
    retry_lock_waiters(state, buffers);
}

fn resume_waiters(state: &mut ServerState, buffers: &mut PrefetchBuffers) {
    state.observers.blocked_clients.resume_postponed_keys();
    serve_blocked_clients(state);
    deliver_pushes(state);
    update_job_drain(state);
    // These go first, because a retried request may start the next job.
    if state.tasks.is_empty() && is_waiting_for_job_drain(state) {
        start_requested_snapshot(state);
        flush_effects(state);
        poll_failover(state);
        run_primary_message(state, buffers);
    }
    retry_lock_waiters(state, buffers);
}

/// Retries, in order of arrival, the waiters that may be able to run.
#[inline]
fn retry_lock_waiters(state: &mut ServerState, buffers: &mut PrefetchBuffers) {
    let mut previous = None;
    while state.key_locks.has_waiters()
        && let Some(retry) = state.key_locks.take_retry(previous.as_ref(), !state.tasks.is_empty())
    {
        if let Some(client_index) = state.clients.find_by_connection(retry.waiter.connection) {
            state.stats.counts.key_lock_retries += 1;
            state.key_locks.begin_retry(client_index, &retry);
            state.clients.mark_dirty(client_index).wait_reasons -= WaitReasons::KEY_LOCK;
            run_pending_requests(state, client_index, buffers);
        }
        state.key_locks.finish_retry(&retry);
        previous = Some(retry);
    }
}
