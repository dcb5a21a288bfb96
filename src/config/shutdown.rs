//! The value of `shutdown-on-sigint` and `shutdown-on-sigterm`.

use super::syntax::Syntax;

/// The options of `SHUTDOWN`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShutdownOptions {
    /// With `None`, the save points decide.
    pub saves: Option<bool>,
    pub skips_replica_wait: bool,
    pub is_forced: bool,
}

pub(super) struct ShutdownKeywords;

impl Syntax<ShutdownOptions> for ShutdownKeywords {
    fn parse(&self, text: &str, _: &ShutdownOptions) -> Result<ShutdownOptions, String> {
        let mut options = ShutdownOptions::default();
        for keyword in text.to_ascii_lowercase().split(' ') {
            match keyword {
                "default" => {}
                "save" | "nosave" => {
                    let saves = keyword == "save";
                    if options.saves.replace(saves) == Some(!saves) {
                        return Err("shutdown options SAVE and NOSAVE can't be used simultaneously".into());
                    }
                }
                "now" => options.skips_replica_wait = true,
                "force" => options.is_forced = true,
                _ => {
                    return Err(
                        "argument(s) must be one of the following: default, save, nosave, now, force".into(),
                    );
                }
            }
        }
        Ok(options)
    }

    fn format_value(&self, options: &ShutdownOptions) -> String {
        let keywords = [
            options.saves.map(|saves| if saves { "save" } else { "nosave" }),
            options.skips_replica_wait.then_some("now"),
            options.is_forced.then_some("force"),
        ];
        let keywords: Vec<_> = keywords.into_iter().flatten().collect();
        if keywords.is_empty() { "default".into() } else { keywords.join(" ") }
    }

    fn get_usage(&self) -> String {
        "default|save|nosave|now|force ...".into()
    }

    fn accepts_multiple_args(&self) -> bool {
        true
    }
}
