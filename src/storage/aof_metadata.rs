//! Determines whether the dump or the AOF is newer, from embedded metadata and never from file timestamps.
//!
//! An AOF has an ID and an *offset*, which counts all bytes ever appended, across rewrites. The base file and each dump
//! store both in auxiliary fields that Redis ignores. docs/persistence.md lists the fields.

use std::cmp::Ordering;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Result;

use super::files::ignore_not_found;
use super::last_dump::LastDumpRecord;
use super::rdb::Preamble;

const ID_FIELD: &str = "ringside-log-id";
const OFFSET_FIELD: &str = "ringside-log-offset";
const UNLOGGED_WRITES_FIELD: &str = "ringside-beyond-log";
const KNOWN_DUMP_FIELD: &str = "ringside-known-dump";
const KNOWN_DUMP_OFFSET_FIELD: &str = "ringside-known-dump-offset";
pub const NO_DUMP: &str = "none";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AofMetadata {
    pub id: String,
    /// The AOF offset at the time of the snapshot.
    pub offset: u64,
    /// The AOF was disabled, so the snapshot may contain writes that the AOF lacks.
    pub may_have_unlogged_writes: bool,
    /// The fingerprint of the dump that existed when the AOF was created, so that dump is not classified as unrelated.
    pub known_dump_fingerprint: String,
    /// The offset at which the AOF had the same data as the known dump, if there is such an offset.
    pub known_dump_offset: Option<u64>,
}

impl AofMetadata {
    /// Creates the metadata of a new AOF, with the fingerprint of any dump at `dump_path`.
    pub fn for_new_aof(id: String, offset: u64, dump_path: &Path, is_same_as_dump: bool) -> Result<Self> {
        let (known_dump_fingerprint, known_dump_offset) =
            (compute_fingerprint(dump_path)?, is_same_as_dump.then_some(offset));
        Ok(Self { id, offset, may_have_unlogged_writes: false, known_dump_fingerprint, known_dump_offset })
    }

    pub fn from_preamble(preamble: &Preamble) -> Option<Self> {
        let get_field = |name| preamble.get_aux_field(name);
        Some(Self {
            id: get_field(ID_FIELD)?.into(),
            offset: get_field(OFFSET_FIELD)?.parse().ok().filter(|&offset| offset < 1 << 63)?,
            may_have_unlogged_writes: get_field(UNLOGGED_WRITES_FIELD).is_some(),
            known_dump_fingerprint: get_field(KNOWN_DUMP_FIELD)?.into(),
            known_dump_offset: get_field(KNOWN_DUMP_OFFSET_FIELD).and_then(|offset| offset.parse().ok()),
        })
    }

    pub fn write_to_preamble(&self, preamble: &mut Preamble) {
        let fields = [
            (ID_FIELD, Some(self.id.clone())),
            (OFFSET_FIELD, Some(self.offset.to_string())),
            (UNLOGGED_WRITES_FIELD, self.may_have_unlogged_writes.then(|| "yes".into())),
            (KNOWN_DUMP_FIELD, Some(self.known_dump_fingerprint.clone())),
            (KNOWN_DUMP_OFFSET_FIELD, self.known_dump_offset.map(|offset| offset.to_string())),
        ];
        preamble
            .aux
            .extend(fields.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))));
    }
}

/// Identifies a dump by its size and its first and last bytes, which contain its creation time and checksum.
pub fn compute_fingerprint(dump_path: &Path) -> Result<String> {
    const SAMPLE_BYTES: u64 = 4096;
    let hash_file = |file: File| -> io::Result<String> {
        let (size, mut digest) = (file.metadata()?.len(), crc64fast_nvme::Digest::new());
        let mut sample = vec![0; size.min(SAMPLE_BYTES) as usize];
        for offset in [0, size.saturating_sub(SAMPLE_BYTES)] {
            file.read_exact_at(&mut sample, offset)?;
            digest.write(&sample);
        }
        Ok(format!("{size}:{:016x}", digest.sum64()))
    };
    Ok(ignore_not_found(dump_path, File::open(dump_path).and_then(hash_file))?.unwrap_or(NO_DUMP.into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DumpRelation {
    Same,
    AofIsAhead,
    /// The dump was saved while the AOF was disabled.
    DumpIsAhead,
    /// The AOF has lost writes that it contained when the dump was saved.
    AofIsTruncated,
    /// The dump and the AOF each contain writes that the other lacks.
    Diverged,
    DumpIsUnrelated,
    /// The dump is older than the AOF, and has replaced a newer dump.
    DumpIsRestored,
    /// Another server created or appended to the AOF, so the relative age of the dump is unknown.
    ExternalAof,
}

pub struct AofSummary {
    /// `None` if another server created the AOF.
    pub metadata: Option<AofMetadata>,
    pub end_offset: u64,
    /// Another server has appended to the AOF since Ringside closed it.
    pub has_external_writes: bool,
    pub last_dump: Option<LastDumpRecord>,
}

pub fn classify_dump(
    aof: &AofSummary,
    dump_metadata: Option<&AofMetadata>,
    dump_fingerprint: &str,
) -> DumpRelation {
    let Some(base) = &aof.metadata else {
        return if dump_fingerprint == NO_DUMP {
            DumpRelation::AofIsAhead
        } else {
            DumpRelation::ExternalAof
        };
    };
    let is_restored = dump_fingerprint != NO_DUMP
        && aof.last_dump.as_ref().is_some_and(|last| last.is_replaced_by(dump_fingerprint, dump_metadata));
    let older_dump_relation =
        if is_restored { DumpRelation::DumpIsRestored } else { DumpRelation::AofIsAhead };
    if dump_fingerprint == base.known_dump_fingerprint && base.known_dump_offset == Some(aof.end_offset) {
        return DumpRelation::Same;
    }
    if dump_fingerprint == base.known_dump_fingerprint || dump_fingerprint == NO_DUMP {
        return older_dump_relation;
    }
    let Some(dump_metadata) = dump_metadata.filter(|dump_metadata| dump_metadata.id == base.id) else {
        return if aof.has_external_writes {
            DumpRelation::ExternalAof
        } else {
            DumpRelation::DumpIsUnrelated
        };
    };
    match (dump_metadata.may_have_unlogged_writes, dump_metadata.offset.cmp(&aof.end_offset)) {
        (false, Ordering::Equal) => DumpRelation::Same,
        (false, Ordering::Greater) => DumpRelation::AofIsTruncated,
        (true, Ordering::Equal | Ordering::Greater) => DumpRelation::DumpIsAhead,
        (true, Ordering::Less) if dump_metadata.offset >= base.offset => DumpRelation::Diverged,
        (_, Ordering::Less) => older_dump_relation,
    }
}
