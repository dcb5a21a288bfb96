//! The freer: a thread that drops large values and returns their memory to the kernel.
//!
//! Jobs are numbered and run in order, so a completion check compares two numbers. The queue is unbounded, and the
//! engine applies backpressure: above [`MAX_BACKLOG_BYTES`], a client that submits a job waits.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};

use crate::sys::alloc;

const MAX_BACKLOG_BYTES: usize = 64 << 20;

/// The time for which the allocator keeps freed memory for reuse.
const PURGE_DELAY: Duration = Duration::from_secs(1);

/// A value for the freer to drop.
pub struct FreeJob {
    pub contents: Box<dyn Send>,
    /// The number of objects that the job adds to the `INFO` counters.
    pub object_count: usize,
    pub size_bytes: usize,
}

impl FreeJob {
    /// Creates a job for `contents` that is not a keyspace value, and adds nothing to the counters.
    pub fn from_contents(contents: impl Send + 'static) -> Self {
        Self { contents: Box::new(contents), object_count: 0, size_bytes: 0 }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct FreeJobId(u64);

#[derive(Default)]
struct FreedCounters {
    job_count: AtomicU64,
    object_count: AtomicUsize,
    bytes: AtomicUsize,
}

/// The core thread's handle to the freer.
pub struct Freer {
    queue: Sender<FreeJob>,
    freed: Arc<FreedCounters>,
    last_job_id: FreeJobId,
    submitted_object_count: usize,
    submitted_bytes: usize,
}

pub struct FreerThread {
    queue: Receiver<FreeJob>,
    freed: Arc<FreedCounters>,
    wake_core: Box<dyn Fn() + Send + Sync>,
}

/// `wake_core` is called after each job.
pub fn create_freer(wake_core: Box<dyn Fn() + Send + Sync>) -> (Freer, FreerThread) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let freed = Arc::<FreedCounters>::default();
    let freer = Freer {
        queue: sender,
        freed: freed.clone(),
        last_job_id: FreeJobId(0),
        submitted_object_count: 0,
        submitted_bytes: 0,
    };
    (freer, FreerThread { queue: receiver, freed, wake_core })
}

impl Freer {
    pub fn submit(&mut self, job: FreeJob) -> FreeJobId {
        self.submitted_object_count += job.object_count;
        self.submitted_bytes += job.size_bytes;
        self.last_job_id.0 += 1;
        self.queue.send(job).expect("the freer outlives the engine");
        self.last_job_id
    }

    /// Schedules a purge, which returns memory freed on other threads to the kernel.
    pub fn request_purge(&mut self) {
        self.submit(FreeJob::from_contents(()));
    }

    /// Submits a purge that does not wait for `PURGE_DELAY`.
    pub fn purge_now(&mut self) -> FreeJobId {
        struct Purge;
        impl Drop for Purge {
            fn drop(&mut self) {
                alloc::purge();
            }
        }
        self.submit(FreeJob::from_contents(Purge))
    }

    pub fn is_job_complete(&self, job_id: FreeJobId) -> bool {
        self.freed.job_count.load(Acquire) >= job_id.0
    }

    pub fn get_pending_object_count(&self) -> usize {
        self.submitted_object_count - self.get_freed_object_count()
    }

    pub fn get_freed_object_count(&self) -> usize {
        self.freed.object_count.load(Relaxed)
    }

    pub fn get_pending_bytes(&self) -> usize {
        self.submitted_bytes - self.freed.bytes.load(Relaxed)
    }

    /// Whether the backlog, excluding a job of `job_bytes`, exceeds `MAX_BACKLOG_BYTES`.
    pub fn is_overloaded(&self, job_bytes: usize) -> bool {
        self.get_pending_bytes().saturating_sub(job_bytes) > MAX_BACKLOG_BYTES
    }
}

impl FreerThread {
    /// Runs until the [`Freer`] is dropped.
    pub fn run(self) {
        let mut purge_deadline = None;
        loop {
            let received = match purge_deadline {
                Some(deadline) => self.queue.recv_deadline(deadline),
                None => self.queue.recv().map_err(RecvTimeoutError::from),
            };
            match received {
                Ok(job) => self.run_job(job),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let now = Instant::now();
            if *purge_deadline.get_or_insert(now + PURGE_DELAY) <= now {
                alloc::purge();
                purge_deadline = None;
            }
        }
    }

    /// Runs the queued jobs on the calling thread, for a simulation that controls their timing.
    pub fn run_queued(&self) {
        self.queue.try_iter().for_each(|job| self.run_job(job));
    }

    fn run_job(&self, FreeJob { contents, object_count, size_bytes }: FreeJob) {
        drop(contents);
        alloc::publish_thread_bytes();
        self.freed.object_count.fetch_add(object_count, Relaxed);
        self.freed.bytes.fetch_add(size_bytes, Relaxed);
        self.freed.job_count.fetch_add(1, Release);
        (self.wake_core)();
    }
}
