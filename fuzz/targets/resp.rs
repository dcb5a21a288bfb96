//! Fuzzes the request parser. The result must be the same for any chunk boundaries, and after re-encoding.
#![no_main]

use ringside::resp::{Batch, Parser, ParserLimits, ProtocolError};
use ringside::sys::alloc::get_thread_bytes;
use ringside::text::{quote_arg, split_args};
use ringside_fuzz::requests::Args;
use ringside_fuzz::support::dataset::append_to_aof;
use ringside_fuzz::{EXTREME_VALUES, choose_token, transcripts};

const LIMITS: ParserLimits = ParserLimits { max_bulk_bytes: 512 << 20, max_request_bytes: 1 << 30 };

fn parse_in_chunks(
    stream: &[u8],
    chunk_bytes: usize,
    receives_in_place: bool,
) -> (Batch, Result<(), ProtocolError>) {
    let (mut parser, mut batch, mut rest) = (Parser::default(), Batch::default(), stream);
    let (mut result, initial_bytes) = (Ok(()), get_thread_bytes());
    while result.is_ok() && !rest.is_empty() {
        let len = chunk_bytes.min(rest.len());
        result = if receives_in_place && parser.get_missing_bytes() > 0 {
            let (buffer, spare_bytes) = parser.get_receive_buffer();
            buffer.extend_from_slice(rest.split_off(..spare_bytes.min(len)).unwrap());
            parser.feed_receive_buffer(LIMITS, &mut batch)
        } else {
            parser.feed(rest.split_off(..len).unwrap(), LIMITS, &mut batch)
        };
    }
    assert!(
        get_thread_bytes() <= initial_bytes + 4096 + 80 * stream.len(),
        "allocation must be proportional to the bytes received"
    );
    (batch, result)
}

fn collect_requests(batch: &Batch) -> Vec<Args> {
    batch.iter().map(|request| request.iter().map(<[u8]>::to_vec).collect()).collect()
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let (batch, result) = parse_in_chunks(stream, usize::MAX, false);
    let (expected, mut encoded) = (collect_requests(&batch), Vec::new());
    for (chunk_bytes, receives_in_place) in [(1, false), (2 + stream.len() % 17, true), (300, false)] {
        let (other, other_result) = parse_in_chunks(stream, chunk_bytes, receives_in_place);
        assert_eq!((&collect_requests(&other), other_result), (&expected, result));
    }
    append_to_aof(&mut encoded, &batch);
    assert_eq!(collect_requests(&parse_in_chunks(&encoded, usize::MAX, false).0), expected);
    for request in expected {
        let line = request.iter().map(quote_arg).collect::<Vec<_>>().join(" ");
        assert_eq!(split_args(line.as_bytes()), Some(request));
    }
});

ringside_fuzz::mutator!(16, |rng, stream| {
    let suffix = match rng.u8(..3) {
        0 => transcripts::generate_encoded_requests(rng),
        1 => transcripts::mutate_transcript(rng, b""),
        _ => format!("*{}\r\n${}\r\n", choose_token(rng, EXTREME_VALUES), choose_token(rng, EXTREME_VALUES))
            .into(),
    };
    [stream, &suffix].concat()
});
