//! The manifest lists the files of the AOF. Each line consists of key-value pairs:
//!
//! ```text
//! file appendonly.aof.2.base.rdb seq 2 type b
//! file appendonly.aof.3.incr.aof seq 3 type i
//! ```

use crate::storage::CorruptionError;
use crate::text::{parse_integer, quote_arg, split_args};

#[derive(Clone, Debug, PartialEq)]
pub struct ManifestEntry {
    pub name: String,
    pub sequence: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Manifest {
    /// A point-in-time snapshot of the dataset.
    pub base: Option<ManifestEntry>,
    /// The files of commands logged after `base`, oldest first.
    pub incremental_files: Vec<ManifestEntry>,
    /// Files replaced by a rewrite and pending removal.
    pub history: Vec<ManifestEntry>,
}

impl Manifest {
    pub fn parse(text: &[u8]) -> Result<Self, CorruptionError> {
        let (mut manifest, mut offset) = (Self::default(), 0);
        for line in text.split_inclusive(|&byte| byte == b'\n') {
            if !line.starts_with(b"#") && !line.trim_ascii().is_empty() {
                manifest.parse_line(line).map_err(|cause| CorruptionError { offset, cause: cause.into() })?;
            }
            offset += line.len() as u64;
        }
        if manifest.base.is_none() && manifest.incremental_files.is_empty() {
            return Err(CorruptionError {
                offset,
                cause: "the manifest lists no base or incremental file".into(),
            });
        }
        Ok(manifest)
    }

    fn parse_line(&mut self, line: &[u8]) -> Result<(), &'static str> {
        let line = line.strip_suffix(b"\n").ok_or("the last line is truncated")?;
        let args = split_args(line).ok_or("a quote is unterminated")?;
        let (pairs, []) = args.as_chunks::<2>() else { return Err("a key has no value") };
        let get_value = |expected_key: &[u8]| {
            let pair = pairs.iter().rfind(|[key, _]| key.eq_ignore_ascii_case(expected_key));
            pair.map(|[_, value]| &value[..]).ok_or("a line needs a file, a seq and a type")
        };
        let name = str::from_utf8(get_value(b"file")?).map_err(|_| "a file's name is not UTF-8")?;
        if matches!(name, "" | "." | "..") || name.contains(['/', '\\', '\0']) {
            return Err("a file must be given by its name alone, with no path");
        }
        let sequence = parse_integer(get_value(b"seq")?).filter(|&sequence| sequence > 0);
        let entry =
            ManifestEntry { name: name.into(), sequence: sequence.ok_or("a seq must be above zero")? as u64 };
        // A duplicate file would be replayed twice, or removed while still needed.
        if self.iter_entries().any(|(other, _)| other.name == entry.name) {
            return Err("a file is listed twice");
        }
        match get_value(b"type")? {
            b"b" if self.base.is_some() => return Err("there are two base files"),
            b"b" => self.base = Some(entry),
            b"i" if self.incremental_files.last().is_some_and(|last| last.sequence >= entry.sequence) => {
                return Err("the incremental files are out of order");
            }
            b"i" => self.incremental_files.push(entry),
            b"h" => self.history.push(entry),
            _ => return Err("a type must be b, i or h"),
        }
        Ok(())
    }

    /// Yields each entry with its type code, in the order that Redis writes them.
    fn iter_entries(&self) -> impl Iterator<Item = (&ManifestEntry, char)> {
        let lists = [(self.base.as_slice(), 'b'), (&self.history, 'h'), (&self.incremental_files, 'i')];
        lists.into_iter().flat_map(|(entries, type_code)| entries.iter().map(move |entry| (entry, type_code)))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let format_line = |(ManifestEntry { name, sequence }, type_code): (&ManifestEntry, char)| {
            format!("file {} seq {sequence} type {type_code}\n", quote_arg(name))
        };
        self.iter_entries().map(format_line).collect::<String>().into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_entry(name: &str, sequence: u64) -> ManifestEntry {
        ManifestEntry { name: name.into(), sequence }
    }

    #[test]
    fn manifest_parses_redis_syntax_and_round_trips() {
        let text = b"# a comment\r\n\
            file \"my \\xc3\\xa9 \\\"log\\\".2.base.rdb\" seq 2 type b\r\n\
            file old seq 1 type h\n\
            type i SEQ 3 file a startoffset 0 endoffset 99\n\
            file b seq 4 type i startoffset 99\n";
        let expected = Manifest {
            base: Some(create_entry("my é \"log\".2.base.rdb", 2)),
            incremental_files: vec![create_entry("a", 3), create_entry("b", 4)],
            history: vec![create_entry("old", 1)],
        };
        assert_eq!(Manifest::parse(text).unwrap(), expected);
        assert_eq!(Manifest::parse(&expected.to_bytes()).unwrap(), expected);
        assert!(expected.to_bytes().ends_with(b"type h\nfile a seq 3 type i\nfile b seq 4 type i\n"));
    }

    #[test]
    fn invalid_line_is_rejected_with_offset() {
        const VALID_LINES: &str = "file a seq 1 type b\nfile b seq 2 type i\n";
        for (line, cause) in [
            ("file ../c seq 3 type i\n", "no path"),
            ("file .. seq 3 type h\n", "no path"),
            ("file c seq 3 type i", "truncated"),
            ("file \"c seq 3 type i\n", "unterminated"),
            ("file c seq 3 type\n", "no value"),
            ("file c type i\n", "needs a file"),
            ("file c seq 0 type h\n", "above zero"),
            ("file c seq 2 type i\n", "out of order"),
            ("file c seq 3 type b\n", "two base files"),
            ("file c seq 3 type x\n", "b, i or h"),
            ("file b seq 2 type h\n", "twice"),
        ] {
            let error = Manifest::parse([VALID_LINES, line].concat().as_bytes()).unwrap_err();
            assert!(
                error.offset == VALID_LINES.len() as u64 && error.cause.contains(cause),
                "{line}: {error}"
            );
        }
        assert!(Manifest::parse(b"").is_err());
    }
}
