//! Huge pages, locked memory and prefaulting, as the kernel reports them.

use std::time::Duration;
use std::{fs, thread};

use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};

use crate::support::{Dataset, ServerBuilder, ServerProcess, wait_until};

fn get_status_mb(server: &ServerProcess, field: &str) -> usize {
    server.get_thread_status("ringside", field).trim_end_matches(" kB").parse::<usize>().unwrap() / 1024
}

/// Stores about 150 MB.
fn populate_server(server: &ServerProcess) {
    let mut client = server.connect();
    for key in 0..3000 {
        assert_eq!(client.run_command(&format!("SET {key} {}", "x".repeat(50_000))), "+OK");
    }
}

#[test]
fn huge_pages_are_disabled_by_default() {
    assert_eq!(ServerBuilder::new().start().get_thread_status("ringside", "THP_enabled"), "0");
}

#[test]
#[ignore = "needs transparent huge pages"]
fn huge_pages_are_requested_if_allowed() {
    let server = ServerBuilder::new().with_arguments(&["--disable-thp", "no"]).start();
    assert_eq!(server.get_thread_status("ringside", "THP_enabled"), "1");
    // The kernel may have no huge page available, so this checks only that the server requests them.
    let mappings = fs::read_to_string(server.get_proc_path("smaps")).unwrap();
    assert!(mappings.lines().any(|line| line.starts_with("VmFlags:") && line.contains(" hg")));
}

#[test]
fn prefaulted_memory_is_used_for_data_and_retained() {
    let (plain, prefaulted) = (
        ServerBuilder::new().with_extra_flags("--save").start(),
        ServerBuilder::new().with_extra_flags("--save --prefault-memory 256mb").start(),
    );
    let before = [&plain, &prefaulted].map(|server| get_status_mb(server, "RssAnon"));
    assert!(before[0] < 32 && before[1] >= 256, "{before:?}");
    populate_server(&plain);
    populate_server(&prefaulted);
    assert!(get_status_mb(&plain, "RssAnon") > before[0] + 140);
    let after = get_status_mb(&prefaulted, "RssAnon");
    assert!(after < before[1] + 64, "{before:?}, then {after}");
    for server in [&prefaulted, &plain] {
        assert_eq!(server.connect().run_command("FLUSHALL"), "+OK");
    }
    // The prefaulted server was flushed first, so its freer has had at least as long.
    wait_until(|| get_status_mb(&plain, "RssAnon") < 32);
    thread::sleep(Duration::from_millis(100));
    assert!(get_status_mb(&prefaulted, "RssAnon") >= 256);
}

#[test]
fn prefault_memory_above_host_memory_is_rejected() {
    let error_message =
        ServerBuilder::new().with_arguments(&["--prefault-memory", "1000000gb"]).expect_startup_error();
    assert!(error_message.contains("prefault-memory must be less than"), "{error_message}");
}

#[test]
fn memory_is_not_locked_by_default() {
    assert_eq!(get_status_mb(&ServerBuilder::new().start(), "VmLck"), 0);
}

#[test]
#[ignore = "needs root"]
fn lock_memory_locks_pages_on_first_use() {
    let server = ServerBuilder::new().with_arguments(&["--lock-memory", "yes"]).start();
    assert!(get_status_mb(&server, "RssAnon") < 32);
    populate_server(&server);
    let totals = fs::read_to_string(server.get_proc_path("smaps_rollup")).unwrap();
    let locked_kb = totals.split("Locked:").nth(1).unwrap().split_whitespace().next().unwrap();
    assert!(locked_kb.parse::<usize>().unwrap() > 32 * 1024, "{totals}");
}

#[test]
fn finite_memlock_limit_stops_startup() {
    // This applies to this thread and its children. Only root has the capability, or may drop it.
    let _ = remove_capability_from_bounding_set(CapabilitySet::IPC_LOCK);
    let error_message = ServerBuilder::new()
        .with_arguments(&["--lock-memory", "yes"])
        .with_ulimit("-l 64")
        .expect_startup_error();
    assert!(error_message.contains("lock-memory needs an unlimited RLIMIT_MEMLOCK"), "{error_message}");
}

#[test]
fn defragmentation_releases_memory_for_every_value_type() {
    let server = ServerBuilder::new().with_arguments(&["--save", ""]).start();
    let mut client = server.connect();
    let (text, is_kept) = ("x".repeat(700), |number: &usize| number.is_multiple_of(10));
    let members: String = (0..200).map(|member| format!(" {member} m{member}")).collect();
    let fill = |number| {
        [
            format!("SETRANGE a{number} {} x", 500 + number % 3 * 10_000),
            format!("RPUSH l{number} {}", format!("{text} ").repeat(15)),
            format!("HSET h{number} a {text} b {text} c {text}"),
            format!("ZADD z{number}{members}"),
            format!("XADD x{number} 1-1 f {}", text.repeat(3)),
        ]
    };
    client.run_commands((0..10_000).flat_map(fill));
    client.run_command("CONFIG SET activedefrag no");
    client.run_commands(
        (0..10_000).filter(|number| !is_kept(number)).map(|n| format!("DEL a{n} l{n} h{n} z{n} x{n}")),
    );
    let contents = Dataset::read_from(server.connect());
    let used_mb = client.get_info_field("used_memory").parse::<usize>().unwrap() >> 20;
    assert!(get_status_mb(&server, "VmRSS") > 4 * used_mb);
    client.run_command("CONFIG SET activedefrag yes maxmemory 60mb");
    wait_until(|| get_status_mb(&server, "VmRSS") < used_mb + 40);
    Dataset::read_from(server.connect()).assert_equals(&contents, "after defragmentation");
    server.wait_until_asleep();
}

#[test]
fn memory_is_released_when_both_the_core_thread_and_the_freer_free_in_a_page() {
    let server = ServerBuilder::new().with_arguments(&["--save", "", "--activedefrag", "no"]).start();
    let mut client = server.connect();
    client.run_commands((0..30_000).map(|number| format!("SETRANGE {number} 5000 x")));
    client.run_commands((0..30_000).step_by(5).map(|number| format!("DEL {number}")));
    assert!(get_status_mb(&server, "RssAnon") > 120);
    assert_eq!(client.run_command("FLUSHALL"), "+OK");
    wait_until(|| get_status_mb(&server, "RssAnon") < 40);
}
