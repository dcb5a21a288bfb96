//! Runs every command with an extreme value at each argument position. This build checks arithmetic for overflow.

use super::requests::{EXTREME_VALUES, POPULATE_TRANSCRIPT, RequestGenerator};
use crate::support::{TestEngine, get_seed_count, run_transcript};
use ringside::command_api::flags::BLOCKING;

/// These close the connection, or validly send no reply.
const NO_REPLY_COMMANDS: [&str; 7] =
    ["shutdown", "sync", "psync", "replconf", "client|reply", "client|kill", "quit"];

fn create_populated_server() -> TestEngine {
    let mut server = run_transcript("CONFIG SET proto-max-bulk-len 1mb");
    server.run_transcript(POPULATE_TRANSCRIPT);
    server
}

#[test]
fn extreme_argument_gets_a_reply_or_blocks() {
    let mut requests =
        RequestGenerator::with_filter(&mut TestEngine::default(), 0, |command| command.children.is_empty());
    let commands =
        ringside::engine::load_command_table().list_all().filter(|command| command.children.is_empty());
    for command in commands.filter(|command| !NO_REPLY_COMMANDS.contains(&command.full_name)) {
        for _ in 0..get_seed_count(1) {
            let args = requests.generate_request(|other| other.id == command.id).1;
            for index in command.name_arg_count..args.len() {
                let mut server = create_populated_server();
                for (client, extreme) in EXTREME_VALUES.split_whitespace().enumerate() {
                    let (name, mut args) = (client.to_string(), args.clone());
                    args[index] = extreme.into();
                    server.send_args(&name, &args);
                    server.run_for_ms(1);
                    let (replies, may_wait) = (
                        server.take_replies(&name),
                        command.has_flag(BLOCKING) || command.name.starts_with("wait"),
                    );
                    assert!(
                        !replies.is_empty() || may_wait,
                        "{} with {extreme} at {index}",
                        command.full_name
                    );
                    if !command.is_cacheable() && !replies.iter().any(|reply| reply.is_error()) {
                        server.run_for_ms(1000);
                        server = create_populated_server();
                    }
                }
            }
        }
    }
}
