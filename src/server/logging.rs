//! The server log, in Redis's format so that existing parsers work: `1234:M 02 Jan 2027 13:48:11.123 * Ready to accept
//! connections`. A replica has `S` instead of `M`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{panic, process, thread};

use anyhow::Context;
use log::{Level, Log, Metadata, Record};

use super::syslog::{self, Syslog};
use crate::config::{Config, get_log_role};

struct Logger {
    destination: Destination,
    syslog: Option<Syslog>,
}

enum Destination {
    Stdout,
    /// Each line reopens `path`, so rotation needs no signal. `fallback_file` is used when that fails, as it does when
    /// file descriptors are exhausted.
    File {
        path: PathBuf,
        fallback_file: File,
    },
}

impl Logger {
    fn new(config: &Config, syslog_path: &Path) -> anyhow::Result<Self> {
        let destination = match &config.logfile {
            None => Destination::Stdout,
            Some(path) => {
                let fallback_file = open_log_file(path)
                    .with_context(|| format!("cannot open the log file {}", path.display()))?;
                Destination::File { path: path.clone(), fallback_file }
            }
        };
        let syslog = config.syslog_enabled.then(|| Syslog::new(config, syslog_path));
        Ok(Self { destination, syslog: syslog.transpose().context("cannot create a socket for syslog")? })
    }
}

pub(super) fn init_logger(config: &Config) -> anyhow::Result<()> {
    let logger = Logger::new(config, Path::new(syslog::SOCKET_PATH))?;
    log::set_logger(Box::leak(Box::new(logger))).map_err(anyhow::Error::msg)?;
    config.apply_to_log();
    Ok(())
}

/// Every thread is essential, so a panic on any thread aborts the process, regardless of the panic strategy.
pub(super) fn abort_on_panic() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        log::error!("Aborting: thread {} {panic}", thread::current().name().unwrap_or_default());
        default_hook(panic);
        process::abort();
    }));
}

fn open_log_file(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(path)
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.level() <= log::max_level()
    }

    fn log(&self, record: &Record) {
        let level_symbol = match record.level() {
            Level::Error | Level::Warn => '#',
            Level::Info => '*',
            Level::Debug => '-',
            Level::Trace => '.',
        };
        let time = chrono::Local::now().format("%d %b %Y %H:%M:%S%.3f");
        // A message may quote client input, which must not be able to forge a log line.
        let message = record.args().to_string().replace(char::is_control, " ");
        let line = format!("{}:{} {time} {level_symbol} {message}\n", process::id(), get_log_role());
        // There is nowhere to report a failure to write the log.
        let _ = match &self.destination {
            Destination::Stdout => io::stdout().write_all(line.as_bytes()),
            Destination::File { path, fallback_file } => {
                open_log_file(path).as_ref().unwrap_or(fallback_file).write_all(line.as_bytes())
            }
        };
        if let Some(syslog) = &self.syslog {
            let _ = syslog.send_message(record.level(), &message);
        }
    }

    fn flush(&self) {}
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::net::UnixDatagram;

    use super::*;
    use crate::config::Invocation;

    #[test]
    fn syslog_receives_a_copy_and_cannot_block_logging() {
        let directory = tempfile::tempdir().unwrap();
        let (socket_path, log_path) = (directory.path().join("socket"), directory.path().join("log"));
        let flags = ["--syslog-enabled yes", "--syslog-ident cache", "--syslog-facility local3", "--logfile"];
        let arguments = flags.into_iter().map(Into::into).chain([log_path.clone().into()]);
        let Ok(Invocation::Serve(config)) = Invocation::parse(arguments) else {
            panic!("{flags:?} are invalid")
        };
        let logger = Logger::new(&config, &socket_path).unwrap();
        let log_warning =
            || logger.log(&Record::builder().level(Level::Warn).args(format_args!("a\nb")).build());

        // The daemon is not running yet.
        log_warning();
        let daemon = UnixDatagram::bind(&socket_path).unwrap();
        daemon.set_nonblocking(true).unwrap();
        log_warning();
        let mut buffer = [0; 256];
        let len = daemon.recv(&mut buffer).unwrap();
        let datagram = str::from_utf8(&buffer[..len]).unwrap();
        // Facility 19 times 8, plus severity 4.
        assert!(datagram.starts_with("<156>"), "{datagram}");
        assert!(datagram.ends_with(&format!(" cache[{}]: a b", process::id())), "{datagram}");

        while logger.syslog.as_ref().unwrap().send_message(Level::Info, "fills the queue").is_ok() {}
        log_warning();
        assert_eq!(fs::read_to_string(log_path).unwrap().matches(" # a b\n").count(), 3);
    }
}
