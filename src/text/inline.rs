//! Argument splitting for inline commands and config files.

/// Splits `line` into arguments. `"…"` supports C escapes and `\xNN`; `'…'` supports only `\'`. Returns `None` if a
/// quote is not closed, or is closed in the middle of an argument.
pub fn split_args(mut line: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut args = Vec::new();
    loop {
        line = line.trim_ascii_start();
        if line.is_empty() {
            return Some(args);
        }
        let unquoted_len =
            line.iter().position(|&byte| byte.is_ascii_whitespace() || byte == b'"' || byte == b'\'');
        let (arg, rest) = line.split_at(unquoted_len.unwrap_or(line.len()));
        let mut arg = arg.to_vec();
        line = match rest {
            [quote @ (b'"' | b'\''), quoted @ ..] => append_unquoted(*quote, quoted, &mut arg)?,
            _ => rest,
        };
        args.push(arg);
    }
}

/// Quotes `arg` if needed, so that [`split_args`] returns it unchanged.
pub fn quote_arg(arg: impl AsRef<[u8]>) -> String {
    let arg = arg.as_ref();
    let is_plain =
        !arg.is_empty() && arg.iter().all(|byte| byte.is_ascii_graphic() && !b"\"'\\#".contains(byte));
    if is_plain { arg.escape_ascii().to_string() } else { format!("\"{}\"", arg.escape_ascii()) }
}

/// Appends `text` up to the closing `quote` to `arg`, and returns the text after the quote.
fn append_unquoted<'a>(quote: u8, mut text: &'a [u8], arg: &mut Vec<u8>) -> Option<&'a [u8]> {
    let parse_hex_digit = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, rest) = match (quote, text) {
            (b'"', [b'\\', b'x', high, low, rest @ ..])
                if parse_hex_digit(high).and(parse_hex_digit(low)).is_some() =>
            {
                (parse_hex_digit(high)? << 4 | parse_hex_digit(low)?, rest)
            }
            (b'"', [b'\\', escaped, rest @ ..]) => (unescape_byte(*escaped), rest),
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => {
                return rest.first().is_none_or(u8::is_ascii_whitespace).then_some(rest);
            }
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        arg.push(byte);
        text = rest;
    }
}

fn unescape_byte(letter: u8) -> u8 {
    match letter {
        b'n' => b'\n',
        b'r' => b'\r',
        b't' => b'\t',
        b'b' => 8,
        b'a' => 7,
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_escapes_are_decoded() {
        let args = split_args(br#"  set "a b\x41\n\"" 'it\'s\n' "" x"y z" "#).unwrap();
        assert_eq!(args, [&b"set"[..], b"a bA\n\"", b"it's\\n", b"", b"xy z"]);
    }

    #[test]
    fn unbalanced_quotes_are_rejected() {
        for line in [r#"a "b"#, "a 'b", r#""a"b"#, r#""a\"#] {
            assert_eq!(split_args(line.as_bytes()), None, "{line}");
        }
    }
}
