//! Lists: one [`PackedList`] while small, then a [`Rope`] of packed lists.
//!
//! An item too long to share a chunk gets its own chunk, so changes to its neighbours never copy it.

use std::borrow::Cow;

use super::rope::{Chunk, End, GrowthPolicy, PackedList, Rope, get_encoded_bytes};
use super::{Item, ValueType};
use crate::sys::block_relocator::BlockRelocator;

/// Blocks of this size nearly fill an allocator page. Blocks of 4 or 8 KB leave 7% of the page unused.
const MAX_CHUNK_BYTES: usize = if cfg!(test) { 512 } else { 12 * 1024 };
/// Bounds the linear search within a chunk of tiny items.
const MAX_CHUNK_ITEMS: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct List(Rope<()>);

#[derive(Clone, Copy, Debug)]
pub enum ListView<'a> {
    Small(PackedList<'a>),
    Large(&'a Rope<()>),
}

impl Default for ListView<'_> {
    fn default() -> Self {
        Self::Small(PackedList::default())
    }
}

impl<'a> ListView<'a> {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Small(packed_list) => packed_list.len,
            Self::Large(rope) => rope.len(),
        }
    }

    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Returns the mean memory for each item, or 0 for a small list, whose size is negligible.
    pub fn get_mean_item_bytes(self) -> usize {
        if let Self::Large(rope) = self { rope.get_size_bytes() / rope.len().max(1) } else { 0 }
    }

    /// Returns the item at `end`.
    #[inline]
    pub fn peek(self, end: End) -> Option<Item<'a>> {
        match self {
            Self::Small(packed_list) => packed_list.iter_items().decode_next_from(end),
            Self::Large(rope) => {
                rope[rope.get_end_position(end)].as_packed_list().iter_items().decode_next_from(end)
            }
        }
    }

    pub fn iter(self) -> impl Iterator<Item = Item<'a>> {
        self.iter_from(End::Front, 0)
    }

    /// Iterates over the items starting at the end `from`, after skipping `skip_count` items.
    #[inline]
    pub fn iter_from(self, from: End, skip_count: usize) -> impl Iterator<Item = Item<'a>> {
        let skip_count = skip_count.min(self.len());
        let boundary = if from == End::Front { skip_count } else { self.len() - skip_count };
        let ((before, after), remaining_chunks) = match self {
            Self::Small(packed_list) => (packed_list.split_at(boundary), None),
            Self::Large(rope) => {
                let (position, index) = rope.locate_item(boundary);
                (
                    rope[position].as_packed_list().split_at(index),
                    Some(rope.iter_chunks_after(position, from)),
                )
            }
        };
        let remaining_chunks = remaining_chunks
            .into_iter()
            .flatten()
            .flat_map(move |chunk| chunk.as_packed_list().iter_items().decode_from(from));
        if from == End::Front { after } else { before }.decode_from(from).chain(remaining_chunks)
    }
}

#[inline]
fn has_capacity(chunk: &Chunk<()>, item_count: usize, bytes: usize) -> bool {
    chunk.len() + item_count <= MAX_CHUNK_ITEMS && chunk.get_used_bytes() + bytes <= MAX_CHUNK_BYTES
}

fn iter_chunk(chunk: &Chunk<()>) -> impl Iterator<Item = Item<'_>> {
    chunk.as_packed_list().iter_items().decode_from(End::Front)
}

fn build_chunk<'a>(items: impl IntoIterator<Item = Item<'a>>, spare_bytes: usize) -> Chunk<()> {
    let (mut chunk, growth) = (Chunk::default(), GrowthPolicy { spare_bytes, max_bytes: MAX_CHUNK_BYTES });
    items.into_iter().for_each(|item| chunk.insert_item(chunk.len(), item, growth));
    chunk
}

/// Removes up to `limit` occurrences of `item`, starting at the end `from`. Returns the number removed.
fn remove_from_chunk(chunk: &mut Chunk<()>, item: Item, from: End, limit: usize) -> usize {
    let items = chunk.as_packed_list().iter_items().decode_from(from);
    let distances = items.enumerate().filter(|(_, other)| *other == item).map(|(distance, _)| distance);
    let mut indexes: Vec<_> = distances.take(limit).collect();
    if from == End::Back {
        indexes.reverse();
        indexes.iter_mut().for_each(|index| *index = chunk.len() - 1 - *index);
    }
    match indexes[..] {
        [] => {}
        [index] => chunk.remove(index..index + 1),
        _ => {
            let kept =
                iter_chunk(chunk).enumerate().filter(|(index, _)| indexes.binary_search(index).is_err());
            *chunk = build_chunk(kept.map(|(_, item)| item), chunk.get_used_bytes().min(MAX_CHUNK_BYTES));
            chunk.shrink_to_fit();
        }
    }
    indexes.len()
}

impl List {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn push(&mut self, end: End, text: &[u8]) {
        let item = Item::parse(text);
        let (position, growth) = (self.0.get_end_position(end), self.0.get_growth_policy(MAX_CHUNK_BYTES));
        if has_capacity(&self.0[position], 1, get_encoded_bytes(item.get_stored_bytes())) {
            self.0.update_chunk(position, |chunk| {
                let index = if end == End::Front { 0 } else { chunk.len() };
                chunk.insert_item(index, item, growth);
            });
        } else {
            self.0.push(end, build_chunk([item], growth.spare_bytes));
        }
    }

    /// Removes `count` items from `end`. `count` must not exceed the length.
    #[inline]
    pub fn trim(&mut self, end: End, count: usize) {
        self.0.trim(end, count);
    }

    /// Inserts `text` before the item at `index`, or appends it if `index` equals the length.
    pub fn insert(&mut self, index: usize, text: &[u8]) {
        if index == self.len() {
            return self.push(End::Back, text);
        }
        let item = Item::parse(text);
        let ((position, offset), growth) =
            (self.0.locate_item(index), self.0.get_growth_policy(MAX_CHUNK_BYTES));
        let chunk = &self.0[position];
        if has_capacity(chunk, 1, get_encoded_bytes(item.get_stored_bytes())) {
            return self.0.update_chunk(position, |chunk| chunk.insert_item(offset, item, growth));
        }
        let (chunk_start, chunk_end) = (index - offset, index - offset + chunk.len());
        if offset > 0 {
            let prefix_chunk = build_chunk(iter_chunk(chunk).take(offset), MAX_CHUNK_BYTES);
            self.0.update_chunk(position, |chunk| chunk.remove(0..offset));
            self.0.insert(position, prefix_chunk);
        }
        self.0.insert(self.0.locate_item(index).0, build_chunk([item], 0));
        for boundary in [index, index + 1, chunk_start, chunk_end + 1] {
            self.merge_chunks_at(boundary);
        }
    }

    /// Replaces the item at `index`.
    pub fn set(&mut self, index: usize, text: &[u8]) {
        let (position, offset) = self.0.locate_item(index);
        let (len, mut is_overwritten) = (self.0[position].len(), false);
        self.0
            .update_chunk(position, |chunk| is_overwritten = chunk.try_overwrite(offset, Item::parse(text)));
        if is_overwritten {
            return;
        }
        self.0.update_chunk(position, |chunk| chunk.remove(offset..offset + 1));
        self.insert(index, text);
        self.merge_chunks_at(index - offset);
        self.merge_chunks_at(index - offset + len);
    }

    /// If a chunk starts at `index`, merges it into the previous chunk, provided that both fit in one chunk.
    fn merge_chunks_at(&mut self, index: usize) {
        if index == 0 || index >= self.len() {
            return;
        }
        let ((previous_position, _), (next_position, _)) =
            (self.0.locate_item(index - 1), self.0.locate_item(index));
        if previous_position != next_position
            && has_capacity(
                &self.0[previous_position],
                self.0[next_position].len(),
                self.0[next_position].get_used_bytes(),
            )
        {
            let next = self.0.remove(next_position);
            self.0.update_chunk(self.0.locate_item(index - 1).0, |chunk| chunk.append(&next));
        }
    }

    /// Removes up to `limit` occurrences of `text`, starting at the end `from`. Returns the number removed.
    pub fn remove(&mut self, text: &[u8], from: End, limit: usize) -> usize {
        let (item, mut searched, mut removed_count) = (Item::parse(text), Self::default(), 0);
        while removed_count < limit && !self.is_empty() {
            let mut chunk = self.0.remove(self.0.get_end_position(from));
            removed_count += remove_from_chunk(&mut chunk, item, from, limit - removed_count);
            searched.push_chunk(from.opposite(), chunk);
        }
        while !searched.is_empty() {
            self.push_chunk(from, searched.0.remove(searched.0.get_end_position(from.opposite())));
        }
        removed_count
    }

    fn push_chunk(&mut self, end: End, chunk: Chunk<()>) {
        if !chunk.is_empty() {
            let boundary = if end == End::Front { chunk.len() } else { self.len() };
            self.0.push(end, chunk);
            self.merge_chunks_at(boundary);
        }
    }
}

impl<'a> FromIterator<&'a [u8]> for List {
    fn from_iter<I: IntoIterator<Item = &'a [u8]>>(items: I) -> Self {
        let mut list = Self::default();
        items.into_iter().for_each(|item| list.push(End::Back, item));
        list
    }
}

impl ValueType for List {
    type View<'a> = ListView<'a>;

    #[inline]
    fn get_view(&self) -> ListView<'_> {
        self.0
            .get_only_chunk()
            .map_or(ListView::Large(&self.0), |chunk| ListView::Small(chunk.as_packed_list()))
    }

    #[inline]
    fn view_packed(bytes: &[u8]) -> ListView<'_> {
        ListView::Small(PackedList::decode(bytes))
    }

    fn unpack(bytes: &[u8]) -> Self {
        Self(Chunk::from_packed_list(PackedList::decode(bytes), ()).into())
    }

    #[inline]
    fn get_packed(&self) -> Option<Cow<'_, [u8]>> {
        self.0.get_only_chunk()?.as_packed_list().encode()
    }

    #[inline]
    fn is_removable(&self) -> bool {
        self.is_empty()
    }

    #[inline]
    fn prefetch_end(&self, end: End, depth: usize) {
        self.0.prefetch(end, depth);
    }

    #[inline]
    fn get_size_bytes(&self) -> usize {
        self.0.get_size_bytes()
    }

    fn defragment_blocks(&mut self, step: usize, relocator: &mut BlockRelocator) -> Option<usize> {
        self.0.defragment_blocks(step, relocator)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use fastrand::Rng;

    use super::*;
    use crate::types::item::generate_numeric_text;

    fn assert_matches_model(list: &List, model: &VecDeque<Vec<u8>>, skip_count: usize) {
        let expected_items = model.iter().map(|text| Item::parse(text));
        assert_eq!(list.len(), model.len());
        assert_eq!(list.get_view().peek(End::Back), expected_items.clone().next_back());
        assert!(
            list.get_view().iter_from(End::Front, skip_count).eq(expected_items.clone().skip(skip_count))
        );
        assert!(list.get_view().iter_from(End::Back, skip_count).eq(expected_items.rev().skip(skip_count)));
    }

    #[test]
    fn list_matches_model() {
        let mut rng = Rng::with_seed(1);
        for lengths in
            [&[0, 1, 2][..], &[0], &[4], &[5, 30, 31], &[3, 3, 3, 215, 216, 223, 224, 256, 7935, 7936]]
        {
            let (mut list, mut model) = (List::default(), VecDeque::<Vec<u8>>::new());
            for step in 0..8000 {
                let item = match rng.u8(..4) {
                    0 => generate_numeric_text(&mut rng),
                    _ => vec![rng.u8(..20); lengths[rng.usize(..lengths.len())]],
                };
                let (end, index) = ([End::Front, End::Back][rng.usize(..2)], rng.usize(..=model.len()));
                let is_growing = step % 4000 < 2500;
                match rng.u8(..if is_growing { 12 } else { 8 }) {
                    0 if index < model.len() => {
                        list.set(index, &item);
                        model[index] = item;
                    }
                    1 => {
                        let limit = if rng.u8(..30) == 0 { usize::MAX } else { rng.usize(1..3) };
                        let mut match_indexes: Vec<_> =
                            (0..model.len()).filter(|&match_index| model[match_index] == item).collect();
                        let retained_count = match_indexes.len().saturating_sub(limit);
                        match_indexes.drain(if end == End::Front {
                            match_indexes.len() - retained_count..match_indexes.len()
                        } else {
                            0..retained_count
                        });
                        assert_eq!(list.remove(&item, end, limit), match_indexes.len());
                        match_indexes.iter().rev().for_each(|&match_index| drop(model.remove(match_index)));
                    }
                    2 => {
                        let count = rng.usize(..if is_growing { 3 } else { 12 }).min(model.len());
                        list.trim(end, count);
                        model.drain(if end == End::Front {
                            0..count
                        } else {
                            model.len() - count..model.len()
                        });
                    }
                    3 => list = list.get_packed().as_deref().map_or_else(|| list.clone(), List::unpack),
                    4 | 5 => {
                        list.insert(index, &item);
                        model.insert(index, item);
                    }
                    _ => {
                        list.push(end, &item);
                        model.insert(if end == End::Front { 0 } else { model.len() }, item);
                    }
                }
                assert_matches_model(
                    &list,
                    &model,
                    if step % 16 == 0 { 0 } else { model.len().saturating_sub(3) },
                );
                assert_eq!(
                    list.get_view().iter_from(End::Front, index).next(),
                    model.get(index).map(|text| Item::parse(text))
                );
            }
            list.trim(End::Front, list.len());
            assert_eq!(list.get_size_bytes(), 0);
        }
    }

    #[test]
    fn integers_are_stored_in_binary() {
        let mut list = List::default();
        (1_000_000..1_000_050).for_each(|number: u32| list.push(End::Back, number.to_string().as_bytes()));
        assert_eq!(list.get_packed().unwrap().len(), 3 + 50 * 4);
        for index in 0..50 {
            let item = list.get_view().iter_from(End::Front, index).next();
            assert_eq!(item, Some(Item::Integer(1_000_000 + index as i64)));
        }
    }

    #[test]
    fn memory_is_proportional_to_item_count() {
        let items = (0..20_000).map(|number| if number % 100 == 0 { &b"stays"[..] } else { b"goes away" });
        let mut list: List = items.collect();
        assert!(list.get_size_bytes() < 20_000 * 11);
        list.remove(b"goes away", End::Back, usize::MAX);
        assert!(list.get_size_bytes() < 200 * 8);
    }
}
