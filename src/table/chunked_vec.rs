//! A vector stored in chunks.

use std::ops::{Index, IndexMut};

use crate::sys::block_relocator::BlockRelocator;

const CHUNK_LEN: usize = 1024;

/// A vector that copies at most one small chunk when it grows.
#[derive(Clone, Debug)]
pub struct ChunkedVec<T> {
    chunks: Vec<Vec<T>>,
    len: usize,
}

impl<T> Default for ChunkedVec<T> {
    fn default() -> Self {
        Self { chunks: Vec::new(), len: 0 }
    }
}

impl<T> ChunkedVec<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn push(&mut self, item: T) {
        if self.len.is_multiple_of(CHUNK_LEN) {
            self.chunks.reserve_exact(1);
            self.chunks.push(vec![item]);
        } else {
            self.chunks[self.len / CHUNK_LEN].push(item);
        }
        self.len += 1;
    }

    pub fn pop(&mut self) -> Option<T> {
        let item = self.chunks.last_mut()?.pop();
        self.chunks.pop_if(|chunk| chunk.is_empty());
        self.len -= 1;
        item
    }

    /// Defragments the chunk list and the first chunk, which are all the allocations of a short vector.
    pub fn defragment_blocks(&mut self, relocator: &mut BlockRelocator) {
        relocator.visit_vec(&mut self.chunks);
        self.chunks.iter_mut().take(1).for_each(|chunk| relocator.visit_vec(chunk));
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.chunks.iter().flatten()
    }
}

impl<T> Index<usize> for ChunkedVec<T> {
    type Output = T;

    #[inline]
    fn index(&self, index: usize) -> &T {
        &self.chunks[index / CHUNK_LEN][index % CHUNK_LEN]
    }
}

impl<T> IndexMut<usize> for ChunkedVec<T> {
    #[inline]
    fn index_mut(&mut self, index: usize) -> &mut T {
        &mut self.chunks[index / CHUNK_LEN][index % CHUNK_LEN]
    }
}
