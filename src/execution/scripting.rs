//! Runs a script like a transaction whose commands are chosen as it goes: on the core thread, as its caller, with a
//! stopped clock.

use std::collections::HashSet;
use std::mem;

use super::active_checks::rejects_stale_reads;
use super::admission::{Admission, admit_request, get_write_error};
use super::dispatch::dispatch_command;
use super::frame::{CommandFrame, RequestSource};
use super::jobs::finish_conflicting_tasks;
use super::prefetch::PreparedRequest;
use super::tracking::free_flushed_databases;
use super::transaction::run_atomically;
use super::{ServerContext, ServerState};
use crate::command_api::flags::{PURE, READ_ONLY, WRITE};
use crate::command_api::{Args, CommandError, CommandResult, RegisteredCommand, ensure, escape_arg};
use crate::resp::{Batch, ReplyBuffer, Request};
use crate::script::{ScriptFlags, ScriptHandle, ScriptHost, ScriptKind};

pub const KILLED: CommandError = CommandError::new("ERR Script killed by user with SCRIPT KILL...");

pub fn create_busy_error(kind: ScriptKind) -> CommandError {
    let container = if kind == ScriptKind::Script { "SCRIPT" } else { "FUNCTION" };
    format!("BUSY Redis is busy running a script. You can only call {container} KILL or SHUTDOWN NOSAVE.")
        .into()
}

/// What admission, and other clients, need to know about the running script.
pub struct RunningScript {
    pub kind: ScriptKind,
    /// A monotonic time.
    pub start_ns: u64,
    pub is_read_only: bool,
    /// It may not start with a command that needs memory.
    pub is_out_of_memory: bool,
    pub has_written: bool,
    /// It is past `busy-reply-threshold`.
    pub is_busy: bool,
    pub is_killed: bool,
}

#[derive(Default)]
pub struct ScriptStatus {
    running: Option<RunningScript>,
    /// The request of the running function, for `FUNCTION STATS`.
    function_request: Batch,
    /// Some client may have cached a reply that depends on the code of a library.
    has_cached_function_reply: bool,
}

impl ScriptStatus {
    #[inline]
    pub fn get_running(&self) -> Option<&RunningScript> {
        self.running.as_ref()
    }

    #[inline]
    pub fn expect_running(&self) -> &RunningScript {
        self.running.as_ref().expect("a script is running")
    }

    pub fn expect_running_mut(&mut self) -> &mut RunningScript {
        self.running.as_mut().expect("a script is running")
    }

    pub fn get_function_request(&self) -> Option<Request<'_>> {
        self.function_request.iter().next()
    }

    pub fn take_cached_function_flag(&mut self) -> bool {
        mem::take(&mut self.has_cached_function_reply)
    }

    pub fn kill_script(&mut self) -> Result<(), CommandError> {
        let script = self.running.as_mut().ok_or("NOTBUSY No scripts in execution right now.")?;
        ensure(
            !script.has_written,
            "UNKILLABLE Sorry the script already executed write commands against the dataset. You can either wait \
             the script termination or kill the server in a hard way using the SHUTDOWN NOSAVE command.",
        )?;
        script.is_killed = true;
        Ok(())
    }
}

/// The remaining `args` are the script's `key_count` keys, and then its other arguments.
pub fn run_script(
    context: &mut ServerContext,
    handle: &ScriptHandle,
    args: &Args,
    key_count: usize,
) -> CommandResult {
    let ServerContext { state, frame, client_index, reply } = context;
    let (command, flags, keys) = (args.get_command(), handle.script.flags, args.clone().take(key_count));
    let is_out_of_memory = check_script_flags(state, frame, flags, command.has_flag(READ_ONLY))?;
    let (client, status) = (&state.clients[*client_index], &mut state.script_status);
    let (reader, database) =
        (client.get_tracking_reader().filter(|_| command.has_flag(READ_ONLY)), client.database);
    status.running = Some(RunningScript {
        kind: handle.kind,
        start_ns: state.clock.get_monotonic_ns(),
        is_read_only: command.has_flag(READ_ONLY)
            || flags.is_some_and(|flags| flags.contains(ScriptFlags::NO_WRITES)),
        is_out_of_memory,
        has_written: false,
        is_busy: false,
        is_killed: false,
    });
    if handle.kind == ScriptKind::Function {
        status.has_cached_function_reply |= reader.is_some();
        status.function_request.push(args.get_request());
    }
    let (reply_start, memory_limit_bytes) = (reply.get_position(), state.config.lua_memory_limit);
    let (result, is_cacheable, counted_error) =
        run_atomically(state, frame, RequestSource::Script, |state, frame| {
            let declared_keys = reader.map(|_| keys.clone().collect());
            let mut host = ServerHost { state, frame, declared_keys, counted_error: None };
            let result = handle.run_script(&mut host, key_count, args.clone(), memory_limit_bytes, reply);
            (result, host.declared_keys.is_some(), host.counted_error)
        });
    state.clients[*client_index].database = database;
    state.script_status.running = None;
    state.script_status.function_request.clear();
    // A client caches a reply under the keys that it sent, so one that depends on anything else is invalidated at once.
    if let Some(reader) = reader.filter(|_| !is_cacheable) {
        keys.for_each(|key| {
            state.observers.tracker.send_invalidation(reader, key, &mut state.observers.pushes)
        });
    }
    match result {
        // The error statistics already include the error of the command that the script passed on.
        Err(error) if counted_error.is_some_and(|counted| error.as_str().starts_with(&counted)) => {
            reply.rewind_to(reply_start);
            reply.write_error(&error.to_bytes());
            state.stats.commands[command.id].failed_count += 1;
            Ok(())
        }
        result => Ok(result?),
    }
}

/// A script with a shebang is rejected as a whole. Returns whether its commands must still be checked for `OOM`.
fn check_script_flags(
    state: &ServerState,
    frame: &CommandFrame,
    flags: Option<ScriptFlags>,
    is_read_only: bool,
) -> Result<bool, CommandError> {
    if rejects_stale_reads(state) && !flags.is_some_and(|flags| flags.contains(ScriptFlags::ALLOW_STALE)) {
        return Err(CommandError::PRIMARY_DOWN);
    }
    let Some(flags) = flags.filter(|flags| !flags.contains(ScriptFlags::NO_WRITES)) else {
        return Ok(frame.is_out_of_memory);
    };
    ensure(!is_read_only, "ERR Can not execute a script with write flag using *_ro command.")?;
    get_write_error(state).cloned().map_or(Ok(()), Err)?;
    if frame.is_out_of_memory && !flags.contains(ScriptFlags::ALLOW_OOM) {
        Err(CommandError::OUT_OF_MEMORY)
    } else {
        Ok(false)
    }
}

struct ServerHost<'a> {
    state: &'a mut ServerState,
    frame: &'a mut CommandFrame,
    /// The script's keys, as long as its caller may cache the reply and it has read nothing else.
    declared_keys: Option<HashSet<&'a [u8]>>,
    /// The latest error of its commands.
    counted_error: Option<String>,
}

impl ServerHost<'_> {
    fn admit_and_dispatch(
        &mut self,
        command: &'static RegisteredCommand,
        request: Request,
        reply: &mut ReplyBuffer,
    ) {
        let (state, frame) = (&mut *self.state, &mut *self.frame);
        match admit_request(state, frame, command, request, RequestSource::Script) {
            Admission::Reject(error) => return state.stats.write_rejection(Some(command), &error, reply),
            Admission::Wait(_) => finish_conflicting_tasks(state, frame, command, request),
            Admission::Run | Admission::Queue => {}
        }
        state.script_status.expect_running_mut().has_written |= command.has_flag(WRITE);
        self.declared_keys.take_if(|declared_keys| {
            let mut is_cacheable =
                command.is_cacheable() && !command.requires_global_lock(request) || command.has_flag(PURE);
            command.keys.for_each_key(request, |key| is_cacheable &= declared_keys.contains(key));
            !is_cacheable
        });
        let is_sampled = state.run_queue.samples_timings() && command.has_bounded_time(request, false);
        dispatch_command(
            state,
            frame,
            command,
            &PreparedRequest::new(request, command, is_sampled),
            Some(reply),
        );
        free_flushed_databases(state, &mut frame.changes);
    }
}

impl ScriptHost for ServerHost<'_> {
    fn run_command(
        &mut self,
        call: Result<(&'static RegisteredCommand, Request), CommandError>,
        reply: &mut ReplyBuffer,
    ) {
        match call {
            Ok((command, request)) => self.admit_and_dispatch(command, request, reply),
            Err(error) => self.state.stats.write_error(&error, reply),
        }
        if let [b'-', text @ .., _, _] = reply.make_contiguous() {
            self.counted_error = Some(escape_arg(text));
        }
    }

    fn is_permitted(&self, command: &RegisteredCommand, request: Request) -> bool {
        self.state.clients[self.frame.client_index].user.find_denial(command, request).is_none()
    }

    fn poll_interrupt(&mut self) -> Result<(), CommandError> {
        let threshold_ns = self.state.config.busy_reply_threshold.saturating_mul(1_000_000);
        let elapsed_ns = self
            .state
            .clock
            .read_monotonic_ns()
            .saturating_sub(self.state.script_status.expect_running().start_ns);
        if !self.is_killed() && threshold_ns > 0 && elapsed_ns >= threshold_ns {
            (self.state.callbacks.poll_network_during_script)(self.state, self.frame);
        }
        if self.is_killed() { Err(KILLED) } else { Ok(()) }
    }

    fn is_killed(&self) -> bool {
        self.state.script_status.expect_running().is_killed
    }
}
