//! Workers: threads that run slow commands instead of the core thread.
//!
//! The queue is unbounded: a connection has at most one job, and a snapshot counts its tasks in its own backlog.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};

use crate::sys::alloc;

type Task = Box<dyn FnOnce() + Send>;

/// The core thread's handle to the workers.
pub struct Workers(Sender<Task>);

/// One worker's end of the queue. Each thread runs a clone.
#[derive(Clone)]
pub struct WorkerThread {
    queue: Receiver<Task>,
    wake_core: Arc<dyn Fn() + Send + Sync>,
}

/// `wake_core` is called after each task.
pub fn create_workers(wake_core: Box<dyn Fn() + Send + Sync>) -> (Workers, WorkerThread) {
    let (sender, queue) = crossbeam_channel::unbounded();
    (Workers(sender), WorkerThread { queue, wake_core: wake_core.into() })
}

impl Workers {
    pub fn submit(&self, task: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(task)).expect("the workers outlive the engine");
    }
}

impl WorkerThread {
    /// Runs until the [`Workers`] are dropped.
    pub fn run(self) {
        for task in &self.queue {
            task();
            alloc::publish_thread_bytes();
            (self.wake_core)();
            if self.queue.is_empty() {
                alloc::release_thread_cache();
            }
        }
    }

    /// Takes the queued tasks, for a simulation that controls their timing and order.
    pub fn take_queued_tasks(&self) -> impl Iterator<Item = Task> {
        self.queue.try_iter()
    }
}
