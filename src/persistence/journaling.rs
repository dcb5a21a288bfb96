//! Decides which effects go to the [`Journal`], and so are durable as soon as they are flushed.
//!
//! A command reserves space for its effects when it ends. If that succeeds, its reply gets no barrier, so the next flush
//! must journal the reserved bytes whatever has happened since.

use super::{AppendLog, Persistence};
use crate::config::Fsync;
use crate::storage::AofCommand;
use crate::storage::aof::journal::Journal;

/// Copying more would stall the core thread. A larger batch waits for the AOF writer, which needs no copy.
const MAX_BATCH_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Journaling {
    journal: Option<Journal>,
    is_requested: bool,
    /// A batch that ends at or before this offset is journaled.
    append_limit_offset: u64,
    /// Effects up to this offset are durable, or will be when they are flushed.
    durable_limit_offset: u64,
    reserved_offset: u64,
}

impl Journaling {
    /// Returns whether all of `chunk`, which starts at `start_offset`, is in the journal.
    #[inline]
    pub fn append_chunk(&mut self, chunk: &[u8], start_offset: u64, batch_end_offset: u64) -> bool {
        let end_offset = if batch_end_offset <= self.append_limit_offset {
            batch_end_offset
        } else {
            self.reserved_offset
        };
        let Some(journal) = self.journal.as_mut().filter(|_| end_offset > start_offset) else { return false };
        let size_bytes = chunk.len().min((end_offset - start_offset) as usize);
        journal.append_bytes(&chunk[..size_bytes]);
        if journal.get_end_offset() == end_offset {
            journal.commit_bytes();
        }
        size_bytes == chunk.len()
    }

    #[inline]
    pub fn get_durable_offset(&self, written_offset: u64) -> u64 {
        let journal = self.journal.as_ref().filter(|journal| journal.continues_aof(written_offset));
        written_offset.max(journal.map_or(0, Journal::get_end_offset))
    }
}

impl AppendLog {
    /// Returns whether the effects up to `end_offset` are durable once they have been flushed.
    #[inline(always)]
    pub fn try_reserve_journal(&mut self, end_offset: u64) -> bool {
        let has_space = end_offset <= self.journaling.durable_limit_offset;
        if has_space {
            self.journaling.reserved_offset = end_offset;
        }
        has_space || !self.is_open
    }

    pub fn has_journal_reservation(&self) -> bool {
        self.journaling.reserved_offset > self.end_offset
    }

    /// A journal that arrives after its AOF was closed or invalidated is dropped.
    pub fn set_journal(&mut self, journal: Journal) {
        self.journaling.journal = self.journaling.is_requested.then_some(journal);
    }
}

impl Persistence {
    /// Whether writes are acknowledged from the journal, as long as it has space.
    #[inline]
    pub fn is_journal_enabled(&self) -> bool {
        self.aof.journaling.journal.is_some() && self.can_use_journal()
    }

    /// A store to the journal could raise `SIGBUS` while the disk is failing.
    #[inline]
    fn can_use_journal(&self) -> bool {
        self.aof.is_complete
            && self.fsync_policy != Some(Fsync::Always)
            && self.aof.get_error_message().is_none()
    }

    /// Applies the AOF writer's progress. Returns the offset up to which appended effects are durable.
    #[inline]
    pub fn update_journal(&mut self) -> u64 {
        let can_use_journal = self.can_use_journal();
        let (Some(storage), aof @ AppendLog { is_open: true, .. }) = (&self.storage, &mut self.aof) else {
            return self.aof.end_offset;
        };
        let (journaling, written_offset) = (&mut aof.journaling, storage.get_written_offset());
        let durable_offset =
            if aof.corruption_error.is_some() { 0 } else { journaling.get_durable_offset(written_offset) };
        (journaling.append_limit_offset, journaling.durable_limit_offset) = (0, durable_offset);
        match &mut journaling.journal {
            _ if !can_use_journal => {}
            Some(journal) => {
                journal.release_space(written_offset, aof.end_offset);
                if journal.get_end_offset() == aof.end_offset {
                    journaling.append_limit_offset =
                        journal.get_limit_offset().min(aof.end_offset + MAX_BATCH_BYTES);
                    if journal.continues_aof(written_offset) {
                        journaling.durable_limit_offset = journaling.append_limit_offset;
                    }
                }
            }
            None if journaling.is_requested => {}
            None => {
                let aof_id = aof.metadata.as_ref().expect("a complete AOF has a base file").id.clone();
                storage.send_command(AofCommand::CreateJournal { aof_id });
                journaling.is_requested = true;
            }
        }
        durable_offset
    }
}
