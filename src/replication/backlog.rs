//! The latest part of the replication stream. All replicas are served from this one copy.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;

use crate::resp::{BufferPool, Chunk};

/// Shorter chunks are merged into blocks of this size. Longer chunks are stored without a copy.
const BLOCK_BYTES: usize = 16 * 1024;

pub struct Backlog {
    /// Each block with its start offset.
    blocks: VecDeque<(u64, Bytes)>,
    tail: Vec<u8>,
    tail_offset: u64,
}

impl Backlog {
    pub fn with_start_offset(offset: u64) -> Self {
        Self { blocks: VecDeque::new(), tail: Vec::new(), tail_offset: offset }
    }

    pub fn get_start_offset(&self) -> u64 {
        self.blocks.front().map_or(self.tail_offset, |(offset, _)| *offset)
    }

    pub fn get_size_bytes(&self) -> usize {
        (self.tail_offset - self.get_start_offset()) as usize + self.tail.len()
    }

    /// Returns the same bytes, for the AOF.
    pub fn append_chunk(&mut self, chunk: Chunk) -> Chunk {
        if self.tail.len() + chunk.len() > BLOCK_BYTES && !self.tail.is_empty() {
            let mut tail = mem::take(&mut self.tail);
            tail.shrink_to_fit();
            self.push_block(tail.into());
        }
        if chunk.len() < BLOCK_BYTES {
            self.tail.reserve_exact(BLOCK_BYTES - self.tail.len());
            self.tail.extend_from_slice(&chunk);
            return chunk;
        }
        let block = match chunk {
            Chunk::Owned(bytes) => Bytes::from(bytes),
            Chunk::Shared(bytes) => bytes,
        };
        self.push_block(block.clone());
        Chunk::Shared(block)
    }

    fn push_block(&mut self, block: Bytes) {
        let offset = self.tail_offset;
        self.tail_offset += block.len() as u64;
        self.blocks.push_back((offset, block));
    }

    /// Returns at least one byte and at most about `max_bytes`, starting at `offset`, which must be in the backlog.
    pub fn read_chunk(&self, offset: u64, max_bytes: usize, pool: &mut BufferPool) -> Chunk {
        if let Some(tail_index) = offset.checked_sub(self.tail_offset) {
            let mut copy = pool.take();
            copy.extend_from_slice(&self.tail[tail_index as usize..]);
            return Chunk::Owned(copy);
        }
        let (start, block) = &self.blocks[self.blocks.partition_point(|(start, _)| *start <= offset) - 1];
        let skipped_bytes = (offset - start) as usize;
        Chunk::Shared(block.slice(skipped_bytes..block.len().min(skipped_bytes + max_bytes)))
    }

    /// Removes the blocks that end at or before `offset`.
    pub fn trim_before(&mut self, offset: u64) -> impl ExactSizeIterator<Item = (u64, Bytes)> {
        let count = self.blocks.partition_point(|(start, block)| start + block.len() as u64 <= offset);
        self.blocks.drain(..count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retained_bytes_are_readable_from_any_offset() {
        const START: u64 = 1000;
        let (mut rng, mut backlog, mut stream) =
            (fastrand::Rng::with_seed(9), Backlog::with_start_offset(START), vec![]);
        for _ in 0..400 {
            let mut bytes =
                vec![0; *rng.choice(&[1, 50, 5000, BLOCK_BYTES - 1, BLOCK_BYTES, 70_000]).unwrap()];
            rng.fill(&mut bytes);
            stream.extend_from_slice(&bytes);
            assert_eq!(*backlog.append_chunk(Chunk::Owned(bytes.clone())), bytes);
            let end = START + stream.len() as u64;
            let retained_offset = end.saturating_sub(100_000).max(START);
            drop(backlog.trim_before(retained_offset));
            assert!(
                backlog.get_start_offset() <= retained_offset
                    && retained_offset - backlog.get_start_offset() < 70_000
            );
            assert_eq!(backlog.get_size_bytes() as u64, end - backlog.get_start_offset());
            let (read_offset, mut read) = (rng.u64(backlog.get_start_offset()..=end), Vec::new());
            while read_offset + (read.len() as u64) < end {
                read.extend_from_slice(&backlog.read_chunk(
                    read_offset + read.len() as u64,
                    9000,
                    &mut BufferPool::default(),
                ));
            }
            assert!(read == stream[(read_offset - START) as usize..]);
        }
    }
}
