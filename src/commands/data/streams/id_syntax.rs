//! Parsing and formatting of stream IDs and entries in requests, replies and errors.

use crate::commands::data::item_reply::write_item;
use crate::commands::data::prelude::*;
use crate::text::parse_unsigned;
use crate::types::End;
use crate::types::stream::{StreamEntry, StreamId};

pub const INVALID_ID_ERROR: CommandError =
    CommandError::new("ERR Invalid stream ID specified as stream command argument");
const MAX_ID_BYTES: usize = 127;

fn parse_id_with_default_sequence(arg: &[u8], default_sequence: u64) -> Result<StreamId, CommandError> {
    let text =
        arg.split(|&byte| byte == 0).next().filter(|_| arg.len() <= MAX_ID_BYTES).ok_or(INVALID_ID_ERROR)?;
    let mut parts = text.splitn(2, |&byte| byte == b'-').map(parse_unsigned);
    let (ms, sequence) = (parts.next().flatten(), parts.next().unwrap_or(Some(default_sequence)));
    ms.zip(sequence).map(|(ms, sequence)| StreamId { ms, sequence }).ok_or(INVALID_ID_ERROR)
}

pub fn parse_id(arg: &[u8]) -> Result<StreamId, CommandError> {
    parse_id_with_default_sequence(arg, 0)
}

/// Like [`parse_id`], but also accepts `-` and `+` for the minimum and maximum IDs.
pub fn parse_id_or_min_max(arg: &[u8], default_sequence: u64) -> Result<StreamId, CommandError> {
    match arg {
        b"-" => Ok(StreamId::MIN),
        b"+" => Ok(StreamId::MAX),
        _ => parse_id_with_default_sequence(arg, default_sequence),
    }
}

/// Parses the first or last ID of a range. A `(` prefix makes the bound exclusive.
pub fn parse_bound(arg: &[u8], end: End) -> Result<StreamId, CommandError> {
    match (arg.strip_prefix(b"("), end) {
        (None, End::Front) => parse_id_or_min_max(arg, 0),
        (None, End::Back) => parse_id_or_min_max(arg, u64::MAX),
        (Some(arg), End::Front) => {
            parse_id(arg)?.next().ok_or(CommandError::new("ERR invalid start ID for the interval"))
        }
        (Some(arg), End::Back) => parse_id_with_default_sequence(arg, u64::MAX)?
            .previous()
            .ok_or(CommandError::new("ERR invalid end ID for the interval")),
    }
}

/// Validates all remaining arguments as IDs, then returns an iterator over them.
pub fn parse_ids<'a>(args: &Args<'a>) -> Result<impl Iterator<Item = StreamId> + use<'a>, CommandError> {
    args.clone().try_for_each(|arg| parse_id(arg).map(drop))?;
    Ok(args.clone().flat_map(parse_id))
}

/// Parses an integer, clamping a negative value to zero.
pub fn parse_clamped_integer(args: &mut Args) -> Result<usize, CommandError> {
    Ok(args.next_integer()?.max(0) as usize)
}

pub fn format_no_key_or_group_error(key: Key, group: &[u8]) -> String {
    format!("NOGROUP No such key '{}' or consumer group '{}'", escape_arg(key.bytes), escape_arg(group))
}

pub fn create_no_group_error(key: Key, group: &[u8]) -> CommandError {
    format!("NOGROUP No such consumer group '{}' for key name '{}'", escape_arg(group), escape_arg(key.bytes))
        .into()
}

#[inline]
pub fn write_id(reply: &mut ReplyBuffer, id: StreamId) {
    reply.write_text(&id.to_text());
}

#[inline]
pub fn write_entry(reply: &mut ReplyBuffer, entry: StreamEntry) {
    let fields = entry.iter_fields();
    reply.write_array_header(2);
    write_id(reply, entry.id);
    reply.write_array_header(2 * fields.len());
    for (name, value) in fields {
        reply.write_bulk(name);
        write_item(reply, value);
    }
}

pub fn write_entries<'a>(reply: &mut ReplyBuffer, entries: impl Iterator<Item = StreamEntry<'a>>) {
    reply.write_array_with(|reply| entries.map(|entry| write_entry(reply, entry)).count());
}
