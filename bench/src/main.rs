//! Benchmarks for RESP servers. Each subcommand has a module: see [`Command`].

mod endpoint;
mod floor;
mod freshness;
mod histogram;
mod output;
mod plot;
mod protocol;
mod run;
mod stalls;
mod stream;
#[expect(unsafe_code, reason = "io_uring and sched_setscheduler have no safe interface")]
mod sys;

use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Generate load on a RESP server, and report its throughput and latency
    Run(run::Options),
    /// Raise the request rate in steps, and report the latency at each
    Sweep(run::sweep::Options),
    /// Draw the results of run, sweep and stalls as charts in one HTML or SVG file
    Report(plot::Options),
    /// Check client-side caches for stale reads, and time invalidations. Deletes all keys
    Freshness(freshness::Options),
    /// Run a server that neither parses nor stores, to measure the limit of this host's network path
    Floor(endpoint::Address),
    /// Measure a probe client's latency while another client runs a heavy command. Deletes all keys
    Stalls(stalls::Options),
}

fn main() -> ExitCode {
    let command = Command::parse();
    raise_descriptor_limit();
    let result = match command {
        Command::Run(options) => run::run_load(&options),
        Command::Sweep(options) => run::sweep::run_sweep(&options),
        Command::Report(options) => plot::write_report(&options),
        Command::Freshness(options) => freshness::run_checks(&options),
        Command::Floor(address) => floor::run_server(&address),
        Command::Stalls(options) => stalls::run_scenarios(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ringside-bench: {error:#}");
            ExitCode::FAILURE
        }
    }
}

/// The usual soft limit of 1,024 is too low for a run with many connections.
fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // A failure is reported later, by the first connection that gets no descriptor.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}
