//! The types and syntaxes of the persistence settings.

use super::syntax::{Choice, Syntax};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fsync {
    Always,
    EverySecond,
    Never,
}

pub(super) const FSYNC_POLICIES: Choice<Fsync> =
    Choice(&[("always", Fsync::Always), ("everysec", Fsync::EverySecond), ("no", Fsync::Never)]);

/// A snapshot is due when `seconds` have passed and `changes` writes have been made since the last one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavePoint {
    pub seconds: u64,
    pub changes: u64,
}

impl SavePoint {
    pub(super) fn list_defaults() -> Vec<Self> {
        [(3600, 1), (300, 100), (60, 10_000)].map(|(seconds, changes)| Self { seconds, changes }).into()
    }
}

pub(super) struct SavePoints;

impl Syntax<Vec<SavePoint>> for SavePoints {
    fn parse(&self, text: &str, _: &Vec<SavePoint>) -> Result<Vec<SavePoint>, String> {
        let numbers: Result<Vec<u64>, _> = text.split_ascii_whitespace().map(str::parse).collect();
        match numbers.as_ref().map(|numbers| numbers.as_chunks()) {
            Ok((pairs, [])) if pairs.iter().all(|&[seconds, _]| seconds > 0) => {
                Ok(pairs.iter().map(|&[seconds, changes]| SavePoint { seconds, changes }).collect())
            }
            _ => Err("Invalid save parameters".into()),
        }
    }

    fn format_value(&self, points: &Vec<SavePoint>) -> String {
        points
            .iter()
            .map(|point| format!("{} {}", point.seconds, point.changes))
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn get_usage(&self) -> String {
        "<seconds> <changes> ...".into()
    }

    fn accepts_multiple_args(&self) -> bool {
        true
    }
}

/// A file or directory name inside `dir`, without path separators.
pub(super) struct FileName;

impl Syntax<String> for FileName {
    fn parse(&self, text: &str, _: &String) -> Result<String, String> {
        let is_valid = !matches!(text, "" | "." | "..") && !text.contains(['/', '\\', '\0']);
        is_valid.then(|| text.into()).ok_or_else(|| "argument must be a name, not a path".into())
    }

    fn format_value(&self, name: &String) -> String {
        name.clone()
    }

    fn get_usage(&self) -> String {
        "<name>".into()
    }
}
