//! The commands that a client has queued since `MULTI`.

use super::{Client, ClientFlags};
use crate::command_api::{CommandFlags, RegisteredCommand, get_command_table};
use crate::resp::{Batch, Request};

pub struct QueuedTransaction {
    pub requests: Batch,
    size_bytes: usize,
    /// The union of its commands' flags.
    flags: CommandFlags,
    /// A request was rejected, so `EXEC` will fail.
    pub has_queue_error: bool,
}

impl QueuedTransaction {
    pub fn get_size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn get_flags(&self) -> CommandFlags {
        self.flags
    }

    pub fn push(&mut self, command: &RegisteredCommand, request: Request) {
        if !self.has_queue_error {
            self.requests.push(request);
            self.flags |= command.flags;
            self.size_bytes += request.get_size_bytes();
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'static RegisteredCommand, Request<'_>)> {
        let table = get_command_table();
        self.requests.iter().map(move |request| {
            let command = table.resolve_command(request).or_else(|| table.resolve_replayed_command(request));
            (command.expect("only a known command is queued"), request)
        })
    }
}

impl Client {
    /// `requests` is an empty batch, whose memory is reused.
    pub fn begin_transaction(&mut self, requests: Batch) {
        self.flags |= ClientFlags::MULTI;
        let transaction = QueuedTransaction {
            requests,
            size_bytes: 0,
            flags: CommandFlags::empty(),
            has_queue_error: false,
        };
        self.transaction = Some(Box::new(transaction));
    }

    pub fn take_transaction(&mut self) -> Option<Box<QueuedTransaction>> {
        self.flags -= ClientFlags::MULTI;
        self.transaction.take()
    }

    /// Visits the commands that `request` runs: itself, or for `EXEC` the queued ones.
    pub fn for_each_command(
        &self,
        command: &RegisteredCommand,
        request: Request,
        mut visit: impl FnMut(&RegisteredCommand, Request),
    ) {
        match self.transaction.as_ref().filter(|_| command.has_flag(CommandFlags::RUNS_TRANSACTION)) {
            Some(transaction) => transaction.iter().for_each(|(command, request)| visit(command, request)),
            None => visit(command, request),
        }
    }
}
