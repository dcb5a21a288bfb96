//! Runs a transcript of two clients against the engine, in virtual time. Every reply must be well formed, and the AOF
//! must replay to the same data. Besides commands, a line may be `wait MS`, `switch` to the other client, `close`, or
//! `stall` to stop or start the workers.
#![no_main]

use ringside::engine::load_command_table;
use ringside::text::parse_integer;
use ringside::transport::DisconnectReason;
use ringside_fuzz::POPULATE_TRANSCRIPT;
use ringside_fuzz::support::dataset::{append_to_aof, dump_dataset, restart_from_aof};
use ringside_fuzz::support::{TestEngine, run_transcript};
use ringside_fuzz::transcripts::{mutate_transcript, parse_lines};

/// These keep one input within the fuzzer's limits on time and memory.
const LIMITS: &str = "CONFIG SET proto-max-bulk-len 1mb lua-memory-limit 16mb busy-reply-threshold 1";

/// Whether the request changes those limits, names a file, or validly asks for a reply of millions of members.
fn is_out_of_bounds(args: &[Vec<u8>]) -> bool {
    let has_substring =
        |part: &str| args.iter().any(|arg| String::from_utf8_lossy(arg).to_lowercase().contains(part));
    let is_large_count = |arg: &Vec<u8>| matches!(parse_integer(arg), Some(-16_777_216..-10_000));
    ["proto-max", "lua-", "busy-", "tls-"].into_iter().any(has_substring)
        || has_substring("rand") && args.iter().any(is_large_count)
}

/// Whether another client can still read all data after the request.
fn leaves_data_readable(args: &[Vec<u8>]) -> bool {
    let is_harmless = |arg: &Vec<u8>| arg == b"worker-threshold-us" || arg == b"TRACKING";
    let is_server_command =
        |name| ["acl", "client", "config", "failover", "replicaof", "slaveof"].contains(&name);
    load_command_table().find_command(&args[0]).is_none_or(|command| !is_server_command(command.name))
        || args.len() <= 4 && args.iter().skip(1).take(2).any(is_harmless)
}

fn check_aof_replay(server: &mut TestEngine, is_readable: bool) {
    let mut aof = Vec::new();
    append_to_aof(&mut aof, &server.engine.take_effects());
    let mut replayed = restart_from_aof(&aof, server.get_elapsed_ms());
    if is_readable {
        let (expected, actual) = (dump_dataset(server), dump_dataset(&mut replayed));
        let differences: Vec<_> = expected.symmetric_difference(&actual).collect();
        assert!(differences.is_empty(), "{differences:#?}");
    }
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let (mut server, mut names, lines) = (run_transcript(LIMITS), ["A", "B"], parse_lines(text));
    server.engine.take_effects();
    server.run_transcript(POPULATE_TRANSCRIPT).interrupt_with("SHUTDOWN NOSAVE");
    for args in lines.iter().filter(|args| !is_out_of_bounds(args)) {
        match &args.iter().map(Vec::as_slice).collect::<Vec<_>>()[..] {
            [b"wait", ms] => {
                server.advance_clock_ms(parse_integer(ms).map_or(0, |ms| ms.unsigned_abs() % 100_000))
            }
            [b"switch"] => names.reverse(),
            [b"stall"] => server.are_workers_stalled ^= true,
            [b"close"] => {
                server.disconnect_client(names[0], DisconnectReason::EndOfStream);
                server.release_name(names[0]);
            }
            _ => server.send_args(names[0], args),
        }
        server.tick_ns.set(10_000);
        server.run_until_idle();
        if server.has_stopped || server.get_socket("").is_closed || !server.take_replies("").is_empty() {
            return;
        }
    }
    server.are_workers_stalled = false;
    server.run_until_idle();
    server.tick_ns.set(0);
    server.run_until_idle();
    if !server.has_stopped {
        names.into_iter().for_each(|name| drop(server.take_replies(name)));
        check_aof_replay(&mut server, lines.iter().all(|args| leaves_data_readable(args)));
    }
});

ringside_fuzz::mutator!(2, mutate_transcript);
