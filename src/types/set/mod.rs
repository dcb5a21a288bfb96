//! Sets: an array of integers or a packed table of texts while small, then a [`Table`] whose values are empty.

mod integers;
mod member;

use std::borrow::Cow;
use std::ops::Deref;

use either::Either;
use fastrand::Rng;

use super::packed::{self, PackedTable, PackedTableBuilder, PackedView};
use super::{Item, ValueType};
use crate::sys::block_relocator::BlockRelocator;
use crate::table::{Key, NEVER, SAMPLE_RECORD_COUNT, Table};
use crate::text::parse_integer;
use integers::IntSet;
pub use member::{Member, SetOperand};

#[derive(Clone, Debug)]
pub enum Set {
    Integers(Vec<u8>),
    Packed(PackedTable),
    Large(Table),
}

#[derive(Clone, Copy, Debug)]
pub enum SetView<'a> {
    Integers(IntSet<'a>),
    Packed(PackedView<'a>),
    Large(&'a Table),
}

impl Default for Set {
    fn default() -> Self {
        Self::Packed(PackedTable::default())
    }
}

impl Default for SetView<'_> {
    fn default() -> Self {
        Self::Packed(PackedView::default())
    }
}

impl<'a> SetView<'a> {
    pub fn len(self) -> usize {
        match self {
            Self::Integers(integers) => integers.len(),
            Self::Packed(view) => view.len(),
            Self::Large(table) => table.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn contains(self, member: &[u8]) -> bool {
        match self {
            Self::Integers(integers) => {
                parse_integer(member).is_some_and(|number| integers.binary_search(number).is_ok())
            }
            Self::Packed(view) => view.find_row(Item::Text(member)).is_some(),
            Self::Large(table) => table.find(Key::new(member)).is_some(),
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Member<'a>> {
        self.iter_stored()
            .map_either(|integers| integers.map(Member::from), |texts| texts.map(Member::Stored))
    }

    /// Faster than [`iter`](Self::iter), because no member is copied.
    pub fn for_each(self, mut visit: impl FnMut(&[u8])) {
        match self.iter_stored() {
            Either::Left(integers) => {
                integers.for_each(|number| visit(itoa::Buffer::new().format(number).as_bytes()))
            }
            Either::Right(texts) => texts.for_each(visit),
        }
    }

    fn iter_stored(self) -> Either<impl Iterator<Item = i64>, impl Iterator<Item = &'a [u8]>> {
        match self {
            Self::Integers(integers) => Either::Left(integers.iter()),
            Self::Packed(view) => Either::Right(Either::Left(view.iter_items().iter_texts())),
            Self::Large(table) => Either::Right(Either::Right(table.iter().map(|record| record.key))),
        }
    }

    pub fn choose_random(self, rng: &mut Rng) -> Option<Member<'a>> {
        match self {
            _ if self.is_empty() => None,
            Self::Integers(integers) => Some(integers.get(rng.usize(..integers.len())).into()),
            Self::Packed(view) => view.choose_row(rng).next().map(Item::to_text),
            Self::Large(table) => table.choose_random(rng).map(|(_, record)| Member::Stored(record.key)),
        }
    }

    /// Returns up to `count` distinct random members.
    pub fn sample(self, count: usize, rng: &mut Rng) -> Vec<Member<'a>> {
        match self {
            Self::Integers(integers) => packed::sample_indexes(integers.len(), count, rng)
                .map(|index| integers.get(index).into())
                .collect(),
            Self::Packed(view) => {
                view.sample_rows(count, rng).flat_map(|mut row| row.next()).map(Item::to_text).collect()
            }
            Self::Large(table) => {
                table.sample(count, rng).into_iter().map(|record| Member::Stored(record.key)).collect()
            }
        }
    }

    /// As [`Table::scan`]. A small set is visited in one call.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Member<'a>)) -> u64 {
        if let Self::Large(table) = self {
            return table.scan(cursor, count, |record| visit(Member::Stored(record.key)));
        }
        self.iter().for_each(visit);
        0
    }
}

impl Set {
    /// Returns whether `member` is new.
    pub fn insert(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Large(table) => return table.put(Key::new(member), &[]),
            Self::Packed(table) if table.get_view().is_empty() && parse_integer(member).is_some() => {
                *self = Self::Integers(packed::copy_with_spare_capacity(&integers::EMPTY));
            }
            Self::Packed(table) if SetView::Packed(table.get_view()).contains(member) => return false,
            Self::Packed(table) if packed::is_storable(Item::Text(member)) => {
                table.push_row(&[Item::Text(member)]);
                if table.is_oversized() {
                    *self = Self::Large(self.to_table());
                }
                return true;
            }
            Self::Packed(_) => *self = Self::Large(self.to_table()),
            Self::Integers(bytes) => {
                let integers = IntSet::new(bytes);
                match parse_integer(member).map(|number| (number, integers.binary_search(number))) {
                    Some((_, Ok(_))) => return false,
                    Some((number, Err(index))) if integers.len() < integers::MAX_LEN => {
                        integers::insert(bytes, index, number);
                        return true;
                    }
                    _ => {}
                }
                if let Some(table) = self.to_packed(member) {
                    *self = Self::Packed(table);
                    return true;
                }
                *self = Self::Large(self.to_table());
            }
        }
        // The encoding has changed, so retry.
        self.insert(member)
    }

    /// Returns the members and `new_member` as a packed table, or `None` if they do not fit.
    fn to_packed(&self, new_member: &[u8]) -> Option<PackedTable> {
        pack_members(self.get_view().iter().chain([Member::Stored(new_member)]))
    }

    fn to_table(&self) -> Table {
        let mut table = Table::with_capacity(self.get_view().len(), self.get_size_bytes());
        self.get_view().iter().for_each(|member| table.insert(Key::new(&member), [&[]; 2], NEVER));
        table
    }

    /// Faster than collecting `members`, which must be distinct.
    pub fn from_distinct<'a>(mut members: impl Iterator<Item = &'a [u8]>) -> Self {
        let sample: Vec<_> = members.by_ref().take(SAMPLE_RECORD_COUNT).collect();
        if sample.len() <= integers::MAX_LEN && sample.iter().all(|member| parse_integer(member).is_some()) {
            return sample.into_iter().collect();
        }
        if sample.len() <= packed::MAX_ROW_COUNT
            && let Some(table) = pack_members(sample.iter().copied())
        {
            return Self::Packed(table);
        }
        let mut table = Table::with_capacity(sample.len(), sample.iter().map(|member| member.len()).sum());
        let remaining = (sample.len() == SAMPLE_RECORD_COUNT).then_some(members).into_iter().flatten();
        sample
            .into_iter()
            .chain(remaining)
            .for_each(|member| table.insert(Key::new(member), [&[]; 2], NEVER));
        Self::Large(table)
    }

    /// Returns `None` if the first member is an integer, if one is repeated, or if they do not fit in a packed table.
    pub fn try_pack<'a>(mut members: impl Iterator<Item = &'a [u8]> + Clone) -> Option<Self> {
        let is_text = parse_integer(members.clone().next()?).is_none();
        let table = is_text.then(|| pack_members(&mut members))??;
        table.get_view().has_distinct_keys().then_some(Self::Packed(table))
    }

    /// Returns whether `member` was in the set.
    pub fn remove(&mut self, member: &[u8]) -> bool {
        match self {
            Self::Integers(bytes) => {
                parse_integer(member).is_some_and(|number| integers::remove(bytes, number))
            }
            Self::Packed(table) => table.remove_key(Item::Text(member)),
            Self::Large(table) => table.remove(Key::new(member)),
        }
    }
}

fn pack_members(mut members: impl Iterator<Item = impl Deref<Target = [u8]>>) -> Option<PackedTable> {
    let mut builder = PackedTableBuilder::default();
    members.try_for_each(|member| builder.push_row(&[Item::Text(&member)]))?;
    Some(builder.build_table()).filter(|table| !table.is_oversized())
}

impl<M: AsRef<[u8]>> FromIterator<M> for Set {
    fn from_iter<I: IntoIterator<Item = M>>(members: I) -> Self {
        let mut set = Self::default();
        for member in members {
            set.insert(member.as_ref());
        }
        set
    }
}

impl ValueType for Set {
    type View<'a> = SetView<'a>;

    #[inline]
    fn get_view(&self) -> SetView<'_> {
        match self {
            Self::Integers(bytes) => SetView::Integers(IntSet::new(bytes)),
            Self::Packed(table) => SetView::Packed(table.get_view()),
            Self::Large(table) => SetView::Large(table),
        }
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> SetView<'_> {
        if IntSet::is_encoding_of(bytes) {
            SetView::Integers(IntSet::new(bytes))
        } else {
            SetView::Packed(PackedView::new(bytes))
        }
    }

    fn unpack(bytes: &[u8]) -> Self {
        if IntSet::is_encoding_of(bytes) {
            Self::Integers(packed::copy_with_spare_capacity(bytes))
        } else {
            Self::Packed(PackedTable::from_bytes(bytes))
        }
    }

    fn get_packed(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Integers(bytes) if bytes.len() <= packed::MAX_BYTES => Some(bytes.into()),
            Self::Packed(table) => table.get_record_bytes().map(Cow::Borrowed),
            _ => None,
        }
    }

    fn is_removable(&self) -> bool {
        self.get_view().is_empty()
    }

    fn get_size_bytes(&self) -> usize {
        match self {
            Self::Integers(bytes) => bytes.len(),
            Self::Packed(table) => table.get_view().as_bytes().len(),
            Self::Large(table) => table.get_size_bytes(),
        }
    }

    fn get_member_table(&self) -> Option<&Table> {
        match self {
            Self::Integers(_) => {}
            Self::Packed(table) => table.prefetch_index(),
            Self::Large(table) => return Some(table),
        }
        None
    }

    fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        match self {
            Self::Integers(bytes) => relocator.visit_vec(bytes),
            Self::Packed(table) => table.defragment_block(relocator),
            Self::Large(table) => return table.defragment_blocks(step, relocator),
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn collect_members<'a>(members: impl IntoIterator<Item = Member<'a>>) -> BTreeSet<Vec<u8>> {
        members.into_iter().map(|member| member.to_vec()).collect()
    }

    /// Applies random operations to a set and a model, and returns the final set.
    fn compare_with_model(generate_member: impl Fn(&mut Rng) -> String) -> Set {
        let (mut set, mut model, mut rng) = (Set::default(), BTreeSet::new(), Rng::with_seed(1));
        for _ in 0..5000 {
            let member = generate_member(&mut rng).into_bytes();
            assert_eq!(set.get_view().contains(&member), model.contains(&member));
            match rng.u8(..3) {
                0 => assert_eq!(set.remove(&member), model.remove(&member)),
                _ => assert_eq!(set.insert(&member), model.insert(member)),
            }
            if let Some(bytes) = set.get_packed() {
                assert_eq!(Set::view_packed(&bytes).len(), model.len());
                set = Set::unpack(&bytes);
            }
            assert_eq!(set.get_view().len(), model.len());
        }
        assert_eq!(collect_members(set.get_view().iter()), model);
        assert_eq!(collect_members(set.get_view().sample(usize::MAX, &mut rng)), model);
        assert_eq!(collect_members(set.get_view().sample(7, &mut rng)).intersection(&model).count(), 7);
        assert!(model.contains(&*set.get_view().choose_random(&mut rng).unwrap()));
        set
    }

    #[test]
    fn set_matches_model_in_every_encoding() {
        // Values on both sides of each width's limits.
        let generate_boundary_value =
            |rng: &mut Rng| (i64::MAX >> rng.u8(..64)).wrapping_add(rng.i64(0..2)) ^ rng.i64(-1..1);
        assert!(matches!(
            compare_with_model(|rng| generate_boundary_value(rng).to_string()),
            Set::Integers(_)
        ));
        let texts = ["", "0", "-0", "00", "1", "+1", "01", "-1", "2", "3", "4", "5", "9223372036854775808"];
        assert!(matches!(compare_with_model(|rng| rng.choice(texts).unwrap().into()), Set::Packed(_)));
        let boxed_set = compare_with_model(|rng| format!("member:{}", rng.u32(..200)));
        assert!(matches!(boxed_set, Set::Packed(_)) && boxed_set.get_packed().is_none());
        assert!(matches!(compare_with_model(|rng| rng.u32(..3000).to_string()), Set::Large(_)));
        assert!(matches!(compare_with_model(|rng| rng.u32(..20).to_string().repeat(200)), Set::Large(_)));
    }

    #[test]
    fn integer_set_uses_minimum_width() {
        let set: Set = (1_000_000..1_000_400).map(Member::from).collect();
        assert_eq!(set.get_size_bytes(), 3 + 400 * 3);
    }
}
