//! The system's database of user groups.

use std::ffi::CString;
use std::{io, mem, ptr};

/// Holds a group's record, which lists all of its members.
const RECORD_BUFFER_BYTES: usize = 1 << 20;

pub fn find_group_id(name: &str) -> io::Result<u32> {
    let (c_name, mut buffer, mut found) =
        (CString::new(name)?, vec![0; RECORD_BUFFER_BYTES], ptr::null_mut());
    // SAFETY: `group` is integers and pointers, so zero is valid. The call writes only to it, `buffer` and `found`.
    let (status, group_id) = unsafe {
        let mut group: libc::group = mem::zeroed();
        (
            libc::getgrnam_r(c_name.as_ptr(), &mut group, buffer.as_mut_ptr(), buffer.len(), &mut found),
            group.gr_gid,
        )
    };
    match status {
        0 if found.is_null() => Err(io::Error::other(format!("there is no group named '{name}'"))),
        0 => Ok(group_id),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
