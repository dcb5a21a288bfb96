//! Daemonizes in two steps, so that the invoking process still gets the exit status and errors of start-up.

use std::fs::File;
use std::io::{self, PipeWriter, Read, Write};
use std::process;

use rustix::process::{WaitOptions, setsid, wait};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout};

/// The process that forked this one, and is waiting for it.
pub struct Parent(PipeWriter);

/// Returns only in the child. The parent exits with success when it is released, and otherwise with the child's status.
/// The process must have only one thread.
pub fn fork_daemon() -> io::Result<Parent> {
    let (mut release_reader, release_writer) = io::pipe()?;
    // SAFETY: there is one thread, so no lock is held that the child could never take.
    match unsafe { libc::fork() } {
        -1 => Err(io::Error::last_os_error()),
        0 => Ok(setsid().map(|_| Parent(release_writer))?),
        _ => {
            drop(release_writer);
            if release_reader.read_exact(&mut [0]).is_ok() {
                process::exit(0);
            }
            process::exit(
                wait(WaitOptions::empty())?.and_then(|(_, status)| status.exit_status()).unwrap_or(1),
            )
        }
    }
}

impl Parent {
    /// Lets the parent exit, and redirects the standard streams to `/dev/null`.
    pub fn release(mut self) -> io::Result<()> {
        let null_device = File::options().read(true).write(true).open("/dev/null")?;
        dup2_stdin(&null_device).and(dup2_stdout(&null_device)).and(dup2_stderr(&null_device))?;
        // The parent may have been interrupted, which must not stop the server.
        let _ = self.0.write_all(&[0]);
        Ok(())
    }
}
