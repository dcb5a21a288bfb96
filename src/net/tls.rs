//! The record layer of a TLS connection, after its [handshake](super::handshakes).
//!
//! Output is encrypted one slice at a time, after the previous slice is sent, so a huge reply neither stalls the thread
//! nor is stored twice.

use std::io::{self, BufRead, ErrorKind, IoSlice, Write};
use std::mem;

use rustls::ServerConnection;

use super::send_queue::{MAX_SEND_CHUNKS, SendQueue};
use crate::resp::Chunk;

const SLICE_BYTES: usize = 128 * 1024;

pub(super) struct TlsSession {
    tls: ServerConnection,
    pub plaintext: SendQueue,
    /// The plaintext size of the records that are being sent.
    pub encrypted_bytes: usize,
    /// `close_notify` is to be sent after the remaining output.
    pub is_closing: bool,
}

impl TlsSession {
    pub fn new(mut tls: ServerConnection) -> Self {
        tls.set_buffer_limit(Some(SLICE_BYTES));
        Self { tls, plaintext: SendQueue::default(), encrypted_bytes: 0, is_closing: false }
    }

    /// Passes buffered plaintext, then that of `records`, to `consume`. Returns whether the peer has closed.
    pub fn decrypt(&mut self, mut records: &[u8], mut consume: impl FnMut(&[u8])) -> io::Result<bool> {
        loop {
            let mut reader = self.tls.reader();
            match reader.fill_buf() {
                Ok([]) => return Ok(true),
                Ok(plaintext) => {
                    let len = plaintext.len();
                    consume(plaintext);
                    reader.consume(len);
                }
                Err(error) if error.kind() != ErrorKind::WouldBlock => return Err(error),
                Err(_) if records.is_empty() => return Ok(false),
                Err(_) => {
                    self.tls.read_tls(&mut records)?;
                    self.tls.process_new_packets().map_err(io::Error::other)?;
                }
            }
        }
    }

    /// Fills the empty `send_queue` with the next records, if there are any.
    pub fn encrypt(&mut self, send_queue: &mut SendQueue, spare_buffers: &mut Vec<Vec<u8>>) {
        if !self.plaintext.is_empty() {
            let mut slices = [IoSlice::new(&[]); MAX_SEND_CHUNKS];
            let len = self
                .tls
                .writer()
                .write_vectored(self.plaintext.begin_vectored_send(&mut slices))
                .unwrap_or(0);
            self.plaintext.complete_send(len, spare_buffers);
            self.encrypted_bytes += len;
        }
        if self.plaintext.is_empty() && mem::take(&mut self.is_closing) {
            self.tls.send_close_notify();
        }
        if self.tls.wants_write() {
            let mut records = spare_buffers.pop().unwrap_or_default();
            records.clear();
            while self.tls.wants_write() && self.tls.write_tls(&mut records).is_ok() {}
            send_queue.push(Chunk::Owned(records), spare_buffers);
        }
    }
}
