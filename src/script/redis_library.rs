//! The `redis` library, except `call` and `pcall`.

use mlua::{Lua, LuaString, MultiValue, Table, Value};

use super::ffi::StackValue;
use super::{HOST, calls, compute_digest, get_number};
use crate::command_api::{CommandError, ensure};
use crate::config::REDIS_VERSION;
use crate::resp::{Batch, Protocol};

const LOG_LEVELS: [(&str, log::Level); 4] = [
    ("LOG_DEBUG", log::Level::Trace),
    ("LOG_VERBOSE", log::Level::Debug),
    ("LOG_NOTICE", log::Level::Info),
    ("LOG_WARNING", log::Level::Warn),
];

const REPLICATION_FLAGS: [(&str, u8); 5] =
    [("REPL_NONE", 0), ("REPL_AOF", 1), ("REPL_SLAVE", 2), ("REPL_REPLICA", 2), ("REPL_ALL", 3)];

/// The members that are also available while a function library is being loaded.
pub fn create_base_library(lua: &Lua) -> mlua::Result<Table> {
    let library = lua.create_table_from([("log", lua.create_function(write_log)?)])?;
    for (number, (name, _)) in LOG_LEVELS.into_iter().enumerate() {
        library.raw_set(name, number)?;
    }
    let parts = REDIS_VERSION.split('.').filter_map(|part| part.parse::<u32>().ok());
    library.raw_set("REDIS_VERSION", REDIS_VERSION)?;
    library.raw_set("REDIS_VERSION_NUM", parts.fold(0, |number, part| number << 8 | part))?;
    Ok(library)
}

pub fn create_library(lua: &Lua) -> mlua::Result<Table> {
    let sha1hex = |lua: &Lua, text: Option<LuaString>| {
        let text = text.ok_or(CommandError::new("ERR wrong number of arguments"))?;
        lua.create_string(compute_digest(&text.as_bytes()))
    };
    let library = create_base_library(lua)?;
    library.raw_set("sha1hex", lua.create_function(sha1hex)?)?;
    library.raw_set("status_reply", lua.create_function(create_status_reply)?)?;
    library.raw_set("error_reply", lua.create_function(create_error_reply)?)?;
    library.raw_set("setresp", lua.create_function(set_protocol)?)?;
    library.raw_set("acl_check_cmd", lua.create_function(is_permitted)?)?;
    library.raw_set("set_repl", lua.create_function(check_replication_flags)?)?;
    // Older scripts request effects replication, which is now always on.
    library.raw_set("replicate_commands", lua.create_function(|_, ()| Ok(true))?)?;
    // There are no debugging sessions, and outside one these do nothing in Redis either.
    library.raw_set("debug", lua.create_function(|_, ()| Ok(()))?)?;
    library.raw_set("breakpoint", lua.create_function(|_, ()| Ok(false))?)?;
    REPLICATION_FLAGS.into_iter().try_for_each(|(name, flags)| library.raw_set(name, flags))?;
    Ok(library)
}

/// Validates `flags` and ignores them. Every write is propagated, because an AOF with gaps might not replay.
fn check_replication_flags(_: &Lua, flags: Option<f64>) -> mlua::Result<()> {
    let flags = flags.ok_or(CommandError::new("ERR redis.set_repl() requires one argument."))?;
    let error_message = "ERR Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.";
    Ok(ensure((0.0..4.0).contains(&flags), error_message)?)
}

fn is_permitted(_: &Lua, args: MultiValue) -> mlua::Result<bool> {
    let texts: Vec<_> = args.iter().map(|arg| arg.as_string().map(LuaString::as_bytes)).collect();
    let items = args.iter().zip(&texts).map(|(arg, text)| match text {
        Some(text) => StackValue::Text(text),
        None => get_number(arg).map_or(StackValue::Other, StackValue::Number),
    });
    let mut batch = Batch::default();
    calls::build_request(items, &mut batch)?;
    let request = batch.get(0);
    let command = calls::resolve_command(request)
        .map_err(|_| CommandError::new("ERR Invalid command passed to redis.acl_check_cmd()"))?;
    Ok(HOST.with(|host| host.is_permitted(command, request)))
}

fn create_status_reply(lua: &Lua, text: Value) -> mlua::Result<Table> {
    if text.is_string() { lua.create_table_from([("ok", text)]) } else { create_error_reply(lua, text) }
}

fn create_error_reply(lua: &Lua, text: Value) -> mlua::Result<Table> {
    let Value::String(text) = text else {
        return lua.create_table_from([("err", "ERR wrong number or type of arguments")]);
    };
    let text = text.as_bytes();
    let text = text.strip_prefix(b"-").unwrap_or(&text[..]);
    let text = &text[..text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1)];
    let code: &[u8] = if text.contains(&b' ') { b"" } else { b"ERR " };
    lua.create_table_from([("err", lua.create_string([code, text].concat())?)])
}

fn set_protocol(_: &Lua, version: Option<f64>) -> mlua::Result<()> {
    let protocol = match version {
        Some(2.0) => Protocol::Resp2,
        Some(3.0) => Protocol::Resp3,
        Some(_) => Err(CommandError::new("ERR RESP version must be 2 or 3."))?,
        None => Err(CommandError::new("ERR redis.setresp() requires one argument."))?,
    };
    calls::PROTOCOL.set(protocol);
    Ok(())
}

fn write_log(lua: &Lua, (level, args): (Value, MultiValue)) -> mlua::Result<()> {
    const MAX_LINE_BYTES: usize = 1024;
    ensure(!args.is_empty(), "ERR redis.log() requires two arguments or more.")?;
    let level = lua
        .coerce_number(level)?
        .ok_or(CommandError::new("ERR First argument must be a number (log level)."))?;
    ensure((0.0..4.0).contains(&level), "ERR Invalid log level.")?;
    let mut line = Vec::new();
    for arg in args.into_iter().filter_map(|arg| lua.coerce_string(arg).ok().flatten()) {
        let remaining_bytes = MAX_LINE_BYTES - line.len();
        line.extend(arg.as_bytes().iter().chain(b" ").take(remaining_bytes));
    }
    log::log!(LOG_LEVELS[level as usize].1, "{}", line.trim_ascii_end().escape_ascii());
    Ok(())
}
