//! Finds frame boundaries in a stream that may be split at any byte.
//!
//! Only header lines are parsed; payloads are skipped unread. Nesting needs no stack, because an aggregate
//! just adds its element count to the number of values pending in the current frame.

use std::mem;

use crate::token::{Header, PayloadType, parse_header, split_line};
use crate::{CRLF, DecodeError, ScanError, Token};

/// The most that a [`ReplyScanner`] buffers of an unterminated line. A longer one is assumed not to be RESP.
pub const MAX_LINE_BYTES: usize = 1 << 20;

/// Statistics that a [`ReplyScanner`] accumulates.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct ReplyCounts {
    /// Errors at any depth, such as inside the reply to `EXEC`.
    pub error_count: u64,
    /// Nulls at any depth of a reply, such as the misses of `MGET`. Nulls in pushes are excluded.
    pub null_count: u64,
    pub push_count: u64,
    pub first_error: Option<String>,
}

impl ReplyCounts {
    pub fn merge(&mut self, other: Self) {
        self.error_count += other.error_count;
        self.null_count += other.null_count;
        self.push_count += other.push_count;
        self.first_error = self.first_error.take().or(other.first_error);
    }

    #[cold]
    fn record_error(&mut self, message: &[u8]) {
        self.error_count += 1;
        self.first_error.get_or_insert_with(|| String::from_utf8_lossy(message).into_owned());
    }
}

/// Counts the replies in one connection's byte stream, without storing them. Discard it after an error.
#[derive(Debug, Default)]
pub struct ReplyScanner {
    /// The start of a header line whose terminator has not arrived.
    partial_line: Vec<u8>,
    /// The unread bytes of the current payload, including its CRLF.
    pending_payload_bytes: u64,
    /// The values of the current frame whose headers have not arrived.
    pending_value_count: u64,
    is_in_push: bool,
}

impl ReplyScanner {
    /// Consumes all of `input`, and returns the number of replies that it completes. Pushes are not replies.
    #[inline]
    pub fn count_replies(&mut self, mut input: &[u8], counts: &mut ReplyCounts) -> Result<u64, ScanError> {
        let mut reply_count = 0;
        while self.scan_frame(&mut input, counts)? {
            if mem::take(&mut self.is_in_push) {
                counts.push_count += 1;
            } else {
                reply_count += 1;
            }
        }
        Ok(reply_count)
    }

    /// Advances `input` to the end of the current frame and returns true, or exhausts it and returns false.
    #[inline(always)]
    pub(crate) fn scan_frame(
        &mut self,
        input: &mut &[u8],
        counts: &mut ReplyCounts,
    ) -> Result<bool, ScanError> {
        while !input.is_empty() {
            if self.pending_payload_bytes == 0 {
                let Some((line, remaining)) = split_line(input) else {
                    self.buffer_partial_line(mem::take(input))?;
                    break;
                };
                if self.partial_line.is_empty() {
                    self.process_header(line, counts)?;
                } else {
                    self.complete_partial_line(line, counts)?;
                }
                *input = remaining;
            }
            let skipped_bytes = self.pending_payload_bytes.min(input.len() as u64);
            self.pending_payload_bytes -= skipped_bytes;
            *input = &input[skipped_bytes as usize..];

            if self.pending_payload_bytes == 0 && self.pending_value_count == 0 {
                return Ok(true);
            }
        }
        Ok(false)
    }

    #[cold]
    fn buffer_partial_line(&mut self, bytes: &[u8]) -> Result<(), ScanError> {
        self.partial_line.extend_from_slice(bytes);
        if self.partial_line.len() > MAX_LINE_BYTES {
            return Err(ScanError::new(DecodeError::LineTooLong, &self.partial_line));
        }
        Ok(())
    }

    #[cold]
    fn complete_partial_line(&mut self, suffix: &[u8], counts: &mut ReplyCounts) -> Result<(), ScanError> {
        let mut line = mem::take(&mut self.partial_line);
        line.extend_from_slice(suffix);
        self.process_header(&line, counts)
    }

    #[inline(always)]
    fn process_header(&mut self, line: &[u8], counts: &mut ReplyCounts) -> Result<(), ScanError> {
        let is_top_level = self.pending_value_count == 0;
        self.pending_value_count = self.pending_value_count.saturating_sub(1);
        match parse_header(line).map_err(|cause| ScanError::new(cause, line))? {
            Header::Payload(payload_type, len) => {
                if payload_type == PayloadType::BulkError {
                    counts.record_error(b"(a bulk error)");
                }
                self.pending_payload_bytes = len as u64 + CRLF.len() as u64;
            }
            // A null in a push invalidates all keys; it is not a cache miss.
            Header::Token(Token::Null | Token::NullBulkString | Token::NullArray) => {
                counts.null_count += u64::from(!self.is_in_push);
            }
            Header::Token(Token::SimpleError(message)) => counts.record_error(message),
            Header::Token(Token::Array(len) | Token::Set(len)) => self.add_pending_values(len as u64),
            Header::Token(Token::Map(len)) => self.add_pending_values(2 * len as u64),
            Header::Token(Token::Attributes(len)) => self.add_pending_values(2 * len as u64 + 1),
            Header::Token(Token::Push(len)) => {
                // `SUBSCRIBE` in a transaction nests a push inside a reply.
                self.is_in_push |= is_top_level;
                self.add_pending_values(len as u64);
            }
            Header::Token(_) | Header::Integer(_) => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn add_pending_values(&mut self, value_count: u64) {
        self.pending_value_count = self.pending_value_count.saturating_add(value_count);
    }
}
