//! Library functions that work directly on Lua's [stack](super::stack), as fast as functions written in C.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::fmt::Display;
use std::{mem, slice};

use mlua::{ffi, lua_State};

use super::frame::{Frame, StackIndex, StackValue, read_slot};
use super::layout::StackSlot;
use super::stack::LuaStack;

/// Pushes its results above its arguments, and returns their count.
pub type NativeFn = fn(&NativeCall, &mut LuaStack) -> usize;

/// The registry key of the function that raises an error if the script must stop.
pub const INTERRUPT_CHECK_KEY: &CStr = c"check_interrupt";
const STEPS_PER_INTERRUPT_CHECK: usize = 50_000;

unsafe extern "C-unwind" fn call_native(state: *mut lua_State) -> c_int {
    // SAFETY: only `push_closure` creates closures of this function. Their first upvalue is a `NativeFn`, which holds
    // no destructor. Lua has created the frame for this call.
    let (native, mut stack) = unsafe {
        let frame = Frame::from_state(state);
        let native = (*frame.find_upvalue_slot(0).unwrap_unchecked()).payload.pointer;
        (mem::transmute::<*mut c_void, NativeFn>(native), LuaStack::from_frame(frame))
    };
    let call =
        NativeCall { frame: stack.get_frame(), arg_count: stack.pin_values(), step_count: Cell::new(0) };
    let result_count = native(&call, &mut stack);
    stack.check_result_count(result_count)
}

/// Pushes a Lua function that calls `native`, with copies of the values at `upvalues`.
///
/// # Safety
///
/// `native`, and each function that it passes to [`NativeCall::push_function`], must have no pending destructor when
/// it uses its `NativeCall`, its `LuaStack` or a `LuaBuffer`, and must not share them with another call.
pub(super) unsafe fn push_closure(stack: &mut LuaStack, native: NativeFn, upvalues: &[StackIndex]) {
    let upvalue_count = u8::try_from(1 + upvalues.len()).expect("a closure has at most 255 upvalues");
    let frame = stack.get_frame();
    // SAFETY: a slot is reserved.
    unsafe { ffi::lua_pushlightuserdata(frame.reserve_slot(), native as *mut c_void) };
    upvalues.iter().for_each(|&index| stack.push_copy(index));
    // SAFETY: `upvalue_count` values have just been pushed, and the closure replaces them.
    unsafe { ffi::lua_pushcclosure(frame.get_state(), call_native, upvalue_count.into()) }
}

/// A call of a [`NativeFn`]. Its arguments are pinned at the stack indices from 1, so their strings borrow the call.
pub struct NativeCall {
    frame: Frame,
    arg_count: StackIndex,
    step_count: Cell<usize>,
}

/// Arguments.
impl NativeCall {
    #[inline]
    pub fn get_arg_count(&self) -> StackIndex {
        self.arg_count
    }

    #[inline(always)]
    fn get_arg(&self, index: StackIndex) -> Option<StackValue<'_>> {
        if !(1..=self.arg_count).contains(&index) {
            return None;
        }
        // SAFETY: the arguments are pinned until the call returns, and no other call can use `self`.
        Some(unsafe { self.frame.read_value_unchecked(index) })
    }

    /// Whether the argument at `index` exists and is not nil.
    #[inline]
    pub fn has_arg(&self, index: StackIndex) -> bool {
        !matches!(self.get_arg(index), None | Some(StackValue::Nil))
    }

    /// The string argument at `index`. A number is converted.
    #[inline(always)]
    pub fn get_string_arg(&self, index: StackIndex) -> &[u8] {
        let terminated = self.get_terminated_string_arg(index);
        &terminated[..terminated.len() - 1]
    }

    /// Like [`get_string_arg`](Self::get_string_arg), with the NUL that Lua appends to every string.
    #[inline(always)]
    pub fn get_terminated_string_arg(&self, index: StackIndex) -> &[u8] {
        match self.get_arg(index) {
            // SAFETY: a NUL follows the bytes of each Lua string.
            Some(StackValue::Text(text)) => unsafe { slice::from_raw_parts(text.as_ptr(), text.len() + 1) },
            Some(StackValue::Number(_)) => self.convert_arg_to_string(index),
            _ => self.reject_argument_type(index, "string"),
        }
    }

    fn convert_arg_to_string(&self, index: StackIndex) -> &[u8] {
        let mut len = 0;
        // SAFETY: the call replaces a number with its string, which is then pinned until the `NativeFn` returns.
        unsafe {
            let start = ffi::lua_tolstring(self.frame.get_state(), index, &mut len);
            slice::from_raw_parts(start.cast(), len + 1)
        }
    }

    /// The number argument at `index`. A numeric string is converted.
    #[inline(always)]
    pub fn get_number_arg(&self, index: StackIndex) -> f64 {
        if let Some(StackValue::Number(number)) = self.get_arg(index) {
            number
        } else {
            self.convert_arg_to_number(index)
        }
    }

    #[inline(never)]
    fn convert_arg_to_number(&self, index: StackIndex) -> f64 {
        self.frame.coerce_to_number(index).unwrap_or_else(|| self.reject_argument_type(index, "number"))
    }

    #[inline(always)]
    pub fn get_integer_arg_or(&self, index: StackIndex, default: i64) -> i64 {
        if self.has_arg(index) { self.get_number_arg(index) as i64 } else { default }
    }

    #[inline]
    pub fn check_table_arg(&self, index: StackIndex) {
        if !matches!(self.get_arg(index), Some(StackValue::Table)) {
            self.reject_argument_type(index, "table");
        }
    }

    /// The name of the type of the value at `index`, which need not be an argument.
    pub fn get_type_name(&self, index: StackIndex) -> &'static str {
        self.frame.get_type_name(index)
    }
}

/// Closures. An upvalue that the function does not have is nil.
impl NativeCall {
    /// Panics if `stack` belongs to another call.
    #[inline]
    pub(super) fn check_stack(&self, stack: &LuaStack) {
        assert!(stack.get_frame() == self.frame, "the Lua stack belongs to another call");
    }

    /// Pushes a Lua function that calls `native`. `upvalues` are the positive indices of its upvalues.
    pub fn push_function(&self, stack: &mut LuaStack, native: NativeFn, upvalues: &[StackIndex]) {
        // SAFETY: the precondition under which the running function was registered also covers `native`.
        unsafe { push_closure(stack, native, upvalues) }
    }

    #[inline]
    pub fn push_upvalue(&self, stack: &mut LuaStack, position: u8) {
        self.check_stack(stack);
        // SAFETY: a slot is reserved, and the running function is a C closure.
        unsafe {
            ffi::lua_pushvalue(self.frame.reserve_slot(), ffi::lua_upvalueindex(c_int::from(position) + 2))
        }
    }

    /// `position` is counted from 0 after the `NativeFn`.
    #[inline]
    fn find_upvalue_slot(&self, position: u8) -> Option<*mut StackSlot> {
        // SAFETY: the running function is a closure of `call_native`.
        unsafe { self.frame.find_upvalue_slot(usize::from(position) + 1) }
    }

    #[inline]
    pub fn get_upvalue(&self, position: u8) -> StackValue<'_> {
        // SAFETY: only numbers are ever replaced, so the running closure keeps a string reachable.
        self.find_upvalue_slot(position).map_or(StackValue::Nil, |slot| unsafe { read_slot(slot) })
    }

    /// Panics unless the upvalue at `position` is a number.
    #[inline]
    pub fn set_number_upvalue(&self, position: u8, number: f64) {
        let slot = self.find_upvalue_slot(position).expect("the upvalue at position does not exist");
        // SAFETY: the slot holds a value. Nothing borrows from a number, and storing one needs no write barrier.
        unsafe {
            assert!((*slot).type_tag == ffi::LUA_TNUMBER, "the upvalue at position is not a number");
            (*slot).payload.number = number;
        }
    }
}

/// Errors and interruption.
impl NativeCall {
    /// Raises an error that is attributed to the caller's line.
    pub fn raise_error(&self, text: impl Display + Copy) -> ! {
        self.frame.raise_error(text)
    }

    #[inline]
    pub fn ensure(&self, condition: bool, text: &str) {
        if !condition {
            self.raise_error(text);
        }
    }

    /// Raises Lua's standard error for the argument at `index`, with `reason`.
    pub fn reject_argument(&self, index: StackIndex, reason: impl Display + Copy) -> ! {
        self.frame.raise_argument_error(index, reason)
    }

    #[cold]
    fn reject_argument_type(&self, index: StackIndex, expected_type: &str) -> ! {
        self.reject_argument(
            index,
            format_args!("{expected_type} expected, got {}", self.get_type_name(index)),
        )
    }

    pub fn check_argument(&self, is_valid: bool, index: StackIndex, reason: &str) {
        if !is_valid {
            self.reject_argument(index, reason);
        }
    }

    /// Counts `step_count` steps of work, so that a long call can be interrupted like a loop in Lua.
    #[inline]
    pub fn charge_steps(&self, step_count: usize) {
        self.step_count.set(self.step_count.get() + step_count);
        if self.step_count.get() > STEPS_PER_INTERRUPT_CHECK {
            self.check_interrupt();
        }
    }

    #[cold]
    fn check_interrupt(&self) {
        self.step_count.set(0);
        let state = self.frame.reserve_slot();
        // SAFETY: a slot is reserved for the function, whose type Lua checks. The call pops it and pushes nothing.
        unsafe {
            ffi::lua_getfield_(state, ffi::LUA_REGISTRYINDEX, INTERRUPT_CHECK_KEY.as_ptr());
            ffi::lua_call(state, 0, 0);
        }
    }
}
