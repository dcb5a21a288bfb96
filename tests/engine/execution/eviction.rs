//! `maxmemory` and the eviction policies.

use crate::support::{TestEngine, run_transcript};

fn count_keys(server: &mut TestEngine, pattern: &str) -> usize {
    server.run_command("", &format!("KEYS {pattern}")).get_items().len()
}

fn get_counted_bytes(server: &mut TestEngine) -> usize {
    let info = server.run_command("", "INFO memory").to_string();
    let get_field =
        |name| info.lines().find_map(|line| line.strip_prefix(name)?.parse::<usize>().ok()).unwrap();
    get_field("used_memory:") - get_field("mem_not_counted_for_evict:")
}

/// Sets `maxmemory` to `deficit_bytes` below the memory in use.
fn lower_maxmemory(server: &mut TestEngine, deficit_bytes: usize) {
    let limit = get_counted_bytes(server) - deficit_bytes;
    server.run_transcript(&format!("CONFIG SET maxmemory {limit}"));
}

#[test]
fn without_eviction_only_deny_oom_commands_are_rejected() {
    for policy in ["noeviction", "volatile-lru"] {
        run_transcript(&format!(
            "
            SET k 1
            A: MULTI
            A: SET j 1
            CONFIG SET maxmemory 1 maxmemory-policy {policy}
            SET j 1 => -OOM command not allowed when used memory > 'maxmemory'.
            A: EXEC => -EXECABORT Transaction discarded because of: OOM...
            GETDEL k => 1
        "
        ));
    }
}

#[test]
fn each_policy_retains_the_expected_keys() {
    let value = "v".repeat(200);
    for policy in
        ["allkeys-lru", "allkeys-lfu", "volatile-lru", "volatile-lfu", "volatile-ttl", "volatile-random"]
    {
        let ttl_option = if policy == "volatile-random" { "" } else { "EX 900" };
        let mut server = run_transcript(&format!(
            "
            CONFIG SET maxmemory-policy {policy}
            repeat 2000 SET keep{{i}} {value} {ttl_option}
            repeat 8000 SET drop{{i}} {value} EX 100
            wait 1000
            repeat 2000 GET keep{{i}}
        "
        ));
        lower_maxmemory(&mut server, 600_000);
        assert_eq!(count_keys(&mut server, "keep*"), 2000, "{policy}");
        assert!((2000..4000).contains(&server.get_info_number("evicted_keys")), "{policy}");
    }
}

#[test]
fn lru_evicts_from_a_large_idle_database_before_a_small_active_one() {
    let mut server = run_transcript(
        "
        CONFIG SET maxmemory-policy allkeys-lru
        B: SELECT 1
        repeat 20000 B: SET idle{i} value
        wait 1000
        repeat 50 SET busy{i} value
    ",
    );
    lower_maxmemory(&mut server, 200_000);
    assert!(server.get_info_number("evicted_keys") > 4000);
    assert_eq!(count_keys(&mut server, "busy*"), 50);
}

#[test]
fn writes_of_any_size_stay_within_the_limit() {
    let mut server =
        run_transcript("CONFIG SET maxmemory-policy allkeys-random \n repeat 30000 SET small{i} v");
    lower_maxmemory(&mut server, 0);
    let limit = server.get_info_number("maxmemory");
    for round in 0..20 {
        server.repeat_command("", 50, &format!("SETRANGE big{round}:{{i}} {} x", 1000 * round));
        assert!(get_counted_bytes(&mut server) < limit + 100_000);
    }
    assert!(count_keys(&mut server, "big*") > 10);
}

#[test]
fn lfu_ties_are_broken_by_idle_time() {
    let value = "v".repeat(200);
    let mut server = run_transcript(&format!(
        "
        CONFIG SET maxmemory-policy allkeys-lfu
        repeat 8000 SET old{{i}} {value}
        wait 1000
        repeat 2000 SET new{{i}} {value}
    "
    ));
    lower_maxmemory(&mut server, 600_000);
    assert_eq!(count_keys(&mut server, "new*"), 2000);
}
