//! What the keyspace stores as the value of a table record.
//!
//! ```text
//! kind and flags (1 byte) | access stamp (4 bytes) | the packed value, or a pointer to a boxed one
//! ```
//!
//! The flag byte holds three bits of kind, and the *boxed*, *tracked*, *volatile fields*, *locked* and
//! [*snapshotted*](super::snapshot) bits. A boxed entry owns one strong reference to its value. Only this file
//! dereferences that pointer, and it requires every entry slice to be the value of a [`Database`](super::Database)
//! record.

use std::borrow::Cow;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::{mem, ptr};

use super::WrongType;
use crate::sys::block_relocator::BlockRelocator;
use crate::sys::memory::prefetch;
use crate::table::{NEVER, Record, Table};
use crate::types::hash::FieldExpiry;
use crate::types::{Hash, Kind, Str, Value, ValueType};

const HEADER_BYTES: usize = 5;
const KIND_MASK: u8 = 0b111;
const BOXED: u8 = 1 << 3;
const TRACKED: u8 = 1 << 4;
const VOLATILE_FIELDS: u8 = 1 << 5;
const LOCKED: u8 = 1 << 6;
const SNAPSHOTTED: u8 = 1 << 7;

/// A large value. It is reference-counted only to share it with another thread: no two keys share a value.
#[derive(Debug)]
pub struct Boxed(Arc<Value>);

impl Boxed {
    pub fn new(value: Value) -> Self {
        Self(Arc::new(value))
    }
}

impl Deref for Boxed {
    type Target = Value;

    #[inline]
    fn deref(&self) -> &Value {
        &self.0
    }
}

impl DerefMut for Boxed {
    #[inline]
    fn deref_mut(&mut self) -> &mut Value {
        if Arc::strong_count(&self.0) > 1 {
            return Arc::make_mut(&mut self.0);
        }
        fence(Ordering::Acquire);
        // SAFETY: this is the only strong reference, and no weak reference is ever created. `make_mut` would check
        // the same, but with a locked instruction on every write.
        unsafe { &mut *Arc::as_ptr(&self.0).cast_mut() }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Header {
    flags: u8,
    pub stamp: u32,
}

impl Header {
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let [flags, stamp @ ..] = *bytes.first_chunk::<HEADER_BYTES>().expect("entry includes a header");
        Self { flags, stamp: u32::from_ne_bytes(stamp) }
    }

    #[inline]
    pub fn is_tracked(self) -> bool {
        self.flags & TRACKED != 0
    }

    #[inline]
    pub fn is_locked(self) -> bool {
        self.flags & LOCKED != 0
    }

    #[inline]
    pub fn is_snapshotted(self) -> bool {
        self.flags & SNAPSHOTTED != 0
    }

    #[inline]
    pub fn has_volatile_fields(self) -> bool {
        self.flags & VOLATILE_FIELDS != 0
    }
}

#[inline]
pub(super) fn set_stamp(bytes: &mut [u8], stamp: u32) {
    bytes[1..HEADER_BYTES].copy_from_slice(&stamp.to_ne_bytes());
}

#[inline]
pub(super) fn set_tracked(bytes: &mut [u8], is_tracked: bool) {
    bytes[0] = bytes[0] & !TRACKED | if is_tracked { TRACKED } else { 0 };
}

pub(super) fn set_locked(bytes: &mut [u8], is_locked: bool) {
    bytes[0] = bytes[0] & !LOCKED | if is_locked { LOCKED } else { 0 };
}

pub(super) fn set_snapshotted(bytes: &mut [u8], is_snapshotted: bool) {
    bytes[0] = bytes[0] & !SNAPSHOTTED | if is_snapshotted { SNAPSHOTTED } else { 0 };
}

#[inline]
fn get_box_pointer(bytes: &[u8]) -> *mut Value {
    let address = bytes[HEADER_BYTES..].first_chunk().filter(|_| bytes[0] & BOXED != 0);
    ptr::with_exposed_provenance_mut(address.map_or(0, |address| usize::from_ne_bytes(*address)))
}

/// Takes the boxed value out of an entry. The caller must then store a value in the entry or remove it.
#[inline]
pub(super) fn take_box(bytes: &mut [u8]) -> Option<Boxed> {
    let pointer = get_box_pointer(bytes);
    (!pointer.is_null()).then(|| {
        bytes[0] &= !BOXED;
        // SAFETY: `StoredValue::encode` leaked this `Arc`, and clearing `BOXED` ended the entry's ownership.
        Boxed(unsafe { Arc::from_raw(pointer) })
    })
}

/// [Defragments](Value::defragment_blocks) the boxed value of an entry, unless another thread shares the value.
pub(super) fn defragment_box(bytes: &mut [u8], step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
    let (mut value, mut next_step) = (take_box(bytes)?, None);
    if Arc::strong_count(&value.0) == 1 {
        if step == 0 {
            relocator.visit_block(
                Arc::as_ptr(&value.0).addr(),
                size_of::<Value>() + 2 * size_of::<usize>(),
                || {
                    value = Boxed::new(mem::replace(&mut *value, Str::default().into()));
                    Arc::as_ptr(&value.0).addr()
                },
            );
        }
        next_step = value.defragment_blocks(step, relocator);
    }
    bytes[0] |= BOXED;
    bytes[HEADER_BYTES..].copy_from_slice(&Arc::into_raw(value.0).expose_provenance().to_ne_bytes());
    next_step
}

/// Drops the boxed value of an entry.
///
/// # Safety
/// The entry must never be read again.
pub(super) unsafe fn drop_box(bytes: &[u8]) {
    let pointer = get_box_pointer(bytes);
    if !pointer.is_null() {
        // SAFETY: `StoredValue::encode` leaked this `Arc`, and the caller guarantees that the entry is not read again.
        drop(unsafe { Arc::from_raw(pointer) });
    }
}

/// A key's value and expiry time.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    bytes: &'a [u8],
    expire_at_ms: u64,
}

impl<'a> Entry<'a> {
    #[inline]
    pub(super) fn new(bytes: &'a [u8], expire_at_ms: u64) -> Self {
        Self { bytes, expire_at_ms }
    }

    #[inline]
    pub(super) fn from_record(record: Record<'a>) -> Self {
        Self::new(record.value, record.expire_at_ms)
    }

    #[inline]
    pub fn get_kind(self) -> Kind {
        Kind::ALL[usize::from(self.bytes[0] & KIND_MASK)]
    }

    #[inline]
    pub fn get_expire_at_ms(self) -> Option<u64> {
        Some(self.expire_at_ms).filter(|&expire_at_ms| expire_at_ms != NEVER)
    }

    /// Returns the access stamp, which [`AccessPolicy`](super::AccessPolicy) interprets.
    pub fn get_stamp(self) -> u32 {
        Header::from_bytes(self.bytes).stamp
    }

    /// Whether the entry is unlocked and the key or one of its fields may need to be expired at `now_ms`.
    #[inline(always)]
    pub(super) fn is_expired(self, now_ms: u64) -> bool {
        let header = Header::from_bytes(self.bytes);
        (self.expire_at_ms < now_ms || header.has_volatile_fields())
            && !header.is_locked()
            && self.is_past_expiry(now_ms)
    }

    /// Whether the key is past its expiry time, or one of its fields may be. Ignores the lock.
    #[inline(always)]
    pub(super) fn is_past_expiry(self, now_ms: u64) -> bool {
        self.expire_at_ms < now_ms
            || Header::from_bytes(self.bytes).has_volatile_fields() && self.has_expired_fields(now_ms)
    }

    #[inline(never)]
    fn has_expired_fields(self, now_ms: u64) -> bool {
        let expiry = self.get_value().get_field_expiry();
        expiry.has_hidden || expiry.next_expiry_ms < now_ms
    }

    #[inline]
    pub fn get_boxed(self) -> Option<&'a Value> {
        // SAFETY: a boxed entry owns its value, and its record is borrowed for 'a.
        unsafe { get_box_pointer(self.bytes).as_ref() }
    }

    #[inline]
    pub(super) fn get_packed(self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..]
    }

    #[inline]
    pub fn get_value(self) -> ValueRef<'a> {
        self.get_boxed().map_or_else(|| ValueRef::Packed(self.get_kind(), self.get_packed()), ValueRef::Boxed)
    }

    #[inline]
    pub fn check_type<T: ValueType>(self) -> Result<(), WrongType> {
        if self.bytes[0] & KIND_MASK == T::KIND as u8 { Ok(()) } else { Err(WrongType) }
    }

    #[inline(always)]
    pub fn get_view<T: ValueType>(self) -> Result<T::View<'a>, WrongType> {
        self.check_type::<T>()?;
        Ok(self
            .get_boxed()
            .map_or_else(|| T::view_packed(self.get_packed()), |value| T::from_value(value).get_view()))
    }

    /// Returns an estimate of the memory used, excluding the key.
    pub fn get_size_bytes(self) -> usize {
        self.bytes.len() + self.get_boxed().map_or(0, Value::get_size_bytes)
    }

    /// Prefetches the packed bytes or the boxed `Value`, without following the value's own pointers.
    #[inline]
    pub fn prefetch(self) {
        let (start, len) = match get_box_pointer(self.bytes) {
            boxed if boxed.is_null() => (self.bytes.as_ptr(), self.bytes.len()),
            boxed => (boxed.cast_const().cast(), size_of::<Value>()),
        };
        (0..len.min(1024) + 63).step_by(64).for_each(|offset| prefetch(start.wrapping_add(offset)));
    }

    /// Returns the value: a new reference if it is boxed, and otherwise a copy.
    pub(super) fn share_value(self) -> StoredValue<'static> {
        let pointer = get_box_pointer(self.bytes);
        if pointer.is_null() {
            return self.to_stored();
        }
        // SAFETY: the entry holds a strong reference to this `Arc`, and the result owns the reference added here.
        let shared = unsafe {
            Arc::increment_strong_count(pointer);
            Arc::from_raw(pointer)
        };
        StoredValue::Boxed(self.get_kind(), Boxed(shared))
    }

    /// Whether the boxed value has a reference other than the entry's.
    pub(super) fn is_shared(self) -> bool {
        matches!(self.share_value(), StoredValue::Boxed(_, Boxed(value)) if Arc::strong_count(&value) > 2)
    }

    /// Returns a copy of the value.
    pub fn to_stored(self) -> StoredValue<'static> {
        match self.get_boxed() {
            Some(value) => StoredValue::Boxed(self.get_kind(), Boxed::new(value.clone())),
            None => StoredValue::Packed(self.get_kind(), self.get_packed().to_vec().into()),
        }
    }
}

/// A reference to a packed or boxed value of any kind.
#[derive(Clone, Copy, Debug)]
pub enum ValueRef<'a> {
    Packed(Kind, &'a [u8]),
    Boxed(&'a Value),
}

impl<'a> ValueRef<'a> {
    #[inline]
    pub fn get_kind(self) -> Kind {
        match self {
            Self::Packed(kind, _) => kind,
            Self::Boxed(value) => value.get_kind(),
        }
    }

    /// Panics if the value is not a `T`.
    #[inline]
    pub fn get_view<T: ValueType>(self) -> T::View<'a> {
        assert!(self.get_kind() == T::KIND);
        match self {
            Self::Packed(_, bytes) => T::view_packed(bytes),
            Self::Boxed(value) => T::from_value(value).get_view(),
        }
    }

    /// Returns the fields of a hash that its view excludes.
    #[inline]
    pub fn get_hidden_fields(self) -> Option<&'a Table> {
        if let Self::Boxed(Value::Hash(hash)) = self { hash.get_hidden_fields() } else { None }
    }

    #[inline]
    pub(super) fn get_field_expiry(self) -> FieldExpiry {
        if self.get_kind() != Kind::Hash {
            return FieldExpiry::NONE;
        }
        let (visible, has_hidden) = (self.get_view::<Hash>(), self.get_hidden_fields().is_some());
        let is_all_hidden = has_hidden && visible.is_empty();
        FieldExpiry { next_expiry_ms: visible.get_next_expiry_ms(), has_hidden, is_all_hidden }
    }
}

/// A value of any kind that is being moved into or out of the keyspace.
#[derive(Debug)]
pub enum StoredValue<'a> {
    Packed(Kind, Cow<'a, [u8]>),
    Boxed(Kind, Boxed),
}

impl StoredValue<'_> {
    pub fn new<T: ValueType>(mut value: T) -> Self {
        match value.get_packed() {
            Some(bytes) => Self::Packed(T::KIND, bytes.into_owned().into()),
            None => {
                value.finish_write();
                Self::Boxed(T::KIND, Boxed::new(value.into()))
            }
        }
    }

    #[inline]
    pub(super) fn get_kind(&self) -> Kind {
        let (Self::Packed(kind, _) | Self::Boxed(kind, _)) = self;
        *kind
    }

    /// Returns `None` if the value is not a hash.
    #[inline(always)]
    pub(super) fn as_hash(&self) -> Option<ValueRef<'_>> {
        match self {
            Self::Packed(Kind::Hash, bytes) => Some(ValueRef::Packed(Kind::Hash, bytes)),
            Self::Boxed(Kind::Hash, value) => Some(ValueRef::Boxed(value)),
            _ => None,
        }
    }

    /// Passes the entry's header and payload to `store`, which must write them to a record, because the payload may
    /// own the value.
    #[inline(always)]
    pub(super) fn encode(
        self,
        is_tracked: bool,
        has_volatile_fields: bool,
        stamp: u32,
        store: impl FnOnce(&[u8; HEADER_BYTES], &[u8]),
    ) {
        let [a, b, c, d] = stamp.to_ne_bytes();
        let flags = self.get_kind() as u8
            | (TRACKED * u8::from(is_tracked))
            | (VOLATILE_FIELDS * u8::from(has_volatile_fields));
        let address;
        let (flags, payload) = match self {
            Self::Packed(_, ref bytes) => (flags, &**bytes),
            Self::Boxed(_, value) => {
                address = Arc::into_raw(value.0).expose_provenance().to_ne_bytes();
                (flags | BOXED, &address[..])
            }
        };
        store(&[flags, a, b, c, d], payload);
    }
}
