//! Commands that run on workers, and locked keys.

use std::collections::BTreeSet;

use crate::support::{TestEngine, Value, run_transcript};

/// A server that offloads every eligible command. Each job stays pending until [`finish_job`].
fn create_stalled_server(setup: &str) -> TestEngine {
    let mut server =
        run_transcript(&format!("SADD s a \n SADD t b \n CONFIG SET worker-threshold-us 0 \n {setup}"));
    server.are_workers_stalled = true;
    server
}

fn finish_job(server: &mut TestEngine) -> &mut TestEngine {
    assert!(server.run_job(0), "no job is running");
    server.run_until_idle();
    server
}

#[test]
fn only_large_inputs_are_offloaded() {
    let mut server = run_transcript(
        "repeat 100 SADD small {i} \n repeat 30000 SADD big {i} \n SMEMBERS small \n SPOP big 5 \n SCARD big",
    );
    assert_eq!(server.get_info_field("worker_jobs_started"), "0");
    assert_eq!(server.run_command("", "SMEMBERS big").get_items().len(), 29_995);
    server.run_transcript("SPOP big 20000 \n SCARD big => 9995 \n SETRANGE k 5000000 x");
    assert_eq!(server.get_info_field("worker_jobs_started"), "3");
    assert!(server.get_info_field("cmdstat_smembers").starts_with("calls=2,"));
}

#[test]
fn readers_proceed_and_writers_queue_in_order() {
    let mut server = create_stalled_server("");
    server.run_transcript(
        "
        A: SMEMBERS s =>
        B: SADD s b =>
        C: SREM s b =>
        D: SCARD s => 1
        D: SADD t c => 1
    ",
    );
    finish_job(&mut server).run_transcript("A: => [a] \n B: => 1 \n C: => 1");
}

#[test]
fn write_job_takes_effect_when_it_completes() {
    let mut server = create_stalled_server("T: HELLO 3 \n T: CLIENT TRACKING on \n T: SCARD u \n W: WATCH u");
    server.run_transcript("A: SUNIONSTORE u s t => \n B: SCARD u => \n C: SCARD s => 1 \n T: =>");
    finish_job(&mut server)
        .run_transcript("A: => 2 \n B: => 2 \n T: => >[invalidate [u]] \n W: MULTI \n W: EXEC => nil");
}

#[test]
fn slow_readers_do_not_starve_a_writer() {
    let mut server = create_stalled_server("");
    server.run_transcript("A: SMEMBERS s => \n W: DEL s => \n B: SMEMBERS s =>");
    finish_job(&mut server).run_transcript("W: => 1");
    finish_job(&mut server).run_transcript("B: => []");
}

#[test]
fn transaction_or_flush_waits_for_jobs_and_runs_inline() {
    for (lines, reply) in [
        ("B: MULTI \n B: SADD s b \n B: SCARD s \n B: EXEC =>", "[1 2]"),
        ("B: FLUSHALL ASYNC =>", "OK"),
        ("B: SWAPDB 0 1 =>", "OK"),
    ] {
        finish_job(create_stalled_server("").run_transcript("A: SMEMBERS s =>").run_transcript(lines))
            .run_transcript(&format!("A: => [a] \n B: => {reply}"));
    }
}

#[test]
fn locked_key_expires_after_lock_release() {
    for job in ["SMEMBERS s", "SDIFFSTORE s s t", "SPOP s 0"] {
        let mut server = create_stalled_server("PEXPIRE s 10 \n PEXPIRE t 10");
        server.run_transcript(&format!("A: {job} => \n wait 50 \n B: EXISTS s =>"));
        finish_job(&mut server).run_transcript(if job.contains("STORE") {
            "B: => 1 \n DBSIZE => 1"
        } else {
            "B: => 0 \n DBSIZE => 0"
        });
    }
}

#[test]
fn locked_key_is_not_evicted() {
    let mut server = create_stalled_server("CONFIG SET maxmemory-policy allkeys-lru");
    server.run_transcript("A: SUNIONSTORE s s =>");
    server.send_command("", "CONFIG SET maxmemory 1");
    (0..5).for_each(|_| server.run_iteration());
    server.run_transcript("CONFIG SET maxmemory 0");
    finish_job(&mut server).run_transcript("A: => 1 \n EXISTS s t => 1");
}

#[test]
fn job_completes_after_its_client_is_killed() {
    let mut server = create_stalled_server("");
    server.run_transcript("A: SUNIONSTORE u s t => \n B: SCARD u => \n CLIENT KILL ID $A");
    finish_job(&mut server).run_transcript("B: => 2");
}

#[test]
fn invalidation_is_queued_behind_a_pending_job_reply() {
    let mut server = create_stalled_server("T: HELLO 3 \n T: CLIENT TRACKING on \n T: GET k");
    server.run_transcript("T: SMEMBERS s => \n SET k 1 \n SADD s b => \n T: =>");
    finish_job(&mut server).run_transcript("T: => ~[a], >[invalidate [k]], >[invalidate [s]]");
}

#[test]
fn blocked_blmove_waits_for_the_lock_on_its_destination() {
    let mut server = create_stalled_server("RPUSH to x");
    server.run_transcript("B: BLMOVE from to LEFT LEFT 0 => \n A: COPY to copy => \n RPUSH from y \n B: =>");
    finish_job(&mut server).run_transcript("B: => y \n LINDEX to 0 => y \n LLEN copy => 1");
}

#[test]
fn keys_reply_is_a_snapshot_while_the_table_changes() {
    let mut server = run_transcript("repeat 40000 SET old:{i} v \n SET brief v PX 1");
    server.send_command("A", "KEYS *");
    server.run_iteration();
    server.advance_clock_ms(5);
    for round in 0..4 {
        for number in round * 500..(round + 1) * 500 {
            [
                format!("DEL old:{number}"),
                format!("SET new:{number} v"),
                format!("SET old:{} again", number / 2),
            ]
            .iter()
            .for_each(|command| server.send_command(&format!("W{}", number % 8), command));
        }
        server.run_iteration();
        assert!(round > 0 || server.take_replies("A").is_empty());
    }
    server.run_until_idle();
    let reply = server.take_replies("A").remove(0);
    let expected = (0..40_000).map(|number| format!("old:{number}")).chain(["brief".into()]);
    assert_eq!(reply.get_items().len(), 40_001);
    assert!(reply.get_items().iter().map(Value::to_string).collect::<BTreeSet<_>>() == expected.collect());
}

/// Runs the server, and returns the largest increase of the `INFO` counter `field` in one iteration, and its total.
fn measure_max_increase(server: &mut TestEngine, field: &str) -> (usize, usize) {
    let (mut total, mut max_increase) = (0, 0);
    for _ in 0..3000 {
        server.send_command("info", "INFO stats");
        server.run_iteration();
        for reply in server.take_replies("info") {
            let text = reply.to_string();
            let current_total: usize =
                text.lines().find_map(|line| line.strip_prefix(field)?[1..].parse().ok()).unwrap();
            (max_increase, total) = (max_increase.max(current_total - total), current_total);
        }
    }
    (max_increase, total)
}

#[test]
fn mass_expiry_and_eviction_are_spread_over_iterations() {
    let cases = [
        ("repeat 100000 SET k{i} v PX 5", "expired_keys"),
        ("repeat 100000 HSET h f{i} v \n repeat 100000 HPEXPIRE h 5 FIELDS 1 f{i}", "expired_subkeys"),
        ("repeat 100000 SET k{i} v \n CONFIG SET maxmemory-policy allkeys-lru", "evicted_keys"),
    ];
    for (setup, field) in cases {
        let mut server = run_transcript(setup);
        server.advance_clock_ms(10);
        server.send_command("", if field == "evicted_keys" { "CONFIG SET maxmemory 1" } else { "HLEN h" });
        let (max_increase, total) = measure_max_increase(&mut server, field);
        assert!(
            total == 100_000 && max_increase < 4000,
            "{field}: {max_increase} of {total} in one iteration"
        );
    }
}

#[test]
fn large_publish_fan_out_is_spread_over_iterations() {
    let mut server = TestEngine::default();
    (0..1000).for_each(|number| server.send_command(&number.to_string(), "SUBSCRIBE c"));
    server.run_until_idle();
    let count_recipients = |server: &mut TestEngine| {
        (0..1000).filter(|number| !server.take_replies(&number.to_string()).is_empty()).count()
    };
    count_recipients(&mut server);
    server.send_command("", "PUBLISH c hi");
    (0..2).for_each(|_| server.run_iteration());
    assert_eq!((server.take_replies("").len(), count_recipients(&mut server)), (1, 64));
    server.run_until_idle();
    assert_eq!(count_recipients(&mut server), 1000 - 64);
}

#[test]
fn client_reply_suppresses_deferred_replies() {
    for reply_mode in ["SKIP", "OFF"] {
        let mut server = create_stalled_server("");
        server.run_transcript(&format!("A: CLIENT REPLY {reply_mode} => \n A: SUNIONSTORE u s t =>"));
        finish_job(&mut server).run_transcript(&format!(
            "
            A: =>
            A: CLIENT REPLY ON => OK
            A: SCARD u => 2
            A: CLIENT REPLY {reply_mode} =>
            A: BLPOP l 0 =>
            B: RPUSH l x => 1
            A: =>
            A: CLIENT REPLY ON => OK
            A: LLEN l => 0
            A: CLIENT REPLY {reply_mode} =>
            A: BLPOP l 1 =>
            wait 1001
            A: =>
            A: CLIENT REPLY ON => OK
            "
        ));
    }
}

#[test]
fn pause_is_acknowledged_only_after_running_writes_have_committed() {
    let mut server = create_stalled_server("");
    server.run_transcript("A: SUNIONSTORE u s t => \n P: CLIENT PAUSE 5000 WRITE =>");
    finish_job(&mut server).run_transcript("A: => 2 \n P: => OK \n B: SUNIONSTORE v s t =>");
    assert!(!server.run_job(0));
}

#[test]
fn blocked_pop_is_not_served_during_a_pause() {
    run_transcript(
        "A: BLPOP queue 0 =>
        MULTI
        RPUSH queue x
        CLIENT PAUSE 5000 WRITE
        EXEC
        A: =>
        CLIENT UNPAUSE
        A: => [queue x]",
    );
}

#[test]
fn deferred_blocking_pop_of_a_disconnected_client_pops_nothing() {
    run_transcript(
        "RPUSH queue x \n CLIENT PAUSE 60000 WRITE \n A: BLPOP queue 0 => \n close A \n CLIENT UNPAUSE
        LLEN queue => 1",
    );
    for job in ["B: LRANGE queue 0 -1", "A: SMEMBERS s"] {
        let mut server = create_stalled_server("RPUSH queue x");
        server.run_transcript(&format!("{job} => \n A: BLPOP queue 0 => \n close A"));
        finish_job(&mut server).run_transcript("LLEN queue => 1");
    }
}

#[test]
fn short_jobs_run_while_a_flush_waits_for_a_long_one() {
    let mut server = create_stalled_server("");
    server.run_transcript("A: SMEMBERS s => \n F: FLUSHALL ASYNC => \n B: SMEMBERS t =>");
    assert!(server.run_job(1));
    server.run_transcript("B: => [b] \n A: => \n F: =>");
    // Overlapping jobs cannot postpone the flush indefinitely.
    server.run_transcript("B: SMEMBERS t =>");
    finish_job(&mut server).run_transcript("A: => [a] \n C: SMEMBERS t =>");
    assert_eq!(server.get_info_field("worker_jobs_running"), "1");
    finish_job(&mut server).run_transcript("B: => [b] \n F: => OK");
    finish_job(&mut server).run_transcript("C: => []");
}
