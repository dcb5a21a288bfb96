//! Parsed requests, ready to run.
//!
//! A batch owns its bytes, so a receive buffer returns to the kernel as soon as it is parsed, and a batch can be
//! sent to another thread. The trade-off is one `memcpy` for each receive, but none for each command.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

/// The byte range of an argument in its request's buffer.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    pub fn new(start: usize, len: usize) -> Self {
        Self { start: start as u32, len: len as u32 }
    }
}

#[derive(Clone, Copy, Debug)]
struct RequestExtent {
    first_span: u32,
    span_count: u32,
    /// 0 for the shared buffer, and otherwise an index into `Batch::large_requests` plus one.
    buffer_number: u32,
}

/// A request of at least this size keeps the buffer in which it was assembled, and is not copied.
pub(super) const LARGE_REQUEST_BYTES: usize = 4 * 1024;

/// A sequence of requests. A batch is cleared and reused, so the steady state allocates nothing.
#[derive(Debug, Default)]
pub struct Batch {
    pub(super) bytes: Vec<u8>,
    pub(super) spans: Vec<Span>,
    extents: Vec<RequestExtent>,
    large_requests: Vec<Arc<LargeRequest>>,
}

/// A request with its own buffer, which its copies share.
#[derive(Debug)]
pub(super) struct LargeRequest {
    pub bytes: Bytes,
    pub spans: Vec<Span>,
}

impl Batch {
    /// Creates a batch with a copy of `request`.
    pub fn from_request(request: Request) -> Self {
        let mut batch = Self::default();
        batch.push(request);
        batch
    }

    pub fn len(&self) -> usize {
        self.extents.len()
    }

    pub fn is_empty(&self) -> bool {
        self.extents.is_empty()
    }

    #[inline(always)]
    pub fn get(&self, index: usize) -> Request<'_> {
        let extent = self.extents[index];
        match extent.buffer_number {
            0 => {
                let spans = &self.spans[extent.first_span as usize..][..extent.span_count as usize];
                Request { bytes: &self.bytes, spans, large_request: None }
            }
            buffer_number => {
                let large = &self.large_requests[buffer_number as usize - 1];
                Request { bytes: &large.bytes, spans: &large.spans, large_request: Some(large) }
            }
        }
    }

    pub fn get_size_bytes(&self) -> usize {
        self.bytes.len()
            + size_of_val(&self.spans[..])
            + self.large_requests.iter().map(|large| large.bytes.len()).sum::<usize>()
    }

    /// Returns the memory allocated, excluding large requests.
    #[inline]
    pub fn get_allocated_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(&self.spans[..]) + self.get_overhead_bytes()
    }

    /// Returns the memory allocated beyond the bytes and spans of the requests.
    #[inline]
    pub fn get_overhead_bytes(&self) -> usize {
        (self.bytes.capacity() - self.bytes.len())
            + (self.spans.capacity() - self.spans.len()) * size_of::<Span>()
            + self.extents.capacity() * size_of::<RequestExtent>()
    }

    pub fn iter(&self) -> impl Iterator<Item = Request<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    /// Empties the batch. Keeps its capacity, unless that exceeds `MAX_RETAINED_BYTES`.
    pub fn clear(&mut self) {
        const MAX_RETAINED_BYTES: usize = 4 << 20;
        if self.bytes.capacity() + self.spans.capacity() * size_of::<Span>() > MAX_RETAINED_BYTES {
            *self = Self::default();
        }
        self.bytes.clear();
        self.spans.clear();
        self.extents.clear();
        self.large_requests.clear();
    }

    /// Appends a request that consists of `args`, unless `args` is empty.
    pub fn push_args(&mut self, args: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        let first_span = self.spans.len();
        for arg in args {
            self.spans.push(Span::new(self.bytes.len(), arg.as_ref().len()));
            self.bytes.extend_from_slice(arg.as_ref());
        }
        self.finish_request(first_span);
    }

    /// Appends a copy of a request from another batch. A large request shares its buffer.
    pub fn push(&mut self, request: Request<'_>) {
        match request.large_request {
            Some(large) => self.push_large(large.clone()),
            None => self.push_args(request.iter()),
        }
    }

    pub(super) fn push_large(&mut self, large: Arc<LargeRequest>) {
        self.large_requests.push(large);
        self.extents.push(RequestExtent {
            first_span: 0,
            span_count: 0,
            buffer_number: self.large_requests.len() as u32,
        });
    }

    /// Appends a request that consists of the spans from index `first_span`, if there are any.
    #[inline]
    pub(super) fn finish_request(&mut self, first_span: usize) {
        let span_count = (self.spans.len() - first_span) as u32;
        if span_count > 0 {
            self.extents.push(RequestExtent { first_span: first_span as u32, span_count, buffer_number: 0 });
        }
    }
}

/// One request: the command's name, then its arguments. It is never empty.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    bytes: &'a [u8],
    spans: &'a [Span],
    large_request: Option<&'a Arc<LargeRequest>>,
}

impl<'a> Request<'a> {
    /// Returns the number of arguments, including the command name.
    #[inline]
    pub fn get_arg_count(&self) -> usize {
        self.spans.len()
    }

    #[inline(always)]
    pub fn get_arg(&self, index: usize) -> &'a [u8] {
        let span = self.spans[index];
        &self.bytes[span.start as usize..][..span.len as usize]
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = &'a [u8]> + Clone {
        (0..self.get_arg_count()).map(move |index| self.get_arg(index))
    }

    /// Returns the memory that a copy would use.
    pub fn get_size_bytes(&self) -> usize {
        let address_range = self.get_address_range();
        address_range.end - address_range.start + size_of_val(self.spans)
    }

    #[inline]
    pub fn is_large(&self) -> bool {
        self.large_request.is_some()
    }

    /// Returns the buffer of a large request.
    #[inline]
    pub fn get_large_buffer(&self) -> Option<&'a Bytes> {
        self.large_request.map(|large| &large.bytes)
    }

    /// Returns an address range that contains every argument, including an empty last argument.
    #[inline]
    pub fn get_address_range(&self) -> Range<usize> {
        self.get_arg(0).as_ptr().addr()..self.get_arg(self.get_arg_count() - 1).as_ptr_range().end.addr() + 1
    }

    /// Returns an owned `arg`, which must belong to this request. Shares the buffer instead of copying if `arg` is
    /// at least 15/16 of a large request.
    pub fn share_arg(&self, arg: &[u8]) -> Bytes {
        match self.large_request.map(Arc::as_ref) {
            Some(LargeRequest { bytes, .. }) if arg.len() >= bytes.len() - bytes.len() / 16 => {
                bytes.slice_ref(arg)
            }
            _ => Bytes::copy_from_slice(arg),
        }
    }
}
