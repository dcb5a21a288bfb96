//! The decoders' errors.

use std::error::Error;
use std::fmt;

use crate::{MAX_DEPTH, MAX_LINE_BYTES};

const MAX_QUOTED_BYTES: usize = 60;

/// The reason that input could not be decoded. Only [`Incomplete`](Self::Incomplete) is recoverable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecodeError {
    /// The input ends inside a value. Retry when more bytes have arrived.
    Incomplete,
    UnknownType(u8),
    MissingCrlf,
    InvalidLength,
    InvalidInteger,
    InvalidBoolean,
    InvalidNull,
    InvalidVerbatimString,
    NestingTooDeep,
    LineTooLong,
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Incomplete => write!(f, "the input ends inside a value"),
            Self::UnknownType(type_byte) => write!(f, "unknown type byte '{}'", type_byte.escape_ascii()),
            Self::MissingCrlf => write!(f, "expected a value terminated by CRLF"),
            Self::InvalidLength => write!(f, "expected a length of 1 to 10 digits"),
            Self::InvalidInteger => write!(f, "expected a signed 64-bit integer"),
            Self::InvalidBoolean => write!(f, "expected 't' or 'f' after '#'"),
            Self::InvalidNull => write!(f, "expected CRLF after '_'"),
            Self::InvalidVerbatimString => write!(f, "expected a 3-byte format and ':' in a verbatim string"),
            Self::NestingTooDeep => write!(f, "the nesting depth exceeds {MAX_DEPTH}"),
            Self::LineTooLong => write!(f, "the line length exceeds {MAX_LINE_BYTES} bytes"),
        }
    }
}

impl Error for DecodeError {}

/// A [`DecodeError`] in a stream. It quotes the invalid line, whose offset the caller does not know.
#[derive(Debug, PartialEq, Eq)]
pub struct ScanError {
    pub cause: DecodeError,
    line_prefix: Box<[u8]>,
}

impl ScanError {
    #[cold]
    pub(crate) fn new(cause: DecodeError, line: &[u8]) -> Self {
        Self { cause, line_prefix: line[..line.len().min(MAX_QUOTED_BYTES)].into() }
    }
}

impl fmt::Display for ScanError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "received \"{}\", which is not RESP: {}", self.line_prefix.escape_ascii(), self.cause)
    }
}

impl Error for ScanError {}
