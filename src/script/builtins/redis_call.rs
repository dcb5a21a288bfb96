//! `redis.call` and `redis.pcall`: runs a command, and converts its RESP reply to a Lua value.

use ringside_resp::{Token, parse_token};

use crate::resp::parse_double;
use crate::script::calls::{COMMAND_BUFFERS, run_command};
use crate::script::ffi::{LuaStack, StackValue};

/// Replaces the arguments on the stack with the command's reply. Returns whether the reply is an error.
pub fn call_command(stack: &mut LuaStack) -> bool {
    let has_failed = run_command(stack);
    stack.truncate(0);
    stack.run_with_borrowed(&COMMAND_BUFFERS, |stack, buffers| push_reply(stack, &mut buffers.get_reply()));
    has_failed
}

/// Pushes a table with one field, such as `{ok = "OK"}`.
fn push_tagged(stack: &mut LuaStack, tag: &str, push_value: impl FnOnce(&mut LuaStack)) {
    stack.reserve_space();
    stack.push(StackValue::Table);
    stack.push(StackValue::Text(tag.as_bytes()));
    push_value(stack);
    stack.store_field();
}

/// Parses one reply from the start of `bytes`, and pushes it.
fn push_reply(stack: &mut LuaStack, bytes: &mut &[u8]) {
    match parse_token(bytes).expect("a handler writes complete replies") {
        Token::Integer(number) => stack.push(StackValue::Number(number as f64)),
        Token::NullBulkString | Token::NullArray => stack.push(StackValue::Boolean(false)),
        Token::BulkString(text) => stack.push(StackValue::Text(text)),
        Token::VerbatimString { format, text } => push_tagged(stack, "verbatim_string", |stack| {
            push_tagged(stack, "format", |stack| stack.push(StackValue::Text(&format)));
            stack.push(StackValue::Text(b"string"));
            stack.push(StackValue::Text(text));
            stack.store_field();
        }),
        Token::Array(len) => {
            stack.reserve_space();
            stack.push_array(len, |stack| push_reply(stack, bytes));
        }
        Token::Map(len) => push_tagged(stack, "map", |stack| push_pairs(stack, bytes, len, push_reply)),
        Token::Set(len) => push_tagged(stack, "set", |stack| {
            push_pairs(stack, bytes, len, |stack, _| stack.push(StackValue::Boolean(true)));
        }),
        Token::SimpleString(text) => push_tagged(stack, "ok", |stack| stack.push(StackValue::Text(text))),
        Token::SimpleError(text) => push_tagged(stack, "err", |stack| stack.push(StackValue::Text(text))),
        Token::Double(text) => {
            let number = parse_double(text).unwrap_or(f64::NAN);
            push_tagged(stack, "double", |stack| stack.push(StackValue::Number(number)));
        }
        _ => stack.push(StackValue::Nil),
    }
}

/// Pushes a table with `len` keys from `bytes`, and a value from `push_value` for each.
fn push_pairs(
    stack: &mut LuaStack,
    bytes: &mut &[u8],
    len: usize,
    push_value: fn(&mut LuaStack, &mut &[u8]),
) {
    stack.push(StackValue::Table);
    for _ in 0..len {
        push_reply(stack, bytes);
        push_value(stack, bytes);
        stack.store_field();
    }
}
