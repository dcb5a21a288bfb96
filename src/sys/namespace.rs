//! Linux namespaces.

use std::io;

use rustix::thread::{UnshareFlags, unshare_unsafe};

/// Moves the calling thread, and the processes that it starts afterwards, into a new network namespace.
pub fn unshare_network_namespace() -> io::Result<()> {
    // SAFETY: only `UnshareFlags::FILES` can invalidate descriptors.
    Ok(unsafe { unshare_unsafe(UnshareFlags::NEWNET) }?)
}
