//! Generates inputs of inline commands, one per line, from the command declarations.

use std::cell::RefCell;

use fastrand::Rng;
use ringside::command_api::RegisteredCommand;
use ringside::resp::Batch;
use ringside::text::{quote_arg, split_args};

use crate::choose_token;
use crate::requests::{Args, EXTREME_VALUES, RequestGenerator};
use crate::support::TestEngine;
use crate::support::dataset::append_to_aof;

/// Lines that the declarations cannot generate: keywords that only a handler knows, and the harness's directives.
const SPECIAL_LINES: &str = r##"wait 60
    wait 1000
    switch
    close
    stall
    MULTI
    EXEC
    HELLO 3
    CLIENT TRACKING on
    CLIENT TRACKING on BCAST PREFIX s
    CONFIG SET worker-threshold-us 0
    CONFIG SET stream-node-max-entries 1
    CONFIG SET notify-keyspace-events KEAmn
    CONFIG SET maxmemory 1 maxmemory-policy allkeys-lfu
    CONFIG SET slowlog-log-slower-than 0 latency-monitor-threshold 1
    PSUBSCRIBE *
    ACL SETUSER default -@all +@read +acl +select|0 resetkeys %R~s* "(+set ~l*)" &a*
    ACL SETUSER 0 on >0 +@all ~*:0
    REPLCONF listening-port 1 capa eof capa psync2
    REPLCONF ACK 1 FACK 1
    FUNCTION LOAD "#!lua name=0\nredis.register_function('0', function(k, a) return redis.call('INCR', k[1]) end)"
    EVAL "#!lua flags=no-writes\nredis.setresp(3) return {map={a=redis.call('HGETALL', KEYS[1])}}" 1 hash:0
    EVAL "return {err=ARGV[1]}" 0 "a\r\nb""##;

thread_local! {
    static REQUESTS: RefCell<RequestGenerator> =
        RefCell::new(RequestGenerator::with_filter(&mut TestEngine::default(), 0, |command| command.children.is_empty()));
}

pub fn parse_lines(text: &[u8]) -> Vec<Args> {
    text.split(|&byte| byte == b'\n').filter_map(split_args).filter(|args| !args.is_empty()).collect()
}

fn generate_request(rng: &mut Rng, is_selected: fn(&RegisteredCommand) -> bool) -> Args {
    REQUESTS.with_borrow_mut(|requests| {
        requests.rng = rng.fork();
        requests.generate_request(is_selected).1
    })
}

fn generate_line(rng: &mut Rng) -> Args {
    match rng.u8(..10) {
        0 | 1 => rng.choice(parse_lines(SPECIAL_LINES.as_bytes())).expect("SPECIAL_LINES is not empty"),
        2 => {
            let call = ["EVAL", "return redis.pcall(unpack(ARGV))", "0"].map(Vec::from);
            [call.to_vec(), generate_request(rng, |_| true)].concat()
        }
        3 | 4 => generate_request(rng, |command| !command.is_on_data()),
        _ => generate_request(rng, RegisteredCommand::is_on_data),
    }
}

/// Adds a line, removes a line, or replaces an argument with an extreme value.
pub fn mutate_transcript(rng: &mut Rng, text: &[u8]) -> Vec<u8> {
    let mut lines = parse_lines(text);
    if lines.is_empty() || rng.bool() {
        lines.insert(rng.usize(..=lines.len()), generate_line(rng));
    } else {
        let line = rng.usize(..lines.len());
        match rng.usize(..lines[line].len()) {
            0 => drop(lines.remove(line)),
            arg_index if rng.u8(..8) == 0 => lines[line][arg_index] = vec![b'x'; rng.usize(..300)],
            arg_index => lines[line][arg_index] = choose_token(rng, EXTREME_VALUES).into(),
        }
    }
    let format_line = |args: &Args| args.iter().map(quote_arg).collect::<Vec<_>>().join(" ") + "\n";
    lines.iter().map(format_line).collect::<String>().into_bytes()
}

/// A few data commands, encoded as arrays of bulk strings.
pub fn generate_encoded_requests(rng: &mut Rng) -> Vec<u8> {
    let (mut batch, mut bytes, is_transaction) = (Batch::default(), Vec::new(), rng.bool());
    batch.push_args(is_transaction.then_some("MULTI"));
    (0..rng.u8(1..4)).for_each(|_| batch.push_args(generate_request(rng, RegisteredCommand::is_on_data)));
    batch.push_args(is_transaction.then_some("EXEC"));
    append_to_aof(&mut bytes, &batch);
    bytes
}
