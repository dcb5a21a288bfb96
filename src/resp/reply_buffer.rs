//! A connection's replies and pushes, in order, encoded for its protocol version.
//!
//! A position can be *reserved* for a reply that is not ready. Later output is not sent until the reservation is
//! filled, so that an invalidation cannot overtake the reply that it invalidates.

use std::collections::VecDeque;
use std::mem;
use std::ops::Deref;

use bytes::Bytes;

use super::BufferPool;

/// A buffer of this size is sealed instead of grown, so a large reply is never copied as it grows.
pub const CHUNK_BYTES: usize = 64 * 1024;
/// A type marker, a signed 64-bit number and CRLF.
const MAX_HEADER_BYTES: usize = 23;
/// The longest text that [`copy_short`] copies.
const MAX_SHORT_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Protocol {
    #[default]
    Resp2,
    Resp3,
}

impl Protocol {
    pub fn get_version(self) -> i64 {
        if self == Self::Resp3 { 3 } else { 2 }
    }
}

/// Bytes to send.
#[derive(Debug)]
pub enum Chunk {
    Owned(Vec<u8>),
    /// A large string, shared with the keyspace.
    Shared(Bytes),
}

impl Deref for Chunk {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Shared(bytes) => bytes,
        }
    }
}

impl Chunk {
    /// Returns the memory that the chunk owns, which is 0 for a shared chunk.
    #[inline]
    pub fn get_allocated_bytes(&self) -> usize {
        match self {
            Self::Owned(bytes) => bytes.capacity(),
            Self::Shared(_) => 0,
        }
    }
}

/// Identifies a reservation in a [`ReplyBuffer`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReservationId(u32);

/// A position in a [`ReplyBuffer`]. Taking a chunk or inserting before the position invalidates it.
#[derive(Clone, Copy, Debug)]
pub struct BufferPosition {
    part_index: usize,
    offset: usize,
}

#[derive(Debug)]
enum BufferPart {
    Ready(Chunk),
    Reserved(ReservationId),
}

#[derive(Debug, Default)]
pub struct ReplyBuffer {
    pub protocol: Protocol,
    /// The buffer being written. It follows all of `sealed`.
    tail: Vec<u8>,
    sealed: VecDeque<BufferPart>,
    sealed_bytes: usize,
    /// The total capacity of the owned chunks in `sealed`, measured when each was added.
    sealed_capacity_bytes: usize,
    reservation_count: u32,
}

/// The queue.
impl ReplyBuffer {
    pub fn new(protocol: Protocol) -> Self {
        Self { protocol, ..Self::default() }
    }

    #[inline]
    pub fn get_size_bytes(&self) -> usize {
        self.sealed_bytes + self.tail.len()
    }

    /// Returns the capacity of the owned buffers, excluding shared chunks.
    #[inline]
    pub fn get_allocated_bytes(&self) -> usize {
        self.sealed_capacity_bytes + self.tail.capacity()
    }

    /// The buffer that is being written.
    pub fn get_tail(&self) -> &Vec<u8> {
        &self.tail
    }

    /// The number of chunks before the tail.
    pub fn get_sealed_chunk_count(&self) -> usize {
        self.sealed.len()
    }

    /// Takes a buffer from `pool` if the tail has no capacity.
    #[inline]
    pub fn acquire_buffer(&mut self, pool: &mut BufferPool) {
        if self.tail.capacity() == 0 {
            self.tail = pool.take();
        }
    }

    /// The memory of its last chunk, for a [`BufferPool`].
    #[inline]
    pub fn into_buffer(self) -> Vec<u8> {
        self.tail
    }

    #[inline]
    fn subtract_chunk_size(&mut self, chunk: &Chunk) {
        self.sealed_bytes -= chunk.len();
        // A chunk may have been split or have grown since it was counted.
        self.sealed_capacity_bytes = if self.sealed.is_empty() {
            0
        } else {
            self.sealed_capacity_bytes.saturating_sub(chunk.get_allocated_bytes())
        };
    }

    /// Takes the next chunk, unless a reservation precedes it.
    #[inline]
    pub fn take_chunk(&mut self) -> Option<Chunk> {
        match self.sealed.pop_front() {
            None if self.tail.is_empty() => None,
            None => Some(Chunk::Owned(mem::take(&mut self.tail))),
            Some(BufferPart::Ready(chunk)) => {
                self.subtract_chunk_size(&chunk);
                Some(chunk)
            }
            Some(reserved) => {
                self.sealed.push_front(reserved);
                None
            }
        }
    }

    #[inline]
    pub fn get_position(&self) -> BufferPosition {
        BufferPosition { part_index: self.sealed.len(), offset: self.tail.len() }
    }

    /// Returns the whole contents as one slice. The buffer must have no reservation.
    #[inline]
    pub fn make_contiguous(&mut self) -> &[u8] {
        if !self.sealed.is_empty() {
            let mut contiguous = Vec::with_capacity(self.get_size_bytes());
            while let Some(chunk) = self.take_chunk() {
                contiguous.extend_from_slice(&chunk);
            }
            self.tail = contiguous;
        }
        &self.tail
    }

    /// Empties the buffer. Keeps its capacity, unless the contents exceed `CHUNK_BYTES`.
    #[inline]
    pub fn clear(&mut self) {
        if self.get_size_bytes() > CHUNK_BYTES {
            *self = Self::new(self.protocol);
        }
        self.rewind_to(BufferPosition { part_index: 0, offset: 0 });
    }

    /// Discards the bytes written after `position`.
    pub fn rewind_to(&mut self, position: BufferPosition) {
        while self.sealed.len() > position.part_index {
            if let Some(BufferPart::Ready(chunk)) = self.sealed.pop_back() {
                self.subtract_chunk_size(&chunk);
                if let Chunk::Owned(bytes) = chunk {
                    self.tail = bytes;
                }
            }
        }
        self.tail.truncate(position.offset);
    }

    /// Reserves `position` for a reply. Later output is not sent until [`fill_reservation`](Self::fill_reservation).
    pub fn reserve_reply(&mut self, position: BufferPosition) -> ReservationId {
        self.reservation_count = self.reservation_count.wrapping_add(1);
        let reservation = ReservationId(self.reservation_count);
        if position.part_index == self.sealed.len() {
            self.seal_tail(0);
        }
        let suffix = self.get_buffer_at(position).split_off(position.offset);
        self.sealed.insert(position.part_index + 1, BufferPart::Ready(Chunk::Owned(suffix)));
        self.sealed.insert(position.part_index + 1, BufferPart::Reserved(reservation));
        reservation
    }

    /// Replaces `reservation` with `reply`, which may be empty.
    pub fn fill_reservation(&mut self, reservation: ReservationId, reply: ReplyBuffer) {
        let index = self
            .sealed
            .iter()
            .position(|part| matches!(part, BufferPart::Reserved(id) if *id == reservation));
        let mut later_parts = self.sealed.split_off(index.expect("a reservation is filled only once"));
        later_parts.pop_front();
        self.splice_buffer(reply);
        self.sealed.append(&mut later_parts);
    }

    /// Appends `other` without copying its bytes.
    pub fn append(&mut self, other: ReplyBuffer) {
        self.seal_tail(0);
        self.splice_buffer(other);
    }

    /// Appends an encoded `chunk` without copying it.
    pub fn append_chunk(&mut self, chunk: Chunk) {
        if !self.tail.is_empty() {
            self.seal_tail(0);
        }
        self.sealed_bytes += chunk.len();
        self.sealed_capacity_bytes += chunk.get_allocated_bytes();
        self.sealed.push_back(BufferPart::Ready(chunk));
    }

    /// Moves the contents of `other` to the end, by copying if they are at most `CHUNK_BYTES`.
    #[inline]
    pub fn move_from(&mut self, other: &mut ReplyBuffer) {
        if other.sealed.is_empty() && other.tail.len() <= CHUNK_BYTES {
            self.write_raw(&other.tail);
            other.tail.clear();
        } else {
            self.append(mem::take(other));
        }
    }

    /// Returns the number of bytes that precede `reservation`.
    pub fn count_bytes_before(&self, reservation: ReservationId) -> usize {
        let earlier_parts = self
            .sealed
            .iter()
            .take_while(|part| !matches!(part, BufferPart::Reserved(id) if *id == reservation));
        earlier_parts.map(|part| if let BufferPart::Ready(chunk) = part { chunk.len() } else { 0 }).sum()
    }

    fn splice_buffer(&mut self, mut other: ReplyBuffer) {
        other.seal_tail(0);
        self.sealed_bytes += other.sealed_bytes;
        self.sealed_capacity_bytes += other.sealed_capacity_bytes;
        self.sealed.append(&mut other.sealed);
    }

    fn seal_tail(&mut self, next_capacity: usize) {
        let sealed_tail = mem::replace(&mut self.tail, Vec::with_capacity(next_capacity));
        self.sealed_bytes += sealed_tail.len();
        self.sealed_capacity_bytes += sealed_tail.capacity();
        self.sealed.push_back(BufferPart::Ready(Chunk::Owned(sealed_tail)));
    }

    fn get_buffer_at(&mut self, position: BufferPosition) -> &mut Vec<u8> {
        match self.sealed.get_mut(position.part_index) {
            None => &mut self.tail,
            Some(BufferPart::Ready(Chunk::Owned(bytes))) => bytes,
            Some(_) => unreachable!("a BufferPosition refers to an owned chunk"),
        }
    }

    #[inline(always)]
    pub fn reserve_bytes(&mut self, bytes: usize) {
        if self.tail.capacity() - self.tail.len() < bytes {
            self.grow_tail(bytes);
        }
    }

    #[cold]
    fn grow_tail(&mut self, bytes: usize) {
        if self.tail.len() + bytes > CHUNK_BYTES && self.tail.len() >= CHUNK_BYTES / 4 {
            self.seal_tail(bytes.max(CHUNK_BYTES));
        } else {
            self.tail.reserve_exact((self.tail.len() + bytes).max(256).next_power_of_two() - self.tail.len());
        }
    }
}

/// The encodings.
impl ReplyBuffer {
    #[inline]
    fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }

    /// Writes `bytes`, which are already encoded.
    #[inline(always)]
    pub fn write_raw(&mut self, bytes: &[u8]) {
        self.reserve_bytes(bytes.len());
        self.tail.extend_from_slice(bytes);
    }

    #[inline(always)]
    fn write_header(&mut self, marker: u8, number: i64) {
        self.reserve_bytes(MAX_HEADER_BYTES);
        self.write_header_unreserved(marker, number);
    }

    #[inline(always)]
    fn write_header_unreserved(&mut self, marker: u8, number: i64) {
        let (tens, ones) = (b'0' + number as u8 / 10, b'0' + number as u8 % 10);
        match number {
            0..10 => self.tail.extend_from_slice(&[marker, ones, b'\r', b'\n']),
            10..100 => self.tail.extend_from_slice(&[marker, tens, ones, b'\r', b'\n']),
            _ => self.write_line(marker, itoa::Buffer::new().format(number).as_bytes()),
        }
    }

    fn write_line(&mut self, marker: u8, text: &[u8]) {
        if text.len() <= MAX_SHORT_BYTES {
            return self.write_short_line([marker], text);
        }
        self.reserve_bytes(text.len() + 3);
        self.tail.push(marker);
        self.tail.extend_from_slice(text);
        self.tail.extend_from_slice(b"\r\n");
    }

    #[inline]
    pub fn write_ok(&mut self) {
        self.write_raw(b"+OK\r\n");
    }

    pub fn write_status(&mut self, text: &str) {
        self.write_line(b'+', text.as_bytes());
    }

    /// Writes an error. `text` starts with the error code and may contain client input, so CR and LF become spaces.
    pub fn write_error(&mut self, text: &[u8]) {
        let text: Vec<u8> =
            text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }).collect();
        self.write_line(b'-', &text);
    }

    #[inline]
    pub fn write_integer(&mut self, number: i64) {
        self.write_header(b':', number);
    }

    #[inline]
    pub fn write_count(&mut self, number: usize) {
        self.write_integer(number as i64);
    }

    #[inline]
    pub fn write_bit(&mut self, is_set: bool) {
        self.write_integer(i64::from(is_set));
    }

    pub fn write_double(&mut self, number: f64) {
        self.write_formatted_double(&super::format_double(number));
    }

    pub fn write_formatted_double(&mut self, text: &[u8]) {
        if self.is_resp3() { self.write_line(b',', text) } else { self.write_bulk(text) }
    }

    #[inline(always)]
    pub fn write_bulk(&mut self, bytes: &[u8]) {
        let len = bytes.len();
        if len > MAX_SHORT_BYTES {
            return self.write_long_bulk(bytes);
        }
        let (tens, ones) = (b'0' + len as u8 / 10, b'0' + len as u8 % 10);
        match len {
            ..10 => self.write_short_line([b'$', ones, b'\r', b'\n'], bytes),
            _ => self.write_short_line([b'$', tens, ones, b'\r', b'\n'], bytes),
        }
    }

    /// Writes `header`, `text` and CRLF with one capacity check and no call of `memcpy`, which would cost more than
    /// the copy. `text` has at most `MAX_SHORT_BYTES`.
    #[inline(always)]
    fn write_short_line<const N: usize>(&mut self, header: [u8; N], text: &[u8]) {
        const LINE_BYTES: usize = MAX_SHORT_BYTES + 8;
        self.reserve_bytes(LINE_BYTES);
        let start = self.tail.len();
        self.tail.extend_from_slice(&[0; LINE_BYTES]);
        let line = &mut self.tail[start..start + LINE_BYTES];
        line[..N].copy_from_slice(&header);
        copy_short(&mut line[N..N + text.len()], text);
        line[N + text.len()..][..2].copy_from_slice(b"\r\n");
        self.tail.truncate(start + N + text.len() + 2);
    }

    fn write_long_bulk(&mut self, bytes: &[u8]) {
        self.reserve_bytes(bytes.len() + MAX_HEADER_BYTES + 2);
        self.write_header_unreserved(b'$', bytes.len() as i64);
        self.tail.extend_from_slice(bytes);
        self.tail.extend_from_slice(b"\r\n");
    }

    pub fn write_text(&mut self, text: &str) {
        self.write_bulk(text.as_bytes());
    }

    /// Writes a bulk string that is sent from `bytes` without a copy.
    pub fn write_shared_bulk(&mut self, bytes: Bytes) {
        self.write_header(b'$', bytes.len() as i64);
        self.seal_tail(0);
        self.sealed_bytes += bytes.len();
        self.sealed.push_back(BufferPart::Ready(Chunk::Shared(bytes)));
        self.write_raw(b"\r\n");
    }

    #[inline]
    pub fn write_bulk_or_null(&mut self, bytes: Option<&[u8]>) {
        match bytes {
            Some(bytes) => self.write_bulk(bytes),
            None => self.write_null(),
        }
    }

    /// Writes human-readable text, which RESP3 clients print without escaping.
    pub fn write_verbatim(&mut self, text: &[u8]) {
        self.write_verbatim_as(*b"txt", text);
    }

    pub fn write_verbatim_as(&mut self, format: [u8; 3], text: &[u8]) {
        if !self.is_resp3() {
            return self.write_bulk(text);
        }
        self.write_header(b'=', text.len() as i64 + 4);
        self.write_raw(&format);
        self.write_raw(b":");
        self.write_raw(text);
        self.write_raw(b"\r\n");
    }

    #[inline]
    pub fn write_null(&mut self) {
        self.write_raw(if self.is_resp3() { b"_\r\n" } else { b"$-1\r\n" });
    }

    pub fn write_null_array(&mut self) {
        self.write_raw(if self.is_resp3() { b"_\r\n" } else { b"*-1\r\n" });
    }

    #[inline]
    pub fn write_array_header(&mut self, len: usize) {
        self.write_header(b'*', len as i64);
    }

    pub fn write_bulk_array<T: AsRef<[u8]>>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    ) {
        let items = items.into_iter();
        self.write_array_header(items.len());
        items.for_each(|item| self.write_bulk(item.as_ref()));
    }

    /// Writes an array whose length is not known in advance. `write_items` writes the elements and returns their count.
    pub fn write_array_with(&mut self, write_items: impl FnOnce(&mut Self) -> usize) {
        let position = self.get_position();
        let len = write_items(self);
        self.insert_array_header(position, len);
    }

    /// Inserts an array header at `position`, for the `len` values written after it.
    pub fn insert_array_header(&mut self, position: BufferPosition, len: usize) {
        self.insert_header(position, b'*', len);
    }

    /// Inserts a map header at `position`. In RESP2 it is an array header with one element for each pair.
    pub fn insert_pairs_header(&mut self, position: BufferPosition, pair_count: usize) {
        self.insert_header(position, if self.is_resp3() { b'%' } else { b'*' }, pair_count);
    }

    fn insert_header(&mut self, position: BufferPosition, marker: u8, len: usize) {
        let mut header = arrayvec::ArrayVec::<u8, MAX_HEADER_BYTES>::new();
        header.push(marker);
        header.extend(itoa::Buffer::new().format(len).bytes().chain(*b"\r\n"));
        if position.part_index < self.sealed.len() {
            self.sealed_bytes += header.len();
        }
        self.get_buffer_at(position).splice(position.offset..position.offset, header);
    }

    pub fn write_set_header(&mut self, len: usize) {
        self.write_header(if self.is_resp3() { b'~' } else { b'*' }, len as i64);
    }

    pub fn write_map_header(&mut self, pair_count: usize) {
        if self.is_resp3() {
            self.write_header(b'%', pair_count as i64)
        } else {
            self.write_array_header(pair_count * 2)
        }
    }

    pub fn write_push_header(&mut self, len: usize) {
        self.write_header(if self.is_resp3() { b'>' } else { b'*' }, len as i64);
    }
}

/// Copies at most [`MAX_SHORT_BYTES`] between slices of equal length, as two blocks that may overlap.
#[inline(always)]
fn copy_short(destination: &mut [u8], source: &[u8]) {
    #[inline(always)]
    fn copy_ends<const N: usize>(destination: &mut [u8], source: &[u8]) {
        let last = source.len() - N;
        destination[..N].copy_from_slice(&source[..N]);
        destination[last..last + N].copy_from_slice(&source[last..]);
    }
    match source.len() {
        16.. => copy_ends::<16>(destination, source),
        8.. => copy_ends::<8>(destination, source),
        4.. => copy_ends::<4>(destination, source),
        2.. => copy_ends::<2>(destination, source),
        1 => destination[0] = source[0],
        0 => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drain_to_string(buffer: &mut ReplyBuffer) -> String {
        std::iter::from_fn(|| buffer.take_chunk())
            .map(|chunk| String::from_utf8_lossy(&chunk).into_owned())
            .collect()
    }

    #[test]
    fn strings_of_every_short_length_are_encoded() {
        let mut buffer = ReplyBuffer::default();
        for len in 0..=MAX_SHORT_BYTES + 1 {
            let text: String = ('A'..).take(len).collect();
            buffer.write_text(&text);
            buffer.write_status(&text);
            assert_eq!(drain_to_string(&mut buffer), format!("${len}\r\n{text}\r\n+{text}\r\n"));
        }
    }

    #[test]
    fn reservation_blocks_later_output() {
        let mut buffer = ReplyBuffer::default();
        buffer.write_integer(1);
        let position = buffer.get_position();
        buffer.write_integer(3);
        let reservation = buffer.reserve_reply(position);
        buffer.write_integer(4);
        assert_eq!(drain_to_string(&mut buffer), ":1\r\n");

        let mut reply = ReplyBuffer::default();
        reply.write_integer(2);
        buffer.fill_reservation(reservation, reply);
        assert_eq!(drain_to_string(&mut buffer), ":2\r\n:3\r\n:4\r\n");
        assert_eq!(buffer.get_size_bytes(), 0);
    }

    #[test]
    fn positions_stay_valid_across_chunks() {
        let mut buffer = ReplyBuffer::default();
        buffer.write_ok();
        buffer.write_array_with(|buffer| {
            buffer.write_shared_bulk(Bytes::from_static(b"x"));
            1
        });
        let position = buffer.get_position();
        (0..100_000).for_each(|number| buffer.write_integer(number));
        buffer.rewind_to(position);
        assert_eq!(buffer.get_size_bytes(), 16);
        assert_eq!(drain_to_string(&mut buffer), "+OK\r\n*1\r\n$1\r\nx\r\n");
    }
}
