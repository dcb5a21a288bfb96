//! A client of the local syslog daemon. The C library's `syslog` blocks for as long as the daemon does not read.

use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{io, process};

use log::Level;

use crate::config::Config;

pub(super) const SOCKET_PATH: &str = "/dev/log";
/// A message is dropped if the daemon's queue stays full for this long.
const SEND_TIMEOUT: Duration = Duration::from_millis(10);

pub(super) struct Syslog {
    /// Not connected, so that a daemon that starts late or restarts is found.
    socket: UnixDatagram,
    socket_path: PathBuf,
    identifier: String,
    facility: i32,
}

impl Syslog {
    pub fn new(config: &Config, socket_path: &Path) -> io::Result<Self> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        let (identifier, facility) = (config.syslog_ident.clone(), config.syslog_facility);
        Ok(Self { socket, socket_path: socket_path.into(), identifier, facility })
    }

    /// The format is that of RFC 3164, without a host name.
    pub fn send_message(&self, level: Level, message: &str) -> io::Result<()> {
        let severity = match level {
            Level::Error | Level::Warn => libc::LOG_WARNING,
            Level::Info => libc::LOG_NOTICE,
            Level::Debug => libc::LOG_INFO,
            Level::Trace => libc::LOG_DEBUG,
        };
        let (priority, time) = (self.facility | severity, chrono::Local::now().format("%b %e %T"));
        let datagram = format!("<{priority}>{time} {}[{}]: {message}", self.identifier, process::id());
        self.socket.send_to(datagram.as_bytes(), &self.socket_path).map(drop)
    }
}
