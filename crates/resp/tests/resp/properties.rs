//! Seeded property tests on randomly generated frames.

use std::io::{BufReader, ErrorKind};

use fastrand::Rng;
use ringside_resp::{DecodeError, ReplyCounts, ReplyScanner, Value, decode_value, read_value};

const SEED_COUNT: u64 = 2000;
const MAX_GENERATED_DEPTH: u32 = 3;
const SYNTAX_BYTES: &[u8] = b"\r\n+-:$*_#,(=!~>%|019t\xff";

/// Generates a value together with its encoding, independently of the crate under test.
struct FrameGenerator {
    rng: Rng,
    encoded: Vec<u8>,
}

impl FrameGenerator {
    fn generate_value(&mut self, depth: u32) -> Value {
        let type_bytes = if depth < MAX_GENERATED_DEPTH { "_nN#:,(+-$!=***~>%|" } else { "_nN#:,(+-$!=" };
        let type_byte = self.rng.choice(type_bytes.bytes()).unwrap();
        let (integer, len) = (self.rng.i64(..) >> self.rng.u32(..64), self.rng.usize(..5));
        let text = integer.to_string().into_bytes();
        let payload: Vec<_> = (0..3 * len).map(|_| *self.rng.choice(SYNTAX_BYTES).unwrap()).collect();
        let (header, value) = match type_byte {
            b'_' => ("_".into(), Value::Null),
            b'n' => ("$-1".into(), Value::NullBulkString),
            b'N' => ("*-1".into(), Value::NullArray),
            b'#' => (if integer < 0 { "#t" } else { "#f" }.into(), Value::Boolean(integer < 0)),
            b':' => (format!(":{integer}"), Value::Integer(integer)),
            b',' => (format!(",{integer}"), Value::Double(text)),
            b'(' => (format!("({integer}"), Value::BigNumber(text)),
            b'+' => (format!("+{integer}"), Value::SimpleString(text)),
            b'-' => (format!("-{integer}"), Value::SimpleError(text)),
            b'$' => return Value::BulkString(self.write_payload('$', "", payload)),
            b'!' => return Value::BulkError(self.write_payload('!', "", payload)),
            b'=' => {
                return Value::VerbatimString {
                    format: *b"txt",
                    text: self.write_payload('=', "txt:", payload),
                };
            }
            _ => return self.generate_aggregate(type_byte.into(), len, depth + 1),
        };
        self.encoded.extend(format!("{header}\r\n").bytes());
        value
    }

    fn write_payload(&mut self, type_byte: char, prefix: &str, payload: Vec<u8>) -> Vec<u8> {
        self.encoded.extend(format!("{type_byte}{}\r\n{prefix}", prefix.len() + payload.len()).bytes());
        self.encoded.extend(payload.iter().chain(b"\r\n"));
        payload
    }

    fn generate_aggregate(&mut self, type_byte: char, len: usize, depth: u32) -> Value {
        self.encoded.extend(format!("{type_byte}{len}\r\n").bytes());
        if let '%' | '|' = type_byte {
            let pairs = (0..len).map(|_| (self.generate_value(depth), self.generate_value(depth))).collect();
            return match type_byte {
                '%' => Value::Map(pairs),
                _ => Value::Attributed { attributes: pairs, value: self.generate_value(depth).into() },
            };
        }
        let elements = (0..len).map(|_| self.generate_value(depth)).collect();
        match type_byte {
            '*' => Value::Array(elements),
            '~' => Value::Set(elements),
            _ => Value::Push(elements),
        }
    }
}

fn generate_frame(seed: u64) -> (Value, Vec<u8>) {
    let mut generator = FrameGenerator { rng: Rng::with_seed(seed), encoded: Vec::new() };
    (generator.generate_value(0), generator.encoded)
}

/// Returns the reply count and the push count, or `None` if the scanner rejects `input`.
fn count_frames(input: &[u8]) -> Option<(u64, u64)> {
    let mut counts = ReplyCounts::default();
    Some((ReplyScanner::default().count_replies(input, &mut counts).ok()?, counts.push_count))
}

#[test]
fn decoders_consume_exactly_one_frame() {
    for seed in 0..SEED_COUNT {
        let (expected, encoded) = generate_frame(seed);
        let is_push = matches!(expected, Value::Push(_));
        assert_eq!(count_frames(&encoded), Some((u64::from(!is_push), u64::from(is_push))), "seed {seed}");

        let stream = encoded.repeat(2);
        let mut input = &stream[..];
        assert_eq!((decode_value(&mut input), input), (Ok(expected.clone()), &encoded[..]), "seed {seed}");

        let mut reader = BufReader::with_capacity(1 + seed as usize % 20, &stream[..]);
        for _ in 0..2 {
            assert_eq!(read_value(&mut reader).unwrap(), expected, "seed {seed}");
        }
        assert_eq!(read_value(&mut reader).unwrap_err().kind(), ErrorKind::UnexpectedEof, "seed {seed}");
    }
}

#[test]
fn frame_truncated_at_any_byte_is_incomplete() {
    for seed in 0..SEED_COUNT {
        let (_, encoded) = generate_frame(seed);
        for len in 0..encoded.len() {
            let mut input = &encoded[..len];
            assert_eq!(
                (decode_value(&mut input), input.len()),
                (Err(DecodeError::Incomplete), len),
                "seed {seed}"
            );
            assert_eq!(count_frames(input), Some((0, 0)), "seed {seed}");
            assert_eq!(read_value(&mut input).unwrap_err().kind(), ErrorKind::UnexpectedEof, "seed {seed}");
        }
    }
}

#[test]
fn decoders_agree_on_mutated_frames() {
    for seed in 0..10 * SEED_COUNT {
        let (mut encoded, mut rng) = (generate_frame(seed).1, Rng::with_seed(!seed));
        for _ in 0..rng.usize(1..4) {
            let index = rng.usize(..encoded.len());
            encoded[index] = *rng.choice(SYNTAX_BYTES).unwrap();
        }
        let (mut input, mut reader) = (&encoded[..], &encoded[..]);
        let decoded = decode_value(&mut input).ok().map(|value| (value, input.len()));
        assert_eq!(read_value(&mut reader).ok().map(|value| (value, reader.len())), decoded, "seed {seed}");
    }
}
