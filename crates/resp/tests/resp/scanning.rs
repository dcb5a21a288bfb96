//! Fixed examples for `ReplyScanner`.

use ringside_resp::{MAX_LINE_BYTES, ReplyCounts, ReplyScanner};

const REPLIES: &[&str] = &[
    "+OK\r\n",
    ":-42\r\n",
    "$0\r\n\r\n",
    "$12\r\n-ERR\r\n$-1\r\n*\r\n",
    "$-1\r\n",
    "*-1\r\n",
    "*0\r\n",
    "-ERR first\r\n",
    "*3\r\n*2\r\n:1\r\n$-1\r\n*0\r\n-ERR nested\r\n",
    "_\r\n",
    ",1.5\r\n",
    "#t\r\n",
    "(12345678901234567890123\r\n",
    "!3\r\nBAD\r\n",
    "=7\r\ntxt:abc\r\n",
    "%2\r\n+a\r\n~1\r\n:1\r\n+b\r\n%0\r\n",
    "|1\r\n+ttl\r\n:3\r\n$1\r\nv\r\n",
    "*2\r\n|1\r\n+ttl\r\n:3\r\n:1\r\n:2\r\n",
];
const PUSHES: &str = ">2\r\n$10\r\ninvalidate\r\n*1\r\n$1\r\nk\r\n>2\r\n$10\r\ninvalidate\r\n_\r\n";

#[test]
fn reply_completes_at_its_last_byte() {
    let (mut scanner, mut counts) = (ReplyScanner::default(), ReplyCounts::default());
    for reply in REPLIES {
        for (index, byte) in reply.bytes().enumerate() {
            let reply_count = scanner.count_replies(&[byte], &mut counts).unwrap();
            assert_eq!(reply_count, u64::from(index + 1 == reply.len()), "byte {index} of {reply:?}");
        }
    }
}

#[test]
fn counts_are_independent_of_chunk_boundaries() {
    let stream = [PUSHES, &REPLIES.concat(), PUSHES, "+last\r\n"].concat().into_bytes();
    let expected =
        ReplyCounts { error_count: 3, null_count: 4, push_count: 4, first_error: Some("ERR first".into()) };
    for first in 0..=stream.len() {
        for second in first..=stream.len() {
            let (mut scanner, mut counts) = (ReplyScanner::default(), ReplyCounts::default());
            let chunks = [&stream[..first], &stream[first..second], &stream[second..]];
            let reply_count: u64 =
                chunks.iter().map(|chunk| scanner.count_replies(chunk, &mut counts).unwrap()).sum();
            assert_eq!(
                (reply_count, &counts),
                (REPLIES.len() as u64 + 1, &expected),
                "split at {first}, {second}"
            );
        }
    }
}

#[test]
fn other_protocols_are_rejected() {
    let unterminated_line = "+".repeat(MAX_LINE_BYTES + 1);
    for stream in [
        "HTTP/1.1 400\r\n",
        "\r\n",
        "+OK\n",
        "$\r\n",
        "$-2\r\n",
        "?1\r\n",
        "*99999999999\r\n",
        &unterminated_line,
    ] {
        let result = ReplyScanner::default().count_replies(stream.as_bytes(), &mut ReplyCounts::default());
        assert!(result.is_err(), "{stream:.20}");
    }
}

#[test]
fn merge_adds_counts_and_keeps_the_first_error() {
    let create_counts = |count, message: &str| ReplyCounts {
        error_count: count,
        null_count: 2 * count,
        push_count: 3 * count,
        first_error: Some(message.into()),
    };
    let mut total = ReplyCounts::default();
    total.merge(create_counts(1, "first"));
    total.merge(create_counts(2, "second"));
    assert_eq!(total, create_counts(3, "first"));
}
