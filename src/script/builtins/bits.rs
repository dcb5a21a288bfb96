//! The `bit` library: operations on numbers as signed 32-bit integers.

use crate::script::ffi::{LuaStack, NativeCall, NativeFn, StackIndex, StackValue};

pub const LIBRARY: &[(&str, NativeFn)] = &[
    ("tobit", |call, stack| push_result(stack, get_bits(call, 1))),
    ("bnot", |call, stack| push_result(stack, !get_bits(call, 1))),
    ("bswap", |call, stack| push_result(stack, get_bits(call, 1).swap_bytes())),
    ("band", |call, stack| push_result(stack, fold_args(call, |left, right| left & right))),
    ("bor", |call, stack| push_result(stack, fold_args(call, |left, right| left | right))),
    ("bxor", |call, stack| push_result(stack, fold_args(call, |left, right| left ^ right))),
    ("lshift", |call, stack| push_result(stack, get_bits(call, 1).wrapping_shl(get_bits(call, 2)))),
    ("rshift", |call, stack| push_result(stack, get_bits(call, 1).wrapping_shr(get_bits(call, 2)))),
    ("arshift", |call, stack| {
        push_result(stack, (get_bits(call, 1) as i32).wrapping_shr(get_bits(call, 2)) as u32)
    }),
    ("rol", |call, stack| push_result(stack, get_bits(call, 1).rotate_left(get_bits(call, 2)))),
    ("ror", |call, stack| push_result(stack, get_bits(call, 1).rotate_right(get_bits(call, 2)))),
    ("tohex", format_hex),
];

/// Adding 2^52 + 2^51 rounds a number to an integer, which is then in the low bits of the mantissa.
#[inline(always)]
fn get_bits(call: &NativeCall, index: StackIndex) -> u32 {
    (call.get_number_arg(index) + (3u64 << 51) as f64).to_bits() as u32
}

fn fold_args(call: &NativeCall, apply: impl Fn(u32, u32) -> u32) -> u32 {
    (2..call.get_arg_count() + 1).map(|index| get_bits(call, index)).fold(get_bits(call, 1), apply)
}

#[inline(always)]
fn push_result(stack: &mut LuaStack, bits: u32) -> usize {
    stack.push(StackValue::Number((bits as i32).into()));
    1
}

fn format_hex(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let (number, len) = (get_bits(call, 1), if call.has_arg(2) { get_bits(call, 2) as i32 } else { 8 });
    let digits = if len < 0 { b"0123456789ABCDEF" } else { b"0123456789abcdef" };
    let text: [u8; 8] =
        std::array::from_fn(|digit_index| digits[(number >> (28 - 4 * digit_index)) as usize & 15]);
    stack.push(StackValue::Text(&text[8 - len.unsigned_abs().min(8) as usize..]));
    1
}
