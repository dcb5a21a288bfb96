//! `redis.register_function`, which a library calls while it is loaded.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use mlua::{Lua, MultiValue, Table, Value};

use super::Script;
use super::shebang::{ScriptFlags, check_name};
use crate::command_api::{CommandError, ensure, escape_arg};

/// The interpreter's state while it loads a library.
pub struct LibraryLoad {
    pub deadline: Option<Instant>,
    /// Keyed by lower-case name.
    pub functions: BTreeMap<Vec<u8>, Arc<Script>>,
}

#[derive(Default)]
struct FunctionOptions {
    name: Value,
    callback: Value,
    description: Option<Vec<u8>>,
    flags: ScriptFlags,
}

pub fn register_function(lua: &Lua, mut arguments: MultiValue) -> mlua::Result<()> {
    let not_loading_error =
        CommandError::new("ERR redis.register_function can only be called on FUNCTION LOAD command");
    lua.app_data_ref::<LibraryLoad>().ok_or(not_loading_error.clone())?;
    let FunctionOptions { name, callback, description, flags } = match arguments.make_contiguous() {
        [Value::Table(table)] => parse_named_arguments(table)?,
        [_] => Err(CommandError::new(
            "ERR calling redis.register_function with a single argument is only applicable to Lua table \
             (representing named arguments).",
        ))?,
        [name, callback] => {
            ensure(name.is_string(), "ERR first argument to redis.register_function must be a string")?;
            ensure(
                callback.is_function(),
                "ERR second argument to redis.register_function must be a function",
            )?;
            FunctionOptions { name: name.clone(), callback: callback.clone(), ..FunctionOptions::default() }
        }
        _ => Err(CommandError::new("ERR wrong number of arguments to redis.register_function"))?,
    };
    let name = get_string_bytes(&name)
        .ok_or(CommandError::new("ERR redis.register_function must get a function name argument"))?;
    ensure(callback.is_function(), "ERR redis.register_function must get a callback argument")?;
    check_name(&name)?;
    let body = lua.create_registry_value(callback)?;
    let function = Arc::new(Script { name: escape_arg(&name), body, flags: Some(flags), description });
    let functions = &mut lua.app_data_mut::<LibraryLoad>().ok_or(not_loading_error)?.functions;
    let key = name.to_ascii_lowercase();
    ensure(!functions.contains_key(&key), "ERR Function already exists in the library")?;
    functions.insert(key, function);
    Ok(())
}

fn get_string_bytes(value: &Value) -> Option<Vec<u8>> {
    value.as_string().map(|text| text.as_bytes().to_vec())
}

fn parse_named_arguments(table: &Table) -> mlua::Result<FunctionOptions> {
    let mut options = FunctionOptions::default();
    for pair in table.pairs::<Value, Value>() {
        let (key, value) = pair?;
        let key = get_string_bytes(&key).unwrap_or_default().to_ascii_lowercase();
        let format_type_error = |kind| {
            format!("ERR {} argument given to redis.register_function must be a {kind}", escape_arg(&key))
        };
        match (&key[..], &value) {
            (b"function_name", Value::String(_)) => options.name = value,
            (b"description", Value::String(_)) => options.description = get_string_bytes(&value),
            (b"callback", Value::Function(_)) => options.callback = value,
            (b"flags", Value::Table(flags)) => {
                for flag in flags.sequence_values::<Value>() {
                    let flag = get_string_bytes(&flag?)
                        .and_then(|name| ScriptFlags::from_flag_name(&escape_arg(&name).to_lowercase()));
                    options.flags |= flag.ok_or(CommandError::new("ERR unknown flag given"))?;
                }
            }
            (b"function_name" | b"description", _) => Err(CommandError::from(format_type_error("string")))?,
            (b"callback", _) => Err(CommandError::from(format_type_error("function")))?,
            (b"flags", _) => Err(CommandError::new(
                "ERR flags argument to redis.register_function must be a table representing function flags",
            ))?,
            _ => Err(CommandError::new("ERR unknown argument given to redis.register_function"))?,
        }
    }
    Ok(options)
}
