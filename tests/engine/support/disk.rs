//! An in-memory AOF. The test controls when it is written and when it fails.

use std::sync::atomic::Ordering::Release;

use ringside::config::Config;
use ringside::keyspace::Keyspace;
use ringside::storage::aof::journal::{create_journal, read_journal};
use ringside::storage::{
    AofCommand, AofMetadata, DiskEndpoint, RecoveredState, StorageEvent, connect_storage,
};
use tempfile::NamedTempFile;

use super::TestEngine;
use super::dataset::create_recovered;

pub struct MockDisk {
    endpoint: DiskEndpoint,
    /// All that the engine has appended. The first `written_bytes` are in the AOF.
    appended: Vec<u8>,
    written_bytes: usize,
    journal_file: NamedTempFile,
    is_failing: bool,
}

impl MockDisk {
    /// As on a file system that cannot hold a journal.
    pub fn start_server() -> (TestEngine, Self) {
        let (storage, endpoint) = connect_storage(&Config::default(), Box::new(|| {}));
        let mut server = TestEngine::with_storage(Some(storage));
        server.engine.finish_loading(RecoveredState {
            metadata: Some(AofMetadata::default()),
            aof_file: Some((tempfile::tempfile().unwrap(), 0)),
            ..create_recovered(Keyspace::new(16))
        });
        let journal_file = NamedTempFile::new().unwrap();
        (server, Self { endpoint, appended: Vec::new(), written_bytes: 0, journal_file, is_failing: false })
    }

    pub fn start_server_with_journal(capacity_bytes: usize) -> (TestEngine, Self) {
        let (mut server, disk) = Self::start_server();
        let (journal, _) = create_journal(disk.journal_file.reopen().unwrap(), "", capacity_bytes).unwrap();
        disk.endpoint.shared.send_event(StorageEvent::JournalCreated(journal));
        server.run_until_idle();
        (server, disk)
    }

    pub fn count_appended_bytes(&mut self) -> usize {
        assert!(self.endpoint.tasks.is_empty(), "the mock cannot save a snapshot");
        for command in self.endpoint.commands.try_iter() {
            if let AofCommand::Append { chunk, .. } = command {
                self.appended.extend_from_slice(&chunk);
            }
        }
        self.appended.len()
    }

    /// The AOF that recovery would load after a crash now.
    pub fn recover_log(&self) -> Vec<u8> {
        let tail = read_journal(self.journal_file.path(), "", self.written_bytes as u64).unwrap();
        [&self.appended[..self.written_bytes], &tail.missing].concat()
    }

    /// Writes what has been appended, unless the disk is failing.
    pub fn write_log(&mut self) {
        if !self.is_failing {
            self.written_bytes = self.count_appended_bytes();
            self.endpoint.shared.written_offset.store(self.written_bytes as u64, Release);
        }
    }

    pub fn set_failing(&mut self, is_failing: bool) {
        self.is_failing = is_failing;
        self.endpoint
            .shared
            .send_event(StorageEvent::AofWriteError(is_failing.then(|| "No space left on device".into())));
    }
}
