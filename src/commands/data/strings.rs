//! String commands, including counters.

use super::expiry::TimeFormat;
use super::prelude::*;
use crate::command_api::KeyRights;
use crate::keyspace::{ExpiryUpdate, StoredValue};
use crate::resp::Request;
use crate::types::extended::ExtendedFloat;
use crate::types::string::{MIN_SHARED_BYTES, StrView};
use crate::types::{Kind, Str, ValueType};

const KEY_VALUE_PAIRS: KeyPositions = KeyPositions::Range { first: 1, last: -1, step: 2 };

pub const FAMILY: Family = Family::new("string", "Strings", Categories::STRING, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::read("get", 2, KeyPositions::First, get)
        .with_flags(&[FAST])
        .with_docs("key", "Returns a string."),
    CommandSpec::write("set", -3, KeyPositions::First, set)
        .with_flags(&[BOUNDED_TIME, DENY_OOM])
        .with_permission(KeyPermission::Computed(get_set_rights))
        .with_docs(
            "key value [NX | XX] [GET] [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT \
             unix-milliseconds | KEEPTTL]",
            "Sets the string value of a key, overwriting a value of any type.",
        ),
    CommandSpec::write("setnx", 3, KeyPositions::First, setnx)
        .with_flags(&[FAST, DENY_OOM])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key value", "Sets the string value of a key only if the key does not exist."),
    CommandSpec::write("setex", 4, KeyPositions::First, |context, args| {
        set_with_ttl(context, args, TimeFormat::SECONDS)
    })
    .with_flags(&[BOUNDED_TIME, DENY_OOM])
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key seconds value", "Sets the string value of a key and its TTL in seconds."),
    CommandSpec::write("psetex", 4, KeyPositions::First, |context, args| {
        set_with_ttl(context, args, TimeFormat::MILLISECONDS)
    })
    .with_flags(&[BOUNDED_TIME, DENY_OOM])
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key milliseconds value", "Sets the string value of a key and its TTL in milliseconds."),
    CommandSpec::write("getset", 3, KeyPositions::First, getset)
        .with_flags(&[FAST, DENY_OOM])
        .with_docs("key value", "Sets the string value of a key and returns the previous value."),
    CommandSpec::write("getdel", 2, KeyPositions::First, getdel)
        .with_flags(&[FAST])
        .with_docs("key", "Returns the string value of a key and deletes the key."),
    CommandSpec::write("getex", -2, KeyPositions::First, getex).with_flags(&[FAST]).with_docs(
        "key [EX seconds | PX milliseconds | EXAT unix-seconds | PXAT unix-milliseconds | PERSIST]",
        "Returns the string value of a key and optionally sets or removes its TTL.",
    ),
    CommandSpec::read("mget", -2, KeyPositions::ALL, mget)
        .with_flags(&[FAST])
        .with_docs("key [key ...]", "Returns the string values of multiple keys."),
    CommandSpec::write("mset", -3, KEY_VALUE_PAIRS, mset)
        .with_flags(&[BOUNDED_TIME, DENY_OOM])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key value [key value ...]", "Atomically sets the string values of multiple keys."),
    CommandSpec::write("msetnx", -3, KEY_VALUE_PAIRS, msetnx)
        .with_flags(&[BOUNDED_TIME, DENY_OOM])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key value [key value ...]",
            "Atomically sets the string values of multiple keys only if none of them exists.",
        ),
    CommandSpec::read("strlen", 2, KeyPositions::First, strlen)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::Any)
        .with_docs("key", "Returns the length of a string."),
    CommandSpec::write("append", 3, KeyPositions::First, append)
        .with_flags(&[FAST, DENY_OOM])
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key value", "Appends to a string, creating the key if it does not exist."),
    CommandSpec::read("getrange", 4, KeyPositions::First, getrange)
        .with_docs("key start end", "Returns a substring of a string."),
    CommandSpec::read("substr", 4, KeyPositions::First, getrange)
        .with_docs("key start end", "Returns a substring of a string. Legacy name of GETRANGE."),
    CommandSpec::write("setrange", 4, KeyPositions::First, setrange)
        .with_flags(&[DENY_OOM])
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key offset value",
            "Overwrites part of a string from an offset, padding with zero bytes if necessary.",
        ),
    CommandSpec::write("incr", 2, KeyPositions::First, |context, args| {
        increment_integer(context, args.next_key()?, 1)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_docs("key", "Increments the integer value of a key by one."),
    CommandSpec::write("decr", 2, KeyPositions::First, |context, args| {
        increment_integer(context, args.next_key()?, -1)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_docs("key", "Decrements the integer value of a key by one."),
    CommandSpec::write("incrby", 3, KeyPositions::First, |context, args| {
        increment_integer(context, args.next_key()?, args.next_integer()?)
    })
    .with_flags(&[FAST, DENY_OOM])
    .with_docs("key increment", "Increments the integer value of a key by a number."),
    CommandSpec::write("decrby", 3, KeyPositions::First, decrby)
        .with_flags(&[FAST, DENY_OOM])
        .with_docs("key decrement", "Decrements the integer value of a key by a number."),
    CommandSpec::write("incrbyfloat", 3, KeyPositions::First, incrbyfloat)
        .with_flags(&[FAST, DENY_OOM])
        .with_docs("key increment", "Increments the floating-point value of a key by a number."),
    super::lcs::LCS,
];

/// With the option `GET`, the reply reveals the old value.
fn get_set_rights(request: Request) -> KeyRights {
    if request.iter().skip(3).any(|arg| arg.eq_ignore_ascii_case(b"get")) {
        KeyRights::all()
    } else {
        KeyRights::WRITE
    }
}

const fn create_event(name: &'static str) -> KeyspaceEvent {
    EventClass::String.create_event(name)
}

#[inline(always)]
fn reply_with_string(reply: &mut ReplyBuffer, string: Option<StrView>) {
    match string {
        None => reply.write_null(),
        Some(StrView { shared: Some(shared), .. }) => reply.write_shared_bulk(shared.clone()),
        Some(StrView { bytes, .. }) => reply.write_bulk(bytes),
    }
}

/// Replies with the string at `key`, and returns whether the key exists.
#[inline(always)]
fn reply_with_value(context: &mut DataContext, key: Key) -> Result<bool, CommandError> {
    let string = context.db.read::<Str>(key)?;
    reply_with_string(context.reply, string);
    Ok(string.is_some())
}

/// Stores `value` at `key`. `value` must be one of `args`, so that a large value can share the request's buffer.
#[inline(always)]
fn store_string(context: &mut DataContext, args: &Args, key: Key, value: &[u8], expiry: ExpiryUpdate) {
    let stored = match value.len() {
        ..MIN_SHARED_BYTES => StoredValue::Packed(Kind::Str, value.into()),
        _ => StoredValue::new(Str::Shared(args.get_request().share_arg(value))),
    };
    context.db.set_value(key, stored, expiry, create_event("set"));
    if let ExpiryUpdate::AtMs(expire_at_ms) = expiry {
        context.db.notify_event(key, KeyspaceEvent::EXPIRE);
        propagate!(context, "SET", key, value, "PXAT", expire_at_ms);
    }
}

fn check_length(max_bytes: usize, len: usize) -> Result<(), CommandError> {
    ensure(len <= max_bytes, "ERR string exceeds maximum allowed size (proto-max-bulk-len)")
}

/// Estimates the time to make `string` mutable in place and extend it to `end` bytes.
pub fn estimate_write_cost_ns(string: StrView, end: usize) -> usize {
    (string.get_copy_on_write_bytes() + end.saturating_sub(string.bytes.len())) / 2
}

fn get(context: &mut DataContext, args: &mut Args) -> CommandResult {
    reply_with_value(context, args.next_key()?)?;
    Ok(())
}

/// The expiry options of `SET` and `GETEX`. An option may be repeated, but not combined with a different one.
#[derive(Default)]
struct ExpiryOptions<'a> {
    time: Option<(TimeFormat, &'a [u8])>,
    /// Whether `KEEPTTL` (for `SET`) or `PERSIST` (for `GETEX`) was given.
    has_keepttl_or_persist: bool,
}

impl<'a> ExpiryOptions<'a> {
    fn parse_option(
        &mut self,
        option: &[u8],
        keepttl_or_persist: &[u8],
        args: &mut Args<'a>,
    ) -> CommandResult {
        match TimeFormat::from_option(option) {
            Some(time_format)
                if !self.has_keepttl_or_persist
                    && self.time.is_none_or(|(previous_format, _)| previous_format == time_format) =>
            {
                self.time = Some((time_format, args.next_bytes()?));
            }
            None if option == keepttl_or_persist && self.time.is_none() => self.has_keepttl_or_persist = true,
            _ => return Err(CommandError::SYNTAX.into()),
        }
        Ok(())
    }

    fn compute_expire_at_ms(&self, context: &DataContext, args: &Args) -> Result<Option<u64>, CommandError> {
        self.time
            .map(|(time_format, time)| {
                time_format.parse_expire_at_ms(time, context.db.get_now_ms(), args.get_command_name())
            })
            .transpose()
    }
}

fn set(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, value) = (args.next_key()?, args.next_bytes()?);
    let (mut must_exist, mut returns_old, mut expiry_options) = (None, false, ExpiryOptions::default());
    while let Some(option) = args.next_keyword() {
        match &*option {
            b"nx" if must_exist != Some(true) => must_exist = Some(false),
            b"xx" if must_exist != Some(false) => must_exist = Some(true),
            b"get" => returns_old = true,
            other => expiry_options.parse_option(other, b"keepttl", args)?,
        }
    }
    let expiry = if expiry_options.has_keepttl_or_persist {
        ExpiryUpdate::Keep
    } else {
        expiry_options.compute_expire_at_ms(context, args)?.into()
    };
    if returns_old {
        reply_with_value(context, key)?;
    }
    let is_allowed = must_exist.is_none_or(|must_exist| context.db.peek_entry(key).is_some() == must_exist);
    if is_allowed {
        store_string(context, args, key, value, expiry);
    }
    match (returns_old, is_allowed) {
        (true, _) => {}
        (false, true) => context.reply.write_ok(),
        (false, false) => context.reply.write_null(),
    }
    Ok(())
}

fn setnx(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, value) = (args.next_key()?, args.next_bytes()?);
    let is_new = context.db.peek_entry(key).is_none();
    if is_new {
        store_string(context, args, key, value, ExpiryUpdate::None);
    }
    context.reply.write_bit(is_new);
    Ok(())
}

fn set_with_ttl(context: &mut DataContext, args: &mut Args, time_format: TimeFormat) -> CommandResult {
    let (key, time, value) = (args.next_key()?, args.next_bytes()?, args.next_bytes()?);
    let expire_at_ms =
        time_format.parse_expire_at_ms(time, context.db.get_now_ms(), args.get_command_name())?;
    store_string(context, args, key, value, ExpiryUpdate::AtMs(expire_at_ms));
    context.reply.write_ok();
    Ok(())
}

fn getset(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, value) = (args.next_key()?, args.next_bytes()?);
    reply_with_value(context, key)?;
    store_string(context, args, key, value, ExpiryUpdate::None);
    Ok(())
}

fn getdel(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key = args.next_key()?;
    if reply_with_value(context, key)? {
        context.db.remove(key);
    }
    Ok(())
}

fn getex(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, mut expiry_options) = (args.next_key()?, ExpiryOptions::default());
    while let Some(option) = args.next_keyword() {
        expiry_options.parse_option(&option, b"persist", args)?;
    }
    if !reply_with_value(context, key)? {
        return Ok(());
    }
    match expiry_options.compute_expire_at_ms(context, args)? {
        Some(expire_at_ms) => super::expiry::set_expiry_or_delete(context, key, expire_at_ms),
        None if expiry_options.has_keepttl_or_persist => drop(super::expiry::remove_expiry(context, key)),
        None => {}
    }
    Ok(())
}

fn mget(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_array_header(args.len());
    for key in args.take_keys() {
        reply_with_string(context.reply, context.db.read::<Str>(key).unwrap_or(None));
        ensure_reply_fits(context.reply.get_size_bytes())?;
    }
    Ok(())
}

fn mset(context: &mut DataContext, args: &mut Args) -> CommandResult {
    args.take_pairs()?
        .for_each(|(key, value)| store_string(context, args, Key::new(key), value, ExpiryUpdate::None));
    context.reply.write_ok();
    Ok(())
}

fn msetnx(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let pairs = args.take_pairs()?;
    let are_new = pairs.clone().all(|(key, _)| context.db.peek_entry(Key::new(key)).is_none());
    if are_new {
        pairs.for_each(|(key, value)| store_string(context, args, Key::new(key), value, ExpiryUpdate::None));
    }
    context.reply.write_bit(are_new);
    Ok(())
}

fn strlen(context: &mut DataContext, args: &mut Args) -> CommandResult {
    context.reply.write_count(context.db.read::<Str>(args.next_key()?)?.unwrap_or_default().bytes.len());
    Ok(())
}

fn append(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, suffix, max_bytes) = (args.next_key()?, args.next_bytes()?, context.get_max_string_bytes());
    let mut string = context.db.get_or_create_mut::<Str>(key)?;
    let len = string.as_bytes().len() + suffix.len();
    check_length(max_bytes, len)?;
    context.budget.charge_cost(estimate_write_cost_ns(string.get_view(), len))?;
    string.append(suffix);
    string.notify_event(create_event("append"));
    context.reply.write_count(len);
    Ok(())
}

fn getrange(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, start, end) = (args.next_key()?, args.next_integer()?, args.next_integer()?);
    let string = context.db.read::<Str>(key)?.unwrap_or_default();
    let len = string.bytes.len() as i64;
    let resolve_index = |index: i64| if index < 0 { (len + index).max(0) } else { index };
    let (first, last) = (resolve_index(start), resolve_index(end).min(len - 1));
    let is_empty = first > last || end < start && start < 0;
    let range = if is_empty { 0..0 } else { first as usize..last as usize + 1 };
    match string.shared {
        Some(shared) if range.len() >= MIN_SHARED_BYTES => {
            context.reply.write_shared_bulk(shared.slice(range))
        }
        _ => context.reply.write_bulk(&string.bytes[range]),
    }
    Ok(())
}

fn setrange(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, offset, value, max_bytes) =
        (args.next_key()?, args.next_integer()?, args.next_bytes()?, context.get_max_string_bytes());
    let offset = usize::try_from(offset).map_err(|_| CommandError::new("ERR offset is out of range"))?;
    let mut string = context.db.get_or_create_mut::<Str>(key)?;
    if !value.is_empty() {
        let end = offset + value.len();
        check_length(max_bytes, end)?;
        context.budget.charge_cost(estimate_write_cost_ns(string.get_view(), end) + value.len() / 4)?;
        string.pad_to(end)[offset..end].copy_from_slice(value);
        string.notify_event(create_event("setrange"));
    }
    context.reply.write_count(string.as_bytes().len());
    Ok(())
}

fn increment_integer(context: &mut DataContext, key: Key, increment: i64) -> CommandResult {
    let old_value = context.db.peek_as::<Str>(key)?.map_or(Some(0), |string| parse_integer(string.bytes));
    let new_value =
        old_value.ok_or(CommandError::NOT_INTEGER)?.checked_add(increment).ok_or(CommandError::OVERFLOW)?;
    let mut digits = itoa::Buffer::new();
    context.db.set_value(
        key,
        StoredValue::Packed(Kind::Str, digits.format(new_value).as_bytes().into()),
        ExpiryUpdate::Keep,
        create_event("incrby"),
    );
    context.reply.write_integer(new_value);
    Ok(())
}

fn decrby(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, decrement) = (args.next_key()?, args.next_integer()?);
    increment_integer(context, key, decrement.checked_neg().ok_or("ERR decrement would overflow")?)
}

fn incrbyfloat(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key = args.next_key()?;
    let old_value = context
        .db
        .peek_as::<Str>(key)?
        .map_or(Some(ExtendedFloat::default()), |string| ExtendedFloat::parse(string.bytes));
    let (old_value, increment) =
        old_value.zip(ExtendedFloat::parse(args.next_bytes()?)).ok_or(CommandError::NOT_FLOAT)?;
    let new_value =
        old_value.checked_add(increment).ok_or("ERR increment would produce NaN or Infinity")?.format();
    context.db.set_value(
        key,
        StoredValue::Packed(Kind::Str, new_value.as_bytes().into()),
        ExpiryUpdate::Keep,
        create_event("incrbyfloat"),
    );
    propagate!(context, "SET", key, new_value, "KEEPTTL");
    context.reply.write_text(&new_value);
    Ok(())
}
