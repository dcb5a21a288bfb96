//! Functions on tables.

use std::ops::RangeInclusive;

use crate::script::ffi::{LuaBuffer, LuaStack, NativeCall, NativeFn, StackIndex, TOP};

pub const LIBRARY: &[(&str, NativeFn)] = &[("insert", insert), ("concat", join_elements)];
pub const GLOBALS: &[(&str, NativeFn)] = &[("unpack", push_elements)];

/// For the prelude only. Returns its argument.
pub fn make_read_only(call: &NativeCall, stack: &mut LuaStack) -> usize {
    call.check_table_arg(1);
    stack.set_read_only(1, true);
    stack.push_copy(1);
    1
}

/// Returns the positions from the argument at `index` to the next argument, which default to the table's bounds.
fn get_position_range(call: &NativeCall, stack: &LuaStack, index: StackIndex) -> RangeInclusive<i64> {
    call.check_table_arg(1);
    let first = call.get_integer_arg_or(index, 1);
    first..=if call.has_arg(index + 1) {
        call.get_integer_arg_or(index + 1, 0)
    } else {
        stack.get_table_len(1) as i64
    }
}

/// Lua's own `unpack` overflows when it subtracts its bounds.
fn push_elements(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let positions = get_position_range(call, stack, 2);
    let count = positions.size_hint().0;
    call.ensure(stack.try_reserve_slots(count), "too many results to unpack");
    positions.for_each(|position| _ = stack.push_element(1, position as usize));
    count
}

fn join_elements(call: &NativeCall, stack: &mut LuaStack) -> usize {
    let separator = if call.has_arg(2) { call.get_string_arg(2) } else { &[] };
    let (positions, mut result) = (get_position_range(call, stack, 3), LuaBuffer::new(call, stack));
    for position in positions.clone() {
        call.charge_steps(1);
        if !result.write_value(stack.push_element(1, position as usize)) {
            let type_name = call.get_type_name(TOP);
            call.raise_error(format_args!(
                "invalid value ({type_name}) at index {position} in table for 'concat'"
            ));
        }
        stack.pop();
        if position < *positions.end() {
            result.write_bytes(separator);
        }
    }
    result.push_result(stack)
}

/// Lua's own `insert` would write to a read-only table, and is uninterruptible for a very negative position.
fn insert(call: &NativeCall, stack: &mut LuaStack) -> usize {
    call.check_table_arg(1);
    call.ensure(!stack.is_read_only(1), "Attempt to modify a readonly table");
    call.ensure(matches!(call.get_arg_count(), 2 | 3), "wrong number of arguments to 'insert'");
    let end = (stack.get_table_len(1) as i32).saturating_add(1);
    let position = if call.get_arg_count() == 3 { call.get_number_arg(2) as i32 } else { end };
    for source_position in (position..end).rev() {
        call.charge_steps(1);
        stack.push_element(1, source_position as usize);
        stack.store_element(1, source_position + 1);
    }
    stack.push_copy(call.get_arg_count());
    stack.store_element(1, position);
    0
}
