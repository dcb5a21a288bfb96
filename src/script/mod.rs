//! The Lua sandbox, the script cache and function libraries. A script reaches the server only through [`ScriptHost`].

mod builtins;
mod cache;
mod calls;
mod errors;
#[expect(unsafe_code, reason = "Lua's C API has no safe interface that is fast enough")]
mod ffi;
mod libraries;
mod redis_library;
mod registration;
mod reply_writer;
mod sandbox;
mod shebang;

use std::cell::Cell;
use std::mem;
use std::rc::Rc;
use std::sync::Arc;

use cache::ScriptCache;
pub use libraries::{Libraries, LoadLimits, RestorePolicy};
use mlua::RegistryKey;
use sandbox::LazySandbox;
pub use sandbox::ScriptKind;
use scoped_tls_hkt::scoped_thread_local;
use sha1::{Digest, Sha1};
pub use shebang::ScriptFlags;

use crate::background::FreeJob;
use crate::command_api::{CommandError, RegisteredCommand, ScriptReference};
use crate::resp::{ReplyBuffer, Request};

/// The maximum size of a reply, request or encoding that a script builds outside Lua's heap.
pub const MAX_BUILT_BYTES: usize = 1 << 30;

thread_local! {
    /// [`MAX_BUILT_BYTES`], or the running script's memory limit if that is lower.
    static BUILD_LIMIT_BYTES: Cell<usize> = const { Cell::new(MAX_BUILT_BYTES) };
}

/// The server's interface to a running script.
pub trait ScriptHost {
    /// Runs a command and writes its reply. If the script's call was invalid, it writes that error.
    fn run_command(
        &mut self,
        call: Result<(&'static RegisteredCommand, Request), CommandError>,
        reply: &mut ReplyBuffer,
    );

    fn is_permitted(&self, command: &RegisteredCommand, request: Request) -> bool;

    /// Called periodically while Lua runs. An error ends the script.
    fn poll_interrupt(&mut self) -> Result<(), CommandError>;

    fn is_killed(&self) -> bool;
}

// The interpreter's callbacks outlive any borrow, so they find the host here for the duration of a run.
scoped_thread_local!(static mut HOST: for<'a> &'a mut (dyn ScriptHost + 'a));

/// A script, or a function of a library.
pub struct Script {
    /// For a script, its SHA-1 digest.
    pub name: String,
    body: RegistryKey,
    /// `None` for a script without a shebang.
    pub flags: Option<ScriptFlags>,
    pub description: Option<Vec<u8>>,
}

/// A script with its interpreter. It borrows nothing, so the host may use the whole server while it runs.
pub struct ScriptHandle {
    pub kind: ScriptKind,
    pub script: Arc<Script>,
    sandbox: Rc<sandbox::Sandbox>,
}

impl ScriptHandle {
    /// The first `key_count` of `args` are the keys.
    pub fn run_script<'a>(
        &self,
        host: &mut dyn ScriptHost,
        key_count: usize,
        args: impl ExactSizeIterator<Item = &'a [u8]>,
        memory_limit_bytes: usize,
        reply: &mut ReplyBuffer,
    ) -> Result<(), CommandError> {
        BUILD_LIMIT_BYTES.set(memory_limit_bytes.min(MAX_BUILT_BYTES));
        calls::PROTOCOL.set(Default::default());
        HOST.set(host, || self.sandbox.run_script(&self.script, key_count, args, memory_limit_bytes, reply))
    }
}

#[derive(Default)]
pub struct ScriptEngine {
    cache: ScriptCache,
    sandbox: LazySandbox,
    pub libraries: Libraries,
}

impl ScriptEngine {
    /// The heap size of the interpreter for scripts, without that for functions.
    pub fn get_used_bytes(&self) -> usize {
        self.sandbox.get_used_bytes()
    }

    pub fn count_scripts(&self) -> usize {
        self.cache.len()
    }

    /// The sources of the scripts that were loaded with `is_pinned`.
    pub fn list_pinned_sources(&self) -> Vec<Vec<u8>> {
        self.cache.pinned_sources.clone()
    }

    pub fn find_script(&mut self, digest: &[u8]) -> Option<ScriptHandle> {
        let script = self.cache.find(digest)?;
        Some(ScriptHandle { kind: ScriptKind::Script, script, sandbox: self.sandbox.get(ScriptKind::Script) })
    }

    pub fn find_function(&mut self, name: &[u8]) -> Option<ScriptHandle> {
        let script = self.libraries.find(name)?;
        Some(ScriptHandle {
            kind: ScriptKind::Function,
            script,
            sandbox: self.libraries.sandbox.get(ScriptKind::Function),
        })
    }

    /// Compiles a script unless it is cached. With `is_pinned` it stays until the cache is flushed.
    /// Also returns whether another script was evicted.
    pub fn load_script(
        &mut self,
        source: &[u8],
        is_pinned: bool,
        memory_limit_bytes: usize,
    ) -> Result<(ScriptHandle, bool), CommandError> {
        let (digest, sandbox) = (compute_digest(source), self.sandbox.get(ScriptKind::Script));
        let script = match self.cache.find(&digest) {
            Some(script) => script,
            None => {
                let (flags, code) = shebang::parse_script(source)?;
                Arc::new(Script {
                    name: digest.into_iter().map(char::from).collect(),
                    body: sandbox.load_script(code, memory_limit_bytes)?,
                    flags,
                    description: None,
                })
            }
        };
        let has_evicted = self.cache.insert(&script, is_pinned.then_some(source));
        Ok((ScriptHandle { kind: ScriptKind::Script, script, sandbox }, has_evicted))
    }

    /// Returns the old interpreter, for the freer.
    pub fn flush_scripts(&mut self) -> FreeJob {
        mem::take(&mut self.sandbox).into_free_job(mem::take(&mut self.cache))
    }

    /// Whether `request` runs a script that has the flag `no-writes`.
    pub fn has_no_writes_flag(&mut self, command: &RegisteredCommand, request: Request) -> bool {
        let flags = command.script.and_then(|reference| match reference {
            ScriptReference::Source => shebang::parse_script(request.get_arg(1)).ok()?.0,
            ScriptReference::Digest => self.cache.find(request.get_arg(1))?.flags,
            ScriptReference::FunctionName => self.libraries.find(request.get_arg(1))?.flags,
        });
        flags.is_some_and(|flags| flags.contains(ScriptFlags::NO_WRITES))
    }
}

/// Returns the SHA-1 digest of `source`, in hexadecimal.
fn compute_digest(source: &[u8]) -> [u8; 40] {
    let digest = Sha1::digest(source);
    std::array::from_fn(|index| {
        b"0123456789abcdef"[usize::from(digest[index / 2] >> (4 - index % 2 * 4) & 15)]
    })
}

fn get_number(value: &mlua::Value) -> Option<f64> {
    value.as_number().or(value.as_integer().map(|number| number as f64))
}

/// The part of `text` before the first NUL, which is all that C would read.
fn truncate_at_nul(text: &[u8]) -> &[u8] {
    &text[..memchr::memchr(0, text).unwrap_or(text.len())]
}
