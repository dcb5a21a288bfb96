//! Commands that set, read and remove the TTLs of keys, and the time formats that other commands share.

use super::prelude::*;

pub const FAMILY: Family = Family::new("generic", "Expiry", Categories::KEYSPACE, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("expire", -3, KeyPositions::First, |context, args| {
        expire(context, args, TimeFormat::SECONDS)
    })
    .with_flags(&[FAST])
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key seconds [NX | XX | GT | LT]", "Sets a key's TTL in seconds."),
    CommandSpec::write("pexpire", -3, KeyPositions::First, |context, args| {
        expire(context, args, TimeFormat::MILLISECONDS)
    })
    .with_flags(&[FAST])
    .with_permission(KeyPermission::WriteOnly)
    .with_docs("key milliseconds [NX | XX | GT | LT]", "Sets a key's TTL in milliseconds."),
    CommandSpec::write("expireat", -3, KeyPositions::First, |context, args| {
        expire(context, args, TimeFormat::UNIX_SECONDS)
    })
    .with_flags(&[FAST])
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key unix-seconds [NX | XX | GT | LT]",
        "Sets a key's expiry time as a Unix timestamp in seconds.",
    ),
    CommandSpec::write("pexpireat", -3, KeyPositions::First, |context, args| {
        expire(context, args, TimeFormat::UNIX_MILLISECONDS)
    })
    .with_flags(&[FAST])
    .with_permission(KeyPermission::WriteOnly)
    .with_docs(
        "key unix-milliseconds [NX | XX | GT | LT]",
        "Sets a key's expiry time as a Unix timestamp in milliseconds.",
    ),
    CommandSpec::write("persist", 2, KeyPositions::First, persist)
        .with_flags(&[FAST])
        .with_permission(KeyPermission::WriteOnly)
        .with_docs("key", "Removes a key's TTL."),
    CommandSpec::read("ttl", 2, KeyPositions::First, |context, args| ttl(context, args, TimeFormat::SECONDS))
        .with_flags(&[FAST, NOT_CACHEABLE])
        .with_docs("key", "Returns a key's TTL in seconds."),
    CommandSpec::read("pttl", 2, KeyPositions::First, |context, args| {
        ttl(context, args, TimeFormat::MILLISECONDS)
    })
    .with_flags(&[FAST, NOT_CACHEABLE])
    .with_docs("key", "Returns a key's TTL in milliseconds."),
    CommandSpec::read("expiretime", 2, KeyPositions::First, |context, args| {
        ttl(context, args, TimeFormat::UNIX_SECONDS)
    })
    .with_flags(&[FAST])
    .with_docs("key", "Returns a key's expiry time as a Unix timestamp in seconds."),
    CommandSpec::read("pexpiretime", 2, KeyPositions::First, |context, args| {
        ttl(context, args, TimeFormat::UNIX_MILLISECONDS)
    })
    .with_flags(&[FAST])
    .with_docs("key", "Returns a key's expiry time as a Unix timestamp in milliseconds."),
];

/// The unit and origin of a time argument or reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct TimeFormat {
    pub unit_ms: i64,
    pub is_relative: bool,
}

impl TimeFormat {
    pub const SECONDS: Self = Self { unit_ms: 1000, is_relative: true };
    pub const MILLISECONDS: Self = Self { unit_ms: 1, is_relative: true };
    pub const UNIX_SECONDS: Self = Self { unit_ms: 1000, is_relative: false };
    pub const UNIX_MILLISECONDS: Self = Self { unit_ms: 1, is_relative: false };

    pub fn from_option(option: &[u8]) -> Option<Self> {
        match option {
            b"ex" => Some(Self::SECONDS),
            b"px" => Some(Self::MILLISECONDS),
            b"exat" => Some(Self::UNIX_SECONDS),
            b"pxat" => Some(Self::UNIX_MILLISECONDS),
            _ => None,
        }
    }

    /// Returns the Unix time from which this format counts: `now_ms` if it is relative, and otherwise 0.
    pub fn get_origin_ms(self, now_ms: u64) -> u64 {
        if self.is_relative { now_ms } else { 0 }
    }

    /// Converts `time` to a Unix time in milliseconds, which may be in the past or negative.
    pub fn to_expire_at_ms(self, time: i64, now_ms: u64, command_name: &str) -> Result<i64, CommandError> {
        let expire_at_ms =
            time.checked_mul(self.unit_ms).and_then(|ms| ms.checked_add_unsigned(self.get_origin_ms(now_ms)));
        expire_at_ms.ok_or_else(|| create_invalid_time_error(command_name))
    }

    pub fn parse_expire_at_ms(
        self,
        time: &[u8],
        now_ms: u64,
        command_name: &str,
    ) -> Result<u64, CommandError> {
        match parse_integer(time).ok_or(CommandError::NOT_INTEGER)? {
            ..=0 => Err(create_invalid_time_error(command_name)),
            time => Ok(self.to_expire_at_ms(time, now_ms, command_name)? as u64),
        }
    }
}

pub fn create_invalid_time_error(command_name: &str) -> CommandError {
    format!("ERR invalid expire time in '{command_name}' command").into()
}

/// Sets the expiry time of `key`, or deletes the key if `expire_at_ms` has already been reached.
pub fn set_expiry_or_delete(context: &mut DataContext, key: Key, expire_at_ms: u64) {
    if context.db.is_already_expired(expire_at_ms) {
        context.db.remove(key);
        propagate!(context, "UNLINK", key);
    } else {
        context.db.set_expiry(key, Some(expire_at_ms));
        propagate!(context, "PEXPIREAT", key, expire_at_ms);
    }
}

/// Removes the TTL of `key`, and returns whether it had one.
pub fn remove_expiry(context: &mut DataContext, key: Key) -> bool {
    let has_ttl = context.db.peek_entry(key).is_some_and(|entry| entry.get_expire_at_ms().is_some());
    if has_ttl {
        context.db.set_expiry(key, None);
    }
    has_ttl
}

fn expire(context: &mut DataContext, args: &mut Args, time_format: TimeFormat) -> CommandResult {
    let (key, time) = (args.next_key()?, args.next_integer());
    let [mut nx, mut xx, mut gt, mut lt] = [false; 4];
    while let Some(arg) = args.peek() {
        match args.next_keyword().as_deref() {
            Some(b"nx") => nx = true,
            Some(b"xx") => xx = true,
            Some(b"gt") => gt = true,
            Some(b"lt") => lt = true,
            _ => return Err(format!("ERR Unsupported option {}", escape_arg(arg)).into()),
        }
    }
    ensure(!(nx && (xx || gt || lt)), "ERR NX and XX, GT or LT options at the same time are not compatible")?;
    ensure(!(gt && lt), "ERR GT and LT options at the same time are not compatible")?;
    let expire_at_ms =
        time_format.to_expire_at_ms(time?, context.db.get_now_ms(), args.get_command_name())?.max(0) as u64;
    let meets_condition = context.db.peek_entry(key).is_some_and(|entry| match entry.get_expire_at_ms() {
        None => !xx && !gt,
        Some(old_expire_at_ms) => {
            !nx && (!gt || expire_at_ms > old_expire_at_ms) && (!lt || expire_at_ms < old_expire_at_ms)
        }
    });
    if meets_condition {
        set_expiry_or_delete(context, key, expire_at_ms);
    }
    context.reply.write_bit(meets_condition);
    Ok(())
}

fn persist(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let had_ttl = remove_expiry(context, args.next_key()?);
    context.reply.write_bit(had_ttl);
    Ok(())
}

fn ttl(context: &mut DataContext, args: &mut Args, time_format: TimeFormat) -> CommandResult {
    let (origin_ms, unit_ms) =
        (time_format.get_origin_ms(context.db.get_now_ms()), time_format.unit_ms as u64);
    context.reply.write_integer(
        match context.db.inspect_entry(args.next_key()?).map(|entry| entry.get_expire_at_ms()) {
            None => -2,
            Some(None) => -1,
            Some(Some(expire_at_ms)) => {
                ((expire_at_ms.saturating_sub(origin_ms) + unit_ms / 2) / unit_ms) as i64
            }
        },
    );
    Ok(())
}
