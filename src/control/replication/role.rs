//! Changes between primary and replica, by `REPLICAOF` or by `FAILOVER`.

use super::acknowledgements::request_acknowledgements;
use super::primary_link::close_link;
use crate::background::FreeJob;
use crate::command_api::CommandError;
use crate::command_api::flags::READ_ONLY;
use crate::config::Endpoint;
use crate::control::config::update_write_errors;
use crate::control::pause::release_paused_clients;
use crate::execution::ServerState;
use crate::execution::active_checks::update_expiry_mode;
use crate::execution::blocking::unblock_client;
use crate::execution::effects::{flush_effects, reset_effect_stream};
use crate::execution::frame::CommandFrame;
use crate::execution::primary_errors::disconnect_replicas;
use crate::replication::{Failover, FailoverStep, PrimaryLink, generate_id};

/// Makes this server a replica of `primary`, or with `None` a primary. No job may be running.
pub fn set_primary(state: &mut ServerState, primary: Option<Endpoint>) {
    flush_effects(state);
    close_link(state);
    disconnect_replicas(state, |_| true);
    state.config.replicaof = primary;
    state.config.apply_to_log();
    if let Some(primary) = &state.config.replicaof {
        log::info!("Now a replica of {primary}");
        state.replication.primary_link = Some(PrimaryLink::new(state.clock.get_monotonic_ms()));
        disconnect_blocked_clients(state);
    } else {
        log::info!("Now a primary");
        state.observers.freer.submit(FreeJob::from_contents(state.keyspace.take_local_keys()));
        state.replication.history.shift_replication_id(generate_id(&mut state.random));
    }
    reset_effect_stream(state);
    update_write_errors(state);
    update_expiry_mode(state);
}

/// On a replica only a blocked read can ever be served.
fn disconnect_blocked_clients(state: &mut ServerState) {
    const ERROR: CommandError = CommandError::new(
        "UNBLOCKED force unblock from blocking operation, instance state changed (master -> replica?)",
    );
    let blocked_clients =
        state.observers.blocked_clients.list_clients().filter(|(_, command)| !command.has_flag(READ_ONLY));
    for (client_index, _) in blocked_clients.collect::<Vec<_>>() {
        unblock_client(state, client_index, Some(ERROR));
        state.clients.close_client(client_index);
    }
}

pub fn begin_failover(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    failover: Failover,
) -> Result<(), CommandError> {
    state.replication.begin_failover(failover)?;
    log::info!("Pausing writes for a failover");
    request_acknowledgements(state, Some(frame));
    Ok(())
}

/// Returns the failover's deadline in monotonic milliseconds, while it waits for a replica.
pub fn poll_failover(state: &mut ServerState) -> Option<u64> {
    match state.replication.get_failover_step(state.clock.get_monotonic_ms())? {
        FailoverStep::Wait { deadline_ms } => return deadline_ms,
        FailoverStep::Promote(successor) if state.tasks.is_empty() => set_primary(state, Some(successor)),
        FailoverStep::Promote(_) => {}
        FailoverStep::TimeOut => abort_failover(state, "no replica caught up in time"),
    }
    None
}

pub fn abort_failover(state: &mut ServerState, reason: &str) {
    log::warn!("The failover is aborted: {reason}");
    if !state.replication.is_primary() {
        set_primary(state, None);
    }
    end_failover(state);
}

pub(super) fn end_failover(state: &mut ServerState) {
    if state.replication.failover.take().is_some() {
        release_paused_clients(state);
    }
}
