//! An RDB on its way from the saver thread to replicas.

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, unbounded};

pub struct FullSync {
    receiver: Receiver<Bytes>,
    eof_marker: String,
    /// The whole RDB so far, for the replicas that need its length first.
    buffered_chunks: Vec<Bytes>,
    buffered_bytes: usize,
}

impl FullSync {
    /// Also returns the saver's end. The channel is emptied in every iteration, into outputs that have a limit.
    pub fn new(eof_marker: String) -> (Self, Sender<Bytes>) {
        let (sender, receiver) = unbounded();
        (Self { receiver, eof_marker, buffered_chunks: Vec::new(), buffered_bytes: 0 }, sender)
    }

    pub fn get_eof_marker(&self) -> &str {
        &self.eof_marker
    }

    pub fn get_buffered_chunks(&self) -> &[Bytes] {
        &self.buffered_chunks
    }

    pub fn get_buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    /// Passes each new chunk to `forward`, and keeps it too if it `is_buffered`.
    pub fn receive_chunks(&mut self, is_buffered: bool, mut forward: impl FnMut(&Bytes)) {
        for chunk in self.receiver.try_iter().take(self.receiver.len()) {
            forward(&chunk);
            if is_buffered {
                self.buffered_bytes += chunk.len();
                self.buffered_chunks.push(chunk);
            }
        }
    }
}
