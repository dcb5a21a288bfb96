//! All use of Lua's C API, behind safe interfaces. `mlua`'s safe API creates a reference and a protected call for each
//! value, which costs more than a small script does, so the hot paths use Lua's stack directly.
//!
//! - [`LuaStack`] checks every index, type and push. A wrong index or type is a bug in the caller, and panics.
//! - A string borrows the [`LuaStack`] or the [`NativeCall`] that keeps it reachable for the garbage collector.
//! - Lua raises errors with `longjmp`, which must not skip a destructor. No type expresses that, so it is the
//!   precondition of the `unsafe fn`s in [`entry_points`], which lists all the code that runs where Lua can raise one.

mod buffer;
mod entry_points;
mod frame;
mod layout;
mod native;
mod numbers;
mod overrides;
mod retired_sandbox;
mod stack;
mod table;
#[cfg(test)]
mod tests;

pub use buffer::LuaBuffer;
pub use entry_points::{Builtins, create_builtins, create_command_function};
pub use frame::{StackIndex, StackValue, TOP, format_message};
pub use native::{INTERRUPT_CHECK_KEY, NativeCall, NativeFn};
pub use numbers::parse_number_prefix;
pub use retired_sandbox::RetiredSandbox;
pub use stack::LuaStack;
