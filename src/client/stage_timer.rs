//! Measures each request's time in the server, for `LATENCY STAGES`.
//!
//! Reading the clock for each request of a pipeline would cost too much. So a client's requests are timed in intervals,
//! and share an interval's duration equally. A slow request ends its interval, and keeps its own duration.

use std::mem;

use super::{Client, WaitReasons};
use crate::telemetry::{Stage, StageHistograms};

pub struct TimingInterval {
    pub arrived_ns: u64,
    pub start_ns: u64,
    /// The index of its first request in the batch.
    pub first_index: usize,
}

impl TimingInterval {
    /// An interval ends at the first reading of the clock after this duration.
    pub const MIN_DURATION_NS: u64 = 20_000;

    #[inline(always)]
    pub fn is_complete(&self, now_ns: u64) -> bool {
        now_ns - self.start_ns > Self::MIN_DURATION_NS
    }
}

/// Requests whose replies are timed together, with the timestamps of the earliest.
#[derive(Clone, Copy, Default)]
struct RequestGroup {
    request_count: u64,
    arrived_ns: u64,
    ready_ns: u64,
}

/// One client's requests that have run, and whose replies have not been sent.
#[derive(Default)]
pub(super) struct StageTimer {
    /// These are complete once `sending_bytes` more have been sent.
    sending: RequestGroup,
    sending_bytes: usize,
    /// These have run since.
    queued: RequestGroup,
    /// The arrival and the start of a request that waits for a job or the freer.
    offloaded: Option<(u64, u64)>,
}

impl StageTimer {
    #[inline]
    fn add_group(&mut self, group: RequestGroup) {
        match self.queued.request_count {
            0 => self.queued = group,
            _ => self.queued.request_count += group.request_count,
        }
    }

    /// Records that `sent_bytes` were sent by `now_ns`, and that `unsent_bytes` remain.
    #[inline]
    fn record_progress(
        &mut self,
        sent_bytes: usize,
        unsent_bytes: usize,
        now_ns: u64,
        stages: &mut StageHistograms,
    ) {
        self.sending_bytes = self.sending_bytes.saturating_sub(sent_bytes);
        while self.sending_bytes == 0 {
            let RequestGroup { request_count, arrived_ns, ready_ns } = self.sending;
            stages.record_duration(Stage::Sending, now_ns.saturating_sub(ready_ns), request_count);
            stages.record_duration(
                Stage::Total,
                now_ns.max(ready_ns).saturating_sub(arrived_ns),
                request_count,
            );
            self.sending = mem::take(&mut self.queued);
            if self.sending.request_count == 0 {
                break;
            }
            self.sending_bytes = unsent_bytes;
        }
    }
}

impl Client {
    /// Records the `request_count` requests of an interval that ended at `now_ns`. The last took `last_ns`, if known.
    #[inline(never)]
    pub fn record_interval(
        &mut self,
        interval: &TimingInterval,
        request_count: u64,
        last_ns: Option<u64>,
        now_ns: u64,
        stages: &mut StageHistograms,
    ) {
        let (interval_ns, arrived_ns) = (now_ns - interval.start_ns, interval.arrived_ns);
        let last_ns = last_ns.map_or(interval_ns / request_count, |last_ns| last_ns.min(interval_ns));
        stages.record_duration(Stage::Waiting, (now_ns - last_ns).saturating_sub(arrived_ns), request_count);
        if request_count > 1 {
            stages.record_duration(
                Stage::Executing,
                (interval_ns - last_ns) / (request_count - 1),
                request_count - 1,
            );
        }
        if self.is_offloaded() {
            self.stage_timer.offloaded = Some((arrived_ns, now_ns - last_ns));
        } else {
            stages.record_duration(Stage::Executing, last_ns, 1);
        }
        // The time in a blocking command is the client's choice, so it is not recorded.
        let is_last_unanswered = self.is_offloaded() || self.wait_reasons.contains(WaitReasons::BLOCKED);
        let request_count = request_count - u64::from(is_last_unanswered);
        self.stage_timer.add_group(RequestGroup { request_count, arrived_ns, ready_ns: now_ns });
    }

    fn is_offloaded(&self) -> bool {
        self.wait_reasons.intersects(WaitReasons::JOB | WaitReasons::FREER)
    }

    /// Starts to time the sending of the client's latest replies.
    #[inline]
    pub fn start_send_timer(&mut self, now_ns: u64, stages: &mut StageHistograms) {
        if !self.is_offloaded()
            && let Some((arrived_ns, start_ns)) = self.stage_timer.offloaded.take()
        {
            stages.record_duration(Stage::Executing, now_ns - start_ns, 1);
            self.stage_timer.add_group(RequestGroup { request_count: 1, arrived_ns, ready_ns: now_ns });
        }
        self.stage_timer.record_progress(0, self.replies.get_unsent_bytes(), now_ns, stages);
    }

    /// Records that the network had sent `sent_bytes` more by `sent_ns`.
    #[inline]
    pub fn record_sent(&mut self, sent_bytes: usize, sent_ns: u64, stages: &mut StageHistograms) {
        self.replies.record_sent(sent_bytes);
        self.memory.release_small_replies(sent_bytes);
        self.stage_timer.record_progress(sent_bytes, self.replies.get_unsent_bytes(), sent_ns, stages);
    }
}
