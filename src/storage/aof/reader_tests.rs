//! Tests of the AOF reader on complete, truncated and corrupt files.

use super::reader::{ReplayResult, Replayer, replay_file};
use crate::keyspace::Keyspace;
use crate::resp::Batch;
use crate::storage::CorruptionError;

/// Records the replayed commands, and fails on a command named `BAD`.
#[derive(Default)]
struct RecordingReplayer(Vec<u8>);

impl Replayer for RecordingReplayer {
    fn set_functions(&mut self, _: &[Vec<u8>]) -> Result<(), String> {
        unreachable!("the reader does not load snapshots")
    }

    fn get_functions(&self) -> Vec<Vec<u8>> {
        unreachable!("the reader does not load snapshots")
    }

    fn finish(&mut self) -> Vec<Vec<u8>> {
        unreachable!("the reader replays only one file")
    }

    fn start_file(&mut self) {}

    fn replay_commands(&mut self, _: &mut Keyspace, batch: &Batch) -> Result<(), (usize, String)> {
        batch.iter().for_each(|request| self.0.extend(encode_command(&request.iter().collect::<Vec<_>>())));
        batch
            .iter()
            .position(|request| request.get_arg(0) == b"BAD")
            .map_or(Ok(()), |index| Err((index, "bad".into())))
    }
}

fn encode_command(args: &[&[u8]]) -> Vec<u8> {
    let bulks = args.iter().map(|arg| [format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
    format!("*{}\r\n", args.len()).into_bytes().into_iter().chain(bulks.flatten()).collect()
}

/// Encodes the semicolon-separated commands in `text`.
fn build_aof(text: &str) -> Vec<u8> {
    let encode_text =
        |command: &str| encode_command(&command.split_whitespace().map(str::as_bytes).collect::<Vec<_>>());
    text.split(';').flat_map(encode_text).collect()
}

fn replay(mut bytes: &[u8]) -> Result<(ReplayResult, Vec<u8>), CorruptionError> {
    let mut recorder = RecordingReplayer::default();
    Ok((replay_file(&mut bytes, 0, &mut Keyspace::new(1), &mut recorder)?, recorder.0))
}

fn build_result(valid_bytes: usize, is_truncated: bool) -> ReplayResult {
    ReplayResult { valid_bytes: valid_bytes as u64, is_truncated }
}

#[test]
fn truncated_aof_replays_complete_units_with_or_without_zero_padding() {
    let units = [
        build_aof("SELECT 0"),
        encode_command(&[b"SET", b"", b"two\r\nlines\r\n*\0\0"]),
        build_aof("multi; INCR a; FLUSHALL; SET key twelve-bytes; exec"),
        build_aof("DEL a"),
    ];
    let bytes = units.concat();
    for (truncated_len, zero_count) in (0..=bytes.len())
        .flat_map(|truncated_len| [0, 1, 5, 200_000].map(|zero_count| (truncated_len, zero_count)))
    {
        let valid_prefix = (0..=units.len())
            .map(|count| units[..count].concat())
            .rfind(|valid_prefix| valid_prefix.len() <= truncated_len);
        let (valid_prefix, truncated) =
            (valid_prefix.unwrap(), [&bytes[..truncated_len], &vec![0; zero_count]].concat());
        let expected = (build_result(valid_prefix.len(), truncated.len() > valid_prefix.len()), valid_prefix);
        assert_eq!(
            replay(&truncated).unwrap(),
            expected,
            "truncated at {truncated_len}, with {zero_count} zeros"
        );
    }
}

#[test]
fn long_args_and_transactions_span_multiple_reads() {
    let small_commands = build_aof("SET key value").repeat(30_000);
    let large_command = encode_command(&[b"SET", b"k", &[7; 3_000_000], b"KEEPTTL"]);
    let bytes = [
        &small_commands[..],
        &large_command,
        &build_aof("MULTI"),
        &small_commands,
        &large_command,
        &build_aof("EXEC"),
    ]
    .concat();
    assert!(replay(&bytes).unwrap() == (build_result(bytes.len(), false), bytes.clone()));
    assert_eq!(
        replay(&bytes[..bytes.len() - 1]).unwrap().0,
        build_result(small_commands.len() + large_command.len(), true)
    );
}

#[test]
fn annotations_are_skipped() {
    let bytes =
        [&b"#TS:1700000000\r\n"[..], &build_aof("MULTI"), b"#TS:1\r\n", &build_aof("DEL a; EXEC")].concat();
    assert_eq!(replay(&bytes).unwrap(), (build_result(bytes.len(), false), build_aof("MULTI; DEL a; EXEC")));
    assert_eq!(replay(&[&bytes[..], b"#TS:17\0\0"].concat()).unwrap().0, build_result(bytes.len(), true));
}

#[test]
fn error_offsets_are_relative_to_file_start() {
    let valid_prefix = build_aof("SET key value").repeat(10_000);
    let read = |tail: &[u8]| {
        replay_file(
            &mut &[&valid_prefix, tail].concat()[..],
            500,
            &mut Keyspace::new(1),
            &mut RecordingReplayer::default(),
        )
    };
    assert_eq!(read(b"*1\r").unwrap(), build_result(500 + valid_prefix.len(), true));
    for (tail, offset) in [
        (&build_aof("BAD a; DEL a")[..], 0),
        (b"SET a b\r\n", 0),
        (b"*0\r\n", 0),
        (b"*-1\r\n", 1),
        (b"*1\n", 2),
        (b"*1\r\n:1\r\n", 4),
        (b"*1\r\n$01\r\n", 6),
        (b"*1\r\n$1\r\nab\r\n", 9),
        (b"*1\r\n$99999999999999999999999\r\n", 14),
        (&build_aof("EXEC"), 0),
        (&build_aof("MULTI; MULTI"), 15),
        (&[&[0; 100_000][..], &build_aof("DEL a")].concat(), 0),
    ] {
        assert_eq!(
            read(tail).unwrap_err().offset,
            (500 + valid_prefix.len() + offset) as u64,
            "{}",
            tail.escape_ascii()
        );
    }
}

#[test]
fn corrupt_byte_is_not_classified_as_truncated_tail() {
    let start = build_aof(&format!("SET key {} PXAT 1800000000000; MULTI; INCR a; EXEC", "v".repeat(105)));
    for end in [build_aof("DEL a; DEL b"), [&build_aof("DEL a; DEL b")[..], b"*2\r\n$3\r\nD"].concat()] {
        for (offset, byte) in (0..start.len()).flat_map(|offset| (0..=255).map(move |byte| (offset, byte))) {
            let mut bytes = [&start[..], &end].concat();
            bytes[offset] = byte;
            let is_valid = replay(&bytes).map_or(true, |(result, _)| result.valid_bytes > start.len() as u64);
            assert!(is_valid, "{}", bytes.escape_ascii());
        }
    }
}

#[test]
fn length_past_eof_is_corruption_if_commands_follow() {
    let bytes = [&b"*2\r\n$3\r\nDEL\r\n$4000000000\r\nkey\r\n"[..], &build_aof("DEL a; DEL b")].concat();
    assert_eq!(replay(&bytes).unwrap_err().offset, 13);
    assert_eq!(replay(&[&bytes[..], &[0; 99]].concat()).unwrap_err().offset, 13);
}
