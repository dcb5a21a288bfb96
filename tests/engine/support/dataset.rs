//! Dumps a server's dataset in a comparable form, and loads a dataset into a new server.

use std::collections::BTreeSet;

use ringside::config::Config;
use ringside::engine::Replay;
use ringside::keyspace::Keyspace;
use ringside::resp::{Batch, ReplyBuffer};
use ringside::storage::RecoveredState;
use ringside::storage::aof::reader::replay_file;
use ringside::text::quote_arg;

use super::{START_MS, TestEngine, Value};

pub fn quote_value(value: &Value) -> String {
    let Value::Text(bytes) = value else { panic!("{value} is not text") };
    quote_arg(bytes)
}

pub fn dump_dataset(server: &mut TestEngine) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for database in 0..3 {
        server.run_command("audit", &format!("SELECT {database}"));
        let mut keys = server.run_command("audit", "KEYS *");
        keys.sort();
        for key in keys.get_items().iter().map(quote_value) {
            let read_command = match &*server.run_command("audit", &format!("TYPE {key}")).to_string() {
                "string" => format!("GET {key}"),
                "list" => format!("LRANGE {key} 0 -1"),
                "set" => format!("SMEMBERS {key}"),
                "hash" => format!("HGETALL {key}"),
                "zset" => format!("ZRANGE {key} 0 -1 WITHSCORES"),
                _ => format!("XINFO STREAM {key} FULL"),
            };
            let (value, expire_at) = (
                server.run_command("audit", &read_command),
                server.run_command("audit", &format!("PEXPIRETIME {key}")),
            );
            let fields = if read_command.starts_with("HGETALL") { value.get_items() } else { &[] };
            for field in fields.iter().step_by(2).map(quote_value) {
                let expire_at = server.run_command("audit", &format!("HPEXPIRETIME {key} FIELDS 1 {field}"));
                lines.insert(format!("{database} {key} {field} {expire_at}"));
            }
            // Consumer timestamps and the division of a stream into nodes are not replayed, so they are removed.
            let value = value.to_string().replace("tree-keys ", "-time ").replace("tree-nodes ", "-time ");
            let parts = value
                .split("-time ")
                .map(|part| part.trim_start_matches(|digit: char| digit.is_ascii_digit()));
            let value: String = parts.collect();
            lines.insert(format!("{database} {key} {value} {expire_at}"));
        }
    }
    lines
}

/// Appends `requests` to `aof` in the AOF format.
pub fn append_to_aof(aof: &mut Vec<u8>, requests: &Batch) {
    let mut encoded = ReplyBuffer::default();
    requests.iter().for_each(|request| encoded.write_bulk_array(request.iter()));
    std::iter::from_fn(|| encoded.take_chunk()).for_each(|chunk| aof.extend_from_slice(&chunk));
}

/// A server that starts at `elapsed_ms` with the data of `aof`.
pub fn restart_from_aof(mut aof: &[u8], elapsed_ms: u64) -> TestEngine {
    let (mut keyspace, mut replay) =
        (Keyspace::new(16), Replay::new(&Config::default(), START_MS + elapsed_ms));
    assert!(!replay_file(&mut aof, 0, &mut keyspace, &mut replay).unwrap().is_truncated);
    start_with_keyspace(keyspace, elapsed_ms)
}

pub fn start_with_keyspace(keyspace: Keyspace, elapsed_ms: u64) -> TestEngine {
    let mut server = TestEngine::default();
    server.run_for_ms(elapsed_ms);
    server.engine.finish_loading(create_recovered(keyspace));
    server
}

pub fn create_recovered(keyspace: Keyspace) -> RecoveredState {
    let (functions, scripts) = Default::default();
    RecoveredState {
        keyspace,
        functions,
        scripts,
        metadata: None,
        offset: 0,
        aof_file: None,
        is_ahead_of_dump: true,
    }
}
