//! Converts between Lua's errors and error replies.

use mlua::{Lua, Value};

use crate::command_api::{CommandError, escape_arg};

/// The current line of the innermost function of the chunk `chunk_name`.
pub fn find_current_line(lua: &Lua, chunk_name: &str) -> Option<usize> {
    let get_line = |level| {
        lua.inspect_stack(level, |frame| {
            frame.current_line().filter(|_| frame.source().source.as_deref() == Some(chunk_name))
        })
    };
    (0..32).map_while(get_line).flatten().next()
}

/// Formats the error reply for a value that a script has raised.
pub fn format_error_reply(lua: &Lua, error_value: Value) -> String {
    let coerce_to_text =
        |value| lua.coerce_string(value).ok().flatten().map(|text| escape_arg(&text.as_bytes()));
    match error_value {
        Value::Error(error) => match find_root_cause(&error) {
            (error, true) => error.as_str().to_owned(),
            (error, false) => format!("ERR {}", error.as_str()),
        },
        Value::Table(table) => {
            table.raw_get("err").ok().and_then(coerce_to_text).unwrap_or_else(|| "ERR unknown error".into())
        }
        Value::Nil => "ERR nil".into(),
        Value::Boolean(boolean) => format!("ERR {boolean}"),
        other => format!("ERR {}", coerce_to_text(other).as_deref().unwrap_or("unknown error")),
    }
}

/// Also returns whether the cause is a [`CommandError`], which already has an error code.
pub fn find_root_cause(error: &mlua::Error) -> (CommandError, bool) {
    use mlua::Error::{CallbackError, MemoryError, RuntimeError, SyntaxError};
    match (error, error.downcast_ref::<CommandError>()) {
        (CallbackError { cause, .. }, _) => find_root_cause(cause),
        (_, Some(error)) => (error.clone(), true),
        (RuntimeError(message) | MemoryError(message) | SyntaxError { message, .. }, _) => {
            (message.clone().into(), false)
        }
        _ => (error.to_string().into(), false),
    }
}

impl From<CommandError> for mlua::Error {
    fn from(error: CommandError) -> Self {
        Self::external(error)
    }
}
