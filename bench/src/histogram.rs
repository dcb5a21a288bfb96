//! A latency histogram and HdrHistogram's standard formats for it: the compressed encoding, the percentile
//! table (`.hgrm`) and the interval log (`.hlog`).
//!
//! Encoded values are in nanoseconds and printed values in milliseconds, as other tools expect.

use std::io::Write;
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hdrhistogram::Histogram;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, IntervalLogWriterBuilder, LogEntry};
use hdrhistogram::serialization::{Deserializer, Serializer, V2DeflateSerializer, V2Serializer};
use serde::{Deserialize, Serialize};

const MAX_LATENCY_NS: u64 = 3600 * 1_000_000_000;
const SIGNIFICANT_DIGITS: u8 = 3;
const NS_PER_MS: f64 = 1e6;
/// The number of `.hgrm` rows for each halving of the distance to 100%.
const TICKS_PER_HALVING: u32 = 5;

pub struct LatencyHistogram(Histogram<u64>);

/// A few kilobytes instead of a few hundred, and fast to create.
pub struct SerializedHistogram(Vec<u8>);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Percentiles {
    pub p50: f64,
    pub p99: f64,
    #[serde(rename = "p99.9")]
    pub p99_9: f64,
    pub max: f64,
}

impl Default for LatencyHistogram {
    fn default() -> Self {
        let mut histogram =
            Histogram::new_with_max(MAX_LATENCY_NS, SIGNIFICANT_DIGITS).expect("valid bounds");
        // Prefaults every page, so that recording causes no page fault.
        std::hint::black_box(&mut histogram).reset();
        Self(histogram)
    }
}

impl LatencyHistogram {
    #[inline]
    pub fn record_latency(&mut self, latency: Duration, count: u64) {
        self.0.saturating_record_n(latency.as_nanos() as u64, count);
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.add(&other.0).expect("all histograms have the same bounds");
    }

    pub fn get_count(&self) -> u64 {
        self.0.len()
    }

    pub fn get_quantile_us(&self, quantile: f64) -> f64 {
        self.0.value_at_quantile(quantile) as f64 / 1000.0
    }

    pub fn get_percentiles_us(&self) -> Percentiles {
        let [p50, p99, p99_9, max] = [0.5, 0.99, 0.999, 1.0].map(|quantile| self.get_quantile_us(quantile));
        Percentiles { p50, p99, p99_9, max }
    }

    /// Leaves the histogram empty.
    pub fn take_serialized(&mut self) -> SerializedHistogram {
        let mut bytes = Vec::new();
        V2Serializer::new().serialize(&self.0, &mut bytes).expect("writing to memory");
        self.0.reset();
        SerializedHistogram(bytes)
    }

    pub fn merge_serialized(&mut self, serialized: &SerializedHistogram) {
        self.merge_bytes(&serialized.0).expect("take_serialized produces valid bytes");
    }

    pub fn encode_base64(&self) -> String {
        let mut bytes = Vec::new();
        V2DeflateSerializer::new().serialize(&self.0, &mut bytes).expect("writing to memory");
        BASE64_STANDARD.encode(bytes)
    }

    pub fn merge_base64(&mut self, text: &str) -> anyhow::Result<()> {
        self.merge_bytes(&BASE64_STANDARD.decode(text)?)
    }

    fn merge_bytes(&mut self, mut bytes: &[u8]) -> anyhow::Result<()> {
        let other: Histogram<u64> = Deserializer::new().deserialize(&mut bytes)?;
        self.0.add(other).context("a latency exceeds the maximum of 1 hour")
    }

    pub fn write_hgrm(&self, file: &mut impl Write) -> anyhow::Result<()> {
        let histogram = &self.0;
        writeln!(
            file,
            "{:>12} {:>14} {:>10} {:>14}\n",
            "Value", "Percentile", "TotalCount", "1/(1-Percentile)"
        )?;
        let mut total_count = 0;
        for row in histogram.iter_quantiles(TICKS_PER_HALVING) {
            total_count += row.count_since_last_iteration();
            let (latency_ms, quantile) =
                (row.value_iterated_to() as f64 / NS_PER_MS, row.quantile_iterated_to());
            write!(file, "{latency_ms:12.6} {quantile:14.12} {total_count:10}")?;
            if quantile < 1.0 {
                write!(file, " {:14.2}", (1.0 - quantile).recip())?;
            }
            writeln!(file)?;
        }
        let [mean, deviation, max] =
            [histogram.mean(), histogram.stdev(), histogram.max() as f64].map(|ns| ns / NS_PER_MS);
        let sub_buckets = (2 * 10u32.pow(SIGNIFICANT_DIGITS.into())).next_power_of_two();
        writeln!(file, "#[Mean    = {mean:12.6}, StdDeviation   = {deviation:12.6}]")?;
        writeln!(file, "#[Max     = {max:12.6}, Total count    = {total_count:12}]")?;
        writeln!(file, "#[Buckets = {:12}, SubBuckets     = {sub_buckets:12}]", histogram.buckets())?;
        Ok(())
    }

    /// The table lists only some percentiles, so requests between two rows get the higher row's latency.
    pub fn merge_hgrm(&mut self, text: &str) -> anyhow::Result<()> {
        let mut previous_total_count = 0;
        for line in text.lines() {
            let columns: Vec<_> = line.split_whitespace().collect();
            if let [latency_ms, _, total_count, ..] = columns[..]
                && let (Ok(latency_ms), Ok(total_count)) =
                    (latency_ms.parse::<f64>(), total_count.parse::<u64>())
            {
                ensure!(
                    total_count >= previous_total_count,
                    "TotalCount decreases from {previous_total_count} to {total_count}"
                );
                if total_count > previous_total_count {
                    self.0.saturating_record_n(
                        (latency_ms * NS_PER_MS).round() as u64,
                        total_count - previous_total_count,
                    );
                }
                previous_total_count = total_count;
            }
        }
        Ok(())
    }

    pub fn merge_interval_log(&mut self, text: &str) -> anyhow::Result<()> {
        for entry in IntervalLogIterator::new(text.as_bytes()) {
            if let LogEntry::Interval(interval) = entry.map_err(|error| anyhow!("{error:?}"))? {
                self.merge_base64(interval.encoded_histogram())?;
            }
        }
        Ok(())
    }
}

/// Writes consecutive `intervals`, each given with its duration.
pub fn write_interval_log(
    file: &mut impl Write,
    started_at: SystemTime,
    intervals: impl Iterator<Item = (Duration, LatencyHistogram)>,
) -> anyhow::Result<()> {
    let mut serializer = V2DeflateSerializer::new();
    let mut log = IntervalLogWriterBuilder::new()
        .add_comment("[Histogram log format version 1.3]")
        .with_start_time(started_at)
        .with_base_time(started_at)
        .with_max_value_divisor(NS_PER_MS)
        .begin_log_with(file, &mut serializer)?;
    let mut start = Duration::ZERO;
    for (duration, latencies) in intervals {
        log.write_histogram(&latencies.0, start, duration, None)?;
        start += duration;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One sample for each whole number of microseconds from 1 to 10,000.
    fn create_uniform_histogram() -> LatencyHistogram {
        let mut latencies = LatencyHistogram::default();
        (1..=10_000).for_each(|latency_us| latencies.record_latency(Duration::from_micros(latency_us), 1));
        latencies
    }

    #[test]
    fn encoding_round_trip_is_lossless() {
        let mut decoded = LatencyHistogram::default();
        decoded.merge_base64(&create_uniform_histogram().encode_base64()).unwrap();
        assert!(decoded.0 == create_uniform_histogram().0);
    }

    #[test]
    fn hgrm_round_trip_preserves_quantiles() {
        let (mut text, mut decoded) = (Vec::new(), LatencyHistogram::default());
        create_uniform_histogram().write_hgrm(&mut text).unwrap();
        decoded.merge_hgrm(str::from_utf8(&text).unwrap()).unwrap();
        assert_eq!(decoded.get_count(), 10_000);
        for quantile in [0.5, 0.99, 0.999, 1.0] {
            assert!(
                (decoded.get_quantile_us(quantile) / (quantile * 10_000.0) - 1.0).abs() < 0.01,
                "{quantile}"
            );
        }
    }
}
