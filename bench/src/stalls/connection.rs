//! A blocking connection that scans replies without decoding them, so that a huge reply costs little CPU
//! time.

use std::io::{BufRead, BufReader, Write};

use anyhow::{bail, ensure};
use ringside_resp::{ReplyCounts, ReplyScanner, Value};
use socket2::Socket;

use crate::endpoint::Endpoint;
use crate::protocol::{ErrorReply, encode_command_line, read_frame};

const BUFFER_BYTES: usize = 256 * 1024;

pub struct BlockingConnection {
    reader: BufReader<Socket>,
}

impl BlockingConnection {
    pub fn connect(endpoint: &Endpoint) -> anyhow::Result<Self> {
        Ok(Self { reader: BufReader::with_capacity(BUFFER_BYTES, endpoint.connect_without_tls()?) })
    }

    /// Sends the encoded `requests`, and reads `reply_count` replies. Fails if any is an error.
    pub fn exchange_requests(&mut self, requests: &[u8], reply_count: u64) -> anyhow::Result<()> {
        let mut pending_reply_count = reply_count;
        self.reader.get_mut().write_all(requests)?;
        let (mut scanner, mut reply_counts) = (ReplyScanner::default(), ReplyCounts::default());
        while pending_reply_count > 0 {
            let input = self.reader.fill_buf()?;
            let input_bytes = input.len();
            ensure!(input_bytes > 0, "the server closed the connection");
            pending_reply_count -= scanner.count_replies(input, &mut reply_counts)?;
            self.reader.consume(input_bytes);
        }
        match reply_counts.first_error {
            Some(error) => bail!(ErrorReply(error)),
            None => Ok(()),
        }
    }

    /// The arguments of each command are separated by single spaces.
    pub fn run_pipeline(&mut self, commands: impl Iterator<Item = impl AsRef<str>>) -> anyhow::Result<()> {
        let (mut requests, mut request_count) = (Vec::new(), 0);
        for command in commands {
            encode_command_line(&mut requests, command.as_ref());
            request_count += 1;
        }
        self.exchange_requests(&requests, request_count)
    }

    /// Runs `command` and discards its reply, which may be too large to decode cheaply.
    pub fn run_command(&mut self, command: &str) -> anyhow::Result<()> {
        self.run_pipeline([command].into_iter())
    }

    /// Runs `command` and decodes its reply.
    pub fn fetch_reply(&mut self, command: &str) -> anyhow::Result<Value> {
        let mut request = Vec::new();
        encode_command_line(&mut request, command);
        self.reader.get_mut().write_all(&request)?;
        read_frame(&mut self.reader)
    }
}
