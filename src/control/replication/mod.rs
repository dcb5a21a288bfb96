//! Connects the [replication state](crate::replication) to clients, the keyspace and the AOF.

pub mod acknowledgements;
pub mod full_sync;
pub mod primary_link;
pub mod replicas;
pub mod role;

use super::config::update_write_errors;
use crate::execution::ServerState;
use crate::execution::active_checks::{are_writes_paused, is_replica_aof_failing};
use crate::execution::effects::{reset_effect_stream, send_to_replicas};
use crate::execution::post_command::deliver_pushes;
use crate::replication::Replica;

const TICK_INTERVAL_MS: u64 = 1000;

/// Call this after the iteration's effects have been flushed. Returns the monotonic time at which there is more to do.
#[inline]
pub fn poll_replication(state: &mut ServerState) -> Option<u64> {
    if state.replication.is_idle() {
        None
    } else {
        Some(poll_active_replication(state).saturating_mul(1_000_000))
    }
}

fn poll_active_replication(state: &mut ServerState) -> u64 {
    let now_ms = state.clock.get_monotonic_ms();
    let is_tick = now_ms >= state.replication.timers.tick_ms + TICK_INTERVAL_MS;
    if is_tick {
        run_periodic_checks(state, now_ms);
    }
    let failover_ms = role::poll_failover(state);
    primary_link::record_applied_commands(state);
    acknowledgements::retry_waiters(state);
    primary_link::poll_link(state);
    // A replica that applies nothing must not count towards `min-replicas-to-write`.
    let (can_acknowledge, durable_offset) =
        (!is_replica_aof_failing(state), acknowledgements::get_durable_offset(state));
    if let Some(link) = state.replication.primary_link.as_mut().filter(|_| can_acknowledge) {
        link.send_acknowledgement(state.replication.history.get_offset(), durable_offset, is_tick);
    }
    full_sync::forward_rdb_chunks(state);
    replicas::feed_replicas(state);
    let needed_offsets = state.replication.replicas.iter().filter_map(Replica::get_needed_offset);
    state.replication.history.trim_backlog(
        state.config.repl_backlog_size,
        needed_offsets,
        &mut state.observers.freer,
    );
    deliver_pushes(state);
    let next_tick_ms = state.replication.timers.tick_ms + TICK_INTERVAL_MS;
    if primary_link::has_ready_message(state) {
        now_ms
    } else {
        failover_ms.map_or(next_tick_ms, |due_ms| due_ms.min(next_tick_ms))
    }
}

fn run_periodic_checks(state: &mut ServerState, now_ms: u64) {
    let (replication, config) = (&mut state.replication, &state.config);
    replication.timers.tick_ms = now_ms;
    if !replication.replicas.is_empty() || !replication.is_primary() {
        replication.timers.backlog_used_ms = now_ms;
    }
    let (ping_period_ms, backlog_ttl_ms) =
        (config.repl_ping_replica_period * 1000, config.repl_backlog_ttl * 1000);
    if backlog_ttl_ms > 0
        && now_ms - replication.timers.backlog_used_ms > backlog_ttl_ms
        && replication.history.get_backlog().is_some()
    {
        log::info!("Dropping the replication backlog, which no replica has used for repl-backlog-ttl");
        replication.history.discard_history(&mut state.random, &mut state.observers.freer);
        reset_effect_stream(state);
    }
    // During a pause the offset must not advance, so that a replica can reach it.
    let is_ping_due =
        now_ms >= state.replication.timers.ping_ms + ping_period_ms && !are_writes_paused(state);
    if is_ping_due && !state.replication.replicas.is_empty() {
        state.replication.timers.ping_ms = now_ms;
        send_to_replicas(state, None, [&b"PING"[..]].into_iter());
    }
    replicas::check_replica_timeouts(state);
    update_write_errors(state);
}
