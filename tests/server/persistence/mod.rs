//! The AOF, snapshots and recovery, on a real disk.

mod crashes;
mod durability;
mod fixture;
mod journal;
mod recovery;
mod snapshots;
