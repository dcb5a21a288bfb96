//! Moves an interpreter to the thread that frees it.

use std::rc::Rc;

use crate::script::sandbox::Sandbox;

/// An interpreter that can only be dropped.
pub struct RetiredSandbox {
    _sandbox: Sandbox,
}

// SAFETY: a `Sandbox` has private fields and returns no `mlua` handle or `Rc`, so all owners of its non-atomic reference
// counts move with it. Lua keeps no per-thread state.
unsafe impl Send for RetiredSandbox {}

impl RetiredSandbox {
    /// Returns `None` if `sandbox` has another owner, which then frees it on this thread.
    pub fn from_last_owner(sandbox: Rc<Sandbox>) -> Option<Self> {
        Rc::into_inner(sandbox).map(|sandbox| Self { _sandbox: sandbox })
    }
}
