//! Cases in which a correct client's cache can become stale on other servers.

use crate::support::cache::{CacheEntry, ClientCache};
use crate::support::{TestEngine, Value, run_transcript};
use crate::tracking::invalidation::create_tracking_server;

/// Runs the transcript `lines`, which may also have `caches KEY with READ` (T sends READ and caches the reply) and
/// `assumes KEY with READ` (T caches what READ would return). Then `listener` pings, and before the reply it must have
/// received an invalidation for every cached reply that has changed. At least one must have changed.
fn assert_cache_is_fresh(mut server: TestEngine, listener: &str, lines: &str) {
    let (mut cache, mut cached_replies) = (ClientCache::default(), Vec::new());
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let (count, line) = match line.strip_prefix("each ").and_then(|rest| rest.split_once(' ')) {
            Some((count, rest)) => (count.parse().unwrap(), rest),
            None => (1, line),
        };
        for line in (0..count)
            .map(|number| if count > 1 { line.replace("{i}", &number.to_string()) } else { line.to_owned() })
        {
            let (verb, rest) = line.split_once(' ').unwrap();
            let (key, read) = rest.split_once(" with ").unwrap_or(("", rest));
            let sender = match verb {
                "caches" | "sends" => "T",
                "assumes" => "observer",
                _ => {
                    server.run_transcript(&line);
                    continue;
                }
            };
            server.send_command(sender, read);
            server.run_until_idle();
            for value in server.take_replies(sender) {
                if !cache.apply_push(&value) && !key.is_empty() {
                    cached_replies.push((read.to_owned(), value.clone()));
                    cache.entries.push(CacheEntry {
                        keys: vec![key.into()],
                        request: vec![read.into()],
                        reply: value,
                    });
                }
            }
        }
    }
    server.send_command(listener, "PING");
    server.run_until_idle();
    server.take_replies(listener).iter().take_while(|value| cache.apply_push(value)).count();
    let mut is_stale = |read: &str, reply: &Value| server.run_command("observer", read) != *reply;
    assert!(cached_replies.iter().any(|(read, reply)| is_stale(read, reply)), "no cached reply has changed");
    for CacheEntry { request, reply, .. } in &cache.entries {
        let read = str::from_utf8(&request[0]).unwrap();
        assert!(!is_stale(read, reply), "{read} is stale");
    }
}

fn create_server(options: &str) -> TestEngine {
    let mut server = create_tracking_server(options);
    server.run_transcript("observer: HELLO 3");
    server
}

#[test]
fn key_expiry_invalidates_among_many_long_lived_keys() {
    assert_cache_is_fresh(
        create_server(""),
        "T",
        "
        repeat 10000 SET other:{i} v EX 9999
        repeat 20 SET k{i} v PX 200
        each 20 caches k{i} with GET k{i}
        wait 201
    ",
    );
}

#[test]
fn field_expiry_invalidates_among_many_long_lived_fields() {
    assert_cache_is_fresh(
        create_server(""),
        "T",
        "
        repeat 5000 HSET other:{i} f v
        repeat 5000 HEXPIRE other:{i} 9999 FIELDS 1 f
        HSET h a 1 b 2
        HPEXPIRE h 200 FIELDS 1 a
        caches h with HGETALL h
        wait 201
    ",
    );
}

#[test]
fn redirect_target_is_invalidated_after_the_source_closes() {
    for options in ["", "NOLOOP", "SLOTS", "BCAST"] {
        assert_cache_is_fresh(
            create_server(&format!("REDIRECT $R {options}")),
            "R",
            "SET k 1 \n R: PING \n caches k with GET k \n close T \n wait 5000 \n SET k 2",
        );
    }
}

#[test]
fn failed_bitfield_that_creates_its_key_invalidates() {
    assert_cache_is_fresh(
        create_server(""),
        "T",
        "caches k with EXISTS k \n BITFIELD k OVERFLOW FAIL SET u2 0 9",
    );
}

#[test]
fn consumer_group_change_invalidates() {
    assert_cache_is_fresh(
        create_server(""),
        "T",
        "
        XADD s 1-1 f v
        XGROUP CREATE s g 0
        XREADGROUP GROUP g c STREAMS s >
        caches s with XPENDING s g
        XACK s g 1-1
    ",
    );
}

#[test]
fn change_to_a_sort_pattern_key_invalidates() {
    for options in ["", "BCAST"] {
        assert_cache_is_fresh(
            create_server(options),
            "T",
            "RPUSH ids 1 2 \n MSET name:1 a name:2 b \n caches ids with SORT_RO ids GET name:* \n SET name:1 c",
        );
    }
}

#[test]
fn noloop_client_that_caches_its_own_write_is_invalidated() {
    assert_cache_is_fresh(
        create_server("NOLOOP"),
        "T",
        "SET k 1 \n sends GET k \n sends SET k 2 \n assumes k with GET k \n SET k 3",
    );
}

#[test]
fn noloop_client_is_invalidated_when_its_reads_overflow_the_table() {
    let lines = "CONFIG SET tracking-table-max-keys 10 \n each 200 caches k{i} with GET k{i} \n repeat 200 SET k{i} v";
    assert_cache_is_fresh(create_server("NOLOOP"), "T", lines);
}

#[test]
fn noloop_client_is_invalidated_when_its_writes_evict_cached_keys() {
    let mut server = create_server("NOLOOP");
    let limit = server.get_info_field("used_memory").parse::<usize>().unwrap() + (2 << 20);
    assert_cache_is_fresh(
        server,
        "T",
        &format!(
            "
        CONFIG SET maxmemory-policy allkeys-random maxmemory {limit}
        repeat 100 SET k{{i}} v
        each 100 caches k{{i}} with GET k{{i}}
        each 1000 sends SETRANGE filler:{{i}} 10000 x
    "
        ),
    );
}

#[test]
fn swapdb_invalidates() {
    assert_cache_is_fresh(create_server(""), "T", "SET k 1 \n caches k with GET k \n SWAPDB 0 1");
}

#[test]
fn keys_that_share_a_slot_are_both_fresh() {
    assert_cache_is_fresh(
        create_server(""),
        "T",
        "
        MSET item:hxuyrz 1 item:xllxbk 1
        caches item:hxuyrz with GET item:hxuyrz
        caches item:xllxbk with GET item:xllxbk
        SET item:hxuyrz 2
        SET item:xllxbk 2
    ",
    );
}

#[test]
fn noloop_broadcast_invalidates_a_key_that_two_clients_write_in_one_iteration() {
    let mut server = create_tracking_server("BCAST NOLOOP");
    [("T", "MSET k 1 own 1"), ("W", "SET k 2")]
        .iter()
        .for_each(|(name, command)| server.send_command(name, command));
    server.run_transcript("T: PING => OK, >[invalidate [k]], PONG");
}

#[test]
fn flush_invalidation_uses_the_protocol_of_the_resp2_target() {
    let mut server = run_transcript(
        "R: SUBSCRIBE __redis__:invalidate \n T: HELLO 3 \n T: CLIENT TRACKING on REDIRECT $R \n FLUSHALL",
    );
    assert!(server.get_socket("R").unread.ends_with(b"__redis__:invalidate\r\n$-1\r\n"));
}

#[test]
fn target_that_missed_an_invalidation_gets_a_full_invalidation() {
    run_transcript("
        R: PING
        T: CLIENT TRACKING on REDIRECT $R
        T: GET k
        SET k 1
        R: SUBSCRIBE __redis__:invalidate => [subscribe __redis__:invalidate 1], [message __redis__:invalidate nil]
    ");
}

#[test]
fn tracking_state_of_closed_clients_is_freed() {
    let mut server = create_tracking_server("");
    server.run_transcript("repeat 50 SET k{i} v \n T: GET k0");
    for _ in 0..100 {
        server.run_transcript("C: CLIENT TRACKING on \n repeat 60 C: GET k{i} \n close C");
    }
    server.run_for_ms(3000);
    assert_eq!(
        [server.get_info_field("tracking_total_items"), server.get_info_field("tracking_total_keys")],
        ["1", "1"]
    );
}

#[test]
fn push_is_never_written_inside_an_mget_reply() {
    let mut server = create_tracking_server("");
    server.run_transcript("SET a 1 PX 5 \n T: GET a");
    server.advance_clock_ms(6);
    server.run_transcript("T: MGET b a b => [nil nil nil], >[invalidate [a]]");
}

#[test]
fn transaction_that_unblocks_a_client_keeps_its_own_invalidation() {
    for blocking_command in ["WAIT 1 0", "BLPOP queue 0"] {
        create_tracking_server("").run_transcript(&format!(
            "T: GET k
            W: {blocking_command} =>
            T: MULTI
            T: SET k new
            T: CLIENT UNBLOCK $W
            T: EXEC => [OK 1], >[invalidate [k]]"
        ));
    }
}
