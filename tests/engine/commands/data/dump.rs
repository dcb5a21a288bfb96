//! `DUMP` and `RESTORE`.

use crate::support::{TestEngine, Value, run_transcript};

/// Redis 7.4's `DUMP` payload for the string `10`.
const STRING_10_PAYLOAD: &[u8] = b"\x00\xc0\x0a\x0c\x00\xa5\xe9\x63\x85\xf4\x84\xfd\xf2";

fn dump_key(server: &mut TestEngine, key: &str) -> Vec<u8> {
    let Value::Text(payload) = server.run_command("", &format!("DUMP {key}")) else {
        panic!("{key} is missing")
    };
    payload
}

/// `payload` replaces the argument `_`.
fn restore_key(server: &mut TestEngine, arguments: &str, payload: &[u8]) -> String {
    let args = arguments.split(' ').map(|arg| if arg == "_" { payload } else { arg.as_bytes() });
    server.send_args("", [&b"RESTORE"[..]].into_iter().chain(args));
    server.run_until_idle();
    server.take_replies("")[0].to_string()
}

#[test]
fn large_values_round_trip_on_workers() {
    let mut server = run_transcript("repeat 50000 ZADD z {i} member{i} \n DUMP none => nil");
    let payload = dump_key(&mut server, "z");
    assert_eq!(restore_key(&mut server, "copy 5000 _", &payload), "OK");
    assert_eq!(server.get_info_field("worker_jobs_started"), "2");
    server.run_transcript("ZCARD copy => 50000 \n ZRANK copy member777 => 777 \n TTL copy => 5");
}

#[test]
fn restore_options_set_ttl_idle_time_and_frequency() {
    let mut server = TestEngine::default();
    assert_eq!(restore_key(&mut server, "k 0 _ IDLETIME 1000", STRING_10_PAYLOAD), "OK");
    server.run_transcript("OBJECT IDLETIME k => 1000 \n GET k => 10 \n TTL k => -1");
    server.run_transcript("CONFIG SET maxmemory-policy allkeys-lfu");
    assert_eq!(
        restore_key(&mut server, "k 9000000000000 _ REPLACE ABSTTL FREQ 100", STRING_10_PAYLOAD),
        "OK"
    );
    server.run_transcript("OBJECT FREQ k => 100 \n PEXPIRETIME k => 9000000000000");
    assert_eq!(restore_key(&mut server, "k 1 _ REPLACE ABSTTL", STRING_10_PAYLOAD), "OK");
    server.run_transcript("EXISTS k => 0");
}

#[test]
fn rejected_restore_changes_nothing() {
    let mut server = run_transcript("SET k old");
    let empty_set = b"\x02\x00\x0b\x00";
    let checksum = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Redis, empty_set).to_le_bytes();
    for (arguments, payload, error) in [
        ("k 0 _", STRING_10_PAYLOAD, "-BUSYKEY Target key name already exists."),
        ("k -1 _ REPLACE", STRING_10_PAYLOAD, "-ERR Invalid TTL value, must be >= 0"),
        ("k 0 _ FREQ 256", STRING_10_PAYLOAD, "-ERR Invalid FREQ value, must be >= 0 and <= 255"),
        ("k 0 _ FREQ 1 IDLETIME 1", STRING_10_PAYLOAD, "-ERR syntax error"),
        ("k 0 _ REPLACE", &STRING_10_PAYLOAD[2..], "-ERR DUMP payload version or checksum are wrong"),
        ("k 0 _ REPLACE", &[&empty_set[..], &checksum].concat(), "-ERR Bad data format"),
    ] {
        assert_eq!(restore_key(&mut server, arguments, payload), error);
    }
    server.run_transcript("GET k => old");
}

#[test]
fn restore_propagates_an_absolute_expiry_time() {
    let (mut server, mut replay) = (TestEngine::default(), run_transcript("wait 7"));
    server.run_transcript("HSET h f v g w \n HPEXPIRE h 100 FIELDS 1 f");
    let payload = dump_key(&mut server, "h");
    server.engine.take_effects();
    assert_eq!(restore_key(&mut server, "k 5000 _", &payload), "OK");
    server.engine.take_effects().iter().for_each(|effect| replay.send_args("log", effect.iter()));
    replay.run_until_idle();
    assert_eq!(replay.run_command("", "PEXPIRETIME k"), server.run_command("", "PEXPIRETIME k"));
    replay.run_transcript("HLEN k => 2 \n wait 200 \n HKEYS k => [g]");
}

#[test]
fn field_expiry_time_beyond_48_bits_is_clamped() {
    let mut payload = [&b"\x18"[..], &(1u64 << 58).to_le_bytes(), b"\x01\x01\x01f\x01v\x0c\x00"].concat();
    payload.extend(crc_fast::checksum(crc_fast::CrcAlgorithm::Crc64Redis, &payload).to_le_bytes());
    let mut server = TestEngine::default();
    assert_eq!(restore_key(&mut server, "k 0 _", &payload), "OK");
    server.run_transcript("HPEXPIRETIME k FIELDS 1 f => [281474976710655]");
}
