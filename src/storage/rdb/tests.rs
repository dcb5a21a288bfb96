//! Tests of RDB encoding and decoding.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::io::{self, BufReader, Read};

use fastrand::Rng;

use super::listpack::{self, ListpackBuilder};
use super::output::RdbOutput;
use super::*;
use crate::keyspace::{Keyspace, StoredValue, ValueRef};
use crate::storage::CorruptionError;
use crate::table::{Key, NEVER};
use crate::types::stream::{ConsumerGroup, PendingEntry, StreamId};
use crate::types::{End, Hash, Kind, List, Set, SortedSet, Str, Stream};

/// Maps a database index and key to the expiry time and a description of the value.
type DatasetDump = BTreeMap<(usize, Vec<u8>), (Option<u64>, String)>;

fn to_value_ref<'a>(stored: &'a StoredValue) -> ValueRef<'a> {
    match stored {
        StoredValue::Packed(kind, bytes) => ValueRef::Packed(*kind, bytes),
        StoredValue::Boxed(_, value) => ValueRef::Boxed(value),
    }
}

fn describe_value(value: ValueRef) -> String {
    let mut parts: Vec<String> = match value.get_kind() {
        Kind::Str => vec![value.get_view::<Str>().bytes.escape_ascii().to_string()],
        Kind::List => {
            value.get_view::<List>().iter().map(|item| item.to_text().escape_ascii().to_string()).collect()
        }
        Kind::Set => value.get_view::<Set>().iter().map(|member| member.escape_ascii().to_string()).collect(),
        Kind::SortedSet => value
            .get_view::<SortedSet>()
            .iter()
            .map(|(name, score)| format!("{}={score}", name.escape_ascii()))
            .collect(),
        Kind::Hash => (value.get_view::<Hash>().iter())
            .map(|field| {
                let expiry = if field.expire_at_ms == NEVER {
                    String::new()
                } else {
                    format!("@{}", field.expire_at_ms)
                };
                format!(
                    "{}={}{expiry}",
                    field.name.to_text().escape_ascii(),
                    field.value.to_text().escape_ascii()
                )
            })
            .collect(),
        Kind::Stream => vec![describe_stream(value)],
    };
    if matches!(value.get_kind(), Kind::Set | Kind::Hash) {
        parts.sort();
    }
    format!("{}: {}", value.get_kind().get_name(), parts.join(" "))
}

fn describe_stream(value: ValueRef) -> String {
    let (stream, mut text) = (value.get_view::<Stream>(), String::new());
    for entry in stream.iter_from(StreamId::MIN, End::Front) {
        write!(text, "{} ", entry.id).unwrap();
        entry.iter_fields().for_each(|(name, value)| {
            write!(text, "{}={} ", name.escape_ascii(), value.to_text().escape_ascii()).unwrap()
        });
    }
    let metadata = stream.metadata;
    write!(text, "({} {} {})", metadata.last_id, metadata.max_deleted_id, metadata.entries_added).unwrap();
    for (name, group) in stream.iter_groups() {
        write!(text, " group {} {} {:?}", name.escape_ascii(), group.last_delivered_id, group.entries_read)
            .unwrap();
        for consumer in group.iter_consumers() {
            write!(
                text,
                " '{}' {} {:?}",
                consumer.name.escape_ascii(),
                consumer.seen_ms,
                consumer.get_active_ms()
            )
            .unwrap();
            for (id, pending_entry) in group.iter_consumer_pending(consumer, StreamId::MIN) {
                write!(text, " [{id} {} {}]", pending_entry.delivery_time_ms, pending_entry.delivery_count)
                    .unwrap();
            }
        }
    }
    text
}

fn dump_dataset(keyspace: &Keyspace) -> DatasetDump {
    let keys = keyspace.get_databases().iter().enumerate().flat_map(|(index, database)| {
        database.get_table().iter().map(move |record| {
            let entry = database.get_entry_for_prefetch(Key::new(record.key)).unwrap();
            ((index, record.key.to_vec()), (entry.get_expire_at_ms(), describe_value(entry.get_value())))
        })
    });
    keys.collect()
}

fn load_dataset(mut file: &[u8], drop_before_ms: u64) -> Result<DatasetDump, CorruptionError> {
    let (mut keyspace, size_bytes) = (Keyspace::new(4), file.len() as u64);
    load_rdb(&mut file, size_bytes, &mut keyspace, 1000, drop_before_ms).map(|_| dump_dataset(&keyspace))
}

/// Generates a number with a random bit width.
fn generate_number(rng: &mut Rng) -> u64 {
    rng.u64(..) >> rng.u8(..64)
}

fn generate_bytes(rng: &mut Rng, max_len: usize) -> Vec<u8> {
    match rng.u8(..4) {
        0 => (generate_number(rng) as i64).to_string().into_bytes(),
        1 => vec![rng.u8(..); rng.usize(..max_len)],
        _ => (0..rng.u8(..6)).map(|_| rng.u8(..)).collect(),
    }
}

fn generate_value(rng: &mut Rng, kind: Kind, len: usize, max_len: usize) -> StoredValue<'static> {
    let items: Vec<_> = (0..len).map(|_| generate_bytes(rng, max_len)).collect();
    match kind {
        Kind::Str => StoredValue::new(Str::Owned(items.concat())),
        Kind::List => StoredValue::new(items.iter().map(Vec::as_slice).collect::<List>()),
        Kind::Set if rng.bool() => {
            StoredValue::new((0..len).map(|_| generate_number(rng).to_string()).collect::<Set>())
        }
        Kind::Set => StoredValue::new(items.iter().collect::<Set>()),
        Kind::SortedSet => {
            let mut set = SortedSet::default();
            for item in &items {
                let score = [1.0, f64::INFINITY, f64::NEG_INFINITY, 1e-9 * rng.f64()][rng.usize(..4)];
                set.update(item, |_| Some(score));
            }
            StoredValue::new(set)
        }
        Kind::Hash => {
            let (mut hash, is_volatile) = (Hash::default(), rng.bool());
            for name in &items {
                let expiry = if is_volatile && rng.bool() { 1 + (generate_number(rng) >> 18) } else { NEVER };
                hash.insert(name, &generate_bytes(rng, max_len), expiry);
            }
            StoredValue::new(hash)
        }
        Kind::Stream => StoredValue::new(generate_stream(rng, &items)),
    }
}

fn generate_stream(rng: &mut Rng, items: &[Vec<u8>]) -> Stream {
    let mut ids: Vec<_> = items
        .iter()
        .map(|_| StreamId { ms: generate_number(rng), sequence: generate_number(rng).max(1) })
        .collect();
    ids.sort();
    ids.dedup();
    let mut stream = Stream::default();
    for (&id, item) in ids.iter().zip(items) {
        let fields = [(&b"usual"[..], &item[..]), (item, b"")];
        stream.append(id, fields.into_iter().take(1 + usize::from(rng.u8(..4) == 0)), 30);
    }
    ids.iter().filter(|_| rng.u8(..5) == 0).for_each(|&id| assert!(stream.delete(id)));
    for name in 0..rng.u8(..3) {
        let mut group = ConsumerGroup::new(ids[ids.len() / 2], rng.bool().then(|| generate_number(rng) >> 1));
        let consumers = [b"a", b"b"].map(|name| group.add_consumer(name, generate_number(rng) >> 1));
        group.get_consumer_mut(consumers[0]).set_active_ms(Some(7));
        for &id in ids.iter().step_by(2) {
            let (consumer, time_ms) = (consumers[rng.usize(..2)], generate_number(rng) >> 1);
            group.record_delivery(
                id,
                PendingEntry {
                    consumer,
                    delivery_time_ms: time_ms,
                    delivery_count: generate_number(rng) >> 1,
                },
            );
        }
        stream.add_group(&[name], group);
    }
    stream
}

/// Generates a file with one value of each kind for each of `shapes`: an item count and a maximum item length.
fn generate_file(seed: u64, preamble: &Preamble, shapes: &[(usize, usize)]) -> (Vec<u8>, DatasetDump) {
    let (mut rng, mut expected) = (Rng::with_seed(seed), DatasetDump::new());
    let mut writer = RdbWriter::new(Vec::new(), preamble, true).unwrap();
    writer.write_key_counts(1, 5, 0).unwrap();
    for (&(len, max_len), &kind) in
        shapes.iter().flat_map(|shape| Kind::ALL.iter().map(move |kind| (shape, kind)))
    {
        let (database, name) = (rng.usize(..3), format!("key{}", expected.len()).into_bytes());
        let expire_at_ms = rng.bool().then(|| generate_number(&mut rng) >> 1);
        let value = generate_value(&mut rng, kind, len, max_len);
        if rng.bool() {
            writer.write_entry(database, &name, to_value_ref(&value), expire_at_ms).unwrap();
        } else {
            let mut entry = Vec::new();
            encode_entry(&mut entry, &name, to_value_ref(&value), expire_at_ms);
            writer.write_encoded_entry(database, &entry).unwrap();
        }
        let restored = Payload::verify(&dump_value(to_value_ref(&value))).unwrap().decode_value(0).unwrap();
        assert_eq!(describe_value(to_value_ref(&restored)), describe_value(to_value_ref(&value)));
        expected.insert((database, name), (expire_at_ms, describe_value(to_value_ref(&value))));
    }
    (writer.finish().unwrap(), expected)
}

#[test]
fn every_type_round_trips_and_trailing_bytes_are_not_consumed() {
    let preamble = Preamble { aux: vec![("id".into(), b"17".to_vec())], functions: vec![b"source".to_vec()] };
    for (seed, buffer_bytes) in [1, 7, 4096, 1 << 20].into_iter().enumerate() {
        let shapes = [(1, 5), (3, 5), (20, 70), (150, 300), (12, 100_000), (5000, 20)];
        let (file, expected) = generate_file(seed as u64, &preamble, &shapes);
        let mut source = BufReader::with_capacity(buffer_bytes, file.chain(&b"next"[..]));
        let mut keyspace = Keyspace::new(3);
        let loaded =
            load_rdb(&mut source, seed as u64 % 2 * file.len() as u64, &mut keyspace, 1000, 0).unwrap();
        assert_eq!(loaded, (preamble.clone(), file.len() as u64));
        assert!(dump_dataset(&keyspace) == expected, "seed {seed}");
        assert_eq!(io::read_to_string(source).unwrap(), "next");
        assert_eq!(read_preamble(&file[..]).unwrap(), preamble);
    }
}

#[test]
fn declared_key_count_is_bounded_by_file_size() {
    for declared_count in [0, 3000, 20_000, usize::MAX] {
        let mut writer = RdbWriter::new(Vec::new(), &Preamble::default(), false).unwrap();
        writer.write_key_counts(0, declared_count, 0).unwrap();
        for number in 0..20_000u32 {
            writer
                .write_entry(0, &number.to_le_bytes(), ValueRef::Packed(Kind::Str, b"v"), Some(number.into()))
                .unwrap();
        }
        let (file, mut keyspace) = (writer.finish().unwrap(), Keyspace::new(1));
        load_rdb(&mut &file[..], file.len() as u64, &mut keyspace, 0, 500).unwrap();
        assert_eq!(dump_dataset(&keyspace).len(), 19_500);
        assert_eq!(keyspace.get_next_expiry_ms(), Some(501));
        assert!(keyspace.get_databases()[0].get_table().get_segment_count() < 200);
    }
}

#[test]
fn write_error_persists_until_finish() {
    let mut buffer = [0; 100];
    let mut writer = RdbWriter::new(&mut buffer[..], &Preamble::default(), false).unwrap();
    assert!(writer.write_entry(0, b"k", ValueRef::Packed(Kind::Str, &[0; 100_000]), None).is_err());
    assert!(writer.finish().is_err());
}

/// Builds a file with a zero checksum, which disables verification.
fn build_file(header: &str, records: &[&[u8]]) -> Vec<u8> {
    [header.as_bytes(), &records.concat(), &[code::END], &[0; 8]].concat()
}

fn encode_string(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    out.write_string(bytes);
    out
}

fn encode_listpack(items: &str) -> Vec<u8> {
    let mut listpack = ListpackBuilder::default();
    listpack.reset();
    for item in items.split_whitespace() {
        match item.parse() {
            Ok(integer) => listpack.push_integer(integer),
            Err(_) => listpack.push_string(item.as_bytes()),
        }
    }
    encode_string(listpack.finish())
}

fn encode_ziplist(items: &[&[u8]]) -> Vec<u8> {
    let (mut body, mut previous) = (Vec::new(), 0);
    for item in items {
        body.push(previous);
        body.extend(*item);
        previous = 1 + item.len() as u8;
    }
    let size = 11 + body.len() as u8;
    encode_string(
        &[&[size, 0, 0, 0, size - 1 - previous, 0, 0, 0, items.len() as u8, 0], &body[..], &[255]].concat(),
    )
}

fn encode_record(code: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[code, 1, b'k'], &parts.concat()[..]].concat()
}

/// Encodes a stream with the entries 5-1 and 6-0, and a deleted entry between them.
fn encode_stream_record(code: u8, rest: &[&[u8]]) -> Vec<u8> {
    let node = encode_listpack("2 1 1 f 0   2 0 0 a 4   3 0 1 b 4   0 1 -1 1 g c 6");
    encode_record(code, &[&[1], &encode_string(&FIRST_ID), &node, &rest.concat()])
}

const FIRST_ID: [u8; 16] = (5u128 << 64 | 1).to_be_bytes();
const NINE_MS: [u8; 8] = 9u64.to_le_bytes();
/// The length, the last, first and maximum deleted IDs, and the count of entries added.
const STREAM_METADATA: &[u8] = &[2, 6, 0, 5, 1, 5, 2, 3];

/// Returns records in the encodings that Ringside reads but does not write, each with its expected description.
fn build_decode_only_records() -> Vec<(Vec<u8>, &'static str)> {
    let integers = encode_ziplist(&[
        b"\xf1",
        b"\xfe\x80",
        b"\xc0\xff\x7f",
        b"\xf0\x00\x00\x80",
        b"\xd0\xff\xff\xff\xff",
        b"\xe0\0\0\0\0\x01\0\0\0",
    ]);
    let pairs = encode_ziplist(&[b"\x01a", b"\xf3", b"\x40\x01b", b"\x80\0\0\0\x031.5"]);
    let pending = [&[1][..], &FIRST_ID, &NINE_MS, &[4]].concat();
    let producers: &[u8] = b"\x05\x05\x01\x01p\x01\x01i\x05\x01\x01\x00";
    vec![
        (encode_record(0, &[b"\xc0\xfe"]), "string: -2"),
        (encode_record(0, &[b"\xc1\x00\x01"]), "string: 256"),
        (encode_record(0, &[b"\xc2\x00\x00\x00\x80"]), "string: -2147483648"),
        (encode_record(0, &[b"\xc3\x08\x10\x01ab\xe0\x02\x01\x20\x00"]), "string: ababababababaaaa"),
        (encode_record(3, &[b"\x03\x01a\xfe\x01b\xff\x01c\x032.5"]), "zset: b=-inf c=2.5 a=inf"),
        (encode_record(9, &[&encode_string(b"\x02\x01a\x01\x02x??\x01b\x00\x00\xff")]), "hash: a=x b="),
        (encode_record(10, &[&integers]), "list: 0 -128 32767 -8388608 -1 4294967296"),
        (encode_record(11, &[&encode_string(b"\x02\0\0\0\x02\0\0\0\xff\xff\x07\0")]), "set: -1 7"),
        (encode_record(12, &[&pairs]), "zset: b=1.5 a=2"),
        (encode_record(13, &[&pairs]), "hash: a=2 b=1.5"),
        (encode_record(14, &[&[3], &pairs, &encode_ziplist(&[]), &pairs]), "list: a 2 b 1.5 a 2 b 1.5"),
        (encode_record(16, &[&encode_listpack("a -4096 b 4096")]), "hash: a=-4096 b=4096"),
        (encode_record(17, &[&encode_listpack("a 1 b inf")]), "zset: a=1 b=inf"),
        (encode_record(18, &[&[2, 2], &encode_listpack("a 1"), b"\x01\x05plain"]), "list: a 1 plain"),
        (encode_record(20, &[&encode_listpack("a 1")]), "set: 1 a"),
        (encode_record(22, &[b"\x02\x09\x01a\x01x\x00\x01b\x01y"]), "hash: a=x@9 b=y"),
        (encode_record(23, &[&encode_listpack("a x 9 b y 0")]), "hash: a=x@9 b=y"),
        (encode_record(24, &[&NINE_MS, b"\x02\x03\x01a\x01x\x00\x01b\x01y"]), "hash: a=x@11 b=y"),
        (encode_record(25, &[&NINE_MS, &encode_listpack("a x 9 b y 0")]), "hash: a=x@9 b=y"),
        (
            encode_stream_record(
                15,
                &[b"\x02\x06\x00\x01\x01g\x05\x01", &pending, b"\x01\x01c", &NINE_MS, &[1], &FIRST_ID],
            ),
            "stream: 5-1 f=a 6-0 g=c (6-0 0-0 2) group g 5-1 Some(1) 'c' 9 Some(9) [5-1 9 4]",
        ),
        (encode_stream_record(19, &[STREAM_METADATA, &[0]]), "stream: 5-1 f=a 6-0 g=c (6-0 5-2 3)"),
        (
            encode_stream_record(26, &[STREAM_METADATA, &[0], producers]),
            "stream: 5-1 f=a 6-0 g=c (6-0 5-2 3)",
        ),
        (
            encode_stream_record(
                27,
                &[STREAM_METADATA, b"\x01\x01g\x05\x01\x01", &pending, &[0, 1], &FIRST_ID, producers],
            ),
            "stream: 5-1 f=a 6-0 g=c (6-0 5-2 3) group g 5-1 Some(1) '' 0 None [5-1 9 4]",
        ),
    ]
}

fn load_values(file: &[u8], drop_before_ms: u64) -> Vec<String> {
    load_dataset(file, drop_before_ms).unwrap().into_values().map(|(_, value)| value).collect()
}

#[test]
fn redis_and_valkey_encodings_are_decoded() {
    for (record, expected) in build_decode_only_records() {
        assert_eq!(load_values(&build_file("REDIS0014", &[&record]), 0), [expected]);
    }
    let valkey = build_file(
        "VALKEY080",
        &[&encode_record(22, &[b"\x02\x01a\x01x", &NINE_MS, b"\x01b\x01y", &[255; 8]])],
    );
    assert_eq!(load_values(&valkey, 9), ["hash: a=x@9 b=y"]);
    assert_eq!(load_values(&valkey, 10), ["hash: b=y"]);
    assert_eq!(load_values(b"REDIS0004\x00\x01k\x01v\xff", 0), ["string: v"]);
}

#[test]
fn key_attributes_apply_only_to_next_key() {
    let attributes: &[u8] = b"\xf4\x01\x01\x00\xfd\x02\0\0\0\xf8\x05\xf9\x07";
    let empty_set = encode_record(code::SET, &[&[0]]);
    let file = build_file(
        "REDIS0012",
        &[attributes, b"\x00\x01a\x00", b"\x00\x01b\x00", attributes, &empty_set, b"\x00\x01c\x00"],
    );
    let expiries: Vec<_> = load_dataset(&file, 0).unwrap().into_values().map(|(expiry, _)| expiry).collect();
    assert_eq!(expiries, [Some(2000), None, None]);
}

#[test]
fn each_corruption_error_names_its_cause() {
    let huge_length: &[u8] = b"\x81\x7f\xff\xff\xff\xff\xff\xff\xff";
    let long_names = format!("9000 0 1 {} 0 ", "f".repeat(500_000));
    let long_names = (0..9000).fold(long_names, |node, number| format!("{node} 2 {number} 0 v 4"));
    let error_cases = [
        (b"\xfe\x04".to_vec(), "at offset 11: database index 4 is out of range: `databases` is 4"),
        (b"\x00\x01k\x00\x00\x01k\x00".to_vec(), "at offset 13: the key \"k\" comes twice"),
        (encode_record(28, &[]), "at offset 12: type 28 is not supported, in the key \"k\""),
        (encode_record(7, &[b"\x81\x45\xe2\x52\x38\xdf\x91\x2c\x03"]), "the module 'ReJSON-RL'"),
        (b"\xf7\x00".to_vec(), "no modules"),
        (b"\xf3".to_vec(), "record type 243"),
        (encode_record(0, &[huge_length]), "4 GB or longer"),
        (encode_record(0, &[b"\x80\xff\xff\xff\xff"]), "end of input"),
        (encode_record(0, &[b"\xc3\x02\x80\xff\xff\xff\xff\x00a"]), "compressed string"),
        (encode_record(0, &[b"\xc3\x02\x03\x20\x00"]), "compressed string"),
        (encode_record(1, &[huge_length]), "invalid length prefix"),
        (encode_record(2, &[b"\x02\x011\xc0\x01"]), "duplicate member"),
        (encode_record(5, &[b"\x01\x01a", &f64::NAN.to_le_bytes()]), "not a number"),
        (encode_record(16, &[&encode_listpack("a 1 b")]), "incomplete"),
        (encode_record(17, &[&encode_listpack("a 1 b 2 a 3")]), "duplicate member"),
        (encode_record(17, &[&encode_listpack("a nan")]), "not a number"),
        (encode_record(25, &[&NINE_MS, &encode_listpack("a x -5")]), "expiry time is invalid"),
        (encode_stream_record(15, &[&[3, 6, 0, 0]]), "length is not"),
        (encode_stream_record(15, &[&[2, 5, 9, 0]]), "above its last id"),
        (
            encode_stream_record(15, &[b"\x02\x06\x00\x01\x01g\x00\x00\x01", &FIRST_ID, &NINE_MS, &[1, 0]]),
            "has no consumer",
        ),
        (
            encode_stream_record(
                15,
                &[b"\x02\x06\x00\x01\x01g\x00\x00\x00\x01\x01c", &NINE_MS, &[1], &FIRST_ID],
            ),
            "not pending",
        ),
        (
            encode_record(
                15,
                &[&[1], &encode_string(&FIRST_ID), &encode_listpack("2 0 1 f 0 2 1 0 a 4 2 0 0 b 4")],
            ),
            "out of order",
        ),
        (
            encode_record(15, &[&[1], &encode_string(&FIRST_ID), &encode_listpack("2 0 1 f 0 2 0 0 a 4")]),
            "entry counts",
        ),
        (
            encode_record(15, &[&[1], &encode_string(&FIRST_ID), &encode_listpack(&long_names)]),
            "such long field names",
        ),
    ];
    let headers = [("REDIS0015", "version 15"), ("VALKEY081", "version 81"), ("*1\r\n$4\r\nP", "not an RDB")];
    let files = error_cases.iter().map(|(record, cause)| (build_file("REDIS0012", &[record]), *cause));
    for (file, cause) in files.chain(headers.map(|(header, cause)| (build_file(header, &[]), cause))) {
        let error = load_dataset(&file, 0).expect_err(cause).to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn checksum_detects_truncation_and_corrupt_bytes() {
    let (file, _) = generate_file(1, &Preamble::default(), &[(3, 5)]);
    for offset in 0..file.len() {
        let mut corrupted = file.clone();
        corrupted[offset] ^= 0x10;
        assert!(
            load_dataset(&corrupted, 0).is_err() && load_dataset(&file[..offset], 0).is_err(),
            "offset {offset}"
        );
    }
}

#[test]
fn corrupt_byte_without_checksum_gives_error_or_valid_values() {
    let mut files: Vec<_> =
        build_decode_only_records().iter().map(|(record, _)| build_file("REDIS0014", &[record])).collect();
    let (generated_file, _) = generate_file(2, &Preamble::default(), &[(3, 5)]);
    files.push(build_file("", &[&generated_file[..generated_file.len() - 9]]));
    let mut result_counts = [0, 0];
    for file in &files {
        for (offset, mask) in
            (0..file.len()).flat_map(|offset| [1, 2, 4, 8, 16, 32, 64, 128, 255].map(|mask| (offset, mask)))
        {
            let mut corrupted = file.clone();
            corrupted[offset] ^= mask;
            result_counts[usize::from(load_dataset(&corrupted, 0).is_ok())] += 1;
        }
    }
    assert!(result_counts.iter().all(|&count| count > 1000), "{result_counts:?}");
}

#[test]
fn listpack_round_trips_encoding_boundaries() {
    let integers = (0..63).flat_map(|bit| [1 << bit, (1 << bit) - 1, -(1 << bit), -(1 << bit) - 1]);
    let lens = [63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379, 2_097_145, 2_097_146, 2_097_147];
    let mut builder = ListpackBuilder::default();
    builder.reset();
    integers.clone().for_each(|integer| builder.push_integer(integer));
    lens.iter().for_each(|&len| builder.push_string(&vec![b'x'; len]));
    let expected = integers.map(|integer: i64| integer.to_string()).chain(lens.map(|len| "x".repeat(len)));
    let items = listpack::parse_listpack(builder.finish()).unwrap();
    assert!(items.iter().map(|item| item.to_vec()).eq(expected.map(String::into_bytes)));
}

#[test]
fn boundary_back_length_is_parsed_with_or_without_padding() {
    for back_length in [&b"\x00\xff\xff"[..], b"\x7f\xff"] {
        let size = (16_390 + back_length.len() as u32).to_le_bytes();
        let bytes = [&size, &b"\x01\0\xf0\xfa\x3f\0\0"[..], &[7; 16_378], back_length, &[255]].concat();
        assert_eq!(*listpack::parse_listpack(&bytes).unwrap()[0], [7; 16_378]);
    }
}

#[test]
fn boundary_back_length_is_written_without_padding() {
    for (len, back_length) in [(16_378, &b"\x7f\xff"[..]), (2_097_146, b"\x7f\xff\xff")] {
        let mut builder = ListpackBuilder::default();
        builder.reset();
        builder.push_string(&vec![7; len]);
        assert!(builder.finish().ends_with(&[&[7], back_length, &[255]].concat()), "length {len}");
    }
}
