//! Bitmap and bit field commands, which operate on string values.

use std::ops::Range;

use super::prelude::*;
use super::strings::estimate_write_cost_ns;
use crate::command_api::KeyRights;
use crate::resp::Request;
use crate::types::bitmap::{self, BitField, Overflow};
use crate::types::{Str, ValueType};

pub const FAMILY: Family = Family::new("bitmap", "Bitmaps", Categories::BITMAP, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::read("getbit", 3, KeyPositions::First, getbit)
        .with_flags(&[FAST])
        .with_docs("key offset", "Returns the bit at an offset in a string."),
    CommandSpec::write("setbit", 4, KeyPositions::First, setbit)
        .with_flags(&[DENY_OOM])
        .with_cost(Cost::HandlerEstimate)
        .with_docs(
            "key offset value",
            "Sets or clears the bit at an offset in a string and returns its previous value.",
        ),
    CommandSpec::read("bitcount", -2, KeyPositions::First, bitcount)
        .with_cost(Cost::HandlerEstimate)
        .with_docs("key [start end [BYTE | BIT]]", "Returns the number of set bits in a string."),
    CommandSpec::read("bitpos", -3, KeyPositions::First, bitpos).with_cost(Cost::HandlerEstimate).with_docs(
        "key bit [start [end [BYTE | BIT]]]",
        "Returns the position of the first set or clear bit in a string.",
    ),
    CommandSpec::write("bitop", -4, KeyPositions::Range { first: 2, last: -1, step: 1 }, bitop)
        .with_flags(&[DENY_OOM])
        .with_cost(Cost::ValueSize { ns_per_kb: 250 })
        .with_lock(LockMode::WriteFirst)
        .with_permission(KeyPermission::WriteOnly)
        .with_docs(
            "<AND | OR | XOR | NOT> destination key [key ...]",
            "Performs a bitwise operation on strings and stores the result in a key.",
        ),
    CommandSpec::write("bitfield", -2, KeyPositions::First, |context, args| bitfield(context, args, true))
        .with_flags(&[DENY_OOM])
        .with_cost(Cost::HandlerEstimate)
        .with_permission(KeyPermission::Computed(get_bitfield_rights))
        .with_docs(
            "key [<GET type offset | SET type offset value | INCRBY type offset increment | OVERFLOW <WRAP | \
             SAT | FAIL>> ...]",
            "Gets, sets and increments integer bit fields in a string.",
        ),
    CommandSpec::read("bitfield_ro", -2, KeyPositions::First, |context, args| bitfield(context, args, false))
        .with_flags(&[FAST])
        .with_docs(
            "key [GET type offset ...]",
            "Returns integer bit fields from a string. Read-only form of BITFIELD.",
        ),
];

/// The estimated throughput of searching or counting bits.
const BITS_PER_NS: usize = 80;

const SETBIT_EVENT: KeyspaceEvent = EventClass::String.create_event("setbit");

/// `BITFIELD` needs write permission only if it has a `SET` or `INCRBY` subcommand.
fn get_bitfield_rights(request: Request) -> KeyRights {
    let is_write = request
        .iter()
        .skip(2)
        .any(|arg| arg.eq_ignore_ascii_case(b"set") || arg.eq_ignore_ascii_case(b"incrby"));
    if is_write { KeyRights::all() } else { KeyRights::READ }
}

/// Parses `arg`, in units of `unit_bits`, into a bit offset. The product wraps, as it does in Redis.
fn parse_offset(context: &DataContext, arg: &[u8], unit_bits: u32) -> Result<usize, CommandError> {
    let offset =
        parse_integer(arg).and_then(|index| usize::try_from(index.wrapping_mul(unit_bits.into())).ok());
    let offset = offset.filter(|offset| offset / 8 < context.get_max_string_bytes());
    offset.ok_or(CommandError::new("ERR bit offset is not an integer or out of range"))
}

fn getbit(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, offset) = (args.next_key()?, parse_offset(context, args.next_bytes()?, 1)?);
    context.reply.write_bit(bitmap::get_bit(context.db.read::<Str>(key)?.unwrap_or_default().bytes, offset));
    Ok(())
}

fn setbit(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, offset) = (args.next_key()?, parse_offset(context, args.next_bytes()?, 1)?);
    let new_value = parse_integer(args.next_bytes()?).filter(|bit| matches!(bit, 0 | 1));
    let new_value = new_value.ok_or("ERR bit is not an integer or out of range")?;
    let field = BitField { offset, width: 1, is_signed: false };
    let mut string = context.db.get_or_create_mut::<Str>(key)?;
    context.budget.charge_cost(estimate_write_cost_ns(string.get_view(), field.get_end_byte()))?;
    let old_value = field.read(string.as_bytes());
    if new_value != old_value || field.get_end_byte() > string.as_bytes().len() {
        field.write(string.pad_to(field.get_end_byte()), new_value);
        string.notify_event(SETBIT_EVENT);
    }
    context.reply.write_integer(old_value);
    Ok(())
}

/// A range within a string. `first` and `last` are inclusive, and a negative index counts from the end.
struct BitRange {
    first: i64,
    last: i64,
    unit_bits: usize,
}

impl BitRange {
    const WHOLE: Self = Self { first: 0, last: -1, unit_bits: 8 };

    fn parse_unit_bits(arg: Option<&[u8]>) -> Result<usize, CommandError> {
        match arg {
            Some(arg) if arg.eq_ignore_ascii_case(b"bit") => Ok(1),
            Some(arg) if !arg.eq_ignore_ascii_case(b"byte") => Err(CommandError::SYNTAX),
            _ => Ok(8),
        }
    }

    fn resolve_bits(&self, bytes: &[u8]) -> Range<usize> {
        let len = bytes.len() * 8 / self.unit_bits;
        let resolve_index = |index: i64| if index < 0 { (index + len as i64).max(0) } else { index } as usize;
        let end = len.min(resolve_index(self.last) + 1);
        end.min(resolve_index(self.first)) * self.unit_bits..end * self.unit_bits
    }
}

fn bitcount(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let key = args.next_key()?;
    let range = match args.len() {
        0 => BitRange::WHOLE,
        2 | 3 => BitRange {
            first: args.next_integer()?,
            last: args.next_integer()?,
            unit_bits: BitRange::parse_unit_bits(args.next())?,
        },
        _ => return Err(CommandError::SYNTAX.into()),
    };
    let bytes = context.db.read::<Str>(key)?.unwrap_or_default().bytes;
    context.budget.charge_cost(range.resolve_bits(bytes).len() / BITS_PER_NS)?;
    let is_reversed = range.last < range.first && range.first < 0;
    context.reply.write_count(if is_reversed {
        0
    } else {
        bitmap::count_ones(bytes, range.resolve_bits(bytes))
    });
    Ok(())
}

fn bitpos(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let (key, target_bit) = (args.next_key()?, args.next_integer()?);
    ensure(matches!(target_bit, 0 | 1), "ERR The bit argument must be 1 or 0.")?;
    ensure(args.len() <= 3, "ERR syntax error")?;
    let first = if args.is_done() { 0 } else { args.next_integer()? };
    let (end_arg, unit_bits) = (args.next(), BitRange::parse_unit_bits(args.next())?);
    let last = end_arg.map_or(Some(-1), parse_integer).ok_or(CommandError::NOT_INTEGER)?;
    let position = match context.db.read::<Str>(key)? {
        None => (target_bit == 0).then_some(0),
        Some(string) => {
            let bits = BitRange { first, last, unit_bits }.resolve_bits(string.bytes);
            context.budget.charge_cost(bits.len() / BITS_PER_NS)?;
            // Without an `end` argument, the string is treated as padded with zero bits.
            let padding_position =
                (target_bit == 0 && end_arg.is_none() && !bits.is_empty()).then_some(bits.end);
            bitmap::find_bit(string.bytes, bits, target_bit == 1).or(padding_position)
        }
    };
    context.reply.write_integer(position.map_or(-1, |position| position as i64));
    Ok(())
}

fn bitop(context: &mut DataContext, args: &mut Args) -> CommandResult {
    let operation: fn(&[&[u8]]) -> Vec<u8> = match args.next_keyword().as_deref() {
        Some(b"and") => |sources| bitmap::combine_bitmaps(sources, |left, right| left & right),
        Some(b"or") => |sources| bitmap::combine_bitmaps(sources, |left, right| left | right),
        Some(b"xor") => |sources| bitmap::combine_bitmaps(sources, |left, right| left ^ right),
        Some(b"not") if args.len() == 2 => |sources| sources[0].iter().map(|byte| !byte).collect(),
        Some(b"not") => return Err("ERR BITOP NOT must be called with a single source key.".into()),
        _ => return Err(CommandError::SYNTAX.into()),
    };
    let (destination, keys) = (args.next_key()?, args.take_keys().collect::<Vec<_>>());
    let sources =
        context.db.read_many::<Str>(&keys)?.into_iter().map(|string| string.unwrap_or_default().bytes);
    let result = operation(&sources.collect::<Vec<_>>());
    context.reply.write_count(result.len());
    if result.is_empty() {
        context.db.remove(destination);
    } else {
        context.db.store_result(destination, Str::Owned(result), EventClass::String.create_event("set"));
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum BitfieldAction {
    Get,
    Set(i64),
    Increment(i64),
}

/// One subcommand of `BITFIELD`.
struct BitfieldOperation {
    field: BitField,
    action: BitfieldAction,
    overflow: Overflow,
}

impl BitfieldOperation {
    fn parse_all(context: &DataContext, args: &mut Args) -> Result<Vec<Self>, CommandError> {
        let (mut operations, mut overflow) = (Vec::new(), Overflow::Wrap);
        while let Some(name) = args.next_keyword() {
            let (field, action) = match (&*name, args.len()) {
                (b"get", 2..) => (parse_field(context, args)?, BitfieldAction::Get),
                (b"set", 3..) => (parse_field(context, args)?, BitfieldAction::Set(args.next_integer()?)),
                (b"incrby", 3..) => {
                    (parse_field(context, args)?, BitfieldAction::Increment(args.next_integer()?))
                }
                (b"overflow", 1..) => {
                    overflow = parse_overflow(args)?;
                    continue;
                }
                _ => return Err(CommandError::SYNTAX),
            };
            operations.push(Self { field, action, overflow });
        }
        Ok(operations)
    }

    /// Returns the new value of a field that contains `old_value`, or `None` on overflow under `OVERFLOW FAIL`.
    fn compute_new_value(&self, old_value: i64) -> Option<i64> {
        let unbounded_value = match self.action {
            BitfieldAction::Get => old_value.into(),
            BitfieldAction::Set(number) if self.field.is_signed => number.into(),
            BitfieldAction::Set(number) => number.cast_unsigned().into(),
            BitfieldAction::Increment(increment) => i128::from(old_value) + i128::from(increment),
        };
        self.field.apply_overflow(unbounded_value, self.overflow)
    }
}

fn parse_overflow(args: &mut Args) -> Result<Overflow, CommandError> {
    match args.next_keyword().as_deref() {
        Some(b"wrap") => Ok(Overflow::Wrap),
        Some(b"sat") => Ok(Overflow::Saturate),
        Some(b"fail") => Ok(Overflow::Fail),
        _ => Err(CommandError::new("ERR Invalid OVERFLOW type specified")),
    }
}

fn parse_field(context: &DataContext, args: &mut Args) -> Result<BitField, CommandError> {
    const INVALID_TYPE_ERROR: CommandError = CommandError::new(
        "ERR Invalid bitfield type. Use something like i16 u8. Note that u64 is not supported but i64 is.",
    );
    let (sign, digits) = args.next_bytes()?.split_first().ok_or(INVALID_TYPE_ERROR)?;
    let width = match (sign, parse_integer(digits)) {
        (b'i', Some(width @ 1..=64)) | (b'u', Some(width @ 1..=63)) => width as u32,
        _ => return Err(INVALID_TYPE_ERROR),
    };
    let offset = match args.next_bytes()? {
        [b'#', index @ ..] => parse_offset(context, index, width)?,
        arg => parse_offset(context, arg, 1)?,
    };
    Ok(BitField { offset, width, is_signed: *sign == b'i' })
}

fn bitfield(context: &mut DataContext, args: &mut Args, may_write: bool) -> CommandResult {
    let (key, operations) = (args.next_key()?, BitfieldOperation::parse_all(context, args)?);
    context.reply.write_array_header(operations.len());
    let writes = operations.iter().filter(|operation| operation.action != BitfieldAction::Get);
    let Some(len) = writes.map(|operation| operation.field.get_end_byte()).max() else {
        let bytes = context.db.read::<Str>(key)?.unwrap_or_default().bytes;
        operations.iter().for_each(|operation| context.reply.write_integer(operation.field.read(bytes)));
        return Ok(());
    };
    ensure(may_write, "ERR BITFIELD_RO only supports the GET subcommand")?;
    let mut string = context.db.get_or_create_mut::<Str>(key)?;
    context.budget.charge_cost(estimate_write_cost_ns(string.get_view(), len))?;
    let (is_extended, mut has_written) = (len > string.as_bytes().len(), false);
    if is_extended {
        // Growing the string is a change even if every subcommand then fails, but emits no keyspace event.
        string.pad_to(len);
    }
    for operation in &operations {
        let old_value = operation.field.read(string.as_bytes());
        let Some(new_value) = operation.compute_new_value(old_value) else {
            context.reply.write_null();
            continue;
        };
        if operation.action != BitfieldAction::Get && (is_extended || new_value != old_value) {
            operation.field.write(string.get_bytes_mut(), new_value);
            has_written = true;
        }
        context.reply.write_integer(if matches!(operation.action, BitfieldAction::Set(_)) {
            old_value
        } else {
            new_value
        });
    }
    if has_written {
        string.notify_event(SETBIT_EVENT);
    }
    Ok(())
}
