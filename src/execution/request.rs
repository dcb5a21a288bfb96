//! Takes a request from a client's connection through admission and dispatch.

use std::fmt::Write;

use super::ServerState;
use super::active_checks::can_skip_admission;
use super::admission::{Admission, admit_request, suspend_client};
use super::dispatch::{dispatch_command, run_command};
use super::frame::{CommandFrame, RequestSource};
use super::post_command::{deliver_pushes, run_post_command_actions};
use super::prefetch::PreparedRequest;
use super::primary_errors::{create_unsupported_error, handle_apply_error};
use super::transaction::{queue_command, unwatch_keys};
use crate::client::{Client, ClientFlags, WaitReasons};
use crate::command_api::flags::{
    BLOCKING, KEEPS_CACHING_CHOICE, REPLIES_WITH_PUSH, RUNS_TRANSACTION, SETS_REPLY_MODE,
};
use crate::command_api::{
    CommandError, CommandFlags, RegisteredCommand, escape_arg, escape_name, get_command_table,
};
use crate::resp::{BufferPosition, ProtocolError, Request};

/// Returns false if the request must be offered again later.
#[inline(always)]
pub fn execute_request(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    prepared: &PreparedRequest,
) -> bool {
    let client = &mut state.clients[frame.client_index];
    client.last_command = prepared.command;
    let (mut reply_start, flags) = (client.replies.buffer.get_position(), client.flags);
    let is_consumed = match prepared.command {
        Some(command) if flags.is_empty() && can_skip_admission(state, command) => {
            run_command(state, frame, command, prepared, None)
        }
        _ => {
            // A `BCAST` target gets the pending invalidations before any later reply.
            if flags.contains(ClientFlags::BCAST_TARGET) && state.observers.tracker.has_broadcasts_pending() {
                state.observers.flush_broadcasts();
                deliver_pushes(state);
                reply_start = state.clients[frame.client_index].replies.buffer.get_position();
            }
            execute_with_admission(state, frame, prepared)
        }
    };
    if frame.changes.post_actions.is_pending || !state.observers.pushes.is_empty() {
        run_post_command_actions(state, frame, reply_start);
    }
    is_consumed
}

/// [`execute_request`] without its fast path and its post-command actions.
#[inline(never)]
pub fn execute_with_admission(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    prepared: &PreparedRequest,
) -> bool {
    let client = &state.clients[frame.client_index];
    let (reply_start, flags) = (client.replies.buffer.get_position(), client.flags);
    frame.source = RequestSource::for_connection(client);
    if frame.source != RequestSource::Client {
        let is_consumed = execute_for_replication_link(state, frame, prepared);
        discard_reply(&mut state.clients[frame.client_index], reply_start);
        return is_consumed;
    }
    if flags.intersects(ClientFlags::UNAUTHENTICATED | ClientFlags::DISCONNECTED)
        && close_if_unserviceable(state, frame, prepared)
    {
        return true;
    }
    let is_consumed = match prepared.command {
        Some(command) => {
            let admission = admit_request(state, frame, command, prepared.request, RequestSource::Client);
            apply_admission(state, frame, command, prepared, admission)
        }
        None => {
            reject_unresolved_request(state, frame, prepared.request);
            true
        }
    };
    frame.is_out_of_memory = false;
    if is_consumed {
        let command_flags = prepared.command.map_or(CommandFlags::empty(), |command| command.flags);
        update_reply_mode(&mut state.clients[frame.client_index], flags, command_flags, reply_start);
    }
    is_consumed
}

#[inline(always)]
fn apply_admission(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: &'static RegisteredCommand,
    prepared: &PreparedRequest,
    admission: Admission,
) -> bool {
    match admission {
        Admission::Run => return dispatch_command(state, frame, command, prepared, None),
        Admission::Queue => queue_command(state, frame.client_index, command, prepared.request),
        Admission::Reject(error) => reject_request(state, frame, Some(command), prepared.request, error),
        Admission::Wait(cause) => {
            suspend_client(state, frame, command, prepared.request, cause);
            return false;
        }
    }
    true
}

/// A primary has run its own checks, and a replica only acknowledges. Neither gets replies.
fn execute_for_replication_link(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    prepared: &PreparedRequest,
) -> bool {
    let request = prepared.request;
    let Some(command) = prepared.command.or_else(|| get_command_table().resolve_replayed_command(request))
    else {
        reject_request(state, frame, None, request, create_unsupported_error(request));
        return true;
    };
    let admission = admit_request(state, frame, command, request, frame.source);
    apply_admission(state, frame, command, prepared, admission)
}

/// Returns whether it has closed the client.
#[cold]
fn close_if_unserviceable(state: &mut ServerState, frame: &CommandFrame, prepared: &PreparedRequest) -> bool {
    let (client, request) = (&mut state.clients[frame.client_index], prepared.request);
    let size_error =
        ProtocolError::check_unauthenticated_limits(request.get_arg_count(), request.iter().map(<[u8]>::len));
    if let Some(error) = size_error.filter(|_| client.flags.contains(ClientFlags::UNAUTHENTICATED)) {
        client.replies.buffer.write_error(format!("ERR Protocol error: {error}").as_bytes());
    } else if client.flags & (ClientFlags::DISCONNECTED | ClientFlags::MULTI) != ClientFlags::DISCONNECTED
        || !prepared.command.is_some_and(|command| command.has_flag(BLOCKING))
    {
        return false;
    }
    state.clients.close_client(frame.client_index);
    true
}

/// Applies `CLIENT REPLY` to the command that has run, and ends the modes that last for one command.
#[inline]
fn update_reply_mode(
    client: &mut Client,
    previous_flags: ClientFlags,
    command_flags: CommandFlags,
    reply_start: BufferPosition,
) {
    let is_suppressed = !command_flags.intersects(SETS_REPLY_MODE | REPLIES_WITH_PUSH)
        && (previous_flags.contains(ClientFlags::REPLY_SKIP)
            || (previous_flags & client.flags).contains(ClientFlags::REPLY_OFF));
    if !command_flags.contains(SETS_REPLY_MODE) {
        client.flags -= previous_flags & ClientFlags::REPLY_SKIP;
    }
    if !command_flags.contains(KEEPS_CACHING_CHOICE) && !client.flags.contains(ClientFlags::MULTI) {
        client.flags -= ClientFlags::CACHING_CHOICE;
    }
    client.flags.set(ClientFlags::REPLY_SUPPRESSED, is_suppressed);
    if is_suppressed {
        discard_reply(client, reply_start);
    }
}

/// A job has written no reply yet, and must keep its barrier.
fn discard_reply(client: &mut Client, reply_start: BufferPosition) {
    if !client.wait_reasons.contains(WaitReasons::JOB) {
        client.replies.buffer.rewind_to(reply_start);
    }
}

#[cold]
fn reject_unresolved_request(state: &mut ServerState, frame: &mut CommandFrame, request: Request) {
    // A web page can make a browser send an HTTP request, followed by commands of the page's choice.
    if [&b"post"[..], b"host:"].iter().any(|name| request.get_arg(0).eq_ignore_ascii_case(name)) {
        return state.clients.abort_client(frame.client_index, "it sent what looks like HTTP");
    }
    let (command, error) = match get_command_table().resolve_command(request) {
        None => (None, create_unknown_command_error(request)),
        Some(container) if !container.children.is_empty() && request.get_arg_count() > 1 => {
            let (name, subcommand) = (container.name.to_uppercase(), escape_name(request.get_arg(1)));
            (None, format!("ERR unknown subcommand '{subcommand}'. Try {name} HELP.").into())
        }
        Some(command) => (Some(command), CommandError::for_wrong_arity(command.full_name)),
    };
    reject_request(state, frame, command, request, error);
}

#[cold]
fn reject_request(
    state: &mut ServerState,
    frame: &mut CommandFrame,
    command: Option<&RegisteredCommand>,
    request: Request,
    mut error: CommandError,
) {
    let client = &mut state.clients[frame.client_index];
    match frame.source {
        RequestSource::Primary => return handle_apply_error(state, request, &error),
        RequestSource::Replica => {
            return state
                .clients
                .abort_client(frame.client_index, "a replica may send only REPLCONF and PING");
        }
        _ => client.transaction.iter_mut().for_each(|transaction| transaction.has_queue_error = true),
    }
    if command.is_some_and(|command| command.has_flag(RUNS_TRANSACTION)) {
        client.take_transaction();
        unwatch_keys(state, frame);
        let reason = error.as_str().strip_prefix("ERR ").unwrap_or(error.as_str());
        error = format!("EXECABORT Transaction discarded because of: {reason}").into();
    }
    state.stats.write_rejection(command, &error, &mut state.clients[frame.client_index].replies.buffer);
}

fn create_unknown_command_error(request: Request) -> CommandError {
    const MAX_SHOWN_CHARS: usize = 128;
    let mut shown_args = String::new();
    for arg in request.iter().skip(1) {
        let Some(remaining @ 1..) = MAX_SHOWN_CHARS.checked_sub(shown_args.chars().count()) else { break };
        write!(shown_args, "'{}' ", escape_arg(&arg[..arg.len().min(remaining)]))
            .expect("writing to a string cannot fail");
    }
    format!(
        "ERR unknown command '{}', with args beginning with: {shown_args}",
        escape_name(request.get_arg(0))
    )
    .into()
}
