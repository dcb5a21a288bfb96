//! Settings that affect the server log. They are process-wide, because any thread may log.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Config;
use super::unsupported::{UnsupportedPolicy, UnsupportedSetting};

static HIDES_USER_DATA: AtomicBool = AtomicBool::new(false);
static IS_REPLICA: AtomicBool = AtomicBool::new(false);

/// The role letter that follows the process id in each log line.
pub fn get_log_role() -> char {
    if IS_REPLICA.load(Ordering::Relaxed) { 'S' } else { 'M' }
}

/// Whether messages that may be logged must omit keys and values.
pub fn hides_user_data() -> bool {
    HIDES_USER_DATA.load(Ordering::Relaxed)
}

impl Config {
    pub fn apply_to_log(&self) {
        log::set_max_level(self.loglevel);
        HIDES_USER_DATA.store(self.hide_user_data_from_log, Ordering::Relaxed);
        IS_REPLICA.store(self.replicaof.is_some(), Ordering::Relaxed);
    }

    /// Logs the settings that were accepted and have no effect, except those already in `previous`.
    pub fn log_ignored_settings(&self, previous: &Self) {
        let mut names = Vec::new();
        for (&name, value) in &self.unsupported_values {
            let setting =
                UnsupportedSetting::find(name.as_bytes()).expect("only declared settings are stored");
            match setting.group.policy {
                UnsupportedPolicy::Ignored if !previous.unsupported_values.contains_key(name) => {
                    names.push(name)
                }
                UnsupportedPolicy::Warned
                    if value != setting.default && value != previous.get_unsupported(setting) =>
                {
                    log::warn!("{name} '{value}' is ignored: {}", setting.group.reason);
                }
                _ => {}
            }
        }
        if !names.is_empty() {
            log::info!("These settings have no meaning in Ringside, and no effect: {}", names.join(", "));
        }
    }
}
