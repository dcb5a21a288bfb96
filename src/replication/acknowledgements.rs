//! The clients in `WAIT` or `WAITAOF`, and how much of the history is synced to the local AOF.

use std::collections::{BTreeSet, VecDeque};
use std::mem;

use crate::transport::ClientIndex;

const MAX_CHECKPOINTS: usize = 256;
const CHECKPOINT_INTERVAL_MS: u64 = 10;

/// The AOF offset and the replication offset at one moment.
#[derive(Clone, Copy)]
struct Checkpoint {
    log_offset: u64,
    replication_offset: u64,
}

#[derive(Default)]
pub struct Acknowledgements {
    waiters: BTreeSet<ClientIndex>,
    has_progress: bool,
    /// The replicas must be sent `REPLCONF GETACK`.
    is_request_pending: bool,
    /// The replication offset up to which the AOF is synced.
    durable_offset: Option<u64>,
    /// Those that the AOF has not been synced to yet.
    checkpoints: VecDeque<Checkpoint>,
    checkpoint_ms: u64,
}

impl Acknowledgements {
    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    pub fn add_waiter(&mut self, client_index: ClientIndex, requests_acknowledgements: bool) {
        self.waiters.insert(client_index);
        self.is_request_pending |= requests_acknowledgements;
    }

    pub fn remove_waiter(&mut self, client_index: ClientIndex) {
        self.waiters.remove(&client_index);
    }

    pub fn take_pending_request(&mut self) -> bool {
        mem::take(&mut self.is_request_pending)
    }

    pub fn record_progress(&mut self) {
        self.has_progress = true;
    }

    /// The waiters to retry, if there has been progress. One that must go on waiting adds itself again.
    pub fn take_ready_waiters(&mut self) -> BTreeSet<ClientIndex> {
        if mem::take(&mut self.has_progress) { mem::take(&mut self.waiters) } else { BTreeSet::new() }
    }

    pub fn get_durable_offset(&self) -> Option<u64> {
        self.durable_offset
    }

    /// For a new history, in which the recorded offsets mean nothing.
    pub fn reset_durable_offset(&mut self) {
        (self.durable_offset, self.checkpoints) = (None, VecDeque::new());
    }

    /// Within an interval a new checkpoint replaces the previous one, unless that `is_awaited`.
    pub fn add_checkpoint(
        &mut self,
        log_offset: u64,
        replication_offset: u64,
        is_awaited: bool,
        now_ms: u64,
    ) {
        if self.checkpoints.back().map(|last| last.replication_offset).or(self.durable_offset)
            != Some(replication_offset)
        {
            if self.checkpoints.len() >= MAX_CHECKPOINTS
                || now_ms < self.checkpoint_ms + CHECKPOINT_INTERVAL_MS
            {
                self.checkpoints.pop_back();
            } else {
                self.checkpoint_ms = now_ms;
            }
            self.checkpoints.push_back(Checkpoint { log_offset, replication_offset });
        }
        if is_awaited {
            self.checkpoint_ms = 0;
        }
    }

    pub fn record_log_sync(&mut self, synced_log_offset: u64) {
        while let Some(checkpoint) =
            self.checkpoints.pop_front_if(|first| first.log_offset <= synced_log_offset)
        {
            (self.durable_offset, self.has_progress) = (Some(checkpoint.replication_offset), true);
        }
    }
}
