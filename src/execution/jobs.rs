//! Starts and finishes slow commands, on the core thread.
//!
//! A command whose [cost](Cost) reaches the threshold becomes a task. Its keys are locked, their values are moved to or
//! shared with a [worker](super::worker), and a barrier holds the position of its reply. When the worker is done, its
//! changes pass through the keyspace's write API here.

use std::collections::BTreeMap;

use super::ServerState;
use super::active_checks::update_active_checks;
use super::admission::{WaitCause, suspend_client};
use super::dispatch::{Timing, finish_command, write_command_error};
use super::frame::{CommandFrame, RequestSource};
use super::key_locks::LockPurpose;
use super::locking::has_lock_conflict;
use super::tasks::{KeyLock, Task};
use super::tracking::create_tracking_context;
use super::worker::{JobInput, JobKey, JobResult};
use crate::background::FreeJob;
use crate::command_api::flags::{ANY_DATABASE, WRITE};
use crate::command_api::{Cost, ExecutionBudget, IoJob, KeyAccess, RegisteredCommand};
use crate::keyspace::{AccessOptions, KeyspaceObserver};
use crate::resp::{Batch, Request};
use crate::table::Key;
use crate::transport::ClientIndex;

pub(super) enum JobKind {
    /// With `has_read_keys`, the handler has already looked up its keys on the core thread.
    Command {
        has_read_keys: bool,
    },
    Io(IoJob),
}

/// Whether the declaration shows, before the handler runs, that `request` is too slow for the core thread.
pub(super) fn exceeds_offload_threshold(
    state: &ServerState,
    frame: &mut CommandFrame,
    command: &RegisteredCommand,
    request: Request,
) -> bool {
    let Cost::ValueSize { ns_per_kb } = command.cost else {
        return request.is_large()
            && command.estimate_request_cost_ns(request) > frame.budget.get_offload_threshold_ns();
    };
    let (database, mut size_bytes) =
        (&state.keyspace.get_databases()[state.clients[frame.client_index].database], 0);
    command.keys.for_each_key(request, |key| size_bytes += database.get_value_bytes(Key::new(key)));
    frame.budget.charge_cost(size_bytes * ns_per_kb / 1024).is_err()
}

/// Returns false if the job cannot start yet, in which case the client waits.
pub(super) fn start_job(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &'static RegisteredCommand,
    request: Request,
    kind: JobKind,
) -> bool {
    if has_lock_conflict(state, frame.client_index, command, request, LockPurpose::StartJob) {
        suspend_client(state, frame, command, request, WaitCause::JobStart);
        return false;
    }
    if let JobKind::Command { has_read_keys } = kind {
        record_reads(state, frame, command, request, has_read_keys);
    }
    let (client, now_ms) = (&mut state.clients[frame.client_index], state.clock.get_unix_ms());
    let (database, access, protocol) = (client.database, client.access, client.replies.buffer.protocol);
    client.wait_for_job(client.replies.buffer.get_position());
    let databases =
        if command.has_flag(ANY_DATABASE) { 0..state.config.databases } else { database..database + 1 };
    let (task_id, task) = state.tasks.add_task(Task {
        command,
        request: Batch::from_request(request),
        connection: client.connection,
        database,
        is_replayed: access.is_replayed,
        locks: list_locks(command, request, databases),
    });
    let mut notifier = state.observers.create_notifier(&mut frame.changes);
    let export_value = |KeyLock { database, key, access: lock }: &KeyLock| {
        let (hashed_key, is_exclusive) = (Key::new(key), *lock == KeyAccess::Write);
        let mut db = state.keyspace.open_db(*database, &mut notifier, now_ms, access);
        let value =
            db.peek_entry(hashed_key).is_some().then(|| db.export_value(hashed_key, is_exclusive)).flatten();
        state.key_locks.acquire_lock(hashed_key, *lock, *database, task_id);
        JobKey { database: *database, key: key.clone(), is_exclusive, value, has_changed: false }
    };
    let keys = task.locks.iter().map(export_value).collect();
    update_active_checks(state);
    match kind {
        JobKind::Io(job) => state.tasks.submit_job(task_id, move || JobResult::from_io_job(job, protocol)),
        _ if matches!(command.cost, Cost::KeyScan) => {
            state.observers.key_scans.start_scan(task_id, database, request.get_arg(1), now_ms, protocol);
        }
        _ => {
            let defers_expired_deletion = state.keyspace.defers_expired_deletion;
            // A replica exports hashes with their expired fields, and a worker cannot delete those.
            let ignores_expiry = access.ignore_expiry || defers_expired_deletion && command.has_flag(WRITE);
            let input = JobInput {
                command,
                request: Batch::from_request(request),
                database,
                keys,
                now_ms,
                defers_expired_deletion,
                access: AccessOptions {
                    ignore_expiry: ignores_expiry,
                    is_replayed: access.is_replayed,
                    ..AccessOptions::default()
                },
                protocol,
                config: state.config.clone(),
                seed: state.random.u64(..),
                records_effects: state.observers.effects.is_enabled(),
            };
            state.tasks.submit_job(task_id, move || input.run_job());
        }
    }
    true
}

/// A worker has no statistics and no tracking, so the core thread records the job's reads.
fn record_reads(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &RegisteredCommand,
    request: Request,
    has_read_keys: bool,
) {
    let client = &state.clients[frame.client_index];
    frame.changes.tracking = create_tracking_context(client, command, request);
    let access = AccessOptions { is_tracked: frame.changes.tracking.reader.is_some(), ..client.access };
    if !has_read_keys || access.is_tracked {
        let mut notifier = state.observers.create_notifier(&mut frame.changes);
        let mut db =
            state.keyspace.open_db(client.database, &mut notifier, state.clock.get_unix_ms(), access);
        command.keys.for_each_access(request, |key, lock| match lock {
            KeyAccess::Read if !has_read_keys => _ = db.read_entry(Key::new(key)),
            _ => _ = db.peek_entry(Key::new(key)),
        });
    }
    frame.changes.tracking = Default::default();
}

/// One lock for each key and database, sorted by database and then by key. A key that is read and written is written.
fn list_locks(
    command: &RegisteredCommand,
    request: Request,
    databases: std::ops::Range<usize>,
) -> Vec<KeyLock> {
    let mut accesses = BTreeMap::new();
    command.keys.for_each_access(request, |key, access| {
        accesses
            .entry(key)
            .and_modify(|strongest: &mut KeyAccess| *strongest = access.max(*strongest))
            .or_insert(access);
    });
    let list_for_database =
        |database| accesses.iter().map(move |(key, &access)| KeyLock { database, key: key.to_vec(), access });
    databases.flat_map(list_for_database).collect()
}

fn take_task_result(state: &mut ServerState) -> Option<(u64, JobResult)> {
    state.tasks.take_result().or_else(|| {
        let scan = state.observers.key_scans.take_finished()?;
        Some((
            scan.task_id,
            JobResult { reply: scan.reply, duration_ns: scan.duration_ns, ..JobResult::default() },
        ))
    })
}

/// Returns whether a task had a result.
#[inline]
pub fn finish_next_task(state: &mut ServerState) -> bool {
    !state.tasks.is_empty()
        && take_task_result(state).map(|(task_id, result)| finish_task(state, task_id, result)).is_some()
}

/// For a script that needs a locked key that it did not declare. The core thread waits, which cannot deadlock because no
/// job waits for it. The task counts as earlier than the script, which has accessed none of its keys.
#[cold]
pub(super) fn finish_conflicting_tasks(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &RegisteredCommand,
    request: Request,
) {
    while has_lock_conflict(state, frame.client_index, command, request, LockPurpose::Overtake) {
        let (task_id, result) = match take_task_result(state) {
            Some(finished) => finished,
            None if state.observers.key_scans.run_slice(&state.keyspace, &state.clock) => continue,
            None => state.tasks.wait_for_result(),
        };
        finish_task(state, task_id, result);
        // No other client may run before the script ends, not even one that is blocked on the task's keys.
        frame.changes.post_actions.is_pending = true;
        state.key_locks.request_poll();
        state.run_queue.request_iteration();
    }
}

/// The task has its own frame, so its effects do not depend on a script that is waiting for it.
fn finish_task(state: &mut ServerState, task_id: u64, mut result: JobResult) {
    let Task { command, request, connection, database, is_replayed, locks } =
        state.tasks.remove_task(task_id, &result);
    let (request, now_ms) = (request.get(0), state.clock.get_unix_ms());
    let client_index = state.clients.find_by_connection(connection).unwrap_or(ClientIndex::NONE);
    let frame = &mut CommandFrame::new(client_index, RequestSource::Client, ExecutionBudget::INLINE);
    frame.effects = result.effects;
    // The stream may have been enabled since the job started.
    frame.effects.set_enabled(state.observers.effects.is_enabled());
    if let Some(client) = state.clients.get(client_index) {
        frame.changes.tracking = create_tracking_context(client, command, request);
    }

    let mut notifier = state.observers.create_notifier(&mut frame.changes);
    for JobKey { database, key, value, has_changed, .. } in result.exclusive_keys {
        let access = AccessOptions { is_replayed, ..AccessOptions::default() };
        state.keyspace.open_db(database, &mut notifier, now_ms, access).import_value(
            Key::new(&key),
            value,
            has_changed,
        );
    }
    for KeyLock { database, key, access } in &locks {
        if state.key_locks.release_lock(Key::new(key), *access, *database, task_id)
            && *access == KeyAccess::Read
        {
            state
                .keyspace
                .open_db(*database, &mut notifier, now_ms, AccessOptions::default())
                .unlock_entry(Key::new(key));
        }
    }
    result.events.into_iter().for_each(|(database, key, event)| notifier.on_event(database, &key, event));
    update_active_checks(state);

    if let Some(error) = &result.error {
        write_command_error(state, frame, (command, request), error, Some(&mut result.reply));
    }
    let has_client = client_index != ClientIndex::NONE;
    let reply_offset =
        if has_client { state.clients.mark_dirty(client_index).finish_job(&mut result.reply) } else { 0 };
    finish_command(
        state,
        frame,
        (command, request),
        database,
        reply_offset,
        Timing::Task { duration_ns: result.duration_ns },
    );
    if let Some(client) = state.clients.get_mut(client_index) {
        client.start_send_timer(state.clock.get_monotonic_ns(), &mut state.stats.stages);
        state.client_memory.update_usage(client);
    }
    if result.reply.get_size_bytes() > 0 {
        state.observers.freer.submit(FreeJob {
            size_bytes: result.reply.get_allocated_bytes(),
            ..FreeJob::from_contents(result.reply)
        });
    }
}
