//! `kill -9` at any time loses no write that was acknowledged or that a client read, and leaves no partial transaction.
//!
//! Each workload is a client that runs numbered steps in its own database. Its keys show how many steps have been
//! applied, and whether each was applied completely, once, and in order. After a restart that number must be between
//! the number of acknowledged steps and the number of sent steps.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};
use std::{fs, thread};

use fastrand::Rng;

use crate::support::{
    Client, ServerBuilder, ServerProcess, declare_backend_tests, encode_command, run_on_backend,
};

/// For each of 12 configurations.
const KILL_COUNT: u64 = 25;
/// Enough keys that a snapshot takes long enough to be interrupted.
const FILLER_KEY_COUNT: usize = 20_000;

struct Workload {
    name: &'static str,
    /// The commands of a step. The first step is number 1.
    build_step: fn(u64) -> Vec<String>,
    reply_line_count: usize,
    max_pipeline: u64,
    /// Checks that the keys are consistent, and returns the number of applied steps.
    audit: fn(&mut Client) -> u64,
}

const WORKLOADS: [Workload; 5] = [
    Workload {
        name: "appends",
        build_step: |n| vec![format!("RPUSH list {n}")],
        reply_line_count: 1,
        max_pipeline: 64,
        audit: audit_list,
    },
    Workload {
        name: "new keys",
        build_step: |n| vec![format!("SET {n} v EX 9999")],
        reply_line_count: 1,
        max_pipeline: 32,
        audit: audit_keys,
    },
    Workload {
        name: "transactions",
        build_step: build_transaction,
        reply_line_count: 11,
        max_pipeline: 16,
        audit: audit_transactions,
    },
    Workload {
        name: "large values",
        build_step: |n| vec![format!("SET large {}", build_large_value(n))],
        reply_line_count: 1,
        max_pipeline: 2,
        audit: audit_large_value,
    },
    Workload {
        name: "slow jobs",
        build_step: build_add_or_union,
        reply_line_count: 1,
        max_pipeline: 8,
        audit: audit_union,
    },
];

/// Returns the integer reply to `command`, or zero for a missing key.
fn get_number(client: &mut Client, command: &str) -> u64 {
    let reply = client.run_command(command);
    if reply == "$-1" { 0 } else { reply.trim_start_matches(':').parse().expect(&reply) }
}

fn audit_list(client: &mut Client) -> u64 {
    let (len, items) = (get_number(client, "LLEN list"), client.run_command("LRANGE list 0 -1"));
    assert!(
        items.split_whitespace().map(|item| item.parse::<u64>().unwrap()).eq(1..=len),
        "the list is out of order"
    );
    len
}

fn audit_keys(client: &mut Client) -> u64 {
    let count = get_number(client, "DBSIZE");
    assert_eq!(get_number(client, &format!("EXISTS {count}")), count.min(1));
    assert_eq!(get_number(client, &format!("EXISTS {}", count + 1)), 0);
    count
}

fn build_transaction(n: u64) -> Vec<String> {
    let (set, add) = (format!("SET latest {n}"), format!("HINCRBY totals sum {n}"));
    ["MULTI", "INCR first", &set, &add, "INCR last", "EXEC"].map(String::from).into()
}

fn audit_transactions(client: &mut Client) -> u64 {
    let [first, latest, sum, last] =
        ["GET first", "GET latest", "HGET totals sum", "GET last"].map(|command| get_number(client, command));
    assert_eq!(
        (latest, sum, last),
        (first, first * (first + 1) / 2, first),
        "a transaction was partially applied"
    );
    first
}

fn build_large_value(n: u64) -> String {
    format!("{n:010}").repeat(1000 << (n % 6))
}

fn audit_large_value(client: &mut Client) -> u64 {
    let value = client.run_command("GET large");
    let steps = value.get(..10).map_or(0, |digits| digits.parse().unwrap());
    assert!(steps == 0 || value == build_large_value(steps), "a large value is corrupt");
    steps
}

/// A union that is logged out of order with an `SADD` would replay to a different size.
fn build_add_or_union(n: u64) -> Vec<String> {
    vec![if n % 2 == 1 { format!("SADD source m{n}") } else { "SUNIONSTORE union source union".into() }]
}

fn audit_union(client: &mut Client) -> u64 {
    let [source, union] = ["SCARD source", "SCARD union"].map(|command| get_number(client, command));
    assert!(source == union || source == union + 1, "{source} members have a union of {union}");
    source + union
}

impl Workload {
    /// Runs steps until the server dies. Returns the valid range for the number of applied steps.
    fn run_until_disconnect(
        &self,
        port: u16,
        database: usize,
        applied_steps: u64,
        mut rng: Rng,
    ) -> RangeInclusive<u64> {
        let (mut acknowledged, mut sent) = (applied_steps, applied_steps);
        let mut run_steps = || -> io::Result<()> {
            let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            socket.set_nodelay(true)?;
            let mut replies = BufReader::new(socket.try_clone()?);
            socket.write_all(format!("SELECT {database}\r\n").as_bytes())?;
            skip_lines(&mut replies, 1)?;
            loop {
                sent += rng.u64(1..=self.max_pipeline);
                let commands = (acknowledged + 1..=sent).flat_map(self.build_step);
                let encode_command = |command: String| {
                    encode_command(&command.split(' ').map(str::as_bytes).collect::<Vec<_>>())
                };
                socket.write_all(&commands.map(encode_command).collect::<Vec<_>>().concat())?;
                while acknowledged < sent {
                    skip_lines(&mut replies, self.reply_line_count)?;
                    acknowledged += 1;
                }
                // This keeps the data small, and leaves the server some time for its snapshots.
                thread::sleep(Duration::from_micros(rng.u64(..1000)));
            }
        };
        run_steps().unwrap_err();
        acknowledged..=sent
    }
}

/// Reads the length of the first workload's list until the server dies. Returns the last value read.
fn read_until_disconnect(port: u16) -> u64 {
    let mut length = 0;
    let mut read_lengths = || -> io::Result<()> {
        let mut socket = BufReader::new(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?);
        loop {
            socket.get_mut().write_all(b"LLEN list\r\n")?;
            length =
                socket.by_ref().lines().next().ok_or(io::ErrorKind::UnexpectedEof)??[1..].parse().unwrap();
        }
    };
    read_lengths().unwrap_err();
    length
}

fn skip_lines(replies: &mut impl BufRead, count: usize) -> io::Result<()> {
    for line in (0..count).map(|_| replies.lines().next()) {
        let line = line.ok_or(io::ErrorKind::UnexpectedEof)??;
        assert!(!line.starts_with('-'), "{line}");
    }
    Ok(())
}

fn audit_all(server: &ServerProcess) -> [u64; WORKLOADS.len()] {
    let mut client = server.connect();
    client.run_command(&format!("SELECT {}", WORKLOADS.len()));
    assert_eq!(client.run_command("DBSIZE"), format!(":{FILLER_KEY_COUNT}"));
    std::array::from_fn(|database| {
        client.run_command(&format!("SELECT {database}"));
        (WORKLOADS[database].audit)(&mut client)
    })
}

fn sleep_randomly(rng: &mut Rng, max: Duration) {
    thread::sleep(max.mul_f64(rng.f64()));
}

/// Runs the workloads and up to two snapshots, and kills the server during them.
fn run_and_kill(
    server: ServerProcess,
    port: u16,
    applied_steps: [u64; WORKLOADS.len()],
    rng: &mut Rng,
) -> [RangeInclusive<u64>; WORKLOADS.len()] {
    thread::scope(|scope| {
        let threads = std::array::from_fn(|database| {
            let rng = rng.fork();
            scope.spawn(move || {
                WORKLOADS[database].run_until_disconnect(port, database, applied_steps[database], rng)
            })
        });
        let reader = scope.spawn(move || read_until_disconnect(port));
        let mut operator = server.connect();
        for _ in 0..rng.u8(..3) {
            sleep_randomly(rng, Duration::from_millis(20));
            operator.run_command(rng.choice(["BGREWRITEAOF", "BGREWRITEAOF", "BGSAVE"]).unwrap());
        }
        let max_ms = rng.choice([2, 10, 60]).unwrap();
        sleep_randomly(rng, Duration::from_millis(max_ms));
        drop(server);
        let mut allowed = threads.map(|workload| workload.join().unwrap());
        allowed[0] = reader.join().unwrap().max(*allowed[0].start())..=*allowed[0].end();
        allowed
    })
}

fn check_repeated_crashes(builder: &ServerBuilder, rng: &mut Rng) {
    let mut server = builder.start();
    let filler = (0..FILLER_KEY_COUNT).map(|n| format!("SET filler:{n} {n}"));
    server.connect().run_commands(
        [format!("SELECT {}", WORKLOADS.len())].into_iter().chain(filler).chain(["SAVE".into()]),
    );
    let (mut applied_steps, mut startup_duration) = ([0; WORKLOADS.len()], Duration::ZERO);
    for kill in
        1..=std::env::var("KILLS").map_or(KILL_COUNT, |count| count.parse().expect("KILLS is a number"))
    {
        let allowed = run_and_kill(server, builder.port, applied_steps, rng);
        if kill % 4 == 0 {
            let _interrupted_server = builder.spawn();
            sleep_randomly(rng, startup_duration);
        }
        let start_time = Instant::now();
        server = builder.start();
        startup_duration = start_time.elapsed();
        applied_steps = audit_all(&server);
        for ((workload, applied_steps), allowed) in WORKLOADS.iter().zip(applied_steps).zip(allowed) {
            assert!(
                allowed.contains(&applied_steps),
                "kill {kill}: {} has {applied_steps} steps, not {allowed:?}",
                workload.name
            );
        }
    }
    assert!(!applied_steps.contains(&0), "a workload never ran: {applied_steps:?}");

    // The last completed dump must be valid, and a point-in-time snapshot.
    let dump_builder = ServerBuilder::new();
    fs::copy(builder.get_path("dump.rdb"), dump_builder.get_path("dump.rdb")).unwrap();
    assert!(
        audit_all(&dump_builder.start())
            .iter()
            .zip(applied_steps)
            .all(|(saved, applied_steps)| *saved <= applied_steps)
    );
}

/// `SEED=7 cargo test crashes` uses other random choices, and `KILLS=100` more kills.
fn check_crash_recovery(backend: &str, policy: &str, seed: u64) {
    let seed =
        seed + 3 * std::env::var("SEED").map_or(0, |seed| seed.parse::<u64>().expect("SEED is a number"));
    let rng = std::cell::RefCell::new(Rng::with_seed(seed));
    run_on_backend(backend, |builder| {
        let settings =
            ["--appendfsync", policy, "--worker-threshold-us", "0", "--auto-aof-rewrite-min-size", "4mb"];
        check_repeated_crashes(&builder.with_arguments(&settings), &mut rng.borrow_mut());
    });
}

fn acknowledged_writes_survive_crashes_with_appendfsync_always(backend: &str) {
    check_crash_recovery(backend, "always", 0);
}

fn acknowledged_writes_survive_crashes_with_appendfsync_everysec(backend: &str) {
    check_crash_recovery(backend, "everysec", 1);
}

fn acknowledged_writes_survive_crashes_with_appendfsync_no(backend: &str) {
    check_crash_recovery(backend, "no", 2);
}

declare_backend_tests!(
    acknowledged_writes_survive_crashes_with_appendfsync_always,
    acknowledged_writes_survive_crashes_with_appendfsync_everysec,
    acknowledged_writes_survive_crashes_with_appendfsync_no,
);
