//! Calls the handler of an admitted command, and records its effects and its statistics.

use std::mem;

use super::active_checks::{update_active_checks, update_expiry_mode};
use super::blocking::block_client;
use super::durability::hold_reply_until_durable;
use super::frame::{CommandFrame, RequestSource};
use super::jobs::{JobKind, exceeds_offload_threshold, start_job};
use super::monitor::feed_monitors;
use super::prefetch::PreparedRequest;
use super::primary_errors::handle_apply_error;
use super::slowlog::record_if_slow;
use super::tracking::create_tracking_context;
use super::{ServerContext, ServerState};
use crate::command_api::flags::{RUNS_SCRIPT, WRITE};
use crate::command_api::{
    Args, CommandError, CommandResult, Cost, DataHandler, EarlyExit, ExecutionBudget, Handler,
    RegisteredCommand, run_data_handler,
};
use crate::keyspace::AccessOptions;
use crate::resp::{ReplyBuffer, Request};

/// How the duration of a command is measured.
#[derive(Clone, Copy)]
pub enum Timing {
    /// It is not in the sample.
    Skipped,
    Inline {
        start_ns: u64,
        is_sampled: bool,
    },
    Task {
        duration_ns: u64,
    },
}

/// [`run_command`] off the hot path, where monitors may exist.
#[inline(never)]
pub fn dispatch_command(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &'static RegisteredCommand,
    prepared: &PreparedRequest,
    nested_reply: Option<&mut ReplyBuffer>,
) -> bool {
    let is_monitored = |state: &ServerState, frame: &CommandFrame| {
        !state.monitors.is_empty() && frame.source != RequestSource::Unblocked
    };
    // Monitors see a script call before its commands, and also if it fails before it runs.
    if is_monitored(state, frame) && command.has_flag(RUNS_SCRIPT) {
        feed_monitors(state, frame, command, prepared.request);
    }
    let is_consumed = run_command(state, frame, command, prepared, nested_reply);
    if is_monitored(state, frame) && is_consumed && !command.has_flag(RUNS_SCRIPT) {
        feed_monitors(state, frame, command, prepared.request);
    }
    is_consumed
}

/// The reply goes to the client's queue, or inside a transaction or a script to `nested_reply`.
/// Returns false if the command needs a job that cannot start yet.
#[inline(always)]
pub(super) fn run_command(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &'static RegisteredCommand,
    prepared: &PreparedRequest,
    mut nested_reply: Option<&mut ReplyBuffer>,
) -> bool {
    let request = prepared.request;
    if (!prepared.is_sampled || matches!(command.cost, Cost::ValueSize { .. }))
        && exceeds_offload_threshold(state, frame, command, request)
    {
        return start_job(state, frame, command, request, JobKind::Command { has_read_keys: false });
    }
    let timing = if prepared.is_sampled && state.stats.commands[command.id].can_skip_timing() {
        Timing::Skipped
    } else {
        Timing::Inline { start_ns: state.clock.read_monotonic_ns(), is_sampled: prepared.is_sampled }
    };
    let client = &state.clients[frame.client_index];
    let (database, reply_offset) = (client.database, client.replies.buffer.get_size_bytes());
    let mut args = Args::new(&prepared.request, command, prepared.first_key_hash);
    let result = match command.handler {
        Handler::Data(handler) => {
            call_data_handler(state, frame, handler, &mut args, nested_reply.as_deref_mut())
        }
        _ => call_server_handler(state, frame, &mut args, nested_reply.as_deref_mut()),
    };
    match result {
        Ok(()) => {}
        Err(EarlyExit::Error(error)) => {
            write_command_error(state, frame, (command, request), &error, nested_reply)
        }
        Err(exit) => return handle_deferral(state, frame, command, request, exit),
    }
    finish_command(state, frame, (command, request), database, reply_offset, timing);
    true
}

#[inline(always)]
fn call_data_handler(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    handler: DataHandler,
    args: &mut Args,
    nested_reply: Option<&mut ReplyBuffer>,
) -> CommandResult {
    let (client, now_ms) = (&mut state.clients[frame.client_index], frame.get_unix_ms(&state.clock));
    let (mut access, is_tracking) = (client.access, client.tracking.is_some());
    if is_tracking {
        frame.changes.tracking = create_tracking_context(client, args.get_command(), args.get_request());
        access = AccessOptions { is_tracked: frame.changes.tracking.reader.is_some(), ..access };
    }
    frame.effects.set_enabled(state.observers.effects.is_enabled());
    let result = run_data_handler(
        handler,
        args,
        state.keyspace.open_db(
            client.database,
            &mut state.observers.create_notifier(&mut frame.changes),
            now_ms,
            access,
        ),
        nested_reply.unwrap_or(&mut client.replies.buffer),
        &mut frame.budget,
        &mut frame.effects,
        &mut state.random,
        &state.config,
        frame.source == RequestSource::Script,
    );
    if is_tracking {
        let (tracking, observers) = (mem::take(&mut frame.changes.tracking), &mut state.observers);
        // A client caches a reply under the keys that it sent, so one that depends on other keys is invalidated at once.
        if let Some(reader) = tracking.reader.filter(|_| tracking.has_read_undeclared_key) {
            let invalidate = |key| observers.tracker.send_invalidation(reader, key, &mut observers.pushes);
            args.get_command().keys.for_each_key(args.get_request(), invalidate);
        }
    }
    result
}

#[inline(never)]
fn call_server_handler(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    args: &mut Args,
    nested_reply: Option<&mut ReplyBuffer>,
) -> CommandResult {
    let handler =
        state.callbacks.server_handlers[args.get_command().id].expect("a container accepts no request");
    let (client_index, is_top_level, mut own_reply) =
        (frame.client_index, nested_reply.is_none(), ReplyBuffer::default());
    let reply = nested_reply.unwrap_or_else(|| {
        own_reply.protocol = state.clients[client_index].replies.buffer.protocol;
        own_reply.acquire_buffer(&mut state.buffer_pool);
        &mut own_reply
    });
    let reply_start = reply.get_position();
    let result = handler(&mut ServerContext { state, frame, client_index, reply }, args)
        .inspect_err(|_| reply.rewind_to(reply_start));
    if frame.source != RequestSource::Script {
        state.clients[client_index].replies.buffer.protocol = reply.protocol;
    }
    if is_top_level {
        state.clients[client_index].replies.buffer.move_from(&mut own_reply);
        state.buffer_pool.put(own_reply.into_buffer());
        // Any setting or mode may have changed. A command that runs during another client's script changes none.
        if state.script_status.get_running().is_none() && frame.source != RequestSource::Unblocked {
            frame.budget =
                ExecutionBudget::new(state.config.worker_threshold_us * 1000, frame.budget.spent_ns);
            update_active_checks(state);
            update_expiry_mode(state);
        }
    }
    result
}

#[cold]
pub(super) fn write_command_error(
    state: &mut ServerState,
    frame: &CommandFrame,
    (command, request): (&RegisteredCommand, Request),
    error: &CommandError,
    reply: Option<&mut ReplyBuffer>,
) {
    let client = state.clients.get_mut(frame.client_index);
    let is_from_primary = client.as_ref().is_some_and(|client| client.is_primary());
    let reply =
        reply.or(client.map(|client| &mut client.replies.buffer)).expect("a task has its own reply buffer");
    state.stats.write_error(error, reply);
    state.stats.commands[command.id].failed_count += 1;
    if is_from_primary {
        handle_apply_error(state, request, error);
    }
}

/// For a command that finishes later. It is counted when it does.
#[cold]
fn handle_deferral(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &'static RegisteredCommand,
    request: Request,
    exit: EarlyExit,
) -> bool {
    // A blocked `XREADGROUP` may have created its consumer.
    append_effects(state, frame, (command, request), state.clients[frame.client_index].database);
    match exit {
        EarlyExit::Offload => {
            start_job(state, frame, command, request, JobKind::Command { has_read_keys: true })
        }
        EarlyExit::RunIoJob(job) => start_job(state, frame, command, request, JobKind::Io(job)),
        EarlyExit::Block(block_request) => {
            // A timeout would reveal that the keys are empty.
            let reply_offset = state.clients[frame.client_index].replies.buffer.get_size_bytes();
            hold_reply_until_durable(state, frame, (command, request), reply_offset);
            block_client(state, frame, command, request, block_request);
            true
        }
        EarlyExit::Error(_) => unreachable!("an error ends the command"),
    }
}

#[inline(always)]
fn append_effects(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    call: (&RegisteredCommand, Request),
    database: usize,
) {
    let has_changed = mem::take(&mut frame.changes.has_changed);
    if frame.effects.is_enabled() {
        if has_changed {
            state.observers.effects.append_command(
                database,
                call,
                &mut frame.effects,
                frame.changes.transaction.as_mut(),
            );
        }
        frame.effects.clear();
    }
}

/// Ends every command, whether it ran inline or as a task. Its reply starts `reply_offset` bytes into the client's buffer.
#[inline(always)]
pub(super) fn finish_command(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    (command, request): (&RegisteredCommand, Request),
    database: usize,
    reply_offset: usize,
    timing: Timing,
) {
    append_effects(state, frame, (command, request), database);
    if state.observers.effects.is_enabled() {
        frame.has_written |= command.has_flag(WRITE);
        hold_reply_until_durable(state, frame, (command, request), reply_offset);
        if !frame.is_atomic()
            && mem::take(&mut frame.has_written)
            && let Some(client) = state.clients.get_mut(frame.client_index)
        {
            let unflushed_bytes = state.observers.effects.get_unflushed_bytes() as u64;
            client.write_offset = state.replication.history.get_offset() + unflushed_bytes;
        }
    }
    state.stats.counts.commands += 1;
    match timing {
        Timing::Skipped => state.stats.commands[command.id].record_untimed_call(),
        _ => record_duration(state, frame, command, request, timing),
    }
}

#[inline(never)]
fn record_duration(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &RegisteredCommand,
    request: Request,
    timing: Timing,
) {
    let (duration_ns, is_sampled) = match timing {
        Timing::Inline { start_ns, is_sampled } => (state.clock.refresh() - start_ns, is_sampled),
        Timing::Task { duration_ns } => (duration_ns, false),
        Timing::Skipped => return,
    };
    let (stats, keeps_histogram) = (&mut state.stats.commands[command.id], state.config.latency_tracking);
    if is_sampled {
        stats.record_sample(duration_ns, keeps_histogram);
    } else {
        stats.record_calls(duration_ns, 1, keeps_histogram);
        // Any other cost has been charged by its estimate.
        frame.budget.spent_ns += if matches!(command.cost, Cost::RequestSize) { duration_ns } else { 0 };
    }
    frame.duration_ns = duration_ns;
    record_if_slow(state, frame, command, request);
}
