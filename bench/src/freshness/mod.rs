//! Checks a server's support for client-side caching: a [random] test for stale reads, fixed invalidation
//! test [cases], and the [delays] of invalidation pushes.

mod cases;
mod client;
mod delays;
mod random;

use std::path::PathBuf;

use serde::Serialize;

use crate::endpoint::Endpoint;
use crate::output::OutputFile;
use crate::protocol::ensure_no_keys;
use client::Client;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    /// Caching clients read random keys while another client writes them
    Random,
    /// Test cases for known causes of stale reads
    Cases,
    /// The delay from a write to its invalidation
    Write,
    /// The delay from a key's expiry time to its invalidation
    Expiry,
}

#[derive(clap::Args)]
pub struct Options {
    /// The checks to run
    #[arg(
        long = "part",
        value_name = "NAME",
        value_delimiter = ',',
        default_value = "random,cases,write,expiry"
    )]
    parts: Vec<Part>,
    /// Run even if the server contains keys. All keys are deleted
    #[arg(long)]
    flush: bool,
    /// Also write the results to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    #[command(flatten)]
    endpoint: Endpoint,
    #[command(flatten)]
    random: random::Settings,
    #[command(flatten)]
    delays: delays::Settings,
}

#[derive(Default, Serialize)]
struct Report {
    random: Vec<random::ReaderCounts>,
    cases: Vec<cases::CaseResult>,
    write: Option<delays::DelayMetrics>,
    expiry: Option<delays::DelayMetrics>,
}

/// Stale reads are reported as results, and do not cause an error.
pub fn run_checks(options: &Options) -> anyhow::Result<()> {
    let endpoint = &options.endpoint;
    let mut control_client = Client::connect(endpoint)?;
    if !options.flush {
        ensure_no_keys(&control_client.run_command("INFO keyspace")?)?;
    }
    let json_file = OutputFile::create(options.json.as_deref())?;

    let mut report = Report::default();
    control_client.run_command("FLUSHALL")?;
    for &part in &options.parts {
        let result = run_part(part, options, &mut report);
        let flush_result = control_client.run_command("FLUSHALL");
        result.and(flush_result)?;
    }
    json_file.write_json(&report)
}

fn run_part(part: Part, options: &Options, report: &mut Report) -> anyhow::Result<()> {
    let Options { endpoint, random, delays, .. } = options;
    match part {
        Part::Random => {
            report.random = random::run_random_check(endpoint, random)?;
            report.random.iter().for_each(|counts| println!("{counts}"));
        }
        Part::Cases => {
            report.cases = cases::run_all_cases(endpoint)?;
            report.cases.iter().for_each(|result| println!("{result}"));
        }
        Part::Write => {
            println!("write      {}", report.write.insert(delays::measure_write_delays(endpoint, delays)?))
        }
        Part::Expiry => {
            println!("expiry     {}", report.expiry.insert(delays::measure_expiry_delays(endpoint, delays)?))
        }
    }
    Ok(())
}
