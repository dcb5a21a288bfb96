//! Prefetching, memory that is mapped without the allocator, and the kernel's memory statistics.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::{fs, io, slice};

use rustix::mm::{MapFlags, MlockAllFlags, ProtFlags, mlockall, mmap_anonymous, munmap};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Prefetches a cache line. Any `address` is valid, because a prefetch cannot fault.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and the instruction has no effect that a program can see.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: the instruction has no effect that a program can see.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// An array of words that start as zero, and become resident a page at a time as they are written.
#[derive(Debug)]
pub struct MappedWords {
    start: NonNull<u64>,
    len: usize,
}

// SAFETY: the mapping is owned, as a `Box` owns its memory.
unsafe impl Send for MappedWords {}

impl MappedWords {
    pub fn new(len: usize) -> io::Result<Self> {
        let (access, flags) = (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
        // SAFETY: the kernel chooses the address, so nothing is overwritten.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len * 8, access, flags) }?;
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap does not return null"), len })
    }
}

impl Deref for MappedWords {
    type Target = [u64];

    #[inline]
    fn deref(&self) -> &[u64] {
        // SAFETY: `len` zeroed, aligned words are mapped for as long as `self` lives.
        unsafe { slice::from_raw_parts(self.start.as_ptr(), self.len) }
    }
}

impl DerefMut for MappedWords {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: as in `deref`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.as_ptr(), self.len) }
    }
}

impl Drop for MappedWords {
    fn drop(&mut self) {
        // SAFETY: this is the whole of our own mapping, and no borrow of it is left.
        unsafe { munmap(self.start.as_ptr().cast(), self.len * 8) }.expect("the mapping exists");
    }
}

/// Locks each page of the process on first use. Locking immediately would fault in the gigabytes that the allocator has
/// only reserved.
///
/// It fails if a finite `RLIMIT_MEMLOCK` applies, because a later allocation would otherwise fail.
pub fn lock_all_pages() -> io::Result<()> {
    let maximum = getrlimit(Resource::Memlock).maximum;
    // With a limit of zero, `mlockall` succeeds only if the process is exempt from the limit.
    setrlimit(Resource::Memlock, Rlimit { current: maximum.and(Some(0)), maximum })?;
    let locked = mlockall(MlockAllFlags::CURRENT | MlockAllFlags::FUTURE | MlockAllFlags::ONFAULT);
    setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum })?;
    Ok(locked?)
}

pub fn read_resident_bytes() -> Option<usize> {
    let page_count: usize = fs::read_to_string("/proc/self/statm").ok()?.split(' ').nth(1)?.parse().ok()?;
    Some(page_count * rustix::param::page_size())
}

pub fn get_system_bytes() -> usize {
    let system = rustix::system::sysinfo();
    system.totalram as usize * system.mem_unit as usize
}
