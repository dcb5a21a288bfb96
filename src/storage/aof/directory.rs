//! The AOF directory. The manifest lists the live files, so replacing it changes the AOF atomically.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail};

use super::journal::{JournalTail, read_journal};
use super::manifest::{Manifest, ManifestEntry};
use crate::storage::files::{
    self, DataFiles, format_io_error, get_temporary_path, ignore_not_found, remove_if_present,
    sync_parent_directory,
};

pub struct AofDirectory {
    files: Arc<DataFiles>,
    manifest: Manifest,
}

impl AofDirectory {
    /// Reads the manifest without modifying any file.
    pub fn read_manifest(files: Arc<DataFiles>) -> Result<Self> {
        let path = files.get_aof_path("manifest");
        if let Some(text) = ignore_not_found(&path, fs::read(&path))? {
            let manifest =
                Manifest::parse(&text).with_context(|| format!("{} is corrupt", path.display()))?;
            return Ok(Self { files, manifest });
        }
        // An initial manifest that still has its temporary name lists no writes that were acknowledged as logged.
        let listing = ignore_not_found(&files.aof_directory, fs::read_dir(&files.aof_directory))?;
        for directory_entry in listing.into_iter().flatten().filter(|_| !get_temporary_path(&path).exists()) {
            let name = directory_entry?.file_name().to_string_lossy().into_owned();
            let suffix = name.strip_prefix(&files.aof_name).unwrap_or_default();
            if [".base.rdb", ".base.aof", ".incr.aof"].iter().any(|extension| suffix.ends_with(extension)) {
                bail!(
                    "{} is missing, but {name} exists; restore the manifest, or move the AOF directory",
                    path.display()
                );
            }
        }
        Ok(Self { files, manifest: Manifest::default() })
    }

    fn get_path(&self, entry: &ManifestEntry) -> PathBuf {
        self.files.aof_directory.join(&entry.name)
    }

    /// Returns the paths of the files to replay, in order.
    pub fn get_replay_paths(&self) -> Vec<PathBuf> {
        self.manifest
            .base
            .iter()
            .chain(&self.manifest.incremental_files)
            .map(|entry| self.get_path(entry))
            .collect()
    }

    fn create_next_entry(&self, latest: Option<&ManifestEntry>, suffix: &str) -> ManifestEntry {
        let sequence = latest.map_or(1, |entry| entry.sequence + 1);
        ManifestEntry { name: format!("{}.{sequence}.{suffix}", self.files.aof_name), sequence }
    }

    /// Returns the path at which a rewrite writes its base file. The incremental file of a new AOF also has a temporary
    /// path until the base file is complete.
    pub fn get_temporary_base_path(files: &DataFiles) -> PathBuf {
        get_temporary_path(&files.get_aof_path("base"))
    }

    fn get_temporary_incremental_path(&self) -> PathBuf {
        get_temporary_path(&self.files.get_aof_path("incr"))
    }

    /// Removes files left by a crash, and opens the last incremental file for appending.
    pub fn resume_appending(&mut self) -> Result<File> {
        [Self::get_temporary_base_path(&self.files), self.get_temporary_incremental_path()]
            .iter()
            .try_for_each(|path| remove_if_present(path))?;
        self.remove_history()?;
        remove_if_present(&self.files.get_aof_path("closed"))?;
        Self::remove_journal(&self.files)?;
        let Some(last) = self.manifest.incremental_files.last() else {
            return self.rotate_incremental_file();
        };
        let path = self.get_path(last);
        File::options().append(true).open(&path).with_context(|| format_io_error("open", &path))
    }

    /// Adds an incremental file, which is the only one that a rewrite starting now retains.
    pub fn rotate_incremental_file(&mut self) -> Result<File> {
        let (mut manifest, entry) = (
            self.manifest.clone(),
            self.create_next_entry(self.manifest.incremental_files.last(), "incr.aof"),
        );
        let file = create_append_file(self.get_path(&entry))?;
        manifest.incremental_files.push(entry);
        self.replace_manifest(manifest, &[])?;
        Ok(file)
    }

    /// Creates the temporary incremental file of a new AOF, which does not continue the current one.
    pub fn start_new_aof(&mut self) -> Result<File> {
        let directory = &self.files.aof_directory;
        self.files.lock_aof()?;
        fs::create_dir_all(directory).with_context(|| format_io_error("create", directory))?;
        sync_parent_directory(directory)?;
        create_append_file(self.get_temporary_incremental_path())
    }

    /// Replaces the manifest with one that lists the temporary base file and the newest incremental file.
    pub fn commit_base(&mut self, is_new_aof: bool) -> Result<()> {
        let Manifest { base, mut incremental_files, mut history } = self.manifest.clone();
        let new_base = self.create_next_entry(base.as_ref(), "base.rdb");
        let mut renames = vec![(Self::get_temporary_base_path(&self.files), self.get_path(&new_base))];
        if is_new_aof {
            remove_if_present(&self.files.get_aof_path("closed"))?;
            incremental_files.push(self.create_next_entry(incremental_files.last(), "incr.aof"));
            renames.extend(
                incremental_files
                    .last()
                    .map(|entry| (self.get_temporary_incremental_path(), self.get_path(entry))),
            );
        }
        let retained_files = Vec::from_iter(incremental_files.pop());
        history.extend(base.into_iter().chain(incremental_files));
        self.replace_manifest(
            Manifest { base: Some(new_base), incremental_files: retained_files, history },
            &renames,
        )?;
        is_new_aof.then(|| Self::remove_journal(&self.files)).transpose()?;
        if let Err(error) = self.remove_history() {
            log::warn!("Cannot remove the obsolete AOF files: {error:#}");
        }
        Ok(())
    }

    fn remove_history(&mut self) -> Result<()> {
        if self.manifest.history.is_empty() {
            return Ok(());
        }
        let (live_paths, history_paths) =
            (self.get_replay_paths(), self.manifest.history.iter().map(|entry| self.get_path(entry)));
        history_paths
            .filter(|path| !live_paths.contains(path))
            .try_for_each(|path| remove_if_present(&path))?;
        self.replace_manifest(Manifest { history: Vec::new(), ..self.manifest.clone() }, &[])
    }

    fn replace_manifest(&mut self, manifest: Manifest, renames: &[(PathBuf, PathBuf)]) -> Result<()> {
        let path = self.files.get_aof_path("manifest");
        files::write_synced(&get_temporary_path(&path), &manifest.to_bytes())?;
        renames.iter().try_for_each(|(from, to)| files::rename_file(from, to))?;
        sync_parent_directory(&path)?;
        files::rename_file(&get_temporary_path(&path), &path)?;
        self.manifest = manifest;
        sync_parent_directory(&path)
    }

    pub fn get_journal_path(files: &DataFiles) -> PathBuf {
        files.get_aof_path("journal")
    }

    /// The removal is synced, because later writes may reuse the journal's offsets.
    pub fn remove_journal(files: &DataFiles) -> Result<()> {
        let path = Self::get_journal_path(files);
        ignore_not_found(&path, fs::remove_file(&path))?.map_or(Ok(()), |()| sync_parent_directory(&path))
    }

    /// Returns the commands that only the journal has, given that the AOF `aof_id` ends at `end_offset`.
    pub fn read_journaled_commands(&self, aof_id: &str, end_offset: u64) -> Result<Vec<u8>> {
        let last_path = self.manifest.incremental_files.last().map(|entry| self.get_path(entry));
        // An AOF that was closed cleanly has no journal, so this one is left from before a backup was restored.
        let Some(path) = last_path.filter(|_| self.read_close_marker().is_none()) else {
            return Ok(Vec::new());
        };
        let JournalTail { overlap, missing } =
            read_journal(&Self::get_journal_path(&self.files), aof_id, end_offset)?;
        // With no overlap the AOF ends with a complete command, and not with the zeros that a power failure can leave.
        let expected_suffix = if overlap.is_empty() { b"\r\n" } else { &overlap[..] };
        let suffix =
            read_suffix(&path, expected_suffix.len()).with_context(|| format_io_error("read", &path))?;
        Ok(if expected_suffix.ends_with(&suffix) { missing } else { Vec::new() })
    }

    /// Records the `offset` at which Ringside closed the AOF, so that recovery can detect another server's appends.
    pub fn write_close_marker(files: &DataFiles, offset: u64) -> Result<()> {
        files::write_synced(&files.get_aof_path("closed"), format!("{offset}\n").as_bytes())
    }

    pub fn read_close_marker(&self) -> Option<u64> {
        fs::read_to_string(self.files.get_aof_path("closed")).ok()?.trim().parse().ok()
    }
}

/// Returns the last `max_bytes` bytes of a file, or all of a shorter one.
fn read_suffix(path: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let size_bytes = file.metadata()?.len();
    let mut suffix = vec![0; size_bytes.min(max_bytes as u64) as usize];
    let start = size_bytes - suffix.len() as u64;
    file.read_exact_at(&mut suffix, start).map(|()| suffix)
}

/// Creates a new inode at `path`, even if another thread still has the previous file open.
fn create_append_file(path: PathBuf) -> Result<File> {
    remove_if_present(&path)?;
    File::options()
        .append(true)
        .create_new(true)
        .open(&path)
        .with_context(|| format_io_error("create", &path))
}
