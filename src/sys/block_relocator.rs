//! Relocates blocks out of the allocator's sparse pages, so that those pages can be returned to the kernel.
//!
//! The allocator cannot safely report how full a page is. The owner of the blocks therefore visits them all twice: a
//! counting pass totals the bytes in each page, and a second pass moves blocks into the free space of other pages.

use std::collections::VecDeque;

use super::alloc::round_to_size_class;

/// The allocator's two kinds of shared page: the largest block in each, and its size as a power of two.
const PAGE_CLASSES: [(usize, u32); 2] = [(10 * 1024, 16), (80 * 1024, 19)];
/// A page with no free block is at least 15/16 full, so it never counts as sparse.
const SPARSE_SIXTEENTHS: usize = 13;
/// Copying this much takes some tens of microseconds. Each block is charged a fixed overhead as well as its size.
const STEP_BYTES: usize = 128 * 1024;
const BLOCK_OVERHEAD_BYTES: usize = 256;

pub struct BlockRelocator {
    /// The bytes counted in each page, indexed by address. Pages whose indices collide only appear fuller.
    page_used_bytes: Vec<u32>,
    pub is_moving: bool,
    pub moved_bytes: usize,
    step_bytes: usize,
    /// How many blocks this attempt at the step has visited, and how many any attempt has processed.
    visited_count: usize,
    processed_count: usize,
}

impl BlockRelocator {
    pub fn new(resident_bytes: usize) -> Self {
        let counter_count = (resident_bytes >> PAGE_CLASSES[0].1).next_power_of_two() * 8;
        Self {
            page_used_bytes: vec![0; counter_count],
            is_moving: false,
            moved_bytes: 0,
            step_bytes: 0,
            visited_count: 0,
            processed_count: 0,
        }
    }

    /// Returns false if the step exceeded its budget. It must then be repeated, and resumes where it stopped.
    pub fn end_step(&mut self) -> bool {
        let is_done = self.visited_count <= self.processed_count;
        (self.step_bytes, self.visited_count) = (0, 0);
        self.processed_count = if is_done { 0 } else { self.processed_count };
        is_done
    }

    /// The byte counter of a block's page, and the minimum value at which the page is dense.
    fn get_page_counter(&mut self, address: usize, bytes: usize) -> Option<(&mut u32, usize)> {
        let (_, bits) = PAGE_CLASSES
            .iter()
            .find(|(max_block_bytes, _)| bytes <= *max_block_bytes)
            .filter(|_| bytes > 0)?;
        let index = (address >> bits << (bits - PAGE_CLASSES[0].1)) & (self.page_used_bytes.len() - 1);
        Some((&mut self.page_used_bytes[index], SPARSE_SIXTEENTHS << (bits - 4)))
    }

    /// Visits a block. If the block must move, `copy` replaces it and returns the new address.
    #[inline]
    pub fn visit_block(&mut self, address: usize, bytes: usize, copy: impl FnOnce() -> usize) {
        self.visited_count += 1;
        if self.visited_count <= self.processed_count || self.step_bytes >= STEP_BYTES {
            return;
        }
        self.processed_count = self.visited_count;
        let (is_moving, size) = (self.is_moving, round_to_size_class(bytes) as u32);
        let Some((used_bytes, min_dense_bytes)) = self.get_page_counter(address, bytes) else { return };
        if !is_moving {
            *used_bytes = used_bytes.saturating_add(size);
        } else if (*used_bytes as usize) < min_dense_bytes {
            *used_bytes = used_bytes.saturating_sub(size);
            self.get_page_counter(copy(), bytes)
                .into_iter()
                .for_each(|(used_bytes, _)| *used_bytes = used_bytes.saturating_add(size));
            self.moved_bytes += bytes;
            self.step_bytes += bytes + BLOCK_OVERHEAD_BYTES;
        }
    }

    /// Preserves the capacity of `items`.
    #[inline]
    pub fn visit_vec<T>(&mut self, items: &mut Vec<T>) {
        self.visit_block(items.as_ptr().addr(), items.capacity() * size_of::<T>(), || {
            let mut copy = Vec::with_capacity(items.capacity());
            copy.append(items);
            *items = copy;
            items.as_ptr().addr()
        });
    }

    pub fn visit_slice<T>(&mut self, items: &mut Box<[T]>) {
        let mut vec = std::mem::take(items).into_vec();
        self.visit_vec(&mut vec);
        *items = vec.into_boxed_slice();
    }

    pub fn visit_deque<T>(&mut self, items: &mut VecDeque<T>) {
        let mut vec = Vec::from(std::mem::take(items));
        self.visit_vec(&mut vec);
        *items = vec.into();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn blocks_in_sparse_pages_are_compacted() {
        let mut blocks: Vec<_> = (0..20_000).map(|number| vec![number as u8; 3000]).collect();
        blocks.retain(|block| block[0] % 8 == 0);
        let count_pages = |blocks: &[Vec<u8>]| {
            blocks.iter().map(|block| block.as_ptr().addr() >> 16).collect::<HashSet<_>>().len()
        };
        let (initial_page_count, contents, mut relocator) =
            (count_pages(&blocks), blocks.clone(), BlockRelocator::new(1 << 30));
        for is_moving in [false, true] {
            relocator.is_moving = is_moving;
            loop {
                blocks.iter_mut().for_each(|block| relocator.visit_vec(block));
                if relocator.end_step() {
                    break;
                }
            }
        }
        assert!(relocator.moved_bytes <= blocks.len() * 3000, "a block was moved twice");
        assert!(count_pages(&blocks) < initial_page_count / 3 && blocks == contents);
    }
}
