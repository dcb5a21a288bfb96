//! `SORT` and `SORT_RO`.
//!
//! A pattern lookup can expire a key, which can move any record. The elements are therefore copied first.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ops::Range;

use super::prelude::*;
use crate::command_api::Keyword;
use crate::keyspace::{Db, Entry};
use crate::resp::{Request, parse_double};
use crate::types::set::Member;
use crate::types::sorted_set::Direction;
use crate::types::{End, Item, Kind, List, Set, SortedSet, Str, ValueType};

const SORTABLE_CATEGORIES: Categories = Categories::LIST.union(Categories::SET).union(Categories::SORTEDSET);

pub const FAMILY: Family = Family::new("generic", "Sorting", SORTABLE_CATEGORIES, COMMANDS);

const COMMANDS: &[CommandSpec] = &[
    CommandSpec::write("sort", -2, KeyPositions::Computed(find_key_positions), |context, args| {
        sort(context, args, true)
    })
    .with_flags(&[DENY_OOM])
    .with_categories(Categories::DANGEROUS)
    .with_cost(Cost::HandlerEstimate)
    .with_lock(LockMode::WriteAllButFirst)
    .with_global_lock_if(has_lookups)
    .with_permission(KeyPermission::WriteOnly)
    .with_key_patterns(find_key_pattern_option)
    .with_docs(
        "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA] \
             [STORE destination]",
        "Sorts the elements of a list, set or sorted set, and returns or stores them.",
    ),
    CommandSpec::read("sort_ro", -2, KeyPositions::First, |context, args| sort(context, args, false))
        .with_categories(Categories::DANGEROUS)
        .with_cost(Cost::HandlerEstimate)
        .with_global_lock_if(has_lookups)
        .with_key_patterns(find_key_pattern_option)
        .with_docs(
            "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA]",
            "Returns the sorted elements of a list, set or sorted set. Read-only form of SORT.",
        ),
];

/// Patterns can fetch the same value any number of times, so the dataset size does not bound their results.
const MAX_FETCHED_BYTES: usize = 1 << 30;
const FETCH_LIMIT_MESSAGE: &str = "ERR Insufficient memory, the patterns of SORT fetch more than 1 GB";

fn find_key_positions(request: Request) -> Vec<usize> {
    let (mut index, mut destination) = (2, None);
    while index + 1 < request.get_arg_count() {
        let option = Keyword::new(request.get_arg(index));
        destination = if *option == *b"store" { Some(index + 1) } else { destination };
        index += match &*option {
            b"limit" => 3,
            b"by" | b"get" | b"store" => 2,
            _ => 1,
        };
    }
    [1].into_iter().chain(destination).collect()
}

/// Returns the name of the first option whose pattern could read any key.
fn find_key_pattern_option(request: Request) -> Option<&'static str> {
    let mut pattern_indices =
        (3..request.get_arg_count()).filter(|&index| request.get_arg(index).contains(&b'*'));
    pattern_indices.find_map(|index| match &*Keyword::new(request.get_arg(index - 1)) {
        b"by" => Some("BY"),
        b"get" => Some("GET"),
        _ => None,
    })
}

/// Returns whether any argument could be a pattern that refers to other keys.
fn has_lookups(request: Request) -> bool {
    request.iter().skip(2).any(|arg| arg.contains(&b'*'))
}

/// A sequence of optional byte strings, stored in one buffer.
#[derive(Default)]
struct Column {
    bytes: Vec<u8>,
    /// For each row, its end offset in `bytes` and whether it has a value.
    ends: Vec<(usize, bool)>,
}

impl Column {
    const BYTES_PER_ROW: usize = size_of::<(usize, bool)>();

    fn push(&mut self, value: Option<&[u8]>) {
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.ends.push((self.bytes.len(), value.is_some()));
    }

    /// Pushes a `value` that a pattern fetched. Fails if the column would exceed `MAX_FETCHED_BYTES`.
    fn push_fetched(&mut self, value: Option<Member>) -> Result<(), CommandError> {
        let value = value.as_deref();
        ensure(self.bytes.len() + value.map_or(0, <[u8]>::len) <= MAX_FETCHED_BYTES, FETCH_LIMIT_MESSAGE)?;
        self.push(value);
        Ok(())
    }

    fn get(&self, row: usize) -> Option<&[u8]> {
        let (start, (end, is_present)) =
            (row.checked_sub(1).map_or(0, |row| self.ends[row].0), self.ends[row]);
        is_present.then(|| &self.bytes[start..end])
    }

    fn iter(&self) -> impl ExactSizeIterator<Item = Option<&[u8]>> {
        (0..self.ends.len()).map(|row| self.get(row))
    }
}

impl<V: AsRef<[u8]>> FromIterator<V> for Column {
    fn from_iter<I: IntoIterator<Item = V>>(values: I) -> Self {
        let mut column = Self { bytes: Vec::with_capacity(1024), ends: Vec::with_capacity(64) };
        values.into_iter().for_each(|value| column.push(Some(value.as_ref())));
        column
    }
}

/// A `BY` or `GET` pattern, which maps an element to a value.
#[derive(Clone, Copy)]
enum Pattern<'a> {
    Identity,
    Null,
    /// The string, or the hash `field`, at the key formed from `prefix`, the element and `suffix`.
    Lookup {
        prefix: &'a [u8],
        suffix: &'a [u8],
        field: Option<&'a [u8]>,
    },
}

impl<'a> Pattern<'a> {
    fn parse(arg: &'a [u8]) -> Self {
        let Some(star_index) = memchr::memchr(b'*', arg) else {
            return if arg == b"#" { Self::Identity } else { Self::Null };
        };
        let (prefix, remainder) = (&arg[..star_index], &arg[star_index + 1..]);
        match memchr::memmem::find(remainder, b"->").filter(|arrow_index| arrow_index + 2 < remainder.len()) {
            Some(arrow_index) => Self::Lookup {
                prefix,
                suffix: &remainder[..arrow_index],
                field: Some(&remainder[arrow_index + 2..]),
            },
            None => Self::Lookup { prefix, suffix: remainder, field: None },
        }
    }

    /// `key` is a buffer for the name of the key.
    #[inline]
    fn fetch_value<'b>(self, db: &'b mut Db, element: &'b [u8], key: &mut Vec<u8>) -> Option<Member<'b>> {
        match self {
            Self::Identity => Some(Member::Stored(element)),
            Self::Null => None,
            Self::Lookup { prefix, suffix, field } => {
                key.clear();
                [prefix, element, suffix].into_iter().for_each(|part| key.extend_from_slice(part));
                match field {
                    Some(field) => db.read_field(Key::new(key), field).map(Item::to_text),
                    None => Some(Member::Stored(db.read_entry(Key::new(key))?.get_view::<Str>().ok()?.bytes)),
                }
            }
        }
    }
}

struct SortOptions<'a> {
    /// `None` keeps the elements in their stored order.
    by: Option<Pattern<'a>>,
    get_patterns: Vec<Pattern<'a>>,
    /// Whether any weight has a format that later server versions reject, such as a leading space.
    has_nonstandard_weights: Cell<bool>,
    direction: Direction,
    is_alpha: bool,
    offset: usize,
    count: usize,
    destination: Option<Key<'a>>,
}

impl<'a> SortOptions<'a> {
    fn parse(args: &mut Args<'a>, may_store: bool) -> Result<Self, CommandError> {
        let (by, direction) = (Some(Pattern::Identity), Direction::Ascending);
        let mut options = Self {
            by,
            get_patterns: Vec::new(),
            has_nonstandard_weights: Cell::new(false),
            direction,
            is_alpha: false,
            offset: 0,
            count: usize::MAX,
            destination: None,
        };
        while let Some(option) = args.next_keyword() {
            match &*option {
                b"asc" => options.direction = Direction::Ascending,
                b"desc" => options.direction = Direction::Descending,
                b"alpha" => options.is_alpha = true,
                b"limit" if args.len() >= 2 => {
                    options.offset = args.next_integer()?.try_into().unwrap_or(0);
                    options.count = args.next_integer()?.try_into().unwrap_or(usize::MAX);
                }
                b"by" => {
                    let pattern = Pattern::parse(args.next_bytes()?);
                    options.by = options.by.and(matches!(pattern, Pattern::Lookup { .. }).then_some(pattern));
                }
                b"get" => options.get_patterns.push(Pattern::parse(args.next_bytes()?)),
                b"store" if may_store => options.destination = Some(args.next_key()?),
                _ => return Err(CommandError::SYNTAX),
            }
        }
        Ok(options)
    }

    /// Returns the index range that `LIMIT` selects from `len` elements.
    fn get_limit_range(&self, len: usize) -> Range<usize> {
        Direction::Ascending.select_ranks(0..len, self.offset, self.count)
    }

    /// Copies all elements of `source` if they will be sorted, and otherwise only those that `LIMIT` selects.
    fn copy_elements(&self, source: Entry) -> Result<Column, CommandError> {
        let (direction, offset, count) = if self.by.is_some() {
            (Direction::Ascending, 0, usize::MAX)
        } else {
            (self.direction, self.offset, self.count)
        };
        Ok(match source.get_kind() {
            // The member order breaks ties between weights, so it must not depend on hash table order.
            Kind::Set if self.is_alpha && matches!(self.by, Some(Pattern::Lookup { .. })) => {
                let mut members: Vec<_> = source.get_view::<Set>()?.iter().collect();
                members.sort_unstable_by(|left, right| left[..].cmp(&right[..]));
                members.into_iter().collect()
            }
            Kind::Set => source.get_view::<Set>()?.iter().skip(offset).take(count).collect(),
            Kind::SortedSet => {
                let set = source.get_view::<SortedSet>()?;
                set.iter_range(direction.select_ranks(0..set.len(), offset, count), direction)
                    .map(|(member, _)| member)
                    .collect()
            }
            _ => {
                let from = if direction == Direction::Ascending { End::Front } else { End::Back };
                source.get_view::<List>()?.iter_from(from, offset).take(count).map(Item::to_text).collect()
            }
        })
    }

    /// Returns the elements of the result, in order.
    fn sort_elements<'b>(&self, db: &mut Db, elements: &'b Column) -> Result<Vec<&'b [u8]>, CommandError> {
        let (len, elements, key) = (elements.ends.len(), elements.iter().flatten(), &mut Vec::new());
        match self.by {
            None => Ok(elements.collect()),
            Some(Pattern::Identity) if self.is_alpha => Ok(self
                .sort_and_limit(elements.map(|element| ((), element)).collect(), |left, right| {
                    left.1.cmp(right.1)
                })),
            Some(by) if self.is_alpha => {
                let (mut weights, elements) = (Column::default(), elements.collect::<Vec<_>>());
                elements
                    .iter()
                    .try_for_each(|element| weights.push_fetched(by.fetch_value(db, element, key)))?;
                // Elements with equal weights keep their original order, in either direction.
                let tie_breakers = (0..weights.ends.len())
                    .map(|row| if self.direction == Direction::Ascending { row } else { !row });
                Ok(self.sort_and_limit(
                    weights.iter().zip(tie_breakers).zip(elements).collect(),
                    |left, right| left.0.cmp(&right.0),
                ))
            }
            Some(by) => {
                let parse_weight = |text: &[u8]| {
                    if let Some(integer) = parse_integer(text) {
                        return Some(integer as f64);
                    }
                    let is_plain =
                        !text.is_empty() && text.iter().all(|byte| b"0123456789.-e".contains(byte));
                    self.has_nonstandard_weights.set(self.has_nonstandard_weights.get() || !is_plain);
                    parse_score(text)
                };
                let mut scored = Vec::with_capacity(len);
                for element in elements {
                    let score = by.fetch_value(db, element, key).as_deref().map_or(Some(0.0), parse_weight);
                    let score = score.ok_or("ERR One or more scores can't be converted into double")?;
                    scored.push((to_ordered_bits(score), element));
                }
                Ok(self.sort_and_limit(scored, |left, right| {
                    left.0.cmp(&right.0).then_with(|| left.1.cmp(right.1))
                }))
            }
        }
    }

    /// Partially sorts `rows` of (weight, element), and returns the elements that `LIMIT` selects.
    fn sort_and_limit<'b, W>(
        &self,
        mut rows: Vec<(W, &'b [u8])>,
        compare: impl Fn(&(W, &'b [u8]), &(W, &'b [u8])) -> Ordering,
    ) -> Vec<&'b [u8]> {
        let limit_range = self.get_limit_range(rows.len());
        let compare_in_direction = |left: &_, right: &_| {
            if self.direction == Direction::Ascending { compare(left, right) } else { compare(right, left) }
        };
        if limit_range.end < rows.len() {
            rows.select_nth_unstable_by(limit_range.end, compare_in_direction);
        }
        if limit_range.start > 0 && !limit_range.is_empty() {
            rows[..limit_range.end].select_nth_unstable_by(limit_range.start, compare_in_direction);
        }
        rows[limit_range.clone()].sort_unstable_by(compare_in_direction);
        rows[limit_range].iter().map(|(_, element)| *element).collect()
    }

    /// Returns the value of each `GET` pattern for each of `elements`.
    fn fetch_values(&self, db: &mut Db, elements: &[&[u8]]) -> Result<Column, CommandError> {
        ensure(
            elements.len().saturating_mul(self.get_patterns.len())
                <= MAX_FETCHED_BYTES / Column::BYTES_PER_ROW,
            FETCH_LIMIT_MESSAGE,
        )?;
        let (mut values, key) = (Column::default(), &mut Vec::new());
        for element in elements {
            self.get_patterns
                .iter()
                .try_for_each(|pattern| values.push_fetched(pattern.fetch_value(db, element, key)))?;
        }
        Ok(values)
    }

    fn store_or_reply<'b>(
        &self,
        context: &mut DataContext,
        values: impl ExactSizeIterator<Item = Option<&'b [u8]>>,
    ) {
        if let Some(destination) = self.destination {
            context.reply.write_count(values.len());
            let list: List = values.map(Option::unwrap_or_default).collect();
            // Propagate the result, since Redis orders equal `ALPHA` weights arbitrarily and may reject a nonstandard
            // weight.
            if self.is_alpha && matches!(self.by, Some(Pattern::Lookup { .. }))
                || self.has_nonstandard_weights.get()
            {
                propagate!(context, "UNLINK", destination);
                if !list.is_removable() {
                    propagate!(context, "RPUSH", destination; list.get_view().iter_from(End::Front, 0));
                }
            }
            context.db.store_result(destination, list, EventClass::List.create_event("sortstore"));
        } else {
            context.reply.write_array_header(values.len());
            values.for_each(|value| context.reply.write_bulk_or_null(value));
        }
    }
}

/// Returns an integer that has the order of `score`, and is faster to compare.
fn to_ordered_bits(score: f64) -> u64 {
    if score < 0.0 { !score.to_bits() } else { score.to_bits() | 1 << 63 }
}

/// Parses `text` like C's `strtod`: it ends at a NUL byte, leading whitespace is skipped, and empty text is zero. A
/// subnormal number is a range error.
fn parse_score(text: &[u8]) -> Option<f64> {
    match text.split(|&byte| byte == 0).next()? {
        [] => Some(0.0),
        // Adding 0.0 normalizes -0.0, so that both zeros compare equal.
        text => parse_double(text.trim_ascii_start())
            .filter(|score| !score.is_subnormal())
            .map(|score| score + 0.0),
    }
}

fn sort(context: &mut DataContext, args: &mut Args, may_store: bool) -> CommandResult {
    let (key, mut options) = (args.next_key()?, SortOptions::parse(args, may_store)?);
    let (is_in_script, source) = (context.is_in_script(), context.db.read_entry(key));
    // A worker cannot access the keys that patterns refer to, so only a sort without lookups may be offloaded.
    if !has_lookups(args.get_request()) {
        const NS_PER_BYTE: usize = 12;
        context.budget.charge_cost(source.map_or(0, Entry::get_size_bytes) * NS_PER_BYTE)?;
    }
    // A set is unordered, and the stored result must be the same when the command is replayed. Redis also sorts the set
    // for scripts.
    if options.by.is_none()
        && (options.destination.is_some() || is_in_script)
        && source.is_some_and(|source| source.get_kind() == Kind::Set)
    {
        (options.by, options.is_alpha) = (Some(Pattern::Identity), true);
    }
    let elements = source.map(|source| options.copy_elements(source)).transpose()?.unwrap_or_default();
    let elements = options.sort_elements(&mut context.db, &elements)?;
    if options.get_patterns.is_empty() {
        options.store_or_reply(context, elements.into_iter().map(Some));
    } else {
        let values = options.fetch_values(&mut context.db, &elements)?;
        options.store_or_reply(context, values.iter());
    }
    Ok(())
}
