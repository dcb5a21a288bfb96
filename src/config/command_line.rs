//! Parses `ringside [file.conf] [--name value ...]`, as `redis-server` does.
//!
//! Each flag, with the arguments up to the next flag, is applied as a directive after the end of the file.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use super::file::Loader;
use super::{Config, LoadError, quote_directive};

const COMMAND_LINE_LOCATION: &str = "command line";

/// The action that the command line selects.
#[derive(Debug)]
pub enum Invocation {
    Serve(Box<Config>),
    Help,
    Version,
}

impl Invocation {
    /// `arguments` excludes the program name.
    pub fn parse(arguments: impl IntoIterator<Item = OsString>) -> Result<Self, LoadError> {
        let mut arguments: Vec<OsString> = arguments.into_iter().collect();
        if arguments.iter().any(|argument| argument == "--help" || argument == "-h") {
            return Ok(Self::Help);
        }
        if arguments.iter().any(|argument| argument == "--version" || argument == "-v") {
            return Ok(Self::Version);
        }

        // As in Redis, a first or last `-` reads more lines from standard input.
        let reads_stdin = arguments.pop_if(|last| last == "-").is_some()
            || arguments.extract_if(..arguments.len().min(1), |first| first == "-").count() > 0;
        let mut loader = Loader::default();
        let mut arguments = arguments.into_iter().peekable();
        if let Some(file) = arguments.next_if(|first| !first.as_bytes().starts_with(b"-")) {
            loader.load_file(Path::new(&file), COMMAND_LINE_LOCATION)?;
            loader.config.config_file = std::path::absolute(file).ok();
        }
        if reads_stdin {
            loader.load_file(Path::new("/dev/stdin"), COMMAND_LINE_LOCATION)?;
        }
        while let Some(flag) = arguments.next() {
            let mut args = split_flag(flag.as_bytes())?;
            while let Some(value) = arguments.next_if(|next| !next.as_bytes().starts_with(b"--")) {
                args.push(value.into_vec());
            }
            // Redis reads a bare `--save` as `--save ""`, and scripts rely on it.
            if args == [b"save"] {
                args.push(Vec::new());
            }
            loader.apply_directive(&args, COMMAND_LINE_LOCATION)?;
        }
        Ok(Self::Serve(Box::new(loader.config)))
    }
}

/// Splits `--name`, `--name=value` or a quoted `"--name value"` into the arguments of a directive.
fn split_flag(flag: &[u8]) -> Result<Vec<Vec<u8>>, LoadError> {
    let build_error = || LoadError {
        location: COMMAND_LINE_LOCATION.into(),
        reason: format!(
            "unexpected {}; the form is ringside [file.conf] [--name value ...]",
            quote_directive(flag)
        ),
    };
    let text = flag.strip_prefix(b"--").ok_or_else(build_error)?;
    match text.iter().position(|byte| b"= ".contains(byte)) {
        Some(index) if text[index] == b'=' => Ok(vec![text[..index].to_vec(), text[index + 1..].to_vec()]),
        _ => crate::text::split_args(text).filter(|args| !args.is_empty()).ok_or_else(build_error),
    }
}
