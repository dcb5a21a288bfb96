//! Tests a request against the key locks and the running snapshot, and queues it if it must wait.

use super::ServerState;
use super::admission::WaitCause;
use super::frame::CommandFrame;
use super::key_locks::{LockPurpose, LockWaiter, QueuedAccess};
use crate::client::WaitReasons;
use crate::command_api::{KeyAccess, RegisteredCommand};
use crate::keyspace::{AccessOptions, LARGE_VALUE_BYTES};
use crate::resp::Request;
use crate::table::Key;
use crate::transport::ClientIndex;

/// Whether any request could have a conflict.
#[inline]
pub fn has_key_locks(state: &ServerState) -> bool {
    !state.tasks.is_empty() || state.key_locks.has_waiters()
}

fn has_key_conflict(
    state: &ServerState,
    client_index: ClientIndex,
    key: &[u8],
    access: KeyAccess,
    purpose: LockPurpose,
) -> bool {
    let key = Key::new(key);
    let is_expired = || state.keyspace.is_expired_in_any_database(key, state.clock.get_unix_ms());
    state.key_locks.has_conflict(client_index, (key, access), purpose, is_expired)
}

pub(super) fn has_lock_conflict(
    state: &ServerState,
    client_index: ClientIndex,
    command: &RegisteredCommand,
    request: Request,
    purpose: LockPurpose,
) -> bool {
    let mut has_conflict = purpose == LockPurpose::StartJob && state.key_locks.is_holding_jobs();
    state.clients[client_index].for_each_command(command, request, |command, request| {
        has_conflict |= !state.tasks.is_empty() && command.requires_global_lock(request);
        command.keys.for_each_access(request, |key, access| {
            has_conflict |= has_key_conflict(state, client_index, key, access, purpose)
        });
    });
    has_conflict
}

/// Whether `request` would write a large value that the running snapshot must process first.
pub(super) fn is_blocked_by_snapshot(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &RegisteredCommand,
    request: Request,
) -> bool {
    let (client, mut large_keys) = (&state.clients[frame.client_index], Vec::new());
    let database = &state.keyspace.get_databases()[client.database];
    client.for_each_command(command, request, |command, request| {
        command.keys.for_each_access(request, |key, access| {
            if access == KeyAccess::Write && database.get_value_bytes(Key::new(key)) >= LARGE_VALUE_BYTES {
                large_keys.push(key.to_vec());
            }
        });
    });
    let is_saver_behind = state.persistence.snapshots.is_behind_on_large_values();
    let mut notifier = state.observers.create_notifier(&mut frame.changes);
    let mut db = state.keyspace.open_db(
        client.database,
        &mut notifier,
        state.clock.get_unix_ms(),
        AccessOptions::default(),
    );
    large_keys.retain(|key| is_saver_behind || db.is_shared_with_snapshot(Key::new(key)));
    if !large_keys.is_empty() {
        state.key_locks.request_poll();
    }
    !large_keys.is_empty()
}

pub(super) fn wait_for_keys(
    state: &mut ServerState,
    client_index: ClientIndex,
    command: &RegisteredCommand,
    request: Request,
    cause: WaitCause,
) {
    let (is_starting_job, mut keys, mut needs_global_lock) =
        (cause == WaitCause::JobStart, Vec::new(), false);
    let purpose = if is_starting_job { LockPurpose::StartJob } else { LockPurpose::RunInline };
    state.clients[client_index].for_each_command(command, request, |command, request| {
        needs_global_lock |= command.requires_global_lock(request);
        command.keys.for_each_access(request, |key, access| {
            let queued_access = match access {
                KeyAccess::Write => QueuedAccess::Write,
                KeyAccess::Read if !has_key_conflict(state, client_index, key, access, purpose) => {
                    QueuedAccess::UnblockedRead
                }
                KeyAccess::Read if is_starting_job => QueuedAccess::JobRead,
                KeyAccess::Read => QueuedAccess::InlineRead,
            };
            keys.push((key.to_vec(), queued_access));
        });
    });
    let (client, waits_for_snapshot) = (&mut state.clients[client_index], cause == WaitCause::Snapshot);
    client.wait_reasons |= WaitReasons::KEY_LOCK;
    let waiter = LockWaiter {
        connection: client.connection,
        keys,
        needs_global_lock,
        is_starting_job,
        waits_for_snapshot,
    };
    state.key_locks.add_waiter(client_index, waiter);
}

/// Whether a snapshot, a failover or a full sync waits for a moment with no running task.
pub fn is_waiting_for_job_drain(state: &ServerState) -> bool {
    state.persistence.snapshots.is_waiting_to_start() || state.replication.is_waiting_for_job_drain()
}

/// Returns the monotonic time at which the drain next changes by itself.
pub fn update_job_drain(state: &mut ServerState) -> Option<u64> {
    if !has_key_locks(state) && !state.key_locks.is_draining() {
        return None;
    }
    let is_requested = is_waiting_for_job_drain(state);
    state.key_locks.update_drain(state.tasks.get_running_ids(), is_requested, state.clock.get_monotonic_ns())
}
