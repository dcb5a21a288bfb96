//! The provided buffer ring, from which the kernel selects a buffer for each receive completion.

use std::{io, slice};

use io_uring::IoUring;
use io_uring::types::BufRingEntry;
use memmap2::{MmapMut, MmapRaw};

pub const GROUP_ID: u16 = 0;
const BUFFER_BYTES: usize = 16 * 1024;
const MIN_BUFFER_COUNT: usize = 64;
const MAX_BUFFER_COUNT: usize = 4096;

pub struct BufferRing {
    /// The queue of free buffers, shared with the kernel.
    entries: MmapRaw,
    storage: MmapRaw,
    buffer_count: u16,
    tail: u16,
}

impl BufferRing {
    /// Registers about `requested_count` buffers. They are used in rotation, so unneeded ones waste CPU
    /// cache.
    ///
    /// # Safety
    ///
    /// The result must outlive every receive submitted to `uring`.
    pub unsafe fn register(uring: &IoUring, requested_count: usize) -> io::Result<Self> {
        let buffer_count = requested_count.clamp(MIN_BUFFER_COUNT, MAX_BUFFER_COUNT).next_power_of_two();
        let mut buffers = Self {
            entries: MmapMut::map_anon(buffer_count * size_of::<BufRingEntry>())?.into(),
            storage: MmapMut::map_anon(buffer_count * BUFFER_BYTES)?.into(),
            buffer_count: buffer_count as u16,
            tail: 0,
        };
        let address = buffers.entries.as_mut_ptr() as u64;
        // SAFETY: the mapping is page-aligned and holds `buffer_count` entries; the caller keeps it alive.
        unsafe {
            uring.submitter().register_buf_ring_with_flags(address, buffers.buffer_count, GROUP_ID, 0)?
        };
        (0..buffers.buffer_count).for_each(|buffer_id| buffers.release_buffer(buffer_id));
        Ok(buffers)
    }

    /// # Safety
    ///
    /// A completion must have reported `len` bytes in buffer `buffer_id`, which has not been released since.
    pub unsafe fn get_received_bytes(&self, buffer_id: u16, len: usize) -> &[u8] {
        // SAFETY: the kernel wrote these bytes within the buffer, and does not access it again until
        // `release_buffer`, which cannot be called while the slice is borrowed.
        unsafe { slice::from_raw_parts(self.get_buffer_pointer(buffer_id), len) }
    }

    /// Makes the buffer available to the kernel.
    pub fn release_buffer(&mut self, buffer_id: u16) {
        let entries = self.entries.as_mut_ptr().cast::<BufRingEntry>();
        // SAFETY: the index is masked to the mapping, and the kernel ignores the entry at the tail.
        let entry = unsafe { &mut *entries.add(usize::from(self.tail & (self.buffer_count - 1))) };
        entry.set_addr(self.get_buffer_pointer(buffer_id) as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(buffer_id);
        self.tail = self.tail.wrapping_add(1);
        // SAFETY: the ring is registered, and the one entry that this adds was written above.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }

    fn get_buffer_pointer(&self, buffer_id: u16) -> *mut u8 {
        assert!(buffer_id < self.buffer_count);
        self.storage.as_mut_ptr().wrapping_add(usize::from(buffer_id) * BUFFER_BYTES)
    }
}
