//! When a snapshot starts, and what its end changes. One runs at a time, for the dump, an AOF rewrite or a full sync.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use crossbeam_channel::{Sender, bounded, unbounded};

use super::Persistence;
use super::snapshot_scan::SnapshotScan;
use crate::config::Config;
use crate::keyspace::Keyspace;
use crate::storage::rdb::Preamble;
use crate::storage::{
    AofCommand, AofMetadata, RdbHeader, RotationMode, SaveTask, SavedSnapshot, SnapshotBacklog,
    SnapshotDestination,
};
use crate::sys::cached_clock::CachedClock;
use crate::transport::ConnectionId;

const RETRY_DELAY_MS: u64 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SnapshotKind {
    Dump,
    Rewrite,
    FullSync,
}

/// The past and the pending snapshots of one kind.
#[derive(Default)]
pub struct SnapshotHistory {
    pub is_requested: bool,
    pub success_count: u64,
    /// The Unix time of the last success. It is only reported, since the wall clock may be set.
    pub success_unix_ms: u64,
    pub duration_ms: Option<u64>,
    pub error_message: Option<String>,
    /// The monotonic time at which the last attempt ended, or at which loading did.
    end_ms: Option<u64>,
    /// The value of [`Snapshots::start_count`] after the last attempt started.
    start_number: u64,
    consecutive_failures: u32,
}

impl SnapshotHistory {
    /// The delay doubles, since a large snapshot that cannot fit is costly to retry. It stays short if it `is_urgent`,
    /// which is when writes may be rejected meanwhile.
    fn get_retry_ms(&self, is_urgent: bool) -> u64 {
        let Some(doublings) = self.consecutive_failures.checked_sub(1) else { return 0 };
        let delay_ms = RETRY_DELAY_MS << doublings.min(if is_urgent { 2 } else { 10 });
        self.end_ms.unwrap_or(0) + delay_ms.max(self.duration_ms.unwrap_or(0))
    }
}

/// A client whose reply waits for a dump.
pub struct SnapshotWaiter {
    pub connection: ConnectionId,
    /// Its reply, to `FLUSHALL`, is already written. Otherwise the dump's result is its reply.
    pub has_reply: bool,
}

/// What a snapshot needs from the rest of the server when it starts.
pub struct SnapshotParameters<'a> {
    pub kind: SnapshotKind,
    pub preamble: Preamble,
    /// For a full sync.
    pub replica_sender: Option<Sender<Bytes>>,
    pub run_id: &'a str,
    pub change_count: u64,
    pub is_shutting_down: bool,
}

pub struct FinishedSnapshot {
    pub kind: SnapshotKind,
    pub waiters: Vec<SnapshotWaiter>,
    pub is_for_shutdown: bool,
}

pub(super) struct RunningSnapshot {
    pub scan: SnapshotScan,
    description: FinishedSnapshot,
    start_ms: u64,
    /// It is a base file that does not continue the present AOF.
    is_new_base: bool,
    is_for_flush: bool,
    change_count: u64,
}

#[derive(Default)]
pub struct Snapshots {
    pub(super) running: Option<RunningSnapshot>,
    /// By [`SnapshotKind`].
    histories: [SnapshotHistory; 3],
    /// The server's change count at the start of the last successful dump.
    saved_change_count: u64,
    loaded_key_count: usize,
    /// The clients that wait for the next dump.
    waiters: Vec<SnapshotWaiter>,
    has_unsaved_flush: bool,
    start_count: u64,
}

impl Snapshots {
    pub fn get_history(&self, kind: SnapshotKind) -> &SnapshotHistory {
        &self.histories[kind as usize]
    }

    pub fn get_saved_change_count(&self) -> u64 {
        self.saved_change_count
    }

    pub fn get_loaded_key_count(&self) -> usize {
        self.loaded_key_count
    }

    pub fn record_load(&mut self, key_count: usize, unix_ms: u64) {
        (self.loaded_key_count, self.histories[SnapshotKind::Dump as usize].success_unix_ms) =
            (key_count, unix_ms);
    }

    #[inline]
    pub fn is_any_running(&self) -> bool {
        self.running.is_some()
    }

    /// The monotonic time at which the running snapshot started, if it is of `kind`.
    pub fn get_start_ms(&self, kind: SnapshotKind) -> Option<u64> {
        self.running
            .as_ref()
            .filter(|running| running.description.kind == kind)
            .map(|running| running.start_ms)
    }

    pub fn is_running(&self, kind: SnapshotKind) -> bool {
        self.get_start_ms(kind).is_some()
    }

    pub fn is_saving_flush(&self) -> bool {
        self.running.as_ref().is_some_and(|running| running.is_for_flush)
    }

    /// Whether a snapshot will start as soon as no job is running.
    #[inline]
    pub fn is_waiting_to_start(&self) -> bool {
        self.running.is_none() && self.histories.iter().any(|history| history.is_requested)
    }

    pub fn request_snapshot(&mut self, kind: SnapshotKind) {
        self.histories[kind as usize].is_requested = true;
    }

    pub fn request_dump_after_flush(&mut self) {
        self.has_unsaved_flush = true;
        self.request_snapshot(SnapshotKind::Dump);
    }

    pub fn add_dump_waiter(&mut self, waiter: SnapshotWaiter) {
        self.waiters.push(waiter);
        self.request_snapshot(SnapshotKind::Dump);
    }
}

impl Persistence {
    /// Requests the snapshots that `config` calls for. Returns the monotonic time at which one is next due.
    pub fn schedule_snapshots(&mut self, config: &Config, change_count: u64, now_ms: u64) -> Option<u64> {
        if self.snapshots.is_any_running() {
            return None;
        }
        let (aof, unsaved_count) = (&self.aof, change_count - self.snapshots.saved_change_count);
        let [dump, rewrite, _] = &mut self.snapshots.histories;
        let (saved_ms, has_failed) = (*dump.end_ms.get_or_insert(now_ms), dump.consecutive_failures > 0);
        let save_points =
            config.save.iter().filter(|point| unsaved_count >= point.changes.max(1) || has_failed);
        let dump_ms = save_points.map(|point| {
            if has_failed {
                dump.get_retry_ms(true)
            } else {
                saved_ms.saturating_add(point.seconds.saturating_mul(1000))
            }
        });
        let (size_bytes, percentage) = (aof.get_size_bytes(), config.auto_aof_rewrite_percentage);
        let has_grown = percentage > 0
            && size_bytes > config.auto_aof_rewrite_min_size as u64
            && u128::from(size_bytes - aof.base_bytes) * 100
                >= u128::from(aof.base_bytes) * u128::from(percentage);
        let needs_rewrite =
            config.appendonly && (!aof.is_complete || has_grown && aof.get_error_message().is_none());
        let (dump_ms, rewrite_ms) =
            (dump_ms.min(), needs_rewrite.then(|| rewrite.get_retry_ms(!aof.is_complete)));
        dump.is_requested |= dump_ms.is_some_and(|due_ms| due_ms <= now_ms);
        rewrite.is_requested |= rewrite_ms.is_some_and(|due_ms| due_ms <= now_ms);
        dump_ms.into_iter().chain(rewrite_ms).filter(|&due_ms| due_ms > now_ms).min()
    }

    /// The least recently started kind goes first, so none starves. A shutdown and an incomplete AOF take priority.
    pub fn select_snapshot(
        &mut self,
        config: &Config,
        has_waiting_replicas: bool,
        is_shutting_down: bool,
    ) -> Option<SnapshotKind> {
        use SnapshotKind::{Dump, FullSync, Rewrite};
        self.snapshots.histories[FullSync as usize].is_requested &= has_waiting_replicas;
        let is_requested = |kind| self.snapshots.get_history(kind).is_requested;
        // A dump cannot be saved beside a corrupted AOF.
        if is_requested(Rewrite) && self.aof.corruption_error.is_some() {
            Some(Rewrite)
        } else if is_requested(Dump) && is_shutting_down {
            Some(Dump)
        } else if is_requested(Rewrite) && config.appendonly && !self.aof.is_complete {
            Some(Rewrite)
        } else {
            let kinds = [FullSync, Dump, Rewrite].into_iter().filter(|&kind| is_requested(kind));
            kinds.min_by_key(|&kind| self.snapshots.get_history(kind).start_number)
        }
    }

    /// The effect stream must have been flushed, and no job may be running. A rewrite opens the AOF.
    pub fn start_snapshot(
        &mut self,
        parameters: SnapshotParameters,
        keyspace: &mut Keyspace,
        clock: &CachedClock,
    ) {
        let SnapshotParameters { kind, preamble, replica_sender, run_id, change_count, is_shutting_down } =
            parameters;
        let (aof, is_dump) = (&mut self.aof, kind == SnapshotKind::Dump);
        let (destination, rotation) = match replica_sender {
            Some(sender) => (SnapshotDestination::Replicas(sender), None),
            None if is_dump => (SnapshotDestination::Dump, aof.is_complete.then_some(RotationMode::None)),
            None if aof.is_complete => {
                (SnapshotDestination::AofBase { is_new_aof: false }, Some(RotationMode::Rotate))
            }
            None => {
                // The gap in the offsets stands for the writes that the old AOF missed.
                (aof.end_offset, aof.is_waiting_for_base) = (aof.end_offset + 1, true);
                (
                    SnapshotDestination::AofBase { is_new_aof: true },
                    Some(RotationMode::NewAof(aof.end_offset)),
                )
            }
        };
        aof.is_open |= kind == SnapshotKind::Rewrite;
        let create_metadata =
            || (!is_dump).then(|| AofMetadata { id: run_id.into(), ..AofMetadata::default() });
        let (offset, may_have_unlogged_writes) = (aof.end_offset, is_dump && !aof.is_complete);
        let metadata = aof.metadata.clone().or_else(create_metadata).map(|base| AofMetadata {
            offset,
            may_have_unlogged_writes,
            ..base
        });
        let checkpoint = rotation.map(|rotation| {
            let (sender, receiver) = bounded(1);
            self.get_storage().send_command(AofCommand::Checkpoint(rotation, sender));
            receiver
        });

        let header = RdbHeader::from_keyspace(keyspace, preamble, &destination, clock.get_unix_ms() / 1000);
        let ((sender, chunks), backlog) = (unbounded(), Arc::<SnapshotBacklog>::default());
        self.get_storage().submit_save_task(SaveTask {
            destination,
            header,
            metadata,
            chunks,
            backlog: backlog.clone(),
            checkpoint,
        });
        keyspace.begin_snapshot();
        log::info!("{}", ["Saving a snapshot", "Rewriting the AOF", "Starting a full sync"][kind as usize]);

        let snapshots = &mut self.snapshots;
        snapshots.start_count += 1;
        let history = &mut snapshots.histories[kind as usize];
        (history.start_number, history.is_requested) = (snapshots.start_count, false);
        let waiters = if is_dump { mem::take(&mut snapshots.waiters) } else { Vec::new() };
        snapshots.running = Some(RunningSnapshot {
            scan: SnapshotScan::new(sender, backlog, kind == SnapshotKind::FullSync, keyspace, change_count),
            description: FinishedSnapshot { kind, waiters, is_for_shutdown: is_dump && is_shutting_down },
            start_ms: clock.get_monotonic_ms(),
            is_new_base: matches!(rotation, Some(RotationMode::NewAof(_))),
            is_for_flush: is_dump && mem::take(&mut snapshots.has_unsaved_flush),
            change_count,
        });
    }

    pub fn finish_snapshot(
        &mut self,
        result: &Result<SavedSnapshot, String>,
        clock: &CachedClock,
    ) -> FinishedSnapshot {
        let (aof, running) =
            (&mut self.aof, self.snapshots.running.take().expect("the saver reports a started snapshot"));
        let (kind, duration_ms) = (running.description.kind, clock.get_monotonic_ms() - running.start_ms);
        let (name, history) = (
            ["snapshot", "AOF rewrite", "full sync"][kind as usize],
            &mut self.snapshots.histories[kind as usize],
        );
        (history.duration_ms, history.end_ms) = (Some(duration_ms), Some(clock.get_monotonic_ms()));
        history.error_message = result.as_ref().err().cloned();
        match result {
            Ok(SavedSnapshot { size_bytes, metadata }) => {
                log::info!("Finished the {name}: {size_bytes} bytes in {duration_ms} ms");
                (history.success_unix_ms, history.consecutive_failures) = (clock.get_unix_ms(), 0);
                history.success_count += 1;
                match kind {
                    SnapshotKind::Dump => self.snapshots.saved_change_count = running.change_count,
                    SnapshotKind::Rewrite => (aof.metadata, aof.base_bytes) = (metadata.clone(), *size_bytes),
                    SnapshotKind::FullSync => {}
                }
                if running.is_new_base && mem::take(&mut aof.is_waiting_for_base) {
                    (aof.is_complete, aof.is_outdated, aof.corruption_error) = (true, false, None);
                }
            }
            Err(reason) => {
                log::warn!("The {name} failed: {reason}");
                history.consecutive_failures = history.consecutive_failures.saturating_add(1);
                if running.is_new_base {
                    aof.set_corrupted(reason.clone());
                }
            }
        }
        running.description
    }
}
