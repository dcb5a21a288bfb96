//! Reads `/proc` and `/sys` under a configurable root, so that tests can supply their own files.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, io};

pub type CpuSet = BTreeSet<usize>;

/// The reason that a check could not run.
#[derive(Clone, Debug)]
pub struct CheckError(pub String);

impl CheckError {
    fn from_io_error(path: &str, error: &io::Error) -> Self {
        let is_missing = error.kind() == io::ErrorKind::NotFound;
        Self(if is_missing { format!("{path}: missing") } else { format!("{path}: {error}") })
    }

    /// Appends `hint`, the most likely cause, to the message.
    pub fn with_hint(self, hint: &str) -> Self {
        Self(format!("{}. {hint}", self.0))
    }
}

/// A file's contents, with its path for error messages.
pub struct HostFile {
    path: String,
    pub text: String,
}

impl HostFile {
    pub fn require_parsed<T>(&self, parsed: Option<T>) -> Result<T, CheckError> {
        parsed.ok_or_else(|| CheckError(format!("{} has an unknown format", self.path)))
    }

    /// Returns the rest of the first line that starts with `name`.
    pub fn get_field(&self, name: &str) -> Result<&str, CheckError> {
        self.require_parsed(self.text.lines().find_map(|line| Some(line.strip_prefix(name)?.trim())))
    }

    /// Parses the first token after `name`. An empty `name` selects the first token of the file.
    pub fn parse_number(&self, name: &str) -> Result<u64, CheckError> {
        self.require_parsed(self.get_field(name)?.split(' ').next().and_then(|token| token.parse().ok()))
    }

    /// Returns the bracketed option in a list such as `always [madvise] never`.
    pub fn get_selected_option(&self) -> Result<&str, CheckError> {
        self.require_parsed(self.text.split(['[', ']']).nth(1))
    }

    pub fn parse_cpu_set(&self) -> Result<CpuSet, CheckError> {
        self.require_parsed(parse_cpus(&self.text))
    }
}

/// A thread on the request path.
pub struct ServingThread {
    pub id: u64,
    pub name: String,
    pub cpus: CpuSet,
    pub preemption_count: u64,
}

pub struct HostReader<'a>(pub &'a Path);

impl HostReader<'_> {
    pub fn read_file(&self, path: &str) -> Result<HostFile, CheckError> {
        match fs::read_to_string(self.0.join(&path[1..])) {
            Ok(text) => Ok(HostFile { path: path.into(), text: text.trim_end().into() }),
            Err(error) => Err(CheckError::from_io_error(path, &error)),
        }
    }

    /// Returns the sorted numeric suffixes of the entries in `directory` that are named `<prefix><number>`.
    pub fn list_numbered_entries(&self, directory: &str, prefix: &str) -> Result<BTreeSet<u64>, CheckError> {
        let entries = fs::read_dir(self.0.join(&directory[1..]))
            .map_err(|error| CheckError::from_io_error(directory, &error))?;
        let parse_suffix =
            |entry: fs::DirEntry| entry.file_name().to_str()?.strip_prefix(prefix)?.parse().ok();
        Ok(entries.flatten().filter_map(parse_suffix).collect())
    }

    /// Returns the core thread, the I/O threads, and the kernel threads that poll their io_uring rings.
    pub fn read_serving_threads(&self) -> Result<Vec<ServingThread>, CheckError> {
        let (core_id, mut threads) =
            (self.read_file("/proc/self/status")?.parse_number("Tgid:")?, Vec::new());
        for id in self.list_numbered_entries("/proc/self/task", "")? {
            let status = match self.read_file(&format!("/proc/self/task/{id}/status")) {
                // The thread exited after the directory was listed.
                Err(_) if id != core_id => continue,
                status => status?,
            };
            let name = if id == core_id { "core" } else { status.get_field("Name:")? };
            if id == core_id || name.starts_with("io") && !name.starts_with("iou-wrk") {
                threads.push(ServingThread {
                    id,
                    name: name.into(),
                    cpus: status.require_parsed(parse_cpus(status.get_field("Cpus_allowed_list:")?))?,
                    preemption_count: status.parse_number("nonvoluntary_ctxt_switches:")?,
                });
            }
        }
        Ok(threads)
    }
}

/// Parses a kernel CPU list such as `0-3,8`. The kernel prints some empty lists as `(null)`.
fn parse_cpus(text: &str) -> Option<CpuSet> {
    let mut cpus = CpuSet::new();
    for range in text.trim().split(',').filter(|range| !["", "(null)"].contains(range)) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend((first.parse::<u16>().ok()?..=last.parse().ok()?).map(usize::from));
    }
    Some(cpus)
}

/// Formats `cpus` as a kernel CPU list, which can be pasted into a command.
pub fn format_cpus<'a>(cpus: impl IntoIterator<Item = &'a usize>) -> String {
    let cpus: Vec<usize> = cpus.into_iter().copied().collect();
    let format_range = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(format_range).collect::<Vec<_>>().join(",")
}
