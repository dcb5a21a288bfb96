//! The packed encoding: rows of a name and a value, with a third column once any field has had an expiry time.

use std::iter;

use super::Field;
use crate::table::NEVER;
use crate::types::Item;
use crate::types::packed::{PackedItems, PackedTable, PackedTableBuilder, PackedView};

const COLUMN_COUNT_WITH_EXPIRY: usize = 3;

#[inline]
fn has_expiry_column(view: PackedView) -> bool {
    view.get_column_count() == COLUMN_COUNT_WITH_EXPIRY
}

#[inline]
fn encode_row(Field { name, value, expire_at_ms }: Field<'_>) -> [Item<'_>; COLUMN_COUNT_WITH_EXPIRY] {
    [name, value, Item::Integer(expire_at_ms.cast_signed())]
}

/// Iterates over the fields in `items`, which are whole rows of `view`.
#[inline]
pub fn decode_rows<'a>(
    view: PackedView,
    mut items: PackedItems<'a>,
) -> impl Iterator<Item = Field<'a>> + use<'a> {
    let has_expiry = has_expiry_column(view);
    iter::from_fn(
        #[inline(always)]
        move || {
            let (name, value) = (items.next()?, items.next()?);
            let expire_at_ms = if has_expiry { items.next()?.to_integer()?.cast_unsigned() } else { NEVER };
            Some(Field { name, value, expire_at_ms })
        },
    )
}

#[inline]
pub fn iter_fields(view: PackedView<'_>) -> impl Iterator<Item = Field<'_>> {
    decode_rows(view, view.iter_items())
}

/// Returns the field `name` with its row index.
#[inline]
pub fn find_field<'a>(view: PackedView<'a>, name: Item) -> Option<(usize, Field<'a>)> {
    let (row, items) = view.find_row(name)?;
    Some((row, decode_rows(view, items).next()?))
}

/// A summary of the expiry times, so that an access to a boxed hash does not read them all.
#[derive(Clone, Copy, Debug)]
pub struct ExpirySummary {
    volatile_count: usize,
    /// A lower bound on the earliest expiry time.
    earliest_ms: u64,
}

impl Default for ExpirySummary {
    fn default() -> Self {
        Self { volatile_count: 0, earliest_ms: NEVER }
    }
}

impl ExpirySummary {
    #[inline]
    pub fn from_view(view: PackedView) -> Self {
        let mut summary = Self::default();
        if has_expiry_column(view) {
            iter_fields(view).for_each(|field| summary.record_change(NEVER, field.expire_at_ms));
        }
        summary
    }

    #[inline]
    pub fn get_next_expiry_ms(self) -> u64 {
        if self.volatile_count == 0 { NEVER } else { self.earliest_ms }
    }

    /// An absent field counts as one that expires [`NEVER`].
    #[inline]
    fn record_change(&mut self, old_ms: u64, new_ms: u64) {
        self.volatile_count =
            self.volatile_count + usize::from(new_ms != NEVER) - usize::from(old_ms != NEVER);
        self.earliest_ms = self.earliest_ms.min(new_ms);
    }
}

#[derive(Clone, Debug, Default)]
pub struct PackedHash {
    pub(super) table: PackedTable,
    pub(super) expiry: ExpirySummary,
}

impl PackedHash {
    #[inline]
    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        Self {
            table: PackedTable::from_bytes(bytes),
            expiry: ExpirySummary::from_view(PackedView::new(bytes)),
        }
    }

    /// Returns whether `field` is new. Its name and value must be storable.
    #[inline]
    pub(super) fn insert(&mut self, field: Field) -> bool {
        let has_expiry = field.expire_at_ms != NEVER || has_expiry_column(self.table.get_view());
        if has_expiry && !has_expiry_column(self.table.get_view()) {
            let mut builder = PackedTableBuilder::default();
            iter_fields(self.table.get_view())
                .try_for_each(|field| builder.push_row(&encode_row(field)))
                .expect("one more column fits");
            self.table = builder.build_table();
        }
        let old = find_field(self.table.get_view(), field.name).map(|(row, old)| (row, old.expire_at_ms));
        self.expiry.record_change(old.map_or(NEVER, |(_, old_ms)| old_ms), field.expire_at_ms);
        let items = &encode_row(field)[..COLUMN_COUNT_WITH_EXPIRY - usize::from(!has_expiry)];
        match old {
            Some((row, _)) => self.table.set_values(row, &items[1..]),
            None => self.table.push_row(items),
        }
        old.is_none()
    }

    /// Returns whether the field existed.
    pub(super) fn remove(&mut self, name: Item) -> bool {
        let Some((row, field)) = find_field(self.table.get_view(), name) else { return false };
        self.expiry.record_change(field.expire_at_ms, NEVER);
        self.table.remove_rows(row..row + 1);
        true
    }

    /// Passes to `visit` the fields that expired before `now_ms`, which the caller must remove.
    pub(super) fn take_expired(&mut self, now_ms: u64, mut visit: impl FnMut(Field)) {
        self.expiry.earliest_ms = NEVER;
        for field in iter_fields(self.table.get_view()) {
            if field.expire_at_ms < now_ms {
                visit(field);
            } else {
                self.expiry.earliest_ms = self.expiry.earliest_ms.min(field.expire_at_ms);
            }
        }
    }
}
