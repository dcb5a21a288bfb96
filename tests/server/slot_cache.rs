//! The example for client authors, against the real server.

#[path = "../../examples/slot_cache.rs"]
#[expect(dead_code, reason = "the example's `main`")]
mod example;

use example::{SlotBits, SlotCache, Source};

use crate::support::{ServerBuilder, wait_until};

#[test]
fn slot_cache_serves_hits_until_their_slot_changes() {
    let builder = ServerBuilder::new();
    let server = builder.start();
    let mut writer = server.connect();
    let to_value = |value: &str| Some(value.as_bytes().to_vec());
    // The slots of these two keys agree in their low 20 bits only.
    let (key, colliding_key) = ("kdf0aa", "k729c6");
    for (bits, expected_source) in [(SlotBits::All, Source::Cache), (SlotBits::Twenty, Source::Server)] {
        let mut cache = SlotCache::connect(&format!("127.0.0.1:{}", builder.port), bits).unwrap();
        writer.run_command(&format!("MSET {key} old {colliding_key} same"));
        for source in [Source::Server, Source::Cache] {
            cache.get(colliding_key).unwrap();
            assert_eq!(cache.get(key).unwrap(), (to_value("old"), source));
        }

        writer.run_command(&format!("SET {key} new"));
        cache.ping().unwrap();
        assert_eq!(cache.get(key).unwrap(), (to_value("new"), Source::Server));
        assert_eq!(cache.get(colliding_key).unwrap(), (to_value("same"), expected_source));

        writer.run_command("FLUSHALL");
        wait_until(|| cache.get(key).unwrap() == (None, Source::Cache));

        writer.run_command("CLIENT KILL TYPE normal");
        wait_until(|| cache.get(key).is_err());
    }
}
