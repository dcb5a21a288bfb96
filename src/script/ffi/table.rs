//! Reads a table's entries in place. `lua_next` would look up each key again to find its successor.

use super::layout::{StackSlot, TableHeader};

/// A bit of `TableHeader::mark` that Lua neither uses nor clears.
const READ_ONLY_BIT: u8 = 1 << 7;

/// Each method reads the header again, so the table may change between calls.
#[derive(Clone, Copy)]
pub struct RawTable(*mut TableHeader);

impl RawTable {
    /// # Safety
    ///
    /// `header` must be a table that stays reachable for the garbage collector while the result is used.
    #[inline(always)]
    pub unsafe fn from_header(header: *mut TableHeader) -> Self {
        Self(header)
    }

    #[inline(always)]
    pub fn is_read_only(self) -> bool {
        // SAFETY: the table is valid.
        unsafe { (*self.0).mark & READ_ONLY_BIT != 0 }
    }

    /// [`overrides`](super::overrides) rejects writes to a read-only table. It does not see `lua_rawseti`, so such a
    /// table must have no array elements.
    #[inline(always)]
    pub fn set_read_only(self, is_read_only: bool) {
        // SAFETY: the table is valid, and the collector's bits do not change.
        unsafe {
            (*self.0).mark = (*self.0).mark & !READ_ONLY_BIT | if is_read_only { READ_ONLY_BIT } else { 0 }
        }
    }

    /// The value at `offset` of the array part, which holds the keys from 1.
    #[inline(always)]
    pub fn get_array_slot(self, offset: usize) -> Option<StackSlot> {
        // SAFETY: the table is valid, and its array has `array_len` slots.
        unsafe { (offset < (*self.0).array_len as usize).then(|| *(*self.0).array.add(offset)) }
    }

    /// Returns the key and the value of the first entry at or after `cursor`, in the order of `next`, and moves
    /// `cursor` past it. A cursor starts at 0.
    #[inline(always)]
    pub fn find_next_entry(self, cursor: &mut usize) -> Option<(StackSlot, StackSlot)> {
        loop {
            let offset = *cursor;
            *cursor += 1;
            let (key, value) = match self.get_array_slot(offset) {
                Some(value) => (StackSlot::from_number((offset + 1) as f64), value),
                // SAFETY: the table is valid, and `node_index` is below its node count.
                None => unsafe {
                    let node_index = offset - (*self.0).array_len as usize;
                    if node_index >> (*self.0).node_count_log2 != 0 {
                        return None;
                    }
                    let node = &*(*self.0).nodes.add(node_index);
                    (node.key, node.value)
                },
            };
            if value.type_tag != mlua::ffi::LUA_TNIL {
                return Some((key, value));
            }
        }
    }
}
