//! Servers that replicate each other.

mod disk_errors;
pub mod sync;
