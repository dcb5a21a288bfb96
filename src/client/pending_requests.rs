//! Requests that a client has sent and that could not run on arrival. They are copies, so they pin no shared buffer.

use std::collections::VecDeque;
use std::ops::Range;

use crate::resp::Batch;

/// Batches are small, so that memory is released as the requests run.
const MAX_BATCH_LEN: usize = 1024;
const BATCH_OVERHEAD_BYTES: usize = 256;
/// The requests of one batch share an arrival time, so they must arrive within this interval.
const MAX_BATCH_SPAN_NS: u64 = 1_000_000;

#[derive(Default)]
pub struct PendingRequests {
    batches: VecDeque<PendingBatch>,
    size_bytes: usize,
    overhead_bytes: usize,
}

#[derive(Default)]
pub struct PendingBatch {
    pub batch: Batch,
    /// The index of the first request that has not run.
    pub next_index: usize,
    pub arrived_ns: u64,
    size_bytes: usize,
}

impl PendingRequests {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn len(&self) -> usize {
        self.batches.iter().map(|pending| pending.batch.len() - pending.next_index).sum()
    }

    #[inline]
    pub fn get_size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Its memory beyond [`get_size_bytes`](Self::get_size_bytes).
    #[inline]
    pub fn get_overhead_bytes(&self) -> usize {
        self.overhead_bytes
    }

    pub fn extend(&mut self, source: &Batch, indices: Range<usize>, arrived_ns: u64) {
        let is_sealed = |last: &PendingBatch| {
            last.batch.len() >= MAX_BATCH_LEN
                || last.next_index > 0
                || arrived_ns > last.arrived_ns + MAX_BATCH_SPAN_NS
        };
        for request in indices.map(|index| source.get(index)) {
            if self.batches.back().is_none_or(is_sealed) {
                self.batches.push_back(PendingBatch {
                    arrived_ns,
                    size_bytes: BATCH_OVERHEAD_BYTES,
                    ..Default::default()
                });
                self.size_bytes += BATCH_OVERHEAD_BYTES;
            }
            let last = self.batches.back_mut().expect("a batch was just ensured");
            self.overhead_bytes -= last.batch.get_overhead_bytes();
            last.batch.push(request);
            self.overhead_bytes += last.batch.get_overhead_bytes();
            let request_bytes = request.get_size_bytes();
            last.size_bytes += request_bytes;
            self.size_bytes += request_bytes;
        }
    }

    pub fn push_batch(&mut self, batch: Batch, arrived_ns: u64) {
        let size_bytes = batch.get_size_bytes();
        self.size_bytes += size_bytes;
        self.overhead_bytes += batch.get_overhead_bytes();
        self.batches.push_back(PendingBatch { batch, next_index: 0, arrived_ns, size_bytes });
    }

    pub fn take_first(&mut self) -> Option<PendingBatch> {
        let first = self.batches.pop_front()?;
        self.size_bytes -= first.size_bytes;
        self.overhead_bytes -= first.batch.get_overhead_bytes();
        Some(first)
    }

    /// Restores the result of [`take_first`](Self::take_first), unless all its requests have run.
    pub fn restore_first(&mut self, first: PendingBatch) {
        if first.next_index < first.batch.len() {
            self.size_bytes += first.size_bytes;
            self.overhead_bytes += first.batch.get_overhead_bytes();
            self.batches.push_front(first);
        } else if self.batches.is_empty() {
            self.batches = VecDeque::new();
        }
    }
}
