//! Operations that span subsystems and are not part of one request: a change of settings or of role, a snapshot, a pause
//! and a shutdown. Server commands start them, and the event loop advances them.

pub mod config;
pub mod disk;
pub mod pause;
pub mod replication;
pub mod shutdown;
pub mod snapshots;
