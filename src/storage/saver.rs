//! The saver thread writes snapshot chunks to a temporary file, syncs it and renames it to its final path. For a full
//! sync, it sends the encoded bytes to the core thread instead.

use std::fs::File;
use std::io::{self, Write};
use std::num::NonZeroU64;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::{Context, Result};
use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender};

use super::aof::directory::AofDirectory;
use super::aof::writer::sync_aof;
use super::aof_metadata::{AofMetadata, compute_fingerprint};
use super::files::{self, DataFiles, format_io_error, get_temporary_path};
use super::handle::{SharedStorageState, StorageEvent};
use super::last_dump::LastDumpRecord;
use super::rdb::{self, Preamble};
use crate::keyspace::{CaptureBatch, Database, Keyspace, SnapshotEntry};

pub enum SnapshotChunk {
    Captured(CaptureBatch),
    /// A large value encoded by a worker, with its database index and its byte counts in the backlog.
    Encoded(Vec<u8>, usize, [usize; 3]),
    /// A database that was flushed before its snapshot scan finished.
    Flushed(Arc<Database>),
}

impl SnapshotChunk {
    /// Encodes a `batch` from [`CaptureQueue::large`](crate::keyspace::CaptureQueue::large), and releases its value.
    pub fn encode_large_value(batch: CaptureBatch) -> Self {
        let SnapshotEntry { database_index: database, key, value, expire_at_ms } =
            batch.iter().next().expect("the batch contains one value");
        let mut bytes = Vec::new();
        rdb::encode_entry(&mut bytes, key, value, expire_at_ms);
        Self::Encoded(bytes, database, get_byte_counts(&batch))
    }
}

/// The total size of the chunks not yet written, as [`CaptureBatch`] counts it.
#[derive(Default)]
pub struct SnapshotBacklog {
    pub size_bytes: AtomicUsize,
    pub copy_before_write_bytes: AtomicUsize,
    pub copy_before_write_large_bytes: AtomicUsize,
    /// The cumulative total of both copy-before-write counters and of flushed databases, including written bytes.
    pub total_copy_before_write_bytes: AtomicUsize,
}

fn get_byte_counts(batch: &CaptureBatch) -> [usize; 3] {
    [batch.size_bytes, batch.copy_before_write_bytes, batch.copy_before_write_large_bytes]
}

pub enum SnapshotDestination {
    Dump,
    /// The AOF base file. With `is_new_aof`, it starts a new AOF instead of continuing the current one.
    AofBase {
        is_new_aof: bool,
    },
    /// The core thread, which forwards the bytes to replicas.
    Replicas(Sender<Bytes>),
}

/// The records that precede the keys in an RDB file.
pub struct RdbHeader {
    preamble: Preamble,
    /// The key count and the volatile key count of each database.
    key_counts: Vec<(usize, usize)>,
    has_field_expiry: bool,
}

impl RdbHeader {
    pub fn from_keyspace(
        keyspace: &Keyspace,
        mut preamble: Preamble,
        destination: &SnapshotDestination,
        unix_seconds: u64,
    ) -> Self {
        let fields = [
            ("redis-ver", crate::config::REDIS_VERSION.into()),
            ("ringside-ver", env!("CARGO_PKG_VERSION").into()),
            ("redis-bits", usize::BITS.to_string()),
            ("ctime", unix_seconds.to_string()),
            ("aof-base", u8::from(matches!(destination, SnapshotDestination::AofBase { .. })).to_string()),
        ];
        preamble.aux.extend(fields.map(|(name, value): (_, String)| (name.into(), value.into())));
        let databases = keyspace.get_databases();
        Self {
            preamble,
            key_counts: databases
                .iter()
                .map(|database| (database.len(), database.get_volatile_count()))
                .collect(),
            has_field_expiry: databases.iter().any(|database| database.get_volatile_hash_count() > 0),
        }
    }

    fn write_header<W: Write>(&self, out: W) -> io::Result<rdb::RdbWriter<W>> {
        let mut writer = rdb::RdbWriter::new(out, &self.preamble, self.has_field_expiry)?;
        for (database, &(key_count, volatile_count)) in
            self.key_counts.iter().enumerate().filter(|(_, key_counts)| key_counts.0 > 0)
        {
            writer.write_key_counts(database, key_count, volatile_count)?;
        }
        Ok(writer)
    }

    /// Writes the header and calls `write_entries`, syncs the file and returns its size. Removes `path` on failure.
    pub(super) fn write_file(
        mut self,
        path: &Path,
        metadata: Option<&AofMetadata>,
        write_entries: impl FnOnce(&mut rdb::RdbWriter<WritebackFile>) -> io::Result<()>,
    ) -> Result<u64> {
        metadata.iter().for_each(|metadata| metadata.write_to_preamble(&mut self.preamble));
        let write = || {
            let mut writer = self.write_header(WritebackFile {
                file: File::create(path)?,
                written_bytes: 0,
                writeback_offset: 0,
            })?;
            write_entries(&mut writer)?;
            let WritebackFile { file, written_bytes, .. } = writer.finish()?;
            file.sync_all().map(|()| written_bytes)
        };
        write()
            .inspect_err(|_: &io::Error| _ = std::fs::remove_file(path))
            .with_context(|| format_io_error("write", path))
    }
}

pub(super) fn write_snapshot_entry(
    writer: &mut rdb::RdbWriter<impl Write>,
    entry: SnapshotEntry,
) -> io::Result<()> {
    writer.write_entry(entry.database_index, entry.key, entry.value, entry.expire_at_ms)
}

/// A file that starts writeback periodically, so that its dirty pages never make the kernel throttle AOF writes.
pub(super) struct WritebackFile {
    file: File,
    written_bytes: u64,
    writeback_offset: u64,
}

impl Write for WritebackFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const WRITEBACK_INTERVAL_BYTES: u64 = 4 << 20;
        let len = self.file.write(bytes)?;
        self.written_bytes += len as u64;
        if let dirty_bytes @ WRITEBACK_INTERVAL_BYTES.. = self.written_bytes - self.writeback_offset {
            // For dirty pages, `POSIX_FADV_DONTNEED` starts writeback without waiting for it.
            let advice = rustix::fs::Advice::DontNeed;
            let _ =
                rustix::fs::fadvise(&self.file, self.writeback_offset, NonZeroU64::new(dirty_bytes), advice);
            self.writeback_offset = self.written_bytes;
        }
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

struct ReplicaWriter<'a> {
    core_sender: Sender<Bytes>,
    shared: &'a SharedStorageState,
    sent_bytes: u64,
}

impl Write for ReplicaWriter<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.core_sender
            .send(Bytes::copy_from_slice(bytes))
            .map_err(|_| io::Error::other("no replica is left to take it"))?;
        (self.shared.wake_core)();
        self.sent_bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct SaveTask {
    pub destination: SnapshotDestination,
    pub header: RdbHeader,
    pub metadata: Option<AofMetadata>,
    /// The snapshot is complete when all senders are dropped.
    pub chunks: Receiver<SnapshotChunk>,
    pub backlog: Arc<SnapshotBacklog>,
    /// Receives the AOF writer's reply to the snapshot's checkpoint, if the AOF is open.
    pub checkpoint: Option<Receiver<Result<Option<Arc<File>>>>>,
}

/// The size and metadata of a completed snapshot.
pub struct SavedSnapshot {
    pub size_bytes: u64,
    pub metadata: Option<AofMetadata>,
}

/// Runs save tasks until the sender of `tasks` is dropped.
pub fn run_saver(tasks: Receiver<SaveTask>, shared: &SharedStorageState) {
    for task in tasks {
        let (chunks, backlog) = (task.chunks.clone(), task.backlog.clone());
        let result = task.run(shared);
        // The snapshot scan runs to completion even after a failure, because it must clear the entries' flags.
        chunks.iter().for_each(|chunk| backlog.release_chunk(chunk, shared));
        crate::sys::alloc::publish_thread_bytes();
        shared.send_event(StorageEvent::SaveFinished(result.map_err(|error| format!("{error:#}"))));
    }
}

impl SnapshotBacklog {
    fn get_counters(&self) -> [&AtomicUsize; 3] {
        [&self.size_bytes, &self.copy_before_write_bytes, &self.copy_before_write_large_bytes]
    }

    pub fn add_batch(&self, batch: &CaptureBatch) {
        self.total_copy_before_write_bytes
            .fetch_add(batch.copy_before_write_bytes + batch.copy_before_write_large_bytes, Relaxed);
        self.get_counters()
            .iter()
            .zip(get_byte_counts(batch))
            .for_each(|(counter, bytes)| _ = counter.fetch_add(bytes, Relaxed));
    }

    fn write_chunks(
        &self,
        chunks: &Receiver<SnapshotChunk>,
        writer: &mut rdb::RdbWriter<impl Write>,
        shared: &SharedStorageState,
    ) -> io::Result<()> {
        chunks.iter().try_for_each(|chunk| {
            let result = match &chunk {
                SnapshotChunk::Captured(batch) => {
                    batch.iter().try_for_each(|entry| write_snapshot_entry(writer, entry))
                }
                SnapshotChunk::Encoded(bytes, database, _) => writer.write_encoded_entry(*database, bytes),
                SnapshotChunk::Flushed(database) => {
                    database.visit_unsaved(0, |entry| write_snapshot_entry(writer, entry))
                }
            };
            self.release_chunk(chunk, shared);
            result
        })
    }

    fn release_chunk(&self, chunk: SnapshotChunk, shared: &SharedStorageState) {
        let byte_counts = match &chunk {
            SnapshotChunk::Captured(batch) => get_byte_counts(batch),
            SnapshotChunk::Encoded(_, _, byte_counts) => *byte_counts,
            SnapshotChunk::Flushed(_) => [0; 3],
        };
        drop(chunk);
        self.get_counters()
            .iter()
            .zip(byte_counts)
            .for_each(|(counter, bytes)| _ = counter.fetch_sub(bytes, Relaxed));
        (shared.wake_core)();
    }
}

impl SaveTask {
    fn run(self, shared: &SharedStorageState) -> Result<SavedSnapshot> {
        let Self { destination, header, mut metadata, chunks, backlog, checkpoint } = self;
        let (is_dump, is_new_aof) = match destination {
            SnapshotDestination::Dump => (true, false),
            SnapshotDestination::AofBase { is_new_aof } => (false, is_new_aof),
            SnapshotDestination::Replicas(core_sender) => {
                let mut writer = header.write_header(ReplicaWriter { core_sender, shared, sent_bytes: 0 })?;
                backlog.write_chunks(&chunks, &mut writer, shared)?;
                return Ok(SavedSnapshot { size_bytes: writer.finish()?.sent_bytes, metadata });
            }
        };
        let files = &*shared.files;
        let aof_file = checkpoint
            .map(|receiver| receiver.recv().expect("the AOF writer replies"))
            .transpose()?
            .flatten();
        let temporary_path = match is_dump {
            true => files.lock_dump().map(|()| get_temporary_path(&files.dump_path))?,
            false => AofDirectory::get_temporary_base_path(files),
        };
        if is_new_aof {
            let AofMetadata { id, offset, .. } = metadata.expect("a base file has AOF metadata");
            files.preserve_unexpected_dump()?;
            let base = AofMetadata::for_new_aof(id, offset, &files.dump_path, false)?;
            LastDumpRecord { fingerprint: base.known_dump_fingerprint.clone(), offset }.write_record(files);
            metadata = Some(base);
        }
        let size_bytes = header.write_file(&temporary_path, metadata.as_ref(), |writer| {
            backlog.write_chunks(&chunks, writer, shared)
        })?;
        // The AOF is synced first, so that a power failure cannot leave it behind the dump.
        let commit_result =
            aof_file.iter().try_for_each(|file| sync_aof(file, shared)).and_then(|()| match is_dump {
                true => replace_dump(files, &temporary_path, metadata.as_ref()),
                false => shared.lock_aof_directory().commit_base(is_new_aof),
            });
        commit_result.inspect_err(|_| _ = std::fs::remove_file(&temporary_path))?;
        Ok(SavedSnapshot { size_bytes, metadata })
    }
}

fn replace_dump(files: &DataFiles, temporary_path: &Path, metadata: Option<&AofMetadata>) -> Result<()> {
    let fingerprint = compute_fingerprint(temporary_path)?;
    files.preserve_unexpected_dump()?;
    files::rename_file(temporary_path, &files.dump_path)?;
    files.set_expected_dump_fingerprint(fingerprint.clone());
    files::sync_parent_directory(&files.dump_path)?;
    if let Some(&AofMetadata { offset, may_have_unlogged_writes: false, .. }) = metadata {
        LastDumpRecord { fingerprint, offset }.write_record(files);
    }
    Ok(())
}
