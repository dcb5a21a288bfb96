//! Integration with the process supervisor: a shell, an init script or systemd.

use std::path::PathBuf;
use std::{env, fs, process};

use anyhow::Context;
use sd_notify::NotifyState;

use crate::config::{Config, Supervision};
use crate::sys::daemon::{self, Parent};

pub(super) struct Service {
    is_supervised: bool,
    parent: Option<Parent>,
    /// Set after the file has been written.
    pid_file: Option<PathBuf>,
}

impl Service {
    /// This may fork, so it must be called before any thread is spawned.
    pub fn start(config: &Config) -> anyhow::Result<Self> {
        let is_supervised = matches!(config.supervised, Supervision::Systemd | Supervision::Auto)
            && env::var_os("NOTIFY_SOCKET").is_some();
        if config.supervised == Supervision::Upstart {
            log::warn!(
                "supervised is upstart, which Ringside does not notify. The job must not have `expect stop`"
            );
        }
        if config.supervised == Supervision::Systemd && !is_supervised {
            log::warn!("supervised is systemd, but NOTIFY_SOCKET is not set. The unit needs Type=notify");
        }
        // systemd listens only to the process that it started.
        let is_daemon = config.daemonize && !is_supervised;
        if is_daemon && config.logfile.is_none() {
            log::warn!("daemonize is on and there is no logfile, so the log ends once the server is ready");
        }
        let parent = is_daemon.then(daemon::fork_daemon).transpose().context("cannot daemonize")?;
        Ok(Self { is_supervised, parent, pid_file: None })
    }

    /// Call this after the listeners are bound, so that a second server does not overwrite the first one's file.
    pub fn write_pid_file(&mut self, config: &Config) {
        let Some(path) = &config.pidfile else { return };
        match fs::write(path, format!("{}\n", process::id())) {
            Ok(()) => self.pid_file = Some(path.clone()),
            // Not fatal, because stock config files name a directory that only root may write to.
            Err(error) => log::warn!("Cannot write the pid file {}: {error}", path.display()),
        }
    }

    pub fn report_status(&self, status: &str) {
        self.notify(&[NotifyState::Status(status)]);
    }

    pub fn report_ready(&mut self) -> anyhow::Result<()> {
        self.notify(&[NotifyState::Ready, NotifyState::Status("Ready to accept connections")]);
        self.parent.take().map_or(Ok(()), Parent::release).context("cannot leave the terminal")
    }

    /// systemd cannot undo this state, so it is sent only after the last snapshot has been saved.
    pub fn report_stopping(&self) {
        self.notify(&[NotifyState::Stopping]);
    }

    fn notify(&self, states: &[NotifyState]) {
        if self.is_supervised
            && let Err(error) = sd_notify::notify(states)
        {
            log::warn!("Cannot notify systemd: {error}");
        }
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if let Some(path) = &self.pid_file {
            let _ = fs::remove_file(path);
        }
    }
}
