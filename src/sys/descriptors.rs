//! Sizes the file descriptor limit and table for `maxclients`.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Descriptors reserved for listeners, rings, logs and other files.
const RESERVED_COUNT: u64 = 32;
/// The table costs the kernel eight bytes an entry, so it is preallocated only up to this size.
const MAX_PREALLOCATED_COUNT: u64 = 1 << 16;

/// Raises the soft limit to fit `client_count`, up to the hard limit, and returns how many clients fit.
pub fn raise_descriptor_limit(client_count: usize) -> usize {
    let required_count = client_count as u64 + RESERVED_COUNT;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let mut limit = current.unwrap_or(u64::MAX);
    let target_limit = required_count.min(maximum.unwrap_or(u64::MAX));
    if target_limit > limit
        && setrlimit(Resource::Nofile, Rlimit { current: Some(target_limit), maximum }).is_ok()
    {
        limit = target_limit;
    }
    let max_client_count = required_count.min(limit).saturating_sub(RESERVED_COUNT) as usize;
    if max_client_count < client_count {
        log::warn!(
            "Only {max_client_count} of maxclients {client_count} fit the limit of {limit} open files (ulimit -n)"
        );
    }
    max_client_count
}

/// Grows the table to fit `client_count`. Once a second thread exists, each doubling sleeps for an RCU grace period,
/// which would stall the accepting thread for milliseconds.
pub fn preallocate_descriptor_table(client_count: usize) {
    let highest_descriptor = (client_count as u64 + RESERVED_COUNT).min(MAX_PREALLOCATED_COUNT) - 1;
    // The duplicate is closed immediately. If it cannot be made, the table grows on demand.
    let _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), highest_descriptor as i32);
}

/// Duplicates `descriptor`, so that a test can inspect a socket that the code under test owns.
#[cfg(test)]
pub fn duplicate_descriptor(descriptor: std::os::fd::RawFd) -> io::Result<std::os::fd::OwnedFd> {
    // SAFETY: `fcntl` rejects a descriptor that is not open, and nothing else owns the one that it returns.
    unsafe {
        match libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 0) {
            -1 => Err(io::Error::last_os_error()),
            duplicate => Ok(std::os::fd::FromRawFd::from_raw_fd(duplicate)),
        }
    }
}
