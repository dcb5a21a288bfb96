//! `cjson.encode`.

use super::options::{Options, Switch, get_options};
use crate::script::ffi::{LuaBuffer, LuaStack, NativeCall, StackIndex, StackValue, format_message};

pub fn encode_json(call: &NativeCall, stack: &mut LuaStack) -> usize {
    call.check_argument(call.get_arg_count() == 1, 1, "expected 1 argument");
    let mut encoder = Encoder { call, options: get_options(call, stack), text: LuaBuffer::new(call, stack) };
    encoder.encode_value(stack, 1, 1);
    encoder.text.push_result(stack)
}

struct Encoder<'a> {
    call: &'a NativeCall,
    options: Options,
    text: LuaBuffer<'a>,
}

impl Encoder<'_> {
    fn reject_value(&self, index: StackIndex, reason: &str) -> ! {
        self.call.raise_error(format_args!("Cannot serialise {}: {reason}", self.call.get_type_name(index)))
    }

    fn encode_value(&mut self, stack: &mut LuaStack, index: StackIndex, depth: usize) {
        self.call.charge_steps(1);
        match stack.get(index) {
            StackValue::Nil | StackValue::Null => self.text.write_bytes(b"null"),
            StackValue::Boolean(boolean) => self.text.write_bytes(if boolean { b"true" } else { b"false" }),
            StackValue::Number(number) => match self.options.encode_invalid_numbers {
                Switch::Off if !number.is_finite() => self.reject_value(index, "must not be NaN or Inf"),
                Switch::Null if !number.is_finite() => self.text.write_bytes(b"null"),
                _ if number.is_nan() => self.text.write_bytes(b"nan"),
                _ => self.text.write_number(number, self.options.precision),
            },
            StackValue::Text(string) => write_quoted(string, &mut self.text),
            StackValue::Table => self.encode_table(stack, index, depth),
            StackValue::Other => self.reject_value(index, "type not supported"),
        }
    }

    fn encode_table(&mut self, stack: &mut LuaStack, table: StackIndex, depth: usize) {
        if depth > self.options.encode_depth || !stack.try_reserve_space() {
            self.call.raise_error(format_args!("Cannot serialise, excessive nesting ({depth})"));
        }
        let Options { sparse_ratio, sparse_safe_len, .. } = self.options;
        if let Some((max_index @ 1.., count)) = stack.get_array_shape(table) {
            if sparse_ratio == 0 || max_index <= sparse_safe_len || max_index <= sparse_ratio * count {
                for position in 1..=max_index {
                    self.text.write_bytes(if position == 1 { b"[" } else { b"," });
                    stack.push_element(table, position);
                    self.encode_value(stack, stack.get_top_index(), depth + 1);
                    stack.pop();
                }
                return self.text.write_bytes(b"]");
            }
            if self.options.convert_sparse == Switch::Off {
                self.reject_value(table, "excessively sparse array");
            }
        }
        self.text.write_bytes(b"{");
        let mut is_first = true;
        stack.for_each_pair(table, |stack, key, value| {
            if !std::mem::take(&mut is_first) {
                self.text.write_bytes(b",");
            }
            match stack.get(key) {
                StackValue::Text(name) => write_quoted(name, &mut self.text),
                StackValue::Number(_) => {
                    self.text.write_bytes(b"\"");
                    self.encode_value(stack, key, depth);
                    self.text.write_bytes(b"\"");
                }
                _ => self.reject_value(key, "table key must be a number or string"),
            }
            self.text.write_bytes(b":");
            self.encode_value(stack, value, depth + 1);
        });
        self.text.write_bytes(b"}");
    }
}

fn write_quoted(mut string: &[u8], text: &mut LuaBuffer) {
    text.write_bytes(b"\"");
    while let Some(offset) = string.iter().position(|byte| matches!(byte, 0..32 | b'"' | b'\\' | b'/' | 127))
    {
        text.write_bytes(&string[..offset]);
        match string[offset] {
            byte @ (b'"' | b'\\' | b'/') => text.write_bytes(&[b'\\', byte]),
            byte @ (8..=10 | 12 | 13) => text.write_bytes(&[b'\\', b"btn_fr"[usize::from(byte - 8)]]),
            byte => text.write_bytes(format_message(format_args!("\\u{byte:04x}")).as_bytes()),
        }
        string = &string[offset + 1..];
    }
    text.write_bytes(string);
    text.write_bytes(b"\"");
}
