//! Stops the server: a final dump if the settings call for one, and then a wait for the replicas.

use super::pause::{end_pause, pause_for_shutdown};
use super::replication::acknowledgements::request_acknowledgements;
use super::replication::full_sync::abort_all_full_syncs;
use crate::execution::ServerState;
use crate::execution::lifecycle::ShutdownPhase;
use crate::persistence::SnapshotKind;

/// `saves` overrides the save points. Returns whether the shutdown waits for a dump.
pub fn begin_shutdown(state: &mut ServerState, saves: Option<bool>, is_forced: bool) -> bool {
    let ServerState { lifecycle, persistence, config, .. } = state;
    if lifecycle.is_shutdown_confirmed() {
        return false;
    }
    // Only a dump can preserve the writes that an incomplete AOF lacks.
    let saves =
        saves.unwrap_or(!config.save.is_empty() || config.appendonly && !persistence.aof.is_complete());
    if !saves || !persistence.has_storage() || persistence.is_loading() {
        lifecycle.shutdown = ShutdownPhase::Confirmed;
        return false;
    }
    lifecycle.shutdown = ShutdownPhase::Saving { is_forced };
    persistence.snapshots.request_snapshot(SnapshotKind::Dump);
    pause_for_shutdown(state);
    abort_all_full_syncs(state);
    true
}

/// Call this after a dump that started during the shutdown.
pub(super) fn handle_shutdown_dump(state: &mut ServerState, has_succeeded: bool) {
    let ShutdownPhase::Saving { is_forced } = state.lifecycle.shutdown else { return };
    if has_succeeded || is_forced {
        state.lifecycle.shutdown = ShutdownPhase::Confirmed;
    } else {
        log::warn!("Not stopping, since that would lose data. SHUTDOWN NOSAVE stops without a snapshot");
        abort_shutdown(state);
    }
}

pub fn abort_shutdown(state: &mut ServerState) {
    (state.lifecycle.shutdown, state.lifecycle.skips_replica_wait) = (ShutdownPhase::NotRequested, false);
    state.run_queue.request_iteration();
    end_pause(state);
}

/// Returns whether this iteration is the last. Replicas that are behind get `shutdown-timeout` to catch up.
#[inline]
pub fn poll_shutdown(state: &mut ServerState) -> bool {
    state.lifecycle.is_shutdown_confirmed()
        && (state.lifecycle.skips_replica_wait || !wait_for_replicas(state))
}

/// Returns whether the wait continues.
fn wait_for_replicas(state: &mut ServerState) -> bool {
    let (now_ms, offset) = (state.clock.get_monotonic_ms(), state.replication.history.get_offset());
    if !state.replication.replicas.iter().any(|replica| replica.is_behind(offset)) {
        return false;
    }
    let deadline_ms = match state.lifecycle.shutdown {
        ShutdownPhase::WaitingForReplicas { deadline_ms } => deadline_ms,
        _ => {
            log::info!("Waiting for the replicas to catch up");
            pause_for_shutdown(state);
            abort_all_full_syncs(state);
            request_acknowledgements(state, None);
            now_ms + state.config.shutdown_timeout * 1000
        }
    };
    state.lifecycle.shutdown = ShutdownPhase::WaitingForReplicas { deadline_ms };
    if now_ms >= deadline_ms {
        log::warn!("Stopping before every replica has caught up");
    }
    now_ms < deadline_ms
}
