//! A measurement's results as text and JSON, with a warning if the generator limited them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::measurement::Measurement;
use super::schedule::ArrivalRate;
use crate::histogram::Percentiles;

/// A shorter lag is normal scheduling jitter on a shared host.
const MIN_WARNING_LAG_US: f64 = 1000.0;
/// Below this, a lag causes a warning only if it exceeds half of the latency. Catching up after a server
/// stall causes less lag than that.
const ALWAYS_WARN_LAG_US: f64 = 100_000.0;
/// Below this fraction of the target rate, the rate was not sustained.
const MIN_SUSTAINED_RATE_FRACTION: f64 = 0.95;
/// Must exceed `MIN_SUSTAINED_RATE_FRACTION`: if a server stall prolonged the run, the generator was idle for
/// the extra time.
const SATURATED_BUSY_FRACTION: f64 = 0.97;

#[derive(Serialize, Deserialize)]
pub struct Report {
    #[serde(rename = "requests")]
    request_count: u64,
    #[serde(rename = "seconds")]
    elapsed_seconds: f64,
    pub requests_per_second: f64,
    #[serde(rename = "errors")]
    pub error_count: u64,
    pub first_error: Option<String>,
    #[serde(rename = "misses")]
    pub miss_count: u64,
    #[serde(rename = "pushes")]
    push_count: u64,
    pub latency_us: Percentiles,
    /// The fraction of the run in which the busiest thread had work. Near 1, the generator may be the
    /// bottleneck.
    #[serde(rename = "generator_busy")]
    generator_busy_fraction: f64,
    open_loop: Option<OpenLoopMetrics>,
    /// Set if the generator, and not the server, limited the results.
    pub warning: Option<String>,
    pub histogram_ns: String,
}

#[derive(Serialize, Deserialize)]
struct OpenLoopMetrics {
    target_per_second: u64,
    #[serde(rename = "queued_requests")]
    queued_request_count: u64,
    generator_lag_us: Percentiles,
}

impl Report {
    pub fn new(measurement: &Measurement, arrival_rate: Option<ArrivalRate>) -> Self {
        let Measurement { latencies, reply_counts, .. } = measurement;
        let elapsed_seconds = measurement.elapsed.as_secs_f64();
        let report = Self {
            request_count: latencies.get_count(),
            elapsed_seconds,
            requests_per_second: latencies.get_count() as f64 / elapsed_seconds,
            error_count: reply_counts.error_count,
            first_error: reply_counts.first_error.clone(),
            miss_count: reply_counts.null_count,
            push_count: reply_counts.push_count,
            latency_us: latencies.get_percentiles_us(),
            generator_busy_fraction: measurement.busy_fraction,
            open_loop: arrival_rate.map(|arrival_rate| OpenLoopMetrics {
                target_per_second: arrival_rate.requests_per_second,
                queued_request_count: measurement.queued_request_count,
                generator_lag_us: measurement.lag.get_percentiles_us(),
            }),
            warning: None,
            histogram_ns: latencies.encode_base64(),
        };
        Self { warning: report.detect_generator_bottleneck(), ..report }
    }

    /// Returns whether requests queued and the run took longer than its schedule.
    pub fn is_overloaded(&self) -> bool {
        self.open_loop.as_ref().is_some_and(|open_loop| {
            open_loop.queued_request_count > 0
                && self.requests_per_second < MIN_SUSTAINED_RATE_FRACTION * open_loop.target_per_second as f64
        })
    }

    fn detect_generator_bottleneck(&self) -> Option<String> {
        let (lag, latency) = (self.open_loop.as_ref()?.generator_lag_us, self.latency_us);
        let percentiles = [
            ("p50", lag.p50, latency.p50),
            ("p99", lag.p99, latency.p99),
            ("p99.9", lag.p99_9, latency.p99_9),
        ];
        let reason = if self.is_overloaded() && self.generator_busy_fraction > SATURATED_BUSY_FRACTION {
            "it was never idle, and missed the rate. Increase --threads".into()
        } else {
            let (name, lag_us, latency_us) = percentiles.into_iter().find(|&(_, lag_us, latency_us)| {
                lag_us > (latency_us / 2.0).clamp(MIN_WARNING_LAG_US, ALWAYS_WARN_LAG_US)
            })?;
            format!(
                "at {name} it was {lag_us:.0} µs late, in a latency of {latency_us:.0} µs. Give it a dedicated CPU"
            )
        };
        Some(format!("the generator fell behind: {reason}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            request_count,
            elapsed_seconds,
            requests_per_second,
            error_count,
            miss_count,
            push_count,
            ..
        } = self;
        writeln!(
            f,
            "rate       {requests_per_second:.0} requests/s ({request_count} in {elapsed_seconds:.2} s)"
        )?;
        writeln!(f, "latency    {}", format_percentiles(self.latency_us))?;
        writeln!(f, "replies    {error_count} errors, {miss_count} misses, {push_count} pushes")?;
        write!(f, "generator  {:.0}% busy", self.generator_busy_fraction * 100.0)?;
        if let Some(OpenLoopMetrics { queued_request_count, generator_lag_us, .. }) = self.open_loop {
            writeln!(f, ", late by {}", format_percentiles(generator_lag_us))?;
            write!(f, "queued     {queued_request_count} requests waited for an idle connection")?;
        }
        writeln!(f)
    }
}

fn format_percentiles(Percentiles { p50, p99, p99_9, max }: Percentiles) -> String {
    format!("p50 {p50:.1}, p99 {p99:.1}, p99.9 {p99_9:.1}, max {max:.1} µs")
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Returns the warning for 1,000 requests that were due within one second.
    fn get_warning(latency_us: u64, lag_us: u64, elapsed_ms: u64, busy_fraction: f64) -> String {
        let mut measurement = Measurement::default();
        measurement.latencies.record_latency(Duration::from_micros(latency_us), 1000);
        measurement.lag.record_latency(Duration::from_micros(lag_us), 1000);
        (measurement.elapsed, measurement.busy_fraction, measurement.queued_request_count) =
            (Duration::from_millis(elapsed_ms), busy_fraction, 1);
        let arrival_rate = ArrivalRate { requests_per_second: 1000, is_poisson: false };
        Report::new(&measurement, Some(arrival_rate)).warning.unwrap_or_default()
    }

    #[test]
    fn warns_if_generator_lag_dominates_latency() {
        assert!(get_warning(5000, 4000, 1000, 0.1).contains("at p50 it was 400"));
        assert!(get_warning(900_000, 200_000, 1000, 0.1).contains("fell behind"));
        assert_eq!(get_warning(500_000, 4000, 1000, 0.1), "");
        assert_eq!(get_warning(50, 40, 1000, 0.1), "");
    }

    #[test]
    fn warns_about_missed_rate_only_if_generator_was_never_idle() {
        assert!(get_warning(500_000, 10, 2000, 1.0).contains("never idle"));
        assert_eq!(get_warning(500_000, 10, 2000, 0.6), "");
        assert_eq!(get_warning(50, 10, 1000, 1.0), "");
    }
}
