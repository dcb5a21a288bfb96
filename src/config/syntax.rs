//! The syntaxes of simple values: numbers, sizes, booleans, enumerations and paths.
//!
//! The error messages are Redis 7.4's, because `CONFIG SET` returns them to clients.

use std::ops::RangeInclusive;
use std::path::PathBuf;

/// Parses and formats values of type `T`.
pub(super) trait Syntax<T> {
    /// `current` is for settings that can be partially updated.
    fn parse(&self, text: &str, current: &T) -> Result<T, String>;

    fn format_value(&self, value: &T) -> String;

    /// The value's placeholder, such as `<size>`, for `--help` and error messages.
    fn get_usage(&self) -> String;

    /// Whether a file or a command line may give the value as several unquoted arguments.
    fn accepts_multiple_args(&self) -> bool {
        false
    }
}

fn format_range_error(min: impl std::fmt::Display, max: i64) -> String {
    format!("argument must be between {min} and {max} inclusive")
}

pub(super) struct Integer(pub RangeInclusive<i64>);

impl<T: TryFrom<i64> + ToString> Syntax<T> for Integer {
    fn parse(&self, text: &str, _: &T) -> Result<T, String> {
        // Only the canonical form is accepted, because "010" could be meant as octal.
        let number = text.parse::<i64>().ok().filter(|number| number.to_string() == text);
        let number = number.ok_or("argument couldn't be parsed into an integer")?;
        let value = T::try_from(number).ok().filter(|_| self.0.contains(&number));
        value.ok_or_else(|| format_range_error(self.0.start(), *self.0.end()))
    }

    fn format_value(&self, value: &T) -> String {
        value.to_string()
    }

    fn get_usage(&self) -> String {
        "<number>".into()
    }
}

pub(super) struct PowerOfTwo(pub Integer);

impl<T: TryFrom<i64> + ToString + Copy + Into<u64>> Syntax<T> for PowerOfTwo {
    fn parse(&self, text: &str, current: &T) -> Result<T, String> {
        let number = Some(self.0.parse(text, current)?).filter(|&number| number.into().is_power_of_two());
        number.ok_or_else(|| "argument must be a power of two".into())
    }

    fn format_value(&self, value: &T) -> String {
        self.0.format_value(value)
    }

    fn get_usage(&self) -> String {
        "<power of two>".into()
    }
}

/// Reads a size in bytes. As in Redis, `1k` is 1000 and `1kb` is 1024.
pub(super) fn parse_bytes(text: &str) -> Option<usize> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale: usize = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" => 1_000,
        "kb" => 1 << 10,
        "m" => 1_000_000,
        "mb" => 1 << 20,
        "g" => 1_000_000_000,
        "gb" => 1 << 30,
        _ => return None,
    };
    digits.parse::<usize>().ok()?.checked_mul(scale)
}

pub(super) struct Memory(pub RangeInclusive<usize>);

impl Syntax<usize> for Memory {
    fn parse(&self, text: &str, _: &usize) -> Result<usize, String> {
        let bytes = parse_bytes(text).ok_or("argument must be a memory value")?;
        if !self.0.contains(&bytes) {
            return Err(format_range_error(self.0.start(), *self.0.end() as i64));
        }
        Ok(bytes)
    }

    fn format_value(&self, bytes: &usize) -> String {
        bytes.to_string()
    }

    fn get_usage(&self) -> String {
        "<size>".into()
    }
}

pub(super) struct Permissions;

impl Syntax<u32> for Permissions {
    fn parse(&self, text: &str, _: &u32) -> Result<u32, String> {
        let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
        mode.ok_or_else(|| "argument must be an octal number between 0 and 777 inclusive".into())
    }

    fn format_value(&self, mode: &u32) -> String {
        format!("{mode:o}")
    }

    fn get_usage(&self) -> String {
        "<octal>".into()
    }
}

pub(super) struct Choice<T: 'static>(pub &'static [(&'static str, T)]);

impl<T> Choice<T> {
    fn list_names(&self) -> Vec<&'static str> {
        self.0.iter().map(|&(name, _)| name).collect()
    }
}

impl<T: Copy + PartialEq> Syntax<T> for Choice<T> {
    fn parse(&self, text: &str, _: &T) -> Result<T, String> {
        let chosen = self.0.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)).map(|&(_, value)| value);
        chosen.ok_or_else(|| {
            format!("argument(s) must be one of the following: {}", self.list_names().join(", "))
        })
    }

    fn format_value(&self, value: &T) -> String {
        self.0.iter().filter(|(_, choice)| choice == value).map(|&(name, _)| name).collect()
    }

    fn get_usage(&self) -> String {
        self.list_names().join("|")
    }
}

pub(super) struct YesNo;

impl YesNo {
    const CHOICE: Choice<bool> = Choice(&[("yes", true), ("no", false)]);
}

impl Syntax<bool> for YesNo {
    fn parse(&self, text: &str, current: &bool) -> Result<bool, String> {
        Self::CHOICE.parse(text, current).map_err(|_| "argument must be 'yes' or 'no'".into())
    }

    fn format_value(&self, value: &bool) -> String {
        Self::CHOICE.format_value(value)
    }

    fn get_usage(&self) -> String {
        Self::CHOICE.get_usage()
    }
}

/// A path, or the empty string for none.
pub(super) struct OptionalPath;

impl Syntax<Option<PathBuf>> for OptionalPath {
    fn parse(&self, text: &str, _: &Option<PathBuf>) -> Result<Option<PathBuf>, String> {
        Ok((!text.is_empty()).then(|| text.into()))
    }

    fn format_value(&self, path: &Option<PathBuf>) -> String {
        path.as_ref().map(|path| path.display().to_string()).unwrap_or_default()
    }

    fn get_usage(&self) -> String {
        "<path>".into()
    }
}

pub(super) struct Text;

impl Syntax<String> for Text {
    fn parse(&self, text: &str, _: &String) -> Result<String, String> {
        Ok(text.into())
    }

    fn format_value(&self, text: &String) -> String {
        text.clone()
    }

    fn get_usage(&self) -> String {
        "<text>".into()
    }
}

/// An existing directory. It is checked during parsing, so that the error can name the line.
pub(super) struct Directory;

impl Syntax<PathBuf> for Directory {
    fn parse(&self, text: &str, current: &PathBuf) -> Result<PathBuf, String> {
        let path = current.join(text).canonicalize().map_err(|error| error.to_string())?;
        if path.is_dir() { Ok(path) } else { Err("not a directory".into()) }
    }

    fn format_value(&self, path: &PathBuf) -> String {
        path.display().to_string()
    }

    fn get_usage(&self) -> String {
        "<directory>".into()
    }
}
