//! `CONFIG REWRITE`: the smallest change that makes the file match the running configuration.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use super::file::{Loader, read_text};
use super::unsupported::UnsupportedSetting;
use super::{Config, SETTINGS, Setting};
use crate::text::{quote_arg, split_args};

impl Config {
    /// Keeps comments, order and the lines that are still correct. The file is replaced atomically.
    pub fn rewrite_file(&self, path: &Path) -> io::Result<()> {
        let path = &path.canonicalize()?;
        let mut loader = Loader::default();
        loader.load_file(path, "CONFIG REWRITE").map_err(io::Error::other)?;
        // A new `save` line could change what a missing `appendonly` line means.
        let is_implied =
            |setting: &Setting| setting.names == ["appendonly"] && self.save != loader.config.save;
        let differs =
            |setting: &&Setting| (setting.get)(self) != (setting.get)(&loader.config) || is_implied(setting);
        let stale_settings: Vec<&Setting> = SETTINGS.iter().filter(differs).collect();
        let stale_unsupported: Vec<UnsupportedSetting> = UnsupportedSetting::list_all()
            .filter(|&setting| self.get_unsupported(setting) != loader.config.get_unsupported(setting))
            .collect();
        let are_users_stale = self.users != loader.config.users;
        let is_stale = |line: &[u8]| {
            if declares_user(line) {
                return are_users_stale;
            }
            let supported_names = stale_settings.iter().flat_map(|setting| setting.names.iter().copied());
            let mut names =
                supported_names.chain(stale_unsupported.iter().flat_map(|setting| setting.list_names()));
            let args = split_args(line).unwrap_or_default();
            args.first().is_some_and(|first| names.any(|name| name.as_bytes().eq_ignore_ascii_case(first)))
        };
        let old_text = read_text(path)?;
        let user_line_count =
            old_text.split(|&byte| byte == b'\n').filter(|line| declares_user(line)).count();
        if are_users_stale && user_line_count != loader.config.users.len() {
            return Err(io::Error::other("users have changed, and an included file declares some"));
        }
        let mut text: Vec<u8> = old_text
            .split_inclusive(|&byte| byte == b'\n')
            .filter(|line| !is_stale(line))
            .flatten()
            .copied()
            .collect();
        if text.last().is_some_and(|&last| last != b'\n') {
            text.push(b'\n');
        }
        // Changed settings are appended, so that they also override included files.
        for setting in &stale_settings {
            let value = (setting.get)(self);
            if setting.names == ["save"] && !value.is_empty() {
                // Clears the save points of an included file, which would otherwise accumulate.
                writeln!(text, "save \"\"")?;
            }
            let value =
                if setting.names[0] == "replicaof" && value.is_empty() { "no one".into() } else { value };
            let args =
                if (setting.accepts_multiple_args)() { value.split(' ').collect() } else { vec![&*value] };
            writeln!(
                text,
                "{} {}",
                setting.names[0],
                args.into_iter().map(quote_arg).collect::<Vec<_>>().join(" ")
            )?;
        }
        for &setting in &stale_unsupported {
            writeln!(text, "{} {}", setting.get_name(), quote_arg(self.get_unsupported(setting)))?;
        }
        for args in self.users.iter().filter(|_| are_users_stale) {
            writeln!(text, "user {}", args.iter().map(quote_arg).collect::<Vec<_>>().join(" "))?;
        }
        replace_file(path, &text)
    }
}

fn declares_user(line: &[u8]) -> bool {
    split_args(line).is_some_and(|args| args.first().is_some_and(|name| name.eq_ignore_ascii_case(b"user")))
}

/// Atomically replaces the file at the absolute `path`, and keeps its permissions.
pub fn replace_file(path: &Path, text: &[u8]) -> io::Result<()> {
    let directory = path.parent().expect("the path is absolute");
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text)?;
    file.as_file().set_permissions(fs::metadata(path)?.permissions())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory)?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_changed_settings_are_rewritten() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("ringside.conf");
        fs::write(&path, "# kept\nport 7000\nMAXMEMORY 1mb\nlist-max-ziplist-size 1\ntimeout 5").unwrap();
        let mut loader = Loader::default();
        loader.load_file(&path, "test").unwrap();
        let mut config = loader.config;
        config.set_at_runtime(b"maxmemory", b"2mb").unwrap();
        config.set_at_runtime(b"list-max-ziplist-size", b"4").unwrap();
        config.logfile = Some("a \"b\".log".into());
        config.rewrite_file(&path).unwrap();
        let expected = "# kept\nport 7000\ntimeout 5\nlogfile \"a \\\"b\\\".log\"\nmaxmemory 2097152\nlist-max-listpack-size 4\n";
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
        config.rewrite_file(&path).unwrap();
        assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    }
}
