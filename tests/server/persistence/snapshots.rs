//! A snapshot contains the data as of the `BGSAVE` command, regardless of concurrent writes.
//!
//! The test dumps the dataset while the server is idle. It then sends `BGSAVE` with writes pipelined behind it, and
//! keeps writing until the file is complete. A second server loads the file, and must have the dumped dataset.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;

use crate::support::{Client, Dataset, ServerBuilder, ServerProcess};

const DATABASE_COUNT: usize = 3;
/// In each database.
const STRING_COUNT: usize = 12_000;
const COLLECTION_COUNT: usize = 200;
const HUGE_ITEM_COUNT: usize = 20_000;

/// Templates have placeholders in braces: `K` is the number of a string, `C` of a small collection, `I` of an item of a
/// huge collection, and `D` of a database. `N` is any number.
type Templates = &'static [&'static str];

const OVERWRITES: Templates = &[
    "SET s:{K} {N}",
    "SET s:{K} longer-than-it-was-{N}-{N}-{N}-{N}",
    "APPEND s:{K} {N}",
    "MSET s:{K} a s:{K} b new:{N} c",
    "DEL s:{K}",
    "UNLINK list:{C} s:{K}",
    "RPUSH list:{C} {N}",
    "LPOP list:{C}",
    "SADD set:{C} {N}",
    "SPOP set:{C}",
    "HSET hash:{C} f{D} {N}",
    "ZINCRBY zset:{C} 1 m{D}",
    "XADD stream:{C} * f {N}",
    "SELECT {D}",
];
const MOVES: Templates = &[
    "RENAME s:{K} s:{K}",
    "RENAME s:{K} new:{N}",
    "RENAME hash:{C} hash:{C}",
    "MOVE s:{K} {D}",
    "COPY s:{K} s:{K} DB {D} REPLACE",
    "LMOVE list:{C} list:{C} LEFT RIGHT",
    "SMOVE set:{C} set:{C} a",
    "DEL s:{K}",
    "SELECT {D}",
];
const TTL_CHANGES: Templates = &[
    "PEXPIRE s:{K} 1",
    "EXPIRE s:{K} 9{K}000",
    "PERSIST s:{K}",
    "GETEX s:{K} PX 2",
    "SET s:{K} {N} EX 9{K}000",
    "HPEXPIRE hash:{C} 1 FIELDS 1 f{D}",
    "HEXPIRE hash:{C} 9{K}000 FIELDS 1 f{D}",
    "HPERSIST hash:{C} FIELDS 1 f{D}",
    "HPEXPIRE huge:hash 1 FIELDS 1 f{I}",
    "SELECT {D}",
];
const HUGE_VALUES: Templates = &[
    "SETRANGE huge:string {I} {N}",
    "LSET huge:list {I} {N}",
    "LPOP huge:list",
    "SREM huge:set m{I}",
    "SADD huge:set {N}",
    "HSET huge:hash f{I} {N}",
    "ZADD huge:zset {N} m{I}",
    "XADD huge:stream * f {N}",
    "XREADGROUP GROUP g c COUNT 2 STREAMS huge:stream >",
    "SET s:{K} {N}",
];
const SLOW_JOBS: Templates = &[
    "SUNIONSTORE huge:set huge:set set:{C}",
    "SDIFFSTORE huge:set huge:set set:{C}",
    "ZREMRANGEBYRANK huge:zset 0 2000",
    "COPY huge:hash s:{D} REPLACE",
    "RENAME huge:list new:{N}",
    "UNLINK huge:stream",
    "SMEMBERS huge:set",
];
const INSERTIONS: Templates =
    &["MSET new:{N} a new:{N} b new:{N} c new:{N} d new:{N} e new:{N} f", "SET s:{K} {N}"];
const DELETIONS: Templates =
    &["DEL s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K} s:{K}"];

struct Workload {
    /// One list for each client. The first client also sends `BGSAVE`.
    clients: &'static [Templates],
    /// Each of these is inserted once among the first client's initial writes.
    database_commands: Templates,
}

fn render_template(template: &str, rng: &mut Rng) -> String {
    let expand_part = |part: &str| match part {
        "K" => rng.usize(..STRING_COUNT).to_string(),
        "C" => rng.usize(..COLLECTION_COUNT).to_string(),
        "I" => rng.usize(..HUGE_ITEM_COUNT).to_string(),
        "D" => rng.usize(..DATABASE_COUNT).to_string(),
        "N" => rng.u32(..).to_string(),
        text => text.to_owned(),
    };
    template.split(['{', '}']).map(expand_part).collect()
}

fn generate_commands(templates: Templates, count: usize, rng: &mut Rng) -> Vec<String> {
    (0..count).map(|_| render_template(rng.choice(templates).unwrap(), rng)).collect()
}

fn populate_server(client: &mut Client) {
    let mut commands = vec!["FLUSHALL".to_owned()];
    for database in (0..DATABASE_COUNT).rev() {
        commands.push(format!("SELECT {database}"));
        let get_ttl_option = |n| if n % 3 == 0 { "EX 9999" } else { "" };
        commands.extend((0..STRING_COUNT).map(|n| format!("SET s:{n} {database}:{n} {}", get_ttl_option(n))));
        commands.extend((0..COLLECTION_COUNT).flat_map(|n| {
            [
                format!("RPUSH list:{n} a b {n}"),
                format!("SADD set:{n} a m{n} other{n}"),
                format!("HSET hash:{n} f0 {n} f1 b"),
                format!("HEXPIRE hash:{n} 9999 FIELDS 1 f{}", n % 3),
                format!("ZADD zset:{n} {n} m0 1 m1"),
                format!("XADD stream:{n} * f {n}"),
            ]
        }));
    }
    let insert_templates = [
        "RPUSH huge:list #",
        "SADD huge:set m#",
        "HSET huge:hash f# #",
        "ZADD huge:zset # m#",
        "XADD huge:stream * f #",
    ];
    commands.extend(
        insert_templates
            .iter()
            .flat_map(|template| (0..HUGE_ITEM_COUNT).map(|n| template.replace('#', &n.to_string()))),
    );
    commands.extend(["SETRANGE huge:string 2000000 end", "XGROUP CREATE huge:stream g 0"].map(String::from));
    assert_eq!(client.run_commands(commands).iter().find(|reply| reply.starts_with('-')), None);
}

/// Many of the writes fail because their keys have been deleted, but enough succeed.
fn save_under_workload(server: &ServerProcess, workload: &Workload, rng: &mut Rng) {
    let (mut first, is_finished) = (server.connect(), &AtomicBool::new(false));
    let mut initial_writes = generate_commands(workload.clients[0], 2000, rng);
    workload
        .database_commands
        .iter()
        .for_each(|template| initial_writes.insert(rng.usize(..400), render_template(template, rng)));
    first.write_bytes(format!("BGSAVE\r\n{}\r\n", initial_writes.join("\r\n")).as_bytes());
    assert_eq!(first.read_reply(), "+Background saving started");
    thread::scope(|scope| {
        for templates in &workload.clients[1..] {
            let (mut client, mut rng) = (server.connect(), rng.fork());
            scope.spawn(move || {
                while !is_finished.load(Relaxed) {
                    client.run_commands(generate_commands(templates, 10, &mut rng));
                }
            });
        }
        // The other clients must stop even if this one panics.
        let first_client_thread = scope.spawn(|| {
            initial_writes.iter().for_each(|_| drop(first.read_reply()));
            while first.get_info_field("rdb_bgsave_in_progress") == "1" {
                first.run_commands(generate_commands(workload.clients[0], 500, rng));
            }
            first.get_info_field("rdb_last_bgsave_status")
        });
        let status = first_client_thread.join();
        is_finished.store(true, Relaxed);
        assert_eq!(status.unwrap(), "ok");
    });
}

fn assert_snapshots_are_consistent(workload: &Workload) {
    let builder = ServerBuilder::new().with_arguments(&["--save", ""]);
    let (server, mut rng) = (builder.start(), Rng::with_seed(1));
    populate_server(&mut server.connect());
    // The second snapshot finds entries that the first has marked, moved, or never visited.
    for round in 1..=2 {
        let expected = Dataset::read_from(server.connect());
        save_under_workload(&server, workload, &mut rng);
        let dump_builder = ServerBuilder::new().with_arguments(&["--appendonly", "no"]);
        fs::copy(builder.get_path("dump.rdb"), dump_builder.get_path("dump.rdb")).unwrap();
        Dataset::read_from(dump_builder.start().connect())
            .assert_equals(&expected, &format!("snapshot {round}"));
        // Lets keys with a TTL of 1 or 2 ms expire before the next dump of the dataset.
        thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn snapshot_is_consistent_under_overwrites_and_deletions() {
    assert_snapshots_are_consistent(&Workload { clients: &[OVERWRITES, OVERWRITES], database_commands: &[] });
}

#[test]
fn snapshot_is_consistent_under_key_moves_and_swapdb() {
    assert_snapshots_are_consistent(&Workload {
        clients: &[MOVES, OVERWRITES],
        database_commands: &["SWAPDB 0 2", "SWAPDB 1 5", "SWAPDB 0 1"],
    });
}

#[test]
fn snapshot_is_consistent_under_flushes() {
    let database_commands = &["FLUSHDB", "SWAPDB 0 2", "FLUSHDB ASYNC"];
    assert_snapshots_are_consistent(&Workload { clients: &[OVERWRITES, MOVES], database_commands });
}

#[test]
fn snapshot_is_consistent_under_ttl_changes_and_expiry() {
    assert_snapshots_are_consistent(&Workload { clients: &[TTL_CHANGES, MOVES], database_commands: &[] });
}

#[test]
fn snapshot_is_consistent_under_writes_to_huge_values() {
    assert_snapshots_are_consistent(&Workload {
        clients: &[HUGE_VALUES, SLOW_JOBS, OVERWRITES],
        database_commands: &[],
    });
}

#[test]
fn snapshot_is_consistent_under_transactions_on_huge_values() {
    const TRANSACTIONS: Templates = &[
        "MULTI",
        "EXEC",
        "LPOP huge:list",
        "HDEL huge:hash f{I}",
        "SORT set:{C} ALPHA GET s:* STORE huge:zset",
    ];
    assert_snapshots_are_consistent(&Workload {
        clients: &[OVERWRITES, TRANSACTIONS, SLOW_JOBS],
        database_commands: &[],
    });
}

#[test]
fn snapshot_is_consistent_while_the_table_grows() {
    assert_snapshots_are_consistent(&Workload { clients: &[INSERTIONS, INSERTIONS], database_commands: &[] });
}

#[test]
fn snapshot_is_consistent_while_the_table_shrinks() {
    assert_snapshots_are_consistent(&Workload {
        clients: &[DELETIONS, DELETIONS, MOVES],
        database_commands: &[],
    });
}
