//! Commands that set, read and remove the TTLs of hash fields.

use super::expiry::{TimeFormat, create_invalid_time_error};
use super::hashes::create_event;
use super::prelude::*;
use crate::table::NEVER;
use crate::types::{Hash, Item, ValueType};

pub const FAMILY: Family = Family::new("hash", "Hash field expiry", Categories::HASH, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("hexpire", -6, KeyPositions::First, |context, args| {
        hexpire(context, args, TimeFormat::SECONDS)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_member_prefetch(5, 1)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
        "Sets the TTL of hash fields in seconds.",
    ),
    CommandSpec::write("hpexpire", -6, KeyPositions::First, |context, args| {
        hexpire(context, args, TimeFormat::MILLISECONDS)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_member_prefetch(5, 1)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
        "Sets the TTL of hash fields in milliseconds.",
    ),
    CommandSpec::write("hexpireat", -6, KeyPositions::First, |context, args| {
        hexpire(context, args, TimeFormat::UNIX_SECONDS)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_member_prefetch(5, 1)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key unix-seconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
        "Sets the expiry time of hash fields as a Unix timestamp in seconds.",
    ),
    CommandSpec::write("hpexpireat", -6, KeyPositions::First, |context, args| {
        hexpire(context, args, TimeFormat::UNIX_MILLISECONDS)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_member_prefetch(5, 1)
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key unix-milliseconds [NX | XX | GT | LT] FIELDS numfields field [field ...]",
        "Sets the expiry time of hash fields as a Unix timestamp in milliseconds.",
    ),
    CommandSpec::write("hpersist", -5, KeyPositions::First, hpersist)
        .with_flags(&[FAST])
        .with_member_prefetch(4, 1)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key FIELDS numfields field [field ...]", "Removes the TTL of hash fields."),
    CommandSpec::read("httl", -5, KeyPositions::First, |context, args| {
        httl(context, args, TimeFormat::SECONDS)
    })
    .with_flags(&[FAST, NOT_CACHEABLE])
    .with_member_prefetch(4, 1)
    .with_docs("key FIELDS numfields field [field ...]", "Returns the TTL of hash fields in seconds."),
    CommandSpec::read("hpttl", -5, KeyPositions::First, |context, args| {
        httl(context, args, TimeFormat::MILLISECONDS)
    })
    .with_flags(&[FAST, NOT_CACHEABLE])
    .with_member_prefetch(4, 1)
    .with_docs("key FIELDS numfields field [field ...]", "Returns the TTL of hash fields in milliseconds."),
    CommandSpec::read("hexpiretime", -5, KeyPositions::First, |context, args| {
        httl(context, args, TimeFormat::UNIX_SECONDS)
    })
    .with_flags(&[FAST])
    .with_member_prefetch(4, 1)
    .with_docs(
        "key FIELDS numfields field [field ...]",
        "Returns the expiry time of hash fields as a Unix timestamp in seconds.",
    ),
    CommandSpec::read("hpexpiretime", -5, KeyPositions::First, |context, args| {
        httl(context, args, TimeFormat::UNIX_MILLISECONDS)
    })
    .with_flags(&[FAST])
    .with_member_prefetch(4, 1)
    .with_docs(
        "key FIELDS numfields field [field ...]",
        "Returns the expiry time of hash fields as a Unix timestamp in milliseconds.",
    ),
];

/// The maximum expiry time that Redis can store for a field.
pub const MAX_EXPIRE_AT_MS: i64 = (1 << 46) - 1;

const NO_FIELD: i64 = -2;
const NO_TTL: i64 = -1;
pub const INVALID_COUNT_MESSAGE: &str = "ERR Number of fields must be a positive integer";

/// Parses `FIELDS numfields`, and writes the header of a reply array with one element for each field.
pub fn begin_field_reply(
    args: &mut Args,
    reply: &mut ReplyBuffer,
    is_replayed: bool,
    invalid_count_message: &'static str,
) -> CommandResult {
    // Valkey accepts any argument instead of `FIELDS`, and propagates it unchanged.
    let has_keyword = args.consume_keyword("fields") || is_replayed && args.next().is_some();
    ensure(has_keyword, "ERR Mandatory argument FIELDS is missing or not at the right position")?;
    let field_count = args.next_at_least(1, CommandError::new(invalid_count_message))?;
    ensure(field_count == args.len(), "ERR The `numfields` parameter must match the number of arguments")?;
    reply.write_array_header(field_count);
    Ok(())
}

fn hexpire(context: &mut DataContext, args: &mut Args, time_format: TimeFormat) -> CommandResult {
    let (key, now_ms, is_replayed) = (args.next_key()?, context.db.get_now_ms(), context.db.is_replayed());
    // The time, `FIELDS` and the count come before the fields.
    context.db.record_new_expiries(args.len() - 3);
    let mut hash = context.db.get_or_create_mut::<Hash>(key)?;
    let time = args.next_integer()?;
    ensure(time >= 0, "ERR invalid expire time, must be >= 0")?;
    let expire_at_ms = time_format.to_expire_at_ms(time, now_ms, args.get_command_name())?;
    // Valkey allows later expiry times, so its AOF or replication stream may contain them.
    if expire_at_ms > MAX_EXPIRE_AT_MS && !is_replayed {
        return Err(create_invalid_time_error(args.get_command_name()).into());
    }
    let expire_at_ms = expire_at_ms.min(MAX_EXPIRE_AT_MS) as u64;
    let condition = ["nx", "xx", "gt", "lt"].into_iter().find(|name| args.consume_keyword(name));
    let meets_condition = |old_expire_at_ms: u64| match condition {
        Some("nx") => old_expire_at_ms == NEVER,
        Some("xx") => old_expire_at_ms != NEVER,
        Some("gt") => expire_at_ms > old_expire_at_ms,
        Some(_) => expire_at_ms < old_expire_at_ms,
        None => true,
    };
    begin_field_reply(
        args,
        context.reply,
        is_replayed,
        "ERR Parameter `numFields` should be greater than 0",
    )?;
    let (is_past, mut is_changed, mut propagated_fields) =
        (expire_at_ms <= now_ms && !is_replayed, false, Vec::new());
    for field in args {
        let result_code = match hash.find_field(field).map(|old| meets_condition(old.expire_at_ms)) {
            None => NO_FIELD,
            Some(false) => 0,
            Some(true) if is_past => {
                hash.remove(field);
                2
            }
            Some(true) => {
                hash.set_expiry(field, expire_at_ms);
                1
            }
        };
        is_changed |= result_code > 0;
        propagated_fields.extend((result_code > 0 && context.effects.is_enabled()).then_some(field));
        context.reply.write_integer(result_code);
    }
    hash.mark_changed_if(is_changed, create_event(if is_past { "hdel" } else { "hexpire" }));
    if is_past {
        propagate!(context, "HDEL", key; propagated_fields);
    } else {
        propagate!(context, "HPEXPIREAT", key, expire_at_ms, "FIELDS", propagated_fields.len() as u64; propagated_fields);
    }
    Ok(())
}

fn hpersist(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, is_replayed) = (args.next_key()?, context.db.is_replayed());
    let (mut hash, mut is_changed, mut propagated_fields) =
        (context.db.get_or_create_mut::<Hash>(key)?, false, Vec::new());
    begin_field_reply(args, context.reply, is_replayed, INVALID_COUNT_MESSAGE)?;
    for field in args {
        context.reply.write_integer(match hash.find_field(field).map(|field| field.expire_at_ms) {
            None => NO_FIELD,
            Some(NEVER) => NO_TTL,
            Some(_) => {
                hash.set_expiry(field, NEVER);
                is_changed = true;
                propagated_fields.extend(context.effects.is_enabled().then_some(field));
                1
            }
        });
    }
    hash.mark_changed_if(is_changed, create_event("hpersist"));
    // Propagate `HSET`: if Redis replays `HPERSIST` after the old expiry time, it treats the field as expired.
    let hash = hash.get_view();
    propagate!(context, "HSET", key; propagated_fields.iter().flat_map(|&field| [Item::Text(field), hash.get(field).unwrap_or(Item::Text(b""))]));
    Ok(())
}

fn httl(context: &mut DataContext, args: &mut Args, time_format: TimeFormat) -> CommandResult {
    let origin_ms = time_format.get_origin_ms(context.db.get_now_ms());
    let hash = context.db.read::<Hash>(args.next_key()?)?.unwrap_or_default();
    begin_field_reply(args, context.reply, false, INVALID_COUNT_MESSAGE)?;
    for field in args {
        context.reply.write_integer(match hash.get_field(field).map(|field| field.expire_at_ms) {
            None => NO_FIELD,
            Some(NEVER) => NO_TTL,
            Some(expire_at_ms) => {
                expire_at_ms.saturating_sub(origin_ms).div_ceil(time_format.unit_ms as u64) as i64
            }
        });
    }
    Ok(())
}
