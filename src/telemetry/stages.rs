//! A breakdown of a request's time in the server.
//!
//! A command's histogram times only its handler, so it omits the time that a `GET` was queued behind a slow
//! transaction. The stages cover a request from its arrival until its reply is sent.

use super::histogram::{Histogram, new_histogram};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// From the request's arrival until its execution starts.
    Waiting,
    Executing,
    /// From the completion of the reply until the kernel has accepted it.
    Sending,
    /// The request's total time in the server.
    Total,
    /// One iteration of the core thread's event loop, excluding sleep.
    Iteration,
}

impl Stage {
    pub const ALL: [Self; 5] = [Self::Waiting, Self::Executing, Self::Sending, Self::Total, Self::Iteration];

    pub fn get_name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Executing => "executing",
            Self::Sending => "sending",
            Self::Total => "total",
            Self::Iteration => "turn",
        }
    }

    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|stage| name.eq_ignore_ascii_case(stage.get_name().as_bytes()))
    }
}

/// A histogram for each stage.
#[derive(Debug)]
pub struct StageHistograms([Histogram; Stage::ALL.len()]);

impl Default for StageHistograms {
    fn default() -> Self {
        Self(Stage::ALL.map(|_| new_histogram()))
    }
}

impl StageHistograms {
    /// Records that `count` requests or iterations each spent `duration_ns` in `stage`. Never allocates.
    #[inline]
    pub fn record_duration(&mut self, stage: Stage, duration_ns: u64, count: u64) {
        // A `count` of zero would still update the histogram's maximum.
        if count > 0 {
            self.0[stage as usize].saturating_record_n(duration_ns, count);
        }
    }

    pub fn get_histogram(&self, stage: Stage) -> &Histogram {
        &self.0[stage as usize]
    }

    pub fn reset_stage(&mut self, stage: Stage) {
        let histogram = &mut self.0[stage as usize];
        if !histogram.is_empty() {
            histogram.reset();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::alloc;

    #[test]
    fn stages_are_independent_and_recording_does_not_allocate() {
        let mut stages = StageHistograms::default();
        let before_bytes = alloc::get_thread_bytes();
        stages.record_duration(Stage::Waiting, 100, 99);
        stages.record_duration(Stage::Waiting, 5_000_000, 1);
        stages.record_duration(Stage::Sending, 5_000_000, 0);
        stages.record_duration(Stage::Iteration, u64::MAX, 1);
        assert_eq!(alloc::get_thread_bytes(), before_bytes);
        assert_eq!(Stage::ALL.map(|stage| stages.get_histogram(stage).len()), [100, 0, 0, 0, 1]);
        assert_eq!(stages.get_histogram(Stage::Waiting).value_at_percentile(99.0), 100);
        assert!(stages.get_histogram(Stage::Waiting).max().abs_diff(5_000_000) < 50_000);
        assert_eq!(stages.get_histogram(Stage::Sending).max(), 0);
        stages.reset_stage(Stage::Waiting);
        assert_eq!(Stage::ALL.map(|stage| stages.get_histogram(stage).len()), [0, 0, 0, 0, 1]);
    }
}
