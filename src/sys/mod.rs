//! The operating system, behind safe interfaces.

pub mod affinity;
pub mod alloc;
pub mod block_relocator;
pub mod cached_clock;
pub mod cgroup;
pub mod clock;
pub mod daemon;
pub mod descriptors;
pub mod file_lock;
pub mod groups;
pub mod memory;
pub mod namespace;
pub mod shared_mapping;
pub mod socket;
pub mod stop_signal;
pub mod usage;
pub mod waker;
