//! The commands on keys. A handler accesses only one database and a reply buffer, so it can run on the core thread, on
//! a worker or during AOF replay.

mod bitmaps;
mod dump;
mod expiry;
mod field_expiry;
mod geo;
mod hashes;
mod hyperloglog;
mod item_reply;
mod keys;
mod lcs;
mod lists;
mod multi_pop;
mod replay_only;
mod scan;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;

use crate::command_api::Family;

pub const FAMILIES: &[Family] = &[
    strings::FAMILY,
    keys::FAMILY,
    expiry::FAMILY,
    dump::FAMILY,
    lists::FAMILY,
    sets::FAMILY,
    sorted_sets::FAMILY,
    geo::FAMILY,
    bitmaps::FAMILY,
    hyperloglog::FAMILY,
    hashes::FAMILY,
    field_expiry::FAMILY,
    streams::FAMILY,
    sort::FAMILY,
    replay_only::FAMILY,
];

/// The imports that most command families need.
pub(super) mod prelude {
    pub(crate) use crate::command_api::flags::*;
    pub(crate) use crate::command_api::{
        Args, CommandError, CommandResult, CommandSpec, Cost, DataContext, EarlyExit, Family, KeyPermission,
        KeyPositions, LockMode, MAX_REPLY_BYTES, check_pattern, ensure, ensure_reply_fits, escape_arg,
        propagate, treat_zero_as_unlimited,
    };
    pub(crate) use crate::keyspace::{EventClass, KeyspaceEvent};
    pub(crate) use crate::resp::{Protocol, ReplyBuffer};
    pub(crate) use crate::table::Key;
    pub(crate) use crate::text::parse_integer;
}
