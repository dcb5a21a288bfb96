//! A byte buffer in Lua's heap. It counts against the memory limit, and needs no destructor.

use std::marker::PhantomData;
use std::{ptr, slice};

use mlua::ffi;

use super::frame::{Frame, StackIndex, StackValue};
use super::native::NativeCall;
use super::numbers::{LUA_PRECISION, format_number};
use super::stack::LuaStack;

const MIN_CAPACITY_BYTES: usize = 192;

pub struct LuaBuffer<'call> {
    frame: Frame,
    /// The pinned slot that keeps the block at `start` reachable until the call returns.
    index: StackIndex,
    start: *mut u8,
    len: usize,
    capacity: usize,
    call: PhantomData<&'call NativeCall>,
}

impl<'call> LuaBuffer<'call> {
    /// Pushes the buffer's slot. Neither that slot nor any value below it can be removed afterwards.
    pub fn new(call: &'call NativeCall, stack: &mut LuaStack) -> Self {
        call.check_stack(stack);
        stack.push(StackValue::Nil);
        let (frame, index) = (stack.get_frame(), stack.pin_values());
        Self { frame, index, start: ptr::dangling_mut(), len: 0, capacity: 0, call: PhantomData }
    }

    pub fn clear(&mut self) {
        self.len = 0;
    }

    pub fn as_bytes(&self) -> &[u8] {
        // SAFETY: `len` bytes are initialized, and the pinned slot keeps them reachable.
        unsafe { slice::from_raw_parts(self.start, self.len) }
    }

    /// Reallocates the buffer with capacity for at least `additional_bytes` more.
    #[cold]
    pub fn grow_by(&mut self, additional_bytes: usize) {
        let capacity =
            self.len.saturating_add(additional_bytes).max(2 * self.capacity).max(MIN_CAPACITY_BYTES);
        let state = self.frame.reserve_slot();
        // SAFETY: a slot is reserved. Lua allocates `capacity` bytes or raises an error. The old block is reachable
        // until it is replaced, and only `self` refers to it.
        unsafe {
            let start = ffi::lua_newuserdata(state, capacity).cast::<u8>();
            ptr::copy_nonoverlapping(self.start, start, self.len);
            ffi::lua_replace(state, self.index);
            (self.start, self.capacity) = (start, capacity);
        }
    }

    #[inline]
    pub fn write_bytes(&mut self, bytes: &[u8]) {
        if bytes.len() > self.capacity - self.len {
            self.grow_by(bytes.len());
        }
        // SAFETY: `bytes` fit in the capacity, and cannot be borrowed from `self`.
        unsafe { ptr::copy_nonoverlapping(bytes.as_ptr(), self.start.add(self.len), bytes.len()) };
        self.len += bytes.len();
    }

    /// Formats `number` as C's `%g` does. `precision` is at most 14.
    pub fn write_number(&mut self, number: f64, precision: usize) {
        self.write_bytes(&format_number(number, precision));
    }

    /// Writes a string, or a number as Lua converts it. Returns `false` for any other value.
    #[inline]
    pub fn write_value(&mut self, value: StackValue) -> bool {
        match value {
            StackValue::Text(text) => self.write_bytes(text),
            StackValue::Number(number) => self.write_number(number, LUA_PRECISION),
            _ => return false,
        }
        true
    }

    /// Pushes the bytes as a string, and returns the result count 1.
    pub fn push_result(self, stack: &mut LuaStack) -> usize {
        stack.push(StackValue::Text(self.as_bytes()));
        1
    }
}
