//! Paths, locks and atomic replacement of the data files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::{Context, Result};

use super::aof_metadata::{NO_DUMP, compute_fingerprint};
use crate::config::Config;
use crate::sys::file_lock::NameLock;

pub struct DataFiles {
    directory: PathBuf,
    pub dump_path: PathBuf,
    pub aof_directory: PathBuf,
    /// The file name prefix of the AOF files.
    pub aof_name: String,
    /// The single-file AOF of Redis before version 7.
    pub legacy_aof_path: PathBuf,
    dump_lock: OnceLock<NameLock>,
    aof_lock: OnceLock<NameLock>,
    /// The fingerprint of the dump that this process found at start-up or last saved.
    expected_dump_fingerprint: Mutex<String>,
}

impl DataFiles {
    pub fn new(Config { dir, dbfilename, appenddirname, appendfilename, .. }: &Config) -> Self {
        Self {
            directory: dir.clone(),
            dump_path: dir.join(dbfilename),
            aof_directory: dir.join(appenddirname),
            aof_name: appendfilename.clone(),
            legacy_aof_path: dir.join(appendfilename),
            dump_lock: OnceLock::new(),
            aof_lock: OnceLock::new(),
            expected_dump_fingerprint: Mutex::default(),
        }
    }

    pub fn get_aof_path(&self, suffix: &str) -> PathBuf {
        self.aof_directory.join(format!("{}.{suffix}", self.aof_name))
    }

    pub fn set_expected_dump_fingerprint(&self, fingerprint: String) {
        *self.expected_dump_fingerprint.lock().expect("a panic aborts the process") = fingerprint;
    }

    /// [Preserves](Self::preserve_dump) the dump if another process has created or replaced it since start-up.
    pub fn preserve_unexpected_dump(&self) -> Result<()> {
        let actual = compute_fingerprint(&self.dump_path)?;
        if actual != NO_DUMP
            && actual != *self.expected_dump_fingerprint.lock().expect("a panic aborts the process")
        {
            self.preserve_dump(&actual)?;
        }
        Ok(())
    }

    /// Links or renames a dump that was not loaded to a backup path, so that the next snapshot does not destroy it.
    pub fn preserve_dump(&self, fingerprint: &str) -> Result<()> {
        let path = self.dump_path.with_added_extension(format!("unloaded-{}", fingerprint.replace(':', "-")));
        if !path.exists() {
            // Not every file system has hard links.
            fs::hard_link(&self.dump_path, &path).or_else(|_| rename_file(&self.dump_path, &path))?;
            sync_parent_directory(&path)?;
            log::warn!("{} was not loaded, and is kept as {}", self.dump_path.display(), path.display());
        }
        Ok(())
    }

    /// Locks the dump against other servers for the lifetime of `self`.
    pub fn lock_dump(&self) -> Result<()> {
        self.acquire_lock(&self.dump_lock, &self.dump_path)
    }

    pub fn lock_aof(&self) -> Result<()> {
        self.acquire_lock(&self.aof_lock, &self.get_aof_path("manifest"))
    }

    fn acquire_lock(&self, lock_cell: &OnceLock<NameLock>, path: &Path) -> Result<()> {
        if lock_cell.get().is_none() {
            let name = path.strip_prefix(&self.directory)?.as_os_str().as_encoded_bytes();
            let lock = NameLock::try_acquire(&self.directory, name)
                .with_context(|| format_io_error("lock", &self.directory))?;
            let hint = "set a different dir, or a different dbfilename and appenddirname";
            let lock = lock.with_context(|| format!("another server is using {}; {hint}", path.display()))?;
            lock_cell.get_or_init(|| lock);
        }
        Ok(())
    }
}

pub fn format_io_error(operation: &str, path: &Path) -> String {
    format!("cannot {operation} {}", path.display())
}

/// Returns the path to write before renaming to `path`. The lock on `path` excludes other servers from both.
pub fn get_temporary_path(path: &Path) -> PathBuf {
    let mut name = std::ffi::OsString::from("temp-");
    name.push(path.file_name().unwrap_or_default());
    path.with_file_name(name)
}

/// Maps a `NotFound` error to `None`, and adds `path` to any other error.
pub fn ignore_not_found<T>(path: &Path, result: io::Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).with_context(|| format_io_error("use", path)),
    }
}

pub fn remove_if_present(path: &Path) -> Result<()> {
    ignore_not_found(path, fs::remove_file(path)).map(drop)
}

pub fn write_synced(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = |mut file: File| file.write_all(bytes).and_then(|()| file.sync_all());
    File::create(path).and_then(write).with_context(|| format_io_error("write", path))
}

pub fn rename_file(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).with_context(|| format_io_error("replace", to))
}

/// Syncs the parent directory of `path`, so that all changes to its entries survive a power failure.
pub fn sync_parent_directory(path: &Path) -> Result<()> {
    let directory = path.parent().expect("path has a parent directory");
    File::open(directory)
        .and_then(|directory| directory.sync_all())
        .with_context(|| format_io_error("sync", directory))
}
