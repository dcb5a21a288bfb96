//! An exclusive lock on a name in a directory. It creates no file, and is released when the process ends.
//!
//! It locks one byte of the directory itself, at an offset derived from the name. A directory can only be read-locked,
//! so acquiring means taking a read lock and then checking that no other process has one.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub struct NameLock {
    _directory: File,
}

impl NameLock {
    /// Returns `None` if another process holds the lock on `name`.
    pub fn try_acquire(directory: &Path, name: &[u8]) -> io::Result<Option<Self>> {
        let directory = File::open(directory)?;
        let mut digest = crc64fast_nvme::Digest::new();
        digest.write(name);
        let call_fcntl = |command, lock_type: libc::c_int| {
            // SAFETY: `flock` is plain integers, so zero is valid, and the call touches nothing else.
            unsafe {
                let mut lock: libc::flock = std::mem::zeroed();
                (lock.l_type, lock.l_start, lock.l_len) = (lock_type as _, (digest.sum64() >> 33) as _, 1);
                match libc::fcntl(directory.as_raw_fd(), command, &raw mut lock) {
                    0 => Ok(libc::c_int::from(lock.l_type)),
                    _ => Err(io::Error::last_os_error()),
                }
            }
        };
        call_fcntl(libc::F_OFD_SETLK, libc::F_RDLCK)?;
        let is_free = call_fcntl(libc::F_OFD_GETLK, libc::F_WRLCK)? == libc::F_UNLCK;
        Ok(is_free.then_some(Self { _directory: directory }))
    }
}
