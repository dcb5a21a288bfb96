//! Encodes RDB numbers and strings.

use super::code;
use crate::types::Item;

/// A destination for encoded bytes: a `Vec`, or the buffer of an [`RdbWriter`](super::RdbWriter).
pub trait RdbOutput {
    fn write_raw(&mut self, bytes: &[u8]);

    #[inline(always)]
    fn write_byte(&mut self, byte: u8) {
        self.write_raw(&[byte]);
    }

    #[inline(always)]
    fn write_number(&mut self, number: u64) {
        if number < code::LENGTH_14.into() {
            self.write_byte(number as u8)
        } else {
            self.write_long_number(number)
        }
    }

    fn write_long_number(&mut self, number: u64) {
        if number < 1 << 14 {
            self.write_raw(&[code::LENGTH_14 | (number >> 8) as u8, number as u8]);
        } else if let Ok(number) = u32::try_from(number) {
            self.write_byte(code::LENGTH_32);
            self.write_raw(&number.to_be_bytes());
        } else {
            self.write_byte(code::LENGTH_64);
            self.write_raw(&number.to_be_bytes());
        }
    }

    #[inline(always)]
    fn write_count(&mut self, count: usize) {
        self.write_number(count as u64);
    }

    #[inline(always)]
    fn write_string(&mut self, bytes: &[u8]) {
        self.write_count(bytes.len());
        self.write_raw(bytes);
    }

    #[inline(always)]
    fn write_item(&mut self, item: Item) {
        item.visit_text(|text| self.write_string(text));
    }

    /// `None` is written as -1.
    #[inline(always)]
    fn write_time_ms(&mut self, time_ms: Option<u64>) {
        self.write_raw(&time_ms.unwrap_or(u64::MAX).to_le_bytes());
    }
}

impl RdbOutput for Vec<u8> {
    #[inline(always)]
    fn write_raw(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}
