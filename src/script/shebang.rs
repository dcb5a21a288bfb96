//! The first line of a script, as in `#!lua flags=no-writes`, or of a library, as in `#!lua name=locks`.

use crate::command_api::{CommandError, ensure, escape_arg};
use crate::text::split_args;

bitflags::bitflags! {
    /// The flags that a script declares.
    #[derive(Clone, Copy, Default)]
    pub struct ScriptFlags: u8 {
        const NO_WRITES = 1;
        const ALLOW_OOM = 1 << 1;
        const ALLOW_STALE = 1 << 2;
        const NO_CLUSTER = 1 << 3;
        const ALLOW_CROSS_SLOT_KEYS = 1 << 4;
    }
}

impl ScriptFlags {
    pub fn list_names(self) -> impl Iterator<Item = String> {
        self.iter_names().map(|(name, _)| name.to_lowercase().replace('_', "-"))
    }

    pub fn from_flag_name(name: &str) -> Option<Self> {
        Self::all().iter().find(|flag| flag.list_names().eq([name]))
    }
}

/// Returns the arguments after `#!`, and the code. The code keeps the line break, to preserve line numbers.
fn split_shebang(source: &[u8]) -> Option<(Vec<String>, &[u8])> {
    let (line, code) = source.split_at(memchr::memchr(b'\n', source)?);
    let mut args: Vec<_> = split_args(line)?.iter().map(|arg| escape_arg(arg)).collect();
    args[0].drain(..2);
    Some((args, code))
}

pub fn parse_script(source: &[u8]) -> Result<(Option<ScriptFlags>, &[u8]), CommandError> {
    if !source.starts_with(b"#!") {
        return Ok((None, source));
    }
    let (args, code) = split_shebang(source).ok_or(CommandError::new("ERR Invalid script shebang"))?;
    if args[0] != "lua" {
        return Err(format!("ERR Unexpected engine in script shebang: #!{}", args[0]).into());
    }
    let mut script_flags = ScriptFlags::empty();
    for arg in &args[1..] {
        let flags =
            arg.strip_prefix("flags=").ok_or_else(|| format!("ERR Unknown lua shebang option: {arg}"))?;
        for flag in flags.split_terminator(',') {
            script_flags |= ScriptFlags::from_flag_name(flag)
                .ok_or_else(|| format!("ERR Unexpected flag in script shebang: {flag}"))?;
        }
    }
    Ok((Some(script_flags), code))
}

/// Returns the library's name and code.
pub fn parse_library(source: &[u8]) -> Result<(String, &[u8]), CommandError> {
    ensure(source.starts_with(b"#!"), "ERR Missing library metadata")?;
    let (args, code) = split_shebang(source).ok_or(CommandError::new("ERR Invalid library metadata"))?;
    let mut name = None;
    for arg in &args[1..] {
        let value = arg.split_once('=').filter(|(option, _)| option.eq_ignore_ascii_case("name"));
        let (_, value) = value.ok_or_else(|| format!("ERR Invalid metadata value given: {arg}"))?;
        let is_first = name.replace(value.to_owned()).is_none();
        ensure(is_first, "ERR Invalid metadata value, name argument was given multiple times")?;
    }
    let name = name.ok_or(CommandError::new("ERR Library name was not given"))?;
    check_name(name.as_bytes())?;
    if !args[0].eq_ignore_ascii_case("lua") {
        return Err(format!("ERR Engine '{}' not found", args[0]).into());
    }
    Ok((name, code))
}

/// Validates the name of a library or a function.
pub fn check_name(name: &[u8]) -> Result<(), CommandError> {
    ensure(
        !name.is_empty() && name.iter().all(|&byte| byte.is_ascii_alphanumeric() || byte == b'_'),
        "ERR Library names can only contain letters, numbers, or underscores(_) and must be at least one character long",
    )
}
