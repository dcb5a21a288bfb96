//! Installs the loaded dataset, handles the reports of the disk threads, and releases the writers that waited for them.

use super::config::{apply_config, update_write_errors};
use super::replication::full_sync::is_replica_behind;
use super::snapshots::{finish_snapshot, start_requested_snapshot};
use crate::client::WaitReasons;
use crate::execution::ServerState;
use crate::execution::active_checks::is_replica_aof_failing;
use crate::execution::durability::update_durable_offset;
use crate::execution::effects::{flush_effects, reset_effect_stream};
use crate::script::{Libraries, LoadLimits};
use crate::storage::{RecoveredState, StorageEvent};

pub fn finish_loading(state: &mut ServerState, recovered: RecoveredState) {
    let RecoveredState { keyspace, functions, scripts, metadata, offset, aof_file, is_ahead_of_dump } =
        recovered;
    let key_count = keyspace.get_databases().iter().map(|database| database.len()).sum();
    if key_count > 0 {
        log::info!(
            "Loaded {key_count} keys in {} ms",
            state.clock.get_monotonic_ms() - state.identity.start_ms
        );
    }
    state.keyspace = keyspace;
    state.scripts.libraries =
        Libraries::from_sources(&functions, LoadLimits::UNLIMITED).expect("the loader has compiled them");
    // A script that exceeds `lua-memory-limit` is left for its client to load again.
    scripts
        .iter()
        .for_each(|source| _ = state.scripts.load_script(source, true, state.config.lua_memory_limit));
    state.observers.change_count += u64::from(is_ahead_of_dump);
    state.persistence.snapshots.record_load(key_count, state.clock.get_unix_ms());
    state.persistence.finish_loading(metadata, offset, aof_file);
    reset_effect_stream(state);
    apply_config(state);
}

/// Runs one slice of the persistence work. Returns the monotonic time at which there is more.
pub fn poll_persistence(state: &mut ServerState) -> Option<u64> {
    while let Some(report) = state.persistence.take_report() {
        // An error may close the journal, in which these effects have reserved space.
        flush_effects(state);
        match report {
            StorageEvent::JournalCreated(journal) => state.persistence.aof.set_journal(journal),
            StorageEvent::AofWriteError(reason) => state.persistence.aof.set_write_error(reason),
            StorageEvent::AofInvalidated(reason) => state.persistence.aof.set_corrupted(reason),
            StorageEvent::SaveFinished(result) => finish_snapshot(state, &result),
        }
        update_write_errors(state);
        update_durable_offset(state);
    }
    if !state.persistence.has_storage() || state.persistence.is_loading() {
        return None;
    }
    if !state.config.appendonly {
        close_aof(state, false);
    }
    let (change_count, now_ms) = (state.observers.change_count, state.clock.get_monotonic_ms());
    let due_ms = state.persistence.schedule_snapshots(&state.config, change_count, now_ms);
    start_requested_snapshot(state);
    let is_replica_behind = is_replica_behind(state);
    let ServerState { persistence, keyspace, tasks, clock, .. } = state;
    let slice_ns = persistence.snapshots.run_slice(
        keyspace,
        tasks.get_workers(),
        clock,
        change_count,
        is_replica_behind,
    );
    slice_ns.or(due_ms.map(|due_ms| due_ms.saturating_mul(1_000_000)))
}

/// Does nothing unless the AOF is open. With `is_outdated`, the dataset is about to be replaced.
#[inline]
pub(super) fn close_aof(state: &mut ServerState, is_outdated: bool) {
    if state.persistence.aof.is_open() {
        flush_effects(state);
        state.persistence.close_aof(is_outdated);
        reset_effect_stream(state);
        update_write_errors(state);
    }
}

/// Call this after the effects have been flushed.
#[inline]
pub fn release_disk_waiters(state: &mut ServerState) {
    state.persistence.update_congestion(&state.config, state.replication.is_primary());
    if !state.persistence.is_congested() && !is_replica_aof_failing(state) {
        for connection in state.persistence.take_waiting_writers() {
            if let Some(client_index) = state.clients.find_by_connection(connection) {
                state.clients.mark_dirty(client_index).wait_reasons -= WaitReasons::DISK;
            }
        }
    }
}
