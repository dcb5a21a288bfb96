//! Finds the command boundaries in an AOF.
//!
//! An AOF has no checksum, so only its framing can reveal corruption. This parser is therefore stricter than the
//! request parser: it accepts only arrays of bulk strings, and checks every line ending.

use std::ops::Range;

/// A `Batch` addresses arguments by 32-bit offsets, so no server can have logged a longer command.
const MAX_COMMAND_BYTES: usize = (u32::MAX - (1 << 23)) as usize;
const MAX_ANNOTATION_BYTES: usize = 64 * 1024;

/// The reason that a scan stopped.
#[derive(Clone, Copy, Debug)]
pub enum ScanStop {
    /// The input ends inside the line that starts at `offset`.
    IncompleteLine { offset: usize },
    /// The input ends inside an argument whose length line is at `offset`, with `remaining_arg_count` more to follow.
    IncompleteArg { offset: usize, start: usize, len: usize, remaining_arg_count: usize },
    /// The byte at `offset` is invalid.
    Malformed { offset: usize, cause: &'static str },
}

impl ScanStop {
    fn get_offset(self) -> usize {
        let (Self::IncompleteLine { offset }
        | Self::IncompleteArg { offset, .. }
        | Self::Malformed { offset, .. }) = self;
        offset
    }
}

/// Calls `visit` for each argument of the command at `offset`, and returns its end offset. An annotation has none.
#[inline(always)]
pub fn scan_command(bytes: &[u8], offset: usize, visit: impl FnMut(Range<usize>)) -> Result<usize, ScanStop> {
    if bytes.get(offset) == Some(&b'#') {
        return scan_annotation(bytes, offset);
    }
    match scan_number(bytes, offset, b'*', "expected the start of a command")? {
        (0, _) => Err(ScanStop::Malformed { offset, cause: "a command has no arguments" }),
        (arg_count, next) => match scan_args(bytes, next, arg_count, visit)? {
            end if end - offset > MAX_COMMAND_BYTES => {
                Err(ScanStop::Malformed { offset, cause: "a command is too long" })
            }
            end => Ok(end),
        },
    }
}

#[inline(always)]
fn scan_args(
    bytes: &[u8],
    mut offset: usize,
    arg_count: usize,
    mut visit: impl FnMut(Range<usize>),
) -> Result<usize, ScanStop> {
    for remaining_arg_count in (0..arg_count).rev() {
        let (len, start) = scan_number(bytes, offset, b'$', "expected a bulk length")?;
        let end = scan_line_end(bytes, start + len, "expected CRLF after a bulk string")?;
        offset = end.ok_or(ScanStop::IncompleteArg { offset, start, len, remaining_arg_count })?;
        visit(start..start + len);
    }
    Ok(offset)
}

/// Parses `<marker><digits>\r\n`, and returns the number and the offset of the next line.
#[inline(always)]
fn scan_number(
    bytes: &[u8],
    offset: usize,
    marker: u8,
    cause: &'static str,
) -> Result<(usize, usize), ScanStop> {
    if *bytes.get(offset).ok_or(ScanStop::IncompleteLine { offset })? != marker {
        return Err(ScanStop::Malformed { offset, cause });
    }
    let (mut number, mut end) = (0, offset + 1);
    while let Some(digit @ b'0'..=b'9') = bytes.get(end) {
        let follows_zero = number == 0 && end > offset + 1;
        number = number * 10 + usize::from(digit - b'0');
        if follows_zero || number > MAX_COMMAND_BYTES {
            return Err(ScanStop::Malformed {
                offset: end,
                cause: "a length has a leading zero or is too large",
            });
        }
        end += 1;
    }
    if end == offset + 1 && end < bytes.len() {
        return Err(ScanStop::Malformed { offset: end, cause: "expected a digit" });
    }
    Ok((
        number,
        scan_line_end(bytes, end, "expected the end of a line")?
            .ok_or(ScanStop::IncompleteLine { offset })?,
    ))
}

fn scan_annotation(bytes: &[u8], offset: usize) -> Result<usize, ScanStop> {
    let text = bytes[offset..].iter().take(MAX_ANNOTATION_BYTES).take_while(|byte| !byte.is_ascii_control());
    scan_line_end(bytes, offset + text.count(), "expected the end of an annotation")?
        .ok_or(ScanStop::IncompleteLine { offset })
}

/// Returns the offset after the CRLF at `offset`, or `None` if the input ends first.
#[inline(always)]
fn scan_line_end(bytes: &[u8], offset: usize, cause: &'static str) -> Result<Option<usize>, ScanStop> {
    match bytes.get(offset..).unwrap_or_default() {
        [b'\r', b'\n', ..] => Ok(Some(offset + 2)),
        [] | [b'\r'] => Ok(None),
        [b'\r', ..] => Err(ScanStop::Malformed { offset: offset + 1, cause }),
        _ => Err(ScanStop::Malformed { offset, cause }),
    }
}

/// Checks an argument of declared length `len` that extends past the end of the file. Either the write was truncated,
/// or `len` is corrupt and `contents` is the argument followed by the rest of the AOF. Returns whether `contents` shows
/// evidence of the latter.
///
/// A value that contains AOF data can cause a false positive. Rejecting that file loses no data, whereas truncating a
/// corrupt file would.
pub fn contains_commands(contents: &[u8], len: usize, remaining_arg_count: usize) -> bool {
    ends_with_complete_commands(contents)
        || iter_lengths_with_one_lower_digit(len).any(|len| {
            let arg_end = scan_line_end(contents, len, "").ok().flatten();
            let command_end =
                arg_end.and_then(|offset| scan_args(contents, offset, remaining_arg_count, drop).ok());
            command_end.is_some_and(|offset| scan_command(contents, offset, drop).is_ok())
        })
}

fn ends_with_complete_commands(bytes: &[u8]) -> bool {
    let mut search_start = 0;
    while let Some(match_offset) = memchr::memmem::find(&bytes[search_start..], b"\r\n*") {
        let mut offset = search_start + match_offset + 2;
        search_start = loop {
            match scan_command(bytes, offset, drop) {
                Ok(end) if end == bytes.len() => return true,
                Ok(end) => offset = end,
                // The search never backtracks, so its cost is linear.
                Err(stop) => break (stop.get_offset() - 2).max(search_start + match_offset + 1),
            }
        };
    }
    false
}

fn iter_lengths_with_one_lower_digit(len: usize) -> impl Iterator<Item = usize> {
    let digit_weights = (0..=len.max(1).ilog10()).map(|power| 10_usize.pow(power));
    digit_weights
        .flat_map(move |weight| (1..=len / weight % 10).map(move |decrement| len - decrement * weight))
}
