//! Fuzzes `RESTORE` with a payload whose checksum is added here. An accepted value must be readable, dumpable and
//! writable.
#![no_main]

use crc_fast::{CrcAlgorithm, checksum};
use ringside::storage::rdb::Payload;
use ringside_fuzz::payloads::{check_round_trip, generate_value};
use ringside_fuzz::support::{TestEngine, Value};

const WRITE_COMMANDS: &str = "XADD k * a b, XREADGROUP GROUP g g STREAMS k >, XAUTOCLAIM k g h 0 -, XINFO GROUPS k, XDEL k 2,\
    XTRIM k MAXLEN 1, XGROUP DELCONSUMER k g g, PFCOUNT k, PFADD k a, PFMERGE m k, HSET k a b, HPERSIST k FIELDS 1 b,\
    SPOP k, ZPOPMIN k, GEOPOS k a, LPOP k, SORT k ALPHA, COPY k c, DEL k";

libfuzzer_sys::fuzz_target!(init: ringside::table::set_hash_seed(1), |body: &[u8]| {
    let version: u16 = if body.starts_with(&[22]) && body.len().is_multiple_of(2) { 80 } else { 14 };
    let mut payload = [body, &version.to_le_bytes()].concat();
    payload.extend(checksum(CrcAlgorithm::Crc64Redis, &payload).to_le_bytes());
    let verified = Payload::verify(&payload).expect("the checksum was just computed");
    verified.decode_libraries(usize::MAX);
    if verified.decode_value(usize::MAX).is_some() {
        let mut server = TestEngine::default();
        server.send_args("", [&b"RESTORE"[..], b"k", b"0", &payload]);
        server.run_until_idle();
        assert_eq!(server.take_replies(""), [Value::Text(b"OK".into())]);
        check_round_trip(&mut server);
        WRITE_COMMANDS.split(',').for_each(|command| drop(server.run_command("", command)));
    }
});

ringside_fuzz::mutator!(32, |rng, _| generate_value(rng));
