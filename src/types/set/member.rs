//! Set members as byte strings, whether they are stored as strings or as integers.

use std::cell::OnceCell;
use std::ops::Deref;

use super::SetView;

#[derive(Clone, Copy, Debug)]
pub enum Member<'a> {
    Stored(&'a [u8]),
    Formatted { digits: [u8; 20], len: u8 },
}

impl From<i64> for Member<'_> {
    #[inline]
    fn from(number: i64) -> Self {
        let (mut buffer, mut digits) = (itoa::Buffer::new(), [0; 20]);
        let text = buffer.format(number).as_bytes();
        digits[..text.len()].copy_from_slice(text);
        Self::Formatted { digits, len: text.len() as u8 }
    }
}

impl Deref for Member<'_> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Stored(bytes) => bytes,
            Self::Formatted { digits, len } => &digits[..usize::from(*len)],
        }
    }
}

impl AsRef<[u8]> for Member<'_> {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self
    }
}

/// A set that returns its members as slices, which are faster than [`Member`]s in unions and intersections.
pub struct SetOperand<'a> {
    set: SetView<'a>,
    /// Filled on the first iteration over an integer set.
    formatted_members: OnceCell<Vec<Member<'static>>>,
}

impl<'a> SetOperand<'a> {
    pub fn new(set: SetView<'a>) -> Self {
        Self { set, formatted_members: OnceCell::new() }
    }

    pub fn len(&self) -> usize {
        self.set.len()
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_empty()
    }

    #[inline]
    pub fn contains(&self, member: &[u8]) -> bool {
        self.set.contains(member)
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.set.iter_stored().map_left(|integers| {
            self.formatted_members
                .get_or_init(|| integers.map(Member::from).collect())
                .iter()
                .map(Member::deref)
        })
    }
}
