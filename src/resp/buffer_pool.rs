//! Reply buffers that have been sent, kept for reuse so that the steady state allocates nothing.

const MAX_BUFFER_COUNT: usize = 256;
const MAX_BUFFER_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct BufferPool {
    buffers: Vec<Vec<u8>>,
    allocated_bytes: usize,
}

impl BufferPool {
    /// Drops `buffer` if it is too large or the pool is full.
    #[inline]
    pub fn put(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() <= MAX_BUFFER_BYTES && self.buffers.len() < MAX_BUFFER_COUNT {
            buffer.clear();
            self.allocated_bytes += buffer.capacity();
            self.buffers.push(buffer);
        }
    }

    /// Returns an empty buffer, which has no capacity if the pool is empty.
    #[inline]
    pub fn take(&mut self) -> Vec<u8> {
        let buffer = self.buffers.pop().unwrap_or_default();
        self.allocated_bytes -= buffer.capacity();
        buffer
    }

    pub fn get_allocated_bytes(&self) -> usize {
        self.allocated_bytes
    }
}
