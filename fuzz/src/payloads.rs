//! Values in the RDB format: the encodings that Ringside writes, and the compact ones that it only reads.

use std::sync::LazyLock;

use fastrand::Rng;

use crate::POPULATE_TRANSCRIPT;
use crate::support::dataset::{dump_dataset, quote_value};
use crate::support::{START_MS, TestEngine, Value, run_transcript};

const FOOTER_BYTES: usize = 10;

static NATIVE_PAYLOADS: LazyLock<Vec<Vec<u8>>> = LazyLock::new(|| {
    let mut server = run_transcript(POPULATE_TRANSCRIPT);
    let keys = server.run_command("", "KEYS *");
    let dump_key = |key| match server.run_command("", &format!("DUMP {key}")) {
        Value::Text(payload) => payload[..payload.len() - FOOTER_BYTES].to_vec(),
        other => panic!("DUMP returned {other}"),
    };
    keys.get_items().iter().map(dump_key).collect()
});

/// A type code, followed by the encoded value.
pub fn generate_value(rng: &mut Rng) -> Vec<u8> {
    let listpack = b"\x15\0\0\0\x06\0\x81a\x02\x01\x01\0\x01\x81b\x02\x02\x01\x03\x01\xff";
    let ziplist = b"\x15\0\0\0\x12\0\0\0\x04\0\0\x01a\x03\xf2\x02\x01b\x03\xf3\xff";
    let (prefix, packed): (Vec<u8>, &[u8]) = match rng.u8(..12) {
        0 => (vec![9], b"\x01\x01a\x01\0b\xff"),
        1 => (vec![11], b"\x02\0\0\0\x02\0\0\0\x01\0\x02\0"),
        2 => (vec![*rng.choice(&[10, 12, 13]).unwrap()], ziplist),
        3 => (vec![14, 1], ziplist),
        4 => (vec![*rng.choice(&[16, 17, 20]).unwrap()], listpack),
        5 => (vec![18, 1, 2], listpack),
        6 => ([&[25][..], &START_MS.to_le_bytes()].concat(), listpack),
        _ => return rng.choice(&*NATIVE_PAYLOADS).unwrap().clone(),
    };
    let len = packed.len() as u8;
    // The LZF form is a single run of literal bytes.
    let header = if rng.bool() { vec![len] } else { vec![0xc3, len + 1, len, len - 1] };
    [&prefix, &header, packed].concat()
}

/// Checks that every loaded value is readable, and is unchanged by `DUMP` and `RESTORE`.
pub fn check_round_trip(server: &mut TestEngine) {
    server.run_until_idle();
    let before = dump_dataset(server);
    for key in server.run_command("", "KEYS *").get_items().iter().map(quote_value) {
        let payload = quote_value(&server.run_command("", &format!("DUMP {key}")));
        let expire_at_ms =
            server.run_command("", &format!("PEXPIRETIME {key}")).to_string().replace("-1", "0");
        let reply = server.run_command("", &format!("RESTORE {key} {expire_at_ms} {payload} REPLACE ABSTTL"));
        assert!(!reply.is_error(), "{key}: {reply}");
    }
    assert_eq!(before, dump_dataset(server));
}
