//! `WAIT` and `WAITAOF`: a client blocks, and its command is retried whenever the AOF or a replica advances.

use crate::command_api::{BlockRequest, EarlyExit, Timeout};
use crate::execution::ServerState;
use crate::execution::blocking::retry_blocked_command;
use crate::execution::effects::{flush_effects, send_to_replicas};
use crate::execution::frame::{CommandFrame, RequestSource};

/// The replication offset up to which the AOF is synced.
pub(super) fn get_durable_offset(state: &ServerState) -> Option<u64> {
    state.replication.acknowledgements.get_durable_offset().filter(|_| state.persistence.aof.is_complete())
}

/// Whether the AOF is synced up to the replication offset `offset`.
pub fn is_durable(state: &mut ServerState, offset: u64) -> bool {
    update_durable_offset(state);
    get_durable_offset(state) >= Some(offset)
}

/// Returns the result with which the handler blocks. The first call requests an AOF sync, acknowledgements or both.
pub fn wait_for_acknowledgements(
    state: &mut ServerState,
    frame: &CommandFrame,
    timeout: Timeout,
    needs_aof: bool,
    needs_replicas: bool,
) -> EarlyExit {
    let is_first_call = frame.source != RequestSource::Unblocked;
    state.replication.acknowledgements.add_waiter(frame.client_index, is_first_call && needs_replicas);
    if is_first_call && needs_aof {
        flush_effects(state);
        add_checkpoint(state, true);
        state.persistence.request_aof_sync();
    }
    EarlyExit::Block(Box::new(BlockRequest::for_acknowledgements(timeout)))
}

pub fn request_acknowledgements(state: &mut ServerState, frame: Option<&mut CommandFrame>) {
    send_to_replicas(state, frame, [&b"REPLCONF"[..], b"GETACK", b"*"].into_iter());
}

fn add_checkpoint(state: &mut ServerState, is_awaited: bool) {
    let (log_offset, replication_offset) =
        (state.persistence.aof.get_end_offset(), state.replication.history.get_offset());
    state.replication.acknowledgements.add_checkpoint(
        log_offset,
        replication_offset,
        is_awaited,
        state.clock.get_monotonic_ms(),
    );
}

fn update_durable_offset(state: &mut ServerState) {
    let Some(synced_offset) = state.persistence.get_synced_offset() else { return };
    if state.observers.effects.get_unflushed_bytes() == 0 {
        add_checkpoint(state, false);
    }
    state.replication.acknowledgements.record_log_sync(synced_offset);
}

pub(super) fn retry_waiters(state: &mut ServerState) {
    if state.replication.acknowledgements.take_pending_request() {
        request_acknowledgements(state, None);
    }
    update_durable_offset(state);
    for client_index in state.replication.acknowledgements.take_ready_waiters() {
        retry_blocked_command(state, client_index);
    }
}
