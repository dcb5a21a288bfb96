//! The pushes that a command causes. They are delivered after it, so none lands inside a reply, and a client gets the
//! invalidation for its own write after the reply to that write.

use std::mem;
use std::ops::Range;

use bytes::Bytes;

use crate::tracking::{Invalidation, InvalidationSender};
use crate::transport::ClientIndex;
use crate::types::string::MIN_SHARED_BYTES;

/// Each range refers to [`PushQueue::get_bytes`].
pub enum Push {
    /// An encoded array of keys.
    InvalidateKeys(Range<usize>),
    /// An encoded array of one caching slot, and the key that has changed in it.
    InvalidateSlot {
        encoded: Range<usize>,
        key: Range<usize>,
    },
    InvalidateAll,
    RedirectBroken {
        target_id: u64,
    },
    /// `header` is the encoding of the elements before the channel.
    Message {
        element_count: usize,
        header: Range<usize>,
        body: MessageBody,
    },
    /// Bytes that are the same in both protocols.
    Encoded(Range<usize>),
}

/// The channel and the payload of a message, encoded once for all recipients.
#[derive(Clone)]
pub enum MessageBody {
    Stored(Range<usize>),
    /// It is too large to copy for each recipient.
    Shared(Bytes),
}

#[derive(Default)]
pub struct PushQueue {
    /// Each with its range of `recipients`.
    pushes: Vec<(Push, Range<usize>)>,
    recipients: Vec<ClientIndex>,
    bytes: Vec<u8>,
    /// How many pushes [`deliver_invalidations`](Self::deliver_invalidations) has examined.
    examined_count: usize,
    /// The pushes reveal a write, and wait until the AOF is durable up to this offset.
    log_offset: Option<u64>,
}

impl PushQueue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pushes.is_empty()
    }

    #[inline]
    pub fn get_bytes(&self, range: &Range<usize>) -> &[u8] {
        &self.bytes[range.clone()]
    }

    #[inline]
    pub fn get_log_offset(&self) -> Option<u64> {
        self.log_offset
    }

    /// It applies until the queue is next cleared.
    pub fn require_log_offset(&mut self, log_offset: u64) {
        self.log_offset = self.log_offset.max(Some(log_offset));
    }

    pub fn add_redirect_broken(&mut self, target_id: u64, sources: impl IntoIterator<Item = ClientIndex>) {
        self.add_push(Push::RedirectBroken { target_id }, sources);
    }

    pub fn add_invalidate_all(&mut self, client_index: ClientIndex) {
        self.add_push(Push::InvalidateAll, [client_index]);
    }

    /// The result is valid until the queue is next cleared.
    pub(super) fn encode_body(&mut self, channel: &[u8], payload: &[u8]) -> MessageBody {
        let start = self.bytes.len();
        self.write_bulk(channel);
        if channel.len() + payload.len() < MIN_SHARED_BYTES {
            self.write_bulk(payload);
            return MessageBody::Stored(start..self.bytes.len());
        }
        self.write_header(b'$', payload.len());
        let body = [&self.bytes[start..], payload, b"\r\n"].concat();
        self.bytes.truncate(start);
        MessageBody::Shared(body.into())
    }

    pub(super) fn add_message(
        &mut self,
        header: &[&[u8]],
        body: MessageBody,
        recipients: impl Iterator<Item = ClientIndex>,
    ) {
        let start = self.bytes.len();
        header.iter().for_each(|element| self.write_bulk(element));
        self.add_push(
            Push::Message { element_count: header.len() + 2, header: start..self.bytes.len(), body },
            recipients,
        );
    }

    pub fn add_encoded(&mut self, bytes: &[u8], recipients: impl Iterator<Item = ClientIndex>) {
        let push = Push::Encoded(self.store_bytes(bytes));
        self.add_push(push, recipients);
    }

    fn add_push(&mut self, push: Push, recipients: impl IntoIterator<Item = ClientIndex>) {
        let start = self.recipients.len();
        self.recipients.extend(recipients);
        self.pushes.push((push, start..self.recipients.len()));
    }

    #[inline]
    fn write_header(&mut self, marker: u8, number: usize) {
        self.bytes.push(marker);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }

    #[inline]
    fn write_bulk(&mut self, bytes: &[u8]) {
        self.write_header(b'$', bytes.len());
        self.bytes.extend_from_slice(bytes);
        self.bytes.extend_from_slice(b"\r\n");
    }

    fn store_bytes(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    /// For a client that closes while the queue cannot be delivered. Another client may reuse its index.
    pub fn remove_recipient(&mut self, client_index: ClientIndex) {
        let occurrences = self.recipients.iter_mut().filter(|recipient| **recipient == client_index);
        occurrences.for_each(|recipient| *recipient = ClientIndex::NONE);
    }

    /// Calls `deliver` for each push and each of its recipients, and clears the queue.
    #[inline]
    pub fn deliver_all(&mut self, mut deliver: impl FnMut(&Self, &Push, ClientIndex)) {
        for (push, recipients) in &self.pushes {
            self.recipients[recipients.clone()]
                .iter()
                .filter(|&&client_index| client_index != ClientIndex::NONE)
                .for_each(|&client_index| deliver(self, push, client_index));
        }
        self.clear();
    }

    /// Delivers only the invalidations, and keeps those for `skipped_client`. Returns whether there were any.
    pub fn deliver_invalidations(
        &mut self,
        skipped_client: ClientIndex,
        mut deliver: impl FnMut(&Self, &Push, ClientIndex),
    ) -> bool {
        let mut has_delivered = false;
        for index in mem::replace(&mut self.examined_count, self.pushes.len())..self.pushes.len() {
            let (push, recipients) = &self.pushes[index];
            if matches!(push, Push::InvalidateKeys(_) | Push::InvalidateSlot { .. } | Push::InvalidateAll) {
                let mut remaining = 0..0;
                for offset in recipients.clone() {
                    match self.recipients[offset] {
                        client_index if client_index == skipped_client => remaining = offset..offset + 1,
                        ClientIndex::NONE => {}
                        client_index => deliver(self, push, client_index),
                    }
                }
                (self.pushes[index].1, has_delivered) = (remaining, true);
            }
        }
        has_delivered
    }

    pub fn clear(&mut self) {
        const MAX_RETAINED_BYTES: usize = 1 << 20;
        if self.bytes.capacity() + self.recipients.capacity() * size_of::<ClientIndex>() > MAX_RETAINED_BYTES
        {
            *self = Self::default();
        }
        (self.examined_count, self.log_offset) = (0, None);
        self.pushes.clear();
        self.recipients.clear();
        self.bytes.clear();
    }
}

impl InvalidationSender for PushQueue {
    fn push_invalidation(&mut self, invalidation: Invalidation, clients: &[usize]) {
        let start = self.bytes.len();
        let push = match invalidation {
            Invalidation::Keys(keys) => {
                self.write_header(b'*', keys.len());
                keys.iter().for_each(|key| self.write_bulk(key));
                Push::InvalidateKeys(start..self.bytes.len())
            }
            Invalidation::Slot(slot, key) => {
                self.write_header(b'*', 1);
                self.write_header(b':', slot as usize);
                Push::InvalidateSlot { encoded: start..self.bytes.len(), key: self.store_bytes(key) }
            }
            Invalidation::All => Push::InvalidateAll,
        };
        self.add_push(push, clients.iter().copied().map(ClientIndex));
    }
}
