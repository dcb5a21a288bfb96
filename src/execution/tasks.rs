//! The commands that are running outside the request loop: jobs on workers, and `KEYS` scans in slices.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicIsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use crossbeam_channel::{Receiver, Sender};

use super::worker::JobResult;
use crate::background::Workers;
use crate::command_api::{KeyAccess, RegisteredCommand};
use crate::resp::Batch;
use crate::sys::alloc;
use crate::transport::ConnectionId;

pub(super) struct KeyLock {
    pub database: usize,
    pub key: Vec<u8>,
    pub access: KeyAccess,
}

pub(super) struct Task {
    pub command: &'static RegisteredCommand,
    pub request: Batch,
    pub connection: ConnectionId,
    pub database: usize,
    pub is_replayed: bool,
    pub locks: Vec<KeyLock>,
}

/// A task id and its result.
type TaskResult = (u64, JobResult);

pub struct TaskTable {
    workers: Workers,
    running: BTreeMap<u64, Task>,
    results: (Sender<TaskResult>, Receiver<TaskResult>),
    /// For each file, the latest version that was requested, and the latest that was written.
    file_versions: BTreeMap<PathBuf, (u64, Arc<Mutex<u64>>)>,
    started_count: u64,
    /// The net allocation of the jobs that the core thread has not finished.
    temporary_bytes: Arc<AtomicIsize>,
}

impl TaskTable {
    pub(super) fn new(workers: Workers) -> Self {
        Self {
            workers,
            running: BTreeMap::new(),
            results: crossbeam_channel::unbounded(),
            file_versions: BTreeMap::new(),
            started_count: 0,
            temporary_bytes: Arc::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.running.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub fn get_workers(&self) -> &Workers {
        &self.workers
    }

    pub fn get_started_count(&self) -> u64 {
        self.started_count
    }

    /// From the oldest running task to the newest.
    pub(super) fn get_running_ids(&self) -> Option<RangeInclusive<u64>> {
        Some(*self.running.first_key_value()?.0..=*self.running.last_key_value()?.0)
    }

    pub(super) fn get_temporary_bytes(&self) -> isize {
        self.temporary_bytes.load(SeqCst)
    }

    /// Also returns its id.
    pub(super) fn add_task(&mut self, task: Task) -> (u64, &Task) {
        self.started_count += 1;
        (self.started_count, self.running.entry(self.started_count).or_insert(task))
    }

    pub(super) fn remove_task(&mut self, task_id: u64, result: &JobResult) -> Task {
        self.temporary_bytes.fetch_sub(result.allocated_bytes, SeqCst);
        self.running.remove(&task_id).expect("only a running task has a result")
    }

    pub(super) fn submit_job(&self, task_id: u64, run_job: impl FnOnce() -> JobResult + Send + 'static) {
        let (sender, meter) = (self.results.0.clone(), self.temporary_bytes.clone());
        self.workers.submit(move || {
            let (result, allocated_bytes) = alloc::run_metered(&meter, run_job);
            _ = sender.send((task_id, JobResult { allocated_bytes, ..result }));
        });
    }

    pub(super) fn take_result(&self) -> Option<TaskResult> {
        self.results.1.try_recv().ok()
    }

    /// Blocks the core thread until a worker has finished a job.
    pub(super) fn wait_for_result(&self) -> TaskResult {
        self.results.1.recv().expect("this table holds a sender")
    }

    /// Returns the next version number for `path`, and the latest one that has been written.
    pub(super) fn allocate_file_version(&mut self, path: &Path) -> (u64, Arc<Mutex<u64>>) {
        let (requested_version, written_version) = self.file_versions.entry(path.into()).or_default();
        *requested_version += 1;
        (*requested_version, written_version.clone())
    }
}
