//! The interpreter, with no access to files, the OS or bytecode. `prelude.lua` defines the globals of scripts.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use mlua::chunk::ChunkMode;
use mlua::{Function, HookTriggers, Lua, LuaOptions, LuaString, RegistryKey, StdLib, Table, Value, VmState};

use super::builtins::{json, math_random};
use super::errors::{find_current_line, find_root_cause, format_error_reply};
use super::ffi::{
    Builtins, INTERRUPT_CHECK_KEY, LuaStack, RetiredSandbox, StackValue, TOP, create_builtins,
    create_command_function,
};
use super::libraries::LoadLimits;
use super::registration::{LibraryLoad, register_function};
use super::{HOST, Script, calls, redis_library, reply_writer};
use crate::background::FreeJob;
use crate::command_api::{CommandError, ensure, escape_arg};
use crate::resp::ReplyBuffer;
use crate::sys::usage;

const INSTRUCTIONS_PER_INTERRUPT_CHECK: u32 = 1000;
/// No collection runs after a script that leaves less garbage than this.
const MIN_COLLECTED_BYTES: usize = 1 << 20;
const ARGUMENT_GLOBALS: [&[u8]; 2] = [b"KEYS", b"ARGV"];

/// Each kind has its own interpreter, so that each can be flushed separately.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ScriptKind {
    Script,
    Function,
}

impl ScriptKind {
    fn get_chunk_name(self) -> &'static str {
        if self == Self::Script { "@user_script" } else { "@user_function" }
    }
}

/// Creates the interpreter on first use, so a server that runs no script has none.
#[derive(Default)]
pub struct LazySandbox(Option<Rc<Sandbox>>);

impl LazySandbox {
    pub fn get(&mut self, kind: ScriptKind) -> Rc<Sandbox> {
        self.0
            .get_or_insert_with(|| Rc::new(Sandbox::new(kind).expect("the prelude runs without error")))
            .clone()
    }

    pub fn get_used_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |sandbox| sandbox.lua.used_memory())
    }

    /// Creates the job that frees the interpreter and its `compiled_scripts`.
    pub fn into_free_job(self, compiled_scripts: impl Send + 'static) -> FreeJob {
        let size_bytes = self.get_used_bytes();
        let sandbox = self.0.and_then(RetiredSandbox::from_last_owner);
        FreeJob { size_bytes, ..FreeJob::from_contents((compiled_scripts, sandbox)) }
    }
}

/// The text of an error, and the line that raised it.
type ScriptFailure = (String, Option<usize>);

/// [`RetiredSandbox`] requires that no `mlua` handle or `Rc` in these fields is cloned to outside the interpreter.
pub struct Sandbox {
    kind: ScriptKind,
    globals: Table,
    /// `globals` again, for the stack API.
    globals_key: RegistryKey,
    loader: Function,
    /// The metatable through which functions reach their globals, and its `__index` outside a load.
    forwarding_metatable: Table,
    run_time_globals: Table,
    /// The error handler. It runs before the stack unwinds, and stores the message and line in `failure`.
    error_handler: RegistryKey,
    failure: Rc<Cell<Option<ScriptFailure>>>,
    lua: Lua,
}

impl Sandbox {
    fn new(kind: ScriptKind) -> mlua::Result<Self> {
        let lua = Lua::new_with(StdLib::STRING | StdLib::TABLE | StdLib::MATH, LuaOptions::new())?;
        let clock = lua.create_function(|_, ()| {
            let duration = usage::get_process_cpu_time();
            Ok((duration.user + duration.system).as_secs_f64())
        })?;
        let Builtins { libraries, replacements, make_read_only } = create_builtins(&lua)?;
        libraries.raw_set("redis", redis_library::create_library(&lua)?)?;
        libraries.raw_set("os", lua.create_table_from([("clock", clock)])?)?;
        let registration_library = redis_library::create_base_library(&lua)?;
        registration_library.raw_set("register_function", lua.create_function(register_function)?)?;
        let inputs = (
            libraries,
            replacements,
            registration_library,
            create_host_functions(&lua, make_read_only)?,
            kind == ScriptKind::Function,
        );
        let (globals, loader, forwarding_metatable, run_time_globals): (Table, _, _, _) =
            lua.load(include_str!("prelude.lua")).set_name("=sandbox").call(inputs)?;
        let globals_key = lua.create_registry_value(&globals)?;

        let failure = Rc::new(Cell::new(None));
        let failure_slot = failure.clone();
        let error_handler =
            lua.create_registry_value(lua.create_function(move |lua, error_value: Value| {
                failure_slot.set(Some((
                    format_error_reply(lua, error_value),
                    find_current_line(lua, kind.get_chunk_name()),
                )));
                Ok(())
            })?)?;
        lua.set_global_hook(
            HookTriggers::new().every_nth_instruction(INSTRUCTIONS_PER_INTERRUPT_CHECK),
            |lua, _| check_interrupt(lua).map(|()| VmState::Continue),
        )?;
        Ok(Self {
            kind,
            globals,
            globals_key,
            loader,
            forwarding_metatable,
            run_time_globals,
            error_handler,
            failure,
            lua,
        })
    }

    fn compile_with_limit(&self, code: &[u8], limit_bytes: usize) -> Result<Function, CommandError> {
        // Frees the scripts that have been evicted from the cache.
        self.lua.expire_registry_values();
        // The collector is stopped while the parser runs, so this allocation runs the steps that are overdue.
        LuaStack::run_scoped(&self.lua, LuaStack::reset_collector);
        _ = self.lua.create_table();
        self.collect_if_near_limit(limit_bytes);
        let body = self.run_with_memory_limit(limit_bytes, || {
            compile_chunk(&self.lua, code, self.kind.get_chunk_name(), self.globals.clone())
        });
        let subject = if self.kind == ScriptKind::Script { "script (new function)" } else { "function" };
        body.map_err(|error| {
            format!("ERR Error compiling {subject}: {}", find_root_cause(&error).0.as_str()).into()
        })
    }

    pub fn load_script(&self, code: &[u8], limit_bytes: usize) -> Result<RegistryKey, CommandError> {
        let body = self.compile_with_limit(code, limit_bytes)?;
        Ok(self.lua.create_registry_value(body).expect("the memory limit is off"))
    }

    /// Runs a library's code, and returns the functions that it registers.
    pub fn load_library(
        &self,
        code: &[u8],
        limits: LoadLimits,
    ) -> Result<BTreeMap<Vec<u8>, Arc<Script>>, CommandError> {
        let body = self.compile_with_limit(code, limits.memory_bytes)?;
        let deadline = limits.timeout.map(|duration| Instant::now() + duration);
        self.lua.set_app_data(LibraryLoad { deadline, functions: BTreeMap::new() });
        let result = self.run_with_memory_limit(limits.memory_bytes, || self.loader.call(body));
        self.forwarding_metatable.raw_set("__index", &self.run_time_globals).expect("the key exists");
        let library_load = self.lua.remove_app_data::<LibraryLoad>().expect("the load state was set above");
        let error_value = match result {
            Ok((true, _)) => return Ok(library_load.functions),
            Ok((false, error_value)) => error_value,
            Err(error) => Value::Error(Box::new(error)),
        };
        Err(format!("ERR Error registering functions: {}", format_error_reply(&self.lua, error_value)).into())
    }

    /// Runs a script and writes its reply. `HOST` must be set.
    pub fn run_script<'a>(
        &self,
        script: &Script,
        key_count: usize,
        mut args: impl ExactSizeIterator<Item = &'a [u8]>,
        limit_bytes: usize,
        output: &mut ReplyBuffer,
    ) -> Result<(), CommandError> {
        self.collect_if_near_limit(limit_bytes);
        json::reset_options();
        math_random::reset_seed();
        let bytes_before = self.lua.used_memory();
        let result = LuaStack::run_scoped(&self.lua, |stack| {
            stack.reset_collector();
            stack.push_registry_value(&self.globals_key);
            let globals = stack.get_top_index();
            [&self.error_handler, &script.body].into_iter().for_each(|key| stack.push_registry_value(key));
            // A script gets its keys and arguments as globals, and a function as parameters.
            let uses_globals = self.kind == ScriptKind::Script;
            for (name, len) in ARGUMENT_GLOBALS.into_iter().zip([key_count, args.len() - key_count]) {
                if uses_globals {
                    stack.push(StackValue::Text(name));
                }
                stack.push_array(len, |stack| {
                    stack.push(args.next().map_or(StackValue::Nil, StackValue::Text))
                });
                if uses_globals {
                    stack.store_read_only_field(globals);
                }
            }
            let parameter_count = if uses_globals { 0 } else { ARGUMENT_GLOBALS.len() };
            let has_succeeded =
                self.run_with_memory_limit(limit_bytes, || stack.call_protected(parameter_count));
            if has_succeeded {
                let script_protocol = calls::PROTOCOL.get();
                return reply_writer::write_reply(stack, script_protocol, limit_bytes, output);
            }
            // Lua calls no handler when it has run out of memory or of stack.
            let (text, line) = self.failure.take().unwrap_or_else(|| match stack.get(TOP) {
                StackValue::Text(text) => (format!("ERR {}", escape_arg(text)), None),
                _ => ("ERR not enough memory".into(), None),
            });
            let location = line
                .map(|line| format!(" script: {}, on {}:{line}.", script.name, self.kind.get_chunk_name()));
            Err((text + &location.unwrap_or_default()).into())
        });
        // Garbage counts towards `maxmemory`, and there may be no later script to collect it. The collection costs
        // about as much as the script's own work.
        if self.lua.used_memory() > 2 * bytes_before + MIN_COLLECTED_BYTES {
            self.collect_garbage();
        }
        result
    }

    /// Runs a full collection, which also frees the arguments of the latest script.
    fn collect_garbage(&self) {
        LuaStack::run_scoped(&self.lua, |stack| {
            stack.push_registry_value(&self.globals_key);
            let globals = stack.get_top_index();
            for name in ARGUMENT_GLOBALS {
                stack.push(StackValue::Text(name));
                stack.push(StackValue::Nil);
                stack.store_read_only_field(globals);
            }
        });
        _ = self.lua.gc_collect();
    }

    /// Lua 5.1 does not collect when an allocation fails, and an earlier script may have stopped the collector.
    fn collect_if_near_limit(&self, limit_bytes: usize) {
        if self.lua.used_memory() > limit_bytes / 2 {
            self.collect_garbage();
        }
    }

    /// The limit applies only during `work`, so that the host's few allocations cannot fail.
    fn run_with_memory_limit<T>(&self, limit_bytes: usize, work: impl FnOnce() -> T) -> T {
        let set_limit =
            |bytes| self.lua.set_memory_limit(bytes).expect("the interpreter uses mlua's allocator");
        set_limit(limit_bytes.min(isize::MAX as usize));
        let result = work();
        set_limit(0);
        result
    }
}

/// Returns an error if the running code must stop.
fn check_interrupt(lua: &Lua) -> mlua::Result<()> {
    if let Some(library_load) = lua.app_data_ref::<LibraryLoad>() {
        ensure(
            library_load.deadline.is_none_or(|deadline| Instant::now() < deadline),
            "ERR FUNCTION LOAD timeout",
        )?;
    } else if HOST.is_set() {
        HOST.with(|host| host.poll_interrupt())?;
    }
    Ok(())
}

/// The host functions that the prelude uses. Scripts reach them only through the prelude.
fn create_host_functions(lua: &Lua, make_read_only: Function) -> mlua::Result<Table> {
    let describe_error = lua.create_function(|lua, error_value: Value| match error_value {
        Value::Error(error) => lua.create_string(find_root_cause(&error).0.to_bytes()).map(Value::String),
        other => Ok(other),
    })?;
    let load = lua.create_function(|lua, (code, globals): (LuaString, Table)| {
        let body = compile_chunk(lua, &code.as_bytes(), "=loadstring", globals);
        Ok((
            body.as_ref().ok().cloned(),
            body.err().map(|error| find_root_cause(&error).0.as_str().to_owned()),
        ))
    })?;
    let interrupt_check = lua.create_function(|lua, ()| check_interrupt(lua))?;
    lua.set_named_registry_value(&INTERRUPT_CHECK_KEY.to_string_lossy(), &interrupt_check)?;
    lua.create_table_from([
        ("check_interrupt", interrupt_check),
        ("describe_error", describe_error),
        ("load", load),
        ("make_read_only", make_read_only),
        ("is_killed", lua.create_function(|_, ()| Ok(HOST.with(|host| host.is_killed())))?),
        ("call", create_command_function::<true>(lua)?),
        ("pcall", create_command_function::<false>(lua)?),
    ])
}

/// The only entry point to Lua's parser. It rejects bytecode.
fn compile_chunk(lua: &Lua, code: &[u8], name: &str, globals: Table) -> mlua::Result<Function> {
    // The parser does not keep the chunk's name alive, so a collection could free it (CVE-2025-49844).
    LuaStack::run_without_collector(lua, || {
        lua.load(code).set_name(name).set_mode(ChunkMode::Text).set_environment(globals).into_function()
    })
}
