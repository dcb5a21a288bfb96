//! Commands on keys of any type, and on whole databases.

use super::prelude::*;
use super::scan::ScanArgs;
use crate::command_api::parse_database_index;
use crate::glob::KeyPattern;
use crate::keyspace::{AccessPolicy, Db, Entry};
use crate::types::list::ListView;
use crate::types::set::SetView;
use crate::types::{Kind, List, Set, Str};

pub const FAMILY: Family = Family::new("generic", "Keys", Categories::KEYSPACE, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("del", -2, KeyPositions::ALL, del)
        .with_flags(&[BOUNDED_TIME])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key [key ...]", "Deletes keys and returns after their memory is freed."),
    CommandSpec::write("unlink", -2, KeyPositions::ALL, unlink)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key [key ...]", "Deletes keys and frees large values in the background."),
    CommandSpec::read("exists", -2, KeyPositions::ALL, exists)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key [key ...]", "Returns how many of the given keys exist."),
    CommandSpec::read("touch", -2, KeyPositions::ALL, touch)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key [key ...]", "Updates the last access time of keys."),
    CommandSpec::read("type", 2, KeyPositions::First, reply_with_type)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key", "Returns the type of a key's value."),
    CommandSpec::write("rename", 3, KeyPositions::FIRST_TWO, rename)
        .with_flags(&[BOUNDED_TIME])
        .with_permission(KeyPermission::ReadWriteFirst)
        .with_docs("key newkey", "Renames a key, overwriting the destination."),
    CommandSpec::write("renamenx", 3, KeyPositions::FIRST_TWO, renamenx)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::ReadWriteFirst)
        .with_docs("key newkey", "Renames a key only if the destination does not exist."),
    CommandSpec::write("copy", -3, KeyPositions::FIRST_TWO, copy)
        .with_flags(&[DENY_OOM, ANY_DATABASE])
        .with_cost(Cost::ValueSize { ns_per_kb: 1500 })
        .with_lock(LockMode::WriteAllButFirst)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("source destination [DB index] [REPLACE]", "Copies a key's value and TTL to another key."),
    CommandSpec::write("move", 3, KeyPositions::First, move_key)
        .with_flags(&[FAST])
        .with_docs("key index", "Moves a key to another database."),
    CommandSpec::read("keys", 2, KeyPositions::None, keys)
        .with_flags(&[NOT_CACHEABLE])
        .with_categories(Categories::DANGEROUS)
        .with_cost(Cost::KeyScan)
        .with_docs("pattern", "Returns all key names that match a pattern."),
    CommandSpec::read("scan", -2, KeyPositions::None, scan).with_flags(&[NOT_CACHEABLE]).with_docs(
        "cursor [MATCH pattern] [COUNT count] [TYPE type]",
        "Incrementally scans the key names in the database.",
    ),
    CommandSpec::read("randomkey", 1, KeyPositions::None, randomkey)
        .with_flags(&[NOT_CACHEABLE])
        .with_docs("", "Returns a random key name from the database."),
    CommandSpec::read("dbsize", 1, KeyPositions::None, dbsize)
        .with_flags(&[FAST, NOT_CACHEABLE])
        .with_docs("", "Returns the number of keys in the database."),
    CommandSpec::write("flushdb", -1, KeyPositions::None, |context, args| {
        run_flush(context, args, |db| db.flush())
    })
    .with_flags(&[GLOBAL_LOCK])
    .with_categories(Categories::DANGEROUS)
    .with_docs("[ASYNC | LAZY | SYNC]", "Deletes all keys in the current database."),
    CommandSpec::write("flushall", -1, KeyPositions::None, |context, args| {
        run_flush(context, args, |db| db.flush_all())
    })
    .with_flags(&[GLOBAL_LOCK])
    .with_categories(Categories::DANGEROUS)
    .with_docs("[ASYNC | LAZY | SYNC]", "Deletes all keys in all databases."),
    CommandSpec::write("swapdb", 3, KeyPositions::None, swapdb)
        .with_flags(&[FAST, GLOBAL_LOCK])
        .with_categories(Categories::DANGEROUS)
        .with_docs("index1 index2", "Swaps the contents of two databases."),
    CommandSpec::container(
        "object",
        &[
            CommandSpec::read("encoding", 3, KeyPositions::SECOND, object_encoding)
                .with_flags(&[NOT_CACHEABLE])
                .with_permission(KeyPermission::Any)
                .with_docs("key", "Returns the Redis encoding name closest to how a key's value is stored."),
            CommandSpec::read("idletime", 3, KeyPositions::SECOND, object_idletime)
                .with_flags(&[NOT_CACHEABLE])
                .with_permission(KeyPermission::Any)
                .with_docs("key", "Returns the number of seconds since a key was last accessed."),
            CommandSpec::read("freq", 3, KeyPositions::SECOND, object_freq)
                .with_flags(&[NOT_CACHEABLE])
                .with_permission(KeyPermission::Any)
                .with_docs(
                    "key",
                    "Returns a key's access frequency counter. Requires an LFU maxmemory-policy.",
                ),
            CommandSpec::read("refcount", 3, KeyPositions::SECOND, |context, args| {
                reply_with_entry_info(context, args, |_, reply| reply.write_integer(1))
            })
            .with_flags(&[NOT_CACHEABLE])
            .with_permission(KeyPermission::Any)
            .with_docs("key", "Returns the reference count of a key's value, which is always 1."),
        ],
    )
    .with_docs("", "Inspects the internals of a key's value."),
];

const SAME_KEY_MESSAGE: &str = "ERR source and destination objects are the same";

const fn create_event(name: &'static str) -> KeyspaceEvent {
    EventClass::Generic.create_event(name)
}

fn del(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.db.wait_for_free();
    unlink(context, args)
}

fn unlink(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(args.take_keys().filter(|&key| context.db.remove(key)).count());
    Ok(())
}

fn exists(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context
        .reply
        .write_count(args.take_keys().filter(|&key| context.db.inspect_entry(key).is_some()).count());
    Ok(())
}

fn touch(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(args.take_keys().filter(|&key| context.db.touch_key(key)).count());
    Ok(())
}

fn reply_with_type(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_status(
        context.db.inspect_entry(args.next_key()?).map_or("none", |entry| entry.get_kind().get_name()),
    );
    Ok(())
}

/// Returns whether the key was renamed.
fn rename_key(context: &mut DataContext, args: &mut Args, replace: bool) -> Result<bool, CommandError> {
    let (old_key, new_key) = (args.next_key()?, args.next_key()?);
    context.db.peek_entry(old_key).ok_or(CommandError::NO_SUCH_KEY)?;
    if old_key.bytes == new_key.bytes || !replace && context.db.peek_entry(new_key).is_some() {
        return Ok(false);
    }
    let (value, expire_at_ms) = context.db.take_value(old_key).ok_or(CommandError::NO_SUCH_KEY)?;
    context.db.set_moved_value(new_key, value, expire_at_ms);
    context.db.notify_event(old_key, create_event("rename_from"));
    context.db.notify_event(new_key, create_event("rename_to"));
    Ok(true)
}

fn rename(context: &mut DataContext, args: &mut Args) -> CommandResult {
    rename_key(context, args, true)?;
    context.reply.write_ok();
    Ok(())
}

fn renamenx(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let is_renamed = rename_key(context, args, false)?;
    context.reply.write_bit(is_renamed);
    Ok(())
}

fn copy(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (source, destination) = (args.next_key()?, args.next_key()?);
    let (mut database_index, mut replace) = (context.db.get_index(), false);
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"replace" => replace = true,
            b"db" => database_index = parse_database_index(args, context.config.databases)?,
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    ensure(database_index != context.db.get_index() || source.bytes != destination.bytes, SAME_KEY_MESSAGE)?;
    let is_destination_available =
        replace || context.db.open_other_db(database_index).peek_entry(destination).is_none();
    let copied_value = context
        .db
        .read_entry(source)
        .filter(|_| is_destination_available)
        .map(|entry| (entry.to_stored(), entry.get_expire_at_ms()));
    context.reply.write_bit(copied_value.is_some());
    if let Some((value, expire_at_ms)) = copied_value {
        context.db.open_other_db(database_index).set_moved_value(destination, value, expire_at_ms);
        context.db.open_other_db(database_index).notify_event(destination, create_event("copy_to"));
    }
    Ok(())
}

fn move_key(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, database_index) = (args.next_key()?, parse_database_index(args, context.config.databases)?);
    ensure(database_index != context.db.get_index(), SAME_KEY_MESSAGE)?;
    let is_destination_available = context.db.open_other_db(database_index).peek_entry(key).is_none();
    let moved_value = is_destination_available.then(|| context.db.take_value(key)).flatten();
    context.reply.write_bit(moved_value.is_some());
    if let Some((value, expire_at_ms)) = moved_value {
        context.db.open_other_db(database_index).set_moved_value(key, value, expire_at_ms);
        context.db.notify_event(key, create_event("move_from"));
        context.db.open_other_db(database_index).notify_event(key, create_event("move_to"));
    }
    Ok(())
}

fn keys(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let pattern = check_pattern(args.next_bytes()?)?;
    context.budget.charge_cost(context.db.get_key_count() * (30 + pattern.len()))?;
    context.reply.write_array_with(|reply| {
        let (pattern, mut count) = (KeyPattern::new(pattern), 0);
        context.db.scan(0, usize::MAX, |key, _| {
            if pattern.matches_key(key) {
                reply.write_bulk(key);
                count += 1;
            }
        });
        count
    });
    Ok(())
}

fn scan(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (mut scan, mut kind) = (ScanArgs::parse_cursor(args)?, None);
    scan.parse_options(args, |option, args| match option {
        b"type" => args.next_bytes().map(|name| kind = Some(name)),
        _ => ScanArgs::reject_option(option, args),
    })?;
    let mut matched_keys = Vec::with_capacity(2 * scan.count);
    let next_cursor = context.db.scan(scan.cursor, scan.count, |name, entry| {
        if kind.is_none_or(|kind| kind.eq_ignore_ascii_case(entry.get_kind().get_name().as_bytes()))
            && scan.matches_pattern(name)
        {
            matched_keys.push(name);
        }
    });
    ScanArgs::write_reply(context.reply, next_cursor, &matched_keys)
}

fn randomkey(context: &mut DataContext, _: &mut Args) -> CommandResult {
    context.reply.write_bulk_or_null(context.db.choose_random_key(context.random));
    Ok(())
}

fn dbsize(context: &mut DataContext, _: &mut Args) -> CommandResult {
    context.reply.write_count(context.db.get_key_count());
    Ok(())
}

fn run_flush(context: &mut DataContext, args: &mut Args, flush_databases: fn(&mut Db)) -> CommandResult {
    let is_sync =
        args.consume_keyword("sync") || !(args.consume_keyword("async") || args.consume_keyword("lazy"));
    args.ensure_done()?;
    if is_sync {
        context.db.wait_for_free();
    } else {
        // Redis does not support `LAZY`.
        propagate!(context, args.get_command_name().to_uppercase(), "ASYNC");
    }
    flush_databases(&mut context.db);
    context.reply.write_ok();
    Ok(())
}

fn swapdb(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let mut index =
        |error| args.next_integer_in(i32::MIN.into()..=i32::MAX.into()).map_err(|_| CommandError::new(error));
    let indices = [index("ERR invalid first DB index")?, index("ERR invalid second DB index")?];
    if !indices.iter().all(|index| (0..context.config.databases as i64).contains(index)) {
        return Err(CommandError::BAD_DATABASE.into());
    }
    context.db.open_other_db(indices[0] as usize).swap_with(indices[1] as usize);
    context.reply.write_ok();
    Ok(())
}

/// Calls `write_reply` with the key's entry, or replies with null if the key does not exist.
fn reply_with_entry_info(
    context: &mut DataContext,
    args: &mut Args,
    write_reply: impl FnOnce(Entry, &mut ReplyBuffer),
) -> CommandResult {
    match context.db.inspect_entry(args.next_key()?) {
        Some(entry) => write_reply(entry, context.reply),
        None => context.reply.write_null(),
    }
    Ok(())
}

fn object_encoding(context: &mut DataContext, args: &mut Args) -> CommandResult {
    reply_with_entry_info(context, args, |entry, reply| {
        reply.write_text(match (entry.get_view::<Str>(), entry.get_kind(), entry.get_boxed()) {
            (Ok(string), ..) if parse_integer(string.bytes).is_some() => "int",
            (Ok(string), ..) if string.bytes.len() <= 44 => "embstr",
            (_, Kind::Str, _) => "raw",
            (_, Kind::Stream, _) => "stream",
            (_, Kind::List, _) if matches!(entry.get_view::<List>(), Ok(ListView::Large(_))) => "quicklist",
            _ if matches!(entry.get_view::<Set>(), Ok(SetView::Integers(_))) => "intset",
            (_, Kind::List, _) | (_, _, None) => "listpack",
            (_, Kind::SortedSet, _) => "skiplist",
            (_, Kind::Set | Kind::Hash, _) => "hashtable",
        });
    })
}

/// Replies with the metric that `compute_metric` derives from a key's access stamp. `compute_metric` returns `None` if
/// the eviction policy does not track that metric.
fn reply_with_access_metric(
    context: &mut DataContext,
    args: &mut Args,
    error_detail: &str,
    compute_metric: fn(&AccessPolicy, u32, u64) -> Option<u64>,
) -> CommandResult {
    const POLICY_SWITCH_NOTE: &str = "Please note that when switching between policies at runtime LRU and LFU data will \
                        take some time to adjust.";
    match context
        .db
        .inspect_entry(args.next_key()?)
        .map(Entry::get_stamp)
        .map(|stamp| compute_metric(context.db.get_access_policy(), stamp, context.db.get_now_ms()))
    {
        None => context.reply.write_null(),
        Some(metric) => {
            context.reply.write_integer(metric.ok_or_else(|| {
                format!("ERR An LFU maxmemory policy is {error_detail}. {POLICY_SWITCH_NOTE}")
            })? as i64)
        }
    }
    Ok(())
}

fn object_idletime(context: &mut DataContext, args: &mut Args) -> CommandResult {
    reply_with_access_metric(
        context,
        args,
        "selected, idle time not tracked",
        |access_policy, stamp, now_ms| Some(access_policy.get_idle_ms(stamp, now_ms)? / 1000),
    )
}

fn object_freq(context: &mut DataContext, args: &mut Args) -> CommandResult {
    reply_with_access_metric(
        context,
        args,
        "not selected, access frequency not tracked",
        |access_policy, stamp, now_ms| access_policy.get_frequency(stamp, now_ms).map(u64::from),
    )
}
