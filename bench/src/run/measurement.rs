//! The statistics that each generator thread records, and their sum over all threads.

use std::time::Duration;

use ringside_resp::ReplyCounts;

use crate::histogram::{LatencyHistogram, SerializedHistogram};

#[derive(Default)]
pub struct Measurement {
    pub latencies: LatencyHistogram,
    /// The generator's delay in detecting that each open-loop batch was due.
    pub lag: LatencyHistogram,
    /// Requests that became due while no connection was idle.
    pub queued_request_count: u64,
    pub reply_counts: ReplyCounts,
    pub elapsed: Duration,
    /// The fraction of the elapsed time in which the busiest thread had work.
    pub busy_fraction: f64,
    /// For each log interval, each thread's histogram of the replies received in it.
    intervals: Vec<Vec<SerializedHistogram>>,
}

impl Measurement {
    pub fn merge(&mut self, other: Self) {
        self.latencies.merge(&other.latencies);
        self.lag.merge(&other.lag);
        self.queued_request_count += other.queued_request_count;
        self.reply_counts.merge(other.reply_counts);
        self.elapsed = self.elapsed.max(other.elapsed);
        self.busy_fraction = self.busy_fraction.max(other.busy_fraction);
        self.intervals.resize_with(self.intervals.len().max(other.intervals.len()), Vec::new);
        self.intervals
            .iter_mut()
            .zip(other.intervals)
            .for_each(|(histograms, other_histograms)| histograms.extend(other_histograms));
    }

    /// Yields each interval's duration and histogram. The end of the run truncates the last interval.
    pub fn iter_intervals(&self, duration: Duration) -> impl Iterator<Item = (Duration, LatencyHistogram)> {
        (0..).zip(&self.intervals).map(move |(index, thread_histograms)| {
            let mut latencies = LatencyHistogram::default();
            thread_histograms.iter().for_each(|histogram| latencies.merge_serialized(histogram));
            (duration.min(self.elapsed.saturating_sub(duration * index)), latencies)
        })
    }
}

struct Interval {
    duration: Duration,
    end: Duration,
    latencies: LatencyHistogram,
}

/// Allocates only at the end of an interval, and writes no file.
pub struct Recorder {
    measurement: Measurement,
    interval: Option<Interval>,
}

impl Recorder {
    pub fn new(log_interval: Option<Duration>) -> Self {
        let interval = log_interval.map(|duration| Interval {
            duration,
            end: duration,
            latencies: LatencyHistogram::default(),
        });
        Self { measurement: Measurement::default(), interval }
    }

    pub fn get_reply_counts_mut(&mut self) -> &mut ReplyCounts {
        &mut self.measurement.reply_counts
    }

    pub fn record_replies(&mut self, now: Duration, latency: Duration, reply_count: u64) {
        self.measurement.latencies.record_latency(latency, reply_count);
        if let Some(interval) = &mut self.interval {
            while now >= interval.end {
                self.measurement.intervals.push(vec![interval.latencies.take_serialized()]);
                interval.end += interval.duration;
            }
            interval.latencies.record_latency(latency, reply_count);
        }
    }

    pub fn record_lag(&mut self, lag: Duration) {
        self.measurement.lag.record_latency(lag, 1);
    }

    pub fn record_queued_requests(&mut self, request_count: u64) {
        self.measurement.queued_request_count += request_count;
    }

    pub fn finish_measurement(mut self, elapsed: Duration, busy_time: Duration) -> Measurement {
        self.measurement
            .intervals
            .extend(self.interval.map(|mut last| vec![last.latencies.take_serialized()]));
        // `elapsed` is zero for a thread that was assigned no requests.
        let busy_fraction =
            if elapsed.is_zero() { 0.0 } else { busy_time.div_duration_f64(elapsed).min(1.0) };
        Measurement { elapsed, busy_fraction, ..self.measurement }
    }
}
