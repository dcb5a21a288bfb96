//! The state of the AOF, and the commands for its writer thread.

use std::fs::File;

use crossbeam_channel::bounded;

use super::Persistence;
use super::journaling::Journaling;
use crate::config::Fsync;
use crate::resp::Chunk;
use crate::storage::{AofCommand, AofMetadata};

/// Writers wait while this much has been appended and is not in the file.
const MAX_UNWRITTEN_BYTES: u64 = 64 << 20;

#[derive(Default)]
pub struct AppendLog {
    /// Effects are being appended.
    pub(super) is_open: bool,
    /// The files hold everything up to the durable offset.
    pub(super) is_complete: bool,
    /// They will, once the running rewrite has finished.
    pub(super) is_waiting_for_base: bool,
    /// They hold the dataset from before a full sync.
    pub(super) is_outdated: bool,
    /// The metadata and the size of the base file.
    pub(super) metadata: Option<AofMetadata>,
    pub(super) base_bytes: u64,
    /// The offset after the latest appended chunk.
    pub(super) end_offset: u64,
    /// A write has failed, and is being retried.
    write_error: Option<String>,
    /// The files cannot be trusted, and must be rewritten from memory.
    pub(super) corruption_error: Option<String>,
    pub(super) journaling: Journaling,
}

impl AppendLog {
    #[inline]
    pub fn is_open(&self) -> bool {
        self.is_open
    }

    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    #[inline]
    pub fn get_end_offset(&self) -> u64 {
        self.end_offset
    }

    pub fn get_base_bytes(&self) -> u64 {
        self.base_bytes
    }

    pub fn get_size_bytes(&self) -> u64 {
        self.metadata.as_ref().map_or(0, |base| self.base_bytes + self.end_offset - base.offset)
    }

    #[inline]
    pub fn get_error_message(&self) -> Option<&str> {
        self.write_error.as_deref().or(self.corruption_error.as_deref()).filter(|_| self.is_open)
    }

    pub fn set_write_error(&mut self, reason: Option<String>) {
        match &reason {
            Some(reason) => log::warn!("Cannot write the AOF, so writes are rejected: {reason}"),
            None => log::warn!("The AOF can be written again"),
        }
        self.write_error = reason;
    }

    pub fn set_corrupted(&mut self, reason: String) {
        if self.is_open {
            log::warn!("The AOF must be rewritten from memory, and until then writes are rejected: {reason}");
            (self.corruption_error, self.is_complete, self.is_waiting_for_base) =
                (Some(reason), false, false);
            self.journaling = Journaling::default();
        }
    }
}

impl Persistence {
    /// `file` is the incremental file to append to and the size of the base file, if the AOF is on.
    pub fn finish_loading(
        &mut self,
        metadata: Option<AofMetadata>,
        end_offset: u64,
        file: Option<(File, u64)>,
    ) {
        (self.is_loading, self.aof) = (false, AppendLog { metadata, end_offset, ..AppendLog::default() });
        if let Some((file, base_bytes)) = file {
            self.get_storage().send_command(AofCommand::Resume(file, end_offset));
            (self.aof.base_bytes, self.aof.is_complete, self.aof.is_open) = (base_bytes, true, true);
        }
    }

    pub fn set_fsync_policy(&mut self, policy: Fsync) {
        if self.fsync_policy.replace(policy) != Some(policy) {
            self.update_journal();
            self.storage.iter().for_each(|storage| storage.send_command(AofCommand::SetFsync(policy)));
        }
    }

    /// `chunk` is one of several that end at `batch_end_offset`, which is the end of a command.
    #[inline]
    pub fn append_to_aof(&mut self, chunk: Chunk, batch_end_offset: u64) {
        let is_journaled = self.aof.journaling.append_chunk(&chunk, self.aof.end_offset, batch_end_offset);
        self.aof.end_offset += chunk.len() as u64;
        self.get_storage().send_command(AofCommand::Append { chunk, is_journaled });
    }

    pub fn request_aof_sync(&self) {
        if self.aof.is_open {
            self.get_storage().send_command(AofCommand::Sync);
        }
    }

    /// With `is_outdated`, the dataset is being replaced. The files keep the old one until a rewrite replaces them.
    pub fn close_aof(&mut self, is_outdated: bool) {
        // First, so that the writer thread is the one to unmap the journal.
        self.aof.journaling = Journaling::default();
        self.get_storage().send_command(AofCommand::Close(bounded(0).0));
        let aof = &mut self.aof;
        (aof.is_open, aof.is_complete, aof.is_waiting_for_base, aof.corruption_error) =
            (false, false, false, None);
        aof.is_outdated |= is_outdated;
    }

    /// Blocks until the writer thread has synced and closed the file.
    pub fn close_aof_for_exit(&self) {
        if self.aof.is_open {
            let (sender, receiver) = bounded(0);
            self.get_storage().send_command(AofCommand::Close(sender));
            _ = receiver.recv();
        }
    }

    /// Writes up to this offset may be acknowledged.
    #[inline]
    pub fn get_durable_offset(&self) -> u64 {
        match &self.aof {
            AppendLog { is_open: false, .. } => u64::MAX,
            AppendLog { corruption_error: Some(_), .. } => 0,
            aof => aof.journaling.get_durable_offset(self.get_storage().get_written_offset()),
        }
    }

    /// The offset up to which `fsync` has completed.
    pub fn get_synced_offset(&self) -> Option<u64> {
        self.aof.is_complete.then(|| self.get_storage().get_synced_offset())
    }

    pub fn get_unwritten_bytes(&self) -> u64 {
        if self.aof.is_open {
            self.aof.end_offset.saturating_sub(self.get_storage().get_written_offset())
        } else {
            0
        }
    }

    /// A replica that is promoted straight after a full sync has no AOF yet, so writes that `need_aof` wait for it.
    pub(super) fn is_aof_behind(&self, need_aof: bool) -> bool {
        (self.aof.is_outdated && need_aof || self.get_unwritten_bytes() > MAX_UNWRITTEN_BYTES)
            && self.aof.get_error_message().is_none()
    }
}
