//! Replacements for functions that Lua 5.1.5 calls. They add read-only tables, bound the cost and the garbage of long
//! strings, and convert numbers faster. None can be configured, so `build.rs` has the linker redirect the calls here
//! (`--wrap`).

use std::ffi::{CStr, VaList, c_char, c_int, c_long, c_void};
use std::hash::BuildHasher;
use std::{ptr, slice};

use mlua::{ffi, lua_State};

use super::layout::{StackSlot, StringHeader, TableHeader, ThreadState};
use super::numbers::{LUA_PRECISION, format_number, parse_lua_number};
use super::table::RawTable;

/// Up to this length a string has the same hash as in Redis, so `pairs` visits table keys in the same order.
const MAX_COMPATIBLE_HASH_BYTES: usize = 256;
/// The two mark bits that Lua alternates between for unmarked objects.
const WHITE_BITS: u8 = 0b11;
/// `GlobalState::gc_phase` between two collection cycles.
const GC_PAUSED: u8 = 0;
/// A cycle marks the whole heap, so a small heap accumulates at least this much garbage between two cycles.
pub(super) const MIN_CYCLE_GARBAGE_BYTES: usize = 128 << 10;

unsafe extern "C-unwind" {
    fn __real_luaC_step(state: *mut lua_State);
    fn __real_luaH_set(
        state: *mut lua_State,
        table: *mut TableHeader,
        key: *const StackSlot,
    ) -> *mut StackSlot;
    fn luaG_runerror(state: *mut lua_State, format: *const c_char, ...) -> !;
    fn vsprintf(output: *mut c_char, format: *const c_char, args: VaList) -> c_int;
    fn luaS_resize(state: *mut lua_State, bucket_count: c_int);
    fn luaM_realloc_(state: *mut lua_State, block: *mut c_void, old_size: usize, size: usize) -> *mut c_void;
}

/// Lua hashes at most 32 bytes of a string, so long strings that differ elsewhere all collide. This hashes every byte.
fn hash_string(bytes: &[u8]) -> u32 {
    if bytes.len() > MAX_COMPATIBLE_HASH_BYTES {
        return foldhash::quality::FixedState::default().hash_one(bytes) as u32;
    }
    let mix = |hash: u32, &byte: &u8| hash ^ (hash << 5).wrapping_add(hash >> 2).wrapping_add(byte.into());
    bytes.iter().rfold(bytes.len() as u32, mix)
}

/// Returns the interned string of `len` bytes at `start`, and creates it if there is none.
#[unsafe(export_name = "__wrap_luaS_newlstr")]
unsafe extern "C-unwind" fn intern_string(
    state: *mut lua_State,
    start: *const u8,
    len: usize,
) -> *mut StringHeader {
    // SAFETY: Lua passes its own state and `len` readable bytes. Each bucket is a list of valid strings. A failed
    // allocation leaves by `longjmp`, with nothing here to drop and the table consistent. Allocation runs no collection.
    unsafe {
        let bytes = if len == 0 { &[] } else { slice::from_raw_parts(start, len) };
        let (global, hash) = ((*state.cast::<ThreadState>()).global, hash_string(bytes));
        let bucket = (*global).buckets.add(hash as usize & ((*global).bucket_count as usize - 1));
        let white = (*global).current_white & WHITE_BITS;
        let mut string = *bucket;
        while !string.is_null() {
            if (*string).hash == hash
                && slice::from_raw_parts(string.add(1).cast::<u8>(), (*string).len) == bytes
            {
                // The other white marks a string that the running sweep would free.
                if (*string).mark & (white ^ WHITE_BITS) != 0 {
                    (*string).mark ^= WHITE_BITS;
                }
                return string;
            }
            string = (*string).next;
        }

        string = luaM_realloc_(state, ptr::null_mut(), 0, size_of::<StringHeader>() + len + 1).cast();
        let type_tag = ffi::LUA_TSTRING as u8;
        string.write(StringHeader { next: *bucket, type_tag, mark: white, keyword_index: 0, hash, len });
        let contents = string.add(1).cast::<u8>();
        contents.copy_from_nonoverlapping(bytes.as_ptr(), len);
        contents.add(len).write(0);
        *bucket = string;
        (*global).string_count += 1;
        if (*global).string_count > (*global).bucket_count as u32
            && let Some(bucket_count) = (*global).bucket_count.checked_mul(2)
        {
            luaS_resize(state, bucket_count);
        }
        string
    }
}

/// Lua runs one collector step after an allocation of any size, and a step reduces the GC debt by only 1 KB, so a
/// cycle would span hundreds of large allocations. This runs steps until no debt remains, or the cycle ends.
#[unsafe(export_name = "__wrap_luaC_step")]
unsafe extern "C-unwind" fn run_collector_steps(state: *mut lua_State) {
    // SAFETY: Lua calls this where a step may run, and so may several, as in its own `collectgarbage("step")`.
    unsafe {
        let global = (*state.cast::<ThreadState>()).global;
        loop {
            __real_luaC_step(state);
            if (*global).gc_phase == GC_PAUSED {
                // Debt that is carried over would make later cycles run all at once.
                (*global).gc_debt_bytes = 0;
                (*global).gc_threshold_bytes =
                    (*global).gc_threshold_bytes.max((*global).total_bytes + MIN_CYCLE_GARBAGE_BYTES);
                return;
            }
            if (*global).total_bytes < (*global).gc_threshold_bytes {
                return;
            }
        }
    }
}

/// Returns the slot for `key`, which every assignment and `rawset` obtains here before it writes.
#[unsafe(export_name = "__wrap_luaH_set")]
unsafe extern "C-unwind" fn find_writable_slot(
    state: *mut lua_State,
    table: *mut TableHeader,
    key: *const StackSlot,
) -> *mut StackSlot {
    // SAFETY: Lua passes its own state, a table and a key. Its own function also raises errors, for an invalid key.
    unsafe {
        if RawTable::from_header(table).is_read_only() {
            luaG_runerror(state, c"Attempt to modify a readonly table".as_ptr());
        }
        __real_luaH_set(state, table, key)
    }
}

#[unsafe(export_name = "__wrap_luaO_str2d")]
unsafe extern "C" fn convert_to_number(text: *const c_char, number: *mut f64) -> c_int {
    // SAFETY: Lua passes a string that ends with a NUL, and a pointer to the result.
    unsafe { parse_lua_number(text).map(|parsed| number.write(parsed)).is_some().into() }
}

/// Lua calls `sprintf` to convert a number to a string, and for each item of `string.format`.
#[unsafe(export_name = "__wrap_sprintf")]
unsafe extern "C" fn format_item(output: *mut u8, format: *const c_char, mut args: ...) -> c_int {
    // SAFETY: by the contract of `sprintf`, `args` match `format`, and `output` has capacity for the text and a NUL.
    unsafe {
        let write_text = |text: &[u8]| {
            output.copy_from_nonoverlapping(text.as_ptr(), text.len());
            output.add(text.len()).write(0);
            text.len() as c_int
        };
        match CStr::from_ptr(format).to_bytes() {
            b"%.14g" => write_text(&format_number(args.next_arg(), LUA_PRECISION)),
            b"%ld" => write_text(itoa::Buffer::new().format(args.next_arg::<c_long>()).as_bytes()),
            b"%s" => write_text(CStr::from_ptr(args.next_arg()).to_bytes()),
            _ => vsprintf(output.cast(), format, args),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::iter;

    use mlua::Lua;

    use super::*;

    #[test]
    fn strings_that_differ_in_two_bytes_are_spread_over_buckets() {
        for (len, offset) in [(40, 0), (200, 1), (500, 0), (500, 250), (5000, 4990)] {
            let lua = Lua::new();
            let create_string = |number: u16| {
                let mut bytes = vec![b'x'; len];
                bytes[offset..offset + 2].copy_from_slice(&number.to_le_bytes());
                lua.create_string(bytes).unwrap()
            };
            let _strings: Vec<_> = (0..2000).map(create_string).collect();
            let state = lua.exec_raw_lua(|raw| raw.state());
            // SAFETY: the interpreter is idle, so its string table does not change.
            let (total_bytes, max_chain_len) = unsafe {
                let global = &*(*state.cast::<ThreadState>()).global;
                let buckets = slice::from_raw_parts(global.buckets, global.bucket_count as usize);
                let chain_lens = buckets
                    .iter()
                    .map(|first| iter::successors(first.as_ref(), |string| string.next.as_ref()).count());
                (global.total_bytes, chain_lens.max().unwrap())
            };
            assert_eq!(total_bytes, lua.used_memory(), "GlobalState does not match Lua's layout");
            assert!(max_chain_len < 40, "len {len}, offset {offset}: {max_chain_len} strings in a bucket");
        }
    }
}
