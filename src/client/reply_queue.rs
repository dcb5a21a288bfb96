//! A client's output, in order, from the handlers to the network.
//!
//! A barrier holds back all output from its position on. Output that depends on a write that is not durable waits behind
//! an AOF offset. If the AOF fails, the write has still been applied, so the output waits until the AOF recovers.

use std::collections::VecDeque;

use crate::resp::{BufferPosition, Chunk, ReplyBuffer, ReservationId};

/// The network copies a chunk up to this size into the previous one, and recycles its buffer.
const MERGED_CHUNK_BYTES: usize = 16 * 1024;

pub enum ReplyBarrier {
    /// A job, or a snapshot, inserts the reply here.
    Job(BufferPosition),
    /// The reply that starts here waits for the freer.
    Freer(BufferPosition),
    /// The reply that starts `reply_offset` bytes into the buffer waits until the AOF is durable up to `log_offset`.
    LogOffset { reply_offset: usize, log_offset: u64 },
}

/// `position` counts all bytes that have ever left the buffer.
struct LogBarrier {
    position: usize,
    log_offset: u64,
}

#[derive(Default)]
pub struct ReplyQueue {
    pub buffer: ReplyBuffer,
    job_reservation: Option<ReservationId>,
    freer_reservation: Option<ReservationId>,
    log_barriers: VecDeque<LogBarrier>,
    /// Chunks that have left the buffer, and wait behind a log barrier.
    held_chunks: VecDeque<Chunk>,
    /// The positions of the first held byte, and of the first byte in the buffer.
    held_position: usize,
    buffer_position: usize,
    /// The output that has left the buffer and has not been sent, and an estimate of its memory.
    in_flight_bytes: usize,
    in_flight_allocated_bytes: usize,
    /// An upper bound on the part of the unsent output that is pushes.
    push_bytes: usize,
}

impl ReplyQueue {
    #[inline]
    pub fn get_unsent_bytes(&self) -> usize {
        self.in_flight_bytes + self.buffer.get_size_bytes()
    }

    #[inline]
    pub fn get_in_flight_bytes(&self) -> usize {
        self.in_flight_bytes
    }

    #[inline]
    pub fn get_in_flight_allocated_bytes(&self) -> usize {
        self.in_flight_allocated_bytes
    }

    #[inline]
    pub fn get_push_bytes(&self) -> usize {
        self.push_bytes
    }

    /// Calls `write` to append a push.
    #[inline]
    pub fn append_push(&mut self, write: impl FnOnce(&mut ReplyBuffer)) {
        let previous_bytes = self.buffer.get_size_bytes();
        write(&mut self.buffer);
        self.push_bytes += self.buffer.get_size_bytes() - previous_bytes;
    }

    #[inline]
    pub fn add_barrier(&mut self, barrier: ReplyBarrier) {
        match barrier {
            ReplyBarrier::Job(position) => self.job_reservation = Some(self.buffer.reserve_reply(position)),
            ReplyBarrier::Freer(position) => {
                self.freer_reservation = Some(self.buffer.reserve_reply(position))
            }
            ReplyBarrier::LogOffset { reply_offset, log_offset } => {
                let position = self.buffer_position + reply_offset;
                match self.log_barriers.back_mut() {
                    // The replies of one iteration leave the buffer together, so their barriers merge.
                    Some(last) if last.position >= self.buffer_position => {
                        (last.position, last.log_offset) =
                            (last.position.min(position), last.log_offset.max(log_offset));
                    }
                    _ => self.log_barriers.push_back(LogBarrier { position, log_offset }),
                }
            }
        }
    }

    /// Holds what is written from now on until the AOF is durable up to `log_offset`.
    pub fn hold_further_output(&mut self, log_offset: u64) {
        self.add_barrier(ReplyBarrier::LogOffset { reply_offset: self.buffer.get_size_bytes(), log_offset });
    }

    /// Inserts `reply` at the job barrier. Returns its offset in the buffer.
    pub(super) fn release_job_barrier(&mut self, reply: ReplyBuffer) -> usize {
        let reservation = self.job_reservation.take().expect("the client waits for a job");
        let reply_offset = self.buffer.count_bytes_before(reservation);
        self.buffer.fill_reservation(reservation, reply);
        reply_offset
    }

    pub fn release_freer_barrier(&mut self) {
        let reservation = self.freer_reservation.take().expect("the client waits for the freer");
        self.buffer.fill_reservation(reservation, ReplyBuffer::default());
    }

    #[inline]
    pub fn has_log_barrier(&self) -> bool {
        !self.log_barriers.is_empty()
    }

    /// Whether output that is complete, or that a job or the freer will complete, has yet to reach the network.
    #[inline]
    pub fn is_holding_output(&self) -> bool {
        !self.held_chunks.is_empty() || self.job_reservation.is_some() || self.freer_reservation.is_some()
    }

    /// Passes each chunk that no barrier holds to `send`. Without `can_send`, it drops them.
    #[inline]
    pub(super) fn send_chunks(
        &mut self,
        get_durable_offset: impl FnOnce() -> u64,
        can_send: bool,
        mut send: impl FnMut(Chunk),
    ) {
        let mut send = |chunk: Chunk| {
            if can_send && !chunk.is_empty() {
                send(chunk);
            }
        };
        let is_held = self.has_log_barrier();
        while let Some(chunk) = self.buffer.take_chunk() {
            self.buffer_position += chunk.len();
            if can_send {
                let is_merged = self.in_flight_bytes > 0 && chunk.len() <= MERGED_CHUNK_BYTES;
                self.in_flight_allocated_bytes +=
                    chunk.get_allocated_bytes().min(if is_merged { 2 * chunk.len() } else { usize::MAX });
                self.in_flight_bytes += chunk.len();
            }
            if is_held {
                self.held_chunks.push_back(chunk);
            } else {
                self.held_position = self.buffer_position;
                send(chunk);
            }
        }
        if is_held {
            self.release_durable_chunks(get_durable_offset(), send);
        }
    }

    #[inline(never)]
    fn release_durable_chunks(&mut self, durable_offset: u64, mut send: impl FnMut(Chunk)) {
        while self.log_barriers.pop_front_if(|barrier| barrier.log_offset <= durable_offset).is_some() {}
        let limit = self.log_barriers.front().map_or(usize::MAX, |barrier| barrier.position);
        while let Some(chunk) =
            self.held_chunks.pop_front_if(|chunk| self.held_position + chunk.len() <= limit)
        {
            self.held_position += chunk.len();
            send(chunk);
        }
    }

    /// The network reports bytes and not chunks, so their memory is released in proportion.
    #[inline]
    pub(super) fn record_sent(&mut self, sent_bytes: usize) {
        let remaining_bytes = self.in_flight_bytes.saturating_sub(sent_bytes);
        self.in_flight_allocated_bytes = match remaining_bytes {
            0 => 0,
            _ => {
                (self.in_flight_allocated_bytes as u128 * remaining_bytes as u128
                    / self.in_flight_bytes as u128) as usize
            }
        };
        self.in_flight_bytes = remaining_bytes;
        self.push_bytes = self.push_bytes.min(self.get_unsent_bytes());
    }

    /// After a socket error nothing is sent, though the network holds the memory until the connection is aborted.
    pub fn abandon_in_flight(&mut self) {
        self.in_flight_bytes = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take_sendable(queue: &mut ReplyQueue, durable_offset: u64) -> String {
        let mut bytes = Vec::new();
        queue.send_chunks(|| durable_offset, true, |chunk| bytes.extend_from_slice(&chunk));
        String::from_utf8(bytes).unwrap()
    }

    fn append_write(queue: &mut ReplyQueue, reply: &str, log_offset: u64) {
        queue.hold_further_output(log_offset);
        queue.buffer.write_raw(reply.as_bytes());
    }

    #[test]
    fn output_waits_behind_each_kind_of_barrier_in_order() {
        let mut queue = ReplyQueue::default();
        append_write(&mut queue, "a", 10);
        append_write(&mut queue, "b", 20);
        assert_eq!(take_sendable(&mut queue, 10), "");
        append_write(&mut queue, "c", 30);
        queue.add_barrier(ReplyBarrier::Job(queue.buffer.get_position()));
        queue.append_push(|buffer| buffer.write_raw(b"e"));
        assert_eq!([20, 30].map(|offset| take_sendable(&mut queue, offset)), ["ab", "c"]);

        let mut reply = ReplyBuffer::default();
        reply.write_raw(b"d");
        let reply_offset = queue.release_job_barrier(reply);
        queue.add_barrier(ReplyBarrier::LogOffset { reply_offset, log_offset: 40 });
        assert_eq!([30, 40].map(|offset| take_sendable(&mut queue, offset)), ["", "de"]);
        assert!(!queue.is_holding_output() && !queue.has_log_barrier());
    }
}
