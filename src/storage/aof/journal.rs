//! The journal: a mapped ring file with a copy of the newest AOF bytes, so that a reply need not wait for the AOF writer.
//!
//! The byte at AOF offset `n` is at ring index `n % capacity`. A *slot* in the header describes the retained range, from
//! its *anchor* to its *end*, with the running checksum at both. Updates alternate between two slots, so a crash leaves
//! one of them complete. After a power failure the checksum rejects a range with a stale or missing page.
//! docs/persistence.md has the layout.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use crc_fast::{CrcAlgorithm, Digest};
use rustix::fs::{FallocateFlags, fallocate};

use crate::storage::files::{format_io_error, ignore_not_found};
use crate::sys::shared_mapping::{MappingPrefaulter, MappingWriter, map_file};

const MAGIC: &[u8; 16] = b"RINGSIDE-JOURNAL";
const FORMAT_VERSION: u64 = 1;

const VERSION_POSITION: usize = 16;
const AOF_ID_POSITION: usize = 24;
const WRITTEN_OFFSET_POSITION: usize = 32;
const SLOT_POSITIONS: [usize; 2] = [64, 96];
const HEADER_BYTES: usize = 4096;

#[derive(Clone, Copy)]
struct Position {
    offset: u64,
    checksum: u64,
}

impl Position {
    #[inline]
    fn advance_over(self, bytes: &[u8]) -> Self {
        let mut digest = Digest::new_with_init_state(CrcAlgorithm::Crc64Nvme, self.checksum);
        digest.update(bytes);
        Self { offset: self.offset + bytes.len() as u64, checksum: digest.get_state() }
    }
}

/// The file ranges of `size_bytes` bytes from AOF offset `offset`. The second is empty unless they wrap around.
#[inline]
fn locate_bytes(offset: u64, size_bytes: usize, capacity_bytes: usize) -> [Range<usize>; 2] {
    let index = (offset % capacity_bytes as u64) as usize;
    let first_bytes = size_bytes.min(capacity_bytes - index);
    [(index, first_bytes), (0, size_bytes - first_bytes)]
        .map(|(index, len)| HEADER_BYTES + index..HEADER_BYTES + index + len)
}

fn hash_aof_id(aof_id: &str) -> u64 {
    crc_fast::checksum(CrcAlgorithm::Crc64Nvme, aof_id.as_bytes())
}

/// The core thread's side. It makes no system call.
pub struct Journal {
    mapping: MappingWriter,
    capacity_bytes: usize,
    anchor: Position,
    /// It becomes the anchor once the AOF has reached it.
    next_anchor: Position,
    end: Position,
    slot_index: usize,
}

/// The AOF writer's side.
pub struct JournalFile {
    file: File,
    prefaulter: MappingPrefaulter,
    capacity_bytes: usize,
}

/// `file` must be empty, and open for reading and writing.
pub fn create_journal(file: File, aof_id: &str, capacity_bytes: usize) -> io::Result<(Journal, JournalFile)> {
    fallocate(&file, FallocateFlags::empty(), 0, (HEADER_BYTES + capacity_bytes) as u64)?;
    let fields = [FORMAT_VERSION, hash_aof_id(aof_id)].map(u64::to_le_bytes);
    file.write_all_at(&[MAGIC, fields.as_flattened()].concat(), 0)?;
    let (mapping, prefaulter) = map_file(&file)?;
    prefaulter.prefault_range(0..HEADER_BYTES)?;
    let start = Position { offset: 0, checksum: u64::MAX };
    Ok((
        Journal { mapping, capacity_bytes, anchor: start, next_anchor: start, end: start, slot_index: 0 },
        JournalFile { file, prefaulter, capacity_bytes },
    ))
}

impl Journal {
    #[inline]
    pub fn get_end_offset(&self) -> u64 {
        self.end.offset
    }

    /// The offset up to which [`append_bytes`](Self::append_bytes) has space.
    #[inline]
    pub fn get_limit_offset(&self) -> u64 {
        self.anchor.offset + self.capacity_bytes as u64
    }

    /// Whether recovery can use the journal if the AOF ends at `written_offset`.
    #[inline]
    pub fn continues_aof(&self, written_offset: u64) -> bool {
        self.anchor.offset <= written_offset
    }

    /// Frees space that the AOF has made redundant. If the journal has missed bytes before `end_offset`, it restarts
    /// there once all of it is redundant.
    #[inline]
    pub fn release_space(&mut self, written_offset: u64, end_offset: u64) {
        let previous_offset = self.anchor.offset;
        if written_offset >= self.end.offset {
            self.end.offset = end_offset;
            (self.anchor, self.next_anchor) = (self.end, self.end);
        } else if written_offset >= self.next_anchor.offset {
            (self.anchor, self.next_anchor) = (self.next_anchor, self.end);
        }
        if self.anchor.offset != previous_offset {
            self.commit_bytes();
        }
    }

    /// Recovery ignores `bytes` until [`commit_bytes`](Self::commit_bytes).
    #[inline]
    pub fn append_bytes(&mut self, bytes: &[u8]) {
        assert!(self.end.offset + bytes.len() as u64 <= self.get_limit_offset());
        let [first, second] = locate_bytes(self.end.offset, bytes.len(), self.capacity_bytes);
        self.mapping.write_at(first.start, &bytes[..first.len()]);
        self.mapping.write_at(second.start, &bytes[first.len()..]);
        self.end = self.end.advance_over(bytes);
    }

    #[inline]
    pub fn commit_bytes(&mut self) {
        let fields = [self.anchor.offset, self.anchor.checksum, self.end.offset, self.end.checksum];
        self.slot_index ^= 1;
        self.mapping.write_at(SLOT_POSITIONS[self.slot_index], fields.map(u64::to_le_bytes).as_flattened());
    }
}

impl JournalFile {
    /// Recovery rejects the journal if the AOF ends before `written_offset`, because an operator has then removed
    /// commands on purpose.
    pub fn record_written_offset(&self, written_offset: u64) -> io::Result<()> {
        self.file.write_all_at(&written_offset.to_le_bytes(), WRITTEN_OFFSET_POSITION as u64)
    }

    /// Write-back makes a page read-only, and the next store to it faults. This takes those faults for the header and
    /// for `size_bytes` bytes from AOF offset `offset`.
    pub fn prefault_pages(&self, offset: u64, size_bytes: usize) -> io::Result<()> {
        let [first, second] = locate_bytes(offset, size_bytes.min(self.capacity_bytes), self.capacity_bytes);
        [first, 0..second.end].into_iter().try_for_each(|range| self.prefaulter.prefault_range(range))
    }
}

/// What recovery can use of a journal.
#[derive(Debug, Default, PartialEq)]
pub struct JournalTail {
    /// The AOF must end with these bytes, or the journal belongs to another history.
    pub overlap: Vec<u8>,
    /// The commands that the AOF lacks. The first may be the rest of one that it has in part.
    pub missing: Vec<u8>,
}

/// Reads the part of the journal at `path` that continues the AOF `aof_id`, which ends at `aof_offset`.
pub fn read_journal(path: &Path, aof_id: &str, aof_offset: u64) -> Result<JournalTail> {
    let contents = ignore_not_found(path, fs::read(path))?.unwrap_or_default();
    parse_journal(&contents, aof_id, aof_offset).with_context(|| format_io_error("read", path))
}

fn parse_journal(contents: &[u8], aof_id: &str, aof_offset: u64) -> Result<JournalTail> {
    if contents.len() <= HEADER_BYTES || !contents.starts_with(MAGIC) {
        return Ok(JournalTail::default());
    }
    let read_field = |position: usize| {
        u64::from_le_bytes(*contents[position..].first_chunk().expect("it is in the header"))
    };
    let (version, capacity_bytes) = (read_field(VERSION_POSITION), contents.len() - HEADER_BYTES);
    ensure!(version == FORMAT_VERSION, "format version {version} is not supported");
    if read_field(AOF_ID_POSITION) != hash_aof_id(aof_id) || read_field(WRITTEN_OFFSET_POSITION) > aof_offset
    {
        return Ok(JournalTail::default());
    }
    let read_slot = |position: usize| {
        let [anchor, end] = [position, position + 16]
            .map(|position| Position { offset: read_field(position), checksum: read_field(position + 8) });
        if !(anchor.offset..end.offset).contains(&aof_offset)
            || end.offset - anchor.offset > capacity_bytes as u64
        {
            return None;
        }
        let ranges = locate_bytes(anchor.offset, (end.offset - anchor.offset) as usize, capacity_bytes);
        let mut overlap = ranges.map(|range| &contents[range]).concat();
        (anchor.advance_over(&overlap).checksum == end.checksum).then(|| JournalTail {
            missing: overlap.split_off((aof_offset - anchor.offset) as usize),
            overlap,
        })
    };
    Ok(SLOT_POSITIONS
        .into_iter()
        .filter_map(read_slot)
        .max_by_key(|tail| tail.missing.len())
        .unwrap_or_default())
}
