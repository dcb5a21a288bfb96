//! A client-side cache that uses `CLIENT TRACKING on SLOTS`, with an epoch counter for each caching slot.
//!
//! An invalidation only increments its slot's epoch. An entry stores the epoch in which it was read, and is a
//! miss once the epoch has changed. The cache therefore needs no index from slots to keys.
//!
//! `cargo run --example slot_cache -- 127.0.0.1:6379 [--20-bits]` reads key names from standard input.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::net::TcpStream;
use std::time::Duration;

use ringside_resp::{Value, encode_command, read_value};

/// How many low bits of a slot number the cache uses. Fewer bits need less memory, but invalidate more
/// entries.
#[derive(Clone, Copy)]
pub enum SlotBits {
    All = 24,
    Twenty = 20,
}

#[derive(Debug, PartialEq)]
pub enum Source {
    Cache,
    Server,
}

/// A key's value, or `None` if it does not exist.
type CachedValue = Option<Vec<u8>>;

/// After any error, drop the cache and reconnect, because invalidations may have been lost.
pub struct SlotCache {
    connection: BufReader<TcpStream>,
    epochs: Vec<u64>,
    /// Each value with its epoch. A production cache would also limit the entry count.
    entries: HashMap<String, (CachedValue, u64)>,
}

impl SlotCache {
    pub fn connect(address: &str, slot_bits: SlotBits) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        let mut cache = Self {
            connection: BufReader::new(stream),
            epochs: vec![0; 1 << slot_bits as u32],
            entries: HashMap::new(),
        };
        cache.run_command(&["HELLO", "3"])?;
        cache.run_command(&["CLIENT", "TRACKING", "on", "SLOTS"])?;
        Ok(cache)
    }

    pub fn get(&mut self, key: &str) -> io::Result<(CachedValue, Source)> {
        while self.has_input()? {
            let frame = read_value(&mut self.connection)?;
            self.apply_invalidation(&frame);
        }
        let mut crc = crc64fast_nvme::Digest::new();
        crc.write(key.as_bytes());
        let epoch_index = self.get_epoch_index(crc.sum64());
        if let Some((value, _)) =
            self.entries.get(key).filter(|(_, epoch)| *epoch == self.epochs[epoch_index])
        {
            return Ok((value.clone(), Source::Cache));
        }
        let value =
            if let Value::BulkString(value) = self.run_command(&["GET", key])? { Some(value) } else { None };
        // Invalidations that precede the reply do not apply to it, so the epoch is read after the command.
        self.entries.insert(key.into(), (value.clone(), self.epochs[epoch_index]));
        Ok((value, Source::Server))
    }

    /// Checks the connection. On return, the cache reflects every write that completed before the call.
    pub fn ping(&mut self) -> io::Result<()> {
        self.run_command(&["PING"]).map(drop)
    }

    /// `slot` may also be a key's full CRC.
    fn get_epoch_index(&self, slot: u64) -> usize {
        slot as usize & (self.epochs.len() - 1)
    }

    fn apply_invalidation(&mut self, frame: &Value) {
        let Value::Push(push) = frame else { return };
        let Some(Value::Array(slots)) = push.get(1) else { return self.entries.clear() };
        for slot in slots {
            if let Value::Integer(slot) = slot {
                let epoch_index = self.get_epoch_index(slot.cast_unsigned());
                self.epochs[epoch_index] += 1;
            }
        }
    }

    fn run_command(&mut self, args: &[&str]) -> io::Result<Value> {
        let mut request = Vec::new();
        encode_command(&mut request, args);
        self.connection.get_mut().write_all(&request)?;
        loop {
            match read_value(&mut self.connection)? {
                push @ Value::Push(_) => self.apply_invalidation(&push),
                ref reply if let Some(message) = reply.as_error() => {
                    return Err(io::Error::other(String::from_utf8_lossy(message)));
                }
                reply => return Ok(reply),
            }
        }
    }

    /// Also returns true at the end of the stream, so that the next read reports the error.
    fn has_input(&mut self) -> io::Result<bool> {
        self.connection.get_ref().set_nonblocking(true)?;
        let fill_result = self.connection.fill_buf().map(drop);
        self.connection.get_ref().set_nonblocking(false)?;
        match fill_result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            fill_result => fill_result.map(|()| true),
        }
    }
}

fn main() -> io::Result<()> {
    let (address, slot_bits) = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [address] => (address.clone(), SlotBits::All),
        [address, option] if option == "--20-bits" => (address.clone(), SlotBits::Twenty),
        _ => return Err(io::Error::other("usage: slot_cache HOST:PORT [--20-bits]")),
    };
    let mut cache = SlotCache::connect(&address, slot_bits)?;
    for key in io::stdin().lines() {
        let (value, source) = cache.get(&key?)?;
        println!("{source:?}: {}", value.map_or("(nil)".into(), |value| value.escape_ascii().to_string()));
    }
    cache.ping()
}
