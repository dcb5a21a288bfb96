//! Loads an RDB file into the keyspace.
//!
//! Keys are read and inserted in groups, so that their cache misses overlap.

use std::io::{BufRead, BufReader, Read};
use std::mem;
use std::ops::Range;

use super::decode::{Decoder, read_module_error};
use super::input::RdbInput;
use super::{Preamble, Version, code};
use crate::keyspace::{AccessMetadata, Keyspace, StoredValue};
use crate::storage::CorruptionError;
use crate::table::{Key, NEVER, PREFETCH_GROUP_SIZE, SAMPLE_RECORD_COUNT};
use crate::types::Kind;

/// A type code and two length bytes.
const MIN_KEY_BYTES: u64 = 3;

/// Reads only the records before the first database.
pub fn read_preamble(input: impl Read) -> Result<Preamble, CorruptionError> {
    let (mut source, mut preamble) = (BufReader::new(input), Preamble::default());
    let mut input = RdbInput::new(&mut source, 0);
    read_version(&mut input)?;
    while let code @ (code::AUX | code::FUNCTION_LIBRARY) = input.read_byte()? {
        preamble.read_record(&mut input, code)?;
    }
    Ok(preamble)
}

/// Adds the keys in `input` to `keyspace` without notifying an observer. Returns the preamble and the size in bytes;
/// nothing after the checksum is consumed. After an error, `keyspace` is partially loaded.
///
/// Preallocation is limited to what `size_hint_bytes` could contain. Keys and fields that expire before
/// `drop_before_ms` are skipped. `now_ms` is the last access time of keys without access metadata.
pub fn load_rdb(
    input: &mut impl BufRead,
    size_hint_bytes: u64,
    keyspace: &mut Keyspace,
    now_ms: u64,
    drop_before_ms: u64,
) -> Result<(Preamble, u64), CorruptionError> {
    let mut input = RdbInput::new(input, size_hint_bytes);
    let version = read_version(&mut input)?;
    let loader = Loader {
        decoder: Decoder { input, version, drop_before_ms, unsupported_counts: Default::default() },
        declared_key_counts: vec![0; keyspace.get_databases().len()],
        key_count_budget: size_hint_bytes / MIN_KEY_BYTES,
        keyspace,
        now_ms,
        database_index: 0,
        pending_keys: Vec::with_capacity(PREFETCH_GROUP_SIZE),
        key_buffer: Vec::new(),
    };
    loader.run()
}

fn read_version(input: &mut RdbInput) -> Result<Version, CorruptionError> {
    let header: [u8; 9] = input.read_array()?;
    let digits = header.strip_prefix(b"REDIS").or_else(|| header.strip_prefix(b"VALKEY"));
    let cause = match digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).map(Version) {
        Some(version) if version.is_supported() => return Ok(version),
        Some(Version(number)) => format!("RDB version {number} is not supported"),
        None => "this is not an RDB file".into(),
    };
    Err(CorruptionError { offset: 0, cause })
}

impl Preamble {
    fn read_record(&mut self, input: &mut RdbInput, code: u8) -> Result<(), CorruptionError> {
        let first = input.read_string()?;
        match code {
            code::AUX => self.aux.push((String::from_utf8_lossy(&first).into_owned(), input.read_string()?)),
            _ => self.functions.push(first),
        }
        Ok(())
    }
}

struct Loader<'a> {
    decoder: Decoder<'a>,
    keyspace: &'a mut Keyspace,
    now_ms: u64,
    database_index: usize,
    /// The declared key count of each database, reset to zero once its capacity is reserved.
    declared_key_counts: Vec<usize>,
    /// The maximum sum of further declared key counts, derived from the file size.
    key_count_budget: u64,
    /// The keys read but not yet inserted. Their key bytes and short string values are in `key_buffer`.
    pending_keys: Vec<PendingKey>,
    key_buffer: Vec<u8>,
}

/// The attributes set by the records that precede a key.
#[derive(Clone, Copy, Default)]
struct KeyAttributes {
    expire_at_ms: Option<u64>,
    access_metadata: Option<AccessMetadata>,
}

struct PendingKey {
    offset: u64,
    key_range: Range<usize>,
    hash: u64,
    value: PendingValue,
    attributes: KeyAttributes,
}

enum PendingValue {
    Buffered(Range<usize>),
    Decoded(StoredValue<'static>),
}

impl Loader<'_> {
    fn run(mut self) -> Result<(Preamble, u64), CorruptionError> {
        let (mut preamble, mut attributes) = (Preamble::default(), KeyAttributes::default());
        loop {
            let input = &mut self.decoder.input;
            match input.read_byte()? {
                code @ ..code::FIRST_NON_VALUE => self.read_key(code, mem::take(&mut attributes))?,
                code::EXPIRE_TIME_MS => attributes.expire_at_ms = input.read_time_ms()?,
                code::EXPIRE_TIME_SECONDS => {
                    attributes.expire_at_ms =
                        Some(i32::from_le_bytes(input.read_array()?).max(0) as u64 * 1000);
                }
                code::IDLE_SECONDS => {
                    attributes.access_metadata = Some(AccessMetadata::IdleSeconds(input.read_number()?))
                }
                code::FREQUENCY => {
                    attributes.access_metadata = Some(AccessMetadata::Frequency(input.read_byte()?))
                }
                code::SELECT => self.select_database()?,
                code::KEY_COUNTS => {
                    let (key_count, _volatile_count) =
                        (input.read_number()?.min(self.key_count_budget), input.read_number()?);
                    self.key_count_budget -= key_count;
                    self.declared_key_counts[self.database_index] = key_count as usize;
                }
                // A hash slot number, its key count and its volatile key count.
                code::SLOT_INFO => (0..3).try_for_each(|_| input.read_number().map(drop))?,
                code @ (code::AUX | code::FUNCTION_LIBRARY) => preamble.read_record(input, code)?,
                code::MODULE_DATA => return Err(read_module_error(input)),
                code::END => return self.finish().map(|size_bytes| (preamble, size_bytes)),
                code => {
                    return Err(input.create_error(format!("record type {code} is not supported")));
                }
            }
        }
    }

    fn select_database(&mut self) -> Result<(), CorruptionError> {
        self.store_pending_keys()?;
        let (input, database_count) = (&mut self.decoder.input, self.declared_key_counts.len());
        self.database_index = input.read_number()? as usize;
        if self.database_index >= database_count {
            let cause = format!(
                "database index {} is out of range: `databases` is {database_count}",
                self.database_index
            );
            return Err(input.create_error(cause));
        }
        Ok(())
    }

    #[inline]
    fn read_key(&mut self, code: u8, attributes: KeyAttributes) -> Result<(), CorruptionError> {
        let offset = self.decoder.input.get_offset() - 1;
        let key_range = self.decoder.input.append_string(&mut self.key_buffer)?;
        let value = self.read_value(code).map_err(|CorruptionError { offset, cause }| CorruptionError {
            offset,
            cause: format!("{cause}, in the key {}", format_key(&self.key_buffer[key_range.clone()])),
        })?;
        match value.filter(|_| attributes.expire_at_ms.unwrap_or(NEVER) >= self.decoder.drop_before_ms) {
            Some(value) => {
                let hash = Key::new(&self.key_buffer[key_range.clone()]).hash;
                self.pending_keys.push(PendingKey { offset, key_range, hash, value, attributes });
            }
            None => self.key_buffer.truncate(key_range.start),
        }
        if self.pending_keys.len() == PREFETCH_GROUP_SIZE { self.store_pending_keys() } else { Ok(()) }
    }

    #[inline(always)]
    fn read_value(&mut self, code: u8) -> Result<Option<PendingValue>, CorruptionError> {
        let input = &mut self.decoder.input;
        if code == code::STRING
            && matches!(input.peek_byte()?, ..code::LENGTH_32 | code::INTEGER_8..=code::INTEGER_32)
        {
            return Ok(Some(PendingValue::Buffered(input.append_string(&mut self.key_buffer)?)));
        }
        Ok(self.decoder.read_value(code)?.map(PendingValue::Decoded))
    }

    fn store_pending_keys(&mut self) -> Result<(), CorruptionError> {
        let database = self.keyspace.get_database_mut(self.database_index);
        let declared_key_counts = &mut self.declared_key_counts[self.database_index];
        if *declared_key_counts > database.len() && database.len() >= SAMPLE_RECORD_COUNT {
            database.reserve(mem::take(declared_key_counts) - database.len());
        }
        database.prefetch_keys(self.pending_keys.iter().map(|pending| pending.hash));
        for PendingKey { offset, key_range, hash, value, attributes } in self.pending_keys.drain(..) {
            let key = Key { bytes: &self.key_buffer[key_range], hash };
            let value = match value {
                PendingValue::Buffered(range) => {
                    StoredValue::Packed(Kind::Str, self.key_buffer[range].into())
                }
                PendingValue::Decoded(value) => value,
            };
            if !self.keyspace.load_key(
                self.database_index,
                key,
                value,
                attributes.expire_at_ms,
                attributes.access_metadata,
                self.now_ms,
            ) {
                return Err(CorruptionError {
                    offset,
                    cause: format!("the key {} comes twice", format_key(key.bytes)),
                });
            }
        }
        self.key_buffer.clear();
        Ok(())
    }

    fn finish(mut self) -> Result<u64, CorruptionError> {
        self.store_pending_keys()?;
        let Decoder { mut input, version, unsupported_counts, .. } = self.decoder;
        let (offset, checksum) = (input.get_offset(), input.consume_window());
        // Redis writes a zero checksum under `rdbchecksum no`.
        if version.has_checksum() && ![checksum, 0].contains(&u64::from_le_bytes(input.read_array()?)) {
            return Err(CorruptionError { offset, cause: "the checksum is wrong".into() });
        }
        input.consume_window();
        unsupported_counts.log_warnings();
        Ok(input.get_offset())
    }
}

#[cold]
fn format_key(key: &[u8]) -> String {
    if crate::config::hides_user_data() {
        return "(hidden)".into();
    }
    format!("\"{}\"", key[..key.len().min(128)].escape_ascii())
}
