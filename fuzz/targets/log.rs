//! Parses the input as both a manifest and an incremental AOF. A manifest must round-trip, and an AOF with a truncated
//! tail must be valid once it is truncated at the offset that the reader reports.
#![no_main]

use ringside::config::Config;
use ringside::engine::Replay;
use ringside::keyspace::Keyspace;
use ringside::storage::CorruptionError;
use ringside::storage::aof::manifest::Manifest;
use ringside::storage::aof::reader::{ReplayResult, replay_file};
use ringside_fuzz::support::START_MS;
use ringside_fuzz::{choose_token, transcripts};

fn replay_aof(mut aof: &[u8]) -> Result<ReplayResult, CorruptionError> {
    replay_file(&mut aof, 0, &mut Keyspace::new(16), &mut Replay::new(&Config::default(), START_MS))
}

libfuzzer_sys::fuzz_target!(init: ringside::table::set_hash_seed(1), |file: &[u8]| {
    if let Ok(manifest) = Manifest::parse(file) {
        assert_eq!(Manifest::parse(&manifest.to_bytes()).unwrap(), manifest);
    }
    match replay_aof(file) {
        Err(error) => assert!(error.offset <= file.len() as u64, "{error}"),
        Ok(ReplayResult { valid_bytes, is_truncated: false }) => assert_eq!(valid_bytes, file.len() as u64),
        Ok(ReplayResult { valid_bytes, .. }) => {
            assert_eq!(replay_aof(&file[..valid_bytes as usize]).unwrap(), ReplayResult { valid_bytes, is_truncated: false });
        }
    }
});

ringside_fuzz::mutator!(16, |rng, file| {
    let suffix = match rng.u8(..8) {
        0 | 1 => format!("file {0} seq {0} type {1}\n", rng.u8(..), choose_token(rng, "b i h")).into(),
        2 => b"#TS:1\r\n".into(),
        _ => transcripts::generate_encoded_requests(rng),
    };
    [if rng.bool() { file } else { b"" }, &suffix].concat()
});
