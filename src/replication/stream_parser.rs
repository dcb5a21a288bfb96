//! Parses what a primary sends. It runs on the link thread, to keep this work off the core thread.

use std::io::BufRead;

use anyhow::{Context, Result, ensure};

use super::link::{FullSyncData, ReplicatedBatch, ReplicationPosition};
use crate::config::Config;
use crate::keyspace::Keyspace;
use crate::resp::{Batch, Parser, ParserLimits, Request};
use crate::storage::rdb;
use crate::sys::cached_clock::{Clock, SystemClock};
use crate::sys::memory;

/// The RDB auxiliary field that holds the database that the stream has selected.
pub const STREAM_DATABASE_FIELD: &str = "repl-stream-db";

impl FullSyncData {
    /// `header` is the line before the RDB, with either its length or its EOF marker.
    pub fn read_rdb(
        input: &mut impl BufRead,
        header: &str,
        position: ReplicationPosition,
        config: &Config,
    ) -> Result<Self> {
        let (mut keyspace, now_ms) = (Keyspace::from_config(config), SystemClock.read_unix_ns() / 1_000_000);
        let eof_marker = header.strip_prefix("$EOF:");
        let size_bytes = header.strip_prefix('$').and_then(|chunk_size| chunk_size.parse().ok());
        ensure!(eof_marker.is_some() || size_bytes.is_some(), "invalid RDB transfer header {header}");
        let size_hint_bytes = size_bytes.unwrap_or(u64::MAX).min(memory::get_system_bytes() as u64 / 16);
        // Expired keys are kept, because a later command in the stream may extend their TTL.
        let (preamble, read_bytes) = rdb::load_rdb(input, size_hint_bytes, &mut keyspace, now_ms, 0)?;
        let mut trailer = vec![0; eof_marker.map_or(0, str::len)];
        input.read_exact(&mut trailer)?;
        let is_complete = trailer == eof_marker.unwrap_or_default().as_bytes()
            && size_bytes.is_none_or(|chunk_size| chunk_size == read_bytes);
        ensure!(is_complete, "the RDB does not end at the announced length or EOF marker");
        let database =
            preamble.get_aux_field(STREAM_DATABASE_FIELD).and_then(|number| number.parse().ok()).unwrap_or(0);
        ensure!(database < config.databases, "the primary uses database {database}, beyond `databases`");
        Ok(Self { position, keyspace, functions: preamble.functions, database })
    }
}

/// Splits the stream into complete commands, and keeps their raw bytes.
#[derive(Default)]
pub struct StreamParser {
    parser: Parser,
    pending_bytes: Vec<u8>,
}

fn get_encoded_len(request: Request) -> usize {
    let header_len = |number: usize| number.checked_ilog10().unwrap_or(0) as usize + 4;
    header_len(request.get_arg_count())
        + request.iter().map(|arg| header_len(arg.len()) + arg.len() + 2).sum::<usize>()
}

impl StreamParser {
    pub fn parse_chunk(&mut self, received: &[u8]) -> Result<Option<ReplicatedBatch>> {
        const NO_LIMITS: ParserLimits =
            ParserLimits { max_bulk_bytes: u32::MAX as usize, max_request_bytes: usize::MAX };
        let (mut batch, mut end) = (Batch::default(), 0);
        self.pending_bytes.extend_from_slice(received);
        self.parser
            .feed(received, NO_LIMITS, &mut batch)
            .context("the replication stream cannot be parsed")?;
        let mut end_offsets = Vec::with_capacity(batch.len());
        for request in batch.iter() {
            let start = end + self.pending_bytes[end..].iter().take_while(|&&byte| byte == b'\n').count();
            end = start + get_encoded_len(request);
            let is_resp_array = matches!(self.pending_bytes.get(start..end), Some([b'*', .., b'\r', b'\n']));
            ensure!(is_resp_array, "the replication stream contains data that is not a RESP command");
            end_offsets.push(end);
        }
        if end_offsets.is_empty() {
            return Ok(None);
        }
        // The remainder moves to a new buffer, so that the backlog holds no more memory than it counts.
        let rest = self.pending_bytes.split_off(end);
        let mut bytes = std::mem::replace(&mut self.pending_bytes, rest);
        bytes.shrink_to_fit();
        Ok(Some(ReplicatedBatch { batch, bytes: bytes.into(), end_offsets }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_offsets_are_independent_of_chunk_boundaries() {
        let long_command = format!("*2\r\n$4\r\nECHO\r\n$100000\r\n{}\r\n", "x".repeat(100_000));
        let commands = [
            "*1\r\n$4\r\nPING\r\n",
            "\n\n*2\r\n$0\r\n\r\n$10\r\n0123456789\r\n",
            &long_command,
            "*1\r\n$1\r\n*\r\n",
        ];
        for chunk_size in [1, 7, 4096, usize::MAX] {
            let (mut stream, mut parsed_commands) = (StreamParser::default(), Vec::new());
            for ReplicatedBatch { bytes, end_offsets, batch } in commands
                .concat()
                .as_bytes()
                .chunks(chunk_size)
                .filter_map(|chunk| stream.parse_chunk(chunk).unwrap())
            {
                assert_eq!((batch.len(), end_offsets.last()), (end_offsets.len(), Some(&bytes.len())));
                parsed_commands.extend(
                    [0].iter()
                        .chain(&end_offsets)
                        .zip(&end_offsets)
                        .map(|(&start, &end)| bytes.slice(start..end)),
                );
            }
            assert!(parsed_commands == commands);
        }
        assert!(StreamParser::default().parse_chunk(b"PING\r\n").is_err());
    }
}
