//! Parses requests from a byte stream that may be split at any offset.
//!
//! Complete requests are copied to the batch. The parser stores only an incomplete request, with its scan
//! progress, so no byte is scanned twice. Memory is allocated as bytes arrive, never for a declared length.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::{iter, mem};

use super::batch::{Batch, LARGE_REQUEST_BYTES, LargeRequest, Span};
use crate::text::{parse_integer, split_args};

const MAX_LINE_BYTES: usize = 64 * 1024;
/// Spans are 32 bits wide.
const MAX_REQUEST_BYTES: usize = (u32::MAX - (1 << 24)) as usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    #[error("too big inline request")]
    InlineTooBig,
    #[error("unbalanced quotes in request")]
    UnbalancedQuotes,
    #[error("too big mbulk count string")]
    CountTooBig,
    #[error("invalid multibulk length")]
    InvalidCount,
    #[error("too big bulk count string")]
    LengthTooBig,
    #[error("invalid bulk length")]
    InvalidLength,
    #[error("expected '$', got '{}'", char::from(*.0))]
    NotBulk(u8),
    #[error("request exceeds client-query-buffer-limit")]
    RequestTooBig,
    #[error("unauthenticated multibulk length")]
    UnauthenticatedCount,
    #[error("unauthenticated bulk length")]
    UnauthenticatedLength,
}

impl ProtocolError {
    /// Returns the error, if any, for a request with `arg_count` and `arg_lengths` from an unauthenticated client.
    pub fn check_unauthenticated_limits(
        arg_count: usize,
        arg_lengths: impl IntoIterator<Item = usize>,
    ) -> Option<Self> {
        const MAX_ARG_COUNT: usize = 10;
        const MAX_ARG_BYTES: usize = 16 * 1024;
        if arg_count > MAX_ARG_COUNT {
            return Some(Self::UnauthenticatedCount);
        }
        arg_lengths.into_iter().any(|len| len > MAX_ARG_BYTES).then_some(Self::UnauthenticatedLength)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ParserLimits {
    /// `proto-max-bulk-len`. An argument under 1000 bytes may be accepted regardless of this limit.
    pub max_bulk_bytes: usize,
    /// `client-query-buffer-limit`
    pub max_request_bytes: usize,
}

/// The state of the scan of one request.
#[derive(Clone, Copy, Debug, Default)]
struct ScanProgress {
    /// The offset of the first byte that has not been parsed.
    offset: usize,
    /// 0 until the array header has been parsed.
    remaining_arg_count: usize,
}

enum ScanResult {
    Complete,
    Inline(Vec<Vec<u8>>),
    /// The request is incomplete. Holds the end offset of the current argument, if known.
    Incomplete(Option<usize>),
}

#[derive(Debug, Default)]
struct PartialRequest {
    bytes: Vec<u8>,
    spans: Vec<Span>,
    progress: ScanProgress,
    arg_end: Option<usize>,
    /// This request's contribution to [`PARTIAL_REQUEST_BYTES`].
    counted_bytes: usize,
}

static PARTIAL_REQUEST_BYTES: AtomicUsize = AtomicUsize::new(0);

/// Returns the memory of the incomplete large requests in all parsers of the process.
pub fn get_partial_request_bytes() -> usize {
    PARTIAL_REQUEST_BYTES.load(Relaxed)
}

impl Drop for PartialRequest {
    fn drop(&mut self) {
        if self.counted_bytes > 0 {
            PARTIAL_REQUEST_BYTES.fetch_sub(self.counted_bytes, Relaxed);
        }
    }
}

/// One connection's parser. It holds no memory between requests.
#[derive(Debug, Default)]
pub struct Parser {
    partial: Option<Box<PartialRequest>>,
}

impl Parser {
    /// Applies [`ProtocolError::check_unauthenticated_limits`] to the lengths declared by the incomplete request.
    pub fn check_unauthenticated_limits(&self) -> Option<ProtocolError> {
        let PartialRequest { bytes, spans, progress, arg_end, .. } = self.partial.as_deref()?;
        let declared_len =
            arg_end.and_then(|_| parse_header(bytes, progress.offset, b'$').ok()?).map(|(len, _)| len);
        let lengths = spans.iter().map(|span| span.len as usize).chain(declared_len);
        ProtocolError::check_unauthenticated_limits(spans.len() + progress.remaining_arg_count, lengths)
    }

    /// Appends to `batch` each request that `data` completes. After an error the requests before
    /// it are in the batch, and the stream cannot be parsed further.
    pub fn feed(
        &mut self,
        mut data: &[u8],
        limits: ParserLimits,
        batch: &mut Batch,
    ) -> Result<(), ProtocolError> {
        if let Some(mut partial) = self.partial.take() {
            match partial.resume(data, limits, batch)? {
                Some(rest) => data = rest,
                None => {
                    self.partial = Some(partial);
                    return Ok(());
                }
            }
        }
        loop {
            data = &data[scan_short_requests(data, batch)..];
            if data.is_empty() {
                return Ok(());
            }
            let (first_span, mut progress) = (batch.spans.len(), ScanProgress::default());
            match scan_request(data, &mut progress, &mut batch.spans, limits)? {
                ScanResult::Complete => {
                    let base = batch.bytes.len() as u32;
                    batch.spans[first_span..].iter_mut().for_each(|span| span.start += base);
                    batch.bytes.extend_from_slice(&data[..progress.offset]);
                    batch.finish_request(first_span);
                }
                ScanResult::Inline(args) => batch.push_args(args),
                ScanResult::Incomplete(arg_end) => {
                    let partial = self.partial.insert(Box::default());
                    partial.spans.extend(batch.spans.drain(first_span..));
                    (partial.progress, partial.arg_end) = (progress, arg_end);
                    partial.append_bytes(data);
                    return Ok(());
                }
            }
            data = &data[progress.offset..];
        }
    }
}

/// Receiving the rest of a long argument directly into the request's buffer, which avoids a copy.
impl Parser {
    /// Returns the number of bytes of the current argument that have not arrived.
    #[inline]
    pub fn get_missing_bytes(&self) -> usize {
        self.partial.as_ref().and_then(|partial| Some(partial.arg_end? - partial.bytes.len())).unwrap_or(0)
    }

    /// Returns the buffer to append to, and the maximum number of bytes to append, for which it has capacity.
    /// `get_missing_bytes` must be positive.
    pub fn get_receive_buffer(&mut self) -> (&mut Vec<u8>, usize) {
        let missing_bytes = self.get_missing_bytes();
        let partial = self.partial.as_mut().expect("a request is incomplete");
        partial.reserve_bytes(missing_bytes.min(partial.bytes.len()));
        let spare_bytes = partial.bytes.capacity() - partial.bytes.len();
        (&mut partial.bytes, spare_bytes.min(missing_bytes))
    }

    /// [`feed`](Self::feed) for the bytes appended to the [receive buffer](Self::get_receive_buffer).
    pub fn feed_receive_buffer(
        &mut self,
        limits: ParserLimits,
        batch: &mut Batch,
    ) -> Result<(), ProtocolError> {
        if self.partial.as_mut().expect("a request is incomplete").rescan(limits, batch)?.is_some() {
            self.partial = None;
        }
        Ok(())
    }
}

impl PartialRequest {
    /// Continues the request with `data`. If the request is then complete, returns the rest of `data`.
    fn resume<'a>(
        &mut self,
        mut data: &'a [u8],
        limits: ParserLimits,
        batch: &mut Batch,
    ) -> Result<Option<&'a [u8]>, ProtocolError> {
        while !data.is_empty() {
            // Small copies avoid copying the requests that follow this one.
            let max_copy_bytes = self.arg_end.map_or(256, |end| end - self.bytes.len());
            let (taken, rest) = data.split_at(max_copy_bytes.min(data.len()));
            self.append_bytes(taken);
            if let Some(trailing_bytes) = self.rescan(limits, batch)? {
                return Ok(Some(&data[taken.len() - trailing_bytes..]));
            }
            data = rest;
        }
        Ok(None)
    }

    /// If the request is complete, moves it to `batch` and returns the number of buffered bytes that follow it.
    fn rescan(&mut self, limits: ParserLimits, batch: &mut Batch) -> Result<Option<usize>, ProtocolError> {
        let result = scan_request(&self.bytes, &mut self.progress, &mut self.spans, limits)?;
        let trailing_bytes = self.bytes.len() - self.progress.offset;
        match result {
            ScanResult::Complete => self.move_into(batch),
            ScanResult::Inline(args) => batch.push_args(args),
            ScanResult::Incomplete(arg_end) => {
                self.arg_end = arg_end;
                let size_bytes = self.bytes.len() + size_of_val(&self.spans[..]);
                let is_too_big = size_bytes > limits.max_request_bytes.min(MAX_REQUEST_BYTES);
                return if is_too_big { Err(ProtocolError::RequestTooBig) } else { Ok(None) };
            }
        }
        Ok(Some(trailing_bytes))
    }

    fn append_bytes(&mut self, bytes: &[u8]) {
        self.reserve_bytes(bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// Grows the buffer in proportion to the bytes received. For a long argument, the final capacity nearly equals
    /// the argument's end, because the buffer may become a stored value. The growth steps are computed backwards
    /// from that size, to minimise copying.
    fn reserve_bytes(&mut self, additional_bytes: usize) {
        const GROWTH_FACTOR: usize = 32;
        let required_bytes = self.bytes.len() + additional_bytes;
        if required_bytes > self.bytes.capacity() {
            let capacity = match self.arg_end {
                Some(end) if end - self.progress.offset > self.progress.offset => {
                    let steps = iter::successors(Some(end + 256), |size| Some(size / GROWTH_FACTOR));
                    steps.take_while(|&size| size >= required_bytes).last().unwrap_or(required_bytes)
                }
                _ => required_bytes * 2,
            };
            if capacity >= LARGE_REQUEST_BYTES {
                // The span vector grows by doubling.
                let size_bytes = (capacity + 2 * size_of_val(&self.spans[..])).max(self.counted_bytes);
                PARTIAL_REQUEST_BYTES
                    .fetch_add(size_bytes - mem::replace(&mut self.counted_bytes, size_bytes), Relaxed);
            }
            self.bytes.reserve_exact(capacity - self.bytes.len());
        }
    }

    fn move_into(&mut self, batch: &mut Batch) {
        if self.progress.offset >= LARGE_REQUEST_BYTES && !self.spans.is_empty() {
            batch.push_large(Arc::new(LargeRequest {
                bytes: mem::take(&mut self.bytes).into(),
                spans: mem::take(&mut self.spans),
            }));
        } else {
            batch.push_args(
                self.spans.iter().map(|span| &self.bytes[span.start as usize..][..span.len as usize]),
            );
        }
    }
}

/// The fast path: complete arrays of arguments under 1000 bytes. Returns the offset of the first request that
/// needs the general path.
#[inline(never)]
fn scan_short_requests(data: &[u8], batch: &mut Batch) -> usize {
    let (base, mut start) = (batch.bytes.len(), 0);
    while let Some((count, mut offset)) = parse_short_header(data, start, b'*') {
        let first_span = batch.spans.len();
        for _ in 0..count {
            let Some((len, arg_start)) = parse_short_header(data, offset, b'$') else {
                offset = usize::MAX;
                break;
            };
            batch.spans.push(Span::new(base + arg_start, len));
            offset = arg_start + len + 2;
        }
        if offset > data.len() {
            batch.spans.truncate(first_span);
            break;
        }
        batch.finish_request(first_span);
        start = offset;
    }
    batch.bytes.extend_from_slice(&data[..start]);
    start
}

#[inline(always)]
fn parse_short_header(bytes: &[u8], offset: usize, marker: u8) -> Option<(usize, usize)> {
    let digit = |byte: u8| usize::from(byte - b'0');
    let [first, rest @ ..]: &[u8; 6] = bytes.get(offset..offset + 6)?.try_into().ok()?;
    match *rest {
        _ if *first != marker => None,
        [a @ b'0'..=b'9', b'\r', ..] => Some((digit(a), offset + 4)),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', b'\r', ..] => Some((digit(a) * 10 + digit(b), offset + 5)),
        [a @ b'1'..=b'9', b @ b'0'..=b'9', c @ b'0'..=b'9', b'\r', _] => {
            Some((digit(a) * 100 + digit(b) * 10 + digit(c), offset + 6))
        }
        _ => None,
    }
}

/// Scans one request from `progress.offset`, which must be less than `bytes.len()`.
fn scan_request(
    bytes: &[u8],
    progress: &mut ScanProgress,
    spans: &mut Vec<Span>,
    limits: ParserLimits,
) -> Result<ScanResult, ProtocolError> {
    if progress.remaining_arg_count == 0 {
        if bytes[progress.offset] != b'*' {
            return scan_inline(bytes, progress);
        }
        let Some((count, next)) = parse_header(bytes, progress.offset, b'*')? else {
            return Ok(ScanResult::Incomplete(None));
        };
        if count > i32::MAX as usize {
            return Err(ProtocolError::InvalidCount);
        }
        *progress = ScanProgress { offset: next, remaining_arg_count: count };
    }
    while progress.remaining_arg_count > 0 {
        let Some((len, start)) = parse_header(bytes, progress.offset, b'$')? else {
            return Ok(ScanResult::Incomplete(None));
        };
        if len > limits.max_bulk_bytes {
            return Err(ProtocolError::InvalidLength);
        }
        let end = start + len + 2;
        if end > bytes.len() {
            return Ok(ScanResult::Incomplete(Some(end)));
        }
        spans.push(Span::new(start, len));
        *progress = ScanProgress { offset: end, remaining_arg_count: progress.remaining_arg_count - 1 };
    }
    Ok(ScanResult::Complete)
}

/// Reads `<marker><number>\r\n`, and returns the number and the offset after the line.
fn parse_header(bytes: &[u8], offset: usize, marker: u8) -> Result<Option<(usize, usize)>, ProtocolError> {
    if let Some(short_header) = parse_short_header(bytes, offset, marker) {
        return Ok(Some(short_header));
    }
    let is_array = marker == b'*';
    let line = &bytes[offset..];
    let end = match memchr::memchr(b'\r', line) {
        Some(end) if end + 1 < line.len() => end,
        None if line.len() > MAX_LINE_BYTES => {
            return Err(if is_array { ProtocolError::CountTooBig } else { ProtocolError::LengthTooBig });
        }
        _ => return Ok(None),
    };
    if line[0] != marker {
        return Err(ProtocolError::NotBulk(line[0]));
    }
    let number = match parse_integer(&line[1..end]) {
        Some(number) if is_array || number >= 0 => number.max(0) as usize,
        _ => return Err(if is_array { ProtocolError::InvalidCount } else { ProtocolError::InvalidLength }),
    };
    Ok(Some((number, offset + end + 2)))
}

fn scan_inline(bytes: &[u8], progress: &mut ScanProgress) -> Result<ScanResult, ProtocolError> {
    let line = &bytes[progress.offset..];
    match memchr::memchr(b'\n', line) {
        Some(end) => {
            progress.offset += end + 1;
            split_args(&line[..end]).map(ScanResult::Inline).ok_or(ProtocolError::UnbalancedQuotes)
        }
        None if line.len() > MAX_LINE_BYTES => Err(ProtocolError::InlineTooBig),
        None => Ok(ScanResult::Incomplete(None)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMITS: ParserLimits = ParserLimits { max_bulk_bytes: 512 << 20, max_request_bytes: 1 << 20 };

    fn parse_chunks<'a>(chunks: impl Iterator<Item = &'a [u8]>) -> Result<Vec<Vec<Vec<u8>>>, ProtocolError> {
        let (mut parser, mut batch) = (Parser::default(), Batch::default());
        for chunk in chunks {
            parser.feed(chunk, LIMITS, &mut batch)?;
        }
        Ok(batch.iter().map(|request| request.iter().map(<[u8]>::to_vec).collect()).collect())
    }

    #[test]
    fn parsing_is_independent_of_chunk_boundaries() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (mut stream, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..rng.usize(1..8) {
                if rng.u8(..4) == 0 {
                    stream.extend(b"*0\r\n*-1\r\n\r\nset 'a b' c\r\n");
                    expected.push(vec![b"set".to_vec(), b"a b".to_vec(), b"c".to_vec()]);
                    continue;
                }
                let mut args = vec![Vec::new(); rng.usize(1..12)];
                stream.extend(format!("*{}\r\n", args.len()).bytes());
                for arg in &mut args {
                    let len = *rng.choice(&[0, 3, 9, 10, 99, 100, 300, 20_000]).unwrap();
                    arg.resize_with(len, || rng.u8(..));
                    stream.extend([format!("${len}\r\n").as_bytes(), arg, b"\r\n"].concat());
                }
                expected.push(args);
            }
            for size in [1, rng.usize(2..40), rng.usize(40..5000), stream.len()] {
                assert_eq!(parse_chunks(stream.chunks(size)).as_ref(), Ok(&expected), "chunk size {size}");
            }
        }
    }

    #[test]
    fn long_argument_can_be_received_in_place() {
        let arg: Vec<u8> = (0..700_000).map(|number| number as u8).collect();
        let stream =
            [b"*3\r\n$1\r\na\r\n$700000\r\n", &arg[..], b"\r\n$1\r\nb\r\n*1\r\n$700000\r\n", &arg, b"\r\n"]
                .concat();
        let (mut parser, mut batch, mut rest) = (Parser::default(), Batch::default(), &stream[..]);
        while !rest.is_empty() {
            if parser.get_missing_bytes() == 0 {
                parser.feed(rest.split_off(..10).unwrap(), LIMITS, &mut batch).unwrap();
            } else {
                let (buffer, spare_bytes) = parser.get_receive_buffer();
                assert!(buffer.capacity() - buffer.len() >= spare_bytes && spare_bytes > 0);
                buffer.extend_from_slice(rest.split_off(..spare_bytes.min(99_999)).unwrap());
                parser.feed_receive_buffer(LIMITS, &mut batch).unwrap();
            }
        }
        assert!(batch.iter().flat_map(|request| request.iter()).eq([&b"a"[..], &arg, b"b", &arg]));
        assert_eq!(batch.len(), 2);
    }

    #[test]
    fn malformed_requests_return_specific_errors() {
        let build_unterminated_line = |start: &str| [start.as_bytes(), &[b'1'; 70_000]].concat();
        let cases = [
            (b"*x\r\n".to_vec(), ProtocolError::InvalidCount),
            (b"*3000000000\r\n".to_vec(), ProtocolError::InvalidCount),
            (b"*1\r\n$-1\r\n".to_vec(), ProtocolError::InvalidLength),
            (b"*1\r\n$01\r\n".to_vec(), ProtocolError::InvalidLength),
            (b"*1\r\n$2000000000\r\n".to_vec(), ProtocolError::InvalidLength),
            (b"*1\r\nfoo\r\n".to_vec(), ProtocolError::NotBulk(b'f')),
            (b"get \"a\r\n".to_vec(), ProtocolError::UnbalancedQuotes),
            (build_unterminated_line(""), ProtocolError::InlineTooBig),
            (build_unterminated_line("*"), ProtocolError::CountTooBig),
            (build_unterminated_line("*1\r\n$"), ProtocolError::LengthTooBig),
            ([&b"*1\r\n$9000000\r\n"[..], &vec![0; 2 << 20]].concat(), ProtocolError::RequestTooBig),
        ];
        for (stream, error) in cases {
            assert_eq!(parse_chunks(stream.chunks(1000)), Err(error));
        }
    }

    #[test]
    fn declared_length_allocates_no_memory() {
        let mut parser = Parser::default();
        for chunk in [&b"*2000000000\r\n$500000000\r\n"[..], &[0; 100]] {
            parser.feed(chunk, LIMITS, &mut Batch::default()).unwrap();
        }
        assert!(parser.partial.unwrap().bytes.capacity() < 4096);
    }
}
