//! The context of a command on the connection or the server.

use std::io;
use std::path::{Path, PathBuf};

use super::ServerState;
use super::frame::CommandFrame;
use crate::client::Client;
use crate::command_api::{Args, CommandResult, EarlyExit};
use crate::resp::ReplyBuffer;
use crate::transport::ClientIndex;

pub type ServerHandler = fn(&mut ServerContext, &mut Args) -> CommandResult;

pub struct ServerContext<'a> {
    pub state: &'a mut ServerState,
    pub frame: &'a mut CommandFrame,
    pub client_index: ClientIndex,
    /// It joins the client's output when the top-level handler returns, so no push can land inside it.
    pub reply: &'a mut ReplyBuffer,
}

impl ServerContext<'_> {
    pub fn get_client(&mut self) -> &mut Client {
        &mut self.state.clients[self.client_index]
    }

    pub fn get_unix_ms(&self) -> u64 {
        self.frame.get_unix_ms(&self.state.clock)
    }

    /// Has a worker write the reply, because that needs blocking I/O. A transaction cannot wait, and runs `job` itself.
    pub fn run_io_job(&mut self, job: impl FnOnce(&mut ReplyBuffer) + Send + 'static) -> CommandResult {
        if self.frame.budget.can_block() {
            return Err(EarlyExit::RunIoJob(Box::new(job)));
        }
        job(self.reply);
        Ok(())
    }

    /// Has a worker call `write_file`. Workers may finish out of order, so none replaces a later version of `path`.
    pub fn save_file(
        &mut self,
        path: PathBuf,
        error_prefix: &'static str,
        write_file: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
    ) -> CommandResult {
        let (version, written_version) = self.state.tasks.allocate_file_version(&path);
        self.run_io_job(move |reply| {
            let mut written_version = written_version.lock().expect("a panic ends the process");
            if *written_version < version {
                if let Err(error) = write_file(&path) {
                    return reply.write_error(format!("{error_prefix}: {error}").as_bytes());
                }
                *written_version = version;
            }
            reply.write_ok();
        })
    }
}
