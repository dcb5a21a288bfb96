//! The `cmsgpack` library.

use rmp::{Marker, decode, encode};

use crate::script::ffi::{LuaBuffer, LuaStack, NativeCall, NativeFn, StackIndex, StackValue};

/// A table that is nested deeper is packed as nil, which also terminates cycles.
const MAX_PACKED_DEPTH: usize = 16;
const TRUNCATED_INPUT_ERROR: &str = "Missing bytes in input.";

pub const LIBRARY: &[(&str, NativeFn)] = &[
    ("pack", pack_args),
    ("unpack", |call, stack| unpack_values(call, stack, 0, 0)),
    ("unpack_one", |call, stack| unpack_values(call, stack, 1, call.get_integer_arg_or(2, 0))),
    ("unpack_limit", |call, stack| {
        unpack_values(call, stack, call.get_number_arg(2) as i64, call.get_integer_arg_or(3, 0))
    }),
];

fn pack_args(call: &NativeCall, stack: &mut LuaStack) -> usize {
    call.check_argument(call.get_arg_count() > 0, 0, "MessagePack pack needs input.");
    let mut bytes = LuaBuffer::new(call, stack);
    (1..=call.get_arg_count()).for_each(|index| pack_value(call, stack, index, 0, &mut bytes));
    bytes.push_result(stack)
}

/// Appends the header that `write` encodes. It uses a temporary array, so that Lua raises no error inside `write`.
fn write_header<T, E>(bytes: &mut LuaBuffer, write: impl FnOnce(&mut &mut [u8]) -> Result<T, E>) {
    let mut header = [0; 9];
    let mut unused = &mut header[..];
    assert!(write(&mut unused).is_ok(), "a MessagePack header is at most 9 bytes");
    let len = 9 - unused.len();
    bytes.write_bytes(&header[..len]);
}

fn pack_value(
    call: &NativeCall,
    stack: &mut LuaStack,
    index: StackIndex,
    depth: usize,
    bytes: &mut LuaBuffer,
) {
    call.charge_steps(1);
    match stack.get(index) {
        StackValue::Boolean(boolean) => write_header(bytes, |header| encode::write_bool(header, boolean)),
        StackValue::Number(number) if number as i64 as f64 == number && number < i64::MAX as f64 => {
            write_header(bytes, |header| encode::write_sint(header, number as i64));
        }
        StackValue::Number(number) if f64::from(number as f32) == number => {
            write_header(bytes, |header| encode::write_f32(header, number as f32));
        }
        StackValue::Number(number) => write_header(bytes, |header| encode::write_f64(header, number)),
        StackValue::Text(text) => {
            write_header(bytes, |header| encode::write_str_len(header, text.len() as u32));
            bytes.write_bytes(text);
        }
        StackValue::Table if depth < MAX_PACKED_DEPTH => {
            stack.reserve_space();
            match stack.get_array_shape(index) {
                Some((max_index, count)) if max_index == count => {
                    write_header(bytes, |header| encode::write_array_len(header, count as u32));
                    for position in 1..=count {
                        stack.push_element(index, position);
                        pack_value(call, stack, stack.get_top_index(), depth + 1, bytes);
                        stack.pop();
                    }
                }
                _ => {
                    let count = stack.iter_keys(index).count();
                    write_header(bytes, |header| encode::write_map_len(header, count as u32));
                    stack.for_each_pair(index, |stack, key, value| {
                        pack_value(call, stack, key, depth + 1, bytes);
                        pack_value(call, stack, value, depth + 1, bytes);
                    });
                }
            }
        }
        _ => bytes.write_bytes(&[Marker::Null.to_u8()]),
    }
}

/// With a `limit` or an `offset`, the first result is the offset of the next value, which is -1 at the end.
fn unpack_values(call: &NativeCall, stack: &mut LuaStack, limit: i64, offset: i64) -> usize {
    let (packed, unpacks_all) = (call.get_string_arg(1), limit == 0 && offset == 0);
    let len = packed.len();
    if limit < 0 || offset < 0 {
        // Redis reports the input's length as the limit.
        call.raise_error(format_args!(
            "Invalid request to unpack with offset of {offset} and limit of {len}."
        ));
    }
    let mut rest = packed.get(offset as usize..).unwrap_or_else(|| {
        call.raise_error(format_args!("Start offset {offset} greater than input length {len}."))
    });
    stack.push(StackValue::Nil);
    let (offset_index, mut count) = (stack.get_top_index(), 0);
    while !rest.is_empty() && (unpacks_all || count < limit as usize) {
        unpack_value(call, stack, &mut rest);
        count += 1;
    }
    stack.push(StackValue::Number(if rest.is_empty() { -1.0 } else { (packed.len() - rest.len()) as f64 }));
    stack.replace(offset_index);
    count + usize::from(!unpacks_all)
}

fn unpack_value(call: &NativeCall, stack: &mut LuaStack, bytes: &mut &[u8]) {
    use Marker::*;
    call.charge_steps(1);
    // This also bounds the nesting depth.
    call.ensure(
        stack.try_reserve_space(),
        "stack overflow (too many return values at once; use unpack_one or unpack_limit instead.)",
    );
    let marker = Marker::from_u8(*bytes.first().unwrap_or_else(|| call.raise_error(TRUNCATED_INPUT_ERROR)));
    let value = match marker {
        Null => decode::read_nil(bytes).ok().map(|()| StackValue::Nil),
        True | False => decode::read_bool(bytes).ok().map(StackValue::Boolean),
        FixPos(_) | FixNeg(_) | U8 | U16 | U32 | U64 | I8 | I16 | I32 | I64 => {
            decode::read_int(bytes).ok().map(StackValue::Number)
        }
        F32 => decode::read_f32(bytes).ok().map(|number| StackValue::Number(number.into())),
        F64 => decode::read_f64(bytes).ok().map(StackValue::Number),
        FixStr(_) | Str8 | Str16 | Str32 | Bin8 | Bin16 | Bin32 => {
            let is_binary = matches!(marker, Bin8 | Bin16 | Bin32);
            let len = if is_binary { decode::read_bin_len(bytes) } else { decode::read_str_len(bytes) }.ok();
            len.and_then(|len| bytes.split_off(..len as usize)).map(StackValue::Text)
        }
        // A table that grows from empty has the same key order, and the same length if it has holes, as in Redis.
        FixArray(_) | Array16 | Array32 => {
            let len =
                decode::read_array_len(bytes).ok().unwrap_or_else(|| call.raise_error(TRUNCATED_INPUT_ERROR));
            stack.push_empty_table();
            for index in 1..=len {
                unpack_value(call, stack, bytes);
                stack.store_element(-2, index as i32);
            }
            return;
        }
        FixMap(_) | Map16 | Map32 => {
            let len =
                decode::read_map_len(bytes).ok().unwrap_or_else(|| call.raise_error(TRUNCATED_INPUT_ERROR));
            stack.push_empty_table();
            for _ in 0..len {
                unpack_value(call, stack, bytes);
                unpack_value(call, stack, bytes);
                stack.store_field();
            }
            return;
        }
        _ => call.raise_error("Bad data format in input."),
    };
    stack.push(value.unwrap_or_else(|| call.raise_error(TRUNCATED_INPUT_ERROR)));
}
