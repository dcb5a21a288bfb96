//! The memory of clients' buffers. It is not data, so it has its own limit, `maxmemory-clients`, and evicts no key.
//!
//! | Total | Action |
//! |---|---|
//! | Up to the limit | A client runs until 1 MiB of large replies is unsent. Small replies are all buffered |
//! | Above it | A client runs only while its unsent output is below a small share of the limit |
//! | Above twice the limit | The largest consumers are not read from, and after one second they are disconnected |

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::mem;

use super::{Client, ClientTable};
use crate::config::Config;
use crate::resp::CHUNK_BYTES;
use crate::transport::{CLOSE_TIMEOUT, ConnectionId, Inbound, NetworkSettings, Outbound};

const MAX_UNSENT_BYTES: usize = 1 << 20;
/// Buffering a reply of this size costs little more than buffering its request.
const SMALL_REPLY_BYTES: usize = 1024;
/// Above the limit, all clients together may add this fraction of it.
const SHARE_DIVISOR: usize = 8;
const EVICTION_DELAY_MS: u64 = 1000;
const CHECK_INTERVAL_MS: u64 = 100;
/// An upper estimate of how long the network takes to drop the output of an aborted connection.
const ABORT_DELAY_MS: u64 = 100;

#[derive(Clone, Copy, Default)]
struct BufferBytes {
    allocated: usize,
    /// The same, plus the values that unsent replies share with the keyspace and keep alive.
    retained: usize,
}

/// One client's accounting.
#[derive(Default)]
pub(super) struct MemoryUsage {
    /// Its part of [`ClientMemory::total`].
    counted: BufferBytes,
    /// The part of its unsent output that does not count towards [`MAX_UNSENT_BYTES`].
    small_reply_bytes: usize,
    is_throttled: bool,
}

impl MemoryUsage {
    pub fn get_retained_bytes(&self) -> usize {
        self.counted.retained
    }

    #[inline]
    pub fn release_small_replies(&mut self, sent_bytes: usize) {
        self.small_reply_bytes = self.small_reply_bytes.saturating_sub(sent_bytes);
    }
}

impl Client {
    #[inline]
    pub fn record_replies(&mut self, reply_count: usize, size_bytes: usize) {
        self.memory.small_reply_bytes += size_bytes.min(reply_count * SMALL_REPLY_BYTES);
    }

    #[inline]
    fn get_queued_request_bytes(&self) -> usize {
        let transaction = self.transaction.as_ref();
        let transaction_bytes =
            transaction.map_or(0, |queued| queued.get_size_bytes() + queued.requests.get_overhead_bytes());
        self.pending_requests.get_size_bytes()
            + self.pending_requests.get_overhead_bytes()
            + transaction_bytes
    }

    fn is_exempt_from_memory_limit(&self) -> bool {
        self.is_replication_link() || self.labels.no_evict
    }
}

#[derive(Default)]
pub struct ClientMemory {
    limit_bytes: usize,
    total: BufferBytes,
    /// The memory of the batches that the network delivers requests in.
    inbound_bytes: usize,
    /// The clients that the limit has stopped. No event of their own may come to restart them.
    throttled: Vec<ConnectionId>,
    is_throttling_reported: bool,
    /// While the total is above twice the limit: the monotonic time at which clients are next disconnected.
    eviction_due_ms: Option<u64>,
    /// Output that the network still holds for closed clients: the time by which it is freed, and its size.
    closed_outputs: VecDeque<(u64, usize)>,
    closed_bytes: usize,
}

impl ClientMemory {
    pub fn set_limit(&mut self, limit_bytes: Option<usize>) {
        self.limit_bytes = limit_bytes.unwrap_or(usize::MAX);
    }

    /// Call this after a client's buffers have changed.
    #[inline]
    pub fn update_usage(&mut self, client: &mut Client) {
        let (replies, request_bytes) = (&client.replies, client.get_queued_request_bytes());
        let output_bytes = replies.get_in_flight_allocated_bytes() + replies.buffer.get_allocated_bytes();
        let retained =
            request_bytes + output_bytes.max(replies.get_unsent_bytes()) + client.partial_request_bytes;
        // The replication backlog accounts for the output of replication links.
        let is_counted = !client.is_replication_link();
        let usage = if is_counted {
            BufferBytes { allocated: request_bytes + output_bytes, retained }
        } else {
            BufferBytes::default()
        };
        self.replace_usage(client, usage);
    }

    #[inline]
    fn replace_usage(&mut self, client: &mut Client, usage: BufferBytes) {
        let previous = mem::replace(&mut client.memory.counted, usage);
        self.total.allocated = self.total.allocated + usage.allocated - previous.allocated;
        self.total.retained = self.total.retained + usage.retained - previous.retained;
    }

    #[inline]
    pub fn update_inbound(&mut self, inbound: &mut Inbound) {
        self.remove_inbound(inbound);
        inbound.accounted_bytes = inbound.get_allocated_bytes();
        self.inbound_bytes += inbound.accounted_bytes;
    }

    /// Tells the network when the first client is throttled, and when the last one no longer is.
    #[inline]
    pub fn report_throttling(&mut self, config: &Config, outbound: &mut Outbound) {
        let has_throttled_clients = !self.throttled.is_empty();
        let has_changed =
            mem::replace(&mut self.is_throttling_reported, has_throttled_clients) != has_throttled_clients;
        if has_changed || outbound.settings.is_some() {
            outbound.settings = Some(NetworkSettings { has_throttled_clients, ..config.into() });
        }
    }

    /// Call this before `inbound` is dropped.
    #[inline]
    pub fn remove_inbound(&mut self, inbound: &Inbound) {
        self.inbound_bytes -= inbound.accounted_bytes;
    }

    /// The network frees the client's in-flight output without a report, so that gets an allowance for a time.
    pub fn remove_client(&mut self, client: &mut Client, is_output_sent: bool, now_ms: u64) {
        self.replace_usage(client, BufferBytes::default());
        let size_bytes = client.replies.get_in_flight_allocated_bytes();
        // A short reply is sent at once, and an allowance for each would add up under connection churn.
        if size_bytes > if is_output_sent { CHUNK_BYTES } else { 0 } {
            let freed_by_ms =
                now_ms + if is_output_sent { CLOSE_TIMEOUT.as_millis() as u64 } else { ABORT_DELAY_MS };
            let index = self.closed_outputs.partition_point(|(other_ms, _)| *other_ms <= freed_by_ms);
            self.closed_outputs.insert(index, (freed_by_ms, size_bytes));
            self.closed_bytes += size_bytes;
        }
    }

    pub fn get_retained_bytes(&self) -> usize {
        self.total.retained
    }

    /// The memory that must not count towards `maxmemory`. A shared value may or may not still be in the keyspace, and
    /// a closed client's output may be gone, so the allowance for those two stops at twice the limit.
    pub fn get_uncounted_bytes(&self) -> usize {
        let uncertain_bytes = self.total.retained - self.total.allocated + self.closed_bytes;
        self.total.allocated + self.inbound_bytes + uncertain_bytes.min(self.limit_bytes.saturating_mul(2))
    }

    #[inline]
    fn is_over_limit(&self) -> bool {
        self.total.retained > self.limit_bytes
    }

    fn is_overloaded(&self) -> bool {
        self.total.retained / 2 > self.limit_bytes
    }

    fn get_share_bytes(&self, client_count: usize) -> usize {
        (self.limit_bytes / SHARE_DIVISOR / client_count.max(1)).clamp(1, MAX_UNSENT_BYTES)
    }

    /// The size of unsent output at which the client's commands stop running.
    #[inline]
    pub fn get_output_window(&self, client: &Client, client_count: usize) -> usize {
        if self.is_over_limit() && !client.is_exempt_from_memory_limit() {
            self.get_share_bytes(client_count)
        } else {
            MAX_UNSENT_BYTES + client.memory.small_reply_bytes
        }
    }

    /// Call this after flushing a client. Returns whether receiving from it must stop.
    #[inline]
    pub fn throttle_client(&mut self, client: &mut Client, client_count: usize) -> bool {
        if !self.is_over_limit() {
            return false;
        }
        let request_bytes = client.get_queued_request_bytes();
        if request_bytes > 0 && !mem::replace(&mut client.memory.is_throttled, true) {
            self.throttled.push(client.connection);
        }
        self.is_overloaded()
            && request_bytes > self.get_share_bytes(client_count)
            && !client.is_exempt_from_memory_limit()
    }

    /// Restarts or disconnects clients as the total requires. Returns how many it disconnected.
    pub fn enforce_limit(&mut self, clients: &mut ClientTable, now_ms: u64) -> u64 {
        while let Some((_, size_bytes)) =
            self.closed_outputs.pop_front_if(|(freed_by_ms, _)| *freed_by_ms <= now_ms)
        {
            self.closed_bytes -= size_bytes;
        }
        if self.is_overloaded() {
            let due_ms = self.eviction_due_ms.get_or_insert(now_ms + EVICTION_DELAY_MS);
            if now_ms >= *due_ms {
                *due_ms = now_ms + CHECK_INTERVAL_MS;
                return self.evict_clients(clients, now_ms);
            }
        } else if self.eviction_due_ms.take().is_some()
            || self.total.retained <= self.limit_bytes - self.limit_bytes / SHARE_DIVISOR
        {
            for connection in self.throttled.drain(..) {
                if let Some(index) = clients.find_by_connection(connection) {
                    clients.mark_dirty(index).memory.is_throttled = false;
                }
            }
        }
        0
    }

    /// The monotonic time at which [`enforce_limit`](Self::enforce_limit) next has work.
    pub fn get_next_check_ms(&self) -> Option<u64> {
        self.eviction_due_ms
            .into_iter()
            .chain(self.closed_outputs.front().map(|(freed_by_ms, _)| *freed_by_ms))
            .min()
    }

    /// Disconnects the largest consumers until the rest fit. A client that is transferring one large value is spared.
    fn evict_clients(&self, clients: &mut ClientTable, now_ms: u64) -> u64 {
        let share_bytes = self.get_share_bytes(clients.len());
        let mut candidates = clients.find_all(|client| {
            let is_transferring = now_ms - client.active_ms < EVICTION_DELAY_MS
                && client.replies.get_push_bytes() <= share_bytes;
            client.memory.get_retained_bytes() > share_bytes && !is_transferring && !client.labels.no_evict
        });
        candidates.sort_by_key(|&index| Reverse(clients[index].memory.get_retained_bytes()));
        let (mut excess_bytes, mut evicted_count) = (self.total.retained - self.limit_bytes, 0);
        for index in candidates {
            if excess_bytes == 0 {
                break;
            }
            excess_bytes = excess_bytes.saturating_sub(clients[index].memory.get_retained_bytes());
            evicted_count += 1;
            clients.abort_client(index, "it is among the largest consumers of maxmemory-clients");
        }
        evicted_count
    }
}
