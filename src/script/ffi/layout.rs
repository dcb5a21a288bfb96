//! The leading fields of Lua's internal structures. Lua 5.1.5 is the final 5.1 release, so they are fixed.

use std::ffi::{c_int, c_void};

use mlua::ffi;

/// `lua_State`.
#[repr(C)]
pub struct ThreadState {
    _next: *mut c_void,
    _type_mark_and_status: [u8; 3],
    /// The first free slot.
    pub top: *mut StackSlot,
    /// The slot at index 1 of the current frame.
    pub base: *mut StackSlot,
    pub global: *mut GlobalState,
    pub current_call: *mut CallInfo,
    _saved_instruction: *const c_void,
    _stack_bounds: [*mut StackSlot; 2],
    _calls_end: *mut CallInfo,
    pub first_call: *mut CallInfo,
}

/// `CallInfo`.
#[repr(C)]
pub struct CallInfo {
    _base: *mut StackSlot,
    pub function: *mut StackSlot,
    /// The end of the slots that the frame may use.
    pub slots_end: *mut StackSlot,
}

/// `TValue`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct StackSlot {
    pub payload: SlotPayload,
    pub type_tag: c_int,
}

impl StackSlot {
    pub const NIL: Self = Self { type_tag: ffi::LUA_TNIL, ..Self::from_number(0.0) };

    #[inline(always)]
    pub const fn from_number(number: f64) -> Self {
        Self { payload: SlotPayload { number }, type_tag: ffi::LUA_TNUMBER }
    }

    #[inline(always)]
    pub fn from_boolean(boolean: bool) -> Self {
        Self { payload: SlotPayload { boolean: boolean.into() }, type_tag: ffi::LUA_TBOOLEAN }
    }
}

/// `Value`.
#[derive(Clone, Copy)]
#[repr(C)]
pub union SlotPayload {
    pub string: *const StringHeader,
    pub closure: *mut ClosureHeader,
    pub table: *mut TableHeader,
    pub pointer: *mut c_void,
    pub number: f64,
    pub boolean: c_int,
}

/// `Table`.
#[repr(C)]
pub struct TableHeader {
    _next: *mut c_void,
    _type_tag: u8,
    pub mark: u8,
    _absent_metamethods: u8,
    pub node_count_log2: u8,
    _metatable: *mut c_void,
    pub array: *mut StackSlot,
    pub nodes: *mut TableNode,
    _free_node_and_gc_list: [*mut c_void; 2],
    pub array_len: c_int,
}

/// `Node`.
#[repr(C)]
pub struct TableNode {
    pub value: StackSlot,
    pub key: StackSlot,
    _next: *mut c_void,
}

/// `CClosure`. The upvalues follow it, each in a [`StackSlot`].
#[repr(C)]
pub struct ClosureHeader {
    _next: *mut c_void,
    _type_mark_and_kind: [u8; 3],
    pub upvalue_count: u8,
    _gc_list_environment_and_function: [*mut c_void; 3],
}

/// `global_State`.
#[repr(C)]
pub struct GlobalState {
    pub buckets: *mut *mut StringHeader,
    pub string_count: u32,
    /// A power of two.
    pub bucket_count: c_int,
    _allocator: [*mut c_void; 2],
    pub current_white: u8,
    pub gc_phase: u8,
    _sweep_index: c_int,
    _gc_lists: [*mut c_void; 6],
    _concatenation_buffer: [usize; 3],
    pub gc_threshold_bytes: usize,
    pub total_bytes: usize,
    _live_bytes_estimate: usize,
    pub gc_debt_bytes: usize,
    pub gc_pause_percent: c_int,
    pub gc_step_percent: c_int,
}

/// `TString`. The bytes follow it, and then a NUL.
#[repr(C, align(8))]
pub struct StringHeader {
    pub next: *mut StringHeader,
    pub type_tag: u8,
    pub mark: u8,
    pub keyword_index: u8,
    pub hash: u32,
    pub len: usize,
}
