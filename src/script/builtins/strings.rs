//! Interruptible versions of the `string` functions whose run time is not bounded by the size of their input, and
//! faster versions of those that loops call for each byte.

use super::patterns::Matcher;
use crate::script::ffi::{LuaBuffer, LuaStack, NativeCall, NativeFn, StackIndex, StackValue, TOP};
use crate::script::truncate_at_nul;

pub const LIBRARY: &[(&str, NativeFn)] = &[
    ("find", find_match_bounds),
    ("match", find_first_match),
    ("gmatch", create_match_iterator),
    ("gfind", create_match_iterator),
    ("gsub", replace_matches),
    ("rep", repeat_string),
    ("sub", push_substring),
    ("byte", push_byte_values),
];

/// Returns the bytes from position `first` to `last`. Positions start at 1, and negative ones count from the end.
#[inline]
fn select_bytes(text: &[u8], first: i64, last: i64) -> &[u8] {
    let len = text.len() as i64;
    let resolve_position = |position: i64| if position < 0 { position + len + 1 } else { position };
    let (start, end) = (resolve_position(first).max(1) - 1, resolve_position(last).clamp(0, len));
    text.get(start as usize..end as usize).unwrap_or_default()
}

/// Converts the number at `index` as C does on x86, where one that is out of range gives the minimum.
#[inline(always)]
fn get_position_arg(call: &NativeCall, index: StackIndex, default: Option<i64>) -> i64 {
    default.filter(|_| !call.has_arg(index)).unwrap_or_else(|| {
        let number = call.get_number_arg(index);
        if number < i64::MAX as f64 { number as i64 } else { i64::MIN }
    })
}

fn push_substring(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let (text, first) = (call.get_string_arg(1), get_position_arg(call, 2, None));
    stack.push(StackValue::Text(select_bytes(text, first, get_position_arg(call, 3, Some(-1)))));
    1
}

fn push_byte_values(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let (text, first) = (call.get_string_arg(1), get_position_arg(call, 2, Some(1)));
    let bytes = select_bytes(text, first, get_position_arg(call, 3, Some(first)));
    call.ensure(stack.try_reserve_slots(bytes.len()), "stack overflow (string slice too long)");
    bytes.iter().for_each(|&byte| stack.push(StackValue::Number(byte.into())));
    bytes.len()
}

/// The offset at which a search starts.
fn get_start_offset(call: &NativeCall) -> usize {
    let (len, position) = (call.get_string_arg(1).len() as i64, call.get_integer_arg_or(3, 1));
    (if position < 0 { len + position } else { position - 1 }).clamp(0, len) as usize
}

/// Also returns whether the pattern is anchored.
fn create_matcher(call: &NativeCall) -> (Matcher<'_>, bool) {
    let (subject, pattern) = (call.get_string_arg(1), call.get_string_arg(2));
    let anchored = pattern.strip_prefix(b"^");
    (Matcher::new(call, subject, anchored.unwrap_or(pattern)), anchored.is_some())
}

fn push_bounds(stack: &mut LuaStack, (start, end): (usize, usize)) -> usize {
    stack.push(StackValue::Number((start + 1) as f64));
    stack.push(StackValue::Number(end as f64));
    2
}

fn push_not_found(stack: &mut LuaStack) -> usize {
    stack.push(StackValue::Nil);
    1
}

fn find_match_bounds(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let (subject, pattern, start_offset) =
        (call.get_string_arg(1), call.get_string_arg(2), get_start_offset(call));
    let is_plain = call.has_arg(4) && !matches!(stack.get(4), StackValue::Boolean(false));
    if is_plain || !truncate_at_nul(pattern).iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let Some(start) = memchr::memmem::find(&subject[start_offset..], pattern) else {
            return push_not_found(stack);
        };
        return push_bounds(stack, (start_offset + start, start_offset + start + pattern.len()));
    }
    let (mut matcher, is_anchored) = create_matcher(call);
    let Some(matched) = matcher.find_match(start_offset, is_anchored) else { return push_not_found(stack) };
    push_bounds(stack, matched) + matcher.push_captures(stack, matched, 0)
}

fn find_first_match(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let (mut matcher, is_anchored) = create_matcher(call);
    let Some(matched) = matcher.find_match(get_start_offset(call), is_anchored) else {
        return push_not_found(stack);
    };
    matcher.push_captures(stack, matched, 1)
}

fn create_match_iterator(call: &NativeCall, stack: &mut LuaStack) -> usize {
    // Converts numbers to strings before they are copied.
    _ = (call.get_string_arg(1), call.get_string_arg(2));
    stack.push(StackValue::Number(0.0));
    let offset_index = stack.get_top_index();
    call.push_function(stack, find_next_match, &[1, 2, offset_index]);
    1
}

fn find_next_match(call: &NativeCall, stack: &mut LuaStack) -> usize {
    const OFFSET_UPVALUE: u8 = 2;
    let (StackValue::Text(subject), StackValue::Text(pattern), StackValue::Number(offset)) =
        (call.get_upvalue(0), call.get_upvalue(1), call.get_upvalue(OFFSET_UPVALUE))
    else {
        unreachable!("create_match_iterator sets these upvalues")
    };
    let mut matcher = Matcher::new(call, subject, pattern);
    let Some((start, end)) = matcher.find_match(offset as usize, false) else {
        return 0;
    };
    call.set_number_upvalue(OFFSET_UPVALUE, end.max(start + 1) as f64);
    matcher.push_captures(stack, (start, end), 1)
}

fn replace_matches(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let (subject, (mut matcher, is_anchored), replacement_type) =
        (call.get_string_arg(1), create_matcher(call), call.get_type_name(3));
    let max_count = call.get_integer_arg_or(4, i64::MAX).min(if is_anchored { 1 } else { i64::MAX });
    let template = match replacement_type {
        "string" | "number" => Some(call.get_string_arg(3)),
        "table" | "function" => None,
        _ => call.raise_error("bad argument #3 to 'gsub' (string/function/table expected)"),
    };
    let (mut result, mut copied_len, mut start_offset, mut count) = (LuaBuffer::new(call, stack), 0, 0, 0);
    while count < max_count
        && let Some(matched @ (start, end)) = matcher.find_match(start_offset, is_anchored)
    {
        result.write_bytes(&subject[copied_len..start]);
        (copied_len, start_offset, count) = (end, end.max(start + 1), count + 1);
        if let Some(template) = template {
            call.charge_steps(template.len());
            expand_template(
                template,
                &subject[start..end],
                |index| matcher.get_capture(index, matched),
                &mut result,
            );
            continue;
        }
        if replacement_type == "table" {
            stack.push(matcher.get_capture(0, matched));
            stack.look_up_key(3);
        } else {
            stack.push_copy(3);
            let arg_count = matcher.push_captures(stack, matched, 1);
            stack.call_unprotected(arg_count);
        }
        match stack.get(TOP) {
            StackValue::Nil | StackValue::Boolean(false) => result.write_bytes(&subject[start..end]),
            value if result.write_value(value) => {}
            _ => call.raise_error(format_args!("invalid replacement value (a {})", call.get_type_name(TOP))),
        }
        stack.pop();
    }
    result.write_bytes(&subject[copied_len..]);
    result.push_result(stack);
    stack.push(StackValue::Number(count as f64));
    2
}

fn expand_template<'a>(
    template: &[u8],
    matched: &[u8],
    get_capture: impl Fn(usize) -> StackValue<'a>,
    result: &mut LuaBuffer,
) {
    let mut bytes = template.iter().copied();
    while let Some(byte) = bytes.next() {
        match (byte == b'%').then(|| bytes.next().unwrap_or(0)) {
            Some(b'0') => result.write_bytes(matched),
            Some(digit @ b'1'..=b'9') => _ = result.write_value(get_capture(usize::from(digit - b'1'))),
            escaped => result.write_bytes(&[escaped.unwrap_or(byte)]),
        }
    }
}

fn repeat_string(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let text = call.get_string_arg(1);
    let count = if text.is_empty() { 0 } else { call.get_number_arg(2) as usize };
    let mut result = LuaBuffer::new(call, stack);
    call.ensure(text.len().saturating_mul(count) <= i32::MAX as usize, "not enough memory");
    result.grow_by(text.len() * count);
    for _ in 0..count {
        call.charge_steps(1 + text.len() / 64);
        result.write_bytes(text);
    }
    result.push_result(stack)
}
