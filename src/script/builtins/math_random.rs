//! `math.random`. A seed produces the same sequence as in Redis, and lasts for one script.

use std::cell::Cell;

use crate::script::ffi::{LuaStack, NativeCall, NativeFn, StackValue};

pub const LIBRARY: &[(&str, NativeFn)] = &[("random", generate_random), ("randomseed", set_seed)];

thread_local! {
    /// The state of POSIX's `lrand48`.
    static RANDOM_STATE: Cell<Option<u64>> = const { Cell::new(None) };
}

pub fn reset_seed() {
    RANDOM_STATE.set(None);
}

fn set_seed(call: &NativeCall, _: &mut LuaStack) -> usize {
    RANDOM_STATE.set(Some(u64::from(call.get_number_arg(1) as i64 as u32) << 16 | 0x330e));
    0
}

fn generate_fraction() -> f64 {
    let Some(state) = RANDOM_STATE.get() else { return fastrand::f64() };
    let state = state.wrapping_mul(0x5_deec_e66d).wrapping_add(11) % (1 << 48);
    RANDOM_STATE.set(Some(state));
    ((state >> 17) % i32::MAX as u64) as f64 / f64::from(i32::MAX)
}

fn generate_random(call: &NativeCall, stack: &mut LuaStack) -> usize {
    call.ensure(call.get_arg_count() <= 2, "wrong number of arguments");
    let mut number = generate_fraction();
    if call.get_arg_count() > 0 {
        let low = if call.get_arg_count() == 2 { call.get_number_arg(1).trunc() } else { 1.0 };
        let high = call.get_number_arg(call.get_arg_count()).trunc();
        if low > high {
            call.raise_error(format_args!(
                "bad argument #{} to 'random' (interval is empty)",
                call.get_arg_count()
            ));
        }
        number = (number * (high - low + 1.0)).floor() + low;
    }
    stack.push(StackValue::Number(number));
    1
}
