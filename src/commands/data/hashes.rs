//! Hash commands. The commands on field TTLs are in [`super::field_expiry`].

use super::field_expiry::{INVALID_COUNT_MESSAGE, begin_field_reply};
use super::item_reply::{write_item, write_item_or_null};
use super::prelude::*;
use super::scan::ScanArgs;
use super::sets::SampleCount;
use crate::table::NEVER;
use crate::types::extended::ExtendedFloat;
use crate::types::hash::Field;
use crate::types::{Hash, Item};

pub const FAMILY: Family = Family::new("hash", "Hashes", Categories::HASH, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("hset", -4, KeyPositions::First, hset)
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(2, 2)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key field value [field value ...]", "Sets fields of a hash and removes their TTLs."),
    CommandSpec::write("hmset", -4, KeyPositions::First, hmset)
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(2, 2)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key field value [field value ...]", "Sets fields of a hash. Legacy form of HSET."),
    CommandSpec::write("hsetnx", 4, KeyPositions::First, hsetnx)
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(2, 2)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key field value", "Sets a hash field only if the field does not exist."),
    CommandSpec::write("hdel", -3, KeyPositions::First, hdel)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key field [field ...]", "Deletes fields from a hash."),
    CommandSpec::write("hgetdel", -5, KeyPositions::First, hgetdel)
        .with_flags(&[FAST])
        .with_member_prefetch(4, 1)
        .with_docs("key FIELDS numfields field [field ...]", "Returns and deletes fields of a hash."),
    CommandSpec::write("hincrby", 4, KeyPositions::First, hincrby)
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(2, 2)
        .with_docs("key field increment", "Increments the integer value of a hash field by a number."),
    CommandSpec::write("hincrbyfloat", 4, KeyPositions::First, hincrbyfloat)
        .with_flags(&[FAST, DENY_OOM])
        .with_member_prefetch(2, 2)
        .with_docs("key field increment", "Increments the floating-point value of a hash field by a number."),
    CommandSpec::read("hget", 3, KeyPositions::First, hget)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_docs("key field", "Returns the value of a hash field."),
    CommandSpec::read("hmget", -3, KeyPositions::First, hmget)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_docs("key field [field ...]", "Returns the values of multiple hash fields."),
    CommandSpec::read("hexists", 3, KeyPositions::First, hexists)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_permission(KeyPermission::Any)
        .with_docs("key field", "Returns whether a field exists in a hash."),
    CommandSpec::read("hstrlen", 3, KeyPositions::First, hstrlen)
        .with_flags(&[FAST])
        .with_member_prefetch(2, 1)
        .with_permission(KeyPermission::Any)
        .with_docs("key field", "Returns the length of a hash field's value."),
    CommandSpec::read("hlen", 2, KeyPositions::First, hlen)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key", "Returns the number of fields in a hash."),
    CommandSpec::read("hgetall", 2, KeyPositions::First, hgetall)
        .with_cost(Cost::ValueSize { ns_per_kb: 800 })
        .with_docs("key", "Returns all fields and values of a hash."),
    CommandSpec::read("hkeys", 2, KeyPositions::First, |context, args| {
        reply_with_field_parts(context, args, |field| field.name)
    })
    .with_cost(Cost::ValueSize { ns_per_kb: 800 })
    .with_docs("key", "Returns all field names of a hash."),
    CommandSpec::read("hvals", 2, KeyPositions::First, |context, args| {
        reply_with_field_parts(context, args, |field| field.value)
    })
    .with_cost(Cost::ValueSize { ns_per_kb: 800 })
    .with_docs("key", "Returns all values of a hash."),
    CommandSpec::read("hrandfield", -2, KeyPositions::First, hrandfield)
        .with_flags(&[NOT_CACHEABLE])
        .with_cost(Cost::HandlerEstimate)
        .with_docs(
            "key [count [WITHVALUES]]",
            "Returns random fields of a hash. A negative count allows duplicates.",
        ),
    CommandSpec::read("hscan", -3, KeyPositions::First, hscan).with_flags(&[NOT_CACHEABLE]).with_docs(
        "key cursor [MATCH pattern] [COUNT count] [NOVALUES]",
        "Incrementally scans the fields and values of a hash.",
    ),
];

pub const fn create_event(name: &'static str) -> KeyspaceEvent {
    EventClass::Hash.create_event(name)
}

/// Sets the field-value pairs in `args`, and returns the number of new fields.
fn set_fields(context: &mut DataContext, args: &mut Args) -> Result<usize, CommandError> {
    let (key, pairs) = (args.next_key()?, args.take_pairs()?);
    let mut hash = context.db.get_or_create_mut::<Hash>(key)?;
    let added_count = pairs.filter(|(field, value)| hash.insert(field, value, NEVER)).count();
    hash.notify_event(create_event("hset"));
    Ok(added_count)
}

fn hset(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let added_count = set_fields(context, args)?;
    context.reply.write_count(added_count);
    Ok(())
}

fn hmset(context: &mut DataContext, args: &mut Args) -> CommandResult {
    set_fields(context, args)?;
    context.reply.write_ok();
    Ok(())
}

fn hsetnx(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (mut hash, field, value) =
        (context.db.get_or_create_mut::<Hash>(args.next_key()?)?, args.next_bytes()?, args.next_bytes()?);
    let is_new = hash.find_field(field).is_none() && hash.insert(field, value, NEVER);
    hash.mark_changed_if(is_new, create_event("hset"));
    context.reply.write_bit(is_new);
    Ok(())
}

fn hdel(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut hash = context.db.get_or_create_mut::<Hash>(args.next_key()?)?;
    let removed_count = args.filter(|field| hash.remove(field)).count();
    hash.mark_changed_if(removed_count > 0, create_event("hdel"));
    context.reply.write_count(removed_count);
    Ok(())
}

fn hgetdel(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key = args.next_key()?;
    let mut hash = context.db.get_or_create_mut::<Hash>(key)?;
    begin_field_reply(args, context.reply, false, INVALID_COUNT_MESSAGE)?;
    let mut has_removed = false;
    for field in args.clone() {
        write_item_or_null(context.reply, hash.find_field(field).map(|field| field.value));
        has_removed |= hash.remove(field);
    }
    hash.mark_changed_if(has_removed, create_event("hdel"));
    // Redis 7.4 must be able to read the AOF, and has no `HGETDEL`.
    propagate!(context, "HDEL", key; args);
    Ok(())
}

fn hincrby(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, field, increment) = (args.next_key()?, args.next_bytes()?, args.next_integer()?);
    let mut hash = context.db.get_or_create_mut::<Hash>(key)?;
    let (old, expire_at_ms) =
        hash.find_field(field).map_or((Some(0), NEVER), |old| (old.value.to_integer(), old.expire_at_ms));
    let new_value = old
        .ok_or("ERR hash value is not an integer")?
        .checked_add(increment)
        .ok_or(CommandError::OVERFLOW)?;
    hash.insert(field, itoa::Buffer::new().format(new_value).as_bytes(), expire_at_ms);
    hash.notify_event(create_event("hincrby"));
    context.reply.write_integer(new_value);
    Ok(())
}

fn hincrbyfloat(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, field, increment) = (
        args.next_key()?,
        args.next_bytes()?,
        ExtendedFloat::parse(args.next_bytes()?).ok_or(CommandError::NOT_FLOAT)?,
    );
    ensure(increment.is_finite(), "ERR value is NaN or Infinity")?;
    let mut hash = context.db.get_or_create_mut::<Hash>(key)?;
    let old_field = hash.find_field(field);
    let expire_at_ms = old_field.map_or(NEVER, |old| old.expire_at_ms);
    let old =
        old_field.map_or(Some(ExtendedFloat::default()), |old| old.value.visit_text(ExtendedFloat::parse));
    let sum = old.ok_or("ERR hash value is not a float")?.checked_add(increment);
    let new_value = sum.ok_or("ERR increment would produce NaN or Infinity")?.format();
    hash.insert(field, new_value.as_bytes(), expire_at_ms);
    hash.notify_event(create_event("hincrbyfloat"));
    propagate!(context, "HSET", key, field, new_value);
    if expire_at_ms != NEVER {
        propagate!(context, "HPEXPIREAT", key, expire_at_ms, "FIELDS", "1", field);
    }
    context.reply.write_text(&new_value);
    Ok(())
}

fn hget(context: &mut DataContext, args: &mut Args) -> CommandResult {
    write_item_or_null(
        context.reply,
        context.db.read::<Hash>(args.next_key()?)?.unwrap_or_default().get(args.next_bytes()?),
    );
    Ok(())
}

fn hmget(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let hash = context.db.read::<Hash>(args.next_key()?)?.unwrap_or_default();
    context.reply.write_array_header(args.len());
    for field in args {
        write_item_or_null(context.reply, hash.get(field));
        ensure_reply_fits(context.reply.get_size_bytes())?;
    }
    Ok(())
}

fn hexists(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_bit(
        context.db.read::<Hash>(args.next_key()?)?.unwrap_or_default().get(args.next_bytes()?).is_some(),
    );
    Ok(())
}

fn hstrlen(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(
        context
            .db
            .read::<Hash>(args.next_key()?)?
            .unwrap_or_default()
            .get(args.next_bytes()?)
            .map_or(0, |value| value.visit_text(<[u8]>::len)),
    );
    Ok(())
}

fn hlen(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(context.db.read::<Hash>(args.next_key()?)?.unwrap_or_default().len());
    Ok(())
}

fn hgetall(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let hash = context.db.read::<Hash>(args.next_key()?)?.unwrap_or_default();
    context.reply.write_map_header(hash.len());
    hash.iter().for_each(|Field { name, value, .. }| {
        write_item(context.reply, name);
        write_item(context.reply, value);
    });
    Ok(())
}

fn reply_with_field_parts(
    context: &mut DataContext,
    args: &mut Args,
    select_part: impl Fn(Field<'_>) -> Item<'_>,
) -> CommandResult {
    let hash = context.db.read::<Hash>(args.next_key()?)?.unwrap_or_default();
    context.reply.write_array_header(hash.len());
    hash.iter().for_each(|field| write_item(context.reply, select_part(field)));
    Ok(())
}

fn hrandfield(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key = args.next_key()?;
    if args.is_done() {
        let field = context.db.read::<Hash>(key)?.and_then(|hash| hash.choose_random(context.random));
        write_item_or_null(context.reply, field.map(|field| field.name));
        return Ok(());
    }
    let (sample_count, with_values) = (SampleCount::parse(args)?, args.consume_keyword("withvalues"));
    args.ensure_done()?;
    let (SampleCount::Distinct(count) | SampleCount::Repeating(count)) = sample_count;
    ensure(!with_values || count <= i64::MAX as usize / 2, "ERR value is out of range")?;
    let is_nested = with_values && context.reply.protocol == Protocol::Resp3;
    let elements_per_sample = if with_values && !is_nested { 2 } else { 1 };
    let write_field = |reply: &mut ReplyBuffer, field: Field| {
        if is_nested {
            reply.write_array_header(2);
        }
        [field.name, field.value]
            .into_iter()
            .take(1 + usize::from(with_values))
            .for_each(|item| write_item(reply, item));
    };
    let hash = context.db.read::<Hash>(key)?;
    context.budget.charge_cost(sample_count.estimate_cost_ns(hash.unwrap_or_default().len()))?;
    match (hash, sample_count) {
        (None, _) => context.reply.write_array_header(0),
        (Some(hash), SampleCount::Distinct(_)) => {
            let fields = hash.sample(count, context.random);
            context.reply.write_array_header(fields.len() * elements_per_sample);
            fields.into_iter().for_each(|field| write_field(context.reply, field));
        }
        (Some(hash), SampleCount::Repeating(_)) => {
            SampleCount::write_repeating_samples(context.reply, count, elements_per_sample, |reply| {
                write_field(reply, hash.choose_random(context.random).expect("a stored hash is never empty"))
            })?;
        }
    }
    Ok(())
}

fn hscan(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut scan, mut elements_per_field) = (args.next_key()?, ScanArgs::parse_cursor(args)?, 2);
    let Some(hash) = context.db.read::<Hash>(key)? else { return ScanArgs::write_empty_reply(context.reply) };
    scan.parse_options(args, |option, _| {
        ensure(option == b"novalues", "ERR syntax error").map(|()| elements_per_field = 1)
    })?;
    let mut items = Vec::new();
    let next_cursor = hash.scan(scan.cursor, scan.count, |field| {
        let name = field.name.to_text();
        if scan.matches_pattern(&name) {
            items.extend_from_slice(&[name, field.value.to_text()][..elements_per_field]);
        }
    });
    ScanArgs::write_reply(context.reply, next_cursor, &items)
}
