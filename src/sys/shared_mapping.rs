//! A file that is mapped with `MAP_SHARED`. A store reaches the page cache, so it survives a crash of the process.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{Ordering, compiler_fence};

use memmap2::{Advice, MmapRaw};

/// The only handle that accesses the mapped bytes.
pub struct MappingWriter(Arc<MmapRaw>);

/// Lets another thread take the page faults of a [`MappingWriter`].
pub struct MappingPrefaulter(Arc<MmapRaw>);

/// Whether `file` is on a file system that overwrites allocated blocks in place. On a copy-on-write or network file
/// system a store can fail, and the kernel reports that with `SIGBUS`.
pub fn supports_mapped_writes(file: &File) -> io::Result<bool> {
    let supported_types = [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::TMPFS_MAGIC];
    Ok(supported_types.contains(&rustix::fs::fstatfs(file)?.f_type))
}

pub fn map_file(file: &File) -> io::Result<(MappingWriter, MappingPrefaulter)> {
    let mapping = Arc::new(MmapRaw::map_raw(file)?);
    // Read-ahead would create large folios, of which each is written back and write-protected as a whole.
    mapping.advise(Advice::Random)?;
    Ok((MappingWriter(mapping.clone()), MappingPrefaulter(mapping)))
}

impl MappingWriter {
    /// If the process is killed, the file has no byte of this call without all bytes of the earlier calls.
    #[inline]
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        assert!(offset <= self.0.len() && bytes.len() <= self.0.len() - offset);
        // SAFETY: the range is inside the mapping, to which no reference exists and no other handle writes.
        unsafe { self.0.as_mut_ptr().add(offset).copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        compiler_fence(Ordering::SeqCst);
    }
}

impl MappingPrefaulter {
    /// Makes the pages of `range` writable, until the kernel next writes them back. It does not change their contents.
    pub fn prefault_range(&self, range: Range<usize>) -> io::Result<()> {
        self.0.advise_range(Advice::PopulateWrite, range.start, range.len())
    }
}
