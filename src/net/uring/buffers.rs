//! The receive buffers that all connections share, so that an idle connection holds none.
//!
//! The kernel selects a buffer when data arrives and returns its id in the completion. The buffer is parsed and
//! recycled immediately, so every iteration starts with the whole pool.

use std::io;

use io_uring::types::BufRingEntry;
use memmap2::{MmapMut, MmapRaw};

use super::ring::Ring;

pub(super) const BUFFER_GROUP_ID: u16 = 0;

pub(super) struct BufferRing {
    /// The ring of provided buffers. As a mapping, it has the page alignment that the kernel requires.
    entries: MmapRaw,
    /// These pages become resident only when data is received into them.
    memory: MmapRaw,
    count: u16,
    pub buffer_bytes: usize,
    tail: u16,
}

impl BufferRing {
    /// # Safety
    /// `ring` must be dropped before the buffers.
    pub unsafe fn register(ring: &Ring, count: u16, buffer_bytes: usize) -> io::Result<Self> {
        assert!(count.is_power_of_two());
        let map_array =
            |buffer_bytes: usize| MmapMut::map_anon(usize::from(count) * buffer_bytes).map(MmapRaw::from);
        let mut buffers = Self {
            entries: map_array(size_of::<BufRingEntry>())?,
            memory: map_array(buffer_bytes)?,
            count,
            buffer_bytes,
            tail: 0,
        };
        (0..count).for_each(|id| buffers.provide_buffer(id));
        // SAFETY: the mapping holds `count` entries, and the caller keeps it for as long as the ring.
        unsafe {
            ring.get_submitter().register_buf_ring_with_flags(
                buffers.entries.as_ptr() as u64,
                count,
                BUFFER_GROUP_ID,
                0,
            )?
        };
        Ok(buffers)
    }

    pub fn get_count(&self) -> usize {
        self.count.into()
    }

    /// Passes the first `len` bytes of buffer `id` to `read`, then provides the buffer to the kernel again.
    ///
    /// # Safety
    /// `id` and `len` must come from one completion, and be passed here once.
    #[inline]
    pub unsafe fn consume_buffer(&mut self, id: u16, len: usize, read: impl FnOnce(&[u8])) {
        assert!(id < self.count && len <= self.buffer_bytes);
        // SAFETY: the range is in the mapping, and the kernel does not write to it until it is provided again.
        read(unsafe { std::slice::from_raw_parts(self.get_buffer_address(id), len) });
        self.provide_buffer(id);
    }

    #[inline]
    fn get_buffer_address(&self, id: u16) -> *mut u8 {
        self.memory.as_mut_ptr().wrapping_add(usize::from(id) * self.buffer_bytes)
    }

    #[inline]
    fn provide_buffer(&mut self, id: u16) {
        let entries = self.entries.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is masked into the mapping. The ring has one entry for each buffer and this buffer is not
        // in it, so the kernel has finished with the entry at the tail.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail & (self.count - 1))) };
        entry.set_addr(self.get_buffer_address(id) as u64);
        entry.set_len(self.buffer_bytes as u32);
        entry.set_bid(id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: `entries` is the first entry of the ring, and every entry before the new tail is initialized.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }
}
