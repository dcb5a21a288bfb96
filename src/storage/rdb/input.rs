//! Decodes RDB numbers and strings.
//!
//! Reads use a window copied from the source's buffer. Bytes are consumed from the source only when the window is
//! exhausted, so the checksum is updated in large blocks, and nothing after the RDB data is consumed.

use std::io::{BufRead, ErrorKind};
use std::ops::Range;

use crc_fast::Digest;

use super::{CHECKSUM, code, lzf};
use crate::storage::CorruptionError;

const WINDOW_BYTES: usize = 32 * 1024;
/// The maximum length that a table can store. No request is longer.
const MAX_STRING_BYTES: u64 = u32::MAX as u64;

pub struct RdbInput<'a> {
    source: &'a mut dyn BufRead,
    window: Vec<u8>,
    window_position: usize,
    /// The input offset of `window`. `digest` covers all bytes before it.
    window_offset: u64,
    digest: Digest,
    size_hint_bytes: u64,
    /// The remaining number of bytes that compressed strings may expand to.
    pub expansion_budget_bytes: usize,
}

impl<'a> RdbInput<'a> {
    pub fn new(source: &'a mut dyn BufRead, size_hint_bytes: u64) -> Self {
        Self {
            source,
            window: Vec::new(),
            window_position: 0,
            window_offset: 0,
            digest: Digest::new(CHECKSUM),
            size_hint_bytes,
            expansion_budget_bytes: usize::MAX,
        }
    }

    #[inline]
    pub fn get_offset(&self) -> u64 {
        self.window_offset + self.window_position as u64
    }

    /// Limits a declared `count` to the size of the remaining input, assuming at least one byte per element.
    pub fn clamp_count(&self, count: u64) -> usize {
        count.min(self.size_hint_bytes.saturating_sub(self.get_offset())) as usize
    }

    #[cold]
    pub fn create_error(&self, cause: impl Into<String>) -> CorruptionError {
        CorruptionError { offset: self.get_offset(), cause: cause.into() }
    }

    #[inline]
    pub fn check_condition(&self, condition: bool, cause: &str) -> Result<(), CorruptionError> {
        if condition { Ok(()) } else { Err(self.create_error(cause)) }
    }

    /// Consumes the bytes read so far from `source`, and returns their checksum.
    pub fn consume_window(&mut self) -> u64 {
        self.digest.update(&self.window[..self.window_position]);
        self.source.consume(self.window_position);
        (self.window_offset, self.window_position) = (self.get_offset(), 0);
        self.window.clear();
        self.digest.finalize()
    }

    #[cold]
    fn refill_window(&mut self) -> Result<(), CorruptionError> {
        self.consume_window();
        loop {
            match self.source.fill_buf() {
                Ok([]) => return Err(self.create_error("unexpected end of input")),
                Ok(bytes) => {
                    self.window.extend_from_slice(&bytes[..bytes.len().min(WINDOW_BYTES)]);
                    return Ok(());
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => return Err(self.create_error(format!("cannot read: {error}"))),
            }
        }
    }

    #[inline(always)]
    pub fn peek_byte(&mut self) -> Result<u8, CorruptionError> {
        if self.window_position >= self.window.len() {
            self.refill_window()?;
        }
        Ok(self.window[self.window_position])
    }

    #[inline(always)]
    pub fn read_byte(&mut self) -> Result<u8, CorruptionError> {
        self.peek_byte().inspect(|_| self.window_position += 1)
    }

    #[inline]
    pub fn read_array<const N: usize>(&mut self) -> Result<[u8; N], CorruptionError> {
        if let Some(&array) = self.window[self.window_position..].first_chunk() {
            self.window_position += N;
            return Ok(array);
        }
        let mut array = [0; N];
        array.iter_mut().try_for_each(|element| self.read_byte().map(|byte| *element = byte))?;
        Ok(array)
    }

    #[inline(always)]
    pub fn append_raw(&mut self, len: u64, out: &mut Vec<u8>) -> Result<(), CorruptionError> {
        let Some(bytes) = self.window[self.window_position..].get(..len as usize) else {
            return self.append_chunked(len, out);
        };
        out.extend_from_slice(bytes);
        self.window_position += bytes.len();
        Ok(())
    }

    fn append_chunked(&mut self, len: u64, out: &mut Vec<u8>) -> Result<(), CorruptionError> {
        self.check_condition(len <= MAX_STRING_BYTES, "a string's declared length is 4 GB or longer")?;
        out.reserve(self.clamp_count(len));
        let end = out.len() + len as usize;
        while out.len() < end {
            self.peek_byte()?;
            let chunk_len = (end - out.len()).min(self.window.len() - self.window_position);
            out.extend_from_slice(&self.window[self.window_position..][..chunk_len]);
            self.window_position += chunk_len;
        }
        Ok(())
    }

    #[inline(always)]
    pub fn read_number(&mut self) -> Result<u64, CorruptionError> {
        match self.read_byte()? {
            short @ ..code::LENGTH_14 => Ok(short.into()),
            first_byte => self.read_long_number(first_byte),
        }
    }

    fn read_long_number(&mut self, first_byte: u8) -> Result<u64, CorruptionError> {
        match first_byte {
            ..code::LENGTH_32 => {
                Ok(u16::from_be_bytes([first_byte & !code::LENGTH_14, self.read_byte()?]).into())
            }
            code::LENGTH_32 => Ok(u32::from_be_bytes(self.read_array()?).into()),
            code::LENGTH_64 => Ok(u64::from_be_bytes(self.read_array()?)),
            _ => Err(self.create_error(format!("invalid length prefix {first_byte}"))),
        }
    }

    /// Decodes -1 as `None`, and clamps other negative timestamps to zero.
    #[inline]
    pub fn read_time_ms(&mut self) -> Result<Option<u64>, CorruptionError> {
        let time_ms = i64::from_le_bytes(self.read_array()?);
        Ok((time_ms != -1).then_some(time_ms.max(0) as u64))
    }

    pub fn read_string(&mut self) -> Result<Vec<u8>, CorruptionError> {
        let mut string = Vec::new();
        self.append_string(&mut string)?;
        Ok(string)
    }

    /// Appends a string to `out`, and returns its range in `out`.
    #[inline(always)]
    pub fn append_string(&mut self, out: &mut Vec<u8>) -> Result<Range<usize>, CorruptionError> {
        let start = out.len();
        match self.read_byte()? {
            short @ ..code::LENGTH_14 => self.append_raw(short.into(), out)?,
            first_byte => self.append_encoded_string(first_byte, out)?,
        }
        Ok(start..out.len())
    }

    fn append_encoded_string(&mut self, first_byte: u8, out: &mut Vec<u8>) -> Result<(), CorruptionError> {
        let integer = match first_byte {
            code::INTEGER_8 => i8::from_le_bytes(self.read_array()?).into(),
            code::INTEGER_16 => i16::from_le_bytes(self.read_array()?).into(),
            code::INTEGER_32 => i32::from_le_bytes(self.read_array()?),
            code::COMPRESSED => return self.append_compressed(out),
            _ => return self.read_long_number(first_byte).and_then(|len| self.append_raw(len, out)),
        };
        out.extend_from_slice(itoa::Buffer::new().format(integer).as_bytes());
        Ok(())
    }

    fn append_compressed(&mut self, out: &mut Vec<u8>) -> Result<(), CorruptionError> {
        let (offset, compressed_len, len) = (self.get_offset(), self.read_number()?, self.read_number()?);
        let mut compressed = Vec::new();
        self.append_raw(compressed_len, &mut compressed)?;
        let max_len = (compressed.len() * lzf::MAX_EXPANSION).min(self.expansion_budget_bytes) as u64;
        if len > max_len.min(MAX_STRING_BYTES) || lzf::decompress(&compressed, len as usize, out).is_none() {
            return Err(CorruptionError {
                offset,
                cause: format!("a compressed string does not decompress to {len} bytes"),
            });
        }
        self.expansion_budget_bytes -= len as usize;
        Ok(())
    }
}
