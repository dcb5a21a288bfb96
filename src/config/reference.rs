//! Generates `--help`, the tables in the docs and the example file from the table of settings.

use super::{Config, SETTINGS, Setting};

const USAGE: &str = "\
Ringside: a Redis-compatible in-memory server for Linux, on io_uring.

Usage: ringside [file.conf] [--name value ...]
       ringside --help | --version

The file is in redis.conf syntax, and flags override it. A size takes a unit: 1k is 1000, 1kb is 1024,
and likewise m, mb, g and gb.

Examples:
  ringside
  ringside --port 7000 --server-cpulist 0 --bio-cpulist 1
  ringside /etc/ringside.conf --loglevel verbose

Settings:
";

/// The text of `--help`.
pub fn format_help() -> String {
    let format_setting = |setting: &Setting| {
        let (name, usage, help) = (setting.names[0], (setting.get_usage)(), setting.help.replace('`', ""));
        format!("  --{name} {usage}\n        {help}\n        Default: {}\n", format_default(setting))
    };
    USAGE.to_owned() + &SETTINGS.iter().map(format_setting).collect::<String>()
}

fn format_default(setting: &Setting) -> String {
    let value = (setting.get)(&Config::default());
    if value.is_empty() { "\"\"".into() } else { value }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Mutability;
    use crate::config::unsupported::{
        UNSUPPORTED_GROUPS, UnsupportedGroup, UnsupportedPolicy, UnsupportedSetting,
    };

    const TABLE_HEADER: &str =
        "| Setting | Value | Default | `CONFIG SET` | Meaning |\n|---|---|---|---|---|\n";

    fn format_table_row(setting: &Setting) -> String {
        let (names, usage) = (setting.names.join("`, `"), (setting.get_usage)().replace('|', "\\|"));
        let is_mutable = if setting.mutability == Mutability::Mutable { "yes" } else { "no" };
        format!(
            "| `{names}` | `{usage}` | `{}` | {is_mutable} | {} |\n",
            format_default(setting),
            setting.help
        )
    }

    const UNSUPPORTED_HEADER: &str = "| Setting | Accepted | Why |\n|---|---|---|\n";

    fn format_unsupported_row(group: &'static UnsupportedGroup) -> String {
        let accepted = match group.policy {
            UnsupportedPolicy::Ignored => "With no effect",
            UnsupportedPolicy::Warned => "With a warning",
            UnsupportedPolicy::FixedValues => "Only as that value",
            UnsupportedPolicy::Rejected => "No",
        };
        let format_setting = |setting: UnsupportedSetting| {
            let names = setting.list_names().collect::<Vec<_>>().join("` or `");
            match (group.policy, setting.default) {
                (UnsupportedPolicy::Ignored | UnsupportedPolicy::Rejected, _) => format!("`{names}`"),
                (_, "") => format!("`{names}` (`\"\"`)"),
                (_, default) => format!("`{names}` (`{default}`)"),
            }
        };
        let settings: Vec<_> = group.list_settings().map(format_setting).collect();
        format!("| {} | {accepted} | {} |\n", settings.join(", "), group.reason)
    }

    /// Checks that the file `name` ends with `header` and `rows`.
    fn check_page(name: &str, header: &str, rows: String) {
        let path = &format!("{}/{name}", env!("CARGO_MANIFEST_DIR"));
        let page = std::fs::read_to_string(path).unwrap();
        let (introduction, _) = page.split_once(header).expect("the page has a table");
        let expected = format!("{introduction}{header}{rows}");
        if std::env::var_os("UPDATE_DOCS").is_some() {
            std::fs::write(path, &expected).unwrap();
        }
        let page = std::fs::read_to_string(path).unwrap();
        assert!(page == expected, "{name} is out of date: run `UPDATE_DOCS=1 cargo test --lib`");
    }

    #[test]
    fn settings_pages_match_the_declared_tables() {
        check_page("docs/settings.md", TABLE_HEADER, SETTINGS.iter().map(format_table_row).collect());
        check_page(
            "docs/redis-settings.md",
            UNSUPPORTED_HEADER,
            UNSUPPORTED_GROUPS.iter().map(format_unsupported_row).collect(),
        );
    }

    #[test]
    fn example_file_lists_every_setting() {
        let format_entry = |setting: &Setting| {
            let (name, help) = (setting.names[0], setting.help.replace('`', ""));
            format!("\n# {help}\n# Form: {}\n# {name} {}\n", (setting.get_usage)(), format_default(setting))
        };
        check_page(
            "packaging/ringside.conf",
            "with its default ########\n",
            SETTINGS.iter().map(format_entry).collect(),
        );
    }
}
