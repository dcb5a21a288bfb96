//! A blocking RESP3 client that decodes replies, and queues invalidations in arrival order.

use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::time::Duration;

use anyhow::bail;
use ringside_resp::Value;
use socket2::Socket;

use crate::endpoint::Endpoint;
use crate::protocol::{encode_command_line, get_text, read_frame};

const IO_TIMEOUT: Duration = Duration::from_secs(30);
/// Small enough that a batch's replies fit in the socket buffer while the batch is being sent.
const REQUESTS_PER_BATCH: usize = 1000;

pub enum Invalidation {
    Key(String),
    AllKeys,
}

pub struct Client {
    reader: BufReader<Socket>,
    /// Received, and not yet taken by the caller.
    pub invalidations: Vec<Invalidation>,
}

impl Client {
    pub fn connect(endpoint: &Endpoint) -> anyhow::Result<Self> {
        let socket = endpoint.connect_without_tls()?;
        socket.set_read_timeout(Some(IO_TIMEOUT))?;
        socket.set_write_timeout(Some(IO_TIMEOUT))?;
        let mut client = Self { reader: BufReader::new(socket), invalidations: Vec::new() };
        client.run_command("HELLO 3")?;
        Ok(client)
    }

    /// The arguments of `command` are separated by single spaces.
    pub fn run_command(&mut self, command: &str) -> anyhow::Result<Value> {
        self.send_commands(&[command])?;
        self.read_reply()
    }

    /// Runs `commands` in batches, and discards their replies.
    pub fn run_pipeline(&mut self, commands: impl Iterator<Item = String>) -> anyhow::Result<()> {
        let mut commands = commands.peekable();
        while commands.peek().is_some() {
            let batch: Vec<_> = commands.by_ref().take(REQUESTS_PER_BATCH).collect();
            self.send_commands(&batch)?;
            batch.iter().try_for_each(|_| self.read_reply().map(drop))?;
        }
        Ok(())
    }

    pub fn send_commands(&mut self, commands: &[impl AsRef<str>]) -> anyhow::Result<()> {
        let mut requests = Vec::new();
        commands.iter().for_each(|command| encode_command_line(&mut requests, command.as_ref()));
        Ok(self.reader.get_mut().write_all(&requests)?)
    }

    pub fn read_reply(&mut self) -> anyhow::Result<Value> {
        loop {
            match read_frame(&mut self.reader)? {
                Value::Push(elements) => self.record_invalidations(&elements)?,
                mut reply => {
                    sort_sets(&mut reply);
                    return Ok(reply);
                }
            }
        }
    }

    /// Returns whether a push arrived within `timeout`. No request may be in flight.
    pub fn wait_for_push(&mut self, timeout: Duration) -> anyhow::Result<bool> {
        // The kernel treats a zero timeout as no timeout.
        self.reader.get_ref().set_read_timeout(Some(timeout.max(Duration::from_millis(1))))?;
        let fill_result = self.reader.fill_buf().map(drop);
        self.reader.get_ref().set_read_timeout(Some(IO_TIMEOUT))?;
        if fill_result.is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            return Ok(false);
        }
        let Value::Push(elements) = read_frame(&mut self.reader)? else {
            bail!("expected a push, but the server sent a reply with no request in flight")
        };
        self.record_invalidations(&elements).map(|()| true)
    }

    fn record_invalidations(&mut self, push: &[Value]) -> anyhow::Result<()> {
        let [kind, keys] = push else { return Ok(()) };
        match (kind.as_bytes(), keys) {
            (Some(b"invalidate"), Value::Array(keys) | Value::Set(keys)) => {
                for key in keys {
                    self.invalidations.push(Invalidation::Key(get_text(key)?));
                }
            }
            (Some(b"invalidate"), Value::Null) => self.invalidations.push(Invalidation::AllKeys),
            _ => {}
        }
        Ok(())
    }
}

/// Makes replies comparable, because a server may list the members of a set in any order.
fn sort_sets(value: &mut Value) {
    match value {
        Value::Set(members) => members.sort(),
        Value::Array(elements) => elements.iter_mut().for_each(sort_sets),
        Value::Map(entries) => entries.iter_mut().for_each(|(_, value)| sort_sets(value)),
        _ => {}
    }
}
