//! Keeps a write invisible until it is durable.
//!
//! Usually the journal takes an iteration's effects before any reply is sent, and nothing waits. Otherwise a barrier
//! holds the writer's reply, the pushes that the write causes, and the replies to reads of its keys.

use super::ServerState;
use super::frame::CommandFrame;
use crate::client::{ClientFlags, ReplyBarrier};
use crate::command_api::{KeyPositions, RegisteredCommand};
use crate::resp::Request;
use crate::table::Key;

/// Call this when an iteration starts, and after the effects have been flushed.
#[inline]
pub fn update_durable_offset(state: &mut ServerState) {
    let durable_offset = state.persistence.update_journal();
    state.observers.uncommitted_keys.release_keys(durable_offset);
}

/// Call this after each command's effects have been appended. Its reply starts `reply_offset` bytes into its client's
/// buffer.
#[inline(always)]
pub(super) fn hold_reply_until_durable(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    call: (&RegisteredCommand, Request),
    reply_offset: usize,
) {
    let end_offset =
        state.persistence.aof.get_end_offset() + state.observers.effects.get_unflushed_bytes() as u64;
    if !state.persistence.aof.try_reserve_journal(end_offset) {
        add_log_barriers(state, frame, call, reply_offset, end_offset);
    }
    if !frame.is_atomic() {
        frame.changes.changed_keys.clear();
    }
}

#[inline(never)]
fn add_log_barriers(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    (command, request): (&RegisteredCommand, Request),
    reply_offset: usize,
    end_offset: u64,
) {
    let observers = &mut state.observers;
    let keys = &observers.uncommitted_keys;
    let reads_undeclared_keys = command.is_on_data()
        && (matches!(command.keys.positions, KeyPositions::None) || command.requires_global_lock(request));
    if frame.has_written {
        // Also a write that changed nothing, since that may be the result of an earlier write.
        frame.require_log_offset(end_offset);
    } else if reads_undeclared_keys {
        frame.require_log_offset(keys.get_latest_offset());
    } else {
        command
            .keys
            .for_each_key(request, |key| frame.require_log_offset(keys.get_key_offset(Key::new(key).hash)));
    }
    // The reply to a transaction or a script waits as a whole.
    if frame.is_atomic() {
        return;
    }
    if !frame.changes.changed_keys.is_empty() {
        frame.require_log_offset(end_offset);
        observers.uncommitted_keys.add_keys(&frame.changes.changed_keys, end_offset);
        observers.flush_broadcasts();
    }
    let log_offset = std::mem::take(&mut frame.required_log_offset);
    if observers.uncommitted_keys.is_durable(log_offset) {
        return;
    }
    if !observers.pushes.is_empty() || frame.changes.post_actions.invalidates_all {
        observers.pushes.require_log_offset(log_offset);
    }
    const NO_REPLY: ClientFlags =
        ClientFlags::REPLY_OFF.union(ClientFlags::REPLY_SKIP).union(ClientFlags::PRIMARY);
    if let Some(client) = state.clients.get_mut(frame.client_index)
        && !client.flags.intersects(NO_REPLY)
    {
        client.replies.add_barrier(ReplyBarrier::LogOffset { reply_offset, log_offset });
    }
}
