//! Keeps the dataset within `maxmemory`.

use super::ServerState;
use super::active_checks::are_writes_paused;
use super::slowlog::record_latency_event;
use crate::observers::ChangeContext;
use crate::replication::ReplicaState;
use crate::resp::get_partial_request_bytes;

/// A slice of eviction ends after this time, or this many steps.
const SLICE_NS: u64 = 100_000;
const MAX_STEPS_PER_SLICE: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionStatus {
    WithinLimit,
    /// Eviction has not yet freed as much as the latest writes added.
    InProgress,
    /// Memory is above the limit, and nothing can be evicted.
    OutOfMemory,
}

#[derive(Default)]
pub struct EvictionState {
    /// While memory falls to a limit that was lowered: its minimum since then. Writers run as long as they stay below it.
    ceiling_bytes: usize,
}

/// Call this after `maxmemory` may have changed.
pub fn reset_memory_ceiling(state: &mut ServerState) {
    state.eviction.ceiling_bytes = get_counted_bytes(state);
}

/// The memory that counts towards `maxmemory`. Buffers, temporary memory, tracking tables and pending frees do not.
pub fn get_counted_bytes(state: &ServerState) -> usize {
    let ServerState { observers, persistence, replication, .. } = state;
    let disk_bytes = persistence.get_unwritten_bytes() as usize
        + observers.effects.get_unflushed_bytes()
        + persistence.snapshots.get_backlog_bytes();
    let full_sync_bytes = replication.full_sync.as_ref().map_or(0, |full_sync| {
        let receivers = replication.replicas.list_in_state(ReplicaState::ReceivingRdb);
        let unsent_bytes =
            receivers.map(|replica| state.clients[replica.client_index].replies.get_unsent_bytes());
        unsent_bytes.fold(full_sync.get_buffered_bytes(), usize::max)
    });
    let client_bytes = state.client_memory.get_uncounted_bytes()
        + state.buffer_pool.get_allocated_bytes()
        + observers.key_scans.get_allocated_bytes();
    let script_bytes = state.scripts.get_used_bytes() + state.scripts.libraries.get_used_bytes();
    let replication_bytes = replication.history.get_backlog_bytes() + full_sync_bytes;
    // Other threads change these while the total is read, so the larger of two readings counts.
    let get_transient_bytes = || {
        state.tasks.get_temporary_bytes()
            + (get_partial_request_bytes() + observers.freer.get_pending_bytes()) as isize
    };
    let (transient_bytes, used_bytes) = (get_transient_bytes(), (state.process.get_used_bytes)());
    used_bytes.saturating_sub_signed(transient_bytes.max(get_transient_bytes())).saturating_sub(
        observers.tracker.get_table_bytes() + disk_bytes + replication_bytes + client_bytes + script_bytes,
    )
}

/// A cheap upper bound: if this is false, nothing needs evicting. A replica keeps whatever its primary has.
#[inline]
pub(super) fn is_over_maxmemory(state: &ServerState) -> bool {
    state.config.maxmemory > 0
        && (state.process.get_used_bytes)() > state.config.maxmemory
        && state.replication.is_primary()
}

/// Evicts for at most one slice, and adds its duration to `spent_ns`.
pub(super) fn evict_keys(
    state: &mut ServerState,
    changes: &mut ChangeContext,
    spent_ns: &mut u64,
) -> EvictionStatus {
    let (start_ns, limit_bytes) = (state.clock.read_monotonic_ns(), state.config.maxmemory);
    let (mut counted_bytes, mut elapsed_ns) = (get_counted_bytes(state), 0);
    for step in 1..=MAX_STEPS_PER_SLICE {
        if counted_bytes <= limit_bytes || elapsed_ns >= SLICE_NS {
            break;
        }
        let now_ms = state.clock.get_unix_ms();
        if are_writes_paused(state)
            || !state.keyspace.run_eviction_step(&mut state.observers.create_notifier(changes), now_ms)
        {
            return EvictionStatus::OutOfMemory;
        }
        counted_bytes = get_counted_bytes(state);
        if step % 8 == 0 || counted_bytes <= limit_bytes {
            elapsed_ns = state.clock.read_monotonic_ns() - start_ns;
        }
    }
    *spent_ns += elapsed_ns;
    record_latency_event(state, "eviction-cycle", elapsed_ns);
    let ceiling_bytes = state.eviction.ceiling_bytes;
    state.eviction.ceiling_bytes = ceiling_bytes.min(counted_bytes);
    if counted_bytes <= limit_bytes.max(ceiling_bytes) {
        EvictionStatus::WithinLimit
    } else {
        EvictionStatus::InProgress
    }
}

/// Evicts without a command that needs it. Returns whether there is more to evict.
pub fn evict_in_background(state: &mut ServerState) -> bool {
    if !is_over_maxmemory(state) {
        state.eviction.ceiling_bytes = 0;
        return false;
    }
    evict_keys(state, &mut ChangeContext::default(), &mut 0) != EvictionStatus::OutOfMemory
        && get_counted_bytes(state) > state.config.maxmemory
}
