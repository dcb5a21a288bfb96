//! Encodes a key and its value.

use super::output::RdbOutput;
use super::{code, stream};
use crate::keyspace::ValueRef;
use crate::table::{NEVER, Table};
use crate::types::hash::Field;
use crate::types::sorted_set::{Direction, SortedSetView};
use crate::types::{Hash, Kind, List, Set, SortedSet, Str, Stream};

/// Appends an entry to `out`, for [`RdbWriter::write_encoded_entry`](super::RdbWriter::write_encoded_entry).
pub fn encode_entry(out: &mut Vec<u8>, key: &[u8], value: ValueRef, expire_at_ms: Option<u64>) {
    write_entry(out, key, value, expire_at_ms);
}

#[inline(always)]
pub fn write_entry(out: &mut impl RdbOutput, key: &[u8], value: ValueRef, expire_at_ms: Option<u64>) {
    if expire_at_ms.is_some() {
        out.write_byte(code::EXPIRE_TIME_MS);
        out.write_time_ms(expire_at_ms);
    }
    if value.get_kind() == Kind::Str {
        out.write_byte(code::STRING);
        out.write_string(key);
        out.write_string(value.get_view::<Str>().bytes);
    } else {
        out.write_byte(get_type_code(value));
        out.write_string(key);
        write_value(out, value);
    }
}

pub fn get_type_code(value: ValueRef) -> u8 {
    match value.get_kind() {
        Kind::Str => code::STRING,
        Kind::List => code::LIST,
        Kind::Set => code::SET,
        Kind::SortedSet => code::SORTED_SET,
        Kind::Hash if find_earliest_expiry_ms(value).is_some() => code::VOLATILE_HASH,
        Kind::Hash => code::HASH,
        Kind::Stream => code::STREAM_WITH_ACTIVE_TIMES,
    }
}

/// Writes `value` in the encoding that [`get_type_code`] returns.
#[inline(never)]
pub fn write_value(out: &mut impl RdbOutput, value: ValueRef) {
    match value.get_kind() {
        Kind::Str => out.write_string(value.get_view::<Str>().bytes),
        Kind::List => {
            let list = value.get_view::<List>();
            out.write_count(list.len());
            list.iter().for_each(|item| out.write_item(item));
        }
        Kind::Set => {
            let set = value.get_view::<Set>();
            out.write_count(set.len());
            set.for_each(|member| out.write_string(member));
        }
        Kind::SortedSet => write_sorted_set(out, value.get_view::<SortedSet>()),
        Kind::Hash => write_hash(out, value),
        Kind::Stream => stream::encode_stream(out, &value.get_view::<Stream>()),
    }
}

fn write_sorted_set(out: &mut impl RdbOutput, set: SortedSetView) {
    // Redis loads a large sorted set fastest in descending order. Either order lets Ringside's loader avoid a full
    // sort.
    let is_large = matches!(set, SortedSetView::Large(_));
    let (len, direction) = (set.len(), if is_large { Direction::Descending } else { Direction::Ascending });
    out.write_count(len);
    set.iter_range(0..len, direction).for_each(|(member, score)| {
        out.write_string(member);
        out.write_raw(&score.to_le_bytes());
    });
}

/// Includes hidden fields, because a later command from the primary may extend their expiry times.
fn iter_fields(hash: ValueRef<'_>) -> impl Iterator<Item = Field<'_>> {
    hash.get_view::<Hash>()
        .iter()
        .chain(hash.get_hidden_fields().into_iter().flat_map(Table::iter).map(Field::from))
}

fn find_earliest_expiry_ms(hash: ValueRef) -> Option<u64> {
    // A large hash stores only a lower bound on expiry times, which indicates whether any field may be volatile.
    let is_volatile =
        hash.get_view::<Hash>().get_next_expiry_ms() != NEVER || hash.get_hidden_fields().is_some();
    is_volatile.then(|| iter_fields(hash).map(|field| field.expire_at_ms).min())?
}

/// A field's expiry time is written as its offset from the earliest plus one, so that zero means no expiry.
fn write_hash(out: &mut impl RdbOutput, hash: ValueRef) {
    let earliest_ms = find_earliest_expiry_ms(hash);
    if earliest_ms.is_some() {
        out.write_time_ms(earliest_ms);
    }
    out.write_count(hash.get_view::<Hash>().len() + hash.get_hidden_fields().map_or(0, Table::len));
    iter_fields(hash).for_each(|field| {
        match (earliest_ms, field.expire_at_ms) {
            (None, _) => {}
            (Some(_), NEVER) => out.write_number(0),
            (Some(earliest_ms), expire_at_ms) => out.write_number(expire_at_ms - earliest_ms + 1),
        }
        out.write_item(field.name);
        out.write_item(field.value);
    });
}
