//! The layout of a record.
//!
//! ```text
//! key code and flags | value length | expiry time (8 bytes, if volatile) | key length (if long) | key | value
//! ```
//!
//! The *key code* has six bits, and is usually the key's length.
//!
//! If the key or value exceeds 255 bytes, the record *spills*: both go into a separate allocation, and the record
//! holds a [`Spill`] instead. Only this file dereferences that pointer. It requires a [`RawRecord`] to be created
//! only at the start of a record, which `page` and `segment` guarantee.

use std::{ptr, slice};

use bytes::BufMut;

use super::{Key, NEVER};
use crate::sys::block_relocator::BlockRelocator;

const HEADER_BYTES: usize = 2;
const EXPIRY_BYTES: usize = 8;
const SPILL_BYTES: usize = 24;

const VOLATILE: u8 = 1;
const DEAD: u8 = 2;
const FLAG_BITS: u32 = 2;

/// The key codes that are not lengths.
const LONG_KEY: u8 = 62;
const SPILLED: u8 = 63;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub value: &'a [u8],
    /// [`NEVER`] if the record does not expire.
    pub expire_at_ms: u64,
}

#[derive(Debug)]
pub struct RecordMut<'a> {
    pub value: &'a mut [u8],
    pub expire_at_ms: u64,
}

/// A key and value stored outside the page. The hash is stored so that a rebuild need not read the key.
struct Spill {
    hash: u64,
    start: *mut u8,
    key_len: usize,
    value_len: usize,
}

impl Spill {
    fn allocate(key: Key, value: [&[u8]; 2]) -> [u8; SPILL_BYTES] {
        let encode_length = |len: usize| u32::try_from(len).expect("len is under 4 GiB").to_ne_bytes();
        let mut encoded = [0; SPILL_BYTES];
        encoded[..8].copy_from_slice(&key.hash.to_ne_bytes());
        encoded[16..20].copy_from_slice(&encode_length(key.bytes.len()));
        encoded[20..].copy_from_slice(&encode_length(value[0].len() + value[1].len()));
        let start = Box::into_raw([key.bytes, value[0], value[1]].concat().into_boxed_slice());
        encoded[8..16].copy_from_slice(&(start.expose_provenance() as u64).to_ne_bytes());
        encoded
    }

    #[inline]
    fn decode(bytes: &[u8]) -> Self {
        let decode_length = |offset: usize| u32::from_ne_bytes(read_array(&bytes[offset..])) as usize;
        let start = ptr::with_exposed_provenance_mut(u64::from_ne_bytes(read_array(&bytes[8..])) as usize);
        Self {
            hash: u64::from_ne_bytes(read_array(bytes)),
            start,
            key_len: decode_length(16),
            value_len: decode_length(20),
        }
    }

    fn len(&self) -> usize {
        self.key_len + self.value_len
    }

    /// # Safety
    /// The allocation must not be used again.
    unsafe fn free(&self) {
        // SAFETY: this is the box that `allocate` leaked.
        drop(unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(self.start, self.len())) });
    }
}

#[inline]
fn read_array<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.first_chunk().expect("the record has at least N more bytes")
}

/// Exactly the bytes of one record in a page.
#[derive(Clone, Copy)]
pub struct RawRecord<'a>(&'a [u8]);

impl<'a> RawRecord<'a> {
    /// Returns the record at the start of `bytes`.
    #[inline(always)]
    pub fn from_prefix(bytes: &'a [u8]) -> Self {
        let [flags, value_len] = read_array(bytes);
        let body_offset = get_body_offset(flags);
        let key_bytes = match flags >> FLAG_BITS {
            len @ ..LONG_KEY => len.into(),
            LONG_KEY => 1 + usize::from(bytes[body_offset]),
            _ => 0,
        };
        Self(&bytes[..body_offset + key_bytes + usize::from(value_len)])
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline]
    pub fn is_live(self) -> bool {
        self.0[0] & DEAD == 0
    }

    #[inline]
    pub fn get_expire_at_ms(self) -> u64 {
        if self.0[0] & VOLATILE == 0 {
            NEVER
        } else {
            u64::from_ne_bytes(read_array(&self.0[HEADER_BYTES..]))
        }
    }

    #[inline]
    fn get_body(self) -> &'a [u8] {
        &self.0[get_body_offset(self.0[0])..]
    }

    #[inline]
    fn get_spill(self) -> Option<Spill> {
        is_spilled(self.0[0]).then(|| Spill::decode(self.get_body()))
    }

    #[inline]
    pub fn get_spilled_bytes(self) -> usize {
        self.get_spill().map_or(0, |spill| spill.len())
    }

    #[inline]
    pub fn get_hash(self) -> u64 {
        self.get_spill().map_or_else(|| Key::new(self.decode().key).hash, |spill| spill.hash)
    }

    #[inline(always)]
    pub fn decode(self) -> Record<'a> {
        let body = self.get_body();
        let (key, value) = match self.0[0] >> FLAG_BITS {
            len @ ..LONG_KEY => body.split_at(len.into()),
            LONG_KEY => body[1..].split_at(body[0].into()),
            _ => {
                let spill = Spill::decode(body);
                // SAFETY: a record that is marked as spilled owns this allocation, and is borrowed for 'a.
                unsafe { slice::from_raw_parts(spill.start, spill.len()) }.split_at(spill.key_len)
            }
        };
        Record { key, value, expire_at_ms: self.get_expire_at_ms() }
    }

    /// Returns a copy of the record with `expire_at_ms`. The copy owns the spill, so call [`mark_dead`] on the
    /// original.
    pub fn copy_with_expiry(self, expire_at_ms: u64) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.0.len() + EXPIRY_BYTES);
        write_header(&mut bytes, self.0[0] >> FLAG_BITS, self.0[1], expire_at_ms);
        bytes.extend_from_slice(self.get_body());
        bytes
    }
}

#[inline]
fn get_body_offset(flags: u8) -> usize {
    HEADER_BYTES + EXPIRY_BYTES * usize::from(flags & VOLATILE)
}

#[inline]
fn is_spilled(flags: u8) -> bool {
    flags >> FLAG_BITS == SPILLED
}

#[inline]
fn write_header(output: &mut impl BufMut, key_code: u8, value_len: u8, expire_at_ms: u64) {
    if expire_at_ms == NEVER {
        output.put_slice(&[key_code << FLAG_BITS, value_len]);
    } else {
        output.put_slice(&[key_code << FLAG_BITS | VOLATILE, value_len]);
        output.put_u64_ne(expire_at_ms);
    }
}

/// Returns the value of the record at the start of `bytes`, for modification in place.
#[inline(always)]
pub fn decode_mut(bytes: &mut [u8]) -> RecordMut<'_> {
    let raw = RawRecord::from_prefix(bytes);
    let (expire_at_ms, end) = (raw.get_expire_at_ms(), raw.0.len());
    let value = match raw.get_spill() {
        None => {
            let start = end - usize::from(raw.0[1]);
            &mut bytes[start..end]
        }
        // SAFETY: the record owns this allocation, and is borrowed exclusively for the lifetime of the result.
        Some(spill) => unsafe { slice::from_raw_parts_mut(spill.start.add(spill.key_len), spill.value_len) },
    };
    RecordMut { value, expire_at_ms }
}

/// Changes the expiry time of a record, which must already have one.
#[inline]
pub fn overwrite_expiry(bytes: &mut [u8], expire_at_ms: u64) {
    assert!(bytes[0] & VOLATILE != 0);
    bytes[HEADER_BYTES..][..EXPIRY_BYTES].copy_from_slice(&expire_at_ms.to_ne_bytes());
}

/// Writes `new_record` over the dead records at the start of `bytes`, and makes what remains of them one dead record.
/// Returns false, and changes nothing, if their sizes do not allow that.
#[inline]
pub fn overwrite_dead_records(bytes: &mut [u8], new_record: &NewRecord) -> bool {
    let (required_bytes, mut dead_bytes) = (new_record.get_page_bytes(), 0);
    while dead_bytes < required_bytes {
        match (dead_bytes < bytes.len()).then(|| RawRecord::from_prefix(&bytes[dead_bytes..])) {
            Some(raw) if !raw.is_live() => dead_bytes += raw.0.len(),
            _ => return false,
        }
    }
    if dead_bytes > required_bytes {
        let value_len = (dead_bytes - required_bytes).checked_sub(HEADER_BYTES).map(u8::try_from);
        let Some(Ok(value_len)) = value_len else { return false };
        bytes[required_bytes..][..HEADER_BYTES].copy_from_slice(&[DEAD, value_len]);
    }
    new_record.write_to(&mut &mut bytes[..required_bytes]);
    true
}

/// Gives the record at the start of `bytes` a copy of its spill, if it has one. The original is not freed.
pub fn duplicate_spill(bytes: &mut [u8]) {
    let raw = RawRecord::from_prefix(bytes);
    if let Some(spill) = raw.get_spill() {
        let Record { key, value, .. } = raw.decode();
        let (copy, body_offset) =
            (Spill::allocate(Key { bytes: key, hash: spill.hash }, [value, &[]]), get_body_offset(bytes[0]));
        bytes[body_offset..][..SPILL_BYTES].copy_from_slice(&copy);
    }
}

/// Defragments the spill of the record at the start of `bytes`, if it has one.
pub fn defragment_spill(bytes: &mut [u8], relocator: &mut BlockRelocator) {
    let Some(spill) = RawRecord::from_prefix(bytes).get_spill() else { return };
    relocator.visit_block(spill.start.addr(), spill.len(), || {
        duplicate_spill(bytes);
        // SAFETY: the record owned this allocation, and now owns its copy instead.
        unsafe { spill.free() };
        RawRecord::from_prefix(bytes).decode().key.as_ptr().addr()
    });
}

/// Marks a record as dead without freeing its spill, which must be freed already or owned by another record.
#[inline]
pub fn mark_dead(bytes: &mut [u8]) {
    bytes[0] = if is_spilled(bytes[0]) { bytes[0] & VOLATILE } else { bytes[0] } | DEAD;
}

/// Frees a record's spill, and marks it as dead.
#[inline]
pub fn free_record(bytes: &mut [u8]) {
    if let Some(spill) = RawRecord::from_prefix(bytes).get_spill() {
        // SAFETY: the record owns this allocation, and `mark_dead` clears `SPILLED` next.
        unsafe { spill.free() };
    }
    mark_dead(bytes);
}

/// Estimates the size of a record whose key and value total `payload_bytes`.
pub fn estimate_page_bytes(payload_bytes: usize) -> usize {
    HEADER_BYTES + if payload_bytes > usize::from(u8::MAX) { SPILL_BYTES } else { payload_bytes }
}

/// A record that has not been written to a page yet.
pub struct NewRecord<'a> {
    pub key: Key<'a>,
    pub value: [&'a [u8]; 2],
    pub expire_at_ms: u64,
}

impl NewRecord<'_> {
    #[inline]
    pub fn get_value_len(&self) -> usize {
        self.value[0].len() + self.value[1].len()
    }

    #[inline]
    fn needs_spill(&self) -> bool {
        self.key.bytes.len().max(self.get_value_len()) > usize::from(u8::MAX)
    }

    #[inline]
    fn has_long_key(&self) -> bool {
        self.key.bytes.len() >= LONG_KEY.into()
    }

    #[inline]
    pub fn get_page_bytes(&self) -> usize {
        let body_bytes = if self.needs_spill() {
            SPILL_BYTES
        } else {
            usize::from(self.has_long_key()) + self.key.bytes.len() + self.get_value_len()
        };
        HEADER_BYTES + if self.expire_at_ms == NEVER { 0 } else { EXPIRY_BYTES } + body_bytes
    }

    #[inline]
    pub fn write_to(&self, page: &mut impl BufMut) {
        if self.needs_spill() {
            write_header(page, SPILLED, SPILL_BYTES as u8, self.expire_at_ms);
            page.put_slice(&Spill::allocate(self.key, self.value));
        } else {
            let key_len = self.key.bytes.len() as u8;
            write_header(page, key_len.min(LONG_KEY), self.get_value_len() as u8, self.expire_at_ms);
            if self.has_long_key() {
                page.put_u8(key_len);
            }
            page.put_slice(self.key.bytes);
            page.put_slice(self.value[0]);
            page.put_slice(self.value[1]);
        }
    }
}
