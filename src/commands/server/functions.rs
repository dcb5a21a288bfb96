//! `FUNCTION`.

use std::mem;

use super::prelude::*;
use super::scripting::kill_script;
use crate::command_api::ReplayMode;
use crate::glob;
use crate::observers::UncommittedKeys;
use crate::script::{Libraries, LoadLimits, RestorePolicy, Script};
use crate::storage::rdb;

pub const FUNCTION: ServerCommand =
    ServerCommand::container("function", SUBCOMMANDS).with_docs("", "Manages libraries of functions.");

const SUBCOMMANDS: &[ServerCommand] = &[
    declare_write("load", -3, function_load)
        .with_flags(&[DENY_OOM])
        .with_docs("[REPLACE] code", "Adds a library of functions, and returns its name."),
    declare_write("delete", 3, function_delete).with_docs("library", "Removes a library."),
    declare_write("flush", -2, function_flush).with_docs("[ASYNC | SYNC]", "Removes all libraries."),
    declare_write("restore", -3, function_restore)
        .with_flags(&[DENY_OOM])
        .with_docs("payload [FLUSH | APPEND | REPLACE]", "Adds the libraries in a FUNCTION DUMP payload."),
    ServerCommand::server("dump", 2, function_dump)
        .with_flags(&[DENY_LOADING])
        .with_docs("", "Returns all libraries as one payload."),
    ServerCommand::server("list", -2, function_list)
        .with_flags(&[DENY_LOADING])
        .with_docs("[LIBRARYNAME pattern] [WITHCODE]", "Describes libraries and their functions."),
    ServerCommand::server("stats", 2, function_stats)
        .with_flags(&[ALLOW_BUSY_FUNCTION])
        .with_docs("", "Describes the running function, and counts the others."),
    ServerCommand::server("kill", 2, kill_script)
        .with_flags(&[ALLOW_BUSY_FUNCTION])
        .with_docs("", "Stops the running function, unless it has written."),
];

const fn declare_write(name: &'static str, arity: i32, handler: ServerHandler) -> ServerCommand {
    ServerCommand::server(name, arity, handler)
        .with_flags(&[WRITE, DENY_LOADING])
        .with_replay(ReplayMode::Run)
}

/// A library that the primary has accepted must also load on a slower or smaller replica.
fn get_load_limits(context: &mut ServerContext) -> LoadLimits {
    if context.get_client().is_primary() {
        LoadLimits::UNLIMITED
    } else {
        LoadLimits::for_client(context.state.config.lua_memory_limit)
    }
}

/// Propagates the request, invalidates the cached replies of functions, and frees `removed_libraries`.
fn commit_change(context: &mut ServerContext, args: &Args, removed_libraries: Option<Libraries>) {
    let (database, observers, changes) =
        (context.get_client().database, &mut context.state.observers, &mut context.frame.changes);
    observers.change_count += 1;
    changes.changed_keys.add_key(UncommittedKeys::LIBRARIES_HASH);
    observers.effects.append_args(database, &mut args.list_canonical_args(), changes.transaction.as_mut());
    if context.state.script_status.take_cached_function_flag() {
        changes.post_actions.request_invalidate_all();
    }
    removed_libraries
        .into_iter()
        .for_each(|libraries| observers.create_notifier(changes).free_in_background(libraries.into()));
}

/// Makes the reply wait until the latest change to the libraries is durable.
pub(super) fn require_durable_libraries(context: &mut ServerContext) {
    let keys = &context.state.observers.uncommitted_keys;
    context.frame.require_log_offset(keys.get_key_offset(UncommittedKeys::LIBRARIES_HASH));
}

fn function_load(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let (replaces, limits) = (args.len() > 1, get_load_limits(context));
    while args.len() > 1 {
        if !args.consume_keyword("replace") {
            return Err(format!("ERR Unknown option given: {}", escape_arg(args.next_bytes()?)).into());
        }
    }
    context.reply.write_text(&context.state.scripts.libraries.load_library(
        args.next_bytes()?,
        replaces,
        limits,
    )?);
    commit_change(context, args, None);
    Ok(())
}

fn function_delete(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    let name = str::from_utf8(args.next_bytes()?).unwrap_or_default();
    ensure(context.state.scripts.libraries.remove(name), "ERR Library not found")?;
    commit_change(context, args, None);
    context.reply.write_ok();
    Ok(())
}

fn function_flush(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    args.ensure_at_most(1)?;
    let is_valid = args.is_done() || args.consume_keyword("sync") || args.consume_keyword("async");
    ensure(is_valid, "ERR FUNCTION FLUSH only supports SYNC|ASYNC option")?;
    let removed_libraries = mem::take(&mut context.state.scripts.libraries);
    commit_change(context, args, Some(removed_libraries));
    context.reply.write_ok();
    Ok(())
}

fn function_restore(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    args.ensure_at_most(2)?;
    let (payload, limits) = (args.next_bytes()?, get_load_limits(context));
    let policy = match args.next_keyword().as_deref() {
        None | Some(b"append") => RestorePolicy::Append,
        Some(b"replace") => RestorePolicy::Replace,
        Some(b"flush") => RestorePolicy::Flush,
        _ => {
            return Err(
                "ERR Wrong restore policy given, value should be either FLUSH, APPEND or REPLACE.".into()
            );
        }
    };
    let removed_libraries = context.state.scripts.libraries.restore_libraries(payload, policy, limits)?;
    commit_change(context, args, removed_libraries);
    context.reply.write_ok();
    Ok(())
}

fn function_dump(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    require_durable_libraries(context);
    let sources = context.state.scripts.libraries.iter().map(|library| &library.source[..]);
    context.reply.write_bulk(&rdb::dump_libraries(sources));
    Ok(())
}

fn function_list(context: &mut ServerContext, args: &mut Args) -> CommandResult {
    require_durable_libraries(context);
    let (mut with_code, mut pattern, reply) = (false, None, &mut *context.reply);
    while !args.is_done() {
        if !with_code && args.consume_keyword("withcode") {
            with_code = true;
        } else if pattern.is_none() && args.consume_keyword("libraryname") {
            ensure(!args.is_done(), "ERR library name argument was not given")?;
            pattern = Some(check_pattern(args.next_bytes()?)?.to_ascii_lowercase());
        } else {
            return Err(format!("ERR Unknown argument {}", escape_arg(args.next_bytes()?)).into());
        }
    }
    let is_selected = |name: &str| {
        pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, name.to_lowercase().as_bytes()))
    };
    let libraries: Vec<_> =
        context.state.scripts.libraries.iter().filter(|library| is_selected(&library.name)).collect();
    reply.write_array_header(libraries.len());
    for library in libraries {
        reply.write_map_header(3 + usize::from(with_code));
        ["library_name", &library.name, "engine", "LUA", "functions"]
            .iter()
            .for_each(|text| reply.write_text(text));
        reply.write_array_header(library.functions.len());
        library.functions.values().for_each(|function| write_function(function, reply));
        if with_code {
            reply.write_text("library_code");
            reply.write_bulk(&library.source);
        }
    }
    Ok(())
}

fn write_function(function: &Script, reply: &mut ReplyBuffer) {
    reply.write_map_header(3);
    ["name", &function.name, "description"].iter().for_each(|text| reply.write_text(text));
    reply.write_bulk_or_null(function.description.as_deref());
    reply.write_text("flags");
    let flags = function.flags.unwrap_or_default();
    reply.write_set_header(flags.list_names().count());
    flags.list_names().for_each(|name| reply.write_status(&name));
}

fn function_stats(context: &mut ServerContext, _: &mut Args) -> CommandResult {
    let (state, reply) = (&*context.state, &mut *context.reply);
    reply.write_map_header(2);
    reply.write_text("running_script");
    match state.script_status.get_function_request().zip(state.script_status.get_running()) {
        None => reply.write_null(),
        Some((request, script)) => {
            reply.write_map_header(3);
            [b"name", request.get_arg(1), b"command"].iter().for_each(|text| reply.write_bulk(text));
            reply.write_bulk_array(request.iter());
            reply.write_text("duration_ms");
            reply.write_integer(((state.clock.get_monotonic_ns() - script.start_ns) / 1_000_000) as i64);
        }
    }
    reply.write_text("engines");
    reply.write_map_header(1);
    reply.write_text("LUA");
    reply.write_map_header(2);
    reply.write_text("libraries_count");
    reply.write_count(state.scripts.libraries.iter().len());
    reply.write_text("functions_count");
    reply.write_count(state.scripts.libraries.get_function_count());
    Ok(())
}
