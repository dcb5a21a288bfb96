//! `EVAL`, `FCALL` and `SCRIPT`.

use super::functions::FUNCTION;
use super::functions::require_durable_libraries;
use super::prelude::*;
use crate::command_api::{ReplayMode, ScriptReference};
use crate::execution::ServerState;
use crate::execution::scripting::run_script;
use crate::script::ScriptHandle;

pub const FAMILY: ServerFamily =
    Family::new("scripting", "Scripts and functions", Categories::SCRIPTING, COMMANDS);

const SOURCE_USAGE: &str = "script numkeys [key [key ...]] [arg [arg ...]]";
const DIGEST_USAGE: &str = "sha1 numkeys [key [key ...]] [arg [arg ...]]";
const FUNCTION_USAGE: &str = "function numkeys [key [key ...]] [arg [arg ...]]";

const COMMANDS: &[ServerCommand] = &[
    declare_writer("eval", ScriptReference::Source, eval)
        .with_docs(SOURCE_USAGE, "Runs a Lua script atomically."),
    declare_writer("evalsha", ScriptReference::Digest, evalsha)
        .with_docs(DIGEST_USAGE, "Runs a cached script by its digest."),
    declare_reader("eval_ro", ScriptReference::Source, eval)
        .with_docs(SOURCE_USAGE, "Runs a read-only Lua script."),
    declare_reader("evalsha_ro", ScriptReference::Digest, evalsha)
        .with_docs(DIGEST_USAGE, "Runs a cached read-only script."),
    ServerCommand::container("script", SUBCOMMANDS).with_docs("", "Manages the script cache."),
    declare_writer("fcall", ScriptReference::FunctionName, fcall)
        .with_docs(FUNCTION_USAGE, "Runs a function of a library."),
    declare_reader("fcall_ro", ScriptReference::FunctionName, fcall)
        .with_docs(FUNCTION_USAGE, "Runs a function that has the flag no-writes."),
    FUNCTION,
];

const SUBCOMMANDS: &[ServerCommand] = &[
    ServerCommand::server("load", 3, script_load)
        .with_replay(ReplayMode::Run)
        .with_docs("script", "Compiles and caches a script, and returns its digest."),
    ServerCommand::server("exists", -3, script_exists)
        .with_docs("sha1 [sha1 ...]", "Returns which scripts are cached."),
    ServerCommand::server("flush", -2, script_flush)
        .with_replay(ReplayMode::Run)
        .with_docs("[ASYNC | SYNC]", "Empties the script cache."),
    ServerCommand::server("kill", 2, kill_script)
        .with_flags(&[ALLOW_BUSY_SCRIPT])
        .with_docs("", "Stops the running script, unless it has written."),
];

const fn declare_runner(
    name: &'static str,
    reference: ScriptReference,
    handler: ServerHandler,
) -> ServerCommand {
    ServerCommand::server(name, -3, handler)
        .with_keys(KeyPositions::Counted { count_index: 2, has_destination: false })
        .with_flags(&[DENY_LOADING])
        .with_script(reference)
        .with_replay(ReplayMode::Run)
}

const fn declare_reader(
    name: &'static str,
    reference: ScriptReference,
    handler: ServerHandler,
) -> ServerCommand {
    declare_runner(name, reference, handler).with_flags(&[READ_ONLY])
}

const fn declare_writer(
    name: &'static str,
    reference: ScriptReference,
    handler: ServerHandler,
) -> ServerCommand {
    declare_runner(name, reference, handler)
        .with_flags(&[MAY_REPLICATE, MAY_WRITE])
        .with_lock(LockMode::WriteAll)
}

fn check_key_count(key_count: i64, args: &Args) -> Result<usize, CommandError> {
    ensure(key_count <= args.len() as i64, "ERR Number of keys can't be greater than number of args")?;
    ensure(key_count >= 0, "ERR Number of keys can't be negative")?;
    Ok(key_count as usize)
}

fn load_script(
    state: &mut ServerState,
    source: &[u8],
    is_pinned: bool,
) -> Result<ScriptHandle, CommandError> {
    let (handle, has_evicted) =
        state.scripts.load_script(source, is_pinned, state.config.lua_memory_limit)?;
    state.stats.counts.evicted_scripts += u64::from(has_evicted);
    Ok(handle)
}

fn eval(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (source, key_count) = (args.next_bytes()?, check_key_count(args.next_integer()?, args)?);
    let handle = load_script(context.state, source, false)?;
    run_script(context, &handle, args, key_count)
}

fn evalsha(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    const NO_SCRIPT: &str = "NOSCRIPT No matching script. Please use EVAL.";
    let digest = args.next_bytes()?;
    ensure(digest.len() == 40, NO_SCRIPT)?;
    let key_count = check_key_count(args.next_integer()?, args)?;
    let handle = context.state.scripts.find_script(digest).ok_or(NO_SCRIPT)?;
    run_script(context, &handle, args, key_count)
}

fn fcall(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    require_durable_libraries(context);
    let handle = context.state.scripts.find_function(args.next_bytes()?).ok_or("ERR Function not found")?;
    let key_count =
        check_key_count(args.next_integer().map_err(|_| "ERR Bad number of keys provided")?, args)?;
    run_script(context, &handle, args, key_count)
}

fn script_load(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.reply.write_text(&load_script(context.state, args.next_bytes()?, true)?.script.name);
    Ok(())
}

fn script_exists(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    context.reply.write_array_header(args.len());
    args.for_each(|digest| context.reply.write_bit(context.state.scripts.find_script(digest).is_some()));
    Ok(())
}

fn script_flush(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    _ = args.consume_keyword("async") || args.consume_keyword("sync");
    ensure(args.is_done(), "ERR SCRIPT FLUSH only support SYNC|ASYNC option")?;
    context
        .state
        .observers
        .create_notifier(&mut context.frame.changes)
        .free_in_background(context.state.scripts.flush_scripts());
    context.reply.write_ok();
    Ok(())
}

pub fn kill_script(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    context.state.script_status.kill_script()?;
    context.reply.write_ok();
    Ok(())
}
