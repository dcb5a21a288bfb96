//! The `ringside` program.

use std::io::{self, Write};
use std::process::ExitCode;

use ringside::config::{self, Invocation};
use ringside::{server, sys};

fn main() -> ExitCode {
    sys::alloc::configure_allocator();
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("ringside: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> anyhow::Result<()> {
    let text = match Invocation::parse(std::env::args_os().skip(1))? {
        Invocation::Serve(config) => return server::run(*config),
        Invocation::Help => config::format_help(),
        Invocation::Version => format!("ringside {}\n", env!("CARGO_PKG_VERSION")),
    };
    match io::stdout().write_all(text.as_bytes()) {
        // As in `ringside --help | head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => Ok(result?),
    }
}
