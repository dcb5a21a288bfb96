//! Settings, in Redis's names and syntax.
//!
//! Each setting is declared once, in [`settings`]. The typed [`Config`], the file reader, the command line, `--help`,
//! `CONFIG GET`, `CONFIG SET` and the reference page all derive from that table. Settings that only Redis and Valkey
//! implement are in [`unsupported`].

mod client_memory;
mod command_line;
mod durability;
mod file;
mod logging;
mod password;
mod policies;
mod reference;
mod replication;
mod rewrite;
mod settings;
mod shutdown;
mod syntax;
#[cfg(test)]
mod tests;
mod tls;
mod unsupported;
mod values;

use std::sync::LazyLock;

pub use command_line::Invocation;
pub use durability::{Fsync, SavePoint};
use either::Either;

pub use file::{CommandRename, read_lines};
pub use logging::{get_log_role, hides_user_data};
pub use password::PasswordHash;
pub use policies::{EventFlags, EvictionOrder, EvictionPolicy};
pub use reference::format_help;
pub use replication::Endpoint;
pub use rewrite::replace_file;
pub use settings::Config;
pub use tls::{ClientCertificates, TLS_VERSIONS};
pub use values::{BindAddress, CpuList, IoBackend, OutputLimit, OutputLimits, Supervision};

use settings::SETTINGS;
use unsupported::{UnsupportedPolicy, UnsupportedSetting};

/// The version of Redis whose behaviour Ringside follows.
pub const REDIS_VERSION: &str = "7.4.0";

/// The directives whose values are never shown in a message or in the slow log.
const SECRET_DIRECTIVES: [&str; 9] = [
    "rename-command",
    "requirepass",
    "user",
    "masterauth",
    "masteruser",
    "primaryauth",
    "primaryuser",
    "tls-key-file-pass",
    "tls-client-key-file-pass",
];

pub fn is_secret(name: &[u8]) -> bool {
    SECRET_DIRECTIVES.iter().any(|secret| secret.as_bytes().eq_ignore_ascii_case(name))
}

/// Why `CONFIG SET` failed.
#[derive(Debug, PartialEq, Eq)]
pub enum SetError {
    Unknown,
    Immutable,
    /// The reason, with Redis's text where Redis has the same rule.
    Invalid(String),
}

/// A start-up configuration error: one line that names the location and the reason.
#[derive(Debug, thiserror::Error)]
#[error("{location}: {reason}")]
pub struct LoadError {
    location: String,
    reason: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mutability {
    Immutable,
    Mutable,
}

/// One row of the table, with its field's type erased.
struct Setting {
    /// The name, then its aliases.
    names: &'static [&'static str],
    help: &'static str,
    mutability: Mutability,
    accepts_multiple_args: fn() -> bool,
    get_usage: fn() -> String,
    get: fn(&Config) -> String,
    set: fn(&mut Config, &str) -> Result<(), String>,
}

impl Setting {
    fn find(name: &[u8]) -> Option<&'static Setting> {
        SETTINGS.iter().find(|setting| setting.names.iter().any(|n| n.as_bytes().eq_ignore_ascii_case(name)))
    }

    fn set_bytes(&self, config: &mut Config, value: &[u8]) -> Result<(), String> {
        (self.set)(config, str::from_utf8(value).map_err(|_| "argument must be valid UTF-8")?)
    }
}

type NamedSetting = (&'static str, Either<&'static Setting, UnsupportedSetting>);

/// Each name and alias that `CONFIG GET` reports.
static NAMES: LazyLock<Vec<NamedSetting>> = LazyLock::new(|| {
    let supported = SETTINGS
        .iter()
        .flat_map(|setting| setting.names.iter().map(move |&name| (name, Either::Left(setting))));
    let unsupported = UnsupportedSetting::list_all()
        .filter(|setting| setting.group.policy != UnsupportedPolicy::Rejected)
        .flat_map(|setting| setting.list_names().map(move |name| (name, Either::Right(setting))));
    supported.chain(unsupported).collect()
});

impl Config {
    /// Every name and alias, with its value as `CONFIG GET` prints it.
    pub fn iter_entries(&self) -> impl Iterator<Item = (&'static str, String)> {
        self.select_entries(|_| true)
    }

    /// [`iter_entries`](Self::iter_entries) for the names that `is_selected` accepts. It formats no other value.
    pub fn select_entries(
        &self,
        is_selected: impl Fn(&str) -> bool,
    ) -> impl Iterator<Item = (&'static str, String)> {
        NAMES.iter().filter(move |(name, _)| is_selected(name)).map(|entry| self.format_entry(entry))
    }

    /// The entry of [`iter_entries`](Self::iter_entries) that has the lower-case `name`.
    pub fn find_entry(&self, name: &[u8]) -> Option<(&'static str, String)> {
        static BY_NAME: LazyLock<foldhash::HashMap<&[u8], &NamedSetting>> =
            LazyLock::new(|| NAMES.iter().map(|entry| (entry.0.as_bytes(), entry)).collect());
        BY_NAME.get(name).map(|entry| self.format_entry(entry))
    }

    fn format_entry(&self, &(name, setting): &NamedSetting) -> (&'static str, String) {
        (name, setting.either(|setting| (setting.get)(self), |setting| self.get_unsupported(setting).into()))
    }

    /// `CONFIG SET` of one setting. On error the configuration is unchanged.
    pub fn set_at_runtime(&mut self, name: &[u8], value: &[u8]) -> Result<(), SetError> {
        let Some(setting) = Setting::find(name) else {
            let setting = UnsupportedSetting::find(name).ok_or(SetError::Unknown)?;
            return self.set_unsupported(setting, value).map_err(SetError::Invalid);
        };
        if setting.mutability == Mutability::Immutable {
            return Err(SetError::Immutable);
        }
        setting.set_bytes(self, value).map_err(SetError::Invalid)
    }

    /// Applies one line of a file, or one flag of the command line.
    fn set_at_start(&mut self, name: &[u8], args: &[Vec<u8>]) -> Result<(), String> {
        let value = args.join(&b' ');
        let format_error = |name: &str, reason| match is_secret(name.as_bytes()) {
            true => format!("{name}: {reason}"),
            false => format!("{name} {}: {reason}", quote_text(&value)),
        };
        let Some(setting) = Setting::find(name) else {
            let setting = UnsupportedSetting::find(name).ok_or_else(|| format_unknown_error(name))?;
            check_args(setting.get_name(), args, "<value>")?;
            return self
                .set_unsupported(setting, &value)
                .map_err(|reason| format_error(setting.get_name(), reason));
        };
        let (name, usage) = (setting.names[0], (setting.get_usage)());
        check_args(name, args, &usage)?;
        if args.len() > 1 && !(setting.accepts_multiple_args)() {
            return Err(format!("{name} takes one value, not {}: {usage}", args.len()));
        }
        setting.set_bytes(self, &value).map_err(|reason| format_error(name, reason))
    }

    fn get_unsupported(&self, setting: UnsupportedSetting) -> &str {
        self.unsupported_values.get(setting.get_name()).map_or(setting.default, String::as_str)
    }

    fn set_unsupported(&mut self, setting: UnsupportedSetting, value: &[u8]) -> Result<(), String> {
        self.unsupported_values.insert(setting.get_name(), setting.parse_value(value)?);
        Ok(())
    }
}

fn check_args(name: &str, args: &[Vec<u8>], usage: &str) -> Result<(), String> {
    let (_, rest) = args.split_first().ok_or_else(|| format!("{name} needs a value: {usage}"))?;
    if rest.iter().any(|arg| arg.starts_with(b"#")) {
        return Err(format!("{name}: a comment must be on a line of its own"));
    }
    Ok(())
}

fn format_unknown_error(name: &[u8]) -> String {
    const MIN_SIMILARITY: f64 = 0.7;
    let given_name = String::from_utf8_lossy(name).to_ascii_lowercase();
    let nearest = SETTINGS
        .iter()
        .flat_map(|setting| setting.names.iter().copied())
        .chain(UnsupportedSetting::list_all().flat_map(UnsupportedSetting::list_names))
        .chain(["include", "user", "rename-command"])
        .map(|candidate| (strsim::normalized_damerau_levenshtein(&given_name, candidate), candidate))
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .filter(|&(similarity, _)| similarity >= MIN_SIMILARITY);
    match nearest {
        Some((_, candidate)) => {
            format!("unknown setting {}; did you mean '{candidate}'?", quote_directive(name))
        }
        None => format!("unknown setting {}; ringside --help lists them all", quote_directive(name)),
    }
}

/// Like [`quote_text`], for a directive that could not be split. If it may contain a secret, only its name is shown.
fn quote_directive(line: &[u8]) -> String {
    let mut args = line.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'-');
    let name = args.find(|arg| !arg.is_empty()).unwrap_or_default();
    let may_contain_secret = name.len() < line.len() && is_secret(name.strip_prefix(b"--").unwrap_or(name));
    if may_contain_secret { quote_text(&[name, b" ..."].concat()) } else { quote_text(line) }
}

/// Quotes, escapes and truncates `text` for a one-line message.
fn quote_text(text: &[u8]) -> String {
    const MAX_SHOWN_BYTES: usize = 80;
    let ellipsis = if text.len() > MAX_SHOWN_BYTES { "..." } else { "" };
    let truncated = String::from_utf8_lossy(&text[..text.len().min(MAX_SHOWN_BYTES)]);
    format!("'{}{ellipsis}'", truncated.escape_debug())
}
