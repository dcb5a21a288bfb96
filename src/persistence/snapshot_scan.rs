//! Scans the keyspace for the running snapshot, in slices, and applies back-pressure from the saver thread.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crossbeam_channel::Sender;

use super::Snapshots;
use crate::background::Workers;
use crate::keyspace::{CaptureBatch, Database, Keyspace};
use crate::storage::{SnapshotBacklog, SnapshotChunk};
use crate::sys::cached_clock::CachedClock;

const SLICE_NS: u64 = 100_000;
/// The scan pauses after each slice until no key has been accessed for this long.
const IDLE_THRESHOLD_NS: u64 = 100_000_000;
const MAX_STEPS_PER_SLICE: usize = 16;
const CHUNK_BYTES: usize = 256 * 1024;
/// The scan pauses while the saver has this much to write.
const MAX_BACKLOG_BYTES: usize = 4 << 20;
/// Writers wait once their copies before write amount to this.
const MAX_COPIED_BYTES: usize = 16 << 20;

pub(super) struct SnapshotScan {
    /// `None` once everything has been sent.
    sender: Option<Sender<SnapshotChunk>>,
    backlog: Arc<SnapshotBacklog>,
    /// The pause after a slice while clients are active.
    pause_ns: u64,
    /// The total of key reads and changes, and when that last increased.
    access_count: u64,
    accessed_ns: Option<u64>,
    resume_ns: u64,
}

fn count_accesses(keyspace: &Keyspace, change_count: u64) -> u64 {
    change_count + keyspace.stats.hits + keyspace.stats.misses
}

/// On the saver a large value would be held for as long as the disk takes, and its writers would wait for that.
fn encode_on_worker(
    value: CaptureBatch,
    sender: &Sender<SnapshotChunk>,
    backlog: &SnapshotBacklog,
    workers: &Workers,
) {
    let sender = sender.clone();
    backlog.add_batch(&value);
    workers.submit(move || drop(sender.send(SnapshotChunk::encode_large_value(value))));
}

impl SnapshotScan {
    pub fn new(
        sender: Sender<SnapshotChunk>,
        backlog: Arc<SnapshotBacklog>,
        is_full_sync: bool,
        keyspace: &Keyspace,
        change_count: u64,
    ) -> Self {
        // All that is written during a full sync must be buffered for the replicas, so that gets more of the core.
        let pause_ns = if is_full_sync { SLICE_NS } else { 9 * SLICE_NS };
        let access_count = count_accesses(keyspace, change_count);
        Self { sender: Some(sender), backlog, pause_ns, access_count, accessed_ns: None, resume_ns: 0 }
    }
}

impl Snapshots {
    fn get_backlog(&self) -> Option<&SnapshotBacklog> {
        Some(&self.running.as_ref()?.scan.backlog)
    }

    /// Returns the monotonic time of the next slice, unless the saver or the network will wake the core for it.
    pub fn run_slice(
        &mut self,
        keyspace: &mut Keyspace,
        workers: &Workers,
        clock: &mut CachedClock,
        change_count: u64,
        is_replica_behind: bool,
    ) -> Option<u64> {
        let scan = &mut self.running.as_mut()?.scan;
        let (sender, backlog) = (scan.sender.clone()?, &scan.backlog);
        for value in mem::take(&mut keyspace.capture.urgent) {
            encode_on_worker(value, &sender, backlog, workers);
        }
        if clock.get_monotonic_ns() < scan.resume_ns {
            return Some(scan.resume_ns);
        }
        let has_capacity = || backlog.size_bytes.load(Relaxed) < MAX_BACKLOG_BYTES && !is_replica_behind;
        let (end_ns, mut has_more) = (clock.read_monotonic_ns() + SLICE_NS, true);
        for _ in 0..MAX_STEPS_PER_SLICE {
            if !has_capacity() || clock.read_monotonic_ns() >= end_ns {
                break;
            }
            match keyspace.capture.large.pop_front() {
                Some(value) => encode_on_worker(value, &sender, backlog, workers),
                None => has_more = keyspace.continue_snapshot(),
            }
            if !has_more || keyspace.capture.ordinary.size_bytes >= CHUNK_BYTES {
                break;
            }
        }
        let captured = &mut keyspace.capture.ordinary;
        if captured.size_bytes >= CHUNK_BYTES || !has_more {
            backlog.add_batch(captured);
            _ = sender.send(SnapshotChunk::Captured(captured.take()));
        }
        if !has_more {
            (scan.sender, keyspace.capture) = (None, Default::default());
        }
        // Scanning at the maximum rate would delay every request, and with the saver could exhaust a CPU quota.
        let (access_count, now_ns) = (count_accesses(keyspace, change_count), clock.refresh());
        if mem::replace(&mut scan.access_count, access_count) != access_count {
            scan.accessed_ns = Some(now_ns);
        }
        let is_in_use = scan.accessed_ns.is_some_and(|accessed_ns| now_ns < accessed_ns + IDLE_THRESHOLD_NS);
        scan.resume_ns = now_ns + if is_in_use { scan.pause_ns } else { 0 };
        (has_more && has_capacity()).then_some(scan.resume_ns)
    }

    /// Lets the saver finish a database that has been flushed during the scan.
    pub fn retain_flushed_database(&self, database: &Arc<Database>) {
        if let Some(SnapshotScan { sender: Some(sender), backlog, .. }) =
            self.running.as_ref().map(|running| &running.scan)
            && database.has_snapshot_scan()
        {
            backlog.total_copy_before_write_bytes.fetch_add(database.get_size_bytes(), Relaxed);
            _ = sender.send(SnapshotChunk::Flushed(database.clone()));
        }
    }

    /// The total that writes have copied for the running snapshot.
    pub fn get_total_copied_bytes(&self) -> usize {
        self.get_backlog().map_or(0, |backlog| backlog.total_copy_before_write_bytes.load(Relaxed))
    }

    pub fn get_backlog_bytes(&self) -> usize {
        self.get_backlog()
            .map_or(0, |backlog| backlog.size_bytes.load(Relaxed).min(MAX_BACKLOG_BYTES + MAX_COPIED_BYTES))
    }

    /// Whether all writes must wait for the saver.
    pub(super) fn is_behind(&self) -> bool {
        self.get_backlog()
            .is_some_and(|backlog| backlog.copy_before_write_bytes.load(Relaxed) > MAX_COPIED_BYTES)
    }

    /// Whether writes to large values must wait for the saver.
    pub fn is_behind_on_large_values(&self) -> bool {
        self.get_backlog()
            .is_some_and(|backlog| backlog.copy_before_write_large_bytes.load(Relaxed) > MAX_COPIED_BYTES)
    }
}
