//! Writes an RDB file.

use std::io::{self, Write};

use crc_fast::Digest;

use super::output::RdbOutput;
use super::{CHECKSUM, Preamble, Version, code, encode};
use crate::keyspace::ValueRef;

/// Small enough that the buffer is still in the CPU cache when it is checksummed.
const BUFFER_BYTES: usize = 64 * 1024;

/// After an error, the file is incomplete and the writer must be discarded.
pub struct RdbWriter<W: Write> {
    out: BufferedOutput<W>,
    selected_database: Option<usize>,
}

impl<W: Write> RdbWriter<W> {
    pub fn new(out: W, preamble: &Preamble, has_field_expiry: bool) -> io::Result<Self> {
        let buffer = Vec::with_capacity(BUFFER_BYTES);
        let mut out = BufferedOutput {
            buffer,
            file: ChecksumWriter { out, digest: Digest::new(CHECKSUM), error: None },
        };
        out.write_raw(format!("REDIS{:04}", Version::select_for_write(has_field_expiry).0).as_bytes());
        for (name, value) in &preamble.aux {
            out.write_byte(code::AUX);
            out.write_string(name.as_bytes());
            out.write_string(value);
        }
        for source in &preamble.functions {
            out.write_byte(code::FUNCTION_LIBRARY);
            out.write_string(source);
        }
        out.file.check_error()?;
        Ok(Self { out, selected_database: None })
    }

    /// Writes the key counts of `database`, so that a loader can reserve capacity.
    pub fn write_key_counts(
        &mut self,
        database: usize,
        key_count: usize,
        volatile_count: usize,
    ) -> io::Result<()> {
        self.select_database(database);
        self.out.write_byte(code::KEY_COUNTS);
        self.out.write_count(key_count);
        self.out.write_count(volatile_count);
        self.out.file.check_error()
    }

    /// Entries may be written in any `database` order, and a database may recur.
    #[inline]
    pub fn write_entry(
        &mut self,
        database: usize,
        key: &[u8],
        value: ValueRef,
        expire_at_ms: Option<u64>,
    ) -> io::Result<()> {
        self.select_database(database);
        encode::write_entry(&mut self.out, key, value, expire_at_ms);
        self.out.file.check_error()
    }

    /// Writes an `entry` produced by [`encode_entry`](super::encode_entry).
    pub fn write_encoded_entry(&mut self, database: usize, entry: &[u8]) -> io::Result<()> {
        self.select_database(database);
        self.out.write_raw(entry);
        self.out.file.check_error()
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.out.write_byte(code::END);
        let BufferedOutput { buffer, mut file } = self.out;
        file.write(&buffer);
        file.write(&file.digest.finalize().to_le_bytes());
        file.check_error()?;
        file.out.flush()?;
        Ok(file.out)
    }

    #[inline]
    fn select_database(&mut self, database: usize) {
        if self.selected_database.replace(database) != Some(database) {
            self.out.write_byte(code::SELECT);
            self.out.write_count(database);
        }
    }
}

struct BufferedOutput<W> {
    buffer: Vec<u8>,
    file: ChecksumWriter<W>,
}

impl<W: Write> RdbOutput for BufferedOutput<W> {
    #[inline(always)]
    fn write_raw(&mut self, bytes: &[u8]) {
        if bytes.len() <= self.buffer.capacity() - self.buffer.len() {
            self.buffer.extend_from_slice(bytes);
        } else {
            self.flush_and_write(bytes);
        }
    }
}

impl<W: Write> BufferedOutput<W> {
    #[cold]
    fn flush_and_write(&mut self, bytes: &[u8]) {
        self.file.write(&self.buffer);
        self.buffer.clear();
        if bytes.len() < BUFFER_BYTES {
            self.buffer.extend_from_slice(bytes);
        } else {
            bytes.chunks(4 * BUFFER_BYTES).for_each(|chunk| self.file.write(chunk));
        }
    }
}

/// Updates the checksum, and defers an I/O error to the end of the record, so that encoding is infallible.
struct ChecksumWriter<W> {
    out: W,
    digest: Digest,
    error: Option<io::Error>,
}

impl<W: Write> ChecksumWriter<W> {
    fn write(&mut self, bytes: &[u8]) {
        if self.error.is_none() {
            self.digest.update(bytes);
            self.error = self.out.write_all(bytes).err();
        }
    }

    /// Returns the original error on the first call, and only its `ErrorKind` on later calls.
    #[inline]
    fn check_error(&mut self) -> io::Result<()> {
        self.error.as_mut().map_or(Ok(()), |error| Err(std::mem::replace(error, error.kind().into())))
    }
}
