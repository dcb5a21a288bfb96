//! The `LATENCY` subcommands.

use crate::support::{TestEngine, run_transcript};

/// Runs `request` while each reading of the clock advances it by `tick_ms`.
fn run_with_clock_tick(server: &mut TestEngine, tick_ms: u64, request: &str) {
    server.send_command("", request);
    server.tick_ns.set(tick_ms * 1_000_000);
    server.run_iteration();
    server.tick_ns.set(0);
    server.run_until_idle();
    server.take_replies("");
}

/// One item from each row of a reply.
fn get_column(server: &mut TestEngine, request: &str, column_index: usize) -> Vec<String> {
    server
        .run_command("", request)
        .get_items()
        .iter()
        .map(|row| row.get_items()[column_index].to_string())
        .collect()
}

#[test]
fn latency_monitor_records_events_at_or_above_its_threshold() {
    let mut server = TestEngine::default();
    run_with_clock_tick(&mut server, 20, "SET a 1");
    server.run_transcript(
        "LATENCY LATEST => []\n CONFIG SET latency-monitor-threshold 5 slowlog-log-slower-than -1",
    );
    run_with_clock_tick(&mut server, 4, "SET a 1");
    server.run_transcript("LATENCY LATEST => []");
    for tick_ms in [9, 5] {
        run_with_clock_tick(&mut server, tick_ms, "SET a 1");
        server.run_for_ms(2000);
    }
    run_with_clock_tick(&mut server, 7, "GET a");
    assert_eq!(get_column(&mut server, "LATENCY LATEST", 0), ["command", "fast-command"]);
    assert_eq!(get_column(&mut server, "LATENCY LATEST", 2), ["5", "7"]);
    assert_eq!(get_column(&mut server, "LATENCY LATEST", 3), ["9", "7"]);
    assert_eq!(get_column(&mut server, "LATENCY HISTORY command", 1), ["9", "5"]);
    assert!(server.run_command("", "LATENCY GRAPH command").to_string().contains("high 9 ms, low 5 ms"));
    server.run_transcript(
        "
        SLOWLOG LEN => 1
        CONFIG RESETSTAT
        LATENCY RESET nope COMMAND command => 1
        LATENCY HISTORY command => []
        LATENCY GRAPH command => -ERR No samples available for event 'command'
        LATENCY RESET => 1
        LATENCY LATEST => []
    ",
    );
}

#[test]
fn slowlog_threshold_is_independent_of_the_latency_monitor() {
    let mut server = run_transcript("CONFIG SET latency-monitor-threshold 50 slowlog-log-slower-than 2000");
    run_with_clock_tick(&mut server, 3, "SET a 1");
    server.run_transcript("SLOWLOG LEN => 1\n LATENCY LATEST => []");
}

#[test]
fn expiry_and_eviction_are_latency_events() {
    let mut server = run_transcript("CONFIG SET latency-monitor-threshold 1\n SET a 1 PX 10\n SET b 1");
    server.advance_clock_ms(20);
    run_with_clock_tick(&mut server, 2, "PING");
    assert!(!server.run_command("", "LATENCY HISTORY expire-cycle").get_items().is_empty());
    server.run_transcript("LATENCY HISTORY eviction-cycle => []\n repeat 1000 SET k{i} 1");
    run_with_clock_tick(&mut server, 2, "CONFIG SET maxmemory-policy allkeys-random maxmemory 1");
    assert!(!server.run_command("", "LATENCY HISTORY eviction-cycle").get_items().is_empty());
}

#[test]
fn stages_are_reported_in_order() {
    let stages = TestEngine::default().run_command("", "LATENCY STAGES");
    let list_names = |map: &[_]| map.iter().step_by(2).map(ToString::to_string).collect::<Vec<_>>();
    assert_eq!(list_names(stages.get_items()), ["waiting", "executing", "sending", "total", "turn"]);
    assert_eq!(
        list_names(stages.get_items()[1].get_items()),
        ["count", "p50", "p90", "p99", "p99.9", "p99.99", "max"]
    );
}

#[test]
fn any_histogram_can_be_exported() {
    run_transcript(
        "
        SET a 1
        LATENCY EXPORT SET => HISTF...
        LATENCY EXPORT turn => HISTF...
        LATENCY EXPORT => [waiting executing sending total turn ...
        LATENCY EXPORT get => -ERR No histogram named 'get'. There are: waiting, executing, ...
        LATENCY EXPORT set get => -ERR unknown subcommand or wrong number of arguments...
    ",
    );
}

#[test]
fn latency_doctor_blocks_only_its_caller() {
    let mut server = TestEngine::default();
    server.are_workers_stalled = true;
    server.run_transcript("A: LATENCY DOCTOR =>\n A: PING =>\n B: SET a 1 => OK");
    server.are_workers_stalled = false;
    server.run_until_idle();
    let replies: Vec<_> = server.take_replies("A").iter().map(ToString::to_string).collect();
    assert!(replies[0].contains("The monitor is off") && replies[0].contains("Steal time"), "{replies:?}");
    assert_eq!(replies[1..], ["PONG"]);
}

#[test]
fn latency_doctor_runs_inline_in_a_transaction() {
    let mut server = run_transcript("MULTI\n LATENCY DOCTOR");
    server.are_workers_stalled = true;
    assert!(server.run_command("", "EXEC").to_string().contains("Steal time"));
}

/// A stage's count, and its maximum in whole milliseconds.
fn get_stage_stats(server: &mut TestEngine, name: &str) -> (String, u64) {
    let stages = server.run_command("", "LATENCY STAGES");
    let fields =
        stages.get_items().chunks(2).find(|pair| pair[0].to_string() == name).unwrap()[1].get_items();
    (fields[1].to_string(), (fields[13].to_string().parse::<f64>().unwrap() / 1000.0).round() as u64)
}

#[test]
fn every_request_is_counted_in_every_stage() {
    for name in ["waiting", "executing", "sending", "total"] {
        let mut server = run_transcript("repeat 5000 SET k{i} v\n NOSUCH => -ERR unknown...");
        assert_eq!(get_stage_stats(&mut server, name), ("5001".into(), 0), "{name}");
    }
}

#[test]
fn job_time_counts_as_executing_and_lock_wait_as_waiting() {
    let mut server = run_transcript("SADD s a\n CONFIG SET worker-threshold-us 0");
    server.are_workers_stalled = true;
    server.run_transcript("A: SMEMBERS s\n wait 10\n B: SREM s a\n wait 20");
    server.are_workers_stalled = false;
    server.run_transcript("A: => [a]\n B: => 1");
    let max_ms =
        ["waiting", "executing", "sending", "total"].map(|name| get_stage_stats(&mut server, name).1);
    assert_eq!(max_ms, [20, 30, 0, 30]);
}

#[test]
fn slow_reader_counts_as_sending_and_blocked_time_is_excluded() {
    let mut server = run_transcript("A: BLPOP list 0\n wait 90\n RPUSH list x\n A: => [list x]");
    server.get_socket("A").is_stalled = true;
    server.run_transcript("A: PING\n wait 40");
    server.get_socket("A").is_stalled = false;
    server.run_until_idle();
    let max_ms =
        ["waiting", "executing", "sending", "total"].map(|name| get_stage_stats(&mut server, name).1);
    assert_eq!(max_ms, [0, 0, 40, 40]);
}
