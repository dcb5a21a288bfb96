//! The AOF and snapshots, with a mock disk or a mock clock.

mod disk_errors;
mod snapshot_timers;
mod visibility;
