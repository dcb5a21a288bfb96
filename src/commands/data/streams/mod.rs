//! Streams and their consumer groups.

mod claims;
mod entries;
mod groups;
mod id_syntax;
mod info;
mod reads;

use super::prelude::*;
use crate::types::End::{Back, Front};
use crate::types::stream::StreamView;

pub const FAMILY: Family = Family::new("stream", "Streams", Categories::STREAM, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("xadd", -5, KeyPositions::First, entries::xadd)
        .with_flags(&[FAST, DENY_OOM])
        .with_end_prefetch(Back)
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key [NOMKSTREAM] [<MAXLEN | MINID> [= | ~] threshold [LIMIT count]] <* | id> field value [field \
             value ...]",
            "Appends an entry to a stream and optionally trims the stream.",
        ),
    CommandSpec::write("xtrim", -4, KeyPositions::First, entries::xtrim)
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key <MAXLEN | MINID> [= | ~] threshold [LIMIT count]",
            "Removes the oldest entries from a stream.",
        ),
    CommandSpec::write("xdel", -3, KeyPositions::First, entries::xdel)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key id [id ...]", "Deletes entries from a stream by ID."),
    CommandSpec::write("xsetid", -3, KeyPositions::First, entries::xsetid)
        .with_flags(&[FAST, DENY_OOM])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key last-id [ENTRIESADDED entries-added] [MAXDELETEDID max-deleted-id]",
            "Sets a stream's last ID and, optionally, its entries-added count and maximum deleted ID.",
        ),
    CommandSpec::read("xlen", 2, KeyPositions::First, entries::xlen)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key", "Returns the number of entries in a stream."),
    CommandSpec::read("xrange", -4, KeyPositions::First, |context, args| {
        entries::xrange(context, args, Front)
    })
    .with_end_prefetch(Front)
    .with_cost(Cost::HandlerEstimate)
    .with_docs("key start end [COUNT count]", "Returns the entries of a stream in an ID range."),
    CommandSpec::read("xrevrange", -4, KeyPositions::First, |context, args| {
        entries::xrange(context, args, Back)
    })
    .with_end_prefetch(Back)
    .with_cost(Cost::HandlerEstimate)
    .with_docs(
        "key end start [COUNT count]",
        "Returns the entries of a stream in an ID range, in reverse order.",
    ),
    CommandSpec::read("xread", -4, KeyPositions::Computed(reads::find_key_positions), reads::xread)
        .with_flags(&[BLOCKING])
        .with_cost(Cost::HandlerEstimate)
        .with_docs(
            "[COUNT count] [BLOCK milliseconds] STREAMS key [key ...] id [id ...]",
            "Returns the entries after a given ID in each stream, optionally blocking until one is \
             available.",
        ),
    CommandSpec::write(
        "xreadgroup",
        -7,
        KeyPositions::Computed(reads::find_key_positions),
        reads::xreadgroup,
    )
    .with_flags(&[BLOCKING])
    .with_cost(Cost::HandlerEstimate)
    .with_permission(KeyPermission::ReadOnly)
    .with_docs(
        "GROUP group consumer [COUNT count] [BLOCK milliseconds] [NOACK] STREAMS key [key ...] id [id \
             ...]",
        "Returns new or pending entries to a consumer in a group, optionally blocking until a new entry \
             is available.",
    ),
    CommandSpec::write("xack", -4, KeyPositions::First, groups::xack)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key group id [id ...]",
            "Acknowledges entries, removing them from a consumer group's pending entries list.",
        ),
    CommandSpec::read("xpending", -3, KeyPositions::First, info::xpending)
        .with_flags(&[NOT_CACHEABLE])
        .with_cost(Cost::HandlerEstimate)
        .with_docs(
            "key group [[IDLE min-idle-time] start end count [consumer]]",
            "Returns a summary or a range of a consumer group's pending entries.",
        ),
    CommandSpec::write("xclaim", -6, KeyPositions::First, claims::xclaim)
        .with_flags(&[FAST, VARIABLE_TIME])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key group consumer min-idle-time id [id ...] [IDLE ms] [TIME unix-time-milliseconds] \
             [RETRYCOUNT count] [FORCE] [JUSTID] [LASTID lastid]",
            "Transfers ownership of pending entries to a consumer.",
        ),
    CommandSpec::write("xautoclaim", -6, KeyPositions::First, claims::xautoclaim)
        .with_flags(&[FAST])
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key group consumer min-idle-time start [COUNT count] [JUSTID]",
            "Scans for idle pending entries and transfers their ownership to a consumer.",
        ),
    CommandSpec::container(
        "xgroup",
        &[
            CommandSpec::write("create", -5, KeyPositions::SECOND, groups::xgroup_create)
                .with_flags(&[DENY_OOM])
                .with_permission(KeyPermission::WriteOnly)
                .with_docs(
                    "key group <id | $> [MKSTREAM] [ENTRIESREAD entries-read]",
                    "Creates a consumer group.",
                ),
            CommandSpec::write("setid", -5, KeyPositions::SECOND, groups::xgroup_setid)
                .with_permission(KeyPermission::WriteOnly)
                .with_docs(
                    "key group <id | $> [ENTRIESREAD entries-read]",
                    "Sets the last delivered ID of a consumer group.",
                ),
            CommandSpec::write("destroy", 4, KeyPositions::SECOND, groups::xgroup_destroy)
                .with_cost(Cost::HandlerEstimate)
                .with_permission(KeyPermission::WriteOnly)
                .with_docs("key group", "Deletes a consumer group."),
            CommandSpec::write("createconsumer", 5, KeyPositions::SECOND, groups::xgroup_createconsumer)
                .with_flags(&[DENY_OOM])
                .with_permission(KeyPermission::WriteOnly)
                .with_docs("key group consumer", "Creates a consumer in a consumer group."),
            CommandSpec::write("delconsumer", 5, KeyPositions::SECOND, groups::xgroup_delconsumer)
                .with_cost(Cost::HandlerEstimate)
                .with_permission(KeyPermission::WriteOnly)
                .with_docs(
                    "key group consumer",
                    "Deletes a consumer and its pending entries from a consumer group.",
                ),
        ],
    )
    .with_docs("", "Manages consumer groups."),
    CommandSpec::container(
        "xinfo",
        &[
            CommandSpec::read("stream", -3, KeyPositions::SECOND, info::xinfo_stream)
                .with_cost(Cost::HandlerEstimate)
                .with_docs("key [FULL [COUNT count]]", "Returns information about a stream."),
            CommandSpec::read("groups", 3, KeyPositions::SECOND, info::xinfo_groups)
                .with_docs("key", "Returns the consumer groups of a stream."),
            CommandSpec::read("consumers", 4, KeyPositions::SECOND, info::xinfo_consumers)
                .with_flags(&[NOT_CACHEABLE])
                .with_docs("key group", "Returns the consumers in a consumer group."),
        ],
    )
    .with_docs("", "Inspects streams, consumer groups and consumers."),
];

const fn create_event(name: &'static str) -> KeyspaceEvent {
    EventClass::Stream.create_event(name)
}

/// The estimated time to list, transfer or remove one pending entry.
const NS_PER_PENDING_ENTRY: usize = 100;

/// Estimates the time to write one entry of `stream` to a reply.
fn estimate_entry_ns(stream: &StreamView) -> usize {
    100 + stream.get_mean_entry_bytes()
}
