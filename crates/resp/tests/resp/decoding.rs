//! Fixed examples for the decoders and the encoder.

use std::io::ErrorKind;

use ringside_resp::{
    DecodeError, MAX_DEPTH, Token, Value, decode_value, encode_command, parse_token, read_value,
};

#[test]
fn parse_token_handles_every_type() {
    for (encoded, expected) in [
        ("_\r\n", Token::Null),
        ("$-1\r\n", Token::NullBulkString),
        ("*-1\r\n", Token::NullArray),
        ("#t\r\n", Token::Boolean(true)),
        ("#f\r\n", Token::Boolean(false)),
        (":+7\r\n", Token::Integer(7)),
        (":9223372036854775807\r\n", Token::Integer(i64::MAX)),
        (":-9223372036854775808\r\n", Token::Integer(i64::MIN)),
        (",-inf\r\n", Token::Double(b"-inf")),
        ("(12345678901234567890123\r\n", Token::BigNumber(b"12345678901234567890123")),
        ("+OK\r\n", Token::SimpleString(b"OK")),
        ("$0\r\n\r\n", Token::BulkString(b"")),
        ("$4\r\na\r\nb\r\n", Token::BulkString(b"a\r\nb")),
        ("=7\r\ntxt:abc\r\n", Token::VerbatimString { format: *b"txt", text: b"abc" }),
        ("-ERR x\r\n", Token::SimpleError(b"ERR x")),
        ("!3\r\nBAD\r\n", Token::BulkError(b"BAD")),
        ("*0\r\n", Token::Array(0)),
        ("~2\r\n", Token::Set(2)),
        (">3\r\n", Token::Push(3)),
        ("%4\r\n", Token::Map(4)),
        ("|5\r\n", Token::Attributes(5)),
    ] {
        let stream = format!("{encoded}+next");
        let mut input = stream.as_bytes();
        assert_eq!((parse_token(&mut input), input), (Ok(expected), &b"+next"[..]), "{encoded:?}");
    }
}

#[test]
fn parse_token_result_has_no_destructor() {
    assert!(!std::mem::needs_drop::<Result<Token, DecodeError>>());
}

#[test]
fn invalid_token_is_rejected_without_consuming_input() {
    for (encoded, expected) in [
        ("?1\r\n", DecodeError::UnknownType(b'?')),
        ("\r\n", DecodeError::MissingCrlf),
        ("+OK\n", DecodeError::MissingCrlf),
        ("$1\r\nabc", DecodeError::MissingCrlf),
        ("$\r\n", DecodeError::InvalidLength),
        ("$-2\r\n", DecodeError::InvalidLength),
        ("$?\r\n", DecodeError::InvalidLength),
        ("%-1\r\n", DecodeError::InvalidLength),
        ("*18446744073709551615\r\n", DecodeError::InvalidLength),
        (":-\r\n", DecodeError::InvalidInteger),
        (":1.5\r\n", DecodeError::InvalidInteger),
        (":9223372036854775808\r\n", DecodeError::InvalidInteger),
        (":-9223372036854775809\r\n", DecodeError::InvalidInteger),
        (":99999999999999999999\r\n", DecodeError::InvalidInteger),
        ("#x\r\n", DecodeError::InvalidBoolean),
        ("_x\r\n", DecodeError::InvalidNull),
        ("=3\r\ntxt\r\n", DecodeError::InvalidVerbatimString),
    ] {
        let mut input = encoded.as_bytes();
        assert_eq!((parse_token(&mut input), input), (Err(expected), encoded.as_bytes()), "{encoded:?}");
        assert_eq!(read_value(&mut input).unwrap_err().kind(), ErrorKind::InvalidData, "{encoded:?}");
    }
}

#[test]
fn nesting_depth_is_limited() {
    for header in ["*1\r\n", "~1\r\n", ">1\r\n", "%1\r\n_\r\n", "|0\r\n"] {
        let decode_nested = |depth| decode_value(&mut (header.repeat(depth) + "_\r\n").as_bytes()).map(drop);
        assert_eq!(decode_nested(MAX_DEPTH), Ok(()));
        assert_eq!(decode_nested(MAX_DEPTH + 1), Err(DecodeError::NestingTooDeep));
        assert_eq!(decode_nested(100_000), Err(DecodeError::NestingTooDeep));
    }
}

/// Reserving these lengths at every depth would exceed a 47-bit address space, and abort the test.
#[test]
fn announced_length_is_not_preallocated() {
    for type_byte in "$=!*~>%|".chars() {
        let encoded = "%9999999999\r\n".repeat(MAX_DEPTH - 1) + &format!("{type_byte}9999999999\r\n_\r\n");
        assert_eq!(decode_value(&mut encoded.as_bytes()), Err(DecodeError::Incomplete));
        assert_eq!(read_value(&mut encoded.as_bytes()).unwrap_err().kind(), ErrorKind::UnexpectedEof);
    }
}

#[test]
fn accessors_distinguish_strings_from_errors() {
    for (encoded, is_error) in [
        ("+a\r\n", false),
        ("$1\r\na\r\n", false),
        ("=5\r\ntxt:a\r\n", false),
        ("-a\r\n", true),
        ("!1\r\na\r\n", true),
    ] {
        let value = decode_value(&mut encoded.as_bytes()).unwrap();
        assert_eq!(value.as_bytes(), (!is_error).then_some(&b"a"[..]));
        assert_eq!(value.as_error(), is_error.then_some(&b"a"[..]));
    }
    assert_eq!((Value::Null.as_bytes(), Value::Null.as_error()), (None, None));
}

#[test]
fn encode_command_appends_binary_arguments() {
    let mut output = b"prefix".to_vec();
    encode_command(&mut output, [&b"SET"[..], b"", b"\xff\r\n3456789"]);
    assert_eq!(output, b"prefix*3\r\n$3\r\nSET\r\n$0\r\n\r\n$10\r\n\xff\r\n3456789\r\n");
}
