//! Records the dump that last accompanied the AOF, so that recovery can detect that a backup has replaced it.
//!
//! The record is optional and is not synced: a missing or outdated record only weakens that check.

use std::fs;

use super::aof_metadata::AofMetadata;
use super::files::DataFiles;

const FILE_SUFFIX: &str = "last-dump";

pub struct LastDumpRecord {
    pub fingerprint: String,
    /// The AOF offset when the record was written.
    pub offset: u64,
}

impl LastDumpRecord {
    pub fn read_record(files: &DataFiles) -> Option<Self> {
        let text = fs::read_to_string(files.get_aof_path(FILE_SUFFIX)).ok()?;
        let (fingerprint, offset) = text.strip_suffix('\n')?.split_once(' ')?;
        Some(Self { fingerprint: fingerprint.into(), offset: offset.parse().ok()? })
    }

    pub fn write_record(&self, files: &DataFiles) {
        let path = files.get_aof_path(FILE_SUFFIX);
        if let Err(error) = fs::write(&path, format!("{} {}\n", self.fingerprint, self.offset)) {
            log::warn!("Cannot write {}: {error}", path.display());
        }
    }

    /// Returns whether the dump with `fingerprint` and `metadata` is neither the recorded dump nor a later one.
    pub fn is_replaced_by(&self, fingerprint: &str, metadata: Option<&AofMetadata>) -> bool {
        fingerprint != self.fingerprint && metadata.is_none_or(|metadata| metadata.offset < self.offset)
    }
}
