//! The library functions that work directly on Lua's stack, through [`ffi`](super::ffi).
//!
//! Lua's errors exit these functions with `longjmp`, so they must hold no value that has a destructor. They use a
//! [`LuaBuffer`](super::ffi::LuaBuffer) for bytes and [`format_message`](super::ffi::format_message) for text.

pub mod bits;
pub mod json;
pub mod math_random;
pub mod message_pack;
mod patterns;
pub mod redis_call;
pub mod strings;
pub mod struct_library;
pub mod tables;
