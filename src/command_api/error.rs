//! The result of a handler, and error replies in Redis's wording.

use std::borrow::Cow;

use super::BlockRequest;
use crate::glob;
use crate::keyspace::WrongType;
use crate::resp::ReplyBuffer;

pub type CommandResult = Result<(), EarlyExit>;

/// The rest of a server command, which does blocking I/O and then writes the reply.
pub type IoJob = Box<dyn FnOnce(&mut ReplyBuffer) + Send>;

/// Why a handler returned without a reply. Whatever it wrote to the reply buffer is discarded.
pub enum EarlyExit {
    Error(CommandError),
    /// It has changed nothing, and must start again on a worker.
    Offload,
    Block(Box<BlockRequest>),
    RunIoJob(IoJob),
}

impl EarlyExit {
    /// For a handler that ran with [`ExecutionBudget::INLINE`](super::ExecutionBudget::INLINE).
    pub fn expect_error(self) -> CommandError {
        match self {
            Self::Error(error) => error,
            Self::Offload | Self::Block(_) | Self::RunIoJob(_) => {
                unreachable!("an inline budget allows no deferral")
            }
        }
    }
}

impl<E: Into<CommandError>> From<E> for EarlyExit {
    #[inline]
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

/// The text of an error reply, which starts with its code.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CommandError(Cow<'static, str>);

impl CommandError {
    pub const SYNTAX: Self = Self::new("ERR syntax error");
    pub const NOT_INTEGER: Self = Self::new("ERR value is not an integer or out of range");
    pub const NOT_FLOAT: Self = Self::new("ERR value is not a valid float");
    pub const NOT_POSITIVE: Self = Self::new("ERR value is out of range, must be positive");
    pub const NO_SUCH_KEY: Self = Self::new("ERR no such key");
    pub const OVERFLOW: Self = Self::new("ERR increment or decrement would overflow");
    pub const BAD_DATABASE: Self = Self::new("ERR DB index is out of range");
    pub const OUT_OF_MEMORY: Self = Self::new("OOM command not allowed when used memory > 'maxmemory'.");
    pub const PRIMARY_DOWN: Self =
        Self::new("MASTERDOWN Link with MASTER is down and replica-serve-stale-data is set to 'no'.");
    pub const WRONG_TYPE: Self =
        Self::new("WRONGTYPE Operation against a key holding the wrong kind of value");

    pub const fn new(text: &'static str) -> Self {
        Self(Cow::Borrowed(text))
    }

    pub fn for_wrong_arity(command_name: &str) -> Self {
        format!("ERR wrong number of arguments for '{command_name}' command").into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The text to send, with the client's original bytes restored wherever [`escape_arg`] replaced them.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len());
        for char in self.0.chars() {
            match u8::try_from(u32::from(char).wrapping_sub(FIRST_ESCAPE_CHAR)) {
                Ok(byte) => bytes.push(byte),
                Err(_) => bytes.extend(char.encode_utf8(&mut [0; 4]).bytes()),
            }
        }
        bytes
    }

    pub fn get_code(&self) -> &str {
        self.0.split(' ').next().unwrap_or_default()
    }
}

impl From<String> for CommandError {
    fn from(text: String) -> Self {
        Self(Cow::Owned(text))
    }
}

impl From<&'static str> for CommandError {
    fn from(text: &'static str) -> Self {
        Self::new(text)
    }
}

impl From<WrongType> for CommandError {
    fn from(WrongType: WrongType) -> Self {
        Self::WRONG_TYPE
    }
}

/// Fails with `message` unless `condition` is true.
#[inline]
pub fn ensure(condition: bool, message: &'static str) -> Result<(), CommandError> {
    if condition { Ok(()) } else { Err(CommandError::new(message)) }
}

/// The limit for a reply that repeats stored values, whose size the dataset does not bound.
pub const MAX_REPLY_BYTES: usize = 1 << 30;

#[inline]
pub fn ensure_reply_fits(size_bytes: usize) -> Result<(), CommandError> {
    ensure(size_bytes <= MAX_REPLY_BYTES, "ERR the reply would be larger than 1 GB")
}

pub fn check_pattern(pattern: &[u8]) -> Result<&[u8], CommandError> {
    if glob::is_within_length_limit(pattern) {
        Ok(pattern)
    } else {
        Err(format!("ERR {}", glob::PATTERN_TOO_LONG_MESSAGE).into())
    }
}

/// The first of the private-use characters that represent a client's non-ASCII bytes, which need not be UTF-8.
const FIRST_ESCAPE_CHAR: u32 = 0xE000;

/// An argument as Redis quotes it in an error: up to its first NUL. Each byte becomes one character.
pub fn escape_arg(arg: &[u8]) -> String {
    let escape_byte =
        |byte: u8| char::from_u32(u32::from(byte) + if byte.is_ascii() { 0 } else { FIRST_ESCAPE_CHAR });
    arg.iter().take_while(|&&byte| byte != 0).filter_map(|&byte| escape_byte(byte)).collect()
}

/// [`escape_arg`] for a command name, of which Redis shows at most 128 bytes.
pub fn escape_name(name: &[u8]) -> String {
    escape_arg(&name[..name.len().min(128)])
}
