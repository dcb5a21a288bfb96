//! Stream entry IDs.

use std::fmt;

use arrayvec::ArrayString;

/// The ID of a stream entry: a time in milliseconds, and a sequence number within that millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId {
    pub ms: u64,
    pub sequence: u64,
}

impl StreamId {
    pub const MIN: Self = Self { ms: 0, sequence: 0 };
    pub const MAX: Self = Self { ms: u64::MAX, sequence: u64::MAX };

    #[inline]
    pub(super) fn to_u128(self) -> u128 {
        u128::from(self.ms) << 64 | u128::from(self.sequence)
    }

    #[inline]
    fn from_u128(number: u128) -> Self {
        Self { ms: (number >> 64) as u64, sequence: number as u64 }
    }

    pub fn to_be_bytes(self) -> [u8; 16] {
        self.to_u128().to_be_bytes()
    }

    pub fn from_be_bytes(bytes: [u8; 16]) -> Self {
        Self::from_u128(u128::from_be_bytes(bytes))
    }

    #[inline]
    pub fn next(self) -> Option<Self> {
        self.to_u128().checked_add(1).map(Self::from_u128)
    }

    pub fn previous(self) -> Option<Self> {
        self.to_u128().checked_sub(1).map(Self::from_u128)
    }

    /// Returns the delta from `base`. Both of its parts are small if the ID is shortly after `base`.
    #[inline]
    pub(super) fn to_delta(self, base: Self) -> Self {
        let first_sequence = if self.ms == base.ms { base.sequence } else { 0 };
        Self { ms: self.ms.wrapping_sub(base.ms), sequence: self.sequence.wrapping_sub(first_sequence) }
    }

    /// The inverse of [`to_delta`](Self::to_delta).
    #[inline]
    pub(super) fn resolve_delta(self, base: Self) -> Self {
        let first_sequence = if self.ms == 0 { base.sequence } else { 0 };
        Self { ms: self.ms.wrapping_add(base.ms), sequence: self.sequence.wrapping_add(first_sequence) }
    }

    #[inline]
    pub fn to_text(self) -> ArrayString<41> {
        let (mut text, mut digits) = (ArrayString::new(), itoa::Buffer::new());
        text.push_str(digits.format(self.ms));
        text.push('-');
        text.push_str(digits.format(self.sequence));
        text
    }
}

impl fmt::Display for StreamId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.to_text())
    }
}
