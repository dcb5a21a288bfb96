//! One connection of the generator, with at most one batch in flight.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use ringside_resp::{ReplyCounts, ReplyScanner};
use rustls::ClientConnection;

use super::workload::Workload;
use crate::endpoint::Endpoint;
use crate::stream::Stream;
use crate::sys::ring::{Ring, SocketId};

pub const CONNECTION_CLOSED_MESSAGE: &str = "the server closed a connection";

pub struct Connection {
    socket_id: SocketId,
    tls: Option<Box<ClientConnection>>,
    scanner: ReplyScanner,
    pending_reply_count: u64,
    /// True from `send_batch` until `release_if_idle` returns true.
    is_in_use: bool,
    /// The time from which the latency of the batch in flight is measured.
    pub batch_start: Duration,
}

impl Connection {
    pub fn open(
        endpoint: &Endpoint,
        ring: &mut Ring,
        workload: &mut Workload,
        timeout: Duration,
    ) -> anyhow::Result<Self> {
        let mut stream = endpoint.open_stream()?;
        let scanner =
            run_setup_commands(&mut stream, workload, timeout).context("a --setup command failed")?;
        let socket_id = ring.add_socket(stream.socket.into())?;
        Ok(Self {
            socket_id,
            tls: stream.tls,
            scanner,
            pending_reply_count: 0,
            is_in_use: false,
            batch_start: Duration::ZERO,
        })
    }

    pub fn send_batch(
        &mut self,
        ring: &mut Ring,
        workload: &mut Workload,
        request_count: u64,
    ) -> io::Result<()> {
        (self.pending_reply_count, self.is_in_use) = (request_count, true);
        ring.send_output(self.socket_id, |output| {
            workload.write_batch(output, request_count);
            if let Some(tls) = &mut self.tls {
                tls.writer().write_all(output).expect("the TLS buffer is unbounded");
                output.clear();
                while tls.wants_write() && tls.write_tls(output).is_ok() {}
            }
        })
    }

    /// Returns the number of replies that `bytes` completes.
    pub fn process_input(&mut self, mut bytes: &[u8], reply_counts: &mut ReplyCounts) -> anyhow::Result<u64> {
        let mut reply_count =
            if self.tls.is_none() { self.scanner.count_replies(bytes, reply_counts)? } else { 0 };
        // `read_tls` returns 0 after the server's close_notify.
        while let Some(tls) = self.tls.as_mut().filter(|_| !bytes.is_empty())
            && tls.read_tls(&mut bytes)? > 0
        {
            tls.process_new_packets()?;
            let mut reader = tls.reader();
            while let Ok(plaintext @ [_, ..]) = reader.fill_buf() {
                let len = plaintext.len();
                reply_count += self.scanner.count_replies(plaintext, reply_counts)?;
                reader.consume(len);
            }
        }
        ensure!(
            reply_count <= self.pending_reply_count,
            "the server sent more replies than there were requests"
        );
        self.pending_reply_count -= reply_count;
        Ok(reply_count)
    }

    /// Returns true once for each batch. Its replies can arrive before the completion of its send.
    pub fn release_if_idle(&mut self, ring: &Ring) -> bool {
        self.pending_reply_count == 0 && ring.can_send(self.socket_id) && std::mem::take(&mut self.is_in_use)
    }
}

/// Returns the scanner, because it may have stopped in the middle of a push.
fn run_setup_commands(
    stream: &mut Stream,
    workload: &mut Workload,
    timeout: Duration,
) -> anyhow::Result<ReplyScanner> {
    let mut requests = Vec::new();
    let mut pending_reply_count = workload.write_setup(&mut requests);
    stream.socket.set_write_timeout(Some(timeout))?;
    stream.socket.set_read_timeout(Some(timeout))?;
    stream.write_all(&requests)?;

    let (mut scanner, mut reply_counts) = (ReplyScanner::default(), ReplyCounts::default());
    let mut buffer = [0; 4096];
    while pending_reply_count > 0 {
        let len = stream.read(&mut buffer).context("cannot read the reply")?;
        ensure!(len > 0, CONNECTION_CLOSED_MESSAGE);
        pending_reply_count =
            pending_reply_count.saturating_sub(scanner.count_replies(&buffer[..len], &mut reply_counts)?);
        if let Some(error) = reply_counts.first_error {
            bail!(error);
        }
    }
    Ok(scanner)
}
