//! Per-second rates for `INFO`.

use std::collections::VecDeque;

const SAMPLE_INTERVAL_MS: u64 = 100;
const WINDOW_MS: u64 = 1600;

/// Measures the recent growth rate of a counter. It needs no timer, because an idle period needs no samples.
#[derive(Debug, Default)]
pub struct RateMeter {
    /// The `(time_ms, total)` samples within `WINDOW_MS`, oldest first.
    samples: VecDeque<(u64, u64)>,
}

impl RateMeter {
    /// Records the counter's `total` before a batch of work, at most once per `SAMPLE_INTERVAL_MS`.
    #[inline]
    pub fn record_sample(&mut self, now_ms: u64, total: u64) {
        if self.samples.back().is_none_or(|(sample_time_ms, _)| now_ms >= sample_time_ms + SAMPLE_INTERVAL_MS)
        {
            self.samples.retain(|(sample_time_ms, _)| sample_time_ms + WINDOW_MS >= now_ms);
            self.samples.push_back((now_ms, total));
        }
    }

    pub fn compute_per_second(&self, now_ms: u64, total: u64) -> u64 {
        let oldest = self.samples.iter().find(|(sample_time_ms, _)| sample_time_ms + WINDOW_MS >= now_ms);
        oldest.map_or(0, |(sample_time_ms, old_total)| {
            (total - old_total) * 1000 / (now_ms - sample_time_ms).max(1000)
        })
    }
}
