//! Measures the delay of an invalidation push: after a write, and after the expiry of a key that no client
//! accesses.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::value_parser;
use serde::Serialize;

use super::client::{Client, Invalidation};
use crate::endpoint::Endpoint;
use crate::protocol::get_text_pair;

/// Time to set and read the tracked keys before the first of them expires.
const SETUP_DURATION: Duration = Duration::from_millis(500);
/// Long enough for the server to go idle between two expiry times.
const EXPIRY_INTERVAL: Duration = Duration::from_millis(3);
const CLOCK_SAMPLE_COUNT: usize = 100;

#[derive(clap::Args)]
#[group(id = "delays")]
#[command(next_help_heading = "Delays")]
pub struct Settings {
    /// Number of invalidations to time, for writes and again for expiry
    #[arg(long = "samples", value_name = "SAMPLES", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    sample_count: u32,
    /// Number of additional keys, which expire in an hour
    #[arg(long = "pending", value_name = "PENDING", default_value_t = 1_000_000)]
    pending_key_count: u64,
    /// How long to wait for an invalidation after a write, or after the last expiry time
    #[arg(long = "patience", value_name = "DURATION", default_value = "5s")]
    #[arg(value_parser = humantime::parse_duration)]
    push_timeout: Duration,
}

/// Missing pushes rank last, and a percentile that falls among them is `None`.
#[derive(Debug, PartialEq, Serialize)]
pub struct DelayMetrics {
    #[serde(rename = "samples")]
    sample_count: u32,
    #[serde(rename = "missing")]
    missing_count: u32,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
    max_ms: Option<f64>,
}

impl DelayMetrics {
    fn from_delays(mut delays: Vec<Duration>, sample_count: u32) -> Self {
        delays.sort();
        let get_percentile_ms = |percent: u32| {
            let rank = (sample_count * percent).div_ceil(100) as usize;
            delays.get(rank - 1).map(|delay| delay.as_micros() as f64 / 1000.0)
        };
        Self {
            sample_count,
            missing_count: sample_count - delays.len() as u32,
            p50_ms: get_percentile_ms(50),
            p99_ms: get_percentile_ms(99),
            max_ms: get_percentile_ms(100),
        }
    }
}

fn connect_tracking_client(endpoint: &Endpoint) -> anyhow::Result<Client> {
    let mut reader = Client::connect(endpoint)?;
    reader.run_command("CLIENT TRACKING on")?;
    Ok(reader)
}

/// Measures from sending a write to reading its push on another connection. Stops at the first missing push.
pub fn measure_write_delays(endpoint: &Endpoint, settings: &Settings) -> anyhow::Result<DelayMetrics> {
    let (mut reader, mut writer) = (connect_tracking_client(endpoint)?, Client::connect(endpoint)?);
    let mut delays = Vec::new();
    for index in 0..settings.sample_count {
        reader.run_command("GET written")?;
        let sent_at = Instant::now();
        writer.send_commands(&[format!("SET written {index}")])?;
        if !reader.wait_for_push(settings.push_timeout)? {
            break;
        }
        delays.push(sent_at.elapsed());
        writer.read_reply()?;
    }
    Ok(DelayMetrics::from_delays(delays, settings.sample_count))
}

/// Measures from a key's expiry time, by the server's clock, to reading its push. Sends nothing while
/// waiting.
pub fn measure_expiry_delays(endpoint: &Endpoint, settings: &Settings) -> anyhow::Result<DelayMetrics> {
    let mut writer = Client::connect(endpoint)?;
    writer.run_pipeline(
        (0..settings.pending_key_count).map(|index| format!("SET pending:{index} x EX 3600")),
    )?;
    let mut reader = connect_tracking_client(endpoint)?;

    let (origin, origin_unix_time) = read_server_clock(&mut writer)?;
    let first_expiry_time = Duration::from_millis((origin_unix_time + SETUP_DURATION).as_millis() as u64);
    let get_expiry_time = |index| first_expiry_time + EXPIRY_INTERVAL * index;
    let get_server_time = || origin_unix_time + origin.elapsed();
    let mut expiry_times: HashMap<_, _> = (0..settings.sample_count)
        .map(|index| (format!("expiring:{index}"), get_expiry_time(index)))
        .collect();
    writer.run_pipeline(
        expiry_times.iter().map(|(key, expiry_time)| format!("SET {key} x PXAT {}", expiry_time.as_millis())),
    )?;
    reader.run_pipeline(expiry_times.keys().map(|key| format!("GET {key}")))?;
    ensure!(
        get_server_time() < first_expiry_time,
        "the keys began to expire before all were read: try fewer --samples"
    );

    let (wait_deadline, mut delays) =
        (get_expiry_time(settings.sample_count).saturating_add(settings.push_timeout), Vec::new());
    while !expiry_times.is_empty() && reader.wait_for_push(wait_deadline.saturating_sub(get_server_time()))? {
        let now = get_server_time();
        for invalidation in reader.invalidations.drain(..) {
            if let Invalidation::Key(key) = invalidation {
                delays.extend(expiry_times.remove(&key).map(|expiry_time| now.saturating_sub(expiry_time)));
            }
        }
    }
    Ok(DelayMetrics::from_delays(delays, settings.sample_count))
}

/// Returns an instant and the server's Unix time at that instant, accurate to half of the fastest round trip.
fn read_server_clock(client: &mut Client) -> anyhow::Result<(Instant, Duration)> {
    let sample_clock = |_| {
        let sent_at = Instant::now();
        let time = client.run_command("TIME")?;
        let (round_trip, (seconds, micros)) = (sent_at.elapsed(), get_text_pair(&time)?);
        let unix_time = Duration::from_secs(seconds.parse()?) + Duration::from_micros(micros.parse()?);
        Ok((round_trip, (sent_at + round_trip / 2, unix_time)))
    };
    let clock_samples = (0..CLOCK_SAMPLE_COUNT).map(sample_clock).collect::<anyhow::Result<Vec<_>>>()?;
    Ok(clock_samples.into_iter().min().context("the clock was not read")?.1)
}

impl fmt::Display for DelayMetrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, delay_ms) in [("p50", self.p50_ms), ("p99", self.p99_ms), ("max", self.max_ms)] {
            write!(f, "{name} {}, ", delay_ms.map_or("unknown".into(), |ms| format!("{ms:.3} ms")))?;
        }
        write!(f, "{} of {} missing", self.missing_count, self.sample_count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_pushes_rank_as_the_slowest() {
        let delays = DelayMetrics::from_delays((1..=99).rev().map(Duration::from_millis).collect(), 100);
        assert_eq!(
            delays,
            DelayMetrics {
                sample_count: 100,
                missing_count: 1,
                p50_ms: Some(50.0),
                p99_ms: Some(99.0),
                max_ms: None
            }
        );
    }
}
