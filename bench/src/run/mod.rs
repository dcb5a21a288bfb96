//! The load generator.
//!
//! ```text
//! distribution, template ─► workload ─┐        on each thread of the pool
//!                           schedule ─┴─► generator ─► connection ◄──► server
//!                                                          │
//!                          report ◄── measurement ◄────────┘
//! ```

mod connection;
mod decimal;
mod distribution;
mod generator;
mod measurement;
mod pool;
pub mod report;
mod schedule;
pub mod sweep;
pub mod template;
mod workload;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{bail, ensure};
use clap::value_parser;

use crate::endpoint::Endpoint;
use crate::histogram::write_interval_log;
use crate::output::OutputFile;
use generator::{MeasurementPlan, RunLimit};
use pool::GeneratorPool;
use report::Report;
use schedule::ArrivalRate;

/// Above this rate, a thread could not even iterate over its schedule in real time.
const MAX_RATE: u64 = 50_000_000;

#[derive(clap::Args)]
pub struct Options {
    /// Open loop: send this many requests per second, and measure latency from each one's scheduled time
    /// [default: closed loop, as fast as the server replies]
    #[arg(short, long, value_parser = value_parser!(u64).range(1..=MAX_RATE))]
    rate: Option<u64>,
    /// Use Poisson arrivals, like independent users, instead of evenly spaced requests
    #[arg(long, requires = "rate")]
    poisson: bool,
    /// Measure for this long
    #[arg(short, long, default_value = "5s", value_parser = parse_bounded_duration)]
    duration: Duration,
    /// Measure exactly this many requests instead
    #[arg(short = 'n', long = "requests", value_name = "REQUESTS", conflicts_with = "duration")]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    request_count: Option<u64>,
    /// Write HdrHistogram's percentile table to this file
    #[arg(long, value_name = "FILE")]
    hgrm: Option<PathBuf>,
    /// Write a histogram for each --interval to this file, as an HdrHistogram interval log
    #[arg(long, value_name = "FILE")]
    hlog: Option<PathBuf>,
    /// Length of an interval of --hlog
    #[arg(long, value_name = "DURATION", default_value = "1s", requires = "hlog", value_parser = parse_bounded_duration)]
    interval: Duration,
    #[command(flatten)]
    load: LoadOptions,
}

/// The options that `run_load` and `sweep` share.
#[derive(clap::Args)]
struct LoadOptions {
    /// Run the load for this long before measuring
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    warmup: Option<Duration>,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Count error replies without failing the run
    #[arg(long)]
    allow_errors: bool,
    /// Count nil replies without failing the run
    #[arg(long)]
    allow_misses: bool,
    /// Draw no progress bar. By default one is drawn on a terminal, if a spare CPU is available
    #[arg(long)]
    no_progress: bool,
    #[command(flatten)]
    endpoint: Endpoint,
    #[command(flatten)]
    generator: generator::Settings,
    #[command(flatten)]
    workload: workload::Settings,
}

pub fn run_load(options: &Options) -> anyhow::Result<()> {
    let load = &options.load;
    let json_file = OutputFile::create(load.json.as_deref())?;
    let hgrm_file = OutputFile::create(options.hgrm.as_deref())?;
    let hlog_file = OutputFile::create(options.hlog.as_deref())?;
    let plan = MeasurementPlan {
        limit: options.request_count.map_or(RunLimit::Time(options.duration), RunLimit::Requests),
        arrival_rate: options
            .rate
            .map(|requests_per_second| ArrivalRate { requests_per_second, is_poisson: options.poisson }),
        log_interval: options.hlog.is_some().then_some(options.interval),
    };

    let pool = load.start_generators(plan.arrival_rate)?;
    let started_at = SystemTime::now();
    let measurement = pool.run_measurement("measuring", plan)?;

    let report = Report::new(&measurement, plan.arrival_rate);
    // Ignore a closed pipe, such as from `head`, so that the files are still written.
    let _ = write!(stdout(), "{report}");
    if let Some(warning) = &report.warning {
        eprintln!("warning: {warning}");
    }
    json_file.write_json(&report)?;
    hgrm_file.write_with(|file| measurement.latencies.write_hgrm(file))?;
    hlog_file.write_with(|file| {
        write_interval_log(file, started_at, measurement.iter_intervals(options.interval))
    })?;
    load.check_replies(&report)
}

impl LoadOptions {
    /// Connects and warms up.
    fn start_generators(&self, arrival_rate: Option<ArrivalRate>) -> anyhow::Result<GeneratorPool> {
        let pool = GeneratorPool::connect(self)?;
        if let Some(warmup) = self.warmup.filter(|warmup| !warmup.is_zero()) {
            pool.run_measurement(
                "warming up",
                MeasurementPlan { arrival_rate, ..MeasurementPlan::new_closed_loop(RunLimit::Time(warmup)) },
            )?;
        }
        Ok(pool)
    }

    /// Errors and misses are cheaper than real work, so they would inflate the measured throughput.
    fn check_replies(&self, report: &Report) -> anyhow::Result<()> {
        if let Some(first_error) = &report.first_error
            && !self.allow_errors
        {
            bail!(
                "{} error replies (--allow-errors accepts them); the first: {first_error}",
                report.error_count
            );
        }
        ensure!(
            report.miss_count == 0 || self.allow_misses,
            "{} nil replies: fill the keys first, or pass --allow-misses",
            report.miss_count
        );
        Ok(())
    }
}

fn parse_bounded_duration(text: &str) -> anyhow::Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(
        (Duration::from_millis(1)..=Duration::from_hours(365 * 24)).contains(&duration),
        "expected a duration from 1ms to 1 year"
    );
    Ok(duration)
}
