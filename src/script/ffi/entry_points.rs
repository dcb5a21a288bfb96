//! Registers the functions that Lua calls directly. Lua's errors exit them with `longjmp`, so they must have no
//! pending destructor. All of them are in [`builtins`](crate::script::builtins), where a test rejects owning types.

use std::ffi::c_int;

use mlua::{Function, Lua, Table, lua_State};

use super::frame::Frame;
use super::native::{NativeFn, push_closure};
use super::stack::LuaStack;
use crate::script::builtins::{
    bits, json, math_random, message_pack, redis_call, strings, struct_library, tables,
};

/// Each table maps the name of a library to a table of its members.
pub struct Builtins {
    /// The libraries that Lua lacks.
    pub libraries: Table,
    /// The functions that replace those of Lua's own libraries.
    pub replacements: Table,
    pub make_read_only: Function,
}

pub fn create_builtins(lua: &Lua) -> mlua::Result<Builtins> {
    // SAFETY: the functions in `builtins` hold no value that has a destructor, and store no reference to their call.
    unsafe {
        let libraries = lua.create_table_from([
            ("cjson", create_function(lua, json::create_global_instance)?.call(())?),
            ("cmsgpack", create_library(lua, message_pack::LIBRARY)?),
            ("struct", create_library(lua, struct_library::LIBRARY)?),
            ("bit", create_library(lua, bits::LIBRARY)?),
        ])?;
        let replacements = lua.create_table_from([
            ("_G", create_library(lua, tables::GLOBALS)?),
            ("string", create_library(lua, strings::LIBRARY)?),
            ("table", create_library(lua, tables::LIBRARY)?),
            ("math", create_library(lua, math_random::LIBRARY)?),
        ])?;
        Ok(Builtins {
            libraries,
            replacements,
            make_read_only: create_function(lua, tables::make_read_only)?,
        })
    }
}

/// `redis.call` if it `RAISES` errors, and otherwise `redis.pcall`.
pub fn create_command_function<const RAISES: bool>(lua: &Lua) -> mlua::Result<Function> {
    unsafe extern "C-unwind" fn call_command<const RAISES: bool>(state: *mut lua_State) -> c_int {
        // SAFETY: Lua has created the frame for this call. `call_command` has destructors pending only while it reads
        // the stack, which raises no error.
        let mut stack = unsafe { LuaStack::from_frame(Frame::from_state(state)) };
        let has_failed = redis_call::call_command(&mut stack);
        if RAISES && has_failed {
            stack.raise_top_value();
        }
        stack.check_result_count(1)
    }
    // SAFETY: the function follows Lua's calling convention for C functions.
    unsafe { lua.create_c_function(call_command::<RAISES>) }
}

/// # Safety
///
/// `native` must meet the precondition of [`push_closure`].
pub(super) unsafe fn create_function(lua: &Lua, native: NativeFn) -> mlua::Result<Function> {
    // SAFETY: the closure has a frame of its own, pushes one value, and holds nothing that has a destructor.
    unsafe {
        lua.exec_raw((), |state| {
            push_closure(&mut LuaStack::from_frame(Frame::from_state(state)), native, &[])
        })
    }
}

/// # Safety
///
/// Each of `members` must meet the precondition of [`push_closure`].
unsafe fn create_library(lua: &Lua, members: &[(&str, NativeFn)]) -> mlua::Result<Table> {
    let library = lua.create_table()?;
    for &(name, native) in members {
        // SAFETY: the caller guarantees the precondition.
        library.raw_set(name, unsafe { create_function(lua, native) }?)?;
    }
    Ok(library)
}
