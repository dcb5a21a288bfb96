//! Open-loop runs at increasing rates over the same connections, to find the rate at which tail latency
//! rises.

use std::io::Write;
use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;
use serde::{Deserialize, Serialize};

use super::generator::{MeasurementPlan, RunLimit};
use super::report::Report;
use super::schedule::ArrivalRate;
use super::{LoadOptions, MAX_RATE, parse_bounded_duration};
use crate::histogram::Percentiles;
use crate::output::OutputFile;
use crate::plot::{Page, PlotFile};

#[derive(clap::Args)]
pub struct Options {
    /// The first rate, in requests per second [default: the last rate divided by --steps]
    #[arg(long = "from", value_name = "RATE", value_parser = value_parser!(u64).range(1..=MAX_RATE))]
    first_rate: Option<u64>,
    /// The last rate [default: the closed-loop throughput]
    #[arg(long = "to", value_name = "RATE", value_parser = value_parser!(u64).range(1..=MAX_RATE))]
    last_rate: Option<u64>,
    /// Number of rates. The sweep ends early at a rate that is not sustained
    #[arg(long = "steps", value_name = "STEPS", default_value_t = 10)]
    #[arg(value_parser = value_parser!(u64).range(2..=1000))]
    step_count: u64,
    /// Measure each rate for this long
    #[arg(short, long, default_value = "2s", value_parser = parse_bounded_duration)]
    duration: Duration,
    /// Use Poisson arrivals, like independent users, instead of evenly spaced requests
    #[arg(long)]
    poisson: bool,
    /// Plot latency against throughput in this .svg or .html file
    #[arg(long, value_name = "FILE")]
    plot: Option<PlotFile>,
    #[command(flatten)]
    load: LoadOptions,
}

#[derive(Serialize, Deserialize)]
pub struct Sweep {
    pub steps: Vec<Report>,
}

pub fn run_sweep(options: &Options) -> anyhow::Result<()> {
    let (load, closed_loop_plan) =
        (&options.load, MeasurementPlan::new_closed_loop(RunLimit::Time(options.duration)));
    let create_arrival_rate =
        |requests_per_second| Some(ArrivalRate { requests_per_second, is_poisson: options.poisson });
    let json_file = OutputFile::create(load.json.as_deref())?;
    let plot_file = OutputFile::create(options.plot.as_ref().map(|plot| plot.path.as_path()))?;

    // With `--to`, the warm-up must not exceed that rate either.
    let pool = load.start_generators(options.last_rate.and_then(|last_rate| {
        create_arrival_rate(options.first_rate.unwrap_or(last_rate.div_ceil(options.step_count)))
    }))?;
    let last_rate = match options.last_rate {
        Some(last_rate) => last_rate,
        None => {
            let peak = Report::new(&pool.run_measurement("finding the peak", closed_loop_plan)?, None);
            load.check_replies(&peak)?;
            (peak.requests_per_second as u64).max(1)
        }
    };
    let first_rate = options.first_rate.unwrap_or(last_rate.div_ceil(options.step_count));
    ensure!(first_rate <= last_rate, "--from ({first_rate}) exceeds the last rate ({last_rate})");

    println!(
        "{:>10} {:>10} {:>10} {:>10} {:>10} {:>10}",
        "target/s", "reached/s", "p50 µs", "p99 µs", "p99.9 µs", "max µs"
    );
    let mut sweep = Sweep { steps: Vec::new() };
    let result = (|| {
        for rate in (0..options.step_count)
            .map(|step_index| first_rate + (last_rate - first_rate) * step_index / (options.step_count - 1))
        {
            let plan = MeasurementPlan { arrival_rate: create_arrival_rate(rate), ..closed_loop_plan };
            let report = sweep.steps.push_mut(Report::new(
                &pool.run_measurement(&format!("at {rate}/s"), plan)?,
                plan.arrival_rate,
            ));
            print_step(rate, report);
            load.check_replies(report)?;
            if report.is_overloaded() {
                break;
            }
        }
        Ok(())
    })();

    // Save the completed steps even after a failure.
    json_file.write_json(&sweep)?;
    if let Some(plot) = &options.plot {
        let mut page = Page::new(load.endpoint.to_string());
        page.add_sweep(String::new(), sweep);
        plot_file.write_with(|file| Ok(file.write_all(page.render_document(plot.format).as_bytes())?))?;
    }
    result
}

fn print_step(rate: u64, report: &Report) {
    let (achieved_rate, Percentiles { p50, p99, p99_9, max }) =
        (report.requests_per_second, report.latency_us);
    println!("{rate:>10} {achieved_rate:>10.0} {p50:>10.1} {p99:>10.1} {p99_9:>10.1} {max:>10.1}");
    if let Some(warning) = &report.warning {
        eprintln!("warning: {warning}");
    }
}
