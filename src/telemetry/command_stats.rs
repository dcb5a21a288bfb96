//! Counts and a latency histogram for one command.
//!
//! Two clock reads would add a third to the cost of a pipelined `GET`. Under load, bounded-time commands are therefore
//! sampled: each untimed call is recorded with the duration of the latest sample. Call counts are exact.

use super::histogram::{Histogram, new_histogram};

/// A prime, so that the sampling period does not align with a pipeline's length.
const CALLS_PER_SAMPLE: u32 = 61;

#[derive(Debug, Default)]
pub struct CommandStats {
    calls: u64,
    /// Calls rejected before execution.
    pub rejected_count: u64,
    /// Calls that executed and returned an error.
    pub failed_count: u64,
    total_ns: u64,
    histogram: Option<Box<Histogram>>,
    sample_ns: u64,
    /// The number of untimed calls allowed before the next sample.
    max_untimed_count: u32,
    /// Untimed calls not yet added to the totals.
    untimed_count: u32,
}

impl CommandStats {
    /// Returns whether this call may be untimed. If not, pass its duration to [`record_sample`](Self::record_sample).
    #[inline]
    pub fn can_skip_timing(&self) -> bool {
        self.untimed_count < self.max_untimed_count
    }

    /// Counts a call that was not timed.
    #[inline]
    pub fn record_untimed_call(&mut self) {
        self.untimed_count += 1;
    }

    pub fn record_sample(&mut self, duration_ns: u64, keep_histogram: bool) {
        // An outlier, such as a host stall, counts as one slow call and is not extrapolated to the next 60.
        const MAX_TYPICAL_DURATION_NS: u64 = 100_000;
        self.flush_untimed_calls(keep_histogram);
        self.record_calls(duration_ns, 1, keep_histogram);
        self.sample_ns = duration_ns;
        self.max_untimed_count =
            if duration_ns <= MAX_TYPICAL_DURATION_NS { CALLS_PER_SAMPLE - 1 } else { 0 };
    }

    #[inline]
    pub fn record_calls(&mut self, duration_ns: u64, call_count: u64, keep_histogram: bool) {
        self.calls += call_count;
        self.total_ns += duration_ns * call_count;
        if keep_histogram {
            let create_histogram = || Box::new(new_histogram());
            self.histogram.get_or_insert_with(create_histogram).saturating_record_n(duration_ns, call_count);
        }
    }

    /// Adds the untimed calls to the totals, each with the duration `sample_ns`.
    pub fn flush_untimed_calls(&mut self, keep_histogram: bool) {
        if self.untimed_count > 0 {
            self.record_calls(self.sample_ns, u64::from(self.untimed_count), keep_histogram);
            self.untimed_count = 0;
        }
    }

    pub fn get_call_count(&self) -> u64 {
        self.calls
    }

    pub fn get_total_ns(&self) -> u64 {
        self.total_ns
    }

    /// Returns the histogram of call durations in nanoseconds.
    pub fn get_histogram(&self) -> Option<&Histogram> {
        self.histogram.as_deref()
    }
}
