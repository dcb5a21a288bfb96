//! The reply grammar. Every value starts with a header line: a type byte, some text and CRLF.

use crate::{CRLF, DecodeError};

/// Ten digits exceed any length that a server sends, and cannot overflow a `u64`.
const MAX_LENGTH_DIGITS: usize = 10;

/// A scalar, or the header of an aggregate whose elements are the following tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    /// RESP3's `_`.
    Null,
    /// RESP2's `$-1`.
    NullBulkString,
    /// RESP2's `*-1`.
    NullArray,
    Boolean(bool),
    Integer(i64),
    /// The text as sent, not validated.
    Double(&'a [u8]),
    /// The text as sent, not validated.
    BigNumber(&'a [u8]),
    SimpleString(&'a [u8]),
    BulkString(&'a [u8]),
    VerbatimString {
        format: [u8; 3],
        text: &'a [u8],
    },
    SimpleError(&'a [u8]),
    BulkError(&'a [u8]),
    /// The element count.
    Array(usize),
    /// The element count.
    Set(usize),
    /// The element count.
    Push(usize),
    /// The count of key-value pairs.
    Map(usize),
    /// The count of key-value pairs. The value that they describe follows them.
    Attributes(usize),
}

/// A parsed header line.
pub(crate) enum Header<'a> {
    Token(Token<'a>),
    /// Left as text, because the scanner does not need its value.
    Integer(&'a [u8]),
    /// A payload of this length follows, and then CRLF.
    Payload(PayloadType, usize),
}

#[derive(PartialEq)]
pub(crate) enum PayloadType {
    BulkString,
    VerbatimString,
    BulkError,
}

/// Parses the token at the start of `input`, and advances `input` past it. An error leaves `input` unchanged.
///
/// It never allocates and its result has no destructor, so a caller may hold the result across a `longjmp`.
#[inline]
pub fn parse_token<'a>(input: &mut &'a [u8]) -> Result<Token<'a>, DecodeError> {
    let (line, mut remaining) = split_line(input).ok_or(DecodeError::Incomplete)?;
    let token = match parse_header(line)? {
        Header::Token(token) => token,
        Header::Integer(text) => Token::Integer(parse_integer(text).ok_or(DecodeError::InvalidInteger)?),
        Header::Payload(payload_type, len) => {
            let payload = remaining.split_off(..len).ok_or(DecodeError::Incomplete)?;
            if remaining.split_off(..CRLF.len()).ok_or(DecodeError::Incomplete)? != CRLF {
                return Err(DecodeError::MissingCrlf);
            }
            match payload_type {
                PayloadType::BulkString => Token::BulkString(payload),
                PayloadType::BulkError => Token::BulkError(payload),
                PayloadType::VerbatimString => match payload.split_first_chunk() {
                    Some((&format, [b':', text @ ..])) => Token::VerbatimString { format, text },
                    _ => return Err(DecodeError::InvalidVerbatimString),
                },
            }
        }
    };
    *input = remaining;
    Ok(token)
}

/// Returns the bytes before and after the first `\n`.
#[inline(always)]
pub(crate) fn split_line(input: &[u8]) -> Option<(&[u8], &[u8])> {
    // Header lines are a few bytes long, so a simple loop is faster than memchr.
    let newline_index = input.iter().position(|&byte| byte == b'\n')?;
    Some((&input[..newline_index], &input[newline_index + 1..]))
}

/// `line` excludes the final `\n`.
#[inline(always)]
pub(crate) fn parse_header(line: &[u8]) -> Result<Header<'_>, DecodeError> {
    let [type_byte, text @ .., b'\r'] = line else { return Err(DecodeError::MissingCrlf) };
    Ok(Header::Token(match type_byte {
        b'+' => Token::SimpleString(text),
        b'-' => Token::SimpleError(text),
        b':' => return Ok(Header::Integer(text)),
        b',' => Token::Double(text),
        b'(' => Token::BigNumber(text),
        b'_' if text.is_empty() => Token::Null,
        b'_' => return Err(DecodeError::InvalidNull),
        b'#' if matches!(text, b"t" | b"f") => Token::Boolean(text == b"t"),
        b'#' => return Err(DecodeError::InvalidBoolean),
        b'$' if text == b"-1" => Token::NullBulkString,
        b'$' => return Ok(Header::Payload(PayloadType::BulkString, parse_length(text)?)),
        b'=' => return Ok(Header::Payload(PayloadType::VerbatimString, parse_length(text)?)),
        b'!' => return Ok(Header::Payload(PayloadType::BulkError, parse_length(text)?)),
        b'*' if text == b"-1" => Token::NullArray,
        b'*' => Token::Array(parse_length(text)?),
        b'~' => Token::Set(parse_length(text)?),
        b'>' => Token::Push(parse_length(text)?),
        b'%' => Token::Map(parse_length(text)?),
        b'|' => Token::Attributes(parse_length(text)?),
        _ => return Err(DecodeError::UnknownType(*type_byte)),
    }))
}

#[inline(always)]
fn parse_length(digits: &[u8]) -> Result<usize, DecodeError> {
    parse_digits(digits, MAX_LENGTH_DIGITS)
        .and_then(|len| len.try_into().ok())
        .ok_or(DecodeError::InvalidLength)
}

#[inline]
fn parse_integer(text: &[u8]) -> Option<i64> {
    const MAX_DIGITS: usize = i64::MAX.ilog10() as usize + 1;
    match text {
        [b'-', digits @ ..] => 0i64.checked_sub_unsigned(parse_digits(digits, MAX_DIGITS)?),
        [b'+', digits @ ..] | digits => parse_digits(digits, MAX_DIGITS)?.try_into().ok(),
    }
}

/// `max_digits` must be at most 19, so that the result cannot overflow.
#[inline(always)]
fn parse_digits(digits: &[u8], max_digits: usize) -> Option<u64> {
    if !(1..=max_digits).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))
}
