//! Converts the result of a script to a RESP reply.

use super::ffi::{LuaStack, StackIndex, StackValue, TOP};
use super::{HOST, MAX_BUILT_BYTES, truncate_at_nul};
use crate::command_api::{CommandError, ensure, escape_arg};
use crate::resp::{Protocol, ReplyBuffer};

const MAX_DEPTH: usize = 200;
const VALUES_PER_INTERRUPT_CHECK: usize = 1 << 16;

/// Writes the value on top of the stack as a reply. `script_protocol` is the one set by `redis.setresp`.
pub fn write_reply(
    stack: &mut LuaStack,
    script_protocol: Protocol,
    max_bytes: usize,
    output: &mut ReplyBuffer,
) -> Result<(), CommandError> {
    let (index, limit_bytes) =
        (stack.get_top_index(), output.get_size_bytes() + max_bytes.min(MAX_BUILT_BYTES));
    ReplyWriter { script_protocol, limit_bytes, value_count: 0, output }.write_value(stack, index, 0)
}

struct ReplyWriter<'a> {
    script_protocol: Protocol,
    limit_bytes: usize,
    value_count: usize,
    output: &'a mut ReplyBuffer,
}

impl ReplyWriter<'_> {
    fn write_value(
        &mut self,
        stack: &mut LuaStack,
        index: StackIndex,
        depth: usize,
    ) -> Result<(), CommandError> {
        ensure(self.output.get_size_bytes() < self.limit_bytes, "ERR the script's reply is too large")?;
        // A few tables that reference each other many times produce a very long reply.
        self.value_count += 1;
        if self.value_count.is_multiple_of(VALUES_PER_INTERRUPT_CHECK) {
            HOST.with(|host| host.poll_interrupt())?;
        }
        match stack.get(index) {
            StackValue::Text(text) => self.output.write_bulk(text),
            StackValue::Number(number) => self.output.write_integer(number as i64),
            StackValue::Boolean(boolean) if self.script_protocol == Protocol::Resp3 => {
                match self.output.protocol {
                    Protocol::Resp3 => self.output.write_raw(if boolean { b"#t\r\n" } else { b"#f\r\n" }),
                    Protocol::Resp2 => self.output.write_bit(boolean),
                }
            }
            StackValue::Boolean(true) => self.output.write_integer(1),
            StackValue::Table => {
                ensure(depth < MAX_DEPTH, "ERR reached lua stack limit")?;
                let top_index = stack.get_top_index();
                stack.reserve_space();
                self.write_table(stack, index, depth)?;
                stack.truncate(top_index);
            }
            _ => self.output.write_null(),
        }
        Ok(())
    }

    fn write_table(
        &mut self,
        stack: &mut LuaStack,
        table: StackIndex,
        depth: usize,
    ) -> Result<(), CommandError> {
        let top_index = stack.get_top_index();
        if stack.iter_keys(table).any(|key| matches!(key, StackValue::Text(_))) {
            for tag in ["err", "ok", "double", "big_number", "verbatim_string", "map", "set"] {
                stack.truncate(top_index);
                stack.push_field(table, tag);
                if self.write_tagged(stack, tag, depth)? {
                    return Ok(());
                }
            }
            stack.truncate(top_index);
        }
        let (position, mut len) = (self.output.get_position(), 0);
        while !matches!(stack.push_element(table, len + 1), StackValue::Nil) {
            self.write_value(stack, top_index + 1, depth + 1)?;
            stack.pop();
            len += 1;
        }
        self.output.insert_array_header(position, len);
        Ok(())
    }

    /// Writes the field on top of the stack if its type is the one that `tag` requires, and returns whether it did.
    fn write_tagged(&mut self, stack: &mut LuaStack, tag: &str, depth: usize) -> Result<bool, CommandError> {
        let field = stack.get_top_index();
        match (tag, stack.get(TOP)) {
            ("err", StackValue::Text(text)) if depth == 0 => return Err(escape_arg(text).into()),
            ("err", StackValue::Text(text)) => self.output.write_error(text),
            ("ok", StackValue::Text(text)) => {
                self.output.write_raw(&[b"+", &*replace_line_breaks(truncate_at_nul(text)), b"\r\n"].concat())
            }
            ("double", StackValue::Number(number)) => self.output.write_double(number),
            ("big_number", StackValue::Text(digits)) => match self.output.protocol {
                Protocol::Resp3 => {
                    self.output.write_raw(&[b"(", &*replace_line_breaks(digits), b"\r\n"].concat())
                }
                Protocol::Resp2 => self.output.write_bulk(&replace_line_breaks(digits)),
            },
            ("verbatim_string", StackValue::Table) => {
                let StackValue::Text(format) = stack.push_field(field, "format") else { return Ok(false) };
                let format = std::array::from_fn(|offset| format.get(offset).copied().unwrap_or(b' '));
                let StackValue::Text(text) = stack.push_field(field, "string") else { return Ok(false) };
                self.output.write_verbatim_as(format, text);
            }
            ("map" | "set", StackValue::Table) => {
                let (is_map, len) = (tag == "map", stack.iter_keys(field).count());
                if is_map {
                    self.output.write_map_header(len)
                } else {
                    self.output.write_set_header(len)
                }
                stack.try_for_each_pair(field, |stack, key, value| {
                    self.write_value(stack, key, depth + 1)?;
                    if is_map { self.write_value(stack, value, depth + 1) } else { Ok(()) }
                })?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn replace_line_breaks(text: &[u8]) -> Vec<u8> {
    text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }).collect()
}
