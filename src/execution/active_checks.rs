//! A summary of the server-wide conditions that [admission](super::admission) tests, so that the hot path can skip it.

use super::ServerState;
use super::eviction::is_over_maxmemory;
use super::locking::has_key_locks;
use crate::command_api::RegisteredCommand;
use crate::command_api::flags::{DENY_OOM, MAY_REPLICATE, MAY_WRITE, READ_ONLY};

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq)]
    pub struct ActiveChecks: u16 {
        const MAXMEMORY = 1;
        const WRITE_ERROR = 1 << 1;
        const DISK_CONGESTION = 1 << 2;
        const SNAPSHOT = 1 << 3;
        const PAUSE = 1 << 4;
        const MONITOR = 1 << 5;
        const KEY_LOCKS = 1 << 6;
        const STALE_REPLICA = 1 << 7;
        const LOADING = 1 << 8;
        /// Hash fields are past their expiry time, and active expiry has not reached them.
        const EXPIRED_FIELDS = 1 << 9;
    }
}

/// The conditions that cannot affect a read.
const WRITE_CHECKS: ActiveChecks = ActiveChecks::MAXMEMORY
    .union(ActiveChecks::WRITE_ERROR)
    .union(ActiveChecks::DISK_CONGESTION)
    .union(ActiveChecks::SNAPSHOT);

/// Whether no server-wide condition can affect `command`.
#[inline(always)]
pub fn can_skip_admission(state: &ServerState, command: &RegisteredCommand) -> bool {
    let checks = state.active_checks;
    checks.is_empty()
        || WRITE_CHECKS.contains(checks) && command.flags & (READ_ONLY | MAY_REPLICATE) == READ_ONLY
        || checks == ActiveChecks::MAXMEMORY
            && !(command.has_flag(DENY_OOM | MAY_WRITE) && is_over_maxmemory(state))
}

/// This runs at the start of each iteration and after each top-level server command. Other code that activates a
/// condition while requests run must call it too.
#[inline]
pub fn update_active_checks(state: &mut ServerState) {
    let (persistence, mut checks) = (&state.persistence, state.active_checks & ActiveChecks::EXPIRED_FIELDS);
    checks.set(ActiveChecks::MAXMEMORY, state.config.maxmemory > 0);
    checks.set(
        ActiveChecks::WRITE_ERROR,
        persistence.get_write_error().or(state.replication.get_write_error()).is_some(),
    );
    checks.set(ActiveChecks::DISK_CONGESTION, persistence.is_congested());
    checks.set(ActiveChecks::SNAPSHOT, persistence.snapshots.is_any_running());
    checks.set(ActiveChecks::PAUSE, are_writes_paused(state));
    checks.set(ActiveChecks::MONITOR, !state.monitors.is_empty());
    checks.set(ActiveChecks::KEY_LOCKS, has_key_locks(state));
    checks.set(ActiveChecks::STALE_REPLICA, rejects_stale_reads(state));
    checks.set(ActiveChecks::LOADING, persistence.is_loading());
    state.active_checks = checks;
}

/// During a pause the replication offset must not move, so that a successor can reach it. So, as on a replica, expired
/// keys are only hidden. A transaction does not call this, so a pause that it requests begins after it.
#[inline]
pub fn update_expiry_mode(state: &mut ServerState) {
    state.keyspace.defers_expired_deletion = are_writes_paused(state) || !state.replication.is_primary();
}

#[inline]
pub fn are_writes_paused(state: &ServerState) -> bool {
    state.lifecycle.pause.is_some() || state.replication.failover.is_some()
}

/// A replica cannot reject its primary's commands, so they wait until its AOF works again.
#[inline]
pub fn is_replica_aof_failing(state: &ServerState) -> bool {
    !state.replication.is_primary() && state.persistence.aof.get_error_message().is_some()
}

#[inline]
pub fn rejects_stale_reads(state: &ServerState) -> bool {
    !state.config.replica_serve_stale_data
        && state
            .replication
            .primary_link
            .as_ref()
            .is_some_and(|link| !link.is_up() || is_replica_aof_failing(state))
}
