//! Command encoding and reply decoding for the blocking clients of `freshness` and `stalls`.

use std::fmt;
use std::io::{BufRead, ErrorKind};

use anyhow::{Context, bail, ensure};
use ringside_resp::{Value, encode_command, read_value};

/// Appends `command`, whose arguments are separated by single spaces, to `output`.
pub fn encode_command_line(output: &mut Vec<u8>, command: &str) {
    encode_command(output, command.split(' '));
}

/// Returns a string or integer reply as text.
pub fn get_text(reply: &Value) -> anyhow::Result<String> {
    match (reply, reply.as_bytes()) {
        (_, Some(bytes)) => Ok(String::from_utf8_lossy(bytes).into()),
        (Value::Integer(integer), _) => Ok(integer.to_string()),
        _ => bail!("expected a string or an integer, but received {reply:?}"),
    }
}

/// Returns the elements of a two-element array or of a one-entry map as text.
pub fn get_text_pair(reply: &Value) -> anyhow::Result<(String, String)> {
    match reply {
        Value::Array(elements) if let [first, second] = &elements[..] => {
            Ok((get_text(first)?, get_text(second)?))
        }
        Value::Map(entries) if let [(key, value)] = &entries[..] => Ok((get_text(key)?, get_text(value)?)),
        _ => bail!("expected a pair of strings, but received {reply:?}"),
    }
}

/// An error reply, as opposed to a connection failure.
#[derive(Debug)]
pub struct ErrorReply(pub String);

impl fmt::Display for ErrorReply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the server returned an error: {}", self.0)
    }
}

impl std::error::Error for ErrorReply {}

/// Reads one reply or push. An error reply is returned as an [`ErrorReply`].
pub fn read_frame(reader: &mut impl BufRead) -> anyhow::Result<Value> {
    let frame = match read_value(reader) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => bail!("the server closed the connection"),
        result => result.context("cannot read from the server")?,
    };
    match frame.as_error() {
        Some(message) => bail!(ErrorReply(String::from_utf8_lossy(message).into())),
        None => Ok(frame),
    }
}

/// Fails if `info`, the reply to `INFO keyspace`, lists any keys.
pub fn ensure_no_keys(info: &Value) -> anyhow::Result<()> {
    ensure!(
        !get_text(info)?.contains("keys="),
        "the server contains keys, which this benchmark would delete: pass --flush to allow it"
    );
    Ok(())
}
