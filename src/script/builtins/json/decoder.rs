//! `cjson.decode`. As in Redis, a number is whatever `strtod` reads, a string may hold any byte but NUL, and a NUL
//! ends the input.

use super::options::{Options, Switch, get_options};
use crate::script::ffi::{LuaBuffer, LuaStack, NativeCall, StackValue, parse_number_prefix};

pub fn decode_json(call: &NativeCall, stack: &mut LuaStack) -> usize {
    call.check_argument(call.get_arg_count() == 1, 1, "expected 1 argument");
    let input = call.get_terminated_string_arg(1);
    call.ensure(
        !matches!(input, [0, _, _, ..] | [_, 0, _, ..]),
        "JSON parser does not support UTF-16 or UTF-32",
    );
    let (options, unescaped) = (get_options(call, stack), LuaBuffer::new(call, stack));
    let mut decoder = Decoder { call, options, input, offset: 0, token_offset: 0, unescaped };
    let token = decoder.read_token();
    decoder.push_value(stack, token, 1);
    match decoder.read_token() {
        Token::End => 1,
        token => decoder.reject_token(token, "the end"),
    }
}

#[derive(Clone, Copy)]
enum Token<'a> {
    Scalar(StackValue<'a>),
    /// A string whose contents are in [`Decoder::unescaped`].
    EscapedString,
    /// One of `{}[]:,`.
    Punctuation(u8),
    End,
    Invalid(&'static str),
}

impl Token<'_> {
    /// The name in Redis's error messages.
    fn get_name(self) -> &'static str {
        match self {
            Self::Scalar(StackValue::Text(_)) | Self::EscapedString => "T_STRING",
            Self::Scalar(StackValue::Number(_)) => "T_NUMBER",
            Self::Scalar(StackValue::Boolean(_)) => "T_BOOLEAN",
            Self::Scalar(_) => "T_NULL",
            Self::Punctuation(b'{') => "T_OBJ_BEGIN",
            Self::Punctuation(b'}') => "T_OBJ_END",
            Self::Punctuation(b'[') => "T_ARR_BEGIN",
            Self::Punctuation(b']') => "T_ARR_END",
            Self::Punctuation(b':') => "T_COLON",
            Self::Punctuation(_) => "T_COMMA",
            Self::End => "T_END",
            Self::Invalid(reason) => reason,
        }
    }
}

struct Decoder<'a> {
    call: &'a NativeCall,
    options: Options,
    /// Includes the terminating NUL.
    input: &'a [u8],
    offset: usize,
    /// The start of the last token, or the invalid byte in it.
    token_offset: usize,
    unescaped: LuaBuffer<'a>,
}

/// Parsing.
impl<'a> Decoder<'a> {
    fn reject_token(&self, token: Token, expected: &str) -> ! {
        let (found, position) = (token.get_name(), self.token_offset + 1);
        self.call.raise_error(format_args!("Expected {expected} but found {found} at character {position}"))
    }

    fn push_value(&mut self, stack: &mut LuaStack, token: Token<'a>, depth: usize) {
        self.call.charge_steps(1);
        match token {
            Token::Scalar(value) => stack.push(value),
            Token::EscapedString => stack.push(StackValue::Text(self.unescaped.as_bytes())),
            Token::Punctuation(opener @ (b'{' | b'[')) => self.push_table(stack, opener == b'{', depth),
            _ => self.reject_token(token, "value"),
        }
    }

    fn push_table(&mut self, stack: &mut LuaStack, is_object: bool, depth: usize) {
        if depth > self.options.decode_depth || !stack.try_reserve_space() {
            let position = self.offset;
            self.call.raise_error(format_args!(
                "Found too many nested data structures ({depth}) at character {position}"
            ));
        }
        let (closer, expected) =
            if is_object { (b'}', "comma or object end") } else { (b']', "comma or array end") };
        // A table that grows from empty has its keys in the same order as in Redis.
        stack.push_empty_table();
        let mut token = self.read_token();
        if matches!(token, Token::Punctuation(byte) if byte == closer) {
            return;
        }
        for index in 1.. {
            if is_object {
                self.store_member(stack, token, depth + 1);
            } else {
                self.push_value(stack, token, depth + 1);
                stack.store_element(-2, index);
            }
            match self.read_token() {
                Token::Punctuation(b',') => token = self.read_token(),
                Token::Punctuation(byte) if byte == closer => return,
                other => self.reject_token(other, expected),
            }
        }
    }

    fn store_member(&mut self, stack: &mut LuaStack, key: Token<'a>, depth: usize) {
        match key {
            Token::Scalar(StackValue::Text(_)) | Token::EscapedString => self.push_value(stack, key, depth),
            _ => self.reject_token(key, "object key string"),
        }
        match self.read_token() {
            Token::Punctuation(b':') => {}
            other => self.reject_token(other, "colon"),
        }
        let value = self.read_token();
        self.push_value(stack, value, depth);
        stack.store_field();
    }
}

/// Tokenizing.
impl<'a> Decoder<'a> {
    fn read_token(&mut self) -> Token<'a> {
        while matches!(self.input.get(self.offset), Some(b' ' | b'\t' | b'\n' | b'\r')) {
            self.offset += 1;
        }
        self.token_offset = self.offset;
        let rest = &self.input[self.offset..];
        let (token, len) = match *rest {
            [] | [0, ..] => (Token::End, 0),
            [byte @ (b'{' | b'}' | b'[' | b']' | b':' | b','), ..] => (Token::Punctuation(byte), 1),
            [b'"', ..] => return self.read_string(),
            [b't', b'r', b'u', b'e', ..] => (Token::Scalar(StackValue::Boolean(true)), 4),
            [b'f', b'a', b'l', b's', b'e', ..] => (Token::Scalar(StackValue::Boolean(false)), 5),
            [b'n', b'u', b'l', b'l', ..] => (Token::Scalar(StackValue::Null), 4),
            [first, ..] => {
                let is_standard_start = matches!(first, b'-' | b'0'..=b'9');
                let allows_extensions = self.options.decode_invalid_numbers == Switch::On;
                match (is_standard_start, is_nonstandard_number(rest)) {
                    (true, false) => return self.read_number(),
                    (_, true) if allows_extensions => return self.read_number(),
                    (true, true) => (Token::Invalid("invalid number"), 0),
                    (false, _) => (Token::Invalid("invalid token"), 0),
                }
            }
        };
        self.offset += len;
        token
    }

    fn read_number(&mut self) -> Token<'a> {
        let (number, len) = parse_number_prefix(&self.input[self.offset..]);
        self.offset += len;
        if len == 0 { Token::Invalid("invalid number") } else { Token::Scalar(StackValue::Number(number)) }
    }

    fn read_string(&mut self) -> Token<'a> {
        self.offset += 1;
        self.unescaped.clear();
        let reason = loop {
            let rest = &self.input[self.offset..];
            let (literal, rest) = rest.split_at(memchr::memchr3(b'"', b'\\', 0, rest).unwrap_or(rest.len()));
            self.offset += literal.len();
            if rest.starts_with(b"\"") && self.unescaped.as_bytes().is_empty() {
                self.offset += 1;
                return Token::Scalar(StackValue::Text(literal));
            }
            self.unescaped.write_bytes(literal);
            let (character, len) = match *rest {
                [b'"', ..] => {
                    self.offset += 1;
                    return Token::EscapedString;
                }
                [b'\\', byte @ (b'"' | b'\\' | b'/'), ..] => (byte.into(), 2),
                [b'\\', b'b', ..] => ('\x08', 2),
                [b'\\', b'f', ..] => ('\x0c', 2),
                [b'\\', b'n', ..] => ('\n', 2),
                [b'\\', b'r', ..] => ('\r', 2),
                [b'\\', b't', ..] => ('\t', 2),
                [b'\\', b'u', ..] => match parse_unicode_escape(rest) {
                    Some(escape) => escape,
                    None => break "invalid unicode escape code",
                },
                [b'\\', ..] => break "invalid escape code",
                _ => break "unexpected end of string",
            };
            self.unescaped.write_bytes(character.encode_utf8(&mut [0; 4]).as_bytes());
            self.offset += len;
        };
        self.token_offset = self.offset;
        Token::Invalid(reason)
    }
}

/// Whether `text` starts with a form that `decode_invalid_numbers` controls: a plus sign, a leading zero, hexadecimal,
/// infinity or NaN.
fn is_nonstandard_number(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    let has_prefix =
        |prefix: &[u8]| unsigned.get(..3).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    text.starts_with(b"+")
        || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..])
        || has_prefix(b"inf")
        || has_prefix(b"nan")
}

/// Parses one `\uXXXX`, or two that form a surrogate pair. Returns the character and the length of its escapes.
fn parse_unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    const ESCAPE_LEN: usize = 6;
    let code_units = text.as_chunks::<ESCAPE_LEN>().0.iter().map_while(|escape| {
        let mut digits = escape.strip_prefix(b"\\u")?.iter();
        digits.try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    });
    let character = char::decode_utf16(code_units).next()?.ok()?;
    Some((character, ESCAPE_LEN * character.len_utf16()))
}
