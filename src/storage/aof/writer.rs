//! The AOF writer thread, and the syncer thread that syncs the AOF once per second.
//!
//! Queued chunks are batched into one write, and under `appendfsync always` into one sync. A failed write is rolled
//! back and retried until it succeeds. A failed sync may have lost pages permanently, so it requires a new AOF.
//!
//! Nobody waits for a chunk that is in the journal. While such chunks arrive, the writer polls for them, which saves the
//! core thread a system call for each.

use std::fs::{self, File};
use std::io::{self, IoSlice, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};
use std::{iter, mem};

use anyhow::{Context, Result, anyhow, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, TryRecvError};

use super::directory::AofDirectory;
use super::journal::{JournalFile, create_journal};
use crate::config::Fsync;
use crate::resp::Chunk;
use crate::storage::files::format_io_error;
use crate::storage::handle::{SharedStorageState, StorageEvent};
use crate::sys::shared_mapping::supports_mapped_writes;

const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// A poll costs about as much as writing this many bytes, so the interval adapts to collect them.
const BYTES_PER_POLL: usize = 64 * 1024;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);
/// Polling stops this long after the last journaled chunk.
const POLL_DURATION: Duration = Duration::from_millis(100);

const JOURNAL_BYTES: usize = 4 << 20;
const MIN_PREFAULT_BYTES: usize = 128 * 1024;

/// The AOF operation that a snapshot requires at its checkpoint.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RotationMode {
    /// Only writes the pending chunks to the current file.
    None,
    /// Starts a new incremental file.
    Rotate,
    /// Starts a new AOF at this offset, independent of the existing files.
    NewAof(u64),
}

pub enum AofCommand {
    /// Resumes appending to the loaded AOF at this offset.
    Resume(File, u64),
    Append {
        chunk: Chunk,
        is_journaled: bool,
    },
    /// The reply is [`StorageEvent::JournalCreated`], or none if the file system cannot hold a journal.
    CreateJournal {
        aof_id: String,
    },
    SetFsync(Fsync),
    /// Syncs immediately, regardless of the `appendfsync` policy.
    Sync,
    /// The reply is the file that receives subsequent appends, if the receiver must still sync it.
    Checkpoint(RotationMode, Sender<Result<Option<Arc<File>>>>),
    /// The sender is dropped once the AOF is closed.
    Close(Sender<()>),
}

pub struct AofWriter {
    commands: Receiver<AofCommand>,
    wake_receiver: Receiver<()>,
    shared: Arc<SharedStorageState>,
    sync_sender: Sender<(Arc<File>, u64)>,
    fsync: Fsync,
    file: Option<Arc<File>>,
    journal: Option<JournalFile>,
    pending_chunks: Vec<Chunk>,
    /// A reply may be waiting for one of `pending_chunks`.
    is_awaited: bool,
    /// The AOF offset and the file length after the last complete write.
    offset: u64,
    file_bytes: u64,
    is_failing: bool,
    sync_deadline: Option<Instant>,
    poll_deadline: Option<Instant>,
    poll_interval: Duration,
}

/// Syncs `file`. On failure, sends [`StorageEvent::AofInvalidated`] so that the AOF is rewritten.
pub fn sync_aof(file: &File, shared: &SharedStorageState) -> Result<()> {
    let result = file
        .sync_data()
        .inspect_err(|error| shared.send_event(StorageEvent::AofInvalidated(error.to_string())));
    result.context("cannot sync the AOF")
}

pub fn run_syncer(files: Receiver<(Arc<File>, u64)>, shared: &SharedStorageState) {
    files
        .iter()
        .filter(|(file, _)| sync_aof(file, shared).is_ok())
        .for_each(|(_, offset)| shared.advance_synced_offset(offset));
}

impl AofWriter {
    pub fn new(
        commands: Receiver<AofCommand>,
        wake_receiver: Receiver<()>,
        sync_sender: Sender<(Arc<File>, u64)>,
        shared: Arc<SharedStorageState>,
    ) -> Self {
        let (fsync, pending_chunks) = (Fsync::EverySecond, Vec::new());
        Self {
            commands,
            wake_receiver,
            shared,
            sync_sender,
            fsync,
            file: None,
            journal: None,
            pending_chunks,
            is_awaited: false,
            offset: 0,
            file_bytes: 0,
            is_failing: false,
            sync_deadline: None,
            poll_deadline: None,
            poll_interval: MIN_POLL_INTERVAL,
        }
    }

    /// Handles commands until the core thread drops its sender.
    pub fn run(mut self) {
        // Writing clients may wait for this thread, which a busy thread on the same CPU could delay for milliseconds.
        if let Err(error) = crate::sys::affinity::raise_thread_priority() {
            log::debug!("Cannot shorten the AOF writer's time slice: {error}");
        }
        let commands = self.commands.clone();
        loop {
            match self.receive_command() {
                Ok(first) => iter::once(first)
                    .chain(commands.try_iter().take(commands.len()))
                    .for_each(|command| self.handle_command(command)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            let _ = self.flush();
            if let (Some(_), Some(file)) =
                (self.sync_deadline.take_if(|deadline| *deadline <= Instant::now()), &self.file)
            {
                self.sync_deadline = self
                    .sync_sender
                    .try_send((file.clone(), self.offset))
                    .err()
                    .map(|_| Instant::now() + RETRY_INTERVAL);
            }
        }
    }

    fn receive_command(&mut self) -> Result<AofCommand, RecvTimeoutError> {
        let now = Instant::now();
        self.poll_deadline.take_if(|deadline| *deadline <= now || self.is_failing);
        if self.poll_deadline.is_some() {
            _ = self.wake_receiver.recv_timeout(self.poll_interval);
            return self.commands.try_recv().map_err(|error| match error {
                TryRecvError::Empty => RecvTimeoutError::Timeout,
                TryRecvError::Disconnected => RecvTimeoutError::Disconnected,
            });
        }
        match self.is_failing.then(|| now + RETRY_INTERVAL).or(self.sync_deadline) {
            Some(deadline) => self.commands.recv_deadline(deadline),
            None => self.commands.recv().map_err(RecvTimeoutError::from),
        }
    }

    fn handle_command(&mut self, command: AofCommand) {
        match command {
            AofCommand::Append { chunk, is_journaled } => {
                self.pending_chunks.push(chunk);
                self.is_awaited |= !is_journaled;
            }
            AofCommand::CreateJournal { aof_id } => {
                if let Err(error) = self.open_journal(&aof_id) {
                    log::warn!("The AOF has no journal, so each write waits for the AOF thread: {error:#}");
                }
            }
            AofCommand::SetFsync(fsync) => self.fsync = fsync,
            AofCommand::Sync => self.sync_deadline = Some(Instant::now()),
            AofCommand::Resume(file, offset) => {
                self.offset = offset;
                if let Err(error) = self.switch_file(Ok(file)) {
                    self.shared.send_event(StorageEvent::AofInvalidated(format!("{error:#}")));
                }
            }
            AofCommand::Checkpoint(mode, reply_sender) => {
                // The kernel reports a writeback error to only one sync. Under `always`, this thread must receive it.
                let _ = reply_sender.send(self.create_checkpoint(mode).and_then(|file| match self.fsync {
                    Fsync::Always => sync_aof(&file, &self.shared).map(|()| None),
                    _ => Ok(Some(file)),
                }));
            }
            AofCommand::Close(_done) => {
                let close_result = self.flush().and_then(|file| sync_aof(&file, &self.shared));
                if let Err(error) = close_result
                    .and_then(|()| AofDirectory::remove_journal(&self.shared.files))
                    .and_then(|()| AofDirectory::write_close_marker(&self.shared.files, self.offset))
                {
                    log::warn!("The AOF was not closed cleanly: {error:#}");
                }
                self.discard_file();
            }
        }
    }

    fn open_journal(&mut self, aof_id: &str) -> Result<()> {
        ensure!(self.file.is_some(), "the AOF is not open");
        let path = AofDirectory::get_journal_path(&self.shared.files);
        let file = File::create_new(&path).with_context(|| format_io_error("create", &path))?;
        let initialize = |file| {
            ensure!(supports_mapped_writes(&file)?, "the file system is not ext4, XFS or tmpfs");
            Ok(create_journal(file, aof_id, JOURNAL_BYTES)?)
        };
        let (journal, file) = initialize(file).inspect_err(|_| _ = fs::remove_file(&path))?;
        self.journal = Some(file);
        self.update_journal(0);
        self.shared.send_event(StorageEvent::JournalCreated(journal));
        Ok(())
    }

    /// The latest write had `written_bytes`, so the core thread may have appended as much again by the next one.
    fn update_journal(&mut self, written_bytes: usize) {
        let Some(journal) = &self.journal else { return };
        let result = journal.prefault_pages(self.offset, MIN_PREFAULT_BYTES.max(3 * written_bytes));
        // `EFAULT` means that a store would raise `SIGBUS`.
        if result.is_err_and(|error| error.raw_os_error() == Some(libc::EFAULT)) {
            self.shared.send_event(StorageEvent::AofInvalidated("the journal cannot be written".into()));
            self.journal = None;
        } else if let Err(error) = journal.record_written_offset(self.offset) {
            log::debug!("Cannot record the AOF's offset in the journal: {error}");
        }
    }

    fn discard_file(&mut self) {
        (self.file, self.journal, self.sync_deadline) = (None, None, None);
        self.pending_chunks.clear();
        self.set_write_error(None);
    }

    fn create_checkpoint(&mut self, mode: RotationMode) -> Result<Arc<File>> {
        let shared = self.shared.clone();
        match mode {
            RotationMode::None => self.flush(),
            RotationMode::Rotate => {
                // Without this sync, a power failure could leave a gap before the new incremental file.
                sync_aof(&*self.flush()?, &shared)?;
                self.switch_file(shared.lock_aof_directory().rotate_incremental_file())
            }
            RotationMode::NewAof(offset) => {
                self.discard_file();
                self.offset = offset;
                let report_invalidation = |error: &anyhow::Error| {
                    shared.send_event(StorageEvent::AofInvalidated(error.root_cause().to_string()))
                };
                self.switch_file(shared.lock_aof_directory().start_new_aof()).inspect_err(report_invalidation)
            }
        }
    }

    fn switch_file(&mut self, file: Result<File>) -> Result<Arc<File>> {
        let file = file?;
        self.file_bytes = file.metadata()?.len();
        self.shared.written_offset.store(self.offset, Release);
        self.shared.advance_synced_offset(self.offset);
        Ok(self.file.insert(Arc::new(file)).clone())
    }

    /// Writes `pending_chunks`, and returns the file.
    fn flush(&mut self) -> Result<Arc<File>> {
        let Some(file) = self.file.clone() else {
            self.pending_chunks.clear();
            return Err(anyhow!("the AOF is not open"));
        };
        if self.pending_chunks.is_empty() {
            return Ok(file);
        }
        let truncate_result = if self.is_failing { file.set_len(self.file_bytes) } else { Ok(()) };
        if let Err(error) = truncate_result.and_then(|()| write_chunks(&file, &self.pending_chunks)) {
            let _ = file.set_len(self.file_bytes);
            self.set_write_error(Some(&error));
            return Err(error).context("cannot write the AOF");
        }
        let bytes: usize = self.pending_chunks.iter().map(|chunk| chunk.len()).sum();
        (self.offset, self.file_bytes) = (self.offset + bytes as u64, self.file_bytes + bytes as u64);
        self.set_write_error(None);
        match self.fsync {
            Fsync::Always => {
                sync_aof(&file, &self.shared).inspect_err(|_| self.discard_file())?;
                self.shared.advance_synced_offset(self.offset);
            }
            Fsync::EverySecond => {
                _ = self.sync_deadline.get_or_insert_with(|| Instant::now() + SYNC_INTERVAL)
            }
            Fsync::Never => {}
        }
        self.shared.written_offset.store(self.offset, Release);
        if mem::take(&mut self.is_awaited) {
            (self.shared.wake_core)();
        } else {
            self.poll_deadline = Some(Instant::now() + POLL_DURATION);
        }
        let scaled_interval = self.poll_interval.mul_f64(BYTES_PER_POLL as f64 / bytes.max(1) as f64);
        self.poll_interval = scaled_interval.clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL);
        self.update_journal(bytes);
        self.pending_chunks.clear();
        Ok(file)
    }

    fn set_write_error(&mut self, error: Option<&io::Error>) {
        if mem::replace(&mut self.is_failing, error.is_some()) != error.is_some() {
            self.shared.send_event(StorageEvent::AofWriteError(error.map(io::Error::to_string)));
        }
    }
}

fn write_chunks(mut file: &File, chunks: &[Chunk]) -> io::Result<()> {
    let mut slices: Vec<_> = chunks.iter().map(|chunk| IoSlice::new(chunk)).collect();
    let mut rest = &mut slices[..];
    while !rest.is_empty() {
        match file.write_vectored(rest) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Ok(bytes) => IoSlice::advance_slices(&mut rest, bytes),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
