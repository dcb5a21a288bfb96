//! Reads redis.conf files. Each line is a directive, and later lines override earlier ones.

use std::fs::File;
use std::io::{self, Read};
use std::mem;
use std::path::{Path, PathBuf};

use super::{Config, LoadError, quote_directive};
use crate::text::split_args;

/// Deeper nesting is assumed to be an include cycle.
const MAX_INCLUDE_DEPTH: usize = 16;
/// Redis's annotated redis.conf is about 100 KB, so a file of this size is not a configuration file.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A `rename-command` directive. The engine validates its names, because it owns the command table.
#[derive(Clone, Debug, PartialEq)]
pub struct CommandRename {
    pub location: String,
    pub command: Vec<u8>,
    /// Empty if the command is disabled.
    pub new_name: Vec<u8>,
}

/// Applies directives from the command line and from the files that it names or includes.
#[derive(Default)]
pub(super) struct Loader {
    pub config: Config,
    include_depth: usize,
    has_save_directive: bool,
}

impl Loader {
    /// `location` is where `path` was named. It is reported if the file cannot be read.
    pub fn load_file(&mut self, path: &Path, location: &str) -> Result<(), LoadError> {
        for (location, line) in read_lines(path, location)? {
            let Some(args) = split_args(&line) else {
                return Err(LoadError {
                    location,
                    reason: format!("unbalanced quotes in {}", quote_directive(&line)),
                });
            };
            self.apply_directive(&args, &location)?;
        }
        Ok(())
    }

    pub fn apply_directive(&mut self, args: &[Vec<u8>], location: &str) -> Result<(), LoadError> {
        let build_error = |reason| LoadError { location: location.into(), reason };
        let Some((name, values)) = args.split_first() else { return Ok(()) };
        if name.eq_ignore_ascii_case(b"rename-command") {
            let [command, new_name] = values.to_vec().try_into().map_err(|_| {
                build_error("rename-command takes a command, then its new name or \"\"".into())
            })?;
            self.config.renames.push(CommandRename { location: location.into(), command, new_name });
            return Ok(());
        }
        if !name.eq_ignore_ascii_case(b"include") {
            return self.apply_setting(name, values).map_err(build_error);
        }
        let paths = self.resolve_include_paths(values).map_err(build_error)?;
        self.include_depth += 1;
        paths.iter().try_for_each(|path| self.load_file(path, location))?;
        self.include_depth -= 1;
        Ok(())
    }

    /// As in Redis, `save` directives accumulate. With no save point, the AOF is off unless `appendonly` is given.
    fn apply_setting(&mut self, name: &[u8], values: &[Vec<u8>]) -> Result<(), String> {
        if name.eq_ignore_ascii_case(b"user") {
            // A command-line flag may give the name and all the rules as one argument.
            let args =
                if let [line] = values { split_args(line).unwrap_or_default() } else { values.to_vec() };
            self.config
                .users
                .push(Some(args).filter(|args| !args.is_empty()).ok_or("user needs a name, then rules")?);
            return Ok(());
        }
        let previous_points = self.config.save.clone();
        self.config.set_at_start(name, values)?;
        self.config.is_appendonly_explicit |= name.eq_ignore_ascii_case(b"appendonly");
        if name.eq_ignore_ascii_case(b"save")
            && mem::replace(&mut self.has_save_directive, true)
            && !self.config.save.is_empty()
        {
            self.config.save.splice(..0, previous_points);
        }
        if !self.config.is_appendonly_explicit {
            self.config.appendonly = !self.config.save.is_empty();
        }
        Ok(())
    }

    /// A pattern expands to its matches in alphabetical order, and may match nothing. A plain path must exist.
    fn resolve_include_paths(&self, values: &[Vec<u8>]) -> Result<Vec<PathBuf>, String> {
        let [pattern] = values else { return Err("include takes one path".into()) };
        if self.include_depth == MAX_INCLUDE_DEPTH {
            return Err(format!(
                "includes nest more than {MAX_INCLUDE_DEPTH} deep; does a file include itself?"
            ));
        }
        let pattern = String::from_utf8_lossy(pattern);
        if !pattern.contains(['*', '?', '[']) {
            return Ok(vec![self.config.dir.join(&*pattern)]);
        }
        let dir = PathBuf::from(glob::Pattern::escape(&self.config.dir.to_string_lossy()));
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let matches = glob::glob_with(&dir.join(&*pattern).to_string_lossy(), options);
        let matches = matches.map_err(|error| format!("include: {error}"))?;
        matches.collect::<Result<_, _>>().map_err(|error| format!("include: {error}"))
    }
}

/// Returns the location and text of each line of a config or ACL file that is neither blank nor a comment.
/// `parent_location` is reported if the file cannot be read.
pub fn read_lines(path: &Path, parent_location: &str) -> Result<Vec<(String, Vec<u8>)>, LoadError> {
    let text = read_text(path).map_err(|error| LoadError {
        location: parent_location.into(),
        reason: format!("cannot read {}: {error}", path.display()),
    })?;
    let mut lines = Vec::new();
    for (index, line) in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).enumerate() {
        let location = format!("{}:{}", path.display(), index + 1);
        if line.contains(&b'\r') {
            return Err(LoadError { location, reason: "lines must end with LF or CRLF".into() });
        }
        if line.first().is_some_and(|&first| first != b'#') {
            lines.push((location, line.to_vec()));
        }
    }
    Ok(lines)
}

/// The file's bytes, without a byte-order mark. They need not be UTF-8, because a comment may use any encoding.
pub(super) fn read_text(path: &Path) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    if File::open(path)?.take(MAX_FILE_BYTES).read_to_end(&mut text)? as u64 == MAX_FILE_BYTES {
        return Err(io::Error::other("it is too large to be a configuration file"));
    }
    if text.contains(&0) {
        return Err(io::Error::other("it is binary or UTF-16; save it as UTF-8"));
    }
    Ok(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).to_vec())
}
