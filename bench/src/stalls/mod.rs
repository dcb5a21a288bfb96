//! Measures a probe client's latency while another client runs a heavy command.
//!
//! Each scenario fills the server, starts a [probe] that sends `GET`s, and runs the heavy command. It then
//! continues writing, because the allocator may defer freeing, which stalls later allocations. As a control,
//! the probe then runs against the floor server for the same duration, which shows the latency that the host
//! adds.

mod connection;
mod probe;
mod scenarios;

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::builder::PossibleValuesParser;
use clap::value_parser;
use serde::{Deserialize, Serialize};

use crate::endpoint::Endpoint;
use crate::output::OutputFile;
use crate::protocol::ensure_no_keys;
use connection::BlockingConnection;
use probe::{ProbeLatency, measure_latency_during};
use scenarios::{PreparedRequests, SCENARIOS, Scenario, Step};

#[derive(clap::Args)]
pub struct Options {
    /// Run only these scenarios [default: all]
    #[arg(long = "scene", value_name = "NAME", value_delimiter = ',')]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name)))]
    scenario_names: Vec<String>,
    /// Number of keys or members in a scenario
    #[arg(long = "items", value_name = "ITEMS", default_value_t = 5_000_000)]
    #[arg(value_parser = value_parser!(u64).range(1000..))]
    item_count: u64,
    /// Runs of each scenario. The minimum of each metric is reported, because a real stall occurs in every
    /// run
    #[arg(long = "runs", value_name = "RUNS", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    run_count: u64,
    /// How long to continue writing after the heavy command
    #[arg(long = "aftermath", value_name = "DURATION", default_value = "1500ms")]
    #[arg(value_parser = humantime::parse_duration)]
    post_command_duration: Duration,
    /// First replace 5% of the members, to fragment the heap
    #[arg(long)]
    churn: bool,
    /// The port of a `ringside-bench floor` on the same host and CPU as the server, for the control
    #[arg(long, value_name = "PORT")]
    floor_port: Option<u16>,
    /// Run even if the server contains keys. All keys are deleted
    #[arg(long)]
    flush: bool,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    endpoint: Endpoint,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct StallMetrics {
    #[serde(rename = "worst_ms")]
    pub max_latency_ms: f64,
    #[serde(rename = "p99.9_ms")]
    p99_9_ms: f64,
    /// From sending the heavy command to the end of its reply.
    command_ms: f64,
    #[serde(rename = "control_worst_ms")]
    control_max_latency_ms: Option<f64>,
}

struct RunResult {
    probe_latency: ProbeLatency,
    command_duration: Duration,
    control: Option<ProbeLatency>,
}

#[derive(Serialize, Deserialize)]
pub struct ScenarioResult {
    #[serde(rename = "scene")]
    scenario: String,
    pub title: String,
    #[serde(flatten)]
    pub metrics: StallMetrics,
}

pub fn run_scenarios(options: &Options) -> anyhow::Result<()> {
    let mut connection = BlockingConnection::connect(&options.endpoint)?;
    if !options.flush {
        ensure_no_keys(&connection.fetch_reply("INFO keyspace")?)?;
    }
    let json_file = OutputFile::create(options.json.as_deref())?;
    println!("{:<32} {:>9} {:>9} {:>10} {:>9}", "ms", "worst", "p99.9", "command", "control");
    let mut results = Vec::new();
    for scenario in SCENARIOS.iter().filter(|scenario| {
        options.scenario_names.is_empty() || options.scenario_names.iter().any(|name| name == scenario.name)
    }) {
        let metrics = measure_scenario(scenario, &mut connection, options)
            .with_context(|| format!("in scenario {}", scenario.name))?;
        let control = metrics.control_max_latency_ms.map_or("-".into(), |ms| format!("{ms:.2}"));
        let StallMetrics { max_latency_ms, p99_9_ms, command_ms, .. } = metrics;
        println!(
            "{:<32} {max_latency_ms:>9.2} {p99_9_ms:>9.2} {command_ms:>10.1} {control:>9}",
            scenario.title
        );
        results.push(ScenarioResult {
            scenario: scenario.name.into(),
            title: scenario.title.into(),
            metrics,
        });
    }
    connection.run_command("FLUSHALL SYNC")?;
    json_file.write_json(&results)
}

fn measure_scenario(
    scenario: &Scenario,
    connection: &mut BlockingConnection,
    options: &Options,
) -> anyhow::Result<StallMetrics> {
    let (prepared, mut runs) = (PreparedRequests::new(scenario, options.item_count), Vec::new());
    for run_index in 0..options.run_count {
        if run_index == 0 || scenario.is_destructive {
            connection.run_command("FLUSHALL SYNC")?;
            connection.run_command("SET probe value")?;
            run_steps(scenario.fill_steps, connection, &prepared)?;
            run_steps(if options.churn { scenario.churn_steps } else { &[] }, connection, &prepared)?;
        }
        let started_at = Instant::now();
        let (probe_latency, command_duration) = measure_latency_during(&options.endpoint, || {
            let command_duration = run_steps(scenario.heavy_steps, connection, &prepared)?;
            write_new_keys(connection, options.post_command_duration)?;
            Ok(command_duration)
        })?;
        let duration = started_at.elapsed();
        let control = options.floor_port.map(|port| {
            measure_latency_during(&options.endpoint.with_port(port), || {
                thread::sleep(duration);
                Ok(())
            })
        });
        let control = control.transpose()?.map(|(probe_latency, ())| probe_latency);
        runs.push(RunResult { probe_latency, command_duration, control });
    }
    let get_min_ms = |get_metric: fn(&RunResult) -> Option<Duration>| {
        runs.iter().filter_map(get_metric).min().map(|min| min.as_secs_f64() * 1e3)
    };
    Ok(StallMetrics {
        max_latency_ms: get_min_ms(|run| Some(run.probe_latency.max)).context("--runs is 0")?,
        p99_9_ms: get_min_ms(|run| Some(run.probe_latency.p99_9)).context("--runs is 0")?,
        command_ms: get_min_ms(|run| Some(run.command_duration)).context("--runs is 0")?,
        control_max_latency_ms: get_min_ms(|run| run.control.map(|control| control.max)),
    })
}

/// Returns the duration of the last step.
fn run_steps(
    steps: &[Step],
    connection: &mut BlockingConnection,
    prepared: &PreparedRequests,
) -> anyhow::Result<Duration> {
    let mut last_step_duration = Duration::ZERO;
    for step in steps {
        let started_at = Instant::now();
        step.run_step(connection, prepared)?;
        last_step_duration = started_at.elapsed();
    }
    Ok(last_step_duration)
}

/// Writes new keys at a low rate, in several sizes, to make the server allocate.
fn write_new_keys(connection: &mut BlockingConnection, duration: Duration) -> anyhow::Result<()> {
    let started_at = Instant::now();
    for round in (0u64..).take_while(|_| started_at.elapsed() < duration) {
        let value = "x".repeat(16 << (round % 6));
        connection.run_pipeline((0..32).map(|index| format!("SET later:{round}:{index} {value}")))?;
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
