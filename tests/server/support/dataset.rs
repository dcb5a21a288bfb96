//! A server's whole dataset, read through ordinary commands, in a comparable form.

use std::collections::BTreeMap;

use super::Client;

/// By database and key. Keys, hash fields and hash values must not contain spaces.
#[derive(PartialEq)]
pub struct Dataset(BTreeMap<(usize, String), String>);

impl Client {
    /// Sends inline commands a few hundred at a time, and returns their replies.
    pub fn run_commands(&mut self, commands: impl IntoIterator<Item = String>) -> Vec<String> {
        let (commands, mut replies) = (Vec::from_iter(commands), Vec::new());
        for commands in commands.chunks(500) {
            self.write_bytes((commands.join("\r\n") + "\r\n").as_bytes());
            replies.extend(commands.iter().map(|_| self.read_reply()));
        }
        replies
    }

    fn format_hash(&mut self, key: &str, pairs: &str) -> String {
        let tokens: Vec<_> = pairs.split(' ').collect();
        let mut pairs: Vec<_> = tokens.chunks(2).collect();
        pairs.sort_unstable();
        let expiry_times = self.run_commands(pairs.chunks(1000).map(|pairs| {
            let fields: Vec<_> = pairs.iter().map(|pair| pair[0]).collect();
            format!("HPEXPIRETIME {key} FIELDS {} {}", fields.len(), fields.join(" "))
        }));
        format!("{} {}", pairs.concat().join(" "), expiry_times.join(" "))
    }
}

/// Omits consumer timestamps, which an AOF does not record, and the node layout, which loading may change.
fn format_stream(info: &str) -> String {
    let is_ignored = |name: &str| name.ends_with("-time") || name.starts_with("radix-tree");
    let tokens: Vec<_> = info.split(' ').collect();
    tokens.windows(2).filter(|pair| !is_ignored(pair[0])).map(|pair| pair[1]).collect::<Vec<_>>().join(" ")
}

impl Dataset {
    pub fn read_from(mut client: Client) -> Self {
        let mut entries = BTreeMap::new();
        for database in 0..16 {
            client.run_command(&format!("SELECT {database}"));
            let keys = client.run_command("KEYS *");
            let keys: Vec<_> = keys.split_whitespace().collect();
            assert_eq!(client.run_command("DBSIZE"), format!(":{}", keys.len()));
            let kinds = client.run_commands(keys.iter().map(|key| format!("TYPE {key}")));
            let expiry_times = client.run_commands(keys.iter().map(|key| format!("PEXPIRETIME {key}")));
            let values =
                client.run_commands(keys.iter().zip(&kinds).map(|(key, kind)| match kind.as_str() {
                    "+string" => format!("GET {key}"),
                    "+list" => format!("LRANGE {key} 0 -1"),
                    "+set" => format!("SORT_RO {key} ALPHA"),
                    "+hash" => format!("HGETALL {key}"),
                    "+zset" => format!("ZRANGE {key} 0 -1 WITHSCORES"),
                    "+stream" => format!("XINFO STREAM {key} FULL COUNT 0"),
                    other => panic!("{key} is of the type {other}"),
                }));
            for (((key, kind), expire_at), value) in keys.into_iter().zip(kinds).zip(expiry_times).zip(values)
            {
                let value = match kind.as_str() {
                    "+hash" => client.format_hash(key, &value),
                    "+stream" => format_stream(&value),
                    _ => value,
                };
                entries.insert((database, key.to_owned()), format!("{kind} {expire_at} {value}"));
            }
        }
        Self(entries)
    }

    pub fn get_key_count(&self) -> usize {
        self.0.len()
    }

    /// Reports only the first difference, because the dataset may be megabytes.
    #[track_caller]
    pub fn assert_equals(&self, expected: &Self, context: &str) {
        if let Some(key) =
            self.0.keys().chain(expected.0.keys()).find(|key| self.0.get(key) != expected.0.get(key))
        {
            let [actual, expected] =
                [self, expected].map(|side| side.0.get(key).map_or("nothing", String::as_str));
            let common_prefix_len =
                actual.chars().zip(expected.chars()).take_while(|(left, right)| left == right).count();
            let [actual, expected] = [actual, expected].map(|text| {
                text.chars().skip(common_prefix_len.saturating_sub(40)).take(200).collect::<String>()
            });
            panic!("{context}: {key:?} has `{actual}`, not `{expected}`");
        }
    }
}
