//! The scenarios: heavy commands, and the data that they need.

use std::thread;
use std::time::{Duration, SystemTime};

use ringside_resp::{Value, encode_command};

use super::connection::BlockingConnection;
use crate::protocol::get_text;
use crate::run::template::{PlaceholderSettings, Template};

pub struct Scenario {
    pub name: &'static str,
    pub title: &'static str,
    pub fill_steps: &'static [Step],
    pub churn_steps: &'static [Step],
    /// Only the last step is timed.
    pub heavy_steps: &'static [Step],
    /// The server must be refilled for each run.
    pub is_destructive: bool,
}

/// Each `u64` is an item count, in thousandths of `--items`. `{n}` is the item's index in twelve digits, and
/// `{last}` is the highest index.
pub enum Step {
    Command(&'static str, u64),
    /// A command name and one item's arguments. Sends one command for each item.
    CommandPerItem(&'static str, &'static str, u64),
    /// A command prefix and one item's arguments. Sends `ITEMS_PER_BATCH` items in each command.
    VariadicCommand(&'static str, &'static str, u64),
    /// Writes keys that all expire at the same time, shortly after the last is written.
    ExpiringKeys(u64),
    /// Waits until the keys of `ExpiringKeys` have been deleted.
    WaitForExpiry,
    /// `SET` of one string, of 256 MiB for five million items.
    HugeString,
    /// Overwrites the keys at random until a snapshot has been written.
    Snapshot,
}

use Step::{Command, CommandPerItem, ExpiringKeys, HugeString, Snapshot, VariadicCommand, WaitForExpiry};

const FILL_SET: Step = VariadicCommand("SADD big", "item{n}", 1000);
const FILL_KEYS: Step = VariadicCommand("MSET", "key:{n} value", 1000);
const SET_CHURN: &[Step] =
    &[VariadicCommand("SREM big", "item{n}", 50), VariadicCommand("SADD big", "other{n}", 50)];

const fn define_repeatable(
    name: &'static str,
    title: &'static str,
    fill_steps: &'static [Step],
    heavy_steps: &'static [Step],
) -> Scenario {
    Scenario { name, title, fill_steps, churn_steps: &[], heavy_steps, is_destructive: false }
}

const fn define_destructive(
    name: &'static str,
    title: &'static str,
    fill_steps: &'static [Step],
    heavy_steps: &'static [Step],
) -> Scenario {
    Scenario { is_destructive: true, ..define_repeatable(name, title, fill_steps, heavy_steps) }
}

pub const SCENARIOS: &[Scenario] = &[
    Scenario {
        churn_steps: SET_CHURN,
        ..define_destructive("del", "DEL of a set", &[FILL_SET], &[Command("DEL big", 0)])
    },
    Scenario {
        churn_steps: SET_CHURN,
        ..define_destructive("unlink", "UNLINK of a set", &[FILL_SET], &[Command("UNLINK big", 0)])
    },
    define_destructive("flushall", "FLUSHALL SYNC", &[FILL_KEYS], &[Command("FLUSHALL SYNC", 0)]),
    define_destructive("growth", "Growing from empty", &[], &[CommandPerItem("SET", "key:{n} value", 1000)]),
    define_destructive("expiry", "Two fifths expire at once", &[ExpiringKeys(400)], &[WaitForExpiry]),
    define_repeatable("smembers", "SMEMBERS", &[FILL_SET], &[Command("SMEMBERS big", 0)]),
    define_repeatable(
        "hgetall",
        "HGETALL",
        &[VariadicCommand("HSET big", "item{n} value", 1000)],
        &[Command("HGETALL big", 0)],
    ),
    define_repeatable(
        "sunionstore",
        "SUNIONSTORE",
        &[VariadicCommand("SADD left", "left{n}", 500), VariadicCommand("SADD right", "rite{n}", 500)],
        &[Command("DEL both", 0), Command("SUNIONSTORE both left right", 0)],
    ),
    define_destructive(
        "zremrange",
        "ZREMRANGEBYRANK of two fifths",
        &[VariadicCommand("ZADD big", "{n} item{n}", 1000)],
        &[Command("ZREMRANGEBYRANK big 0 {last}", 400)],
    ),
    define_repeatable("keys", "KEYS", &[FILL_KEYS], &[Command("KEYS *", 0)]),
    define_repeatable("string", "SET of a huge string", &[], &[HugeString]),
    define_repeatable("getstring", "GET of a huge string", &[HugeString], &[Command("GET big", 0)]),
    define_repeatable("bgsave", "BGSAVE under overwrites", &[FILL_KEYS], &[Snapshot]),
];

/// Small enough that a batch does not itself stall the server.
const ITEMS_PER_BATCH: u64 = 250;

/// Sends `count` items, as `command` followed by `items_per_command` copies of `item_args`.
fn send_items(
    connection: &mut BlockingConnection,
    command: &str,
    (item_args, items_per_command): (&str, u64),
    count: u64,
) -> anyhow::Result<()> {
    let text = format!("{command}{}", format!(" {item_args}").repeat(items_per_command as usize));
    let placeholders = PlaceholderSettings { key_count: 1, key_bytes: 1, value_bytes: None };
    let template = Template::parse(&text.replace("{n}", "{0..999999999999}"), placeholders)?;
    let (placeholders_per_item, mut placeholder_indexes, mut requests) =
        (item_args.matches("{n}").count() as u64, 0.., Vec::new());
    for _ in 0..count.div_ceil(ITEMS_PER_BATCH) {
        requests.clear();
        for _ in 0..ITEMS_PER_BATCH / items_per_command {
            template.render_request(
                &mut requests,
                |_| placeholder_indexes.next().unwrap_or_default() / placeholders_per_item,
                || 0,
            );
        }
        connection.exchange_requests(&requests, ITEMS_PER_BATCH / items_per_command)?;
    }
    Ok(())
}

fn save_under_overwrites(connection: &mut BlockingConnection, key_count: u64) -> anyhow::Result<()> {
    const PIPELINE_DEPTH: usize = 64;
    let check_info_contains = |connection: &mut BlockingConnection, line: &str| {
        get_text(&connection.fetch_reply("INFO persistence")?).map(|info| info.contains(line))
    };
    connection.run_command("BGSAVE")?;
    while check_info_contains(connection, "rdb_bgsave_in_progress:1")? {
        for _ in 0..16 {
            connection.run_pipeline(
                (0..PIPELINE_DEPTH).map(|_| format!("SET key:{:012} other", fastrand::u64(..key_count))),
            )?;
        }
    }
    anyhow::ensure!(
        check_info_contains(connection, "rdb_last_bgsave_status:ok")?,
        "BGSAVE failed: rdb_last_bgsave_status is not ok"
    );
    Ok(())
}

fn get_unix_time_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The inputs of a scenario's steps, built before timing starts so that the client's work is not measured.
pub struct PreparedRequests {
    item_count: u64,
    huge_request: Vec<u8>,
}

impl PreparedRequests {
    pub fn new(scenario: &Scenario, item_count: u64) -> Self {
        let mut huge_request = Vec::new();
        if scenario.fill_steps.iter().chain(scenario.heavy_steps).any(|step| matches!(step, HugeString)) {
            let value = vec![b'x'; (item_count.min(5_000_000) * (256 << 20) / 5_000_000) as usize];
            encode_command(&mut huge_request, [&b"SET"[..], b"big", &value]);
        }
        Self { item_count, huge_request }
    }
}

impl Step {
    pub fn run_step(
        &self,
        connection: &mut BlockingConnection,
        prepared: &PreparedRequests,
    ) -> anyhow::Result<()> {
        let item_count = prepared.item_count;
        let scale_count = |per_mille: u64| item_count * per_mille / 1000;
        match *self {
            Command(command, per_mille) => connection.run_command(
                &command.replace("{last}", &scale_count(per_mille).saturating_sub(1).to_string()),
            ),
            CommandPerItem(command, item_args, per_mille) => {
                send_items(connection, command, (item_args, 1), scale_count(per_mille))
            }
            VariadicCommand(command, item_args, per_mille) => {
                send_items(connection, command, (item_args, ITEMS_PER_BATCH), scale_count(per_mille))
            }
            ExpiringKeys(per_mille) => {
                // Allows for a server that writes 250,000 keys per second.
                let expire_at_ms = get_unix_time_ms() + 300 + item_count * per_mille / 250_000;
                send_items(
                    connection,
                    "SET",
                    (&format!("key:{{n}} value PXAT {expire_at_ms}"), 1),
                    scale_count(per_mille),
                )?;
                anyhow::ensure!(
                    get_unix_time_ms() < expire_at_ms,
                    "the keys began to expire before all were written"
                );
                thread::sleep(Duration::from_millis(expire_at_ms.saturating_sub(get_unix_time_ms() + 5)));
                Ok(())
            }
            WaitForExpiry => {
                while connection.fetch_reply("DBSIZE")? != Value::Integer(1) {
                    thread::sleep(Duration::from_millis(2));
                }
                Ok(())
            }
            HugeString => connection.exchange_requests(&prepared.huge_request, 1),
            Snapshot => save_under_overwrites(connection, item_count),
        }
    }
}
