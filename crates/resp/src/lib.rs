//! The client side of RESP2 and RESP3: a command encoder, and reply decoders that share one grammar.
//!
//! | Decoder | Input | Output |
//! |---|---|---|
//! | [`parse_token`] | A buffer | One scalar or aggregate header, borrowed from the buffer |
//! | [`decode_value`], [`read_value`] | A buffer, or the caller's `BufRead` | One owned [`Value`] |
//! | [`ReplyScanner`] | A stream split at any byte | Counts of replies, errors, nulls and pushes |
//!
//! A *frame* is a top-level value: a reply or a push. RESP3's streamed strings and aggregates (`$?`, `*?`)
//! are rejected; Redis never sends them.
//!
//! ```
//! use ringside_resp::{Value, decode_value, encode_command};
//!
//! let mut request = Vec::new();
//! encode_command(&mut request, ["GET", "key"]);
//! assert_eq!(request, b"*2\r\n$3\r\nGET\r\n$3\r\nkey\r\n");
//!
//! let mut input = &b"$5\r\nvalue\r\n"[..];
//! assert_eq!(decode_value(&mut input), Ok(Value::BulkString(b"value".into())));
//! assert!(input.is_empty());
//! ```

#![forbid(unsafe_code)]

mod command;
mod error;
mod scanner;
mod token;
mod value;

pub use command::encode_command;
pub use error::{DecodeError, ScanError};
pub use scanner::{MAX_LINE_BYTES, ReplyCounts, ReplyScanner};
pub use token::{Token, parse_token};
pub use value::{MAX_DEPTH, Value, decode_value, read_value};

const CRLF: &[u8] = b"\r\n";
