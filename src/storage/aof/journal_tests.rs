//! Recovery from the journal after a crash, and after a power failure that leaves any mix of old and new sectors.

use std::fs::{self, File};

use fastrand::Rng;
use tempfile::NamedTempFile;

use super::journal::{Journal, JournalFile, JournalTail, create_journal, read_journal};

const AOF_ID: &str = "id";
const CAPACITY_BYTES: usize = 8192;
const SECTOR_BYTES: usize = 512;

/// A journal, and all bytes that were ever appended to its AOF.
struct Model {
    journal: Journal,
    journal_file: JournalFile,
    file: NamedTempFile,
    history: Vec<u8>,
    batch_end_offsets: Vec<usize>,
    written_offset: usize,
    acknowledged_offset: usize,
}

impl Model {
    fn new() -> Self {
        let file = NamedTempFile::new().unwrap();
        let (journal, journal_file) = create_journal(file.reopen().unwrap(), AOF_ID, CAPACITY_BYTES).unwrap();
        let (history, batch_end_offsets) = (Vec::new(), Vec::new());
        Self {
            journal,
            journal_file,
            file,
            history,
            batch_end_offsets,
            written_offset: 0,
            acknowledged_offset: 0,
        }
    }

    /// Appends `batch` to the journal too if it has space. With `is_interrupted`, the process dies before the commit.
    fn append_batch(&mut self, batch: &[u8], is_interrupted: bool) {
        let (start_offset, written_offset) = (self.history.len() as u64, self.written_offset as u64);
        self.history.extend(batch);
        self.batch_end_offsets.push(self.history.len());
        self.journal.release_space(written_offset, start_offset);
        if self.journal.get_end_offset() == start_offset
            && self.history.len() as u64 <= self.journal.get_limit_offset()
        {
            self.journal.append_bytes(batch);
            if !is_interrupted {
                self.journal.commit_bytes();
                if self.journal.continues_aof(written_offset) {
                    self.acknowledged_offset = self.history.len();
                }
            }
        }
    }

    fn run_step(&mut self, rng: &mut Rng, is_interrupted: bool) {
        if rng.u8(..4) == 0 {
            self.written_offset = rng.usize(self.written_offset..=self.history.len());
            self.journal_file.record_written_offset(self.written_offset as u64).unwrap();
        }
        let mut batch =
            vec![0; rng.usize(1..if rng.clone().u8(..30) == 0 { 2 * CAPACITY_BYTES } else { 1000 })];
        rng.fill(&mut batch);
        self.append_batch(&batch, is_interrupted);
    }

    /// Returns the AOF's length after recovery, having checked that it is a prefix of the history.
    fn check_recovery(&self, file: &NamedTempFile, aof_offset: usize) -> usize {
        let JournalTail { overlap, missing } = read_journal(file.path(), AOF_ID, aof_offset as u64).unwrap();
        assert!(
            self.history[..aof_offset].ends_with(&overlap)
                && self.history[aof_offset..].starts_with(&missing)
        );
        assert!(missing.is_empty() || self.batch_end_offsets.contains(&(aof_offset + missing.len())));
        aof_offset + missing.len()
    }
}

#[test]
fn crash_loses_no_acknowledged_batch() {
    let mut recovered_count = 0;
    for seed in 0..300 {
        let (mut model, mut rng) = (Model::new(), Rng::with_seed(seed));
        for steps_left in (0..rng.usize(1..100)).rev() {
            model.run_step(&mut rng, steps_left == 0);
            // The writer may have written more than it has reported.
            let aof_offset = rng.usize(model.written_offset..=model.history.len());
            let recovered_offset = model.check_recovery(&model.file, aof_offset);
            assert!(recovered_offset >= model.acknowledged_offset, "seed {seed}");
            recovered_count += usize::from(recovered_offset > aof_offset);
        }
    }
    assert!(recovered_count > 3000, "{recovered_count}");
}

#[test]
fn power_failure_or_live_copy_leaves_a_prefix_of_the_history() {
    let (mut recovered_count, copy) = (0, NamedTempFile::new().unwrap());
    for seed in 0..30 {
        let (mut model, mut rng) = (Model::new(), Rng::with_seed(seed));
        let mut versions = vec![fs::read(model.file.path()).unwrap()];
        for _ in 0..100 {
            model.run_step(&mut rng, false);
            versions.push(fs::read(model.file.path()).unwrap());
            let (mut image, fault_ratio) = (
                versions[rng.usize(versions.len().saturating_sub(3)..versions.len())].clone(),
                rng.f32().powi(4),
            );
            for (index, sector) in image
                .chunks_mut(SECTOR_BYTES)
                .enumerate()
                .filter(|_| rng.f32() < fault_ratio)
                .collect::<Vec<_>>()
            {
                // A missing sector is one from the first version, which has only the header.
                let source_index =
                    if rng.u8(..8) == 0 { rng.usize(..CAPACITY_BYTES / SECTOR_BYTES) } else { index };
                let version = &versions[rng.usize(..versions.len())];
                sector.copy_from_slice(&version[source_index * SECTOR_BYTES..][..SECTOR_BYTES]);
            }
            fs::write(copy.path(), image).unwrap();
            let aof_offset = rng.usize(model.written_offset.saturating_sub(500)..=model.history.len());
            recovered_count += usize::from(model.check_recovery(&copy, aof_offset) > aof_offset);
        }
    }
    assert!(recovered_count > 100, "{recovered_count}");
}

#[test]
fn journal_applies_only_to_its_own_untruncated_aof() {
    let mut model = Model::new();
    model.append_batch(b"first", false);
    model.append_batch(b"second", false);
    model.journal_file.record_written_offset(5).unwrap();
    let read_missing =
        |aof_id, aof_offset| read_journal(model.file.path(), aof_id, aof_offset).unwrap().missing;
    assert_eq!(read_missing(AOF_ID, 7), b"cond");
    assert_eq!([read_missing("other", 7), read_missing(AOF_ID, 0), read_missing(AOF_ID, 11)], [b""; 3]);
}

#[test]
fn unknown_format_version_is_an_error() {
    use std::os::unix::fs::FileExt;
    let model = Model::new();
    File::write_all_at(model.file.as_file(), &[2], 16).unwrap();
    let error = read_journal(model.file.path(), AOF_ID, 0).unwrap_err();
    assert_eq!(error.root_cause().to_string(), "format version 2 is not supported");
}
