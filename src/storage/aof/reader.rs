//! Replays an AOF file.
//!
//! A crash can leave a file that ends inside a command or transaction, and a power failure one that ends in zeros. The
//! writes in such a *truncated tail* were never acknowledged, so the tail can be removed. Any other parse failure is
//! corruption.

use std::io::{self, BufRead, Read};
use std::ops::Range;

use super::framing::{self, ScanStop};
use crate::keyspace::Keyspace;
use crate::resp::Batch;
use crate::storage::CorruptionError;

/// Small enough for a chunk to stay in the L2 cache during scan and replay.
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplayResult {
    /// The file offset after the last complete command or transaction.
    pub valid_bytes: u64,
    pub is_truncated: bool,
}

/// Executes the commands of an AOF.
pub trait Replayer {
    /// Called before each file, which starts in database 0.
    fn start_file(&mut self);

    /// Loads the function library `sources` of a snapshot. Fails if any library cannot be loaded.
    fn set_functions(&mut self, sources: &[Vec<u8>]) -> Result<(), String>;

    /// Returns the source of each function library, after the commands replayed so far.
    fn get_functions(&self) -> Vec<Vec<u8>>;

    /// Called after the last file. Returns the source of each script that the commands loaded.
    fn finish(&mut self) -> Vec<Vec<u8>>;

    /// Executes `batch`. It includes `MULTI` and `EXEC`, but only for complete transactions, which may span batches. An
    /// error contains the index of the failed request and the cause.
    fn replay_commands(&mut self, keyspace: &mut Keyspace, batch: &Batch) -> Result<(), (usize, String)>;
}

/// Replays the commands of one file. `input` is positioned at `start_offset`, after any RDB preamble.
pub fn replay_file(
    input: &mut impl BufRead,
    start_offset: u64,
    keyspace: &mut Keyspace,
    replayer: &mut dyn Replayer,
) -> Result<ReplayResult, CorruptionError> {
    let (mut window, mut read_size_bytes) =
        (ReadWindow { offset: start_offset, ..ReadWindow::default() }, CHUNK_BYTES);
    replayer.start_file();
    loop {
        let read_result = input.take(read_size_bytes as u64).read_to_end(&mut window.bytes);
        let is_eof =
            read_result.map_err(|error| window.create_error(window.bytes.len(), error))? < read_size_bytes;
        let (valid_bytes, stop) = window.scan_commands();
        window.replay_commands(keyspace, replayer)?;
        let missing_bytes = match stop {
            ScanStop::Malformed { offset, cause } => {
                let is_zero_tail = is_all_zeros(&window.bytes[offset..])
                    && has_only_zeros(input)
                        .map_err(|error| window.create_error(window.bytes.len(), error))?;
                return if is_zero_tail {
                    window.validate_tail(valid_bytes)
                } else {
                    Err(window.create_error(offset, cause))
                };
            }
            _ if is_eof => return window.validate_tail(valid_bytes),
            ScanStop::IncompleteArg { start, len, .. } => (start + len).saturating_sub(window.bytes.len()),
            ScanStop::IncompleteLine { .. } => 0,
        };
        window.consume_bytes(valid_bytes);
        // The remaining bytes are scanned again. Doubling the window keeps the cost linear for a long transaction.
        read_size_bytes = missing_bytes.max(window.bytes.len()) + CHUNK_BYTES;
    }
}

/// The part of the file that has been read and not yet replayed.
#[derive(Default)]
struct ReadWindow {
    /// The file offset of `bytes[0]`.
    offset: u64,
    bytes: Vec<u8>,
    args: Vec<Range<usize>>,
    commands: Vec<CommandRange>,
    batch: Batch,
}

struct CommandRange {
    bytes: Range<usize>,
    args: Range<usize>,
}

impl ReadWindow {
    fn create_error(&self, offset: usize, cause: impl ToString) -> CorruptionError {
        CorruptionError { offset: self.offset + offset as u64, cause: cause.to_string() }
    }

    /// Fills `commands` with the replayable commands. Returns their end offset and the reason that the scan stopped.
    fn scan_commands(&mut self) -> (usize, ScanStop) {
        let Self { bytes, args, commands, .. } = self;
        let (mut offset, mut valid_bytes, mut complete_command_count, mut is_in_transaction) =
            (0, 0, 0, false);
        args.clear();
        commands.clear();
        let stop = loop {
            let first_arg_index = args.len();
            let end = match framing::scan_command(bytes, offset, |arg| args.push(arg)) {
                Ok(end) => end,
                Err(stop) => break stop,
            };
            if let [name] = &args[first_arg_index..] {
                match update_transaction_state(&bytes[name.clone()], is_in_transaction) {
                    Ok(is_open) => is_in_transaction = is_open,
                    Err(cause) => break ScanStop::Malformed { offset, cause },
                }
            }
            if args.len() > first_arg_index {
                commands.push(CommandRange { bytes: offset..end, args: first_arg_index..args.len() });
            }
            if !is_in_transaction {
                (valid_bytes, complete_command_count) = (end, commands.len());
            }
            offset = end;
        };
        commands.truncate(complete_command_count);
        (valid_bytes, stop)
    }

    fn replay_commands(
        &mut self,
        keyspace: &mut Keyspace,
        replayer: &mut dyn Replayer,
    ) -> Result<(), CorruptionError> {
        let mut remaining = &self.commands[..];
        while let Some(first) = remaining.first() {
            let count =
                remaining.partition_point(|command| command.bytes.start < first.bytes.start + CHUNK_BYTES);
            let (commands, rest) = remaining.split_at(count);
            for command in commands {
                let args = self.args[command.args.clone()].iter();
                self.batch.push_args(args.map(|arg| &self.bytes[arg.clone()]));
            }
            let result = replayer.replay_commands(keyspace, &self.batch);
            result.map_err(|(index, cause)| self.create_error(commands[index].bytes.start, cause))?;
            self.batch.clear();
            remaining = rest;
        }
        Ok(())
    }

    fn consume_bytes(&mut self, bytes: usize) {
        self.offset += bytes as u64;
        self.bytes.drain(..bytes);
        if bytes > 16 * CHUNK_BYTES {
            self.bytes.shrink_to_fit();
        }
    }

    /// Classifies the bytes after `valid_bytes` as a truncated tail or corruption. Any unread input is all zeros.
    fn validate_tail(mut self, valid_bytes: usize) -> Result<ReplayResult, CorruptionError> {
        self.consume_bytes(valid_bytes);
        let is_truncated = !self.bytes.is_empty();
        self.bytes.truncate(self.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        match self.scan_commands().1 {
            ScanStop::IncompleteArg { offset, start, len, remaining_arg_count }
                if framing::contains_commands(&self.bytes[start..], len, remaining_arg_count) =>
            {
                Err(self.create_error(offset, "a bulk length extends past EOF, over complete commands"))
            }
            _ => Ok(ReplayResult { valid_bytes: self.offset, is_truncated }),
        }
    }
}

/// Returns whether a transaction is open after the command `name`, which has no further arguments.
fn update_transaction_state(name: &[u8], is_open: bool) -> Result<bool, &'static str> {
    match (name.eq_ignore_ascii_case(b"multi"), name.eq_ignore_ascii_case(b"exec"), is_open) {
        (true, _, false) => Ok(true),
        (true, _, true) => Err("MULTI inside a transaction"),
        (_, true, true) => Ok(false),
        (_, true, false) => Err("EXEC without MULTI"),
        // No other write command is a single 4-byte argument. Accepting a corrupt `EXEC` would classify the rest of the
        // file as a truncated tail.
        (.., true) if name.len() == b"exec".len() => Err("expected EXEC"),
        _ => Ok(is_open),
    }
}

fn is_all_zeros(bytes: &[u8]) -> bool {
    bytes.iter().all(|&byte| byte == 0)
}

fn has_only_zeros(input: &mut impl BufRead) -> io::Result<bool> {
    let first_nonzero = input.bytes().find(|byte| !matches!(byte, Ok(0)));
    Ok(first_nonzero.transpose()?.is_none())
}
