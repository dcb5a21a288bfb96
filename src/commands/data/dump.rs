//! `DUMP` and `RESTORE`: values serialized in a format that is compatible with Redis and Valkey.

use super::expiry::TimeFormat;
use super::prelude::*;
use crate::keyspace::{AccessMetadata, StoredValue};
use crate::storage::rdb::{self, Payload};
use crate::types::Kind;
use crate::types::string::MIN_SHARED_BYTES;

pub const FAMILY: Family = Family::new("generic", "Serialized values", Categories::KEYSPACE, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::read("dump", 2, KeyPositions::First, dump)
        .with_cost(Cost::HandlerEstimate)
        .with_docs("key", "Returns a key's value serialized for RESTORE."),
    CommandSpec::write("restore", -4, KeyPositions::First, restore)
        .with_flags(&[DENY_OOM])
        .with_categories(Categories::DANGEROUS)
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "key milliseconds payload [REPLACE] [ABSTTL] [IDLETIME seconds | FREQ frequency]",
            "Creates a key from a value serialized by DUMP.",
        ),
];

const STRING_NS_PER_KB: usize = 400;
const ENCODING_NS_PER_KB: usize = 4_000;
const DECODING_NS_PER_KB: usize = 10_000;

fn dump(context: &mut DataContext, args: &mut Args) -> CommandResult {
    match context.db.read_entry(args.next_key()?) {
        None => context.reply.write_null(),
        Some(entry) => {
            let ns_per_kb = if entry.get_kind() == Kind::Str { STRING_NS_PER_KB } else { ENCODING_NS_PER_KB };
            context.budget.charge_cost(entry.get_size_bytes() * ns_per_kb / 1024)?;
            match rdb::dump_value(entry.get_value()) {
                small_payload if small_payload.len() < MIN_SHARED_BYTES => {
                    context.reply.write_bulk(&small_payload)
                }
                large_payload => context.reply.write_shared_bulk(large_payload.into()),
            }
        }
    }
    Ok(())
}

pub(super) fn restore(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, time, payload) = (args.next_key()?, args.next_integer(), args.next_bytes()?);
    let (options, mut replace, mut time_format, mut access_metadata) =
        (args.clone(), false, TimeFormat::MILLISECONDS, None);
    while let Some(option) = args.next_keyword() {
        match (&*option, access_metadata) {
            (b"replace", _) => replace = true,
            (b"absttl", _) => time_format = TimeFormat::UNIX_MILLISECONDS,
            (b"idletime", None | Some(AccessMetadata::IdleSeconds(_))) => {
                let seconds =
                    convert_integer(args.next_integer()?, "ERR Invalid IDLETIME value, must be >= 0")?;
                access_metadata = Some(AccessMetadata::IdleSeconds(seconds));
            }
            (b"freq", None | Some(AccessMetadata::Frequency(_))) => {
                let frequency =
                    convert_integer(args.next_integer()?, "ERR Invalid FREQ value, must be >= 0 and <= 255")?;
                access_metadata = Some(AccessMetadata::Frequency(frequency));
            }
            _ => return Err(CommandError::SYNTAX.into()),
        }
    }
    ensure(replace || context.db.peek_entry(key).is_none(), "BUSYKEY Target key name already exists.")?;
    let expire_at_ms = match time? {
        ..0 => return Err("ERR Invalid TTL value, must be >= 0".into()),
        0 => None,
        time => {
            Some(time_format.to_expire_at_ms(time, context.db.get_now_ms(), args.get_command_name())? as u64)
        }
    };
    let value = decode_payload(context, payload)?;
    if expire_at_ms.is_some_and(|expire_at_ms| context.db.is_already_expired(expire_at_ms)) {
        if context.db.remove(key) {
            propagate!(context, "UNLINK", key);
        }
    } else {
        context.db.set_moved_value(key, value, expire_at_ms);
        context.db.set_access_metadata(key, access_metadata);
        context.db.notify_event(key, EventClass::Generic.create_event("restore"));
        if let Some(expire_at_ms) = expire_at_ms {
            let mut digits = itoa::Buffer::new();
            let restore_args =
                [b"RESTORE", key.bytes, digits.format(expire_at_ms).as_bytes(), payload, b"ABSTTL"];
            context.effects.add_command(restore_args.into_iter().chain(options.map(|arg| arg as &[u8])));
        }
    }
    context.reply.write_ok();
    Ok(())
}

fn convert_integer<T: TryFrom<i64>>(integer: i64, error_message: &'static str) -> Result<T, CommandError> {
    integer.try_into().map_err(|_| CommandError::new(error_message))
}

/// The decoded size is unknown before decoding, so the first attempt is limited to a typical expansion ratio.
fn decode_payload(context: &mut DataContext, bytes: &[u8]) -> Result<StoredValue<'static>, EarlyExit> {
    let ns_per_kb = if Payload::is_string(bytes) { STRING_NS_PER_KB } else { DECODING_NS_PER_KB };
    for budget_bytes in [2, rdb::MAX_EXPANSION].map(|expansion| expansion * bytes.len()) {
        context.budget.charge_cost(budget_bytes * ns_per_kb / 1024)?;
        let payload = Payload::verify(bytes).ok_or("ERR DUMP payload version or checksum are wrong")?;
        if let Some(value) = payload.decode_value(budget_bytes) {
            return Ok(value);
        }
    }
    Err("ERR Bad data format".into())
}
