//! An element of a packed collection, which is stored in binary if it is an integer in canonical form.

use std::borrow::Cow;

use super::set::Member;
use crate::text::parse_integer;

/// The maximum size of an integer's encoding.
pub const MAX_INTEGER_BYTES: usize = size_of::<i64>();

/// Two items are comparable only if both or neither come from [`Item::parse`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    Text(&'a [u8]),
    Integer(i64),
}

impl<'a> Item<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Self {
        parse_integer(text).map_or(Self::Text(text), Self::Integer)
    }

    /// The inverse of [`encode`](Self::encode).
    #[inline(always)]
    pub(super) fn decode(bytes: &'a [u8], is_integer: bool) -> Self {
        if is_integer { Self::Integer(decode_integer(bytes)) } else { Self::Text(bytes) }
    }

    /// Fills `destination`, whose length must be [`get_stored_bytes`](Self::get_stored_bytes).
    #[inline]
    pub(super) fn encode(self, destination: &mut [u8]) {
        match self {
            Self::Text(text) => destination.copy_from_slice(text),
            Self::Integer(number) => encode_integer(number, destination),
        }
    }

    #[inline]
    pub(super) fn get_stored_bytes(self) -> usize {
        match self {
            Self::Text(text) => text.len(),
            Self::Integer(number) => get_integer_bytes(number),
        }
    }

    #[inline]
    pub(super) fn is_integer(self) -> bool {
        matches!(self, Self::Integer(_))
    }

    /// Calls `visit` with the item as text. This is faster than [`to_text`](Self::to_text), which copies digits.
    #[inline(always)]
    pub fn visit_text<R>(self, visit: impl FnOnce(&[u8]) -> R) -> R {
        let mut digits = itoa::Buffer::new();
        visit(match self {
            Self::Text(text) => text,
            Self::Integer(number) => digits.format(number).as_bytes(),
        })
    }

    #[inline]
    pub fn to_text(self) -> Member<'a> {
        match self {
            Self::Text(text) => Member::Stored(text),
            Self::Integer(number) => number.into(),
        }
    }

    #[inline]
    pub fn to_integer(self) -> Option<i64> {
        match self {
            Self::Text(text) => parse_integer(text),
            Self::Integer(number) => Some(number),
        }
    }
}

impl<'a> From<Item<'a>> for Cow<'a, [u8]> {
    fn from(item: Item<'a>) -> Self {
        if let Item::Text(text) = item { text.into() } else { item.visit_text(<[u8]>::to_vec).into() }
    }
}

/// Returns the size of the shortest two's complement encoding of `number`, which is at least 1.
#[inline]
pub(super) fn get_integer_bytes(number: i64) -> usize {
    (i64::BITS - number.max(!number).leading_zeros()) as usize / 8 + 1
}

/// Fills `destination` with the low bytes of `number`, in big-endian order.
#[inline]
pub(super) fn encode_integer(mut number: i64, destination: &mut [u8]) {
    for byte in destination.iter_mut().rev() {
        (*byte, number) = (number as u8, number >> 8);
    }
}

#[inline]
pub(super) fn decode_integer(bytes: &[u8]) -> i64 {
    let [first, rest @ ..] = bytes else { return 0 };
    rest.iter().fold(first.cast_signed().into(), |high, &byte| high << 8 | i64::from(byte))
}

/// Returns an integer at a limit of an encoded size, or a similar text that is not a canonical integer.
#[cfg(test)]
pub(super) fn generate_numeric_text(rng: &mut fastrand::Rng) -> Vec<u8> {
    let number = (i64::MAX >> (8 * rng.u8(..8))).wrapping_add(rng.i64(0..2)) ^ rng.i64(-1..1);
    let texts = ["0", "-0", "00", "+1", "1 ", "9223372036854775808"];
    if rng.u8(..4) == 0 { texts[rng.usize(..texts.len())].into() } else { number.to_string().into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encoding_preserves_text() {
        let mut rng = fastrand::Rng::with_seed(1);
        for text in (0..1000).map(|_| generate_numeric_text(&mut rng)) {
            let item = Item::parse(&text);
            let mut bytes = vec![0; item.get_stored_bytes()];
            item.encode(&mut bytes);
            assert_eq!(*Item::decode(&bytes, item.is_integer()).to_text(), text);
        }
    }

    #[test]
    fn integers_use_minimum_size() {
        let numbers = [0, 127, -128, 128, -129, 8_388_607, 8_388_608, i64::MAX, i64::MIN];
        assert_eq!(numbers.map(get_integer_bytes), [1, 1, 1, 2, 2, 3, 4, 8, 8]);
    }
}
