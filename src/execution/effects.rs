//! Moves the effect stream to the AOF and the replication backlog.

use super::ServerState;
use super::durability::update_durable_offset;
use super::frame::CommandFrame;
use crate::resp::{CHUNK_BYTES, Chunk, ReplyBuffer};

fn has_effect_consumers(state: &ServerState) -> bool {
    state.persistence.aof.is_open() || state.replication.is_recording_effects()
}

/// Call this after the AOF or the backlog has started or stopped. The effects from before must have been flushed.
pub fn reset_effect_stream(state: &mut ServerState) {
    state.observers.effects.reset_stream(has_effect_consumers(state));
    update_durable_offset(state);
}

pub fn flush_effects(state: &mut ServerState) {
    let size_bytes = state.observers.effects.get_unflushed_bytes();
    // A stream with no consumer is one that a test reads.
    if size_bytes == 0 || !has_effect_consumers(state) {
        return;
    }
    let ServerState { observers, replication, persistence, buffer_pool, .. } = state;
    let end_offset = persistence.aof.get_end_offset() + size_bytes as u64;
    while let Some(chunk) = observers.effects.take_chunk() {
        // A replica's history is what its primary sent.
        match if replication.is_primary() { replication.history.append_chunk(chunk) } else { chunk } {
            chunk if persistence.aof.is_open() && !chunk.is_empty() => {
                persistence.append_to_aof(chunk, end_offset)
            }
            Chunk::Owned(buffer) => buffer_pool.put(buffer),
            Chunk::Shared(_) => {}
        }
    }
    // The next iteration probably produces about as much.
    observers.effects.reserve_capacity(size_bytes.min(CHUNK_BYTES));
    update_durable_offset(state);
}

/// Sends replicas a command that changes no data, and so does not go to the AOF.
pub fn send_to_replicas<'a>(
    state: &mut ServerState,
    frame: Option<&mut CommandFrame>,
    args: impl ExactSizeIterator<Item = &'a [u8]>,
) {
    if !state.replication.is_recording_effects() {
        return;
    }
    if let Some(section) = frame.and_then(|frame| frame.atomic_section.as_mut()) {
        return section.replica_only_commands.write_bulk_array(args);
    }
    let mut commands = ReplyBuffer::default();
    commands.acquire_buffer(&mut state.buffer_pool);
    commands.write_bulk_array(args);
    append_to_history(state, &mut commands);
}

/// Appends the effects of the frame's atomic section so far, as one transaction.
pub fn commit_effects(state: &mut ServerState, frame: &mut CommandFrame) {
    let (Some(section), Some(transaction)) = (&mut frame.atomic_section, frame.changes.transaction.take())
    else {
        return;
    };
    if !section.is_abandoned {
        state.observers.effects.commit_transaction(transaction);
        if section.replica_only_commands.get_size_bytes() > 0 {
            append_to_history(state, &mut section.replica_only_commands);
        }
    }
}

/// Ends the transaction in the effect stream and starts another, for a change of role inside `EXEC`.
pub fn split_transaction_effects(state: &mut ServerState, frame: &mut CommandFrame) {
    if frame.is_atomic() {
        commit_effects(state, frame);
        frame.changes.transaction = Some(state.observers.effects.begin_transaction());
    }
}

fn append_to_history(state: &mut ServerState, commands: &mut ReplyBuffer) {
    flush_effects(state);
    while let Some(chunk) = commands.take_chunk() {
        if let Chunk::Owned(buffer) = state.replication.history.append_chunk(chunk) {
            state.buffer_pool.put(buffer);
        }
    }
}
