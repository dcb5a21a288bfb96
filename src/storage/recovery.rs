//! Start-up recovery: selects the dump or the AOF, loads it, and opens the AOF for appending.
//!
//! Recovery runs on its own thread and fills a new keyspace. No file is modified until the load has succeeded.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::aof::directory::AofDirectory;
use super::aof::reader::{self, ReplayResult, Replayer};
use super::aof_metadata::{AofMetadata, AofSummary, DumpRelation, classify_dump, compute_fingerprint};
use super::files::{DataFiles, format_io_error, get_temporary_path, ignore_not_found, remove_if_present};
use super::handle::SharedStorageState;
use super::last_dump::LastDumpRecord;
use super::rdb::{self, Preamble};
use super::saver::{RdbHeader, SnapshotDestination, write_snapshot_entry};
use crate::config::Config;
use crate::keyspace::Keyspace;

const PROGRESS_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct LoadProgress {
    pub loaded_bytes: AtomicU64,
    pub total_bytes: AtomicU64,
}

pub struct RecoveredState {
    pub keyspace: Keyspace,
    pub functions: Vec<Vec<u8>>,
    /// The source of each script loaded by the AOF.
    pub scripts: Vec<Vec<u8>>,
    /// The metadata of the AOF on disk, if any, even if the AOF is disabled.
    pub metadata: Option<AofMetadata>,
    /// The current AOF offset.
    pub offset: u64,
    /// The incremental file to append to and the size of the base file, if the AOF is enabled.
    pub aof_file: Option<(File, u64)>,
    /// Whether the keyspace contains writes that the dump lacks.
    pub is_ahead_of_dump: bool,
}

pub struct Recovery<'a> {
    pub shared: &'a SharedStorageState,
    pub config: &'a Config,
    pub replayer: &'a mut dyn Replayer,
    pub now_ms: u64,
    /// The ID to use if a new AOF is created.
    pub new_aof_id: String,
}

struct LoadedData {
    keyspace: Keyspace,
    functions: Vec<Vec<u8>>,
    scripts: Vec<Vec<u8>>,
    /// The path of the file with a truncated tail, and the length of its valid prefix.
    truncated_file: Option<(PathBuf, u64)>,
}

/// Returns whether the data files total less than 1 MiB, so that clients can wait for the load.
pub fn is_small_dataset(config: &Config) -> bool {
    let files = DataFiles::new(config);
    let journal_path = AofDirectory::get_journal_path(&files);
    let aof_paths =
        fs::read_dir(&files.aof_directory).into_iter().flatten().flatten().map(|entry| entry.path());
    let paths = aof_paths.chain([files.dump_path, files.legacy_aof_path]);
    let is_data_file = |path: &PathBuf| *path != journal_path;
    paths.filter(is_data_file).filter_map(|path| get_file_size(&path).ok()).sum::<u64>() < 1 << 20
}

fn get_file_size(path: &Path) -> Result<u64> {
    Ok(fs::metadata(path).with_context(|| format_io_error("read", path))?.len())
}

fn format_load_error(path: &Path) -> String {
    format!("{} cannot be loaded, and has been left as it is", path.display())
}

fn starts_with_snapshot(input: &mut impl BufRead) -> io::Result<bool> {
    input.fill_buf().map(|start| start.starts_with(b"REDIS") || start.starts_with(b"VALKEY"))
}

/// Returns `None` if the file at `path` is missing, is not a snapshot, or was written by another server.
fn read_file_metadata(path: &Path) -> Result<Option<AofMetadata>> {
    let Some(mut input) = ignore_not_found(path, File::open(path))?.map(BufReader::new) else {
        return Ok(None);
    };
    if !starts_with_snapshot(&mut input).with_context(|| format_io_error("read", path))? {
        return Ok(None);
    }
    Ok(AofMetadata::from_preamble(&rdb::read_preamble(input).with_context(|| format_load_error(path))?))
}

impl Recovery<'_> {
    pub fn run(mut self) -> Result<RecoveredState> {
        let (files, is_aof_enabled) = (self.shared.files.clone(), self.config.appendonly);
        let is_persistence_enabled = is_aof_enabled || !self.config.save.is_empty();
        is_persistence_enabled.then(|| files.lock_dump()).transpose()?;
        is_aof_enabled.then(|| files.lock_aof()).transpose()?;
        let mut directory = AofDirectory::read_manifest(files.clone())?;
        let is_legacy_aof = directory.get_replay_paths().is_empty() && files.legacy_aof_path.is_file();
        let aof_paths =
            if is_legacy_aof { vec![files.legacy_aof_path.clone()] } else { directory.get_replay_paths() };
        let (summary, journaled_commands) = read_aof_summary(&aof_paths, &directory, &files)?.unzip();
        let journaled_commands = journaled_commands.unwrap_or_default();
        let dump_metadata = read_file_metadata(&files.dump_path)?;
        let dump_fingerprint = compute_fingerprint(&files.dump_path)?;
        let relation =
            summary.as_ref().map(|summary| classify_dump(summary, dump_metadata.as_ref(), &dump_fingerprint));
        let aof_path = if is_legacy_aof { &files.legacy_aof_path } else { &files.aof_directory };
        let format_conflict = |reason: &str| format_conflict_error(reason, &files.dump_path, aof_path);

        let mut aof_data = match relation {
            Some(DumpRelation::DumpIsUnrelated) => {
                bail!(format_conflict("the dump was not saved from this AOF"))
            }
            Some(DumpRelation::Diverged) => {
                bail!(format_conflict("the dump and the AOF each have writes that the other lacks"))
            }
            Some(DumpRelation::DumpIsRestored) => {
                bail!(format_conflict(
                    "the dump has been replaced by an older one, and the AOF has later writes"
                ))
            }
            Some(DumpRelation::AofIsAhead | DumpRelation::ExternalAof) if !is_aof_enabled => {
                bail!(format_conflict("appendonly is off, but the AOF has writes that the dump may lack"))
            }
            // Redis 7 and later have an incremental file whenever `appendonly` is enabled.
            Some(DumpRelation::ExternalAof) if !is_legacy_aof && aof_paths.len() == 1 => {
                bail!(format_conflict(
                    "another server wrote the AOF with appendonly off, and the dump may be newer"
                ))
            }
            // Redis selects the file by `appendonly` alone, and its default is the opposite of Ringside's.
            Some(DumpRelation::ExternalAof) if !self.config.is_appendonly_explicit => bail!(
                "another server wrote the AOF, and the dump may be newer or older. To start from the AOF, \
                 give appendonly yes explicitly. To start from the dump, move {} away",
                aof_path.display()
            ),
            None | Some(DumpRelation::DumpIsAhead) => None,
            Some(_) => is_aof_enabled.then(|| self.load_aof(&aof_paths, &journaled_commands)).transpose()?,
        };
        let (mut metadata, mut offset) =
            summary.map_or((None, 0), |summary| (summary.metadata, summary.end_offset));
        if let Some((path, valid_bytes)) = aof_data.as_ref().and_then(|loaded| loaded.truncated_file.as_ref())
        {
            let (lost_bytes, name) = (get_file_size(path)? - valid_bytes, path.display());
            ensure!(
                self.config.aof_load_truncated,
                "{name} has a truncated tail at offset {valid_bytes}, and aof-load-truncated is no"
            );
            log::warn!(
                "{name} has a truncated tail, and is shortened by {lost_bytes} bytes to offset {valid_bytes}"
            );
            offset = offset.saturating_sub(lost_bytes);
            let is_in_dump = |dump: &AofMetadata| {
                metadata.as_ref().is_some_and(|base| base.id == dump.id) && dump.offset > offset
            };
            if dump_metadata.as_ref().is_some_and(is_in_dump) {
                log::warn!("The dump contains the writes lost from the AOF, and is loaded instead");
                aof_data = None;
            }
        } else if aof_data.is_some() && relation == Some(DumpRelation::AofIsTruncated) {
            bail!(format_conflict("the AOF has been truncated, and ends before the dump was saved"));
        }

        let is_from_aof = aof_data.is_some();
        let loaded = aof_data.map_or_else(|| self.load_dump(&files.dump_path), Ok)?;
        if !is_from_aof && metadata.is_some() {
            offset = offset.max(dump_metadata.map_or(0, |dump| dump.offset));
        }
        let mut aof_file = None;
        if relation == Some(DumpRelation::ExternalAof) {
            files.preserve_dump(&dump_fingerprint)?;
        }
        // After another server's writes, a new base file is needed to record the fingerprint of that server's dump.
        if is_aof_enabled && is_from_aof && metadata.is_some() && relation != Some(DumpRelation::ExternalAof)
        {
            loaded
                .truncated_file
                .iter()
                .try_for_each(|(path, valid_bytes)| truncate_file(path, *valid_bytes))?;
            if let Some(path) = aof_paths.last().filter(|_| !journaled_commands.is_empty()) {
                log::info!("Appending {} bytes from the journal to the AOF", journaled_commands.len());
                append_synced(path, &journaled_commands)?;
            }
            aof_file = Some((directory.resume_appending()?, get_file_size(&aof_paths[0])?));
        } else if is_aof_enabled {
            offset += 1;
            let id = metadata.take().map_or(self.new_aof_id.clone(), |metadata| metadata.id);
            let new_metadata =
                metadata.insert(AofMetadata::for_new_aof(id, offset, &files.dump_path, !is_from_aof)?);
            aof_file = Some(self.create_aof(&mut directory, &loaded, new_metadata)?);
            is_legacy_aof.then(|| remove_if_present(&files.legacy_aof_path)).transpose()?;
        }
        if is_aof_enabled {
            LastDumpRecord { fingerprint: dump_fingerprint.clone(), offset }.write_record(&files);
        }
        files.set_expected_dump_fingerprint(dump_fingerprint);
        is_persistence_enabled
            .then(|| remove_if_present(&get_temporary_path(&files.dump_path)))
            .transpose()?;
        self.shared.aof_directory.get_or_init(|| Mutex::new(directory));
        let LoadedData { mut keyspace, functions, scripts, .. } = loaded;
        // The engine must act on these fields only after a client's command, not after the load.
        (keyspace.new_expiry_count, keyspace.was_flushed) = (0, false);
        let is_ahead_of_dump = is_from_aof && relation != Some(DumpRelation::Same);
        Ok(RecoveredState { keyspace, functions, scripts, metadata, offset, aof_file, is_ahead_of_dump })
    }

    fn start_load(&self, paths: &[PathBuf]) -> Result<LoadedData> {
        let total_bytes = paths.iter().map(|path| get_file_size(path)).sum::<Result<u64>>()?;
        self.shared.progress.total_bytes.store(total_bytes, Relaxed);
        self.shared.progress.loaded_bytes.store(0, Relaxed);
        Ok(LoadedData {
            keyspace: Keyspace::from_config(self.config),
            functions: Vec::new(),
            scripts: Vec::new(),
            truncated_file: None,
        })
    }

    fn load_dump(&mut self, path: &PathBuf) -> Result<LoadedData> {
        if !path.try_exists().with_context(|| format_io_error("read", path))? {
            return self.start_load(&[]);
        }
        let mut loaded = self.start_load(std::slice::from_ref(path))?;
        let mut input = open_with_progress(path, &self.shared.progress)?;
        let result =
            rdb::load_rdb(&mut input, get_file_size(path)?, &mut loaded.keyspace, self.now_ms, self.now_ms);
        loaded.functions = result.with_context(|| format_load_error(path))?.0.functions;
        self.set_functions(&loaded.functions, path)?;
        Ok(loaded)
    }

    /// `journaled_commands` continue the last file.
    fn load_aof(&mut self, aof_paths: &[PathBuf], journaled_commands: &[u8]) -> Result<LoadedData> {
        let mut loaded = self.start_load(aof_paths)?;
        for (file_index, path) in aof_paths.iter().enumerate() {
            let (size_bytes, mut input, mut start) =
                (get_file_size(path)?, open_with_progress(path, &self.shared.progress)?, 0);
            if let Some((truncated_file, offset)) =
                loaded.truncated_file.as_ref().filter(|_| size_bytes > 0 || file_index == 1)
            {
                bail!(
                    "{}: at offset {offset}: the file ends inside a command and is not the last file",
                    format_load_error(truncated_file)
                );
            }
            if file_index == 0
                && starts_with_snapshot(&mut input).with_context(|| format_io_error("read", path))?
            {
                // Expired keys are loaded, because a later AOF command may extend their expiry time.
                let result = rdb::load_rdb(&mut input, size_bytes, &mut loaded.keyspace, self.now_ms, 0);
                let (preamble, snapshot_bytes) = result.with_context(|| format_load_error(path))?;
                self.set_functions(&preamble.functions, path)?;
                start = snapshot_bytes;
            }
            let tail = if file_index + 1 == aof_paths.len() { journaled_commands } else { &[] };
            let result =
                reader::replay_file(&mut input.chain(tail), start, &mut loaded.keyspace, self.replayer);
            if let ReplayResult { valid_bytes, is_truncated: true } =
                result.with_context(|| format_load_error(path))?
            {
                loaded.truncated_file = Some((path.clone(), valid_bytes));
            }
        }
        if let Some((path, offset)) =
            loaded.truncated_file.as_ref().filter(|_| !journaled_commands.is_empty())
        {
            bail!(
                "{}: at offset {offset}: an incomplete command precedes the journal",
                format_load_error(path)
            );
        }
        (loaded.functions, loaded.scripts) = (self.replayer.get_functions(), self.replayer.finish());
        Ok(loaded)
    }

    fn set_functions(&mut self, sources: &[Vec<u8>], path: &Path) -> Result<()> {
        self.replayer
            .set_functions(sources)
            .map_err(anyhow::Error::msg)
            .with_context(|| format_load_error(path))
    }

    /// Replaces any existing AOF with one that contains exactly `loaded`.
    fn create_aof(
        &self,
        directory: &mut AofDirectory,
        loaded: &LoadedData,
        metadata: &AofMetadata,
    ) -> Result<(File, u64)> {
        let incremental_file = directory.start_new_aof()?;
        let preamble = Preamble { aux: Vec::new(), functions: loaded.functions.clone() };
        let header = RdbHeader::from_keyspace(
            &loaded.keyspace,
            preamble,
            &SnapshotDestination::AofBase { is_new_aof: true },
            self.now_ms / 1000,
        );
        let base_bytes = header.write_file(
            &AofDirectory::get_temporary_base_path(&self.shared.files),
            Some(metadata),
            |writer| {
                let mut databases = loaded.keyspace.get_databases().iter().enumerate();
                databases.try_for_each(|(database_index, database)| {
                    database.visit_unsaved(database_index, |snapshot_entry| {
                        write_snapshot_entry(writer, snapshot_entry)
                    })
                })
            },
        )?;
        directory.commit_base(true)?;
        Ok((incremental_file, base_bytes))
    }
}

/// Also returns the commands that only the journal has, which the summary includes. `None` if there is no AOF.
fn read_aof_summary(
    aof_paths: &[PathBuf],
    directory: &AofDirectory,
    files: &DataFiles,
) -> Result<Option<(AofSummary, Vec<u8>)>> {
    let sizes = aof_paths.iter().map(|path| get_file_size(path)).collect::<Result<Vec<_>>>()?;
    if sizes.iter().all(|&size| size == 0) && aof_paths.len() <= 1 {
        return Ok(None);
    }
    let metadata = read_file_metadata(&aof_paths[0])?;
    let end_offset = metadata.as_ref().map_or(0, |base| base.offset) + sizes[1..].iter().sum::<u64>();
    let has_external_writes = directory.read_close_marker().is_some_and(|offset| offset < end_offset);
    let read_journal = |base: &AofMetadata| directory.read_journaled_commands(&base.id, end_offset);
    let journaled_commands = metadata.as_ref().map(read_journal).transpose()?.unwrap_or_default();
    let (end_offset, last_dump) =
        (end_offset + journaled_commands.len() as u64, LastDumpRecord::read_record(files));
    Ok(Some((AofSummary { metadata, end_offset, has_external_writes, last_dump }, journaled_commands)))
}

fn format_conflict_error(reason: &str, dump_path: &Path, aof_path: &Path) -> String {
    let (dump_path, aof_path) = (dump_path.display(), aof_path.display());
    format!(
        "{reason}, so either choice could lose data. To start from the AOF, set appendonly yes and move any {dump_path} \
         away. To start from the dump, move {aof_path} away"
    )
}

fn truncate_file(path: &Path, len: u64) -> Result<()> {
    let truncate = |file: File| file.set_len(len).and_then(|()| file.sync_all());
    File::options()
        .write(true)
        .open(path)
        .and_then(truncate)
        .with_context(|| format_io_error("truncate", path))
}

fn append_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let append = |mut file: File| file.write_all(bytes).and_then(|()| file.sync_data());
    File::options().append(true).open(path).and_then(append).with_context(|| format_io_error("write", path))
}

fn open_with_progress<'a>(path: &Path, progress: &'a LoadProgress) -> Result<BufReader<ProgressReader<'a>>> {
    let file = File::open(path).with_context(|| format_io_error("read", path))?;
    log::info!("Loading {}", path.display());
    Ok(BufReader::with_capacity(
        256 * 1024,
        ProgressReader { file, progress, last_logged_at: Instant::now() },
    ))
}

/// A file reader that updates `progress` and logs it periodically.
struct ProgressReader<'a> {
    file: File,
    progress: &'a LoadProgress,
    last_logged_at: Instant,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(buffer)?;
        let loaded_bytes = self.progress.loaded_bytes.fetch_add(len as u64, Relaxed);
        if self.last_logged_at.elapsed() >= PROGRESS_INTERVAL {
            let total_bytes = self.progress.total_bytes.load(Relaxed).max(1);
            log::info!("Loading: {}% of {} MB", loaded_bytes * 100 / total_bytes, total_bytes / 1_000_000);
            self.last_logged_at = Instant::now();
        }
        Ok(len)
    }
}
