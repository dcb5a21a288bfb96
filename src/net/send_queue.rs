//! A connection's unsent output. At most one send is in flight.
//!
//! The engine bounds the queue: it counts queued and sent bytes, and applies the output buffer limits.

use std::collections::VecDeque;
use std::io::IoSlice;

use super::get_next_slice_bytes;
use crate::resp::Chunk;

/// The maximum number of chunks in one send.
pub(super) const MAX_SEND_CHUNKS: usize = 16;
/// Queued chunks are merged up to this size. Otherwise each push to a slow reader would hold a whole buffer.
const MAX_MERGED_BYTES: usize = 16 * 1024;
/// The queue capacity that an idle connection keeps.
const IDLE_CAPACITY: usize = 4;

#[derive(Default)]
pub(super) struct SendQueue {
    chunks: VecDeque<Chunk>,
    /// How much of the first chunk has been sent.
    offset: usize,
    unsent_bytes: usize,
    /// The kernel may be reading this many of the first chunks, so their bytes must not move.
    in_flight_chunk_count: usize,
}

impl SendQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.chunks.is_empty()
    }

    #[inline]
    pub fn is_in_flight(&self) -> bool {
        self.in_flight_chunk_count > 0
    }

    #[inline]
    pub fn push(&mut self, chunk: Chunk, spare_buffers: &mut Vec<Vec<u8>>) {
        self.unsent_bytes += chunk.len();
        if self.chunks.len() > self.in_flight_chunk_count
            && let Some(Chunk::Owned(last)) = self.chunks.back_mut()
            && last.len() + chunk.len() <= MAX_MERGED_BYTES
        {
            last.extend_from_slice(&chunk);
            recycle_chunk(chunk, spare_buffers);
        } else {
            self.chunks.push_back(chunk);
        }
    }

    /// Begins a send of the first chunk, if it is the only one or fills a send by itself. Its bytes do not move until
    /// [`complete_send`](Self::complete_send).
    #[inline]
    pub fn begin_single_send(&mut self) -> Option<&[u8]> {
        assert!(!self.is_in_flight(), "two sends in flight could be reordered");
        let unsent = &self.chunks[0][self.offset..];
        unsent.get(..get_next_slice_bytes(self.unsent_bytes)).inspect(|_| self.in_flight_chunk_count = 1)
    }

    /// Like [`begin_single_send`](Self::begin_single_send), for as many chunks as fit. Returns the filled slices.
    pub fn begin_vectored_send<'a, 's>(
        &'a mut self,
        slices: &'s mut [IoSlice<'a>; MAX_SEND_CHUNKS],
    ) -> &'s [IoSlice<'a>] {
        assert!(!self.is_in_flight(), "two sends in flight could be reordered");
        let (mut skipped_bytes, mut remaining_bytes) = (self.offset, get_next_slice_bytes(self.unsent_bytes));
        for (chunk, slice) in self.chunks.iter().zip(slices.iter_mut()) {
            let len = remaining_bytes.min(chunk.len() - skipped_bytes);
            *slice = IoSlice::new(&chunk[skipped_bytes..][..len]);
            self.in_flight_chunk_count += 1;
            (skipped_bytes, remaining_bytes) = (0, remaining_bytes - len);
            if remaining_bytes == 0 {
                break;
            }
        }
        &slices[..self.in_flight_chunk_count]
    }

    /// Ends the send in flight, of which the kernel accepted `sent_bytes`.
    #[inline]
    pub fn complete_send(&mut self, sent_bytes: usize, spare_buffers: &mut Vec<Vec<u8>>) {
        self.in_flight_chunk_count = 0;
        self.offset += sent_bytes;
        self.unsent_bytes -= sent_bytes;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= self.offset) {
            self.offset -= chunk.len();
            recycle_chunk(chunk, spare_buffers);
        }
        if self.chunks.is_empty() && self.chunks.capacity() > IDLE_CAPACITY {
            self.chunks.shrink_to(IDLE_CAPACITY);
        }
    }
}

#[inline]
fn recycle_chunk(chunk: Chunk, spare_buffers: &mut Vec<Vec<u8>>) {
    if let Chunk::Owned(buffer) = chunk {
        spare_buffers.push(buffer);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const MAX_SEND_BYTES: usize = 1280 * 1024;

    fn begin_send(queue: &mut SendQueue) -> Vec<u8> {
        if let Some(bytes) = queue.begin_single_send() {
            return bytes.to_vec();
        }
        let mut slices = [IoSlice::new(&[]); MAX_SEND_CHUNKS];
        queue.begin_vectored_send(&mut slices).iter().flat_map(|slice| slice.to_vec()).collect()
    }

    #[test]
    fn small_chunks_merge_except_into_an_in_flight_chunk() {
        let (mut queue, mut spare_buffers) = (SendQueue::default(), Vec::new());
        queue.push(Chunk::Owned(b"a".to_vec()), &mut spare_buffers);
        assert_eq!(begin_send(&mut queue), b"a");
        queue.push(Chunk::Owned(b"b".to_vec()), &mut spare_buffers);
        queue.push(Chunk::Owned(b"c".to_vec()), &mut spare_buffers);
        assert_eq!(queue.chunks.iter().map(|chunk| &chunk[..]).collect::<Vec<_>>(), [&b"a"[..], b"bc"]);
        assert_eq!(spare_buffers.len(), 1);
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]
        #[test]
        fn partial_sends_preserve_order_and_size_limit(
            chunks in prop::collection::vec((prop_oneof![1..50usize, 1..MAX_SEND_BYTES], any::<bool>()), 1..40),
            kernel_takes in 10_000..2 * MAX_SEND_BYTES,
        ) {
            let (mut queue, mut expected, mut sent) = (SendQueue::default(), Vec::new(), Vec::new());
            for (len, shared) in chunks {
                let mut bytes = vec![0; len];
                fastrand::Rng::with_seed(expected.len() as u64).fill(&mut bytes);
                expected.extend_from_slice(&bytes);
                queue.push(if shared { Chunk::Shared(bytes.into()) } else { Chunk::Owned(bytes) }, &mut Vec::new());
            }
            while !queue.is_empty() {
                let in_flight = begin_send(&mut queue);
                prop_assert!((1..=MAX_SEND_BYTES).contains(&in_flight.len()));
                let taken = in_flight.len().min(kernel_takes);
                sent.extend_from_slice(&in_flight[..taken]);
                queue.complete_send(taken, &mut Vec::new());
            }
            prop_assert!(sent == expected);
        }
    }
}
