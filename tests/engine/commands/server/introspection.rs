//! `COMMAND`, the command statistics and the generated command reference.

use std::{env, fs};

use crate::support::run_transcript;

#[test]
fn counts_are_exact_although_timing_is_sampled() {
    let mut server = run_transcript(
        "repeat 1000 SET k{i} v \n GET none \n GET k1 \n INCR k1 => -ERR... \n GET => -ERR...",
    );
    assert!(server.get_info_field("cmdstat_set").starts_with("calls=1000,"));
    assert!(server.get_info_field("cmdstat_get").ends_with("rejected_calls=1,failed_calls=0"));
    assert!(server.get_info_field("cmdstat_incr").ends_with("rejected_calls=0,failed_calls=1"));
    assert!(server.get_info_field("latency_percentiles_usec_set").starts_with("p50=0.000,p99="));
    assert_eq!(
        [server.get_info_field("keyspace_hits"), server.get_info_field("keyspace_misses")],
        ["1", "1"]
    );
    assert_eq!(server.get_info_field("errorstat_ERR"), "count=2");
    server.run_transcript(
        "
        LATENCY HISTOGRAM set nope => [set [calls 1000 histogram_usec [1 1000]]]
        CONFIG RESETSTAT
        LATENCY HISTOGRAM set => []
    ",
    );
}

#[test]
fn command_introspection_describes_commands() {
    let mut server = run_transcript("
        COMMAND INFO get nope => [[get 2 [readonly fast] 1 1 1 [@read @string @fast] [] [] []] nil]
        COMMAND GETKEYS MSET a 1 b 2 => [a b]
        COMMAND GETKEYS SINTERCARD 2 a b LIMIT 1 => [a b]
        COMMAND GETKEYS EVAL 'return 1' 0 => []
        MODULE LIST => []
        COMMAND GETKEYS PING => -ERR The command has no key arguments
        COMMAND LIST FILTERBY PATTERN config|g* => [config|get]
        COMMAND DOCS get => [get [summary Returns a string. group string arguments [[name key type string flags []]]]]
        OBJECT HELP => [OBJECT <subcommand>...
    ");
    let count = server.run_command("", "COMMAND").get_items().len();
    assert_eq!(server.run_command("", "COMMAND DOCS").get_items().len(), 2 * count);
}

#[test]
fn no_request_with_valid_arity_panics() {
    let candidates = [
        "k",
        "s",
        "0",
        "1",
        "2",
        "-1",
        "",
        "9223372036854775807",
        "-9223372036854775808",
        "inf",
        "nx",
        "count",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for command in
        ringside::engine::load_command_table().list_all().filter(|command| command.name != "shutdown")
    {
        // A new engine, since a command may pause it or make it a replica.
        let mut server = run_transcript("SET k 1 \n SADD s 1 2");
        for _ in 0..200 {
            let extra = if command.arity < 0 { rng.usize(..5) } else { 0 };
            let count = command.arity.unsigned_abs() as usize + extra - command.name_arg_count;
            let arguments = (0..count).map(|_| *rng.choice(&candidates).unwrap());
            server.send_args("random", command.full_name.split('|').chain(arguments));
        }
        server.run_transcript("close random");
    }
}

#[test]
fn command_reference_matches_the_declarations() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/commands.md");
    if env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, ringside::engine::generate_command_reference()).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == ringside::engine::generate_command_reference(),
        "run again with UPDATE_DOCS=1"
    );
}
