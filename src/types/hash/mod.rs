//! Hashes: a packed table while small, then a [`Table`] whose expiry times are those of the fields.
//!
//! A replica must not delete an expired field, so it *hides* the field: the field moves to a second table, which
//! views exclude.

mod small;

use std::borrow::Cow;
use std::mem;

use either::Either;
use fastrand::Rng;
use small::{ExpirySummary, PackedHash};

use super::packed::{self, PackedTableBuilder, PackedView};
use super::{Item, ValueType};
use crate::sys::block_relocator::BlockRelocator;
use crate::table::{Key, NEVER, Record, Table};

#[derive(Clone, Debug)]
pub enum Hash {
    Packed(PackedHash),
    Large(Table),
    Split(Box<SplitHash>),
}

#[derive(Clone, Debug, Default)]
pub struct SplitHash {
    /// Never `Hash::Split`.
    visible: Hash,
    /// Never empty.
    hidden: Table,
}

/// The expiry state of a hash's fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FieldExpiry {
    /// A lower bound on the earliest expiry time of a visible field, or [`NEVER`].
    pub next_expiry_ms: u64,
    pub has_hidden: bool,
    pub is_all_hidden: bool,
}

impl FieldExpiry {
    pub const NONE: Self = Self { next_expiry_ms: NEVER, has_hidden: false, is_all_hidden: false };

    #[inline]
    pub fn is_volatile(self) -> bool {
        self.next_expiry_ms != NEVER || self.has_hidden
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    pub name: Item<'a>,
    pub value: Item<'a>,
    /// [`NEVER`] if the field does not expire.
    pub expire_at_ms: u64,
}

impl<'a> From<Record<'a>> for Field<'a> {
    #[inline]
    fn from(Record { key, value, expire_at_ms }: Record<'a>) -> Self {
        Self { name: Item::Text(key), value: Item::Text(value), expire_at_ms }
    }
}

impl Field<'_> {
    fn insert_into(self, table: &mut Table) {
        table.insert(Key::new(&self.name.to_text()), [&self.value.to_text(), &[]], self.expire_at_ms);
    }
}

#[derive(Clone, Copy, Debug)]
pub enum HashView<'a> {
    /// The summary is `None` for a hash in a record, which is small enough to scan.
    Packed(PackedView<'a>, Option<&'a ExpirySummary>),
    Large(&'a Table),
}

impl Default for Hash {
    fn default() -> Self {
        Self::Packed(PackedHash::default())
    }
}

impl Default for HashView<'_> {
    fn default() -> Self {
        Self::Packed(PackedView::default(), None)
    }
}

impl<'a> HashView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Packed(view, _) => view.len(),
            Self::Large(table) => table.len(),
        }
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    #[inline]
    pub fn get_field(self, name: &[u8]) -> Option<Field<'a>> {
        match self {
            Self::Packed(view, _) => small::find_field(view, Item::parse(name)).map(|(_, field)| field),
            Self::Large(table) => table.get(Key::new(name)).map(Field::from),
        }
    }

    #[inline]
    pub fn get(self, name: &[u8]) -> Option<Item<'a>> {
        self.get_field(name).map(|field| field.value)
    }

    pub fn iter(self) -> impl Iterator<Item = Field<'a>> {
        match self {
            Self::Packed(view, _) => Either::Left(small::iter_fields(view)),
            Self::Large(table) => Either::Right(table.iter().map(Field::from)),
        }
    }

    pub fn choose_random(self, rng: &mut Rng) -> Option<Field<'a>> {
        match self {
            Self::Packed(view, _) => small::decode_rows(view, view.choose_row(rng)).next(),
            Self::Large(table) => table.choose_random(rng).map(|(_, record)| record.into()),
        }
    }

    /// Returns up to `count` distinct random fields.
    pub fn sample(self, count: usize, rng: &mut Rng) -> Vec<Field<'a>> {
        match self {
            Self::Packed(view, _) => {
                view.sample_rows(count, rng).flat_map(|row| small::decode_rows(view, row)).collect()
            }
            Self::Large(table) => table.sample(count, rng).into_iter().map(Field::from).collect(),
        }
    }

    /// As [`Table::scan`]. A packed hash is visited in one call.
    pub fn scan(self, cursor: u64, count: usize, mut visit: impl FnMut(Field<'a>)) -> u64 {
        match self {
            Self::Packed(..) => {
                self.iter().for_each(visit);
                0
            }
            Self::Large(table) => table.scan(cursor, count, |record| visit(record.into())),
        }
    }

    /// Returns a lower bound on the earliest expiry time of a field, or [`NEVER`].
    #[inline]
    pub fn get_next_expiry_ms(self) -> u64 {
        match self {
            Self::Packed(view, summary) => {
                summary.copied().unwrap_or_else(|| ExpirySummary::from_view(view)).get_next_expiry_ms()
            }
            Self::Large(table) if table.get_volatile_count() == 0 => NEVER,
            Self::Large(table) => table.get_next_expiry_ms(),
        }
    }
}

impl Hash {
    #[inline]
    pub fn get_hidden_fields(&self) -> Option<&Table> {
        if let Self::Split(split) = self { Some(&split.hidden) } else { None }
    }

    /// Finds `field` even if it is hidden, as a command from the primary requires.
    #[inline]
    pub fn find_field(&self, field: &[u8]) -> Option<Field<'_>> {
        self.get_view()
            .get_field(field)
            .or_else(|| self.get_hidden_fields()?.get(Key::new(field)).map(Field::from))
    }

    /// Returns `None` if a name is repeated, or if `fields` do not fit in a packed table.
    pub fn try_pack<'a>(mut fields: impl Iterator<Item = [&'a [u8]; 2]>) -> Option<Self> {
        let mut builder = PackedTableBuilder::default();
        fields.try_for_each(|field| builder.push_row(&field.map(Item::parse)))?;
        let table = Some(builder.build_table())
            .filter(|table| !table.is_oversized() && table.get_view().has_distinct_keys())?;
        Some(Self::Packed(PackedHash { table, expiry: ExpirySummary::default() }))
    }

    /// Returns whether `field` is new. An existing field keeps its position in a packed hash.
    pub fn insert(&mut self, field: &[u8], value: &[u8], expire_at_ms: u64) -> bool {
        if let Self::Split(_) = self {
            return self.update_split(|SplitHash { visible, hidden }| {
                let was_hidden = hidden.remove(Key::new(field));
                visible.insert(field, value, expire_at_ms) && !was_hidden
            });
        }
        if let Self::Packed(hash) = self {
            let new_field = Field { name: Item::parse(field), value: Item::parse(value), expire_at_ms };
            if packed::is_storable(new_field.name) && packed::is_storable(new_field.value) {
                let is_new = hash.insert(new_field);
                if hash.table.is_oversized() {
                    self.convert_to_large();
                }
                return is_new;
            }
            self.convert_to_large();
        }
        let Self::Large(table) = self else { unreachable!() };
        table.put_with_expiry(Key::new(field), value, expire_at_ms)
    }

    #[cold]
    fn convert_to_large(&mut self) {
        let mut table = Table::with_capacity(self.get_view().len(), self.get_size_bytes());
        self.get_view().iter().for_each(|field| field.insert_into(&mut table));
        *self = Self::Large(table);
    }

    /// Does nothing if `field` does not exist.
    pub fn set_expiry(&mut self, field: &[u8], expire_at_ms: u64) {
        if let Self::Large(table) = self {
            let position = table.find(Key::new(field)).map(|(position, _)| position);
            position.into_iter().for_each(|position| table.set_expiry(position, expire_at_ms));
        } else if let Some(value) = self.find_field(field).map(|field| field.value.visit_text(<[u8]>::to_vec))
        {
            self.insert(field, &value, expire_at_ms);
        }
    }

    /// Returns whether `field` existed.
    pub fn remove(&mut self, field: &[u8]) -> bool {
        match self {
            Self::Packed(hash) => hash.remove(Item::parse(field)),
            Self::Large(table) => table.remove(Key::new(field)),
            Self::Split(_) => {
                self.update_split(|split| split.visible.remove(field) || split.hidden.remove(Key::new(field)))
            }
        }
    }

    /// Removes up to one page of fields that are hidden or expired before `now_ms`, and returns their names.
    pub fn remove_expired_fields(&mut self, now_ms: u64) -> Vec<Vec<u8>> {
        let mut fields = Vec::new();
        self.take_expired(now_ms, |field| fields.push(field.name.visit_text(<[u8]>::to_vec)));
        for field in &fields {
            self.remove(field);
        }
        fields
    }

    /// Hides up to one page of fields that expired before `now_ms`, and returns their count.
    pub fn hide_expired_fields(&mut self, now_ms: u64) -> usize {
        self.update_split(|SplitHash { visible, hidden }| {
            let mut fields = Vec::new();
            visible.take_expired(now_ms, |field| {
                field.insert_into(hidden);
                fields.push(field.name.visit_text(<[u8]>::to_vec));
            });
            fields.iter().filter(|field| visible.remove(field)).count()
        })
    }

    /// As [`Table::take_expired`]. Hidden fields are reported first, even if the clock has moved backwards.
    fn take_expired(&mut self, now_ms: u64, mut visit: impl FnMut(Field)) {
        match self {
            Self::Packed(hash) => hash.take_expired(now_ms, visit),
            Self::Large(table) => table.take_expired(now_ms - 1, |record| visit(record.into())),
            Self::Split(split) => split.hidden.take_expired(NEVER - 1, |record| visit(record.into())),
        }
    }

    /// Runs `update` on the split encoding, and keeps that encoding only if a field is hidden afterwards.
    #[cold]
    fn update_split<T>(&mut self, update: impl FnOnce(&mut SplitHash) -> T) -> T {
        let mut split = match mem::take(self) {
            Self::Split(split) => split,
            visible => Box::new(SplitHash { visible, hidden: Table::default() }),
        };
        let result = update(&mut split);
        *self = if split.hidden.is_empty() { split.visible } else { Self::Split(split) };
        result
    }
}

impl ValueType for Hash {
    type View<'a> = HashView<'a>;

    #[inline]
    fn get_view(&self) -> HashView<'_> {
        let mut hash = self;
        loop {
            match hash {
                Self::Packed(hash) => return HashView::Packed(hash.table.get_view(), Some(&hash.expiry)),
                Self::Large(table) => return HashView::Large(table),
                Self::Split(split) => hash = &split.visible,
            }
        }
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> HashView<'_> {
        HashView::Packed(PackedView::new(bytes), None)
    }

    fn unpack(bytes: &[u8]) -> Self {
        Self::Packed(PackedHash::from_bytes(bytes))
    }

    fn get_packed(&self) -> Option<Cow<'_, [u8]>> {
        if let Self::Packed(hash) = self { hash.table.get_record_bytes().map(Cow::Borrowed) } else { None }
    }

    fn is_removable(&self) -> bool {
        self.get_view().is_empty() && self.get_hidden_fields().is_none()
    }

    fn get_size_bytes(&self) -> usize {
        let visible_bytes = match self.get_view() {
            HashView::Packed(view, _) => view.as_bytes().len(),
            HashView::Large(table) => table.get_size_bytes(),
        };
        visible_bytes + self.get_hidden_fields().map_or(0, Table::get_size_bytes)
    }

    fn get_member_table(&self) -> Option<&Table> {
        if let Self::Packed(hash) = self {
            hash.table.prefetch_index();
        }
        if let HashView::Large(table) = self.get_view() { Some(table) } else { None }
    }

    fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        match self {
            Self::Packed(hash) => {
                hash.table.defragment_block(relocator);
                None
            }
            Self::Large(table) => table.defragment_blocks(step, relocator),
            Self::Split(split) => split.visible.defragment_blocks(step, relocator),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::types::item::generate_numeric_text;

    #[test]
    fn hash_matches_model_in_both_encodings() {
        let mut rng = Rng::with_seed(1);
        for (field_count, max_value_len, first_expiry_ms) in
            [(12, 20, 100), (2000, 20, 0), (12, 400, 0), (150, 20, 2000)]
        {
            let (mut hash, mut model) = (Hash::default(), BTreeMap::new());
            for now_ms in 1..4000 {
                let field = format!("{:02}", rng.u32(..field_count)).into_bytes();
                let value = if rng.bool() {
                    generate_numeric_text(&mut rng)
                } else {
                    vec![7; rng.usize(..max_value_len)]
                };
                let expire_at_ms =
                    if now_ms < first_expiry_ms || rng.bool() { NEVER } else { now_ms + rng.u64(..500) };
                let old = hash.find_field(&field).map(|old| (old.value.to_text().to_vec(), old.expire_at_ms));
                assert_eq!(old.as_ref(), model.get(&field));
                match rng.u8(..4) {
                    0 => assert_eq!(hash.remove(&field), model.remove(&field).is_some()),
                    1 => {
                        hash.set_expiry(&field, expire_at_ms);
                        model.entry(field).and_modify(|(_, old): &mut (Vec<u8>, u64)| *old = expire_at_ms);
                    }
                    _ => assert_eq!(
                        hash.insert(&field, &value, expire_at_ms),
                        model.insert(field, (value, expire_at_ms)).is_none()
                    ),
                }
                while hash.get_view().get_next_expiry_ms() < now_ms {
                    hash.remove_expired_fields(now_ms);
                }
                model.retain(|_, (_, expire_at_ms)| *expire_at_ms >= now_ms);
                assert_eq!(hash.get_view().len(), model.len());
                let earliest_ms = model.values().map(|(_, expire_at_ms)| *expire_at_ms).fold(NEVER, u64::min);
                let bound_ms = hash.get_view().get_next_expiry_ms();
                assert!(bound_ms <= earliest_ms && (bound_ms == NEVER) == (earliest_ms == NEVER));
            }
            assert_eq!(hash.get_packed().is_some(), (field_count, max_value_len) == (12, 20));
            assert_eq!(matches!(hash, Hash::Large(_)), field_count == 2000 || max_value_len == 400);
            let contents = hash.get_view().iter().map(|field| {
                (field.name.to_text().to_vec(), (field.value.to_text().to_vec(), field.expire_at_ms))
            });
            assert_eq!(contents.collect::<BTreeMap<_, _>>(), model);
        }
    }
}
