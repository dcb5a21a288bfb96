//! Varints with seven bits in each byte, and length-prefixed byte strings and items.

use std::mem;

use super::StreamId;
use crate::types::item::{Item, MAX_INTEGER_BYTES};

/// A destination for encoded bytes. The same encoding code can measure a value or store it.
pub trait Encoder {
    fn write_raw(&mut self, bytes: &[u8]);

    #[inline]
    fn write_varint(&mut self, number: impl Into<u128>) {
        let mut number = number.into();
        while number >= 0x80 {
            self.write_raw(&[number as u8 | 0x80]);
            number >>= 7;
        }
        self.write_raw(&[number as u8]);
    }

    #[inline]
    fn write_string(&mut self, bytes: &[u8]) {
        self.write_varint(bytes.len() as u64);
        self.write_raw(bytes);
    }

    /// The prefix is an integer's size minus one, or a text's size plus `MAX_INTEGER_BYTES`.
    #[inline]
    fn write_item(&mut self, item: Item) {
        let size = item.get_stored_bytes();
        self.write_varint(if item.is_integer() { size - 1 } else { size + MAX_INTEGER_BYTES } as u64);
        self.write_raw_item(item);
    }

    #[inline]
    fn write_raw_item(&mut self, item: Item) {
        match item {
            Item::Text(text) => self.write_raw(text),
            Item::Integer(_) => {
                let bytes = &mut [0; MAX_INTEGER_BYTES][..item.get_stored_bytes()];
                item.encode(bytes);
                self.write_raw(bytes);
            }
        }
    }

    fn write_id(&mut self, id: StreamId) {
        self.write_varint(id.ms);
        self.write_varint(id.sequence);
    }
}

/// Only counts the bytes.
impl Encoder for usize {
    #[inline]
    fn write_raw(&mut self, bytes: &[u8]) {
        *self += bytes.len();
    }
}

impl Encoder for Vec<u8> {
    #[inline]
    fn write_raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

impl Encoder for &mut [u8] {
    #[inline]
    fn write_raw(&mut self, bytes: &[u8]) {
        let (filled, rest) = mem::take(self).split_at_mut(bytes.len());
        filled.copy_from_slice(bytes);
        *self = rest;
    }
}

/// The unread bytes of an [`Encoder`]'s output.
#[derive(Clone, Copy, Debug)]
pub struct Decoder<'a>(pub &'a [u8]);

impl<'a> Decoder<'a> {
    #[inline]
    pub fn read_varint_u128(&mut self) -> u128 {
        if let [byte @ ..0x80, rest @ ..] = self.0 {
            self.0 = rest;
            return (*byte).into();
        }
        let last_index = self.0.iter().position(|&byte| byte < 0x80).expect("a varint has a final byte");
        self.read_raw(last_index + 1).iter().rfold(0, |number, byte| number << 7 | u128::from(byte & 0x7f))
    }

    #[inline]
    pub fn read_varint(&mut self) -> u64 {
        self.read_varint_u128() as u64
    }

    #[inline]
    pub fn read_string(&mut self) -> &'a [u8] {
        let len = self.read_varint() as usize;
        self.read_raw(len)
    }

    #[inline]
    pub fn read_item(&mut self) -> Item<'a> {
        let prefix = self.read_varint() as usize;
        let size = prefix.checked_sub(MAX_INTEGER_BYTES).unwrap_or(prefix + 1);
        Item::decode(self.read_raw(size), prefix < MAX_INTEGER_BYTES)
    }

    pub fn read_id(&mut self) -> StreamId {
        StreamId { ms: self.read_varint(), sequence: self.read_varint() }
    }

    #[inline]
    fn read_raw(&mut self, len: usize) -> &'a [u8] {
        self.0.split_off(..len).expect("the encoding has at least len more bytes")
    }
}
