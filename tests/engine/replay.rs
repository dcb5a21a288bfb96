//! AOF replay on a standalone keyspace.

use ringside::config::Config;
use ringside::engine::Replay;
use ringside::keyspace::Keyspace;
use ringside::resp::Batch;
use ringside::storage::aof::reader::Replayer;
use ringside::table::{Key, NEVER};
use ringside::text::split_args;
use ringside::types::{Hash, Str, Stream};

use crate::support::START_MS;

fn replay_aof(aof: &str) -> Result<Keyspace, (usize, String)> {
    let (mut keyspace, mut batch) = (Keyspace::new(16), Batch::default());
    aof.lines().for_each(|line| batch.push_args(split_args(line.as_bytes()).unwrap()));
    let config = Config { proto_max_bulk_len: 1 << 20, ..Config::default() };
    Replay::new(&config, START_MS).replay_commands(&mut keyspace, &batch).map(|()| keyspace)
}

fn get_string(keyspace: &Keyspace, database: usize, key: &str) -> Option<(String, Option<u64>)> {
    let entry = keyspace.get_databases()[database].get_entry_for_prefetch(Key::new(key.as_bytes()))?;
    Some((String::from_utf8_lossy(entry.get_view::<Str>().unwrap().bytes).into(), entry.get_expire_at_ms()))
}

fn get_hash_fields(keyspace: &Keyspace, key: &str) -> Vec<(String, u64)> {
    let hash = keyspace.get_databases()[0]
        .get_entry_for_prefetch(Key::new(key.as_bytes()))
        .unwrap()
        .get_view::<Hash>()
        .unwrap();
    let mut fields: Vec<_> = hash
        .iter()
        .map(|field| {
            let (name, value) = (field.name.to_text(), field.value.to_text());
            (format!("{}={}", name.escape_ascii(), value.escape_ascii()), field.expire_at_ms)
        })
        .collect();
    fields.sort();
    fields
}

#[test]
fn replay_expires_nothing_and_resolves_relative_ttls_from_now() {
    let keyspace = replay_aof(
        "SET saved 1 PXAT 5
         INCR saved
         PERSIST saved
         SET doomed 1
         PEXPIREAT doomed 7
         APPEND doomed 2
         RENAME doomed renamed
         TTL renamed
         HSET h a 1 b 2
         HPEXPIREAT h 9 FIELDS 2 a b
         HINCRBY h a 1
         HPERSIST h FIELDS 1 a
         MULTI
         SELECT 3
         SETEX relative 10 v
         EXEC",
    )
    .unwrap();
    assert_eq!(get_string(&keyspace, 0, "saved"), Some(("2".into(), None)));
    assert_eq!(get_string(&keyspace, 0, "renamed"), Some(("12".into(), Some(7))));
    assert_eq!(get_hash_fields(&keyspace, "h"), [("a=2".into(), NEVER), ("b=2".into(), 9)]);
    assert_eq!(get_string(&keyspace, 3, "relative"), Some(("v".into(), Some(START_MS + 10_000))));
}

#[test]
fn replay_only_syntax_is_accepted() {
    let keyspace = replay_aof(
        "HSETEX h PXAT 5 FIELDS 2 a 1 b 2
         HSETEX h KEEPTTL FIELDS 2 a 3 c 4
         HSETEX h FXX PXAT 7 FIELDS 1 b 5
         HPERSIST h ANYWORD 1 b
         HPEXPIREAT h 9000000000000000000 FIELDS 1 c
         XADD s 1-1 f v
         XADD s MAXLEN = 1 LIMIT 100 2-1 f v
         SETRANGE long 2000000 x",
    )
    .unwrap();
    assert_eq!(
        get_hash_fields(&keyspace, "h"),
        [("a=3".into(), 5), ("b=5".into(), NEVER), ("c=4".into(), (1 << 46) - 1)]
    );
    assert_eq!(
        keyspace.get_databases()[0]
            .get_entry_for_prefetch(Key::new(b"s"))
            .unwrap()
            .get_view::<Stream>()
            .unwrap()
            .len(),
        1
    );
    assert_eq!(get_string(&keyspace, 0, "long").unwrap().0.len(), 2_000_001);
}

#[test]
fn command_that_fails_on_the_data_is_skipped() {
    let keyspace = replay_aof(
        "SET k v
         SADD k a
         INCR k
         RENAME missing other
         LSET missing 0 a
         XGROUP SETID missing group 0
         XADD s 2-1 f v
         XADD s 1-1 f v
         MULTI
         LPUSH k a
         APPEND k 2
         EXEC",
    )
    .unwrap();
    assert_eq!(get_string(&keyspace, 0, "k"), Some(("v2".into(), None)));
    assert_eq!(keyspace.get_databases()[0].len(), 2);
}

#[test]
fn conflicting_function_command_is_skipped() {
    let load = r##"FUNCTION LOAD "#!lua name=lib\nredis.register_function('f', function() end)""##;
    let keyspace = replay_aof(&format!("FUNCTION DELETE lib \n {load} \n {load} \n SET k v")).unwrap();
    assert_eq!(get_string(&keyspace, 0, "k"), Some(("v".into(), None)));
}

#[test]
fn restore_asking_is_replayed() {
    let keyspace = replay_aof(r#"RESTORE-ASKING k 0 "\x00\x01v\x0c\x00Z~\xfar\xe3\x12\x14\x87""#).unwrap();
    assert_eq!(get_string(&keyspace, 0, "k"), Some(("v".into(), None)));
}

#[test]
fn scripts_run_and_commands_without_data_are_accepted() {
    let source = "return redis.call('incrby', KEYS[1], ARGV[1])";
    let digest = "65b45e1e1b8b36c8c3e885080b88ae484e64fde6";
    let keyspace = replay_aof(&format!(
        r#"SELECT 2
           SET n 1 PXAT 5
           SCRIPT LOAD "{source}"
           EVALSHA {digest} 1 n 10
           PING
           PUBLISH channel message
           EVAL "redis.call('select', 3) redis.call('set', 'partial', 1) error('stop')" 0
           SCRIPT FLUSH
           EVALSHA {digest} 1 n 100
           INCR n"#
    ))
    .unwrap();
    assert_eq!(get_string(&keyspace, 2, "n"), Some(("12".into(), Some(5))));
    assert_eq!(get_string(&keyspace, 3, "partial"), Some(("1".into(), None)));
}

#[test]
fn command_whose_effect_would_be_lost_stops_the_replay() {
    for (line, cause) in [
        ("FUNCTION LOAD code", "cannot replay 'FUNCTION': ERR Missing library metadata"),
        ("SHUTDOWN", "cannot replay 'SHUTDOWN': there is no such command on data"),
        ("SET k", "cannot replay 'SET': ERR wrong number of arguments for 'set' command"),
        ("SELECT 16", "cannot replay 'SELECT': ERR DB index is out of range"),
        ("MOVE k 16", "cannot replay 'MOVE': ERR DB index is out of range"),
        ("HSETEX h", "cannot replay 'HSETEX': ERR syntax error"),
        ("BITOP DIFF d k k", "cannot replay 'BITOP': ERR syntax error"),
        ("XADD s KEEPREF 1-1 f v", "cannot replay 'XADD': ERR Invalid stream ID"),
        ("RESTORE r 0 payload", "cannot replay 'RESTORE': ERR DUMP payload version"),
    ] {
        let (index, error_message) = replay_aof(&("SET k v\n".repeat(40) + line)).err().unwrap();
        assert!(index == 40 && error_message.starts_with(cause), "{line}: {index}, {error_message}");
    }
}
