//! Caching clients in several tracking modes read random keys, while a writer changes the same keys.
//!
//! The check needs no model of the server. Before each cache hit, a non-tracking connection reads the current
//! value, and then the cache's own connection makes a round trip. Any change in that value preceded the round
//! trip, so a reply that is still cached afterwards must equal it.
//!
//! The seed determines each thread's choices, but not how the threads interleave.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::{fmt, thread};

use anyhow::Context;
use fastrand::Rng;
use ringside_resp::Value;
use serde::Serialize;

use super::client::{Client, Invalidation};
use crate::endpoint::Endpoint;
use crate::protocol::get_text;

const KEYS_PER_FAMILY: usize = 40;

/// Keys of one type. In a command, `@` is the key and `#` a random digit.
struct KeyFamily {
    name: &'static str,
    read_templates: &'static [&'static str],
    write_templates: &'static [&'static str],
}

/// The family whose keys change without a write.
const EXPIRING_FAMILY: &str = "expiring";

const FAMILIES: [KeyFamily; 6] = [
    KeyFamily {
        name: "string",
        read_templates: &["GET @", "STRLEN @", "EXISTS @"],
        write_templates: &["SET @ #", "APPEND @ #", "SETRANGE @ # x", "GETDEL @", "UNLINK @"],
    },
    KeyFamily {
        name: EXPIRING_FAMILY,
        read_templates: &["GET @"],
        write_templates: &["SET @ # PX 1#", "PEXPIRE @ #", "PERSIST @"],
    },
    KeyFamily {
        name: "hash",
        read_templates: &["HMGET @ 1 2 3", "HLEN @"],
        write_templates: &["HSET @ # #", "HINCRBY @ # 1", "HDEL @ # #"],
    },
    KeyFamily {
        name: "list",
        read_templates: &["LRANGE @ 0 -1", "LINDEX @ 0"],
        write_templates: &["LPUSH @ # #", "RPOP @", "LREM @ 0 #", "LTRIM @ 0 #"],
    },
    KeyFamily {
        name: "set",
        read_templates: &["SMEMBERS @", "SISMEMBER @ 1"],
        write_templates: &["SADD @ # #", "SREM @ #", "DEL @"],
    },
    KeyFamily {
        name: "zset",
        read_templates: &["ZRANGE @ 0 -1 WITHSCORES", "ZRANK @ 1"],
        write_templates: &["ZADD @ # #", "ZINCRBY @ 1 #", "ZPOPMIN @ 2"],
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Mode {
    Default,
    OptIn,
    Redirect,
    Bcast,
}

const MODES: [Mode; 4] = [Mode::Default, Mode::OptIn, Mode::Redirect, Mode::Bcast];

#[derive(clap::Args)]
#[group(id = "random")]
#[command(next_help_heading = "Random check")]
pub struct Settings {
    /// Number of caching clients. Modes are assigned round-robin: default, OPTIN, REDIRECT, BCAST
    #[arg(long = "clients", value_name = "CLIENTS", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    client_count: u16,
    /// Reads by each client
    #[arg(long = "reads", value_name = "READS", default_value_t = 10_000)]
    read_count: u64,
    /// Seed for the random choices
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Serialize)]
pub struct ReaderCounts {
    mode: Mode,
    #[serde(rename = "reads")]
    read_count: u64,
    #[serde(rename = "hits")]
    hit_count: u64,
    #[serde(rename = "stale_reads")]
    stale_read_count: u64,
    /// The number of keys in invalidation pushes.
    #[serde(rename = "invalidations")]
    invalidation_count: u64,
    /// Invalidations of keys that were not cached, or not written since they were read.
    #[serde(rename = "needless_invalidations")]
    redundant_invalidation_count: u64,
}

struct Key {
    name: String,
    family: &'static KeyFamily,
    /// Each key has one read command, so that a cache holds one reply for it.
    read_command: String,
    started_write_count: AtomicU64,
    completed_write_count: AtomicU64,
}

pub fn run_random_check(endpoint: &Endpoint, settings: &Settings) -> anyhow::Result<Vec<ReaderCounts>> {
    let mut rng = Rng::with_seed(settings.seed);
    let mut keys = Vec::new();
    for family in &FAMILIES {
        for (index, read_command) in family.read_templates.iter().cycle().take(KEYS_PER_FAMILY).enumerate() {
            let name = format!("{}:{index}", family.name);
            let read_command = read_command.replace('@', &name);
            keys.push(Key {
                name,
                family,
                read_command,
                started_write_count: 0.into(),
                completed_write_count: 0.into(),
            });
        }
    }
    let (keys, should_stop) = (&keys[..], &AtomicBool::new(false));
    thread::scope(|scope| {
        let spawn_reader = |&mode| {
            let rng = rng.fork();
            scope.spawn(move || Reader::connect(endpoint, mode)?.run_reads(keys, settings.read_count, rng))
        };
        let readers: Vec<_> =
            MODES.iter().cycle().take(settings.client_count.into()).map(spawn_reader).collect();
        let writer = scope.spawn(move || run_writer(endpoint, keys, rng, should_stop));
        let results: Vec<_> = readers.into_iter().map(|reader| reader.join()).collect();
        should_stop.store(true, SeqCst);
        writer.join().ok().context("the writer panicked")??;
        results.into_iter().map(|result| result.ok().context("a reader panicked")?).collect()
    })
}

fn run_writer(
    endpoint: &Endpoint,
    keys: &[Key],
    mut rng: Rng,
    should_stop: &AtomicBool,
) -> anyhow::Result<()> {
    let mut writer = Client::connect(endpoint)?;
    while !should_stop.load(SeqCst) {
        let key = &keys[rng.usize(..keys.len())];
        let template = key.family.write_templates[rng.usize(..key.family.write_templates.len())];
        let command: String = template
            .chars()
            .map(|character| if character == '#' { rng.digit(10) } else { character })
            .collect();
        key.started_write_count.fetch_add(1, SeqCst);
        writer.run_command(&command.replace('@', &key.name))?;
        key.completed_write_count.fetch_add(1, SeqCst);
    }
    Ok(())
}

struct CacheEntry<'a> {
    key: &'a Key,
    reply: Value,
    /// A lower bound on the number of writes to the key that the reply reflects.
    observed_write_count: u64,
}

struct Reader<'a> {
    data_client: Client,
    /// The `REDIRECT` target.
    redirect_client: Option<Client>,
    reference_client: Client,
    cache: HashMap<&'a str, CacheEntry<'a>>,
    counts: ReaderCounts,
}

impl<'a> Reader<'a> {
    fn connect(endpoint: &Endpoint, mode: Mode) -> anyhow::Result<Self> {
        let (mut data_client, mut redirect_client) = (Client::connect(endpoint)?, None);
        let options = match mode {
            Mode::Default => String::new(),
            Mode::OptIn => " OPTIN".into(),
            Mode::Bcast => " BCAST".into(),
            Mode::Redirect => {
                format!(
                    " REDIRECT {}",
                    get_text(&redirect_client.insert(Client::connect(endpoint)?).run_command("CLIENT ID")?)?
                )
            }
        };
        data_client.run_command(&format!("CLIENT TRACKING on{options}"))?;
        let counts = ReaderCounts {
            mode,
            read_count: 0,
            hit_count: 0,
            stale_read_count: 0,
            invalidation_count: 0,
            redundant_invalidation_count: 0,
        };
        Ok(Self {
            data_client,
            redirect_client,
            reference_client: Client::connect(endpoint)?,
            cache: HashMap::new(),
            counts,
        })
    }

    fn run_reads(mut self, keys: &'a [Key], read_count: u64, mut rng: Rng) -> anyhow::Result<ReaderCounts> {
        for _ in 0..read_count {
            let key = &keys[rng.usize(..keys.len())];
            self.counts.read_count += 1;
            if !self.verify_cache_hit(key)? {
                self.fetch_key(key)?;
            }
        }
        Ok(self.counts)
    }

    /// Returns whether `key` is a cache hit, and counts a stale read if the cached reply is out of date.
    fn verify_cache_hit(&mut self, key: &Key) -> anyhow::Result<bool> {
        if !self.cache.contains_key(&*key.name) {
            return Ok(false);
        }
        let expected = self.reference_client.run_command(&key.read_command)?;
        self.redirect_client.as_mut().unwrap_or(&mut self.data_client).run_command("PING")?;
        self.apply_invalidations();
        let Some(entry) = self.cache.get(&*key.name) else { return Ok(false) };
        self.counts.hit_count += 1;
        self.counts.stale_read_count += u64::from(entry.reply != expected);
        Ok(true)
    }

    fn fetch_key(&mut self, key: &'a Key) -> anyhow::Result<()> {
        if self.counts.mode == Mode::OptIn {
            self.data_client.run_command("CLIENT CACHING yes")?;
        }
        let observed_write_count = key.completed_write_count.load(SeqCst);
        let reply = self.data_client.run_command(&key.read_command)?;
        // `redirect_client` is not read here, so no invalidation is applied before the reply that it refers
        // to.
        self.apply_invalidations();
        self.cache.insert(&key.name, CacheEntry { key, reply, observed_write_count });
        Ok(())
    }

    fn apply_invalidations(&mut self) {
        let may_have_changed = |CacheEntry { key, observed_write_count, .. }| {
            key.family.name == EXPIRING_FAMILY || key.started_write_count.load(SeqCst) > observed_write_count
        };
        for invalidation in
            self.redirect_client.as_mut().unwrap_or(&mut self.data_client).invalidations.drain(..)
        {
            let Invalidation::Key(name) = invalidation else {
                self.cache.clear();
                continue;
            };
            self.counts.invalidation_count += 1;
            self.counts.redundant_invalidation_count +=
                u64::from(!self.cache.remove(&*name).is_some_and(may_have_changed));
        }
    }
}

impl fmt::Display for ReaderCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            mode,
            read_count,
            hit_count,
            stale_read_count,
            invalidation_count,
            redundant_invalidation_count,
        } = self;
        write!(
            f,
            "{:<10} {read_count} reads, {hit_count} hits, {stale_read_count} stale; ",
            format!("{mode:?}").to_lowercase()
        )?;
        write!(f, "{invalidation_count} invalidations, {redundant_invalidation_count} needless")
    }
}
