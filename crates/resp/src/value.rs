//! Decodes frames into owned values.

use std::io::{self, BufRead, ErrorKind};

use crate::{DecodeError, ReplyCounts, ReplyScanner, Token, parse_token};

/// The maximum nesting depth of a [`Value`]. It bounds the recursion of decoding, comparing and dropping one.
pub const MAX_DEPTH: usize = 256;

/// A decoded RESP2 or RESP3 value. Scalars correspond to those of [`Token`].
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Value {
    Null,
    NullBulkString,
    NullArray,
    Boolean(bool),
    Integer(i64),
    Double(Vec<u8>),
    BigNumber(Vec<u8>),
    SimpleString(Vec<u8>),
    BulkString(Vec<u8>),
    VerbatimString { format: [u8; 3], text: Vec<u8> },
    SimpleError(Vec<u8>),
    BulkError(Vec<u8>),
    Array(Vec<Value>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Attributed { attributes: Vec<(Value, Value)>, value: Box<Value> },
}

impl Value {
    /// Returns the content of a simple, bulk or verbatim string.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::SimpleString(text) | Self::BulkString(text) | Self::VerbatimString { text, .. } => {
                Some(text)
            }
            _ => None,
        }
    }

    /// Returns the message of a simple or bulk error.
    pub fn as_error(&self) -> Option<&[u8]> {
        match self {
            Self::SimpleError(message) | Self::BulkError(message) => Some(message),
            _ => None,
        }
    }
}

/// Decodes the frame at the start of `input`, and advances `input` past it. An error leaves `input` unchanged.
///
/// Memory use is proportional to the length of `input`, whatever lengths its headers announce.
pub fn decode_value(input: &mut &[u8]) -> Result<Value, DecodeError> {
    let mut remaining = *input;
    let value = decode_at_depth(&mut remaining, 0)?;
    *input = remaining;
    Ok(value)
}

/// Decodes one frame from `reader`, and consumes no byte after it.
///
/// # Errors
///
/// `UnexpectedEof` if the stream ends first, `InvalidData` if it is not RESP, or an error of `reader`.
/// An error discards the part of the frame that was already read.
pub fn read_value(reader: &mut impl BufRead) -> io::Result<Value> {
    let (mut scanner, mut frame) = (ReplyScanner::default(), Vec::new());
    loop {
        let buffer = match reader.fill_buf() {
            Ok([]) => return Err(ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            result => result?,
        };
        let mut remaining = buffer;
        let is_complete = scanner
            .scan_frame(&mut remaining, &mut ReplyCounts::default())
            .map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        let scanned_bytes = buffer.len() - remaining.len();
        frame.extend_from_slice(&buffer[..scanned_bytes]);
        reader.consume(scanned_bytes);
        if is_complete {
            return decode_value(&mut &frame[..])
                .map_err(|error| io::Error::new(ErrorKind::InvalidData, error));
        }
    }
}

fn decode_at_depth(input: &mut &[u8], depth: usize) -> Result<Value, DecodeError> {
    if depth > MAX_DEPTH {
        return Err(DecodeError::NestingTooDeep);
    }
    Ok(match parse_token(input)? {
        Token::Null => Value::Null,
        Token::NullBulkString => Value::NullBulkString,
        Token::NullArray => Value::NullArray,
        Token::Boolean(boolean) => Value::Boolean(boolean),
        Token::Integer(integer) => Value::Integer(integer),
        Token::Double(text) => Value::Double(text.into()),
        Token::BigNumber(text) => Value::BigNumber(text.into()),
        Token::SimpleString(text) => Value::SimpleString(text.into()),
        Token::BulkString(text) => Value::BulkString(text.into()),
        Token::VerbatimString { format, text } => Value::VerbatimString { format, text: text.into() },
        Token::SimpleError(message) => Value::SimpleError(message.into()),
        Token::BulkError(message) => Value::BulkError(message.into()),
        Token::Array(len) => Value::Array(decode_elements(input, len, depth + 1)?),
        Token::Set(len) => Value::Set(decode_elements(input, len, depth + 1)?),
        Token::Push(len) => Value::Push(decode_elements(input, len, depth + 1)?),
        Token::Map(len) => Value::Map(decode_pairs(input, len, depth + 1)?),
        Token::Attributes(len) => Value::Attributed {
            attributes: decode_pairs(input, len, depth + 1)?,
            value: Box::new(decode_at_depth(input, depth + 1)?),
        },
    })
}

// `len` is untrusted. Collecting into a `Result` grows the vector with the elements, and reserves nothing.
fn decode_elements(input: &mut &[u8], len: usize, depth: usize) -> Result<Vec<Value>, DecodeError> {
    (0..len).map(|_| decode_at_depth(input, depth)).collect()
}

fn decode_pairs(input: &mut &[u8], len: usize, depth: usize) -> Result<Vec<(Value, Value)>, DecodeError> {
    (0..len).map(|_| Ok((decode_at_depth(input, depth)?, decode_at_depth(input, depth)?))).collect()
}
