//! Ring setup, and the `io_uring_enter` call.

use std::io;
use std::time::Duration;

use io_uring::types::{CancelBuilder, Napi, SubmitArgs, Timespec};
use io_uring::{CompletionQueue, EnterFlags, IoUring, SubmissionQueue, Submitter, cqueue, squeue};
use self_cell::{MutBorrow, self_cell};

use crate::net::ReactorTuning;

/// The three views of a ring. They are stored because the submitter holds the registered ring descriptor.
struct Views<'ring> {
    submitter: Submitter<'ring>,
    submissions: SubmissionQueue<'ring>,
    completions: CompletionQueue<'ring>,
}

self_cell!(
    struct SplitRing {
        owner: MutBorrow<IoUring>,
        #[covariant]
        dependent: Views,
    }
);

pub(super) struct Ring {
    split: SplitRing,
    wait_flags: EnterFlags,
    /// With SQPOLL, a kernel thread consumes submissions and runs receives.
    uses_sqpoll: bool,
    pub features: Vec<&'static str>,
    /// Counts since they were last added to the statistics.
    pub system_call_count: usize,
    pub overflow_count: usize,
}

impl Ring {
    pub fn new(tuning: ReactorTuning) -> io::Result<Self> {
        let mut builder = IoUring::builder();
        let uses_sqpoll = tuning.sqpoll_idle_ms > 0;
        let mut features = vec!["registered_ring", if uses_sqpoll { "sqpoll" } else { "defer_taskrun" }];
        if uses_sqpoll {
            builder.setup_sqpoll(tuning.sqpoll_idle_ms);
        } else {
            // Receives run in a batch inside this thread's `enter`, and never interrupt a command.
            builder.setup_single_issuer().setup_defer_taskrun().setup_coop_taskrun().setup_taskrun_flag();
        }
        builder.setup_submit_all().setup_cqsize(tuning.completion_entries);
        let build_without_sqarray =
            || builder.clone().setup_no_sqarray().build(tuning.submission_entries).ok();
        let ring = match tuning.uses_optional_features.then(build_without_sqarray).flatten() {
            Some(ring) => {
                features.push("no_sqarray");
                ring
            }
            None => builder.build(tuning.submission_entries)?,
        };

        let mut wait_flags = EnterFlags::GETEVENTS | EnterFlags::EXT_ARG;
        if tuning.uses_optional_features && ring.params().is_feature_no_iowait() {
            wait_flags |= EnterFlags::NO_IOWAIT;
            features.push("no_iowait");
        }
        if tuning.busy_poll_us > 0 {
            let mut napi = Napi::new().set_busy_poll_timeout(tuning.busy_poll_us);
            ring.submitter().register_napi(&mut napi).map_err(|error| {
                io::Error::other(format!(
                    "io-busy-poll-us: {error}; it needs Linux 6.9 with NET_RX_BUSY_POLL"
                ))
            })?;
            features.push("napi");
        }
        let split = SplitRing::try_new(MutBorrow::new(ring), |ring| {
            let (mut submitter, submissions, completions) = ring.borrow_mut().split();
            submitter.register_ring_fd().map(|()| Views { submitter, submissions, completions })
        })?;
        Ok(Self { split, wait_flags, uses_sqpoll, features, system_call_count: 0, overflow_count: 0 })
    }

    pub fn get_submitter(&self) -> &Submitter<'_> {
        &self.split.borrow_dependent().submitter
    }

    /// Queues a request for the next [`enter`](Self::enter). A full queue is submitted first.
    ///
    /// # Safety
    /// Whatever the request points to must stay in place until its last completion, or until the ring is dropped.
    #[inline]
    pub unsafe fn push(&mut self, request: &squeue::Entry) -> io::Result<()> {
        // SAFETY: the caller guarantees the queue's precondition.
        while self.split.with_dependent_mut(|_, views| unsafe { views.submissions.push(request) }).is_err() {
            let mut flags = EnterFlags::EXT_ARG;
            flags.set(EnterFlags::SQ_WAIT, self.uses_sqpoll);
            self.call_enter(0, flags, &SubmitArgs::new())?;
        }
        Ok(())
    }

    /// Submits, runs the kernel's deferred work, and waits up to `timeout` for a completion.
    #[inline]
    pub fn enter(&mut self, timeout: Option<Duration>) -> io::Result<()> {
        // The kernel reads the seconds as signed.
        const MAX_TIMEOUT: Duration = Duration::from_secs(i32::MAX as u64);
        match timeout {
            None => self.call_enter(1, self.wait_flags, &SubmitArgs::new()),
            Some(Duration::ZERO) => self.call_enter(0, self.wait_flags, &SubmitArgs::new()),
            Some(timeout) => self.call_enter(
                1,
                self.wait_flags,
                &SubmitArgs::new().timespec(&Timespec::from(timeout.min(MAX_TIMEOUT))),
            ),
        }
    }

    fn call_enter(
        &mut self,
        min_completions: u32,
        mut flags: EnterFlags,
        arguments: &SubmitArgs,
    ) -> io::Result<()> {
        self.split.with_dependent_mut(|_, Views { submitter, submissions, completions }| {
            submissions.sync();
            if self.uses_sqpoll {
                flags.set(EnterFlags::SQ_WAKEUP, submissions.need_wakeup());
                let is_redundant =
                    min_completions == 0 && !flags.intersects(EnterFlags::SQ_WAKEUP | EnterFlags::SQ_WAIT);
                if is_redundant && !submissions.cq_overflow() {
                    completions.sync();
                    return Ok(());
                }
            }
            self.system_call_count += 1;
            // SAFETY: every caller passes `EXT_ARG`, and `SubmitArgs` is a transparent wrapper of that flag's
            // structure.
            let result = unsafe {
                submitter.enter(submissions.len() as u32, min_completions, flags.bits(), Some(arguments))
            };
            submissions.sync();
            completions.sync();
            self.overflow_count += usize::from(submissions.cq_overflow());
            match result.as_ref().map_err(io::Error::raw_os_error) {
                // Whatever was not submitted stays queued for the next call.
                Err(Some(libc::ETIME | libc::EINTR | libc::EAGAIN | libc::EBUSY)) => Ok(()),
                _ => result.map(drop),
            }
        })
    }

    /// The next completion of the last `enter`. After the last one, their entries are released to the kernel.
    #[inline]
    pub fn pop_completion(&mut self) -> Option<cqueue::Entry> {
        self.split.with_dependent_mut(|_, Views { completions, .. }| {
            completions.next().or_else(|| {
                completions.sync();
                None
            })
        })
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // Closing a ring cancels asynchronously, possibly after the memory that its requests point to is freed.
        let _ = self.get_submitter().register_sync_cancel(None, CancelBuilder::any());
        let _ = self.split.with_dependent_mut(|_, views| views.submitter.unregister_ring_fd());
    }
}
