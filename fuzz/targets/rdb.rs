//! Fuzzes the RDB loader. An error's offset must be inside the file, and loaded data must be readable and dumpable.
#![no_main]

use ringside::keyspace::Keyspace;
use ringside::storage::rdb;
use ringside_fuzz::choose_token;
use ringside_fuzz::payloads::{check_round_trip, generate_value};
use ringside_fuzz::support::START_MS;
use ringside_fuzz::support::dataset::start_with_keyspace;

libfuzzer_sys::fuzz_target!(init: ringside::table::set_hash_seed(1), |prefix: &[u8]| {
    // The EOF opcode, and a zero checksum, which disables verification.
    let (file, mut keyspace) = ([prefix, b"\xff\0\0\0\0\0\0\0\0"].concat(), Keyspace::new(16));
    let has_preamble = rdb::read_preamble(&file[..]).is_ok();
    // A key in its last millisecond is skipped, as `RESTORE` would skip it.
    match rdb::load_rdb(&mut &file[..], file.len() as u64, &mut keyspace, START_MS, START_MS + 1) {
        Err(error) => assert!(error.offset <= file.len() as u64 && !error.cause.contains('\n'), "{error}"),
        Ok(_) => {
            assert!(has_preamble);
            check_round_trip(&mut start_with_keyspace(keyspace, 0));
        }
    }
});

ringside_fuzz::mutator!(16, |rng, _| {
    let mut file = Vec::from(choose_token(rng, "REDIS0004 REDIS0011 REDIS0012 REDIS0014 VALKEY080"));
    let expiry_record = [&[0xfc][..], &(START_MS + 5).to_le_bytes()].concat();
    let metadata_records =
        [&b""[..], &expiry_record, b"\xfa\x01a\x01b", b"\xfe\x01\xfb\x02\x01", b"\xf8\x05", b"\xf9\x05"];
    for name in b'a'..=rng.u8(b'a'..b'd') {
        let value = generate_value(rng);
        file.extend([rng.choice(metadata_records).unwrap(), &[value[0], 1, name], &value[1..]].concat());
    }
    file
});
