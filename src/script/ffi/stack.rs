//! Checked operations on the values of Lua's stack. Table operations ignore metatables unless they state otherwise.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ffi::{c_int, c_void};
use std::thread::LocalKey;
use std::{iter, mem, ptr};

use mlua::{Lua, RegistryKey, ffi, lua_State};

use super::frame::{Frame, StackIndex, StackValue, TOP, read_slot};
use super::layout::StackSlot;
use super::overrides::MIN_CYCLE_GARBAGE_BYTES;

/// The number of free slots that a recursive function reserves for each level.
const SLOTS_PER_LEVEL: usize = 8;

thread_local! {
    /// Borrowed during [`LuaStack::run_scoped`], because a second stack could pop the strings of the first.
    static SCOPE_LOCK: RefCell<()> = const { RefCell::new(()) };
}

type ProtectedFn = unsafe extern "C-unwind" fn(*mut lua_State, *mut c_void);

unsafe extern "C-unwind" {
    fn luaD_rawrunprotected(state: *mut lua_State, function: ProtectedFn, data: *mut c_void) -> c_int;
    fn luaD_throw(state: *mut lua_State, status: c_int) -> !;
}

/// The values of one call frame. Only methods that take `&mut self` remove or replace a value, so a string that
/// borrows the stack stays reachable for the garbage collector.
pub struct LuaStack {
    frame: Frame,
    /// The values up to this index cannot be removed or replaced, because a `NativeCall` or `LuaBuffer` refers to them.
    pinned_index: StackIndex,
}

impl LuaStack {
    /// # Safety
    ///
    /// `frame` must have no other `LuaStack`.
    #[inline]
    pub(super) unsafe fn from_frame(frame: Frame) -> Self {
        Self { frame, pinned_index: 0 }
    }

    /// Runs `work` on an idle interpreter, and pops whatever it leaves on the stack. An error outside
    /// [`call_protected`](Self::call_protected) exits the process, so the memory limit must be off there.
    pub fn run_scoped<T>(lua: &Lua, work: impl FnOnce(&mut Self) -> T) -> T {
        SCOPE_LOCK.with_borrow_mut(|()| {
            // SAFETY: `lua` keeps the state alive, and no protected call encloses the outermost frame.
            let frame = unsafe { Frame::from_state(lua.exec_raw_lua(|raw| raw.state())) };
            assert!(frame.is_outermost(), "the interpreter is running a function");
            let top_index = frame.get_top_index();
            let mut stack = Self { frame, pinned_index: top_index };
            let result = work(&mut stack);
            stack.truncate(top_index);
            result
        })
    }

    /// Runs `work` with the garbage collector stopped. Unlike `Lua::gc_restart`, this starts no new cycle afterwards.
    pub fn run_without_collector<T>(lua: &Lua, work: impl FnOnce() -> T) -> T {
        // SAFETY: `lua` keeps the state alive, and `lua_gc` stops the collector through the same field.
        unsafe {
            let global = Frame::from_state(lua.exec_raw_lua(|raw| raw.state())).get_global_state();
            let threshold_bytes = mem::replace(&mut (*global).gc_threshold_bytes, usize::MAX);
            let result = work();
            (*global).gc_threshold_bytes = threshold_bytes;
            result
        }
    }

    /// Runs `work` with the value of `key` borrowed, and releases the borrow even if Lua raises an error.
    #[inline]
    pub fn run_with_borrowed<T>(&mut self, key: &'static LocalKey<RefCell<T>>, work: fn(&mut Self, &mut T)) {
        type Arguments<'a, T> = (fn(&mut LuaStack, &mut T), &'a mut LuaStack, &'a mut T);
        unsafe extern "C-unwind" fn run_work<T>(_: *mut lua_State, arguments: *mut c_void) {
            // SAFETY: `arguments` points to the tuple below.
            let (work, stack, value) = unsafe { &mut *arguments.cast::<Arguments<T>>() };
            work(stack, value);
        }
        // In the outermost frame, `work` is not required to be free of destructors.
        assert!(!self.frame.is_outermost(), "the interpreter is not running a function");
        let state = self.frame.get_state();
        let status = key.with_borrow_mut(|value| {
            let mut arguments: Arguments<T> = (work, self, value);
            // SAFETY: `arguments` has the type that `run_work` reads.
            unsafe { luaD_rawrunprotected(state, run_work::<T>, (&raw mut arguments).cast()) }
        });
        if status != 0 {
            // SAFETY: the state is as the error left it, so the enclosing protected call handles the same error.
            unsafe { luaD_throw(state, status) }
        }
    }

    #[inline]
    pub(super) fn get_frame(&self) -> Frame {
        self.frame
    }

    /// Prevents the removal and replacement of all current values, and returns the top index.
    #[inline]
    pub(super) fn pin_values(&mut self) -> StackIndex {
        self.pinned_index = self.get_top_index();
        self.pinned_index
    }

    /// Returns the state. Panics unless the top `count` values exist and are not pinned.
    #[inline]
    fn check_removable(&mut self, count: usize) -> *mut lua_State {
        let removable_count = (self.get_top_index() - self.pinned_index) as usize;
        assert!(count <= removable_count, "the Lua stack has too few removable values");
        self.frame.get_state()
    }

    #[inline]
    pub fn get_top_index(&self) -> StackIndex {
        self.frame.get_top_index()
    }

    /// Removes the values above `top_index`.
    #[inline]
    pub fn truncate(&mut self, top_index: StackIndex) {
        let is_in_range = self.pinned_index <= top_index && top_index <= self.get_top_index();
        assert!(is_in_range, "the Lua stack cannot be truncated to top_index");
        // SAFETY: `top_index` is in range, the values are not pinned, and `self` is borrowed exclusively.
        unsafe { self.frame.set_top_index(top_index) }
    }

    #[inline]
    pub fn pop(&mut self) {
        self.truncate(self.get_top_index() - 1);
    }

    /// Reserves slots for one more level of recursion, or raises an error. A push grows the stack by itself, so this
    /// only selects the depth and the message of the error.
    pub fn reserve_space(&mut self) {
        if !self.frame.try_reserve_slots(SLOTS_PER_LEVEL + ffi::LUA_MINSTACK as usize) {
            self.frame.raise_error("stack overflow (too many arguments)");
        }
    }

    /// Like [`reserve_space`](Self::reserve_space), but returns `false` if the stack is at its size limit.
    pub fn try_reserve_space(&mut self) -> bool {
        self.frame.try_reserve_slots(SLOTS_PER_LEVEL)
    }

    /// Returns `false` if `count` more values would exceed the stack's size limit.
    pub fn try_reserve_slots(&mut self, count: usize) -> bool {
        self.frame.try_reserve_slots(count)
    }

    /// Restores the garbage collector's settings, which a script can change.
    pub fn reset_collector(&mut self) {
        // SAFETY: the state is valid, and `lua_gc` writes these fields in the same way.
        let global = unsafe { &mut *self.frame.get_global_state() };
        // Garbage counts against the memory limit, so it may reach 50% of the live size instead of the default 100%.
        (global.gc_pause_percent, global.gc_step_percent) = (150, 200);
        global.gc_threshold_bytes =
            global.gc_threshold_bytes.min(2 * global.total_bytes + MIN_CYCLE_GARBAGE_BYTES);
    }

    #[inline]
    pub fn get(&self, index: StackIndex) -> StackValue<'_> {
        // SAFETY: the value stays on the stack while `self` is borrowed.
        unsafe { self.frame.read_value(index) }
    }

    /// The value at `index`, if it is a number or a numeric string.
    pub fn coerce_to_number(&self, index: StackIndex) -> Option<f64> {
        self.frame.coerce_to_number(index)
    }

    #[inline(always)]
    pub fn push(&mut self, value: StackValue) {
        let state = self.frame.reserve_slot();
        // SAFETY: a slot is reserved, and Lua copies the text.
        unsafe {
            match value {
                StackValue::Nil | StackValue::Other => self.frame.push_slot(StackSlot::NIL),
                StackValue::Boolean(boolean) => self.frame.push_slot(StackSlot::from_boolean(boolean)),
                StackValue::Number(number) => self.frame.push_slot(StackSlot::from_number(number)),
                StackValue::Text([]) => ffi::lua_pushlstring_(state, c"".as_ptr(), 0),
                StackValue::Text(text) => ffi::lua_pushlstring_(state, text.as_ptr().cast(), text.len()),
                StackValue::Table => ffi::lua_createtable(state, 0, 1),
                StackValue::Null => ffi::lua_pushlightuserdata(state, ptr::null_mut()),
            }
        }
    }

    #[inline]
    pub fn push_copy(&mut self, index: StackIndex) {
        // SAFETY: a slot is reserved, and the index is valid.
        unsafe { ffi::lua_pushvalue(self.frame.reserve_slot(), self.frame.resolve_index(index)) }
    }

    /// Pops a value and stores it at `index`.
    pub fn replace(&mut self, index: StackIndex) {
        let index = self.frame.resolve_index(index);
        assert!(index > self.pinned_index, "the Lua value at index is pinned");
        // SAFETY: `index` is valid, and neither it nor the top is pinned.
        unsafe { ffi::lua_replace(self.frame.get_state(), index) }
    }

    /// Pushes a table with no capacity.
    #[inline]
    pub fn push_empty_table(&mut self) {
        // SAFETY: a slot is reserved.
        unsafe { ffi::lua_createtable(self.frame.reserve_slot(), 0, 0) }
    }

    #[inline]
    pub fn push_registry_value(&mut self, key: &RegistryKey) {
        // SAFETY: a slot is reserved, and the registry is a table.
        unsafe { ffi::lua_rawgeti_(self.frame.reserve_slot(), ffi::LUA_REGISTRYINDEX, key.id()) }
    }

    /// Pushes an array of `len` elements, each of which `push_element` pushes.
    #[inline]
    pub fn push_array(&mut self, len: usize, mut push_element: impl FnMut(&mut Self)) {
        let len = c_int::try_from(len).unwrap_or_else(|_| self.frame.raise_error("table overflow"));
        // SAFETY: a slot is reserved, and `len` is not negative.
        unsafe { ffi::lua_createtable(self.frame.reserve_slot(), len, 0) };
        for position in 0..len {
            push_element(self);
            self.store_element(-2, position + 1);
        }
    }

    /// Pops a value and its key into the table below them.
    #[inline]
    pub fn store_field(&mut self) {
        // SAFETY: the key and the value are removable, and the index is that of a table.
        unsafe { ffi::lua_rawset(self.check_removable(2), self.frame.resolve_table_index(-3)) }
    }

    /// Pops a value into `table` at `position`.
    #[inline]
    pub fn store_element(&mut self, table: StackIndex, position: c_int) {
        // SAFETY: the value is removable, and the index is that of a table.
        unsafe { ffi::lua_rawseti_(self.check_removable(1), self.frame.resolve_table_index(table), position) }
    }

    /// Pops a value and its key into the read-only `table`, whose index must be positive.
    #[inline]
    pub fn store_read_only_field(&mut self, table: StackIndex) {
        assert!(self.frame.is_outermost(), "an error could leave the table writable");
        self.set_read_only(table, false);
        // SAFETY: the key and the value are removable, and the index is that of a table.
        unsafe { ffi::lua_rawset(self.check_removable(2), self.frame.resolve_table_index(table)) };
        self.set_read_only(table, true);
    }

    /// The result of Lua's `#` operator for `table`.
    pub fn get_table_len(&self, table: StackIndex) -> usize {
        // SAFETY: the index is that of a table.
        unsafe { ffi::lua_objlen(self.frame.get_state(), self.frame.resolve_table_index(table)) }
    }

    /// If all keys of `table` are positive integers, returns the largest key and the number of keys.
    pub fn get_array_shape(&self, table: StackIndex) -> Option<(usize, usize)> {
        self.iter_keys(table).try_fold((0, 0), |(max_index, count), key| match key {
            StackValue::Number(number) if number >= 1.0 && f64::from(number as i32) == number => {
                Some((max_index.max(number as usize), count + 1))
            }
            _ => None,
        })
    }

    /// Iterates over the keys of `table`, in the order of `next`.
    #[inline]
    pub fn iter_keys(&self, table: StackIndex) -> impl Iterator<Item = StackValue<'_>> {
        // SAFETY: while `self` is borrowed, the table stays on the stack and keeps its keys.
        let (table, mut cursor) = (unsafe { self.frame.get_table(table) }, 0);
        // SAFETY: as above.
        iter::from_fn(move || table.find_next_entry(&mut cursor).map(|(key, _)| unsafe { read_slot(&key) }))
    }

    /// Pushes a field of `table`, and returns it.
    pub fn push_field(&mut self, table: StackIndex, name: &str) -> StackValue<'_> {
        let table = self.frame.resolve_table_index(table);
        self.push(StackValue::Text(name.as_bytes()));
        // SAFETY: `table` is the positive index of a table, and the key has just been pushed.
        unsafe { ffi::lua_rawget_(self.frame.get_state(), table) };
        self.get(TOP)
    }

    /// Pushes the element of `table` at `position`, and returns it.
    #[inline(always)]
    pub fn push_element(&mut self, table: StackIndex, position: usize) -> StackValue<'_> {
        let table = self.frame.resolve_table_index(table);
        // SAFETY: a slot is reserved, and `table` is the index of a table, whose values are valid.
        unsafe {
            match self.frame.get_table(table).get_array_slot(position.wrapping_sub(1)) {
                Some(slot) => self.frame.push_slot(slot),
                None => ffi::lua_rawgeti_(self.frame.reserve_slot(), table, position as c_int),
            }
        }
        self.get(TOP)
    }

    /// Replaces the key on top with its value in `table`, honouring metatables.
    pub fn look_up_key(&mut self, table: StackIndex) {
        // SAFETY: the key is removable, and the index is valid.
        unsafe { ffi::lua_gettable_(self.check_removable(1), self.frame.resolve_index(table)) }
    }

    pub fn is_read_only(&self, table: StackIndex) -> bool {
        // SAFETY: the table is on the stack.
        unsafe { self.frame.get_table(table) }.is_read_only()
    }

    /// Makes assignments to `table` and `rawset` raise an error. `store_element` is not restricted.
    #[inline]
    pub fn set_read_only(&mut self, table: StackIndex, is_read_only: bool) {
        // SAFETY: the table is on the stack.
        unsafe { self.frame.get_table(table) }.set_read_only(is_read_only);
    }

    /// Passes the stack indices of each key and value of `table` to `visit`. After an error, both are still on the stack.
    #[inline]
    pub fn try_for_each_pair<E>(
        &mut self,
        table: StackIndex,
        mut visit: impl FnMut(&mut Self, StackIndex, StackIndex) -> Result<(), E>,
    ) -> Result<(), E> {
        let (table, key) = (self.frame.resolve_index(table), self.get_top_index() + 1);
        let mut cursor = 0;
        // SAFETY: the table is on the stack while its entry is read.
        while let Some(entry) = unsafe { self.frame.get_table(table) }.find_next_entry(&mut cursor) {
            // SAFETY: the key and the value are valid, and no collection runs before both are on the stack.
            unsafe { (self.frame.push_slot(entry.0), self.frame.push_slot(entry.1)) };
            visit(self, key, key + 1)?;
            self.truncate(key - 1);
        }
        Ok(())
    }

    /// Like [`try_for_each_pair`](Self::try_for_each_pair), without early exit.
    pub fn for_each_pair(
        &mut self,
        table: StackIndex,
        mut visit: impl FnMut(&mut Self, StackIndex, StackIndex),
    ) {
        let Ok(()) = self.try_for_each_pair(table, |stack, key, value| -> Result<(), Infallible> {
            visit(stack, key, value);
            Ok(())
        });
    }

    /// Replaces a function and its `arg_count` arguments with its result. Errors propagate.
    pub fn call_unprotected(&mut self, arg_count: usize) {
        // SAFETY: the function and its arguments are removable. Lua checks the function's type.
        unsafe { ffi::lua_call(self.check_removable(arg_count.saturating_add(1)), arg_count as c_int, 1) }
    }

    /// Calls the function that is below `arg_count` arguments, with the error handler below the function. The result
    /// replaces the function and the arguments. Returns whether the call succeeded.
    pub fn call_protected(&mut self, arg_count: usize) -> bool {
        let state = self.check_removable(arg_count.saturating_add(1));
        let handler = self.frame.resolve_index(-(arg_count as c_int) - 2);
        // SAFETY: the function and its arguments are removable, and `handler` is valid. Lua checks the types.
        unsafe { ffi::lua_pcall(state, arg_count as c_int, 1, handler) == 0 }
    }

    /// Raises the value on top as an error.
    pub(super) fn raise_top_value(&mut self) -> ! {
        // SAFETY: the value exists.
        unsafe { ffi::lua_error(self.check_removable(1)) }
    }

    /// Converts `result_count` to the return value of a C function. Panics if the stack has fewer values.
    #[inline]
    pub(super) fn check_result_count(&self, result_count: usize) -> c_int {
        assert!(
            result_count <= self.get_top_index() as usize,
            "the Lua stack has fewer than result_count values"
        );
        result_count as c_int
    }
}
