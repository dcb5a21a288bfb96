//! Passes the settings to the subsystems that derive state from them.

use crate::execution::ServerState;
use crate::execution::active_checks::update_active_checks;
use crate::execution::eviction::reset_memory_ceiling;
use crate::replication::LinkCommand;
use crate::sys::memory;

/// Call this after `state.config` has changed. An AOF that has been turned on or off follows during maintenance.
pub fn apply_config(state: &mut ServerState) {
    let ServerState { config, observers, .. } = state;
    let host_memory_bytes =
        state.process.memory_limit_bytes.unwrap_or(usize::MAX).min(memory::get_system_bytes());
    state.client_memory.set_limit(config.maxmemory_clients.to_bytes(config.maxmemory, host_memory_bytes));
    state.persistence.set_fsync_policy(config.appendfsync);
    state.keyspace.set_eviction_policy(config.maxmemory_policy, config.lfu_log_factor, config.lfu_decay_time);
    state.slow_log.apply_config(config);
    state.outbound.settings = Some((&*config).into());
    observers.pubsub.set_event_flags(config.notify_keyspace_events);
    observers.tracker.max_missing_keys = config.tracking_table_max_keys;
    if let Some(link) = &state.replication.primary_link {
        link.send_command(LinkCommand::Configure(Box::new(config.clone())));
    }
    update_write_errors(state);
    reset_memory_ceiling(state);
}

/// Call this after a change to the settings, the role, the replicas or the health of the disk.
pub(super) fn update_write_errors(state: &mut ServerState) {
    state.persistence.update_write_error(&state.config);
    state.replication.update_write_error(&state.config, state.clock.get_monotonic_ms());
    update_active_checks(state);
}
