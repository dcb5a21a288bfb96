//! Decodes a value in any encoding that Redis or Valkey has written.

use std::ops::Range;

use arrayvec::ArrayVec;

use super::compact::CompactEncoding;
use super::input::RdbInput;
use super::stream::{self, UnsupportedCounts};
use super::{Version, code};
use crate::keyspace::StoredValue;
use crate::resp::parse_double;
use crate::storage::CorruptionError;
use crate::table::{Key, NEVER, PREFETCH_GROUP_SIZE, SAMPLE_RECORD_COUNT, Table};
use crate::text::parse_integer;
use crate::types::set::Member;
use crate::types::sorted_set::{self, ScoredMember};
use crate::types::string::MIN_SHARED_BYTES;
use crate::types::{End, Hash, Kind, List, Set, SortedSet, Str, ValueType, packed};

/// Redis stores a field's expiry time in 48 bits and rejects a later one. The limit is in the year 10889.
const MAX_FIELD_EXPIRY_MS: u64 = (1 << 48) - 1;

const DUPLICATE_MEMBER_MESSAGE: &str = "duplicate member or field";
const INVALID_SCORE_MESSAGE: &str = "a score is not a number";
const INVALID_EXPIRY_MESSAGE: &str = "a field's expiry time is invalid";

pub struct Decoder<'a> {
    pub input: RdbInput<'a>,
    pub version: Version,
    /// Hash fields that expire before this time are skipped.
    pub drop_before_ms: u64,
    pub unsupported_counts: UnsupportedCounts,
}

impl Decoder<'_> {
    /// Reads a value of type `code`. Returns `None` for an empty collection.
    pub fn read_value(&mut self, code: u8) -> Result<Option<StoredValue<'static>>, CorruptionError> {
        let input = &mut self.input;
        match code {
            code::STRING => input.read_string().map(|bytes| Some(to_stored_string(bytes))),
            code::LIST | code::LIST_OF_ZIPLISTS | code::LIST_OF_LISTPACKS => input
                .read_number()
                .and_then(|node_count| read_list(input, code, node_count))
                .map(to_stored_value),
            code::LIST_ZIPLIST => read_list(input, code, 1).map(to_stored_value),
            code::SET => self.read_members::<Set>(MemberLayout::Names).map(to_stored_value),
            code::SET_INTSET => self.read_compact::<Set>(CompactEncoding::Intset, 1).map(to_stored_value),
            code::SET_LISTPACK => self.read_compact::<Set>(CompactEncoding::Listpack, 1).map(to_stored_value),
            code::SORTED_SET => read_sorted_set(input, |input| input.read_array().map(f64::from_le_bytes))
                .map(to_stored_value),
            code::SORTED_SET_WITH_TEXT_SCORES => read_sorted_set(input, read_text_score).map(to_stored_value),
            code::SORTED_SET_ZIPLIST => {
                CompactEncoding::Ziplist.read_items(input, parse_sorted_set_items).map(to_stored_value)
            }
            code::SORTED_SET_LISTPACK => {
                CompactEncoding::Listpack.read_items(input, parse_sorted_set_items).map(to_stored_value)
            }
            code::STREAM
            | code::STREAM_WITH_COUNTERS
            | code::STREAM_WITH_ACTIVE_TIMES
            | code::STREAM_WITH_PRODUCERS
            | code::STREAM_WITH_RELEASED_ENTRIES => {
                stream::decode_stream(input, code, &mut self.unsupported_counts).map(to_stored_value)
            }
            code::MODULE_VALUE | code::MODULE_VALUE_PRE_GA => Err(read_module_error(input)),
            _ => self.read_hash(code).map(to_stored_value),
        }
    }

    fn read_hash(&mut self, code: u8) -> Result<Hash, CorruptionError> {
        match (code, self.version == Version::VALKEY) {
            (code::HASH, _) => self.read_members(MemberLayout::Pairs),
            (code::HASH_ZIPMAP, _) => self.read_compact(CompactEncoding::Zipmap, 2),
            (code::HASH_ZIPLIST, _) => self.read_compact(CompactEncoding::Ziplist, 2),
            (code::HASH_LISTPACK, _) => self.read_compact(CompactEncoding::Listpack, 2),
            (code::VALKEY_VOLATILE_HASH, true) => self.read_members(MemberLayout::ExpiryLast),
            (code::VOLATILE_HASH_PRE_GA, false) => {
                self.read_members(MemberLayout::ExpiryFirst { earliest_ms: 1 })
            }
            (code::VOLATILE_HASH_LISTPACK_PRE_GA, false) => self.read_compact(CompactEncoding::Listpack, 3),
            (code::VOLATILE_HASH, false) => {
                let earliest_ms = self.input.read_time_ms()?.unwrap_or(0);
                self.read_members(MemberLayout::ExpiryFirst { earliest_ms })
            }
            (code::VOLATILE_HASH_LISTPACK, false) => self
                .input
                .read_time_ms()
                .and_then(|_earliest_ms| self.read_compact(CompactEncoding::Listpack, 3)),
            _ => Err(self.input.create_error(format!("type {code} is not supported"))),
        }
    }

    /// Each member has `items_per_member` items: a name, an optional value, and an optional expiry time (0 for none).
    fn read_compact<T: KeyedCollection>(
        &mut self,
        encoding: CompactEncoding,
        items_per_member: usize,
    ) -> Result<T, CorruptionError> {
        encoding.read_items(&mut self.input, |items| {
            let mut collection = T::default();
            for member in items.chunks(items_per_member) {
                let expire_at_ms =
                    match member.get(2).map_or(Some(0), |expire_at_ms| parse_integer(expire_at_ms)) {
                        _ if member.len() < items_per_member => return Err("a field is incomplete"),
                        Some(0) => NEVER,
                        Some(expire_at_ms @ 1..) => expire_at_ms as u64,
                        _ => return Err(INVALID_EXPIRY_MESSAGE),
                    };
                let value = member.get(1).map_or(&[][..], |value| value);
                if expire_at_ms >= self.drop_before_ms
                    && !collection.add_member(&member[0], value, expire_at_ms)
                {
                    return Err(DUPLICATE_MEMBER_MESSAGE);
                }
            }
            Ok(collection)
        })
    }

    /// Reads members in groups, so that their buckets in a large table can be prefetched.
    fn read_members<T: KeyedCollection>(&mut self, layout: MemberLayout) -> Result<T, CorruptionError> {
        let (input, mut collection) = (&mut self.input, T::default());
        let (mut buffer, mut group) =
            (Vec::with_capacity(packed::MAX_BYTES), Vec::with_capacity(PREFETCH_GROUP_SIZE));
        let (count, mut read_count) = (input.read_number()?, 0);
        let may_be_packed = count <= packed::MAX_ROW_COUNT as u64
            && matches!(layout, MemberLayout::Names | MemberLayout::Pairs);
        while read_count < count {
            buffer.clear();
            // A collection that may be packed is read as one group.
            while read_count + (group.len() as u64) < count
                && (group.len() < PREFETCH_GROUP_SIZE
                    || may_be_packed && read_count == 0 && buffer.len() <= packed::MAX_BOXED_BYTES)
            {
                group.push((input.get_offset(), layout.read_member(input, &mut buffer)?));
            }
            let members =
                group.iter().map(|(_, (name, value, _))| [&buffer[name.clone()], &buffer[value.clone()]]);
            if may_be_packed
                && group.len() as u64 == count
                && let Some(collection) = T::try_pack(members.clone())
            {
                return Ok(collection);
            }
            if let Some(table) = collection.get_table_mut() {
                if read_count == SAMPLE_RECORD_COUNT as u64 {
                    table.reserve(input.clamp_count(count - read_count));
                }
                let probes = members.map(|[name, _]| (&*table, Key::new(name).hash));
                Table::prefetch(&probes.collect::<ArrayVec<_, PREFETCH_GROUP_SIZE>>());
            }
            read_count += group.len() as u64;
            for (offset, (name, value, expire_at_ms)) in group.drain(..) {
                if expire_at_ms >= self.drop_before_ms
                    && !collection.add_member(&buffer[name], &buffer[value], expire_at_ms)
                {
                    return Err(CorruptionError { offset, cause: DUPLICATE_MEMBER_MESSAGE.into() });
                }
            }
        }
        Ok(collection)
    }
}

/// A set or a hash.
trait KeyedCollection: Default {
    /// Builds a small collection from its names and values at once. Returns `None` if they must be added one by one.
    fn try_pack<'a>(members: impl Iterator<Item = [&'a [u8]; 2]> + Clone) -> Option<Self>;

    /// Returns whether `name` was absent.
    fn add_member(&mut self, name: &[u8], value: &[u8], expire_at_ms: u64) -> bool;

    fn get_table_mut(&mut self) -> Option<&mut Table>;
}

impl KeyedCollection for Set {
    fn try_pack<'a>(members: impl Iterator<Item = [&'a [u8]; 2]> + Clone) -> Option<Self> {
        Self::try_pack(members.map(|[name, _]| name))
    }

    fn add_member(&mut self, name: &[u8], _: &[u8], _: u64) -> bool {
        self.insert(name)
    }

    fn get_table_mut(&mut self) -> Option<&mut Table> {
        if let Self::Large(table) = self { Some(table) } else { None }
    }
}

impl KeyedCollection for Hash {
    fn try_pack<'a>(members: impl Iterator<Item = [&'a [u8]; 2]> + Clone) -> Option<Self> {
        Self::try_pack(members)
    }

    fn add_member(&mut self, name: &[u8], value: &[u8], expire_at_ms: u64) -> bool {
        self.insert(
            name,
            value,
            if expire_at_ms == NEVER { NEVER } else { expire_at_ms.min(MAX_FIELD_EXPIRY_MS) },
        )
    }

    fn get_table_mut(&mut self) -> Option<&mut Table> {
        if let Self::Large(table) = self { Some(table) } else { None }
    }
}

/// The fields serialized for each member.
#[derive(Clone, Copy)]
enum MemberLayout {
    Names,
    Pairs,
    /// The expiry time comes first: 0 means no expiry, and 1 means `earliest_ms`.
    ExpiryFirst {
        earliest_ms: u64,
    },
    ExpiryLast,
}

impl MemberLayout {
    /// Returns the ranges of the name and the value in `buffer`, and the expiry time.
    #[inline]
    fn read_member(
        self,
        input: &mut RdbInput,
        buffer: &mut Vec<u8>,
    ) -> Result<(Range<usize>, Range<usize>, u64), CorruptionError> {
        let mut expire_at_ms = NEVER;
        if let Self::ExpiryFirst { earliest_ms } = self
            && let Some(delta_ms) = input.read_number()?.checked_sub(1)
        {
            expire_at_ms = earliest_ms.saturating_add(delta_ms);
            input.check_condition(i64::try_from(expire_at_ms).is_ok(), INVALID_EXPIRY_MESSAGE)?;
        }
        let name = input.append_string(buffer)?;
        let value = if matches!(self, Self::Names) { 0..0 } else { input.append_string(buffer)? };
        if matches!(self, Self::ExpiryLast) {
            expire_at_ms = input.read_time_ms()?.unwrap_or(NEVER);
        }
        Ok((name, value, expire_at_ms))
    }
}

fn to_stored_value<T: ValueType>(value: T) -> Option<StoredValue<'static>> {
    (!value.is_removable()).then(|| StoredValue::new(value))
}

fn to_stored_string(mut bytes: Vec<u8>) -> StoredValue<'static> {
    if bytes.len() < MIN_SHARED_BYTES {
        return StoredValue::Packed(Kind::Str, bytes.into());
    }
    bytes.shrink_to_fit();
    StoredValue::new(Str::Owned(bytes))
}

/// Each node is a single item, or a ziplist or listpack of items.
fn read_list(input: &mut RdbInput, code: u8, node_count: u64) -> Result<List, CorruptionError> {
    let (mut list, mut item) = (List::default(), Vec::new());
    for _ in 0..node_count {
        let encoding = match code {
            code::LIST => None,
            code::LIST_OF_LISTPACKS => match input.read_number()? {
                1 => None,
                2 => Some(CompactEncoding::Listpack),
                other => return Err(input.create_error(format!("unknown list node container {other}"))),
            },
            _ => Some(CompactEncoding::Ziplist),
        };
        if let Some(encoding) = encoding {
            encoding.read_items(input, |items| {
                items.iter().for_each(|item| list.push(End::Back, item));
                Ok(())
            })?;
        } else {
            item.clear();
            input.append_string(&mut item)?;
            list.push(End::Back, &item);
        }
    }
    Ok(list)
}

fn read_sorted_set(
    input: &mut RdbInput,
    read_score: impl Fn(&mut RdbInput) -> Result<f64, CorruptionError>,
) -> Result<SortedSet, CorruptionError> {
    let (offset, mut buffer, mut members) = (input.get_offset(), Vec::new(), Vec::new());
    for _ in 0..input.read_number()? {
        let (name, score) = (input.append_string(&mut buffer)?, read_score(input)?);
        input.check_condition(!score.is_nan(), INVALID_SCORE_MESSAGE)?;
        members.push((name, score));
    }
    build_sorted_set(members.into_iter().map(|(name, score)| (&buffer[name], score)).collect())
        .map_err(|cause| CorruptionError { offset, cause: cause.into() })
}

fn read_text_score(input: &mut RdbInput) -> Result<f64, CorruptionError> {
    let mut buffer = Vec::new();
    Ok(match input.read_byte()? {
        253 => f64::NAN,
        254 => f64::INFINITY,
        255 => f64::NEG_INFINITY,
        len => input.append_raw(len.into(), &mut buffer).map(|()| parse_double(&buffer))?.unwrap_or(f64::NAN),
    })
}

fn parse_sorted_set_items(items: &[Member]) -> Result<SortedSet, &'static str> {
    let members = items.chunks(2).map(|pair| Some((&*pair[0], parse_double(pair.get(1)?)?)));
    build_sorted_set(members.collect::<Option<_>>().ok_or(INVALID_SCORE_MESSAGE)?)
}

fn build_sorted_set(mut members: Vec<ScoredMember>) -> Result<SortedSet, &'static str> {
    if members.iter().map(|(name, _)| *name).collect::<foldhash::HashSet<_>>().len() < members.len() {
        return Err(DUPLICATE_MEMBER_MESSAGE);
    }
    members.sort_unstable_by(sorted_set::compare_members);
    Ok(SortedSet::from_sorted(&members))
}

/// Returns an error that names the module. A module ID is nine 6-bit characters followed by a 10-bit version.
pub fn read_module_error(input: &mut RdbInput) -> CorruptionError {
    const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
    let decode_char = |id: u64, index: u32| char::from(ALPHABET[(id >> (58 - 6 * index)) as usize % 64]);
    match input.read_number().map(|id| (0..9).map(|index| decode_char(id, index)).collect::<String>()) {
        Ok(name) => {
            input.create_error(format!("cannot load data of the module '{name}': Ringside has no modules"))
        }
        Err(error) => error,
    }
}
