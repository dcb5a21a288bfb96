//! Generates random requests for every data command from the arguments that `COMMAND DOCS` declares, so a new command
//! is covered automatically.

use fastrand::Rng;
use ringside::command_api::RegisteredCommand;
use ringside::engine::load_command_table;

use crate::support::{START_MS, TestEngine, Value};

pub type Args = Vec<Vec<u8>>;

/// Keys that all families use. Otherwise each family has its own keys, so that most requests find the right type. The
/// last two share a caching slot, and the first two share both a slot and a fingerprint.
const SHARED_KEYS: [&str; 4] = [COLLIDING_KEYS[0], COLLIDING_KEYS[1], "item:hxuyrz", "item:xllxbk"];
pub const COLLIDING_KEYS: [&str; 2] = ["twin:iqjrjhbp", "twin:lcmlueax"];

/// Gives the keys that generated requests use a value of the right type.
pub const POPULATE_TRANSCRIPT: &str = "MSET string:0 1 bitmap:0 abc
    RPUSH list:0 0 1 2 1
    SADD set:0 0 1 2
    SADD set:1 1 a
    HSET hash:0 0 1 1 a
    HPEXPIRE hash:0 900 FIELDS 1 1
    ZADD sorted-set:0 0 0 1 1 2 2
    GEOADD sorted-set:1 0 0 0 1 1 1
    PFADD hyperloglog:0 0 1
    XADD stream:0 1-0 0 1
    XADD stream:0 2-0 0 2
    XGROUP CREATE stream:0 g 0
    XREADGROUP GROUP g g COUNT 1 STREAMS stream:0 >";

pub const EXTREME_VALUES: &str = "0 -1 1 2 -0 63 64 127 128 255 256 513 4096 65536 2147483647 2147483648 -2147483648
    4294967295 4294967296 9007199254740993 4611686018427387904 -4611686018427387904 9223372036854775 9223372036854775806
    9223372036854775807 -9223372036854775807 -9223372036854775808 9223372036854775808 18446744073709551615
    281474976710655 inf -inf nan 1e308 -1e308 1e-320 1e4932 0.5 (1 (inf [a - + $ * 0-0 1-* 180 85.05112878 #1 i64 u63
    18446744073709551615-18446744073709551615 18446744073709551615-* (18446744073709551615-18446744073709551615";

pub struct RequestGenerator {
    commands: Vec<(&'static RegisteredCommand, Option<Value>)>,
    pub rng: Rng,
    /// The virtual time, for absolute expiry times.
    pub elapsed_ms: u64,
}

/// Sends `requests` directly if `is_standalone`, and otherwise in a transaction, where no command blocks.
pub fn send_requests<'a>(
    server: &mut TestEngine,
    name: &str,
    is_standalone: bool,
    requests: impl IntoIterator<Item = &'a Args>,
) {
    if !is_standalone {
        server.send_command(name, "MULTI");
    }
    requests.into_iter().for_each(|args| server.send_args(name, args));
    if !is_standalone {
        server.send_command(name, "EXEC");
    }
}

fn find_field<'a>(map: &'a Value, name: &str) -> Option<&'a Value> {
    map.get_items().chunks(2).find(|pair| pair[0].to_string() == name).map(|pair| &pair[1])
}

impl RequestGenerator {
    pub fn new(server: &mut TestEngine, seed: u64) -> Self {
        Self::with_filter(server, seed, RegisteredCommand::is_on_data)
    }

    pub fn with_filter(
        server: &mut TestEngine,
        seed: u64,
        is_selected: fn(&RegisteredCommand) -> bool,
    ) -> Self {
        let commands =
            load_command_table().list_all().filter(|command| is_selected(command)).map(|command| {
                let docs = server.run_command("docs", &format!("COMMAND DOCS {}", command.full_name));
                (command, find_field(&docs.get_items()[1], "arguments").cloned())
            });
        Self { commands: commands.collect(), rng: Rng::with_seed(seed), elapsed_ms: 0 }
    }

    /// Commands that flush or swap databases are made rare, or there would be little data to change.
    pub fn generate_request(
        &mut self,
        is_selected: impl Fn(&RegisteredCommand) -> bool,
    ) -> (&'static RegisteredCommand, Args) {
        loop {
            let (command, arguments) = self.rng.choice(&self.commands).unwrap();
            if !is_selected(command)
                || ["flushall", "flushdb", "swapdb"].contains(&command.name) && self.rng.u8(..8) > 0
            {
                continue;
            }
            let (command, arguments) = (*command, arguments.clone());
            let mut args: Vec<_> = command.full_name.split('|').map(str::to_owned).collect();
            arguments
                .iter()
                .flat_map(Value::get_items)
                .for_each(|argument| self.append_argument(command, argument, &mut args));
            return (command, args.into_iter().map(String::into_bytes).collect());
        }
    }

    fn append_argument(&mut self, command: &RegisteredCommand, argument: &Value, args: &mut Vec<String>) {
        let get_text = |name| find_field(argument, name).map(Value::to_string).unwrap_or_default();
        if get_text("flags").contains("optional") && self.rng.u8(..3) > 0 {
            return;
        }
        let declared_count =
            args.last().and_then(|last| last.strip_prefix("count=")).map(|count| count.parse().unwrap());
        if let Some(count) = declared_count {
            *args.last_mut().unwrap() = usize::to_string(&count);
        }
        let repeat_count = declared_count.unwrap_or(if get_text("flags").contains("multiple") {
            self.rng.usize(1..=2)
        } else {
            1
        });
        for _ in 0..repeat_count {
            args.extend(find_field(argument, "token").map(Value::to_string));
            let children = find_field(argument, "arguments").map_or(&[][..], Value::get_items);
            match &*get_text("type") {
                "oneof" => {
                    let chosen = self.rng.choice(children).unwrap();
                    self.append_argument(command, chosen, args);
                }
                "block" => children.iter().for_each(|child| self.append_argument(command, child, args)),
                "string" => args.push(self.generate_arg(
                    command,
                    &get_text("name"),
                    args.last().map_or("", |last| last),
                )),
                _ => {}
            }
        }
    }

    fn generate_arg(&mut self, command: &RegisteredCommand, name: &str, previous: &str) -> String {
        let (rng, now_ms) = (&mut self.rng, START_MS + self.elapsed_ms);
        let name_contains = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let is_lex = command.name.contains("lex");
        let choices: &[&str] = match name {
            "numkeys" | "numfields" => &["count=1", "count=2"],
            _ if name_contains(&["key", "source", "dest"]) => {
                let family = if command.family.group == "generic" {
                    *rng.choice(&["string", "list", "set", "hash"]).unwrap()
                } else {
                    command.family.group
                };
                let family_key =
                    format!("{}:{}", if family == "geo" { "sorted-set" } else { family }, rng.u8(..2));
                return if rng.u8(..6) == 0 {
                    rng.choice(SHARED_KEYS).unwrap().to_owned()
                } else {
                    family_key
                };
            }
            "unix-seconds" => return (now_ms / 1000 + rng.u64(..3)).to_string(),
            "unix-milliseconds" => return (now_ms + rng.u64(..900)).to_string(),
            "milliseconds" => &["5", "50", "900"],
            "timeout" => &["0.01"],
            _ if name_contains(&["pattern"]) => &["string:*", "hash:*->0", "#", "*"],
            _ if name_contains(&["group", "consumer"]) => &["g"],
            _ if name_contains(&["type", "encoding"]) && command.name.starts_with("bitfield") => {
                &["u2", "i8"]
            }
            "min" | "max" if is_lex => &["-", "+", "[1"],
            "id" if command.name == "xadd" => &["*", "*", "1-1"],
            "id" if command.name == "xreadgroup" => &[">", ">", "0"],
            "start" if command.family.group == "stream" => &["-"],
            "end" if command.family.group == "stream" => &["+"],
            "unit" if previous.parse::<f64>().is_ok() => &["km"],
            _ if name_contains(&["radius", "width", "height"]) => &["500"],
            _ => &["0", "0", "1", "1", "2", "-1"],
        };
        rng.choice(choices).unwrap().to_string()
    }
}
