//! The checks on one call frame of Lua's stack. They read Lua's [structures](super::layout), so that they are inlined.

use std::ffi::{CStr, c_int};
use std::fmt::{Display, Write};
use std::slice;

use arrayvec::ArrayString;
use mlua::{ffi, lua_State};

use super::layout::{GlobalState, StackSlot, ThreadState};
use super::numbers::parse_lua_number;
use super::table::RawTable;

/// A stack index: counted from 1 at the bottom, or from -1 at the top.
pub type StackIndex = c_int;

pub const TOP: StackIndex = -1;

#[derive(Clone, Copy)]
pub enum StackValue<'a> {
    Nil,
    Boolean(bool),
    Number(f64),
    Text(&'a [u8]),
    Table,
    /// `cjson.null`.
    Null,
    Other,
}

/// Formats `text` into a fixed-size string, which has no destructor. It stops at the first part that does not fit.
pub fn format_message(text: impl Display) -> ArrayString<120> {
    let mut message = ArrayString::new();
    _ = write!(message, "{text}");
    message
}

/// # Safety
///
/// `slot` must hold a value. If that is a string, it must stay reachable for the garbage collector during `'a`.
#[inline(always)]
pub unsafe fn read_slot<'a>(slot: *const StackSlot) -> StackValue<'a> {
    // SAFETY: the slot holds a value, whose tag selects the payload. A string's bytes follow its header.
    unsafe {
        match (*slot).type_tag {
            ffi::LUA_TNIL => StackValue::Nil,
            ffi::LUA_TBOOLEAN => StackValue::Boolean((*slot).payload.boolean != 0),
            ffi::LUA_TNUMBER => StackValue::Number((*slot).payload.number),
            ffi::LUA_TSTRING => {
                let header = (*slot).payload.string;
                StackValue::Text(slice::from_raw_parts(header.add(1).cast(), (*header).len))
            }
            ffi::LUA_TTABLE => StackValue::Table,
            ffi::LUA_TLIGHTUSERDATA => StackValue::Null,
            _ => StackValue::Other,
        }
    }
}

#[inline(always)]
fn count_slots(base: *mut StackSlot, top: *mut StackSlot) -> StackIndex {
    (top.addr().wrapping_sub(base.addr()) / size_of::<StackSlot>()) as StackIndex
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Frame {
    state: *mut lua_State,
    /// The offset of the frame's `CallInfo` in its array, which Lua may reallocate.
    call_offset_bytes: usize,
}

impl Frame {
    /// The frame that is running on `state`.
    ///
    /// # Safety
    ///
    /// `state` must be valid, and the result must not be used after that frame has returned. If a protected call
    /// encloses the frame, no Rust function that Lua's errors exit may have a pending destructor.
    #[inline(always)]
    pub unsafe fn from_state(state: *mut lua_State) -> Self {
        let thread = state.cast::<ThreadState>();
        // SAFETY: `state` is valid.
        let call_offset_bytes =
            unsafe { (*thread).current_call.addr().wrapping_sub((*thread).first_call.addr()) };
        Self { state, call_offset_bytes }
    }

    /// Whether this is the frame of an interpreter that runs no function.
    pub fn is_outermost(self) -> bool {
        self.call_offset_bytes == 0
    }

    /// Panics inside a nested call, where indices would refer to the values of another frame.
    #[inline(always)]
    pub fn get_state(self) -> *mut lua_State {
        // SAFETY: the state is valid while the frame exists, and the temporary is only compared.
        assert!(unsafe { Self::from_state(self.state) } == self, "the Lua frame is not the running frame");
        self.state
    }

    #[inline(always)]
    fn get_thread(self) -> *mut ThreadState {
        self.get_state().cast()
    }

    #[inline(always)]
    pub fn get_top_index(self) -> StackIndex {
        let thread = self.get_thread();
        // SAFETY: the state is valid.
        unsafe { count_slots((*thread).base, (*thread).top) }
    }

    /// Removes the values above `top_index`.
    ///
    /// # Safety
    ///
    /// `top_index` must be from 0 to the current top index, and nothing may borrow from the removed values.
    #[inline(always)]
    pub unsafe fn set_top_index(self, top_index: StackIndex) {
        let thread = self.get_thread();
        // SAFETY: the slot is in the frame. `lua_settop` does no more than this to remove values.
        unsafe { (*thread).top = (*thread).base.add(top_index as usize) }
    }

    /// The positive form of `index` and its slot, if the frame has a value there. The pointer is valid until the next
    /// call into Lua.
    #[inline(always)]
    fn find_slot(self, index: StackIndex) -> Option<(StackIndex, *const StackSlot)> {
        let thread = self.get_thread();
        // SAFETY: the state is valid.
        let (base, top) = unsafe { ((*thread).base, (*thread).top) };
        let top_index = count_slots(base, top);
        let offset = if index < 0 { top_index.wrapping_add(index) } else { index.wrapping_sub(1) };
        // A negative offset becomes too large when it is unsigned.
        if (offset as u32) < top_index as u32 {
            Some((offset.wrapping_add(1), base.wrapping_add(offset as usize)))
        } else {
            None
        }
    }

    #[inline(always)]
    fn get_slot(self, index: StackIndex) -> (StackIndex, *const StackSlot) {
        self.find_slot(index).expect("the Lua stack index is out of range")
    }

    /// The positive form of `index`. Panics if the frame has no value there.
    #[inline(always)]
    pub fn resolve_index(self, index: StackIndex) -> StackIndex {
        self.get_slot(index).0
    }

    /// Like [`resolve_index`](Self::resolve_index), and also panics if the value is not a table.
    #[inline(always)]
    pub fn resolve_table_index(self, index: StackIndex) -> StackIndex {
        let (index, slot) = self.get_slot(index);
        // SAFETY: the slot holds a value.
        assert!(unsafe { (*slot).type_tag } == ffi::LUA_TTABLE, "the Lua value is not a table");
        index
    }

    /// Panics if the value at `index` is not a table.
    ///
    /// # Safety
    ///
    /// The table must stay reachable for the garbage collector while the result is used.
    #[inline(always)]
    pub unsafe fn get_table(self, index: StackIndex) -> RawTable {
        let (_, slot) = self.get_slot(self.resolve_table_index(index));
        // SAFETY: the slot holds a table, and the caller guarantees its lifetime.
        unsafe { RawTable::from_header((*slot).payload.table) }
    }

    pub fn get_global_state(self) -> *mut GlobalState {
        // SAFETY: the state is valid.
        unsafe { (*self.get_thread()).global }
    }

    /// `no value` if `index` is out of range.
    pub fn get_type_name(self, index: StackIndex) -> &'static str {
        // SAFETY: the slot holds a value.
        let type_tag = self.find_slot(index).map_or(ffi::LUA_TNONE, |(_, slot)| unsafe { (*slot).type_tag });
        // SAFETY: `type_tag` is valid, and the names are constants.
        unsafe { CStr::from_ptr(ffi::lua_typename(self.state, type_tag)) }.to_str().unwrap_or_default()
    }

    /// # Safety
    ///
    /// If the value is a string, it must stay reachable for the garbage collector during `'a`.
    #[inline(always)]
    pub unsafe fn read_value<'a>(self, index: StackIndex) -> StackValue<'a> {
        // SAFETY: the slot holds a value, and the caller guarantees the lifetime.
        unsafe { read_slot(self.get_slot(index).1) }
    }

    /// [`read_value`](Self::read_value) without its checks.
    ///
    /// # Safety
    ///
    /// As for `read_value`. This must be the running frame, and have a value at the positive `index`.
    #[inline(always)]
    pub unsafe fn read_value_unchecked<'a>(self, index: StackIndex) -> StackValue<'a> {
        // SAFETY: the caller guarantees the slot and the lifetime.
        unsafe { read_slot((*self.state.cast::<ThreadState>()).base.add(index as usize - 1)) }
    }

    /// The slot of the running function's upvalue at `position`, counted from 0, if it has one.
    ///
    /// # Safety
    ///
    /// The running function must be a C closure.
    #[inline(always)]
    pub unsafe fn find_upvalue_slot(self, position: usize) -> Option<*mut StackSlot> {
        // SAFETY: the function's slot holds a C closure, which has `upvalue_count` slots after its header.
        unsafe {
            let closure = (*(*(*self.get_thread()).current_call).function).payload.closure;
            let first_slot = closure.add(1).cast::<StackSlot>();
            if position < (*closure).upvalue_count.into() { Some(first_slot.add(position)) } else { None }
        }
    }

    /// The value at `index`, if there is one and it is a number or a numeric string.
    #[inline(always)]
    pub fn coerce_to_number(self, index: StackIndex) -> Option<f64> {
        let (index, _) = self.find_slot(index)?;
        // SAFETY: `index` is valid, no string is kept, and a NUL follows the bytes of each Lua string.
        unsafe {
            match self.read_value(index) {
                StackValue::Number(number) => Some(number),
                StackValue::Text(text) => parse_lua_number(text.as_ptr().cast()),
                _ => None,
            }
        }
    }

    /// # Safety
    ///
    /// `slot` must be a valid value of this interpreter.
    #[inline(always)]
    pub unsafe fn push_slot(self, slot: StackSlot) {
        let thread = self.reserve_slot().cast::<ThreadState>();
        // SAFETY: a slot is reserved. Growing the stack runs no collection, and a stack needs no write barrier.
        unsafe {
            // A copy of the whole slot could not be forwarded from the narrower stores that built it.
            ((*(*thread).top).payload, (*(*thread).top).type_tag) = (slot.payload, slot.type_tag);
            (*thread).top = (*thread).top.add(1);
        }
    }

    /// Returns the state, with capacity for one more value. Raises an error if the stack is at its size limit.
    #[inline(always)]
    pub fn reserve_slot(self) -> *mut lua_State {
        let thread = self.get_thread();
        // SAFETY: a valid state has a current call.
        if unsafe { (*thread).top >= (*(*thread).current_call).slots_end } {
            self.grow_stack();
        }
        self.state
    }

    #[cold]
    fn grow_stack(self) {
        if !self.try_reserve_slots(1) {
            self.raise_error("stack overflow");
        }
    }

    #[inline]
    pub fn try_reserve_slots(self, count: usize) -> bool {
        let (thread, count) = (self.get_thread(), count.min(1 << 20) as c_int);
        // SAFETY: the state is valid and has a current call, and `lua_checkstack` accepts any count.
        unsafe {
            count_slots((*thread).top, (*(*thread).current_call).slots_end) >= count
                || ffi::lua_checkstack(self.state, count) != 0
        }
    }

    /// Raises an error that is attributed to the caller's line.
    pub fn raise_error(self, text: impl Display + Copy) -> ! {
        let message = format_message(text);
        // SAFETY: nothing that borrows from the frame runs again, and an empty frame has `LUA_MINSTACK` free slots.
        unsafe {
            self.set_top_index(0);
            ffi::luaL_where(self.state, 1);
            ffi::lua_pushlstring_(self.state, message.as_ptr().cast(), message.len());
            ffi::lua_concat(self.state, 2);
            ffi::lua_error(self.state)
        }
    }

    /// Raises Lua's standard error for the argument at `index`, with `reason`.
    pub fn raise_argument_error(self, index: StackIndex, reason: impl Display + Copy) -> ! {
        let message = format_message(reason);
        // SAFETY: as in `raise_error`. A Lua string ends with a NUL, and `index` is only formatted.
        unsafe {
            self.set_top_index(0);
            ffi::luaL_argerror(
                self.state,
                index,
                ffi::lua_pushlstring(self.state, message.as_ptr().cast(), message.len()),
            );
        }
        unreachable!("luaL_argerror does not return")
    }
}
